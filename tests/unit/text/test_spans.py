import re

import pytest

from hf_mlo.errors import UsageError
from hf_mlo.text.spans import (
    Span,
    combine_finders,
    extract_spans,
    find_placeholders,
    join_fragments,
    locate_spans,
    make_regex_finder,
)


def find_span_texts(text, finder=find_placeholders):
    return [span.text for _, _, span in finder(text)]


@pytest.mark.parametrize(
    "placeholder",
    [
        *[
            "%s",
            "%d",
            "%5.2f",
            "%-10s",
            "%lld",
            "%zu",
            "%1$s",
            "%2$*1$d",
            "%(name)s",
            "%(n).1f",
            "%@",
            "%1",
            "%L2",
            "%%",
            "%Y",
            "%<PRIu64>",
            "%NAME%",
            "%#@files@",
        ],
        *[
            "{}",
            "{0}",
            "{name}",
            "{a.b[0]}",
            "{0:>5}",
            "{!r}",
            "{x:{width}}",
            "${HOME}",
            "%{n}",
            "#{n}",
            "$name",
            "{{name}}",
            "{{{raw}}}",
        ],
        *("{{ a|upper }}", "{% trans x %}", "{ $user }", "{n, number, percent}", "{0,date,short}"),
        *("<br/>", "<b>", "</b>", "<0>", "<a href=\"a>b\" id='c'>", "<xliff:g>", "<!-- a b -->", "<code>a b</code>"),
        *("&amp;", "&#160;", "`a b`", "\n", "\\n", "C:\\Users\\a.txt"),
        *(
            "https://a.example/b_(c)?d=e&f=%20#g",
            "www.example.org/ä",
            "\\\\server\\share\\docs",
            "C:\\Program Files\\My App\\a.txt",
            "<a b='c>d'>",
            "<input disabled>",
            "a.b+c@mail.example.org",
            "mailto:a@b.org",
        ),
    ],
)
@pytest.mark.parametrize("template", ["See {} now", "See ({}).", "{}, he said", "请看{}的"])
def test_find_placeholders_matches_complete_placeholder(placeholder, template):
    assert find_span_texts(template.replace("{}", placeholder)) == [placeholder]


@pytest.mark.parametrize(
    "text",
    [
        "50% of it",
        "100%ig sicher",
        "a < b and c > d",
        "R&D; A & B",
        "it &apos;s",
        "costs $5",
        "@home",
        "<no name>",
        "x<y and y>z",
        "{ a b }",
        "#1",
    ],
)
def test_find_placeholders_ignores_prose(text):
    assert find_span_texts(text) == []


def test_icu_cases_remain_translatable():
    text = "{g, select, f {She has {n, plural, offset:1 =0 {none} other {# of {all}}}} other {They}} #1"
    fragments = extract_spans([text], find_placeholders)
    assert [fragment for fragment in fragments if isinstance(fragment, str)] == [
        "She has ",
        "none",
        " of ",
        "They",
        " #1",
    ]
    assert join_fragments(fragments) == text


def test_tags_are_paired_and_unpaired_tag_is_value():
    opening, unpaired, inner, inner_end, closing = (
        span for _, _, span in find_placeholders("<b>a <file> <b>c</b></B>")
    )
    assert opening.opens == closing.closes != inner.opens == inner_end.closes
    assert (unpaired.kind, opening.kind) == ("value", "markup")


def test_combine_finders_does_not_split_tag():
    finder = combine_finders(
        find_placeholders,
        make_regex_finder(r"\d+"),
        make_regex_finder(re.compile(r"\[\[.*?]]")),
        make_regex_finder("s!+"),
    )
    assert find_span_texts('<a id="7"> 8 [[%s x]] %s!!', finder) == ['<a id="7">', "8", "[[%s x]]", "%s!!"]
    with pytest.raises(UsageError, match="regular expression"):
        make_regex_finder("(")


@pytest.mark.parametrize(
    ("text", "is_found"), [("le chat %s", True), ("le chat", False), ("chat %s %s", False), ("les chats %s", False)]
)
def test_locate_spans_requires_each_span_once(text, is_found):
    assert (locate_spans([Span("%s"), Span("chat")], text) is not None) == is_found

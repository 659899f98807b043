"""Filling gettext catalogues."""

import shutil
import subprocess

import polib
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_mlo.errors import UsageError
from hf_mlo.text.spans import Span
from tests.helpers.document_files import fill_document, uppercase_words, write_and_open_document

TWO_FORMS = "nplurals=2; plural=(n != 1);"
FRENCH = "nplurals=2; plural=(n > 1);"
POLISH = "nplurals=3; plural=(n==1 ? 0 : n%10>=2 && n%10<=4 && (n%100<12 || n%100>14) ? 1 : 2);"
RUSSIAN = "nplurals=3; plural=(n%10==1 && n%100!=11 ? 0 : n%10>=2 && n%10<=4 && (n%100<10 || n%100>=20) ? 1 : 2);"
ARABIC = "nplurals=6; plural=n==0 ? 0 : n==1 ? 1 : n==2 ? 2 : n%100>=3 && n%100<=10 ? 3 : n%100>=11 ? 4 : 5;"
ONE_FORM = "nplurals=1; plural=0;"
TEMPLATE = r"""#, fuzzy
msgid ""
msgstr ""
"Project-Id-Version: PACKAGE VERSION\n"
"Language-Team: LANGUAGE <LL@li.org>\n"
"Language: \n"
"Content-Type: text/plain; charset=CHARSET\n"
"Plural-Forms: nplurals=INTEGER; "
"plural=EXPRESSION;\n"

"""


def make_header(rule=TWO_FORMS, charset="UTF-8"):
    fields = ("Language: de", f"Content-Type: text/plain; charset={charset}", f"Plural-Forms: {rule}")
    return 'msgid ""\nmsgstr ""\n' + "".join(f'"{field}\\n"\n' for field in fields) + "\n"


def make_plural_entry(singular="One seat", plural="%d seats", flag="c-format", forms=("", "")):
    strings = "".join(f'msgstr[{form}] "{text}"\n' for form, text in enumerate(forms))
    return f'#, {flag}\nmsgid "{singular}"\nmsgid_plural "{plural}"\n{strings}'


def parse_last_entry(data):
    return polib.pofile(data.decode())[-1]


def assert_msgfmt_accepts(data):
    """`--check` includes the header check, without which msgfmt does not validate plural forms against the rule."""
    if not shutil.which("msgfmt"):
        pytest.skip("gettext's msgfmt is not installed")
    command = ["msgfmt", "--check", "--use-fuzzy", "--output-file=-", "-"]
    result = subprocess.run(command, input=data, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()


@pytest.fixture
def open_po(tmp_path):
    return lambda content, *arguments, **flags: write_and_open_document(
        tmp_path / "todo.po", content, *arguments, **flags
    )


SKIPPED_ENTRIES = r"""# A comment.
msgid   "Done"
msgstr "Fer"
  "tig ü"

#, fuzzy
msgid "Draft"
msgstr "Entwurf"

msgid "translator-credits"
msgstr ""

#~ msgid "Gone"
#~ msgstr ""

"""
UNTRANSLATED_ENTRIES = (
    r"""#. A note.
#: app.c:1
#| msgid "Shut"
msgctxt "verb"
msgid "Open"
msgstr ""

#, c-format, no-wrap
msgid ""
"Say \"%s\"\n"
"\tback\\slash\n"
msgstr ""
""

#, fuzzy
msgid "Last"
msgstr """
    + '""'
)
FILLED_ENTRIES = (
    r"""#. A note.
#: app.c:1
#, fuzzy
#| msgid "Shut"
msgctxt "verb"
msgid "Open"
msgstr "OPEN"

#, fuzzy, c-format, no-wrap
msgid ""
"Say \"%s\"\n"
"\tback\\slash\n"
msgstr ""
"SAY \"%s\"\n"
"\tBACK\\SLASH\n"

#, fuzzy
msgid "Last"
msgstr """
    + '"LAST"'
)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("encoding", "bom"), [("UTF-8", ""), ("UTF-8", "\ufeff"), ("ISO-8859-1", ""), ("UTF-16BE", "\ufeff")]
)
def test_fill_changes_only_untranslated_entries(open_po, newline, encoding, bom):
    def encode_file(entries):
        return (bom + make_header(charset=encoding) + SKIPPED_ENTRIES + entries).replace("\n", newline).encode(encoding)

    document = open_po(encode_file(UNTRANSLATED_ENTRIES))
    assert document.untranslated_segments == [(22, ["Open"]), (29, ['Say "%s"\n\tback\\slash\n']), (36, ["Last"])]
    assert (document.source_lang, document.target_lang) == (None, "de")
    assert document.summary == ("3 of 7 entries to fill; skipped: 1 translated, 1 fuzzy, 1 not messages, 1 obsolete")
    assert fill_document(document) == encode_file(FILLED_ENTRIES)
    assert open_po(encode_file(FILLED_ENTRIES)).untranslated_segments == []


def test_fill_without_translations_changes_nothing(open_po):
    document = open_po(TEMPLATE + UNTRANSLATED_ENTRIES, "fr")
    assert document.fill_segments([None, [" "], None]).decode() == TEMPLATE + UNTRANSLATED_ENTRIES
    assert document.unfilled_entries == [(line, "no translation") for line in (11, 18, 25)]


def test_fill_handles_shared_and_continued_lines(open_po):
    document = open_po(make_header() + 'msgid "a" msgstr "" msgid "b\\\nc" msgstr "\\\n" # end\n')
    result = fill_document(document)
    expected_entries = '#, fuzzy\nmsgid "a" msgstr "A" \n#, fuzzy\nmsgid "b\\\nc" msgstr "BC" # end\n'
    assert result.decode() == make_header() + expected_entries
    assert_msgfmt_accepts(result)


def test_fill_wraps_long_translation(open_po):
    result = fill_document(open_po(make_header() + 'msgid "a"\nmsgstr ""\n'), lambda _: ['say "it" ' * 20])
    assert parse_last_entry(result).msgstr == 'say "it" ' * 20
    assert max(map(len, result.splitlines())) <= 79


@pytest.mark.parametrize(
    ("rule", "entry", "forms"),
    [
        (TWO_FORMS, make_plural_entry(), ["ONE SEAT", "%d SEATS"]),
        (POLISH, make_plural_entry(), ["ONE SEAT", "%d SEATS", "%d SEATS"]),
        (ARABIC, make_plural_entry(), ["%d SEATS", "ONE SEAT", *["%d SEATS"] * 4]),
        (RUSSIAN, make_plural_entry(), ["%d SEATS"] * 3),
        (RUSSIAN, make_plural_entry(flag="no-wrap"), ["%d SEATS"] * 3),
        (RUSSIAN, make_plural_entry("%d seat"), ["%d SEAT", "%d SEATS", "%d SEATS"]),
        (FRENCH, make_plural_entry(), ["%d SEATS"] * 2),
        (FRENCH, make_plural_entry("Seat", "Seats"), ["SEAT", "SEATS"]),
        (ONE_FORM, make_plural_entry("%d seat"), ["%d SEATS"]),
        (TWO_FORMS, make_plural_entry(flag="python-format"), ["%d SEATS"] * 2),
        (TWO_FORMS, make_plural_entry(plural="%(n)d seats", flag="python-format"), ["ONE SEAT", "%(n)d SEATS"]),
        (TWO_FORMS, make_plural_entry("One in %s", "%d in %s"), ["%d IN %s"] * 2),
        (POLISH, make_plural_entry(forms=("Jedno", "", "%d miejsc")), ["Jedno", "%d SEATS", "%d miejsc"]),
    ],
)
def test_fill_writes_every_plural_form(open_po, rule, entry, forms):
    result = fill_document(open_po(make_header(rule) + entry))
    assert parse_last_entry(result).msgstr_plural == dict(enumerate(forms))
    assert parse_last_entry(result).fuzzy
    assert_msgfmt_accepts(result)


def test_fill_skips_plural_entry_if_any_form_is_missing(open_po):
    document = open_po(make_header(POLISH) + make_plural_entry())
    result = document.fill_segments([["Jedno"], ["%d miejsca"], None])
    assert result.decode() == make_header(POLISH) + make_plural_entry()
    assert document.unfilled_entries == [(7, "no translation")]


def test_translated_plural_entry_without_a_form_is_skipped(open_po):
    assert open_po(make_header(POLISH) + make_plural_entry(forms=("Jedno", "%d miejsca"))).untranslated_segments == []


def test_fill_sets_language_charset_and_plural_rule_in_template(open_po):
    document = open_po(TEMPLATE + make_plural_entry(), "fra_Latn")
    expected = TEMPLATE.replace("Language: ", "Language: fr").replace("CHARSET", "UTF-8")
    expected = expected.replace('nplurals=INTEGER; "\n"plural=EXPRESSION;', FRENCH)
    assert document.target_lang is None
    expected_entry = make_plural_entry(flag="fuzzy, c-format", forms=["%d sièges"] * 2)
    assert fill_document(document, lambda _: ["%d sièges"]).decode() == expected + expected_entry


@pytest.mark.parametrize("start", [TEMPLATE, "", 'msgid ""\nmsgstr ""\n\n', 'msgid ""\nmsgstr "MIME-Version: 1.0"\n\n'])
@pytest.mark.parametrize(
    ("language", "code", "forms"),
    [
        ("pt-br", "pt_BR", 2),
        ("Russian", "ru", 3),
        ("zho_Hant", "zh_Hant", 1),
        ("zh-CN", "zh_CN", 1),
        ("ar_AR", "ar_AR", 6),
    ],
)
def test_fill_completes_header(open_po, start, language, code, forms):
    result = fill_document(open_po(start + 'msgid "é"\nmsgstr ""\n\n' + make_plural_entry(), language))
    catalogue = polib.pofile(result.decode())
    assert (catalogue.metadata["Language"], len(catalogue[1].msgstr_plural)) == (code, forms)
    assert catalogue[0].msgstr == "É"
    assert catalogue[0].fuzzy
    assert_msgfmt_accepts(result)


@pytest.mark.parametrize(
    ("content", "language", "message"),
    [
        (TEMPLATE + make_plural_entry(), None, "declares no language.*--target_lang"),
        (TEMPLATE + make_plural_entry(forms=("a", "%d b")), "pl", "line 11 has 2 forms where pl has 3"),
        (make_header() + 'msgid "a\nmsgstr ""\n', None, "not a valid gettext catalogue: line 7"),
        ((make_header() + 'msgid "é"\nmsgstr ""\n').encode("cp1252"), None, "line 7: not valid utf-8"),
    ],
)
def test_invalid_file_raises_usage_error(open_po, content, language, message):
    with pytest.raises(UsageError, match=message):
        open_po(content, language)


def test_fill_reports_character_outside_charset(open_po):
    entries = 'msgid "a"\nmsgstr ""\n\nmsgid "b"\nmsgstr ""\n'
    document = open_po(make_header(charset="ISO-8859-1") + entries)
    assert document.fill_segments([["été"], ["cœur"]]).endswith(b'msgstr "\xe9t\xe9"\n\nmsgid "b"\nmsgstr ""\n')
    ((line, reason),) = document.unfilled_entries
    assert line == 10
    assert "lacks 'œ'" in reason


@pytest.mark.parametrize(("charset", "flag"), [("ASCII", None), ("UTF-8", "cp1252")])
def test_fill_converts_ascii_file_to_utf_8(open_po, charset, flag):
    result = fill_document(
        open_po(make_header(charset=charset) + 'msgid "a"\nmsgstr ""\n', encoding=flag), lambda _: ["cœur"]
    )
    assert result.decode() == make_header() + '#, fuzzy\nmsgid "a"\nmsgstr "cœur"\n'


@pytest.mark.parametrize(
    ("flag", "source", "translation", "expected"),
    [
        ("c", "%d percent", "%d % de plus", "%d %% de plus"),
        ("c", "%d%% of %s", "%d%% de %s à 5%", "%d%% de %s à 5%%"),
        ("c", "%s has %d", "%2$d chez %1$s", "%2$d chez %1$s"),
        ("c", "%s has %d", "%d chez %s", None),
        ("no-c", "Half", "50 %", "50 %"),
        ("python", "%(a)s or %(b)s", "%(b)s, 5% ou %(a)s", "%(b)s, 5%% ou %(a)s"),
        ("python", "Hello %(name)s", "Bonjour %(nom)s", None),
        ("python-brace", "Hello {name}", "{Bonjour} {name} {", "{{Bonjour}} {name} {{"),
        ("java", "The tool {0}", "L'outil {0}", "L''outil {0}"),
        ("java", "The tool {0}", "Outil {0} {", None),
        ("qt", "%1 of %2", "%2 : %1 %", "%2 : %1 %"),
        ("sh", "$USER pays", "$USER paie 5 $", None),
        ("c", "\\nTwo lines\\n", "Deux\nlignes", "\nDeux\nlignes\n"),
        ("c", "One line", "\nUne ligne\n", "Une ligne"),
        ("c", "\\n", "\nRien", "\n"),
        ("c", "One line", "Une\0ligne", None),
    ],
)
def test_fill_escapes_or_rejects_translation_for_its_format(open_po, flag, source, translation, expected):
    document = open_po(make_header() + f'#, {flag}-format\nmsgid "{source}"\nmsgstr ""\n')
    spans = [fragment for fragment in document.untranslated_segments[0].source if isinstance(fragment, Span)]
    fragments = [translation]
    for span in spans:
        index = next(
            index for index, fragment in enumerate(fragments) if isinstance(fragment, str) and span.text in fragment
        )
        before, _, after = fragments[index].partition(span.text)
        fragments[index : index + 1] = [before, span, after]
    result = document.fill_segments([fragments])
    assert (parse_last_entry(result).msgstr or None, len(document.unfilled_entries)) == (expected, expected is None)
    assert_msgfmt_accepts(result)


@pytest.mark.parametrize(
    ("flag", "source", "spans"),
    [
        ("c", "Add % d to %s, or %<PRIu64>", ["% d", "%<PRIu64>"]),
        ("lisp", "Found ~A in ~5,2F~~", ["~A", "~5,2F"]),
        ("qt", "<a href='%1'>Open</a> %2", ["%2"]),
    ],
)
def test_uncommon_directives_become_spans(open_po, flag, source, spans):
    document = open_po(make_header() + f'#, {flag}-format\nmsgid "{source}"\nmsgstr ""\n')
    actual = [fragment.text for fragment in document.untranslated_segments[0].source if isinstance(fragment, Span)]
    assert actual == spans
    assert_msgfmt_accepts(fill_document(document))
    assert document.unfilled_entries == []


@pytest.mark.parametrize(("flag", "directive"), [("c", "%s"), ("python", "%(a)s"), ("python-brace", "{a}")])
@given(noise=st.tuples(*[st.text('%{}\\"\n\t\r\x1b ds(1$é', max_size=6)] * 2))
def test_fill_output_passes_msgfmt_for_any_translation(tmp_path_factory, flag, directive, noise):
    path = tmp_path_factory.mktemp("noise") / "todo.po"
    document = write_and_open_document(path, make_header() + f'#, {flag}-format\nmsgid "A {directive}"\nmsgstr ""\n')
    assert_msgfmt_accepts(fill_document(document, lambda _: [directive.join(noise)]))


def test_fill_completes_real_catalogue_without_translations(open_po, real_data):
    catalogue = polib.pofile(str(real_data / "formats/po/django.de.po"))
    for entry in catalogue:
        entry.msgstr, entry.msgstr_plural = "", dict.fromkeys(entry.msgstr_plural, "")
    document = open_po(str(catalogue))
    result = fill_document(document)
    singulars = [entry for entry in polib.pofile(result.decode()) if not entry.msgid_plural]
    assert document.unfilled_entries == []
    assert [[entry.msgstr] for entry in singulars] == [uppercase_words([entry.msgid]) for entry in singulars]
    assert_msgfmt_accepts(result)

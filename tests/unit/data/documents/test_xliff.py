"""Filling XLIFF 1.2 and 2, and the tools' dialects."""

import pytest
from lxml import etree

from hf_mlo.data.readers.base import UNFINISHED
from hf_mlo.errors import UsageError
from hf_mlo.text.spans import Span
from tests.helpers.corpus_files import CorpusResult, write_file
from tests.helpers.document_files import fill_document, uppercase_words, write_and_open_document

REVIEW_ATTRIBUTES = 'state="needs-review-translation" state-qualifier="mt-suggestion"'
REVIEW_ATTRIBUTES_2 = 'state="translated" subState="hf-mlo:mt-suggestion"'
NAMESPACES = 'xmlns="urn:oasis:names:tc:xliff:document:1.2" xmlns:sdl="sdl" xmlns:mq="MQXliff"'


def make_file(units, languages='source-language="en" target-language="de"'):
    return f"<file {languages}><body>\n{units}\n</body></file>"


def make_xliff_1(*files):
    return f'<xliff version="1.2" {NAMESPACES}>{"".join(files)}</xliff>'


def make_xliff_2(content, languages='srcLang="en" trgLang="de"'):
    start = f'<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" {languages}>'
    return f'{start}<file id="f"><unit id="u">{content}</unit></file></xliff>'


def make_unit(source="Yes", after="", attributes=""):
    return f'<trans-unit id="1"{attributes}><source>{source}</source>{after}</trans-unit>'


def make_single_unit_xliff(*arguments, **options):
    return make_xliff_1(make_file(make_unit(*arguments, **options)))


def make_markers(*texts):
    return " ".join(f'<mrk mtype="seg" mid="{mid}">{text}</mrk>' for mid, text in enumerate(texts))


def describe_fragments(fragments):
    """Represent each span as its kind and text. The kind of a paired tag is "(" or ")"."""
    return [
        fragment
        if isinstance(fragment, str)
        else ("(" if fragment.opens else ")" if fragment.closes else fragment.kind, fragment.text)
        for fragment in fragments
    ]


@pytest.fixture
def open_xliff(tmp_path):
    return lambda content, *arguments: write_and_open_document(tmp_path / "todo.xlf", content, *arguments)


FILE_TEMPLATE = """\ufeff<?xml version='1.0' encoding='{encoding}'?>
<!DOCTYPE x:xliff [<!ENTITY shop "a > b"> <!-- it's <source> -->]>
<x:xliff version='1.2' xmlns:x="urn:oasis:names:tc:xliff:document:1.2">
  <x:file source-language='en'{language} ><x:body>
    <!-- <x:trans-unit id="0"> -->
    <x:trans-unit id='1' resname="a>b">
      <x:source>Caf&#233; &shop;</x:source><x:target>Caf&#xE9; ü</x:target>
    </x:trans-unit>
    <x:trans-unit id='2'>
      <x:source xml:space="preserve"><![CDATA[<b> & c]]>
 d</x:source>{target}
      <x:note>Short</x:note>
      <x:alt-trans><x:source>c</x:source><x:target/></x:alt-trans>
    </x:trans-unit>
  </x:body></x:file>
</x:xliff>
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["UTF-8", "UTF-16LE", "UTF-16BE", "ISO-8859-1"])
def test_fill_changes_only_untranslated_segments(open_xliff, newline, encoding):
    def encode_file(**fields):
        return FILE_TEMPLATE.format(encoding=encoding, **fields).replace("\n", newline).encode(encoding, "ignore")

    document = open_xliff(encode_file(language="", target=""), "pt_BR")
    assert document.source_lang == "en"
    assert document.target_lang is None
    assert document.untranslated_segments == [(9, ["<b> & c\n d"])]
    assert document.summary == "1 of 2 segments to fill; skipped: 1 translated"
    target = f'\n      <x:target xml:space="preserve" {REVIEW_ATTRIBUTES}>&lt;b&gt; &amp; C\n D</x:target>'
    assert fill_document(document) == encode_file(language=" target-language='pt-BR'", target=target)
    assert document.fill_segments([None]) == encode_file(language="", target="")
    assert document.unfilled_entries == [(9, "no translation")]


@pytest.mark.parametrize(
    "target",
    [
        "",
        "<target/>",
        "<target> </target>",
        '<target state="new"/>',
        '<target state="needs-translation"><x id="N"/> parcels</target>',
        '<target state="needs-translation" state-qualifier="fuzzy-match">Alte Pakete</target>',
        '<target state="needs-l10n"><x id="N"/> parcels</target>',
    ],
)
def test_fill_replaces_target_that_needs_translation(open_xliff, target):
    source = '<x id="N"/> parcels'
    expected = make_single_unit_xliff(source, f'<target {REVIEW_ATTRIBUTES}><x id="N"/> PARCELS</target>')
    assert fill_document(open_xliff(make_single_unit_xliff(source, target))).decode() == expected
    assert open_xliff(expected).untranslated_segments == []


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        (make_unit(after="<target>Yes</target>"), "translated"),
        (make_unit(after='<target state="needs-review-translation">Ja</target>'), "translated"),
        (make_unit(after='<target state="final"/>'), "translated"),
        (make_unit(after='<target state="needs-l10n">Ja</target>'), "drafts"),
        (make_unit(after='<target state="new">Ja</target>', attributes=' mq:status="PartiallyEdited"'), "drafts"),
        (make_unit(attributes=' translate="no"'), "not to be translated"),
        (f'<group translate="no">{make_unit()}</group>', "not to be translated"),
        (make_unit(attributes=' mq:locked="locked"'), "locked"),
        (make_unit('See <x id="locked1" xid="lockTU_1"/>'), "locked"),
        (make_unit(" "), "empty"),
        (make_unit("translator-credits"), "not messages"),
    ],
)
def test_summary_gives_skip_reason(open_xliff, entry, reason):
    document = open_xliff(make_xliff_1(make_file(entry)))
    assert document.summary == f"0 of 1 segments to fill; skipped: 1 {reason}"
    assert document.fill_segments([]).decode() == make_xliff_1(make_file(entry))


def test_fill_handles_xliff_2_segments(open_xliff):
    skipped = (
        "<ignorable><source> </source></ignorable>"
        '<segment state="initial"><source>C</source><target>Entwurf</target></segment>'
    )
    before = (
        '<segment><source>a</source></segment><segment state="initial"><source>b</source><target>b</target></segment>'
    )
    after = "".join(
        f"<segment {REVIEW_ATTRIBUTES_2}><source>{text}</source><target>{text.upper()}</target></segment>"
        for text in "ab"
    )
    document = open_xliff(make_xliff_2(before + skipped, 'srcLang="en"'), "deu_Latn")
    assert fill_document(document).decode() == make_xliff_2(after + skipped)


def test_corpus_reader_drops_filled_segments_until_reviewed(open_xliff, tmp_path):
    for content in (make_single_unit_xliff(), make_xliff_2("<segment><source>Yes</source></segment>")):
        with pytest.raises(UsageError, match=f"1 dropped, {UNFINISHED}"):
            CorpusResult(write_file(tmp_path / "done.xlf", fill_document(open_xliff(content))), "en", "de")


@pytest.mark.parametrize("target", ["", "<target/>"])
def test_fill_copies_markers_of_segmented_source(open_xliff, target):
    source = f'<seg-source><g id="1">{make_markers("One.", "Two.", "Three.")}</g></seg-source>'
    result = open_xliff(make_single_unit_xliff(after=source + target)).fill_segments([["Eins."], None, ["Drei."]])
    target = f'<target {REVIEW_ATTRIBUTES}><g id="1">{make_markers("Eins.", "", "Drei.")}</g></target>'
    assert result.decode() == make_single_unit_xliff(after=source + target)


def test_fill_preserves_edited_segment_of_segmented_target(open_xliff):
    def make_content(state, *texts):
        elements = (
            f"<seg-source>{make_markers('a', 'b', 'c')}</seg-source><target {state}>{make_markers(*texts)}</target>"
        )
        return make_single_unit_xliff(after=elements)

    document = open_xliff(make_content('state="new"', "Eins", "b", ""))
    assert fill_document(document).decode() == make_content(REVIEW_ATTRIBUTES, "Eins", "B", "C")


def test_fill_sets_trados_state_per_segment(open_xliff):
    def make_content(texts, states):
        definitions = "".join(f'<sdl:seg id="{mid}" {state}/>' for mid, state in enumerate(states))
        elements = f"<seg-source>{make_markers(*'abcd')}</seg-source><target>{make_markers(*texts)}</target>"
        return make_single_unit_xliff(after=f"{elements}<sdl:seg-defs>{definitions}</sdl:seg-defs>")

    skipped, draft = ['locked="true"', 'conf="Draft"'], 'conf="Draft" origin="mt"'
    document = open_xliff(
        make_content(["", "b", "", "Vier"], ['percent="0"', 'conf="Draft" origin="source"', *skipped])
    )
    assert fill_document(document).decode() == make_content(["A", "B", "", "Vier"], [draft, draft, *skipped])


def test_fill_sets_memoq_status_per_unit(open_xliff):
    result = fill_document(
        open_xliff(make_single_unit_xliff(after="<target></target>", attributes=' mq:status="NotStarted"'))
    )
    expected = make_unit(after="<target>YES</target>", attributes=' mq:status="MachineTranslated"')
    assert result.decode() == make_xliff_1(make_file(expected))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("<g id='1'>1</g><x id='2' equiv-text='{n}'/>", [("(", ""), "1", (")", ""), ("value", "{n}")]),
        ('<bpt id="1">&lt;b></bpt>1<ept id="1">&lt;/b></ept>', [("(", "<b>"), "1", (")", "</b>")]),
        ('<bx id="1" rid="r"/>1<ex id="2" rid="r"/><x id="3" ctype="lb"/>', [("(", ""), "1", (")", ""), ("break", "")]),
        (
            '<ex id="1"/>1<it id="2" pos="open">[</it><g id="3"/>',
            [("markup", ""), "1", ("markup", "["), ("markup", "")],
        ),
        ('<bx id="1"/><g id="2"><ex id="1"/></g>', [("markup", ""), ("(", ""), ("markup", ""), (")", "")]),
        ('1<mrk mtype="protected">Acme <g id="1">Pro</g></mrk>', ["1", ("value", "Acme Pro")]),
        ('<ph id="1">&lt;img alt="<sub>cat</sub>"></ph>', [("value", '<img alt="')]),
    ],
)
def test_xliff_1_codes_round_trip_as_spans(open_xliff, source, expected):
    document = open_xliff(make_single_unit_xliff(source))
    assert describe_fragments(document.untranslated_segments[0].source) == expected
    expected_file = make_single_unit_xliff(source, f"<target {REVIEW_ATTRIBUTES}>{source}</target>")
    assert fill_document(document).decode() == expected_file


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('<pc id="1" dataRefStart="d" equivEnd="*">1</pc>', [("(", "<b>"), "1", (")", "*")]),
        ('<sc id="1" dataRef="d"/>1<ec startRef="1"/>', [("(", "<b>"), "1", (")", "")]),
        ('<mrk id="1" translate="no">Acme</mrk><ph id="2" equiv="%s"/>', [("value", "Acme"), ("value", "%s")]),
        ('<sm id="1" translate="no"/>Acme<em startRef="1"/>1', [("value", "Acme"), "1"]),
        ('1<cp hex="0001"/>2', ["1\x012"]),
    ],
)
def test_xliff_2_codes_round_trip_as_spans(open_xliff, source, expected):
    data = '<originalData><data id="d">&lt;b></data></originalData>'
    document = open_xliff(make_xliff_2(f"{data}<segment><source>{source}</source></segment>"))
    assert describe_fragments(document.untranslated_segments[0].source) == expected
    assert f"</source><target>{source}</target></segment>" in fill_document(document).decode()


def test_phrase_text_codes_round_trip_as_spans(open_xliff):
    attributes = ' xmlns:m="http://www.memsource.com/mxlf/2.0" m:confirmed="0"'
    document = open_xliff(make_single_unit_xliff("{b&gt;Yes&lt;b}", "<target/>", attributes))
    assert describe_fragments(document.untranslated_segments[0].source) == [("(", ""), "Yes", (")", "")]
    assert ">{b&gt;YES&lt;b}</target>" in fill_document(document).decode()


def test_fill_reorders_codes_and_rejects_missing_ones(open_xliff):
    document = open_xliff(make_single_unit_xliff('<ph id="1">%s</ph> of <x id="2"/>'))
    first, _, second = document.untranslated_segments[0].source
    assert first.in_order
    assert not second.in_order
    assert b'><x id="2"/>: <ph id="1">%s</ph></target>' in document.fill_segments([[second, ": ", first]])
    assert b"<target" not in document.fill_segments([[first, Span("")]])
    assert document.unfilled_entries == [(2, "the translation's codes differ from the source's")]


def test_fill_declares_source_namespace_on_target(open_xliff):
    entry = '<trans-unit><source xmlns:a="acme">Yes<x id="1" a:kind="b"/></source></trans-unit>'
    root = etree.fromstring(fill_document(open_xliff(make_xliff_1(make_file(entry)))))
    assert root.find(".//{*}target/{*}x").get("{acme}kind") == "b"


def test_fill_escapes_translation(open_xliff):
    text = '</target><x id="1"/> &amp; ]]> \r 中文'
    document = open_xliff('<?xml version="1.0" encoding="ISO-8859-1"?>' + make_single_unit_xliff())
    assert etree.fromstring(document.fill_segments([[text]])).findtext(".//{*}target") == text
    assert b"<target" not in document.fill_segments([["a\x0bb"]])
    assert document.unfilled_entries == [(2, "the translation has U+000B, which XML forbids")]


def test_indented_line_break_is_unwrapped(open_xliff):
    document = open_xliff(make_xliff_1(make_file(make_unit("One\n    sentence") + make_unit("Two\nlines"))))
    assert [segment.source for segment in document.untranslated_segments] == [["One sentence"], ["Two\nlines"]]


def test_target_lang_selects_among_declared_languages(open_xliff):
    german, french = make_file(make_unit("a")), 'source-language="en" target-language="fr-FR"'
    document = open_xliff(make_xliff_1(german, make_file(make_unit("b"), french)), "fr")
    assert (document.target_lang, document.summary[-20:]) == ("fr-FR", "1 in other languages")
    filled_french = make_file(make_unit("b", f"<target {REVIEW_ATTRIBUTES}>B</target>"), french)
    assert fill_document(document).decode() == make_xliff_1(german, filled_french)
    for language in (None, "it"):
        with pytest.raises(UsageError, match="several target languages: de, fr-FR"):
            open_xliff(make_xliff_1(german, make_file(make_unit(), french)), language)


def test_most_frequent_source_language_is_selected(open_xliff):
    document = open_xliff(make_xliff_1(make_file(make_unit("Oui"), 'source-language="fr"'), make_file(make_unit() * 2)))
    assert document.source_lang == "en"
    assert [segment.source for segment in document.untranslated_segments] == [["Yes"], ["Yes"]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (make_single_unit_xliff("a & b"), "not well-formed XML.*line 2"),
        ("<html/>", "not XLIFF"),
        (make_xliff_2("<segment><source>a</source></segment>", 'srcLang="en"'), "no trgLang.*--target_lang"),
        (
            '<!DOCTYPE xliff [<!ENTITY b "<x/>">]>' + make_single_unit_xliff("&b;"),
            "entities that expand to elements",
        ),
    ],
)
def test_invalid_file_raises_usage_error(open_xliff, content, message):
    with pytest.raises(UsageError, match=message):
        open_xliff(content)


def test_fill_completes_real_file_without_targets(open_xliff, real_data):
    tree = etree.parse(real_data / "formats/xliff/validators.de.xlf")
    etree.strip_elements(tree, "{*}target")
    units = etree.fromstring(fill_document(open_xliff(etree.tostring(tree)))).findall(".//{*}trans-unit")
    assert len(units) > 100
    expected = [uppercase_words([unit.findtext("{*}source")]) for unit in units]
    assert [[unit.findtext("{*}target")] for unit in units] == expected

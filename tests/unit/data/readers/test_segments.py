"""Segmentation, states, tracked changes and inline codes, in TMX, XLIFF and the tools' dialects."""

from html import escape

import pytest

from hf_mlo.data.readers.base import NO_TRANSLATION, NOT_A_MESSAGE, REJECTED, UNFINISHED, ReaderOptions
from hf_mlo.data.readers.inline import InlineCode
from hf_mlo.data.readers.segments import SegmentState
from hf_mlo.data.readers.xliff import read_xliff_segments
from hf_mlo.utils.text_io import CHUNK_BYTES
from tests.helpers.corpus_files import CorpusResult, make_tmx, write_file

NAMESPACES = (
    'xmlns="urn:oasis:names:tc:xliff:document:1.2" xmlns:sdl="http://sdl.com/FileTypes/SdlXliff/1.0" '
    'xmlns:mq="MQXliff" xmlns:m="http://www.memsource.com/mxlf/2.0"'
)


@pytest.fixture
def read_xliff(tmp_path):
    """The units start on line 2, one per line."""

    def write_and_read(*units, header="", root=""):
        start = f'<xliff {NAMESPACES} {root}><file source-language="en-GB" target-language="de-DE">'
        text = "\n".join([f"{start}<header>{header}</header><body>", *units, "</body></file></xliff>"])
        return CorpusResult(write_file(tmp_path / "c.xlf", text), "en", "de")

    return write_and_read


@pytest.fixture
def read_xliff_2(tmp_path):
    def write_and_read(content):
        start = '<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en" trgLang="de"><file>'
        return CorpusResult(write_file(tmp_path / "c.xlf", f"{start}<unit>{content}</unit></file></xliff>"), "en", "de")

    return write_and_read


@pytest.fixture
def read_memory(tmp_path):
    def write_and_read(*sources):
        return CorpusResult(
            write_file(tmp_path / "c.tmx", make_tmx([("en", text), ("de", "Ja")] for text in sources)), "en", "de"
        )

    return write_and_read


def format_unit(source="Yes", target="Ja", unit_attributes="", target_attributes="", trailing_xml=""):
    sides = f"<source>{source}</source><target {target_attributes}>{target}</target>"
    return f"<trans-unit {unit_attributes}>{sides}{trailing_xml}</trans-unit>"


def format_marks(**texts):
    return " ".join(f'<mrk mtype="seg" mid="{mid}">{text}</mrk>' for mid, text in texts.items())


def format_segmented_unit(source, target, definitions=""):
    trailing_xml = f"<seg-source>{source}</seg-source><sdl:seg-defs>{definitions}</sdl:seg-defs>"
    return format_unit("The whole.", target, trailing_xml=trailing_xml)


def format_trados_unit(attributes):
    return format_segmented_unit(format_marks(a="Yes"), format_marks(a="Ja"), f'<sdl:seg id="a" {attributes}/>')


def test_segments_are_paired_by_mid(read_xliff):
    result = read_xliff(
        format_segmented_unit(
            f'<g id="1">{format_marks(a="Unplug it.", b="Let it cool.")}</g>',
            format_marks(b="Abkühlen.", a="Ausstecken."),
        ),
        format_segmented_unit(
            format_marks(c="Fill it.", d="Wait.", e="Rinse it."), format_marks(c="", e="Ausspülen.", z="Übrig.")
        ),
        f"<trans-unit><source>A. B.</source><seg-source>{format_marks(f='A.', g='B.')}</seg-source></trans-unit>",
    )
    assert result.pairs == [("Unplug it.", "Ausstecken."), ("Let it cool.", "Abkühlen."), ("Rinse it.", "Ausspülen.")]
    assert result.dropped == [(line, NO_TRANSLATION) for line in (3, 3, 3, 4, 4)]


def test_differently_segmented_sides_are_paired_as_units(read_xliff):
    nameless = '<mrk mtype="seg">A.</mrk> <mrk mtype="seg">B.</mrk>'
    result = read_xliff(
        format_segmented_unit(format_marks(a="The", b="whole."), "Das Ganze."),
        format_unit("A. B.", format_marks(a="C.", b="D.")),
        format_unit(nameless, "C."),
    )
    assert result.pairs == [("The whole.", "Das Ganze."), ("A. B.", "C. D."), ("A. B.", "C.")]


def test_split_segment_halves_have_separate_states(read_xliff):
    definitions = '<sdl:seg id="n a" conf="Translated"/><sdl:seg id="n b" conf="RejectedTranslation"/>'
    result = read_xliff(
        format_segmented_unit(
            format_marks(n_x0020_a="A", n_x0020_b="B"), format_marks(n_x0020_a="C", n_x0020_b="D"), definitions
        )
    )
    assert (result.pairs, result.dropped) == ([("A", "C")], [(2, REJECTED)])


@pytest.mark.parametrize(
    ("deleted", "added"),
    [
        ('mtype="x-sdl-deleted"', 'mtype="x-sdl-added"'),
        ('mtype="x-sdl-feedback-deleted"', 'mtype="x-sdl-feedback-added"'),
        ('mtype="x-mq-tc" mq:tctype="del"', 'mtype="x-mq-tc" mq:tctype="ins"'),
    ],
)
def test_tracked_changes_are_accepted(read_xliff, deleted, added):
    change = f'<mrk {deleted}><g id="1">{{}}</g></mrk><mrk {added}>{{}}</mrk>.'
    source, target = (
        format_marks(a="Turn " + change.format("up", "left")),
        format_marks(a="Nach " + change.format("rechts", "links")),
    )
    assert read_xliff(format_segmented_unit(source, target)).pairs == [("Turn left.", "Nach links.")]


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        (format_trados_unit('conf="RejectedTranslation"'), REJECTED),
        (format_trados_unit('conf="RejectedSignOff"'), REJECTED),
        (format_trados_unit('conf="Draft" origin="tm" percent="75"'), UNFINISHED),
        (format_trados_unit('origin="source"'), UNFINISHED),
        (format_trados_unit('origin="tm" percent="75"'), UNFINISHED),
        (format_unit(unit_attributes='mq:status="Rejected"'), REJECTED),
        (format_unit(unit_attributes='mq:status="NotStarted"'), UNFINISHED),
        (format_unit(unit_attributes='mq:status="PartiallyEdited"'), UNFINISHED),
        (format_unit(unit_attributes='mq:status="PreTranslated" mq:percent="85"'), UNFINISHED),
        (format_unit(unit_attributes='mq:status="MachineTranslated"'), UNFINISHED),
        (format_unit(unit_attributes='m:confirmed="0"'), UNFINISHED),
        (format_unit(target_attributes='state="translated" state-qualifier="rejected-grammar"'), REJECTED),
        (format_unit(target_attributes='state="x-rejected"'), REJECTED),
        (format_unit(target_attributes='state="needs-review-translation" state-qualifier="fuzzy-match"'), UNFINISHED),
        (format_unit(target_attributes='state-qualifier="mt-suggestion"'), UNFINISHED),
        (format_unit(target_attributes='state="needs-l10n"'), UNFINISHED),
        (format_unit(target=""), NO_TRANSLATION),
        (format_unit(unit_attributes='restype="x-gettext-domain-header"'), NOT_A_MESSAGE),
        (format_unit("translator-credits", "Erika Mustermann"), NOT_A_MESSAGE),
    ],
)
def test_unfinished_translation_is_reported(read_xliff, entry, reason):
    result = read_xliff(format_unit("No", "Nein"), entry)
    assert (result.pairs, result.dropped) == ([("No", "Nein")], [(3, reason)])


def test_translation_is_kept_without_review(read_xliff):
    units = [
        *map(format_trados_unit, ["", 'conf="Translated" origin="mt"', 'conf="ApprovedSignOff" locked="true"']),
        *(
            format_unit(unit_attributes=f'mq:status="{status}"')
            for status in ("ManuallyConfirmed", "Reviewer1Confirmed", "Proofread")
        ),
        *(
            format_unit(target_attributes=f'state="{state}"')
            for state in ("translated", "needs-review-translation", "x-ours")
        ),
        format_trados_unit('origin="tm" percent="100"'),
        format_unit(unit_attributes='mq:status="PreTranslated" mq:percent="101"'),
        format_unit(unit_attributes='m:confirmed="1" m:locked="true"'),
        format_unit(unit_attributes='approved="no"'),
        format_unit(unit_attributes='approved="yes"', target_attributes='state-qualifier="fuzzy-match"'),
        format_unit(target_attributes='state="final" state-qualifier="mt-suggestion"'),
        format_unit(target_attributes='state="needs-review-translation" state-qualifier="exact-match"'),
    ]
    assert read_xliff(*units).pairs == [("Yes", "Ja")] * len(units)
    assert read_xliff(format_unit(unit_attributes='m:confirmed="0"'), root='m:level="2"').pairs == [("Yes", "Ja")]


def test_xliff_2_states(read_xliff_2):
    states = [
        '"translated"',
        '"initial"',
        '"translated" subState="x:mt-suggestion"',
        '"reviewed" subState="x:rejected"',
    ]
    result = read_xliff_2(
        "".join(f"<segment state={item}><source>A</source><target>B</target></segment>" for item in states)
    )
    assert (result.pairs, result.dropped) == ([("A", "B")], [(1, UNFINISHED), (1, UNFINISHED), (1, REJECTED)])


def test_tmx_drops_only_rejected_units(tmp_path):
    text = make_tmx([[("de", "a"), ("en", "A")], [("de", "b"), ("en", "B")]])
    for level in ("Draft", "RejectedTranslation"):
        text = text.replace("<tu><tuv", f'<tu><prop type="x-ConfirmationLevel">{level}</prop><tuv', 1)
    result = CorpusResult(write_file(tmp_path / "c.tmx", text))
    assert (result.pairs, result.dropped) == ([("a", "A")], [(3, REJECTED)])


def test_break_code_becomes_one_space(read_memory, read_xliff):
    markup = ["<br/>", "<BR>", "</p>", "<w:tab/>", "<text:line-break/>", '<mq:ch val="\n" />', r"\line ", r"\n", "\t"]
    codes = [
        *(f"<ph>{escape(item)}</ph>" for item in markup),
        *('<ph type="lb">?</ph>', '<x ctype="lb"/>', '<x ctype="pb"/><x ctype="x-tab"/>'),
        *(' <ph type="lb"/>', '<ph type="lb"/><bx id="1"/> ', '<hi><ph type="lb"/></hi>'),
    ]
    texts = [f"Opening hours{code}Monday" for code in codes]
    assert (
        read_memory(*texts).pairs
        == read_xliff(*map(format_unit, texts)).pairs
        == [("Opening hours Monday", "Ja")] * len(codes)
    )


def test_non_break_code_does_not_split_word(read_memory):
    placeholders = ["<price/>", "<table-cell/>", '<mq:rxt val="{0}" />', "%(name)s"]
    codes = [*(f"<ph>{escape(item)}</ph>" for item in [*placeholders, r"{\b ", r"\pard"]), '<bpt i="1">&lt;b></bpt>']
    sources = [source for source, _ in read_memory(*(f"Mon{code}day" for code in codes)).pairs]
    assert sources == [*(f"Mon{item}day" for item in placeholders), *["Monday"] * 3]


@pytest.mark.parametrize(
    ("codes", "text"),
    [("none", "Save it for !"), ("placeholders", "Save it for <xN/>!"), ("all", "<g1>Save</g1> <b>it</b> for <xN/>!")],
)
def test_code_without_markup_is_rendered_as_tag(tmp_path, codes, text):
    source = '<g id="1">Save</g> <bpt id="2">&lt;b></bpt>it<ept id="2">&lt;/b></ept> for <x id="N"/>!'
    path = write_file(
        tmp_path / "c.xlf", f"<xliff {NAMESPACES}><file><body>{format_unit(source)}</body></file></xliff>"
    )
    assert [item.make_pair(codes).source for item in read_xliff_segments(path, ReaderOptions("en", "de"))] == [text]


def test_breaks_defined_outside_segment(read_xliff, read_xliff_2):
    tags = '<tag id="1"><ph>&lt;br/></ph></tag><tag id="2"><ph>&lt;img/></ph></tag>'
    header = f'<tag-defs xmlns="http://sdl.com/FileTypes/SdlXliff/1.0">{tags}</tag-defs>'
    assert read_xliff(format_unit('a<x id="1"/>b<x id="2"/>c'), header=header).pairs == [("a b<img/>c", "Ja")]
    source = '<source>a<ph id="1" dataRef="d"/>b<ph id="2" type="fmt" subType="xlf:lb"/>c<ph id="d"/>d</source>'
    data = '<originalData><data id="d">&lt;br/></data></originalData>'
    assert read_xliff_2(f"{data}<segment>{source}<target>Ja</target></segment>").pairs == [("a b c<xd/>d", "Ja")]


def test_phrase_text_codes_are_parsed(read_xliff):
    text = escape("{b>Hours<b}{1}{2>Monday<2}{j}for {3}")
    metadata = '<m:tunit-metadata><m:mark id="1"><m:content>&lt;w:br/></m:content></m:mark></m:tunit-metadata>'
    result = read_xliff(
        format_unit(text, unit_attributes='m:confirmed="1"', trailing_xml=metadata), format_unit("{b>{1}{j}")
    )
    assert result.pairs == [("Hours Monday for {3}", "Ja"), ("{b>{1}{j}", "Ja")]


def test_segment_preserves_elements_and_code_order(read_xliff, tmp_path):
    source = format_marks(a='<g id="1">Save</g> <ph id="2">%d</ph> files')
    read_xliff(
        format_unit(), format_segmented_unit(source, format_marks(a=""), '<sdl:seg id="a" conf="Draft" locked="true"/>')
    )
    segments = read_xliff_segments(tmp_path / "c.xlf", ReaderOptions("en", "de"))
    assert not next(segments).locked
    segment = next(segments)
    assert (segment.id, segment.state, segment.locked) == ("a", SegmentState.DRAFT, True)
    assert segment.target.element.getparent().getparent() is segment.unit
    parts = [
        (part.node.get("id"), part.end, part.markup) if isinstance(part, InlineCode) else part
        for part in filter(None, segment.source.content)
    ]
    assert parts == [("1", "opening", ""), "Save", ("1", "closing", ""), " ", ("2", "", "%d"), " files"]


def test_units_are_freed_after_reading(tmp_path):
    path = write_file(tmp_path / "c.xlf", f"<xliff><file><body>{format_unit() * 8000}</body></file></xliff>")
    sibling_counts = [len(segment.unit.getparent()) for segment in read_xliff_segments(path, ReaderOptions("en", "de"))]
    assert len(sibling_counts) == 8000
    assert max(sibling_counts) < 2 * CHUNK_BYTES / len(format_unit())


def test_trados_embedded_document_has_no_size_limit(read_xliff):
    header = '<reference><internal-file form="base64">' + ("A" * 99 + "\n") * 110_000 + "</internal-file></reference>"
    result = read_xliff(format_unit(), format_unit(target=""), header=header)
    assert (result.pairs, result.dropped) == ([("Yes", "Ja")], [(110_003, NO_TRANSLATION)])


@pytest.mark.parametrize(
    ("raw_text", "expected"),
    [("&#x1E;", "-"), ("\x1e", "-"), ("&#11;", " "), ("&#x1f;&#228;", "ä"), ("\0", ""), ("<![CDATA[\x0c]]>", " ")],
)
def test_control_character_is_repaired_and_reported(read_memory, raw_text, expected):
    result = read_memory("one", f"built{raw_text}in", "three")
    assert [source for source, _ in result.pairs] == ["one", f"built{expected}in", "three"]
    assert "control characters, which XML forbids, were replaced or removed, the first on line 3" in result.report


def test_valid_character_references_are_preserved(read_memory):
    result = read_memory("&#60;&#38;#1;&#x1F600;", "<![CDATA[&#x1E;]]>", "&#xD83D;&#xDE00;")
    assert [source for source, _ in result.pairs] == ["<&#1;😀", "&#x1E;", "😀"]
    assert "control" not in result.report


def test_character_reference_is_repaired_at_chunk_boundary(read_memory):
    for shift in range(6):
        assert read_memory("a" * shift + "&#x1E;" * 12_000).pairs == [("a" * shift + "-" * 12_000, "Ja")]


def test_xliff_warns_about_message_keys(read_xliff):
    assert (
        "look like keys, such as 'cart.title'"
        in read_xliff(format_unit("cart.title"), format_unit("cart.pay"), format_unit()).warnings
    )

"""Extraction of segments and their states from XLIFF 1.2 and 2, including the Trados, memoQ and Phrase dialects."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from hf_mlo.data.readers.base import ReaderOptions
from hf_mlo.data.readers.inline import Element, extract_plain_text, get_local_name, iterate_content, parse_phrase_codes
from hf_mlo.data.readers.segments import Segment, SegmentSide, SegmentState
from hf_mlo.data.readers.xml_stream import extract_segment_text, get_declared_language, iterate_elements, unwrap_lines

XLIFF_ELEMENT_NAMES = ("tag-defs", "trans-unit", "unit")
_XML_SPACE = "{http://www.w3.org/XML/1998/namespace}space"
_MEMOQ = "{MQXliff}"
_PHRASE = "{http://www.memsource.com/mxlf/2.0}"
_LANGUAGE_ATTRIBUTES = {"source": ("source-language", "srcLang"), "target": ("target-language", "trgLang")}

# The states of XLIFF, then of Trados and memoQ, in which a target is still to be written or confirmed.
_DRAFT_STATES = {
    "new",
    "needs-translation",
    "needs-l10n",
    "initial",
    "draft",
    "notstarted",
    "partiallyedited",
    "edited",
}
# These say how a tool filled the target, and may stay there after a person has approved it.
_SUGGESTION_STATES = {
    *("fuzzy-match", "id-match", "mt-suggestion", "tm-suggestion", "leveraged-mt"),
    *("pretranslated", "machinetranslated", "assembledfromfragments"),
}
_APPROVED_STATES = {"final", "signed-off", "reviewed"}
# Match percentages; above 100 the context matches too. A person has confirmed this exact translation before.
_EXACT_MATCH_PERCENTS = ("100", "101", "102")


def read_xliff_segments(path: Path, options: ReaderOptions) -> Iterator[Segment]:
    return extract_segments(iterate_elements(path, options, XLIFF_ELEMENT_NAMES))


def extract_segments(elements: Iterable[Element]) -> Iterator[Segment]:
    """Yield the segments in `elements`: those of a file's elements that `XLIFF_ELEMENT_NAMES` lists, in order."""
    markup: dict[str, str] = {}
    for element in elements:
        name = get_local_name(element)
        if name == "tag-defs":  # Trados keeps the markup of its codes in each file's header.
            markup = {tag.get("id", ""): tag.findtext("{*}ph", "") for tag in element}
        elif name == "unit":
            yield from _extract_unit_segments(element)
        else:
            yield from _extract_trans_unit_segments(element, markup)


def _extract_unit_segments(unit: Element) -> Iterator[Segment]:
    markup = {data.get("id", ""): extract_segment_text(data) for data in unit.iterfind("{*}originalData/{*}data")}
    for segment in unit.iterfind("{*}segment"):
        source, target = _find_child(segment, "{*}source"), _find_child(segment, "{*}target")
        yield _make_segment(unit, segment, segment.get("id", ""), source, target, markup)


def _extract_trans_unit_segments(unit: Element, markup: Mapping[str, str]) -> Iterator[Segment]:
    source, target = _find_child(unit, "{*}source"), _find_child(unit, "{*}target")
    if (metadata := _find_child(unit, f"{_PHRASE}tunit-metadata")) is not None:
        markup = {mark.get("id", ""): mark.findtext("{*}content", "") for mark in metadata}
    sources = _find_segment_marks(_find_child(unit, "{*}seg-source")) or _find_segment_marks(source)
    targets = _find_segment_marks(target)
    # If only one side is segmented, the unit is treated as a single segment.
    if not sources or (not targets and extract_segment_text(target).strip()):
        yield _make_segment(unit, unit, "", source, target, markup)
        return
    for mid in sources | targets:
        source, target = sources.get(mid), targets.get(mid)
        yield _make_segment(unit, target if source is None else source, mid, source, target, markup)


def _find_segment_marks(side: Element | None) -> dict[str, Element]:
    """Return the segment marks of `side` by `mid`, or {} if the `mid` values are not unique."""
    marks = [] if side is None else [mark for mark in side.iter("{*}mrk") if mark.get("mtype") == "seg"]
    marks_by_mid = {mark.get("mid", ""): mark for mark in marks}
    return marks_by_mid if len(marks_by_mid) == len(marks) else {}


def _make_segment(
    unit: Element,
    segment_element: Element,
    segment_id: str,
    source: Element | None,
    target: Element | None,
    markup: Mapping[str, str],
) -> Segment:
    """`segment_element` is the unit itself, a `<mrk>` or a `<segment>`."""
    trados_attributes = _get_trados_attributes(unit, segment_id)
    locks = (trados_attributes.get("locked"), unit.get(f"{_MEMOQ}locked"), unit.get(f"{_PHRASE}locked"))
    return Segment(
        unit,
        segment_id,
        segment_element.sourceline,
        _make_side(unit, "source", source, markup),
        _make_side(unit, "target", target, markup),
        _infer_state(unit, segment_element if get_local_name(unit) == "unit" else unit, trados_attributes),
        translatable=_get_inherited_attribute(segment_element, "translate") != "no",
        locked="true" in locks or "locked" in locks,
    )


def _make_side(unit: Element, role: str, element: Element | None, markup: Mapping[str, str]) -> SegmentSide:
    side_element = _find_child(unit, f"{{*}}{role}") if get_local_name(unit) == "trans-unit" else element
    language = "" if side_element is None else get_declared_language(side_element)
    language = language or _get_inherited_attribute(unit, *_LANGUAGE_ATTRIBUTES[role])
    if element is None:
        return SegmentSide(None, language, [], "")
    content = list(iterate_content(element, markup))
    if unit.get(f"{_PHRASE}confirmed") is not None:
        content = list(parse_phrase_codes(content, markup))
    text = extract_plain_text(content)
    if "\n" in text and _get_inherited_attribute(element, _XML_SPACE) != "preserve":
        text = unwrap_lines(text)
    return SegmentSide(element, language, content, text)


def _get_trados_attributes(unit: Element, mid: str) -> Mapping[str, str]:
    definition = find_trados_definition(unit, mid)
    return {} if definition is None else dict(definition.attrib)


def find_trados_definition(unit: Element, mid: str) -> Element | None:
    """Return the `<sdl:seg>` element that describes segment `mid` of `unit`, or None."""
    # The halves of a split segment are "1 a" here, and "1_x0020_a" as a mid.
    definitions = _find_child(unit, "{*}seg-defs")
    for definition in () if definitions is None else definitions:
        if mid.replace("_x0020_", " ") in (definition.get("id", "").replace("_x0020_", " "), ""):
            return definition
    return None


def collect_state_values(unit: Element, parent: Element, trados_attributes: Mapping[str, str]) -> set[str]:
    """Return the normalized state values. XLIFF 1.2 has them on the `<target>`, and XLIFF 2 on its `parent`."""
    target = _find_child(parent, "{*}target")
    attributes = dict(parent.items() + ([] if target is None else target.items()))
    state_values = (
        *(attributes.get(name, "") for name in ("state", "state-qualifier", "subState")),
        unit.get(f"{_MEMOQ}status", ""),
        trados_attributes.get("conf", ""),
    )
    # A tool's own values have a prefix, as in "x-draft" or "acme:draft".
    return {value.lower().rpartition(":")[2].removeprefix("x-") for value in state_values if value}


def _infer_state(unit: Element, parent: Element, trados_attributes: Mapping[str, str]) -> SegmentState:
    states = collect_state_values(unit, parent, trados_attributes)
    if any(state.startswith("rejected") for state in states):
        return SegmentState.REJECTED
    if states & _DRAFT_STATES:
        return SegmentState.DRAFT
    if states & _APPROVED_STATES or unit.get("approved") == "yes" or trados_attributes.get("conf"):
        return SegmentState.TRANSLATED
    if unit.get(f"{_MEMOQ}percent") in _EXACT_MATCH_PERCENTS:
        states.discard("pretranslated")
    is_unconfirmed = (
        unit.get(f"{_PHRASE}confirmed") == "0"  # In later workflow steps, such a segment only awaits its review.
        and _get_inherited_attribute(unit, f"{_PHRASE}level") in ("", "1")
    )
    is_auto_filled = (
        trados_attributes.get("origin") in ("source", "mt", "nmt", "tm")
        and trados_attributes.get("percent") not in _EXACT_MATCH_PERCENTS
    )
    if states & _SUGGESTION_STATES or is_unconfirmed or is_auto_filled:
        return SegmentState.DRAFT
    return SegmentState.TRANSLATED


def _find_child(element: Element, tag: str) -> Element | None:
    """Equivalent to `element.find(tag)`, but several times faster."""
    return next(element.iterchildren(tag), None)


def _get_inherited_attribute(element: Element | None, *attributes: str) -> str:
    """Return the value of any of `attributes` on `element` or on its nearest ancestor that has one."""
    while element is not None:
        for attribute in attributes:
            if value := element.get(attribute):
                return str(value)
        element = element.getparent()
    return ""

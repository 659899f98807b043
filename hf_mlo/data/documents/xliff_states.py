"""Decides which segments of an XLIFF file need a translation, and how a filled segment is marked for review."""

from typing import NamedTuple, Self

from hf_mlo.data.documents.xml_text import Attributes
from hf_mlo.data.readers.inline import Element, get_local_name
from hf_mlo.data.readers.messages import is_message
from hf_mlo.data.readers.segments import Segment, SegmentState
from hf_mlo.data.readers.xliff import collect_state_values, find_trados_definition

_NEEDS_TRANSLATION_STATES = {"new", "needs-translation"}
# Tools assign these to a copy of the source, but also to a translator's unconfirmed work.
_INITIAL_STATES = {*_NEEDS_TRANSLATION_STATES, "initial", "needs-l10n", "needs-adaptation", "notstarted"}
_EDITED_STATES = {"draft", "edited", "partiallyedited"}
_APPROVED_STATES = {"final", "signed-off", "reviewed", "manuallyconfirmed", "reviewer1confirmed", "proofread"}
_MEMOQ_NAMESPACE = "MQXliff"


class SegmentElements(NamedTuple):
    """The XML elements that contain a segment."""

    parent: Element
    """The `<trans-unit>` or `<segment>`."""
    source: Element
    """The `<source>` or `<seg-source>`. The segment may be one `<mrk>` inside it."""
    target: Element | None

    @classmethod
    def from_segment(cls, segment: Segment) -> Self:
        source: Element = segment.source.element
        while get_local_name(source) not in ("source", "seg-source"):
            source = source.getparent()
        return cls(source.getparent(), source, source.getparent().find("{*}target"))


def get_skip_reason(segment: Segment) -> str | None:
    """Return why `segment` is not filled, or None if it is."""
    unit, source, target = segment.unit, segment.source.element, segment.target.element
    if not segment.translatable:
        return "not to be translated"
    if source is None or _is_empty(source):
        return "empty"
    # Trados stores locked content in a separate unit, which a source and a target cannot both reference.
    if segment.locked or any(code.get("xid", "").startswith("lockTU") for code in source.iter("{*}x")):
        return "locked"
    if unit.get("restype") == "x-gettext-domain-header" or not is_message(segment.source.text):
        return "not messages"
    elements, definition = SegmentElements.from_segment(segment), find_trados_definition(unit, segment.id)
    trados_attributes = {} if definition is None else dict(definition.attrib)
    states = collect_state_values(unit, elements.parent, trados_attributes)
    if states & _APPROVED_STATES or unit.get("approved") == "yes" or trados_attributes.get("conf", "Draft") != "Draft":
        return "drafts" if segment.state is SegmentState.REJECTED else "translated"
    if target is None:
        return None if elements.target is None or _is_empty(elements.target) else "absent from a segmented target"
    is_copy = segment.target.text.split() == segment.source.text.split()
    is_unedited_copy = is_copy and (states & _INITIAL_STATES or trados_attributes.get("origin") == "source")
    # The state of a segmented target does not identify which of its segments is outdated.
    is_outdated = target is elements.target and states & _NEEDS_TRANSLATION_STATES and not states & _EDITED_STATES
    if _is_empty(target) or is_unedited_copy or is_outdated:
        return None
    return "translated" if segment.state is SegmentState.TRANSLATED else "drafts"


def get_review_attributes(segment: Segment) -> tuple[Element | None, Attributes]:
    """Return the element that stores the segment's state (None for the `<target>`), and the attributes to set on it."""
    unit = segment.unit
    if get_local_name(unit) == "unit":
        parent = SegmentElements.from_segment(segment).parent
        return parent, {"state": "translated", "subState": "hf-mlo:mt-suggestion"}
    if (definition := find_trados_definition(unit, segment.id)) is not None:
        return definition, {"conf": "Draft", "origin": "mt", "origin-system": None, "percent": None, "text-match": None}
    if unit.get(f"{{{_MEMOQ_NAMESPACE}}}status"):
        prefix = next(prefix for prefix, uri in unit.nsmap.items() if uri == _MEMOQ_NAMESPACE)
        return unit, {f"{prefix}:status": "MachineTranslated"}
    return None, {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"}


def _is_empty(element: Element) -> bool:
    return not (len(element) or (element.text or "").strip())

"""A bilingual segment, independent of the format and tool that produced it."""

from enum import Enum, auto
from typing import NamedTuple

from hf_mlo.data.readers.base import NO_TRANSLATION, NOT_A_MESSAGE, REJECTED, UNFINISHED, InlineCodeMode, Pair
from hf_mlo.data.readers.inline import Content, Element, extract_plain_text, render_codes
from hf_mlo.data.readers.xml_stream import unwrap_lines


class SegmentState(Enum):
    DRAFT = auto()
    """A copy of the source, a suggestion from a machine or a memory, or an edit that was never confirmed."""
    REJECTED = auto()
    TRANSLATED = auto()
    """Translated, whether reviewed or not. This is also the state of a target that declares none."""


class SegmentSide(NamedTuple):
    element: Element | None
    """The element that contains `content`, or None if the file lacks this side."""
    language: str
    content: Content
    text: str
    """`content` as plain text, without codes."""

    def render_text(self, codes: InlineCodeMode) -> str:
        """Return the text, including the inline codes that `codes` selects."""
        if codes == "none" or len(self.content) < 2:
            return self.text
        text = extract_plain_text(render_codes(self.content, codes))
        was_unwrapped = "\n" not in self.text and "\n" in extract_plain_text(self.content)
        return unwrap_lines(text) if was_unwrapped else text


class Segment(NamedTuple):
    """A source and its target. Files are streamed, so the elements are valid only until the next unit is read."""

    unit: Element
    id: str
    """Its `mid` or `id` within the unit, or empty if it is the whole unit."""
    line: int
    source: SegmentSide
    target: SegmentSide
    state: SegmentState
    translatable: bool = True
    locked: bool = False
    """Locked against editing, which does not make the translation unusable."""

    def make_pair(self, codes: InlineCodeMode) -> Pair:
        return Pair(self.line, self.source.render_text(codes), (self.target.render_text(codes),), self._find_problem())

    def _find_problem(self) -> str:
        if self.unit.get("restype") == "x-gettext-domain-header":
            return NOT_A_MESSAGE
        if self.source.element is None or self.target.element is None or not self.translatable:
            return NO_TRANSLATION
        if self.source.text.strip() and not self.target.text.strip():
            return NO_TRANSLATION
        return {SegmentState.DRAFT: UNFINISHED, SegmentState.REJECTED: REJECTED}.get(self.state, "")

"""Converts a segment's inline codes to spans, and a translation that contains those spans back to XML."""

import re
from collections.abc import Iterator
from xml.sax.saxutils import escape

from hf_mlo.data.documents.base import UnfillableError
from hf_mlo.data.documents.xml_text import XmlText
from hf_mlo.data.readers.inline import Content, Element, InlineCode, extract_plain_text, get_local_name
from hf_mlo.data.readers.segments import SegmentSide
from hf_mlo.data.readers.xml_stream import extract_segment_text, unwrap_lines
from hf_mlo.text.printf import CONVERSION
from hf_mlo.text.spans import Fragments, Span

# Pairs whose two ends are separate elements. They may overlap, or end in another segment.
_CLOSING_ELEMENTS = {"bpt": "ept", "bx": "ex", "sc": "ec", "sm": "em"}
_MARKUP_ELEMENTS = (*_CLOSING_ELEMENTS, *_CLOSING_ELEMENTS.values(), "it")
_POSITIONAL_PLACEHOLDER = re.compile(rf"%{CONVERSION}|\{{\}}")
_INVALID_XML_CHARACTER = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class InlineContent:
    """The content of one source segment.

    Attributes:
        fragments: The text, with a span for each inline code.
    """

    def __init__(self, source: SegmentSide, xml: XmlText) -> None:
        self._xml, self._element = xml, source.element
        self._xml_by_span: dict[Span, str] = {}
        content = [item for item in source.content if item != "" and not self._is_implicit_closing(item)]
        # Only an indented line break is an XML editor's wrapping: many tools omit xml:space from significant breaks.
        if "\n" not in source.text and any(isinstance(item, str) and re.search(r"\n[ \t]", item) for item in content):
            content = [unwrap_lines(item) if isinstance(item, str) else item for item in content]
        self.fragments: Fragments = []
        for fragment in self._convert_to_fragments(content):
            if isinstance(fragment, str) and self.fragments and isinstance(self.fragments[-1], str):
                self.fragments[-1] += fragment
            else:
                self.fragments.append(fragment)

    def serialize_translation(self, translation: Fragments, *, supports_code_points: bool) -> str:
        """Return `translation` as XML, with each span as it was written in the source.

        Args:
            supports_code_points: True for XLIFF 2, whose `<cp>` element represents characters that XML forbids.
        """

        def format_code_point(match: re.Match[str]) -> str:
            if not supports_code_points:
                raise UnfillableError(f"the translation has U+{ord(match[0]):04X}, which XML forbids")
            return f'<{self._xml.locations[self._element].prefix}cp hex="{ord(match[0]):04X}"/>'

        line_endings = {"\r": "&#13;", "\n": self._xml.newline}
        return "".join(
            _INVALID_XML_CHARACTER.sub(format_code_point, escape(fragment, line_endings))
            if isinstance(fragment, str)
            else self._xml_by_span[fragment]
            for fragment in translation
        )

    def _is_implicit_closing(self, item: str | InlineCode) -> bool:
        """Return True for the closing code of a self-closing element such as `<g id="1"/>`."""
        return isinstance(item, InlineCode) and item.end == "closing" and self._xml.locations[item.node].is_self_closing

    def _convert_to_fragments(self, content: Content) -> Iterator[str | Span]:
        closing_indices = self._find_paired_codes(content)
        opening_indices = {closing: opening for opening, closing in closing_indices.items()}
        next_index = 0
        for index, item in enumerate(content):
            if index < next_index:
                continue
            if isinstance(item, str):
                yield item
                continue
            start, end = self._get_offsets(item)
            closing_code = content[closing_indices.get(index, index)]
            if index in closing_indices and isinstance(closing_code, InlineCode) and _is_protected(item.node):
                next_index, end = closing_indices[index] + 1, self._get_offsets(closing_code)[1]
                span = Span(_join_original_data(content[index:next_index]))
            elif index in closing_indices:
                span = Span(_get_original_data(item), "markup", opens=f"code {index}", in_order=_has_fixed_order(item))
            elif index in opening_indices:
                span = Span(_get_original_data(item), "markup", closes=f"code {opening_indices[index]}")
            elif item.is_break:
                span = Span(_get_original_data(item), "break")
            elif item.end or self._classify_code(item)[0] or _get_element_name(item) in _MARKUP_ELEMENTS:
                # An end of an overlapping or incomplete pair keeps its order, so that it cannot cross its other end.
                span = Span(_get_original_data(item), "markup", in_order=True)
            else:
                span = Span(_get_original_data(item), in_order=_has_fixed_order(item))
            self._xml_by_span[span] = escape(item.node) if isinstance(item.node, str) else self._xml.text[start:end]
            yield span

    def _get_offsets(self, code: InlineCode) -> tuple[int, int]:
        """Return the start and end of `code` in the file's text: one tag, or a complete element."""
        if isinstance(code.node, str):
            return 0, 0
        location = self._xml.locations[code.node]
        if code.end == "opening":
            return location.start, location.content_start
        if code.end == "closing":
            return location.content_end, location.end
        return location.start, location.end

    def _find_paired_codes(self, content: Content) -> dict[int, int]:
        """Map the index of each code that opens a properly nested pair to the index of its closing code."""
        closing_indices: dict[int, int] = {}
        open_codes: list[tuple[object, int]] = []
        for index, item in enumerate(content):
            if isinstance(item, str):
                continue
            role, key = self._classify_code(item)
            depth = max((depth for depth, (open_key, _) in enumerate(open_codes) if open_key == key), default=-1)
            if role == "opening":
                open_codes.append((key, index))
            # The two tags of one element always pair, even if other codes were opened between them.
            elif role and depth >= 0 and (item.end or depth == len(open_codes) - 1):
                closing_indices[open_codes[depth][1]] = index
                del open_codes[depth:]
            elif role and depth >= 0:
                del open_codes[depth]
        return closing_indices

    def _classify_code(self, code: InlineCode) -> tuple[str, object]:
        """Return the role of `code` in a pair ("opening", "closing" or ""), and a key that both ends share."""
        node, name = code.node, _get_element_name(code)
        if isinstance(node, str):  # Phrase writes its codes as text: {1> and <1}.
            role = "opening" if node.endswith(">") else "closing" if node[0] == "<" else ""
            return role, node.strip("{<>}")
        if code.end:
            return "" if self._xml.locations[node].is_self_closing else code.end, node
        role = "opening" if name in _CLOSING_ELEMENTS else "closing" if name in _CLOSING_ELEMENTS.values() else ""
        return role, (_CLOSING_ELEMENTS.get(name, name), node.get("startRef") or node.get("rid") or node.get("id"))


def _get_element_name(code: InlineCode) -> str:
    return "" if isinstance(code.node, str) else get_local_name(code.node)


def _get_original_data(code: InlineCode) -> str:
    """Return the markup or placeholder that `code` represents, or "" if the file does not record it."""
    if _get_element_name(code) != "pc":
        return code.markup or code.equivalent
    element: Element = code.node
    attribute_suffix = "Start" if code.end == "opening" else "End"
    data_id = element.get(f"dataRef{attribute_suffix}")
    data_elements = (
        data for unit in element.iterancestors("{*}unit") for data in unit.iterfind("{*}originalData/{*}data")
    )
    markup = extract_segment_text(next((data for data in data_elements if data.get("id") == data_id), None))
    return markup or element.get(f"equiv{attribute_suffix}", "")


def _join_original_data(content: Content) -> str:
    return extract_plain_text(item if isinstance(item, str) else _get_original_data(item) for item in content)


def _is_protected(node: Element | str) -> bool:
    return not isinstance(node, str) and (node.get("mtype") == "protected" or node.get("translate") == "no")


def _has_fixed_order(code: InlineCode) -> bool:
    can_reorder = isinstance(code.node, str) or code.node.get("canReorder", "yes") == "yes"
    return not can_reorder or bool(_POSITIONAL_PLACEHOLDER.fullmatch(_get_original_data(code)))

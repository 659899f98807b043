"""Edits an XML file as text, using each element's offsets, since serializing the parsed tree would reformat it."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple
from xml.sax.saxutils import escape

from hf_mlo.data.documents.original_file import Edit, OriginalFile
from hf_mlo.data.readers.base import ReaderOptions
from hf_mlo.data.readers.inline import Element
from hf_mlo.data.readers.xml_stream import parse_elements
from hf_mlo.errors import UsageError
from hf_mlo.utils.text_io import BOM, CHUNK_BYTES

# These patterns are only applied to text that the XML parser has accepted as well-formed.
_QUOTED_VALUE = r"""(?:"[^"]*"|'[^']*')"""
_MARKUP = re.compile(
    rf"""<!--.*?--> | <!\[CDATA\[.*?\]\]> | <\?.*?\?> | <!(?:[^"'<>]|{_QUOTED_VALUE})*+
    | <(?P<closing>/)?(?P<name>[^\s/>]+)(?:[^"'>]|{_QUOTED_VALUE})*+>""",
    re.DOTALL | re.VERBOSE,
)
_ATTRIBUTE = re.compile(rf"\s+(?P<name>[^\s=]+)\s*=\s*(?P<value>{_QUOTED_VALUE})")

type Attributes = Mapping[str, str | None]
"""Values by qualified name, such as `xml:space`. None removes the attribute."""


class ElementLocation(NamedTuple):
    """The element is `text[start:end]`, and its content is `text[content_start:content_end]`."""

    qualified_name: str
    start: int
    content_start: int
    content_end: int
    end: int

    @property
    def is_self_closing(self) -> bool:
        return self.content_start == self.end

    @property
    def prefix(self) -> str:
        """The namespace prefix including its colon, or an empty string."""
        return "".join(self.qualified_name.rpartition(":")[:2])


class XmlText:
    """An XML file's text and tree. The methods return edits to `text`, and modify neither."""

    def __init__(self, original: OriginalFile, root_name: str) -> None:
        self.text, self.newline = original.text, original.newline
        text = self.text.removeprefix(BOM)
        chunks = (text[start : start + CHUNK_BYTES] for start in range(0, len(text), CHUNK_BYTES))
        roots = list(parse_elements(chunks, Path(original.path), ReaderOptions("", ""), [root_name]))
        if not roots:
            raise UsageError(f"{original.path} is not {root_name.upper()}: it has no <{root_name}> element.")
        self.root: Element = roots[-1].getroottree().getroot()
        elements = list(self.root.iter("*"))
        locations = sorted(_locate_elements(self.text), key=lambda location: location.start)
        if len(elements) != len(locations):
            raise UsageError(f"{original.path} has entities that expand to elements. Replace them by their content.")
        self.locations: dict[Element, ElementLocation] = dict(zip(elements, locations, strict=True))

    def set_content(self, element: Element, content: str) -> Edit:
        location = self.locations[element]
        if location.is_self_closing:
            return Edit(self._find_attributes_end(location), location.end, f">{content}</{location.qualified_name}>")
        return Edit(location.content_start, location.content_end, content)

    def set_attributes(self, element: Element, attributes: Attributes) -> Iterator[Edit]:
        """Update existing attributes in place, and append the others in the quoting style of the last one."""
        location, remaining_attributes, quote = self.locations[element], dict(attributes), '"'
        for match in _ATTRIBUTE.finditer(self.text, location.start, location.content_start):
            quote = match["value"][0]
            if match["name"] not in remaining_attributes:
                continue
            if (value := remaining_attributes.pop(match["name"])) is None:
                yield Edit(*match.span(), "")
            else:
                yield Edit(*match.span("value"), _quote_value(value, quote))
        offset = self._find_attributes_end(location)
        yield Edit(offset, offset, _format_attributes(remaining_attributes, quote))

    def insert_sibling(self, previous: Element, local_name: str, attributes: Attributes, content: str) -> Edit:
        """Insert an element after `previous`, with the same namespace prefix and indentation."""
        location = self.locations[previous]
        name = location.prefix + local_name
        preceding_text = self.text[self.text.rfind(">", 0, location.start) + 1 : location.start]
        _, line_break, indentation = preceding_text.rpartition(self.newline[-1])
        separator = self.newline + indentation if line_break else ""
        element = f"<{name}{_format_attributes(attributes)}>{content}</{name}>"
        return Edit(location.end, location.end, separator + element)

    def _find_attributes_end(self, location: ElementLocation) -> int:
        return location.start + len(self.text[location.start : location.content_start].rstrip("/> \t\r\n"))


def _locate_elements(text: str) -> Iterator[ElementLocation]:
    open_tags: list[re.Match[str]] = []
    for tag in _MARKUP.finditer(text):
        if tag["closing"]:
            yield ElementLocation(tag["name"], *open_tags.pop().span(), *tag.span())
        elif tag["name"] and tag[0].endswith("/>"):
            yield ElementLocation(tag["name"], *tag.span(), tag.end(), tag.end())
        elif tag["name"]:
            open_tags.append(tag)


def _format_attributes(attributes: Attributes, quote: str = '"') -> str:
    return "".join(f" {name}={_quote_value(value, quote)}" for name, value in attributes.items() if value is not None)


def _quote_value(value: str, quote: str) -> str:
    return quote + escape(value, {'"': "&quot;", "'": "&apos;"}) + quote

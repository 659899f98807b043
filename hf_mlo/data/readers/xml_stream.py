"""Streaming the elements of an XML file without ever reading another file or a URL."""

import re
import sys
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from lxml import etree

from hf_mlo.data.readers.base import ReaderOptions
from hf_mlo.data.readers.inline import Element, extract_plain_text, iterate_content
from hf_mlo.data.readers.text import read_text_chunks
from hf_mlo.errors import UsageError
from hf_mlo.utils.text_io import MAX_SEGMENT_BYTES

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_DECLARATION = re.compile(r"\A(\s*)<\?xml\s[^>]*\?>")
_LINE_WRAP = re.compile(r"(?<![ \t])[ \t]*+\n\s*+")
# In CDATA a character reference is text. In <internal-file> Trados embeds the whole document, which may exceed the
# parser's size limit.
_SECTION_DELIMITERS = {"<![CDATA[": "]]>", '<internal-file form="base64">': "</internal-file>"}
_SECTION_DELIMITER = re.compile(f"({'|'.join(map(re.escape, [*_SECTION_DELIMITERS, *_SECTION_DELIMITERS.values()]))})")
_FORBIDDEN_CHARACTER = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_CHARACTER_REFERENCES = re.compile(r"&#(?:x[0-9a-fA-F]{1,8}|[0-9]{1,8});(?:&#(?:x[0-9a-fA-F]{1,8}|[0-9]{1,8});)*")
# Word uses these control characters for the end of a cell, line, page or column, and for a non-breaking hyphen.
_REPLACEMENTS = {**dict.fromkeys("\x07\x0b\x0c\x0e\x1c\x1d", " "), "\x1e": "-"}


def iterate_elements(path: Path, options: ReaderOptions, names: Collection[str]) -> Iterator[Element]:
    """Yield each element with one of `names` when it is complete, and free it afterwards."""
    for element in parse_elements(read_text_chunks(path, options, declared=True), path, options, names):
        yield element
        element.clear()
        for node in (element, *element.iterancestors()):
            while node.getparent() is not None and node.getprevious() is not None:
                del node.getparent()[0]


def parse_elements(
    text: Iterable[str], path: Path, options: ReaderOptions, names: Collection[str]
) -> Iterator[Element]:
    """Yield each element with one of `names` when it is complete. `path` is for error messages."""
    parser = etree.XMLPullParser(
        tag=[f"{{*}}{name}" for name in names],
        resolve_entities="internal",
        load_dtd=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
    )
    try:
        chunks = filter(None, _sanitize_chunks(text, options))
        for index, chunk in enumerate(chunks):
            # The text is decoded already, so its declaration would only mislead the parser.
            parser.feed((chunk if index else _DECLARATION.sub(r"\1", chunk)).encode())
            yield from _read_complete_elements(parser)
        parser.close()
        yield from _read_complete_elements(parser)
    except etree.XMLSyntaxError as error:
        hint = "Fix that line, or export the file again."
        if "ntity" in error.msg:
            hint = "Entities that point outside the file are never followed. Write the text itself, and & as &amp;."
        if "XML_PARSE_HUGE" in error.msg or "amplification" in error.msg:
            hint = f"It exceeds the parser's limits; the limit for a segment is {MAX_SEGMENT_BYTES:,} bytes."
        raise UsageError(f"{path} is not well-formed XML: {error.msg}. {hint}") from None


def _read_complete_elements(parser: etree.XMLPullParser) -> Iterator[Element]:
    return (element for _, element in parser.read_events())


def _sanitize_chunks(chunks: Iterable[str], options: ReaderOptions) -> Iterator[str]:
    """Remove embedded files and forbidden characters, which would make the parser fail. Line numbers are preserved."""
    section_end, line, is_valid = "", 1, True
    for text in _split_after_tags(chunks):
        fragments = []
        for fragment in _SECTION_DELIMITER.split(text):
            if fragment == section_end:
                section_end = ""
            elif section_end == "</internal-file>":
                fragment = "\n" * fragment.count("\n")
            elif not section_end:
                section_end = _SECTION_DELIMITERS.get(fragment, "")
                fragment = _CHARACTER_REFERENCES.sub(_normalize_references, fragment)
            fragments.append(fragment)
        text = "".join(fragments)
        if is_valid and (first_match := _FORBIDDEN_CHARACTER.search(text)):
            is_valid, line = False, line + text.count("\n", 0, first_match.start())
            options.add_note(
                f"control characters, which XML forbids, were replaced or removed, the first on line {line}"
            )
        line += text.count("\n")
        yield text if is_valid else _FORBIDDEN_CHARACTER.sub(lambda match: _REPLACEMENTS.get(match[0], ""), text)


def _split_after_tags(chunks: Iterable[str]) -> Iterator[str]:
    """Re-split the text after tags, so that no character reference or section delimiter spans two chunks."""
    remainder = ""
    for chunk in chunks:
        text = remainder + chunk
        split_offset = text.rfind(">") + 1
        if len(text) - split_offset > MAX_SEGMENT_BYTES:
            split_offset = len(text) - len("</internal-file>")
        yield text[:split_offset]
        remainder = text[split_offset:]
    yield remainder


def _normalize_references(references: re.Match[str]) -> str:
    """Rewrite character references: join UTF-16 surrogate pairs, and decode forbidden characters for later removal."""
    code_points = [
        int(digits[1:], 16) if "x" in digits else int(digits) for digits in re.findall(r"\w+", references[0])
    ]
    text = "".join(chr(code if code <= sys.maxunicode else 0xFFFD) for code in code_points)
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return "".join(character if _FORBIDDEN_CHARACTER.match(character) else f"&#{ord(character)};" for character in text)


def get_declared_language(element: Element) -> str:
    return element.get(_XML_LANG) or element.get("lang") or ""


def unwrap_lines(text: str) -> str:
    """Undo the line breaks and indentation that an XML editor adds."""
    return _LINE_WRAP.sub(" ", text)


def extract_segment_text(element: Element | None) -> str:
    """Return the text of `element` without inline codes."""
    return "" if element is None else extract_plain_text(iterate_content(element, {}))

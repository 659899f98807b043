"""Readers for the test sets of WMT and IWSLT: documents of numbered segments, with any number of references.

WMT has used XML since 2021. Its earlier SGML, and IWSLT's XML, follow NIST's mteval layout. Those files have unescaped
`&` and `<` in their text, which a strict XML parser rejects and a lenient one drops. The mteval reader therefore
searches for the few relevant tags and treats everything else as text.
"""

import html
import html.entities
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from hf_mlo.data.readers.base import NO_TRANSLATION, OtherLanguagesError, Pair, ReaderOptions
from hf_mlo.data.readers.inline import Element
from hf_mlo.data.readers.text import read_text_chunks
from hf_mlo.data.readers.xml_stream import extract_segment_text, get_declared_language, iterate_elements, unwrap_lines
from hf_mlo.errors import UsageError
from hf_mlo.text.language_labels import find_source_and_target_labels, get_label_language, is_reversed

_TAG = re.compile(r"<!--|<(?:\w+:)?(srcset|refset|tstset|doc|seg)(\s[^<>]*?)?(/?)>", re.IGNORECASE)
_MARKUP_IN_SEGMENT = re.compile(r"<!\[CDATA\[|<!--|</(?:\w+:)?seg\s*>|<(?:\w+:)?seg\s+id", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"""(\w+)\s*=\s*(?:"([^"]*)"|'([^']*)'|(\S+))""")
_ENTITY = re.compile(r"&(?:\w+|#\d{1,7}|#[xX][0-9a-fA-F]{1,6});")
_NO_SOURCE = "no source (lines of the reference)"


class _NumberedSegment(NamedTuple):
    id: str
    line: int
    text: str


@dataclass
class _MtevalDocument:
    set_tag: str
    """The tag of the enclosing set: "srcset", "refset" or "tstset"."""
    id: str
    language: str
    author: str
    segments: list[_NumberedSegment] = field(default_factory=list)


def read_wmt_xml(path: Path, options: ReaderOptions) -> Iterator[Pair]:
    languages, has_pairs = set(), False
    for document in iterate_elements(path, options, ("doc",)):
        # <hyp> elements are system outputs, and never references.
        versions = [*document.iterfind("{*}src"), *document.iterfind("{*}ref")]
        labels = [get_declared_language(version) for version in versions]
        languages.update(labels)
        sources, targets = find_source_and_target_labels(labels, options.source_lang, options.target_lang)
        targets = [index for index in targets if index not in sources[:1]]
        targets.sort(key=lambda index: versions[index].get("translator", ""))
        references = [segments for index in targets if (segments := _extract_segments(versions[index]))]
        if sources and references:
            has_pairs = True
            source_segments = _extract_segments(versions[sources[0]])
            yield from _align_by_id(str(path), document.get("id", ""), source_segments, references)
        elif versions:
            yield from _make_untranslated_pairs(_extract_segments(versions[0]))
    if languages and not has_pairs:
        raise OtherLanguagesError(path, languages, options)


def _extract_segments(version: Element) -> list[_NumberedSegment]:
    return [
        _NumberedSegment(element.get("id", ""), element.sourceline, unwrap_lines(extract_segment_text(element)))
        for element in version.iterfind(".//{*}seg")
    ]


def _make_untranslated_pairs(segments: list[_NumberedSegment]) -> Iterator[Pair]:
    return (Pair(segment.line, segment.text, ("",), NO_TRANSLATION) for segment in segments)


def _align_by_id(
    name: str, document_id: str, source: list[_NumberedSegment], references: Sequence[list[_NumberedSegment]]
) -> Iterator[Pair]:
    """Pair segments by id. Sides with different ids are rejected: after renumbering, equal ids may not correspond."""
    source_ids = Counter(segment.id for segment in source)
    reference_texts = []
    for reference in references:
        reference_ids = Counter(segment.id for segment in reference)
        if reference_ids != source_ids:
            unmatched_id = next(iter((source_ids - reference_ids) + (reference_ids - source_ids)))
            raise UsageError(
                f"{name}: document {document_id!r} has {len(source)} source segments and {len(reference)} translated "
                f"ones, and they differ at id {unmatched_id!r}. Fix that document, or remove it from both sides."
            )
        texts_by_id: dict[str, list[str]] = {segment_id: [] for segment_id in source_ids}
        for segment in reversed(reference):  # Segments that share an id, or have none, are paired in order.
            texts_by_id[segment.id].append(segment.text)
        reference_texts.append(texts_by_id)
    for segment in source:
        yield Pair(segment.line, segment.text, tuple(texts[segment.id].pop() for texts in reference_texts))


def read_mteval(paths: Sequence[Path], options: ReaderOptions) -> Iterator[Pair]:
    """Read a source file and its reference files, or one file that contains both sets."""
    sides = [
        _parse_documents("".join(read_text_chunks(path, options, declared=True)).replace("\r\n", "\n"), path)
        for path in paths
    ]
    if len(sides) == 1:
        sides = [[document for document in sides[0] if document.set_tag == tag] for tag in ("srcset", "refset")]
        if not all(sides):
            raise UsageError(
                f"{paths[0]} contains one language. Give both files, as SOURCE,TARGET or a path with {{lang}}."
            )
        if is_reversed(sides[0][0].language, sides[1][0].language, options.source_lang, options.target_lang):
            sides.reverse()
    name = " and ".join(map(str, paths))
    source_versions, *reference_sides = map(_group_by_author, sides)
    versions = [version for side in reference_sides for version in side]
    for key, document in source_versions[0].items():
        if references := [version.pop(key).segments for version in versions if key in version]:
            yield from _align_by_id(name, document.id, document.segments, references)
        else:
            yield from _make_untranslated_pairs(document.segments)
    for version in versions:
        for document in version.values():
            yield from (Pair(segment.line, "", (segment.text,), _NO_SOURCE) for segment in document.segments)


def parse_segments_by_id(text: str, name: str) -> dict[tuple[str, str], str]:
    """Return the segments of one mteval set, keyed by `(document id, segment id)`. `name` is for error messages."""
    documents = _parse_documents(text, name)
    segments = [((document.id, segment.id), segment.text) for document in documents for segment in document.segments]
    if not all(document.set_tag for document in documents) or len(dict(segments)) < len(segments):
        raise UsageError(
            f"{name} is not a single <srcset>, <refset> or <tstset> that contains each segment once. Give one file for "
            "each system or reference, or plain text with one sentence per line."
        )
    return dict(segments)


def _group_by_author(documents: list[_MtevalDocument]) -> list[dict[tuple[str, int], _MtevalDocument]]:
    """Return each translator's documents, keyed by `(id, occurrence)`. A file may have several translators."""
    has_repeated_ids = max(Counter(document.id for document in documents).values()) > 1
    versions: dict[str, dict[tuple[str, int], _MtevalDocument]] = {}
    occurrences: Counter[tuple[str, str]] = Counter()
    for document in documents:
        author = document.author if has_repeated_ids else ""
        versions.setdefault(author, {})[document.id, occurrences[author, document.id]] = document
        occurrences[author, document.id] += 1
    return list(versions.values())


def _parse_documents(text: str, path: Path | str) -> list[_MtevalDocument]:
    documents: list[_MtevalDocument] = []
    set_tag, set_attributes = "", {}
    offset, previous_tag_offset, line = 0, 0, 1
    while tag := _TAG.search(text, offset):
        line += text.count("\n", previous_tag_offset, tag.start())
        previous_tag_offset, offset = tag.span()
        name, is_self_closing = (tag[1] or "").lower(), bool(tag[3])
        attributes = {key.lower(): "".join(value) for key, *value in _ATTRIBUTE.findall(tag[2] or "")}
        if not name:  # A comment.
            offset = _skip_past(text, "-->", offset)
        elif name.endswith("set"):
            set_tag, set_attributes = name, attributes
        elif name == "doc" or not documents:
            language = get_label_language(set_attributes.get("srclang" if set_tag == "srcset" else "trglang", ""))
            author = set_attributes.get("refid", "") + attributes.get("sysid", "")
            documents.append(_MtevalDocument(set_tag, attributes.get("docid", ""), language or "", author))
        if name == "seg":
            segment_text = ""
            if not is_self_closing:
                segment_text, offset = _parse_segment(text, offset, f"{path}, line {line}")
            documents[-1].segments.append(_NumberedSegment(attributes.get("id", ""), line, segment_text))
    if not any(document.segments for document in documents):
        raise UsageError(f"{path} has no <seg> element, so it has no usable pair. Give a file that contains a corpus.")
    return documents


def _skip_past(text: str, terminator: str, offset: int) -> int:
    index = text.find(terminator, offset)
    return len(text) if index < 0 else index + len(terminator)


def _parse_segment(text: str, offset: int, location: str) -> tuple[str, int]:
    """Return the text from `offset` up to the closing tag, and the offset after that tag."""
    fragments = []
    while markup := _MARKUP_IN_SEGMENT.search(text, offset):
        # Only complete entities are decoded, so that "R&D" and "?a=1&copy=2" stay unchanged.
        fragments.append(_ENTITY.sub(_decode_entity, text[offset : markup.start()]))
        if markup[0].startswith("</"):
            return unwrap_lines("".join(fragments)), markup.end()
        if markup[0] == "<!--":
            offset = _skip_past(text, "-->", markup.end())
        elif markup[0].startswith("<!["):
            offset = _skip_past(text, "]]>", markup.end())
            fragments.append(text[markup.end() : offset - len("]]>")])
        else:
            break
    raise UsageError(
        f"{location}: this <seg> is never closed. Add its </seg>, or copy the file again if it is truncated."
    )


def _decode_entity(entity: re.Match[str]) -> str:
    is_defined = entity[0].startswith("&#") or entity[0][1:] in html.entities.html5
    return html.unescape(entity[0]) if is_defined else entity[0]

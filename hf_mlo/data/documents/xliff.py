"""Fills the untranslated segments of an XLIFF 1.2 or 2 file."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import override

from hf_mlo.data.documents.base import (
    Document,
    UnfillableError,
    UntranslatedSegment,
    format_locale_code,
    format_summary,
    validate_translation,
)
from hf_mlo.data.documents.original_file import Edit, OriginalFile, apply_edits
from hf_mlo.data.documents.xliff_codes import InlineContent
from hf_mlo.data.documents.xliff_states import SegmentElements, get_review_attributes, get_skip_reason
from hf_mlo.data.documents.xml_text import XmlText
from hf_mlo.data.readers.inline import Element, get_local_name
from hf_mlo.data.readers.segments import Segment
from hf_mlo.data.readers.xliff import XLIFF_ELEMENT_NAMES, extract_segments
from hf_mlo.errors import UsageError
from hf_mlo.text.language_labels import compute_label_distance, find_closest_labels, parse_subtags
from hf_mlo.text.spans import Fragments

_XML_SPACE = "{http://www.w3.org/XML/1998/namespace}space"

type _TranslatedSegments = list[tuple[Segment, str]]
"""Each segment with its translation, serialized as XML."""


class XliffDocument(Document):
    def __init__(self, original: OriginalFile, target_lang: str | None) -> None:
        self._encoding, self._xml = original.encoding, XmlText(original, "xliff")
        segments = list(extract_segments(self._xml.root.iter(*(f"{{*}}{name}" for name in XLIFF_ELEMENT_NAMES))))
        self.target_lang = _select_target_language(original.path, segments, target_lang)
        self.source_lang = _select_source_language(segments, self.target_lang)
        self._output_language = self.target_lang or (target_lang and format_locale_code(target_lang, "-"))

        self._pending_segments: list[tuple[Segment, InlineContent]] = []
        skip_counts: Counter[str] = Counter()
        for segment in segments:
            if reason := get_skip_reason(segment) if self._matches_languages(segment) else "in other languages":
                skip_counts[reason] += 1
            else:
                self._pending_segments.append((segment, InlineContent(segment.source, self._xml)))
        if not self._output_language and any(_is_version_2(segment) for segment, _ in self._pending_segments):
            raise UsageError(f"{original.path} has no trgLang, which XLIFF 2 requires for targets. Pass --target_lang.")
        self.untranslated_segments = [
            UntranslatedSegment(segment.line, content.fragments) for segment, content in self._pending_segments
        ]
        self.summary = format_summary("segments", len(self._pending_segments), skip_counts)
        self.unfilled_entries = []

    @override
    def fill_segments(self, translations: Sequence[Fragments | None]) -> bytes:
        segments_by_target: dict[SegmentElements, _TranslatedSegments] = {}
        missing_language_attributes: dict[Element, str] = {}
        self.unfilled_entries = []
        for (segment, content), untranslated, translation in zip(
            self._pending_segments, self.untranslated_segments, translations, strict=True
        ):
            is_version_2 = _is_version_2(segment)
            try:
                translation = validate_translation(translation, untranslated)
                translation_xml = content.serialize_translation(translation, supports_code_points=is_version_2)
            except UnfillableError as error:
                self.unfilled_entries.append((segment.line, str(error)))
                continue
            segments_by_target.setdefault(SegmentElements.from_segment(segment), []).append((segment, translation_xml))
            tag, attribute = ("{*}xliff", "trgLang") if is_version_2 else ("{*}file", "target-language")
            for ancestor in segment.unit.iterancestors(tag):
                if not ancestor.get(attribute):
                    missing_language_attributes[ancestor] = attribute
        edits: list[Edit] = []
        for elements, translated_segments in segments_by_target.items():
            edits += self._write_target(elements, translated_segments)
        if self._output_language:
            for element, attribute in missing_language_attributes.items():
                edits += self._xml.set_attributes(element, {attribute: self._output_language})
        return apply_edits(self._xml.text, edits).encode(self._encoding, "xmlcharrefreplace")

    def _matches_languages(self, segment: Segment) -> bool:
        """The source's region and script are ignored, since one model reads every variant of its source language."""
        source_lang = segment.source.language
        matches_source = not source_lang or parse_subtags(source_lang)[0] == parse_subtags(self.source_lang or "")[0]
        return matches_source and _is_compatible_language(segment.target.language, self.target_lang)

    def _write_target(self, elements: SegmentElements, translated_segments: _TranslatedSegments) -> Iterator[Edit]:
        """Yield the edits for one `<target>`, which in XLIFF 1.2 may contain several segments."""
        xml, target_attributes = self._xml, _get_inherited_attributes(elements)
        for element, attributes in dict(get_review_attributes(segment) for segment, _ in translated_segments).items():
            if element is None:
                target_attributes |= attributes
            else:
                yield from xml.set_attributes(element, attributes)
        if elements.target is None:
            last_source = list(elements.parent.iterchildren("{*}source", "{*}seg-source"))[-1]
            content = self._build_target_content(elements, translated_segments)
            yield xml.insert_sibling(last_source, "target", target_attributes, content)
            return
        yield from xml.set_attributes(elements.target, target_attributes)
        first_segment, _ = translated_segments[0]
        if first_segment.target.element is None:
            yield xml.set_content(elements.target, self._build_target_content(elements, translated_segments))
        else:
            yield from (xml.set_content(segment.target.element, content) for segment, content in translated_segments)

    def _build_target_content(self, elements: SegmentElements, translated_segments: _TranslatedSegments) -> str:
        """For a segmented source, copy its `<mrk>` elements and the text between them, and replace their content."""
        content_by_element = {segment.source.element: content for segment, content in translated_segments}
        if elements.source in content_by_element:
            return content_by_element[elements.source]
        markers = (marker for marker in elements.source.iter("{*}mrk") if marker.get("mtype") == "seg")
        edits = [self._xml.set_content(marker, content_by_element.get(marker, "")) for marker in markers]
        location = self._xml.locations[elements.source]
        return apply_edits(self._xml.text, edits, location.content_start, location.content_end)


def _get_inherited_attributes(elements: SegmentElements) -> dict[str, str | None]:
    """Return the namespace declarations and `xml:space` that the source's content has and the target's lacks."""
    target_scope = elements.parent if elements.target is None else elements.target
    target_namespaces = target_scope.nsmap
    attributes = {
        f"xmlns:{prefix}" if prefix else "xmlns": uri
        for prefix, uri in elements.source.nsmap.items()
        if target_namespaces.get(prefix) != uri
    }
    if (space := elements.source.get(_XML_SPACE)) and not target_scope.get(_XML_SPACE):
        attributes["xml:space"] = space
    return attributes


def _is_version_2(segment: Segment) -> bool:
    return get_local_name(segment.unit) == "unit"


def _is_compatible_language(declared_language: str, language: str | None) -> bool:
    return not declared_language or not language or compute_label_distance(declared_language, language) is not None


def _select_source_language(segments: Sequence[Segment], target_lang: str | None) -> str | None:
    """Return the most frequent source language of the segments for `target_lang`."""
    counts = Counter(
        segment.source.language
        for segment in segments
        if segment.source.language and _is_compatible_language(segment.target.language, target_lang)
    )
    return max(counts, key=counts.__getitem__, default=None)


def _select_target_language(path: str, segments: Sequence[Segment], requested_language: str | None) -> str | None:
    """Return the declared target language. If `segments` declare several, return the closest to the requested one."""
    declared_languages = list(dict.fromkeys(filter(None, (segment.target.language for segment in segments))))
    candidates = declared_languages
    if requested_language and _has_distinct_languages(declared_languages):
        closest_indices = find_closest_labels(declared_languages, requested_language)
        candidates = [declared_languages[index] for index in closest_indices] or declared_languages
    if _has_distinct_languages(candidates):
        raise UsageError(
            f"{path} declares several target languages: {', '.join(declared_languages)}. "
            f"Choose the one to fill, for example `--target_lang {candidates[0]}`."
        )
    return candidates[0] if candidates else None


def _has_distinct_languages(labels: Sequence[str]) -> bool:
    return any(compute_label_distance(first, second) is None for first, second in combinations(labels, 2))

"""Readers for the exports of translation tools: TMX translation memories, and XLIFF 1.2 and 2."""

from collections.abc import Iterator
from pathlib import Path

from hf_mlo.data.readers.base import OTHER_LANGUAGES, OtherLanguagesError, Pair, ReaderOptions
from hf_mlo.data.readers.inline import Element, extract_plain_text, get_local_name, iterate_content
from hf_mlo.data.readers.messages import MessageChecker
from hf_mlo.data.readers.segments import Segment, SegmentSide, SegmentState
from hf_mlo.data.readers.xliff import read_xliff_segments
from hf_mlo.data.readers.xml_stream import get_declared_language, iterate_elements
from hf_mlo.text.language_labels import (
    compute_label_distance,
    find_source_and_target_labels,
    is_reversed,
    reject_ambiguous_variants,
)

_MISSING_SIDE = SegmentSide(None, "", [], "")


def read_tmx(path: Path, options: ReaderOptions) -> Iterator[Pair]:
    requested_languages = (options.source_column or options.source_lang, options.target_column or options.target_lang)
    original_language, languages, has_pairs = "", set(), False
    for element in iterate_elements(path, options, ("header", "tu")):
        if get_local_name(element) == "header":
            original_language = element.get("srclang", "")
            continue
        variants = element.findall("{*}tuv")
        labels = [get_declared_language(variant) for variant in variants]
        languages.update(labels)
        sides = find_source_and_target_labels(labels, *requested_languages)
        for indices, code, flag in zip(sides, requested_languages, ("--source_lang", "--target_lang"), strict=True):
            if len(indices) > 1:
                # If a unit has both en-US and en-GB, "en" means the memory's original language.
                matches = [index for index in indices if compute_label_distance(labels[index], original_language) == 0]
                indices[:] = matches or indices
                location = f"{path}, line {element.sourceline},"
                reject_ambiguous_variants(location, [labels[index] for index in indices], code, flag)
        sources, targets = sides[0], [index for index in sides[1] if index not in sides[0]]
        has_pairs = has_pairs or bool(sources and targets)
        # A unit may have several variants in one language, and each gives a pair.
        for source in [_parse_variant(variants[index]) for index in sources] or [_MISSING_SIDE]:
            for target in [_parse_variant(variants[index]) for index in targets] or [_MISSING_SIDE]:
                segment = Segment(element, "", element.sourceline, source, target, _parse_state(element))
                yield segment.make_pair(options.codes)
    if languages and not has_pairs:
        raise OtherLanguagesError(path, (label.lower() for label in languages), options)


def _parse_variant(variant: Element) -> SegmentSide:
    segment_element = variant.find("{*}seg")
    content = [] if segment_element is None else list(iterate_content(segment_element, {}))
    return SegmentSide(segment_element, get_declared_language(variant), content, extract_plain_text(content))


def _parse_state(unit: Element) -> SegmentState:
    """TMX has no states. Trados adds one, but a draft that was added to a memory is meant to be used."""
    levels = [prop.text or "" for prop in unit.iterchildren("{*}prop") if prop.get("type") == "x-ConfirmationLevel"]
    return SegmentState.REJECTED if any(level.startswith("Rejected") for level in levels) else SegmentState.TRANSLATED


def read_xliff(path: Path, options: ReaderOptions) -> Iterator[Pair]:
    languages: set[str] = set()
    has_pairs, checker = False, MessageChecker()
    for segment in read_xliff_segments(path, options):
        declared_languages = (segment.source.language, segment.target.language)
        languages.update(filter(None, declared_languages))
        is_swapped = is_reversed(*declared_languages, options.source_lang, options.target_lang)
        if is_swapped is None:
            yield segment.make_pair(options.codes)._replace(problem=OTHER_LANGUAGES)
            continue
        has_pairs, pair = True, checker.check_pair(segment.make_pair(options.codes))
        yield pair.swap_sides() if is_swapped else pair
    if languages and not has_pairs:
        raise OtherLanguagesError(path, languages, options)
    checker.warn_about_keys(options)

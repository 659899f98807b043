"""Reader for termbases in TBX 2 and 3, where a concept has any number of terms in each language."""

import re
from collections.abc import Iterator
from pathlib import Path

from hf_mlo.data.readers.base import NO_TRANSLATION, REJECTED, OtherLanguagesError, Pair, ReaderOptions
from hf_mlo.data.readers.inline import Element, get_local_name
from hf_mlo.data.readers.xml_stream import extract_segment_text, get_declared_language, iterate_elements, unwrap_lines
from hf_mlo.text.language_labels import find_source_and_target_labels, reject_ambiguous_variants

_STATUS = re.compile(r"(administrative|usage|term)?\W?status|normativeAuthorization", re.IGNORECASE)
# The values of TBX and TBX-Basic, and those that termbase tools add.
_PREFERRED = re.compile(r"preferred|standardized|legal|regulated", re.IGNORECASE)
_DEPRECATED = re.compile(
    r"deprecated|superseded|obsolete|not\W?recommended|forbidden|rejected|do not use", re.IGNORECASE
)


def read_tbx(path: Path, options: ReaderOptions) -> Iterator[Pair]:
    requested_languages = (options.source_column or options.source_lang, options.target_column or options.target_lang)
    languages, has_pairs = set(), False
    for concept in iterate_elements(path, options, ("termEntry", "conceptEntry")):
        sections = list(concept.iterchildren("{*}langSet", "{*}langSec"))
        labels = [get_declared_language(section) for section in sections]
        languages.update(labels)
        sides = find_source_and_target_labels(labels, *requested_languages)
        location = f"{path}, line {concept.sourceline},"
        reject_ambiguous_variants(
            location, [labels[index] for index in sides[1]], requested_languages[1], "--target_lang"
        )
        sources = [term for index in sides[0] for term in _list_terms(sections[index])]
        targets = [term for index in sides[1] if index not in sides[0] for term in _list_terms(sections[index])]
        has_pairs = has_pairs or bool(sources and targets)
        target = min(targets, key=_rank_term, default=None)
        if target is None or not sources:
            problem = NO_TRANSLATION
        else:
            problem = REJECTED if _has_status(_DEPRECATED, target) else ""
        # A deprecated source term is kept: it still occurs in texts, with the same meaning.
        for source in sources or [None]:
            line = (concept if source is None else source).sourceline
            yield Pair(line, _extract_term_text(source), (_extract_term_text(target),), problem)
    if languages and not has_pairs:
        raise OtherLanguagesError(path, (label.lower() for label in languages), options)


def _list_terms(section: Element) -> list[Element]:
    return [term for term in section.iter("{*}term") if _extract_term_text(term)]


def _extract_term_text(term: Element | None) -> str:
    return unwrap_lines(extract_segment_text(term)).strip()


def _rank_term(term: Element) -> tuple[bool, bool]:
    """Return a sort key that puts preferred terms first and deprecated terms last."""
    return _has_status(_DEPRECATED, term), not _has_status(_PREFERRED, term)


def _has_status(status: re.Pattern[str], term: Element) -> bool:
    """Match the term's status notes. A note's category is its `type` or, in one style of TBX 3, its tag."""
    notes = (note for note in term.getparent().iter() if _STATUS.fullmatch(note.get("type") or get_local_name(note)))
    return any(status.match((note.text or "").strip()) for note in notes)

"""The format-independent interface to a bilingual file, and the helpers that the formats share."""

__lazy_modules__ = ["babel.core"]

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from babel.core import get_global

from hf_mlo.text.language_labels import parse_subtags
from hf_mlo.text.spans import Fragments, get_spans


class UntranslatedSegment(NamedTuple):
    line_number: int
    """In the input file, starting at 1."""
    source: Fragments


class Document(ABC):
    """A bilingual file with segments to translate.

    Attributes:
        source_lang, target_lang: The languages that the file declares.
        untranslated_segments: In file order.
        summary: One line with the number of entries to fill, and the number skipped for each reason.
        unfilled_entries: The line number of each entry that the last `fill_segments` could not fill, and the reason.
    """

    source_lang: str | None
    target_lang: str | None
    untranslated_segments: list[UntranslatedSegment]
    summary: str
    unfilled_entries: list[tuple[int, str]]

    @abstractmethod
    def fill_segments(self, translations: Sequence[Fragments | None]) -> bytes:
        """Return the uncompressed file with one translation per untranslated segment. None leaves one unfilled."""


class UnfillableError(Exception):
    """A translation cannot be written into its entry. The message is the reason to report."""


def validate_translation(translation: Fragments | None, segment: UntranslatedSegment) -> Fragments:
    """Return `translation`, or raise an `UnfillableError` if it is missing or its spans differ from the source's."""
    if translation is None or (_is_blank(translation) and not _is_blank(segment.source)):
        raise UnfillableError("no translation")
    if Counter(get_spans(translation)) != Counter(get_spans(segment.source)):
        raise UnfillableError("the translation's codes differ from the source's")
    return translation


def _is_blank(fragments: Fragments) -> bool:
    return all(isinstance(fragment, str) and not fragment.strip() for fragment in fragments)


def format_summary(item_name: str, fill_count: int, skip_counts: Counter[str]) -> str:
    summary = f"{fill_count:,} of {fill_count + skip_counts.total():,} {item_name} to fill"
    if not skip_counts:
        return summary
    return f"{summary}; skipped: " + ", ".join(f"{count:,} {reason}" for reason, count in skip_counts.most_common())


def format_locale_code(label: str, separator: str) -> str:
    """Convert a language label to the form that documents use: `fra_Latn` to `fr`, and `zho_Hant` to `zh-Hant`."""
    language, script, region = parse_subtags(label)
    is_default_script = f"_{script}_" in get_global("likely_subtags").get(language, "")
    # By convention, a Chinese code has either its script or its region.
    is_script_implied = bool(region) if language == "zh" else is_default_script
    return separator.join(filter(None, (language, "" if is_script_implied else script, region)))

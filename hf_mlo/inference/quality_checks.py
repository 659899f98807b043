"""Heuristic checks that flag a translation for human review."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import regex

from hf_mlo.text.words import count_words

if TYPE_CHECKING:
    from hf_mlo.inference.engines.base import EngineOutput

# A translation's urgency, which orders the report, is the sum of these minus its log-probability per token.
SEVERITY_BY_REASON = {
    "loop": 5.0,
    "cut": 5.0,
    "changed number": 4.0,
    "changed placeholder": 4.0,
    "missing term": 3.0,
    "fallback": 3.0,
    "odd length": 2.0,
    "too long": 2.0,
    "unknown characters": 2.0,
    "untranslated": 1.0,
    "several in memory": 0.5,
    "low score": 0.0,
}
_MIN_LOG_PROB_PER_TOKEN = -0.7  # A probability of 0.5.
_NUMBER = regex.compile(r"\d++(?:[.,'’ \u00a0\u202f]\d{3}(?!\d))*+")
_REPETITION = regex.compile(r"(?i)(\p{L}.{1,60}?)\W*+(?:\1\W*+){2}|(\S ?)\2{7}")


class QualityWarning(NamedTuple):
    """A suspected error in a translation. `reason` is a key of `SEVERITY_BY_REASON`."""

    reason: str
    detail: str

    def __str__(self) -> str:
        return f"{self.reason} ({self.detail})"


def check_engine_output(output: "EngineOutput") -> Iterator[QualityWarning]:
    """Yield a warning for truncation, unknown tokens and a low score."""
    if output.is_truncated:
        yield QualityWarning("cut", "the translation reached max_length")
    if output.has_unknown_input:
        yield QualityWarning("unknown characters", "the source has characters outside the model's vocabulary")
    if output.has_unknown_output:
        yield QualityWarning("unknown characters", "the model generated its unknown token")
    if output.log_prob_per_token < _MIN_LOG_PROB_PER_TOKEN:
        yield QualityWarning("low score", f"{output.log_prob_per_token:.2f} per token")


def check_translated_text(source: str, translation: str) -> Iterator[QualityWarning]:
    """Yield a warning for repetition, changed numbers, an unusual length and a copy. Both texts exclude spans."""
    if (repetition := _REPETITION.search(translation)) and not _REPETITION.search(source):
        yield QualityWarning("loop", repr(repetition[1] or repetition[2]))

    source_numbers, translation_numbers = _count_numbers(source), _count_numbers(translation)
    removed, added = list(source_numbers - translation_numbers), list(translation_numbers - source_numbers)
    if removed or added:
        yield QualityWarning("changed number", f"{', '.join(removed) or 'none'} became {', '.join(added) or 'none'}")

    source_length, translation_length = count_words(source), count_words(translation)
    smoothed_ratio = (translation_length + 2) / (source_length + 2)
    if not translation_length or not 0.55 <= smoothed_ratio <= 2:
        yield QualityWarning("odd length", f"{translation_length} words for {source_length}")
    elif source_length > 3 and source.split() == translation.split():
        yield QualityWarning("untranslated", "identical to the source")


def _count_numbers(text: str) -> Counter[str]:
    """Count the numbers in `text` by their ASCII digits, since languages differ in separators and numerals."""
    counts: Counter[str] = Counter()
    for number in _NUMBER.findall(text):
        digits = "".join(str(unicodedata.decimal(character, "")) for character in number)
        counts[digits.lstrip("0") or "0"] += 1
    return counts

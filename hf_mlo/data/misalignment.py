"""Finding lines that do not correspond because of a large offset, a different order, or an unrelated file.

Between two languages, the evidence is that the lengths are uncorrelated. Within one language, as in a scored file, a
weak model's output looks the same, so the evidence there is that lines match other lines than their own.
"""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from hf_mlo.data.shift_detection import Shift, describe_shifts, find_monolingual_shifts
from hf_mlo.text.words import lacks_spaces

_WINDOW_SIZE, _MIN_WINDOW_SIZE = 200, 50
# Lengths are informative only if they vary on both sides. In a word list, or in text sorted by length, they do not.
_MIN_INTERQUARTILE_RANGE, _MIN_QUARTILE_RATIO, _MIN_DISTINCT_LENGTHS = 12, 1.3, 15
# A window is unrelated if its rank correlation is `_MIN_Z_SCORE` standard errors below that of a loose translation.
_MIN_TRANSLATION_CORRELATION, _MIN_Z_SCORE = 0.6, 5

_SAMPLE_SIZE = 2000
# A match needs this many bigrams that no other reference has, and this fraction of the line's bigrams in all.
_MIN_UNIQUE_BIGRAMS, _MIN_SHARED_FRACTION = 3, 0.25
# A match shares this many times more bigrams than the line's own reference does.
_MIN_OVERLAP_RATIO = 3
# An error needs this many matches, which must have one offset, or else be this fraction of the sample.
_MIN_MATCH_COUNT, _MIN_MATCH_FRACTION = 10, 0.2


def describe_unrelated_lines(
    features: NDArray[np.int32], line_numbers: Sequence[int], first_name: str, second_name: str
) -> str:
    """Return a sentence that names the first range of lines whose lengths are uncorrelated, or "".

    `features` is from `extract_features`, for two sides in any languages.
    """
    line_count = features.shape[1]
    bounds = np.linspace(0, line_count, max(1, line_count // _WINDOW_SIZE) + 1, dtype=int)
    windows = [(start, stop) for start, stop in pairwise(bounds) if _is_uncorrelated(features[:, start:stop])]
    if not windows:
        return ""
    start = windows[0][0]
    stop = next((left[1] for left, right in pairwise(windows) if left[1] != right[0]), windows[-1][1])
    return (
        f"in lines {line_numbers[start]} to {line_numbers[stop - 1]}, {first_name} and {second_name} do not "
        "correspond: the lengths of their lines are uncorrelated. Look for missing or extra lines, a different order, "
        "or a file of another corpus."
    )


def describe_displaced_lines(references: Sequence[str], lines: Sequence[str], reference_name: str, name: str) -> str:
    """Return a sentence on the `lines` that are shifted against `references` or in a different order, or ""."""
    shifts, line_numbers = find_monolingual_shifts(references, lines), range(1, len(lines) + 1)
    sample_indices = range(0, len(lines), 1 + len(lines) // _SAMPLE_SIZE)
    matches = sorted(_match_displaced_lines(references, lines, sample_indices).items())
    for offset, count in Counter(index - reference_index for reference_index, index in matches).most_common(1):
        # `shifts` has more exact ranges, but may contain a spurious offset if the real one is large.
        if count >= max(_MIN_MATCH_COUNT, len(matches) / 4) and all(shift.offset != offset for shift in shifts):
            indices = [reference_index for reference_index, index in matches if index - reference_index == offset]
            shifts = [Shift(indices[0], indices[-1] + 1, offset)]
    if shifts:
        return describe_shifts(shifts, line_numbers, reference_name, name)
    if len(matches) < max(_MIN_MATCH_COUNT, _MIN_MATCH_FRACTION * len(sample_indices)):
        return ""
    reference_index, index = matches[0]
    return (
        f"the lines are in a different order. {len(matches):,} of {len(sample_indices):,} sampled lines match another "
        f"line of {reference_name} far better than their own: line {index + 1} matches line {reference_index + 1}, "
        "for example. Restore the order of the test set."
    )


def _is_uncorrelated(features: NDArray[np.int32]) -> bool:
    # Neither a repeated line nor a blank one is evidence.
    lengths = features[:2, np.unique(features[-1], return_index=True)[1]]
    lengths = lengths[:, lengths.all(axis=0)]
    if (line_count := lengths.shape[1]) < _MIN_WINDOW_SIZE:
        return False
    sorted_lengths = np.sort(lengths)
    lower_quartiles, upper_quartiles = sorted_lengths[:, [line_count // 4, 3 * line_count // 4]].T
    if (
        (upper_quartiles - lower_quartiles).min() < _MIN_INTERQUARTILE_RANGE
        or (upper_quartiles < _MIN_QUARTILE_RATIO * lower_quartiles).any()
        or np.count_nonzero(np.diff(sorted_lengths), axis=1).min() < _MIN_DISTINCT_LENGTHS
    ):
        return False
    correlation = np.corrcoef(list(map(np.searchsorted, sorted_lengths, lengths)))[0, 1]
    # After Fisher's transformation, a correlation has a standard error of about 1 / sqrt(line_count).
    return bool(correlation < math.tanh(math.atanh(_MIN_TRANSLATION_CORRELATION) - _MIN_Z_SCORE / line_count**0.5))


def _match_displaced_lines(references: Sequence[str], lines: Sequence[str], sample_indices: range) -> dict[int, int]:
    """Map the index of a reference to the index of a sampled line that matches it, but is not its own.

    Each reference counts once, so a weak model that repeats a few sentences yields only a few matches.
    """
    uses_characters = lacks_spaces(references[:100])

    def extract_bigrams(line: str) -> set[tuple[str, str]]:
        return set(pairwise(line.replace(" ", "") if uses_characters else line.lower().split()))

    bigrams_by_index = {index: extract_bigrams(lines[index]) for index in sample_indices}
    sampled_bigrams = set().union(*bigrams_by_index.values())
    reference_index_by_bigram: dict[tuple[str, str], int | None] = {}  # None if several references have the bigram.
    for reference, reference_index in {reference: index for index, reference in enumerate(references)}.items():
        for bigram in extract_bigrams(reference) & sampled_bigrams:
            reference_index_by_bigram[bigram] = None if bigram in reference_index_by_bigram else reference_index
    matches = {}
    for index, bigrams in bigrams_by_index.items():
        votes = Counter(vote for bigram in bigrams if (vote := reference_index_by_bigram.get(bigram)) is not None)
        for reference_index, vote_count in votes.most_common(1):
            shared_count, own_count = (len(bigrams & extract_bigrams(references[i])) for i in (reference_index, index))
            min_shared_count = max(_MIN_SHARED_FRACTION * len(bigrams), _MIN_OVERLAP_RATIO * own_count)
            if vote_count >= _MIN_UNIQUE_BIGRAMS and shared_count >= min_shared_count:
                matches[reference_index] = index
    return matches

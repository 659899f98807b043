"""Finding ranges of lines in which one side of a parallel text is shifted against the other.

Each line of one side is compared with the nearby lines of the other, by length (Gale and Church, 1993) and, if both
sides are in one language, by shared words. An offset gains evidence only where it fits better than both offset 0 and
the average offset. So lengths yield no evidence in text that is sorted by length, nor in text that fits no offset,
such as a weak model's output.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from hf_mlo.text.words import lacks_spaces

_MAX_OFFSET = 10
_OFFSETS = range(-_MAX_OFFSET, _MAX_OFFSET + 1)
# Each block has its own length ratio. Blocks overlap, so that a short range is not divided between two of them.
_BLOCK_SIZE, _BLOCK_OVERLAP = 4000, 300
# Evidence is a log-likelihood ratio. For unrelated lines, a range reaches it with a probability below exp(-evidence).
_MIN_EVIDENCE = 15.0
# Subtracted for each line, so that a weak regularity does not add up over a long range.
_LINE_PENALTY = 0.05
_MIN_LINE_COUNT = 8
# In units of the square root of a length. A smaller tolerance would distinguish lines that differ by one character.
_MIN_LENGTH_TOLERANCE = 0.3
_TOLERANCE_SAMPLE_SIZE = 400
_OUTLIER_LIKELIHOOD = 0.01
_WORD_OVERLAP_WEIGHT = 10.0
_MAX_LISTED_SHIFTS = 5


class Shift(NamedTuple):
    """For each index in `range(start, stop)`, the first side's line matches the second side's at `index + offset`."""

    start: int
    stop: int
    offset: int


def extract_features(first_lines: Sequence[str], second_lines: Sequence[str]) -> NDArray[np.int32]:
    """Return `(3, lines)` features: the length of each side, and the hash of the first side."""
    rows = map(len, first_lines), map(len, second_lines), map(hash, first_lines)
    return np.array([np.fromiter(row, np.int64, len(first_lines)) for row in rows]).astype(np.int32)


def find_bilingual_shifts(features: NDArray[np.int32]) -> list[Shift]:
    """Return the shifts between two sides in any languages. `features` is from `extract_features`."""
    shifts: list[Shift] = []
    for block in _iterate_blocks(features.shape[1]):
        shifts += _find_block_shifts(_compare_lengths(features[:2, block]), features[-1, block], block.start)
    return _merge_shifts(shifts)


def find_monolingual_shifts(first_lines: Sequence[str], second_lines: Sequence[str]) -> list[Shift]:
    """Return the shifts between two sides in the same language. Shared words reveal shorter ranges than lengths do."""
    shifts: list[Shift] = []
    for block in _iterate_blocks(len(first_lines)):
        sides = first_lines[block], second_lines[block]
        features = extract_features(*sides)
        shifts += _find_block_shifts(_compare_lengths(features[:2]) * _compare_words(*sides), features[-1], block.start)
    return _merge_shifts(shifts)


def describe_shifts(shifts: Sequence[Shift], line_numbers: Sequence[int], first_name: str, second_name: str) -> str:
    """Return a sentence that names the range and offset of the first `_MAX_LISTED_SHIFTS` of `shifts`."""
    descriptions = [
        f"lines {line_numbers[start]} to {line_numbers[stop - 1]} are shifted: line N of {first_name} matches "
        f"line N{offset:+d} of {second_name}"
        for start, stop, offset in shifts[:_MAX_LISTED_SHIFTS]
    ]
    if len(shifts) > _MAX_LISTED_SHIFTS:
        descriptions.append(f"so are {len(shifts) - _MAX_LISTED_SHIFTS:,} more ranges")
    return f"{'; '.join(descriptions)}. Look for a missing or extra line near line {line_numbers[shifts[0].start]}."


def _iterate_blocks(line_count: int) -> Iterator[slice]:
    if line_count >= _MIN_LINE_COUNT:
        for start in range(0, max(1, line_count - _BLOCK_OVERLAP), _BLOCK_SIZE):
            yield slice(start, start + _BLOCK_SIZE + _BLOCK_OVERLAP)


def _compare_lengths(lengths: NDArray) -> NDArray:
    """Return the `(offsets, lines)` likelihoods, up to a constant factor, for `(2, lines)` lengths."""
    # The variance of a translation's length is proportional to the length, so that of its square root is constant.
    roots = np.sqrt(lengths, dtype=np.float32)
    means = np.maximum(1, roots.sum(axis=1) / np.maximum(1, np.count_nonzero(roots, axis=1)), dtype=np.float32)
    first, second = roots * (means.max() / means)[:, None]
    distances = np.abs(sliding_window_view(np.pad(second, _MAX_OFFSET, constant_values=np.inf), len(first)) - first)
    # The tolerance comes from the offset that fits best, since the whole block may be shifted.
    median_distance = np.median(distances[:, :: 1 + len(first) // _TOLERANCE_SAMPLE_SIZE], axis=1).min()
    tolerance = max(_MIN_LENGTH_TOLERANCE, 3 * float(median_distance))
    kernel = 1 / (1 + np.square(distances / tolerance))
    return kernel * kernel * kernel + _OUTLIER_LIKELIHOOD  # Student's t, with 5 degrees of freedom.


def _compare_words(first_lines: Sequence[str], second_lines: Sequence[str]) -> NDArray:
    """Return `(offsets, lines)` likelihoods that grow with the Dice coefficient of the lines' words."""
    uses_characters = lacks_spaces(second_lines[:100])
    first_sets, second_sets = (
        [set(line if uses_characters else line.lower().split()) for line in lines]
        for lines in (first_lines, second_lines)
    )
    padding: list[set[str]] = [set()] * _MAX_OFFSET
    second_sets = padding + second_sets + padding
    overlaps = [
        [2 * len(first & second) / (len(first) + len(second) or 1) for first, second in pairs]
        for pairs in (zip(first_sets, second_sets[row:], strict=False) for row in range(len(_OFFSETS)))
    ]
    return np.exp(_WORD_OVERLAP_WEIGHT * np.array(overlaps))


def _find_block_shifts(likelihoods: NDArray, hashes: NDArray, block_start: int) -> Iterator[Shift]:
    """Yield the ranges with the most evidence, from `(offsets, lines)` likelihoods.

    `hashes` identifies the lines of the first side, because a repeated line is no new evidence.
    """
    evidence = np.log(likelihoods / np.maximum(likelihoods[_MAX_OFFSET], likelihoods.mean(axis=0))) - _LINE_PENALTY
    is_repeated = np.ones(len(hashes), dtype=bool)
    is_repeated[np.unique(hashes, return_index=True)[1]] = False
    np.minimum(evidence, 0, out=evidence, where=is_repeated)
    while True:
        totals = np.pad(evidence.cumsum(axis=1), ((0, 0), (1, 0)))
        evidence_sums = totals - np.minimum.accumulate(totals, axis=1)
        row, stop = map(int, np.unravel_index(evidence_sums.argmax(), evidence_sums.shape))
        if evidence_sums[row, stop] < _MIN_EVIDENCE:
            return
        start = int(np.flatnonzero(evidence_sums[row, :stop] == 0)[-1])
        # In periodic text, such as that of templates, several offsets fit equally well.
        runner_up, best = np.sort(np.log(likelihoods[:, start:stop]).sum(axis=1))[-2:]
        if best - runner_up >= evidence_sums[row, stop] / 2:
            yield Shift(block_start + start, block_start + stop, _OFFSETS[row])
        evidence[:, start:stop] = -_MIN_EVIDENCE


def _merge_shifts(shifts: Sequence[Shift]) -> list[Shift]:
    """Sort `shifts`, and join those that have the same offset and overlap, as ranges of adjacent blocks do."""
    merged: list[Shift] = []
    for shift in sorted(shifts):
        if merged and shift.offset == merged[-1].offset and shift.start <= merged[-1].stop:
            merged[-1] = merged[-1]._replace(stop=max(shift.stop, merged[-1].stop))
        else:
            merged.append(shift)
    return merged

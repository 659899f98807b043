"""Counts the translations that reach the length limit, and tells repetition loops from a limit that is too low."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

logger = logging.getLogger(__name__)

_LOOP_NGRAM_ORDER = 4
_MIN_LOOP_REPETITIONS = 3


class UnfinishedCounts(NamedTuple):
    """Of `total` translations, how many reached `max_length` in a loop, and how many for lack of room."""

    total: int = 0
    max_length: int = 0
    looping: int = 0
    truncated: int = 0


def count_unfinished(output_ids: np.ndarray, lengths: np.ndarray, reference_lengths: np.ndarray) -> UnfinishedCounts:
    """`output_ids` is `(sentences, max_length - 1)`, without the start token. The lengths are `(sentences,)`."""
    limit = output_ids.shape[1]
    rows = np.flatnonzero(lengths == limit)
    loop_count = sum(_is_loop(output_ids[row].tolist(), int(reference_lengths[row])) for row in rows)
    return UnfinishedCounts(len(lengths), limit + 1, loop_count, len(rows) - loop_count)


def warn_about_unfinished(counts_by_title: Mapping[str, UnfinishedCounts], length_flag: str) -> None:
    """Log one warning for the loops of all sets, and one for their truncated translations."""
    for kind, message in (
        (
            "looping",
            "Some translations loop until the limit of {} tokens: {}. More training or data makes loops rarer.",
        ),
        (
            "truncated",
            f"Some translations reached the limit of {{}} tokens: {{}}. To finish them, raise --{length_flag}.",
        ),
    ):
        affected = {title: counts for title, counts in counts_by_title.items() if getattr(counts, kind)}
        if affected:
            entries = (
                f"{getattr(counts, kind):,} of {counts.total:,} in {title}" for title, counts in affected.items()
            )
            logger.warning(message.format(max(counts.max_length for counts in affected.values()), ", ".join(entries)))


def _is_loop(ids: Sequence[int], reference_length: int) -> bool:
    """A translation whose reference fits the limit is a loop if it repeats an n-gram, or is twice that long."""
    if reference_length >= len(ids):
        return False
    ngrams = Counter(tuple(ids[start : start + _LOOP_NGRAM_ORDER]) for start in range(len(ids)))
    return max(ngrams.values()) >= _MIN_LOOP_REPETITIONS or len(ids) >= 2 * reference_length

"""Sorts sources by length and searches them in batches. Exported models use it too, so it does not import torch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

# The maximum of sentences times beams in one search. A larger batch is split, so a wide beam needs no smaller batch.
MAX_SEARCH_ROWS = 2048
# A batch holds fewer than `batch_size` sentences if its longest has more tokens than this.
_TOKENS_PER_SENTENCE = 64

type SourceBatch = list[list[int]]


class SentenceHypotheses(NamedTuple):
    """The hypotheses for one sentence, best first.

    Attributes:
        tokens: The token ids of each hypothesis, without the start token, and negative after its end.
    """

    tokens: list[list[int]]
    scores: list[float]


def sort_longest_first(lengths: Sequence[int]) -> list[int]:
    """Return the indices of `lengths` in descending order of length. Equal lengths keep their order."""
    return sorted(range(len(lengths)), key=lambda index: -lengths[index])


def search_in_batches(
    sources: Sequence[list[int]],
    search: Callable[[Iterable[SourceBatch]], Iterable[SentenceHypotheses]],
    batch_size: int,
) -> list[SentenceHypotheses]:
    """Search `sources` in batches of similar length, and return the results in the order of `sources`.

    Args:
        search: Returns one result for each sentence of each batch, in order. It receives all the batches in one call,
            so that it can run them concurrently.
    """
    order = sort_longest_first([len(source) for source in sources])
    results = search(_split_into_batches([sources[index] for index in order], batch_size))
    results_by_index = dict(zip(order, results, strict=True))
    return [results_by_index[index] for index in range(len(sources))]


def _split_into_batches(sorted_sources: list[list[int]], batch_size: int) -> Iterator[SourceBatch]:
    start = 0
    while start < len(sorted_sources):
        longest_length = max(1, len(sorted_sources[start]))
        size = max(1, min(batch_size, batch_size * _TOKENS_PER_SENTENCE // longest_length))
        yield sorted_sources[start : start + size]
        start += size

"""Several tokenized corpora as one training set, in which each pair occurs as often as its corpus's weight says."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from datasets import Dataset

from hf_mlo.data.batching import compute_pair_lengths


def count_pairs_per_epoch(pair_count: int, weight: float) -> int:
    return max(1, round(pair_count * weight)) if weight else 0


class Mixture:
    """A dataset with a fixed number of slots. Which pair fills a slot depends only on `seed` and `epoch`.

    The integer part of a weight gives every pair that many slots. For the fractional part, the corpus is sorted by
    length and split into groups, and the pairs of a group fill one slot in rotation. A slot therefore has nearly the
    same length in every epoch, the number of batches is constant, which resuming relies on, and no pair repeats
    before the rest of its group has occurred.

    Args:
        pairs: The concatenated corpora.
        sizes: The number of pairs in each corpus.

    Attributes:
        lengths: The maximum source length and target length of each slot.
        epoch: In shared memory, so that persistent data loader workers see it change.
    """

    def __init__(self, pairs: Dataset, sizes: Sequence[int], weights: Sequence[float], seed: int) -> None:
        self.pairs, self.epoch = pairs, torch.zeros((), dtype=torch.int64).share_memory_()
        source_lengths, target_lengths = compute_pair_lengths(pairs)
        tie_breakers = np.random.default_rng(seed).permutation(len(pairs))
        corpus_indices = np.repeat(np.arange(len(sizes)), sizes)
        self._sorted_rows = np.lexsort(
            [tie_breakers, source_lengths, target_lengths, np.maximum(source_lengths, target_lengths), corpus_indices]
        )
        sorted_lengths = np.stack([source_lengths[self._sorted_rows], target_lengths[self._sorted_rows]])
        slots = []  # Arrays of shape (4, slot count): group start, group size, source length and target length.
        for offset, size, weight in zip(np.cumsum([0, *sizes]), sizes, weights, strict=False):
            copy_count, remainder = divmod(count_pairs_per_epoch(size, weight), size)
            group_counts = [size] * copy_count + ([remainder] if remainder else [])
            for group_count in group_counts:
                bounds = np.arange(group_count + 1) * size // group_count
                max_lengths = np.maximum.reduceat(sorted_lengths[:, offset : offset + size], bounds[:-1], axis=1)
                slots.append(np.stack([offset + bounds[:-1], np.diff(bounds), *max_lengths]))
        self._group_starts, self._group_sizes, *self.lengths = np.concatenate(slots, axis=1)

    def __len__(self) -> int:
        return len(self._group_starts)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: list[int]) -> list[dict[str, Any]]:
        # The slot's index shifts the rotation. Otherwise the first epoch would have the shortest pair of every group.
        group_offsets = (np.asarray(indices) + int(self.epoch)) % self._group_sizes[indices]
        return self.pairs.__getitems__(self._sorted_rows[self._group_starts[indices] + group_offsets].tolist())

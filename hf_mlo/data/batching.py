"""Batches of pairs of similar length, by sentence count or by token budget."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

import datasets
import numpy as np
import pyarrow.compute as pc
import torch


class IndexedRows(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


def compute_pair_lengths(dataset: IndexedRows) -> tuple[np.ndarray, np.ndarray]:
    """Return the lengths of each pair's `input_ids` and of its `labels`."""
    names = ("input_ids", "labels")
    # A dataset with a transform returns rows that differ from those in its Arrow table.
    if isinstance(dataset, datasets.Dataset) and dataset.format["type"] != "custom":
        tables = dataset.select_columns(list(names)).with_format("arrow").iter(batch_size=100_000)
        length_batches = [[pc.list_value_length(table[name]).to_numpy() for name in names] for table in tables]
        source_lengths, target_lengths = np.concatenate(length_batches, axis=1)
    else:
        rows = (dataset[index] for index in range(len(dataset)))
        source_lengths, target_lengths = np.array([[len(row[name]) for name in names] for row in rows]).T
    return source_lengths, target_lengths


class LengthBatchSampler:
    """Sorts the corpus by length, splits it into batches and shuffles them.

    Only pairs of equal length change batches between epochs, so the number of batches is constant, which resuming
    relies on. The order depends only on `seed` and `epoch`.

    Args:
        max_tokens: A limit on the padded size of a batch's longer side. A pair above it gets a batch of its own.
        max_sentences: The batch size if `max_tokens` is None.
        drop_last: Omit the pairs that would not fill a batch. They are chosen at random in each epoch, so they are not
            always the longest. With `max_tokens` every batch counts as full. On several ranks, accelerate also drops
            the batches that cannot be distributed evenly.
    """

    def __init__(
        self,
        source_lengths: np.ndarray,
        target_lengths: np.ndarray,
        *,
        max_sentences: int,
        max_tokens: int | None,
        seed: int,
        drop_last: bool = False,
    ) -> None:
        self.seed, self.epoch, self.drop_last = seed, 0, drop_last
        if max_tokens is None:
            self._sort_keys = [source_lengths, target_lengths]
            retained_count = len(source_lengths)
            if drop_last:
                retained_count -= retained_count % max_sentences
            self._bounds = [*range(0, retained_count, max_sentences), retained_count]
        else:
            self._sort_keys = [source_lengths, target_lengths, np.maximum(source_lengths, target_lengths)]
            self._bounds = _compute_batch_bounds(np.sort(self._sort_keys[-1]), max_tokens)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __iter__(self) -> Iterator[list[int]]:
        rng = np.random.default_rng([self.seed, self.epoch])
        random_order = rng.permutation(len(self._sort_keys[0]))
        order = np.lexsort([random_order, *self._sort_keys])
        order = order[random_order[order] < self._bounds[-1]]
        spans = list(pairwise(self._bounds))
        for index in rng.permutation(len(spans)):
            yield order[slice(*spans[index])].tolist()


def _compute_batch_bounds(ascending_lengths: np.ndarray, max_tokens: int) -> list[int]:
    """Return the start of each batch and the end of the last, with each batch as large as `max_tokens` allows."""
    bounds = [0]
    while (start := bounds[-1]) < len(ascending_lengths):
        lengths = ascending_lengths[start : start + max_tokens // max(1, int(ascending_lengths[start]))]
        padded_sizes = lengths * np.arange(1, len(lengths) + 1)
        bounds.append(start + max(1, int(np.searchsorted(padded_sizes, max_tokens, side="right"))))
    return bounds


@dataclass(frozen=True)
class PairCollator:
    """Pads `input_ids` and `labels` on the right, much faster than `DataCollatorForSeq2Seq`.

    Attributes:
        min_lengths: The minimum padded length of the sources and of the targets.
    """

    pad_token_id: int
    min_lengths: tuple[int, int] = (0, 0)

    def __call__(self, rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
        source_ids = _pad_sequences([row["input_ids"] for row in rows], self.min_lengths[0])
        batch = {
            "input_ids": np.where(source_ids < 0, self.pad_token_id, source_ids),
            "attention_mask": (source_ids >= 0).astype(np.int64),
        }
        if "labels" in rows[0]:
            batch["labels"] = _pad_sequences([row["labels"] for row in rows], self.min_lengths[1])
        return {name: torch.from_numpy(array) for name, array in batch.items()}


def _pad_sequences(sequences: list[list[int]], min_length: int) -> np.ndarray:
    padded = np.full((len(sequences), max(min_length, *map(len, sequences))), -100, dtype=np.int64)
    for row, sequence in zip(padded, sequences, strict=True):
        row[: len(sequence)] = sequence
    return padded

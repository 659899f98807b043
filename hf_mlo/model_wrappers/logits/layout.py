"""The positions of a batch's real target tokens, computed on the host so that no step synchronizes with the device."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hf_mlo.model_wrappers.device_transfer import move_to_device


@dataclass(frozen=True)
class Chunk:
    """Target tokens whose logits are computed together.

    Attributes:
        positions: `(tokens,)` indices into the flattened `(batch, target_len)` labels.
        distinct_labels: `(distinct,)`, the labels of these tokens without duplicates.
        label_index: `(tokens,)`, the index of each token's label in `distinct_labels`.
        sentences: The batch rows that the chunk covers, or None if it is part of a sentence that exceeds a chunk.
    """

    positions: Tensor
    distinct_labels: Tensor
    label_index: Tensor
    sentences: slice | None = None


@dataclass(frozen=True)
class TargetLayout:
    """A batch's target tokens, in at least one chunk. Only one chunk's logits are in memory at a time."""

    chunks: tuple[Chunk, ...]
    token_count: int


def build_target_layout(labels: Tensor, tokens_per_chunk: int, device: torch.device) -> TargetLayout:
    """Divide the target tokens into chunks of complete sentences. Only a sentence that exceeds a chunk is split.

    Args:
        labels: `(batch, target_len)`, negative at padding. Reading them synchronizes unless they are on the CPU.
        device: The device of the chunks' tensors.
    """
    label_array = labels.cpu().numpy()
    sentence_count, flat_labels, is_real = len(label_array), label_array.ravel(), label_array >= 0
    positions = np.flatnonzero(is_real)
    offsets = np.concatenate([[0], is_real.sum(axis=1).cumsum()])  # The number of tokens before each sentence.
    chunks: list[Chunk] = []
    start = 0
    while start < sentence_count or not chunks:
        # Take as many sentences as fit, and at least one.
        end = max(start + 1, int(np.searchsorted(offsets, offsets[start] + tokens_per_chunk, side="right")) - 1)
        group_positions = positions[offsets[start] : offsets[min(end, sentence_count)]]
        chunk_count = max(1, math.ceil(len(group_positions) / tokens_per_chunk))
        sentences = slice(start, end) if chunk_count == 1 else None
        for chunk_positions in np.array_split(group_positions, chunk_count):
            chunks.append(_build_chunk(flat_labels, chunk_positions, sentences, device))
        start = end
    return TargetLayout(tuple(chunks), len(positions))


def _build_chunk(
    flat_labels: np.ndarray, positions: np.ndarray, sentences: slice | None, device: torch.device
) -> Chunk:
    distinct_labels, label_index = np.unique(flat_labels[positions], return_inverse=True)
    return Chunk(
        positions=move_to_device(torch.from_numpy(positions), device),
        distinct_labels=move_to_device(torch.from_numpy(distinct_labels), device),
        label_index=move_to_device(torch.from_numpy(label_index), device),
        sentences=sentences,
    )

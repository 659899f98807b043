"""Sinusoidal position encodings (Vaswani et al. 2017). They are computed on demand, so there is no maximum length."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

_LONGEST_TIMESCALE = 10_000


def compute_sinusoids(positions: Tensor, size: int) -> Tensor:
    """Map `(...)` positions to `(..., size)` float32 encodings: sines in the first half, cosines in the second."""
    frequency_count = size // 2
    frequency_indices = torch.arange(frequency_count, device=positions.device, dtype=torch.float32)
    frequencies = torch.exp(frequency_indices * (-math.log(_LONGEST_TIMESCALE) / max(frequency_count - 1, 1)))
    angles = positions[..., None] * frequencies
    return F.pad(torch.cat([angles.sin(), angles.cos()], dim=-1), (0, size % 2))


def compute_source_positions(mask: Tensor) -> Tensor:
    """Return `(batch, source_len)` positions that count only the real tokens, at which `mask` is True."""
    return mask.cumsum(dim=1) - 1


def compute_target_positions(ids: Tensor, first_position: int) -> Tensor:
    """Return the `(target_len,)` positions of `(rows, target_len)` IDs that start at `first_position`."""
    return torch.arange(first_position, first_position + ids.size(1), device=ids.device)

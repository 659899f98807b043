"""Samples tokens from a distribution over the vocabulary, with one random number per row."""

import torch
from torch import Tensor


def sample_tokens(logits: Tensor) -> Tensor:
    """Sample `(rows,)` tokens from the softmax of `(rows, vocab)` logits.

    This is the word-level oracle: the samples are distributed like the argmax of the logits plus Gumbel noise.
    """
    return draw_tokens(logits.softmax(-1, dtype=torch.float32))[0].squeeze(-1)


def draw_tokens(weights: Tensor) -> tuple[Tensor, Tensor]:
    """Sample tokens in proportion to `(..., vocab)` weights. Return them and the weights' sums, both `(..., 1)`."""
    cumulative = weights.cumsum(-1)
    totals = cumulative[..., -1:]
    # A threshold in (0, total] can select only a token with positive weight.
    tokens = torch.searchsorted(cumulative, (1 - torch.rand_like(totals)) * totals)
    # Non-finite weights give an index out of range. Clamp it, so that the loss check reports them, not an IndexError.
    return tokens.clamp_(max=weights.size(-1) - 1), totals

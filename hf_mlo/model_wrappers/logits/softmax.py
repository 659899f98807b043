"""The values that the loss terms read from each token's softmax, and their reference implementation."""

from typing import NamedTuple

import torch
from torch import Tensor


class SoftmaxOutput(NamedTuple):
    """The result of `reduce_softmax`.

    Attributes:
        log_probs: `(tokens, columns)`, the log-probabilities of the requested columns.
        mean_log_prob: `(tokens,)`, the mean log-probability over the vocabulary.
        expectation: `(tokens,)`, the expectation of `values` under the softmax; 0 if there are none.
        first_is_best: `(tokens,)`, True where no logit exceeds that of the first requested column.
    """

    log_probs: Tensor
    mean_log_prob: Tensor
    expectation: Tensor
    first_is_best: Tensor


def reduce_softmax(logits: Tensor, columns: Tensor, values: Tensor | None = None) -> SoftmaxOutput:
    """Reduce the softmax of each row. This is the reference implementation of `reduce_softmax_fused`.

    Args:
        logits: `(tokens, vocab)` float32.
        columns: `(tokens, columns)`, the token ids whose log-probabilities to return.
        values: `(tokens, vocab)` constants to average under the softmax.
    """
    log_probs = logits.log_softmax(-1)
    expectation = logits.new_zeros(len(logits)) if values is None else (log_probs.exp() * values).sum(-1)
    first_is_best = logits.gather(1, columns[:, :1]).squeeze(1) == logits.amax(-1)
    return SoftmaxOutput(log_probs.gather(1, columns), log_probs.mean(-1), expectation, first_is_best)


def sample_gumbel_noise(like: Tensor) -> Tensor:
    """Sample standard Gumbel noise (MLO, Eq. 16) in the shape of `like`. It is finite even for a uniform draw of 0."""
    return torch.rand_like(like).clamp_(min=torch.finfo(like.dtype).tiny).log_().neg_().log_().neg_()

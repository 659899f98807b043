"""`reduce_softmax` with one `(tokens, vocab)` tensor in each direction, where autograd would allocate about ten."""

from typing import Any, override

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from hf_mlo.model_wrappers.logits.softmax import SoftmaxOutput


def reduce_softmax_fused(
    logits: Tensor, columns: Tensor, values: Tensor | None = None, in_place: bool = False
) -> SoftmaxOutput:
    """Compute the result of `softmax.reduce_softmax` with a hand-written backward pass.

    Args:
        in_place: Allocate no `(tokens, vocab)` tensor. This overwrites `logits` and `values`, and allows only one
            backward pass.
    """
    return SoftmaxOutput(*_FusedSoftmax.apply(logits, columns, values, in_place))


class _FusedSoftmax(torch.autograd.Function):
    @staticmethod
    @override
    def forward(ctx: Any, logits: Tensor, columns: Tensor, values: Tensor | None, in_place: bool) -> tuple[Tensor, ...]:
        max_logit, mean_logit, column_logits = logits.amax(-1), logits.mean(-1), logits.gather(1, columns)
        probs = torch.softmax(logits, -1, out=logits.detach() if in_place else None)
        # The largest probability is at least 1 / vocab, so its logarithm is finite.
        max_log_prob = probs.amax(-1).log()
        weighted_values = None if values is None else torch.mul(probs, values, out=values if in_place else None)
        expectation = torch.zeros_like(max_logit) if weighted_values is None else weighted_values.sum(-1)
        first_is_best = column_logits[:, 0] == max_logit
        ctx.save_for_backward(probs, weighted_values, columns, expectation)
        ctx.mark_non_differentiable(first_is_best)
        ctx.set_materialize_grads(False)
        ctx.in_place = in_place
        log_probs = column_logits - max_logit[:, None] + max_log_prob[:, None]
        return log_probs, mean_logit - max_logit + max_log_prob, expectation, first_is_best

    @staticmethod
    @override
    @once_differentiable
    def backward(
        ctx: Any, grad_log_probs: Tensor | None, grad_mean: Tensor | None, grad_expectation: Tensor | None, _: None
    ) -> tuple[Tensor, None, None, None]:
        probs, weighted_values, columns, expectation = ctx.saved_tensors
        # Through the softmax's normalization, each output contributes a multiple of `probs` to the gradient.
        probs_coefficient = torch.zeros_like(expectation)
        if grad_log_probs is not None:
            probs_coefficient -= grad_log_probs.sum(-1)
        if grad_expectation is not None:
            probs_coefficient -= grad_expectation * expectation
        if grad_mean is not None:
            probs_coefficient -= grad_mean
        grad_logits = torch.mul(probs, probs_coefficient[:, None], out=probs if ctx.in_place else None)
        if grad_mean is not None:  # A separate addition, since `addcmul` is not vectorized over two broadcast operands.
            grad_logits.add_(grad_mean[:, None] / probs.size(1))
        if grad_expectation is not None and weighted_values is not None:
            grad_logits.addcmul_(weighted_values, grad_expectation[:, None])
        if grad_log_probs is not None:
            grad_logits.scatter_add_(1, columns, grad_log_probs)
        return grad_logits, None, None, None

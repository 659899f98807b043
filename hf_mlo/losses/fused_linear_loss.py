"""Computes the output layer, the loss and their gradients together, a chunk of sentences at a time.

This applies to the terms with `uses_only_statistics`. Their loss is a sum over sentences, so a chunk's logits can be
discarded as soon as its gradient is known. Autograd would keep the logits of all chunks until the backward pass, or
recompute them there. `TermBatch.statistics` does that, and is the reference implementation of this module.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, override

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from hf_mlo.losses.base import LossTerm, sum_terms_and_metrics
from hf_mlo.losses.batch import TermBatch
from hf_mlo.model_wrappers.logits.layout import Chunk
from hf_mlo.model_wrappers.logits.softmax import sample_gumbel_noise
from hf_mlo.model_wrappers.logits.token_statistics import (
    StatisticsRequest,
    TokenStatistics,
    reduce_chunk,
    scatter_statistics,
)
from hf_mlo.models.cpu_kernels import accumulate_product, are_fast_paths_enabled


def can_fuse_linear_loss(batch: TermBatch) -> bool:
    """Return True if `FusedLinearLoss` applies to `batch`.

    It needs gradients to be enabled, a linear output layer, and chunks of complete sentences. It saves nothing if
    another term has already computed `batch.statistics`.
    """
    if not are_fast_paths_enabled() or not torch.is_grad_enabled() or batch.has_statistics:
        return False
    parameters = batch.context.wrapper.head.get_linear_parameters()
    if parameters is None or batch.layout is None:
        return False
    weight, _ = parameters
    has_complete_sentences = all(chunk.sentences is not None for chunk in batch.layout.chunks)
    return has_complete_sentences and (weight.dtype == torch.float32 or batch.context.autocast_dtype is not None)


@dataclass
class _ChunkBatch:
    """The `StatisticsBatch` of one chunk's sentences."""

    labels: Tensor
    statistics: TokenStatistics

    @property
    def log_probs(self) -> Tensor:
        return self.statistics.log_prob

    @property
    def target_mask(self) -> Tensor:
        return self.labels >= 0


class FusedLinearLoss:
    """On a CPU it reuses its `(tokens, vocab)` buffers between steps, since allocating costs more than filling them."""

    def __init__(self) -> None:
        self._buffers: dict[str, Tensor] = {}

    def sum_terms(self, terms: Sequence[LossTerm], batch: TermBatch, scale: Tensor | float) -> dict[str, Tensor]:
        """Return the result of `sum_terms_and_metrics`, except that only `loss` has a gradient.

        Args:
            scale: Approximately the factor by which the backward pass will multiply `loss`. Gradients are computed at
                this scale, so that they neither underflow nor overflow in float16.
        """
        layout, parameters = batch.layout, batch.context.wrapper.head.get_linear_parameters()
        assert layout is not None and parameters is not None
        (weight, bias), request = parameters, batch.build_request()
        positions = torch.cat([chunk.positions for chunk in layout.chunks])
        features = batch.features.flatten(0, 1).index_select(0, positions)
        grad_features, grad_weight, grad_bias = map(_allocate_gradient, (features, weight, bias))
        dtype = batch.context.autocast_dtype or torch.float32
        cast_weight = weight.detach().to(dtype)

        chunk_sums, start = [], 0
        for chunk in layout.chunks:
            rows = slice(start, start + len(chunk.positions))
            start = rows.stop
            chunk_features = features.detach()[rows].to(dtype)
            logits, q_logits, cosines = self._compute_logits(chunk_features, cast_weight, bias, chunk, request)
            sums, grad_logits = _differentiate_chunk(
                terms, logits, q_logits, cosines, batch.labels, chunk, request, scale
            )
            chunk_sums.append(sums)
            if grad_bias is not None:
                grad_bias += grad_logits.sum(0)
            grad_logits = grad_logits.to(dtype)
            if grad_features is not None:
                accumulate_product(grad_features[rows], grad_logits, cast_weight)
            if grad_weight is not None:
                accumulate_product(grad_weight, grad_logits.T, chunk_features)
        if not features.is_cpu:
            self._buffers.clear()

        totals = {name: torch.stack([sums[name] for sums in chunk_sums]).sum() for name in chunk_sums[0]}
        gradients = grad_features, grad_weight, grad_bias
        return totals | {"loss": _AttachGradients.apply(totals["loss"], scale, *gradients, features, weight, bias)}

    @torch.no_grad()
    def _compute_logits(
        self, features: Tensor, weight: Tensor, bias: Tensor | None, chunk: Chunk, request: StatisticsRequest
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the first three arguments of `reduce_chunk`, as views of the buffers."""
        shape = len(features), len(weight)
        logits = q_logits = self._get_buffer("logits", shape, features.device)
        cosines = None
        if request.similarity is not None:
            cosines = self._get_buffer("cosines", shape, features.device)
            request.similarity.write_cosines(chunk, cosines, buffer=logits)
        accumulate_product(logits.zero_() if bias is None else logits.copy_(bias), features, weight.T)
        if request.needs_second_softmax:
            q_logits = torch.div(logits, request.temperature, out=self._get_buffer("q_logits", shape, features.device))
            if request.noise:
                q_logits.add_(sample_gumbel_noise(logits), alpha=1 / request.temperature)
        return logits, q_logits, cosines

    def _get_buffer(self, name: str, shape: tuple[int, int], device: torch.device) -> Tensor:
        """Return an uninitialized float32 tensor of `shape`, in the memory of the buffer `name`."""
        size = shape[0] * shape[1]
        if name not in self._buffers or len(self._buffers[name]) < size:
            self._buffers.pop(name, None)  # Free the old buffer before allocating the new one.
            self._buffers[name] = torch.empty(size, dtype=torch.float32, device=device)
        return self._buffers[name][:size].view(shape).detach()


def _allocate_gradient(tensor: Tensor | None) -> Tensor | None:
    """Return float32 zeros in the shape of `tensor`, or None if it needs no gradient."""
    return torch.zeros_like(tensor, dtype=torch.float32) if tensor is not None and tensor.requires_grad else None


def _differentiate_chunk(
    terms: Sequence[LossTerm],
    logits: Tensor,
    q_logits: Tensor,
    cosines: Tensor | None,
    labels: Tensor,
    chunk: Chunk,
    request: StatisticsRequest,
    scale: Tensor | float,
) -> tuple[dict[str, Tensor], Tensor]:
    """Return the sums over the chunk's sentences, and the gradient of `scale * loss` with respect to `logits`.

    This overwrites `logits`, `q_logits` and `cosines`.
    """
    assert chunk.sentences is not None
    leaves = [logits] if q_logits is logits else [logits, q_logits]
    for leaf in leaves:
        leaf.requires_grad_()
    chunk_labels = labels[chunk.sentences]
    chunk = replace(chunk, positions=chunk.positions - chunk.sentences.start * labels.size(1))
    chunk_statistics = reduce_chunk(logits, q_logits, cosines, chunk_labels, chunk, request, in_place=True)
    statistics = scatter_statistics([chunk_statistics], chunk.positions, chunk_labels)
    sums = sum_terms_and_metrics(terms, _ChunkBatch(chunk_labels, statistics))
    gradients = torch.autograd.grad(sums["loss"] * scale, leaves, allow_unused=True)
    grad_logits = gradients[0]
    if q_logits is not logits and gradients[1] is not None:
        grad_logits.add_(gradients[1], alpha=1 / request.temperature)
    return {name: value.detach() for name, value in sums.items()}, grad_logits


class _AttachGradients(torch.autograd.Function):
    """Connects `loss` to the output layer's input, weight and bias, given the gradients of `scale * loss`."""

    @staticmethod
    @override
    def forward(
        ctx: Any,
        loss: Tensor,
        scale: Tensor | float,
        grad_features: Tensor | None,
        grad_weight: Tensor | None,
        grad_bias: Tensor | None,
        features: Tensor,
        weight: Tensor,
        bias: Tensor | None,
    ) -> Tensor:
        ctx.save_for_backward(grad_features, grad_weight, grad_bias)
        ctx.scale = scale
        return loss.clone()

    @staticmethod
    @override
    @once_differentiable
    def backward(ctx: Any, grad_loss: Tensor) -> tuple[Tensor | None, ...]:
        factor = grad_loss / ctx.scale
        gradients = [None if gradient is None else gradient * factor for gradient in ctx.saved_tensors]
        return None, None, None, None, None, *gradients

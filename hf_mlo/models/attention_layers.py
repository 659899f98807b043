"""Attention layers: additive, multi-head additive and scaled dot-product."""

import torch
from torch import Tensor, nn

from .cpu_kernels import Dropout, Linear, compute_additive_scores
from .fused_steps import can_fuse, run_fused_step
from .step_kernels import AttentionKernel


def _split_heads(states: Tensor, head_count: int) -> Tensor:
    """Reshape `(batch, length, size)` to `(batch, heads, length, size / heads)`, contiguous for the later products."""
    return states.unflatten(-1, (head_count, -1)).transpose(1, 2).contiguous()


def _compute_masked_softmax(scores: Tensor, exclusion_mask: Tensor | None) -> Tensor:
    """Return the softmax of `scores`, with no weight where `exclusion_mask` is True."""
    if exclusion_mask is not None:
        scores = scores.masked_fill(exclusion_mask, torch.finfo(scores.dtype).min)
    return scores.softmax(-1)


def _attend_fused(
    layer: "AdditiveAttention | MultiHeadAdditiveAttention", query: Tensor, source: dict[str, Tensor]
) -> tuple[Tensor, Tensor]:
    def get_weights() -> tuple[Tensor, ...]:
        keys, values = source["keys"], source["values"]
        if keys.dim() == 3:  # A single head, which has no axis yet.
            keys, values = keys[:, None], values[:, None]
        return 2 * layer.query.weight, 2 * keys, 2 * layer.score.weight[0], values, source["padding"]

    return run_fused_step(layer, AttentionKernel, get_weights, query)


class AdditiveAttention(nn.Module):
    """Weights are the softmax over source positions of `v . tanh(W query + U annotation)` (Bahdanau et al. 2015)."""

    def __init__(self, query_size: int, annotation_size: int, attention_size: int) -> None:
        super().__init__()
        self.query = Linear(query_size, attention_size, bias=False)
        self.key = Linear(annotation_size, attention_size)
        self.score = nn.Linear(attention_size, 1, bias=False)

    def project_source(self, annotations: Tensor, source_mask: Tensor) -> dict[str, Tensor]:
        """Compute keys and values from `(batch, source_len, annotation)` states. The mask is True at real tokens."""
        return {"keys": self.key(annotations), "values": annotations, "padding": ~source_mask[:, None]}

    def forward(self, query: Tensor, source: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Attend with a `(batch * beams, hidden)` query.

        Returns:
            The context `(batch * beams, annotation)` and the weights `(batch * beams, 1, source_len)`.
        """
        keys = source["keys"]
        if len(query) == len(keys) and can_fuse(self):
            return _attend_fused(self, query, source)
        queries = self.query(query).view(keys.size(0), -1, 1, keys.size(2))
        scores = compute_additive_scores(self.score, queries, keys[:, None]).squeeze(-1)
        weights = _compute_masked_softmax(scores, source["padding"])
        return torch.bmm(weights, source["values"]).flatten(0, 1), weights.view(query.size(0), 1, -1)


class MultiHeadAdditiveAttention(nn.Module):
    """Each head scores `v . tanh(query + key)` with the same v, and averages its own slice of the annotations."""

    def __init__(self, hidden_size: int, annotation_size: int, head_count: int) -> None:
        super().__init__()
        self.head_count = head_count
        self.query = Linear(hidden_size, hidden_size, bias=False)
        self.key = Linear(annotation_size, hidden_size, bias=False)
        self.score = nn.Linear(hidden_size // head_count, 1, bias=False)
        self.output = Linear(annotation_size, hidden_size)

    def project_source(self, annotations: Tensor, source_mask: Tensor) -> dict[str, Tensor]:
        """Compute keys and values from `(batch, source_len, annotation)` states. The mask is True at real tokens."""
        return {
            "keys": _split_heads(self.key(annotations), self.head_count),
            "values": _split_heads(annotations, self.head_count),
            "padding": ~source_mask[:, None, None],
        }

    def forward(self, query: Tensor, source: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Attend with a `(batch * beams, hidden)` query.

        Returns:
            The context `(batch * beams, hidden)` and the weights `(batch * beams, heads, source_len)`.
        """
        keys = source["keys"]
        if len(query) == len(keys) and can_fuse(self):
            context, weights = _attend_fused(self, query, source)
            return self.output(context), weights
        queries = _split_heads(self.query(query).unflatten(0, (keys.size(0), -1)), self.head_count)
        scores = self.score((queries[:, :, :, None] + keys[:, :, None]).tanh_()).squeeze(-1)
        weights = _compute_masked_softmax(scores, source["padding"])  # (batch, heads, beams, source_len)
        context = (weights @ source["values"]).transpose(1, 2).reshape(query.size(0), -1)
        return self.output(context), weights.transpose(1, 2).flatten(0, 1)


class DotProductAttention(nn.Module):
    """Scaled dot-product attention without biases. The caller caches the keys and values, to extend or share."""

    def __init__(self, size: int, head_count: int, dropout: float) -> None:
        super().__init__()
        self.head_count = head_count
        self.query = Linear(size, size, bias=False)
        self.key = Linear(size, size, bias=False)
        self.value = Linear(size, size, bias=False)
        self.output = Linear(size, size, bias=False)
        self.dropout = Dropout(dropout)

    def compute_keys_and_values(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Project `(batch, length, size)` states to keys and values, each `(batch, heads, length, size / heads)`."""
        return _split_heads(self.key(states), self.head_count), _split_heads(self.value(states), self.head_count)

    def forward(
        self, states: Tensor, keys: Tensor, values: Tensor, exclusion_mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Attend from `(batch * beams, query_len, size)` states; the beams of a sentence share its keys and values.

        Args:
            exclusion_mask: Broadcasts to `(batch, heads, beams * query_len, length)`. True at keys to ignore.

        Returns:
            New states of the same shape, and the weights `(batch * beams, heads, query_len, length)`.
        """
        queries = _split_heads(self.query(states).view(keys.size(0), -1, states.size(-1)), self.head_count)
        weights = _compute_masked_softmax((queries * keys.size(-1) ** -0.5) @ keys.mT, exclusion_mask)
        context = (self.dropout(weights) @ values).transpose(1, 2).reshape(states.shape)
        return self.output(context), weights.unflatten(2, (-1, states.size(1))).transpose(1, 2).flatten(0, 1)

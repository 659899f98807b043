"""Reduces `(tokens, vocab)` logits for all loss terms at once: in float32, without padding, and in chunks."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from hf_mlo.model_wrappers.logits.embedding_similarity import EmbeddingSimilarity
from hf_mlo.model_wrappers.logits.fused_softmax import reduce_softmax_fused
from hf_mlo.model_wrappers.logits.layout import Chunk, TargetLayout
from hf_mlo.model_wrappers.logits.softmax import sample_gumbel_noise


@dataclass(frozen=True)
class StatisticsRequest:
    """Selects the optional fields of `TokenStatistics`.

    They are all computed from q, the Gumbel-softmax of the MLO paper's Eq. 17, which `temperature` and `noise` define.
    """

    temperature: float = 1.0
    noise: bool = False
    similarity: EmbeddingSimilarity | None = None
    label_probs: bool = False
    reference_probs: bool = False
    best_probs: bool = False

    @property
    def needs_second_softmax(self) -> bool:
        """True if a requested statistic needs a second softmax, because `noise` is set or `temperature` is not 1."""
        needs_q = self.similarity or self.label_probs or self.reference_probs or self.best_probs
        return bool(needs_q) and (self.noise or self.temperature != 1)


@dataclass(frozen=True)
class TokenStatistics:
    """Statistics of each target position: `(batch, target_len)` unless noted, 0 at padding, and None unless requested.

    Attributes:
        log_prob: The label's log-probability, without noise or temperature.
        mean_log_prob: The mean log-probability over the vocabulary, without noise or temperature.
        correct: True where the label has the highest logit.
        similarity: The expected cosine, under q, between the embeddings of the label and of the predicted token.
        label_probs: The label's probability under q.
        reference_probs: `(batch, target_len, target_len)`; entry `[b, t, r]` is the probability of label r under q at
            position t.
        best_tokens: The argmax of q.
        best_probs: The probability of that token under q.
    """

    log_prob: Tensor
    mean_log_prob: Tensor
    correct: Tensor
    similarity: Tensor | None = None
    label_probs: Tensor | None = None
    reference_probs: Tensor | None = None
    best_tokens: Tensor | None = None
    best_probs: Tensor | None = None


def compute_token_statistics(
    features: Tensor,
    project: Callable[[Tensor], Tensor],
    labels: Tensor,
    layout: TargetLayout,
    request: StatisticsRequest,
) -> TokenStatistics:
    """Reduce the logits of a batch. If `layout` has several chunks, the backward pass recomputes their logits.

    Args:
        features: `(batch, target_len, hidden)`, the output layer's input.
        project: The output layer, from `(tokens, hidden)` to `(tokens, vocab)`.
        labels: `(batch, target_len)`, negative at padding.
    """

    def project_and_reduce(chunk_features: Tensor, chunk: Chunk) -> dict[str, Tensor]:
        logits = project(chunk_features).float()
        with torch.autocast(logits.device.type, enabled=False):
            q_logits = logits
            if request.needs_second_softmax:
                q_logits = (logits + sample_gumbel_noise(logits) if request.noise else logits) / request.temperature
            cosines = None if request.similarity is None else request.similarity.compute_cosines(chunk, logits.size(1))
            return reduce_chunk(logits, q_logits, cosines, labels, chunk, request)

    positions = torch.cat([chunk.positions for chunk in layout.chunks])
    token_features = features.flatten(0, 1).index_select(0, positions)
    if len(layout.chunks) == 1:
        chunk_statistics = [project_and_reduce(token_features, layout.chunks[0])]
    else:
        features_by_chunk = token_features.split([len(chunk.positions) for chunk in layout.chunks])
        chunk_statistics = [
            checkpoint(project_and_reduce, chunk_features, chunk, use_reentrant=False)
            for chunk_features, chunk in zip(features_by_chunk, layout.chunks, strict=True)
        ]
    return scatter_statistics(chunk_statistics, positions, labels)


def scatter_statistics(chunk_statistics: list[dict[str, Tensor]], positions: Tensor, labels: Tensor) -> TokenStatistics:
    """Combine results of `reduce_chunk` in the padded shape of `labels`. `positions` index the flattened labels."""

    def scatter_field(name: str) -> Tensor:
        values = torch.cat([statistics[name] for statistics in chunk_statistics])
        zeros = values.new_zeros(labels.numel(), *values.shape[1:])
        return zeros.index_copy(0, positions, values).unflatten(0, labels.shape)

    return TokenStatistics(**{name: scatter_field(name) for name in chunk_statistics[0]})


def reduce_chunk(
    logits: Tensor,
    q_logits: Tensor,
    cosines: Tensor | None,
    labels: Tensor,
    chunk: Chunk,
    request: StatisticsRequest,
    in_place: bool = False,
) -> dict[str, Tensor]:
    """Return the fields of `TokenStatistics` by name, with one row for each token of `chunk`.

    Args:
        logits: `(tokens, vocab)` float32.
        q_logits: `(tokens, vocab)`, the logits of q. It is `logits` itself unless a second softmax is needed.
        cosines: `(tokens, vocab)`, if `request.similarity` is set.
        labels: `(batch, target_len)`, negative at padding.
        in_place: Overwrite `logits`, `q_logits` and `cosines` instead of allocating tensors of their size.
    """
    token_labels = labels.flatten().index_select(0, chunk.positions)[:, None]
    columns = {"label_probs": token_labels}
    if request.reference_probs:
        columns["reference_probs"] = labels.index_select(0, chunk.positions // labels.size(1))
    if request.best_probs:
        columns["best_probs"] = q_logits.argmax(-1, keepdim=True)
    token_ids = torch.cat(list(columns.values()), dim=1)
    q_output = reduce_softmax_fused(q_logits, token_ids.clamp(min=0), cosines, in_place)
    output = q_output if q_logits is logits else reduce_softmax_fused(logits, token_labels, None, in_place)

    statistics = {
        "log_prob": output.log_probs[:, 0],
        "mean_log_prob": output.mean_log_prob,
        "correct": output.first_is_best,
    }
    all_probs = q_output.log_probs.exp() * (token_ids >= 0)
    column_counts = [field_columns.size(1) for field_columns in columns.values()]
    for name, probs in zip(columns, all_probs.split(column_counts, dim=1), strict=True):
        if getattr(request, name):
            statistics[name] = probs if name == "reference_probs" else probs.squeeze(1)
    if request.best_probs:
        statistics["best_tokens"] = columns["best_probs"].squeeze(1)
    if request.similarity is not None:
        statistics["similarity"] = q_output.expectation
    return statistics

"""The `batch` that a loss term receives: the inputs and the results of one forward pass."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import torch
from torch import Tensor

from hf_mlo.errors import UsageError
from hf_mlo.model_wrappers.base import ModelWrapper
from hf_mlo.model_wrappers.logits.embedding_similarity import EmbeddingSimilarity
from hf_mlo.model_wrappers.logits.layout import TargetLayout
from hf_mlo.model_wrappers.logits.token_statistics import StatisticsRequest, TokenStatistics
from hf_mlo.models.base import make_source_mask

_SOURCE_INPUT_NAMES = ("input_ids", "attention_mask")
_INPUT_NAMES = (*_SOURCE_INPUT_NAMES, "decoder_input_ids", "labels")


@dataclass(frozen=True)
class StepContext:
    """The values that all forward passes of a training step share.

    Attributes:
        marker_ids: The ids of the padding, start and end tokens, and of the language tags.
        request: The temperature and the noise of q, the distribution behind the optional statistics.
        autocast_dtype: The precision in which the model runs, or None for that of its weights.
    """

    wrapper: ModelWrapper
    marker_ids: Tensor
    request: StatisticsRequest
    autocast_dtype: torch.dtype | None


class StatisticsBatch(Protocol):
    """The part of `TermBatch` that a term with `uses_only_statistics` may read."""

    labels: Tensor

    @property
    def target_mask(self) -> Tensor: ...

    @property
    def log_probs(self) -> Tensor: ...

    @property
    def statistics(self) -> TokenStatistics: ...


class TermBatch:
    """Runs the model on `inputs`, and exposes the results. Expensive values are computed only if a term reads them.

    States and logits are float32 under any autocast. They have values at padding too, which a term must mask.

    Attributes:
        model: The Transformers model.
        input_ids: `(batch, source_len)`.
        attention_mask: `(batch, source_len)`, or None if the inputs have none.
        labels: `(batch, target_len)`, -100 at padding.
        decoder_input_ids: `(batch, target_len)`, the labels shifted right. Scheduled sampling may have replaced some.
        features: `(batch, target_len, size)`, the input of `OutputHead.project`, in the model's precision.
        layout: The chunks of `labels`, if they are already known.
    """

    def __init__(
        self,
        context: StepContext,
        inputs: dict[str, Any],
        required_statistics: tuple[str, ...],
        layout: TargetLayout | None = None,
    ) -> None:
        self.context, self.layout = context, layout
        self.model, self.marker_ids = context.wrapper.model, context.marker_ids
        self.input_ids: Tensor = inputs.get("input_ids")  # type: ignore[assignment]  # None with `inputs_embeds`.
        self.attention_mask: Tensor | None = inputs.get("attention_mask")
        self.labels: Tensor = inputs["labels"]
        self.decoder_input_ids: Tensor = inputs["decoder_input_ids"]
        self._inputs, self._required_statistics = dict(inputs), required_statistics
        self._logits: Tensor | None = None
        self._statistics: TokenStatistics | None = None
        self._decoder_states: Tensor | None = None
        with self.autocast():
            self.features, self._source_states = context.wrapper.compute_features(inputs)

    @property
    def source_mask(self) -> Tensor:
        """`(batch, source_len)`, True at real tokens."""
        return make_source_mask(self._source_states, self.attention_mask)

    @property
    def target_mask(self) -> Tensor:
        """`(batch, target_len)`, True at real tokens."""
        return self.labels >= 0

    @property
    def encoder_states(self) -> Tensor:
        """`(batch, source_len, sizes.encoder)`, the states of the encoder's top layer."""
        return self._source_states.float()

    @property
    def decoder_states(self) -> Tensor:
        """`(batch, target_len, sizes.decoder)`, the output layer's input."""
        if self._decoder_states is None:
            wrapper = self.context.wrapper
            with self.autocast():
                states = self.features if wrapper.head.is_split else wrapper.compute_decoder_states(self._inputs)
            self._decoder_states = states.float()
        return self._decoder_states

    @property
    def source_embeddings(self) -> Tensor:
        """`(source_vocab, embed)`, the encoder's embedding matrix, unscaled."""
        return self.context.wrapper.source_embeddings

    @property
    def target_embeddings(self) -> Tensor:
        """`(vocab, sizes.embedding)`, the decoder's embedding matrix, unscaled."""
        return self.context.wrapper.target_embeddings

    @property
    def logits(self) -> Tensor:
        """`(batch, target_len, vocab)`. This keeps all the logits in memory, which `log_probs` avoids."""
        if self._logits is None:
            with self.autocast():
                self._logits = self.context.wrapper.head.project(self.features).float()
        return self._logits

    @property
    def log_probs(self) -> Tensor:
        """`(batch, target_len)`, the log-probability of each label; 0 at padding."""
        return self.statistics.log_prob

    @property
    def statistics(self) -> TokenStatistics:
        """The reduction of the logits that all terms share, with the fields in their `required_statistics`."""
        if self._statistics is None:
            head = self.context.wrapper.head
            with self.autocast():
                self._statistics = head.compute_statistics(
                    self.features, self.labels, self.build_request(), self.layout
                )
        return self._statistics

    @property
    def has_statistics(self) -> bool:
        """True if `statistics` have already been computed."""
        return self._statistics is not None

    def build_request(self) -> StatisticsRequest:
        """Return the step's request, with the statistics that the terms require."""
        fields: dict[str, Any] = dict.fromkeys(self._required_statistics, True)
        if "similarity" in fields:
            fields["similarity"] = EmbeddingSimilarity(self.target_embeddings)
        return replace(self.context.request, **fields)

    def rerun(self, required_statistics: tuple[str, ...] = (), **changes: Any) -> "TermBatch":
        """Run another forward pass, with new dropout masks, and with `changes` replacing the inputs of those names.

        If `changes` has `labels` but no `decoder_input_ids`, the new labels are shifted to produce them.
        """
        if unknown_names := changes.keys() - _INPUT_NAMES:
            raise UsageError(f"`rerun` takes {', '.join(_INPUT_NAMES)}; got {', '.join(unknown_names)}.")
        inputs = self._inputs | changes
        input_ids, attention_mask = inputs.get("input_ids"), inputs.get("attention_mask")
        if input_ids is not None and attention_mask is not None and input_ids.shape != attention_mask.shape:
            raise UsageError(
                f"`rerun` needs an `attention_mask` with the shape of `input_ids`, {tuple(input_ids.shape)}; got "
                f"{tuple(attention_mask.shape)}."
            )
        if "labels" not in changes:
            return TermBatch(self.context, inputs | {"labels": self.labels}, required_statistics, self.layout)
        source_inputs = {name: self._inputs[name] for name in _SOURCE_INPUT_NAMES if name in self._inputs}
        inputs = self.context.wrapper.add_decoder_inputs(source_inputs | changes)
        return TermBatch(self.context, inputs, required_statistics)

    def autocast(self) -> torch.autocast:
        """Return a context with the run's precision, for calling `model`. A term itself runs without autocast."""
        dtype = self.context.autocast_dtype
        return torch.autocast(self.labels.device.type, dtype, enabled=dtype is not None)

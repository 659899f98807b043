"""`ModelWrapper`, the interface through which training, the loss terms and the search use a model.

It presents every model in the same way: `input_ids` is the source, `labels` the target, and `decoder_input_ids` the
target shifted right by one position. A subclass maps these to the inputs of one kind of model.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn
from transformers import GenerationConfig, PreTrainedModel
from transformers.utils import ModelOutput

from hf_mlo.model_wrappers.head import OutputHead, ProbeResult, probe_output_layer

_SPECIAL_TOKEN_FIELDS = ("pad_token_id", "eos_token_id", "decoder_start_token_id", "forced_bos_token_id")


class ModelSizes(NamedTuple):
    """The last dimensions of the tensors that a loss term can read.

    Attributes:
        encoder: The size of the source states.
        decoder: The size of the output layer's input.
        embedding: The size of the target embeddings.
        vocab: The number of logits at each position.
    """

    encoder: int
    decoder: int
    embedding: int
    vocab: int


class ForwardOutput(NamedTuple):
    """The result of a forward pass that stops before the output layer.

    Attributes:
        features: `(batch, target_len, size)`, the input of `OutputHead.project`. They are the decoder states if the
            head is split from the model, and the logits otherwise.
        source_states: `(batch, source_len, hidden)`, the top layer's states at the source tokens.
    """

    features: Tensor
    source_states: Tensor


class DecodingState(Protocol):
    """What a model carries from one decoding step to the next. It has one row for each beam of each sentence."""

    def select(self, rows: Tensor, sentences: Tensor | None = None) -> "DecodingState":
        """Return the state of the given `rows`. If some sentences have finished, `sentences` lists the remaining."""


class StepDecoder(Protocol):
    """A model that produces a target one token at a time."""

    def start_decoding(self, input_ids: Tensor, attention_mask: Tensor | None) -> DecodingState:
        """Encode `(batch, source_len)` sources, and return a state with one row for each."""

    def decode_step(self, tokens: Tensor, state: DecodingState) -> tuple[Tensor, DecodingState]:
        """Read `(rows,)` tokens, and return the `(rows, vocab)` logits of the next tokens and the new state."""


class SearchModel(StepDecoder, Protocol):
    """What generation needs: a `ModelWrapper`, or an ensemble of them."""

    @property
    def generation_config(self) -> GenerationConfig: ...

    @property
    def device(self) -> torch.device: ...

    @property
    def max_positions(self) -> int | None: ...

    @property
    def source_vocab_size(self) -> int: ...

    def evaluation_mode(self) -> AbstractContextManager[None]: ...


class ModelWrapper(ABC):
    """The interface to a model of any kind. `factory.wrap_model` chooses the implementation.

    It is not an `nn.Module`, so it adds nothing to the state dict of a module that holds it.

    Args:
        split_head: False to always let the model compute its own logits, which needs no forward hook.
    """

    def __init__(self, model: PreTrainedModel, *, split_head: bool = True) -> None:
        self.model = model
        self._split_head = split_head

    # What differs between kinds of model

    @property
    @abstractmethod
    def target_embeddings(self) -> Tensor:
        """The `(vocab, embed)` input embeddings of the target tokens, unscaled."""

    @abstractmethod
    def shift_labels(self, labels: Tensor) -> Tensor:
        """Return the decoder inputs for teacher forcing: the start token, then all but the last of `labels`."""

    @abstractmethod
    def run_model(self, batch: Mapping[str, Any]) -> ModelOutput:
        """Run a complete forward pass. The output's `logits` are `(batch, target_len, vocab)`."""

    @abstractmethod
    def compute_features(self, inputs: Mapping[str, Any]) -> ForwardOutput:
        """Run the model up to its head. `inputs` must have `decoder_input_ids`; its `labels` are ignored."""

    @abstractmethod
    def compute_decoder_states(self, inputs: Mapping[str, Any]) -> Tensor:
        """Return the output layer's `(batch, target_len, hidden)` input, even if the head is not split."""

    @abstractmethod
    def compute_cross_attentions(self, input_ids: Tensor, decoder_input_ids: Tensor) -> Sequence[Tensor]:
        """Return the `(batch, heads, target_len, source_len)` attention weights of each layer."""

    @abstractmethod
    def start_decoding(self, input_ids: Tensor, attention_mask: Tensor | None) -> DecodingState:
        """See `StepDecoder`."""

    @abstractmethod
    def decode_step(self, tokens: Tensor, state: DecodingState) -> tuple[Tensor, DecodingState]:
        """See `StepDecoder`."""

    @abstractmethod
    def generate_with_transformers(
        self, input_ids: Tensor, attention_mask: Tensor | None, config: GenerationConfig
    ) -> tuple[Tensor, ModelOutput]:
        """Call the model's `generate()` with `config` alone, and return the new tokens and the complete output."""

    @abstractmethod
    def resolve_start_token(self) -> None:
        """Set the first decoder input in each of the model's configs that lacks it."""

    @abstractmethod
    def find_zero_start_token(self) -> int | None:
        """Return the start token if it is the padding token and its embedding is zero, as in Marian; else None."""

    @property
    @abstractmethod
    def export_config_name(self) -> str:
        """The name of the config class under which CTranslate2 registers the converter for this model."""

    @abstractmethod
    def prepare_config_for_export(self) -> int:
        """Set the config fields that CTranslate2's converter reads, and return the id of the start token."""

    @abstractmethod
    def _run_probe(self, token_ids: Tensor) -> tuple[Tensor, Tensor]:
        """Run the model with `token_ids` as both source and target, and return the logits and the source states."""

    # What all kinds share

    @cached_property
    def head(self) -> OutputHead:
        """The output layer. The first access runs a forward pass, in which some models draw random numbers."""
        return OutputHead(self.model, self._probe_result, split=self._split_head)

    @cached_property
    def _probe_result(self) -> ProbeResult:
        token_ids = torch.ones(1, 2, dtype=torch.long, device=self.device)
        with self.evaluation_mode():
            return probe_output_layer(self.model, lambda: self._run_probe(token_ids))

    @property
    def sizes(self) -> ModelSizes:
        return ModelSizes(
            encoder=self._probe_result.source_state_size,
            decoder=self.head.input_size,
            embedding=self.target_embeddings.size(1),
            vocab=self.head.vocab_size,
        )

    @property
    def generation_config(self) -> GenerationConfig:
        return self.model.generation_config

    @property
    def device(self) -> torch.device:
        return self.model.device

    @property
    def model_type(self) -> str:
        """The architecture's name, for messages, model cards and records."""
        return self.model.config.model_type

    @property
    def max_positions(self) -> int | None:
        """The length of the longest sequence that the model has positions for, or None if it has no such limit."""
        return getattr(self.model.config, "max_position_embeddings", None)

    @property
    def source_embeddings(self) -> Tensor:
        """The `(source_vocab, embed)` input embeddings of the source tokens, unscaled."""
        return self.model.get_input_embeddings().weight

    @property
    def source_vocab_size(self) -> int:
        return self.source_embeddings.size(0)

    @property
    def end_token_ids(self) -> tuple[int, ...]:
        return to_id_tuple(self.model.config.eos_token_id)

    @property
    def special_token_ids(self) -> set[int]:
        """The padding, start, end and forced first tokens in the model's config and generation config."""
        configs = self.model.config, getattr(self.model, "generation_config", None)
        values = [getattr(config, name, None) for config in configs for name in _SPECIAL_TOKEN_FIELDS]
        return {token_id for value in values for token_id in to_id_tuple(value)}

    @property
    def is_pretrained(self) -> bool:
        """True if the weights were loaded. `name_or_path` alone does not show that: a loaded config sets it too."""
        return bool(getattr(self.model, "name_or_path", "")) and hasattr(self.model, "_weight_conversions")

    @property
    def is_adapter(self) -> bool:
        """True for a base model with a PEFT adapter."""
        return bool(getattr(self.model, "peft_config", None))

    @property
    def uses_batch_norm(self) -> bool:
        return bool(getattr(self.model.config, "batch_norm_weight", 0))

    @property
    def samples_in_forward(self) -> bool:
        """True if the model takes a `sampling_mask` input, so that word-level sampling needs no separate pass."""
        return getattr(self.model, "samples_in_forward", False)

    def add_decoder_inputs(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Return a copy of `batch`, with the `decoder_input_ids` of teacher forcing unless it already has some."""
        if batch.get("decoder_input_ids") is not None:
            return dict(batch)
        return {**batch, "decoder_input_ids": self.shift_labels(batch["labels"])}

    def evaluation_mode(self) -> AbstractContextManager[None]:
        """Return a context in which the model applies no dropout and records no gradients."""
        return evaluation_mode(self.model)

    def set_training_epoch(self, epoch: int) -> None:
        """Pass the current epoch to a model whose training behaviour depends on it."""
        if hasattr(self.model, "set_training_epoch"):
            self.model.set_training_epoch(epoch)

    def freeze_unsaved_weights(self) -> None:
        """Freeze the weights that `save_pretrained` omits, since their updates would be lost.

        Marian's sinusoidal positions are such weights, and loading makes them trainable.
        """
        unsaved_names = tuple(getattr(self.model, "_keys_to_ignore_on_save", None) or ())
        for name, weight in self.model.named_parameters():
            if name.endswith(unsaved_names):
                weight.requires_grad_(False)


@contextmanager
def evaluation_mode(root_module: nn.Module) -> Iterator[None]:
    """Disable dropout and gradients inside the block, then restore the mode of each submodule."""
    training_modules = [module for module in root_module.modules() if module.training]
    for module in training_modules:
        module.training = False
    try:
        with torch.no_grad():
            yield
    finally:
        for module in training_modules:
            module.training = True


def to_id_tuple(token_ids: int | Sequence[int] | None) -> tuple[int, ...]:
    """Normalize a config field such as `eos_token_id`, which may hold one id, several or None."""
    if token_ids is None:
        return ()
    return (token_ids,) if isinstance(token_ids, int) else tuple(token_ids)

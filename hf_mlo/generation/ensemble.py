"""Searches several models that share a vocabulary as one model, by averaging their probabilities at each step."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from hf_mlo.model_wrappers.base import DecodingState, SearchModel, evaluation_mode
from hf_mlo.model_wrappers.factory import wrap_model


class _EnsembleState(NamedTuple):
    member_states: list[DecodingState]
    is_first_step: bool = False

    def select(self, rows: Tensor, sentences: Tensor | None = None) -> "_EnsembleState":
        return _EnsembleState([state.select(rows, sentences) for state in self.member_states])


class Ensemble(nn.Module):
    """A `SearchModel` with its first member's generation config, and the config that has the fewest positions."""

    def __init__(self, models: Sequence[PreTrainedModel]) -> None:
        super().__init__()
        self.members = nn.ModuleList(models)
        self._wrappers = [wrap_model(model) for model in models]
        most_limited = min(self._wrappers, key=lambda wrapper: wrapper.max_positions or math.inf)
        self.config = most_limited.model.config
        self.max_positions = most_limited.max_positions
        self.generation_config = models[0].generation_config

    @property
    def device(self) -> torch.device:
        return self._wrappers[0].device

    @property
    def source_vocab_size(self) -> int:
        return min(wrapper.source_vocab_size for wrapper in self._wrappers)

    def evaluation_mode(self) -> AbstractContextManager[None]:
        return evaluation_mode(self)

    def start_decoding(self, input_ids: Tensor, attention_mask: Tensor | None) -> DecodingState:
        member_states = [wrapper.start_decoding(input_ids, attention_mask) for wrapper in self._wrappers]
        return _EnsembleState(member_states, is_first_step=True)

    def decode_step(self, tokens: Tensor, state: DecodingState) -> tuple[Tensor, DecodingState]:
        """Return the logarithm of the members' mean probabilities, and the new state."""
        assert isinstance(state, _EnsembleState)
        member_logits, member_states = [], []
        for wrapper, member_state in zip(self._wrappers, state.member_states, strict=True):
            # Model families use different start tokens.
            start_id = wrapper.generation_config.decoder_start_token_id if state.is_first_step else None
            member_tokens = tokens if start_id is None else torch.full_like(tokens, start_id)
            logits, next_state = wrapper.decode_step(member_tokens, member_state)
            member_logits.append(logits)
            member_states.append(next_state)
        vocab_size = min(logits.size(1) for logits in member_logits)  # Some models pad their output layer.
        log_probs = torch.stack([logits.float().log_softmax(-1)[:, :vocab_size] for logits in member_logits])
        return log_probs.logsumexp(dim=0) - math.log(len(member_logits)), _EnsembleState(member_states)


def to_search_model(model: PreTrainedModel | Ensemble) -> SearchModel:
    """Return an ensemble unchanged, and a single model in its wrapper."""
    return model if isinstance(model, Ensemble) else wrap_model(model)

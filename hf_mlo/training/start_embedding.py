"""Keeps the start token's embedding at zero in a model whose decoder starts from a zero vector, as Marian's does."""

from typing import Any, override

import torch
from torch import Tensor
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from hf_mlo.model_wrappers.factory import wrap_model


class ZeroStartEmbeddingCallback(TrainerCallback):
    """The embedding would be trained through the tied output layer, but CTranslate2 treats it as zero regardless."""

    def __init__(self) -> None:
        self._embeddings: Tensor | None = None
        self._start_token_id: int | None = None

    @override
    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        # Any checkpoint has been loaded by now, so a resumed run whose embedding is already nonzero keeps training it.
        wrapper = wrap_model(kwargs["model"])
        self._embeddings, self._start_token_id = wrapper.target_embeddings, wrapper.find_zero_start_token()

    @override
    def on_optimizer_step(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if self._embeddings is not None and self._start_token_id is not None:
            with torch.no_grad():
                self._embeddings[self._start_token_id] = 0

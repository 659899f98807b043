"""The engine for a Transformers model or an ensemble."""

from typing import Any, override

import torch
from transformers import GenerationConfig, PreTrainedModel

from hf_mlo.errors import UsageError
from hf_mlo.generation.batching import SentenceHypotheses
from hf_mlo.generation.ensemble import Ensemble, to_search_model
from hf_mlo.generation.generate import generate_in_batches, resolve_generation_config
from hf_mlo.inference.engines.base import Engine
from hf_mlo.model_wrappers.loading import load_model, set_target_start_tokens
from hf_mlo.tokenization.pair import TokenizerPair
from hf_mlo.utils.cpu_threads import limit_spin_waiting


class TorchEngine(Engine[GenerationConfig]):
    def __init__(self, model: PreTrainedModel | Ensemble, tokenizers: TokenizerPair) -> None:
        set_target_start_tokens(model, tokenizers)
        self._model = to_search_model(model)
        super().__init__(tokenizers, self._model.max_positions, self._model.source_vocab_size)

    @override
    def _apply_overrides(self, **overrides: Any) -> GenerationConfig:
        return resolve_generation_config(self._model, **overrides)

    @override
    def _search(
        self, sources: list[list[int]], config: GenerationConfig, n_best: int, batch_size: int
    ) -> list[SentenceHypotheses]:
        pad_token_id = self.tokenizers.source.pad_token_id
        with limit_spin_waiting():
            return generate_in_batches(
                self._model, sources, config, pad_token_id=pad_token_id, batch_size=batch_size, n_best=n_best
            )


def load_model_onto_device(
    name: str, device: str | torch.device | None, dtype: str | torch.dtype | None, **hub_kwargs: Any
) -> PreTrainedModel:
    """`device` defaults to the accelerator, if there is one. `dtype` defaults to the saved one, or float32 on a CPU."""
    device = device or torch.accelerator.current_accelerator(check_available=True) or "cpu"
    if dtype is None and str(device).startswith("cpu"):
        dtype = torch.float32  # Most CPUs have no half-precision arithmetic, and emulate it slowly.
    model = load_model(name, dtype=dtype or "auto", **hub_kwargs)
    try:
        model.to(device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UsageError(f"The device {device!r} cannot be used: {error}") from error
    if model.device.type == "meta":
        raise UsageError(f"The device {device!r} cannot be used: it holds no weights.")
    return model

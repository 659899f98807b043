"""Chooses the classes for a model's kind: the Auto class that creates it, and the `ModelWrapper` that runs it."""

from typing import Any

from transformers import AutoModelForSeq2SeqLM, PreTrainedConfig, PreTrainedModel

import hf_mlo.models  # noqa: F401  (registers our architectures)
from hf_mlo.model_wrappers.base import ModelWrapper
from hf_mlo.model_wrappers.encoder_decoder import EncoderDecoderWrapper


def wrap_model(model: PreTrainedModel, *, split_head: bool = True) -> ModelWrapper:
    """Return the wrapper for `model`. This neither runs nor modifies the model."""
    return EncoderDecoderWrapper(model, split_head=split_head)


def create_model(config: PreTrainedConfig) -> PreTrainedModel:
    """Create an untrained model, with weights drawn from the global random state."""
    return AutoModelForSeq2SeqLM.from_config(config)


def load_pretrained_model(name_or_path: str, **kwargs: Any) -> tuple[PreTrainedModel, dict[str, Any]]:
    """Return the model and the loading info of `from_pretrained`. `loading.load_model` adds the checks."""
    return AutoModelForSeq2SeqLM.from_pretrained(name_or_path, output_loading_info=True, **kwargs)

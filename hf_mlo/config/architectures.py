"""The architectures that `--architecture` trains from scratch, and the validation of `--config_overrides`."""

import copy
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import psutil
import torch
from transformers import MarianConfig, PreTrainedConfig

from hf_mlo.errors import UsageError
from hf_mlo.model_wrappers.factory import create_model
from hf_mlo.models.dtmt import DTMTConfig
from hf_mlo.models.evolved_transformer import EvolvedTransformerConfig
from hf_mlo.models.lstm import LSTMConfig
from hf_mlo.models.rnnsearch import RNNSearchConfig
from hf_mlo.tokenization.pair import TokenizerPair
from hf_mlo.utils.limits import check_limit

# The base model of Vaswani et al. Marian is the upstream class that implements it and supports two vocabularies.
TRANSFORMER_BASE = {
    "d_model": 512,
    "encoder_layers": 6,
    "decoder_layers": 6,
    "encoder_attention_heads": 8,
    "decoder_attention_heads": 8,
    "encoder_ffn_dim": 2048,
    "decoder_ffn_dim": 2048,
    "activation_function": "relu",
    "scale_embedding": True,
    "dropout": 0.1,
    "forced_eos_token_id": None,
}
# The config fields that follow from the tokenizer, and the flag that controls each.
_FLAGS_BY_TOKENIZER_FIELD = {
    "vocab_size": "vocab_size",
    "source_vocab_size": "source_vocab_size",
    "decoder_vocab_size": "vocab_size",
    "share_encoder_decoder_embeddings": "separate_vocabularies",
}
# Each limit applies to the config fields whose names end in one of its suffixes.
_FIELD_SUFFIXES_BY_LIMIT = {
    "layers": ("_layers", "_depth"),
    "width": ("_size", "_dim", "_heads", "_buckets", "d_model", "d_ff", "d_kv"),
    "length": ("max_position_embeddings",),
}


@dataclass(frozen=True)
class Architecture:
    """A config class, and a function that returns its default fields for given tokenizers and overrides."""

    config_class: type[PreTrainedConfig]
    get_default_fields: Callable[[TokenizerPair, dict[str, Any]], dict[str, Any]]

    def create_config(self, tokenizers: TokenizerPair, overrides: dict[str, Any]) -> PreTrainedConfig:
        """Return a config for the vocabularies of `tokenizers`, after checking that such a model fits in memory."""
        check_overrides(self.config_class(), overrides)
        default_fields = self.get_default_fields(tokenizers, overrides) | _get_special_token_ids(tokenizers)
        config = self.config_class(**default_fields | overrides)
        _check_model_size(config)
        return config

    def uses_batch_norm(self, overrides: dict[str, Any]) -> bool:
        return bool(overrides.get("batch_norm_weight", getattr(self.config_class, "batch_norm_weight", 0)))


def _get_vocabulary_fields(tokenizers: TokenizerPair, overrides: dict[str, Any]) -> dict[str, Any]:
    has_two_vocabularies = tokenizers.target is not tokenizers.source
    return {
        "vocab_size": tokenizers.target_vocab_size,
        "source_vocab_size": tokenizers.source_vocab_size if has_two_vocabularies else None,
    }


def _get_marian_fields(tokenizers: TokenizerPair, overrides: dict[str, Any]) -> dict[str, Any]:
    # With untied embeddings, Marian would keep an unused shared table besides the tables of the two sides.
    shares_embeddings = tokenizers.target is tokenizers.source and overrides.get("tie_word_embeddings", True)
    return TRANSFORMER_BASE | {
        "vocab_size": tokenizers.source_vocab_size,
        "decoder_vocab_size": tokenizers.target_vocab_size,
        "share_encoder_decoder_embeddings": shares_embeddings,
    }


ARCHITECTURES = {
    "rnnsearch": Architecture(RNNSearchConfig, _get_vocabulary_fields),
    "lstm": Architecture(LSTMConfig, _get_vocabulary_fields),
    "transformer": Architecture(MarianConfig, _get_marian_fields),
    "dtmt": Architecture(DTMTConfig, _get_vocabulary_fields),
    "evolved_transformer": Architecture(EvolvedTransformerConfig, _get_vocabulary_fields),
}


def check_overrides(config: PreTrainedConfig, overrides: dict[str, Any]) -> None:
    """Reject a field that `config` lacks, which Transformers would store and ignore, and any invalid value."""
    for name, value in overrides.items():
        _check_field_name(config, name)
        _check_field_type(name, value, getattr(config, name, 0))
        for limit, suffixes in _FIELD_SUFFIXES_BY_LIMIT.items():
            if name.endswith(suffixes) and isinstance(value, int):
                check_limit(limit, value, f"`{name}` in `config_overrides`")


def _check_field_name(config: PreTrainedConfig, name: str) -> None:
    if flag := _FLAGS_BY_TOKENIZER_FIELD.get(name):
        raise UsageError(f"The tokenizer determines `{name}`. Set it with --{flag}, not in `config_overrides`.")
    if hasattr(config, name) or name == "decoder_start_token_id":  # Every model needs a start token.
        return
    if name == "freeze_embeddings":
        raise UsageError(
            f"A {config.model_type} model cannot keep its embeddings frozen. Omit --freeze_word_vectors, or choose "
            "rnnsearch, lstm, dtmt or evolved_transformer."
        )
    field_names = sorted(config.to_dict().keys() - PreTrainedConfig().to_dict().keys())
    raise UsageError(
        f"`config_overrides` has {name!r}, which {config.model_type} lacks. It has {', '.join(field_names)}."
    )


def _check_field_type(name: str, value: Any, current_value: Any) -> None:
    allowed_types = {bool: (bool,), int: (int,), float: (float, int)}.get(type(current_value))
    if current_value is None and name.endswith("_size"):
        allowed_types = (int, type(None))
    is_float_for_zero = current_value == 0 and type(value) is float  # Some rates have the integer 0 as their default.
    if allowed_types and type(value) not in allowed_types and not is_float_for_zero:
        raise UsageError(f"`{name}` in `config_overrides` must be of type {allowed_types[0].__name__}; got {value!r}.")


def _get_special_token_ids(tokenizers: TokenizerPair) -> dict[str, int]:
    tokenizer = tokenizers.target
    token_ids = {name: getattr(tokenizer, name) for name in ("pad_token_id", "bos_token_id", "eos_token_id")}
    start_token_id = tokenizer.pad_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    return token_ids | {"decoder_start_token_id": start_token_id}


def _check_model_size(config: PreTrainedConfig) -> None:
    with torch.device("meta"):  # Parameters on the meta device take no memory.
        parameter_count = create_model(copy.deepcopy(config)).num_parameters()
    hint = "Choose smaller sizes in `config_overrides`, or a smaller `vocab_size`."
    check_limit("weights", parameter_count, "The weights of a new model", hint)
    required_bytes, usable_bytes = parameter_count * torch.float32.itemsize, _get_usable_memory()
    if required_bytes > usable_bytes:
        raise UsageError(
            f"The new model's weights take {required_bytes / 1e9:.1f} GB, and this machine has "
            f"{usable_bytes / 1e9:.1f}. {hint}"
        )


def _get_usable_memory() -> int:
    """Return the machine's memory in bytes, or the address space that remains under `ulimit -v` if that is less."""
    process, total_bytes = psutil.Process(), psutil.virtual_memory().total
    address_space_limit = process.rlimit(psutil.RLIMIT_AS)[0] if sys.platform == "linux" else -1
    if address_space_limit < 0:
        return total_bytes
    return min(total_bytes, address_space_limit - process.memory_info().vms)

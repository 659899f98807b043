"""Loads a model from a directory or the Hub. It never prompts, and reports a failure as a `UsageError`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from torch import Tensor
from transformers import AutoConfig, GenerationConfig, PreTrainedConfig, PreTrainedModel
from transformers.utils import CONFIG_NAME, GENERATION_CONFIG_NAME, find_adapter_config_file

from hf_mlo.errors import UsageError
from hf_mlo.model_wrappers.factory import load_pretrained_model
from hf_mlo.model_wrappers.weight_checks import check_complete, check_finite, check_no_unused_layers
from hf_mlo.tokenization.pair import TokenizerPair
from hf_mlo.utils.filenames import is_export
from hf_mlo.utils.manifest import verify_saved_model
from hf_mlo.utils.optional_imports import import_extra

_LOCATION_KEYWORDS = ("cache_dir", "token", "revision", "subfolder")
_MAX_REASON_LENGTH = 400
# Without this, Transformers does not find the magnitudes that PEFT saves for a DoRA adapter.
_ADAPTER_KEY_MAPPING = {r"lora_magnitude_vector.default$": "lora_magnitude_vector.default.weight"}


def load_config(name_or_path: str, **hub_kwargs: Any) -> PreTrainedConfig:
    with _wrap_loading_errors(name_or_path):
        return AutoConfig.from_pretrained(name_or_path, **_disable_prompt(hub_kwargs))


def load_model(name_or_path: str, **kwargs: Any) -> PreTrainedModel:
    """Load a complete model, or a PEFT adapter with its base model. `kwargs` are passed to `from_pretrained`.

    Missing, mis-shaped and non-finite weights are rejected, as are those that differ from a manifest in their
    directory. Tied and derived tensors may be absent.
    """
    location_kwargs = _get_location_kwargs(kwargs)
    with _wrap_loading_errors(name_or_path):
        local_files_only = kwargs.get("local_files_only", False)
        is_adapter = find_adapter_config_file(name_or_path, local_files_only=local_files_only, **location_kwargs)
        if is_adapter:
            import_extra("peft", "peft", f"Loading the adapter {name_or_path}")
        if Path(name_or_path, GENERATION_CONFIG_NAME).is_file():
            GenerationConfig.from_pretrained(name_or_path)  # Raises for a corrupt file, which the model would ignore.
        model = _load_complete_model(name_or_path, kwargs, is_adapter=bool(is_adapter))
        if is_adapter and not Path(name_or_path, CONFIG_NAME).is_file():
            # Transformers returns only the adapter's loading info. In its saved dtype, the base is only memory-mapped.
            _load_complete_model(model.name_or_path, kwargs | {"dtype": "auto"})
            verify_saved_model(Path(model.name_or_path))
    check_finite(name_or_path, chain(model.named_parameters(), _list_saved_buffers(model)))
    verify_saved_model(Path(name_or_path, location_kwargs.get("subfolder", "")))
    if is_adapter:
        with suppress(OSError):  # An adapter without a generation config uses that of its base model.
            model.generation_config = GenerationConfig.from_pretrained(name_or_path, **location_kwargs)
    return model


def check_saved_model(directory: Path) -> None:
    """Reject missing and mis-shaped weights, unless building the model would need remote code or a download."""
    try:
        is_adapter = bool(find_adapter_config_file(directory))
        _load_complete_model(str(directory), {"local_files_only": True}, is_adapter=is_adapter)
    except UsageError:
        raise
    except (OSError, ValueError, ImportError):
        return


def set_target_start_tokens(model: PreTrainedModel, tokenizers: TokenizerPair) -> None:
    """Make `model` begin each translation with the tokens that select the target language of `tokenizers`."""
    if tokenizers.forced_bos_token_id is not None:
        model.generation_config.forced_bos_token_id = tokenizers.forced_bos_token_id
    if tokenizers.decoder_start_token_id is not None:
        model.config.decoder_start_token_id = tokenizers.decoder_start_token_id
        model.generation_config.decoder_start_token_id = tokenizers.decoder_start_token_id


def _load_complete_model(name_or_path: str, kwargs: dict[str, Any], is_adapter: bool = False) -> PreTrainedModel:
    if is_adapter:
        kwargs = {"key_mapping": _ADAPTER_KEY_MAPPING} | kwargs
    # With `ignore_mismatched_sizes`, Transformers returns the mismatches instead of raising an error that omits them.
    model, info = load_pretrained_model(name_or_path, ignore_mismatched_sizes=True, **_disable_prompt(kwargs))
    check_complete(name_or_path, info["missing_keys"], info["mismatched_keys"], info["unexpected_keys"])
    if not is_adapter and "config" not in kwargs:  # A caller's config may remove layers or tie weights on purpose.
        check_no_unused_layers(name_or_path, model, info["unexpected_keys"])
        check_complete(name_or_path, _find_wrongly_tied_names(model, name_or_path, kwargs))
    return model


def _find_wrongly_tied_names(model: PreTrainedModel, name_or_path: str, kwargs: dict[str, Any]) -> list[str]:
    """Transformers ties a missing output layer of the T5 family, even if `config.json` says that it is separate."""
    if "lm_head.weight" not in getattr(model, "all_tied_weights_keys", ()):
        return []
    if model.get_output_embeddings().weight is not model.get_input_embeddings().weight:
        return []
    saved_config, _ = PreTrainedConfig.get_config_dict(
        name_or_path, local_files_only=True, **_get_location_kwargs(kwargs)
    )
    return [] if saved_config.get("tie_word_embeddings", True) else ["lm_head.weight"]


def _list_saved_buffers(model: PreTrainedModel) -> list[tuple[str, Tensor]]:
    """Exclude the buffers that the model computes itself, such as an attention mask of -inf."""
    saved_names = model.state_dict().keys()
    return [(name, buffer) for name, buffer in model.named_buffers() if name in saved_names]


def _get_location_kwargs(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {key: kwargs[key] for key in _LOCATION_KEYWORDS if kwargs.get(key)}


def _disable_prompt(kwargs: dict[str, Any]) -> dict[str, Any]:
    """Transformers asks on the terminal whether to run remote code unless `trust_remote_code` is a bool."""
    return kwargs | {"trust_remote_code": bool(kwargs.get("trust_remote_code"))}


@contextmanager
def _wrap_loading_errors(name_or_path: str) -> Iterator[None]:
    """Reject a path that cannot hold a model, and convert the block's loading errors to `UsageError`."""
    path = Path(name_or_path)
    is_local_path = path.is_absolute() or name_or_path.startswith((".", "~")) or name_or_path.count("/") > 1
    if is_local_path and not path.exists():
        raise UsageError(
            f"The model {name_or_path} does not exist. Pass the directory of a saved model, or its name on the Hub."
        )
    if is_export(path):
        raise UsageError(f"{name_or_path} is an export, which can only translate. Pass the original model.")
    try:
        yield
    except UsageError:
        raise
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        reason = " ".join(str(error).split())[:_MAX_REASON_LENGTH]
        raise UsageError(
            f"No translation model could be loaded from {name_or_path!r}. Pass the directory of a saved "
            f"encoder-decoder model, or its name on the Hub. ({reason})"
        ) from error

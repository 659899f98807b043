"""Rejects saved weights that are missing, have the wrong shape or are not finite. Every loader uses these checks."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from hf_mlo.errors import UsageError
from hf_mlo.utils.filenames import ADAPTER_WEIGHTS_FILE, MODEL_WEIGHTS, find_files

_MAX_LISTED_NAMES = 3
_ADAPTER_PREFIX = "base_model.model."
_RESTORE_HINT = "Copy or download it again, or use another checkpoint."

type ShapeMismatch = tuple[str, Sequence[int], Sequence[int]]
"""A tensor's name, its saved shape and its expected shape."""


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Return the memory-mapped tensors and the metadata of a safetensors file."""
    try:
        with safe_open(path, framework="pt") as file:
            return {name: file.get_tensor(name) for name in file.offset_keys()}, file.metadata() or {}
    except (OSError, SafetensorError) as error:
        raise UsageError(f"{path} is corrupt ({error}). {_RESTORE_HINT}") from error


def check_finite(source: str | Path, named_tensors: Iterable[tuple[str, Tensor]]) -> None:
    """Raise a `UsageError` if a tensor that was loaded from `source` contains NaN or an infinity."""
    for name, tensor in named_tensors:
        # PyTorch cannot sum 8-bit floats. A sum allocates no mask, so only a sum that overflows needs the exact test.
        is_summable = tensor.is_floating_point() and tensor.element_size() > 1
        if is_summable and not tensor.detach().sum().isfinite() and not tensor.isfinite().all():
            dtype = str(tensor.dtype).removeprefix("torch.")
            raise UsageError(f"{name} in {source} is not finite (NaN or infinite) as {dtype}. {_RESTORE_HINT}")


def check_complete(
    source: str | Path,
    missing_names: Collection[str],
    mismatches: Collection[ShapeMismatch] = (),
    unexpected_names: Collection[str] = (),
) -> None:
    """Raise a `UsageError` for missing or mis-shaped tensors. `unexpected_names` only add detail to its message."""
    hint = f"The weights are corrupt, or the config or its overrides describe another model. {_RESTORE_HINT}"
    if missing_names:
        detail = f" It has unknown tensors instead: {_format_names(unexpected_names)}." if unexpected_names else ""
        raise UsageError(
            f"{len(missing_names)} weight tensor(s) are missing from {source}: {_format_names(missing_names)}.{detail} "
            f"{hint}"
        )
    if mismatches:
        name, saved_shape, expected_shape = min(mismatches)
        raise UsageError(
            f"{len(mismatches)} weight tensor(s) in {source} have the wrong shape: {name} is {tuple(saved_shape)}, but "
            f"the model needs {tuple(expected_shape)}. {hint}"
        )


def check_no_unused_layers(source: str, model: nn.Module, unexpected_names: Collection[str]) -> None:
    """Raise a `UsageError` if `source` has more layers than its config. Other unused tensors, such as heads, pass."""
    name_patterns = {_remove_layer_indexes(name) for name, _ in model.named_parameters()}
    if unused_names := [name for name in unexpected_names if _remove_layer_indexes(name) in name_patterns]:
        raise UsageError(
            f"{source} has the weights of more layers than its config.json specifies: {_format_names(unused_names)}. "
            "Restore the config that was saved with these weights."
        )


def check_checkpoint_weights(model: nn.Module, checkpoint: Path) -> None:
    """Check the safetensors files that `Trainer` is about to copy into `model`, since it ignores missing tensors."""
    paths = find_files(checkpoint, MODEL_WEIGHTS)
    if not paths:
        return
    is_adapter = [path.name for path in paths] == [ADAPTER_WEIGHTS_FILE]
    saved_tensors = {name: tensor for path in paths for name, tensor in read_tensors(path)[0].items()}
    expected_tensors = _get_adapter_tensors(model) if is_adapter else model.state_dict()
    if is_adapter:
        saved_tensors = _remove_adapter_prefix(saved_tensors)
    # Tied tensors share an address, and are saved under only one of their names.
    saved_addresses = {tensor.data_ptr() for name, tensor in expected_tensors.items() if name in saved_tensors}
    derived_names = tuple(getattr(model, "_keys_to_ignore_on_save", None) or ())
    missing_names = [
        name
        for name, tensor in expected_tensors.items()
        if tensor.data_ptr() not in saved_addresses and not name.endswith(derived_names)
    ]
    mismatches = [
        (name, saved_tensors[name].shape, tensor.shape)
        for name, tensor in expected_tensors.items()
        if saved_tensors.get(name, tensor).shape != tensor.shape
    ]
    check_complete(checkpoint, missing_names, mismatches, saved_tensors.keys() - expected_tensors.keys())
    check_finite(checkpoint, saved_tensors.items())


def _get_adapter_tensors(model: Any) -> dict[str, Tensor]:
    """Return the tensors of the adapter that PEFT saves at the top level of a checkpoint."""
    if "default" not in getattr(model, "peft_config", ()):
        return {}
    from peft import get_peft_model_state_dict

    return _remove_adapter_prefix(get_peft_model_state_dict(model, save_embedding_layers=False))


def _remove_adapter_prefix(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(_ADAPTER_PREFIX): tensor for name, tensor in tensors.items()}


def _remove_layer_indexes(name: str) -> str:
    return re.sub(r"(?<=\.)\d+(?=\.)", "", name)


def _format_names(names: Collection[str]) -> str:
    suffix = f" and {len(names) - _MAX_LISTED_NAMES} more" if len(names) > _MAX_LISTED_NAMES else ""
    return ", ".join(sorted(names)[:_MAX_LISTED_NAMES]) + suffix

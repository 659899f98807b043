"""Flags that Transformers 5 removed, so that command lines written for version 4 keep working."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

from hf_mlo.errors import UsageError
from hf_mlo.utils.options import option
from hf_mlo.utils.unused_flags import UnusedFlagRule

_IGNORED_HELP = "Accepted and ignored."
RENAMED_FLAGS = {
    "evaluation_strategy": "eval_strategy",
    "no_cuda": "use_cpu",
    "warmup_ratio": "warmup_steps",
    "torchdynamo": "torch_compile_backend",
    "per_gpu_train_batch_size": "per_device_train_batch_size",
    "per_gpu_eval_batch_size": "per_device_eval_batch_size",
    "push_to_hub_model_id": "hub_model_id",
    "push_to_hub_token": "hub_token",
    "use_auth_token": "token",
}
# Transformers 5 still accepts these, with a `FutureWarning`. They keep their names in `RunSettings.values`, because
# existing studies have hashed those names into their directory names.
DEPRECATED_ALIASES = {
    "gradient_checkpointing": "activation_checkpointing",
    "gradient_checkpointing_kwargs": "activation_checkpointing_kwargs",
}
# Pairs of an old flag and a current flag that control the same thing.
_EQUIVALENT_FLAGS = (
    *RENAMED_FLAGS.items(),
    ("group_by_length", "train_sampling_strategy"),
    ("adafactor", "optim"),
    ("push_to_hub_organization", "hub_model_id"),
    ("per_gpu_train_batch_size", "max_tokens_per_batch"),
)


@dataclass
class OldFlags:
    evaluation_strategy: str | None = option(None, "Now eval_strategy.")
    no_cuda: bool = option(False, "Now use_cpu.")
    warmup_ratio: float | None = option(None, "The fraction of steps that warm up. Now a fraction in warmup_steps.")
    torchdynamo: str | None = option(None, "Now torch_compile_backend.")
    per_gpu_train_batch_size: int | None = option(None, "Now per_device_train_batch_size.")
    per_gpu_eval_batch_size: int | None = option(None, "Now per_device_eval_batch_size.")
    push_to_hub_model_id: str | None = option(None, "Now hub_model_id.")
    push_to_hub_organization: str | None = option(None, "Now the first part of hub_model_id.")
    push_to_hub_token: str | None = option(None, "Now hub_token.")
    use_auth_token: str | None = option(None, "Now token.")
    group_by_length: bool = option(False, "Now train_sampling_strategy group_by_length.")
    adafactor: bool = option(False, "Now optim adafactor.")
    logging_dir: str | None = option(None, "The directory for TensorBoard's event files.")
    save_safetensors: bool = option(True, _IGNORED_HELP)
    include_inputs_for_metrics: bool = option(False, _IGNORED_HELP)
    include_tokens_per_second: bool = option(False, _IGNORED_HELP)
    jit_mode_eval: bool = option(False, _IGNORED_HELP)
    use_mps_device: bool = option(False, _IGNORED_HELP)
    fp16_backend: str | None = option(None, _IGNORED_HELP)
    fp16_opt_level: str | None = option(None, _IGNORED_HELP)
    half_precision_backend: str | None = option(None, _IGNORED_HELP)
    past_index: int | None = option(None, _IGNORED_HELP)


def remove_overridden_flags(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Return `base` without the flags that `overrides` sets under their other name, so that `overrides` wins."""
    # `adafactor: false` selects no optimizer, so it does not override `optim`.
    set_names = {name for name, value in overrides.items() if value is not None and (value or name != "adafactor")}
    overridden_names = {old_name for old_name, current_name in _EQUIVALENT_FLAGS if current_name in set_names}
    overridden_names |= {current_name for old_name, current_name in _EQUIVALENT_FLAGS if old_name in set_names}
    return {name: value for name, value in base.items() if name not in overridden_names}


def convert_old_flags(values: dict[str, Any]) -> dict[str, Any]:
    """Return `values` under the current names. If both names are set, the current one wins. `logging_dir` is kept."""
    old_names = {field.name for field in fields(OldFlags)} - {"logging_dir"}
    old_values = {name: value for name, value in values.items() if name in old_names and value is not None}
    current_values = {name: value for name, value in values.items() if name not in old_names}
    converted = {RENAMED_FLAGS[name]: value for name, value in old_values.items() if name in RENAMED_FLAGS}
    if "warmup_ratio" in old_values:
        if not 0 <= old_values["warmup_ratio"] <= 1:
            raise UsageError(f"`warmup_ratio` must be between 0 and 1; got {old_values['warmup_ratio']}.")
        converted["warmup_steps"] = min(old_values["warmup_ratio"], 1 - 1e-9)  # 1 would mean one step.
        if not current_values.get("warmup_steps"):  # Version 4 read 0 as unset.
            current_values.pop("warmup_steps", None)
    if "group_by_length" in old_values:
        converted["train_sampling_strategy"] = "group_by_length" if old_values["group_by_length"] else "random"
    if old_values.get("adafactor"):
        converted["optim"] = "adafactor"
    if "push_to_hub_organization" in old_values:
        directory_name = str(values.get("output_dir", "model")).rstrip("/").rpartition("/")[2]
        model_name = converted.get("hub_model_id", directory_name)
        converted["hub_model_id"] = f"{old_values['push_to_hub_organization']}/{model_name}"
    if current_values.get("optim") == "adamw_hf":
        current_values["optim"] = "adamw_torch"
    return converted | current_values


def resolve_deprecated_aliases(values: dict[str, Any]) -> dict[str, Any]:
    """Return `values` with each of `DEPRECATED_ALIASES` under its current name, unless that name is set too."""
    resolved = dict(values)
    for alias, current_name in DEPRECATED_ALIASES.items():
        if (value := resolved.pop(alias, None)) is not None and resolved.get(current_name) is None:
            resolved[current_name] = value
    return resolved


def get_old_flag_rules(values: dict[str, Any]) -> Iterator[UnusedFlagRule]:
    """Yield the rules for old flags that are ignored, or that a current flag in `values` overrides."""
    for field in fields(OldFlags):
        yield field.metadata["help"] == _IGNORED_HELP, field.name, "Transformers 5 has no such setting"
    for old_name, current_name in RENAMED_FLAGS.items():
        yield values.get(current_name), old_name, f"--{current_name} is given too, and takes precedence"

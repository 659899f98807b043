"""The defaults of the train command that depend on other flags."""

from contextlib import suppress
from typing import Any

import torch

from hf_mlo.config.architectures import ARCHITECTURES
from hf_mlo.config.model_arguments import get_location_kwargs
from hf_mlo.config.pipeline_arguments import PipelineArguments
from hf_mlo.config.recipes import parse_mapping
from hf_mlo.data.arguments import DataArguments
from hf_mlo.errors import UsageError
from hf_mlo.text.languages import get_primary_language
from hf_mlo.tokenization.files import read_settings

ACTION_FLAGS = ("do_train", "do_eval", "do_predict")
# In a run of this format or an earlier one, a recipe's action flags, `metrics` and corpus prefixes set no defaults.
LAST_LEGACY_FORMAT = 2


def read_saved_languages(values: dict[str, Any]) -> dict[str, str]:
    """Return the languages that `values` lack, as `model_name_or_path` was saved with them."""
    missing_flags = [name for name in ("source_lang", "target_lang") if values.get(name) is None]
    if missing_flags and values.get("model_name_or_path"):
        with suppress(OSError, ValueError):
            saved = read_settings(values["model_name_or_path"], get_location_kwargs(values))
            languages = {name: getattr(saved, name) for name in missing_flags if getattr(saved, name, None)}
            source, target = (str((values | languages).get(name)) for name in ("source_lang", "target_lang"))
            # If the one given language is on the model's other side, the saved one cannot be meant.
            if len(missing_flags) == 2 or get_primary_language(source) != get_primary_language(target):
                return languages
    return {}


def list_preferred_metrics(pipeline: PipelineArguments, first_format: int) -> list[str]:
    """Return the metrics that may select the model and the length penalty by default, the preferred one first."""
    return [*pipeline.requested_metric_names, "bleu"] if first_format > LAST_LEGACY_FORMAT else ["bleu"]


def is_upstream_command(explicit_values: dict[str, Any], is_recipe: bool) -> bool:
    """Return True for a command written for Transformers' `run_translation.py`, which keeps that script's defaults."""
    has_action_flags = any(explicit_values.get(name) for name in ACTION_FLAGS)
    return has_action_flags and bool(explicit_values.get("model_name_or_path")) and not is_recipe


def apply_defaults(
    explicit_values: dict[str, Any],
    data: DataArguments,
    pipeline: PipelineArguments,
    *,
    is_recipe: bool,
    first_format: int,
) -> dict[str, Any]:
    """Return a copy of `explicit_values` with the derived defaults added.

    With an action flag, only the requested actions run, except that `do_train` does not change a recipe. Otherwise
    each action runs if it has data.
    """
    values = dict(explicit_values)
    if not any(values.get(name) for name in ACTION_FLAGS) or (is_recipe and values.get("do_train")):
        has_data = (bool(data.train_file or data.dataset_name), data.has_validation, data.has_test)
        values = dict(zip(ACTION_FLAGS, has_data, strict=True)) | values
    if not values.get("do_train"):
        values.pop("early_stopping_patience", None)  # A recipe's value would require validation during training.
    if is_upstream_command(explicit_values, is_recipe):
        _set_upstream_defaults(values)
    else:
        _set_batching_defaults(values)
        _set_checkpoint_defaults(values)
    _set_selection_defaults(values, pipeline, list_preferred_metrics(pipeline, first_format)[0])
    if values.get("do_train") and first_format > LAST_LEGACY_FORMAT:
        _set_prefix_default(values, data)
    # Without `use_cpu`, several CPU ranks would not connect, and bf16 would be rejected.
    values.setdefault("use_cpu", torch.accelerator.current_accelerator(check_available=True) is None)
    return values


def _set_upstream_defaults(values: dict[str, Any]) -> None:
    if values.get("early_stopping_patience") and "eval_strategy" not in values:
        raise UsageError(
            "--do_train with a saved model keeps the defaults of Transformers' script, which has no validation for "
            "`early_stopping_patience`. Omit --do_train, --do_eval and --do_predict, or add --eval_strategy."
        )
    values.setdefault("num_beams", 1)


def _set_batching_defaults(values: dict[str, Any]) -> None:
    # With batch normalization and batches by length, a model learns to infer the sentence length from the batch
    # statistics, which evaluation does not have.
    architecture = ARCHITECTURES.get(str(values.get("architecture")))
    overrides = parse_mapping(values.get("config_overrides"))
    uses_batch_norm = architecture is not None and architecture.uses_batch_norm(overrides)
    values.setdefault("predict_with_generate", True)
    values.setdefault("train_sampling_strategy", "random" if uses_batch_norm else "group_by_length")
    values.setdefault("per_device_eval_batch_size", 64)


def _set_checkpoint_defaults(values: dict[str, Any]) -> None:
    """Validate and save at the same steps, and load the best checkpoint at the end."""
    values.setdefault("save_total_limit", 2)
    strategies = [values[name] for name in ("eval_strategy", "save_strategy") if values.get(name) in ("steps", "epoch")]
    interval = values.get("eval_steps") or values.get("save_steps")
    strategy = next(iter(strategies), "steps" if interval else "epoch")
    values.setdefault("eval_strategy", strategy if values.get("do_eval") and values.get("do_train") else "no")
    values.setdefault("save_strategy", strategy)
    if strategy == "steps":
        values.setdefault("eval_steps", interval or values.get("logging_steps", 500))
        values.setdefault("save_steps", values["eval_steps"])
    saves_at_each_validation = values["save_strategy"] == values["eval_strategy"] and (
        strategy == "epoch" or values["save_steps"] == values["eval_steps"]
    )
    if values["eval_strategy"] != "no" and (saves_at_each_validation or values["save_strategy"] == "best"):
        values.setdefault("load_best_model_at_end", True)


def _set_prefix_default(values: dict[str, Any], data: DataArguments) -> None:
    """If each training corpus in the run's direction has its own prefix, the first is the run's prefix too."""
    prefixes = [
        spec.source_prefix
        for spec in data.get_corpus_specs("train")
        if spec.source_lang in (None, data.source_lang) and spec.target_lang in (None, data.target_lang)
    ]
    if prefixes and None not in prefixes and values.get("source_prefix") is None:
        values["source_prefix"] = prefixes[0]


def _set_selection_defaults(values: dict[str, Any], pipeline: PipelineArguments, default_metric: str) -> None:
    """Set the metric that selects the best checkpoint, and its direction."""
    if values.get("eval_strategy") == "no":
        values.pop("early_stopping_patience", None)
    selects_checkpoint = values.get("load_best_model_at_end") or values.get("early_stopping_patience")
    if values.get("predict_with_generate") and selects_checkpoint:
        values.setdefault("metric_for_best_model", default_metric)
    metric = str(values.get("metric_for_best_model")).removeprefix("eval_")
    if metric in pipeline.metric_names:
        values.setdefault("greater_is_better", not pipeline.is_lower_better(metric))

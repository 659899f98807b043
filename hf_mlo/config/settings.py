"""The settings of one run: a recipe, overridden by flags, completed with defaults, validated and frozen."""

import copy
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

from hf_mlo.config.defaults import (
    ACTION_FLAGS,
    LAST_LEGACY_FORMAT,
    apply_defaults,
    is_upstream_command,
    read_saved_languages,
)
from hf_mlo.config.flags import convert_values
from hf_mlo.config.model_arguments import ModelArguments
from hf_mlo.config.old_flags import convert_old_flags, resolve_deprecated_aliases
from hf_mlo.config.pipeline_arguments import PipelineArguments
from hf_mlo.config.recipes import merge_values
from hf_mlo.config.run_identity import RUN_FORMAT_VERSION
from hf_mlo.data.arguments import DataArguments
from hf_mlo.errors import UsageError
from hf_mlo.hub.repository import resolve_repository_name
from hf_mlo.tokenization.arguments import TokenizerArguments
from hf_mlo.training.arguments import MLOTrainingArguments
from hf_mlo.utils.format_version import check_format_version
from hf_mlo.utils.limits import check_flag_limits, check_limit
from hf_mlo.utils.user_code import CodeReference, is_code_reference

_NON_NEGATIVE_FLAGS = ("learning_rate", "num_train_epochs", "weight_decay", "adam_epsilon")


@dataclass(frozen=True)
class RunSettings:
    """The resolved settings of the train command.

    Attributes:
        training: `Trainer` writes to its arguments, so this group cannot be a frozen dataclass. Treat it as read-only:
            a trainer gets `copy_training_arguments()`, and `replace_training` derives other settings.
        values: The flags that were set, under their current names, and the defaults that were derived from them.
        explicit_flags: The names in `values` that a recipe or the command line set.
        first_format: The format version under which the run, or its study, started. Some defaults depend on it.
        uses_upstream_defaults: The command was written for Transformers' `run_translation.py`.
    """

    model: ModelArguments
    data: DataArguments
    tokenizer: TokenizerArguments
    pipeline: PipelineArguments
    training: MLOTrainingArguments
    values: Mapping[str, Any] = field(repr=False)
    explicit_flags: frozenset[str]
    first_format: int = RUN_FORMAT_VERSION
    uses_upstream_defaults: bool = False

    @property
    def output_directory(self) -> Path:
        return Path(self.training.output_dir)

    @property
    def length_limit(self) -> tuple[str, int]:
        """The name and the value of the flag that limits the length of a translation."""
        if self.training.generation_max_length:
            return "generation_max_length", self.training.generation_max_length
        if self.pipeline.val_max_target_length:
            return "val_max_target_length", self.pipeline.val_max_target_length
        return "max_target_length", self.tokenizer.max_target_length

    def copy_training_arguments(self) -> MLOTrainingArguments:
        # `dataclasses.replace` would run `__post_init__` again, which resets the distributed state.
        return copy.copy(self.training)

    def replace_training(self, **changes: Any) -> Self:
        """Return settings with other training arguments, for the few that depend on the disks or on the corpus."""
        training = self.copy_training_arguments()
        for name, value in changes.items():
            setattr(training, name, value)
        return replace(self, training=training)


def resolve_settings(
    recipe: dict[str, Any],
    flags: dict[str, Any] | None = None,
    origin: str = "the recipe",
    *,
    first_format: int | None = None,
    is_argument_file: bool = False,
) -> RunSettings:
    """Merge `flags` over `recipe`, and validate everything that can be validated without a corpus or a model.

    Args:
        origin: The name of the recipe in error messages.
        first_format: That of the run to resume, if any.
        is_argument_file: `recipe` was written for Transformers' script, so it has the meaning of a command line.
    """
    recipe_values = convert_old_flags(convert_values(recipe, origin))
    flag_values = convert_old_flags(convert_values(flags or {}, "the flags"))
    first_format = first_format or (recipe_values | flag_values).get("study_format") or RUN_FORMAT_VERSION
    check_format_version(first_format, RUN_FORMAT_VERSION, origin)
    explicit_values = merge_values(recipe_values, flag_values)
    if explicit_values.get("logging_dir"):
        os.environ["TENSORBOARD_LOGGING_DIR"] = explicit_values["logging_dir"]
    _check_ranges(explicit_values)
    explicit_values |= read_saved_languages(explicit_values)
    data = _create_group(DataArguments, explicit_values)
    pipeline = _create_group(PipelineArguments, explicit_values)
    data.get_reader_options()  # Raises if a language is missing.
    is_recipe = bool(recipe) and not is_argument_file and first_format > LAST_LEGACY_FORMAT
    values = apply_defaults(explicit_values, data, pipeline, is_recipe=is_recipe, first_format=first_format)
    _check_model_exists_for_evaluation(values, explicit_values)
    settings = RunSettings(
        training=_create_training_arguments(values),
        model=_create_group(ModelArguments, values),
        data=data,
        tokenizer=_create_group(TokenizerArguments, values),
        pipeline=pipeline,
        values=MappingProxyType(values),
        explicit_flags=frozenset(explicit_values),
        first_format=first_format,
        uses_upstream_defaults=is_upstream_command(explicit_values, is_recipe),
    )
    _check_training_flags(settings)
    _check_selection_metric(settings.training, pipeline)
    _check_lengths(settings)
    return settings


def _create_group[Group](group_class: type[Group], values: Mapping[str, Any]) -> Group:
    names = [group_field.name for group_field in fields(group_class) if group_field.init]  # type: ignore[arg-type]
    return group_class(**{name: values[name] for name in names if name in values})


def _create_training_arguments(values: dict[str, Any]) -> MLOTrainingArguments:
    try:
        args = _create_group(MLOTrainingArguments, resolve_deprecated_aliases(values))
    except (ValueError, ImportError) as error:  # Raised by Transformers' validation.
        raise UsageError(str(error)) from error
    if args.push_to_hub:
        args.hub_model_id = resolve_repository_name(args.hub_model_id, args.output_dir)
        args.hub_token = args.hub_token or values.get("token")
    return args


def _check_ranges(values: dict[str, Any]) -> None:
    check_flag_limits(values)
    for name in _NON_NEGATIVE_FLAGS:
        if not 0 <= values.get(name, 0) < math.inf:
            raise UsageError(f"`{name}` must be at least 0; got {values[name]}.")


def _check_model_exists_for_evaluation(values: dict[str, Any], explicit_values: dict[str, Any]) -> None:
    """Explain that setting one action flag, such as `--do_predict`, has turned training off."""
    action_flags = [f"--{name}" for name in ACTION_FLAGS if explicit_values.get(name)]
    if "do_train" in explicit_values:
        action_flags = ["--do_train false"]
    output_directory = Path(values.get("output_dir") or "trainer_output")
    has_model = values.get("model_name_or_path") or (output_directory / "config.json").is_file()
    if action_flags and values.get("architecture") and not (values.get("do_train") or has_model):
        raise UsageError(
            f"With {' '.join(action_flags)}, this run does not train, and {output_directory} contains no model to "
            "score. To train, omit that or pass --do_train. To score a saved model, pass --model_name_or_path."
        )


def _check_training_flags(settings: RunSettings) -> None:
    model_args, args = settings.model, settings.training
    if not any(getattr(args, name) for name in ACTION_FLAGS):
        raise UsageError("There is nothing to do. Pass --train_file, --validation_file, --test_file or --dataset_name.")
    if args.do_train and not (model_args.model_name_or_path or model_args.architecture):
        raise UsageError("Pass --model_name_or_path to fine-tune a model, or --architecture rnnsearch for a new one.")
    duration_flag = "max_steps" if args.max_steps >= 0 else "num_train_epochs"
    if args.do_train and not getattr(args, duration_flag):
        raise UsageError(
            f"`{duration_flag}` is 0, so there is nothing to train. To score a model, use --do_train false."
        )
    for name in ("adam_beta1", "adam_beta2"):
        if not 0 <= getattr(args, name) < 1:
            raise UsageError(f"`{name}` must be at least 0 and below 1; got {getattr(args, name)}.")
    if settings.pipeline.stop_after_pretraining and not args.mle_pretrain_epochs:
        raise UsageError("`stop_after_pretraining` requires `mle_pretrain_epochs` above 0.")


def _check_selection_metric(args: MLOTrainingArguments, pipeline: PipelineArguments) -> None:
    metric = args.metric_for_best_model
    if is_code_reference(metric):
        raise UsageError(
            "`metric_for_best_model` takes a bare name. Give --metric_for_best_model "
            f"{CodeReference.parse(metric).name}, with {metric} in --metrics."
        )
    available_metrics = ["loss", "gen_len", *pipeline.metric_names] if args.predict_with_generate else ["loss"]
    if metric and metric.removeprefix("eval_") not in available_metrics:
        raise UsageError(
            f"`metric_for_best_model` is {metric!r}, but validation computes only {', '.join(available_metrics)}. "
            "Add it to --metrics, with --predict_with_generate."
        )


def _check_lengths(settings: RunSettings) -> None:
    """Limit the lengths that are padded or generated to. A length that only truncates costs nothing, however large."""
    flag, max_length = settings.length_limit
    if flag == "max_target_length":
        hint = "It also limits translations, unless --val_max_target_length is set."
        check_limit("length", max_length, "`max_target_length`", hint)
    if settings.pipeline.pad_to_max_length:
        for name in ("max_source_length", "max_target_length"):
            check_limit("length", getattr(settings.tokenizer, name), f"With `pad_to_max_length`, `{name}`")

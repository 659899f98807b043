"""Describes a run's objectives and settings: when training starts, and on the model card."""

import logging
from typing import Any, override

from transformers import TrainerCallback, TrainerControl, TrainerState
from transformers.trainer_callback import CallbackHandler

from hf_mlo.losses.base import BuiltInTerm, LossTerm
from hf_mlo.losses.registry import BUILT_IN_TERMS
from hf_mlo.model_wrappers.factory import wrap_model
from hf_mlo.training.arguments import MLOTrainingArguments, get_precision_flags
from hf_mlo.training.scheduled_sampling.schedule import count_pretraining_steps

logger = logging.getLogger(__name__)

_CARD_SETTINGS = """
    num_train_epochs max_steps learning_rate mlo_learning_rate lr_scheduler_type warmup_steps optim optim_args
    weight_decay subword_dropout
    max_grad_norm per_device_train_batch_size max_tokens_per_batch gradient_accumulation_steps world_size
    gumbel_temperature gumbel_noise early_stopping_patience bf16 fp16 seed
"""
_CROSS_ENTROPY_COLUMN = "Training Cross-entropy"


def describe_objectives(
    args: MLOTrainingArguments, terms: list[LossTerm], include_second_stage: bool = True
) -> list[str]:
    """Return one phrase for each term with a nonzero weight, and one for scheduled sampling if it is enabled."""
    phrases = [term.describe("") for term in terms if term.weight and not term.second_stage_only]
    if not include_second_stage:
        return phrases
    start_note = f", after {args.mle_pretrain_epochs:g} epochs" if args.mle_pretrain_epochs else ""
    phrases += [term.describe(start_note) for term in terms if term.weight and term.second_stage_only]
    if args.scheduled_sampling != "none":
        if args.teacher_forcing_probability is not None:
            schedule = f"teacher forcing {args.teacher_forcing_probability:g}"
        else:
            schedule_type = "loss-sensitive" if args.loss_sensitive_sampling else "plain"
            schedule = f"{schedule_type} schedule, k {args.sampling_decay:g}"
        phrases.append(f"{args.scheduled_sampling}-level scheduled sampling ({schedule}{start_note})")
    return phrases


def get_training_card_fields(
    args: MLOTrainingArguments, terms: list[LossTerm], epochs_trained: float | None = None
) -> dict[str, Any]:
    """Return the `objectives` and `settings` of a `ModelCard`: of `epochs_trained` epochs, or else of the whole run."""
    return _get_card_fields(args, terms, not epochs_trained or epochs_trained > args.mle_pretrain_epochs)


def get_kept_step(args: MLOTrainingArguments, state: TrainerState) -> int:
    """Return the step of the weights that a finished run keeps."""
    loads_best_model = args.load_best_model_at_end and state.best_model_checkpoint
    return (loads_best_model and state.best_global_step) or state.global_step


def get_kept_card_fields(
    args: MLOTrainingArguments, terms: list[LossTerm], state: TrainerState, pretraining_steps: int
) -> dict[str, Any]:
    """Return the `objectives` and `settings` of the weights that a finished run keeps."""
    return _get_card_fields(args, terms, get_kept_step(args, state) > pretraining_steps)


def describe_unused_stage(
    args: MLOTrainingArguments, terms: list[LossTerm], state: TrainerState, pretraining_steps: int
) -> str | None:
    """Return a sentence if a finished run had a second stage and keeps a checkpoint that precedes it."""
    step = get_kept_step(args, state)
    if not step <= pretraining_steps < state.global_step:
        return None
    names = [term.name for term in terms if term.weight and term.second_stage_only]
    if args.scheduled_sampling != "none":
        names.append("scheduled sampling")
    consequence = f", so this model was trained without {', '.join(names)}" if names else ""
    return f"The best checkpoint on validation, of step {step}, precedes the second (MLO) stage{consequence}."


def find_current_metrics(state: TrainerState, loads_best_model: bool) -> dict[str, Any]:
    """Return the logged metrics of the model's current weights, which may not be those of the last evaluation."""
    metrics: dict[str, Any] = {}
    for index, record in enumerate(state.log_history):
        if "train_runtime" in record and loads_best_model and state.best_model_checkpoint:
            # Training ended here, and the best checkpoint was loaded.
            metrics = {}
            for previous_record in state.log_history[:index]:
                if previous_record.get("step") == state.best_global_step:
                    metrics |= previous_record
        elif record.get("step") == state.global_step:
            metrics |= record
    return metrics


class UntrainedModelWarning(TrainerCallback):
    """Warns if MLO will apply from the first step of a randomly initialized model."""

    def __init__(self, terms: list[LossTerm]) -> None:
        self._terms = terms

    @override
    def on_train_begin(
        self, args: MLOTrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        uses_mlo = any(isinstance(term, BuiltInTerm) and term.second_stage_only and term.weight for term in self._terms)
        is_untrained = not (state.global_step or wrap_model(kwargs["model"]).is_pretrained)
        if uses_mlo and is_untrained and not args.mle_pretrain_epochs:
            logger.warning(
                "MLO is enabled from the first step of an untrained model, though it is meant to refine a trained one. "
                "Set `mle_pretrain_epochs` to most of `num_train_epochs`."
            )


class ObjectivesNotice(TrainerCallback):
    """Prints the objectives, and adds to a notebook's table the column that is comparable to the validation loss."""

    def __init__(self, terms: list[LossTerm], callback_handler: CallbackHandler) -> None:
        self._terms, self._callback_handler = terms, callback_handler

    @override
    def on_train_begin(
        self, args: MLOTrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if state.is_world_process_zero:
            notice = f"Objectives: {'; '.join(describe_objectives(args, self._terms))}."
            if len([term for term in self._terms if term.weight]) > 1:
                notice += " The training loss is their sum and may be negative; the validation loss is cross-entropy."
            print(notice, flush=True)
        for callback in self._callback_handler.callbacks:
            if (tracker := getattr(callback, "training_tracker", None)) is not None:
                _add_cross_entropy_column(tracker, state)

    @override
    def on_train_end(
        self, args: MLOTrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        pretraining_steps = count_pretraining_steps(args, kwargs["train_dataloader"])
        if state.is_world_process_zero and (
            notice := describe_unused_stage(args, self._terms, state, pretraining_steps)
        ):
            print(notice, flush=True)


def _get_card_fields(args: MLOTrainingArguments, terms: list[LossTerm], has_second_stage: bool) -> dict[str, Any]:
    unused_names = _find_unused_settings(args, terms, has_second_stage)
    values = {name: getattr(args, name) for name in _CARD_SETTINGS.split() if name not in unused_names}
    values |= get_precision_flags(args)
    settings = {
        name: getattr(value, "value", value)  # Unwrap enums.
        for name, value in values.items()
        if value is not None and value is not False
    }
    return {"objectives": describe_objectives(args, terms, has_second_stage), "settings": settings}


def _find_unused_settings(args: MLOTrainingArguments, terms: list[LossTerm], has_second_stage: bool) -> set[str]:
    names = {name for term_class in BUILT_IN_TERMS for name in term_class.options}
    for term in terms:
        if isinstance(term, BuiltInTerm) and (has_second_stage or not term.second_stage_only):
            names.difference_update(term.get_active_options())
    names.add("num_train_epochs" if args.max_steps > 0 else "max_steps")
    if not args.subword_dropout:
        names.add("subword_dropout")
    if args.max_tokens_per_batch:
        names.add("per_device_train_batch_size")
    if not has_second_stage:
        names.add("mlo_learning_rate")
    return names


def _add_cross_entropy_column(tracker: Any, state: TrainerState) -> None:
    """Patch `tracker`, a `NotebookTrainingTracker`, whose module cannot be imported without IPython."""
    write_line = tracker.write_line

    def write_line_with_cross_entropy(values: dict[str, Any]) -> None:
        losses = (record["cross_entropy"] for record in reversed(state.log_history) if "cross_entropy" in record)
        write_line(values | {_CROSS_ENTROPY_COLUMN: next(losses, "No log")})

    tracker.inner_table[0].insert(2, _CROSS_ENTROPY_COLUMN)
    tracker.write_line = write_line_with_cross_entropy

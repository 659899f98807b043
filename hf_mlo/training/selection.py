"""Which checkpoint is the best, and which evaluations count towards early stopping."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from transformers import EarlyStoppingCallback, TrainerCallback, TrainerControl, TrainerState

from hf_mlo.training.arguments import METRIC_DRIVEN_SCHEDULES, MLOTrainingArguments
from hf_mlo.training.patching import patch_attributes

_BLEU_KEYS = ("eval_bleu", "eval_sacrebleu")


def get_metric_key(args: MLOTrainingArguments) -> str:
    """Return the key of `metric_for_best_model` in the metrics of an evaluation."""
    return f"eval_{str(args.metric_for_best_model).removeprefix('eval_')}"


def run_validation(
    evaluate: Callable[[], dict[str, float]],
    args: MLOTrainingArguments,
    state: TrainerState,
    callbacks: list[TrainerCallback],
    pretraining_steps: int,
) -> dict[str, float]:
    """Return `evaluate()`, and prepare `args` and `state` for `Trainer` to determine whether the result is the best.

    Each `EarlyStoppingCallback` ignores pretraining: both its evaluations and its best score.
    """
    with ExitStack() as exit_stack:
        for callback in callbacks:
            if pretraining_steps and isinstance(callback, EarlyStoppingCallback):
                on_evaluate = partial(_evaluate_in_last_stage, callback.on_evaluate, pretraining_steps)
                exit_stack.enter_context(patch_attributes(callback, on_evaluate=on_evaluate))
        metrics = evaluate()
    is_best_from_pretraining = 0 < (state.best_global_step or 0) <= pretraining_steps < state.global_step
    if state.best_metric is None:
        _select_bleu_by_default(args, state, metrics)
    elif is_best_from_pretraining and metrics.get(get_metric_key(args)) == state.best_metric:
        state.best_metric = None  # The second stage wins a tie, whereas `Trainer` would keep the earlier checkpoint.
    return metrics


def restore_default_metric(args: MLOTrainingArguments, state: TrainerState) -> None:
    """Continue with the default metric of the resumed `state`."""
    for record in state.log_history:
        if record.get("step") == state.best_global_step:
            _select_bleu_by_default(args, state, record)


def has_training_ended(state: TrainerState, callbacks: list[TrainerCallback]) -> bool:
    """Return True for a resumed run that had reached its last step, or had stopped early."""
    has_stopped_early = any(
        callback.early_stopping_patience_counter >= max(1, callback.early_stopping_patience)
        for callback in callbacks
        if isinstance(callback, EarlyStoppingCallback)
    )
    return state.global_step >= state.max_steps or (state.global_step > 0 and has_stopped_early)


def _select_bleu_by_default(args: MLOTrainingArguments, state: TrainerState, metrics: Mapping[str, Any]) -> None:
    """Make the BLEU in `metrics` the default `metric_for_best_model`, unless `state.best_metric` is of another metric.

    A metric-driven scheduler keeps the loss, since it minimizes the same metric.
    """
    key = next((key for key in metrics if key.lower() in _BLEU_KEYS), None)
    if key and state.best_metric in (None, metrics[key]) and args.lr_scheduler_type not in METRIC_DRIVEN_SCHEDULES:
        args.set_default_metric(key.removeprefix("eval_"))


def _evaluate_in_last_stage(
    on_evaluate: Callable[..., TrainerControl | None],
    pretraining_steps: int,
    args: MLOTrainingArguments,
    state: TrainerState,
    control: TrainerControl,
    **kwargs: Any,
) -> TrainerControl | None:
    if state.global_step <= pretraining_steps:
        return None
    if state.best_metric is not None:
        key, sign = get_metric_key(args), 1 if args.greater_is_better else -1
        scores = [
            record[key]
            for record in state.log_history
            # A score that is NaN, or better than `best_metric` because it is of a previous validation set, is omitted.
            if key in record
            and pretraining_steps < record["step"] < state.global_step
            and sign * record[key] <= sign * state.best_metric
        ]
        state = replace(state, best_metric=max(scores, key=lambda score: sign * score, default=None))
    return on_evaluate(args, state, control, **kwargs)

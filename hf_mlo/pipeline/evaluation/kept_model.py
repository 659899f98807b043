"""Compares the weights that a run keeps with its starting model and with its second stage."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, override

from transformers import TrainerCallback, TrainerControl, TrainerState

from hf_mlo.pipeline.evaluation.evaluation_set import METRIC_TITLES, EvaluationSet
from hf_mlo.pipeline.evaluation.scoring import score_validation_sets
from hf_mlo.training.arguments import MLOTrainingArguments
from hf_mlo.training.scheduled_sampling.schedule import count_pretraining_steps
from hf_mlo.training.selection import get_metric_key
from hf_mlo.training.summary import describe_unused_stage, get_kept_card_fields, get_kept_step
from hf_mlo.training.trainer import MLOTrainer
from hf_mlo.utils.filenames import STATE_FILE

logger = logging.getLogger(__name__)

# The key of the starting model's `metric_for_best_model`, in the log entry of step 0.
STARTING_SCORE_KEY = "starting_score"


class StartingScoreCallback(TrainerCallback):
    """Validates the model before the first step. The score is saved in `log_history`, so a resumed run has it too."""

    def __init__(self, trainer: MLOTrainer, sets: Sequence[EvaluationSet]) -> None:
        self._trainer, self._sets = trainer, sets

    @override
    def on_train_begin(
        self, args: MLOTrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if state.global_step or not (self._sets and args.metric_for_best_model) or args.eval_strategy == "no":
            return
        logger.info("Validating the starting model. --score_before false skips this.")
        metrics = score_validation_sets(self._trainer, sets=self._sets, **vars(self._trainer.searches.validation))
        score = metrics[get_metric_key(args)]
        state.log_history.append({STARTING_SCORE_KEY: score, "epoch": 0, "step": 0})
        logger.info(f"Validation, before training: {_format_score(args, score)}.")


@dataclass(frozen=True)
class KeptModel:
    """The weights in `output_dir`.

    Attributes:
        card_fields: The `objectives` and `settings` that they were trained with.
        notes: Sentences for the summary and the card, if part of the training brought no improvement.
    """

    card_fields: dict[str, Any]
    notes: list[str]


def describe_kept_model(trainer: MLOTrainer) -> KeptModel:
    """Read the saved state, since a finished run has not trained in this process."""
    args, path = trainer.args, Path(trainer.args.output_dir, STATE_FILE)
    if not (args.do_train and args.should_save and path.is_file()):
        return KeptModel({}, [])
    state = TrainerState.load_from_json(str(path))
    pretraining_steps = count_pretraining_steps(args, trainer.get_train_dataloader()) if args.mle_pretrain_epochs else 0
    notes = describe_unused_stage(args, trainer.terms, state, pretraining_steps), _compare_with_start(args, state)
    return KeptModel(get_kept_card_fields(args, trainer.terms, state, pretraining_steps), list(filter(None, notes)))


def _compare_with_start(args: MLOTrainingArguments, state: TrainerState) -> str | None:
    before, after = (
        _find_score(state, 0, STARTING_SCORE_KEY),
        _find_score(state, get_kept_step(args, state), get_metric_key(args)),
    )
    if before is None or after is None or (before <= after if args.greater_is_better else before >= after):
        return None
    return (
        f"The starting model was better on validation: {_format_score(args, before)}, against "
        f"{_format_score(args, after)} for this one."
    )


def _find_score(state: TrainerState, step: int, key: str) -> float | None:
    return next((record[key] for record in state.log_history if record.get("step") == step and key in record), None)


def _format_score(args: MLOTrainingArguments, score: float) -> str:
    name = get_metric_key(args).removeprefix("eval_")
    return f"{METRIC_TITLES.get(name, name)} {score:.{2 if name in METRIC_TITLES else 4}f}"

"""The callbacks that reconcile the state in a checkpoint with the command that resumes from it."""

import logging
from pathlib import Path
from typing import Any, override

from transformers import TrainerCallback, TrainerControl, TrainerState

from hf_mlo.pipeline.evaluation.kept_model import STARTING_SCORE_KEY
from hf_mlo.pipeline.run_state.run_record import RunRecord
from hf_mlo.training.arguments import MLOTrainingArguments
from hf_mlo.training.checkpoints import get_checkpoint_step, is_complete, list_complete_checkpoints
from hf_mlo.training.scheduled_sampling.schedule import count_pretraining_steps
from hf_mlo.training.selection import get_metric_key
from hf_mlo.training.stages import LearningRateResetCallback

logger = logging.getLogger(__name__)


def create_resume_callbacks(
    checkpoint: Path | None, record: RunRecord, selects_across_stages: bool
) -> list[TrainerCallback]:
    """Return the callbacks for the run `record` to resume from `checkpoint`; none if that has no record."""
    if checkpoint is None or (previous := RunRecord.read(checkpoint)) is None:
        return []
    callbacks = [BestCheckpointCallback(previous.has_comparable_scores(record), selects_across_stages)]
    if any(previous.settings[name] != record.settings[name] for name in ("learning_rate", "mlo_learning_rate")):
        callbacks.append(LearningRateResetCallback())
    return callbacks


class BestCheckpointCallback(TrainerCallback):
    """Updates the best checkpoint in a resumed state, which may have moved, be corrupt, or have another metric."""

    def __init__(self, has_comparable_scores: bool, selects_across_stages: bool) -> None:
        self._has_comparable_scores, self._selects_across_stages = has_comparable_scores, selects_across_stages

    @override
    def on_train_begin(
        self, args: MLOTrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if not self._has_comparable_scores:
            state.best_metric = state.best_global_step = state.best_model_checkpoint = None
            state.log_history = [entry for entry in state.log_history if STARTING_SCORE_KEY not in entry]
            return
        best_step, recorded_path = state.best_global_step, state.best_model_checkpoint
        if not (best_step and args.load_best_model_at_end):
            return
        paths = list_complete_checkpoints(Path(args.output_dir), with_optimizer=False)
        checkpoints = {get_checkpoint_step(path): path for path in paths}
        if best_step in checkpoints:
            state.best_model_checkpoint = str(checkpoints[best_step])
        elif not (recorded_path and is_complete(Path(recorded_path), with_optimizer=False)):
            logger.warning(f"checkpoint-{best_step} was the best and is lost, so the best of the others is selected.")
            pretraining_steps = count_pretraining_steps(args, kwargs["train_dataloader"])
            if best_step > pretraining_steps and not self._selects_across_stages:
                checkpoints = {step: path for step, path in checkpoints.items() if step > pretraining_steps}
            _select_best_checkpoint(checkpoints, args, state)


def _select_best_checkpoint(checkpoints: dict[int, Path], args: MLOTrainingArguments, state: TrainerState) -> None:
    key = get_metric_key(args)
    scores = {entry["step"]: entry[key] for entry in state.log_history if key in entry and entry["step"] in checkpoints}
    select = max if args.greater_is_better else min
    best_step = select(scores, key=scores.__getitem__, default=None)
    state.best_metric, state.best_global_step = scores.get(best_step), best_step
    state.best_model_checkpoint = best_step and str(checkpoints[best_step])

"""The loss and the speed of a run over all its commands. `Trainer` reports only those since the last resume."""

import json
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, override

from transformers import TrainerControl, TrainerState

from hf_mlo.pipeline.run_state.run_record import RunRecord
from hf_mlo.training.arguments import MLOTrainingArguments
from hf_mlo.training.run_options import ModelSaveCallback
from hf_mlo.training.term_log import TermLog
from hf_mlo.utils.filenames import STATE_FILE

# The key of the training time so far, in the log entry of each validation.
TRAIN_SECONDS_KEY = "train_seconds"


class CumulativeMetricsCallback(ModelSaveCallback):
    """Saves `record` with every model, with the totals up to then, so that steps that are repeated count once."""

    def __init__(self, record: RunRecord, term_log: TermLog, checkpoint: Path | None) -> None:
        self._record, self._term_log = record, term_log
        self._previous_totals = _read_totals(checkpoint) if checkpoint else {}
        self._start_time, self._is_training = time.monotonic(), False

    @override
    def on_train_begin(
        self, args: MLOTrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._start_time, self._is_training = time.monotonic(), True

    @override
    def on_evaluate(
        self, args: MLOTrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if self._is_training:
            state.log_history[-1][TRAIN_SECONDS_KEY] = round(self._compute_totals()["seconds"], 1)

    @override
    def on_train_end(
        self, args: MLOTrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._is_training = False

    @override
    def on_model_save(self, directory: Path) -> None:
        replace(self._record, totals=self._compute_totals()).save_pretrained(directory)

    def compute_metrics(self, state: TrainerState, pair_count: int) -> dict[str, float]:
        """Return the `train_*` metrics of the entire run. `pair_count` is the number of pairs in an epoch."""
        totals = self._compute_totals()
        steps_per_second = totals["timed_steps"] / totals["seconds"]
        return {
            "train_loss": totals["loss"] / max(totals["steps"], 1),
            "train_runtime": round(totals["seconds"], 4),
            "train_steps_per_second": round(steps_per_second, 3),
            "train_samples_per_second": round(steps_per_second * state.epoch * pair_count / state.global_step, 3),
            "train_target_tokens_per_second": round(totals["tokens"] / totals["seconds"], 1),
        }

    def _compute_totals(self) -> dict[str, float]:
        steps, loss, tokens = self._term_log.get_totals()
        seconds = time.monotonic() - self._start_time
        totals = {"steps": steps, "loss": loss, "timed_steps": steps, "seconds": seconds, "tokens": tokens}
        return {name: value + self._previous_totals.get(name, 0) for name, value in totals.items()}


def _read_totals(checkpoint: Path) -> dict[str, float]:
    if (record := RunRecord.read(checkpoint)) and record.totals:
        return record.totals
    # A checkpoint of format 1, or of another program, has no time, and only the mean losses that it logged.
    steps, loss = 0, 0.0
    for entry in json.loads((checkpoint / STATE_FILE).read_text(encoding="utf-8"))["log_history"]:
        if "loss" in entry:
            loss += entry["loss"] * (entry["step"] - steps)
            steps = entry["step"]
    return {"steps": steps, "loss": loss}

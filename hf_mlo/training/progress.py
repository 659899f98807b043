"""The train command's progress bar, which prints each log record on one line."""

import re
from typing import Any, override

from tqdm import tqdm
from transformers import ProgressCallback, TrainerControl, TrainerState, TrainingArguments

_ABBREVIATIONS = {"teacher_forcing_probability": "teacher_forcing", "learning_rate": "lr"}
_HIDDEN_KEYS = re.compile(r"epoch|total_flos|grad_norm|(train|eval|predict)_.*(runtime|_per_second|_time)")


class CompactProgressCallback(ProgressCallback):
    @override
    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self.current_step = state.global_step
        if state.is_world_process_zero:
            self.training_bar = tqdm(
                total=state.max_steps,
                initial=state.global_step,
                unit="step",
                dynamic_ncols=True,
                mininterval=1,
                disable=args.disable_tqdm,
            )

    @override
    def on_prediction_step(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if not args.disable_tqdm:
            super().on_prediction_step(args, state, control, **kwargs)

    @override
    def on_log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        logs = kwargs["logs"]
        if state.is_world_process_zero and "train_runtime" not in logs and self.training_bar is not None:
            entries = (
                f"{_ABBREVIATIONS.get(name, name)} {value:.4g}"
                for name, value in logs.items()
                if not _HIDDEN_KEYS.fullmatch(name)
            )
            tqdm.write(f"epoch {state.epoch or 0:.2f}  " + "  ".join(entries))

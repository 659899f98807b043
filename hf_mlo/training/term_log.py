"""Sums each loss term over accumulation steps and ranks for the log, and detects a term that is not finite."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, override

import numpy as np
import torch
from torch import Tensor
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from hf_mlo.errors import DivergenceError


class TrainingTotals(NamedTuple):
    """Sums over all optimizer steps of one trainer. `loss_sum` adds up each step's loss per target token."""

    step_count: float
    loss_sum: float
    token_count: float


class TermLog(TrainerCallback):
    """Keeps all sums on the device. Only `pop_means`, `get_totals` and `check_finite` synchronize with it.

    Args:
        report_step: Called with the result of `end_step` before each optimizer step.
    """

    def __init__(
        self, sum_over_ranks: Callable[[Tensor], Tensor], report_step: Callable[[dict[str, Tensor]], None]
    ) -> None:
        self._sum_over_ranks, self._report_step = sum_over_ranks, report_step
        self._step_sums: dict[str, Tensor] = {}
        # These two are keyed by the names of a step's terms, which change between stages.
        self._sums_since_log: dict[tuple[str, ...], Tensor] = {}
        self._first_non_finite_steps: dict[tuple[str, ...], Tensor] = {}
        self._host_totals = np.zeros(len(TrainingTotals._fields))
        self._device_totals: Tensor | None = None

    @override
    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._step_sums, self._sums_since_log, self._first_non_finite_steps = {}, {}, {}
        # A resumed `Trainer` would keep the checkpoint's interval, which may be that of a shared pretraining stage.
        interval = args.logging_steps
        state.logging_steps = interval if interval >= 1 else math.ceil(interval * state.max_steps)

    @override
    def on_pre_optimizer_step(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if self._step_sums:
            self._report_step(self.end_step(state.global_step + 1))

    def add_batch(self, sums: dict[str, Tensor], token_count: int) -> None:
        for name, value in sums.items():
            self._step_sums[name] = self._step_sums.get(name, 0) + value.detach()
        self._step_sums["tokens"] = self._step_sums.get("tokens", torch.zeros_like(value)) + token_count

    def end_step(self, step: int) -> dict[str, Tensor]:
        """Return the sums of this optimizer step over all ranks, including `tokens`. Every rank must call this."""
        names = tuple(self._step_sums)
        sums = self._sum_over_ranks(torch.stack(list(self._step_sums.values())))
        self._step_sums = {}
        self._sums_since_log[names] = self._sums_since_log.get(names, 0) + sums
        first_steps = self._first_non_finite_steps.get(names, torch.zeros_like(sums, dtype=torch.long))
        self._first_non_finite_steps[names] = first_steps.masked_fill((first_steps == 0) & ~sums.isfinite(), step)
        if sums.is_cpu:  # The check is free, since there is no device to synchronize with.
            self.check_finite()
        sums_by_name = dict(zip(names, sums, strict=True))
        token_count = sums_by_name["tokens"]
        mean_loss = sums_by_name["loss"] / token_count.clamp(min=1)
        step_totals = torch.stack([torch.ones_like(token_count), mean_loss, token_count])
        self._device_totals = step_totals if self._device_totals is None else self._device_totals + step_totals
        return sums_by_name

    def get_totals(self) -> TrainingTotals:
        if self._device_totals is not None:
            self._host_totals = self._host_totals + self._device_totals.tolist()
            self._device_totals = None
        return TrainingTotals(*self._host_totals.tolist())

    def pop_means(self) -> dict[str, float]:
        """Return each term's mean per target token since the last call."""
        sums_and_counts: dict[str, np.ndarray] = {}
        for names, sums in self._sums_since_log.items():
            values = dict(zip(names, sums.tolist(), strict=True))
            for name in names:
                sums_and_counts[name] = sums_and_counts.get(name, 0) + np.array([values[name], values["tokens"]])
        self._sums_since_log = {}
        return {
            name: float(total / max(token_count, 1))
            for name, (total, token_count) in sums_and_counts.items()
            if name not in {"tokens", "loss"}
        }

    def check_finite(self) -> None:
        """Raise a `DivergenceError` that names the first step at which a sum was not finite, and its terms."""
        for names, steps in self._first_non_finite_steps.items():
            steps_by_name = {name: int(step) for name, step in zip(names, steps.cpu().numpy(), strict=True) if step}
            if steps_by_name:
                first_step = min(steps_by_name.values())
                term_names = [name for name, step in steps_by_name.items() if step == first_step and name != "loss"]
                raise DivergenceError(
                    f"The loss is not finite at step {first_step}: {', '.join(term_names) or 'the weighted total'}. "
                    "Training has stopped, and earlier checkpoints are unchanged. Try a lower learning rate or term "
                    "weight, or bf16 instead of fp16.",
                    first_step,
                )

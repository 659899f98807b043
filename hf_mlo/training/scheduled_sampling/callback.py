"""The callback that sets how often the decoder reads the reference token."""

import logging
from typing import Any, override

from torch import Tensor
from transformers import TrainerCallback, TrainerControl, TrainerState
from transformers.trainer_callback import ExportableState

from hf_mlo.errors import UsageError
from hf_mlo.training.arguments import MLOTrainingArguments
from hf_mlo.training.scheduled_sampling.schedule import (
    compute_teacher_forcing_probability,
    count_pretraining_steps,
    count_steps_per_epoch,
)

logger = logging.getLogger(__name__)

_WARNING_PROBABILITY = 0.25


class ScheduledSamplingCallback(TrainerCallback, ExportableState):
    """Updates `teacher_forcing_probability`, the probability that `MLOTrainer` feeds the decoder a reference token.

    The trainer adds this callback when `scheduled_sampling` is `word` or `sentence`. If you pass it yourself and
    `scheduled_sampling` is `none`, it enables word-level sampling. In both cases it reads these `MLOTrainingArguments`:
    `sampling_decay`, `loss_sensitive_sampling`, `teacher_forcing_probability` and `sampling_period_steps`.
    Override `probability_for` to define your own schedule.
    """

    def __init__(self) -> None:
        self.teacher_forcing_probability = 1.0
        # Checkpoints store these three by name.
        self.loss_sum: Tensor | float = 0.0
        self.token_count: Tensor | float = 0.0
        self.previous_loss: float | None = None
        self._pretraining_steps, self._period_steps = 0, 1
        self._has_warned = False

    def probability_for(self, args: MLOTrainingArguments, periods: int, loss: float | None) -> float:
        """Return the probability after `periods` complete periods of sampling. `loss` is the last period's, if any."""
        if args.teacher_forcing_probability is not None:
            return args.teacher_forcing_probability
        return compute_teacher_forcing_probability(
            periods, args.sampling_decay, loss if args.loss_sensitive_sampling else None
        )

    def record_loss(self, cross_entropy: Tensor, token_count: Tensor) -> None:
        """Add one step's unsmoothed cross-entropy and its target token count, both summed over all ranks."""
        # The sums stay on the device until the period ends.
        self.loss_sum = self.loss_sum + cross_entropy
        self.token_count = self.token_count + token_count

    @override
    def on_train_begin(
        self, args: MLOTrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if not hasattr(args, "sampling_decay"):
            raise UsageError("`ScheduledSamplingCallback` requires `MLOTrainer` and `MLOTrainingArguments`.")
        dataloader = kwargs["train_dataloader"]
        self._pretraining_steps = count_pretraining_steps(args, dataloader)
        self._period_steps = args.sampling_period_steps or count_steps_per_epoch(args, dataloader) or state.max_steps
        if state.global_step == 0:
            self.loss_sum, self.token_count, self.previous_loss = 0.0, 0.0, None

    @override
    def on_step_begin(
        self, args: MLOTrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        periods = (state.global_step - self._pretraining_steps) // self._period_steps
        probability = 1.0 if periods < 0 else self.probability_for(args, periods, self.previous_loss)
        self.teacher_forcing_probability = probability
        if probability < _WARNING_PROBABILITY and args.teacher_forcing_probability is None and not self._has_warned:
            self._has_warned = True
            logger.warning(
                f"The teacher-forcing probability has fallen to {probability:.2f}, so the decoder mostly reads its "
                "own output. To keep it higher, raise `sampling_decay`, disable `loss_sensitive_sampling`, or set "
                "`teacher_forcing_probability`."
            )

    @override
    def on_step_end(
        self, args: MLOTrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        # Periods also extend back into pretraining, so that the first period of sampling has a previous loss.
        if (state.global_step - self._pretraining_steps) % self._period_steps == 0:
            token_count = float(self.token_count)
            self.previous_loss = float(self.loss_sum) / token_count if token_count else None
            self.loss_sum = self.token_count = 0.0

    @override
    def state(self) -> dict[str, Any]:
        sums = {"loss_sum": float(self.loss_sum), "token_count": float(self.token_count)}
        return {"args": {}, "attributes": sums | {"previous_loss": self.previous_loss}}


def find_sampling_callback(callbacks: list[TrainerCallback]) -> ScheduledSamplingCallback | None:
    """Return the last `ScheduledSamplingCallback` in `callbacks`. Do not cache it: resuming can replace it."""
    return next((callback for callback in reversed(callbacks) if isinstance(callback, ScheduledSamplingCallback)), None)

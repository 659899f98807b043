"""What changes when pretraining ends: the active terms, the learning rate and, in a study, the best model."""

import logging
from collections.abc import Callable
from typing import Any, override

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler
from transformers import TrainerCallback, TrainerControl, TrainerState, get_scheduler

from hf_mlo.errors import UsageError
from hf_mlo.losses.base import LossTerm
from hf_mlo.training.arguments import METRIC_DRIVEN_SCHEDULES, MLOTrainingArguments
from hf_mlo.training.scheduled_sampling.schedule import count_pretraining_steps

logger = logging.getLogger(__name__)


class StageCallback(TrainerCallback):
    """Switches from pretraining to the second stage.

    The switch does not depend on the weights of the terms, so a cross-entropy control has the same two stages.

    Args:
        selects_across_stages: If False, only a checkpoint of the second stage can be the best.

    Attributes:
        pretraining_steps: None until the trainer has created its training data loader.
    """

    def __init__(self, selects_across_stages: bool) -> None:
        self._selects_across_stages = selects_across_stages
        self.pretraining_steps: int | None = None

    def get_active_terms(
        self, terms: list[LossTerm], args: MLOTrainingArguments, state: TrainerState
    ) -> list[LossTerm]:
        """Return the terms that have a nonzero weight and belong to the current stage."""
        is_second_stage = not args.mle_pretrain_epochs or (
            self.pretraining_steps is not None and state.global_step >= self.pretraining_steps
        )
        return [term for term in terms if term.weight and (is_second_stage or not term.second_stage_only)]

    def create_scheduler(
        self, args: MLOTrainingArguments, optimizer: Optimizer, total_steps: int
    ) -> LRScheduler | None:
        """Apply `lr_scheduler_type` to each stage in turn, with warmup only once. Return None if a metric drives it."""
        pretraining_steps = self.pretraining_steps or 0
        second_rate = args.mlo_learning_rate or args.learning_rate
        if not args.learning_rate > 0:
            raise UsageError(f"`mlo_learning_rate` needs a positive `learning_rate`; got {args.learning_rate}.")
        if args.lr_scheduler_type in METRIC_DRIVEN_SCHEDULES:
            if not pretraining_steps:
                raise UsageError(
                    "`mlo_learning_rate` needs `mle_pretrain_epochs` under a metric-driven `lr_scheduler_type`. "
                    "Set only `learning_rate`."
                )
            return None
        first_schedule = _create_schedule(args, args.learning_rate, pretraining_steps, with_warmup=True)
        second_steps = total_steps - pretraining_steps
        second_schedule = _create_schedule(args, second_rate, second_steps, with_warmup=not pretraining_steps)
        rate_ratio = second_rate / args.learning_rate

        def compute_rate_factor(step: int) -> float:
            if step < pretraining_steps:
                return first_schedule(step)
            return rate_ratio * second_schedule(step - pretraining_steps)

        return LambdaLR(optimizer, compute_rate_factor)

    @override
    def on_train_begin(
        self, args: MLOTrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if (self.pretraining_steps or 0) >= state.max_steps:
            logger.warning(
                f"Pretraining takes {self.pretraining_steps} steps and the run has {state.max_steps}, so MLO and "
                "sampling will never start. `num_train_epochs` and `max_steps` include `mle_pretrain_epochs`."
            )

    @override
    def on_step_begin(
        self, args: MLOTrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if not self.pretraining_steps or state.global_step != self.pretraining_steps:
            return
        if not self._selects_across_stages:
            state.best_metric = state.best_global_step = state.best_model_checkpoint = None
        if args.mlo_learning_rate is None:
            return
        # The rate of this step was set during the previous one, possibly by a run with another `mlo_learning_rate`.
        groups, scheduler = kwargs["optimizer"].param_groups, kwargs["lr_scheduler"]
        for group in groups:
            group["lr"] = args.mlo_learning_rate * group.get("initial_lr", args.learning_rate) / args.learning_rate
        if isinstance(scheduler, LambdaLR):  # It does not count the steps that the fp16 gradient scaler skipped.
            scheduler.last_epoch = state.global_step
            scheduler._last_lr = [group["lr"] for group in groups]
        if args.lr_scheduler_type in METRIC_DRIVEN_SCHEDULES and hasattr(scheduler, "mode_worse"):
            scheduler.best, scheduler.num_bad_epochs = scheduler.mode_worse, 0


class LearningRateResetCallback(TrainerCallback):
    """Applies the learning rates in `args` to a resumed run, whose optimizer and scheduler restore the old ones."""

    @override
    def on_train_begin(
        self, args: MLOTrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        groups, scheduler = kwargs["optimizer"].param_groups, kwargs["lr_scheduler"]
        if isinstance(scheduler, LambdaLR):
            scheduler.base_lrs = [args.learning_rate] * len(groups)
            learning_rate = args.learning_rate * scheduler.lr_lambdas[0](scheduler.last_epoch)
            scheduler._last_lr = [learning_rate] * len(groups)  # The log reads this.
        elif state.global_step >= count_pretraining_steps(args, kwargs["train_dataloader"]):
            learning_rate = args.mlo_learning_rate or args.learning_rate
        else:
            learning_rate = args.learning_rate
        for group in groups:
            group.update(initial_lr=args.learning_rate, lr=learning_rate)


def _create_schedule(
    args: MLOTrainingArguments, learning_rate: float, step_count: int, with_warmup: bool
) -> Callable[[int], float]:
    """Return the function from a stage's step to the factor of `learning_rate`."""
    step_count = max(1, step_count)
    dummy_optimizer = torch.optim.SGD([torch.zeros(1)], lr=learning_rate)
    warmup_steps = args.get_warmup_steps(step_count) if with_warmup else 0
    scheduler = get_scheduler(
        args.lr_scheduler_type, dummy_optimizer, warmup_steps, step_count, args.lr_scheduler_kwargs
    )
    return scheduler.lr_lambdas[0]

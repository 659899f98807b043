"""When sampling starts, and the probability of feeding the decoder the reference token."""

import math

from torch.utils.data import DataLoader
from transformers import TrainingArguments
from transformers.trainer_utils import has_length

from hf_mlo.errors import UsageError


def compute_teacher_forcing_probability(periods: int, decay: float, loss: float | None = None) -> float:
    """Return `k / (k + exp(e / k)) * tanh(L)`, the MLO paper's Eq. 18. Without `loss`, only the inverse sigmoid.

    Args:
        periods: e, the number of periods (epochs, by default) completed since sampling began.
        decay: k. The inverse sigmoid reaches one half after `k ln k` periods.
        loss: L, the previous period's unsmoothed cross-entropy per token.
    """
    odds = decay * math.exp(-periods / decay)  # The same fraction, in a form that cannot overflow.
    return odds / (odds + 1) * (1.0 if loss is None else math.tanh(loss))


def count_steps_per_epoch(args: TrainingArguments, dataloader: DataLoader) -> int | None:
    """Return the number of optimizer steps in an epoch, or None for a stream of unknown length."""
    return max(1, math.ceil(len(dataloader) / args.gradient_accumulation_steps)) if has_length(dataloader) else None


def count_pretraining_steps(args: TrainingArguments, dataloader: DataLoader) -> int:
    """Return the number of optimizer steps before MLO and sampling start."""
    epochs, steps_per_epoch = getattr(args, "mle_pretrain_epochs", 0), count_steps_per_epoch(args, dataloader)
    if epochs and steps_per_epoch is None:
        raise UsageError(
            "`mle_pretrain_epochs` needs a training set of known length. With a stream, pretrain in a separate run."
        )
    return math.ceil(epochs * (steps_per_epoch or 0))

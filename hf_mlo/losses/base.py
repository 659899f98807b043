"""The base classes of all loss terms, built-in or a user's, and the functions that add terms up."""

from collections.abc import Sequence
from typing import Any, Protocol

from torch import Tensor, nn
from transformers import PreTrainedModel

from hf_mlo.errors import UsageError
from hf_mlo.losses.batch import StatisticsBatch, TermBatch
from hf_mlo.model_wrappers.base import ModelSizes
from hf_mlo.utils.filenames import TERM_FILE


class LossTerm(nn.Module):
    """One term of the loss. Define `name` and `forward`, and pass an instance to `MLOTrainer` in `loss_terms`.

    The trainer sums the term's losses, multiplies the sum by `weight`, and divides it by the number of target tokens in
    the optimizer step. It trains the term's parameters, and saves them and the term's buffers beside the model.

    Attributes:
        name: Identifies the term in the logs, the plots and the model card.
        weight: Read at every step. At 0 the term is not computed.
        second_stage_only: If True, the term is inactive during the first `mle_pretrain_epochs`.
        baseline: If True, the term stays active in a study's control.
        required_statistics: The optional fields of `TokenStatistics` that the term reads from `batch.statistics`.
    """

    name: str
    weight: float = 1.0
    second_stage_only: bool = False
    baseline: bool = False
    required_statistics: tuple[str, ...] = ()

    def __init__(self, weight: float | None = None) -> None:
        super().__init__()
        if weight is not None:
            self.weight = weight

    def build(self, model: PreTrainedModel, sizes: ModelSizes) -> None:
        """Create the parameters whose size depends on the model. Random numbers come from the run's seed."""

    def forward(self, batch: TermBatch) -> Tensor:
        """Return `(batch,)` losses: one for each sentence, summed over its tokens and not averaged."""
        raise NotImplementedError

    def describe(self, start_note: str = "") -> str:
        """Return a phrase for the model card. For a term that starts late, `start_note` is like ", after 8 epochs"."""
        return f"{self.name} (weight {self.weight:g}{start_note})"

    def get_save_target(self) -> tuple[str, nn.Module]:
        """Return the name of the term's file beside the model, and the module whose state that file holds."""
        return TERM_FILE.format(self.name), self


class TermArguments(Protocol):
    """The fields of `MLOTrainingArguments` that the built-in terms read, other than their weights."""

    label_smoothing_factor: float
    gumbel_temperature: float
    sentence_objective: str
    sentence_loss_per_token: bool
    risk_num_beams: int


class BuiltInTerm(LossTerm):
    """A term that `MLOTrainingArguments` configure. It reads them at every step, so a callback may change them.

    Attributes:
        options: The names of the arguments that affect the term, other than its weight, `NAME_weight`.
        uses_only_statistics: True if a sentence's loss depends only on its own labels and statistics. The term may then
            receive a `StatisticsBatch` of a few sentences at a time.
    """

    options: tuple[str, ...] = ()
    uses_only_statistics: bool = False

    def __init__(self, args: TermArguments) -> None:
        super().__init__()
        self.args = args

    @classmethod
    def get_weight_flag(cls) -> str:
        return f"{cls.name}_weight"

    @property
    def weight(self) -> float:  # type: ignore[override]
        return getattr(self.args, self.get_weight_flag())

    def get_active_options(self) -> tuple[str, ...]:
        """Return those of `options` that have an effect under the current arguments."""
        return self.options if self.weight else ()


def sum_terms(terms: Sequence[LossTerm], batch: StatisticsBatch) -> dict[str, Any]:
    """Return each term's sum over the batch by its name, and their weighted sum as `loss`: 0.0 without terms."""
    sums: dict[str, Any] = {"loss": 0.0}
    for term in terms:  # In a comprehension, torch.compile fails on a term that updates a buffer.
        sums[term.name] = _sum_over_sentences(term, batch)
        sums["loss"] = sums["loss"] + term.weight * sums[term.name]
    return sums


def sum_terms_and_metrics(terms: Sequence[LossTerm], batch: StatisticsBatch) -> dict[str, Tensor]:
    """Return `sum_terms`, the unsmoothed `cross_entropy`, and the number of correct tokens as `token_accuracy`."""
    sums = {"cross_entropy": -batch.log_probs.sum(dim=1).sum()} | sum_terms(terms, batch)
    return sums | {"token_accuracy": batch.statistics.correct.float().sum()}


def _sum_over_sentences(term: LossTerm, batch: StatisticsBatch) -> Tensor:
    losses, sentence_count = term(batch), len(batch.labels)
    if not isinstance(losses, Tensor) or losses.shape != (sentence_count,):
        actual = f"shape {tuple(losses.shape)}" if isinstance(losses, Tensor) else f"a {type(losses).__name__}"
        raise UsageError(
            f"The term {term.name} must return one loss for each sentence, a tensor of shape (batch,), here "
            f"({sentence_count},); got {actual}. Mask the padding and sum over each sentence's tokens. The trainer "
            "does the averaging."
        )
    return losses.float().sum()

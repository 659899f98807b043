"""MLO's word term (Eqs. 8 and 9): the predicted token should have an embedding close to that of the label."""

from typing import override

from torch import Tensor

from hf_mlo.losses.base import BuiltInTerm
from hf_mlo.losses.batch import StatisticsBatch
from hf_mlo.losses.functional.word import compute_word_loss


class WordTerm(BuiltInTerm):
    name = "word_loss"
    second_stage_only = True
    required_statistics = ("similarity",)
    uses_only_statistics = True
    options = ("gumbel_temperature", "gumbel_noise")

    @override
    def forward(self, batch: StatisticsBatch) -> Tensor:
        assert batch.statistics.similarity is not None
        return compute_word_loss(batch.statistics.similarity)

    @override
    def describe(self, start_note: str = "") -> str:
        return f"MLO word term (weight {self.weight:g}{start_note})"

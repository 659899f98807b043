"""Cross-entropy (MLO, Eq. 7), the term that every run has."""

from typing import override

from torch import Tensor

from hf_mlo.losses.base import BuiltInTerm
from hf_mlo.losses.batch import StatisticsBatch
from hf_mlo.losses.functional.cross_entropy import compute_cross_entropy


class CrossEntropy(BuiltInTerm):
    weight = 1.0
    baseline = True
    uses_only_statistics = True

    @property
    @override
    def name(self) -> str:  # type: ignore[override]
        """With label smoothing the name differs, since the unsmoothed value is always logged as `cross_entropy`."""
        return "smoothed_cross_entropy" if self.args.label_smoothing_factor else "cross_entropy"

    @override
    def forward(self, batch: StatisticsBatch) -> Tensor:
        return compute_cross_entropy(batch.log_probs, batch.statistics.mean_log_prob, self.args.label_smoothing_factor)

    @override
    def describe(self, start_note: str = "") -> str:
        smoothing = self.args.label_smoothing_factor
        return f"cross-entropy (label smoothing {smoothing:g})" if smoothing else "cross-entropy"

"""A confidence interval for a score difference that covers both the training seeds and the test sentences.

For one seed, the difference between a variant and its control is the true difference plus three random effects: one of
the seed, one of the test set (shared by all seeds), and their interaction. The variance over seeds estimates the first
and the third. The covariance between seeds, over bootstrap samples of the test set, estimates the second.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from hf_mlo.errors import UsageError
from hf_mlo.metrics.comparison import classify_difference, draw_bootstrap_weights
from hf_mlo.metrics.scores import LOWER_IS_BETTER, ScoreOptions, Scorer

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Difference:
    """The variant's score minus the control's, averaged over seeds, with a 95% interval from `low` to `high`.

    Attributes:
        covers_seeds: False if there is one seed. The interval then covers only the choice of test sentences, and
            another seed may fall well outside it.
        variant_scores, control_scores: The score of each seed, in input order.
    """

    mean: float
    low: float
    high: float
    covers_seeds: bool
    variant_scores: list[float]
    control_scores: list[float]
    lower_is_better: bool

    @property
    def detectable(self) -> bool:
        """True if the interval excludes 0."""
        return self.low > 0 or self.high < 0

    @property
    def verdict(self) -> str:
        return classify_difference(self.mean, self.detectable, self.lower_is_better)


def paired_difference(
    metric: str,
    variant: Sequence[Sequence[str]],
    control: Sequence[Sequence[str]],
    references: Sequence[Sequence[str]],
    options: ScoreOptions,
    resamples: int = 1000,
    seed: int = 0,
) -> Difference:
    """Compare two sets of runs, paired by training seed, on one test set.

    Args:
        metric: One of `METRIC_NAMES`.
        variant: The variant's translations of the test set, one list for each training seed.
        control: The control's translations, for the same seeds in the same order.
        references: One list of references for each sentence.
        resamples: The number of bootstrap samples of the test set.
        seed: The random seed of the bootstrap.
    """
    if len(variant) != len(control) or len(variant) == 0:
        raise UsageError(
            f"`variant` has {len(variant)} runs and `control` has {len(control)}. "
            "Runs are paired by seed, so both need the same seeds, and at least one."
        )
    scorer = Scorer(metric, references, options)
    statistics = np.array([[scorer.compute_statistics(run) for run in runs] for runs in (variant, control)])
    return estimate_difference(statistics, scorer.score_from_totals, metric in LOWER_IS_BETTER, resamples, seed)


def estimate_difference(
    statistics: NDArray[np.float64],
    score_from_totals: Callable[[list[float]], float],
    lower_is_better: bool = False,
    resamples: int = 1000,
    seed: int = 0,
) -> Difference:
    """Compute `paired_difference` from the output of `Scorer.compute_statistics`.

    `statistics` has the shape `(2, seeds, sentences, counts)`, with the variant first and the control second.
    """
    if resamples < 2:
        raise UsageError(f"`resamples` must be at least 2 to estimate a variance; got {resamples}. Use about 1000.")
    _, seed_count, sentence_count, _ = statistics.shape

    def compute_scores(weights: NDArray) -> NDArray[np.float64]:
        """Return `(2, seeds)` scores on a test set that contains sentence `i` `weights[i]` times."""
        return np.array([[score_from_totals(totals) for totals in runs] for runs in (weights @ statistics).tolist()])

    samples = draw_bootstrap_weights(sentence_count, resamples, seed)
    bootstrap_scores = np.array([compute_scores(weights) for weights in samples])  # (resamples, 2, seeds)
    variant_scores, control_scores = compute_scores(np.ones(sentence_count))
    differences = variant_scores - control_scores
    mean = float(differences.mean())
    half_width = _compute_half_width(differences, bootstrap_scores[:, 0] - bootstrap_scores[:, 1], sentence_count)
    return Difference(
        mean=mean,
        low=mean - half_width,
        high=mean + half_width,
        covers_seeds=seed_count > 1,
        variant_scores=variant_scores.tolist(),
        control_scores=control_scores.tolist(),
        lower_is_better=lower_is_better,
    )


def _compute_half_width(
    differences: NDArray[np.float64], bootstrap_differences: NDArray[np.float64], sentence_count: int
) -> float:
    """`differences` is `(seeds,)`, on the test set. `bootstrap_differences` is `(resamples, seeds)`."""
    if sentence_count == 1:
        return math.inf  # All bootstrap samples are identical, so they give no estimate for other sentences.
    seed_count = len(differences)
    # The bootstrap underestimates the variance by the factor (n - 1) / n.
    covariance = np.atleast_2d(np.cov(bootstrap_differences, rowvar=False)) * sentence_count / (sentence_count - 1)
    sentence_t = _compute_critical_t(sentence_count - 1)
    sentence_half_width = sentence_t * math.sqrt(max(covariance.mean(), 0))
    if seed_count == 1:
        return sentence_half_width
    test_set_variance = max(covariance[~np.eye(seed_count, dtype=bool)].mean(), 0)
    seed_variance = differences.var(ddof=1) / seed_count
    # Each variance has a separate t value. Pooling their degrees of freedom (Welch) gives too narrow an interval when
    # three seeds agree by chance. For the same reason, the interval is never narrower than that over sentences alone.
    seed_t = _compute_critical_t(seed_count - 1)
    combined_half_width = math.sqrt(seed_t**2 * seed_variance + sentence_t**2 * test_set_variance)
    return max(combined_half_width, sentence_half_width)


@cache
def _compute_critical_t(degrees_of_freedom: int) -> float:
    """Return the two-sided critical value of Student's t at `CONFIDENCE`, without depending on SciPy."""
    # With t = sqrt(dof) * tan(angle), the density of the angle is proportional to cos(angle) ** (dof - 1).
    edges = np.linspace(0, math.pi / 2, 100_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (degrees_of_freedom - 1))
    return math.sqrt(degrees_of_freedom) * math.tan(np.interp(CONFIDENCE * mass[-1], mass, edges[1:]))

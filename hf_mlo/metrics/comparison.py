"""Compare systems with a baseline on one test set: paired significance tests, and the sentences that changed most.

The tests use the same random draws as sacrebleu's and give the same results. They are reimplemented because sacrebleu
holds all resamples in memory at once.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from sacrebleu.significance import estimate_ci

from hf_mlo.errors import UsageError
from hf_mlo.metrics.scores import LOWER_IS_BETTER, ScoreOptions, Scorer
from hf_mlo.metrics.user_metric import UserMetricScorer

type AnyScorer = Scorer | UserMetricScorer

_DEFAULT_SAMPLE_COUNTS = {"bootstrap": 1_000, "randomization": 10_000}
TEST_NAMES = tuple(_DEFAULT_SAMPLE_COUNTS)
# NumPy draws booleans 32 at a time, so blocks of this many trials get the same draws as a single large block.
_TRIALS_PER_BLOCK = 32
_SIGNIFICANCE_LEVEL = 0.05


# The field names of these three classes are the keys of `hf-mlo compare --json`.
@dataclass
class SystemResult:
    """The score of one system, and its comparison with the baseline.

    Attributes:
        difference: `score` minus the baseline's score.
        half_width: Half the width of the 95% bootstrap interval of `score`, or None if the bootstrap was not run.
        p_values: The p-value of each test, by test name. Empty for the baseline.
    """

    name: str
    score: float
    difference: float
    half_width: float | None = None
    p_values: dict[str, float] = field(default_factory=dict)

    def get_verdict(self, metric: str, lower_is_better: bool = False) -> str:
        """Return "better" or "worse" if every test is significant, and "no detectable difference" otherwise.

        `lower_is_better` is for a user metric. The direction of a built-in `metric` is known.
        """
        is_significant = max(self.p_values.values()) < _SIGNIFICANCE_LEVEL
        return classify_difference(self.difference, is_significant, lower_is_better or metric in LOWER_IS_BETTER)


@dataclass
class Comparison:
    """The results of all systems on one metric, baseline first. `tests` has each test's sample count and seed."""

    signature: str
    systems: list[SystemResult]
    tests: dict[str, dict[str, int | None]] = field(default_factory=dict)


@dataclass(frozen=True)
class ChangedSentence:
    """`line` is 1-based. `chrf_change` is the system's sentence-level chrF minus the baseline's."""

    line: int
    chrf_change: float
    baseline: str
    system: str
    references: list[str]
    source: str | None


def classify_difference(difference: float, is_significant: bool, lower_is_better: bool) -> str:
    """Return "better", "worse" or "no detectable difference"."""
    if not is_significant:
        return "no detectable difference"
    return "better" if (difference < 0) == lower_is_better else "worse"


def draw_bootstrap_weights(sentence_count: int, sample_count: int, seed: int | None) -> Iterator[NDArray]:
    """Yield, for each of `sample_count` bootstrap samples, how many times it contains each sentence."""
    rng = np.random.default_rng(seed)
    for _ in range(sample_count):
        yield np.bincount(rng.integers(sentence_count, size=sentence_count), minlength=sentence_count)


def compare_systems(
    metric: str | UserMetricScorer,
    systems: Sequence[tuple[str, Sequence[str]]],
    references: Sequence[Sequence[str]],
    options: ScoreOptions,
    tests: Sequence[str] = TEST_NAMES,
    samples: int | None = None,
) -> Comparison:
    """Test each `(name, hypotheses)` pair in `systems` against the first, which is the baseline.

    As in sacrebleu, `samples` defaults to 1,000 bootstrap samples and 10,000 randomization trials, and the seed comes
    from the environment variable `SACREBLEU_SEED`.
    """
    seed = _get_sacrebleu_seed()
    scorer = Scorer(metric, references, options) if isinstance(metric, str) else metric
    statistics = [scorer.compute_statistics(hypotheses) for _, hypotheses in systems]
    scores = [scorer.score_from_totals(rows.sum(axis=0).tolist()) for rows in statistics]
    results = [SystemResult(name, score, score - scores[0]) for (name, _), score in zip(systems, scores, strict=True)]
    comparison = Comparison(scorer.signature, results)
    baseline_rows, *system_rows = statistics
    for test in tests:
        sample_count = samples or _DEFAULT_SAMPLE_COUNTS[test]
        comparison.tests[test] = {"samples": sample_count, "seed": seed}
        # For each system, samples of its absolute difference from the baseline under the null hypothesis.
        if test == "bootstrap":
            bootstrap_scores = _compute_bootstrap_scores(scorer, statistics, sample_count, seed)
            for result, system_scores in zip(results, bootstrap_scores, strict=True):
                result.half_width = float(estimate_ci(system_scores)[1])
            differences = np.abs(bootstrap_scores[1:] - bootstrap_scores[0])
            null_distributions = list(differences - differences.mean(axis=1, keepdims=True))
        else:
            null_distributions = [
                _compute_randomized_differences(scorer, baseline_rows, rows, sample_count, seed) for rows in system_rows
            ]
        for result, rows, null_distribution in zip(results[1:], system_rows, null_distributions, strict=True):
            changed_sentence_count = int((rows != baseline_rows).any(axis=1).sum())
            result.p_values[test] = _compute_p_value(result.difference, null_distribution, changed_sentence_count)
    return comparison


def _compute_bootstrap_scores(
    scorer: AnyScorer, statistics: Sequence[NDArray], sample_count: int, seed: int | None
) -> NDArray:
    """Return `(systems, sample_count)` scores on bootstrap samples. The totals are float32, as in sacrebleu."""
    scores = [
        [scorer.score_from_totals((weights @ rows).astype(np.float32)) for rows in statistics]
        for weights in draw_bootstrap_weights(len(statistics[0]), sample_count, seed)
    ]
    return np.array(scores).T


def _compute_randomized_differences(
    scorer: AnyScorer, baseline_rows: NDArray, system_rows: NDArray, trial_count: int, seed: int | None
) -> NDArray:
    """Return `(trial_count,)` absolute score differences after randomly swapping sentences between the two systems."""
    rng = np.random.default_rng(seed)
    row_deltas = system_rows - baseline_rows
    baseline_totals, system_totals = baseline_rows.sum(axis=0), system_rows.sum(axis=0)
    differences = []
    for start in range(0, trial_count, _TRIALS_PER_BLOCK):
        block_size = min(_TRIALS_PER_BLOCK, trial_count - start)
        swap_mask = rng.integers(2, size=(block_size, len(row_deltas)), dtype=bool)
        for delta in swap_mask @ row_deltas:
            baseline_score = scorer.score_from_totals(baseline_totals + delta)
            differences.append(abs(baseline_score - scorer.score_from_totals(system_totals - delta)))
    return np.array(differences)


def _compute_p_value(difference: float, null_distribution: NDArray, changed_sentence_count: int) -> float:
    """Return sacrebleu's p-value for the observed `difference`, corrected for ties.

    sacrebleu counts only strictly larger differences, so it reports p = 0.0001 for files that differ in one line or in
    none. The correction is the probability of swapping none or all of the changed sentences, which reproduces
    `difference`. With 20 or more changed sentences it is less than 0.000002.
    """
    if not difference:
        return 1.0
    p_value = (1 + int((null_distribution > abs(difference)).sum())) / (1 + len(null_distribution))
    return min(1.0, p_value + 2.0 ** (1 - changed_sentence_count))


def _get_sacrebleu_seed() -> int | None:
    seed = os.environ.get("SACREBLEU_SEED", "12345")
    if seed.lower() != "none" and not seed.isdecimal():
        raise UsageError(f"SACREBLEU_SEED is {seed!r}. Set it to a positive integer, or unset it.")
    return int(seed) if seed.isdecimal() else None


def find_changed_sentences(
    baseline: Sequence[str],
    system: Sequence[str],
    references: Sequence[Sequence[str]],
    options: ScoreOptions,
    count: int,
    sources: Sequence[str] | None = None,
) -> dict[str, list[ChangedSentence]]:
    """Return up to `count` sentences under each of the keys "better" and "worse", largest change first.

    The change is measured in chrF, because BLEU is 0 for many good short sentences.
    """
    if count == 0:
        return {"better": [], "worse": []}
    scorer = Scorer("chrf", references, options)

    def score_sentences(hypotheses: Sequence[str]) -> NDArray:
        return np.fromiter(map(scorer.score_from_totals, scorer.compute_statistics(hypotheses)), float)

    changes = score_sentences(system) - score_sentences(baseline)
    ranking = np.argsort(-np.abs(changes), kind="stable")

    def describe_sentence(index: int) -> ChangedSentence:
        source = sources[index] if sources else None
        chrf_change = float(changes[index])
        return ChangedSentence(index + 1, chrf_change, baseline[index], system[index], list(references[index]), source)

    groups = {"better": ranking[changes[ranking] > 0], "worse": ranking[changes[ranking] < 0]}
    return {key: list(map(describe_sentence, indices[:count].tolist())) for key, indices in groups.items()}

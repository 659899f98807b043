"""The simulations corrupt words of sentences at known rates, so the true difference is known.

`pytest -m slow -s` on this file runs them at the size reported in docs/scores.md, and prints the rates.
"""

import math
from functools import cache
from random import Random

import numpy as np
import pytest

from hf_mlo.data.synthetic import generate_synthetic_pairs
from hf_mlo.errors import UsageError
from hf_mlo.experiments.significance import _compute_critical_t, estimate_difference, paired_difference
from hf_mlo.metrics.scores import METRIC_NAMES, ScoreOptions, Scorer, compute_score

OPTIONS = ScoreOptions("en")
ENGLISH = [english for _, english in generate_synthetic_pairs("train")[:1000]]
REFERENCES = [[english] for english in ENGLISH]
ERROR_RATE = 0.3
MAX_WORDS = 14

# The standard deviation of the word error rate between runs; that of a method's rate between sentences; and the
# fraction of sentences on which all runs of a method make the same random errors.
NOISE_MODELS = {
    "noise alone": (0, 0, 0),
    "mostly seeds": (0.04, 0, 0),
    "mostly sentences": (0, 0.1, 0.9),
    "both": (0.015, 0.1, 0.5),
}


def corrupt_sentences(rate, seed):
    rng = Random(seed)
    return [" ".join("oops" if rng.random() < rate else word for word in line.split()) for line in ENGLISH[:50]]


@cache
def compute_statistics_by_error_count():
    """Return a BLEU scorer and its `(errors, sentences, counts)` statistics for 0, 1, 2... wrong words per sentence."""
    rng, scorer = Random(0), Scorer("bleu", REFERENCES, OPTIONS)
    sentences, table = [line.split() for line in ENGLISH], []
    for _ in range(MAX_WORDS + 1):
        table.append(scorer.compute_statistics([" ".join(words) for words in sentences]))
        for words in sentences:
            words[rng.choice([i for i, word in enumerate(words) if word != "oops"] or [0])] = "oops"
    return scorer, np.array(table, dtype=float), np.array([len(words) for words in sentences])


def simulate_studies(noise_model, seed_count, study_count, improvement=0.0, sentences=200, resamples=50):
    """Yield the differences of a variant whose error rate is lower by `improvement`, each with new data and seeds."""
    seed_sd, sentence_sd, shared_fraction = NOISE_MODELS[noise_model]
    scorer, table, lengths = compute_statistics_by_error_count()
    rng = np.random.default_rng(1)
    for study in range(study_count):
        test_set = rng.integers(len(ENGLISH), size=sentences)
        rates = ERROR_RATE - np.array([improvement, 0])[:, None, None] + rng.normal(0, sentence_sd, (2, 1, sentences))
        rates = rates + rng.normal(0, seed_sd, (2, seed_count, 1))
        rates += rng.normal(0, 0.03, (1, seed_count, 1))  # The effect of the pair's shared pretraining checkpoint.
        draws = rng.random((2, seed_count, sentences, MAX_WORDS))
        draws = np.where(rng.random((sentences, 1)) < shared_fraction, draws[:, :1], draws)
        errors = ((draws < rates[..., None]) & (np.arange(MAX_WORDS) < lengths[test_set, None])).sum(axis=-1)
        yield estimate_difference(table[errors, test_set], scorer.score_from_totals, False, resamples, study)


def compute_detection_rate(differences):
    return np.mean([difference.detectable for difference in differences])


def compute_max_false_positive_rate(study_count):
    """Return 5% plus two standard errors of a rate that is estimated from `study_count` simulations."""
    return 0.05 + 2 * math.sqrt(0.05 * 0.95 / study_count)


@pytest.mark.parametrize(
    ("noise_model", "seed_count"),
    [*((noise_model, 3) for noise_model in NOISE_MODELS), ("both", 2), ("noise alone", 1)],
)
def test_false_positive_rate_is_at_most_nominal(noise_model, seed_count):
    assert compute_detection_rate(
        simulate_studies(noise_model, seed_count, study_count=300)
    ) <= compute_max_false_positive_rate(300)


def test_single_seed_interval_does_not_cover_seeds():
    differences = list(simulate_studies("mostly seeds", seed_count=1, study_count=100))
    assert compute_detection_rate(differences) > 0.3
    assert not any(difference.covers_seeds for difference in differences)


def test_true_improvement_is_detected_with_three_seeds():
    verdicts = [
        difference.verdict for difference in simulate_studies("both", seed_count=3, study_count=100, improvement=0.1)
    ]
    assert verdicts.count("better") >= 80
    assert "worse" not in verdicts


@pytest.mark.slow
@pytest.mark.parametrize("seed_count", [2, 3, 5])
@pytest.mark.parametrize("noise_model", NOISE_MODELS)
def test_false_positive_rate_at_full_size(noise_model, seed_count):
    false_positive_rate = compute_detection_rate(
        simulate_studies(noise_model, seed_count, study_count=2000, resamples=100)
    )
    improvements = list(simulate_studies(noise_model, seed_count, study_count=200, improvement=0.05, resamples=100))
    improvement = np.mean([difference.mean for difference in improvements])
    print(
        f"{noise_model}, {seed_count} seeds: {false_positive_rate:.1%} false positives; "
        f"{improvement:+.1f} found in {compute_detection_rate(improvements):.0%}"
    )
    assert false_positive_rate <= compute_max_false_positive_rate(2000)


@pytest.mark.parametrize("name", METRIC_NAMES)
def test_paired_difference_returns_scores_and_verdict(name):
    good, bad = ([corrupt_sentences(rate, seed) for seed in range(3)] for rate in (0.1, 0.4))
    improvement = paired_difference(name, good, bad, REFERENCES[:50], OPTIONS, resamples=100)
    assert improvement.variant_scores == pytest.approx(
        [compute_score(name, run, REFERENCES[:50], OPTIONS)[0] for run in good]
    )
    assert improvement.mean == pytest.approx(np.mean(improvement.variant_scores) - np.mean(improvement.control_scores))
    assert (improvement.verdict, improvement.covers_seeds) == ("better", True)
    regression = paired_difference(name, bad, good, REFERENCES[:50], OPTIONS, resamples=100)
    assert (regression.verdict, regression.low, regression.high) == (
        "worse",
        pytest.approx(-improvement.high),
        pytest.approx(-improvement.low),
    )


def test_paired_difference_cancels_shared_seed_effect():
    control = [corrupt_sentences(rate, seed) for seed, rate in enumerate((0.2, 0.4, 0.6))]
    variant = [corrupt_sentences(rate - 0.15, seed) for seed, rate in enumerate((0.2, 0.4, 0.6))]
    assert paired_difference("ter", variant, control, REFERENCES[:50], OPTIONS).verdict == "better"
    assert not paired_difference("ter", variant[::-1], control, REFERENCES[:50], OPTIONS).detectable


def test_paired_difference_is_deterministic_for_bootstrap_seed():
    runs = [corrupt_sentences(0.2, 0)], [corrupt_sentences(0.2, 1)], REFERENCES[:50], OPTIONS, 100
    assert paired_difference("bleu", *runs) == paired_difference("bleu", *runs) != paired_difference("bleu", *runs, 1)


def test_identical_runs_and_single_sentence_are_not_significant():
    runs = [corrupt_sentences(0.2, seed) for seed in range(3)]
    equal = paired_difference("bleu", runs, runs, REFERENCES[:50], OPTIONS, resamples=20)
    assert (equal.low, equal.high, equal.verdict) == (0, 0, "no detectable difference")
    assert not paired_difference("chrf", [["a"]] * 3, [["b"]] * 3, [["a"]], OPTIONS, resamples=20).detectable


def test_paired_difference_rejects_unpaired_runs():
    with pytest.raises(UsageError, match="2 runs and `control` has 1"):
        paired_difference("bleu", [ENGLISH] * 2, [ENGLISH], REFERENCES, OPTIONS)


@pytest.mark.parametrize(
    ("degrees_of_freedom", "expected"), [(1, 12.706), (2, 4.303), (4, 2.776), (30, 2.042), (100_000, 1.960)]
)
def test_critical_t_matches_table(degrees_of_freedom, expected):
    assert _compute_critical_t(degrees_of_freedom) == pytest.approx(expected, abs=5e-4)

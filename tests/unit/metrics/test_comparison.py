import tracemalloc
from random import Random

import pytest
import sacrebleu
from sacrebleu.significance import PairedTest

from hf_mlo.data.synthetic import generate_synthetic_pairs
from hf_mlo.errors import UsageError
from hf_mlo.metrics.comparison import compare_systems, find_changed_sentences
from hf_mlo.metrics.scores import METRIC_NAMES, ScoreOptions, compute_score

OPTIONS = ScoreOptions("en")
ENGLISH = [english for _, english in generate_synthetic_pairs("test")[:61]]
REFERENCES = [[english] for english in ENGLISH]


def corrupt_sentences(rate, seed):
    rng = Random(seed)
    return [" ".join("oops" if rng.random() < rate else word for word in line.split()) for line in ENGLISH]


@pytest.mark.parametrize("name", ["bleu", "chrf", "ter"])
def test_compare_systems_matches_sacrebleu(name):
    systems = [("a", corrupt_sentences(0.2, 1)), ("b", corrupt_sentences(0.2, 2))]
    actual = compare_systems(name, systems, REFERENCES, OPTIONS, samples=200).systems[1]
    for test, test_type in [("randomization", "ar"), ("bootstrap", "bs")]:
        _, results = PairedTest(systems, {name: getattr(sacrebleu, name.upper())()}, [ENGLISH], test_type, 200)()
        _, (_, expected) = results.values()
        assert actual.p_values[test] == pytest.approx(expected.p_value)
    assert (actual.score, actual.half_width) == pytest.approx((expected.score, expected.ci))


@pytest.mark.parametrize("name", METRIC_NAMES)
def test_compare_systems_detects_improvement_but_not_copy(name):
    baseline, better = corrupt_sentences(0.3, 1), corrupt_sentences(0.1, 2)
    systems = [("base", baseline), ("better", better), ("copy", baseline)]
    first, second, copy = compare_systems(name, systems, REFERENCES, OPTIONS, samples=200).systems
    assert second.score == pytest.approx(compute_score(name, better, REFERENCES, OPTIONS).score)
    assert second.difference == second.score - first.score
    assert max(second.p_values.values()) < 0.01
    assert copy.p_values == {"bootstrap": 1, "randomization": 1}


@pytest.mark.parametrize("changed_count", [1, 3, 5])
def test_p_value_of_few_changed_lines_is_exact(changed_count):
    systems = [("a", ["oops"] * changed_count + ENGLISH[changed_count:]), ("b", ENGLISH)]
    p_values = compare_systems("bleu", systems, REFERENCES, OPTIONS, samples=500).systems[1].p_values
    assert p_values["randomization"] == pytest.approx(2 / 2**changed_count, abs=0.003)
    assert p_values["bootstrap"] > 0.05


def test_bootstrap_samples_are_not_held_in_memory():
    systems = [("a", corrupt_sentences(0.2, 1) * 10), ("b", corrupt_sentences(0.2, 2) * 10)]
    tracemalloc.start()
    compare_systems("bleu", systems, REFERENCES * 10, OPTIONS, samples=500)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_500_000  # The indices of the resamples alone would take 2.4 MB.


def test_invalid_sacrebleu_seed_is_reported(monkeypatch):
    monkeypatch.setenv("SACREBLEU_SEED", "abc")
    with pytest.raises(UsageError, match="SACREBLEU_SEED is 'abc'"):
        compare_systems("bleu", [("a", ENGLISH), ("b", ENGLISH)], REFERENCES, OPTIONS)


def test_find_changed_sentences_sorts_by_change():
    right, close, wrong = "a dog runs", "a dog run", "xyz"
    baseline, system = [right, close, wrong, right, wrong], [right, right, right, wrong, close]
    changes = find_changed_sentences(baseline, system, [[right]] * 5, OPTIONS, count=2, sources=list("ABCDE"))
    assert [(change.line, change.source) for change in changes["better"]] == [(3, "C"), (5, "E")]
    assert [(change.line, change.chrf_change) for change in changes["worse"]] == [(4, -100)]

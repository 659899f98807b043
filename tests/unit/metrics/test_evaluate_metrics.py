import evaluate
import numpy as np
import pytest

from hf_mlo.errors import UsageError
from hf_mlo.metrics.evaluate_metrics import load_metric
from hf_mlo.metrics.scores import METRIC_NAMES, ScoreOptions, compute_score

OPTIONS = ScoreOptions("en", lowercase=True)
PREDICTIONS = ["The cat sat on a mat", "a dog runs fast", ""]
REFERENCES = [["the cat sat on the mat", "a cat is on a mat"], ["a dog runs in the park"], ["hello"]]


@pytest.mark.parametrize("name", METRIC_NAMES)
def test_metric_matches_compute_score_on_repeated_calls(name):
    metric = load_metric(name, OPTIONS)
    assert isinstance(metric, evaluate.Metric)
    for count in (3, 2):
        expected = compute_score(name, PREDICTIONS[:count], REFERENCES[:count], OPTIONS)
        result = metric.compute(predictions=PREDICTIONS[:count], references=REFERENCES[:count])
        assert result == {"score": expected.score, "signature": expected.signature}


def test_single_reference_needs_no_list():
    metric = load_metric("chrf", OPTIONS)
    result = metric.compute(predictions=["a cat"], references=["the cat"])
    assert result == metric.compute(predictions=["a cat"], references=[["the cat"]])


def test_concurrent_metrics_share_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(evaluate.config, "HF_METRICS_CACHE", tmp_path)
    correct_metric, incorrect_metric = load_metric("chrf", OPTIONS), load_metric("chrf", OPTIONS)
    for _ in range(2):
        correct_metric.add_batch(predictions=["cat"], references=[["cat"]])
        incorrect_metric.add_batch(predictions=["dog"], references=[["cat"]])
    assert list(tmp_path.iterdir()) == []
    assert (correct_metric.compute()["score"], incorrect_metric.compute()["score"]) == (100, 0)


@pytest.mark.parametrize(
    ("predictions", "references", "expected"),
    [
        ([[5, 6, 7], [5]], [[5, 0, 7], [5]], 75),
        (np.array([[5, 6, -100], [8, 9, 9]]), np.array([[5, 7, -100], [-100, -100, -100]]), 50),
        ([[5, 6, 7], [5]], [[5], [5, 6, 7]], 50),
        ([[5]], [[-100]], 0),
    ],
)
def test_token_accuracy_pools_non_ignored_tokens(predictions, references, expected):
    result = load_metric("token_accuracy", OPTIONS).compute(predictions=predictions, references=references)
    assert result["score"] == expected


def test_load_metric_validates_arguments():
    with pytest.raises(UsageError, match="token_accuracy"):
        load_metric("rouge", OPTIONS)
    with pytest.raises(UsageError, match="target language"):
        load_metric("bleu")

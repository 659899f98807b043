"""Compares the scores of each test set before and after training, with the significance tests of `hf-mlo compare`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from hf_mlo.hub.model_card import ScoreDelta
from hf_mlo.metrics.comparison import compare_systems
from hf_mlo.metrics.scores import METRIC_NAMES
from hf_mlo.pipeline.evaluation.evaluation_set import EvaluationSet
from hf_mlo.pipeline.evaluation.results import write_lines
from hf_mlo.utils.filenames import SCORE_DELTAS_FILE

FORMAT_VERSION = 1


def compute_score_deltas(baselines: Mapping[EvaluationSet, list[str]]) -> list[ScoreDelta]:
    """Compare the latest translations of each test set with its baseline translations, by each built-in metric."""
    deltas = []
    for test_set, baseline_translations in baselines.items():
        note = test_set.text_set.overlap_note
        systems = [("before", baseline_translations), ("after", test_set.translations)]
        for metric in (name for name in test_set.signatures if name in METRIC_NAMES):
            before, after = compare_systems(metric, systems, test_set.references, test_set.score_options).systems
            p_value, verdict = max(after.p_values.values()), after.get_verdict(metric)
            deltas.append(ScoreDelta(test_set.title, metric, before.score, after.score, p_value, verdict, note))
    return deltas


def write_score_deltas(directory: Path, deltas: Sequence[ScoreDelta]) -> None:
    content = {"format_version": FORMAT_VERSION, "scores": [asdict(delta) for delta in deltas]}
    write_lines(directory / SCORE_DELTAS_FILE, [json.dumps(content, indent=2, ensure_ascii=False)])

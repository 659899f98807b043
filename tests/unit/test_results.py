"""The figures in the docs are those of the committed reports, and the reports are of the studies that ship."""

import json
import re
from statistics import mean

import pytest

from hf_mlo.experiments.study import read_study
from hf_mlo.utils.package_data import get_bundled_directory
from tests.helpers.runs import REPOSITORY_ROOT

REPORTS = {
    path.stem: json.loads(path.read_text()) for path in sorted((REPOSITORY_ROOT / "docs/results").glob("*.json"))
}
# The metric that the page gives for a study, where it is not sacreBLEU's.
METRICS = {"ted_de_en": ["multi_bleu"], "europarl_en_fr": ["multi_bleu", "nist"]}


def format_difference(difference):
    low, high = difference["interval"]
    return f"{difference['mean']:+.2f} ({low:+.2f} to {high:+.2f})"


@pytest.mark.parametrize("name", REPORTS)
def test_report_is_complete_and_matches_the_bundled_study(name):
    study = read_study(get_bundled_directory("training_args") / "studies" / f"{name}.yaml")
    reported = {variant["name"]: variant for variant in REPORTS[name]["variants"]}
    assert reported.keys() == study.variants.keys()
    for label, variant in study.variants.items():
        assert [run["seed"] for run in reported[label]["runs"] if run["state"] == "finished"] == list(variant.seeds)
        changes = reported[label]["changes"]
        assert all(variant.values[flag] == changes[flag] for flag in changes.keys() & variant.values.keys())


@pytest.mark.parametrize("name", REPORTS)
def test_results_page_gives_each_score_and_difference(name):
    lines = (REPOSITORY_ROOT / "docs/results.md").read_text(encoding="utf-8").splitlines()
    for test_set in REPORTS[name]["test_sets"]:
        for metric in METRICS.get(name, ["bleu"]):
            metric_report = test_set["metrics"][metric]
            for difference in metric_report["differences"]:
                score = f"{metric_report['scores'][difference['variant']]['mean']:.2f}"
                assert any(score in line and format_difference(difference) in line for line in lines), difference


def test_readme_reports_every_seed_of_the_results_page():
    page = (REPOSITORY_ROOT / "docs/results.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (\d+) \| ([\d.]+) \| ([\d.]+) \| ([+-][\d.]+) \|$", page, re.M)
    _, controls, recipes, differences = ([float(cell) for cell in column] for column in zip(*rows, strict=True))
    (test_set,) = REPORTS["scratch_fast"]["test_sets"]
    scores = test_set["metrics"]["bleu"]["scores"]
    assert controls[:3] == pytest.approx(scores["control"]["values"], abs=0.005)
    assert recipes[:3] == pytest.approx(scores["scratch_fast"]["values"], abs=0.005)
    readme = (REPOSITORY_ROOT / "README.md").read_text(encoding="utf-8")
    assert all(f"{difference:+.2f}" in readme for difference in (*differences, mean(differences)))
    assert all(f"| {len(rows)} | {mean(column):.2f} |" in readme for column in (controls, recipes))

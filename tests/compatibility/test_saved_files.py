"""Files that a release saved still load: its models translate the same, and its runs and studies resume."""

import json
from pathlib import Path

import pytest
import torch

from hf_mlo import MLOTrainingArguments, Translator
from hf_mlo.experiments.run_flags import compute_run_key, get_pretraining_flags
from hf_mlo.experiments.study import read_study
from hf_mlo.utils.package_data import get_bundled_directory
from tests.compatibility.fixtures import FORMAT_VERSIONS, read_expected_values
from tests.helpers.runs import read_directory_files, run_train
from tests.helpers.studies import patch_run_processes, run_experiment

pytestmark = pytest.mark.usefixtures("release_directory")

for_each_release = pytest.mark.parametrize("format_version", FORMAT_VERSIONS)


def parametrize_by_entries(section):
    """Parametrize `format_version` and `name` with each entry in that section of each release's expected values."""
    cases = [(version, name) for version in FORMAT_VERSIONS for name in read_expected_values(version)[section]]
    return pytest.mark.parametrize(("format_version", "name"), cases)


def read_json(*path_parts):
    return json.loads(Path(*path_parts).read_text(encoding="utf-8"))


@parametrize_by_entries("translations")
def test_saved_model_translates_the_same(name, expected_values):
    translations = expected_values["translations"][name]
    n_best_lists = Translator.from_pretrained(f"models/{name}", device="cpu").stream(list(translations), n_best=2)
    for actual, expected in zip(n_best_lists, translations.values(), strict=True):
        assert list(map(tuple, actual)) == [(text, pytest.approx(score, abs=1e-4)) for text, score in expected]


@pytest.mark.parametrize(
    ("format_version", "directory"), [(1, "models/rnnsearch"), (2, "muon_mixture/checkpoint-6")], ids=str
)
def test_pickled_training_arguments_load(directory):
    args = torch.load(f"{directory}/training_args.bin", weights_only=False)
    assert (type(args), args.concept_loss_weight) == (MLOTrainingArguments, 0.5)


@parametrize_by_entries("logs")
def test_unfinished_run_resumes_with_the_same_log(name, expected_values, capsys):
    assert run_train(f"{name}.yaml") == 0
    stderr = capsys.readouterr().err
    assert f"Resuming from {name}/checkpoint-6" in stderr
    assert ("continues as it started" in stderr) == (name == "misread")
    records = [record for record in read_json(name, "trainer_state.json")["log_history"] if "loss" in record]
    assert records == [pytest.approx(record, rel=1e-3, abs=1e-4) for record in expected_values["logs"][name]]
    assert run_train(f"{name}.yaml") == 0
    assert "is finished" in capsys.readouterr().err


@pytest.mark.parametrize("format_version", [2])
@pytest.mark.parametrize("name", ["masks", "transformer"])
def test_finished_run_is_not_trained_again(name, capsys):
    files_before = read_directory_files(Path("models", name))
    assert run_train(f"{name}.yaml") == 0
    assert "is finished" in capsys.readouterr().err
    assert read_directory_files(Path("models", name)) == files_before


def test_new_run_applies_the_settings_that_format_1_ignored():
    assert run_train("misread.yaml", "--overwrite_output_dir") == 0
    assert read_json("misread/run_record.json")["settings"]["warmup_steps"] == 0.5
    assert read_json("misread/trainer_state.json")["global_step"] == 3 * (30 // 8)


@for_each_release
def test_half_done_study_trains_only_the_remaining_runs(expected_values, capsys):
    dry_run_lines = expected_values["runs_left"]
    assert run_experiment("study.yaml", "--dry_run") == 0
    assert capsys.readouterr().out.splitlines() == dry_run_lines
    (control_directory,) = Path("study/runs").glob("control-*")
    (interrupted_directory,) = Path("study/runs").glob("mlo-*")
    control_files = read_directory_files(control_directory)
    with patch_run_processes() as started_recipes:
        assert run_experiment("study.yaml") == 0
    assert [recipe["output_dir"] for recipe in started_recipes] == [line.split(": ")[1] for line in dry_run_lines[:-1]]
    assert f"Resuming from {interrupted_directory}" in (interrupted_directory / "seed-1.log").read_text()
    assert read_directory_files(control_directory) == control_files


@for_each_release
def test_bundled_studies_keep_their_run_keys(expected_values):
    for study_name, keys_by_variant in expected_values["studies"].items():
        variants = read_study(get_bundled_directory("training_args") / "studies" / f"{study_name}.yaml").variants
        for name, expected_keys in keys_by_variant.items():
            stages = variants[name].values, get_pretraining_flags(variants[name].values)
            assert [values and compute_run_key(values, "corpus") for values in stages] == expected_keys, (
                study_name,
                name,
            )

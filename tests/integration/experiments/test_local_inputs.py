"""A study identifies its local inputs by content, and keeps the runs and the format of an earlier release."""

import shutil
import subprocess
import sys
from unittest.mock import patch

import pytest

from hf_mlo.errors import UsageError
from hf_mlo.experiments.local_inputs import compute_content_key
from hf_mlo.experiments.run_flags import compute_run_key
from hf_mlo.experiments.runs import Run
from hf_mlo.experiments.study import read_study
from hf_mlo.model_wrappers.loading import load_model
from tests.helpers.model_families import save_family_model
from tests.helpers.models import perturb_weights
from tests.helpers.runs import read_json
from tests.helpers.studies import (
    CROSS_ENTROPY,
    get_run_directories,
    patch_run_processes,
    read_study_report,
    run_experiment,
    write_study,
)

VARIANTS = {"control": CROSS_ENTROPY}


def write_fine_tuning_study(directory):
    model_directory = save_family_model("bart", directory / "model")
    settings = {"model_name_or_path": str(model_directory), "architecture": None, "config_overrides": None}
    return write_study(directory, VARIANTS, settings)


def count_started_runs(*arguments):
    with patch_run_processes() as started_recipes:
        assert run_experiment(*arguments) == 0
    return len(started_recipes)


def mark_as_released_study(directory):
    (directory / "out").mkdir(exist_ok=True)
    (directory / "out" / ".hf-mlo-study").write_text("")


def replace_weights(model_directory):
    perturb_weights(load_model(str(model_directory))).save_pretrained(model_directory)


@pytest.mark.parametrize(
    ("flag", "value", "filename"),
    [
        ("model_name_or_path", "{}", "model.safetensors"),
        ("model_name_or_path", "{}", "tokenizer.json"),
        ("tokenizer_name", "{}", "source.spm"),
        ("config_name", "{}/other.json", "other.json"),
        ("word_vectors", "{}/{{lang}}.vec,corpus", "de.vec"),
    ],
)
def test_run_key_depends_on_content_and_not_on_path(flag, value, filename, tmp_path):
    keys = []
    for name, content in (("original", "1"), ("copy", "1"), ("modified", "2")):
        (tmp_path / name).mkdir()
        (tmp_path / name / filename).write_text(content)
        (tmp_path / name / "README.md").write_text(name)
        values = {"architecture": "lstm", "source_lang": "de", flag: value.format(tmp_path / name)}
        keys.append(compute_content_key(values, "corpus"))
    assert keys[0] == keys[1] != keys[2]


def test_run_does_not_start_from_model_that_changed_during_study(tmp_path):
    (tmp_path / "model.safetensors").write_text("original")
    run = Run("run", tmp_path / "seed-1", {"model_name_or_path": str(tmp_path)})
    run.check_inputs_unchanged()
    (tmp_path / "model.safetensors").write_text("replacement")
    with pytest.raises(UsageError, match="has changed since the study began"):
        run.check_inputs_unchanged()


@pytest.mark.parametrize("is_replaced_before_upgrade", [False, True])
def test_released_study_is_done_until_its_model_is_replaced(is_replaced_before_upgrade, tmp_path):
    study_path = write_fine_tuning_study(tmp_path)
    mark_as_released_study(tmp_path)
    with patch("hf_mlo.experiments.runs.compute_content_key", compute_run_key):
        assert count_started_runs(study_path) == 2
    mark_as_released_study(tmp_path)
    original_directories = get_run_directories(tmp_path)
    moved_model = shutil.copytree(tmp_path / "model", tmp_path / "moved")
    if not is_replaced_before_upgrade:
        assert count_started_runs(study_path) == 0
        moved_study = tmp_path / "moved.yaml"
        moved_study.write_text(study_path.read_text().replace(str(tmp_path / "model"), str(moved_model)))
        assert count_started_runs(moved_study) == 0
    replace_weights(tmp_path / "model")
    assert count_started_runs(study_path) == 2
    (run_directory,) = get_run_directories(tmp_path).values()
    assert run_directory not in original_directories.values()
    assert read_json(run_directory / "run_record.json")["first_format"] == 2


def test_every_variant_gets_the_format_of_its_study(tmp_path):
    study_path = write_study(tmp_path, {"MLO": {}})
    assert [variant.values["study_format"] for variant in read_study(study_path).variants.values()] == [3, 3]
    mark_as_released_study(tmp_path)
    assert [variant.values["study_format"] for variant in read_study(study_path).variants.values()] == [2, 2]


def test_report_labels_test_set_that_is_not_held_out(tmp_path):
    study_path = write_study(tmp_path, VARIANTS, {"test_file": str(tmp_path / "corpus" / "validation")})
    assert run_experiment(study_path, "--report_only") == 0
    assert "not held out" in read_study_report(tmp_path)["test_sets"][0]["overlap_note"]
    assert "not held out" in (tmp_path / "out" / "report.md").read_text(encoding="utf-8")


def test_modules_in_working_directory_shadow_no_library(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("evaluate", "datasets", "argparse", "random", "filelock"):
        (tmp_path / f"{name}.py").write_text(f"raise SystemExit('Imported the file {name}.py.')")
    subprocess.run([sys.executable, "-m", "hf_mlo", "--version"], check=True)
    (tmp_path / "helper.py").write_text("from hf_mlo import LossTerm")
    (tmp_path / "terms.py").write_text(
        "lazy import helper\n"
        "class Square(helper.LossTerm):\n"
        "    name = 'square'\n"
        "    def forward(self, batch): return batch.decoder_states.square().sum((1, 2))\n"
    )
    variants = {"square": {"loss_terms": {"terms.py:Square": {"weight": 0.1}}}}
    assert run_experiment(write_study(tmp_path, variants, {"mle_pretrain_epochs": 0}, control=False)) == 0

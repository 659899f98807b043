import json
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from filelock import FileLock
from sacrebleu import BLEU

from hf_mlo.experiments.history import read_history
from hf_mlo.experiments.significance import paired_difference
from hf_mlo.metrics.scores import ScoreOptions
from hf_mlo.tokenization.word2vec import train_word2vec
from tests.helpers.runs import load_saved_weights, read_directory_files, read_results, run_train, write_corpus
from tests.helpers.studies import (
    CONCEPT,
    CROSS_ENTROPY,
    get_run_directories,
    patch_run_processes,
    read_study_report,
    run_experiment,
    write_study,
)

VARIANTS = {
    # Its first teacher-forcing probability depends on the loss of the last three pretraining steps.
    "sampling": {"scheduled_sampling": "word", "sampling_period_steps": 3, "seeds": 2, "compare_with": "longer"},
    "concept": CONCEPT,
    "longer": CROSS_ENTROPY | {"num_train_epochs": 3, "mlo_learning_rate": 0.02},
}
SETTINGS = {"warmup_steps": 0.3, "token": "hf_secret"}


class FinishedStudy(NamedTuple):
    directory: Path
    started_recipes: list[dict]


@pytest.fixture(scope="module")
def finished_study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    with patch_run_processes() as started_recipes:
        assert run_experiment(write_study(directory, VARIANTS, SETTINGS)) == 0
    return FinishedStudy(directory, started_recipes)


@pytest.fixture
def study_copy(finished_study, tmp_path, monkeypatch):
    monkeypatch.setattr("hf_mlo.experiments.curves.plot_curves", lambda *_: [])
    return shutil.copytree(finished_study.directory, tmp_path / "copy")


def test_each_pretraining_stage_is_trained_once(finished_study):
    stages = [recipe for recipe in finished_study.started_recipes if "stop_after_pretraining" in recipe]
    assert [(stage["seed"], stage.get("concept_loss_weight")) for stage in stages] == [(1, None), (1, 1), (2, None)]
    assert sum("resume_from_checkpoint" in recipe for recipe in finished_study.started_recipes) == 6


@pytest.mark.parametrize("name", ["control", *VARIANTS])
def test_run_from_shared_pretraining_equals_uninterrupted_run(finished_study, tmp_path, name):
    run_directory = get_run_directories(finished_study.directory)[name, 1]
    assert run_train(f"{run_directory}.recipe.json", "--resume_from_checkpoint", "false", "--output_dir", tmp_path) == 0
    last_checkpoint = max(
        (path.name for path in run_directory.glob("checkpoint-*")), key=lambda name: int(name.split("-")[1])
    )
    for subdirectory in ("", last_checkpoint):
        assert load_saved_weights(run_directory / subdirectory)
        torch.testing.assert_close(
            load_saved_weights(run_directory / subdirectory),
            load_saved_weights(tmp_path / subdirectory),
            rtol=0,
            atol=0,
        )
    actual, expected = ([line for line in read_history(run) if "loss" in line][-1] for run in (run_directory, tmp_path))
    assert actual == expected  # This includes the learning rate and the teacher-forcing probability.


def test_report_matches_run_scores(finished_study):
    report, run_directories = read_study_report(finished_study.directory), get_run_directories(finished_study.directory)
    chrf = report["test_sets"][0]["metrics"]["chrf"]
    run_scores = [read_results(run_directories["sampling", seed])["predict_chrf"] for seed in (1, 2)]
    assert chrf["scores"]["sampling"]["values"] == pytest.approx(run_scores, abs=1e-4)
    assert chrf["scores"]["sampling"]["sd"] == pytest.approx(abs(run_scores[0] - run_scores[1]) / 2**0.5, abs=1e-3)
    assert [(row["variant"], row["control"], row["seeds"]) for row in chrf["differences"]] == [
        ("sampling", "control", [1, 2]),
        ("sampling", "longer", [1]),
        ("concept", "control", [1]),
        ("longer", "control", [1]),
    ]
    assert [variant["updates"]["mean"] for variant in report["variants"]] == [8, 8, 8, 12]


def test_report_pairs_differences_by_seed(study_copy):
    references = (study_copy / "corpus" / "test.en").read_text().splitlines()
    word_counts = {("control", 1): 2, ("control", 2): 3, ("sampling", 1): 98, ("sampling", 2): 99}
    outputs = {
        run: [" ".join(line.split()[:word_count]) for line in references] for run, word_count in word_counts.items()
    }
    for run, lines in outputs.items():
        (get_run_directories(study_copy)[run] / "generated_predictions.txt").write_text("\n".join(lines))
    assert run_experiment(write_study(study_copy, VARIANTS, SETTINGS), "--report_only") == 0

    (test_set,) = read_study_report(study_copy)["test_sets"]
    paired_outputs = ([outputs[name, seed] for seed in (1, 2)] for name in ("sampling", "control"))
    expected = paired_difference("chrf", *paired_outputs, [[line] for line in references], ScoreOptions("en"))
    reported = test_set["metrics"]["chrf"]["differences"][0]
    assert (reported["mean"], reported["interval"]) == (expected.mean, [expected.low, expected.high])
    assert reported["verdict"] == expected.verdict
    assert reported["mean"] > 50
    ratio = BLEU().corpus_score(outputs["control", 1], [references]).ratio
    assert test_set["length_ratio"]["control"]["values"][0] == pytest.approx(ratio)
    assert test_set["length_ratio"]["sampling"]["mean"] == 1


def test_study_writes_reports_and_plots_without_token(finished_study):
    written = read_directory_files(finished_study.directory / "out")
    figures = ("loss_terms", "validation_bleu", "token_accuracy", "teacher_forcing", "bleu_by_time")
    expected_paths = {"report.md", "report.tex", *(f"plots/{name}.png" for name in figures)}
    assert expected_paths <= {path.as_posix() for path in written}
    assert not any(b"hf_secret" in content for content in written.values())


def test_rerun_trains_nothing_after_variant_rename_and_corpus_move(finished_study, study_copy):
    with patch_run_processes() as started_recipes:
        assert run_experiment(write_study(study_copy, {"other name": CONCEPT}, SETTINGS)) == 0
    assert started_recipes == []
    before, after = (
        read_study_report(path)["test_sets"][0]["metrics"]["chrf"]["scores"]
        for path in (finished_study.directory, study_copy)
    )
    assert after["other name"] == before["concept"]


def test_edited_variant_is_retrained_and_includes_pretraining_time(study_copy):
    previous_directory = get_run_directories(study_copy)["concept", 1]
    previous_files = read_directory_files(previous_directory)
    for path in study_copy.glob("out/pretraining/*/*.progress.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"training_seconds": 1e6}))
    with patch_run_processes() as started_recipes:
        assert run_experiment(write_study(study_copy, {"concept": CONCEPT | {"word_loss_weight": 2}}, SETTINGS)) == 0
    assert [recipe["word_loss_weight"] for recipe in started_recipes] == [2]
    assert read_directory_files(previous_directory) == previous_files
    assert read_study_report(study_copy)["variants"][1]["training_seconds"]["mean"] >= 1e6


def test_changed_corpus_invalidates_all_runs(study_copy, capsys):
    path = study_copy / "corpus" / "train.en"
    path.write_text("Now " + path.read_text())
    assert run_experiment(write_study(study_copy, {"concept": CONCEPT}, SETTINGS), "--dry_run") == 0
    assert "4 run(s) to do" in capsys.readouterr().out


def test_new_test_set_is_translated_without_training(study_copy):
    for language, line in (("de", "Ein neuer Satz."), ("en", "A new sentence.")):
        (study_copy / f"new.{language}").write_text(line)
    path = write_study(study_copy, {"concept": CONCEPT}, SETTINGS)
    with patch_run_processes():
        assert run_experiment(path, "--test_file", f"old={study_copy}/corpus/test", f"new={study_copy}/new") == 0
    assert "not trained again" in get_run_directories(study_copy)["concept", 1].with_suffix(".log").read_text()
    old, new = read_study_report(study_copy)["test_sets"]
    assert (old["name"], new["name"]) == ("old", "new")
    assert new["metrics"]["bleu"]["differences"][0]["interval"] is None
    assert "unbounded" in (study_copy / "out" / "report.md").read_text()


def test_failed_run_does_not_stop_other_runs(study_copy, capsys):
    variants = {
        "bad stage": {"concept_loss_weight": 1e39},
        "bad run": {"word_loss_weight": 1e39},
        "good": {"word_loss_weight": 2},
    }
    path = write_study(study_copy, variants, SETTINGS)
    with patch_run_processes():
        assert run_experiment(path, "--jobs", 1) == 1
    output = capsys.readouterr()
    assert "The loss is not finite" in output.err
    assert "Excluded runs: bad stage, seed 1 (failed); bad run, seed 1 (failed)." in output.out
    assert [variant["runs"][0]["state"] for variant in read_study_report(study_copy)["variants"]][::3] == [
        "finished"
    ] * 2
    assert run_experiment(path, "--dry_run") == 0
    assert "3 run(s) to do" in capsys.readouterr().out


def test_locked_directory_rejects_second_study_but_allows_report(study_copy, capsys):
    path = write_study(study_copy, {"new": {"word_loss_weight": 3}}, SETTINGS)
    with FileLock(study_copy / "out" / ".hf-mlo-study.lock"):
        assert run_experiment(path) == 2
        assert "Another study is running" in capsys.readouterr().err
        assert run_experiment(path, "--report_only") == 0
    assert "new, seed 1 (not started)" in capsys.readouterr().out


def test_report_is_written_without_matplotlib(finished_study, tmp_path, monkeypatch, capsys):
    directory = shutil.copytree(finished_study.directory, tmp_path / "copy")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert run_experiment(write_study(directory, {"renamed": CONCEPT}, SETTINGS)) == 0
    assert "`plot` extra" in capsys.readouterr().err
    assert "renamed" in (directory / "out" / "report.md").read_text()


def test_dry_run_trains_word_vectors_on_sample_only(tmp_path, monkeypatch):
    sentence_counts = []

    def count_and_train(sentences, size, seed):
        sentence_counts.append(sum(1 for _ in sentences))
        return train_word2vec(sentences, size, seed)

    monkeypatch.setattr("hf_mlo.tokenization.word_vectors.train_word2vec", count_and_train)
    monkeypatch.setattr("hf_mlo.experiments.curves.plot_curves", lambda *_: [])
    write_corpus(tmp_path / "corpus", (("train", 130), ("validation", 4), ("test", 6)))
    settings = {"word_vectors": "corpus", "per_device_train_batch_size": 65}
    with patch_run_processes():
        assert run_experiment(write_study(tmp_path, {"mlo": {}}, settings)) == 0
    # One call per language: for each of two variants in the dry run, then for their shared pretraining stage.
    assert sentence_counts == [100] * 4 + [130] * 2


def test_dry_run_reports_missing_word_vector_file(tmp_path, capsys):
    assert run_experiment(write_study(tmp_path, {"mlo": {}}, {"word_vectors": "missing.bin"}), "--dry_run") == 2
    assert "missing.bin does not exist" in capsys.readouterr().err


def test_non_study_directory_is_rejected_unchanged(tmp_path, capsys):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "report.md").write_text("mine")
    assert run_experiment(write_study(tmp_path, {"a": {}})) == 2
    assert "contains no study" in capsys.readouterr().err
    assert list(read_directory_files(tmp_path / "out").values()) == [b"mine"]


def test_unknown_study_error_lists_bundled_studies(capsys):
    assert run_experiment("quickstrat") == 2
    assert "quickstart" in capsys.readouterr().err

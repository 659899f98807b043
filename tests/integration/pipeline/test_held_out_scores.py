"""A run records what its model was trained on. Later runs hold out other pairs, or label their scores."""

import shutil
from pathlib import Path

import pytest
from huggingface_hub import ModelCard

from hf_mlo.data.training_record import TrainingRecord
from hf_mlo.utils.filenames import TRAINING_RECORD_FILE
from tests.compatibility.fixtures import enter_release_directory, read_expected_values
from tests.helpers.runs import (
    make_run_flags,
    read_json,
    read_lines,
    read_results,
    read_trainer_state,
    run_train,
    write_corpus,
)

OLD_PAIR_COUNT, ALL_PAIR_COUNT = 30, 48
SHORT_RUN_OVERRIDES = {
    **dict.fromkeys(["validation_file", "test_file", "mle_pretrain_epochs", "concept_loss_weight"]),
    **dict.fromkeys(["scheduled_sampling", "sampling_decay"]),
    "max_steps": 1,
}


@pytest.fixture(scope="module")
def old_corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("old"), [("train", OLD_PAIR_COUNT)])


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("all"), [("train", ALL_PAIR_COUNT), ("test", 4)])


@pytest.fixture(scope="module")
def first_run(old_corpus, tmp_path_factory):
    directory = tmp_path_factory.mktemp("first")
    assert run_train(*make_run_flags(old_corpus, directory, **SHORT_RUN_OVERRIDES, save_steps=1)) == 0
    return directory


def fine_tune(corpus, model, output_directory, **overrides):
    model_flags = {"model_name_or_path": model, "architecture": None, "config_overrides": None, "vocab_size": None}
    return run_train(*make_run_flags(corpus, output_directory, **SHORT_RUN_OVERRIDES | model_flags | overrides))


def test_holdout_is_unseen_and_repeatable(corpus, first_run, tmp_path, capsys):
    directory, starting_model = tmp_path / "run", shutil.copytree(first_run / "checkpoint-1", tmp_path / "start")
    flags = {"test_holdout": 8, "save_steps": 1, "score_before": False}

    def run_and_read_holdout(model, **overrides):
        (directory / "predict.source.txt").unlink(missing_ok=True)
        assert fine_tune(corpus, model, directory, **flags | overrides) == 0
        assert "not held out" not in capsys.readouterr().out
        return read_lines(directory / "predict.source.txt")

    holdout = run_and_read_holdout(starting_model)
    assert len(set(holdout) & set(read_lines(corpus / "train.de")[OLD_PAIR_COUNT:])) == 8
    record = TrainingRecord.read(directory)
    assert (len(record.inherited.sources), len(record.added.sources)) == (OLD_PAIR_COUNT, ALL_PAIR_COUNT - 8)

    (starting_model / TRAINING_RECORD_FILE).unlink()
    assert run_and_read_holdout(starting_model) == holdout  # The run is finished.
    assert run_and_read_holdout(starting_model, max_steps=2) == holdout  # It resumes.
    assert run_and_read_holdout(directory, do_train=False) == holdout
    assert run_and_read_holdout(directory, overwrite_output_dir=True) == holdout


def test_seen_holdout_is_labelled_everywhere(old_corpus, first_run, tmp_path, capsys):
    assert fine_tune(old_corpus, first_run, tmp_path, test_holdout=5) == 0
    note, summary = "not held out: 5 of 5 pairs are in the training data of the starting model", capsys.readouterr().out
    assert f"These scores are {note}." in summary and "Test (not held out)" in summary
    for split in ("predict", "all"):
        results = read_results(tmp_path, split)
        assert (results["predict_not_held_out_count"], results["predict_note"]) == (5, note)
    assert {delta["overlap_note"] for delta in read_json(tmp_path / "before_and_after.json")["scores"]} == {note}
    card = ModelCard.load(tmp_path / "README.md")
    assert f"**Test is {note}.**" in card.text and "| Test (5 sentences), **not held out** | bleu |" in card.text
    assert {result.dataset_name for result in card.data.eval_results} == {f"Test ({note})"}


def test_record_is_carried_through_runs_to_scoring(corpus, old_corpus, first_run, tmp_path):
    assert fine_tune(corpus, first_run, tmp_path / "second", train_file=corpus / "test") == 0
    flags = {"train_file": None, "max_steps": None, "test_file": [f"old={old_corpus / 'train'}", corpus / "test"]}
    assert fine_tune(corpus, tmp_path / "second", tmp_path / "scores", **flags) == 0
    results = read_results(tmp_path / "scores")
    assert (results["predict_old_not_held_out_count"], results["predict_test_not_held_out_count"]) == (30, 4)


def test_unfinished_format_2_run_resumes_with_its_overlap(tmp_path, monkeypatch, capsys):
    """That release ignored both overlaps, so it would have written the same checkpoint with these test sets."""
    enter_release_directory(2, tmp_path, monkeypatch)
    Path("corpus/test.en").write_text("".join(f"{line}\n" for line in read_lines("corpus/train.en")[:4]))
    assert run_train("muon_mixture.yaml", "--test_file", "corpus/test", "corpus/train") == 0
    assert "Resuming from muon_mixture/checkpoint-6" in capsys.readouterr().err
    log = [entry for entry in read_trainer_state("muon_mixture")["log_history"] if "loss" in entry]
    assert log == [
        pytest.approx(entry, rel=1e-3, abs=1e-4) for entry in read_expected_values(2)["logs"]["muon_mixture"]
    ]
    results = read_results(Path("muon_mixture"))
    assert results["predict_test_not_held_out_count"] == 3  # The fourth, "A dog.", is a short phrase.
    assert results["predict_train_not_held_out_count"] == 30

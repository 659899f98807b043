"""One process at a time uses an output directory, and its weights, scores and card stay consistent after failures."""

import json
import shutil
import signal
from pathlib import Path

import pytest
from filelock import FileLock
from huggingface_hub import ModelCard

from hf_mlo import MLOTrainer
from hf_mlo.pipeline.run_state.lock import LOCK_FILE
from hf_mlo.training.checkpoints import find_corruption
from tests.helpers.runs import (
    load_saved_weights,
    make_run_flags,
    read_directory_files,
    read_json,
    read_results,
    run_on_two_ranks,
    run_train,
    write_corpus,
)
from tests.helpers.training import assert_identical

SCORING_OVERRIDES = {"do_train": False, "architecture": None, "config_overrides": None}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="module")
def finished_run(corpus, tmp_path_factory):
    """A finished run with checkpoints 6 and 12."""
    directory = tmp_path_factory.mktemp("finished")
    assert run_train(*make_run_flags(corpus, directory)) == 0
    return directory


@pytest.fixture
def run_directory(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "run")


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def read_card_scores(directory):
    scores = ModelCard.load(directory / "README.md").data.eval_results
    return {score.metric_type: score.metric_value for score in scores if score.dataset_name == "Test"}


def test_second_command_is_rejected_while_first_trains(corpus, finished_run, tmp_path, monkeypatch, capsys):
    directory, statuses, compute_loss = tmp_path / "run", [], MLOTrainer.compute_loss
    directory.mkdir()
    (tmp_path / "link").symlink_to(directory)

    def run_other_commands(self, *args, **kwargs):
        if self.state.global_step == 7:
            # Each nested command would otherwise reset the accelerator state that the training command uses.
            monkeypatch.setattr("accelerate.state.AcceleratorState._reset_state", lambda **_: None)
            files_before = read_directory_files(tmp_path)
            for output_dir, overrides in (
                (directory, {}),
                (tmp_path / "link", {"seed": 1, "overwrite_output_dir": True}),
                (directory, SCORING_OVERRIDES),
            ):
                statuses.append(run_train(*make_run_flags(corpus, output_dir, **overrides)))
            assert read_directory_files(tmp_path) == files_before
            monkeypatch.undo()
        return compute_loss(self, *args, **kwargs)

    monkeypatch.setattr(MLOTrainer, "compute_loss", run_other_commands)
    assert run_train(*make_run_flags(corpus, directory, overwrite_output_dir=True)) == 0
    assert statuses == [2, 2, 2]
    assert capsys.readouterr().err.count("Another command is using") == 3
    assert_identical(load_saved_weights(directory), load_saved_weights(finished_run))
    assert not (directory / LOCK_FILE).exists()


@pytest.mark.parametrize("lock_path", [f"inner/{LOCK_FILE}", ".hf-mlo-study.lock"])
def test_overwrite_is_rejected_while_nested_run_or_study_holds_lock(lock_path, corpus, tmp_path, capsys):
    with FileLock(tmp_path / "runs" / lock_path):
        assert run_train(*make_run_flags(corpus, tmp_path / "runs", overwrite_output_dir=True)) == 2
    assert "Cannot apply --overwrite_output_dir" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]


def test_locked_directory_is_rejected_on_every_rank(corpus, tmp_path):
    with FileLock(tmp_path / LOCK_FILE):
        process = run_on_two_ranks("run_translation.py", *make_run_flags(corpus, tmp_path), check=False)
        assert [path.name for path in tmp_path.iterdir()] == [LOCK_FILE]
    assert process.returncode != 0
    assert "Another command is using" in process.stderr
    assert "Connection" not in process.stderr


def test_stale_lock_file_is_ignored(corpus, tmp_path):
    (tmp_path / LOCK_FILE).touch()
    assert run_train(*make_run_flags(corpus, tmp_path, max_steps=1)) == 0


@pytest.mark.parametrize("output_dir", ["new/deep/run", "file", "file/run"])
def test_usage_error_leaves_no_lock_or_directory(output_dir, corpus, tmp_path):
    (tmp_path / "file").touch()
    assert run_train(*make_run_flags(corpus, tmp_path / output_dir, train_file="nowhere")) == 2
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_extended_run_interrupted_during_scoring_has_no_stale_scores(corpus, finished_run, run_directory, monkeypatch):
    arguments = make_run_flags(corpus, run_directory, num_train_epochs=3)
    shutil.copy(run_directory / "generated_predictions.txt", run_directory / "generated_predictions_dropped.txt")
    with monkeypatch.context() as patch:
        patch.setattr("hf_mlo.pipeline.run.compute_final_metrics", lambda *_: signal.raise_signal(signal.SIGINT))
        assert run_train(*arguments) == 130
    assert not [
        *run_directory.glob("README.md"),
        *run_directory.glob("generated_*.txt"),
        *run_directory.glob("predict_results.json"),
    ]
    assert "predict_bleu" not in read_results(run_directory)
    assert run_train(*arguments) == 0
    assert "| `num_train_epochs` | 3" in (run_directory / "README.md").read_text()
    assert read_card_scores(run_directory)["loss"] == round(read_results(run_directory)["predict_loss"], 4)
    assert_identical(load_saved_weights(run_directory / "superseded"), load_saved_weights(finished_run))
    assert read_card_scores(run_directory / "superseded") == read_card_scores(finished_run)


@pytest.mark.parametrize(
    ("name", "corrupt_file"),
    [
        ("model.safetensors", truncate_file),
        ("model.safetensors", Path.unlink),
        ("equalizer.safetensors", Path.unlink),
        ("tokenizer.json", Path.unlink),
        ("rnnsearch.py", truncate_file),
        ("trainer_state.json", truncate_file),
        ("all_results.json", truncate_file),
        ("run_record.json", truncate_file),
        ("run_record.json", Path.unlink),
    ],
)
def test_corrupt_finished_model_is_restored_from_checkpoint(name, corrupt_file, corpus, finished_run, run_directory):
    corrupt_file(run_directory / name)
    assert run_train(*make_run_flags(corpus, run_directory)) == 0
    assert_identical(load_saved_weights(run_directory), load_saved_weights(finished_run))
    assert all(
        (run_directory / file_name).read_bytes() == (finished_run / file_name).read_bytes()
        for file_name in ("tokenizer.json", "rnnsearch.py")
    )
    assert read_json(run_directory / "run_record.json")["finished"]
    assert read_card_scores(run_directory) == read_card_scores(finished_run)
    assert read_results(run_directory)["train_loss"] == pytest.approx(read_results(finished_run)["train_loss"])


@pytest.mark.parametrize(
    ("name", "corrupt_file", "has_manifest"),
    [
        ("config.json", truncate_file, True),
        ("equalizer.safetensors", Path.unlink, True),
        ("translation.json", Path.unlink, True),
        ("config.json", truncate_file, False),
        ("equalizer.safetensors", Path.unlink, False),
    ],
)
def test_corrupt_checkpoint_falls_back_to_previous_checkpoint(
    name, corrupt_file, has_manifest, corpus, finished_run, run_directory, capsys
):
    truncate_file(run_directory / "model.safetensors")
    corrupt_file(run_directory / "checkpoint-12" / name)
    if not has_manifest:
        (run_directory / "checkpoint-12" / "saved_files.json").unlink()
    assert run_train(*make_run_flags(corpus, run_directory)) == 0
    stderr = capsys.readouterr().err
    assert f"checkpoint-12 is incomplete ({name} is " in stderr
    assert f"Resuming from {run_directory / 'checkpoint-6'}" in stderr
    assert_identical(load_saved_weights(run_directory), load_saved_weights(finished_run))


def test_corrupt_model_without_checkpoint_is_rejected_with_file_name(corpus, run_directory, capsys):
    for checkpoint in run_directory.glob("checkpoint-*"):
        shutil.rmtree(checkpoint)
    (run_directory / "tokenizer.json").unlink()
    files_before = read_directory_files(run_directory)
    assert run_train(*make_run_flags(corpus, run_directory)) == 2
    assert "tokenizer.json is missing, and no checkpoint is complete" in capsys.readouterr().err
    assert read_directory_files(run_directory) == files_before


def test_finished_run_without_training_files_is_scored(corpus, finished_run, run_directory, capsys):
    for checkpoint in run_directory.glob("checkpoint-*"):
        shutil.rmtree(checkpoint)
    for name in ("equalizer.safetensors", "trainer_state.json", "training_args.bin", "train_results.json"):
        (run_directory / name).unlink()
    assert run_train(*make_run_flags(corpus, run_directory)) == 0
    assert "not trained again" in capsys.readouterr().err
    assert read_results(run_directory)["predict_loss"] == pytest.approx(read_results(finished_run)["predict_loss"])


def test_format_1_adapter_checkpoint_needs_no_model_config(run_directory):
    checkpoint = run_directory / "checkpoint-12"
    (checkpoint / "model.safetensors").rename(checkpoint / "adapter_model.safetensors")
    (checkpoint / "config.json").rename(checkpoint / "adapter_config.json")
    for name in ("generation_config.json", "saved_files.json"):
        (checkpoint / name).unlink()
    assert find_corruption(checkpoint) is None


def test_edited_config_is_not_treated_as_corrupt(corpus, run_directory, capsys):
    path = run_directory / "generation_config.json"
    path.write_text(json.dumps(read_json(path)))
    assert run_train(*make_run_flags(corpus, run_directory)) == 0
    assert "not trained again" in capsys.readouterr().err


@pytest.mark.parametrize("checkpoint_name", ["checkpoint-6", None])
def test_scoring_another_model_into_run_directory_is_rejected(
    checkpoint_name, corpus, finished_run, run_directory, capsys
):
    files_before = read_directory_files(run_directory)
    assert (
        run_train(
            *make_run_flags(
                corpus,
                run_directory,
                **SCORING_OVERRIDES,
                model_name_or_path=run_directory / checkpoint_name if checkpoint_name else finished_run,
            )
        )
        == 2
    )
    assert "Choose another --output_dir" in capsys.readouterr().err
    assert read_directory_files(run_directory) == files_before


@pytest.mark.parametrize("is_explicit", [False, True])
def test_model_of_run_is_scored_in_its_directory(is_explicit, corpus, finished_run, run_directory, capsys):
    overrides = SCORING_OVERRIDES | {"model_name_or_path": f"{run_directory}/."} if is_explicit else {"do_train": False}
    assert run_train(*make_run_flags(corpus, run_directory, **overrides)) == 0
    assert read_results(run_directory)["predict_loss"] == pytest.approx(read_results(finished_run)["predict_loss"])
    assert f"In {run_directory}" not in capsys.readouterr().err


def test_run_can_start_in_directory_that_holds_only_scores(corpus, finished_run, tmp_path):
    base_overrides = SCORING_OVERRIDES | {"model_name_or_path": finished_run, "max_steps": 1}
    assert run_train(*make_run_flags(corpus, tmp_path, **base_overrides)) == 0
    base_results = read_results(tmp_path, "predict")
    assert run_train(*make_run_flags(corpus, tmp_path, **base_overrides | {"do_train": None})) == 0
    assert read_json(tmp_path / "predict_results.json.previous") == base_results
    assert (
        read_card_scores(tmp_path)["loss"]
        == round(read_results(tmp_path)["predict_loss"], 4)
        != read_card_scores(finished_run)["loss"]
    )


@pytest.mark.parametrize(
    "overrides", [{"greater_is_better": False}, {"score_lowercase": True}, {"generation_num_beams": 2}], ids=str
)
def test_resume_with_different_model_selection_is_rejected(overrides, corpus, run_directory, capsys):
    files_before = read_directory_files(run_directory)
    assert run_train(*make_run_flags(corpus, run_directory, num_train_epochs=3, **overrides)) == 2
    assert f"{next(iter(overrides))} was" in capsys.readouterr().err
    assert read_directory_files(run_directory) == files_before

"""A resumed run keeps its metrics, learning rates and best model, and the commands that messages suggest work."""

import json
import shlex
import shutil
import signal
from pathlib import Path

import pytest

from hf_mlo import MLOTrainer
from hf_mlo.cli import main
from hf_mlo.tokenization.building import build_tokenizers
from tests.compatibility.fixtures import enter_release_directory
from tests.helpers.runs import (
    format_flags,
    load_saved_weights,
    make_run_flags,
    read_json,
    read_results,
    read_trainer_state,
    run_train,
    write_corpus,
)
from tests.helpers.training import assert_identical

SHORT_PAIRS = [
    ("Open file", "Datei öffnen"),
    ("Save as", "Speichern unter"),
    ("Print", "Drucken"),
    ("New window", "Neues Fenster"),
    ("Close tab", "Tab schließen"),
    ("Zoom in", "Vergrößern"),
    ("Select all", "Alles auswählen"),
    ("Undo", "Rückgängig"),
]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture
def format_1_directory(tmp_path, monkeypatch):
    enter_release_directory(1, tmp_path, monkeypatch)


def run_until_sigterm(step, arguments):
    """Run the train command, send SIGTERM during `step`, and return True if the command exits because of it."""
    compute_loss = MLOTrainer.compute_loss

    def raise_signal_and_compute_loss(self, *args, **kwargs):
        if self.state.global_step + 1 == step:
            signal.raise_signal(signal.SIGTERM)
        return compute_loss(self, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(MLOTrainer, "compute_loss", raise_signal_and_compute_loss)
        return run_train(*arguments) == 128 + signal.SIGTERM


def parse_suggested_arguments(stderr):
    """Return the arguments after `hf-mlo train` in the last line of `stderr`."""
    arguments = shlex.split(stderr.splitlines()[-1])
    assert arguments[:2] == ["hf-mlo", "train"]
    return arguments[2:]


def read_learning_rates(directory):
    return [record["learning_rate"] for record in read_trainer_state(directory)["log_history"] if "loss" in record]


def test_train_loss_and_runtime_cover_all_attempts(corpus, tmp_path):
    uninterrupted, run_directory = tmp_path / "uninterrupted", tmp_path / "run"
    assert run_train(*make_run_flags(corpus, uninterrupted, logging_steps=5)) == 0
    arguments = make_run_flags(corpus, run_directory, logging_steps=5)
    assert run_until_sigterm(3, arguments) and run_until_sigterm(12, arguments)
    path = run_directory / "checkpoint-12" / "run_record.json"
    record = read_json(path)
    record["totals"]["seconds"] = 1e6
    path.write_text(json.dumps(record))
    assert run_train(*arguments) == 0
    assert read_results(run_directory)["train_loss"] == pytest.approx(
        read_results(uninterrupted)["train_loss"], rel=1e-5
    )
    assert read_results(run_directory)["train_runtime"] == pytest.approx(1e6, rel=0.01)
    summary = next(entry for entry in read_trainer_state(run_directory)["log_history"] if "train_loss" in entry)
    assert all(summary[name] == read_results(run_directory)[name] for name in ("train_loss", "train_runtime"))


@pytest.mark.parametrize("save_overrides", [{}, {"save_steps": 1}], ids=str)
def test_command_suggested_after_nan_keeps_pretraining(save_overrides, corpus, tmp_path, capsys):
    run_directory, copied_run, fresh_run = tmp_path / "my run", tmp_path / "copy", tmp_path / "clean"
    assert (
        run_train(*make_run_flags(corpus, run_directory, mlo_learning_rate=1e30, token="hf_secret", **save_overrides))
        == 1
    )
    stderr = capsys.readouterr().err
    assert "hf_secret" not in stderr
    shutil.copytree(run_directory, copied_run)
    assert run_train(*parse_suggested_arguments(stderr)) == 0
    assert f"Resuming from {run_directory / 'checkpoint-6'}" in capsys.readouterr().err
    # The original command with only a lower `mlo_learning_rate` resumes from the same checkpoint.
    for directory in (copied_run, fresh_run):
        assert run_train(*make_run_flags(corpus, directory, mlo_learning_rate=0.003, **save_overrides)) == 0
        assert_identical(load_saved_weights(run_directory), load_saved_weights(directory))
    assert f"Resuming from {copied_run / 'checkpoint-6'}" in capsys.readouterr().err


def test_command_suggested_after_nan_without_checkpoint_restarts(corpus, tmp_path, capsys):
    assert run_train(*make_run_flags(corpus, tmp_path, learning_rate=1e30, max_steps=3)) == 1
    assert run_train(*parse_suggested_arguments(capsys.readouterr().err)) == 0


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"learning_rate": 0.001}, [0.03] * 3 + [0.001] * 9),
        ({"mlo_learning_rate": 0.001}, [0.03] * 6 + [0.001] * 6),
    ],
    ids=str,
)
def test_new_learning_rate_applies_at_explicit_checkpoint(overrides, expected, corpus, tmp_path, capsys):
    common_overrides = {"lr_scheduler_type": "constant", "logging_steps": 1}
    assert run_until_sigterm(3, make_run_flags(corpus, tmp_path, **common_overrides))
    assert (
        run_train(
            *make_run_flags(
                corpus, tmp_path, resume_from_checkpoint=tmp_path / "checkpoint-3", **common_overrides | overrides
            )
        )
        == 0
    )
    assert read_learning_rates(tmp_path) == pytest.approx(expected)


def test_next_best_checkpoint_replaces_lost_best_checkpoint(corpus, tmp_path, capsys):
    # The loss decreases, so with `greater_is_better` the first checkpoint is the best.
    selection_overrides = {"metric_for_best_model": "loss", "greater_is_better": True, "save_total_limit": 9}
    arguments = make_run_flags(
        corpus, tmp_path, mle_pretrain_epochs=0, max_steps=3, save_steps=1, **selection_overrides
    )
    assert run_train(*arguments) == 0
    assert read_trainer_state(tmp_path)["best_global_step"] == 1
    for directory in (tmp_path, tmp_path / "checkpoint-1"):
        (directory / "model.safetensors").unlink()
    assert run_train(*arguments) == 0
    assert "checkpoint-1 was the best and is lost" in capsys.readouterr().err
    assert_identical(load_saved_weights(tmp_path), load_saved_weights(tmp_path / "checkpoint-2"))


def make_short_pairs_flags(directory, **overrides):
    path = directory / "terms.tsv"
    path.write_text(
        "".join(f"{source}\t{target}\n" for source, target in [("en", "de"), *SHORT_PAIRS]), encoding="utf-8"
    )
    sizes = "embedding_size=32,hidden_size=48,encoder_layers=1,dropout=0,conditional_gru=true,tie_word_embeddings=true"
    values = {"source_lang": "en", "target_lang": "de", "train_file": path, "validation_file": path}
    values |= {"architecture": "rnnsearch", "config_overrides": sizes, "vocab_size": 500, "max_target_length": 20}
    values |= {"word_loss_weight": 0, "sentence_loss_weight": 0, "learning_rate": 0.01, "lr_scheduler_type": "constant"}
    values |= {"max_steps": 60, "eval_steps": 30, "disable_tqdm": True}
    return format_flags(**values | {"output_dir": directory / "run", "cache_dir": directory / "cache"} | overrides)


def test_references_too_short_for_bleu_select_by_chrf(tmp_path, capsys):
    assert run_train(*make_short_pairs_flags(tmp_path, metrics=["bleu", "ter"])) == 0
    assert "the best model is chosen by chrF" in capsys.readouterr().err
    assert (read_trainer_state(tmp_path / "run")["best_global_step"], read_results(tmp_path / "run")["eval_chrf"]) == (
        60,
        100,
    )
    assert main(["average", str(tmp_path / "run"), "--best", "1", "--output", str(tmp_path / "mean")]) == 0
    assert_identical(load_saved_weights(tmp_path / "mean"), load_saved_weights(tmp_path / "run"))


def test_bleu_is_kept_if_explicit_or_used_by_previous_attempt(tmp_path, capsys):
    assert run_train(*make_short_pairs_flags(tmp_path, max_steps=1, metric_for_best_model="bleu")) == 0
    assert "Set `metric_for_best_model` to chrf" in capsys.readouterr().err
    assert run_train(*make_short_pairs_flags(tmp_path, max_steps=2)) == 0
    assert "started with BLEU and keeps it" in capsys.readouterr().err
    assert read_trainer_state(tmp_path / "run")["best_metric"] == 0


def test_sentences_without_spaces_are_long_enough_for_bleu(tmp_path, capsys):
    (tmp_path / "zh.tsv").write_text(
        "en\tzh\nThe dog sleeps.\t狗在睡觉。\nI read a book.\t我在看书。\n", encoding="utf-8"
    )
    files = dict.fromkeys(("train_file", "validation_file"), tmp_path / "zh.tsv")
    assert run_train(*make_short_pairs_flags(tmp_path, max_steps=1, target_lang="zh", **files)) == 0
    assert "4 tokens" not in capsys.readouterr().err


@pytest.mark.usefixtures("format_1_directory")
def test_format_1_run_keeps_greater_is_better(capsys):
    assert run_train("unfinished.yaml", "--greater_is_better", "false") == 2
    assert "greater_is_better was True and is now False" in capsys.readouterr().err


@pytest.mark.usefixtures("format_1_directory")
@pytest.mark.parametrize("split", ["train", "validation"])
def test_format_1_run_with_changed_corpus_resumes_by_suggested_command(split, capsys):
    tokenizer = read_json("unfinished/checkpoint-6/tokenizer.json")["model"]
    for language, line in (("de", "Zwölf Boxkämpfer jagen Viktor"), ("en", "Twelve boxers hunt Viktor")):
        with Path(f"corpus/{split}.{language}").open("a", encoding="utf-8") as file:
            file.writelines(f"{line} {number}.\n" for number in range(9))
    assert run_train("unfinished.yaml") == 2
    stderr = capsys.readouterr().err
    assert "started under an earlier release, and its corpus now reads differently" in stderr
    assert run_until_sigterm(8, parse_suggested_arguments(stderr))
    stderr = capsys.readouterr().err
    assert "Resuming from unfinished/checkpoint-6" in stderr
    assert "omit --resume_from_checkpoint" in stderr
    for expected in ("Resuming from unfinished/checkpoint-8", "is finished"):
        assert run_train("unfinished.yaml") == 0
        assert expected in capsys.readouterr().err
    assert read_json("unfinished/tokenizer.json")["model"] == tokenizer


def test_format_1_run_resumes_with_its_moses_preprocessing(corpus, tmp_path, capsys):
    pytest.importorskip("sacremoses")
    arguments = make_run_flags(corpus, tmp_path, moses_tokenize=True, max_steps=3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "hf_mlo.pipeline.model_setup.build_tokenizers",
            lambda args, **rest: build_tokenizers(args, **rest | {"whole_words": False}),
        )
        assert run_until_sigterm(2, [*arguments, "--keep_placeholders", "false"])
    for path in tmp_path.rglob("run_record.json"):
        path.write_text(json.dumps(read_json(path) | {"first_format": 1}))
    assert run_train(*arguments) == 0
    assert f"Resuming from {tmp_path / 'checkpoint-2'}" in capsys.readouterr().err

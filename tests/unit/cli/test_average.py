import copy
import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForSeq2SeqLM

from hf_mlo import Translator
from hf_mlo.cli import main
from hf_mlo.data.training_record import TrainingRecord
from hf_mlo.experiments.averaging import select_best_checkpoints
from hf_mlo.model_wrappers.factory import wrap_model
from tests.helpers.models import make_tiny_model
from tests.helpers.runs import load_saved_weights, make_run_flags, read_directory_files, run_train, write_corpus
from tests.helpers.tokenizer_pairs import GERMAN, make_tokenizers


def run_average(*arguments):
    return main(["average", *map(str, arguments)])


@pytest.fixture(scope="module")
def trained_run(tmp_path_factory):
    """A run directory with checkpoints 6, 12 and 18."""
    directory = tmp_path_factory.mktemp("average")
    changes = {"num_train_epochs": 3, "save_total_limit": 3, "num_beams": 2, "separate_vocabularies": True}
    assert (
        run_train(*make_run_flags(write_corpus(directory / "data"), directory / "run", casing="lower", **changes)) == 0
    )
    return directory / "run"


@pytest.fixture
def run_directory(trained_run, tmp_path):
    return shutil.copytree(trained_run, tmp_path / "run")


def test_average_of_last_checkpoints_is_ordinary_model(run_directory, tmp_path):
    before, output_directory = read_directory_files(run_directory), tmp_path / "new" / "mean"
    assert run_average(run_directory, "--last", 2, "--output", output_directory) == 0
    first, second = (load_saved_weights(run_directory / f"checkpoint-{step}") for step in (12, 18))
    mean = {file: {name: (first[file][name] + second[file][name]) / 2 for name in first[file]} for file in first}
    assert "equalizer.safetensors" in mean
    torch.testing.assert_close(load_saved_weights(output_directory), mean)

    written = {path.as_posix() for path in read_directory_files(output_directory)}
    assert {"translation.json", "tokenizer.json", "target_tokenizer/tokenizer.json"} <= written
    assert not written & {"optimizer.pt", "trainer_state.json", "run_record.json"}
    translator = Translator.from_pretrained(output_directory)
    assert (translator.model.generation_config.num_beams, translator.model.generation_config.max_length) == (2, 12)
    assert len(translator([GERMAN])) == 1
    assert read_directory_files(run_directory) == before


def test_average_of_one_checkpoint_translates_identically(run_directory, tmp_path):
    assert run_average(run_directory, "--last", 1, "--output", tmp_path / "mean") == 0
    mean, last = (
        Translator.from_pretrained(directory) for directory in (tmp_path / "mean", run_directory / "checkpoint-18")
    )
    assert list(mean.stream([GERMAN])) == list(last.stream([GERMAN]))


def test_select_best_checkpoints_uses_validation_score(run_directory, caplog):
    scores = {3: 50, 6: 30, 12: 10, 18: 20}
    history = [{"step": step, "eval_bleu": score, "eval_loss": score} for step, score in scores.items()]
    (run_directory / "trainer_state.json").write_text(json.dumps({"global_step": 18, "log_history": history}))
    assert [path.name for path in select_best_checkpoints(run_directory, 2, "loss")] == [
        "checkpoint-12",
        "checkpoint-18",
    ]
    assert not caplog.text
    assert [path.name for path in select_best_checkpoints(run_directory, 2)] == ["checkpoint-6", "checkpoint-18"]
    assert "1 validation(s) with a better bleu have no checkpoint" in caplog.text


def test_select_best_checkpoints_defaults_to_metric_of_run(run_directory):
    history = [{"step": step, "eval_bleu": step, "eval_ter": step} for step in (6, 12, 18)]
    (run_directory / "trainer_state.json").write_text(json.dumps({"global_step": 18, "log_history": history}))
    record_path = run_directory / "checkpoint-18" / "run_record.json"
    record = json.loads(record_path.read_text())
    record["settings"]["metric_for_best_model"] = "ter"
    record_path.write_text(json.dumps(record))
    assert select_best_checkpoints(run_directory, 1) == [run_directory / "checkpoint-6"]


def test_average_skips_truncated_checkpoint(run_directory, tmp_path, capsys):
    (run_directory / "checkpoint-18" / "model.safetensors").write_bytes(b"truncated")
    assert run_average(run_directory, "--last", 2, "--output", tmp_path / "mean") == 0
    assert f"{run_directory / 'checkpoint-6'}, {run_directory / 'checkpoint-12'}." in capsys.readouterr().out


@pytest.mark.parametrize(("name", "dtype"), [("marian", torch.bfloat16), ("lstm", torch.float32)])
def test_average_handles_shards_half_precision_and_buffers(tmp_path, name, dtype):
    base_model = make_tiny_model(name)
    wrap_model(base_model).freeze_unsaved_weights()
    models = [copy.deepcopy(base_model) for _ in range(3)]
    for seed, model in enumerate(models):
        for weight in model.parameters():
            weight.data += 0.1 * weight.requires_grad * torch.randn_like(weight)
        model.to(dtype)
        for buffer in model.buffers():
            buffer += seed
        model.save_pretrained(tmp_path / str(seed), max_shard_size="4KB")
    assert run_average(*(tmp_path / str(seed) for seed in range(3)), "--output", tmp_path / "mean") == 0
    for key, weight in AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "mean").state_dict().items():
        stacked = torch.stack([model.state_dict()[key] for model in models])
        torch.testing.assert_close(
            weight, stacked.double().mean(0).to(dtype) if stacked.is_floating_point() else stacked[-1]
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run", "--last N"),
        ("run --last 4", "--save_total_limit"),
        ("run --last 0", "at least 1"),
        ("run --best 2 --metric ter", "validation ter"),
        ("run --last 2 --metric chrf", "--best"),
        ("missing --last 2", "not a directory"),
        ("run missing", "no weights"),
        ("run/checkpoint-6 other_size", "different names or sizes"),
        ("run/checkpoint-6 run/checkpoint-12", "different tokenizers"),
        ("run --last 1 --output run", "already exists"),
    ],
)
def test_usage_error_writes_nothing(run_directory, tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    make_tiny_model().save_pretrained("other_size")
    make_tokenizers(tmp_path / "cache").save_pretrained(run_directory / "checkpoint-12")
    before = read_directory_files(tmp_path)
    assert run_average("--output", "mean", *arguments.split()) == 2
    assert message in capsys.readouterr().err
    assert read_directory_files(tmp_path) == before


@pytest.mark.parametrize(("name", "value"), [("model.safetensors", torch.nan), ("equalizer.safetensors", torch.inf)])
def test_average_rejects_non_finite_weight(run_directory, tmp_path, capsys, name, value):
    path = run_directory / "checkpoint-12" / name
    tensors = {key: tensor.clone() for key, tensor in load_file(path).items()}
    tensors[max(tensors)].view(-1)[-1] = value
    save_file(tensors, path)
    assert run_average(path.parent, run_directory / "checkpoint-18", "--output", tmp_path / "new" / "mean") == 2
    assert f"{path} is not finite" in capsys.readouterr().err
    assert not (tmp_path / "new").exists()


def train_run(trained_run, output_directory, **flags):
    assert run_train(*make_run_flags(trained_run.with_name("data"), output_directory, test_file=None, **flags)) == 0
    return output_directory


def test_average_rejects_runs_from_scratch_with_different_seeds(trained_run, tmp_path, capsys):
    runs = [train_run(trained_run, tmp_path / str(seed), seed=seed) for seed in (1, 2)]
    assert run_average(*runs, "--output", tmp_path / "mean") == 2
    assert "unrelated weights" in capsys.readouterr().err
    assert not (tmp_path / "mean").exists()


def test_average_accepts_fine_tunes_and_merges_their_training_records(trained_run, tmp_path):
    flags = {"model_name_or_path": trained_run, "architecture": None, "config_overrides": None, "vocab_size": None}
    corpus = write_corpus(tmp_path / "data", (("train", 64),))
    runs = [
        train_run(trained_run, tmp_path / "first", **flags, seed=1),
        train_run(trained_run, tmp_path / "second", **flags, seed=2, train_file=corpus / "train"),
    ]
    assert run_average(trained_run, *reversed(runs), "--output", tmp_path / "mean") == 0
    first, second, mean = (
        set(TrainingRecord.read(directory).merge_parts().sources) for directory in (*runs, tmp_path / "mean")
    )
    assert first < second == mean


def test_average_rejects_tensor_that_every_input_lacks(run_directory, tmp_path, capsys):
    paths = [run_directory / f"checkpoint-{step}" / "model.safetensors" for step in (12, 18)]
    for path in paths:
        save_file({key: tensor for key, tensor in load_file(path).items() if "readout" not in key}, path)
        path.with_name("saved_files.json").unlink()
    assert run_average(run_directory, "--last", 2, "--output", tmp_path / "mean") == 2
    assert "are missing from" in capsys.readouterr().err


def test_average_rejects_only_unrelated_weights(run_directory, tmp_path, capsys):
    assert run_average(run_directory, "--last", 3, "--output", tmp_path / "same_run") == 0
    assert "Warning" not in capsys.readouterr().err
    for seed in range(2):
        make_tiny_model("marian", seed).save_pretrained(tmp_path / str(seed))
    assert run_average(tmp_path / "0", tmp_path / "1", "--output", tmp_path / "different_seeds") == 2
    assert "unrelated weights" in capsys.readouterr().err

"""Checksums of checkpoints, checks of the weights that a trainer loads, and the modes and privacy of saved files."""

import json
import os
import shutil
import stat

import pytest
import torch
from safetensors.torch import load_file, save_file

from hf_mlo.cli import main
from hf_mlo.errors import UsageError
from hf_mlo.hub.files import collect_publishable_files
from hf_mlo.model_wrappers.loading import load_model
from hf_mlo.utils.filenames import TRAINING_RECORD_FILE
from tests.helpers.runs import format_flags, load_saved_weights, make_run_flags, run_train, write_corpus
from tests.helpers.training import ALL_TERMS, SAVE_EACH_STEP, StepCallback, assert_identical, make_trainer

UMASK = 0o027
TRANSFORMER = {
    "architecture": "transformer",
    "config_overrides": "d_model=16,encoder_layers=1,decoder_layers=1,encoder_ffn_dim=8,decoder_ffn_dim=8",
}


def zero_block(path):
    """Overwrite bytes in the middle of the file, which changes neither its size nor its header."""
    content = path.read_bytes()
    start = len(content) * 2 // 3
    path.write_bytes(content[:start] + bytes(64) + content[start + 64 :])


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("saved_weights") / "data")


@pytest.fixture(scope="module")
def finished_run(corpus):
    """A run with checkpoints 6 and 12, beside its `mean` and its `export`. All are saved under `UMASK`."""
    run_directory, previous_umask = corpus.with_name("run"), os.umask(UMASK)
    try:
        assert run_train(*make_run_flags(corpus, run_directory, **TRANSFORMER)) == 0
        assert main(["average", str(run_directory), "--last", "2", "--output", str(corpus.with_name("mean"))]) == 0
        assert main(["export", str(run_directory), "--output", str(corpus.with_name("export"))]) == 0
    finally:
        os.umask(previous_umask)
    return run_directory


@pytest.mark.parametrize("name", ["run", "mean", "export"])
def test_saved_files_have_the_mode_of_the_umask(finished_run, name):
    paths = [path for path in finished_run.with_name(name).rglob("*") if path.is_file()]
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o666 & ~UMASK}


def test_training_record_is_neither_pushed_nor_exported(finished_run, tmp_path):
    run_directory = shutil.copytree(finished_run, tmp_path / "run")
    assert (run_directory / TRAINING_RECORD_FILE).is_file()
    assert not any(name.endswith(TRAINING_RECORD_FILE) for name in collect_publishable_files(run_directory, (), None))
    assert not (finished_run.with_name("export") / TRAINING_RECORD_FILE).exists()


@pytest.mark.parametrize("name", ["model.safetensors", "equalizer.safetensors", "optimizer.pt", TRAINING_RECORD_FILE])
def test_checkpoint_with_zeroed_block_is_skipped(name, corpus, finished_run, tmp_path, capsys):
    run_directory = shutil.copytree(finished_run, tmp_path / "run")
    zero_block(run_directory / "model.safetensors")
    zero_block(run_directory / "checkpoint-12" / name)
    assert run_train(*make_run_flags(corpus, run_directory, **TRANSFORMER)) == 0
    stderr = capsys.readouterr().err
    assert f"{name} is corrupt" in stderr and f"Resuming from {run_directory / 'checkpoint-6'}" in stderr
    assert_identical(load_saved_weights(run_directory), load_saved_weights(finished_run))


def test_average_rejects_named_checkpoint_with_zeroed_block(finished_run, tmp_path, capsys):
    checkpoint = shutil.copytree(finished_run / "checkpoint-6", tmp_path / "checkpoint-6")
    zero_block(checkpoint / "model.safetensors")
    assert main(["average", str(checkpoint), str(finished_run), "--output", str(tmp_path / "mean")]) == 2
    assert "checksum" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["", "checkpoint-6"])
def test_commands_reject_model_with_zeroed_block(name, corpus, finished_run, tmp_path, capsys):
    model, output = shutil.copytree(finished_run / name, tmp_path / "model"), tmp_path / "output"
    zero_block(model / "model.safetensors")
    for command in (
        ["translate", model, "--input", corpus / "test.de"],
        ["average", model, finished_run, "--output", output],
        ["export", model, "--output", output],
        ["train", *format_flags(model_name_or_path=model, train_file=corpus / "train", output_dir=output)],
    ):
        assert main(list(map(str, command))) == 2
        assert f"on purpose, delete {model / 'saved_files.json'}" in capsys.readouterr().err
    (model / "saved_files.json").unlink()
    load_model(str(model))


def test_model_that_save_pretrained_replaced_is_loaded(finished_run, tmp_path, caplog):
    directory, model = shutil.copytree(finished_run, tmp_path / "run"), load_model(str(finished_run))
    model.get_input_embeddings().weight.data += 1
    model.save_pretrained(directory)
    assert load_model(str(directory)).get_input_embeddings().weight.equal(model.get_input_embeddings().weight)
    assert "not verified" in caplog.text
    (directory / "trainer_state.json").touch()  # As in a copy that did not preserve the modification times.
    with pytest.raises(UsageError, match="checksum"):
        load_model(str(directory))


def test_weights_rewritten_in_half_precision_are_loaded(finished_run, tmp_path):
    path = shutil.copytree(finished_run, tmp_path / "run") / "model.safetensors"
    save_file({name: tensor.half() for name, tensor in load_file(path).items()}, path, {"format": "pt"})
    expected = load_model(str(finished_run)).get_input_embeddings().weight.half().float()
    assert load_model(str(path.parent), dtype=torch.float32).get_input_embeddings().weight.equal(expected)


def test_save_model_updates_the_manifest_of_an_earlier_run(finished_run, tmp_path, caplog):
    directory, model = shutil.copytree(finished_run, tmp_path / "run"), load_model(str(finished_run))
    model.get_input_embeddings().weight.data += 1
    make_trainer(directory, model).save_model()
    load_model(str(directory))
    assert "not verified" not in caplog.text
    zero_block(directory / "model.safetensors")
    with pytest.raises(UsageError, match="checksum"):
        load_model(str(directory))


@pytest.mark.parametrize("name", ["model.safetensors", "equalizer.safetensors"])
def test_trainer_resumes_without_checksums_only_from_finite_weights(name, tmp_path):
    make_trainer(tmp_path, max_steps=1, **ALL_TERMS, **SAVE_EACH_STEP).train()
    checkpoint = tmp_path / "checkpoint-1"
    sizes = json.loads((checkpoint / "saved_files.json").read_text())["sizes"]
    (checkpoint / "saved_files.json").write_text(json.dumps({"format_version": 1, "sizes": sizes}))
    assert make_trainer(tmp_path, max_steps=2, **ALL_TERMS).train(True).global_step == 2
    save_file({key: tensor * torch.nan for key, tensor in load_file(checkpoint / name).items()}, checkpoint / name)
    with pytest.raises(UsageError, match="is not finite"):
        make_trainer(tmp_path, max_steps=2, **ALL_TERMS).train(str(checkpoint))


def test_trainer_does_not_load_corrupt_best_checkpoint(tmp_path):
    selection = {"eval_strategy": "steps", "load_best_model_at_end": True, "metric_for_best_model": "loss"}
    callback = StepCallback(1, lambda: zero_block(tmp_path / "checkpoint-1" / "model.safetensors"))
    # Without updates every checkpoint has the same score, so the first is the best.
    settings = selection | SAVE_EACH_STEP | {"max_steps": 2, "learning_rate": 0.0}
    with pytest.raises(UsageError, match=r"checkpoint-1, model\.safetensors is corrupt"):
        make_trainer(tmp_path, extra={"callbacks": [callback]}, **settings).train()


@pytest.mark.parametrize("size_limit", [1000, 8000])
@pytest.mark.parametrize("command", [["export"], ["average", "--last", "2"]], ids=str)
def test_full_disk_is_a_usage_error_and_leaves_no_files(command, size_limit, finished_run, tmp_path, capsys):
    resource = pytest.importorskip("resource")
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, previous_limits[1]))
    try:
        status = main([*command, str(finished_run), "--output", str(tmp_path / "output")])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)
    assert status == 2
    assert f"Cannot write {tmp_path / 'output'}: File too large. Free some space" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())

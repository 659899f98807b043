"""Rerunning the train command gives the weights of an uninterrupted run, however the first attempt ended."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from hf_mlo import MLOTrainer
from tests.helpers.runs import (
    REPOSITORY_ROOT,
    SELF_SIGNALING_SCRIPT,
    load_saved_weights,
    make_run_flags,
    read_trainer_state,
    run_python,
    run_train,
    write_corpus,
)
from tests.helpers.training import assert_identical


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="module")
def uninterrupted_run(corpus, tmp_path_factory):
    directory = tmp_path_factory.mktemp("uninterrupted")
    assert run_train(*make_run_flags(corpus, directory, num_train_epochs=3)) == 0
    return directory


@pytest.fixture
def default_sighup():
    """Restore the default action of SIGHUP, which is ignored if the tests run under `nohup`."""
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, previous_handler)


def assert_resumes(arguments, directory, uninterrupted_run):
    def read_eval_losses(run):
        history = read_trainer_state(run)["log_history"]
        return [(record["step"], record["eval_loss"]) for record in history if "eval_loss" in record]

    assert run_train(*arguments) == 0
    assert_identical(load_saved_weights(directory), load_saved_weights(uninterrupted_run))
    assert read_eval_losses(directory) == read_eval_losses(uninterrupted_run)


# An epoch has 6 steps, so these are in the middle of an epoch, at the end of one, and at the end of the run.
@pytest.mark.parametrize(
    ("number", "step"), [(signal.SIGTERM, 9), (signal.SIGINT, 12), (signal.SIGTERM, 18), (signal.SIGHUP, 8)]
)
@pytest.mark.usefixtures("default_sighup")
def test_signal_saves_checkpoint_and_stops(number, step, corpus, uninterrupted_run, tmp_path, monkeypatch):
    arguments, compute_loss = make_run_flags(corpus, tmp_path, num_train_epochs=3), MLOTrainer.compute_loss

    def signal_and_compute_loss(self, *args, **kwargs):
        if self.state.global_step + 1 == step:
            signal.raise_signal(number)
        return compute_loss(self, *args, **kwargs)

    monkeypatch.setattr(MLOTrainer, "compute_loss", signal_and_compute_loss)
    assert run_train(*arguments) == 128 + number
    assert (tmp_path / f"checkpoint-{step}").is_dir()
    assert not (tmp_path / "model.safetensors").exists()
    assert_resumes(arguments, tmp_path, uninterrupted_run)


def send_signal_during_evaluation(monkeypatch, number, step):
    prediction_step, is_sent = MLOTrainer.prediction_step, False

    def signal_and_predict(self, *args, **kwargs):
        nonlocal is_sent
        if self.state.global_step == step and not is_sent:
            is_sent = True
            signal.raise_signal(number)
        return prediction_step(self, *args, **kwargs)

    monkeypatch.setattr(MLOTrainer, "prediction_step", signal_and_predict)


def test_signal_during_last_evaluation_saves_checkpoint(corpus, uninterrupted_run, tmp_path, monkeypatch):
    arguments = make_run_flags(corpus, tmp_path, num_train_epochs=3)
    send_signal_during_evaluation(monkeypatch, signal.SIGINT, step=18)
    assert run_train(*arguments) == 128 + signal.SIGINT
    assert (tmp_path / "checkpoint-18").is_dir()
    assert_resumes(arguments, tmp_path, uninterrupted_run)


@pytest.mark.usefixtures("default_sighup")
def test_sighup_stays_ignored_under_nohup(corpus, tmp_path, monkeypatch):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    send_signal_during_evaluation(monkeypatch, signal.SIGHUP, step=6)
    assert run_train(*make_run_flags(corpus, tmp_path)) == 0


# Signals its own process group during the first evaluation, as a terminal or a job scheduler would. It first closes
# the descriptor `sys.argv[2]`, which is the only reader of its output.
GROUP_SIGNAL_SCRIPT = """
import itertools, os, signal, sys
from hf_mlo import MLOTrainer
from hf_mlo.cli import main

number, reader = map(int, sys.argv[1:3])
prediction_step, call_indices = MLOTrainer.prediction_step, itertools.count()
os.register_at_fork(after_in_child=lambda: os.dup2(0, reader))

def signal_and_predict(self, *args, **kwargs):
    if next(call_indices) == 0:
        os.dup2(0, reader)
        os.killpg(os.getpid(), number)
    return prediction_step(self, *args, **kwargs)

MLOTrainer.prediction_step = signal_and_predict
sys.exit(main(["train", *sys.argv[3:]]))
"""


@pytest.mark.usefixtures("default_sighup")
@pytest.mark.parametrize(
    ("number", "open_output", "worker_flags"),
    [
        (signal.SIGHUP, os.openpty, {}),
        (signal.SIGTERM, os.pipe, {"dataloader_persistent_workers": True}),
        (signal.SIGINT, os.pipe, {"dataloader_multiprocessing_context": "forkserver"}),
    ],
    ids=["closed terminal", "job scheduler", "Ctrl-C with tee"],
)
def test_group_signal_during_evaluation_saves_checkpoint(number, open_output, worker_flags, corpus, tmp_path):
    worker_flags = worker_flags | {"dataloader_num_workers": 1, "per_device_eval_batch_size": 1}
    arguments = make_run_flags(corpus, tmp_path, **worker_flags, logging_steps=6, disable_tqdm=False)
    reader, writer = open_output()
    with subprocess.Popen(
        [sys.executable, "-c", GROUP_SIGNAL_SCRIPT, str(int(number)), str(reader), *arguments],
        cwd=REPOSITORY_ROOT,
        stdin=subprocess.DEVNULL,
        stdout=writer,
        stderr=writer,
        pass_fds=[reader],
        start_new_session=True,
    ) as process:
        os.close(reader)
        os.close(writer)
        try:
            assert process.wait(timeout=240) == 128 + number
        finally:
            process.kill()
    assert (tmp_path / "checkpoint-6" / "trainer_state.json").is_file()


def test_resume_after_sigkill_during_save(corpus, uninterrupted_run, tmp_path):
    arguments = make_run_flags(corpus, tmp_path, num_train_epochs=3)
    assert (
        run_python(SELF_SIGNALING_SCRIPT, "SIGKILL", "_save_rng_state", 2, *arguments, check=False).returncode
        == -signal.SIGKILL
    )
    assert (tmp_path / "checkpoint-12" / "optimizer.pt").exists()
    assert_resumes(arguments, tmp_path, uninterrupted_run)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_resume_after_full_disk_at_final_save(corpus, uninterrupted_run, tmp_path, monkeypatch, capsys):
    arguments, log = make_run_flags(corpus, tmp_path, num_train_epochs=3), MLOTrainer.log

    def simulate_full_disk_and_log(self, logs, *args):
        if "train_runtime" in logs:
            (tmp_path / "tokenizer.json").symlink_to("/dev/full")
        log(self, logs, *args)

    with monkeypatch.context() as patch:
        patch.setattr(MLOTrainer, "log", simulate_full_disk_and_log)
        assert run_train(*arguments) == 1
    assert "Free some disk space" in capsys.readouterr().err
    (tmp_path / "tokenizer.json").unlink()
    assert_resumes(arguments, tmp_path, uninterrupted_run)

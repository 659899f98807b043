"""Scheduling of runs in child processes: resource limits, concurrency, timing and signals."""

import os
import signal
import subprocess
import sys
import time
from unittest.mock import Mock

import psutil
import pytest
import torch
from filelock import FileLock

from hf_mlo.experiments.run_process import RunProcess
from hf_mlo.experiments.runs import Run
from hf_mlo.experiments.scheduler import create_slots, list_visible_gpus
from hf_mlo.pipeline.run_state.run_record import RunRecord
from hf_mlo.utils.filenames import RECORD_FILE
from tests.helpers.runs import REPOSITORY_ROOT, load_saved_weights
from tests.helpers.studies import (
    get_run_directories,
    patch_run_processes,
    read_study_report,
    run_experiment,
    write_study,
)

# Wraps `hf_mlo.cli.study_run`. A run that follows pretraining blocks after its first step until another run does too.
BARRIER_SCRIPT = """
import os, pathlib, runpy, sys, time
from hf_mlo import MLOTrainer

def run_step_and_wait(trainer, *args, step=MLOTrainer.training_step, **kwargs):
    loss = step(trainer, *args, **kwargs)
    (barrier_directory / str(os.getpid())).touch()
    for _ in range(3000):
        if len(list(barrier_directory.iterdir())) == 2:
            return loss
        time.sleep(0.1)
    sys.exit("No other run was training.")

barrier_directory = pathlib.Path(sys.argv.pop(1))
if "stop_after_pretraining" not in pathlib.Path(sys.argv[-1]).read_text():
    MLOTrainer.training_step = run_step_and_wait
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


def test_create_slots_assigns_gpus_round_robin(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    for job_count, expected in ((None, ["5", "3"]), (3, ["5", "3", "5"])):
        assert [slot["CUDA_VISIBLE_DEVICES"] for slot in create_slots(job_count, 1, list_visible_gpus())] == expected


def test_create_slots_limits_job_count_but_not_thread_count(monkeypatch):
    memory = psutil.virtual_memory()
    monkeypatch.setattr("hf_mlo.experiments.scheduler._count_cores", lambda: 8)
    for gigabytes, thread_count, expected_count in ((64, 1, 8), (64, 3, 2), (64, 16, 1), (7, 1, 3)):
        monkeypatch.setattr(psutil, "virtual_memory", lambda size=gigabytes << 30: memory._replace(available=size))
        assert [slot["OMP_NUM_THREADS"] for slot in create_slots(None, thread_count, [])] == [
            str(thread_count)
        ] * expected_count


def test_study_run_waits_for_lock_and_exits_on_stdin_eof(tmp_path):
    command = [sys.executable, "-m", "hf_mlo.cli.study_run", tmp_path / "lock", "--version"]
    with FileLock(tmp_path / "lock"):
        run = subprocess.run(command, cwd=REPOSITORY_ROOT, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
    assert (run.returncode, run.stdout) == (-signal.SIGTERM, b"")


def test_run_process_accumulates_only_training_time(tmp_path, monkeypatch):
    clock, process = Mock(), Mock()
    monkeypatch.setattr("hf_mlo.experiments.run_process.time.monotonic", clock)
    monkeypatch.setattr(psutil, "Popen", lambda *_, **__: process)
    monkeypatch.setattr(Run, "latest_checkpoint", tmp_path)
    run = Run("run", tmp_path / "seed-1", {})
    process.poll.return_value = None
    # The first process is killed with its study, so only its last poll has saved its time.
    for events in ({10: "start", 40: None}, {105: None, 110: "start", 130: "end", 190: None}):
        clock.return_value = min(events) - 5
        run_process = RunProcess(run, {})
        for now, event in events.items():
            clock.return_value, process.cpu_times.return_value = now, (now / 2, 0)
            if event:
                RunRecord({}, {}, {}, finished=event == "end").save_pretrained(run.directory)
                os.utime(run.directory / RECORD_FILE, (now, now))
            run_process.poll()
    progress = run.read_progress()
    assert (progress.training_seconds, progress.training_cpu_seconds) == (30 + 20, 15 + 10)


def test_concurrent_runs_wait_for_pretraining_and_match_sequential_runs(tmp_path, monkeypatch):
    monkeypatch.setattr("hf_mlo.experiments.curves.plot_curves", lambda *_: [])
    sequential, concurrent, barrier_directory = (tmp_path / name for name in ("sequential", "concurrent", "barrier"))
    for directory in (sequential, concurrent, barrier_directory):
        directory.mkdir()
    variants = {"sampling": {"scheduled_sampling": "word", "sampling_decay": 2}}
    with patch_run_processes():
        assert run_experiment(write_study(sequential, variants), "--jobs", 1) == 0

    processes, statuses_at_start = [], []

    def start_process(command, popen=psutil.Popen, **options):
        statuses_at_start.append([process.poll() for process in processes])
        python, module_and_arguments = command[0], command[command.index("hf_mlo.cli.study_run") :]
        processes.append(
            popen(
                [python, "-c", BARRIER_SCRIPT, barrier_directory, *module_and_arguments], cwd=REPOSITORY_ROOT, **options
            )
        )
        return processes[-1]

    monkeypatch.setattr(psutil, "Popen", start_process)
    assert run_experiment(write_study(concurrent, variants), "--jobs", 2) == 0

    # The second slot stayed empty until pretraining had ended.
    assert statuses_at_start == [[], [0], [0, None]]
    assert {int(path.name) for path in barrier_directory.iterdir()} == {process.pid for process in processes[1:]}
    assert read_study_report(concurrent)["test_sets"] == read_study_report(sequential)["test_sets"]
    for key, directory in get_run_directories(concurrent).items():
        assert f"Resuming from {concurrent}/out/pretraining" in directory.with_suffix(".log").read_text()
        assert load_saved_weights(directory)
        torch.testing.assert_close(
            load_saved_weights(directory), load_saved_weights(get_run_directories(sequential)[key]), rtol=0, atol=0
        )


@pytest.mark.slow
def test_interrupted_study_resumes_to_same_scores(tmp_path):
    variants, settings = (
        {"sampling": {"scheduled_sampling": "word"}},
        {"num_train_epochs": 16, "mle_pretrain_epochs": 8},
    )
    uninterrupted, interrupted = tmp_path / "uninterrupted", tmp_path / "interrupted"
    for directory in (uninterrupted, interrupted):
        directory.mkdir()
        write_study(directory, variants, settings)
    with patch_run_processes():
        assert run_experiment(uninterrupted / "study.yaml") == 0

    command = [sys.executable, "-m", "hf_mlo", "experiment", interrupted / "study.yaml", "--jobs", "1"]
    for signal_number, run_pattern, kill_runs in (
        (signal.SIGTERM, "pretraining/*", False),
        (signal.SIGKILL, "runs/control-*", False),
        (signal.SIGKILL, "runs/sampling-*", True),
    ):
        study = psutil.Popen(command, cwd=REPOSITORY_ROOT)
        while not any(interrupted.glob(f"out/{run_pattern}/seed-1/checkpoint-*/trainer_state.json")):
            assert study.poll() is None
            time.sleep(0.02)
        (run,) = (child for child in study.children() if "hf_mlo.cli.study_run" in child.cmdline())
        study.send_signal(signal_number)
        if kill_runs:
            run.kill()
        assert study.wait(60) == (128 + signal_number if signal_number == signal.SIGTERM else -signal_number)
        wait_until_exited(run)
        assert not any(interrupted.glob(f"out/{run_pattern}/seed-1/generated_predictions.txt"))
    assert run_experiment(interrupted / "study.yaml") == 0

    assert read_study_report(interrupted)["test_sets"] == read_study_report(uninterrupted)["test_sets"]
    for key, directory in get_run_directories(interrupted).items():
        assert "Resuming from " + str(directory) in directory.with_suffix(".log").read_text()
        torch.testing.assert_close(
            load_saved_weights(directory), load_saved_weights(get_run_directories(uninterrupted)[key]), rtol=0, atol=0
        )


def wait_until_exited(process):
    for _ in range(600):
        try:
            if process.status() == psutil.STATUS_ZOMBIE:
                return
        except psutil.NoSuchProcess:
            return
        time.sleep(0.1)
    process.kill()
    pytest.fail("A run outlived its study.")

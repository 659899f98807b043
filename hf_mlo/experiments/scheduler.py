"""Execute a study's runs concurrently, each in a child process."""

import logging
import os
import signal
import sys
import threading
import time
from contextlib import ExitStack

import psutil
import torch

from hf_mlo.experiments.run_process import RunProcess, Slot
from hf_mlo.experiments.runs import Run
from hf_mlo.experiments.tables import format_duration

logger = logging.getLogger(__name__)

_MEMORY_BYTES_PER_RUN = 2 << 30
_POLL_SECONDS = 0.1


def list_visible_gpus() -> list[str]:
    """Return the identifiers of the visible GPUs, in the form that `CUDA_VISIBLE_DEVICES` takes."""
    gpu_count = torch.cuda.device_count()
    if visible_devices := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return [name.strip() for name in visible_devices.split(",")][:gpu_count]
    return [str(index) for index in range(gpu_count)]


def create_slots(job_count: int | None, thread_count: int, gpus: list[str]) -> list[Slot]:
    """Return `job_count` slots of `thread_count` threads each, and assign `gpus` to them round-robin.

    `job_count` defaults to the number of GPUs, or without GPUs to as many runs as the cores and memory allow.
    `thread_count` is never derived from `job_count`, because it changes floating-point rounding and thus the scores.
    """
    if job_count is None:
        max_jobs_by_memory = psutil.virtual_memory().available // _MEMORY_BYTES_PER_RUN
        job_count = len(gpus) or max(1, min(_count_cores() // thread_count, max_jobs_by_memory))
    thread_limits = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"), str(thread_count))
    return [
        thread_limits | ({"CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)]} if gpus else {})
        for index in range(job_count)
    ]


def execute_runs(runs: list[Run], slots: list[Slot]) -> list[Run]:
    """Execute `runs` in order, one in each free slot, and return those that failed.

    On SIGINT or SIGTERM, wait for each active run to save a checkpoint before exiting.
    """
    queued_runs, free_slots = list(runs), list(slots)
    active_processes: list[RunProcess] = []
    failed_runs: list[Run] = []
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            previous_handler = signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
            stack.callback(signal.signal, signal.SIGTERM, previous_handler)
        stack.callback(_stop_processes, active_processes)
        while queued_runs or active_processes:
            for run in list(queued_runs):
                if not free_slots or run.pretraining in [*queued_runs, *(process.run for process in active_processes)]:
                    continue
                queued_runs.remove(run)
                if run.pretraining in failed_runs and not run.has_weights:
                    logger.warning(f"Skipped {run.title}, because its pretraining failed.")
                    failed_runs.append(run)
                else:
                    logger.info(f"[{len(runs) - len(queued_runs)}/{len(runs)}] Started {run.title}.")
                    active_processes.append(RunProcess(run, free_slots.pop(0)))
            time.sleep(_POLL_SECONDS)
            exited_processes = [process for process in active_processes if process.poll()]
            for process in exited_processes:
                active_processes.remove(process)
                free_slots.append(process.slot)
                _log_outcome(process)
                if process.progress.state != "finished":
                    failed_runs.append(process.run)
    return failed_runs


def _count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _log_outcome(process: RunProcess) -> None:
    run = process.run
    if process.progress.state == "finished":
        logger.info(f"Finished {run.title}, after {format_duration(process.progress.training_seconds)} of training.")
    else:
        logger.warning(f"{run.title} failed; see {run.get_sidecar_path('log')}. {process.read_error_message()}")


def _stop_processes(processes: list[RunProcess]) -> None:
    try:
        for process in processes:
            process.request_stop()
        if processes:
            logger.info("Stopping after each run has saved a checkpoint. The same command resumes the study.")
        while processes := [process for process in processes if not process.poll()]:
            time.sleep(_POLL_SECONDS)
    finally:  # After a second signal, kill the processes that are still running.
        for process in processes:
            process.kill()

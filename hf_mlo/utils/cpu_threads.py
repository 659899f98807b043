"""Prevents PyTorch's CPU threads from stalling each other while other processes compete for the cores.

An OpenMP thread that has finished its part of an operation spin-waits for the next one. On a contended core, this
takes time from the threads that still have work. Sleeping immediately would slow small models on an unloaded machine,
and using fewer threads would change floating-point rounding. GNU OpenMP, which PyTorch uses on Linux, spins only
briefly while it manages more threads than there are cores. So while the cores are contended, this module oversubscribes
OpenMP with dummy threads that do no work.
"""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import psutil

_POLL_INTERVAL_SECONDS = 0.25
# A load of less than this many cores is treated as measurement noise.
_LOAD_TOLERANCE = 0.3
# After only one poll, another process may simply have exited as this one started.
_REQUIRED_CONTENDED_POLLS = 2


class _CpuTimes(NamedTuple):
    """Seconds of wall-clock time, of this process's CPU time, and of all processes' CPU time on our cores."""

    wall: float
    process: float
    total: float


@contextmanager
def limit_spin_waiting() -> Iterator[None]:
    """Monitor the CPU load during the block, and shorten OpenMP's spin-waiting while the cores are contended.

    This never imports torch, and does nothing if the user has set `OMP_WAIT_POLICY` or `GOMP_SPINCOUNT`.
    """
    is_monitored = any(thread.name == __name__ for thread in threading.enumerate())
    if is_monitored or sys.platform != "linux" or {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & os.environ.keys():
        yield
        return
    stop_event = threading.Event()
    monitor = threading.Thread(target=_watch_load, args=(stop_event,), name=__name__, daemon=True)
    monitor.start()
    try:
        yield
    finally:
        stop_event.set()
        monitor.join()


def _watch_load(stop_event: threading.Event) -> None:
    cores = os.sched_getaffinity(0)
    dummy_threads: list[threading.Thread] = []
    release_event = threading.Event()
    current_times, contended_poll_count = _measure_cpu_times(cores), 0
    while not stop_event.wait(_POLL_INTERVAL_SECONDS):
        previous_times, current_times = current_times, _measure_cpu_times(cores)
        thread_count = _get_torch_thread_count()
        if thread_count == 1 or not _is_contended(previous_times, current_times, len(cores) - thread_count):
            contended_poll_count = 0
            _stop_dummy_threads(dummy_threads, release_event)
            continue
        contended_poll_count += 1
        if contended_poll_count == _REQUIRED_CONTENDED_POLLS:
            for _ in range(len(cores) // (thread_count - 1)):
                dummy_threads.append(threading.Thread(target=_start_thread_team, args=(release_event,)))
                dummy_threads[-1].start()
    _stop_dummy_threads(dummy_threads, release_event)


def _get_torch_thread_count() -> int:
    """Return 1 until another thread has finished importing torch."""
    torch = sys.modules.get("torch")
    return torch.get_num_threads() if torch and hasattr(torch, "compile") else 1


def _measure_cpu_times(cores: set[int]) -> _CpuTimes:
    core_times = (times for core, times in enumerate(psutil.cpu_times(percpu=True)) if core in cores)
    total_seconds = sum(times.user + times.nice + times.system for times in core_times)
    return _CpuTimes(time.monotonic(), time.process_time(), total_seconds)


def _is_contended(start: _CpuTimes, end: _CpuTimes, free_core_count: int) -> bool:
    """Return True if this process was busy while others used more cores than torch's threads leave free."""
    elapsed_seconds = end.wall - start.wall
    process_load = (end.process - start.process) / elapsed_seconds
    external_load = (end.total - start.total) / elapsed_seconds - process_load
    return min(process_load, external_load - free_core_count) > _LOAD_TOLERANCE


def _stop_dummy_threads(dummy_threads: list[threading.Thread], release_event: threading.Event) -> None:
    release_event.set()
    while dummy_threads:
        dummy_threads.pop().join()
    release_event.clear()


def _start_thread_team(release_event: threading.Event) -> None:
    """Run one parallel operation. It starts a team of OpenMP threads that lives as long as the calling thread."""
    sys.modules["torch"].ones(2**20, device="cpu")
    release_event.wait()

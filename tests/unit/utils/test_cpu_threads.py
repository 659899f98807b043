import os
import subprocess
import sys
import threading
import time

import pytest
import torch

from hf_mlo.utils.cpu_threads import limit_spin_waiting


@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs Linux and two cores")
def test_contention_starts_dummy_threads_that_preserve_results_and_stop_on_exit(monkeypatch):
    for name in ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT"):
        monkeypatch.delenv(name, raising=False)
    thread_count, initial_threads = torch.get_num_threads(), set(threading.enumerate())
    values = torch.randn(10**6, generator=torch.Generator().manual_seed(0))
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    expected_sum, busy_process = values.sum(), subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        with limit_spin_waiting(), limit_spin_waiting():
            deadline = time.monotonic() + 60
            while len(new_threads := set(threading.enumerate()) - initial_threads) < 2 and time.monotonic() < deadline:
                values.sum()
            assert [thread.name for thread in new_threads].count("hf_mlo.utils.cpu_threads") == 1 < len(new_threads)
            assert values.sum() == expected_sum
    finally:
        busy_process.kill()
        torch.set_num_threads(thread_count)
    assert set(threading.enumerate()) <= initial_threads


def test_explicit_wait_policy_disables_monitor(monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "ACTIVE")
    with limit_spin_waiting():
        assert "hf_mlo.utils.cpu_threads" not in [thread.name for thread in threading.enumerate()]

"""Timers and counters for the speed benchmark. The peers' environment imports this too, so it needs only torch."""

import json
import resource
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

WARM_UP_STEPS = 3
NUM_BEAMS = 3
DECODED_TOKENS = 16
SEARCH_BATCHES_PER_TURN = 4
WAITING_MESSAGE = "waiting for a turn"


def read_clock() -> float:
    """Return the time in seconds, after the GPU has finished its queued work."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def measure_seconds(action: Callable[[], object]) -> float:
    start = read_clock()
    action()
    return read_clock() - start


def wait_for_turn() -> None:
    """Block until `run_interleaved` has given each other case a turn.

    A machine's speed drifts within seconds. With short turns, the drift affects all cases equally.
    """
    print(WAITING_MESSAGE, flush=True)
    sys.stdin.readline()


def iterate_turns(items: list[Any], items_per_turn: int) -> Iterator[list[Any]]:
    """Yield `items` in groups, waiting for a turn before each group."""
    for start in range(0, len(items), items_per_turn):
        wait_for_turn()
        yield items[start : start + items_per_turn]


def count_flops(action: Callable[[], object]) -> int:
    with FlopCounterMode(display=False) as counter:
        action()
    return counter.get_total_flops()


def report_measurements(**measurements: float) -> None:
    """Print a case's results as a JSON line, with the peak memory of the process, or of the GPU if it used one."""
    if torch.cuda.is_initialized():
        peak_bytes = torch.cuda.max_memory_allocated()
    else:
        bytes_per_unit = 1 if sys.platform == "darwin" else 1024
        peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit
    print(json.dumps(measurements | {"peak_mb": peak_bytes / 1e6}))

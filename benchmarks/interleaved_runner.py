"""Runs the cases of speed.py as processes that take turns, so that only one is active at a time."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from timing import WAITING_MESSAGE

type Command = list[str | Path]
type Measurements = dict[str, float]


def run_interleaved(commands: dict[str, Command]) -> dict[str, Measurements]:
    """Run each process until it calls `wait_for_turn`, then the next, until all have exited. Return their results."""
    results: dict[str, Measurements] = {}
    cases = {name: _run_case(name, command) for name, command in commands.items()}
    while len(results) < len(cases):
        for name, case in cases.items():
            if name not in results and (measurements := next(case)) is not None:
                results[name] = measurements
    return results


def _run_case(name: str, command: Command) -> Iterator[Measurements | None]:
    """Yield None after each turn of the process, and its measurements once it has exited."""
    with tempfile.TemporaryFile("w+") as stderr:
        line = ""
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr, text=True
        ) as process:
            assert process.stdin is not None and process.stdout is not None
            for line in process.stdout:
                if line.rstrip().endswith(WAITING_MESSAGE):
                    try:
                        yield None
                    except GeneratorExit:  # Another case failed.
                        process.kill()
                        raise
                    print(file=process.stdin, flush=True)
        if process.returncode:
            stderr.seek(0)
            raise SystemExit(f"{name} failed with status {process.returncode}:\n{stderr.read()[-3000:]}")
    yield json.loads(line)

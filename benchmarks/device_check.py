"""Checks and times hf-mlo on one GPU, with no download, and writes a report in Markdown.

    python benchmarks/device_check.py --output gpu_report.md

Run it in a clone that has the `dev` extra. It stops after `--minutes`, and reports the results so far. The exit status
is 1 if a check failed or did not finish.
"""

import argparse
import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tabulate import tabulate

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
TITLES = {
    "tests": "The `gpu` tests",
    "compare": "Loss and gradient: relative error against the reference implementation on the CPU in float32",
    "resume": "The quick start, killed and resumed",
    "speed": "A training step against `Seq2SeqTrainer`",
}
_REPORTING_SECONDS = 10


class PartProcess:
    """Runs one part of device_parts.py in its own process group. The part writes its table row by row."""

    def __init__(self, name: str, directory: Path, options: argparse.Namespace) -> None:
        self.name, self._rows_path, self._log_path = name, directory / f"{name}.jsonl", directory / f"{name}.log"
        self._rows_path.touch()
        command: list[Any] = [
            sys.executable,
            BENCHMARK_DIRECTORY / "device_parts.py",
            name,
            self._rows_path,
            options.device,
            options.size,
        ]
        environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(directory / "cache")}
        # `Seq2SeqTrainer` would use every GPU, and `MLOTrainer` only one.
        environment["CUDA_VISIBLE_DEVICES"] = environment.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
        with self._log_path.open("w") as log_file:
            streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log_file, "stderr": log_file}
            self._process = subprocess.Popen(command, cwd=directory, env=environment, start_new_session=True, **streams)

    def wait_for_section(self, deadline: float) -> tuple[str, bool]:
        """Wait until `deadline` at most, and return the part's section of the report and whether it passed."""
        try:
            status = self._process.wait(max(0, deadline - time.monotonic()))
            error_message = f"It exited with status {status}." if status else ""
        except subprocess.TimeoutExpired:
            status, error_message = (
                None,
                "It did not finish in time, so the remaining rows are missing. Raise --minutes.",
            )
        self.kill_process_group()
        rows = [json.loads(line) for line in self._rows_path.read_text().splitlines()]
        # Compiling is slow, so the speed part may time out once it has at least one row.
        is_allowed_timeout = status is None and self.name == "speed" and bool(rows)
        passed = (status == 0 or is_allowed_timeout) and all(row.get("result") != "FAILED" for row in rows)
        paragraphs = [f"## {TITLES[self.name]}", tabulate(rows, "keys", "github", disable_numparse=True), error_message]
        if not passed:
            paragraphs.append(f"````\n{self._log_path.read_text(errors='replace')[-3000:].strip()}\n````")
        return "\n\n".join(filter(None, paragraphs)), passed

    def kill_process_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


def _describe_machine(device: str) -> str:
    """Return the heading of the report, with the hardware and the library versions."""
    name = f"a CPU ({platform.machine()})"
    if device == "cuda":
        import torch

        if not torch.cuda.is_available():
            raise SystemExit("PyTorch sees no GPU. To try this script without one, pass --device cpu --size tiny.")
        name = f"{torch.cuda.get_device_name()} (CUDA {torch.version.cuda})"
    libraries = ", ".join(f"{library} {version(library)}" for library in ("torch", "transformers", "accelerate"))
    return f"# hf-mlo on {name}\n\n{os.cpu_count()} cores, Python {platform.python_version()}, {libraries}."


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, default=Path("gpu_report.md"))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument(
        "--size", choices=["full", "tiny"], default="full", help="tiny only checks that the script runs"
    )
    parser.add_argument("--parts", nargs="+", choices=TITLES, default=list(TITLES))
    parser.add_argument("--minutes", type=float, default=8)
    options, start = parser.parse_args(), time.monotonic()
    heading, deadline = _describe_machine(options.device), start + 60 * options.minutes - _REPORTING_SECONDS
    options.output.touch()  # An unwritable path fails before any work is done.
    sections: list[tuple[str, bool]] = []
    with tempfile.TemporaryDirectory() as directory:
        # The checks run concurrently. The timings run afterwards, with no other load.
        for names in (("tests", "compare", "resume"), ("speed",)):
            parts = [PartProcess(name, Path(directory), options) for name in names if name in options.parts]
            try:
                sections += [part.wait_for_section(deadline) for part in parts]
            finally:
                for part in parts:
                    part.kill_process_group()
    passed = all(passed for _, passed in sections)
    outcome = f"{'Nothing failed' if passed else '**Something failed**'}, at {options.size} size"
    report = "\n\n".join([heading, f"{outcome}, in {time.monotonic() - start:.0f} s.", *(text for text, _ in sections)])
    options.output.write_text(report + "\n", encoding="utf-8")
    print(report)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())

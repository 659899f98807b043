"""Times hf-mlo and its peers, and prints medians, ratios, peak memory and the fraction of the peak FLOP rate.

    python benchmarks/speed.py data/multi30k/train --peer_python .venv-peers/bin/python

Run it on an otherwise idle machine. docs/performance.md describes the method, and how to install the peers.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection
from pathlib import Path
from statistics import median
from typing import Any

from interleaved_runner import Command, run_interleaved
from tabulate import tabulate

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
PEERS = {"JoeyNMT": "joeynmt", "OpenNMT-py": "opennmt"}
NO_TERMS = {"word_loss_weight": 0, "sentence_loss_weight": 0}
HALF_SAMPLED = {"teacher_forcing_probability": 0.5}
GRU_FLAGS: dict[str, dict[str, Any]] = {
    "cross-entropy": {},
    "MLO and concept equalization": {"word_loss_weight": 0.8, "sentence_loss_weight": 150, "concept_loss_weight": 1},
    "word-level sampling": HALF_SAMPLED | {"scheduled_sampling": "word"},
    "sentence oracle": HALF_SAMPLED | {"scheduled_sampling": "sentence"},
}
# Pairs of a sentence length and a vocabulary size.
GROWTH_SIZES = [(16, 8000), (32, 8000), (64, 8000), (128, 8000), (16, 32_000), (16, 128_000)]

# The name of a case, and the name of one of its measurements.
type MeasurementKey = tuple[str, str]


class SpeedBenchmark:
    """Each `run_` method measures one of `--parts` and prints its tables."""

    def __init__(self, options: argparse.Namespace, batch_file: str) -> None:
        self.options, self.batch_file = options, batch_file
        self._values: dict[MeasurementKey, list[float]] = defaultdict(list)  # One value for each round.

    def run_gru(self) -> None:
        self._run_cases({"counts": self._build_command("batches", batch_file=self.batch_file)})
        peers = self.options.peers if self.options.peer_python else []
        peer_script = BENCHMARK_DIRECTORY / "speed_peers.py"
        commands: dict[str, Command] = {
            name: [self.options.peer_python, peer_script, PEERS[name], self.batch_file, self.options.device]
            for name in peers
        }
        commands |= {name: self._build_command("train", flags=flags) for name, flags in GRU_FLAGS.items()}
        commands["beam"] = self._build_command("translate", batch_file=self.batch_file)
        commands["peak"] = self._build_command("peak")
        for _ in range(self.options.rounds):
            self._run_cases(commands)
        self._print_gru_training(peers)
        self._print_gru_search(peers)

    def run_t5(self) -> None:
        self._compare_with_upstream("t5-small", "t5", self.options.rounds, steps=self.options.steps // 2)

    def run_memory(self) -> None:
        self._compare_with_upstream("256,000 tokens", "large_vocabulary", rounds=1, token_count=self.options.tokens)

    def run_operations(self) -> None:
        commands = {}
        for model_type in ("lstm", "dtmt"):
            for name, use_fast_paths in ((model_type, True), (f"{model_type}, reference", False)):
                commands[name] = self._build_command("operations", model_type=model_type, use_fast_paths=use_fast_paths)
        self._run_cases(commands)
        _print_table([{"": name, "operations": round(self._get_median(name, "operations"))} for name in commands])

    def run_busy(self) -> None:
        """Time the quick start's first steps while other processes occupy half of the cores."""
        commands = {
            "all threads": self._build_command("quickstart", thread_count=None),
            "one thread": self._build_command("quickstart", thread_count=1),
        }
        busy_loop = [sys.executable, "-c", "while True: pass"]
        busy_processes = [subprocess.Popen(busy_loop) for _ in range((os.cpu_count() or 2) // 2)]
        try:
            for _ in range(self.options.rounds):
                self._run_cases(commands)
        finally:
            for process in busy_processes:
                process.kill()
        ratio = self._compute_ratio(("all threads", "step_seconds"), ("one thread", "step_seconds"))
        _print_table([{"Beside busy cores": "the quick start", "x one thread's time": ratio}])

    def run_growth(self) -> None:
        sizes = {
            f"length {length}, vocabulary {vocab_size}": (length, vocab_size) for length, vocab_size in GROWTH_SIZES
        }
        commands = {
            name: self._build_command("growth", length=length, vocab_size=vocab_size)
            for name, (length, vocab_size) in sizes.items()
        }
        self._run_cases(commands)
        rows = [
            {
                "length": length,
                "vocabulary": vocab_size,
                "s/step": self._get_median(name, "step_seconds"),
                "peak MB": round(self._get_median(name, "peak_mb")),
            }
            for name, (length, vocab_size) in sizes.items()
        ]
        _print_table(rows)

    def _print_gru_training(self, peers: Collection[str]) -> None:
        peak_flops = max(self._values["peak", "flops_per_second"])
        rows = []
        for name in (*peers, *GRU_FLAGS):
            tokens_per_second = self._get_median(name, "tokens_per_second")
            counting_case = name if name in peers else "counts"  # The case that counted the FLOPs and the weights.
            step_ratio = self._compute_ratio((name, "step_seconds"), ("cross-entropy", "step_seconds"))
            rows.append(
                {
                    "GRU training": name if name in peers else f"hf-mlo, {name}",
                    "target tokens/s": round(tokens_per_second),
                    "x JoeyNMT": self._compute_ratio((name, "tokens_per_second"), ("JoeyNMT", "tokens_per_second")),
                    "x our cross-entropy step time": step_ratio,
                    "fraction of peak": tokens_per_second
                    * self._get_median(counting_case, "flops_per_token")
                    / peak_flops,
                    "peak MB": round(self._get_median(name, "peak_mb")),
                    "non-embedding weights": round(self._get_median(counting_case, "weights")),
                }
            )
        _print_table(
            rows,
            f"The peak is {peak_flops / 1e9:.0f} GFLOP/s. The fraction counts only the matrix products of "
            "cross-entropy training.",
        )

    def _print_gru_search(self, peers: Collection[str]) -> None:
        joeynmt_key = "JoeyNMT", "sentences_per_second"
        keys = {"JoeyNMT": joeynmt_key} if "JoeyNMT" in peers else {}
        keys |= {
            "hf-mlo, Translator": ("beam", "translator"),
            "hf-mlo, validation, search only": ("beam", "validation_search"),
            "hf-mlo, validation, search and loss": ("beam", "validation"),
        }
        rows = [
            {
                "Beam 3": name,
                "sentences/s": round(self._get_median(*key)),
                "x JoeyNMT": self._compute_ratio(key, joeynmt_key),
            }
            for name, key in keys.items()
        ]
        _print_table(rows)

    def _compare_with_upstream(self, title: str, case: str, rounds: int, **kwargs: Any) -> None:
        """Run `case` with `Seq2SeqTrainer`, and with `MLOTrainer` without and with MLO."""
        upstream = f"{title}, Seq2SeqTrainer"
        commands = {
            upstream: self._build_command(case, is_upstream=True, flags={}, **kwargs),
            f"{title}, hf-mlo with cross-entropy": self._build_command(
                case, is_upstream=False, flags=NO_TERMS, **kwargs
            ),
            f"{title}, hf-mlo with MLO": self._build_command(case, is_upstream=False, flags={}, **kwargs),
        }
        for _ in range(rounds):
            self._run_cases(commands)
        rows = [
            {
                "": name,
                "s/step": self._get_median(name, "step_seconds"),
                "peak MB": round(self._get_median(name, "peak_mb")),
                "x Seq2SeqTrainer's time": self._compute_ratio((name, "step_seconds"), (upstream, "step_seconds")),
                "x Seq2SeqTrainer's memory": self._compute_ratio((name, "peak_mb"), (upstream, "peak_mb")),
            }
            for name in commands
        ]
        _print_table(rows)

    def _build_command(self, case: str, **kwargs: Any) -> Command:
        """Return the command that runs `case` of speed_cases.py with `kwargs`."""
        options = self.options
        defaults = {"corpus": str(options.corpus.absolute()), "device": options.device, "steps": options.steps}
        return [sys.executable, BENCHMARK_DIRECTORY / "speed_cases.py", case, json.dumps(defaults | kwargs)]

    def _run_cases(self, commands: dict[str, Command]) -> None:
        for case_name, measurements in run_interleaved(commands).items():
            print(f"{case_name}: {measurements}", file=sys.stderr, flush=True)
            for measurement_name, value in measurements.items():
                self._values[case_name, measurement_name].append(value)

    def _get_median(self, case_name: str, measurement_name: str) -> float:
        return median(self._values[case_name, measurement_name])

    def _compute_ratio(self, key: MeasurementKey, baseline_key: MeasurementKey) -> float | None:
        """Return the median of the ratios within each round, or None if either was not measured."""
        pairs = zip(self._values[key], self._values[baseline_key], strict=False)
        ratios = [value / baseline_value for value, baseline_value in pairs]
        return median(ratios) if ratios else None


PARTS: dict[str, Callable[[SpeedBenchmark], None]] = {
    "gru": SpeedBenchmark.run_gru,
    "t5": SpeedBenchmark.run_t5,
    "memory": SpeedBenchmark.run_memory,
    "growth": SpeedBenchmark.run_growth,
    "operations": SpeedBenchmark.run_operations,
    "busy": SpeedBenchmark.run_busy,
}


def _print_table(rows: list[dict[str, Any]], note: str = "") -> None:
    print(tabulate(rows, headers="keys", tablefmt="github", floatfmt=".2f", intfmt=","), note, sep="\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path, help="the path prefix of Multi30k's German and English training files")
    parser.add_argument("--peer_python", help="the interpreter that has the peers; without it they are skipped")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS), help="memory needs about 20 GB")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=20, help="timed steps in a run; half as many for t5-small")
    parser.add_argument("--tokens", type=int, default=4000, help="target tokens in a batch of the part `memory`")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        benchmark = SpeedBenchmark(options, str(Path(directory, "batches.pt")))
        for part in options.parts:
            PARTS[part](benchmark)


if __name__ == "__main__":
    main()

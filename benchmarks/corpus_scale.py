"""Measures the time and memory from text files to batches, for a real corpus and for a larger one derived from it.

    python benchmarks/corpus_scale.py europarl/train --source_lang en --target_lang fr

Each size runs in a new process with an empty cache, and then again with that cache. Memory is the peak of the
process's anonymous pages, which excludes memory-mapped files. It is read from /proc, so this runs on Linux only.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

from hf_mlo.data.arguments import DataArguments
from hf_mlo.data.cleaning import CleaningRules, iterate_training_pairs
from hf_mlo.data.corpus import open_corpus
from hf_mlo.data.report import CorpusStatistics

STAGES = ("imports", "read and clean", "train tokenizer", "tokenize", "batch")
SAMPLING_SECONDS = 0.02


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus")
    parser.add_argument("--source_lang", required=True)
    parser.add_argument("--target_lang", required=True)
    parser.add_argument("--pairs", type=int, nargs="+", default=[200_000, 2_000_000])
    parser.add_argument("--prepare_in", help=argparse.SUPPRESS)
    options = parser.parse_args()
    languages = {"source_lang": options.source_lang, "target_lang": options.target_lang}
    if options.prepare_in:
        print(json.dumps(time_preparation(options.corpus, languages, options.prepare_in)))
        return

    corpus = open_corpus(options.corpus, DataArguments(**languages).get_reader_options())
    real_pairs = [
        (pair.source, pair.targets[0]) for pair in iterate_training_pairs(corpus, CleaningRules(), CorpusStatistics())
    ]
    columns = [
        "pairs",
        "retained",
        "cache",
        *(f"{stage} (s)" for stage in STAGES),
        "total (s)",
        "CPU (s)",
        "memory (MB)",
    ]
    print_row(columns)
    print_row(["---"] * len(columns))
    for pair_count in options.pairs:
        with tempfile.TemporaryDirectory() as directory:
            train_file = write_corpus(Path(directory), islice(extend_corpus(real_pairs), pair_count))
            for cache_state in ("empty", "filled"):
                result, peak_bytes = measure_in_subprocess(train_file, languages, directory)
                seconds = [*result["seconds"], sum(result["seconds"]), result["cpu"]]
                cells = [*(f"{value:.1f}" for value in seconds), f"{peak_bytes / 1e6:,.0f}"]
                print_row([f"{pair_count:,}", f"{result['retained_count']:,}", cache_state, *cells])


def print_row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def extend_corpus(real_pairs: list[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Yield the real pairs, then distinct new pairs of the same mean length: one pair's start with another's end."""
    yield from real_pairs
    seen_hashes = set(map(hash, real_pairs))
    for shift in range(1, len(real_pairs)):
        for index, (source, target) in enumerate(real_pairs):
            other_source, other_target = real_pairs[(index + shift) % len(real_pairs)]
            pair = splice_sentences(source, other_source), splice_sentences(target, other_target)
            if hash(pair) not in seen_hashes:
                seen_hashes.add(hash(pair))
                yield pair


def splice_sentences(first: str, second: str) -> str:
    """Join the first half of the words of `first` to the second half of those of `second`."""
    first_words, second_words = first.split(), second.split()
    return " ".join(first_words[: len(first_words) // 2] + second_words[len(second_words) // 2 :])


def write_corpus(directory: Path, pairs: Iterator[tuple[str, str]]) -> str:
    """Write `pairs` as two text files, and return the `train_file` value that names them."""
    paths = directory / "source.txt", directory / "target.txt"
    with paths[0].open("w", encoding="utf-8") as sources, paths[1].open("w", encoding="utf-8") as targets:
        for source, target in pairs:
            print(source.replace("\n", " "), file=sources)
            print(target.replace("\n", " "), file=targets)
    return f"{paths[0]},{paths[1]}"


def measure_in_subprocess(corpus: str, languages: dict[str, str], cache_dir: str) -> tuple[dict[str, Any], int]:
    """Run `time_preparation` in a new process, and return its result and its peak anonymous memory in bytes."""
    flags = [f"--{name}={code}" for name, code in languages.items()]
    command = [sys.executable, __file__, corpus, *flags, "--prepare_in", cache_dir]
    peak_bytes = 0
    with tempfile.TemporaryFile("w+") as output, subprocess.Popen(command, stdout=output) as process:
        while process.poll() is None:
            peak_bytes = max(peak_bytes, read_anonymous_bytes(process.pid))
            time.sleep(SAMPLING_SECONDS)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        output.seek(0)
        result = json.loads(output.read().splitlines()[-1])
    if not peak_bytes:
        raise SystemExit("This system's /proc does not report anonymous memory.")
    return result, peak_bytes


def read_anonymous_bytes(pid: int) -> int:
    match = re.search(r"RssAnon:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return 1024 * int(match[1]) if match else 0  # A process that has just ended has no such line.


def time_preparation(corpus: str, languages: dict[str, Any], cache_dir: str) -> dict[str, Any]:
    """Time each stage of a run's data preparation, with every cleaning rule enabled and a held-out validation set."""
    timestamps = [time.perf_counter()]
    from hf_mlo.data.batching import LengthBatchSampler, compute_pair_lengths
    from hf_mlo.data.splits import load_splits
    from hf_mlo.tokenization.arguments import TokenizerArguments
    from hf_mlo.tokenization.building import build_tokenizers
    from hf_mlo.tokenization.encoding import encode_pairs

    timestamps.append(time.perf_counter())
    cleaning: dict[str, Any] = {"max_words": 100, "max_length_ratio": 3.0, "drop_duplicates": True}
    data_args = DataArguments(train_file=corpus, validation_holdout=1000, **languages, **cleaning)
    train = load_splits(data_args, train=True, validation=True, test=False, cache_dir=cache_dir).train
    timestamps.append(time.perf_counter())
    tokenizer_args = TokenizerArguments()
    tokenizers = build_tokenizers(
        tokenizer_args, **languages, model_name_or_path=None, train=train, cache_dir=cache_dir
    )
    timestamps.append(time.perf_counter())
    encoded = encode_pairs(train, tokenizers, tokenizer_args, name="training", training=True, max_positions=None)
    timestamps.append(time.perf_counter())
    batches = LengthBatchSampler(*compute_pair_lengths(encoded), max_sentences=64, max_tokens=4096, seed=0)
    retained_count = sum(map(len, batches))
    timestamps.append(time.perf_counter())
    return {
        "retained_count": retained_count,
        "seconds": [end - start for start, end in pairwise(timestamps)],
        "cpu": time.process_time(),
    }


if __name__ == "__main__":
    main()

"""Cache directories that one process builds and all processes read, and pairs cached as memory-mapped Arrow files."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
from datasets.table import MemoryMappedTable
from filelock import FileLock

from hf_mlo import __version__
from hf_mlo.data.readers.base import Pair
from hf_mlo.data.report import CorpusStatistics
from hf_mlo.data.training_record import Hashes
from hf_mlo.errors import UsageError
from hf_mlo.utils.atomic_write import write_atomically

FORMAT_VERSION = 6
"""Part of every key, so that an entry in another format is never opened. Increment it if a reader's output changes."""

_PAIRS_FILE, _HASHES_FILE, _SUMMARY_FILE = "pairs.arrow", "hashes.npy", "summary.json"
_WRITE_BATCH_SIZE = 10_000

type PairFactory = Callable[[CorpusStatistics], Iterator[Pair]]
"""Yields the pairs to cache, and counts them in its argument. It may be called twice."""


def compute_hash(*key: object) -> str:
    """Return 16 hexadecimal digits that identify the `repr` of the arguments."""
    return hashlib.sha256(repr(key).encode()).hexdigest()[:16]


def get_cache_root(cache_dir: str | None) -> Path:
    return Path(cache_dir or datasets.config.HF_DATASETS_CACHE).expanduser().absolute()


def is_first_process() -> bool:
    """Return True on a machine's first rank. Only it overwrites the cache: the others arrive after it has rebuilt."""
    return os.environ.get("LOCAL_RANK", "0") in ("0", "-1")


def load_or_build[T](directory: Path, load: Callable[[], T], build: Callable[[], None], overwrite: bool = False) -> T:
    """Return `load()`. If it raises `UsageError`, one process first calls `build` while the others wait for it."""
    with convert_cache_errors(directory):
        directory.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{directory}.lock"):
            if not (overwrite and is_first_process()):
                with suppress(UsageError):
                    return load()
            build()
            return load()


@contextmanager
def convert_cache_errors(directory: Path) -> Iterator[None]:
    """Convert an `OSError` from writing the cache entry `directory` to a `UsageError`."""
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"Cannot write the cache in {directory.parent}: {error}. Choose another --cache_dir."
        ) from None


@dataclass(frozen=True)
class CachedPairs:
    dataset: datasets.Dataset
    digest: str
    """A hash of the texts alone. Run records store it."""
    statistics: CorpusStatistics
    text_hashes: Hashes
    """`(pairs, 2)`, memory-mapped: the hashes of the sources and targets of a training corpus. Otherwise empty."""


def load_or_build_pairs(
    cache_dir: str | None, key: object, make_pairs: PairFactory, *, with_references: bool, overwrite: bool
) -> CachedPairs:
    """Return the pairs cached under `key`. `Dataset.map` caches its results in the same directory."""
    directory = get_cache_root(cache_dir) / "hf_mlo" / compute_hash(FORMAT_VERSION, __version__, key, with_references)
    return load_or_build(
        directory,
        lambda: _load_pairs(directory),
        lambda: _save_pairs(directory, make_pairs, with_references),
        overwrite,
    )


def _load_pairs(directory: Path) -> CachedPairs:
    with suppress(OSError, ValueError, KeyError, TypeError, EOFError, pa.ArrowException):
        summary = json.loads((directory / _SUMMARY_FILE).read_text(encoding="utf-8"))
        table = MemoryMappedTable.from_file(str(directory / _PAIRS_FILE))
        statistics, digest = CorpusStatistics.from_dict(summary["tally"]), summary["digest"]
        if table.num_rows == statistics.retained_count:
            text_hashes = np.load(directory / _HASHES_FILE, mmap_mode="r")
            return CachedPairs(datasets.Dataset(table, fingerprint=digest[:16]), digest, statistics, text_hashes)
    raise UsageError(f"Cannot read {directory} after writing it. Choose another --cache_dir.")


def _save_pairs(directory: Path, make_pairs: PairFactory, with_references: bool) -> None:
    """Write each file atomically, the summary last, so that a killed process leaves no entry that looks complete."""
    directory.mkdir(exist_ok=True)
    # The caller holds the lock. A fixed name lets the next build overwrite what a killed process left.
    temporary_path, statistics = directory / "unfinished", CorpusStatistics()
    with write_atomically(directory / _PAIRS_FILE, temporary_path):
        digest = _write_arrow(temporary_path, make_pairs(statistics), with_references)
        if with_references and statistics.has_uneven_references:
            # Metrics need the same number of references on every line. Repeating one changes neither BLEU nor chrF.
            pairs = (_pad_references(pair, statistics.reference_count) for pair in make_pairs(CorpusStatistics()))
            digest = _write_arrow(temporary_path, pairs, with_references)
    with write_atomically(directory / _HASHES_FILE, temporary_path), temporary_path.open("wb") as file:
        np.save(file, np.frombuffer(statistics.text_hashes, np.uint64).reshape(-1, 2))
    with write_atomically(directory / _SUMMARY_FILE, temporary_path):
        temporary_path.write_text(json.dumps({"digest": digest, "tally": statistics.to_dict()}), encoding="utf-8")


def _pad_references(pair: Pair, reference_count: int) -> Pair:
    return pair._replace(targets=pair.targets + pair.targets[:1] * (reference_count - len(pair.targets)))


def _write_arrow(path: Path, pairs: Iterator[Pair], with_references: bool) -> str:
    """Write `pairs` to `path`, and return the digest of their texts. The digest depends on `_WRITE_BATCH_SIZE`."""
    schema = pa.schema({"source": pa.string(), "target": pa.string()})
    if with_references:
        schema = schema.append(pa.field("references", pa.list_(pa.string())))
    digest = hashlib.sha256(" ".join(schema.names).encode())
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_stream(file, schema) as writer:
        for batch in batched(pairs, _WRITE_BATCH_SIZE):
            columns: list[list] = [[pair.source for pair in batch], [pair.targets[0] for pair in batch]]
            if with_references:
                columns.append([pair.targets for pair in batch])
            writer.write_table(pa.table(columns, schema=schema))
            digest.update(json.dumps(columns).encode())
    return digest.hexdigest()

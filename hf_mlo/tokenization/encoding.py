"""Tokenizing a corpus into a cached, memory-mapped dataset, and reporting dropped, truncated and unknown text."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Dataset, Features, List, Value
from filelock import FileLock

from hf_mlo.data.cache import compute_hash, convert_cache_errors, is_first_process
from hf_mlo.errors import UsageError
from hf_mlo.tokenization.arguments import TokenizerArguments
from hf_mlo.tokenization.pair import TokenizerPair

logger = logging.getLogger(__name__)

COLUMNS = ["input_ids", "labels", "source_length", "target_length"]
# A warning is logged if `<unk>` is at least this fraction of the source or target tokens.
UNKNOWN_FRACTION_WARNING_THRESHOLD = 0.01
# A corpus is rejected if less than this fraction of it fits the limits, since the rest would not represent it.
_MIN_RETAINED_FRACTION = 0.1
# Increment this when the same corpus, tokenizers and limits produce different rows, or when `_FEATURES` changes.
_CACHE_VERSION = 2
_ID_COLUMNS = {"source": "input_ids", "target": "labels"}
# The counts are cached with the ids, so that a cache hit logs the same report as the first run.
_FEATURES = Features(
    {
        "row": Value("int64"),
        **{column: List(Value("int32")) for column in _ID_COLUMNS.values()},
        **{f"{side}_{count}": Value("int32") for side in _ID_COLUMNS for count in ("length", "truncated", "unknown")},
    }
)


class _Side:
    """The length limit of the sources or the targets.

    Attributes:
        name: "source" or "target".
        overhead: The number of tokens in each sequence that are not text: the end token, tags and prefix.
        limit_origin: Where `limit` comes from, for messages.
        drop_limit: A pair is dropped if this side has more tokens than this, including `overhead`. None drops none.
    """

    def __init__(self, name: str, tokenizers: TokenizerPair, limit: int, flag: str, max_positions: int | None) -> None:
        self.name = name
        self.unknown_id = getattr(tokenizers, name).unk_token_id
        leading_ids, self.trailing_ids = getattr(tokenizers, f"{name}_frame")
        prefix_tokens = tokenizers.source.tokenize(tokenizers.source_prefix.rstrip()) if name == "source" else []
        self.overhead = len(leading_ids) + len(prefix_tokens) + len(self.trailing_ids)
        self.limit, self.limit_origin = limit, f"`{flag}`"
        if max_positions is not None and max_positions < self.limit:
            self.limit, self.limit_origin = max_positions, "the model's positions"
        self.drop_limit: int | None = None
        if self.limit <= self.overhead:
            raise UsageError(
                f"A limit of {self.limit} tokens ({self.limit_origin}) leaves no room for text: the end token, tags "
                f"and prefix of each {name} take {self.overhead}. Increase it."
            )

    def set_drop_limit(self, max_train_length: int | None, drops_long_pairs: bool) -> None:
        limits = [max_train_length + self.overhead] if max_train_length else []
        self.drop_limit = min([*limits, self.limit] if drops_long_pairs else limits, default=None)

    def describe_drop_limit(self) -> str:
        assert self.drop_limit is not None
        if self.drop_limit == self.limit:
            return f"a {self.name} of more than {self.limit} tokens ({self.limit_origin})"
        return f"a {self.name} of more than {self.drop_limit - self.overhead} tokens (`max_train_length`)"

    def should_drop(self, ids: list[int]) -> bool:
        return self.drop_limit is not None and len(ids) > self.drop_limit

    def build_columns(self, sequences: list[list[int]]) -> dict[str, list[Any]]:
        """Return the ids truncated to `limit`, their lengths, and the counts of truncated and unknown tokens."""
        retained_count = self.limit - len(self.trailing_ids)
        truncated = [ids if len(ids) <= self.limit else ids[:retained_count] + self.trailing_ids for ids in sequences]
        return {
            _ID_COLUMNS[self.name]: truncated,
            f"{self.name}_length": [len(ids) for ids in truncated],
            f"{self.name}_truncated": [max(len(ids) - self.limit, 0) for ids in sequences],
            f"{self.name}_unknown": [ids.count(self.unknown_id) for ids in truncated],
        }


def encode_pairs(
    dataset: Dataset,
    tokenizers: TokenizerPair,
    args: TokenizerArguments,
    *,
    name: str,
    training: bool,
    max_positions: int | None,
    val_max_target_length: int | None = None,
    drops_long_pairs: bool = False,
    overwrite_cache: bool = False,
) -> Dataset:
    """Tokenize the columns `source` and `target` into `input_ids`, `labels`, `source_length` and `target_length`.

    Args:
        name: The corpus's name in messages.
        training: Only a training set drops rows, those longer than `args.max_train_length`.
        max_positions: The longest sequence that the model accepts, if it has such a limit.
        val_max_target_length: Replaces `args.max_target_length`, except in a training set.
        drops_long_pairs: A training set also drops the pairs that would otherwise be truncated.
    """
    target_limit = args.max_target_length, "max_target_length"
    if val_max_target_length and not training:
        target_limit = val_max_target_length, "val_max_target_length"
    sides = [
        _Side("source", tokenizers, args.max_source_length, "max_source_length", max_positions),
        _Side("target", tokenizers, *target_limit, max_positions),
    ]
    for side in sides if training else ():
        side.set_drop_limit(args.max_train_length, drops_long_pairs)
    if len(dataset) == 0:
        return Dataset.from_dict({column: [] for column in _FEATURES}, _FEATURES).select_columns(COLUMNS)
    key = (_CACHE_VERSION, dataset._fingerprint, tokenizers.fingerprint, [side.limit for side in sides])
    fingerprint = compute_hash(key, [side.drop_limit for side in sides])
    worker_count = min(args.preprocessing_num_workers or 1, len(dataset))
    with _lock_cache_file(dataset, fingerprint):
        encoded = dataset.map(
            _encode_batch,
            fn_kwargs={"tokenizers": tokenizers, "sides": sides},
            with_indices=True,
            batched=True,
            remove_columns=dataset.column_names,
            features=_FEATURES,
            num_proc=worker_count if worker_count > 1 else None,
            new_fingerprint=fingerprint,
            load_from_cache_file=not (overwrite_cache and is_first_process()),
            desc=f"Tokenizing {name}",
        )
    if len(encoded) < len(dataset):
        _report_dropped_pairs(dataset, encoded, name, sides)
    for side in sides:
        _report_truncation(encoded, name, side)
    _report_unknown_tokens(encoded, name, sides)
    encoded = encoded.select_columns(COLUMNS)
    encoded._fingerprint = fingerprint  # Independent of the number of workers.
    return encoded


def encode_sources(
    dataset: Dataset, tokenizers: TokenizerPair, args: TokenizerArguments, max_positions: int | None
) -> list[list[int]]:
    """Return the `input_ids` that `encode_pairs` would give a test set, without caching or logging."""
    side = _Side("source", tokenizers, args.max_source_length, "max_source_length", max_positions)
    sources, _ = tokenizers.mask_pairs(dataset["source"][:], dataset["target"][:])
    return side.build_columns(tokenizers.encode_sources(sources))["input_ids"]


@contextmanager
def _lock_cache_file(dataset: Dataset, fingerprint: str) -> Iterator[None]:
    """The first rank to acquire the lock tokenizes, and the others then load its cache file."""
    if not dataset.cache_files:
        yield
        return
    directory = Path(dataset.cache_files[0]["filename"]).parent
    with convert_cache_errors(directory), FileLock(directory / f"cache-{fingerprint}.lock"):
        yield


def _encode_batch(
    batch: dict[str, list[str]], rows: list[int], tokenizers: TokenizerPair, sides: list[_Side]
) -> dict[str, list[Any]]:
    """Tokenize a batch, dropping the pairs in which either side exceeds its `drop_limit`."""
    source_side, target_side = sides
    source_texts, target_texts = tokenizers.mask_pairs(batch["source"], batch["target"])
    sources, targets = tokenizers.encode_sources(source_texts), tokenizers.encode_targets(target_texts)
    fits = [
        not (source_side.should_drop(source_ids) or target_side.should_drop(target_ids))
        for source_ids, target_ids in zip(sources, targets, strict=True)
    ]
    if not all(fits):
        rows, sources, targets = [*compress(rows, fits)], [*compress(sources, fits)], [*compress(targets, fits)]
    return {"row": rows, **source_side.build_columns(sources), **target_side.build_columns(targets)}


def _read_column(encoded: Dataset, column: str) -> np.ndarray:
    return encoded.data.column(column).to_numpy()


def _report_dropped_pairs(dataset: Dataset, encoded: Dataset, name: str, sides: list[_Side]) -> None:
    limits = " or ".join(side.describe_drop_limit() for side in sides)
    remedy = "Increase the limit, or split the text into sentences."
    if len(encoded) == 0:
        raise UsageError(f"Every pair of {name} has {limits}. {remedy}")
    is_requested = all(side.drop_limit != side.limit for side in sides)  # By `max_train_length` alone.
    if len(encoded) < _MIN_RETAINED_FRACTION * len(dataset) and not is_requested:
        raise UsageError(f"All but {len(encoded):,} of the {len(dataset):,} pairs of {name} have {limits}. {remedy}")
    is_dropped = np.ones(len(dataset), dtype=bool)
    is_dropped[_read_column(encoded, "row")] = False
    rows = np.flatnonzero(is_dropped)
    logger.warning(
        f"{name}: dropped {len(rows):,} of {len(dataset):,} pairs with {limits}. The source of the first begins "
        f"{dataset[int(rows[0])]['source'][:60]!r}."
    )


def _report_truncation(encoded: Dataset, name: str, side: _Side) -> None:
    truncated_counts = _read_column(encoded, f"{side.name}_truncated")
    if truncated_counts.any():
        logger.warning(
            f"{name}: {np.count_nonzero(truncated_counts):,} of {len(encoded):,} {side.name}s were truncated to "
            f"{side.limit} tokens ({side.limit_origin}). The longest had {side.limit + truncated_counts.max():,}."
        )


def _report_unknown_tokens(encoded: Dataset, name: str, sides: list[_Side]) -> None:
    fractions = {}
    for side in sides:
        text_token_count = _read_column(encoded, f"{side.name}_length").sum() - len(encoded) * side.overhead
        fractions[side.name] = _read_column(encoded, f"{side.name}_unknown").sum() / max(text_token_count, 1)
    summary = (
        f"{name}: <unk> is {fractions['source']:.2%} of source tokens and {fractions['target']:.2%} of target tokens."
    )
    if max(fractions.values()) < UNKNOWN_FRACTION_WARNING_THRESHOLD:
        logger.info(summary)
    else:
        logger.warning(
            f"{summary} The model can neither read nor write that text. For a pretrained tokenizer, use "
            "`--add_missing_characters` or a model that knows the language; for a word vocabulary, increase "
            "`vocab_size`."
        )

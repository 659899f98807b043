"""Selecting the pairs to hold out of a training corpus for validation or test.

The selection is by source, so that no other translation of a held-out sentence stays in training. It depends on neither
the order of the corpus nor the cleaning flags, and the size of the validation set does not change the test set.
"""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hf_mlo.data.arguments import DataArguments
from hf_mlo.data.cleaning import is_usable
from hf_mlo.data.corpus import Corpus
from hf_mlo.data.overlap import Mask, PairHashes
from hf_mlo.data.readers.base import Pair
from hf_mlo.data.text_hashing import hash_punctuated_text
from hf_mlo.data.training_record import Hashes, find_members
from hf_mlo.errors import UsageError


@dataclass(frozen=True, eq=False)
class HoldoutCandidates:
    """The first usable pair of each source of a corpus, shuffled, and its index among the entries of the corpus.

    Attributes:
        source_keys: `hash_punctuated_text` of each source. They determine the order, which is the same in all releases.
    """

    pairs: PairHashes
    source_keys: Hashes
    entry_indices: NDArray[np.uint32]

    @classmethod
    def from_corpus(cls, corpus: Corpus, seed: int) -> Self:
        entry_indices, keys = array("I"), array("Q")

        def iterate_texts() -> Iterator[tuple[str, str]]:
            for index, (_, pair) in enumerate(corpus):
                if is_usable(pair):
                    entry_indices.append(index)
                    keys.append(hash_punctuated_text(pair.source))
                    yield pair.source, pair.targets[0]

        pairs = PairHashes.from_texts(iterate_texts())
        source_keys = np.frombuffer(keys, np.uint64)
        # Multiplying by an odd number permutes 64-bit values. NumPy's own shuffles may change between its versions.
        multiplier = np.uint64(Random(seed).getrandbits(64) | 1)
        _, rows = np.unique(source_keys * multiplier, return_index=True)
        return cls(pairs.select_rows(rows), source_keys[rows], np.frombuffer(entry_indices, np.uint32)[rows])


def check_holdout_sizes(args: DataArguments, corpus_name: str, candidate_count: int) -> None:
    """Raise `UsageError` unless both holdouts leave some of `candidate_count` pairs for training."""
    count = sum(_resolve_count(size, candidate_count) for size in (args.validation_holdout, args.test_holdout))
    if count >= candidate_count:
        hint = ", or give this corpus `holdout=false`" if len(args.get_corpus_specs("train")) > 1 else ""
        raise UsageError(
            f"--validation_holdout and --test_holdout ask for {count:,} pairs, but {corpus_name} has only "
            f"{candidate_count:,} usable pairs with different sources, so none would be left for training. "
            f"Ask for fewer{hint}."
        )


def select_holdout_rows(
    sources: Hashes, is_eligible: Mask, size: float, previous_holdout: Hashes, *, from_end: bool
) -> NDArray[np.intp]:
    """Return the rows to hold out: the first eligible ones, or the last with `from_end`.

    Eligible pairs replace ineligible ones only up to half of their number. Otherwise a run on a corpus that has grown
    by a few pairs would hold out all the new pairs, and train on none of them.

    Args:
        sources: The hashes of the candidates' sources.
        size: A count, or a fraction below 1.
        previous_holdout: The sources that the starting model's runs held out. That limit does not apply to them.
    """
    step, requested_count = -1 if from_end else 1, _resolve_count(size, len(sources))
    eligible_rows = np.flatnonzero(is_eligible)[::step]
    count = max(
        int(is_eligible[::step][:requested_count].sum()),
        min(requested_count, int(find_members(sources[eligible_rows], previous_holdout).sum())),
        min(_resolve_count(size, len(eligible_rows)), len(eligible_rows) // 2),
    )
    return eligible_rows[:count]


def describe_reduced_holdout(split: str, size: float, selected_count: int, is_eligible: Mask, is_seen: Mask) -> str:
    """Return why `selected_count` is less than `size` requests, or "" if it is not. The masks cover the candidates."""
    requested_count = _resolve_count(size, len(is_eligible))
    if selected_count >= requested_count:
        return ""
    causes = {"are in the model's training data": is_seen, "overlap a test set": ~(is_eligible | is_seen)}
    cause = " and ".join(f"{mask.sum():,} {description}" for description, mask in causes.items() if mask.any())
    return (
        f"--{split}_holdout holds out only {selected_count:,} of the {requested_count:,} requested pairs. Of "
        f"{len(is_eligible):,} candidates, {cause}, and some of any others are left for training. Add new pairs, or "
        f"give --{split}_file."
    )


def iterate_entries(corpus: Corpus, entry_indices: NDArray[np.uint32]) -> Iterator[Pair]:
    """Yield the entries at `entry_indices` in the order of the corpus, without reading beyond the last."""
    pending_indices, entries = set(entry_indices.tolist()), enumerate(corpus)
    while pending_indices:
        index, (_, pair) = next(entries)
        if index in pending_indices:
            pending_indices.remove(index)
            yield pair


def _resolve_count(count_or_fraction: float, source_count: int) -> int:
    return max(1, round(count_or_fraction * source_count)) if 0 < count_or_fraction < 1 else int(count_or_fraction)

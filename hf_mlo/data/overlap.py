"""Overlap between training pairs and a validation or test set: detecting it, dropping it and describing it.

A pair overlaps other pairs if its source is one of their sources, or if either of its sides is any of their texts. The
second condition ignores short phrases such as "Yes.", which unrelated pairs share.
"""

from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hf_mlo.data.readers.base import ReaderOptions
from hf_mlo.data.text_hashing import hash_punctuated_text, hash_text, is_short_phrase
from hf_mlo.data.training_record import Hashes, TextHashes, find_members, merge_hashes
from hf_mlo.errors import UsageError
from hf_mlo.text.languages import get_primary_language

# Independent sets share a few short phrases, and test sets a few sentences with validation. That inflates no score.
_MAX_INCIDENTAL_FRACTION = 0.05

type Mask = NDArray[np.bool_]


class OnlyOverlapError(UsageError):
    """No pair is left, because all of them overlap a validation or test set."""


@dataclass(frozen=True, eq=False)
class PairHashes:
    """The hashes of a sequence of pairs.

    Attributes:
        hashes: `(pairs, 1 + references)`, the source in column 0.
        is_short: Of the same shape, True for a short phrase.
    """

    hashes: Hashes
    is_short: Mask

    @classmethod
    def from_texts(cls, rows: Iterable[Sequence[str]], hash_function: Callable[[str], int] = hash_text) -> Self:
        """Hash `rows`, each a source followed by the same number of references."""
        hashes, is_short, column_count = array("Q"), bytearray(), 2
        for row in rows:
            column_count = len(row)
            for text in row:
                hashes.append(hash_function(text))
                is_short.append(is_short_phrase(text))
        shape = (-1, column_count)
        return cls(np.frombuffer(hashes, np.uint64).reshape(shape), np.frombuffer(is_short, bool).reshape(shape))

    def __len__(self) -> int:
        return len(self.hashes)

    @property
    def sources(self) -> Hashes:
        return self.hashes[:, 0]

    def select_rows(self, rows: NDArray | slice) -> Self:
        return type(self)(self.hashes[rows], self.is_short[rows])

    def collect_text_hashes(self) -> TextHashes:
        return TextHashes(merge_hashes([self.sources]), merge_hashes([self.hashes[:, 1:]]))

    def find_overlap(self, other: TextHashes) -> Mask:
        """Return `(pairs,)`, True for each pair that overlaps the texts of `other`."""
        in_sources, in_targets = find_members(self.hashes, other.sources), find_members(self.hashes, other.targets)
        is_reversed_pair = in_targets[:, 0] & in_sources[:, 1:].any(axis=1)
        return in_sources[:, 0] | is_reversed_pair | ((in_sources | in_targets) & ~self.is_short).any(axis=1)


@dataclass
class OverlapFilter:
    """The reason to drop a training pair, by the hash of its source and by the hash of its target.

    Attributes:
        is_legacy: As in earlier releases, only the sources of a set are excluded, by `hash_punctuated_text`.
    """

    is_legacy: bool = False
    source_reasons: dict[int, str] = field(default_factory=dict)
    target_reasons: dict[int, str] = field(default_factory=dict)

    @property
    def hash_function(self) -> Callable[[str], int]:
        """The function with which the arguments of the other methods must have been computed."""
        return hash_punctuated_text if self.is_legacy else hash_text

    def add_set(self, pairs: PairHashes, reasons: tuple[str, str], *, is_reversed: bool) -> None:
        """Exclude from training what overlaps a validation or test set. A reason that was added earlier is kept.

        Args:
            reasons: What to report for a match of the source, and for a match of the target.
            is_reversed: The result of `is_reversed_set`. The set's sources then match targets even if they are short.
        """
        sources, texts = pairs.sources.tolist(), [] if self.is_legacy else pairs.hashes[~pairs.is_short].tolist()
        source_reason, target_reason = reasons
        self.source_reasons = dict.fromkeys(sources + texts, source_reason) | self.source_reasons
        self.target_reasons = (
            dict.fromkeys(sources + texts if is_reversed else texts, target_reason) | self.target_reasons
        )

    def find_drop_reason(self, source_hash: int, target_hash: int) -> str:
        return self.source_reasons.get(source_hash) or self.target_reasons.get(target_hash, "")


def format_overlap_reasons(set_title: str) -> tuple[str, str]:
    return f"source also in {set_title} (--drop_overlap)", f"target also in {set_title} (--drop_overlap)"


def is_reversed_set(training_options: ReaderOptions, set_options: ReaderOptions) -> bool:
    """Return True if a set's source language is the target language of a training corpus, and not also its source."""
    source_language, target_language, set_language = map(
        get_primary_language, (training_options.source_lang, training_options.target_lang, set_options.source_lang)
    )
    return set_language == target_language != source_language


@dataclass(frozen=True)
class Overlap:
    """Why the scores of a set are not held out: `pair_count` of its `set_size` pairs are in one of `origins`."""

    pair_count: int
    set_size: int
    origins: tuple[str, ...]

    @property
    def note(self) -> str:
        return f"not held out: {self.pair_count:,} of {self.set_size:,} pairs are in {' or '.join(self.origins)}"


def measure_overlap(
    pairs: PairHashes, training_texts: Mapping[str, TextHashes], validation_texts: TextHashes
) -> Overlap | None:
    """Return the overlap of a set with `training_texts`, keyed by their origin, and with `validation_texts`.

    The result is None if all overlap is incidental.
    """
    masks, max_incidental_count = {}, _MAX_INCIDENTAL_FRACTION * len(pairs)
    for origin, texts in training_texts.items():
        mask = pairs.find_overlap(texts)
        if mask.sum() > max_incidental_count or not pairs.is_short[mask].all():
            masks[origin] = mask
    if (mask := pairs.find_overlap(validation_texts)).sum() > max_incidental_count:
        masks["the validation set"] = mask
    return Overlap(int(np.any([*masks.values()], axis=0).sum()), len(pairs), tuple(masks)) if masks else None

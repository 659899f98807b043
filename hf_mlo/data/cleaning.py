"""Filtering the pairs of a corpus. The two sides of a pair are always retained or dropped together."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

from hf_mlo.data.arguments import DataArguments
from hf_mlo.data.corpus import Corpus
from hf_mlo.data.overlap import OnlyOverlapError, OverlapFilter
from hf_mlo.data.readers.base import MALFORMED, Pair
from hf_mlo.data.report import CorpusStatistics, format_report
from hf_mlo.data.text_hashing import hash_exact_text, hash_text
from hf_mlo.errors import UsageError
from hf_mlo.text.words import count_words

type DropListener = Callable[[str, int, Pair], None]
"""Called with the reason, the shard's index and the pair."""


def is_usable(pair: Pair) -> bool:
    return bool(pair.source and pair.targets[0]) and not pair.problem


@dataclass(frozen=True)
class CleaningRules:
    """The filters for training data."""

    max_words: int | None = None
    max_length_ratio: float | None = None
    drop_duplicates: bool = False
    overlap: OverlapFilter | None = None

    @classmethod
    def from_arguments(cls, args: DataArguments, overlap: OverlapFilter | None = None) -> Self:
        return cls(args.max_words, args.max_length_ratio, args.drop_duplicates, overlap)

    def find_length_problem(self, pair: Pair) -> str:
        """Return the reason to drop `pair` for the lengths of its sides, or ""."""
        if self.max_words or self.max_length_ratio:
            shorter, longer = sorted((count_words(pair.source), count_words(pair.targets[0])))
            if self.max_words and longer > self.max_words:
                return f"more than {self.max_words} words (--max_words)"
            if self.max_length_ratio and longer > self.max_length_ratio * shorter:
                return f"length ratio above {self.max_length_ratio:g} (--max_length_ratio)"
        return ""


def iterate_training_pairs(
    corpus: Corpus, rules: CleaningRules, statistics: CorpusStatistics, on_drop: DropListener | None = None
) -> Iterator[Pair]:
    """Yield the pairs that pass `rules`, each with only its first translation, and count all pairs in `statistics`.

    Raises:
        OnlyOverlapError: There are usable pairs, but `rules.overlap` drops them all.
    """
    pair_hashes: set[int] = set()
    overlap, overlap_count, usable_count = rules.overlap, 0, 0
    for shard_index, pair in corpus:
        reason = "" if is_usable(pair) else pair.problem or "an empty side"
        if overlap is not None and not reason:
            text_hashes = hash_text(pair.source), hash_text(pair.targets[0])
            if overlap.is_legacy:
                reason = overlap.find_drop_reason(*map(overlap.hash_function, (pair.source, pair.targets[0])))
            else:
                reason = overlap.find_drop_reason(*text_hashes)
            usable_count += 1
            overlap_count += bool(reason)
        reason = reason or rules.find_length_problem(pair)
        if rules.drop_duplicates and not reason:
            pair_hash = hash_exact_text(f"{len(pair.source)} {pair.source}{pair.targets[0]}")
            reason = "a duplicate (--drop_duplicates)" if pair_hash in pair_hashes else ""
            pair_hashes.add(pair_hash)
        if reason:
            statistics.record_dropped(reason, shard_index, pair)
            if on_drop:
                on_drop(reason, shard_index, pair)
            continue
        if len(pair.targets) > 1:
            statistics.record_outcome("with further translations, which training does not use", shard_index, pair)
            pair = pair._replace(targets=pair.targets[:1])
        statistics.record_retained(pair)
        if overlap is not None:
            statistics.text_hashes.extend(text_hashes)
        yield pair
    statistics.notes = corpus.notes
    if not statistics.retained_count:
        error_class = OnlyOverlapError if overlap_count == usable_count > 0 else UsageError
        raise error_class(_describe_empty_corpus(corpus, statistics))


def iterate_evaluation_pairs(
    corpus: Corpus, statistics: CorpusStatistics, on_drop: DropListener | None = None
) -> Iterator[Pair]:
    """Yield every line of a validation or test set, except entries that have no finished translation."""
    has_usable_pair = False
    for shard_index, pair in corpus:
        if pair.problem in MALFORMED:
            raise UsageError(
                f"{corpus.shards[shard_index].name}, line {pair.line}: {pair.problem}. "
                "No line of a validation or test set is dropped, so fix this one."
            )
        if pair.problem:
            statistics.record_dropped(pair.problem, shard_index, pair)
            if on_drop:
                on_drop(pair.problem, shard_index, pair)
            continue
        if is_usable(pair):
            has_usable_pair = True
        else:
            statistics.record_outcome("kept with an empty side", shard_index, pair)
        statistics.record_retained(pair)
        yield pair
    statistics.notes = corpus.notes
    if not has_usable_pair:
        raise UsageError(_describe_empty_corpus(corpus, statistics))


def _describe_empty_corpus(corpus: Corpus, statistics: CorpusStatistics) -> str:
    return (
        f"{corpus.name} has no usable pair. Check that it contains text in both languages, "
        f"and relax any flag named below.\n{format_report('Read', corpus, statistics)}"
    )

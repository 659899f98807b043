"""The check of a corpus for misaligned lines, subword marks, copies and swapped sides. `--trust_data` disables it."""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, groupby, repeat
from operator import itemgetter
from typing import override

import numpy as np
from numpy.typing import NDArray

from hf_mlo.data.copy_detection import are_copies_expected, is_copied_sentence
from hf_mlo.data.corpus import Corpus
from hf_mlo.data.language_check import ERROR_PREFIX
from hf_mlo.data.misalignment import describe_unrelated_lines
from hf_mlo.data.readers.base import Pair
from hf_mlo.data.report import CorpusStatistics
from hf_mlo.data.shift_detection import describe_shifts, extract_features, find_bilingual_shifts
from hf_mlo.data.tokenizer_marks import SAMPLE_LINE_COUNT, describe_subword_marks
from hf_mlo.errors import UsageError
from hf_mlo.text.language_labels import parse_subtags

TRUST_DATA_HINT = "If the data is correct as it is, pass --trust_data."
COPIED_SENTENCE = "the target is a copy of the source (--trust_data keeps it)"
"""A value of `Pair.problem`."""

_BATCH_SIZE = 500


@dataclass
class _CheckedCorpus(Corpus):
    drops_copies: bool = False
    _are_copies_expected: bool | None = None
    """Computed at the first copy, which most corpora do not have."""

    @override
    def __iter__(self) -> Iterator[tuple[int, Pair]]:
        notes = []
        for shard_index, entries in groupby(super().__iter__(), key=itemgetter(0)):
            line_numbers, features = array("L"), []
            first_pairs: list[Pair] = []
            # Batches keep the work for each pair out of the interpreter's loop.
            for batch in batched(map(itemgetter(1), entries), _BATCH_SIZE):
                pairs = [pair for pair in batch if not pair.problem]
                sources, targets = [pair.source for pair in pairs], [pair.targets[0] for pair in pairs]
                line_numbers.extend([pair.line for pair in pairs])
                features.append(extract_features(sources, targets))
                first_pairs += pairs[: SAMPLE_LINE_COUNT - len(first_pairs)]
                if self.drops_copies and any(map(is_copied_sentence, sources, targets)):
                    batch = self._mark_copies(batch)
                yield from zip(repeat(shard_index), batch)
            errors = self._describe_misalignment(np.hstack(features), line_numbers), _describe_subwords(first_pairs)
            notes += [(shard_index, ERROR_PREFIX + error) for error in errors if error]
        self.notes += notes

    def _describe_misalignment(self, features: NDArray[np.int32], line_numbers: Sequence[int]) -> str:
        if shifts := find_bilingual_shifts(features):
            return describe_shifts(shifts, line_numbers, "the source", "the target")
        if parse_subtags(self.options.source_lang)[0] == parse_subtags(self.options.target_lang)[0]:
            return ""  # The length of a summary or a reply need not correlate with that of its source.
        return describe_unrelated_lines(features, line_numbers, "the source", "the target")

    def _mark_copies(self, batch: tuple[Pair, ...]) -> tuple[Pair, ...]:
        """Return `batch` with a `problem` for each copied sentence, unless the languages make copies expected."""
        if self._are_copies_expected is None:
            self._are_copies_expected = are_copies_expected(batch, self.options)
        if self._are_copies_expected:
            return batch
        return tuple(
            pair._replace(problem=COPIED_SENTENCE)
            if not pair.problem and is_copied_sentence(pair.source, pair.targets[0])
            else pair
            for pair in batch
        )


def _describe_subwords(pairs: Sequence[Pair]) -> str:
    sides = {"source": [pair.source for pair in pairs], "target": [pair.targets[0] for pair in pairs]}
    for side, lines in sides.items():
        if description := describe_subword_marks(lines):
            return f"the {side} has {description}, but the tokenizer expects plain text. Join the subwords into words."
    return ""


def add_checks(corpus: Corpus, *, drops_copies: bool) -> Corpus:
    """Return `corpus` with checks that run while it is read, and add their errors to its notes.

    With `drops_copies`, a pair whose target is a copy of its source sentence gets a `problem`, and is thus unusable.
    """
    return _CheckedCorpus(corpus.name, corpus.shards, corpus.options, corpus.skipped_files, drops_copies=drops_copies)


def reject_corpus_errors(corpus: Corpus, statistics: CorpusStatistics) -> None:
    """Raise `UsageError` if the notes in `statistics`, which may come from the cache, contain an error."""
    for shard_index, note in statistics.notes:
        if note.startswith(ERROR_PREFIX):
            raise UsageError(f"{corpus.shards[shard_index].name}: {note.removeprefix(ERROR_PREFIX)} {TRUST_DATA_HINT}")

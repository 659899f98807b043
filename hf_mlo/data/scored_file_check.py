"""Detecting scored files whose scores would be meaningless. `--trust_data` disables these checks."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from hf_mlo.data.corpus_check import TRUST_DATA_HINT
from hf_mlo.data.file_formats import describe_non_prose
from hf_mlo.data.misalignment import describe_displaced_lines, describe_unrelated_lines
from hf_mlo.data.shift_detection import describe_shifts, extract_features, find_bilingual_shifts
from hf_mlo.data.tokenizer_marks import describe_special_tokens, describe_subword_marks, sample_lines
from hf_mlo.errors import UsageError

# The output of `hf-mlo translate --n_best`, of fairseq, and of Moses or Marian.
_N_BEST_LINE = re.compile(r"\d+\t-?(?:\d+\.\d+|inf|nan)(?:\t|$)|[HD]-\d+\t|\d+ \|\|\| ")


class Column(NamedTuple):
    """One line for each sentence, from the file `name`."""

    name: str
    lines: list[str]


def reject_non_sentences(column: Column) -> None:
    """Raise `UsageError` if `column` is an n-best list, structured data, or text that is split into subwords."""
    sample = sample_lines(column.lines)
    if sample and 3 * sum(_N_BEST_LINE.match(line) is not None for line in sample) >= len(sample):
        raise UsageError(
            f"{column.name} looks like an n-best list, whose line numbers and scores would be scored as words. Pass a "
            f"file with only the best translation of each sentence: translate without --n_best. {TRUST_DATA_HINT}"
        )
    if description := describe_non_prose(column.lines):  # Timestamps, keys or extra columns would be scored as words.
        raise UsageError(
            f"{column.name} looks like {description}, but each entire line is scored. Pass a file with only the "
            f"sentences. {TRUST_DATA_HINT}"
        )
    if description := describe_subword_marks(column.lines):
        raise UsageError(
            f"{column.name} has {description}, so subwords would be scored as words. Join them into words first. "
            f"{TRUST_DATA_HINT}"
        )


def reject_special_tokens(reference: Column, translations: Sequence[Column]) -> None:
    """Raise `UsageError` if one of `translations` has special tokens or language tags that `reference` lacks."""
    for name, lines in translations:
        if description := describe_special_tokens(lines, reference.lines):
            raise UsageError(
                f"{name} has {description}, but {reference.name} lacks it, so it would be scored as text. Remove it, "
                f"or decode with skip_special_tokens=True. {TRUST_DATA_HINT}"
            )


def reject_misaligned_columns(reference: Column, translations: Sequence[Column], source: Column | None) -> None:
    """Raise `UsageError` if the lines of `source`, or of one of `translations`, do not correspond to `reference`."""
    line_numbers = range(1, len(reference.lines) + 1)
    for name, lines in translations:
        if description := describe_displaced_lines(reference.lines, lines, reference.name, name):
            raise UsageError(f"{name}: {description} {TRUST_DATA_HINT}")
    if source and all(source.name != column.name for column in translations):
        features, names = extract_features(reference.lines, source.lines), (reference.name, source.name)
        if shifts := find_bilingual_shifts(features):
            raise UsageError(f"{source.name}: {describe_shifts(shifts, line_numbers, *names)} {TRUST_DATA_HINT}")
        if description := describe_unrelated_lines(features, line_numbers, *names):
            raise UsageError(f"{source.name}: {description} {TRUST_DATA_HINT}")

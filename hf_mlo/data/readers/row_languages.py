"""A table's single column of language codes, which gives the language of one side of each row."""

import re
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from hf_mlo.data.readers.base import OtherLanguagesError, ReaderOptions
from hf_mlo.data.readers.column_kinds import ColumnKind, classify_columns, get_columns_of_kind
from hf_mlo.data.readers.columns import COLUMN_FLAGS, Columns
from hf_mlo.data.readers.delimited import Row, find_modal_width
from hf_mlo.errors import UsageError
from hf_mlo.text.language_labels import compute_label_distance, get_label_language, is_known_language

_LANGUAGE_COLUMN_NAME = re.compile(r"(?:(?:source|src|target|tgt|trg)[ _.-]?)?(?:lang|language|locale)", re.IGNORECASE)


class LanguageFilter(NamedTuple):
    column_index: int
    excluded_labels: set[str]

    def is_row_excluded(self, cells: list[str]) -> bool:
        return cells[self.column_index].strip() in self.excluded_labels


def build_language_filter(
    name: object,
    header: Row | None,
    sample: list[Row],
    other_rows: Iterable[Row],
    sides: Columns,
    options: ReaderOptions,
) -> LanguageFilter | None:
    """Return a filter if the table has a single column of language codes, with a requested language and others."""
    if (column_index := _find_language_column(header, sample, sides, options)) is None:
        return None
    rows = chain(sample, other_rows)  # A table may be sorted by language, so the sample is not enough.
    labels = {row.cells[column_index].strip() for row in rows if column_index < len(row.cells)} - {""}
    codes = (options.source_lang, options.target_lang)
    source_labels, target_labels = (
        {label for label in labels if compute_label_distance(label, code) is not None} for code in codes
    )
    requested_labels = source_labels | target_labels
    if not requested_labels:
        # A single code may be a flag or a domain, such as "no" or "it".
        if len(set(map(get_label_language, labels)) - {None}) > 1 and all(map(is_known_language, codes)):
            raise OtherLanguagesError(name, filter(is_known_language, labels), options)
        return None
    if source_labels - target_labels and target_labels - source_labels and not options.is_glossary:
        raise UsageError(
            f"{name}: column {column_index + 1} contains both {min(source_labels)!r} and {min(target_labels)!r}, so "
            "it is unclear which side it describes. Add a column with the other side's language, or give "
            f"{COLUMN_FLAGS} if every row is a {options.source_lang}-{options.target_lang} pair."
        )
    if labels == requested_labels:
        return None
    options.add_note(f"the language in column {column_index + 1} selects the rows")
    return LanguageFilter(column_index, labels - requested_labels)


def _find_language_column(header: Row | None, sample: list[Row], sides: Columns, options: ReaderOptions) -> int | None:
    """Columns that are named by language need no filter, and a name such as "origlang" describes neither side."""
    rows = [row.cells for row in sample]
    width = len(header.cells) if header else find_modal_width(sample)
    if width < 3 or (header and not sides.is_named_by_role):
        return None
    indices = [
        column.index
        for column in get_columns_of_kind(classify_columns(rows, width, options), ColumnKind.LANGUAGE)
        if column.index not in (sides.source, *sides.targets)
        and (header is None or _LANGUAGE_COLUMN_NAME.fullmatch(header.cells[column.index].strip()))
    ]
    return indices[0] if len(indices) == 1 else None

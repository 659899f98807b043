"""The choice of unnamed columns without `ReaderOptions.classifies_columns`. Unfinished runs depend on its result."""

import re
from collections.abc import Sequence

from hf_mlo.data.readers.columns import COLUMN_FLAGS
from hf_mlo.data.readers.delimited import is_number
from hf_mlo.errors import UsageError

_IDENTIFIER = re.compile(r"(?=.*\d)[\w.:#/-]+", re.ASCII)


def find_non_numeric_columns(rows: Sequence[Sequence[str]], width: int) -> list[int]:
    """Return the indices of the columns with any cell that is not a number, or [0, 1] if there are fewer than two."""
    indices = sorted({index for cells in rows for index in find_non_numeric_cells(cells[:width])})
    return indices if len(indices) >= 2 else [0, 1]


def find_non_numeric_cells(cells: Sequence[str]) -> set[int]:
    return {index for index, cell in enumerate(cells) if cell.strip() and not is_number(cell)}


def reject_id_column(name: object, rows: Sequence[Sequence[str]], indices: Sequence[int]) -> None:
    """Raise `UsageError` if there are more than two `indices`, and exactly one of the first two columns has ids."""
    has_ids = {all(_IDENTIFIER.fullmatch(row[index]) for row in rows if index < len(row)) for index in indices[:2]}
    if len(indices) > 2 and len(has_ids) > 1:
        raise UsageError(
            f"{name} has no header, and column {indices[0] + 1} or {indices[1] + 1} seems to contain ids. "
            f"Give the numbers of the two text columns as {COLUMN_FLAGS}."
        )

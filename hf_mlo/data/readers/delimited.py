"""Splitting the lines of a TSV or CSV file into cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hf_mlo.errors import UsageError
from hf_mlo.utils.text_io import MAX_SEGMENT_BYTES

# The csv module ends a row at a lone CR. Decoded text has no lone surrogates, so one can replace it temporarily.
_CR_SENTINEL = "\udc0d"
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')
_TABBED_CELL = re.compile(rf'({_QUOTED_CELL.pattern}|[^"\t]*+)(?:\t|\Z)')
_TABBED_CELLS = re.compile(f"(?:{_TABBED_CELL.pattern})*")
_DELIMITED_QUOTED_CELL = re.compile(rf"(?<![^\t,;|]){_QUOTED_CELL.pattern}(?![^\t,;|])")
_NON_PROSE_SEPARATOR = re.compile(r"(?<!\d)[,;](?! )|[,;](?![ \d])")
_NUMBER = re.compile(r"[-+]?\.?\d[\d.,]*([eE][-+]?\d+)?")


class Row(NamedTuple):
    line: int
    cells: list[str]


class QuotingError(UsageError):
    """The lines cannot be read as CSV with this delimiter."""


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None


def split_rows(name: object, lines: Iterable[str], delimiter: str, is_quoted: bool) -> Iterator[Row]:
    if not is_quoted:
        for number, line in enumerate(lines, start=1):
            yield Row(number, line.split(delimiter))
        return
    csv.field_size_limit(max(csv.field_size_limit(), MAX_SEGMENT_BYTES))
    # Exports pad the space between a closing quote and the delimiter, which the csv module rejects.
    padded_cell = re.compile(
        rf"(?:^|(?<={re.escape(delimiter)})) *+({_QUOTED_CELL.pattern}) *+(?={re.escape(delimiter)}|$)"
    )
    stripped_lines = (padded_cell.sub(r"\1", line) if '" ' in line else line for line in lines)
    reader = csv.reader(
        (line.replace("\r", _CR_SENTINEL) + "\n" for line in stripped_lines),
        delimiter=delimiter,
        strict=True,
        skipinitialspace=delimiter != " ",
    )
    row_line = 1
    try:
        for cells in reader:
            yield Row(row_line, [cell.replace(_CR_SENTINEL, "\r") for cell in cells])
            row_line = reader.line_num + 1
    except csv.Error as error:
        raise QuotingError(
            f"{name}, line {row_line}: a cell opens a quote and does not end where the quote closes ({error}). "
            "If quotes are part of the text, pass `--quoting none`; otherwise fix the row."
        ) from None


def find_modal_width(rows: list[Row]) -> int:
    """Return the most common cell count, the smaller in a tie. One-cell rows are titles or errors, and are ignored."""
    width_counts = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return min(width_counts, key=lambda width: (-width_counts[width], width), default=1)


def measure_regularity(rows: list[Row]) -> float:
    """Return the fraction of `rows` that have the modal number of cells."""
    width = find_modal_width(rows)
    if width < 2:
        return 0.0
    return sum(len(row.cells) >= width and not any(row.cells[width:]) for row in rows) / len(rows)


def mask_quoted_tabs(line: str) -> str:
    """Replace the tabs within quoted cells by spaces, so that they are not counted as delimiters."""
    return _DELIMITED_QUOTED_CELL.sub(lambda match: match[0].replace("\t", " "), line)


def has_csv_separator(line: str) -> bool:
    """Return True if `line` has a comma or a semicolon that is neither followed by a space nor within a number."""
    return _NON_PROSE_SEPARATOR.search(line) is not None


def detect_csv_quoting(lines: Iterable[str], width: int, *, is_legacy: bool = False) -> bool | None:
    """Return whether a tab-separated file uses CSV quoting, as spreadsheets and pandas do, or None if it is ambiguous.

    In most tab-separated files quotes are text. So every quote must follow CSV's rules, and there must be evidence
    of quoting: a doubled quote, a cell that contains a tab or a line break, or quotes around every cell.

    Args:
        width: The number of cells in most rows.
        is_legacy: A tab is no evidence, and a multi-line cell that may be several rows rules out quoting.
    """
    needs_quoting = has_quoted_cell = has_unquoted_cell = False
    for record in _join_quoted_lines(lines):
        if has_unquoted_cell and '"' not in record:
            continue
        if not _TABBED_CELLS.fullmatch(record):
            return False
        cells = _TABBED_CELL.findall(record)
        for text in cells:
            if text.startswith('"'):
                has_quoted_cell = True
            elif text.strip() and not is_number(text) and any(cells[1:]):  # A title row is no evidence.
                has_unquoted_cell = True
        quoted_tab_count = sum(text.count("\t") for text in cells)
        cell_count = record.count("\t") - quoted_tab_count + 1
        if quoted_tab_count and cell_count == 1 and not is_legacy:  # The source opens a quote, and a target closes it.
            return False
        if "\n" not in record:
            needs_quoting |= any('""' in text[1:-1] for text in cells)
            needs_quoting |= quoted_tab_count > 0 and cell_count == width and not is_legacy
        elif not _is_possibly_separate_rows(record, cells, width, is_legacy):
            needs_quoting = True
        elif is_legacy:
            return False
    if not has_quoted_cell:
        return False
    return True if needs_quoting or not has_unquoted_cell else None


def _is_possibly_separate_rows(record: str, cells: list[str], width: int, is_legacy: bool) -> bool:
    """Return True if the lines of `record` may be rows that lie between two unrelated quotes."""
    lines = record.split("\n")
    complete_count = sum(line.count("\t") + 1 >= width for line in lines)
    if any("\n" in text and "\t" in text for text in cells):
        return is_legacy or complete_count > sum(map(bool, lines)) / 2
    return complete_count == len(lines)


def _join_quoted_lines(lines: Iterable[str]) -> Iterator[str]:
    """Join lines until their quotes are balanced, or until they exceed `MAX_SEGMENT_BYTES`."""
    pending_lines: list[str] = []
    quote_count = size = 0
    for line in lines:
        pending_lines.append(line)
        quote_count, size = quote_count + line.count('"'), size + len(line) + 1
        if quote_count % 2 == 0 or size > MAX_SEGMENT_BYTES:
            yield "\n".join(pending_lines)
            pending_lines, quote_count, size = [], 0, 0
    if pending_lines:
        yield "\n".join(pending_lines)

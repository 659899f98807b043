"""Reader for TSV and CSV files, which detects the delimiter, the header and the two columns."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from hf_mlo.data.file_formats import get_format_suffix
from hf_mlo.data.readers.base import (
    OTHER_LANGUAGES,
    SURPLUS_CELLS,
    NoCorpusError,
    OtherLanguagesError,
    Pair,
    ReaderOptions,
)
from hf_mlo.data.readers.column_kinds import (
    Column,
    ColumnKind,
    classify_cell,
    classify_columns,
    contains_sentences,
    get_columns_of_kind,
    mask_data_cells,
)
from hf_mlo.data.readers.columns import (
    COLUMN_FLAGS,
    Columns,
    apply_row_languages,
    extract_language_label,
    find_columns_by_name,
    find_language_keys,
    make_missing_columns_error,
    parse_column_numbers,
)
from hf_mlo.data.readers.delimited import (
    QuotingError,
    Row,
    detect_csv_quoting,
    find_modal_width,
    has_csv_separator,
    mask_quoted_tabs,
    measure_regularity,
    split_rows,
)
from hf_mlo.data.readers.legacy_columns import find_non_numeric_cells, find_non_numeric_columns, reject_id_column
from hf_mlo.data.readers.row_languages import LanguageFilter, build_language_filter
from hf_mlo.data.readers.text import read_text_lines
from hf_mlo.data.readers.text_columns import (
    find_language_columns,
    reject_non_text_columns,
    select_columns_by_language,
    select_text_columns,
)
from hf_mlo.errors import UsageError
from hf_mlo.text.language_labels import are_scripts_swapped, compute_label_distance, get_label_language, is_reversed

_DELIMITER_NAMES = {"\t": "tab", "|||": "|||", ",": "comma", ";": "semicolon", "|": "pipe"}
_NON_PROSE_DELIMITERS = ("\t", "|||")
_SAMPLE_LINE_COUNT = 500
_MAX_ROWS_ABOVE_HEADER = 20
_HEADER_SAMPLE_ROW_COUNT = 100
_MAX_LISTED_LANGUAGES = 30
_EXCEL_DELIMITER_LINE = re.compile(r'"?sep=(.)"?', re.IGNORECASE)
_LANGUAGE_PAIR = re.compile(r"(?<![a-z])([a-z]{2,3})-([a-z]{2,3})(?![a-z])")


@dataclass(frozen=True)
class _TableLayout:
    delimiter: str
    is_quoted: bool
    columns: Columns
    language_indices: tuple[int, int] | None
    """The columns in which each row declares the languages of its source cell and its target cell."""
    language_filter: LanguageFilter | None
    width: int
    header: Row | None
    allows_extra_cells: bool
    """True if the user gave the columns by number, in which case the cells after them are irrelevant."""


def read_table(path: Path, options: ReaderOptions, *, has_table_suffix: bool = True) -> Iterator[Pair]:
    """Read a table. Without `has_table_suffix` the file may be prose, so the delimiter needs stronger evidence."""
    layout = _detect_layout(path, options, has_table_suffix)
    source_index, target_indices, _ = layout.columns
    declared_languages: set[str] = set()
    has_requested_pair = False
    for line, cells in _read_body(path, layout, options):
        problem = SURPLUS_CELLS if len(cells) > layout.width and _is_shifted(cells, layout) else ""
        cells += [""] * (layout.width - len(cells))
        if layout.is_quoted and any("\n" in cell for cell in cells):
            options.add_note("some quoted cells span several lines; if quotes are text, pass `--quoting none`")
        pair = Pair(line, cells[source_index], tuple(cells[index] for index in target_indices), problem)
        if layout.language_filter and layout.language_filter.is_row_excluded(cells):
            pair = pair._replace(problem=problem or OTHER_LANGUAGES)
        if layout.language_indices:
            source_label, target_label = (cells[index].strip() for index in layout.language_indices)
            pair = apply_row_languages(pair, source_label, target_label, options)
            has_requested_pair = has_requested_pair or not pair.problem
            if pair.problem == OTHER_LANGUAGES and len(declared_languages) < _MAX_LISTED_LANGUAGES:
                declared_languages |= {source_label, target_label}
        yield pair
    if declared_languages and not has_requested_pair:
        raise OtherLanguagesError(path, declared_languages, options)


def _read_body(path: Path, layout: _TableLayout, options: ReaderOptions) -> Iterator[Row]:
    """Yield the rows that are not blank, a title or the header."""
    header_line, header_cells = layout.header or (0, None)
    for row in split_rows(path, _read_lines(path, options), layout.delimiter, layout.is_quoted):
        line, cells = row
        if not any(map(str.strip, cells)):
            options.add_note("blank rows were ignored")
        elif line < header_line:
            options.add_note(f"line {line} is above the header, and was ignored")
        elif cells == header_cells:
            if line != header_line:
                options.add_note("rows that repeat the header were ignored")
        else:
            yield row


def _is_shifted(cells: list[str], layout: _TableLayout) -> bool:
    """Return True if a delimiter within a sentence may have shifted the cells, which would misalign the pair."""
    if layout.allows_extra_cells:
        return False
    last_index = layout.width - 1
    is_last_column_read = last_index in (layout.columns.source, *layout.columns.targets)
    extra_cells = cells[layout.width if is_last_column_read else last_index :]
    return any(map(str.strip, extra_cells))


def _read_lines(path: Path, options: ReaderOptions) -> Iterator[str]:
    """Yield the lines, with Excel's `sep=` line blanked so that line numbers stay correct."""
    for index, line in enumerate(read_text_lines(path, options)):
        yield "" if index == 0 and _EXCEL_DELIMITER_LINE.fullmatch(line) else line


def _detect_layout(path: Path, options: ReaderOptions, has_table_suffix: bool) -> _TableLayout:
    sample = list(islice(_read_lines(path, options), _SAMPLE_LINE_COUNT))
    if options.classifies_columns and options.quoting != "none":
        sample = list(map(mask_quoted_tabs, sample))
    declaration = _EXCEL_DELIMITER_LINE.fullmatch(next(read_text_lines(path, options), ""))
    declared_delimiter = declaration[1] if declaration else None
    delimiter = options.delimiter or declared_delimiter or _detect_delimiter(path, sample, options, has_table_suffix)
    is_quoted = _is_quoted(path, sample, delimiter, options)
    all_rows = _skip_blank_rows(split_rows(path, _read_lines(path, options), delimiter, is_quoted))
    rows = list(islice(all_rows, _SAMPLE_LINE_COUNT))
    header, columns = _find_header(path, rows, options)
    body = [row for row in rows if header is None or row.line > header.line]

    numbered_columns = parse_column_numbers(options)
    width = max((len(row.cells) for row in rows), default=0) if numbered_columns else _infer_width(header, body)
    if width < 2:
        raise NoCorpusError(f"{path} has only one column when split at {delimiter!r}. Set --delimiter.")
    language_indices = language_filter = None
    if numbered_columns:
        columns = numbered_columns
    elif not (header and columns):
        columns, language_indices = _infer_unnamed_columns(path, header, body, width, options)
    elif options.classifies_columns and not options.source_column:
        language_indices = _check_named_columns(path, header, body, columns, options)
    if not all(0 <= index < width for index in (columns.source, *columns.targets)):
        raise UsageError(f"{path} has {width} columns, so {COLUMN_FLAGS} must be numbers from 1 to {width}.")

    if options.classifies_columns and not (options.source_column or language_indices):
        language_filter = build_language_filter(path, header, body, all_rows, columns, options)

    header_description = f"header on line {header.line}" if header else "no header"
    options.add_note(
        f"{_DELIMITER_NAMES.get(delimiter, delimiter)}-separated, {header_description}, "
        f"source in column {columns.source + 1}, target in {', '.join(str(index + 1) for index in columns.targets)}"
    )
    if language_indices:
        first_number, second_number = (index + 1 for index in language_indices)
        options.add_note(f"the languages in columns {first_number} and {second_number} set each row's direction")
    allows_extra_cells = numbered_columns is not None
    return _TableLayout(
        delimiter, is_quoted, columns, language_indices, language_filter, width, header, allows_extra_cells
    )


def _skip_blank_rows(rows: Iterable[Row]) -> Iterator[Row]:
    return (row for row in rows if any(map(str.strip, row.cells)))


def _count_nonblank_cells(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row.cells)


def _infer_width(header: Row | None, body: list[Row]) -> int:
    modal_width = find_modal_width(body)
    if header is None:
        return modal_width
    # Some programs end each row with a delimiter, but not the header.
    has_trailing_delimiter = not any(row.cells[-1].strip() for row in body if len(row.cells) == modal_width)
    return max(len(header.cells), modal_width if has_trailing_delimiter else 0)


def _split_sample(sample: list[str], delimiter: str, options: ReaderOptions) -> list[Row]:
    """Split `sample` into its nonblank rows, before the file's quoting style is known."""
    if delimiter in _NON_PROSE_DELIMITERS or options.quoting == "none":
        rows = _skip_blank_rows(split_rows("", sample, delimiter, is_quoted=False))
        return [Row(line, [cell.strip('"') or cell for cell in cells]) for line, cells in rows]
    quoted_rows: list[Row] = []
    try:
        quoted_rows.extend(split_rows("", sample, delimiter, is_quoted=True))
    except QuotingError:
        # The delimiter is wrong, a row is malformed, or the sample ends within a cell. The rest become one-cell rows.
        last_line = quoted_rows[-1].line if quoted_rows else 0
        quoted_rows += [Row(line, [text]) for line, text in enumerate(sample[last_line:], start=last_line + 1)]
    return list(_skip_blank_rows(quoted_rows))


def _detect_delimiter(path: Path, sample: list[str], options: ReaderOptions, has_table_suffix: bool) -> str:
    rows_by_delimiter = {delimiter: _split_sample(sample, delimiter, options) for delimiter in _DELIMITER_NAMES}
    for delimiter, rows in rows_by_delimiter.items():
        header, _ = _find_header(path, rows, replace(options, header=None))
        if header and not any("\t" in cell.strip() for cell in header.cells):
            return delimiter
    candidates = [",", ";", "|"] if has_table_suffix else [";", "|"]
    is_csv = options.classifies_columns and get_format_suffix(path) == ".csv"
    for delimiter in _NON_PROSE_DELIMITERS:
        rows = rows_by_delimiter[delimiter]
        if rows and sum(len(row.cells) > 1 for row in rows) >= len(rows) / 2:
            if not (is_csv and all(map(has_csv_separator, filter(str.strip, sample)))):
                return delimiter
            candidates.append(delimiter)

    regularity = {delimiter: measure_regularity(rows_by_delimiter[delimiter]) for delimiter in candidates}
    max_regularity = max(regularity.values())
    if max_regularity >= (0.6 if has_table_suffix else 0.95):
        best_delimiters = [delimiter for delimiter in candidates if regularity[delimiter] == max_regularity]
        if len(best_delimiters) == 1:
            return best_delimiters[0]
        names = [_DELIMITER_NAMES[delimiter] for delimiter in best_delimiters]
        raise UsageError(
            f"{path} has no header, and both {' and '.join(names)} split it evenly. "
            f"Choose one, for example `--delimiter {names[-1]}`."
        )
    if has_table_suffix and options.quoting != "none":
        # Parse the whole file, so that a `QuotingError` is raised if quotes are the cause.
        deque(split_rows(path, _read_lines(path, options), ",", is_quoted=True), maxlen=0)
    raise NoCorpusError(
        f"{path} is not a table with a source and a target column: no delimiter splits its rows evenly. If it is a "
        "table, set --delimiter. If it contains one language, give both files as SOURCE,TARGET or by their common "
        "prefix."
    )


def _is_quoted(path: Path, sample: list[str], delimiter: str, options: ReaderOptions) -> bool:
    if len(delimiter) > 1 or options.quoting == "none":
        return False
    if delimiter != "\t" or options.quoting == "csv":
        return True
    width = find_modal_width(_split_sample(sample, delimiter, options))
    uses_csv_quoting = detect_csv_quoting(_read_lines(path, options), width, is_legacy=not options.classifies_columns)
    if uses_csv_quoting:
        options.add_note("quotes around cells were removed, as in CSV; to keep them, pass `--quoting none`")
    elif uses_csv_quoting is None:
        options.add_note("quotes around cells were kept as text; to remove them, pass `--quoting csv`")
    return bool(uses_csv_quoting)


def _find_header(path: Path, rows: list[Row], options: ReaderOptions) -> tuple[Row | None, Columns | None]:
    """Return the header row, if there is one, and the columns, if its names determine them."""
    if options.header is False:
        return None, None
    numbered_columns = parse_column_numbers(options)
    # Where numbers select the columns, the header is still recognized by its names.
    name_options = replace(options, source_column=None, target_column=None) if numbered_columns else options
    header, header_columns = None, None
    only_titles_above = True
    # Language codes in every row are data. A table of two columns has only text.
    width = find_modal_width(rows)
    full_rows = [row.cells for row in rows[:_HEADER_SAMPLE_ROW_COUNT] if len(row.cells) >= width]
    classified_columns = classify_columns(full_rows, width, options) if width > 2 and options.classifies_columns else []
    for row in rows[:_MAX_ROWS_ABOVE_HEADER]:
        try:
            location = f"{path}, line {row.line}"
            names = mask_data_cells(row.cells, classified_columns)
            columns = find_columns_by_name(location, names, name_options, allow_mixed=only_titles_above)
        except UsageError:
            if numbered_columns:
                return row, None
            if only_titles_above:
                raise
            columns = None
        if columns:  # The next row may be a header too, as "de" under "German".
            header, header_columns = row, None if numbered_columns else columns
        elif header:
            break
        only_titles_above = only_titles_above and _count_nonblank_cells(row) < 2
    if header or not options.header:
        return header, header_columns
    return next((row for row in rows if len(row.cells) > 1), None), None


def _check_named_columns(
    path: Path, header: Row, body: list[Row], named_columns: Columns, options: ReaderOptions
) -> tuple[int, int] | None:
    """Reject named columns that contain no text. Return the indices of columns such as "src_lang" and "tgt_lang"."""
    if len(header.cells) == 2:
        return None
    columns = classify_columns([row.cells for row in body], len(header.cells), options)
    reject_non_text_columns(f"{path}, line {header.line}", header.cells, named_columns, columns)
    names = [cell.strip().lower() for cell in header.cells]
    if named_columns.is_named_by_role and (language_keys := find_language_keys(names)):
        return find_language_columns([columns[names.index(key)] for key in language_keys[0]], options)
    return None


def _infer_unnamed_columns(
    path: Path, header: Row | None, body: list[Row], width: int, options: ReaderOptions
) -> tuple[Columns, tuple[int, int] | None]:
    """Return the two columns that contain text, and the indices of the columns that give their languages, if any."""
    full_rows = [row for row in body if _count_nonblank_cells(row) > 1] or body
    first_row = header or full_rows[0]
    if options.source_column:
        raise make_missing_columns_error(str(path), first_row.cells, options)
    rows = [row.cells for row in full_rows]
    later_rows = [row.cells for row in full_rows if row is not first_row] or [first_row.cells]
    may_have_header = header is None and options.header is None
    if not options.classifies_columns:
        indices = find_non_numeric_columns(later_rows, width)
        has_name_above_numbers = bool(find_non_numeric_cells(first_row.cells[:width]).difference(indices))
        if may_have_header:
            _reject_unrecognized_header(path, first_row, first_row.cells, width, has_name_above_numbers, options)
        reject_id_column(path, rows, indices)
        return _assign_source_and_target(path, full_rows, indices[0], indices[1], options), None

    columns = classify_columns(rows, width, options)
    if may_have_header and not contains_sentences(first_row.cells):
        names = mask_data_cells(first_row.cells, columns)
        has_name_above_metadata = _has_name_above_metadata(names, classify_columns(later_rows, width, options))
        _reject_unrecognized_header(path, first_row, names, width, has_name_above_metadata, options)
    source_index, target_index = select_text_columns(path, columns, options)
    text_column_count = len(get_columns_of_kind(columns, ColumnKind.TEXT))
    if text_column_count > 2:
        options.add_note(f"further columns were ignored; {COLUMN_FLAGS} select other columns")
    if text_column_count >= 2 and (language_indices := find_language_columns(columns, options)):
        return Columns(source_index, (target_index,)), language_indices
    default_columns = _assign_source_and_target(path, full_rows, source_index, target_index, options)
    return select_columns_by_language(path, columns, default_columns, options), None


def _assign_source_and_target(
    path: Path, rows: list[Row], first_index: int, second_index: int, options: ReaderOptions
) -> Columns:
    """Return the first column as the source, unless the scripts of the two columns show otherwise."""
    sources, targets = (
        [row.cells[index] for row in rows if index < len(row.cells)] for index in (first_index, second_index)
    )
    if are_scripts_swapped(sources, targets, options.source_lang, options.target_lang):
        options.add_note("the columns were identified by their scripts")
        return Columns(second_index, (first_index,))
    name_pair = _LANGUAGE_PAIR.search(path.name)
    if name_pair and is_reversed(name_pair[1], name_pair[2], options.source_lang, options.target_lang):
        options.add_note(f"the file is named {name_pair[0]!r}: are its columns swapped? {COLUMN_FLAGS} select them")
    return Columns(first_index, (second_index,))


def _has_name_above_metadata(names: list[str], columns: list[Column]) -> bool:
    """Return True if one of `names` is text, although the column below it has none, or has language codes."""
    # With fewer than two columns of text, the first two may be the pair whatever they contain.
    first_index = 0 if len(get_columns_of_kind(columns, ColumnKind.TEXT)) >= 2 else 2
    return any(
        classify_cell(name.strip()) is ColumnKind.TEXT
        and (column.text_fraction == 0 or column.kind is ColumnKind.LANGUAGE)
        for name, column in islice(zip(names, columns, strict=False), first_index, None)
    )


def _reject_unrecognized_header(
    path: Path, row: Row, names: list[str], width: int, has_name_above_metadata: bool, options: ReaderOptions
) -> None:
    """Raise `NoCorpusError` if `names`, from `row`, look like a header that does not name both requested languages."""
    labels = [extract_language_label(name) for name in names]
    language_count = len({get_label_language(label) for label in labels} - {None})
    names_requested_language = any(
        compute_label_distance(label, code) == 0
        for label in labels
        for code in (options.source_lang, options.target_lang)
    )
    if language_count > 1 or (width > 2 and (names_requested_language or has_name_above_metadata)):
        error = make_missing_columns_error(f"{path}, line {row.line}", row.cells, options)
        raise NoCorpusError(f"{error} If that line is a pair and not a header, pass `--table_header false`.")

"""Readers for records with named fields: JSON, JSON lines, Parquet and the rows of a dataset."""

import io
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from hf_mlo.data.readers.base import NOT_TEXT, SURPLUS_CELLS, NoCorpusError, Pair, ReaderOptions
from hf_mlo.data.readers.column_kinds import ColumnKind, classify_columns, get_columns_of_kind, mask_data_cells
from hf_mlo.data.readers.columns import (
    Columns,
    apply_row_languages,
    find_columns_by_name,
    find_language_keys,
    make_missing_columns_error,
    parse_column_numbers,
)
from hf_mlo.data.readers.json_values import iterate_json_values
from hf_mlo.data.readers.text_columns import find_language_columns, reject_non_text_columns
from hf_mlo.errors import UsageError
from hf_mlo.utils.text_io import open_binary

_SAMPLE_RECORD_COUNT = 200


def read_json(path: Path, options: ReaderOptions) -> Iterator[Pair]:
    return read_records(str(path), _iterate_json_records(path, options), options)


def _iterate_json_records(path: Path, options: ReaderOptions) -> Iterator[tuple[int, Any]]:
    values = iterate_json_values(path, options)
    first_values = list(islice(values, 2))
    if len(first_values) == 1 and (records := _unwrap_records(str(path), first_values[0][1], options)) is not None:
        options.add_note("the numbers in this report count records, not lines")
        yield from enumerate(records, start=1)
    else:
        yield from chain(first_values, values)


def _unwrap_records(name: str, document: Any, options: ReaderOptions) -> list[Any] | None:
    """Return the records inside a file that is a single object, or None if `document` wraps no records."""
    if not isinstance(document, dict):
        return None
    values = list(document.values())
    # Records by id: {"0": {"de": ..., "en": ...}, "1": ...}
    if len(values) > 1 and all(
        isinstance(value, dict) and _select_sides(name, _flatten_record(value), options) for value in values
    ):
        return values
    # A list for each language: {"de": [...], "en": [...]}
    if sides := _select_sides(name, _flatten_record(document), options):
        if not all(isinstance(side, list) for side in sides.values()):
            return None
        if len({len(side) for side in sides.values()}) > 1:
            lengths = " but ".join(f"{len(side)} under {key!r}" for key, side in sides.items())
            raise UsageError(f"{name} has {lengths}. Entry N of one list must translate entry N of the other.")
        return [dict(zip(sides, row, strict=True)) for row in zip(*sides.values(), strict=True)]
    # The default layout of pandas: {"de": {"0": ...}, "en": {"0": ...}}
    if (sides := _select_sides(name, document, options)) and all(isinstance(side, dict) for side in sides.values()):
        row_ids = dict.fromkeys(row_id for side in sides.values() for row_id in side)
        return [{key: side.get(row_id) for key, side in sides.items()} for row_id in row_ids]
    # One list under any key: {"data": [...]}
    record_lists = {key: value for key, value in document.items() if _is_list_of_records(value)}
    if len(record_lists) > 1:
        raise NoCorpusError(
            f"{name} has several lists of records: {', '.join(record_lists)}. Save each in a separate file."
        )
    if record_lists:
        (records,) = record_lists.values()
        return [document["columns"], *records] if isinstance(document.get("columns"), list) else records
    return _unwrap_records(name, values[0], options) if len(values) == 1 else None


def _select_sides(name: str, fields: dict[str, Any], options: ReaderOptions) -> dict[str, Any]:
    """Return the source and target items of `fields`, or {} if it lacks either."""
    keys = list(fields)
    columns = find_columns_by_name(name, keys, options)
    return {keys[index]: fields[keys[index]] for index in (columns.source, *columns.targets)} if columns else {}


def _is_list_of_records(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict | list) for item in value)


def read_parquet(path: Path, options: ReaderOptions) -> Iterator[Pair]:
    return read_records(str(path), enumerate(_iterate_parquet_rows(path), start=1), options)


def _iterate_parquet_rows(path: Path) -> Iterator[dict[str, Any]]:
    # Imported here so that `hf-mlo corpus` starts quickly on every supported Python.
    import pyarrow
    from pyarrow import parquet

    with open_binary(path) as stream:
        # Parquet is read from its end, and seeking there in a compressed stream is slow.
        file = stream if isinstance(stream, io.BufferedReader) else io.BytesIO(stream.read())
        try:
            for batch in parquet.ParquetFile(file).iter_batches(batch_size=1000):
                yield from batch.to_pylist()
        except (pyarrow.ArrowException, OSError, UnicodeError) as error:
            raise UsageError(f"{path} is not a valid Parquet file: {error} Copy or export it again.") from None


def read_records(name: str, records: Iterable[tuple[int, Any]], options: ReaderOptions) -> Iterator[Pair]:
    """Yield a pair for each `(line, record)`. Records may differ in their keys and in the order of their keys."""

    @lru_cache(maxsize=256)
    def find_columns(keys: tuple[str, ...]) -> Columns | None:
        return find_columns_by_name(name, keys, options)

    records = iter(records)
    sample = list(islice(records, _SAMPLE_RECORD_COUNT if options.classifies_columns else 0))
    _reject_non_text_keys(name, [record for _, record in sample if isinstance(record, dict)], options)
    header = _infer_header([record for _, record in sample if isinstance(record, list)], options)
    side_keys: list[str] = []  # The source key and the target keys of the last record that had both sides.
    unmatched_keys: list[str] = []
    pending_lines: list[int] = []  # Until a record has both sides, the file may not be a corpus at all.
    for line, record in chain(sample, records):
        if isinstance(record, list):
            if not header and not side_keys and find_columns(tuple(map(str, record))):
                header = list(map(str, record))
                continue
            if not header:
                side_keys = side_keys or [""]
                yield from _flush_as_empty_pairs(pending_lines)
                yield _make_positional_pair(line, record, options)
                continue
            record = dict(zip(header, record, strict=False))
        fields = _flatten_record(record) if isinstance(record, dict) else {}
        keys = tuple(fields)
        if columns := find_columns(keys):
            side_keys = [keys[index] for index in (columns.source, *columns.targets)]
            yield from _flush_as_empty_pairs(pending_lines)
            pair = _make_pair(line, fields[side_keys[0]], [fields[key] for key in side_keys[1:]])
            yield _apply_declared_direction(pair, fields, options) if columns.is_named_by_role else pair
        elif side_keys:
            source, *targets = [fields.get(key) for key in side_keys]
            yield _make_pair(line, source, targets)
        else:
            unmatched_keys = unmatched_keys or list(keys)
            pending_lines.append(line)
    if pending_lines:
        raise make_missing_columns_error(name, unmatched_keys, options)


def _reject_non_text_keys(name: str, records: list[dict[str, Any]], options: ReaderOptions) -> None:
    if not records or options.source_column:
        return
    keys = list(_flatten_record(records[0]))
    if named_columns := find_columns_by_name(name, keys, options):
        rows = [[_convert_to_text(fields.get(key)) or "" for key in keys] for fields in map(_flatten_record, records)]
        reject_non_text_columns(name, keys, named_columns, classify_columns(rows, len(keys), options))


def _infer_header(records: list[list[Any]], options: ReaderOptions) -> list[str]:
    """Return column names for headerless rows that have two language codes and two texts. Otherwise return []."""
    if not records or len(records[0]) <= 2 or options.source_column:
        return []
    rows = [[_convert_to_text(value) or "" for value in record] for record in records]
    columns = classify_columns(rows, len(rows[0]), options)
    text_columns = get_columns_of_kind(columns, ColumnKind.TEXT)
    language_indices = find_language_columns(columns, options)
    if len(text_columns) != 2 or not language_indices:
        return []
    if find_columns_by_name("", mask_data_cells(rows[0], columns), options):
        return []
    indices = (*(column.index for column in text_columns), *language_indices)
    name_by_index = dict(zip(indices, ("source", "target", "source_lang", "target_lang"), strict=True))
    return [name_by_index.get(column.index, "") for column in columns]


def _flush_as_empty_pairs(lines: list[int]) -> list[Pair]:
    pairs = [Pair(line, "", ("",)) for line in lines]
    lines.clear()
    return pairs


def _make_positional_pair(line: int, cells: list[Any], options: ReaderOptions) -> Pair:
    numbered_columns = parse_column_numbers(options)
    source_index, target_indices, _ = numbered_columns or Columns(0, (1,))
    cell_by_index = dict(enumerate(cells))
    pair = _make_pair(line, cell_by_index.get(source_index), [cell_by_index.get(index) for index in target_indices])
    return pair._replace(problem=SURPLUS_CELLS) if len(cells) > 2 and not numbered_columns else pair


def _flatten_record(record: dict[str, Any], prefix: str = "", max_depth: int = 4) -> dict[str, Any]:
    """Return `record` with its nested keys joined by dots."""
    languages, texts = record.get("language"), record.get("translation")
    if isinstance(languages, list) and isinstance(texts, list) and len(languages) == len(texts):
        # The TranslationVariableLanguages feature of `datasets`, which may repeat a language.
        texts_by_language: dict[str, list[Any]] = {}
        for language, text in zip(languages, texts, strict=True):
            texts_by_language.setdefault(f"{prefix}{language}", []).append(text)
        return {key: values if len(values) > 1 else values[0] for key, values in texts_by_language.items()}
    fields = {}
    for key, value in record.items():
        if isinstance(value, dict) and max_depth:
            fields.update(_flatten_record(value, f"{prefix}{key}.", max_depth - 1))
        else:
            fields[f"{prefix}{key}"] = value
    return fields


def _make_pair(line: int, source: Any, targets: list[Any]) -> Pair:
    references = [item for target in targets for item in (target if isinstance(target, list) else [target])]
    texts = [_convert_to_text(value) for value in (source, *(references or [None]))]
    source_text, *target_texts = (text or "" for text in texts)
    return Pair(line, source_text, tuple(target_texts), NOT_TEXT if None in texts else "")


def _convert_to_text(value: Any) -> str | None:
    """Return `value` as text: "" if it is missing, and None if it cannot be a segment."""
    if isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:  # JSON can encode a lone surrogate.
            return None
        return value
    if value is None or value != value:  # pandas stores a missing value as NaN.
        return ""
    return str(value) if type(value) in (int, float) else None


def _apply_declared_direction(pair: Pair, fields: dict[str, Any], options: ReaderOptions) -> Pair:
    """Swap or mark `pair` if its record declares the languages of its "source" and "target" fields."""
    for source_key, target_key in find_language_keys(fields):
        source_language, target_language = fields[source_key], fields[target_key]
        if isinstance(source_language, str) and isinstance(target_language, str):
            return apply_row_languages(pair, source_language, target_language, options)
    return pair

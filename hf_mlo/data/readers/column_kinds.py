"""Classification of a table's columns by their content: text, codes, URLs or numbers."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from itertools import zip_longest

import regex

from hf_mlo.data.readers.base import ReaderOptions
from hf_mlo.data.readers.delimited import is_number
from hf_mlo.text.language_labels import compute_label_distance, is_known_language
from hf_mlo.text.words import count_words

_URL_START = re.compile(r"[a-z+]++://|www\.|[a-z\d-]++(?:\.[a-z\d-]++)++/", re.IGNORECASE)
# s17, a hash, cart.title, CART_TITLE or cartTitle
_IDENTIFIER = re.compile(r"(?=.*?(?:\d|\w[._:/@]\w|[a-z][A-Z]|\A[a-f]{8}))[\w.:#/@+=|{}-]++(?<!\.)", re.ASCII)
# /docs/my page, C:\My Files or Annual report.docx
_FILE_PATH = re.compile(r"(?:[a-z]:|[\w.~-]*+)[/\\][^/\\]++[/\\].*|.*[^\s.]\.[a-z][a-z\d]{1,4}", re.IGNORECASE)
_LANGUAGE_CODE = re.compile(r"[a-z]{2,3}(?:[-_][a-z\d]{2,8}){0,3}", re.IGNORECASE | re.ASCII)
_LETTERS = regex.compile(r"[\p{L}\p{M}]+")
_DIGITS = re.compile(r"\d+")
_SENTENCE_END = regex.compile(r"\p{Sentence_Terminal}")
# Low, because a sorted corpus starts with segments that have only digits and punctuation.
_MIN_TEXT_FRACTION = 0.2
_MIN_LANGUAGE_FRACTION = 0.9
_MAX_WORDS_IN_NAME = 5
_MIN_LABEL_CELLS = 3
_MIN_CELLS_PER_LABEL = 10


class ColumnKind(Enum):
    """What a column contains, from the most to the least like text. The values appear in error messages."""

    TEXT = "text"
    IDENTIFIER = "ids"
    NUMBER = "numbers"
    LABEL = "labels"
    """A few values that repeat, such as a domain or a split, or that differ only in their digits."""
    EMPTY = "nothing"
    LANGUAGE = "language codes"
    URL = "URLs"


@dataclass(frozen=True)
class Column:
    index: int
    kind: ColumnKind
    cells: Sequence[str]
    """The stripped cell of each sampled row, or "" if the row has none."""
    text_fraction: float
    """The fraction of `values` that are text."""

    @property
    def values(self) -> list[str]:
        return [cell for cell in self.cells if cell]


def classify_cell(cell: str) -> ColumnKind:
    """Return the kind of one stripped cell. Language codes and labels are `TEXT`, since they look like words."""
    if not cell:
        return ColumnKind.EMPTY
    if is_number(cell):
        return ColumnKind.NUMBER
    if _URL_START.match(cell):
        return ColumnKind.URL
    number_count = len(_DIGITS.findall(cell))
    word_count = count_words(" ".join(_LETTERS.findall(cell)))
    if word_count == 0 and (number_count or cell.isascii()):  # Braille and emoji are text without letters.
        return ColumnKind.NUMBER
    is_date_or_citation = number_count >= max(2, word_count) and not _SENTENCE_END.match(cell[-1])  # GEN 1:1
    is_identifier = is_date_or_citation or _IDENTIFIER.fullmatch(cell) or _FILE_PATH.fullmatch(cell)
    return ColumnKind.IDENTIFIER if is_identifier else ColumnKind.TEXT


def classify_columns(rows: Sequence[Sequence[str]], width: int, options: ReaderOptions) -> list[Column]:
    """Classify the first `width` columns of a sample of rows."""
    stripped_rows = ([cell.strip() for cell in row[:width]] for row in rows)
    transposed_rows = zip_longest([""] * width, *stripped_rows, fillvalue="")
    columns = [_classify_column(index, cells[1:], options) for index, cells in enumerate(transposed_rows)]
    columns = _mark_label_columns(columns, str)
    return _mark_label_columns(columns, lambda value: _DIGITS.sub("0", value))


def contains_sentences(cells: Sequence[str]) -> bool:
    """Return True if at least two of a row's `cells` are sentences, which the names in a header are not."""
    return sum(map(is_sentence, filter(None, map(str.strip, cells)))) >= 2


def is_sentence(text: str) -> bool:
    """Return True if `text`, which is stripped and not empty, is longer than a name or ends like a sentence."""
    return count_words(text) > _MAX_WORDS_IN_NAME or bool(_SENTENCE_END.match(text[-1]))


def mask_data_cells(cells: Sequence[str], columns: Sequence[Column]) -> list[str]:
    """Return a row's `cells` with "" for each language code or label that is a value of its column, not its name."""
    names = list(cells)
    for cell, column in zip(cells, columns, strict=False):
        if column.kind in (ColumnKind.LANGUAGE, ColumnKind.LABEL) and (
            column.cells.count(cell.strip()) > 1 or contains_sentences(cells)
        ):
            names[column.index] = ""
    return names


def get_columns_of_kind(columns: Sequence[Column], kind: ColumnKind) -> list[Column]:
    return [column for column in columns if column.kind is kind]


def _classify_column(index: int, cells: Sequence[str], options: ReaderOptions) -> Column:
    values = [cell for cell in cells if cell]
    if not values:
        return Column(index, ColumnKind.EMPTY, cells, 0.0)
    kind_counts = Counter(map(classify_cell, values))
    text_fraction = kind_counts[ColumnKind.TEXT] / len(values)
    if _are_languages(values, options):
        kind = ColumnKind.LANGUAGE
    else:
        kind = ColumnKind.TEXT if text_fraction >= _MIN_TEXT_FRACTION else kind_counts.most_common(1)[0][0]
    return Column(index, kind, cells, text_fraction)


def _are_languages(values: list[str], options: ReaderOptions) -> bool:
    """Many short words are also language codes, so the values must repeat, or include a requested language."""

    def is_requested(value: str) -> bool:
        codes = (options.source_lang, options.target_lang)
        return any(compute_label_distance(value, code) is not None for code in codes)

    min_count = _MIN_LANGUAGE_FRACTION * len(values)
    codes = [value for value in values if _LANGUAGE_CODE.fullmatch(value)]
    requested_count = sum(map(is_requested, codes)) if len(codes) >= min_count else 0
    if requested_count >= min(2, len(values)):  # One may be the header of a column of short words.
        return True
    is_repetitive = len(set(values)) <= len(values) / 2
    return (requested_count > 0 or is_repetitive) and sum(map(is_known_language, values)) >= min_count


def _mark_label_columns(columns: list[Column], normalize: Callable[[str], str]) -> list[Column]:
    """Change the kind of repetitive text columns to `LABEL`, provided that two text columns remain."""
    text_columns = get_columns_of_kind(columns, ColumnKind.TEXT)
    label_indices = {column.index for column in text_columns if _are_labels(list(map(normalize, column.values)))}
    if len(text_columns) - len(label_indices) < 2:
        return columns
    return [replace(column, kind=ColumnKind.LABEL) if column.index in label_indices else column for column in columns]


def _are_labels(values: list[str]) -> bool:
    """A source sentence also repeats, once for each of its translations, but it ends in punctuation."""
    if len(values) < _MIN_LABEL_CELLS or len(set(values)) > max(1, len(values) // _MIN_CELLS_PER_LABEL):
        return False
    return sum(_SENTENCE_END.match(value[-1]) is not None for value in values) < len(values) / 2

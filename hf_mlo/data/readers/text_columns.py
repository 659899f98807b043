"""Choosing the source and the target among classified columns, and checking the columns that a header names."""

from collections.abc import Sequence
from itertools import combinations, product
from statistics import StatisticsError, correlation, fmean

from hf_mlo.data.language_check import detect_other_language
from hf_mlo.data.readers.base import NoCorpusError, ReaderOptions
from hf_mlo.data.readers.column_kinds import Column, ColumnKind, get_columns_of_kind, is_sentence
from hf_mlo.data.readers.columns import COLUMN_FLAGS, Columns
from hf_mlo.errors import UsageError
from hf_mlo.text.language_labels import is_known_language, is_reversed
from hf_mlo.text.words import count_words

_MAX_WORD_COUNT_RATIO = 3
_MIN_ROWS_TO_REJECT = 3
_MIN_TEXT_FRACTION_GAP = 0.7
# The lengths of translations correlate at about 0.9.
_MIN_ROWS_TO_CORRELATE = 20
_MAX_UNRELATED_CORRELATION = 0.3
_MIN_PARALLEL_CORRELATION = 0.7
_MAX_COMPARED_COLUMNS = 10
_MIN_SENTENCE_FRACTION = 0.5
_MAX_SENTENCE_FRACTION_IN_TERMS = 0.2
_MIN_NAME_FRACTION = 0.9
_LANGUAGE_SAMPLE_SIZE = 50


def select_text_columns(name: object, columns: Sequence[Column], options: ReaderOptions) -> tuple[int, int]:
    """Return the indices of the two columns that contain the pairs, in ascending order."""
    text_columns = _find_text_columns(columns, options)
    if len(text_columns) >= 2:
        first, second = _select_among_text(name, text_columns, options)
    else:
        first, second = _select_closest_to_text(name, columns)
    return min(first.index, second.index), max(first.index, second.index)


def select_columns_by_language(
    name: object, columns: Sequence[Column], default: Columns, options: ReaderOptions
) -> Columns:
    """Return `default`, unless there are more columns of sentences and the language identifier contradicts it."""
    source, target = columns[default.source], columns[default.targets[0]]
    candidates = [
        column
        for column in get_columns_of_kind(columns, ColumnKind.TEXT)[:_MAX_COMPARED_COLUMNS]
        if column in (source, target)
        or (_is_sentence_column(column) and any(_are_possibly_parallel(column, side) for side in (source, target)))
    ]
    if len(candidates) < 3 or not any(map(_is_sentence_column, (source, target))):
        return default
    codes = (options.source_lang, options.target_lang)
    if not any(map(_detect_other_language, (source, target), codes)):
        return default
    sources, targets = ([column for column in candidates if not _detect_other_language(column, code)] for code in codes)
    pairs = [pair for pair in product(sources, targets) if pair[0] is not pair[1] and _are_possibly_parallel(*pair)]
    if len(pairs) == 1:
        options.add_note("the columns were identified by their languages")
        return Columns(pairs[0][0].index, (pairs[0][1].index,))
    # Further references leave no choice of language, so the check of the corpus applies, as it does to two columns.
    references = [column for column in candidates if column is not source]
    if source in sources and len({_detect_other_language(column, options.target_lang) for column in references}) == 1:
        return default
    raise _make_ambiguity_error(name, f"it is unclear which is {codes[0]} and which is {codes[1]}", candidates)


def find_language_columns(columns: Sequence[Column], options: ReaderOptions) -> tuple[int, int] | None:
    """Return the indices of the two columns that give each row's languages, if the table has them."""
    language_columns = get_columns_of_kind(columns, ColumnKind.LANGUAGE)
    if len(language_columns) < 2:
        return None
    first, second = language_columns[:2]
    codes = (options.source_lang, options.target_lang)
    label_pairs = set(zip(first.cells, second.cells, strict=True))
    has_requested_pair = any(is_reversed(*labels, *codes) is not None for labels in label_pairs if all(labels))
    # Requested codes such as "src" cannot be compared with the table's, and a third column may be either side's.
    is_comparable = len(language_columns) == 2 and all(map(is_known_language, codes))
    return (first.index, second.index) if has_requested_pair or is_comparable else None


def reject_non_text_columns(
    location: str, names: Sequence[str], named_columns: Columns, columns: Sequence[Column]
) -> None:
    """Raise `UsageError` if a name is misleading, as "source" is for a column of URLs beside two columns of text."""
    text_columns = get_columns_of_kind(columns, ColumnKind.TEXT)
    sides = [columns[index] for index in (named_columns.source, named_columns.targets[0])]
    rejected_kinds = {ColumnKind.URL, ColumnKind.LANGUAGE}
    if get_columns_of_kind(sides, ColumnKind.TEXT):
        rejected_kinds |= {ColumnKind.NUMBER, ColumnKind.IDENTIFIER}
    if named_columns.is_named_by_role:
        rejected_kinds.add(ColumnKind.LABEL)
    for column in sides:
        if column.kind in rejected_kinds and len(text_columns) >= 2 and len(column.values) >= _MIN_ROWS_TO_REJECT:
            text_names = ", ".join(repr(names[text_column.index][:40]) for text_column in text_columns[:30])
            raise UsageError(
                f"{location}: {names[column.index]!r} contains {_describe_content(column)}. The text is in "
                f"{text_names}. Choose with {COLUMN_FLAGS}."
            )


def _select_among_text(name: object, text_columns: list[Column], options: ReaderOptions) -> tuple[Column, Column]:
    """Return the first two columns, but skip one that is much shorter than the other, such as an author's name."""
    candidates = list(text_columns)
    while len(candidates) > 2 and not _are_similar_in_length(*candidates[:2]):
        candidates.remove(min(candidates[:2], key=_compute_mean_word_count))
    first, second, *others = candidates
    if len(text_columns) > 2 and (not _are_similar_in_length(first, second) or _has_better_pair(first, second, others)):
        raise _make_ambiguity_error(name, "the first two of these do not look like a pair", text_columns)
    if not options.is_glossary and _is_term_column(first) and _is_term_column(second):
        sentence_pairs = combinations(filter(_is_sentence_column, others), 2)
        if any(_are_possibly_parallel(*pair) for pair in sentence_pairs):
            raise _make_ambiguity_error(name, "either the terms or the sentences may be the pairs", text_columns)
    return first, second


def _find_text_columns(columns: Sequence[Column], options: ReaderOptions) -> list[Column]:
    """Omit possible labels and proper names, if a pair remains that has sentences or that follows two such columns."""
    text_columns = get_columns_of_kind(columns, ColumnKind.TEXT)[:_MAX_COMPARED_COLUMNS]
    if len(text_columns) <= 2 or options.is_glossary:
        return text_columns
    remaining_columns = [column for column in text_columns if not _is_possibly_metadata(column)]
    if len(remaining_columns) < 2 or not _are_possibly_parallel(*remaining_columns[:2]):
        return text_columns
    preceding_kinds = [column.kind for column in columns[: remaining_columns[0].index]]
    follows_metadata = preceding_kinds.count(ColumnKind.TEXT) + preceding_kinds.count(ColumnKind.LABEL) >= 2
    has_sentences = all(map(_is_sentence_column, remaining_columns[:2]))
    return remaining_columns if follows_metadata or has_sentences else text_columns


def _is_possibly_metadata(column: Column) -> bool:
    """Return True for short values that repeat, or that are several capitalized words."""
    values = column.values
    name_count = sum(" " in value and value.istitle() for value in values)
    is_repetitive = len(set(values)) <= len(values) / 2
    return _is_term_column(column) and (is_repetitive or name_count >= _MIN_NAME_FRACTION * len(values))


def _is_term_column(column: Column) -> bool:
    return fmean(map(is_sentence, column.values)) < _MAX_SENTENCE_FRACTION_IN_TERMS


def _is_sentence_column(column: Column) -> bool:
    """A column of comments is often mostly blank, so blank cells count too."""
    return sum(map(is_sentence, column.values)) > _MIN_SENTENCE_FRACTION * len(column.cells)


def _are_possibly_parallel(first: Column, second: Column) -> bool:
    """Return True if the lengths are similar, and correlate or are too few to tell."""
    has_few_rows = len(first.cells) < _MIN_ROWS_TO_CORRELATE
    is_unrelated = not has_few_rows and _compute_length_correlation(first, second) <= _MAX_UNRELATED_CORRELATION
    return not is_unrelated and _are_similar_in_length(first, second)


def _detect_other_language(column: Column, code: str) -> str:
    """The longest values are the easiest to identify."""
    return detect_other_language(sorted(dict.fromkeys(column.values), key=len)[-_LANGUAGE_SAMPLE_SIZE:], code)


def _make_ambiguity_error(name: object, reason: str, columns: Sequence[Column]) -> UsageError:
    examples = ", ".join(f"{column.index + 1} ({column.values[0][:30]!r})" for column in columns)
    return UsageError(
        f"{name} does not name its source and target columns, and {reason}: {examples}. "
        f"Give the numbers of the two columns as {COLUMN_FLAGS}."
    )


def _has_better_pair(first: Column, second: Column, others: list[Column]) -> bool:
    """Return True if one of `first` and `second` is mostly blank, or if only another pair's lengths correlate."""
    filled_count = min(len(first.values), len(second.values))
    if any(len(column.values) > 2 * filled_count for column in others):
        return True
    if filled_count < _MIN_ROWS_TO_CORRELATE or _compute_length_correlation(first, second) > _MAX_UNRELATED_CORRELATION:
        return False
    column_pairs = combinations([first, second, *others], 2)
    return any(_compute_length_correlation(*pair) > _MIN_PARALLEL_CORRELATION for pair in column_pairs)


def _select_closest_to_text(name: object, columns: Sequence[Column]) -> tuple[Column, Column]:
    """Accept a table of product names or of digit sequences, but not one of URLs, or of numbered sentences."""
    first, second = sorted(columns, key=lambda column: list(ColumnKind).index(column.kind))[:2]
    if len(second.values) < _MIN_ROWS_TO_REJECT:
        return first, second
    is_metadata = second.kind is ColumnKind.URL or (second.kind is ColumnKind.LANGUAGE and len(columns) > 2)
    text_fraction_difference = first.text_fraction - second.text_fraction
    is_numbering = second.kind is ColumnKind.NUMBER and text_fraction_difference > _MIN_TEXT_FRACTION_GAP
    if is_metadata or is_numbering or not _are_similar_in_length(first, second):
        raise NoCorpusError(
            f"{name} does not have two columns of text: column {second.index + 1} contains "
            f"{_describe_content(second)}. To read it anyway, give the numbers of the two columns as {COLUMN_FLAGS}."
        )
    return first, second


def _compute_mean_word_count(column: Column) -> float:
    return fmean(map(count_words, column.values or [""]))


def _are_similar_in_length(first: Column, second: Column) -> bool:
    shorter, longer = sorted(map(_compute_mean_word_count, (first, second)))
    return longer <= _MAX_WORD_COUNT_RATIO * shorter


def _compute_length_correlation(first: Column, second: Column) -> float:
    """Return Pearson's r for the rows in which both cells are filled, or 0 if they are too few or of equal length."""
    cell_pairs = [cells for cells in zip(first.cells, second.cells, strict=True) if all(cells)]
    if len(cell_pairs) < _MIN_ROWS_TO_CORRELATE:
        return 0.0
    try:
        return correlation([len(cell) for cell, _ in cell_pairs], [len(cell) for _, cell in cell_pairs])
    except StatisticsError:
        return 0.0


def _describe_content(column: Column) -> str:
    return f"{column.kind.value}, such as {column.values[0][:60]!r}"

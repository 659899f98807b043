"""Finding the source and the target among a table's columns or a record's keys."""

import re
from collections.abc import Container, Sequence
from typing import NamedTuple

from hf_mlo.data.readers.base import OTHER_LANGUAGES, NoCorpusError, Pair, ReaderOptions
from hf_mlo.errors import UsageError
from hf_mlo.text.language_labels import find_source_and_target_labels, get_label_language, is_reversed

COLUMN_FLAGS = "--source_column and --target_column"
_GENERIC_WORD = r"(?:translations?|text|sentences?|sent|segment|string|phrase)"
_LANGUAGE_AFFIX = re.compile(
    rf"^(?:(?:{_GENERIC_WORD}|source|src|target|tgt|trg)[ _.:(-]+)+(?=[^\W\d])|(?:[ _.-]+{_GENERIC_WORD})+$",
    re.IGNORECASE,
)
_SOURCE_ROLE = re.compile(rf"(?:source|src|input|original|msgid)[ _.-]?{_GENERIC_WORD}?")
_TARGET_ROLE = re.compile(rf"(?:target|tgt|trg|output|translation|translated|msgstr)[ _.-]?{_GENERIC_WORD}?")
_REFERENCE_ROLE = re.compile(r"(?:ref|reference)s?(?:[ _.-]?\d+|[ _.-][a-z])?")
_LANGUAGE_KEYS = [
    (f"{source}_{suffix}", f"{target}_{suffix}")
    for source, target in (("source", "target"), ("src", "tgt"), ("src", "trg"))
    for suffix in ("lang", "language")
]


class Columns(NamedTuple):
    """The 0-based indices of the source column and of each target column."""

    source: int
    targets: tuple[int, ...]
    is_named_by_role: bool = False
    """The columns have names such as "source" and "target", which do not identify their languages."""


def extract_language_label(name: str) -> str:
    """Return a column's name without the words around its language: `de` for `translation.de` or `text (de)`."""
    label = _LANGUAGE_AFFIX.sub("", name.strip().lstrip("#\ufeff ").rstrip(":*").strip())
    return label if "(" in label else label.removesuffix(")")


def find_columns_by_name(
    location: str, names: Sequence[str], options: ReaderOptions, *, allow_mixed: bool = False
) -> Columns | None:
    """Return the columns that the flags name, else those named by language, else those named by role, else None.

    Args:
        location: The file and line, for error messages.
        allow_mixed: Accept one column named by its language and the other by its role.
    """
    if options.source_column and options.target_column:
        return _find_requested_columns(names, options.source_column, options.target_column)
    sources, targets = _find_language_columns(names, options)
    is_named_by_role = False
    # Beside columns for several languages, a column named "source" contains the sentence's provenance.
    allow_mixed = (
        allow_mixed and sum(get_label_language(extract_language_label(name)) is not None for name in names) < 2
    )
    if not (sources and targets):
        role_sources, role_targets = find_role_columns(names)
        if role_sources and role_targets:
            sources, targets, is_named_by_role = role_sources, role_targets, True
        elif allow_mixed:
            sources, targets = sources or role_sources, targets or role_targets
    if not sources or not targets or sources == targets:
        return None
    are_references = all(_REFERENCE_ROLE.fullmatch(_normalize_name(names[index])) for index in targets)
    for side, indices in (("source", sources), ("target", [] if are_references else targets)):
        if len(indices) > 1:
            candidates = " and ".join(repr(names[index]) for index in indices)
            raise UsageError(f"{location}: {candidates} could each be the {side}. Choose with {COLUMN_FLAGS}.")
    return Columns(sources[0], tuple(targets), is_named_by_role)


def parse_column_numbers(options: ReaderOptions) -> Columns | None:
    """Return the columns that the flags give as 1-based numbers, or None if the flags are unset or give names."""
    numbers = [value.strip() for value in [options.source_column or "", *(options.target_column or "").split(",")]]
    if not all(number.isdecimal() for number in numbers):
        return None
    source, *targets = (int(number) - 1 for number in numbers)
    if source in targets:
        raise UsageError(f"{COLUMN_FLAGS} both name column {source + 1}. Give two different columns.")
    return Columns(source, tuple(targets))


def make_missing_columns_error(location: str, names: Sequence[str], options: ReaderOptions) -> NoCorpusError:
    name_list = ", ".join(repr(name[:40]) for name in names[:30]) or "none"
    if options.source_column:
        return NoCorpusError(
            f"{location} lacks --source_column {options.source_column!r} or --target_column "
            f"{options.target_column!r}. It has: {name_list}."
        )
    return NoCorpusError(
        f"{location}: cannot determine which column or key is {options.source_lang} and which is "
        f"{options.target_lang}. It has: {name_list}. Check --source_lang and --target_lang, or choose with "
        f"{COLUMN_FLAGS}."
    )


def find_role_columns(names: Sequence[str]) -> tuple[list[int], list[int]]:
    """Return the indices of the names that mean "source", and of those that mean "target" or else "reference"."""

    def find_matches(role: re.Pattern[str]) -> list[int]:
        return [index for index, name in enumerate(names) if role.fullmatch(_normalize_name(name))]

    return find_matches(_SOURCE_ROLE), find_matches(_TARGET_ROLE) or find_matches(_REFERENCE_ROLE)


def find_language_keys(names: Container[str]) -> list[tuple[str, str]]:
    """Return the pairs of `names`, such as "src_lang" and "tgt_lang", that declare the languages of the two sides."""
    return [keys for keys in _LANGUAGE_KEYS if keys[0] in names and keys[1] in names]


def apply_row_languages(pair: Pair, source_label: str, target_label: str, options: ReaderOptions) -> Pair:
    """Swap `pair` or mark it as `OTHER_LANGUAGES`, according to the languages that its row declares."""
    is_swapped = is_reversed(source_label, target_label, options.source_lang, options.target_lang)
    if is_swapped is None:
        return pair._replace(problem=pair.problem or OTHER_LANGUAGES)
    return pair.swap_sides() if is_swapped else pair


def _normalize_name(name: str) -> str:
    return name.strip().lstrip("#\ufeff ").lower().removeprefix("translation.")


def _get_leaf_key(name: str) -> str:
    return _normalize_name(name).rpartition(".")[2]


def _find_language_columns(names: Sequence[str], options: ReaderOptions) -> tuple[list[int], list[int]]:
    labels = [extract_language_label(name) for name in names]
    matches = find_source_and_target_labels(labels, options.source_lang, options.target_lang)
    # The languages may be nested under any other key, as in {"pair": {"de": ..., "en": ...}}.
    leaf_labels = [label.rpartition(".")[2] for label in labels]
    leaf_matches = find_source_and_target_labels(leaf_labels, options.source_lang, options.target_lang)
    return leaf_matches if all(leaf_matches) and not all(matches) else matches


def _find_requested_columns(names: Sequence[str], source_column: str, target_column: str) -> Columns | None:
    def find_index(requested_name: str) -> int | None:
        for normalize in (str, _normalize_name, _get_leaf_key):  # From the strictest comparison to the loosest.
            normalized_names = [normalize(name) for name in names]
            if normalize(requested_name) in normalized_names:
                return normalized_names.index(normalize(requested_name))
        return None

    # A comma separates several target columns, unless it is part of a column's name.
    target_columns = [target_column] if find_index(target_column) is not None else target_column.split(",")
    requested_names = [source_column, *target_columns]
    indices = [index for index in map(find_index, requested_names) if index is not None]
    return Columns(indices[0], tuple(indices[1:])) if len(indices) == len(requested_names) else None

"""Bibles with one verse per line, as in eBible, where `<range>` means that a verse is part of the previous line."""

import re
from collections.abc import Iterable, Iterator
from itertools import zip_longest

from hf_mlo.data.readers.base import Pair

_RANGE = "<range>"
_PLACEHOLDER = re.compile(r"<[^<>]+>")
_JOINED_TO_PREVIOUS = f"its text is joined to the verse before ({_RANGE})"
_INCOMPLETE_RANGE = f"one side lacks a verse of the other's {_RANGE}"


def join_ranges(pairs: Iterable[Pair]) -> Iterator[Pair]:
    """Where any side has several verses in one line, join those verses on every side."""
    verses: list[Pair] = []
    for pair in pairs:
        if not _is_continuation(pair):
            yield from _join_verses(verses) if len(verses) > 1 else verses
            verses = [pair]
        elif verses:
            verses.append(pair)
        else:  # The file starts within a range.
            yield pair._replace(problem=_INCOMPLETE_RANGE)
    yield from _join_verses(verses) if len(verses) > 1 else verses


def _is_continuation(pair: Pair) -> bool:
    if _RANGE not in pair.source and _RANGE not in "".join(pair.targets):
        return False
    texts = {text.strip() for text in (pair.source, *pair.targets)}
    # In software strings `<range>` is a placeholder, and so is its translation.
    return _RANGE in texts and not any(map(_PLACEHOLDER.fullmatch, texts - {_RANGE}))


def _join_verses(verses: list[Pair]) -> Iterator[Pair]:
    columns = zip_longest(*((verse.source, *verse.targets) for verse in verses), fillvalue="")
    sides = [[text.strip() for text in column if text.strip() != _RANGE] for column in columns]
    source, *targets = (" ".join(filter(None, side)) for side in sides)
    problems = [verse.problem for verse in verses] + [
        _INCOMPLETE_RANGE for side in sides if any(side) and not all(side)
    ]
    yield Pair(verses[0].line, source, tuple(targets), next(filter(None, problems), ""))
    yield from (verse._replace(problem=_JOINED_TO_PREVIOUS) for verse in verses[1:])

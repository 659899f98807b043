"""Readers for line-aligned files, one per language: plain text, and IWSLT's `train.tags` files."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from pathlib import Path

from hf_mlo.data.readers.base import Pair, ReaderOptions
from hf_mlo.data.readers.text import read_text_lines
from hf_mlo.errors import UsageError

_TALK_METADATA = re.compile(
    r"\s*</?(?:doc|url|keywords|speaker|talkid|title|description|reviewer|translator)(?:\s[^>]*)?/?>"
)
_TRANSCRIPT_TAG = re.compile(r"^\s*<transcript>|</transcript>\s*$")


def read_parallel_text(paths: Sequence[Path], options: ReaderOptions) -> Iterator[Pair]:
    """`paths` is the source file, then one file for each reference."""
    rows = zip_longest(*(read_text_lines(path, options) for path in paths))
    for number, row in enumerate(rows, start=1):
        if None in row:
            _check_extra_lines(paths, number - 1, chain([row], rows), options)
            return
        yield Pair(number, row[0], row[1:])


def _check_extra_lines(
    paths: Sequence[Path], common_line_count: int, extra_rows: Iterator[tuple], options: ReaderOptions
) -> None:
    """Raise `UsageError` unless the lines that only some of the files have are all blank."""
    line_counts, are_blank = [common_line_count] * len(paths), True
    for row in extra_rows:
        line_counts = [count + (line is not None) for count, line in zip(line_counts, row, strict=True)]
        are_blank = are_blank and not any(line and line.strip() for line in row)
    if not are_blank:
        lengths = " but ".join(f"{path} has {count} lines" for path, count in zip(paths, line_counts, strict=True))
        raise UsageError(
            f"{lengths}. Line N of one file must translate line N of the other: find where they diverge, and fix it."
        )
    options.add_note(f"blank lines after line {common_line_count}, which only one file has, were ignored")


def has_talk_tags(path: Path, head: str) -> bool:
    return "train.tags" in path.name or bool(re.match(r"<doc docid=|<(url|talkid|keywords)>.*</\1>", head))


def read_talks(paths: Sequence[Path], options: ReaderOptions) -> Iterator[Pair]:
    """Pair the transcripts talk by talk, since the two files may differ in their metadata lines."""
    options.add_note("IWSLT talks: lines of metadata, such as <url>, <title> and <description>, were left out")
    for row in zip_longest(*(_iterate_transcript_lines(path, options) for path in paths)):
        if None in row or len({talk_number for talk_number, _, _ in row}) > 1:
            if all(entry is None or not entry[2].strip() for entry in row):
                continue
            locations = " and ".join(
                f"{path}, line {entry[1]}" if entry else f"the end of {path}"
                for path, entry in zip(paths, row, strict=True)
            )
            raise UsageError(
                f"A talk has more lines in one language than in the other; the files diverge at {locations}. "
                "Fix that talk, or remove it from both files."
            )
        yield Pair(row[0][1], row[0][2], tuple(text for _, _, text in row[1:]))


def _iterate_transcript_lines(path: Path, options: ReaderOptions) -> Iterator[tuple[int, int, str]]:
    """Yield `(talk number, line number, text)` for each line that is not metadata."""
    talk_number, between_talks = 0, True
    for number, line in enumerate(read_text_lines(path, options), start=1):
        text = _TRANSCRIPT_TAG.sub("", line)
        if _TALK_METADATA.match(line):
            between_talks = True
        elif text.strip() or (text == line and not between_talks):
            if between_talks:
                talk_number += 1
            between_talks = False
            yield talk_number, number, text

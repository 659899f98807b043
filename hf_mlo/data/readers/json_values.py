"""Streaming the records of a JSON file, whether it has one per line or one long array."""

import json
import re
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any

from hf_mlo.data.readers.base import ReaderOptions
from hf_mlo.data.readers.text import read_text_chunks
from hf_mlo.errors import UsageError
from hf_mlo.utils.limits import LIMITS
from hf_mlo.utils.text_io import MAX_SEGMENT_BYTES

MAX_VALUE_CHARACTERS = LIMITS["JSON value"].maximum
MAX_NESTING_DEPTH = 500
"""The decoder's own limit depends on the Python version, and may exceed what recursive code can traverse."""

# Commas, the byte-order marks of concatenated files, and comments or Markdown fences that were pasted with the data.
_VALUE_SEPARATOR = re.compile(r"(?:[\s,\ufeff]+|(?:#|//|```).*\n|```\Z)*+")
_ARRAY_OF_RECORDS = re.compile(r"\[\s*[{\[\]]")
_STRING_OR_NON_BRACKET = re.compile(r"""(?:"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++)++""", re.DOTALL)
_LOOKAHEAD = 1024
# Numbers stay strings, since a segment such as 1.50 is text.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)


def iterate_json_values(path: Path, options: ReaderOptions) -> Iterator[tuple[int, Any]]:
    """Yield `(line, value)` for each top-level value, or for each element of a top-level array of records."""
    scanner = _JSONScanner(path, read_text_chunks(path, options))
    in_array = False
    while scanner.skip_to_value():
        if not in_array and _ARRAY_OF_RECORDS.match(scanner.text, scanner.position):
            in_array = True
            scanner.advance(scanner.position + 1)
        elif in_array and scanner.text[scanner.position] == "]":
            in_array = False
            scanner.advance(scanner.position + 1)
        else:
            yield scanner.line, scanner.decode_value()
    if in_array:
        raise UsageError(f"{path} ends before its array closes, so it is truncated. Copy or export it again.")


class _JSONScanner:
    def __init__(self, path: Path, chunks: Iterator[str]) -> None:
        self._path, self._chunks = path, chunks
        self.text, self.position, self.line = "", 0, 1

    def advance(self, position: int) -> None:
        self.line += self.text.count("\n", self.position, position)
        self.position = position

    def skip_to_value(self) -> bool:
        """Advance to the next value. Return False at the end of the file."""
        while True:
            separator = _VALUE_SEPARATOR.match(self.text, self.position)
            self.advance(separator.end() if separator else self.position)
            if len(self.text) - self.position >= _LOOKAHEAD or not self._read_more():
                return self.position < len(self.text)

    def decode_value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self.text, self.position)
            except RecursionError:
                raise self._make_nesting_error() from None
            except json.JSONDecodeError as error:
                may_be_incomplete = error.msg.startswith("Unterminated") or len(self.text) - error.pos < _LOOKAHEAD
                if may_be_incomplete and self._read_more():
                    continue
                self._check_nesting(error.pos)
                line = self.line + self.text.count("\n", self.position, min(error.pos, len(self.text.rstrip())))
                record_location = f" in the record that starts on line {self.line}" if line != self.line else ""
                raise UsageError(
                    f"{self._path}, line {line}: not valid JSON{record_location} ({error.msg}). "
                    "Fix or remove that record."
                ) from None
            self._check_nesting(end)
            self.advance(end)
            return value

    def _check_nesting(self, end: int) -> None:
        """Raise `UsageError` if the text from `position` to `end` is nested deeper than `MAX_NESTING_DEPTH`."""
        text = self.text[self.position : end]
        if text.count("{") + text.count("[") <= MAX_NESTING_DEPTH:
            return
        brackets = _STRING_OR_NON_BRACKET.sub("", text)
        depths = accumulate(1 if bracket in "[{" else -1 for bracket in brackets)
        if any(depth > MAX_NESTING_DEPTH for depth in depths):
            raise self._make_nesting_error() from None

    def _make_nesting_error(self) -> UsageError:
        return UsageError(
            f"{self._path}, line {self.line}: JSON nested too deeply to be a corpus; the limit is "
            f"{MAX_NESTING_DEPTH} levels. Save the corpus as JSON lines, one pair per line."
        )

    def _read_more(self) -> bool:
        """Double the buffer, so that a long value is decoded only a few times. Return False at the end of the file."""
        buffered = self.text[self.position :]
        if len(buffered) > MAX_VALUE_CHARACTERS:
            raise UsageError(
                f"{self._path}, line {self.line}: one JSON value is longer than {MAX_VALUE_CHARACTERS:,} characters. "
                f"Save the corpus as JSON lines, one pair per line, with no segment over {MAX_SEGMENT_BYTES:,} bytes."
            )
        chunks, size = [], 0
        for chunk in self._chunks:
            chunks.append(chunk)
            size += len(chunk)
            if size >= min(len(buffered), MAX_VALUE_CHARACTERS - len(buffered)):
                break
        if chunks:
            self.text, self.position = "".join([buffered, *chunks]), 0
        return bool(chunks)

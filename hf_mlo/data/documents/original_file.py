"""A document's text in a form that encodes back to the same bytes, and edits to that text."""

import codecs
import io
import re
from collections.abc import Iterable
from typing import NamedTuple

from hf_mlo.errors import UsageError
from hf_mlo.utils.text_io import (
    BOM,
    CHUNK_BYTES,
    decode_chunks,
    detect_encoding,
    find_declared_encoding,
    reject_nul_filled_text,
    resolve_encoding,
    validate_encoding,
)


class Edit(NamedTuple):
    """Replaces the characters from `start` to `end` with `text`."""

    start: int
    end: int
    text: str


def apply_edits(text: str, edits: Iterable[Edit], start: int = 0, end: int | None = None) -> str:
    """Return `text[start:end]` with `edits` applied. Insertions at the same offset keep their order."""
    parts = []
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        assert edit.start >= start, "Edits overlap."
        parts += [text[start : edit.start], edit.text]
        start = edit.end
    return "".join([*parts, text[start:end]])


class OriginalFile:
    """A decoded document.

    Attributes:
        text: Includes the byte-order mark, if there is one, and the original line endings.
        encoding: The codec that turns `text` back into the file's bytes.
        newline: The file's first line ending.
    """

    def __init__(self, path: str, data: bytes, encoding: str | None) -> None:
        self.path = path
        validate_encoding(encoding)
        # `--encoding` covers all files of a run. Text that is added to an ASCII file must follow its declaration.
        if not encoding or (data.isascii() and b"\0" not in data):
            encoding = find_declared_encoding(data)
        if encoding:
            encoding = resolve_encoding(io.BytesIO(data), encoding)
        text = "".join(decode_chunks(io.BytesIO(data), path, encoding))
        reject_nul_filled_text(text, path)
        self.encoding = codecs.lookup(detect_encoding(data[:CHUNK_BYTES], encoding)).name
        has_bom = self.encoding.startswith("utf") and data.startswith(BOM.encode(self.encoding))
        self.text = BOM + text if has_bom else text
        if self.text.encode(self.encoding, "replace") != data:
            raise UsageError(f"{path} would change if it were written again as {self.encoding}. Save it as UTF-8.")
        first_line_ending = re.search(r"\r?\n", text) or re.search(r"\r", text)
        self.newline = first_line_ending[0] if first_line_ending else "\n"

"""Decoding a corpus file, line by line or in chunks."""

from collections.abc import Iterator
from pathlib import Path

from hf_mlo.data.readers.base import ReaderOptions
from hf_mlo.utils.text_io import (
    CHUNK_BYTES,
    decode_chunks,
    decode_head,
    find_declared_encoding,
    open_binary,
    resolve_encoding,
    split_lines,
)


def read_bytes(path: Path, max_bytes: int = -1) -> bytes:
    """Return the decompressed content of `path`, or its first `max_bytes` bytes."""
    with open_binary(path) as stream:
        return stream.read(max_bytes)


def read_head(path: Path) -> bytes:
    return read_bytes(path, CHUNK_BYTES)


def read_head_text(path: Path) -> str:
    """Return the start of a file, decoded well enough to detect its format."""
    return decode_head(read_head(path)).lstrip()


def read_text_lines(path: Path, options: ReaderOptions, *, declared: bool = False) -> Iterator[str]:
    """Like `read_text_chunks`, but split into lines."""
    return split_lines(read_text_chunks(path, options, declared=declared), str(path))


def read_text_chunks(path: Path, options: ReaderOptions, *, declared: bool = False) -> Iterator[str]:
    """Yield the text of a file in chunks, since JSON or XML may be all on one line.

    With `declared`, the encoding that an XML or PO file declares applies unless `options.encoding` is set.
    """
    encoding = options.encoding or (find_declared_encoding(read_head(path)) if declared else None)
    if encoding:
        with open_binary(path) as stream:
            encoding = resolve_encoding(stream, encoding)
        if options.encoding not in (None, encoding) and encoding == "utf-8":
            options.add_note("a file that is valid UTF-8 was read as such, in spite of --encoding")
    return _iter_chunks(path, encoding)


def _iter_chunks(path: Path, encoding: str | None) -> Iterator[str]:
    with open_binary(path) as stream:
        yield from decode_chunks(stream, str(path), encoding)

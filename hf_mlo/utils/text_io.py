"""Reading and writing text files: compression, encodings, line endings and atomic replacement."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import re
import shutil
import stat
import sys
import zlib
from collections.abc import Buffer, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from importlib import import_module
from itertools import chain
from pathlib import Path
from types import ModuleType
from typing import Any, TextIO, override

from hf_mlo.errors import UsageError
from hf_mlo.utils.atomic_write import make_temporary_path, write_atomically
from hf_mlo.utils.disk_full import DISK_FULL_ERRNOS
from hf_mlo.utils.limits import LIMITS

type FilePath = str | os.PathLike[str]

MAX_SEGMENT_BYTES = LIMITS["segment bytes"].maximum
"""The longest line that is read, measured as UTF-8. A long paragraph is a few hundred times smaller."""

CHUNK_BYTES = 1 << 16
STANDARD_INPUT = "standard input"
BOM = "\ufeff"
PADDING_CHARACTERS = f"\0{BOM}"
"""Fixed-width exports pad with NUL, and concatenated files have a byte-order mark at the start of each part."""

_MAGIC_PATTERNS = {
    ".gz": rb"\x1f\x8b\x08",
    ".bz2": rb"BZh[1-9]1AY&SY",
    ".xz": rb"\xfd7zXZ\x00",
    ".zst": rb"\x28\xb5\x2f\xfd",
}
COMPRESSION_SUFFIXES = tuple(_MAGIC_PATTERNS)
_UNSUPPORTED_COMPRESSION_SUFFIXES = (".zip", ".7z", ".lz4", ".tgz")
_DECLARED_ENCODING = re.compile(rb"""<\?xml[^>]*encoding\s*=\s*["']([\w-]+)|"Content-Type:[^"]*charset=([\w-]+)""")
_NON_ASCII_BYTES = bytes(range(128, 256))
_MAX_SYMLINKS = 40


@contextmanager
def open_binary(path: FilePath | None) -> Iterator[io.BufferedIOBase]:
    """Open a file, or standard input if `path` is None. Its magic bytes, or else its suffix, select decompression."""
    name = path or STANDARD_INPUT
    read_errors: tuple[type[Exception], ...] = (OSError, EOFError, zlib.error, lzma.LZMAError)
    with _open_raw(path) as file:
        try:
            head = file.peek() if isinstance(file, io.BufferedReader) else b""
            magic_suffixes = (suffix for suffix, pattern in _MAGIC_PATTERNS.items() if re.match(pattern, head))
            suffix = next(magic_suffixes, Path(path or "").suffix.lower())
            compression = _get_compression_module(suffix, name)
            if compression and suffix == ".zst":
                read_errors += (compression.ZstdError,)
            with compression.open(file) if compression else nullcontext(file) as stream:
                yield stream
        except read_errors as error:  # Corruption is detected only when the caller reads that far.
            raise UsageError(
                f"Cannot read {name}: {error}. It is corrupt, truncated or not in the format that its suffix "
                "indicates; copy or download it again."
            ) from None


def _open_raw(path: FilePath | None) -> AbstractContextManager[Any]:
    if path is None:
        return nullcontext(sys.stdin.buffer)
    try:
        return Path(path).open("rb")
    except FileNotFoundError:
        raise UsageError(f"{path} does not exist. Check the path, which is relative to {Path.cwd()}.") from None
    except IsADirectoryError:
        raise UsageError(f"{path} is a directory. Give the path of a file.") from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def _get_compression_module(suffix: str, path: FilePath) -> ModuleType | None:
    """Return the standard library's module for files that end in `suffix`, or None if they are not compressed."""
    if suffix != ".zst":
        return {".gz": gzip, ".bz2": bz2, ".xz": lzma}.get(suffix)
    try:
        return import_module("compression.zstd")
    except ImportError:
        raise UsageError(
            f"{path} needs the module `compression.zstd`, which this Python lacks (it is new in 3.14). "
            "Upgrade Python, or use an uncompressed, .gz, .bz2 or .xz file."
        ) from None


def detect_encoding(data: bytes, encoding: str | None = None, *, prefer_utf8: bool = False) -> str:
    """Return the encoding that a byte-order mark indicates, else `encoding`, else UTF-8.

    With `prefer_utf8`, UTF-8 takes precedence over `encoding` if `data` is valid UTF-8.
    """
    from bs4 import UnicodeDammit  # Deferred: `MLOTrainer` must be importable without bs4.

    validate_encoding(encoding)
    # Latin-1 accepts any bytes, so the library never guesses. The padding lets it handle a file without any text.
    result = UnicodeDammit(data.ljust(8), user_encodings=["utf-8", "latin-1"])
    if result.detector.sniffed_encoding:
        return codecs.lookup(result.detector.sniffed_encoding).name
    is_utf8 = prefer_utf8 and result.original_encoding == "utf-8"
    return encoding if encoding and not is_utf8 else "utf-8"


def resolve_encoding(stream: io.BufferedIOBase, encoding: str) -> str:
    """Return the encoding of a file for which `encoding` was passed or declared. This may read all of `stream`.

    One `--encoding` covers all files of a run, and editors convert a file without updating its declaration. So UTF-8
    takes precedence, since legacy text is hardly ever valid UTF-8 by chance.
    """
    head = stream.read(CHUNK_BYTES)
    # The head decides if it can, so that one invalid byte later on is reported instead of garbling the whole file.
    sample = head.rstrip(_NON_ASCII_BYTES)  # Drops a truncated character.
    if sample.isascii() or len(head) < CHUNK_BYTES:
        sample = head + stream.read()
    # ISO-2022, UTF-16 and UTF-32 can also be valid UTF-8.
    return detect_encoding(sample, encoding, prefer_utf8=not (sample.isascii() or b"\0" in head))


def find_declared_encoding(head: bytes) -> str | None:
    """Return the legacy encoding that the start of an XML or PO file declares, if any."""
    if not (match := _DECLARED_ENCODING.search(head, endpos=CHUNK_BYTES)):
        return None
    try:
        encoding = codecs.lookup((match[1] or match[2]).decode()).name
    except LookupError:  # For example a PO template's "charset=CHARSET".
        return None
    # UTF-8 is the default, and a declaration that can be read as ASCII is not in UTF-16 or UTF-32.
    return None if encoding.startswith("utf") else encoding


def validate_encoding(encoding: str | None) -> None:
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise UsageError(f"--encoding {encoding!r} is unknown. Try utf-8, cp1252, utf-16-le or gb18030.") from None


def decode_head(head: bytes) -> str:
    """Decode the start of a file well enough to detect its format, even in UTF-16 without a byte-order mark."""
    return head.decode(detect_encoding(head), errors="replace").removeprefix(BOM).replace("\0", "")


def decode_chunks(stream: io.BufferedIOBase, name: str, encoding: str | None = None) -> Iterator[str]:
    """Yield the text of `stream` as it arrives. A byte-order mark overrides `encoding`, and is removed."""
    chunk = stream.read1(CHUNK_BYTES)  # `read` on a pipe would block until a full chunk has arrived.
    if chunk and b"\n" not in chunk:
        chunk += stream.readline(len(codecs.BOM_UTF32))  # The byte-order mark may have arrived only in part.
    is_default_encoding = encoding is None
    encoding = detect_encoding(chunk, encoding)
    decoder, line_number = codecs.getincrementaldecoder(encoding)(), 1
    try:
        text = decoder.decode(chunk)
        if is_default_encoding and not text.startswith(BOM):
            reject_nul_filled_text(text, name)
        text = text.removeprefix(BOM)
        while chunk:
            yield text
            line_number += text.count("\n")
            chunk = stream.read1(CHUNK_BYTES)
            text = decoder.decode(chunk, final=not chunk)
        yield text
    except UnicodeError as error:
        detail = ""
        if isinstance(error, UnicodeDecodeError):
            line_number += error.object[: error.start].decode(error.encoding, errors="replace").count("\n")
            detail = f" (byte 0x{error.object[error.start]:02x})"
        raise UsageError(
            f"{name}, line {line_number}: not valid {encoding}{detail}. Save it as UTF-8, or pass its encoding with "
            "--encoding, for example `--encoding cp1252` or `--encoding utf-16-le`."
        ) from None


def reject_nul_filled_text(text: str, name: str) -> None:
    """Raise a `UsageError` for misdecoded UTF-16: Latin text in it is valid UTF-8, with a NUL next to each letter."""
    if text.count("\0") > max(1, len(text) // 4):
        raise UsageError(
            f"{name}, line 1: full of NUL bytes, so it is either not text or UTF-16 with no byte-order mark. "
            "Save it as UTF-8, or pass `--encoding utf-16-le` (or utf-16-be)."
        )


def read_lines(path: FilePath | None, encoding: str | None = None) -> Iterator[str]:
    """Apply `decode_lines` to what `open_binary` opens. The file is opened at the first call of `next`."""
    with open_binary(path) as stream:
        yield from decode_lines(stream, str(path or STANDARD_INPUT), encoding)


def decode_lines(stream: io.BufferedIOBase, name: str, encoding: str | None = None) -> Iterator[str]:
    """Yield each line of `stream`, without padding characters. `name` is for error messages.

    With an `encoding`, a file is first read into memory to test whether it is UTF-8. A pipe is assumed to be in
    `encoding`, because its lines must be yielded as they arrive.
    """
    if encoding and stream.seekable():
        data = stream.read()
        stream, encoding = io.BytesIO(data), resolve_encoding(io.BytesIO(data), encoding)
    for line in split_lines(decode_chunks(stream, name, encoding), name):
        yield line.strip(PADDING_CHARACTERS)


def split_lines(chunks: Iterator[str], name: str) -> Iterator[str]:
    """Yield each line, without its line ending, as soon as it is complete.

    LF and CRLF end a line. Splitting at a single CR, U+2028 or U+0085 in one side of a corpus would misalign it with
    the other. So CR ends a line only in text that has no LF, as saved by Excel for Mac.
    """
    head = ""
    for chunk in chunks:
        head += chunk
        if "\n" in chunk or (len(head) >= CHUNK_BYTES and not head.endswith("\r")) or len(head) > MAX_SEGMENT_BYTES:
            break
    line_ending = "\r" if "\r" in head and "\n" not in head else "\n"
    line_count, partial_line = 0, ""
    for chunk in chain([head], chunks):
        text = partial_line + chunk
        lines = (text.replace("\r\n", line_ending) if "\r" in text else text).split(line_ending)
        # Chunks are far smaller than the limit, so only a line that began in a previous chunk can exceed it.
        if len(lines[0].encode(errors="replace")) > MAX_SEGMENT_BYTES:
            raise UsageError(
                f"{name}, line {line_count + 1}: longer than the limit of {MAX_SEGMENT_BYTES:,} bytes. "
                "Put one sentence or paragraph on each line, and end lines with LF or CRLF."
            )
        partial_line = lines.pop()
        yield from lines
        line_count += len(lines)
    if partial_line:
        yield partial_line


def is_same_file(first: FilePath | TextIO, second: FilePath | TextIO) -> bool:
    """Return True if two paths or open streams refer to the same regular file."""
    try:
        first_stat, second_stat = (
            Path(file).stat() if isinstance(file, str | os.PathLike) else os.fstat(file.fileno())
            for file in (first, second)
        )
    except OSError:
        return False
    return stat.S_ISREG(first_stat.st_mode) and os.path.samestat(first_stat, second_stat)


@contextmanager
def open_text_atomically(path: FilePath) -> Iterator[TextIO]:
    """Yield a UTF-8 text file that replaces `path` only if the block ends without an exception.

    The suffix selects compression. Missing directories are created. A symbolic link is kept, and its target is
    replaced. Devices and pipes, such as `/dev/stdout`, cannot be replaced and are written directly.
    """
    if Path(path).suffix.lower() in _UNSUPPORTED_COMPRESSION_SUFFIXES:
        raise UsageError(f"Cannot write {path} in the format that its suffix indicates. Use .gz, .bz2, .xz or .zst.")
    with _convert_write_errors(path):
        special_file = _find_special_file(Path(path))
    if special_file is not None:
        with _open_writer(special_file, "w", path) as file:
            yield file
        return
    destination = Path(os.path.realpath(path))
    with _convert_write_errors(path):
        if destination.exists():
            destination.open("ab").close()  # A rename would bypass the file's write protection.
        destination.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        temporary_path = stack.enter_context(write_atomically(destination, make_temporary_path(destination.parent)))
        with _open_writer(temporary_path, "x", path) as file:
            yield file
        with _convert_write_errors(path):
            if destination.exists():
                shutil.copymode(destination, temporary_path)
            stack.close()  # Renames the file.


def _find_special_file(path: Path) -> Path | int | None:
    """Return the path or descriptor to write to directly, or None if `path` is a regular file or does not exist."""
    link = path
    for _ in range(_MAX_SYMLINKS):
        # `/dev/stdout` may lead to a regular file that the shell opened with `>>`, so write through the descriptor.
        if link.name.isdecimal() and os.path.realpath(link.parent) == os.path.realpath("/dev/fd"):
            return os.dup(int(link.name))
        if not link.is_symlink():
            break
        link = link.parent / link.readlink()
    return path if link.is_symlink() or (path.exists() and not path.is_file()) else None


class _ErrorConvertingFile(io.FileIO):
    """Converts its own write errors. A full disk shows inside the caller's block, where other `OSError`s also occur."""

    @override
    def write(self, data: Buffer) -> int:
        with _convert_write_errors(self.name):
            return super().write(data)

    @override
    def close(self) -> None:
        with _convert_write_errors(self.name):
            super().close()


@contextmanager
def _open_writer(file: Path | int, mode: str, path: FilePath) -> Iterator[TextIO]:
    """Open `file` as text. `path`, the user's name for it, selects compression and appears in error messages."""
    compression = _get_compression_module(Path(path).suffix.lower(), path)
    with _convert_write_errors(path):
        raw_file = _ErrorConvertingFile(file, mode)
    raw_file.name = str(path)
    with ExitStack() as stack:
        stream = stack.enter_context(io.BufferedWriter(raw_file))
        if compression:
            stream = compression.open(stream, "wb")
        yield stack.enter_context(io.TextIOWrapper(stream, "utf-8", newline="\n", line_buffering=raw_file.isatty()))


@contextmanager
def _convert_write_errors(path: FilePath) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        reason = f"{error.filename} is not a directory" if isinstance(error, FileExistsError) else error.strerror
        is_disk_full = error.errno in DISK_FULL_ERRNOS
        hint = "Free some space, or write elsewhere." if is_disk_full else "Give a writable path."
        raise UsageError(f"Cannot write {path}: {reason}. {hint}") from None

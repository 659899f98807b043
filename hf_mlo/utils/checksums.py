"""Checksums of large files."""

import zlib
from functools import lru_cache
from pathlib import Path

_CHUNK_BYTES = 1 << 20


def compute_checksum(path: Path) -> str:
    """Return the CRC-32 of a file. It detects accidental changes, and is several times faster than SHA-256."""
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    return f"{checksum:08x}"


def get_cached_checksum(path: Path) -> str:
    """Like `compute_checksum`, but this process reads the file again only after it has been modified."""
    status = path.stat()
    version = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return _compute_version_checksum(path.resolve(), version)


@lru_cache(maxsize=4096)
def _compute_version_checksum(path: Path, _version: tuple[int, ...]) -> str:
    return compute_checksum(path)

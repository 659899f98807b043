"""Recognizing a full disk in the exceptions of any library."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hf_mlo.errors import RunError, UsageError

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def convert_disk_full_errors(
    target: Path | None = None, hint: str = "Free some space, or write elsewhere."
) -> Iterator[None]:
    """Convert an exception that a full disk caused to a `UsageError`. `target` defaults to the file that it names."""
    try:
        yield
    except (UsageError, RunError):  # These already have a message for the user.
        raise
    except Exception as error:
        if (reason := _find_disk_full_reason(error)) is None:
            raise
        name = target or getattr(error, "filename", None) or "the output"
        raise UsageError(f"Cannot write {name}: {reason}. {hint}") from error


def _find_disk_full_reason(error: BaseException) -> str | None:
    """tokenizers and safetensors raise their own exceptions, which have the errno only in their message."""
    for number in DISK_FULL_ERRNOS:
        if getattr(error, "errno", None) == number or f"(os error {number})" in str(error):
            return os.strerror(number)
    return _find_disk_full_reason(error.__cause__) if error.__cause__ else None

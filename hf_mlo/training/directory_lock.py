"""Detects the lock that a running command holds on its output directory."""

from pathlib import Path

from filelock import FileLock, Timeout

from hf_mlo.errors import UsageError

LOCK_PATTERN = ".hf-mlo*.lock"
# Several ranks may test the same stale lock file at once, and each holds it for a moment.
_TIMEOUT_SECONDS = 1


def check_not_locked(directory: str | Path, holds_lock: bool) -> None:
    """Raise a `UsageError` if a run or a study is in progress in `directory`, unless the caller is that run."""
    if holds_lock:
        return
    for lock_path in Path(directory).glob(LOCK_PATTERN):
        if is_lock_held(lock_path, _TIMEOUT_SECONDS):
            raise UsageError(
                f"An hf-mlo command is using {directory}. Wait for it to end, or choose another `output_dir`."
            )


def is_lock_held(lock_path: Path, timeout: float = 0) -> bool:
    """Return True if the lock cannot be acquired within `timeout` seconds."""
    try:
        FileLock(lock_path).acquire(timeout=timeout).lock.release()
    except Timeout:
        return True
    return False

"""The lock that gives one command at a time an output directory. The system releases that of a killed process."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from accelerate.utils import gather_object
from filelock import FileLock, Timeout

from hf_mlo.errors import UsageError
from hf_mlo.training.directory_lock import LOCK_PATTERN, is_lock_held

LOCK_FILE = ".hf-mlo.lock"


@contextmanager
def lock_directory(directory: Path, is_owner: bool) -> Iterator[None]:
    """Lock `directory` on the ranks where `is_owner` is true. Every rank must enter, and all raise if one fails.

    A command that writes nothing leaves nothing behind, not even the directory.
    """
    with ExitStack() as exit_stack:
        error_message = None
        try:
            if is_owner:
                _acquire_lock(directory, exit_stack)
        except Timeout:
            error_message = f"Another command is using {directory}. Wait for it to end, or choose another --output_dir."
        except OSError as error:
            error_message = f"--output_dir {directory} cannot be used: {error}. Choose another."
        raise_on_all_ranks(error_message)
        yield


def raise_on_all_ranks(error_message: str | None) -> None:
    """Raise a `UsageError` on every rank if any has a message, so that none waits for a rank that has exited."""
    for message in gather_object([error_message]):
        if message:
            raise UsageError(message)


def check_no_nested_locks(directory: Path) -> None:
    """Raise if a run or a study is in progress inside `directory`, since a backup would move its files."""
    for lock_path in set(directory.rglob(LOCK_PATTERN)) - {directory / LOCK_FILE}:
        if is_lock_held(lock_path):
            raise UsageError(
                f"Cannot apply --overwrite_output_dir to {directory}: another process holds the lock {lock_path}."
            )


def list_contents(directory: Path) -> list[Path]:
    """Return the entries of `directory`, except its lock file."""
    return [path for path in directory.glob("*") if path.name != LOCK_FILE]


def _acquire_lock(directory: Path, exit_stack: ExitStack) -> None:
    ancestors = (directory.absolute(), *directory.absolute().parents)
    missing_directories = list(takewhile(lambda path: not os.path.lexists(path), ancestors))
    existing_ancestor = ancestors[len(missing_directories)]
    if not existing_ancestor.is_dir():
        raise NotADirectoryError(f"{existing_ancestor} is a file, not a directory")
    exit_stack.callback(_remove_paths, missing_directories)
    directory.mkdir(parents=True, exist_ok=True)
    exit_stack.enter_context(FileLock(directory / LOCK_FILE, timeout=0))
    # The file is removed while the lock is still held, so that it is never another process's lock.
    exit_stack.callback(_remove_paths, [directory / LOCK_FILE])


def _remove_paths(paths: list[Path]) -> None:
    for path in paths:
        with suppress(OSError):  # A directory that is not empty stays.
            if path.is_dir():
                path.rmdir()
            else:
                path.unlink()

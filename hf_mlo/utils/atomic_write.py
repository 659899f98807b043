"""Writing a file or directory that appears either complete or not at all."""

import os
import shutil
import signal
import sys
import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from hf_mlo.errors import UsageError
from hf_mlo.utils.disk_full import convert_disk_full_errors

_TERMINATION_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
# A temporary directory with this suffix is locked for as long as its process runs.
_LOCKED_SUFFIX = ".partial"

_temporary_paths: set[Path] = set()


def make_temporary_path(directory: Path, suffix: str = ".tmp") -> Path:
    """Return a unique hidden path in `directory`, without creating it."""
    return directory / f".hf-mlo-{uuid.uuid4().hex}{suffix}"


def apply_default_mode(path: Path) -> None:
    """Give `path` the mode that the umask gives a new file in its directory. safetensors always uses 0600."""
    probe_path = make_temporary_path(path.parent)  # `os.umask` cannot read the mask without changing it in all threads.
    with suppress(OSError):  # Some file systems have no modes.
        probe_path.touch()
        shutil.copymode(probe_path, path)
    _remove_path(probe_path)


@contextmanager
def write_atomically(path: Path, temporary_path: Path | None = None) -> Iterator[Path]:
    """Yield a path at which to create a file or directory, and rename it to `path` if the block succeeds.

    It is removed after an exception, SIGTERM or SIGHUP. `temporary_path` defaults to a sibling of `path` with the same
    suffix, for writers that choose a format by the suffix.
    """
    temporary_path = temporary_path or make_temporary_path(path.parent, f".tmp{path.suffix}")
    with _remove_on_termination(temporary_path):
        try:
            yield temporary_path
            temporary_path.replace(path)
        finally:
            _remove_path(temporary_path)


@contextmanager
def create_directory_atomically(output_directory: Path) -> Iterator[Path]:
    """Yield a temporary directory that becomes `output_directory`, which must be missing or empty, on success.

    The temporary directories that killed processes have left in the same parent directory are removed first.
    """
    with convert_disk_full_errors(output_directory), ExitStack() as lock_stack, ExitStack() as stack:
        with _convert_os_errors(output_directory):
            if os.path.lexists(output_directory) and (not output_directory.is_dir() or any(output_directory.iterdir())):
                raise UsageError(f"{output_directory} already exists. Choose another --output.")
            destination = output_directory.resolve()
            # Missing parents are created last, so that a failure leaves none behind.
            existing_parent = next(filter(Path.exists, destination.parents))
            _remove_abandoned_directories(existing_parent)
            temporary_directory = make_temporary_path(existing_parent, _LOCKED_SUFFIX)
            stack.enter_context(write_atomically(destination, temporary_directory))
            # It gets its name only once it is locked, so that no other process considers it abandoned.
            with write_atomically(temporary_directory, make_temporary_path(existing_parent)) as new_directory:
                new_directory.mkdir()
                lock_stack.enter_context(_try_lock_directory(new_directory))
        yield temporary_directory
        with _convert_os_errors(output_directory):
            destination.parent.mkdir(parents=True, exist_ok=True)
            stack.close()  # Renames it, which fails if another process has written to `destination` meanwhile.


def _remove_abandoned_directories(parent: Path) -> None:
    for directory in parent.glob(f".hf-mlo-{'?' * 32}{_LOCKED_SUFFIX}"):
        with _try_lock_directory(directory) as is_locked:
            if is_locked:
                _remove_path(directory)


@contextmanager
def _try_lock_directory(directory: Path) -> Iterator[bool]:
    """Yield False if another process holds the lock, or the file system has none. Even SIGKILL releases the lock."""
    is_locked = False
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_locked = True
        yield is_locked


@contextmanager
def _convert_os_errors(output_directory: Path) -> Iterator[None]:
    try:
        with convert_disk_full_errors(output_directory):
            yield
    except OSError as error:
        raise UsageError(f"Cannot write {output_directory}: {error.strerror}. Choose another --output.") from error


def _remove_path(path: Path) -> None:
    """Remove a file or directory. Errors are ignored, so that they cannot mask the exception being handled."""
    with suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()


@contextmanager
def _remove_on_termination(temporary_path: Path) -> Iterator[None]:
    """Install signal handlers, since by default SIGTERM and SIGHUP end the process without running `finally` blocks."""
    with ExitStack() as stack:
        _temporary_paths.add(temporary_path)
        stack.callback(_temporary_paths.remove, temporary_path)
        for number in _TERMINATION_SIGNALS:
            if signal.getsignal(number) == signal.SIG_DFL and threading.current_thread() is threading.main_thread():
                signal.signal(number, _handle_termination)
                stack.callback(signal.signal, number, signal.SIG_DFL)
        yield


def _handle_termination(signal_number: int, _frame: object) -> None:
    for path in list(_temporary_paths):
        _remove_path(path)
    os._exit(128 + signal_number)  # Python ignores a `SystemExit` that is raised in a finalizer.

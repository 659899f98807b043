"""Create and lock the output directory of a study, and save the record of how its runs are keyed."""

from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from hf_mlo.config.run_identity import RUN_FORMAT_VERSION
from hf_mlo.errors import UsageError
from hf_mlo.experiments.records import read_record, write_record

_MARKER_FILE = ".hf-mlo-study"
# The run format of the releases that left the marker file empty.
_EMPTY_MARKER_RUN_FORMAT = 2


@dataclass(frozen=True)
class StudyRecord:
    """The content of the marker file. The field names are its keys, and must not change.

    Attributes:
        run_format: The run format under which the study started. Its runs keep the defaults of that format.
        key_aliases: For runs that an earlier release started, the key in their directory's name, by current key.
    """

    run_format: int = RUN_FORMAT_VERSION
    key_aliases: dict[str, str] = field(default_factory=dict)


def read_study_record(directory: Path) -> StudyRecord:
    """Return the record of the study in `directory`, or that of a new study."""
    path = directory / _MARKER_FILE
    if not path.is_file():
        return StudyRecord()
    if not path.stat().st_size:
        return StudyRecord(run_format=_EMPTY_MARKER_RUN_FORMAT)
    return StudyRecord(**read_record(path, "Restore it, or choose another --output_dir."))


def validate_study_directory(directory: Path) -> None:
    """Reject a non-empty directory that is not a study's, because a study overwrites its report and plots."""
    if directory.is_dir() and not (directory / _MARKER_FILE).exists() and any(directory.iterdir()):
        raise UsageError(f"{directory} is not empty and contains no study. Choose another --output_dir.")


def create_study_directory(directory: Path, record: StudyRecord) -> None:
    """Create `directory` if necessary, and save `record`, which marks it as the output directory of a study."""
    validate_study_directory(directory)
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"Cannot create a study in {directory}: {error.strerror}. Choose another --output_dir."
        ) from error
    write_record(directory / _MARKER_FILE, asdict(record))


def lock_study_directory(directory: Path, record: StudyRecord) -> AbstractContextManager[object]:
    """Create and lock `directory`, or raise `UsageError` if another process holds the lock."""
    create_study_directory(directory, record)
    try:
        return FileLock(directory / f"{_MARKER_FILE}.lock").acquire(timeout=0)
    except Timeout:
        raise UsageError(
            f"Another study is running in {directory}. Wait for it, or choose another --output_dir. --report_only "
            "reports on the runs that have finished."
        ) from None

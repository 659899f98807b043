"""The manifest of a checkpoint or a finished run: the sizes and checksums of its files, which reveal corruption."""

import json
import logging
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from hf_mlo.errors import UsageError
from hf_mlo.utils.checksums import compute_checksum, get_cached_checksum
from hf_mlo.utils.filenames import MODEL_WEIGHTS, RECORD_FILE, STATE_FILE, TRAINING_RECORD_FILE, find_files

logger = logging.getLogger(__name__)

MANIFEST_FILE = "saved_files.json"
FORMAT_VERSION = 2  # Version 1 has no checksums.
# The files that have a checksum. Text files have none, since a user may edit a config.
MODEL_PATTERNS = ("*.safetensors", "*.model", "*.spm")
CHECKSUM_PATTERNS = (*MODEL_PATTERNS, "*.pt", "*.pth")
# A model's `save_pretrained` rewrites one of the configs, and none of the trainer's files.
_MODEL_CONFIGS = ("config.json", "adapter_config.json")
_TRAINER_FILES = (MANIFEST_FILE, STATE_FILE, RECORD_FILE, TRAINING_RECORD_FILE, "training_args.bin")


def save_manifest(directory: Path, filenames: Iterable[str]) -> None:
    sizes = {name: (directory / name).stat().st_size for name in filenames}
    checksums = {name: compute_checksum(directory / name) for name in sizes if _matches_any(name, CHECKSUM_PATTERNS)}
    manifest = {"format_version": FORMAT_VERSION, "sizes": sizes, "crc32": checksums}
    (directory / MANIFEST_FILE).write_text(json.dumps(manifest, indent=2), encoding="utf-8")


def read_manifest_section(directory: Path, section: str) -> dict[str, Any] | None:
    """Return "sizes" or "crc32" by file name, or None if `directory` has no readable manifest with that `section`."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return dict(json.loads((directory / MANIFEST_FILE).read_bytes())[section])
    return None


def find_checksum_mismatch(directory: Path, patterns: tuple[str, ...]) -> str | None:
    """Return a phrase that names an existing file that matches `patterns` but not its checksum, or None."""
    for name, checksum in (read_manifest_section(directory, "crc32") or {}).items():
        path = directory / name
        if _matches_any(name, patterns) and path.is_file():
            try:
                if get_cached_checksum(path) != checksum:
                    return f"{name} is corrupt: its checksum has changed since it was saved"
            except OSError as error:
                return f"{name} cannot be read: {error.strerror}"
    return None


def verify_checksums(directory: Path, patterns: tuple[str, ...]) -> None:
    if mismatch := find_checksum_mismatch(directory, patterns):
        raise UsageError(
            f"In {directory}, {mismatch}. Restore the file, or use another checkpoint. If you changed the file on "
            f"purpose, delete {directory / MANIFEST_FILE}."
        )


def verify_saved_model(directory: Path, patterns: tuple[str, ...] = MODEL_WEIGHTS) -> None:
    """Like `verify_checksums`, but only warn if the weights that the manifest lists were replaced on purpose."""
    has_mismatch = find_checksum_mismatch(directory, MODEL_WEIGHTS)
    if has_mismatch and (_has_resized_weights(directory) or _is_model_newer_than_manifest(directory)):
        logger.warning(
            f"The weights in {directory} differ from those in {MANIFEST_FILE}, and were saved later, so they are not "
            f"verified. If you replaced them on purpose, delete {MANIFEST_FILE}."
        )
    else:
        verify_checksums(directory, patterns)


def _has_resized_weights(directory: Path) -> bool:
    """A safetensors file whose size does not match its header cannot be loaded, so one of a new size was rewritten."""
    sizes = read_manifest_section(directory, "sizes") or {}
    paths = find_files(directory, MODEL_WEIGHTS)
    return any(path.stat().st_size != sizes[path.name] for path in paths if path.name in sizes)


def _is_model_newer_than_manifest(directory: Path) -> bool:
    """Compare with all of `_TRAINER_FILES`, since `cp -r` assigns modification times in an arbitrary order."""
    config_times, weight_times, trainer_times = (
        [path.stat().st_mtime_ns for path in find_files(directory, patterns)]
        for patterns in (_MODEL_CONFIGS, MODEL_WEIGHTS, _TRAINER_FILES)
    )
    return min(max(config_times, default=0), *weight_times) > max(trainer_times)


def _matches_any(filename: str, patterns: tuple[str, ...]) -> bool:
    return any(map(Path(filename).match, patterns))

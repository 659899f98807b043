"""Writes checkpoints safely, and detects checkpoints and saved models that have a corrupt or missing file."""

import json
import logging
import os
import re
import shutil
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import nn

from hf_mlo.errors import RunError, UsageError
from hf_mlo.model_wrappers.weight_checks import check_checkpoint_weights
from hf_mlo.models.saved_code import list_saved_code_files
from hf_mlo.tokenization.files import SAVED_FILE_PATTERNS, SETTINGS_FILE
from hf_mlo.training.arguments import MLOTrainingArguments
from hf_mlo.utils.backups import find_unused_path
from hf_mlo.utils.filenames import (
    EQUALIZER_FILE,
    MODEL_WEIGHTS,
    RECORD_FILE,
    STATE_FILE,
    TERM_WEIGHTS,
    TRAINING_RECORD_FILE,
    find_files,
)
from hf_mlo.utils.manifest import (
    CHECKSUM_PATTERNS,
    MANIFEST_FILE,
    MODEL_PATTERNS,
    find_checksum_mismatch,
    read_manifest_section,
    save_manifest,
    verify_checksums,
)

logger = logging.getLogger(__name__)

_OPTIMIZER_FILES = ("optimizer.pt", "scheduler.pt", "rng_state*.pth")
_PICKLE_SUFFIXES = (".pt", ".pth")
_CONFIG_FILES = ("config.json", "adapter_config.json", "generation_config.json", "*.index.json")
# The files that a model does not need in order to translate.
TRAINING_FILES = (*TERM_WEIGHTS, STATE_FILE, RECORD_FILE, TRAINING_RECORD_FILE, "train_results.json")


def list_checkpoints(output_directory: Path) -> list[Path]:
    """Return the checkpoint directories in `output_directory`, sorted by step, including incomplete ones."""
    paths = (path for path in output_directory.glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", path.name))
    return sorted(filter(Path.is_dir, paths), key=get_checkpoint_step)


def get_checkpoint_step(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


def write_manifest(directory: Path) -> None:
    """Record the names, sizes and checksums of the saved files, so that later corruption can be detected."""
    save_manifest(directory, _list_saved_files(directory))


@contextmanager
def update_manifest(directory: Path, should_save: bool) -> Iterator[None]:
    """Wrap the saving of a model to `directory`, so that the manifest of an earlier model there is never stale."""
    has_manifest = should_save and (directory / MANIFEST_FILE).is_file()
    if has_manifest:
        (directory / MANIFEST_FILE).unlink()
    yield
    if has_manifest:
        write_manifest(directory)


def find_corruption(
    directory: Path, *, with_optimizer: bool = True, optional_patterns: tuple[str, ...] = ()
) -> str | None:
    """Return a phrase that names a missing or corrupt file of a checkpoint or a finished run, or None.

    Args:
        with_optimizer: Also check the states of the optimizer, the scheduler and the random number generators.
        optional_patterns: Glob patterns of files that may be missing.
    """
    if not find_files(directory, MODEL_WEIGHTS):
        return "the model's weights are missing"
    required_patterns = [STATE_FILE]  # It is written last.
    if with_optimizer:
        required_patterns += _OPTIMIZER_FILES
    for pattern in required_patterns:
        if pattern not in optional_patterns and not any(directory.glob(pattern)):
            return f"{pattern} is missing"
    for name, size in _read_expected_sizes(directory).items():
        path = directory / name
        if not with_optimizer and path.suffix in _PICKLE_SUFFIXES:
            continue
        if not path.is_file() and not any(map(path.match, optional_patterns)):
            return f"{name} is missing"
        if path.is_file() and not _is_intact(path, size):
            return f"{name} is corrupt"
    return find_checksum_mismatch(directory, CHECKSUM_PATTERNS if with_optimizer else MODEL_PATTERNS)


def check_loadable(model: nn.Module, checkpoint: Path, *, with_optimizer: bool) -> None:
    """Raise a `UsageError` unless `checkpoint`, which any trainer may have saved, has intact weights for `model`."""
    check_checkpoint_weights(model, checkpoint)
    verify_checksums(checkpoint, CHECKSUM_PATTERNS if with_optimizer else MODEL_PATTERNS)


def is_complete(checkpoint: Path, *, with_optimizer: bool = True) -> bool:
    return find_corruption(checkpoint, with_optimizer=with_optimizer) is None


def list_complete_checkpoints(output_directory: Path, *, with_optimizer: bool = True) -> list[Path]:
    return [path for path in list_checkpoints(output_directory) if is_complete(path, with_optimizer=with_optimizer)]


def find_latest_complete_checkpoint(output_directory: Path, *, with_optimizer: bool = True) -> Path | None:
    for checkpoint in reversed(list_checkpoints(output_directory)):
        if is_complete(checkpoint, with_optimizer=with_optimizer):
            return checkpoint
    return None


def rename_incomplete_checkpoints(output_directory: Path, *, with_optimizer: bool = True) -> None:
    """Add the prefix `incomplete-`, or `save_total_limit` would count them and delete complete checkpoints instead."""
    for path in list_checkpoints(output_directory):
        if corruption := find_corruption(path, with_optimizer=with_optimizer):
            new_path = path.rename(find_unused_path(path.with_name(f"incomplete-{path.name}")))
            logger.warning(f"{path} is incomplete ({corruption}), and is now {new_path.name}. You may delete it.")


def prepare_to_resume(args: MLOTrainingArguments, wait_for_all_ranks: Callable[[], None]) -> str:
    """Return the latest complete checkpoint in `args.output_dir`, after renaming the incomplete ones."""
    output_directory, with_optimizer = Path(args.output_dir), not args.save_only_model
    checkpoint = find_latest_complete_checkpoint(output_directory, with_optimizer=with_optimizer)
    if checkpoint is None:
        raise UsageError(f"`output_dir` {output_directory} has no complete checkpoint to resume from.")
    wait_for_all_ranks()
    if args.should_save:
        rename_incomplete_checkpoints(output_directory, with_optimizer=with_optimizer)
    return str(checkpoint)


@contextmanager
def write_checkpoint(checkpoint: Path, args: MLOTrainingArguments) -> Iterator[None]:
    """Wrap the saving of `checkpoint`: add its manifest, or after a write error remove it and raise a `RunError`."""
    if args.should_save:
        # These two mark the other files as complete, so they are deleted before any of those is overwritten.
        (checkpoint / STATE_FILE).unlink(missing_ok=True)
        (checkpoint / MANIFEST_FILE).unlink(missing_ok=True)
    try:
        yield
        if args.should_save and checkpoint.is_dir():
            write_manifest(checkpoint)
    except Exception as error:
        if not is_write_error(error):
            raise
        if args.should_save and not is_complete(checkpoint, with_optimizer=not args.save_only_model):
            shutil.rmtree(checkpoint, ignore_errors=True)
        raise RunError(
            f"Could not write {checkpoint}: {error}. The disk may be full. Earlier checkpoints are intact: free some "
            "space, then resume."
        ) from error


def flush_to_disk(directory: Path) -> None:
    """Call `fsync` on every file, so that a power loss cannot lose both these and the older files that they replace."""
    for path in directory.rglob("*"):
        if path.is_file():
            with path.open("rb+") as file:
                os.fsync(file.fileno())


def is_write_error(error: Exception) -> bool:
    """Return True if `error` reports a failed write, for which PyTorch and tokenizers raise generic exceptions."""
    message_fragments = ("os error", "enforce fail", "write failed", "cannot be opened", "iostream")
    return isinstance(error, OSError | SafetensorError) or any(fragment in str(error) for fragment in message_fragments)


def _list_saved_files(directory: Path) -> list[str]:
    paths = find_files(directory, (*MODEL_WEIGHTS, *_CONFIG_FILES, *SAVED_FILE_PATTERNS, *TRAINING_FILES))
    paths += find_files(directory, (*_OPTIMIZER_FILES, "scaler.pt"))
    code_files = sorted(list_saved_code_files(directory.joinpath))
    return [path.relative_to(directory).as_posix() for path in paths] + code_files


def _read_expected_sizes(directory: Path) -> dict[str, int]:
    if (sizes := read_manifest_section(directory, "sizes")) is not None:
        return sizes
    # Format 1 wrote no manifest, but its run record implies which other files the train command saved.
    names = _list_saved_files(directory)
    with suppress(OSError, ValueError, KeyError, TypeError):
        settings = json.loads((directory / RECORD_FILE).read_bytes())["settings"]
        names += ["tokenizer_config.json", SETTINGS_FILE]
        if "adapter_config.json" not in names:
            names += ["config.json", "generation_config.json"]
        if settings["concept_loss_weight"]:
            names.append(EQUALIZER_FILE)
    return dict.fromkeys(names, 0)


def _is_intact(path: Path, saved_size: int) -> bool:
    """Check the file's format where possible, and its size only otherwise, since a user may edit a config."""
    try:
        if path.suffix == ".safetensors":
            with safe_open(path, framework="pt"):
                return True
        if path.suffix == ".json":
            json.loads(path.read_bytes())
            return True
        if path.suffix in _PICKLE_SUFFIXES:
            return zipfile.is_zipfile(path)
        if path.suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                return archive.testzip() is None
        return path.stat().st_size >= saved_size
    except (OSError, ValueError, EOFError, SafetensorError, zipfile.BadZipFile):
        return False

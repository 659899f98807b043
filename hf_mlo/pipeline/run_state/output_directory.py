"""What an output directory contains, and the backups that are made before anything in it is replaced.

The scores and the card in a directory describe the weights next to them. So no other model is scored into it, and
they are backed up before those weights are replaced. The starting model's translations belong to the run, so they
stay. Nothing is ever deleted.
"""

import logging
import shutil
from pathlib import Path

from hf_mlo.errors import UsageError
from hf_mlo.hub.files import CARD_FILE
from hf_mlo.pipeline.run_state.lock import list_contents
from hf_mlo.tokenization.files import TARGET_TOKENIZER_DIRECTORY
from hf_mlo.training.checkpoints import find_corruption, find_latest_complete_checkpoint, list_checkpoints
from hf_mlo.utils.backups import backup_file, find_unused_path
from hf_mlo.utils.filenames import PREDICTIONS_FILE, RECORD_FILE, SCORE_DELTAS_FILE, find_files

logger = logging.getLogger(__name__)

# The files that describe the weights in the same directory.
_RESULT_PATTERNS = (
    CARD_FILE,
    *(f"{split}_results.json" for split in ("train", "eval", "predict", "all")),
    PREDICTIONS_FILE.format("*"),
    *(f"{split}*.{side}.txt" for split in ("eval", "predict") for side in ("source", "reference*")),
    SCORE_DELTAS_FILE,
)


def contains_model(directory: Path) -> bool:
    """True if `directory` has a checkpoint, or any file of a saved model."""
    model_files = find_files(directory, ("*.safetensors", "pytorch_model*.bin", "config.json"))
    return bool(list_checkpoints(directory) or model_files)


def contains_final_weights(directory: Path) -> bool:
    return any(directory.glob("*.safetensors"))


def contains_only_results(directory: Path) -> bool:
    """True if `directory` has results or their backups and nothing else, as after scoring a starting model."""
    result_files = find_files(directory, tuple(f"{pattern}*" for pattern in _RESULT_PATTERNS))
    return (directory / "all_results.json").is_file() and set(list_contents(directory)) <= set(result_files)


def check_evaluation_directory(directory: Path, model_name_or_path: str | None) -> None:
    """Check that a model's scores may be written to `directory`. None means the model that is saved there."""
    if model_name_or_path and Path(model_name_or_path).resolve() != directory.resolve():
        if contains_model(directory):
            raise UsageError(
                f"{directory} contains another model or run, whose scores those of {model_name_or_path} would replace. "
                f"Choose another --output_dir, or score its own model with --model_name_or_path {directory}."
            )
        return
    checkpoint = find_latest_complete_checkpoint(directory)
    corruption = find_corruption(directory, with_optimizer=False)
    if corruption and checkpoint and (checkpoint / RECORD_FILE).is_file():
        logger.warning(
            f"In {directory}, {corruption}. The command that trains it saves a complete model, from {checkpoint}."
        )
    if not model_name_or_path and not (directory / "config.json").is_file():
        raise UsageError(f"{directory} contains no model to score. Pass --model_name_or_path, or --train_file.")


def backup_results(directory: Path) -> None:
    for path in find_files(directory, _RESULT_PATTERNS):
        backup_file(path)


def find_backup_directory(directory: Path) -> Path:
    """Return the path to which `backup_contents` will move the contents of `directory`."""
    directory = directory.resolve()
    return find_unused_path(directory.with_name(f"{directory.name}.previous"))


def backup_contents(directory: Path) -> None:
    """Move the contents of `directory` to a sibling. The directory itself stays, with its lock."""
    backup_directory = find_backup_directory(directory)
    backup_directory.mkdir()
    for path in list_contents(directory):
        path.rename(backup_directory / path.name)
    logger.info(f"Moved the previous contents of {directory.resolve()} to {backup_directory}.")


def backup_superseded_files(checkpoint: Path) -> None:
    """Keep what training from `checkpoint` will overwrite: the later checkpoints, the final model and its results."""
    directory = checkpoint.parent
    backup_directory = find_unused_path(directory / "superseded")
    backup_directory.mkdir()
    checkpoints = list_checkpoints(directory)
    for later_checkpoint in checkpoints[checkpoints.index(checkpoint) + 1 :]:
        later_checkpoint.rename(backup_directory / later_checkpoint.name)
    for path in list_contents(directory):
        if path.is_file():
            shutil.copy2(path, backup_directory)
    if (directory / TARGET_TOKENIZER_DIRECTORY).is_dir():
        shutil.copytree(directory / TARGET_TOKENIZER_DIRECTORY, backup_directory / TARGET_TOKENIZER_DIRECTORY)
    logger.info(f"The files that the run wrote after {checkpoint.name} are kept in {backup_directory}.")

"""Whether a run starts, resumes or is finished, and how its output directory is prepared for that."""

import logging
from dataclasses import dataclass
from pathlib import Path

from hf_mlo.errors import UsageError
from hf_mlo.pipeline.run_state.output_directory import backup_contents, backup_superseded_files, find_backup_directory
from hf_mlo.pipeline.run_state.run_record import RunRecord
from hf_mlo.training.checkpoints import rename_incomplete_checkpoints

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunPlan:
    """Every rank computes the plan from the same files. Then the ranks that save call `prepare_directory`.

    Attributes:
        checkpoint: The checkpoint to resume from, or None to start at step 0.
        overwrites: The contents of `directory` are moved to a backup first.
        supersedes: What the run wrote after `checkpoint` is kept in `superseded/` first.
    """

    directory: Path
    checkpoint: Path | None = None
    is_finished: bool = False
    overwrites: bool = False
    supersedes: bool = False

    def locate_model(self, name_or_path: str) -> str:
        """Return where a saved model will be once `prepare_directory` has run, which may move it to the backup."""
        path, directory = Path(name_or_path).resolve(), self.directory.resolve()
        if self.overwrites and path.is_dir() and path.is_relative_to(directory):
            return str(find_backup_directory(directory) / path.relative_to(directory))
        return name_or_path

    def prepare_directory(self, record: RunRecord, with_optimizer: bool) -> None:
        """Make the planned backups, and save `record`."""
        try:
            if self.overwrites:
                backup_contents(self.directory)
            self.directory.mkdir(parents=True, exist_ok=True)
            rename_incomplete_checkpoints(self.directory, with_optimizer=with_optimizer)
            if self.supersedes and self.checkpoint is not None:
                backup_superseded_files(self.checkpoint)
        except OSError as error:
            raise UsageError(f"--output_dir {self.directory} cannot be used: {error}. Choose another.") from error
        record.save_pretrained(self.directory)
        if self.checkpoint is not None:
            logger.info(f"Resuming from {self.checkpoint}.")

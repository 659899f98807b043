"""Finds the run that a command would resume."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hf_mlo.config.settings import RunSettings
from hf_mlo.pipeline.run_state.output_directory import contains_model
from hf_mlo.pipeline.run_state.run_record import RunRecord
from hf_mlo.training.checkpoints import find_latest_complete_checkpoint, list_complete_checkpoints


@dataclass(frozen=True)
class ResumeOptions:
    """The settings that determine where a run starts.

    Attributes:
        explicit_checkpoint: The path that `--resume_from_checkpoint` names, if any.
        accepts_unrecorded_checkpoint: `--resume_from_checkpoint true`, which resumes even without a run record.
        with_optimizer: A checkpoint is complete only if it has the optimizer state.
    """

    output_directory: Path
    explicit_checkpoint: Path | None
    accepts_unrecorded_checkpoint: bool
    overwrite: bool
    with_optimizer: bool

    @classmethod
    def from_settings(cls, settings: RunSettings) -> Self:
        value = str(settings.training.resume_from_checkpoint or "false")
        return cls(
            output_directory=settings.output_directory,
            explicit_checkpoint=None if value.lower() in ("true", "false") else Path(value),
            accepts_unrecorded_checkpoint=value.lower() == "true",
            overwrite=settings.pipeline.overwrite_output_dir,
            with_optimizer=not settings.training.save_only_model,
        )

    @property
    def rewinds(self) -> bool:
        """True if `explicit_checkpoint` is in `output_directory`, so that later checkpoints there are superseded."""
        checkpoint = self.explicit_checkpoint
        return checkpoint is not None and checkpoint.resolve().parent == self.output_directory.resolve()

    def find_latest_checkpoint(self) -> Path | None:
        return find_latest_complete_checkpoint(self.output_directory, with_optimizer=self.with_optimizer)

    def list_complete_checkpoints(self) -> list[Path]:
        return list_complete_checkpoints(self.output_directory, with_optimizer=self.with_optimizer)


@dataclass(frozen=True)
class PreviousRun:
    """The record of a saved run, and the checkpoint or finished output directory that has its model, if any."""

    record: RunRecord
    model_directory: Path | None


def find_previous_run(options: ResumeOptions) -> PreviousRun | None:
    """Return the run that a command with `options` would resume, whether or not its settings match."""
    directory, checkpoint = options.output_directory, options.explicit_checkpoint
    if checkpoint is not None:
        record = RunRecord.read(checkpoint)
    elif options.overwrite or not contains_model(directory):
        return None
    else:
        checkpoint = options.find_latest_checkpoint()
        record = RunRecord.read(directory, checkpoint)
    if record is None:
        return None
    return PreviousRun(record, checkpoint or (directory if record.finished else None))

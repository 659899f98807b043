"""Carries the `TrainingRecord` from the starting model to every model that a run saves."""

import logging
from pathlib import Path
from typing import override

from hf_mlo.config.model_arguments import ModelArguments
from hf_mlo.data.training_record import TextHashes, TrainingRecord
from hf_mlo.pipeline.run_state.previous_run import PreviousRun
from hf_mlo.training.run_options import ModelSaveCallback
from hf_mlo.utils.filenames import RECORD_FILE, TRAINING_RECORD_FILE

logger = logging.getLogger(__name__)


def read_model_texts(model_args: ModelArguments, previous_run: PreviousRun | None) -> TextHashes:
    """Return what the model that a run starts from, or only scores, was trained on. Empty if that is unknown.

    A resumed or finished run uses its own copy, so that its holdouts stay the same if the starting model has changed.
    """
    saved_directory = previous_run and previous_run.model_directory
    if saved_directory and (record := TrainingRecord.read(saved_directory)):
        return record.inherited
    if model_args.architecture or not model_args.model_name_or_path:
        return TextHashes()
    directory = Path(model_args.model_name_or_path)
    if record := TrainingRecord.read(directory):
        return record.merge_parts()
    if (directory / RECORD_FILE).is_file():
        logger.info(f"{directory} has no {TRAINING_RECORD_FILE}, so no set is checked against its training data.")
    return TextHashes()


class TrainingRecordCallback(ModelSaveCallback):
    """Saves `record` with every model. It is not among the files that a push uploads."""

    def __init__(self, record: TrainingRecord) -> None:
        self._record = record

    @override
    def on_model_save(self, directory: Path) -> None:
        self._record.save_pretrained(directory)

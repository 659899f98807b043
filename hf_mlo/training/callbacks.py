"""Adds, restores and notifies the callbacks of an `MLOTrainer`."""

from pathlib import Path

from transformers import EarlyStoppingCallback, PrinterCallback, ProgressCallback, TrainerCallback, TrainerState
from transformers.trainer_callback import CallbackHandler, ExportableState

from hf_mlo.losses.base import LossTerm
from hf_mlo.training.arguments import MLOTrainingArguments
from hf_mlo.training.run_options import ModelSaveCallback, RunOptions
from hf_mlo.training.scheduled_sampling.callback import ScheduledSamplingCallback, find_sampling_callback
from hf_mlo.training.start_embedding import ZeroStartEmbeddingCallback
from hf_mlo.training.summary import ObjectivesNotice, UntrainedModelWarning


class LastStageEarlyStopping(EarlyStoppingCallback):
    """The callback of `early_stopping_patience`. Checkpoints store its state under this name, apart from a user's."""


class ArgumentCallbacks:
    """The callbacks that `scheduled_sampling` and `early_stopping_patience` enable."""

    def __init__(self) -> None:
        # Types and not instances, since `Trainer` may replace a callback when it resumes.
        self._added_types: list[type[TrainerCallback]] = []

    def update(self, handler: CallbackHandler, args: MLOTrainingArguments) -> None:
        """Replace the callbacks of the previous call by those of `args`, and reset every early stopping counter."""
        for callback_type in self._added_types:
            # The first of its type, since one that the user has added since then follows it.
            if callback := next((item for item in handler.callbacks if type(item) is callback_type), None):
                handler.remove_callback(callback)
        new_callbacks: list[TrainerCallback] = []
        if args.scheduled_sampling != "none" and find_sampling_callback(handler.callbacks) is None:
            new_callbacks.append(ScheduledSamplingCallback())
        if args.early_stopping_patience:
            new_callbacks.append(LastStageEarlyStopping(args.early_stopping_patience))
        self._added_types = [type(callback) for callback in new_callbacks]
        handler.callbacks += new_callbacks
        for callback in handler.callbacks:
            if isinstance(callback, EarlyStoppingCallback):
                callback.early_stopping_patience_counter = 0


def add_default_callbacks(handler: CallbackHandler, terms: list[LossTerm], run_options: RunOptions | None) -> None:
    """Add the callbacks that do not depend on the arguments."""
    if run_options is None:  # The train command logs the objectives itself.
        handler.add_callback(ObjectivesNotice(terms, handler))
    handler.add_callback(UntrainedModelWarning(terms))
    handler.add_callback(ZeroStartEmbeddingCallback())
    if run_options is not None:
        handler.pop_callback(PrinterCallback)
        handler.pop_callback(ProgressCallback)
        handler.add_callback(run_options.progress_callback)


def restore_callback_states(handler: CallbackHandler, state: TrainerState) -> None:
    """Restore the callbacks in place, so that the sampling schedule and early stopping continue after a resumption.

    `Trainer` restores them only under `restore_callback_states_from_checkpoint`.
    """
    for callback in handler.callbacks:
        if isinstance(callback, ExportableState):
            # Without the default, a checkpoint that lacks the callback would make the next save fail.
            saved_state = state.stateful_callbacks.setdefault(type(callback).__name__, callback.state())
            if isinstance(saved_state, dict):
                vars(callback).update(saved_state.get("attributes", {}))


def notify_model_save(handler: CallbackHandler, directory: Path) -> None:
    for callback in handler.callbacks:
        if isinstance(callback, ModelSaveCallback):
            callback.on_model_save(directory)

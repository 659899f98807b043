"""Compares a command with the run in its output directory, and returns a `RunPlan` or explains the conflict."""

import json
import logging
from pathlib import Path

from hf_mlo.config.run_identity import OPTIMIZATION_FLAGS
from hf_mlo.errors import UsageError
from hf_mlo.pipeline.run_state import record_keys
from hf_mlo.pipeline.run_state.command_hints import TrainCommand
from hf_mlo.pipeline.run_state.differences import Difference, find_differences, format_differences
from hf_mlo.pipeline.run_state.lock import check_no_nested_locks, list_contents
from hf_mlo.pipeline.run_state.output_directory import contains_final_weights, contains_only_results
from hf_mlo.pipeline.run_state.previous_run import ResumeOptions
from hf_mlo.pipeline.run_state.run_plan import RunPlan
from hf_mlo.pipeline.run_state.run_record import RunRecord
from hf_mlo.training.checkpoints import TRAINING_FILES, find_corruption, list_checkpoints
from hf_mlo.utils.filenames import STATE_FILE

logger = logging.getLogger(__name__)

_NEW_RUN_HINT = "choose another --output_dir, or add --overwrite_output_dir to move its contents to a backup"
# After a loss that was not finite, these may change without an explicit `--resume_from_checkpoint`.
_DIVERGENCE_RETRY_FLAGS = {
    name for name in OPTIMIZATION_FLAGS if name.endswith(("learning_rate", "_loss_weight", "fp16", "bf16"))
}


def create_plan(options: ResumeOptions, record: RunRecord, command: TrainCommand) -> RunPlan:
    """Return the plan for the run that `record` describes. An error may suggest a variant of `command`."""
    directory, explicit_checkpoint = options.output_directory, options.explicit_checkpoint
    if explicit_checkpoint is not None:
        _check_explicit_checkpoint(explicit_checkpoint, record, options.with_optimizer)
        if options.rewinds:
            is_last = list_checkpoints(directory)[-1].name == explicit_checkpoint.name
            return RunPlan(directory, explicit_checkpoint, supersedes=not is_last or contains_final_weights(directory))
    if not list_contents(directory):
        return RunPlan(directory, explicit_checkpoint)
    if options.overwrite:
        if Path.cwd().is_relative_to(directory.resolve()):
            raise UsageError(
                f"--overwrite_output_dir would move {directory}, which contains the working directory. Choose another."
            )
        check_no_nested_locks(directory)
        return RunPlan(directory, explicit_checkpoint, overwrites=True)

    latest_checkpoint = options.find_latest_checkpoint()
    previous = RunRecord.read(directory, latest_checkpoint)
    if previous is None:
        return _create_plan_without_record(options, latest_checkpoint)
    if latest_checkpoint is None and not previous.finished and not contains_final_weights(directory):
        return RunPlan(directory, explicit_checkpoint)  # The previous attempt saved nothing, so any settings will do.
    return _create_continuation_plan(directory, previous, record, latest_checkpoint, command)


def _create_plan_without_record(options: ResumeOptions, latest_checkpoint: Path | None) -> RunPlan:
    directory = options.output_directory
    if latest_checkpoint is not None and options.accepts_unrecorded_checkpoint:
        return RunPlan(directory, latest_checkpoint, supersedes=True)
    if contains_only_results(directory):
        return RunPlan(directory, options.explicit_checkpoint)
    hint = " To resume from its checkpoint, add --resume_from_checkpoint true." if latest_checkpoint else ""
    raise UsageError(f"--output_dir {directory} is not empty and contains no run of hf-mlo: {_NEW_RUN_HINT}.{hint}")


def _create_continuation_plan(
    directory: Path, previous: RunRecord, current: RunRecord, checkpoint: Path | None, command: TrainCommand
) -> RunPlan:
    """Plan for a directory that contains the run `previous`, whose latest complete checkpoint is `checkpoint`."""
    duration_differences = find_differences(previous.length, current.length)
    corruption = _find_final_model_corruption(directory, checkpoint) if previous.finished else None
    needs_training = bool(not previous.finished or duration_differences or corruption)
    differences = previous.find_run_differences(current, include_validation=needs_training)

    if differences and (retry_checkpoint := _find_retry_checkpoint(directory, previous)):
        checkpoint = retry_checkpoint
        if all(difference.key in _DIVERGENCE_RETRY_FLAGS for difference in differences):
            _log_changed_settings(checkpoint, differences)
            return RunPlan(directory, checkpoint, supersedes=list_checkpoints(directory)[-1] != checkpoint)
    if differences or (duration_differences and checkpoint is None):
        summary = format_differences(differences + duration_differences)
        raise UsageError(_describe_conflict(directory, previous, current, summary, checkpoint, command))

    if duration_differences and checkpoint is not None:
        _check_duration_not_exceeded(checkpoint, previous, current)
        logger.info(
            f"Changing the duration of the run: {format_differences(duration_differences)}. The learning rate "
            "schedule follows the new duration."
        )
    if corruption and checkpoint is None:
        raise UsageError(f"In {directory}, {corruption}, and no checkpoint is complete. Restore it, {_NEW_RUN_HINT}.")
    if corruption:
        logger.warning(f"In {directory}, {corruption}, so the model is saved again.")
    supersedes = previous.finished or not _has_readable_record(directory)
    return RunPlan(directory, checkpoint, is_finished=not needs_training, supersedes=supersedes)


def _find_final_model_corruption(directory: Path, checkpoint: Path | None) -> str | None:
    # A user who has deleted the checkpoints may also have deleted the other files that only training needs.
    optional_patterns = () if checkpoint else TRAINING_FILES
    return find_corruption(directory, with_optimizer=False, optional_patterns=optional_patterns)


def _find_retry_checkpoint(directory: Path, previous: RunRecord) -> Path | None:
    if previous.retry_from and not find_corruption(directory / previous.retry_from, with_optimizer=False):
        return directory / previous.retry_from
    return None


def _has_readable_record(directory: Path) -> bool:
    try:
        return RunRecord.read(directory) is not None
    except UsageError:
        return False


def _describe_conflict(
    directory: Path,
    previous: RunRecord,
    current: RunRecord,
    summary: str,
    checkpoint: Path | None,
    command: TrainCommand,
) -> str:
    """Return the error message for differences that `summary` lists, with the commands that would succeed."""
    is_blocked = bool(previous.find_blocking_differences(current))
    if is_blocked or not previous.has_reader_change(current):
        message = f"{directory} contains another run: {summary}. Use the previous values to resume it, {_NEW_RUN_HINT}."
        if is_blocked or checkpoint is None:
            return message
        return f"{message} --resume_from_checkpoint {checkpoint} resumes with the new values."

    message = (
        f"The run in {directory} started under an earlier release, and its corpus now reads differently: {summary}. "
        "Unless you changed the files or the flags, that release misread them, and the reader has since been fixed. "
        f"To train on the corrected corpus alone, {_NEW_RUN_HINT}."
    )
    if previous.finished and previous.length == current.length:
        # The command's own `--model_name_or_path` would score the starting model.
        model_flag = {"model_name_or_path": directory} if current.identity[record_keys.STARTING_MODEL] else {}
        return f"{message} To score the finished model:{command.format_hint(do_train='false', **model_flag)}"
    if checkpoint is None:
        return message
    hint = command.format_hint(resume_from_checkpoint=checkpoint)
    return f"{message} To resume from its checkpoint, with its tokenizer and the corrected corpus:{hint}"


def _check_duration_not_exceeded(checkpoint: Path, previous: RunRecord, current: RunRecord) -> None:
    state = json.loads((checkpoint / STATE_FILE).read_text(encoding="utf-8"))
    if current.length["max_steps"] > 0:
        flag, progress = "max_steps", state["global_step"]
    else:
        flag, progress = "num_train_epochs", state["epoch"]
    has_new_end = any(previous.length[name] != current.length[name] for name in (flag, "max_steps"))
    if has_new_end and progress > current.length[flag]:
        raise UsageError(
            f"{checkpoint} is at {progress:g}, past a `{flag}` of {current.length[flag]:g}. For a shorter run, "
            f"{_NEW_RUN_HINT}."
        )


def _check_explicit_checkpoint(checkpoint: Path, current: RunRecord, with_optimizer: bool) -> None:
    if checkpoint.is_dir():
        problem = find_corruption(checkpoint, with_optimizer=with_optimizer)
    else:
        problem = "it is not a directory"
    if problem:
        raise UsageError(
            f"--resume_from_checkpoint {checkpoint} is not a complete checkpoint: {problem}. Omit the flag to resume "
            "from the latest one in --output_dir, or use --model_name_or_path to start from a saved model."
        )
    if (previous := RunRecord.read(checkpoint)) is None:
        return
    if differences := previous.find_blocking_differences(current):
        raise UsageError(
            f"{checkpoint} belongs to another run: {format_differences(differences)}. To start from its weights, pass "
            "it as --model_name_or_path."
        )
    if differences := previous.find_run_differences(current):
        _log_changed_settings(checkpoint, differences)


def _log_changed_settings(checkpoint: Path, differences: list[Difference]) -> None:
    logger.info(f"Settings change at {checkpoint.name}: {format_differences(differences)}.")

"""Prepares the retry of a run whose loss or weights are no longer finite."""

from dataclasses import replace
from pathlib import Path

from hf_mlo.pipeline.run_state.command_hints import TrainCommand
from hf_mlo.pipeline.run_state.run_record import RunRecord
from hf_mlo.training.checkpoints import get_checkpoint_step, list_complete_checkpoints
from hf_mlo.training.scheduled_sampling.schedule import count_pretraining_steps
from hf_mlo.training.trainer import MLOTrainer


def prepare_retry(trainer: MLOTrainer, diverged_step: int, record: RunRecord, command: TrainCommand) -> str:
    """Choose a checkpoint and a tenth of the learning rate of the stage that diverged, and return the hint.

    The checkpoint is saved in the record, so the lower rate alone resumes from it too.
    """
    args, directory = trainer.args, Path(trainer.args.output_dir)
    pretraining_steps = count_pretraining_steps(args, trainer.get_train_dataloader())
    checkpoints = list_complete_checkpoints(directory, with_optimizer=not args.save_only_model)
    candidates = checkpoints[-2:]  # The weights of the latest may be finite and yet far too large.
    if diverged_step > pretraining_steps and (pretraining_steps or args.mlo_learning_rate):
        rate_flag = {"mlo_learning_rate": f"{min(args.mlo_learning_rate or 1, args.learning_rate) / 10:g}"}
        pretraining_checkpoints = [path for path in checkpoints if get_checkpoint_step(path) <= pretraining_steps]
        candidates = pretraining_checkpoints[-1:] or candidates
    else:
        rate_flag = {"learning_rate": f"{min(args.learning_rate, 0.1) / 10:g}"}
    if not candidates:
        return f"To retry at a lower learning rate:{command.format_hint(**rate_flag)}"
    checkpoint = candidates[0]
    if args.should_save:
        replace(record, retry_from=checkpoint.name).save_pretrained(directory)
    hint = command.format_hint(**rate_flag, resume_from_checkpoint=checkpoint)
    return f"To resume from {checkpoint.name} at a lower learning rate:{hint}"

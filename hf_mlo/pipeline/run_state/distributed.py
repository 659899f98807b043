"""Runs on several machines. If they share no disk, each keeps a complete copy of the run in its own `output_dir`."""

import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from accelerate.utils import broadcast_object_list, gather_object

from hf_mlo.config.settings import RunSettings
from hf_mlo.errors import UsageError
from hf_mlo.pipeline.run_state.command_hints import TrainCommand
from hf_mlo.pipeline.run_state.lock import lock_directory, raise_on_all_ranks
from hf_mlo.pipeline.run_state.planning import create_plan
from hf_mlo.pipeline.run_state.previous_run import ResumeOptions
from hf_mlo.pipeline.run_state.run_plan import RunPlan
from hf_mlo.pipeline.run_state.run_record import RunRecord
from hf_mlo.training.checkpoints import get_checkpoint_step, list_checkpoints

logger = logging.getLogger(__name__)


def wait_for_all_ranks() -> None:
    if torch.distributed.is_initialized():
        torch.distributed.barrier()


@contextmanager
def claim_output_directory(settings: RunSettings) -> Iterator[RunSettings]:
    """Lock every copy of the output directory, and yield `settings` with `save_on_each_node` resolved."""
    directory, is_main_rank = settings.output_directory, settings.training.process_index == 0
    with lock_directory(directory, is_owner=is_main_rank):
        if settings.training.world_size > 1:
            is_shared = _is_shared_by_all_ranks(directory, is_main_rank)
            settings = settings.replace_training(save_on_each_node=not is_shared)
            if not is_shared:
                logger.info("The machines do not share --output_dir, so each saves the complete run in its own.")
        with lock_directory(directory, is_owner=settings.training.should_save and not is_main_rank):
            yield settings


def create_plan_on_each_node(options: ResumeOptions, record: RunRecord, command: TrainCommand) -> RunPlan:
    """As `create_plan`, for machines with separate disks.

    A kill may leave one machine a checkpoint ahead of another. All then resume from the latest that each has.
    """
    error_message = None
    try:
        plan = create_plan(options, record, command)
    except UsageError as error:
        error_message = f"On the machine of rank {torch.distributed.get_rank()}: {error}"
    raise_on_all_ranks(error_message)

    starting_points = list(dict.fromkeys(gather_object([_describe_starting_point(plan)])))
    if len(starting_points) == 1:
        return plan
    local_checkpoints = [] if plan.overwrites else options.list_complete_checkpoints()
    common_steps = set.intersection(*gather_object([set(map(get_checkpoint_step, local_checkpoints))]))
    if not common_steps:
        raise UsageError(
            f"The machines would resume from {' and '.join(starting_points)}, and share no checkpoint. Give each the "
            "--output_dir that it had, or start a new run with --overwrite_output_dir."
        )
    checkpoint = plan.directory / f"checkpoint-{max(common_steps)}"
    supersedes = plan.supersedes or plan.is_finished or list_checkpoints(plan.directory)[-1] != checkpoint
    return RunPlan(plan.directory, checkpoint, supersedes=supersedes)


def _is_shared_by_all_ranks(directory: Path, is_main_rank: bool) -> bool:
    """True if every rank sees a marker file that the main rank creates in `directory`, which must exist."""
    marker = directory / broadcast_object_list([f".hf-mlo-{uuid.uuid4().hex}"])[0]
    if is_main_rank:
        marker.touch()
    gather_object([None])  # Wait until the marker exists.
    is_shared = all(gather_object([marker.exists()]))
    if is_main_rank:
        marker.unlink()
    gather_object([None])  # Wait until it is deleted, or the directory would not look empty.
    return is_shared


def _describe_starting_point(plan: RunPlan) -> str:
    if plan.is_finished:
        return "the end"
    return plan.checkpoint.name if plan.checkpoint else "the start"

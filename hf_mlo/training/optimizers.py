"""Adds the parameters of the loss terms to an optimizer, which may be the user's, and detects an outdated one."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from hf_mlo.errors import UsageError
from hf_mlo.losses.term_file import TermFile
from hf_mlo.training.arguments import MLOTrainingArguments
from hf_mlo.training.muon import Muon, find_weight_matrices
from hf_mlo.training.training_objective import TrainingObjective

_OPTIMIZER_FIELDS = ("optim", "optim_args", "learning_rate", "weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon")


def record_arguments(optimizer: Optimizer, args: MLOTrainingArguments) -> None:
    """Record that the trainer has created `optimizer` from `args`."""
    vars(optimizer)["_hf_mlo_arguments"] = {name: getattr(args, name) for name in _OPTIMIZER_FIELDS}


def is_outdated(optimizer: Optimizer | None, args: MLOTrainingArguments) -> bool:
    """Return True if the trainer created `optimizer` from other values than those of `args`."""
    values = getattr(getattr(optimizer, "optimizer", optimizer), "_hf_mlo_arguments", {})
    return any(getattr(args, name) != value for name, value in values.items())


def add_term_weights(optimizer: Optimizer, objective: TrainingObjective) -> None:
    """Add the terms' parameters to the existing parameter groups, since a scheduler may depend on the group count."""
    optimizer = getattr(optimizer, "optimizer", optimizer)  # Unwrap accelerate's optimizer.
    groups = optimizer.param_groups
    existing_weights = {weight for group in groups for weight in group["params"]}
    new_weights = [weight for weight in _list_trainable_weights(objective.files) if weight not in existing_weights]
    matrices = find_weight_matrices(objective.term_modules)
    for weight in new_weights:
        if weight.dim() < 2:
            group = groups[-1]  # No weight decay.
        elif isinstance(optimizer, Muon) and weight not in matrices:
            group = groups[1]  # AdamW with weight decay.
        else:
            group = groups[0]
        group["params"].append(weight)
    if isinstance(optimizer, torch.optim.Muon):
        _reshape_to_matrices_during_step(optimizer, [weight for weight in new_weights if weight.dim() != 2])
    if new_weights and any(file.term.second_stage_only for file in objective.files):
        optimizer.register_load_state_dict_pre_hook(partial(_insert_missing_parameter_ids, objective))


def _list_trainable_weights(files: list[TermFile]) -> list[Tensor]:
    weights = (weight for file in files for weight in file.get_state_dict().values() if weight.requires_grad)
    return list(dict.fromkeys(weights))


def _reshape_to_matrices_during_step(optimizer: Optimizer, weights: list[Tensor]) -> None:
    """Make `weights` two-dimensional for the duration of each step, since `torch.optim.Muon` accepts only matrices."""
    original_shapes = {weight: weight.shape for weight in weights}
    matrix_shapes = {weight: (weight.size(0) if weight.dim() > 2 else 1, -1) for weight in weights}
    optimizer.register_step_pre_hook(lambda *_: _reshape_in_place(matrix_shapes))
    optimizer.register_step_post_hook(lambda *_: _reshape_in_place(original_shapes))


def _reshape_in_place(shapes: Mapping[Tensor, Sequence[int]]) -> None:
    for weight, shape in shapes.items():
        gradient, weight.grad = weight.grad, None
        weight.data = weight.data.reshape(shape)
        weight.grad = None if gradient is None else gradient.reshape(shape)


def _insert_missing_parameter_ids(
    objective: TrainingObjective, optimizer: Optimizer, state_dict: dict[str, Any]
) -> None:
    """Give `state_dict` an id, without state, for each parameter of a term that the checkpoint lacks."""
    new_weights = set(_list_trainable_weights(objective.files_missing_from_checkpoint))
    for group, saved_group in zip(optimizer.param_groups, state_dict["param_groups"], strict=False):
        saved_ids = saved_group["params"]
        for index, weight in enumerate(group["params"]):
            if weight not in new_weights:
                continue
            if len(saved_ids) < len(group["params"]):
                saved_ids.insert(index, -id(weight))
            elif saved_ids[index] in state_dict["state"]:  # The term was trained, so its file did exist.
                filenames = ", ".join(file.filename for file in objective.files_missing_from_checkpoint)
                raise UsageError(f"The checkpoint has lost {filenames}. Restore it, or resume from another checkpoint.")

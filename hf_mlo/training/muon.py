"""Muon (Jordan et al. 2024) for a model's weight matrices, with AdamW for its embeddings and vectors.

`torch.optim.Muon` accepts only matrices, and iterates in bfloat16, which is much slower than float32 on most CPUs.
"""

import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, Self, override

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw
from transformers import PreTrainedModel, TrainingArguments

from hf_mlo.errors import UsageError


class _Option(NamedTuple):
    default: float
    upper_bound: float  # Exclusive.


NAME = "muon"
# What `optim_args` may set.
_OPTIONS = {"matrix_lr_scale": _Option(1.0, math.inf), "momentum": _Option(0.95, 1.0)}
_LINEAR_LAYER_TYPES = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.RNNBase, nn.RNNCellBase, nn.MultiheadAttention)
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_ITERATIONS = 5
# The approximate RMS of an AdamW update, so that AdamW's learning rates and weight decay carry over (Liu et al. 2025).
_UPDATE_RMS = 0.2


def orthogonalize(matrix: Tensor) -> Tensor:
    """Return `matrix` in float32, with its singular values moved close to 1 by Newton-Schulz iteration."""
    if matrix.size(0) > matrix.size(1):
        return orthogonalize(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    result = nn.functional.normalize(matrix.float(), dim=(0, 1))
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = result @ result.T
        result = torch.addmm(result, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), result, beta=linear)
    return result


def find_weight_matrices(module: nn.Module) -> set[Tensor]:
    """Return the weights of the linear layers, except those with one row or column, such as a depthwise filter."""
    layers = (layer for layer in module.modules() if isinstance(layer, _LINEAR_LAYER_TYPES))
    weights = (weight for layer in layers for weight in layer.parameters(recurse=False))
    return {weight for weight in weights if weight.dim() > 1 and min(weight.shape[:2]) > 1}


class Muon(torch.optim.Optimizer):
    """Groups with `is_matrix` take orthogonalized steps at `matrix_lr_scale` times their `lr`. Others use AdamW."""

    @classmethod
    def from_model(cls, model: PreTrainedModel, args: TrainingArguments, decay_names: Collection[str]) -> Self:
        """Create three groups: the matrices; the embeddings, output layer and other decayed weights; and the rest."""
        head = model.get_output_embeddings()
        matrices = find_weight_matrices(model) - set(head.parameters() if head else ())
        matrix_group: dict[str, Any] = {"is_matrix": True, "params": []}
        decay_group: dict[str, Any] = {"params": []}
        no_decay_group: dict[str, Any] = {"weight_decay": 0.0, "params": []}
        for name, weight in model.named_parameters():
            if not weight.requires_grad:
                continue
            if weight in matrices:
                matrix_group["params"].append(weight)
            elif name in decay_names:
                decay_group["params"].append(weight)
            else:
                no_decay_group["params"].append(weight)
        defaults = {
            "lr": args.learning_rate,
            "weight_decay": args.weight_decay,
            "is_matrix": False,
            "betas": (args.adam_beta1, args.adam_beta2),
            "eps": args.adam_epsilon,
        }
        return cls([matrix_group, decay_group, no_decay_group], defaults | parse_muon_options(args.optim_args))

    @override
    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if group["is_matrix"]:
                self._apply_muon_step(weights, group)
            else:
                self._apply_adamw_step(weights, group)
        return loss

    def _apply_muon_step(self, weights: list[Any], group: dict[str, Any]) -> None:
        learning_rate, momentum = group["lr"] * group["matrix_lr_scale"], group["momentum"]
        for weight in weights:
            if not (state := self.state[weight]):
                state["momentum_buffer"] = torch.zeros_like(weight)
            momentum_buffer = state["momentum_buffer"].lerp_(weight.grad, 1 - momentum)
            update = orthogonalize(weight.grad.lerp(momentum_buffer, momentum).flatten(1))  # Nesterov momentum.
            weight.mul_(1 - learning_rate * group["weight_decay"])
            weight.add_(update.reshape_as(weight), alpha=-learning_rate * _UPDATE_RMS * math.sqrt(max(update.shape)))

    def _apply_adamw_step(self, weights: list[Any], group: dict[str, Any]) -> None:
        states = [self.state[weight] for weight in weights]
        for weight, state in zip(weights, states, strict=True):
            if not state:
                state["step"] = torch.zeros(())
                state["exp_avg"] = torch.zeros_like(weight)
                state["exp_avg_sq"] = torch.zeros_like(weight)
        adamw(
            weights,
            grads=[weight.grad for weight in weights],
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            amsgrad=False,
            maximize=False,
        )


def parse_muon_options(optim_args: str | None) -> dict[str, float]:
    """Return `matrix_lr_scale` and `momentum` from a string such as `momentum=0.9`, with defaults for omitted ones."""
    values = {name: option.default for name, option in _OPTIONS.items()}
    for assignment in filter(None, (optim_args or "").replace(" ", "").split(",")):
        name, _, value = assignment.partition("=")
        try:
            values[name] = float(value)
            is_valid = 0 <= values[name] < _OPTIONS[name].upper_bound
        except (KeyError, ValueError):
            is_valid = False
        if not is_valid:
            raise UsageError(
                "Muon's `optim_args` are `matrix_lr_scale` (0 or more) and `momentum` (from 0 to below 1), as in "
                f"'matrix_lr_scale=2,momentum=0.9'; got {assignment!r}."
            )
    return values

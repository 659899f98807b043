"""Keeps the trials of a hyperparameter search independent of each other."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from hf_mlo.losses.base import LossTerm
from hf_mlo.training.arguments import MLOTrainingArguments


class TrialState:
    """What `model_init` does not create again: the tensors that the terms have before `build`, and the arguments."""

    def __init__(self, terms: list[LossTerm]) -> None:
        self._initial_tensors = {
            term: {name: tensor.detach().to("cpu", copy=True) for name, tensor in _get_tensors(term).items()}
            for term in terms
        }
        self._replaced_arguments: dict[str, Any] = {}

    @torch.no_grad()
    def reset_terms(self) -> None:
        for term, initial_tensors in self._initial_tensors.items():
            for name, tensor in _get_tensors(term).items():
                if name in initial_tensors and tensor.shape == initial_tensors[name].shape:
                    tensor.copy_(initial_tensors[name])

    @contextmanager
    def apply_trial(self, args: MLOTrainingArguments, trial: Any) -> Iterator[None]:
        """Wrap the assignment of the values of `trial` to `args`. Those of the previous trial are reverted first."""
        if getattr(trial, "number", 0) > 0:
            args.__dict__.update(self._replaced_arguments)
        if trial is not None:
            # `Trainer` casts each value to the type of the current one: 0.5 to 0 after an int, and "muon" to an enum.
            args.optim = getattr(args.optim, "value", args.optim)
            for field in fields(args):
                if field.type in (float, float | None) and isinstance(value := getattr(args, field.name), int):
                    setattr(args, field.name, value if field.name.endswith("_steps") else float(value))
        previous_values = dict(vars(args))
        yield
        self._replaced_arguments = {
            name: value for name, value in previous_values.items() if vars(args)[name] is not value
        }


def _get_tensors(term: LossTerm) -> dict[str, Tensor]:
    tensors = chain(term.named_parameters(), term.named_buffers())
    return {name: tensor for name, tensor in tensors if not torch.nn.parameter.is_lazy(tensor)}

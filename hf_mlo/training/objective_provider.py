"""Keeps a trainer's objective up to date with its model and its arguments, both of which may change between runs."""

from accelerate import Accelerator
from torch import nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from hf_mlo.losses.base import BuiltInTerm, LossTerm
from hf_mlo.training.arguments import MLOTrainingArguments
from hf_mlo.training.run_options import ModelSource, RunOptions
from hf_mlo.training.training_objective import TrainingObjective


class ObjectiveProvider:
    """Builds the `TrainingObjective` lazily, and prepares it for the accelerator once."""

    def __init__(self, terms: list[LossTerm], run_options: RunOptions | None) -> None:
        self._terms, self._source = terms, run_options.model_source if run_options else ModelSource()
        self._objective: TrainingObjective | None = None
        self._prepared_objective: nn.Module | None = None

    def get_objective(
        self, model: PreTrainedModel, args: MLOTrainingArguments, tokenizer: PreTrainedTokenizerBase | None
    ) -> TrainingObjective:
        if self._objective is None or self._objective.translation_model is not model:
            self._objective, self._prepared_objective = TrainingObjective(model, self._terms, args, tokenizer), None
            self._objective.load_pretrained_terms(self._source, self._objective.files)
        return self._objective

    def prepare_objective(self, objective: TrainingObjective, accelerator: Accelerator) -> nn.Module:
        """Return `objective`, the result of `get_objective`, wrapped in DDP, autocast and the compiler."""
        if self._prepared_objective is None:
            objective.configure_ddp(accelerator.ddp_handler)
            self._prepared_objective = accelerator.prepare_model(objective)
        return self._prepared_objective

    def update_arguments(self, args: MLOTrainingArguments, has_new_model: bool) -> None:
        """Use `args` from now on. Without a new model, the terms keep their weights."""
        for term in self._terms:
            if isinstance(term, BuiltInTerm):
                term.args = args
        if has_new_model:
            self._objective = None
        elif self._objective is not None and self._objective.update_arguments(args, self._source):
            self._prepared_objective = None

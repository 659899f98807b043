"""Finds mistakes in the settings that would otherwise appear only once training is in progress."""

import torch
from transformers import PreTrainedModel, get_scheduler
from transformers.integrations import get_reporting_integration_callbacks

from hf_mlo.config.settings import RunSettings
from hf_mlo.config.user_terms import create_terms
from hf_mlo.errors import UsageError
from hf_mlo.model_wrappers.factory import wrap_model
from hf_mlo.pipeline.encoded_datasets import EncodedDatasets
from hf_mlo.tokenization.pair import TokenizerPair
from hf_mlo.training import muon
from hf_mlo.training.arguments import MLOTrainingArguments
from hf_mlo.training.trainer import MLOTrainer
from hf_mlo.training.training_objective import dry_run_term
from hf_mlo.utils.user_code import wrap_user_errors


def check_setup(args: MLOTrainingArguments, model: PreTrainedModel) -> None:
    """Check that the logging integrations are installed, and that `model` can be trained with `args`."""
    try:
        for callback_class in get_reporting_integration_callbacks(args.report_to):
            callback_class()
    except (ValueError, RuntimeError, ImportError) as error:  # Most integrations raise `RuntimeError` if not installed.
        raise UsageError(f"`report_to` cannot be used: {error}") from error
    if args.activation_checkpointing and not model.supports_gradient_checkpointing:
        raise UsageError(
            f"{wrap_model(model).model_type} has no activation checkpointing. Use smaller batches with "
            "--gradient_accumulation_steps."
        )
    if not args.do_train:
        return
    try:
        if args.optim != muon.NAME:
            MLOTrainer.get_optimizer_cls_and_kwargs(args, model)
        dummy_optimizer = torch.optim.SGD([torch.zeros(1)], args.learning_rate)
        get_scheduler(args.lr_scheduler_type, dummy_optimizer, 0, 1000, args.lr_scheduler_kwargs)
    except (ValueError, TypeError, ImportError) as error:
        raise UsageError(f"`optim` or `lr_scheduler_type` cannot be used: {' '.join(str(error).split())}") from error


def check_user_terms(
    settings: RunSettings, model: PreTrainedModel, tokenizers: TokenizerPair, datasets: EncodedDatasets
) -> None:
    """Run a new instance of each user term on one batch, since a term of the second stage would fail hours later."""
    pairs = datasets.train or []
    for term in create_terms(settings.pipeline.loss_terms or {}, settings.training.seed):
        batch = datasets.collator([pairs[index] for index in range(min(3, len(pairs)))])
        with wrap_user_errors(f"The term {term.name}"):
            dry_run_term(term, model, settings.training, tokenizers.source, batch)

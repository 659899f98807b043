"""Creates the trainer of a prepared run."""

import logging
from functools import partial

import torch

from hf_mlo.errors import UsageError
from hf_mlo.model_wrappers.factory import wrap_model
from hf_mlo.pipeline.evaluation.generation_config import resolve_final_config
from hf_mlo.pipeline.evaluation.scoring import score_validation_sets
from hf_mlo.pipeline.preparation import PreparedRun
from hf_mlo.pipeline.publishing import build_card_fields
from hf_mlo.training.progress import CompactProgressCallback
from hf_mlo.training.run_options import ModelSource, RunOptions
from hf_mlo.training.summary import describe_objectives
from hf_mlo.training.trainer import MLOTrainer
from hf_mlo.utils.unused_flags import make_single_beam_rule, warn_about_unused_flags

logger = logging.getLogger(__name__)


def create_trainer(run: PreparedRun, model_name_or_path: str | None = None) -> MLOTrainer:
    """Create the trainer. `model_name_or_path` is where `run.model` was loaded from, if not from `run.model_args`."""
    args, validation_sets = run.settings.copy_training_arguments(), run.datasets.validation_sets
    args.freeze_selection()  # The run record has these values.
    first_validation_set = validation_sets[0] if validation_sets else None
    # `Trainer.evaluate` can score one set, without a name, in the run's direction.
    needs_validate = any(validation_set.name or validation_set.has_own_direction for validation_set in validation_sets)
    source = run.model_args
    run_options = RunOptions(
        tokenizers=run.tokenizers,
        searches=run.searches,
        model_source=ModelSource(
            model_name_or_path or source.model_name_or_path, source.model_revision, source.token, source.cache_dir
        ),
        progress_callback=CompactProgressCallback(),
        validate=partial(score_validation_sets, sets=validation_sets) if needs_validate else None,
        obeys_drop_last=run.compatibility.obeys_drop_last,
        selects_across_stages=run.compatibility.selects_across_stages,
        card_fields=build_card_fields(run),
    )
    try:
        trainer = MLOTrainer(
            model=run.model,
            args=args,
            data_collator=run.datasets.collator,
            train_dataset=run.datasets.train,
            eval_dataset=first_validation_set.dataset if first_validation_set else None,
            processing_class=run.tokenizers.source,
            compute_metrics=first_validation_set if args.predict_with_generate else None,
            loss_terms=run.user_terms,
            run_options=run_options,
        )
    except (ValueError, ImportError, OSError) as error:  # Transformers rejects a flag, or cannot read its file.
        raise UsageError(str(error)) from error
    warn_about_unused_flags(vars(run.settings.pipeline), make_single_beam_rule(resolve_final_config(trainer).num_beams))
    _log_setup(trainer)
    return trainer


def _log_setup(trainer: MLOTrainer) -> None:
    args, model = trainer.args, trainer.model
    device = f"{torch.get_num_threads()} CPU thread(s)" if args.device.type == "cpu" else args.device.type
    description = f"{wrap_model(model).model_type}, {model.num_parameters():,} weights"
    logger.info(f"Model: {description}, in {args.world_size} process(es) on {device}.")
    if args.do_train:
        logger.info(f"Objectives: {'; '.join(describe_objectives(args, trainer.terms))}.")

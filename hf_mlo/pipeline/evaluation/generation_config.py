"""Resolves the searches of a run from its flags: for validation, for the final scores, and for the saved model."""

import logging

from datasets import Dataset
from transformers import GenerationConfig, PreTrainedModel

from hf_mlo.config.pipeline_arguments import PipelineArguments
from hf_mlo.config.settings import RunSettings
from hf_mlo.errors import UsageError
from hf_mlo.generation.generate import resolve_generation_config
from hf_mlo.model_wrappers.factory import wrap_model
from hf_mlo.model_wrappers.loading import set_target_start_tokens
from hf_mlo.pipeline.evaluation.search_constraints import remove_search_constraints
from hf_mlo.tokenization.pair import TokenizerPair
from hf_mlo.training.run_options import Searches, SearchOverrides
from hf_mlo.training.trainer import MLOTrainer
from hf_mlo.utils.unused_flags import warn_about_unused_flags

logger = logging.getLogger(__name__)

_SPECIAL_TOKEN_FIELDS = ("bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id")


def adapt_generation_config(
    settings: RunSettings, model: PreTrainedModel, tokenizers: TokenizerPair, train_pairs: Dataset | None
) -> RunSettings:
    """Give `model` the config that all searches derive from: that of `--generation_config`, or its own, corrected.

    Returns:
        `settings` with the completed `generation_config`, since `Seq2SeqTrainer` assigns that argument to the model.
    """
    if (name := settings.training.generation_config) is None:
        if settings.model.model_name_or_path and train_pairs:
            remove_search_constraints(settings, model, tokenizers, train_pairs)
        return settings
    try:
        config = MLOTrainer.load_generation_config(name)
    except (OSError, ValueError) as error:
        raise UsageError(f"`generation_config` cannot be loaded from {name!r}: {error}") from error
    for field_name in _SPECIAL_TOKEN_FIELDS:
        if getattr(config, field_name) is None:
            setattr(config, field_name, getattr(model.generation_config, field_name))
    model.generation_config = config
    set_target_start_tokens(model, tokenizers)
    return settings.replace_training(generation_config=config)


def resolve_searches(settings: RunSettings, model: PreTrainedModel, keeps_model_search: bool) -> Searches:
    """Return the searches of a run that starts from `model`. Raises if a flag is out of range."""
    validation_beams, length_penalty = settings.training.generation_num_beams, settings.pipeline.length_penalty
    _, max_length = settings.length_limit
    return Searches(
        validation=SearchOverrides(validation_beams, max_length, length_penalty),
        final=SearchOverrides(settings.pipeline.num_beams or validation_beams, max_length, length_penalty),
        saved=_resolve_saved_config(settings, model, keeps_model_search),
    )


def resolve_final_config(trainer: MLOTrainer) -> GenerationConfig:
    """Return the complete generation config of the final scores."""
    return resolve_generation_config(wrap_model(trainer.model), **trainer.searches.final.to_kwargs())


def restore_length_penalty(trainer: MLOTrainer, args: PipelineArguments) -> None:
    """Use the length penalty that a finished run chose, which its model's generation config holds."""
    length_penalty = trainer.model.generation_config.length_penalty
    trainer.set_length_penalty(length_penalty)
    reason = "the run was finished without it. Pass --length_penalty to `translate`"
    warn_about_unused_flags(vars(args), (length_penalty is None, "choose_length_penalty", reason))


def warn_if_saved_search_differs(trainer: MLOTrainer) -> None:
    """Warn if the flags ask for another search than a finished run was saved with."""
    saved_config, requested_config = trainer.model.generation_config, trainer.searches.saved
    names = ("num_beams", "max_length", "length_penalty")
    if changed_names := [name for name in names if getattr(saved_config, name) != getattr(requested_config, name)]:
        logger.warning(f"These scores use another {' and '.join(changed_names)} than the saved model and its card do.")


def _resolve_saved_config(settings: RunSettings, model: PreTrainedModel, keeps_model_search: bool) -> GenerationConfig:
    """Return the model's generation config, with the values that the user sets explicitly or that it lacks.

    Without `keeps_model_search`, the run's beam width and length limit always replace the model's.
    """
    wrapper, model_config = wrap_model(model), model.generation_config
    length_flag, max_length = settings.length_limit
    num_beams = settings.pipeline.num_beams
    if keeps_model_search:
        if "num_beams" not in settings.explicit_flags:
            num_beams = None
        if (model_config.max_length or model_config.max_new_tokens) and length_flag != "generation_max_length":
            # The other two flags describe the targets of this corpus, so they can only raise the model's limit.
            requested_length = max_length if length_flag in settings.explicit_flags else 0
            max_length = max(resolve_generation_config(wrapper).max_length, requested_length)
    return resolve_generation_config(
        wrapper,
        num_beams=num_beams or settings.training.generation_num_beams,
        max_length=max_length,
        length_penalty=settings.pipeline.length_penalty,
    )

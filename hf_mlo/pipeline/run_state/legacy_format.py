"""Resumes a run that started under an earlier format with the settings, tokenizer and model that it had then."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from transformers import PreTrainedModel

from hf_mlo.config.command import resolve_command
from hf_mlo.config.recipes import read_recipe
from hf_mlo.config.settings import RunSettings
from hf_mlo.data.text_sets import Splits
from hf_mlo.errors import UsageError
from hf_mlo.model_wrappers.factory import wrap_model
from hf_mlo.pipeline.run_state import record_keys
from hf_mlo.pipeline.run_state.compatibility import FORMAT_1, FORMAT_2, Compatibility
from hf_mlo.pipeline.run_state.previous_run import PreviousRun, ResumeOptions, find_previous_run
from hf_mlo.tokenization.arguments import TokenizerArguments
from hf_mlo.tokenization.files import load_tokenizers
from hf_mlo.tokenization.language_tags import get_prefix_tags

logger = logging.getLogger(__name__)


def restore_legacy_settings(settings: RunSettings, flags: dict[str, Any], recipe_name: str | None) -> RunSettings:
    """If `settings` resume a run of an earlier format, return those that its release resolved the command to."""
    previous_run = find_previous_run(ResumeOptions.from_settings(settings))
    if previous_run is None or (first_format := previous_run.record.first_format) == settings.first_format:
        return settings
    if not (settings.training.do_train or settings.data.validation_holdout or settings.data.test_holdout):
        return settings  # Scoring depends on the format only if it must hold out the same pairs as training did.
    settings = resolve_command(recipe_name, flags, first_format)
    if first_format > 1:
        return settings
    ignored = []
    if recipe_name and read_recipe(recipe_name, as_format_1=True) != read_recipe(recipe_name):
        ignored.append("an old flag name in a recipe that extends a recipe with the current name")
    args = settings.training
    if args.dataloader_drop_last and (args.max_tokens_per_batch or args.train_sampling_strategy == "group_by_length"):
        ignored.append("`dataloader_drop_last` with batches by length")
    if ignored:
        logger.warning(
            f"This run started under a release that ignored {', and '.join(ignored)}. It continues as it started. A "
            "new run, with another --output_dir, would not ignore it."
        )
    return settings


def resolve_compatibility(settings: RunSettings, previous_run: PreviousRun | None) -> Compatibility:
    """Return the behaviours of the format of `previous_run`, or without one those of `settings.first_format`."""
    if _is_format_1(previous_run):
        return FORMAT_1  # Only its checkpoints need these. A run that a format-1 study starts now has format 2.
    first_format = previous_run.record.first_format if previous_run else settings.first_format
    if first_format <= FORMAT_2.first_format:
        return FORMAT_2
    return Compatibility(
        drops_long_pairs=not settings.uses_upstream_defaults,
        selects_across_stages=settings.pipeline.study_format is None,
    )


def resolve_tokenizer_compatibility(
    compatibility: Compatibility, previous_run: PreviousRun | None, args: TokenizerArguments, splits: Splits
) -> Compatibility:
    """Set `saved_tokenizer_directory` if the current readers or flags could give a format-1 run another tokenizer."""
    if previous_run is None or not _is_format_1(previous_run) or (directory := previous_run.model_directory) is None:
        return compatibility
    if args.add_missing_languages or args.trim_vocabulary:
        return compatibility  # Format 1 had neither flag, so this is another run.
    record = previous_run.record
    could_differ = (
        record.identity[record_keys.TRAINING_DATA] != splits.train_digest
        or record.keeps_tokenizer
        or args.add_missing_characters  # Format 1 added them after Marian's `<pad>`.
        or _lacks_target_tag(directory)  # Format 1 gave MADLAD no tag.
    )
    return replace(compatibility, saved_tokenizer_directory=directory) if could_differ else compatibility


def resize_embeddings_as_format_1(model: PreTrainedModel, vocab_size: int) -> None:
    """Grow the embeddings as format 1 did, since the optimizer state of its checkpoints fits no other layout."""
    if vocab_size <= wrap_model(model).source_vocab_size:
        return
    tensor_count = len(list(model.parameters()))
    model.resize_token_embeddings(vocab_size)
    if len(list(model.parameters())) < tensor_count:
        logger.warning(
            "This run started under a release that lost the model's output layer when it added tokens. It continues "
            "as it started. A new run, with another --output_dir, will give a far better model."
        )


def _is_format_1(previous_run: PreviousRun | None) -> bool:
    return previous_run is not None and previous_run.record.first_format == 1


def _lacks_target_tag(directory: Path) -> bool:
    with suppress(UsageError):
        tokenizer, _, tokenizer_settings = load_tokenizers(str(directory))
        return not tokenizer_settings.source_prefix and bool(get_prefix_tags(tokenizer))
    return False

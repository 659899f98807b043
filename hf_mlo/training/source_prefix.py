"""Saves the prefix that a user's program puts before its sources, so that `Translator` requests the same language."""

from pathlib import Path

from torch.utils.data import Dataset
from transformers import PreTrainedTokenizerBase

from hf_mlo.hub.card_usage import infer_source_prefix
from hf_mlo.tokenization import files
from hf_mlo.tokenization.language_tags import (
    get_marian_tags,
    is_t5,
    is_task_prefix,
    parse_leading_tag,
    parse_prefix_languages,
)


def save_source_prefix(
    directory: Path, tokenizer: PreTrainedTokenizerBase | None, dataset: Dataset | None, explicit_prefix: str | None
) -> None:
    """Save `explicit_prefix`, from `create_model_card`, or else the task prefix that the sources in `dataset` share.

    A common start that names no task, such as "Error: ", is not saved.
    """
    if not (is_t5(tokenizer) or get_marian_tags(tokenizer)) or files.needs_settings(tokenizer):
        return
    prefix = infer_source_prefix(tokenizer, dataset) if explicit_prefix is None else explicit_prefix
    if explicit_prefix or is_task_prefix(prefix):
        source_lang, target_lang = parse_prefix_languages(prefix)
        settings = files.TokenizerSettings(source_lang, target_lang or parse_leading_tag(prefix), prefix)
        files.save_settings(directory, settings)

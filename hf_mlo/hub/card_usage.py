"""The variable parts of the snippet in a model card, which must translate as the model was trained to."""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset
from transformers import PreTrainedTokenizerBase
from transformers.trainer_utils import has_length

from hf_mlo.model_wrappers.base import ModelWrapper
from hf_mlo.text.languages import get_primary_language
from hf_mlo.tokenization.language_tags import can_load_source_language, get_language_tags
from hf_mlo.tokenization.pair import TokenizerPair

# The example is never taken from the corpus, which may be private.
_EXAMPLES = {
    "ar": "الكلب يلعب في الحديقة.",
    "cs": "Pes si hraje na zahradě.",
    "de": "Ein Hund spielt im Garten.",
    "en": "A dog is playing in the garden.",
    "es": "Un perro juega en el jardín.",
    "fr": "Un chien joue dans le jardin.",
    "it": "Un cane gioca in giardino.",
    "ja": "犬が庭で遊んでいます。",
    "nl": "Een hond speelt in de tuin.",
    "pt": "Um cachorro brinca no jardim.",
    "ro": "Un câine se joacă în grădină.",
    "ru": "Собака играет в саду.",
    "zh": "一只狗在花园里玩。",
}
_DEFAULT_EXAMPLE = "Your text here."
_PREFIX_PATTERN = re.compile(r">>[^<>\s]+<<|<2[\w-]+>|[^:]{1,80}:")
_MAX_SAMPLED_ROWS = 64
_MIN_DISTINCT_SOURCES = 4


@dataclass(frozen=True, kw_only=True)
class UsageSnippet:
    """The values that the template puts into the snippet.

    Attributes:
        location: The repository, or the name of the model's directory.
        adapter_subdirectory: Where PEFT saves an adapter that is not its default one.
        cleans_up_spaces: The tokenizer's `clean_up_tokenization_spaces`, which the snippet must disable.
        added_source_token: The source language's tag, if the tokenizer's class cannot be loaded with it.
        forced_token, start_token: The target language's tag, in the position where the model expects it.
        translator_steps: The preprocessing steps for which the model needs `Translator`, if any.
        extras: The extras of hf-mlo that those steps need.
    """

    location: str = ""
    is_pushed: bool = False
    has_remote_code: bool = False
    is_adapter: bool = False
    adapter_subdirectory: str | None = None
    has_tokenizer: bool = True
    has_remote_tokenizer: bool = False
    cleans_up_spaces: bool = False
    example: str = _DEFAULT_EXAMPLE
    prefix: str = ""
    source_tag: str | None = None
    added_source_token: str | None = None
    forced_token: str | None = None
    start_token: str | None = None
    translator_steps: Sequence[str] = ()
    extras: Sequence[str] = ()

    @classmethod
    def from_model(cls, wrapper: ModelWrapper, tokenizer: PreTrainedTokenizerBase | None) -> Self:
        model = wrapper.model
        adapter_name = getattr(model, "active_adapter", None)
        return cls(
            has_remote_code=bool(getattr(model, "_auto_class", None) or getattr(model.config, "auto_map", None)),
            is_adapter=wrapper.is_adapter,
            adapter_subdirectory=adapter_name if isinstance(adapter_name, str) and adapter_name != "default" else None,
            has_tokenizer=tokenizer is not None,
            cleans_up_spaces=bool(getattr(tokenizer, "clean_up_tokenization_spaces", False)),
        )

    def apply_prefix_and_tags(self, tokenizers: TokenizerPair) -> Self:
        """Return a copy with the source prefix and the language tags of `tokenizers`."""
        convert_id_to_token = tokenizers.target.convert_ids_to_tokens
        changes: dict[str, Any] = {"prefix": tokenizers.source_prefix}
        if not can_load_source_language(tokenizers.source):
            changes["added_source_token"] = convert_id_to_token(tokenizers.source_frame.before[0])
        elif get_language_tags(tokenizers.source):
            changes["source_tag"] = tokenizers.source.src_lang
        if tokenizers.forced_bos_token_id is not None:
            changes["forced_token"] = convert_id_to_token(tokenizers.forced_bos_token_id)
        elif tokenizers.decoder_start_token_id is not None:
            changes["start_token"] = convert_id_to_token(tokenizers.decoder_start_token_id)
        return replace(self, **changes)

    def apply_saved_settings(self, tokenizers: TokenizerPair) -> Self:
        """Return a copy with what `tokenizers` requires of `Translator`, which knows it only if they are saved."""
        steps, extras = [], []
        if tokenizers.steps.moses_tokenize:
            steps.append("Moses tokenization")
            extras.append("moses")
        if tokenizers.steps.segment_chinese:
            steps.append("jieba segmentation")
            extras.append("zh")
        if tokenizers.steps.casing == "truecase":
            steps.append("truecasing")
        if tokenizers.needs_translator and not steps:
            steps.append("lower-casing" if tokenizers.lowercased else "an end token after each sentence")
        has_remote_tokenizer = tokenizers.target is not tokenizers.source
        return replace(self, has_remote_tokenizer=has_remote_tokenizer, translator_steps=steps, extras=extras)


def get_example_sentence(language: str) -> str:
    return _EXAMPLES.get(get_primary_language(language), _DEFAULT_EXAMPLE)


def infer_source_prefix(tokenizer: PreTrainedTokenizerBase, dataset: Dataset | None) -> str:
    """Return the prefix that all sampled sources share, such as `translate German to English: ` or a Marian tag."""
    if not has_length(dataset) or isinstance(dataset, IterableDataset) or not hasattr(dataset, "__getitem__"):
        return ""
    rows = _sample_rows(dataset)
    if not all(hasattr(row, "keys") and "input_ids" in row for row in rows):
        return ""  # The collator tokenizes.
    sources = {tokenizer.decode(np.ravel(row["input_ids"]), skip_special_tokens=True).strip() for row in rows}
    prefixes = {match[0] if (match := _PREFIX_PATTERN.match(source)) else "" for source in sources}
    if len(prefixes) != 1 or len(sources) < _MIN_DISTINCT_SOURCES:
        return ""
    prefix = prefixes.pop()
    return f"{prefix} " if prefix else ""


def _sample_rows(dataset: Any) -> list[Any]:
    """Return evenly spaced rows, and restore the RNG states: a dataset may draw random numbers for each row."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        rows = [dataset[index] for index in range(0, len(dataset), len(dataset) // _MAX_SAMPLED_ROWS + 1)]
    random.setstate(python_state)
    np.random.set_state(numpy_state)
    return rows

"""Adding to a pretrained tokenizer the characters of a corpus that it would encode as `<unk>`."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from datasets import Dataset

from hf_mlo.tokenization.editing.vocabulary_files import make_unsupported_vocabulary_error, rewrite_vocabulary
from hf_mlo.tokenization.pair import TokenizerPair

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

logger = logging.getLogger(__name__)


def add_missing_characters(tokenizers: TokenizerPair, train: Dataset, directory: Path) -> None:
    """Save `tokenizers` in `directory`, with a new token for each unknown character of `train`."""
    tokenizers.save_pretrained(directory)
    characters = sorted(
        _find_unknown_characters(tokenizers, train, "source") | _find_unknown_characters(tokenizers, train, "target")
    )
    if not characters:
        return
    logger.info("Missing characters: %s", " ".join(characters[:60]) + (" ..." if len(characters) > 60 else ""))
    if tokenizers.target is not tokenizers.source:
        raise make_unsupported_vocabulary_error("add_missing_characters", "separate vocabularies")
    rewrite_vocabulary(directory, tokenizers.source, "add_missing_characters", characters=characters)


def _find_unknown_characters(tokenizers: TokenizerPair, train: Dataset, side: str) -> set[str]:
    tokenizer, preprocessor = getattr(tokenizers, side), getattr(tokenizers, f"{side}_preprocessor")
    characters = set(tokenizers.source_prefix if side == "source" else "")
    for batch in train.select_columns(side).iter(batch_size=1000):
        # The vocabulary must cover the normalized text, in which "…" has become dots and accents are composed.
        characters.update(_normalize_text(tokenizer, side, " ".join(map(preprocessor, batch[side]))))
    keyword = "text" if side == "source" else "text_target"
    return {
        character
        for character in characters
        if not character.isspace()
        and tokenizer.unk_token_id in tokenizer(**{keyword: character}, add_special_tokens=False)["input_ids"]
    }


def _normalize_text(tokenizer: PreTrainedTokenizerBase, side: str, text: str) -> str:
    if tokenizer.is_fast:
        normalizer = tokenizer.backend_tokenizer.normalizer
        return normalizer.normalize_str(text) if normalizer else text
    subword_model = getattr(tokenizer, f"spm_{side}", None) or getattr(tokenizer, "sp_model", None)
    return subword_model.normalize(text) if subword_model else text

"""Builds an ensemble from models that encode and decode text identically."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from transformers import PreTrainedModel

from hf_mlo.errors import UsageError
from hf_mlo.generation.ensemble import Ensemble
from hf_mlo.model_wrappers.loading import set_target_start_tokens
from hf_mlo.text.languages import get_primary_language
from hf_mlo.tokenization.pair import TokenizerPair


def build_ensemble(
    names: Sequence[str | Path], models: Sequence[PreTrainedModel], tokenizer_pairs: Sequence[TokenizerPair]
) -> Ensemble:
    """Raise a `UsageError` unless all `tokenizer_pairs` are equivalent to the first, which the ensemble then uses."""
    expected = _describe_tokenization(tokenizer_pairs[0])
    for name, model, tokenizers in zip(names, models, tokenizer_pairs, strict=True):
        for aspect, actual in _describe_tokenization(tokenizers).items():
            # A model that was saved without its languages is compatible with any.
            if actual != expected[aspect] and None not in (actual, expected[aspect]):
                raise UsageError(
                    f"{name} and {names[0]} differ in their {aspect}, so they cannot form an ensemble. Train the "
                    "models with the same recipe and corpus and different --seed values, or with the same "
                    "--tokenizer_name."
                )
        set_target_start_tokens(model, tokenizer_pairs[0])
    return Ensemble(models)


def _describe_tokenization(tokenizers: TokenizerPair) -> dict[str, Any]:
    """Return everything that determines the token ids of a text. The keys appear in the error message."""
    source, target = tokenizers.source, tokenizers.target
    languages = [get_primary_language(code) for code in tokenizers.languages if code]
    return {
        "vocabulary": (source.get_vocab(), getattr(target, "target_encoder", None) or target.get_vocab()),
        "languages": languages if len(languages) == 2 else None,
        "preprocessing": (tokenizers.steps, tokenizers.settings.spellings),
        "prefix or tags": (tokenizers.source_prefix, tokenizers.source_frame, tokenizers.target_frame),
    }

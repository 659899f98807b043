"""Exports a model to CTranslate2, and verifies the export against the original."""

import json
import logging
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

from transformers import GenerationConfig

from hf_mlo.data.synthetic import generate_synthetic_pairs
from hf_mlo.errors import UsageError
from hf_mlo.generation.generate import resolve_generation_config
from hf_mlo.inference.engines.base import Engine, EngineOutput
from hf_mlo.inference.engines.exported_engine import ExportedEngine
from hf_mlo.inference.engines.exported_model import ExportedModel, SearchSettings, save_export_metadata
from hf_mlo.inference.engines.torch_engine import TorchEngine, load_model_onto_device
from hf_mlo.inference.export.converter import convert_model, get_ctranslate2_loader, merge_adapters
from hf_mlo.model_wrappers.base import ModelWrapper
from hf_mlo.model_wrappers.factory import wrap_model
from hf_mlo.text.languages import get_primary_language
from hf_mlo.tokenization.files import load_tokenizers, save_tokenizers
from hf_mlo.tokenization.language_tags import get_language_tags, get_marian_tags, get_task_prefixes
from hf_mlo.tokenization.pair import TokenizerPair

logger = logging.getLogger(__name__)

_DEFAULT_SENTENCE_COUNT = 20
# Disables what the two libraries implement differently by design, so that any difference is a conversion error.
_VERIFICATION_SEARCH = {"num_beams": 1, "do_sample": False, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0}
_VERIFICATION_MAX_LENGTH = 100
# Rounding can flip a near tie, so a few sentences may differ. A conversion error changes nearly every score.
_MIN_MATCHING_FRACTION = 0.8
_SCORE_TOLERANCE = 1e-3
# Settings that are dropped without a warning: they affect no translation, or only the last beam to finish.
_IGNORED_SETTINGS = {
    "pad_token_id",
    "bos_token_id",
    "max_new_tokens",
    "early_stopping",
    "renormalize_logits",
    "use_cache",
}
_IGNORED_SETTING_PREFIXES = ("_", "output_", "cache_", "transformers_")


class ExportComparison(NamedTuple):
    """The best translations of the same sentences, by the original model and by the export."""

    original: list[str]
    exported: list[str]


def export_model(
    name: str,
    output_directory: Path,
    quantization: str,
    sentences: Sequence[str],
    direction_overrides: dict[str, Any],
    **hub_kwargs: Any,
) -> ExportComparison:
    """Export the model `name` into the empty `output_directory`.

    Args:
        sentences: The sources to verify the export on. If empty, built-in sentences are used.
        direction_overrides: `source_lang`, `target_lang` and `source_prefix`. None keeps the saved value.
    """
    model = load_model_onto_device(name, "cpu", None, **hub_kwargs)
    wrapper = wrap_model(model)
    get_ctranslate2_loader(wrapper)  # Reject an unsupported architecture before doing any work.
    search_settings = _extract_search_settings(wrapper)
    model.generation_config = GenerationConfig.from_dict(vars(search_settings))
    save_export_metadata(
        output_directory,
        search_settings,
        max_position_embeddings=wrapper.max_positions,
        task_specific_params=getattr(model.config, "task_specific_params", None),
    )
    tokenizers, unsaved_direction = _copy_tokenizers(
        name, output_directory, direction_overrides, get_task_prefixes(model.config), hub_kwargs
    )
    exported_tokenizers = TokenizerPair.from_pretrained(
        output_directory, **unsaved_direction, trust_remote_code=hub_kwargs.get("trust_remote_code")
    )

    sentences = sentences or _get_default_sentences(tokenizers)
    # CTranslate2 renormalizes the probabilities after it suppresses tokens.
    expected = _translate_for_verification(TorchEngine(model, tokenizers), sentences, renormalize_logits=True)
    if wrapper.is_adapter:
        merge_adapters(model)
    # Verify in float32 first, where quantization error can neither hide a conversion error nor be mistaken for one.
    for weight_type in dict.fromkeys(["float32", quantization]):
        convert_model(wrapper, tokenizers, weight_type, output_directory, quantization.startswith("int8"))
        engine = ExportedEngine(ExportedModel(output_directory, "cpu"), exported_tokenizers)
        actual = _translate_for_verification(engine, sentences)
        del engine  # Release the float32 export before the quantized one is built.
        if weight_type == "float32":
            _check_outputs_match(name, expected, actual)
    return ExportComparison([output.texts[0] for output in expected], [output.texts[0] for output in actual])


def _extract_search_settings(wrapper: ModelWrapper) -> SearchSettings:
    """Return the model's settings that CTranslate2 supports, and warn about the others."""
    saved, resolved = wrapper.generation_config.to_diff_dict(), resolve_generation_config(wrapper)
    if resolved.decoder_start_token_id is None or resolved.eos_token_id is None:
        raise UsageError("The model's config lacks `decoder_start_token_id` or `eos_token_id`. Set both.")
    supported, defaults = {field.name for field in fields(SearchSettings)}, resolved._get_default_generation_params()
    unsupported = sorted(
        name
        for name in saved.keys() - supported - _IGNORED_SETTINGS
        if saved[name] != defaults.get(name) and not name.startswith(_IGNORED_SETTING_PREFIXES)
    )
    if unsupported:
        logger.warning(f"The export omits the settings that CTranslate2 does not support: {', '.join(unsupported)}.")
    saved |= {"max_length": resolved.max_length, "decoder_start_token_id": resolved.decoder_start_token_id}
    return SearchSettings(**{name: saved[name] for name in supported if saved.get(name) is not None})


def _copy_tokenizers(
    name: str,
    output_directory: Path,
    direction_overrides: dict[str, Any],
    task_prefixes: dict[tuple[str, ...], str],
    hub_kwargs: dict[str, Any],
) -> tuple[TokenizerPair, dict[str, Any]]:
    """Save the tokenizers of the model `name` in `output_directory`.

    Returns:
        The tokenizers to verify the export with, and the languages or prefix that were chosen only for verification.
    """
    if any(value is not None for value in direction_overrides.values()):
        tokenizers = TokenizerPair.from_pretrained(name, prefixes=task_prefixes, **direction_overrides, **hub_kwargs)
        tokenizers.save_pretrained(output_directory)
        return tokenizers, {}
    # What the original leaves unset, such as a base model's languages, stays unset in the export.
    tokenizer, target_tokenizer, settings = load_tokenizers(name, **hub_kwargs)
    save_tokenizers(output_directory, tokenizer, target_tokenizer, settings)
    if get_language_tags(tokenizer) and not tokenizer.init_kwargs.get("src_lang"):
        path = output_directory / "tokenizer_config.json"  # Saving has written the default `src_lang`, English.
        path.write_text(json.dumps(json.loads(path.read_bytes()) | {"src_lang": None}, indent=2), encoding="utf-8")
    direction: dict[str, Any] = {}
    if not settings.source_prefix:
        direction["source_prefix"] = next(iter(task_prefixes.values()), None)
    try:
        return TokenizerPair.from_pretrained(name, **direction, **hub_kwargs), direction
    except UsageError:
        if not (tags := get_language_tags(tokenizer) or get_marian_tags(tokenizer)):
            raise
    # A multilingual model requires languages. Prefer English to German, since the default sentences are English.
    direction = {
        flag: next((tag for tag in tags if get_primary_language(tag) == preferred_language), min(tags))
        for flag, preferred_language in (("source_lang", "en"), ("target_lang", "de"))
    }
    return TokenizerPair.from_pretrained(name, **direction, **hub_kwargs), direction


def _get_default_sentences(tokenizers: TokenizerPair) -> list[str]:
    is_german = get_primary_language(tokenizers.languages[0] or "") == "de"
    pairs = generate_synthetic_pairs("test")[:_DEFAULT_SENTENCE_COUNT]
    return [german if is_german else english for german, english in pairs]


def _translate_for_verification(engine: Engine[Any], sentences: Sequence[str], **overrides: Any) -> list[EngineOutput]:
    max_length = min(engine.resolve_settings(n_best=1).max_length, _VERIFICATION_MAX_LENGTH)
    config = engine.resolve_settings(n_best=1, max_length=max_length, **_VERIFICATION_SEARCH, **overrides)
    return engine.translate(sentences, config, n_best=1, batch_size=32)


def _check_outputs_match(name: str, expected: list[EngineOutput], actual: list[EngineOutput]) -> None:
    mismatches = [
        (original, exported)
        for original, exported in zip(expected, actual, strict=True)
        # The negated `<=` also catches NaN.
        if original.texts != exported.texts or not abs(original.scores[0] - exported.scores[0]) <= _SCORE_TOLERANCE
    ]
    if len(expected) - len(mismatches) < _MIN_MATCHING_FRACTION * len(expected):
        before, after = (f"{output.texts[0][:80]!r} (score {output.scores[0]:.3f})" for output in mismatches[0])
        raise UsageError(
            f"{name} cannot be exported: CTranslate2 computes it differently. Even in float32, {len(mismatches)} of "
            f"{len(expected)} translations or their scores changed, for example from {before} to {after}. Nothing "
            "was written. `hf-mlo translate` runs the model without an export."
        )

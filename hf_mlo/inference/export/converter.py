"""Writes a Transformers model's weights and vocabularies in CTranslate2's format."""

from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import PreTrainedTokenizerBase

from hf_mlo.errors import UsageError
from hf_mlo.model_wrappers.base import ModelWrapper
from hf_mlo.tokenization.language_tags import get_language_tags
from hf_mlo.tokenization.pair import TokenizerPair

# A layer norm weight is an outlier at this multiple of the median. In t5-small the ratio reaches 66.
_OUTLIER_RATIO = 8


def get_ctranslate2_loader(wrapper: ModelWrapper) -> Any:
    """Return CTranslate2's `ModelLoader` for the model's architecture, or raise a `UsageError` if there is none."""
    from ctranslate2.converters.transformers import _MODEL_LOADERS

    if wrapper.export_config_name not in _MODEL_LOADERS:
        raise UsageError(
            f"A {wrapper.model_type} model cannot be exported: CTranslate2 converts Marian (our `transformer`), NLLB, "
            "M2M100, mBART, BART, Pegasus and the T5 family. `hf-mlo translate` runs it without an export."
        )
    return _MODEL_LOADERS[wrapper.export_config_name]


def merge_adapters(module: torch.nn.Module) -> None:
    """Replace PEFT's layers by merged base layers. A model that Transformers loaded has no `merge_and_unload`."""
    from peft.tuners.tuners_utils import BaseTunerLayer
    from peft.utils.other import AuxiliaryTrainingWrapper

    for name, child in module.named_children():
        if isinstance(child, AuxiliaryTrainingWrapper):
            child = child.unload_and_optionally_merge_module(merge=True, safe_merge=False, adapter_names=None)
        elif isinstance(child, BaseTunerLayer):
            base_layer: Any = child.get_base_layer()
            # Without a copy, merging would also change a layer that is tied to this one.
            base_layer.weight = torch.nn.Parameter(base_layer.weight.clone())
            child.merge()
            child = base_layer
        setattr(module, name, child)
        merge_adapters(child)


@torch.no_grad()
def convert_model(
    wrapper: ModelWrapper, tokenizers: TokenizerPair, quantization: str, directory: Path, rescale_outliers: bool
) -> None:
    """Write the model to `directory`.

    Any `quantization` other than float32 corrupts the model in memory, since CTranslate2 scales the weights in place.

    Args:
        rescale_outliers: Prepare the decoder's final layer norm for int8; see `_rescale_final_layer_norm`.
    """
    loader, model = get_ctranslate2_loader(wrapper), wrapper.model
    start_token_id = wrapper.prepare_config_for_export()
    try:
        spec = loader.get_model_spec(model)
        loader.set_config(spec.config, model, tokenizers.target)
        _register_vocabularies(spec, tokenizers, start_token_id)
        if epsilon := getattr(model.config, "layer_norm_epsilon", None):
            spec.config.layer_norm_epsilon = epsilon
        if rescale_outliers:
            _rescale_final_layer_norm(spec.decoder)
        # Without a version, Transformers mistakes a large tokenizer in this directory for a faulty Mistral one.
        spec.config.add_attribute("transformers_version", transformers.__version__)
        spec.validate()
    except (AttributeError, KeyError, ValueError, NotImplementedError) as error:
        raise UsageError(
            f"This {wrapper.model_type} model cannot be exported: it has a component that CTranslate2 does not support "
            f"({error!r}). `hf-mlo translate` runs it without an export."
        ) from error
    spec.optimize(quantization)
    spec.save(str(directory))


def _register_vocabularies(spec: Any, tokenizers: TokenizerPair, start_token_id: int) -> None:
    """Set the vocabularies and special tokens of CTranslate2's model `spec`."""
    [source_size], target_size = spec.get_source_vocabulary_size(), spec.get_target_vocabulary_size()
    source_tokens = _list_tokens(tokenizers.source, source_size)
    target_tokens = _list_tokens(tokenizers.target, target_size, getattr(tokenizers.target, "target_encoder", None))
    spec.register_source_vocabulary(source_tokens)
    spec.register_target_vocabulary(target_tokens)
    # If a vocabulary lacks the unknown token, CTranslate2 appends it, but the embeddings have no row for it.
    shared_tokens = (token for token in target_tokens if token in source_tokens)
    spec.config.unk_token = tokenizers.target.unk_token or next(shared_tokens)
    spec.config.bos_token = target_tokens[start_token_id]
    starts_with_language_tag = start_token_id in get_language_tags(tokenizers.target).values()
    spec.config.decoder_start_token = None if starts_with_language_tag else target_tokens[start_token_id]


def _rescale_final_layer_norm(decoder_spec: Any) -> None:
    """Move part of the final layer norm's scale into the output projection, which leaves the logits unchanged.

    In int8 a hidden state has a single scale, so a few very large channels round the others to zero. In T5 this causes
    most of the quantization error. Rescaling unties the projection from the embeddings and enlarges the export, so a
    model without outliers is not changed.
    """
    layer_norm, projection = getattr(decoder_spec, "layer_norm", None), decoder_spec.projection
    if layer_norm is None:
        return
    magnitudes = layer_norm.gamma.abs()
    if magnitudes.max() < _OUTLIER_RATIO * magnitudes.median():
        return
    scales = (magnitudes.clamp(min=1e-4) / projection.weight.abs().amax(dim=0).clamp(min=1e-4)).sqrt()
    layer_norm.gamma, projection.weight = layer_norm.gamma / scales, projection.weight * scales
    if hasattr(layer_norm, "beta"):
        layer_norm.beta = layer_norm.beta / scales


def _list_tokens(
    tokenizer: PreTrainedTokenizerBase, row_count: int, vocabulary: dict[str, int] | None = None
) -> list[str]:
    """Return a unique token for each embedding row, including rows whose token is missing or duplicated."""
    if not vocabulary:
        tag_ids = get_language_tags(tokenizer).values()
        vocabulary = tokenizer.get_vocab() | {
            str(tokenizer.convert_ids_to_tokens(tag_id)): tag_id for tag_id in tag_ids
        }
    tokens_by_id = {token_id: token for token, token_id in vocabulary.items()}
    return [tokens_by_id.get(token_id, f"<row {token_id}>") for token_id in range(row_count)]

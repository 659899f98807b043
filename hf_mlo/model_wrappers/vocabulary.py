"""Fits a model to a vocabulary that has grown or shrunk, and verifies that its logits are unchanged.

`resize_token_embeddings` cannot move a row, and it ties the output layer of a T5-family model that was loaded untied.
This module replaces the data of each tensor in place, so exactly the weights that were tied stay tied.
"""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from hf_mlo.errors import RunError, UsageError
from hf_mlo.model_wrappers.base import ModelWrapper, to_id_tuple
from hf_mlo.model_wrappers.factory import wrap_model
from hf_mlo.tokenization.editing.id_mapping import IdMapping

logger = logging.getLogger(__name__)

_EMBEDDING_MODULE_NAMES = ("shared", "embed_tokens")
_PROBE_LENGTH = 16
# A weight, its gradient and Adam's two moments, in float32.
_TRAINING_BYTES_PER_WEIGHT = 16


def check_trainable_vocabulary(tokenizer: PreTrainedTokenizerBase) -> None:
    """Reject a tokenizer such as FSMT's, which has a separate target vocabulary but cannot encode with it."""
    if not hasattr(tokenizer, "tgt_vocab_size"):
        return
    if any(tokenizer.encoder.get(token) != token_id for token_id, token in tokenizer.decoder.items()):
        raise UsageError(
            f"This model has a vocabulary for each language, and {type(tokenizer).__name__} can encode only sources. "
            "It translates, but cannot be trained. Choose a model with a joint vocabulary."
        )


def fit_vocabulary(model: PreTrainedModel, vocab_size: int, id_mapping: IdMapping | None = None) -> None:
    """Resize and reorder the embeddings and the output layer for a tokenizer with `vocab_size` tokens.

    A new row is a mean of existing rows, so a new token never has the highest logit. The model shrinks only if
    `id_mapping` describes a trimmed vocabulary.
    """
    wrapper = wrap_model(model)
    row_count = wrapper.source_vocab_size
    id_mapping = id_mapping or IdMapping({}, {}, old_size=0)
    if not id_mapping.is_trimmed:
        vocab_size = max(vocab_size, row_count)
    old_by_new_id = _map_retained_rows(id_mapping, row_count)
    is_identity = all(new_id == old_id for new_id, old_id in old_by_new_id.items())
    if is_identity and vocab_size == row_count == len(old_by_new_id):
        return
    if wrapper.is_adapter:
        raise UsageError("An adapter is saved without its embeddings, so its vocabulary cannot change. Merge it first.")
    if wrapper.target_embeddings.size(0) != row_count:
        raise UsageError("This model has a vocabulary for each language, so they cannot change. Use its own tokenizer.")

    new_ids, old_ids = torch.tensor(sorted(old_by_new_id.items()), device=model.device).T
    probe_indices = torch.linspace(0, len(old_ids) - 1, _PROBE_LENGTH).long()
    old_logits = _compute_logits(wrapper, old_ids[probe_indices])[..., old_ids]
    old_weight_count = model.num_parameters()

    _remap_rows(model, vocab_size, old_ids, new_ids, id_mapping.new_tags)
    _update_sizes_and_ids(model, row_count, vocab_size, {old_id: new_id for new_id, old_id in old_by_new_id.items()})

    logits = _compute_logits(wrapper, new_ids[probe_indices])
    if logits.size(-1) != vocab_size or not torch.allclose(old_logits, logits[..., new_ids], rtol=1e-3, atol=1e-3):
        raise RunError(
            f"Changing the vocabulary changed the outputs of this {wrapper.model_type} model, so nothing was "
            "trained. Use it with its own vocabulary."
        )
    logger.info(f"Vocabulary: {vocab_size:,} rows, previously {row_count:,}. The retained tokens keep their logits.")
    if vocab_size < row_count:
        _log_savings(model, old_weight_count, row_count - vocab_size)


def _map_retained_rows(id_mapping: IdMapping, row_count: int) -> dict[int, int]:
    """Return the old index of each row that the model keeps, by its new index."""
    # A model may have more rows than its tokenizer has tokens. Only trimming removes those.
    unused_rows = {} if id_mapping.is_trimmed else {row: row for row in range(id_mapping.old_size, row_count)}
    return {
        new_id: old_id
        for new_id, old_id in (unused_rows | id_mapping.old_ids).items()
        if old_id < row_count and new_id not in id_mapping.new_tags
    }


def _remap_rows(
    model: PreTrainedModel, vocab_size: int, old_ids: Tensor, new_ids: Tensor, new_tags: dict[int, list[int]]
) -> None:
    """Move the rows at `old_ids` to `new_ids`. A new language tag gets the mean of the rows that `new_tags` lists."""
    for tensor, axis in _find_vocabulary_tensors(model).items():
        old_rows = tensor.data.movedim(axis, 0)
        new_rows = old_rows.mean(0).expand(vocab_size, *old_rows.shape[1:]).clone()
        new_rows[new_ids] = old_rows[old_ids]
        for tag_id, related_ids in new_tags.items():
            new_rows[tag_id] = old_rows[related_ids].mean(0)
        tensor.data = new_rows.movedim(0, axis).contiguous()


def _compute_logits(wrapper: ModelWrapper, token_ids: Tensor) -> Tensor:
    input_ids = token_ids[None]
    inputs = {"input_ids": input_ids, "attention_mask": torch.ones_like(input_ids), "decoder_input_ids": input_ids}
    with wrapper.evaluation_mode(), torch.random.fork_rng(devices=[]):
        return wrapper.run_model(inputs | {"use_cache": False}).logits


def _find_vocabulary_modules(model: PreTrainedModel) -> list[nn.Module]:
    """Return the source and target embeddings, any module that they are tied to, and the output layer."""
    embeddings = [module for name, module in model.named_modules() if name.endswith(_EMBEDDING_MODULE_NAMES)]
    return [model.get_input_embeddings(), *embeddings, model.get_output_embeddings()]


def _find_vocabulary_tensors(model: PreTrainedModel) -> dict[Tensor, int]:
    """Return each tensor that is indexed by token id, with the axis of that index."""
    axes: dict[Tensor, int] = {
        weight: 0 for module in _find_vocabulary_modules(model) for weight in module.parameters()
    }
    if hasattr(model, "final_logits_bias"):
        axes[model.final_logits_bias] = 1
    return axes


def _update_sizes_and_ids(model: PreTrainedModel, old_size: int, new_size: int, new_by_old_id: dict[int, int]) -> None:
    """Update the vocabulary sizes and the token ids that modules and configs store as attributes."""
    for module in set(_find_vocabulary_modules(model)):
        if isinstance(module, nn.Embedding):
            module.num_embeddings = new_size
            if module.padding_idx:
                module.padding_idx = new_by_old_id[module.padding_idx]
        else:
            module.out_features = new_size  # type: ignore[assignment]
    configs = [*_iterate_configs(model.config), model.generation_config]
    for owner in (*configs, *model.modules()):
        for name, value in vars(owner).items():
            if name.endswith("vocab_size") and value == old_size:
                setattr(owner, name, new_size)
    for config in configs:
        for name, value in vars(config).items():
            if value is not None:
                vars(config)[name] = _remap_config_value(name, value, new_by_old_id)


def _iterate_configs(config: PreTrainedConfig) -> Iterator[PreTrainedConfig]:
    """Yield `config` and, recursively, its sub-configs."""
    yield config
    for name in config.sub_configs:
        if (sub_config := getattr(config, name, None)) is not None:
            yield from _iterate_configs(sub_config)


def _remap_config_value(name: str, value: Any, new_by_old_id: dict[int, int]) -> Any:
    """Return the config field `name` with new token ids. A ban or a bias that involves a removed token is dropped."""

    def remap_ids(token_ids: Sequence[int]) -> list[int]:
        return [new_by_old_id[token_id] for token_id in token_ids if token_id in new_by_old_id]

    def are_retained(token_ids: Sequence[int]) -> bool:
        return all(token_id in new_by_old_id for token_id in token_ids)

    if name.endswith("suppress_tokens"):
        return remap_ids(value) or None
    if name == "bad_words_ids":
        return [remap_ids(word) for word in value if are_retained(word)] or None
    if name == "sequence_bias":
        return [[remap_ids(word), bias] for word, bias in value if are_retained(word)] or None
    if not name.endswith("_token_id"):
        return value
    if not are_retained(to_id_tuple(value)):
        raise UsageError(f"The model's `{name}` is {value}, which the new vocabulary lacks. Keep the old vocabulary.")
    return new_by_old_id[value] if isinstance(value, int) else remap_ids(value)


def _log_savings(model: PreTrainedModel, old_weight_count: int, removed_row_count: int) -> None:
    weight_count, head_weight = model.num_parameters(), model.get_output_embeddings().weight
    saved_weights = old_weight_count - weight_count
    # Embeddings are only looked up. Every other weight takes one multiplication for each token of its side.
    vocabulary_weights = sum(tensor.numel() for tensor in _find_vocabulary_tensors(model))
    multiplications = weight_count - vocabulary_weights + head_weight.numel()
    saved_multiplications = removed_row_count * head_weight.size(1)
    saved_fraction = saved_multiplications / (multiplications + saved_multiplications)
    logger.info(
        f"Trimming saves {saved_weights:,} of {old_weight_count:,} weights ({saved_weights / old_weight_count:.0%}), "
        f"{saved_weights * _TRAINING_BYTES_PER_WEIGHT / 1e6:,.0f} MB of memory with Adam, and about "
        f"{saved_fraction:.0%} of a step's arithmetic."
    )

"""The cross-attention map of one sentence: the weight of each source token for each target token."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from hf_mlo.errors import UsageError
from hf_mlo.experiments.figures import create_figure, select_fonts
from hf_mlo.generation.generate import generate_hypotheses, resolve_generation_config
from hf_mlo.generation.length_limit import clamp_length
from hf_mlo.model_wrappers.factory import wrap_model
from hf_mlo.model_wrappers.loading import load_model, set_target_start_tokens
from hf_mlo.tokenization.pair import TokenizerPair
from hf_mlo.utils.limits import LIMITS

_MAX_TOKENS = LIMITS["attention tokens"].maximum
_INCHES_PER_TOKEN = 0.3
_MAX_TOKENS_PER_LABEL = 12
_REPLACEMENT_CHARACTER = "\ufffd"


@dataclass(frozen=True)
class AttentionMap:
    source_labels: list[str]
    target_labels: list[str]
    weights: Tensor  # `(target_len, source_len)`. Each row sums to 1.
    translation: str


def load_attention_model(
    name_or_path: str, source_lang: str | None = None, target_lang: str | None = None
) -> tuple[PreTrainedModel, TokenizerPair]:
    """Load a model and its tokenizers with eager attention, since the fused kernels return no attention weights."""
    model = load_model(name_or_path, attn_implementation="eager")
    tokenizers = TokenizerPair.from_pretrained(name_or_path, source_lang=source_lang, target_lang=target_lang)
    set_target_start_tokens(model, tokenizers)
    return model, tokenizers


@torch.no_grad()
def compute_attention_map(
    model: PreTrainedModel,
    tokenizers: TokenizerPair,
    sentence: str,
    translation: str | None = None,
    layer: int | None = None,
) -> AttentionMap:
    """Return the cross-attention weights of one layer, averaged over its heads.

    Args:
        model: A model that returns attention weights. See `load_attention_model`.
        sentence: The source sentence.
        translation: The target sentence. By default the model generates it.
        layer: The 1-based number of the layer. The default is the last layer.
    """
    if not sentence.strip():
        raise UsageError("--attention requires a source sentence; got a blank string.")
    wrapper = wrap_model(model.eval())
    generation_config = resolve_generation_config(wrapper)
    max_tokens = clamp_length(_MAX_TOKENS, wrapper.max_positions)
    (source_ids,) = tokenizers.encode_sources([sentence.strip()])
    _validate_length("sentence", source_ids, max_tokens)
    input_ids = torch.tensor([source_ids], device=wrapper.device)
    if translation is None:
        hypothesis = generate_hypotheses(wrapper, input_ids, torch.ones_like(input_ids), generation_config)[0][0, 0]
        target_ids = hypothesis[hypothesis >= 0].tolist()[:_MAX_TOKENS]
    else:
        (target_ids,) = tokenizers.encode_targets([translation.strip()])
        _validate_length("translation", target_ids, max_tokens)

    decoder_input_ids = input_ids.new_tensor([[generation_config.decoder_start_token_id, *target_ids[:-1]]])
    layers = wrapper.compute_cross_attentions(input_ids, decoder_input_ids)
    if layer is not None and not 1 <= layer <= len(layers):
        raise UsageError(f"--layer is {layer}, but this model's attention layers are numbered 1 to {len(layers)}.")
    weights = layers[-1 if layer is None else layer - 1][0].float().mean(dim=0).cpu()

    columns = _group_tokens(tokenizers.source, source_ids)
    rows = _group_tokens(tokenizers.target, target_ids)
    weights = torch.stack([weights[:, span].sum(dim=1) for _, span in columns], dim=1)
    weights = torch.stack([weights[span].mean(dim=0) for _, span in rows])
    return AttentionMap(
        source_labels=[label for label, _ in columns],
        target_labels=[label for label, _ in rows],
        weights=weights,
        translation=tokenizers.decode([target_ids])[0].strip(),
    )


def plot_attention(attention: AttentionMap, path: Path, font_file: str | None = None) -> None:
    """Save `attention` as a heat map. Raise `UsageError` if no installed font covers its labels."""
    source_labels, target_labels = attention.source_labels, attention.target_labels
    fonts, missing_glyph_message = select_fonts(source_labels + target_labels, font_file)
    if missing_glyph_message:
        raise UsageError(missing_glyph_message)
    width, height = (2.5 + _INCHES_PER_TOKEN * len(labels) for labels in (source_labels, target_labels))
    with create_figure(path, (width + 0.5, height - 0.7), fonts) as figure:
        axes = figure.add_subplot(xlabel="Source", ylabel="Translation")
        image = axes.imshow(attention.weights.numpy(), cmap="Blues", vmin=0, vmax=1, aspect="auto")
        axes.xaxis.tick_top()
        axes.xaxis.set_label_position("top")
        axes.set_xticks(range(len(source_labels)), source_labels, rotation=60, ha="left", rotation_mode="anchor")
        axes.set_yticks(range(len(target_labels)), target_labels)
        figure.colorbar(image, label="Attention weight")


def _group_tokens(tokenizer: PreTrainedTokenizerBase, token_ids: list[int]) -> list[tuple[str, slice]]:
    """Return a label and a slice of `token_ids` for each row or column of the map.

    Byte-level tokens that split a character, as is common in Chinese, form one group.
    """
    groups, start = [], 0
    while start < len(token_ids):
        for end in range(start + 1, min(start + _MAX_TOKENS_PER_LABEL, len(token_ids)) + 1):
            text = tokenizer.decode(token_ids[start:end], clean_up_tokenization_spaces=False)
            if _REPLACEMENT_CHARACTER not in text:
                break
        else:
            end, text = start + 1, _REPLACEMENT_CHARACTER
        groups.append((text.strip() or "␣", slice(start, end)))
        start = end
    return groups


def _validate_length(name: str, token_ids: list[int], max_tokens: int) -> None:
    if len(token_ids) > max_tokens:
        raise UsageError(
            f"The {name} has {len(token_ids)} tokens, and an attention map is limited to {max_tokens}. "
            f"Use a shorter {name}."
        )

"""The Evolved Transformer (So et al. 2019). Each block of a cell adds `dropout(f(layer_norm(x)))` to its input x."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import initialization as init
from transformers.modeling_outputs import BaseModelOutput

from .attention_layers import DotProductAttention
from .base import DecoderState, TranslationConfig, TranslationModel, make_source_mask
from .cpu_kernels import Dropout, Embedding, Linear
from .positions import compute_sinusoids, compute_source_positions, compute_target_positions

# One decoder cell's cached tensors by name: those of previous target positions, or those of the source.
CellCache = dict[str, Tensor]


class EvolvedTransformerConfig(TranslationConfig):
    """The sizes of an Evolved Transformer. The defaults are its authors' base model.

    Attributes:
        encoder_layers: The number of encoder cells. One cell is about two layers of a Transformer.
        decoder_layers: The number of decoder cells.
        attention_heads: A decoder cell's first self-attention doubles them, up to 16.
        dropout: On the embeddings, on each block's output and inside its branches.
        initializer_range: The standard deviation of new embeddings, once they are scaled by `sqrt(hidden_size)`.
    """

    model_type = "evolved_transformer"

    hidden_size: int = 512
    encoder_layers: int = 3
    decoder_layers: int = 4
    attention_heads: int = 8
    dropout: float = 0.1
    attention_dropout: float = 0.1
    tie_word_embeddings: bool = True
    initializer_range: float = 1.0

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        heads, first_heads = self.attention_heads, self.first_self_attention_heads
        if self.hidden_size % heads or self.hidden_size % first_heads:
            raise ValueError(
                f"`hidden_size` must be a multiple of `attention_heads` ({heads}) and of the heads of the decoder's "
                f"first attention ({first_heads}); got {self.hidden_size}."
            )

    @property
    def first_self_attention_heads(self) -> int:
        """The number of heads in a decoder cell's first self-attention."""
        return max(min(2 * self.attention_heads, 16), self.attention_heads)


def _make_layer_norm(size: int) -> nn.LayerNorm:
    return nn.LayerNorm(size, eps=1e-6)


def _add_zero_padded(wide: Tensor, narrow: Tensor) -> Tensor:
    """Add two tensors, after padding the last axis of `narrow` with zeros to the size of `wide`."""
    return wide + F.pad(narrow, (0, wide.size(-1) - narrow.size(-1)))


def _pad_frames(states: Tensor, count: int) -> Tensor:
    return F.pad(states, (0, 0, count, count))


class SeparableConvolution(nn.Module):
    def __init__(self, input_size: int, output_size: int, kernel_size: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv1d(input_size, input_size, kernel_size, groups=input_size, bias=False)
        self.pointwise = Linear(input_size, output_size)

    def forward(self, frames: Tensor) -> Tensor:
        """Map `(rows, length + kernel - 1, input)` to `(rows, length, output)`. The caller pads the frames."""
        kernel = self.depthwise.weight
        if frames.size(1) == kernel.size(-1):  # For one decoding step, a convolution's overhead would dominate.
            return self.pointwise((frames * kernel[:, 0].T.contiguous()).sum(dim=1, keepdim=True))
        # As an image one pixel high, the frames are already in the channels-last layout, so nothing is copied.
        filtered = F.conv2d(frames[:, None].permute(0, 3, 1, 2), kernel[:, :, None], groups=len(kernel))
        return self.pointwise(filtered[:, :, 0].mT)


class EncoderCell(nn.Module):
    def __init__(self, config: EvolvedTransformerConfig) -> None:
        super().__init__()
        size, heads = config.hidden_size, config.attention_heads
        self.norms = nn.ModuleList(_make_layer_norm(size) for _ in range(4))
        self.gated_unit = Linear(size, 2 * size)
        self.left = Linear(size, 4 * size)
        self.right = Linear(3 * size, size // 2)  # A convolution of kernel 3, over concatenated frames.
        self.branch_norm = _make_layer_norm(4 * size)
        self.merge = SeparableConvolution(4 * size, size // 2, 9)
        self.attention = DotProductAttention(size, heads, config.attention_dropout)
        self.expand, self.contract = Linear(size, 4 * size), Linear(4 * size, size)
        self.dropout = Dropout(config.dropout)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        """Transform `(batch, source_len, size)` states. The `(batch, source_len)` mask is True at real tokens."""
        states = states + self.dropout(F.glu(self.gated_unit(self.norms[0](states))))
        states = _add_zero_padded(states, self.dropout(self._convolve(self.norms[1](states), mask[..., None])))
        normalized = self.norms[2](states)
        attended, _ = self.attention(
            normalized, *self.attention.compute_keys_and_values(normalized), ~mask[:, None, None]
        )
        states = states + self.dropout(attended)
        return states + self.dropout(self.contract(self.dropout(self.expand(self.norms[3](states)).relu())))

    def _convolve(self, states: Tensor, mask: Tensor) -> Tensor:
        # Padding is zeroed before each convolution, so that the result equals that for an unpadded sentence.
        frames = _pad_frames(states * mask, 1)
        windows = torch.cat([frames[:, :-2], frames[:, 1:-1], frames[:, 2:]], dim=-1)
        branches = _add_zero_padded(self.dropout(self.left(states).relu()), self.dropout(self.right(windows).relu()))
        return self.merge(_pad_frames(self.branch_norm(branches) * mask, 4))


class DecoderCell(nn.Module):
    def __init__(self, config: EvolvedTransformerConfig) -> None:
        super().__init__()
        size, heads = config.hidden_size, config.attention_heads
        self.norms = nn.ModuleList(_make_layer_norm(size) for _ in range(5))
        attention = partial(DotProductAttention, size, dropout=config.attention_dropout)
        self.self_attentions: Any = nn.ModuleList([attention(config.first_self_attention_heads), attention(heads)])
        self.cross_attentions: Any = nn.ModuleList([attention(heads), attention(heads)])
        self.left = SeparableConvolution(size, 2 * size, 11)
        self.right = SeparableConvolution(size, size // 2, 7)
        self.branch_norm = _make_layer_norm(2 * size)
        self.merge = SeparableConvolution(2 * size, size, 7)
        self.expand, self.contract = Linear(size, 4 * size), Linear(4 * size, size)
        self.expanded_norm = _make_layer_norm(4 * size)
        self.dropout = Dropout(config.dropout)

    def project_source(self, annotations: Tensor) -> CellCache:
        source: CellCache = {}
        for index, attention in enumerate(self.cross_attentions):
            source[f"keys_{index}"], source[f"values_{index}"] = attention.compute_keys_and_values(annotations)
        return source

    def forward(
        self, states: Tensor, past: CellCache, source: CellCache, padding_mask: Tensor, future_mask: Tensor | None
    ) -> tuple[Tensor, CellCache, tuple[Tensor, Tensor]]:
        """Transform `(rows, target_len, size)` states.

        Args:
            past: The cache that the previous call returned; empty at the first position.
            source: The result of `project_source`.
            padding_mask: `(batch, 1, 1, source_len)`, True at the source's padding.
            future_mask: `(target_len, all positions so far)`, True at later positions; None if there are none.

        Returns:
            The new states, the next `past`, and the weights of the two cross-attentions.
        """
        cache = dict(past)
        normalized = self.norms[0](states)
        context, first_weights = self._attend_to_source(0, normalized, source, padding_mask)
        states = states + self._attend_to_target(0, normalized, cache, future_mask) + context
        states = states + self.dropout(self._convolve(self.norms[1](states), cache))
        states = states + self._attend_to_target(1, self.norms[2](states), cache, future_mask)
        context, second_weights = self._attend_to_source(1, self.norms[3](states), source, padding_mask)
        states = states + context
        expanded = self.expanded_norm(self.dropout(F.silu(self.expand(self.norms[4](states)))))
        return states + self.dropout(self.contract(expanded)), cache, (first_weights, second_weights)

    def _attend_to_source(
        self, index: int, states: Tensor, source: CellCache, padding_mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        keys, values = source[f"keys_{index}"], source[f"values_{index}"]
        context, weights = self.cross_attentions[index](states, keys, values, padding_mask)
        return self.dropout(context), weights

    def _attend_to_target(self, index: int, states: Tensor, cache: CellCache, future_mask: Tensor | None) -> Tensor:
        attention, names = self.self_attentions[index], (f"keys_{index}", f"values_{index}")
        for name, new_tensor in zip(names, attention.compute_keys_and_values(states), strict=True):
            cache[name] = torch.cat([cache[name], new_tensor], dim=2) if name in cache else new_tensor
        return self.dropout(attention(states, cache[names[0]], cache[names[1]], future_mask)[0])

    def _convolve(self, states: Tensor, cache: CellCache) -> Tensor:
        frames = _prepend_cached_frames(states, cache, "input_frames", 10)
        branches = _add_zero_padded(self.dropout(self.left(frames).relu()), self.dropout(self.right(frames[:, 4:])))
        return self.merge(_prepend_cached_frames(self.branch_norm(branches), cache, "branch_frames", 6))


def _prepend_cached_frames(states: Tensor, cache: CellCache, name: str, count: int) -> Tensor:
    """Prepend the previous `count` frames (zeros at first) to `states`, and store the last `count` in `cache`."""
    frames = torch.cat([cache[name], states], dim=1) if name in cache else F.pad(states, (0, 0, count, 0))
    cache[name] = frames[:, -count:]
    return frames


class _Stack(nn.Module):
    def __init__(
        self, config: EvolvedTransformerConfig, vocab_size: int, cell_class: type[nn.Module], cell_count: int
    ) -> None:
        super().__init__()
        self.embed_tokens = Embedding(vocab_size, config.hidden_size)
        self.cells: Any = nn.ModuleList(cell_class(config) for _ in range(cell_count))
        self.norm = _make_layer_norm(config.hidden_size)
        self.dropout = Dropout(config.dropout)

    def embed(self, ids: Tensor, positions: Tensor) -> Tensor:
        embeddings = self.embed_tokens(ids)
        size = embeddings.size(-1)
        return self.dropout(embeddings * size**0.5 + compute_sinusoids(positions, size).to(embeddings.dtype))


class EvolvedEncoder(_Stack):
    def __init__(self, config: EvolvedTransformerConfig) -> None:
        super().__init__(config, config.source_vocab_size or config.vocab_size, EncoderCell, config.encoder_layers)

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None, **kwargs: Any) -> BaseModelOutput:
        mask = make_source_mask(input_ids, attention_mask)
        states = self.embed(input_ids, compute_source_positions(mask))
        for cell in self.cells:
            states = cell(states, mask)
        return BaseModelOutput(last_hidden_state=self.norm(states))


class EvolvedDecoder(_Stack):
    """Its `DecoderState` holds each cell's tensors under the names `CELL.NAME`."""

    def __init__(self, config: EvolvedTransformerConfig) -> None:
        super().__init__(config, config.vocab_size, DecoderCell, config.decoder_layers)

    def create_state(self, encoder_outputs: BaseModelOutput, source_mask: Tensor) -> DecoderState:
        source = {"padding": ~source_mask[:, None, None]}
        for index, cell in enumerate(self.cells):
            source |= _add_cell_prefix(index, cell.project_source(encoder_outputs.last_hidden_state))
        return DecoderState(source, rows={})

    def forward(self, ids: Tensor, state: DecoderState) -> tuple[Tensor, DecoderState, tuple[Tensor, ...]]:
        positions, length = compute_target_positions(ids, state.length), state.length + ids.size(1)
        future_mask = torch.arange(length, device=ids.device) > positions[:, None] if ids.size(1) > 1 else None
        states = self.embed(ids, positions)
        rows: CellCache = {}
        attentions: list[Tensor] = []
        for index, cell in enumerate(self.cells):
            past, source = _get_cell_tensors(index, state.rows), _get_cell_tensors(index, state.source)
            states, cache, weights = cell(states, past, source, state.source["padding"], future_mask)
            rows |= _add_cell_prefix(index, cache)
            attentions += weights
        return self.norm(states), DecoderState(state.source, rows, length), tuple(attentions)


def _add_cell_prefix(index: int, cache: CellCache) -> CellCache:
    return {f"{index}.{name}": tensor for name, tensor in cache.items()}


def _get_cell_tensors(index: int, tensors: CellCache) -> CellCache:
    prefix = f"{index}."
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


class EvolvedTransformerForConditionalGeneration(TranslationModel):
    """Cells of attention, gated units and separable convolutions, found by neural architecture search."""

    config_class = EvolvedTransformerConfig

    def __init__(self, config: EvolvedTransformerConfig) -> None:
        super().__init__(config, EvolvedEncoder(config), EvolvedDecoder(config), config.hidden_size, output_bias=False)

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Embedding):
            init.normal_(module.weight, std=self.config.initializer_range * self.config.hidden_size**-0.5)
        elif isinstance(module, nn.Conv1d):
            init.kaiming_uniform_(module.weight, nonlinearity="linear")
        else:
            super()._init_weights(module)

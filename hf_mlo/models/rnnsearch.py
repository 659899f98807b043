"""RNNsearch (Bahdanau et al. 2015), as defined by Eqs. 1-5 of the MLO paper."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput

from .attention_layers import AdditiveAttention
from .base import DecoderState, TranslationConfig, TranslationModel, make_source_mask
from .cpu_kernels import Dropout, Embedding, Linear, can_use_cpu_kernels, linear
from .fused_steps import disable_autocast
from .recurrent import DecoderStepOutput, RecurrentDecoder, SequenceOrder, scan_steps


class RNNSearchConfig(TranslationConfig):
    """The sizes of an RNNsearch network. The defaults are the MLO paper's.

    Attributes:
        hidden_size: The width of the decoder's state.
        encoder_hidden_size: The width of each encoder direction; None follows `hidden_size`.
        attention_size: None follows `hidden_size`.
        readout_size: The width of the output layer's input; None follows `embedding_size`, as tying needs.
        conditional_gru: Read the previous token before attending, with a second GRU, as OR-NMT does. The default
            attends from the previous state, as the MLO paper's equations do.
        dropout: On the embeddings, between layers and on the readout.
    """

    model_type = "rnnsearch"

    embedding_size: int = 512
    hidden_size: int = 512
    encoder_hidden_size: int | None = None
    attention_size: int | None = None
    readout_size: int | None = None
    encoder_layers: int = 2
    decoder_layers: int = 1
    conditional_gru: bool = False
    dropout: float = 0.5

    @property
    def annotation_size(self) -> int:
        return 2 * (self.encoder_hidden_size or self.hidden_size)


def update_gru_state(input_gates: Tensor, state_gates: Tensor, state: Tensor) -> Tensor:
    """Apply PyTorch's GRU update, given the `(rows, 3 * hidden)` projections of the input and of the state."""
    sizes = [2 * state.size(1), state.size(1)]
    input_reset_update, input_candidate = input_gates.split(sizes, dim=1)
    state_reset_update, state_candidate = state_gates.split(sizes, dim=1)
    reset, update = (input_reset_update + state_reset_update).sigmoid_().chunk(2, dim=1)
    candidate = torch.addcmul(input_candidate, reset, state_candidate).tanh_()
    return torch.lerp(candidate, state.to(candidate.dtype), update.to(candidate.dtype))


class BidirectionalGRU(nn.Module):
    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.directions = nn.ModuleList(nn.GRU(input_size, hidden_size) for _ in range(2))

    def forward(self, inputs: Tensor, orders: tuple[SequenceOrder, SequenceOrder]) -> Tensor:
        """Map `(batch, source_len, input)` to `(batch, source_len, 2 * hidden)`, the forward direction first."""
        directions = zip(self.directions, orders, strict=True)
        return torch.cat([order.restore(_run_gru(gru, order.arrange(inputs))) for gru, order in directions], dim=-1)


@torch.compiler.disable
def _run_gru(gru: nn.GRU, inputs: Tensor) -> Tensor:
    if not can_use_cpu_kernels(inputs):
        # Under any autocast, cuDNN's GRU runs in float16. That needs a gradient scaler, which bf16 training lacks.
        with disable_autocast(inputs):
            return gru(inputs.to(next(gru.parameters()).dtype))[0]
    # On a CPU, `nn.GRU` runs this same loop, but without the faster matrix products.
    input_weight, state_weight, input_bias, state_bias = gru.parameters()
    projected_inputs = linear(inputs, input_weight, input_bias).unbind()
    initial_state = inputs.new_zeros(inputs.size(1), gru.hidden_size)

    def run_step(input_gates: Tensor, state: Tensor) -> Tensor:
        return update_gru_state(input_gates, linear(state, state_weight, state_bias), state)

    return torch.stack(scan_steps(run_step, projected_inputs, initial_state))


class RNNSearchEncoder(nn.Module):
    def __init__(self, config: RNNSearchConfig) -> None:
        super().__init__()
        self.embed_tokens = Embedding(config.source_vocab_size or config.vocab_size, config.embedding_size)
        input_sizes = [config.embedding_size] + [config.annotation_size] * (config.encoder_layers - 1)
        self.layers = nn.ModuleList(BidirectionalGRU(size, config.annotation_size // 2) for size in input_sizes)
        self.dropout = Dropout(config.dropout)

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None, **kwargs: Any) -> BaseModelOutput:
        """Return `(batch, source_len, annotation)` states: both directions concatenated, and zero at padding."""
        mask = make_source_mask(input_ids, attention_mask)
        orders = SequenceOrder(mask, reverse=False), SequenceOrder(mask, reverse=True)
        states = self.embed_tokens(input_ids)
        for layer in self.layers:
            states = layer(self.dropout(states), orders)
        return BaseModelOutput(last_hidden_state=states * mask[..., None])


class GRUCell(nn.Module):
    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.input_gates = Linear(input_size, 3 * hidden_size)
        self.state_gates = Linear(hidden_size, 3 * hidden_size)

    def forward(self, inputs: Tensor, state: Tensor, extra_gates: Tensor | None = None) -> Tensor:
        gates = self.input_gates(inputs)
        return update_gru_state(gates if extra_gates is None else gates + extra_gates, self.state_gates(state), state)


class RNNSearchDecoder(RecurrentDecoder):
    def __init__(self, config: RNNSearchConfig) -> None:
        super().__init__()
        hidden_size, annotation_size = config.hidden_size, config.annotation_size
        self.embed_tokens = Embedding(config.vocab_size, config.embedding_size)
        self.initial_state = Linear(annotation_size, config.decoder_layers * hidden_size)
        self.attention = AdditiveAttention(hidden_size, annotation_size, config.attention_size or hidden_size)
        self.token_gates = Linear(config.embedding_size, 3 * hidden_size, bias=config.conditional_gru)
        self.query_gates = Linear(hidden_size, 3 * hidden_size) if config.conditional_gru else None
        self.cell = GRUCell(annotation_size, hidden_size)
        self.upper_cells = nn.ModuleList(GRUCell(hidden_size, hidden_size) for _ in range(config.decoder_layers - 1))
        self.readout = Linear(
            config.embedding_size + hidden_size + annotation_size, config.readout_size or config.embedding_size
        )
        self.dropout = Dropout(config.dropout)

    def create_state(self, encoder_outputs: BaseModelOutput, source_mask: Tensor) -> DecoderState:
        annotations = encoder_outputs.last_hidden_state
        mean = annotations.sum(dim=1) / source_mask.sum(dim=1, keepdim=True).clamp(min=1)
        states = self.initial_state(mean).tanh().chunk(1 + len(self.upper_cells), dim=1)
        rows = {f"layer_{index}": state for index, state in enumerate(states)}
        return DecoderState(self.attention.project_source(annotations, source_mask), rows)

    def step(self, projected: Tensor, rows: dict[str, Tensor], source: dict[str, Tensor]) -> DecoderStepOutput:
        bottom_state, *upper_states = rows.values()
        if self.query_gates is None:
            context, weights = self.attention(upper_states[-1] if upper_states else bottom_state, source)
            states = [self.cell(context, bottom_state, extra_gates=projected)]
        else:
            query = update_gru_state(projected, self.query_gates(bottom_state), bottom_state)
            context, weights = self.attention(query, source)
            states = [self.cell(context, query)]
        for cell, state in zip(self.upper_cells, upper_states, strict=True):
            states.append(cell(self.dropout(states[-1]), state))
        return DecoderStepOutput(dict(zip(rows, states, strict=True)), (states[-1], context), weights)


class RNNSearchForConditionalGeneration(TranslationModel):
    """A bidirectional GRU encoder, additive attention, and a GRU decoder whose state update reads the context."""

    config_class = RNNSearchConfig
    samples_in_forward = True

    def __init__(self, config: RNNSearchConfig) -> None:
        decoder = RNNSearchDecoder(config)
        super().__init__(config, RNNSearchEncoder(config), decoder, decoder.readout.out_features)

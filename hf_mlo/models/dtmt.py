"""DTMT (Meng and Zhang 2019): a deep transition RNN, which applies several cells within each time step."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import initialization as init
from transformers.modeling_outputs import BaseModelOutput

from .attention_layers import MultiHeadAdditiveAttention
from .base import DecoderState, TranslationConfig, TranslationModel, make_source_mask
from .cpu_kernels import Dropout, Embedding, Linear
from .fused_steps import can_fuse, fuse_steps, run_fused_step, stack_steps
from .positions import compute_sinusoids, compute_source_positions, compute_target_positions
from .recurrent import DecoderStepOutput, RecurrentDecoder, SequenceOrder, scan_steps
from .step_kernels import TransitionKernel

_NORM_EPSILON = 1e-6


class DTMTConfig(TranslationConfig):
    """The sizes of a DTMT network. The defaults are its authors', at the MLO paper's width of 512.

    Attributes:
        transition_depth: The number of T-GRUs that follow the L-GRU in each transition.
        dropout: On the embeddings and on the readout.
        candidate_dropout: On the candidate state of every L-GRU and T-GRU.
        initializer_range: New matrices, embeddings included, are uniform in plus or minus this value.
    """

    model_type = "dtmt"

    embedding_size: int = 512
    hidden_size: int = 512
    transition_depth: int = 4
    attention_heads: int = 16
    dropout: float = 0.5
    candidate_dropout: float = 0.3
    initializer_range: float = 0.08

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        if self.transition_depth < 0:
            raise ValueError(f"`transition_depth` must be 0 or more; got {self.transition_depth}.")
        if self.hidden_size % self.attention_heads:
            raise ValueError(
                f"`hidden_size` must be a multiple of `attention_heads`; got {self.hidden_size} and "
                f"{self.attention_heads}."
            )


class Gates(nn.Module):
    """Several sigmoid gates, each with its own layer norm before the sigmoid."""

    def __init__(self, count: int, hidden_size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(count, hidden_size))
        self.bias = nn.Parameter(torch.zeros(count, hidden_size))

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        """Map `(rows, count * hidden)` pre-activations to `count` gates of `(rows, hidden)`."""
        normalized = F.layer_norm(inputs.unflatten(1, self.weight.shape), self.weight.shape[1:], eps=_NORM_EPSILON)
        return torch.addcmul(self.bias, normalized, self.weight).sigmoid_().unbind(1)


class _Cell(nn.Module):
    def __init__(self, hidden_size: int, dropout: float, gate_count: int) -> None:
        super().__init__()
        self.state_gates = Linear(hidden_size, gate_count * hidden_size, bias=False)
        self.state_candidate = Linear(hidden_size, hidden_size)
        self.gates = Gates(gate_count, hidden_size)
        self.dropout = Dropout(dropout)

    def _update_state(self, state: Tensor, update: Tensor, candidate: Tensor) -> Tensor:
        return torch.addcmul(state, update, self.dropout(candidate) - state)


class TransitionGRU(_Cell):
    """The T-GRU: a GRU without an input."""

    def __init__(self, hidden_size: int, dropout: float) -> None:
        super().__init__(hidden_size, dropout, gate_count=2)

    def forward(self, state: Tensor) -> Tensor:
        reset, update = self.gates(self.state_gates(state))
        return self._update_state(state, update, (reset * self.state_candidate(state)).tanh_())


class LinearGRU(_Cell):
    """The L-GRU: a third gate adds a linear map of the input to the candidate, bypassing its tanh."""

    def __init__(self, input_size: int, hidden_size: int, dropout: float) -> None:
        super().__init__(hidden_size, dropout, gate_count=3)
        # Projects the input for the three gates, the candidate and the linear shortcut.
        self.inputs = Linear(input_size, 5 * hidden_size, bias=False)

    def forward(self, projected: Tensor, state: Tensor) -> Tensor:
        hidden_size = state.size(1)
        input_gates, input_candidate, shortcut = projected.split([3 * hidden_size, hidden_size, hidden_size], dim=1)
        reset, update, linear_gate = self.gates(input_gates + self.state_gates(state))
        candidate = torch.addcmul(input_candidate, reset, self.state_candidate(state)).tanh_()
        return self._update_state(state, update, torch.addcmul(candidate, linear_gate, shortcut))


class Transition(nn.Module):
    """One L-GRU, then T-GRUs, all within one time step."""

    def __init__(self, config: DTMTConfig, input_size: int) -> None:
        super().__init__()
        self.hidden_size, dropout = config.hidden_size, config.candidate_dropout
        self.first = LinearGRU(input_size, self.hidden_size, dropout)
        self.rest = nn.ModuleList(TransitionGRU(self.hidden_size, dropout) for _ in range(config.transition_depth))

    def project(self, inputs: Tensor) -> Tensor:
        """Compute the part of a step that depends only on its `(..., input)` input."""
        return self.first.inputs(inputs)

    def forward(self, projected: Tensor, state: Tensor) -> Tensor:
        if can_fuse(self):
            return _run_fused_transition([self], projected, state)
        state = self.first(projected, state)
        for cell in self.rest:
            state = cell(state)
        return state


def _run_fused_transition(transitions: Sequence[Transition], projected: Tensor, state: Tensor) -> Tensor:
    """Run one step of one transition, or of several whose inputs and states are stacked."""
    cells_by_transition = ([transition.first, *transition.rest] for transition in transitions)
    for depth, cells in enumerate(zip(*cells_by_transition, strict=True)):
        inputs = state, None if depth else projected
        (state,) = run_fused_step(cells[0], TransitionKernel, partial(_get_kernel_weights, cells), *inputs)
    return state


def _get_kernel_weights(cells: Sequence[_Cell]) -> tuple[Any, ...]:
    """Return the weights and constants that `TransitionKernel` takes, stacked if there are several cells."""
    weights_by_cell = [
        (
            torch.cat([cell.state_gates.weight, cell.state_candidate.weight]),
            F.pad(cell.state_candidate.bias, (cell.state_gates.out_features, 0))[None],
            cell.gates.weight[None],
            cell.gates.bias[None],
        )
        for cell in cells
    ]
    weights = weights_by_cell[0] if len(cells) == 1 else map(torch.stack, zip(*weights_by_cell, strict=True))
    return *weights, cells[0].dropout, _NORM_EPSILON


@torch.compiler.disable
def _run_transitions(transitions: Any, inputs: list[Tensor]) -> Sequence[Tensor]:
    """Run each transition from a zero state over its `(length, batch, input)`. Return `(length, batch, hidden)`."""
    projected = [transition.project(sequence) for transition, sequence in zip(transitions, inputs, strict=True)]
    initial_states = inputs[0].new_zeros(len(inputs), inputs[0].size(1), transitions[0].hidden_size)
    with fuse_steps(len(inputs[0])):
        is_fused = can_fuse(transitions)
    if is_fused:
        steps = scan_steps(
            partial(_run_fused_transition, transitions), torch.stack(projected, dim=1).unbind(), initial_states
        )
        return stack_steps(steps, dim=1).unbind()
    return [
        torch.stack(scan_steps(transition, sequence.unbind(), initial_states[0]))
        for transition, sequence in zip(transitions, projected, strict=True)
    ]


class PositionalInput(nn.Module):
    """Adds a learned bias and a scaled-down sinusoid to embeddings."""

    def __init__(self, config: DTMTConfig) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(config.embedding_size))
        self.dropout = Dropout(config.dropout)

    def forward(self, embedded: Tensor, positions: Tensor) -> Tensor:
        size = embedded.size(-1)
        return self.dropout(embedded + self.bias + (compute_sinusoids(positions, size) * size**-0.5).to(embedded.dtype))


class DTMTEncoder(nn.Module):
    def __init__(self, config: DTMTConfig) -> None:
        super().__init__()
        self.embed_tokens = Embedding(config.source_vocab_size or config.vocab_size, config.embedding_size)
        self.embed_positions = PositionalInput(config)
        self.directions: Any = nn.ModuleList(Transition(config, config.embedding_size) for _ in range(2))

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None, **kwargs: Any) -> BaseModelOutput:
        """Return `(batch, source_len, 2 * hidden)` states: both directions concatenated, and zero at padding."""
        mask = make_source_mask(input_ids, attention_mask)
        embeddings = self.embed_positions(self.embed_tokens(input_ids), compute_source_positions(mask))
        orders = SequenceOrder(mask, reverse=False), SequenceOrder(mask, reverse=True)
        outputs = _run_transitions(self.directions, [order.arrange(embeddings) for order in orders])
        states = [order.restore(output) for order, output in zip(orders, outputs, strict=True)]
        return BaseModelOutput(last_hidden_state=torch.cat(states, dim=-1) * mask[..., None])


class DTMTDecoder(RecurrentDecoder):
    def __init__(self, config: DTMTConfig) -> None:
        super().__init__()
        embedding_size, hidden_size = config.embedding_size, config.hidden_size
        self.embed_tokens = Embedding(config.vocab_size, embedding_size)
        self.embed_positions = PositionalInput(config)
        self.initial_state = Linear(2 * hidden_size, hidden_size)
        self.query_transition = Transition(config, embedding_size)
        self.attention = MultiHeadAdditiveAttention(hidden_size, 2 * hidden_size, config.attention_heads)
        self.state_transition = Transition(config, hidden_size)
        self.readout = Linear(embedding_size + 2 * hidden_size, hidden_size)
        self.dropout = Dropout(config.dropout)

    def create_state(self, encoder_outputs: BaseModelOutput, source_mask: Tensor) -> DecoderState:
        annotations = encoder_outputs.last_hidden_state
        mean = annotations.sum(dim=1) / source_mask.sum(dim=1, keepdim=True).clamp(min=1)
        rows = {"state": self.initial_state(mean).tanh()}
        return DecoderState(self.attention.project_source(annotations, source_mask), rows)

    def embed(self, ids: Tensor, position: int) -> Tensor:
        # DTMT assigns positions before it shifts the target, and uses a zero vector in place of the start token.
        positions = compute_target_positions(ids, position - 1)
        return self.embed_positions(self.embed_tokens(ids), positions) * (positions >= 0)[:, None]

    def project(self, embedded: Tensor) -> Tensor:
        return self.query_transition.project(embedded)

    def step(self, projected: Tensor, rows: dict[str, Tensor], source: dict[str, Tensor]) -> DecoderStepOutput:
        query = self.query_transition(projected, rows["state"])
        context, weights = self.attention(query, source)
        state = self.state_transition(self.state_transition.project(context), query)
        return DecoderStepOutput({"state": state}, (state, context), weights)


class DTMTForConditionalGeneration(TranslationModel):
    """Deep transitions in both encoder directions and on both sides of the decoder's multi-head additive attention."""

    config_class = DTMTConfig
    samples_in_forward = True

    def __init__(self, config: DTMTConfig) -> None:
        super().__init__(config, DTMTEncoder(config), DTMTDecoder(config), config.hidden_size)

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        for name, parameter in module.named_parameters(recurse=False):
            if name == "bias":
                init.zeros_(parameter)
            elif isinstance(module, Gates):
                init.ones_(parameter)
            else:
                init.uniform_(parameter, -self.config.initializer_range, self.config.initializer_range)

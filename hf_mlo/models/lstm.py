"""The stacked LSTM of the concept equalization paper (its section 3.2 and Table 2)."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import initialization as init
from transformers.utils import ModelOutput

from .attention_layers import AdditiveAttention
from .base import DecoderState, TranslationConfig, TranslationModel, make_source_mask
from .cpu_kernels import Dropout, Embedding, Linear, are_fast_paths_enabled
from .fused_steps import can_fuse, disable_autocast, is_unmodified, run_fused_step
from .recurrent import DecoderStepOutput, RecurrentDecoder, SequenceOrder, scan_steps
from .step_kernels import LSTMKernel

_NORM_MOMENTUM = 0.1
_NORM_EPSILON = 1e-5
_SATURATING_INPUT = 1e4  # Added to a pre-activation, it makes the gate 0 or 1 whatever the other inputs are.


class LSTMConfig(TranslationConfig):
    """The sizes of the stacked LSTM. The defaults are the paper's.

    Attributes:
        hidden_size: The width of each layer, in each encoder direction and in the decoder.
        num_layers: The number of layers in each of the three. Each layer initializes its counterpart in the next.
        attention_size: None follows `hidden_size`.
        readout_size: The width of the output layer's input; None follows `hidden_size`, or if tied `embedding_size`.
        batch_norm_weight: The weight of the normalized states in the first epoch; 0 disables batch normalization.
        batch_norm_decay: The factor by which that weight is multiplied in each later epoch.
        dropout: On the embeddings, between layers and on the readout.
        initializer_range: Large, like word2vec's vectors: with small embeddings the network learns very slowly.
    """

    model_type = "lstm"

    embedding_size: int = 50
    hidden_size: int = 250
    num_layers: int = 4
    attention_size: int | None = None
    readout_size: int | None = None
    batch_norm_weight: float = 1.0
    batch_norm_decay: float = 0.8
    dropout: float = 0.0
    initializer_range: float = 1.0

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        for name in ("batch_norm_weight", "batch_norm_decay"):
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(f"`{name}` must be between 0 and 1; got {getattr(self, name)}.")


@dataclass
class LSTMEncoderOutput(ModelOutput):
    """The annotations, and the backward direction's last h and c as `final_states`, `(batch, layers, 2, hidden)`."""

    last_hidden_state: Tensor | None = None
    final_states: Tensor | None = None


class BlendSchedule(nn.Module):
    """The weight of batch normalization, which decays over the epochs. It is saved with the model and never rises."""

    weight: Tensor
    epoch: Tensor

    def __init__(self, initial_weight: float, decay: float) -> None:
        super().__init__()
        self.initial_weight, self.decay = initial_weight, decay
        self.register_buffer("weight", torch.tensor(float(initial_weight)))
        self.register_buffer("epoch", torch.tensor(0))

    def reset_buffers(self) -> None:
        init.constant_(self.weight, self.initial_weight)
        init.zeros_(self.epoch)

    def set_epoch(self, epoch: int) -> None:
        """Decay once per elapsed epoch. A new run, which counts from 0 again, continues from the current weight."""
        self.weight.mul_(self.decay ** (epoch - self.epoch).clamp(min=0))
        self.epoch.fill_(epoch)


class BlendedBatchNorm(nn.Module):
    """A weighted average of states and their normalized form, with no scale or offset to learn."""

    running_mean: Tensor
    running_variance: Tensor
    batches_seen: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("running_mean", torch.zeros(size))
        self.register_buffer("running_variance", torch.ones(size))
        self.register_buffer("batches_seen", torch.tensor(0))

    def reset_buffers(self) -> None:
        init.zeros_(self.running_mean)
        init.ones_(self.running_variance)
        init.zeros_(self.batches_seen)

    def forward(self, states: Tensor, mask: Tensor, weight: Tensor) -> Tensor:
        """Blend `(length, batch, size)` states. The `(length, batch, 1)` mask is True at real tokens."""
        precise_states = states.to(torch.promote_types(states.dtype, torch.float32))
        if self.training:
            count = mask.sum()
            mean = (precise_states * mask).sum(dim=(0, 1)) / count
            variance = ((precise_states - mean) * mask).square().sum(dim=(0, 1)) / count
            self._update_running_statistics(mean, variance)
        else:
            mean, variance = self.running_mean, self.running_variance
        scale = weight * torch.rsqrt(variance + _NORM_EPSILON)
        return torch.addcmul(-mean * scale, precise_states, 1 - weight + scale).to(states.dtype)

    @torch.no_grad()
    def _update_running_statistics(self, mean: Tensor, variance: Tensor) -> None:
        self.batches_seen.add_(1)
        # Use a cumulative average at first: an LSTM's variance is so far below 1 that the initial value would dominate.
        momentum = self.batches_seen.reciprocal().clamp(min=_NORM_MOMENTUM)
        self.running_mean.add_(momentum * (mean - self.running_mean))
        self.running_variance.add_(momentum * (variance - self.running_variance))


class LSTMCell(nn.Module):
    """An LSTM cell whose gates are in the order input, forget, output, candidate."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.input_gates = Linear(input_size, 4 * hidden_size)
        self.state_gates = Linear(hidden_size, 4 * hidden_size, bias=False)

    def forward(self, input_gates: Tensor, state: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Return the next h and c, from the input's `(rows, 4 * hidden)` projection and the previous h and c."""
        sigmoid_gates, candidate = (input_gates + self.state_gates(state)).split(3 * state.size(1), dim=1)
        input_gate, forget_gate, output_gate = sigmoid_gates.sigmoid().chunk(3, dim=1)
        memory = torch.addcmul(forget_gate * memory, input_gate, candidate.tanh())
        return output_gate * memory.tanh(), memory

    def run_step(
        self, inputs: Tensor, state: Tensor, memory: Tensor, extra_gates: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Like `forward`, but from the unprojected `(rows, input)` input. `extra_gates` is added to its projection."""
        if can_fuse(self):
            return run_fused_step(
                self, LSTMKernel, lambda: tuple(self.parameters()), inputs, state, memory, extra_gates
            )
        gates = self.input_gates(inputs)
        return self(gates if extra_gates is None else gates + extra_gates, state, memory)

    @torch.compiler.disable
    def run_sequence(self, inputs: Tensor, initial_states: Tensor, padding_mask: Tensor) -> tuple[Tensor, Tensor]:
        """Run the cell over a sequence, and return h at every position and each sentence's last c.

        Args:
            inputs: `(length, batch, input)`.
            initial_states: `(batch, 2, hidden)`, the initial h and c.
            padding_mask: `(length, batch, 1)`, True after the end of each sentence.
        """
        if are_fast_paths_enabled() and is_unmodified(self):
            with disable_autocast(inputs):
                return self._run_native_lstm(inputs, initial_states, padding_mask)
        steps = scan_steps(
            lambda gates, previous: self(gates, *previous), self.input_gates(inputs).unbind(), initial_states.unbind(1)
        )
        states, memories = map(torch.stack, zip(*steps, strict=True))
        last_indices = (~padding_mask).sum(0, keepdim=True) - 1
        return states, memories.gather(0, last_indices.expand_as(memories[:1]))[0]

    def _run_native_lstm(self, inputs: Tensor, initial_states: Tensor, padding_mask: Tensor) -> tuple[Tensor, Tensor]:
        """Implement `run_sequence` with cuDNN or oneDNN.

        The padding mask is an extra input feature, which sets the input gate to 0 and the forget gate to 1.
        """
        input_weight, bias, state_weight = self.parameters()
        hidden_size = state_weight.size(1)
        padding_weight = torch.zeros_like(bias).unsqueeze(1)
        padding_weight[:hidden_size].fill_(-_SATURATING_INPUT)
        padding_weight[hidden_size : 2 * hidden_size].fill_(_SATURATING_INPUT)
        # PyTorch has the candidate before the output gate. cuDNN requires all weights in one contiguous buffer.
        gate_order = torch.arange(4 * hidden_size, device=bias.device)
        gate_order[2 * hidden_size :] = gate_order[2 * hidden_size :].roll(hidden_size)
        extended_weight = torch.cat([input_weight, padding_weight], dim=1)
        reordered = [tensor.index_select(0, gate_order) for tensor in (extended_weight, state_weight, bias)]
        reordered.append(torch.zeros_like(bias))
        chunks = torch.cat([tensor.flatten() for tensor in reordered]).split([tensor.numel() for tensor in reordered])
        weights = [chunk.view_as(tensor) for chunk, tensor in zip(chunks, reordered, strict=True)]
        inputs = torch.cat([inputs, padding_mask], dim=2).to(bias.dtype)
        states, _, memory = torch.lstm(
            inputs,
            [state.contiguous() for state in initial_states.to(bias.dtype)[None].unbind(2)],
            weights,
            has_biases=True,
            num_layers=1,
            dropout=0.0,
            train=torch.is_grad_enabled(),
            bidirectional=False,
            batch_first=False,
        )
        return states, memory.squeeze(0)


class LSTMDirection(nn.Module):
    """All layers of one encoder direction. Sequences are not packed, since packing synchronizes with the GPU."""

    def __init__(self, config: LSTMConfig) -> None:
        super().__init__()
        embedding_size, hidden_size = config.embedding_size, config.hidden_size
        input_sizes = [embedding_size, hidden_size + embedding_size, *[hidden_size] * config.num_layers][
            : config.num_layers
        ]
        self.cells: Any = nn.ModuleList(LSTMCell(size, hidden_size) for size in input_sizes)
        self.norms = nn.ModuleList(BlendedBatchNorm(hidden_size) for _ in input_sizes if config.batch_norm_weight)
        self.dropout = Dropout(config.dropout)

    def forward(
        self, embeddings: Tensor, lengths: Tensor, initial_states: Tensor, norm_weight: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Encode `(source_len, batch, embed)` embeddings, padding last, from `(batch, layers, 2, hidden)` states.

        Returns:
            The top layer's outputs `(source_len, batch, hidden)`, and the states after each sentence's last token.
        """
        mask = (torch.arange(len(embeddings), device=embeddings.device)[:, None] < lengths)[..., None]
        last_indices = (lengths - 1)[None, :, None].expand(1, -1, initial_states.size(-1))
        outputs, final_states, padding_mask = embeddings, [], ~mask
        for index, (cell, layer_states) in enumerate(zip(self.cells, initial_states.unbind(1), strict=True)):
            inputs = outputs if index == 0 else self.dropout(outputs)
            inputs = torch.cat([inputs, embeddings], dim=-1) if index == 1 else inputs
            outputs, memory = cell.run_sequence(inputs, layer_states, padding_mask)
            final_states.append(torch.stack([outputs.gather(0, last_indices).squeeze(0), memory], dim=1))
            if self.norms:
                outputs = self.norms[index](outputs, mask, norm_weight)
        return outputs, torch.stack(final_states, dim=1)


class LSTMEncoder(nn.Module):
    def __init__(self, config: LSTMConfig) -> None:
        super().__init__()
        self.config = config
        self.embed_tokens = Embedding(config.source_vocab_size or config.vocab_size, config.embedding_size)
        self.passes = nn.ModuleList(LSTMDirection(config) for _ in range(2))
        self.blend = BlendSchedule(config.batch_norm_weight, config.batch_norm_decay)
        self.dropout = Dropout(config.dropout)

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None, **kwargs: Any) -> LSTMEncoderOutput:
        """Prepend a start token and encode. That token gets no annotation, so `attention_mask` fits the output."""
        token_mask = make_source_mask(input_ids, attention_mask)
        mask = F.pad(token_mask, (1, 0), value=True)
        embeddings = self.dropout(self.embed_tokens(F.pad(input_ids, (1, 0), value=self.config.decoder_start_token_id)))
        states = embeddings.new_zeros(len(embeddings), self.config.num_layers, 2, self.config.hidden_size)
        annotations = []
        for direction, reverse in zip(self.passes, (False, True), strict=True):
            order = SequenceOrder(mask, reverse)
            outputs, states = direction(order.arrange(embeddings), mask.sum(dim=1), states, self.blend.weight)
            annotations.append(order.restore(outputs)[:, 1:])
        return LSTMEncoderOutput(torch.cat(annotations, dim=-1) * token_mask[..., None], states)


class LSTMDecoder(RecurrentDecoder):
    def __init__(self, config: LSTMConfig) -> None:
        super().__init__()
        embedding_size, hidden_size, layer_count = config.embedding_size, config.hidden_size, config.num_layers
        readout_size = config.readout_size or (embedding_size if config.tie_word_embeddings else hidden_size)
        self.embed_tokens = Embedding(config.vocab_size, embedding_size)
        self.initial_states = nn.ModuleList(Linear(hidden_size, hidden_size) for _ in range(2 * layer_count))
        self.attention = AdditiveAttention(hidden_size, 2 * hidden_size, config.attention_size or hidden_size)
        self.token_gates = Linear(embedding_size, 4 * hidden_size, bias=False)
        self.cells: Any = nn.ModuleList(
            LSTMCell(size, hidden_size) for size in [2 * hidden_size] + [hidden_size] * (layer_count - 1)
        )
        self.readout = Linear(embedding_size + 3 * hidden_size, readout_size)
        self.dropout = Dropout(config.dropout)

    def create_state(self, encoder_outputs: LSTMEncoderOutput, source_mask: Tensor) -> DecoderState:
        annotations, final_states = encoder_outputs["last_hidden_state"], encoder_outputs["final_states"]
        names = [f"{kind}_{index}" for index in range(len(self.cells)) for kind in ("state", "memory")]
        initializers = zip(names, self.initial_states, final_states.flatten(1, 2).unbind(1), strict=True)
        rows = {name: layer(final_state).tanh() for name, layer, final_state in initializers}
        return DecoderState(self.attention.project_source(annotations, source_mask), rows)

    def step(self, projected: Tensor, rows: dict[str, Tensor], source: dict[str, Tensor]) -> DecoderStepOutput:
        context, weights = self.attention(rows[f"state_{len(self.cells) - 1}"], source)
        next_rows: dict[str, Tensor] = {}
        state = context
        for index, cell in enumerate(self.cells):
            inputs, extra_gates = (context, projected) if index == 0 else (self.dropout(state), None)
            state, memory = cell.run_step(inputs, rows[f"state_{index}"], rows[f"memory_{index}"], extra_gates)
            next_rows |= {f"state_{index}": state, f"memory_{index}": memory}
        return DecoderStepOutput(next_rows, (state, context), weights)


class LSTMForConditionalGeneration(TranslationModel):
    """A stacked LSTM: the forward encoder initializes the backward encoder, which initializes an attention decoder."""

    config_class = LSTMConfig
    samples_in_forward = True

    def __init__(self, config: LSTMConfig) -> None:
        decoder = LSTMDecoder(config)
        super().__init__(config, LSTMEncoder(config), decoder, decoder.readout.out_features)

    def set_training_epoch(self, epoch: int) -> None:
        """Decay the weight of batch normalization. `MLOTrainer` calls this as each epoch starts, counting from 0."""
        self.encoder.blend.set_epoch(epoch)

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, BlendSchedule | BlendedBatchNorm):
            module.reset_buffers()
        elif isinstance(module, LSTMCell):
            # A forget gate bias of 1 lets early gradients propagate through the whole sentence.
            bias = module.input_gates.bias
            init.copy_(bias, bias.new_tensor([0, 1, 0, 0]).repeat_interleave(len(bias) // 4))
        else:
            super()._init_weights(module)

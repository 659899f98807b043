"""The `StepKernel`s of additive attention, the LSTM cell and DTMT's cells, each with a hand-written backward pass.

Naming conventions:
- `grad_x` is the gradient of the loss with respect to `x`.
- `x_derivatives` are local derivatives of a step's output, which `prepare_backward` computes for all steps at once.
- `x_at` is a tuple with one view of `x` for each step, so that a step spends no operation on indexing.
"""

from typing import Any

import torch
from torch import Tensor, nn

from .cpu_kernels import compute_affine, compute_weight_gradient
from .fused_steps import StepGradients, StepKernel

aten = torch.ops.aten


def _sum_weight_gradient(grad_outputs: Tensor, inputs: tuple[Tensor, ...]) -> Tensor:
    """Return a linear layer's weight gradient, summed over all steps.

    Args:
        grad_outputs: `(steps, rows, output)`, or `(steps, layers, rows, output)` for stacked layers.
        inputs: For each step, `(rows, input)` or `(layers, rows, input)`.
    """
    stacked_inputs = torch.stack(inputs, dim=-3).flatten(-3, -2)
    if stacked_inputs.dim() == 2:
        return compute_weight_gradient(grad_outputs.flatten(0, 1), stacked_inputs)
    layers = zip(grad_outputs.unbind(1), stacked_inputs, strict=True)
    return torch.stack([compute_weight_gradient(grad.flatten(0, 1), layer_inputs) for grad, layer_inputs in layers])


class AttentionKernel(StepKernel):
    """Maps a `(batch, hidden)` query to the context and the attention weights.

    It computes tanh(x) as 2 sigmoid(2 x) - 1, so the caller doubles `query_weight`, `keys` and `score_weight`. `keys`
    and `values` are `(batch, heads, source_len, size)`, and `padding_mask` is True at padding.
    """

    def __init__(
        self,
        step_count: int,
        inputs: tuple[Any, ...],
        query_weight: Tensor,
        keys: Tensor,
        score_weight: Tensor,
        values: Tensor,
        padding_mask: Tensor,
    ) -> None:
        self.batch_size, self.head_count, source_length, head_size = keys.shape
        self.query_weight, self.query_weight_transposed = query_weight, query_weight.T
        self.score_weight = score_weight
        self.keys, self.values = keys.flatten(0, 1), values.flatten(0, 1)
        padding_bias = (padding_mask * torch.finfo(keys.dtype).min).view(self.batch_size, 1, -1)
        self.padding_bias = padding_bias.expand(keys.shape[:3]).flatten()
        self.query = keys.new_empty(self.batch_size, self.head_count * head_size)
        self.query_by_head = self.query.view(-1, 1, head_size)
        self.scores = keys.new_empty(self.batch_size * self.head_count, 1, source_length)
        self.flat_scores = self.scores.view(-1)
        self.attention_at = keys.new_empty(step_count, *self.scores.shape).unbind()
        self.energies_at: list[Tensor] = []

    def forward(self, step: int, query: Tensor) -> tuple[Tensor, ...]:
        compute_affine(None, query, self.query_weight_transposed, out=self.query)
        energies = (self.keys + self.query_by_head).sigmoid_()
        self.energies_at.append(energies)
        torch.addmv(self.padding_bias, energies.flatten(0, 1), self.score_weight, out=self.flat_scores)
        attention = torch.softmax(self.scores, -1, out=self.attention_at[step])
        context = torch.bmm(attention, self.values).view(self.batch_size, -1)
        return context, aten.view_copy(attention, (self.batch_size, self.head_count, -1))

    def prepare_backward(self) -> None:
        self.values_transposed = self.values.mT
        self.scaled_query_weight = self.query_weight * self.score_weight.repeat(self.head_count)[:, None]
        self.grad_keys = torch.zeros_like(self.keys)

    def backward(self, step: int, grad_context: Tensor | None, grad_attention: Tensor | None) -> StepGradients:
        attention, energies = self.attention_at[step], self.energies_at[step]
        shape = (len(attention), 1, self.values.size(-1))
        grad_context = attention.new_zeros(shape) if grad_context is None else grad_context.reshape(shape)
        total_grad_attention = torch.bmm(grad_context, self.values_transposed)
        if grad_attention is not None:
            total_grad_attention += grad_attention.reshape_as(attention)
        grad_scores = aten._softmax_backward_data(total_grad_attention, attention, -1, attention.dtype)
        # These gradients lack the factor `score_weight`, which is applied after the sums over positions and steps.
        grad_preactivations = aten.sigmoid_backward(grad_scores.mT, energies)
        self.grad_keys += grad_preactivations
        grad_query = grad_preactivations.sum(1).view(self.batch_size, -1)
        saved_tensors = grad_query, attention, grad_context, torch.bmm(grad_scores, energies)
        return (compute_affine(None, grad_query, self.scaled_query_weight),), saved_tensors

    def compute_weight_gradients(self, inputs: list[tuple[Any, ...]], *saved_tensors: Tensor) -> tuple[Tensor, ...]:
        grad_query, attention, grad_context, grad_score_weight = saved_tensors
        grad_values = torch.bmm(attention.squeeze(2).permute(1, 2, 0), grad_context.squeeze(2).transpose(0, 1))
        return (
            _sum_weight_gradient(grad_query, inputs[0]) * self.score_weight.repeat(self.head_count)[:, None],
            (self.grad_keys * self.score_weight).unflatten(0, (self.batch_size, -1)),
            grad_score_weight.sum((0, 1, 2)),
            grad_values.unflatten(0, (self.batch_size, -1)),
        )


class LSTMKernel(StepKernel):
    """Maps an input, the state h, the memory c and an optional extra gate input to the next h and c."""

    def __init__(
        self, step_count: int, inputs: tuple[Any, ...], input_weight: Tensor, bias: Tensor, state_weight: Tensor
    ) -> None:
        _, state, _, extra_gates = inputs
        row_count, hidden_size = state.shape
        self.input_weight, self.state_weight, self.bias = input_weight, state_weight, bias
        self.input_weight_transposed, self.state_weight_transposed = input_weight.T, state_weight.T
        self.has_extra_gates = extra_gates is not None
        self.gates = bias.new_empty(step_count, row_count, 4 * hidden_size)
        self.gates_at = self.gates.unbind()
        self.sigmoid_gates_at = self.gates[..., : 3 * hidden_size].unbind()
        self.input_gate_at, self.forget_gate_at, self.output_gate_at, self.candidate_at = (
            gate.unbind() for gate in self.gates.chunk(4, 2)
        )
        # The previous c times the forget gate, and the tanh of the new c.
        self.intermediates = bias.new_empty(2, step_count, row_count, hidden_size)
        self.retained_memory_at, self.memory_tanh_at = (values.unbind() for values in self.intermediates)

    def forward(self, step: int, *inputs: Any) -> tuple[Tensor, ...]:
        layer_input, state, memory, extra_gates = inputs
        gates = compute_affine(self.bias, layer_input, self.input_weight_transposed, out=self.gates_at[step])
        compute_affine(gates, state, self.state_weight_transposed, out=gates)
        if extra_gates is not None:
            gates += extra_gates
        self.sigmoid_gates_at[step].sigmoid_()
        retained_memory = torch.mul(self.forget_gate_at[step], memory, out=self.retained_memory_at[step])
        memory = torch.addcmul(retained_memory, self.input_gate_at[step], self.candidate_at[step].tanh_())
        return self.output_gate_at[step] * torch.tanh(memory, out=self.memory_tanh_at[step]), memory

    def prepare_backward(self) -> None:
        input_gate, forget_gate, output_gate, candidate = self.gates.chunk(4, 2)
        retained_memory, memory_tanh = self.intermediates
        # The derivatives of c with respect to the four pre-activations and to the previous c.
        memory_derivatives = [
            aten.sigmoid_backward(candidate, input_gate),
            retained_memory - retained_memory * forget_gate,
            output_gate,  # A placeholder: c does not depend on the output gate, and `backward` overwrites this slot.
            aten.tanh_backward(input_gate, candidate),
            forget_gate,
        ]
        self.memory_derivatives_at = torch.stack(memory_derivatives, 1).unbind()
        # The derivatives of h with respect to the output gate's pre-activation, and with respect to c.
        self.output_gate_derivative_at = aten.sigmoid_backward(memory_tanh, output_gate).unbind()
        self.state_derivative_at = aten.tanh_backward(output_gate, memory_tanh).unbind()
        gradients = forget_gate.new_empty(*forget_gate.shape[:2], 5, forget_gate.size(2))
        self.gradients_at = gradients.transpose(1, 2).unbind()
        self.grad_gates_at = gradients[:, :, :4].flatten(2).unbind()
        self.grad_output_gate_at = gradients[:, :, 2].unbind()
        self.grad_previous_memory_at = gradients[:, :, 4].unbind()

    def backward(self, step: int, grad_state: Tensor | None, grad_memory: Tensor | None) -> StepGradients:
        state_derivative, grad_gates = self.state_derivative_at[step], self.grad_gates_at[step]
        if grad_state is None:
            grad_state = torch.zeros_like(state_derivative)
        if grad_memory is None:
            grad_memory = grad_state * state_derivative
        else:
            grad_memory = torch.addcmul(grad_memory, grad_state, state_derivative)
        torch.mul(self.memory_derivatives_at[step], grad_memory, out=self.gradients_at[step])
        torch.mul(self.output_gate_derivative_at[step], grad_state, out=self.grad_output_gate_at[step])
        grad_inputs = (
            compute_affine(None, grad_gates, self.input_weight),
            compute_affine(None, grad_gates, self.state_weight),
            self.grad_previous_memory_at[step],
            grad_gates if self.has_extra_gates else None,
        )
        return grad_inputs, (grad_gates,)

    def compute_weight_gradients(self, inputs: list[tuple[Any, ...]], *saved_tensors: Tensor) -> tuple[Tensor, ...]:
        (grad_gates,) = saved_tensors
        return (
            _sum_weight_gradient(grad_gates, inputs[0]),
            grad_gates.sum((0, 1)),
            _sum_weight_gradient(grad_gates, inputs[1]),
        )


class TransitionKernel(StepKernel):
    """One step of a T-GRU from its state, or of an L-GRU from its state and projected input.

    If all tensors have an extra leading axis, it runs several cells at once. `weight` and `bias` project the state to
    the pre-activations of the gates, followed by that of the candidate. `norm_weight` and `norm_bias` belong to the
    gates' layer norm. Only the L-GRU has the linear gate and the shortcut, so their lists are empty for a T-GRU.
    """

    def __init__(
        self,
        step_count: int,
        inputs: tuple[Any, ...],
        weight: Tensor,
        bias: Tensor,
        norm_weight: Tensor,
        norm_bias: Tensor,
        dropout: nn.Module,
        norm_epsilon: float,
    ) -> None:
        state = inputs[0]
        self.weight, self.weight_transposed, self.bias = weight, weight.mT, bias
        self.norm_weight, self.norm_bias, self.norm_epsilon = norm_weight, norm_bias, norm_epsilon
        self.gate_count, self.hidden_size = norm_weight.shape[-2:]
        self.projections = state.new_empty(step_count, *state.shape[:-1], self.gate_count + 1, self.hidden_size)
        self.gates = state.new_empty(step_count, *state.shape[:-1], self.gate_count, self.hidden_size)
        # The candidate's tanh, the state minus the candidate, and the gated shortcut.
        self.intermediates = state.new_empty(self.gate_count, step_count, *state.shape)
        self.dropout_mask = dropout(state.new_ones(step_count, *state.shape))

        self.projections_at = self.projections.flatten(-2).unbind()
        self.gates_at = self.gates.unbind()
        self.dropout_mask_at = self.dropout_mask.unbind()
        self.flat_gate_projections_at = self.projections[..., :-1, :].flatten(-2).unbind()
        self.gate_projections_at = self.projections[..., :-1, :].unbind()
        self.candidate_projection_at = self.projections[..., -1, :].unbind()
        self.reset_at, self.update_at, *self.linear_gate_at = (gate.unbind() for gate in self.gates.unbind(-2))
        self.candidate_at, self.difference_at, *self.shortcut_at = (values.unbind() for values in self.intermediates)
        self.norm_outputs_at: list[tuple[Tensor, ...]] = []

    def forward(self, step: int, state: Tensor, projected_input: Tensor | None) -> tuple[Tensor, ...]:
        hidden_size = self.hidden_size
        compute_affine(self.bias, state, self.weight_transposed, out=self.projections_at[step])
        if projected_input is not None:
            input_gates, input_candidate, shortcut = projected_input.split(
                [3 * hidden_size, hidden_size, hidden_size], dim=-1
            )
            self.flat_gate_projections_at[step].add_(input_gates)
        norm_outputs = aten.native_layer_norm(
            self.gate_projections_at[step], [hidden_size], None, None, self.norm_epsilon
        )
        self.norm_outputs_at.append(norm_outputs)
        torch.addcmul(self.norm_bias, norm_outputs[0], self.norm_weight, out=self.gates_at[step]).sigmoid_()
        candidate = torch.mul(self.reset_at[step], self.candidate_projection_at[step], out=self.candidate_at[step])
        if projected_input is None:
            candidate.tanh_()
        else:
            gated_shortcut = torch.mul(self.linear_gate_at[0][step], shortcut, out=self.shortcut_at[0][step])
            candidate = candidate.add_(input_candidate).tanh_() + gated_shortcut
        difference = torch.addcmul(state, candidate, self.dropout_mask_at[step], value=-1, out=self.difference_at[step])
        return (torch.addcmul(state, self.update_at[step], difference, value=-1),)

    def _compute_state_derivatives(self) -> Tensor:
        """Return the derivatives of the next state, stacked along axis -2.

        They are with respect to each gate's pre-activation, the state's projection for the candidate, the previous
        state and, in an L-GRU, the input's projections for the candidate and the shortcut.
        """
        reset, update, *linear_gate = self.gates.unbind(-2)
        candidate, difference, *gated_shortcut = self.intermediates
        candidate_derivative = update * self.dropout_mask
        tanh_derivative = aten.tanh_backward(candidate_derivative, candidate)
        gate_derivatives = [
            aten.sigmoid_backward(tanh_derivative * self.projections[..., -1, :], reset),
            aten.sigmoid_backward(-difference, update),
        ]
        other_derivatives = [tanh_derivative * reset, 1 - update]
        if linear_gate:
            gate_derivatives.append(candidate_derivative * gated_shortcut[0] * (1 - linear_gate[0]))
            other_derivatives += [tanh_derivative, candidate_derivative * linear_gate[0]]
        return torch.stack([*gate_derivatives, *other_derivatives], -2)

    def prepare_backward(self) -> None:
        derivatives, gate_count = self._compute_state_derivatives(), self.gate_count
        self.gate_derivatives_at = derivatives[..., :gate_count, :].clone().unbind()
        derivatives[..., :gate_count, :].mul_(self.norm_weight)
        gradients = torch.empty_like(derivatives)
        self.derivatives_at = derivatives.movedim(-2, 1).unbind()
        self.gradients_at = gradients.movedim(-2, 1).unbind()
        self.grad_gates_at = gradients[..., :gate_count, :].unbind()
        self.grad_state_at = gradients[..., gate_count + 1, :].unbind()
        self.grad_projections_at = gradients[..., : gate_count + 1, :].flatten(-2).unbind()
        input_slices = [slice(gate_count), slice(gate_count + 2, None)] if self.linear_gate_at else []
        self.grad_input_parts_at = [gradients[..., part, :].flatten(-2).unbind() for part in input_slices]

    def backward(self, step: int, grad_state: Tensor) -> StepGradients:
        torch.mul(self.derivatives_at[step], grad_state, out=self.gradients_at[step])
        normalized, *moments = self.norm_outputs_at[step]
        grad_gates, gate_projections = self.grad_gates_at[step], self.gate_projections_at[step]
        output_mask = [True, False, False]  # Only the gradient of the layer norm's input.
        grad_norm_input, _, _ = aten.native_layer_norm_backward(
            grad_gates, gate_projections, [self.hidden_size], *moments, None, None, output_mask
        )
        grad_gates.copy_(grad_norm_input)
        grad_projections = self.grad_projections_at[step]
        grad_previous_state = compute_affine(self.grad_state_at[step], grad_projections, self.weight)
        grad_input = None
        if self.grad_input_parts_at:
            grad_input = torch.cat([part[step] for part in self.grad_input_parts_at], -1)
        saved_tensors = grad_projections, grad_state, self.gate_derivatives_at[step], normalized
        return (grad_previous_state, grad_input), saved_tensors

    def compute_weight_gradients(self, inputs: list[tuple[Any, ...]], *saved_tensors: Tensor) -> tuple[Tensor, ...]:
        grad_projections, grad_state, gate_derivatives, normalized = saved_tensors
        grad_gates = gate_derivatives.mul_(grad_state.unsqueeze(-2))
        return (
            _sum_weight_gradient(grad_projections, inputs[0]),
            grad_projections.sum_to_size(self.bias.shape),
            normalized.mul_(grad_gates).sum_to_size(self.norm_weight.shape),
            grad_gates.sum_to_size(self.norm_bias.shape),
        )

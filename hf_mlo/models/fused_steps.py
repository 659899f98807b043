"""Fuses each step of a layer in a recurrent training loop into few operations, whose count limits the speed on a GPU.

A `StepKernel` writes the values of each step into tensors that span the whole loop. The local derivatives of all
steps, and each weight's gradient, then take one operation each, and autograd sees one node per step. The layer's
`forward` is the reference implementation. Kernels compute in the dtype of their weights, also under autocast.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from .cpu_kernels import are_fast_paths_enabled

# The gradients of a step's inputs, and the tensors of that step that `compute_weight_gradients` needs.
StepGradients = tuple[tuple[Tensor | None, ...], tuple[Tensor, ...]]


class StepKernel:
    """The forward and backward passes of one layer over one loop.

    It is built from the number of steps, the first step's inputs and the layer's weights. It must hold no reference
    to an input or output, which would keep the autograd graph alive.
    """

    def __init__(self, step_count: int, inputs: tuple[Any, ...], *weights: Any) -> None:
        raise NotImplementedError

    def forward(self, step: int, *inputs: Any) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def prepare_backward(self) -> None:
        """Compute what all steps of a backward pass need. It is called at the start of each such pass."""

    def backward(self, step: int, *grad_outputs: Any) -> StepGradients:
        """Backpropagate through `step`. The gradient of an unused output is None."""
        raise NotImplementedError

    def compute_weight_gradients(self, inputs: list[tuple[Any, ...]], *saved_tensors: Tensor) -> tuple[Tensor, ...]:
        """Return the gradients of the weights, in the constructor's order. Those of trailing constants are omitted.

        Args:
            inputs: For each input of `forward`, its values at all steps.
            saved_tensors: The tensors that `backward` returned for this purpose, each stacked over the steps.
        """
        raise NotImplementedError


class _KernelState:
    """A kernel and the progress of its forward and backward passes."""

    def __init__(self, kernel: StepKernel) -> None:
        self.kernel = kernel
        self.next_step = 0
        # The inputs and saved tensors of each step that the current backward pass has visited.
        self.visited_steps: dict[int, tuple[tuple[Any, ...], tuple[Tensor, ...]]] = {}


class _FusedLoop(NamedTuple):
    step_count: int
    kernels: dict[nn.Module, tuple[_KernelState, Tensor]]  # By layer. The tensor is the output of `_KernelWeights`.


_current_loop: ContextVar[_FusedLoop | None] = ContextVar("current_loop", default=None)


@contextmanager
def fuse_steps(step_count: int) -> Iterator[None]:
    """Let layers use their kernels in this block, in which each layer must be called `step_count` times."""
    is_enabled = step_count > 1 and torch.is_grad_enabled() and are_fast_paths_enabled()
    token = _current_loop.set(_FusedLoop(step_count, {}) if is_enabled else None)
    try:
        yield
    finally:
        _current_loop.reset(token)


def disable_autocast(tensor: Tensor) -> AbstractContextManager[Any]:
    """Return a context manager that turns autocast off for the device of `tensor`."""
    device_type = tensor.device.type
    is_enabled = torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type)
    return torch.autocast(device_type, enabled=False) if is_enabled else nullcontext()


def is_unmodified(layer: nn.Module) -> bool:
    """Return False if `layer` has an adapter, a subclass or a hook, so that its weights do not determine its output."""
    known_packages = (__name__.rpartition(".")[0], "torch.nn.modules")
    return all(
        type(module).__module__.rpartition(".")[0] in known_packages
        and not (module._forward_hooks or module._forward_pre_hooks)
        for module in layer.modules()
    )


def can_fuse(layer: nn.Module) -> bool:
    """Return True if `run_fused_step` may replace the `forward` of `layer` now."""
    loop = _current_loop.get()
    return loop is not None and torch.is_grad_enabled() and (layer in loop.kernels or is_unmodified(layer))


def run_fused_step(
    layer: nn.Module, kernel_class: type[StepKernel], get_weights: Callable[[], tuple[Any, ...]], *inputs: Any
) -> Any:
    """Return the outputs of the next step of `layer`.

    `get_weights` is called at the first step only. It returns the kernel's weights, which may end with constants that
    are not tensors.
    """
    loop = _current_loop.get() or _FusedLoop(0, {})
    with disable_autocast(inputs[0]):
        dtype = next(layer.parameters()).dtype
        inputs = tuple(value if value is None or value.dtype == dtype else value.to(dtype) for value in inputs)
        if layer not in loop.kernels:
            weights = [value.to(dtype) if isinstance(value, Tensor) else value for value in get_weights()]
            with torch.no_grad():
                detached_weights = (value.detach() if isinstance(value, Tensor) else value for value in weights)
                state = _KernelState(kernel_class(loop.step_count, inputs, *detached_weights))
            loop.kernels[layer] = state, _KernelWeights.apply(state, *weights)
        return _KernelStep.apply(*loop.kernels[layer], *inputs)


def stack_steps(steps: Sequence[Tensor], dim: int) -> Tensor:
    """Like `torch.stack`, but the backward pass takes one operation in all, not one per step."""
    if torch.is_grad_enabled() and are_fast_paths_enabled():
        return _Stack.apply(dim, *steps)
    return torch.stack(list(steps), dim)


class _Stack(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dim: int, *steps: Tensor) -> Tensor:
        ctx.dim = dim
        return torch.stack(steps, dim)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, *gradient.unbind(ctx.dim)


class _KernelWeights(torch.autograd.Function):
    """Returns an empty tensor that every step depends on, so that its backward pass runs after those of all steps."""

    @staticmethod
    def forward(ctx: Any, state: _KernelState, *weights: Any) -> Tensor:
        ctx.state = state
        return weights[0].new_empty(0)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        state = ctx.state
        inputs_by_step, saved_tensors_by_step = zip(*state.visited_steps.values(), strict=True)
        state.visited_steps.clear()
        inputs = list(zip(*inputs_by_step, strict=True))
        saved_tensors = map(torch.stack, zip(*saved_tensors_by_step, strict=True))
        gradients = state.kernel.compute_weight_gradients(inputs, *saved_tensors)
        constant_count = len(ctx.needs_input_grad) - 1 - len(gradients)
        return None, *gradients, *[None] * constant_count


class _KernelStep(torch.autograd.Function):
    """One step of a kernel. `dependency` is the output of `_KernelWeights`."""

    @staticmethod
    def forward(ctx: Any, state: _KernelState, dependency: Tensor, *inputs: Any) -> tuple[Tensor, ...]:
        ctx.save_for_backward(*inputs)
        ctx.set_materialize_grads(False)
        ctx.state, ctx.step = state, state.next_step
        state.next_step += 1
        return state.kernel.forward(ctx.step, *inputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grad_outputs: Tensor | None) -> tuple[Tensor | None, ...]:
        state = ctx.state
        is_new_pass = not state.visited_steps or ctx.step in state.visited_steps
        if is_new_pass:
            state.visited_steps.clear()
            state.kernel.prepare_backward()
        grad_inputs, saved_tensors = state.kernel.backward(ctx.step, *grad_outputs)
        # With frozen weights `_KernelWeights.backward` never runs, so stored inputs would keep the graph alive.
        inputs = ctx.saved_tensors if ctx.needs_input_grad[1] else ()
        state.visited_steps[ctx.step] = inputs, saved_tensors
        return None, None, *grad_inputs

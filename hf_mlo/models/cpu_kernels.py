"""Fast paths for eager float32 on a CPU. Each gives the same result as the PyTorch operation that it replaces.

- Large matrix products use oneDNN on non-Intel x86 processors, where PyTorch's default, MKL, is slow. oneDNN copies a
  weight into its own memory layout at each call; within `cache_weight_layouts()` that is done once.
- Within `defer_weight_gradients()`, a weight's gradient is one matrix product over all steps of a loop. Autograd
  would compute and accumulate one product per step.
- Additive attention uses a sigmoid, which takes under a third of the time of tanh.
- Top-k searches only the blocks of the vocabulary with the largest maxima, since `torch.topk` is not vectorized.
- Dropout splits each 64-bit random number into four 16-bit samples. PyTorch draws one number per element.
"""

import itertools
import math
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

_fast_paths_enabled = True


def are_fast_paths_enabled() -> bool:
    return _fast_paths_enabled and not torch.compiler.is_compiling()


def can_use_cpu_kernels(tensor: Tensor) -> bool:
    """Return True for eager float32 on a CPU, the only case in which the fast paths were measured to help."""
    is_float32 = tensor.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return are_fast_paths_enabled() and tensor.is_cpu and is_float32


@contextmanager
def disable_fast_paths() -> Iterator[None]:
    """Use the reference implementations in this block, to test the fast paths or to count operations."""
    global _fast_paths_enabled
    previous, _fast_paths_enabled = _fast_paths_enabled, False
    try:
        yield
    finally:
        _fast_paths_enabled = previous


_HAS_ONEDNN = (
    platform.machine().lower() in {"x86_64", "amd64"}
    and torch.backends.mkldnn.is_available()
    and all(hasattr(torch.ops.mkldnn, name) for name in ("_linear_pointwise", "_reorder_linear_weight"))
)
_HAS_WIDE_VECTORS = torch.backends.cpu.get_cpu_capability() == "AVX512"
# `get_capabilities` is new in torch 2.11, and a saved model may be loaded with an older version.
_IS_INTEL = "Intel" in getattr(torch.cpu, "get_capabilities", dict[str, str])().get("cpu_name", "")
# Below this many multiplications, oneDNN's overhead exceeds its savings, which are smaller without AVX-512.
_ONEDNN_MINIMUM = math.inf if _IS_INTEL else 2**21 if _HAS_WIDE_VECTORS else 2**23
_TILE = 4096  # The side length of the tiles in `accumulate_product`.

# Maps each weight to its copy in oneDNN's layout, or to None if it has been used only once.
_weight_layouts: ContextVar[dict[Tensor, Tensor | None] | None] = ContextVar("weight_layouts", default=None)


@contextmanager
def cache_weight_layouts() -> Iterator[None]:
    """Reuse oneDNN's copy of each weight within this block, in which no parameter may change."""
    outer_layouts = _weight_layouts.get()
    token = _weight_layouts.set({} if outer_layouts is None else outer_layouts)
    try:
        yield
    finally:
        _weight_layouts.reset(token)


def multiply_by_transpose(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `left @ right.T + bias`."""
    if _HAS_ONEDNN and left.size(0) * right.numel() >= _ONEDNN_MINIMUM:
        return torch.ops.mkldnn._linear_pointwise(left, _get_onednn_weight(right, left.size(0)), bias, "none", [], "")
    return F.linear(left, right, bias)


def compute_weight_gradient(left: Tensor, right: Tensor) -> Tensor:
    """Return `left.T @ right`, the weight gradient of a linear layer with output gradient `left` and input `right`."""
    # oneDNN first copies a transposed left operand, which pays off only with AVX-512.
    if not _HAS_WIDE_VECTORS or left.numel() * right.size(1) < _ONEDNN_MINIMUM:
        return left.T @ right
    if left.size(1) > 4 * right.size(1) and left.size(0) > 2 * right.size(1):
        return multiply_by_transpose(right.T, left.T).T.contiguous()
    return multiply_by_transpose(left.T, right.T)


def accumulate_product(total: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """Compute `total += left @ right` without a temporary of that size, unless the operands have a lower precision."""
    if left.dtype != total.dtype:
        return total.add_(left @ right)
    if not _should_use_avx512_product(left, right):
        return total.addmm_(left, right)
    # oneDNN copies its operands and allocates its result, so tiles limit the extra memory.
    tiles_by_axis = [
        [slice(start, start + _TILE) for start in range(0, size, _TILE)] for size in (*left.shape, right.size(1))
    ]
    for rows, inner, columns in itertools.product(*tiles_by_axis):
        total[rows, columns] += multiply_by_transpose(left[rows, inner], right[inner, columns].T)
    return total


def compute_affine(addend: Tensor | None, left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    """Return `addend + left @ right`, for matrices or batches of matrices, in one operation."""
    if _should_use_avx512_product(left, right):
        if left.dim() == 2:
            result = multiply_by_transpose(left, right.T)
        else:
            pairs = zip(left, right, strict=True)
            result = torch.stack([multiply_by_transpose(first, second.T) for first, second in pairs])
        return torch.add(result, 0 if addend is None else addend, out=out)
    if addend is None:
        return torch.matmul(left, right, out=out)
    return (torch.addmm if left.dim() == 2 else torch.baddbmm)(addend, left, right, out=out)


def _should_use_avx512_product(left: Tensor, right: Tensor) -> bool:
    """Return True if oneDNN is faster for `left @ right` despite copying the operands, which requires AVX-512."""
    return (
        _HAS_WIDE_VECTORS
        and _HAS_ONEDNN
        and left.numel() * right.size(-1) >= 4 * _ONEDNN_MINIMUM
        and can_use_cpu_kernels(left)
    )


def _get_onednn_weight(weight: Tensor, row_count: int) -> Tensor:
    """Return `weight` in a layout that is fast in oneDNN. `cache_weight_layouts` reorders it at its second use."""
    layouts = _weight_layouts.get()
    if layouts is not None and isinstance(weight, nn.Parameter):
        if weight in layouts:
            if (layout := layouts[weight]) is None:
                layout = layouts[weight] = torch.ops.mkldnn._reorder_linear_weight(weight, row_count)
            return layout
        layouts[weight] = None
    # oneDNN has fast kernels only for dense operands, transposed or not.
    return weight if weight.T.is_contiguous() else weight.contiguous()


_Tape = list[tuple[Tensor, Tensor]]  # A layer's input and output gradient at each step.
_loop_tapes: ContextVar[dict[int, tuple[Tensor, _Tape]] | None] = ContextVar("loop_tapes", default=None)


@contextmanager
def defer_weight_gradients() -> Iterator[None]:
    """For a loop in this block, compute each weight gradient once, after the backward pass has visited every step."""
    token = _loop_tapes.set({})
    try:
        with cache_weight_layouts():
            yield
    finally:
        _loop_tapes.reset(token)


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """A faster `torch.nn.functional.linear`."""
    if not (can_use_cpu_kernels(inputs) and can_use_cpu_kernels(weight)):
        return F.linear(inputs, weight, bias)
    rows = inputs
    if inputs.dim() != 2:
        rows = inputs.flatten(0, -2) if inputs.dim() > 2 else inputs[None]
    if not torch.is_grad_enabled():
        outputs = multiply_by_transpose(rows, weight, bias)
    elif weight.requires_grad and _loop_tapes.get() is not None:
        outputs = _run_taped_step(rows, weight, bias)
    else:
        outputs = _Linear.apply(rows, weight, bias)
    return outputs if inputs.dim() == 2 else outputs.view(*inputs.shape[:-1], weight.size(0))


class Linear(nn.Linear):
    """`nn.Linear` with the CPU fast paths."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class Embedding(nn.Embedding):
    """`nn.Embedding` with the CPU fast paths.

    It ignores `padding_idx`: masks exclude padding from every result, so the padding row gets no gradient anyway.
    """

    def forward(self, input: Tensor) -> Tensor:
        needs_gradient = self.weight.requires_grad and torch.is_grad_enabled()
        if needs_gradient and can_use_cpu_kernels(self.weight) and _loop_tapes.get() is not None:
            return _run_taped_step(input.flatten(), self.weight, None).unflatten(0, input.shape)
        return F.embedding(input, self.weight)


def _run_taped_step(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Within `defer_weight_gradients`, project `(rows, input)` floats or look up the embeddings of `(rows,)` IDs."""
    tapes = _loop_tapes.get()
    assert tapes is not None
    if id(weight) not in tapes:
        tape: _Tape = []
        tapes[id(weight)] = _WeightGradient.apply(weight, bias, tape), tape
    return _TapedStep.apply(inputs, *tapes[id(weight)], (weight, bias))


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return multiply_by_transpose(inputs, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        gradient = gradient.contiguous()
        return (
            multiply_by_transpose(gradient, weight.T) if ctx.needs_input_grad[0] else None,
            compute_weight_gradient(gradient, inputs) if ctx.needs_input_grad[1] else None,
            gradient.sum(0) if ctx.needs_input_grad[2] else None,
        )


class _WeightGradient(torch.autograd.Function):
    """Returns an empty tensor that every step depends on, so that its backward pass runs after those of all steps."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, bias: Tensor | None, tape: _Tape) -> Tensor:
        ctx.save_for_backward(weight)
        ctx.tape = tape
        return weight.new_empty(0)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        inputs, gradient = (torch.cat(steps) for steps in zip(*ctx.tape, strict=True))
        ctx.tape.clear()
        if inputs.is_floating_point():
            return compute_weight_gradient(gradient, inputs), gradient.sum(0) if ctx.needs_input_grad[1] else None, None
        return torch.zeros_like(*ctx.saved_tensors).index_add_(0, inputs, gradient), None, None


class _TapedStep(torch.autograd.Function):
    """One step of a layer. Its backward pass records on `tape` what `_WeightGradient` needs."""

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, dependency: Tensor, tape: _Tape, layer: tuple[Tensor, Tensor | None]
    ) -> Tensor:
        # `layer` holds the weight and the bias in a tuple, which hides them from autograd.
        ctx.save_for_backward(inputs)
        ctx.tape, ctx.weight = tape, layer[0]
        return multiply_by_transpose(inputs, *layer) if inputs.is_floating_point() else F.embedding(inputs, layer[0])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        ctx.tape.append((ctx.saved_tensors[0], gradient))
        return multiply_by_transpose(gradient, ctx.weight.T) if ctx.needs_input_grad[0] else None, None, None, None


def compute_additive_scores(score: nn.Module, queries: Tensor, keys: Tensor) -> Tensor:
    """Return `score(tanh(queries + keys))` for a linear `score`, up to a constant offset, which a softmax ignores."""
    if not can_use_cpu_kernels(queries):
        return score((queries + keys).tanh_())
    # tanh(x) = 2 sigmoid(2 x) - 1
    return 2 * score(torch.add(2 * queries, keys, alpha=2).sigmoid_())


_TOP_K_BLOCK_SIZE = 64


def find_top_k(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return `values.topk(count)`.

    The largest values are in the `count` blocks with the largest maxima, or after the last complete block.
    """
    size = values.size(-1)
    if not can_use_cpu_kernels(values) or size < 4 * count * _TOP_K_BLOCK_SIZE:
        return values.topk(count)
    top_blocks = values.unfold(-1, _TOP_K_BLOCK_SIZE, _TOP_K_BLOCK_SIZE).amax(-1).topk(count).indices
    remainder = torch.arange(size - size % _TOP_K_BLOCK_SIZE, size).expand(*values.shape[:-1], -1)
    block_indices = (top_blocks[..., None] * _TOP_K_BLOCK_SIZE + torch.arange(_TOP_K_BLOCK_SIZE)).flatten(-2)
    candidate_indices = torch.cat([block_indices, remainder], dim=-1)
    top_values, top_indices = values.gather(-1, candidate_indices).topk(count)
    return top_values, candidate_indices.gather(-1, top_indices)


_INT16_VALUE_COUNT = 2**16


class Dropout(nn.Dropout):
    """`nn.Dropout`, whose fast path rounds `p` to a multiple of 2**-16."""

    def forward(self, input: Tensor) -> Tensor:
        drop_threshold = round(self.p * _INT16_VALUE_COUNT)
        if not (self.training and 0 < drop_threshold < _INT16_VALUE_COUNT and can_use_cpu_kernels(input)):
            return super().forward(input)
        random_bits = torch.empty((input.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        samples = random_bits.view(torch.int16)[: input.numel()].view(input.shape)
        keep_mask = (samples >= drop_threshold - _INT16_VALUE_COUNT // 2).to(input.dtype)
        return input * keep_mask.mul_(_INT16_VALUE_COUNT / (_INT16_VALUE_COUNT - drop_threshold))

"""Code shared by the recurrent networks: the ordering of source tokens for each direction, and the loops over time."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .base import DecoderState
from .cpu_kernels import defer_weight_gradients
from .fused_steps import fuse_steps, stack_steps
from .token_sampling import sample_tokens


def scan_steps(step: Callable[[Tensor, Any], Any], inputs: Sequence[Tensor], state: Any) -> list[Any]:
    """Return the state after each input, where `step(input, state)` gives the next one."""
    states = [state]
    with defer_weight_gradients(), fuse_steps(len(inputs)):
        for step_input in inputs:
            states.append(step(step_input, states[-1]))
    return states[1:]


class SequenceOrder:
    """Orders a batch for one RNN direction: time-major, with padding last, so that padding affects no real token.

    `pack_padded_sequence` would do the same, but it needs the lengths on the host, which synchronizes with the GPU.
    """

    def __init__(self, mask: Tensor, reverse: bool) -> None:
        """`mask` is `(batch, source_len)`, True at real tokens."""
        self.batch_size, self.length = mask.shape
        positions = torch.arange(self.length, device=mask.device)
        sort_keys = torch.where(mask, -positions if reverse else positions, self.length + positions)
        offsets = torch.arange(self.batch_size, device=mask.device)[:, None] * self.length
        self._arrange_indices = (sort_keys.argsort(dim=1) + offsets).T.flatten()
        self._restore_indices = self._arrange_indices.argsort()

    def arrange(self, states: Tensor) -> Tensor:
        """Reorder `(batch, source_len, hidden)` states to `(source_len, batch, hidden)` in this direction's order."""
        return states.flatten(0, 1).index_select(0, self._arrange_indices).view(self.length, self.batch_size, -1)

    def restore(self, states: Tensor) -> Tensor:
        """Invert `arrange`."""
        return states.flatten(0, 1).index_select(0, self._restore_indices).view(self.batch_size, self.length, -1)


class DecoderStepOutput(NamedTuple):
    """The result of one decoder step."""

    rows: dict[str, Tensor]  # The next `DecoderState.rows`.
    outputs: tuple[Tensor, ...]  # Each `(rows, size)`: the inputs of `compute_readout` other than the embedding.
    attention: Tensor  # `(rows, heads, source_len)`


class RecurrentDecoder(nn.Module):
    """A subclass implements `step`. With teacher forcing, everything else runs once for the whole target."""

    embed_tokens: nn.Embedding
    token_gates: nn.Linear
    readout: nn.Linear
    dropout: nn.Dropout

    def embed(self, ids: Tensor, position: int) -> Tensor:
        """Map `(rows, target_len)` IDs that start at `position` to `(rows, target_len, embed)` embeddings."""
        return self.dropout(self.embed_tokens(ids))

    def project(self, embedded: Tensor) -> Tensor:
        """Compute the part of a step that depends only on its `(..., embed)` input."""
        return self.token_gates(embedded)

    def step(self, projected: Tensor, rows: dict[str, Tensor], source: dict[str, Tensor]) -> DecoderStepOutput:
        raise NotImplementedError

    def compute_readout(self, embedded: Tensor, *outputs: Tensor) -> Tensor:
        """Compute the output layer's input from `(..., embed)` inputs and the `(..., size)` outputs of their steps."""
        return self.dropout(self.readout(torch.cat([embedded, *outputs], dim=-1)).tanh())

    # Compiling would unroll the loop again for each target length.
    @torch.compiler.disable
    def forward(
        self, ids: Tensor, state: DecoderState, sampling_mask: Tensor | None = None, lm_head: nn.Module | None = None
    ) -> tuple[Tensor, DecoderState, tuple[Tensor]]:
        if sampling_mask is None or lm_head is None:
            embedded = self.embed(ids, state.length)
            inputs = self.project(embedded).unbind(1)
            steps = scan_steps(
                lambda projected, previous: self.step(projected, previous.rows, state.source), inputs, state
            )
        else:
            embedded, steps = self._run_steps_with_sampling(ids, state, sampling_mask, lm_head)
        outputs = zip(*(step.outputs for step in steps), strict=True)
        features = self.compute_readout(embedded, *(stack_steps(step_outputs, dim=1) for step_outputs in outputs))
        attention = torch.stack([step.attention for step in steps], dim=2)
        return features, DecoderState(state.source, steps[-1].rows, state.length + len(steps)), (attention,)

    def _run_steps_with_sampling(
        self, ids: Tensor, state: DecoderState, sampling_mask: Tensor, lm_head: nn.Module
    ) -> tuple[Tensor, list[DecoderStepOutput]]:
        """Run the steps, with a sampled input where `sampling_mask` is True. Return the embeddings and the steps."""
        embedded: list[Tensor] = []
        steps: list[DecoderStepOutput] = []
        with defer_weight_gradients(), fuse_steps(ids.size(1)):
            for position, (tokens, is_sampled) in enumerate(zip(ids.unbind(1), sampling_mask.unbind(1), strict=True)):
                if steps:
                    tokens = self._sample_inputs(tokens, is_sampled, embedded[-1], steps[-1].outputs, lm_head)
                embedded.append(self.embed(tokens[:, None], state.length + position).squeeze(1))
                rows = steps[-1].rows if steps else state.rows
                steps.append(self.step(self.project(embedded[-1]), rows, state.source))
        return torch.stack(embedded, dim=1), steps

    @torch.no_grad()
    def _sample_inputs(
        self, tokens: Tensor, is_sampled: Tensor, embedded: Tensor, outputs: tuple[Tensor, ...], lm_head: nn.Module
    ) -> Tensor:
        """Replace `tokens` where `is_sampled` is True by samples from the previous step's output distribution."""
        # Selecting only the sampled rows saves work on a CPU, but on a GPU it would synchronize with the host.
        rows = is_sampled.nonzero().squeeze(1) if tokens.is_cpu else torch.arange(len(tokens), device=tokens.device)
        features = self.compute_readout(*(tensor[rows] for tensor in (embedded, *outputs)))
        # Calling `forward` directly skips the layer's hooks, which are meant for the pass that computes the loss.
        samples = sample_tokens(lm_head.forward(features))
        return torch.where(is_sampled, tokens.index_copy(0, rows, samples), tokens)

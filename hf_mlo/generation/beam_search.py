"""Beam search over a `StepDecoder`. It ranks and stops as `generate()` does, and drops finished sentences."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from hf_mlo.model_wrappers.base import StepDecoder
from hf_mlo.models.cpu_kernels import cache_weight_layouts

PADDING = -100

# The scores and the token ids of the proposed continuations of each beam, both `(sentences, beams, count)`.
type Proposals = tuple[Tensor, Tensor]
# Takes `(sentences, beams, vocab)` logits, the step, the batch indices of those sentences, and `count`.
type ProposeFunction = Callable[[Tensor, int, Tensor, int], Proposals]


class Hypotheses(NamedTuple):
    """The hypotheses for each sentence of a batch, best first.

    Attributes:
        tokens: `(batch, beams, length)`, without the start token, and `PADDING` after the end.
        scores: `(batch, beams)`, the sum of the step scores divided by `length ** length_penalty`. If the search found
            fewer hypotheses than beams, the remaining scores are minus infinity.
    """

    tokens: Tensor
    scores: Tensor


@dataclass(frozen=True)
class BeamSearch:
    """Beam search, or greedy search if `num_beams` is 1.

    `num_beams`, `length_penalty` and `early_stopping` have the same meaning as in `GenerationConfig`.

    Attributes:
        propose: Selects and scores the continuations of each beam.
        end_tokens: The token ids that end a hypothesis.
    """

    propose: ProposeFunction
    num_beams: int
    end_tokens: tuple[int, ...]
    length_penalty: float = 1.0
    early_stopping: bool | str = False

    @torch.no_grad()
    @cache_weight_layouts()
    def __call__(
        self,
        model: StepDecoder,
        input_ids: Tensor,
        attention_mask: Tensor | None,
        start_tokens: Tensor,
        max_lengths: Tensor,
    ) -> Hypotheses:
        """Search from the `(batch,)` `start_tokens`, adding at most `(batch,)` `max_lengths` tokens to each."""
        batch_size, device, max_length = len(start_tokens), start_tokens.device, int(max_lengths.max())
        finished = Hypotheses(
            torch.full((batch_size, self.num_beams, max_length), PADDING, device=device),
            torch.full((batch_size, self.num_beams), -torch.inf, device=device),
        )
        end_tokens = torch.tensor(self.end_tokens, dtype=torch.long, device=device)
        state = model.start_decoding(input_ids, attention_mask)
        sentences = torch.arange(batch_size, device=device)  # The batch indices of the unfinished sentences.
        beams = Hypotheses(start_tokens[:, None, None], torch.zeros(batch_size, 1, device=device))

        for step in range(max_length):
            logits, state = model.decode_step(beams.tokens[..., -1].flatten(), state)
            candidates, parent_rows = self._extend_beams(beams, logits, step, sentences)
            is_at_limit = max_lengths[sentences] <= step + 1
            has_ended = torch.isin(candidates.tokens[..., -1], end_tokens) | is_at_limit[:, None]
            self._collect_finished(finished, sentences, candidates, has_ended)

            scores, best_indices = _select_best(candidates.scores.masked_fill(has_ended, -torch.inf), self.num_beams)
            beams = Hypotheses(_gather_beams(candidates.tokens, best_indices), scores)
            rows = parent_rows.gather(1, best_indices)
            can_improve = self._can_improve(scores[:, 0], finished.scores[sentences, -1], step + 1, max_length)
            unfinished = (can_improve & ~is_at_limit).nonzero().squeeze(1)
            if len(unfinished) == 0:
                break
            if len(unfinished) < len(sentences):
                sentences, beams = sentences[unfinished], Hypotheses(beams.tokens[unfinished], scores[unfinished])
                state = state.select(rows[unfinished].flatten(), unfinished)
            elif self.num_beams > 1:
                state = state.select(rows.flatten())
        return Hypotheses(finished.tokens[..., : step + 1], finished.scores)

    def _extend_beams(
        self, beams: Hypotheses, logits: Tensor, step: int, sentences: Tensor
    ) -> tuple[Hypotheses, Tensor]:
        """Return the best continuations of each sentence, and for each the state row of the beam that it extends."""
        beam_count = beams.scores.size(1)
        # With this many candidates, `num_beams` remain even if every beam proposes every end token.
        count = self.num_beams * (1 + len(self.end_tokens)) if self.num_beams > 1 else 1
        logits = logits.float().view(len(sentences), beam_count, -1)
        scores, tokens = self.propose(logits, step, sentences, min(count, logits.size(-1)))
        best_scores, best_indices = _select_best((scores + beams.scores[..., None]).flatten(1), count)
        parent_beams = best_indices // tokens.size(-1)
        next_tokens = tokens.flatten(1).gather(1, best_indices)
        extended_tokens = torch.cat([_gather_beams(beams.tokens, parent_beams), next_tokens[..., None]], dim=-1)
        row_offsets = torch.arange(len(sentences), device=sentences.device)[:, None] * beam_count
        return Hypotheses(extended_tokens, best_scores), row_offsets + parent_beams

    def _collect_finished(
        self, finished: Hypotheses, sentences: Tensor, candidates: Hypotheses, has_ended: Tensor
    ) -> None:
        """Merge into `finished`, in place, the candidates that have ended and rank among the first `num_beams`."""
        has_ended = has_ended[:, : self.num_beams]
        if not has_ended.any():
            return
        tokens = candidates.tokens[:, : self.num_beams, 1:]
        length = tokens.size(-1)
        scores = candidates.scores[:, : self.num_beams] / length**self.length_penalty
        merged_scores = torch.cat([finished.scores[sentences], scores.masked_fill(~has_ended, -torch.inf)], dim=1)
        merged_tokens = torch.cat([finished.tokens[sentences, :, :length], tokens], dim=1)
        finished.scores[sentences], best_indices = _select_best(merged_scores, self.num_beams)
        finished.tokens[sentences, :, :length] = _gather_beams(merged_tokens, best_indices)

    def _can_improve(self, best_running: Tensor, worst_finished: Tensor, length: int, max_length: int) -> Tensor:
        """Return, for each sentence, whether a running beam can still replace one of its finished hypotheses."""
        if self.early_stopping is True or self.num_beams == 1:
            return worst_finished == -torch.inf
        if self.early_stopping == "never" and self.length_penalty > 0:
            length = max_length
        return best_running / length**self.length_penalty > worst_finished


def force_tokens(log_probs: Tensor, tokens: Tensor) -> Tensor:
    """Give all the probability to one token for each sentence.

    Args:
        log_probs: `(sentences, beams, vocab)`.
        tokens: `(sentences,)`. A negative id leaves the sentence's `log_probs` unchanged.
    """
    forced_log_probs = F.one_hot(tokens.clamp(min=0), log_probs.size(-1)).log()
    return torch.where((tokens >= 0)[:, None, None], forced_log_probs[:, None], log_probs)


def _select_best(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the `count` highest scores of each row, or all if it has fewer, and their indices."""
    return scores.topk(min(count, scores.size(1)), dim=1)


def _gather_beams(tokens: Tensor, beam_indices: Tensor) -> Tensor:
    """Select `(sentences, count)` beams from `(sentences, beams, length)` tokens."""
    return tokens.gather(1, beam_indices[..., None].expand(-1, -1, tokens.size(-1)))

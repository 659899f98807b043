"""The `risk` form of the sentence term: minimum risk training over the candidates of a beam search."""

import torch
from torch import Tensor

from hf_mlo.losses.functional.sentence import compute_output_bleu


@torch.compiler.disable
def compute_candidates_bleu(candidates: Tensor, log_probs: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """Return the candidates' mean smoothed sentence BLEU, weighted by a softmax of their log-probabilities per token.

    Args:
        candidates: `(batch * beams, output_len)`, grouped by sentence, negative at padding. A row may be all padding.
        log_probs: `(batch * beams, output_len)`, the log-probability of each token; 0 at padding.
        labels: `(batch, target_len)`, negative at padding.

    Returns:
        `(batch,)` scores in [0, 1].
    """
    num_beams = len(candidates) // len(labels)
    bleu = compute_output_bleu(candidates, torch.ones_like(log_probs), labels.repeat_interleave(num_beams, dim=0))
    lengths = (candidates >= 0).sum(dim=1)
    scores = log_probs.sum(dim=1) / lengths.clamp(min=1) / temperature
    # Minus infinity would make the softmax NaN for a sentence with no candidate.
    scores = scores.masked_fill(lengths == 0, torch.finfo(scores.dtype).min)
    return (scores.view(-1, num_beams).softmax(dim=1) * bleu.view(-1, num_beams)).sum(dim=1)

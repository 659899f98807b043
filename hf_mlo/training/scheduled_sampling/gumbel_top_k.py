"""Samples the top k of log-probabilities plus Gumbel noise, without drawing noise for the whole vocabulary."""

import torch
from torch import Tensor

from hf_mlo.models.token_sampling import draw_tokens


def sample_gumbel_top_k(probs: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return scores and tokens with the distribution of `(probs.log() + gumbel_noise).topk(count)`.

    A token's noisy score is `-log(t)`, where `t` is its arrival time in a Poisson process with rate `p`. The next
    arrival is a categorical sample from the remaining tokens, after an exponential delay at the sum of their rates.

    Args:
        probs: `(..., vocab)` weights, which need not be normalized. Modified in place.
    """
    scores, tokens = [], []
    arrival_time = torch.zeros_like(probs[..., :1])
    for _ in range(count):
        token, total_rate = draw_tokens(probs)
        unit_delay = torch.empty_like(total_rate).exponential_().clamp_(min=torch.finfo(total_rate.dtype).tiny)
        arrival_time = arrival_time + unit_delay / total_rate
        probs.scatter_(-1, token, 0)
        scores.append(-arrival_time.log())
        tokens.append(token)
    return torch.cat(scores, dim=-1), torch.cat(tokens, dim=-1)

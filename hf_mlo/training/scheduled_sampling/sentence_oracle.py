"""OR-NMT's sentence-level oracle (Zhang et al. 2019)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from hf_mlo.generation.beam_search import PADDING, BeamSearch, Hypotheses
from hf_mlo.losses.functional.sentence import compute_output_bleu
from hf_mlo.model_wrappers.base import ModelWrapper
from hf_mlo.training.scheduled_sampling.gumbel_top_k import sample_gumbel_top_k


def select_oracle_sentences(
    wrapper: ModelWrapper, batch: dict[str, Tensor], marker_ids: Tensor, num_beams: int
) -> Tensor:
    """Return each sentence's candidate with the best BLEU, as `(batch, target_len)` ids aligned with the labels."""
    tokens, scores = generate_oracle_candidates(wrapper, batch, marker_ids, num_beams)
    references = batch["labels"].repeat_interleave(num_beams, dim=0)
    outputs = tokens.flatten(0, 1).masked_fill(references < 0, PADDING)
    bleu = compute_output_bleu(outputs, torch.ones_like(outputs, dtype=torch.float32), references).view_as(scores)
    # Candidates are sorted by beam score and `argmax` returns the first maximum, so the beam score breaks ties.
    best_indices = bleu.masked_fill(scores == -torch.inf, -1).argmax(dim=1)
    return tokens[torch.arange(len(best_indices), device=best_indices.device), best_indices]


def generate_oracle_candidates(
    wrapper: ModelWrapper, batch: dict[str, Tensor], marker_ids: Tensor, num_beams: int
) -> Hypotheses:
    """Run a beam search with Gumbel noise and without dropout, forced to the length of each reference.

    Args:
        batch: `input_ids`, `attention_mask`, `decoder_input_ids` and `labels`.
        marker_ids: The ids of end tokens and tags. They are forced where the reference has them, and banned elsewhere.
    """
    labels = batch["labels"]
    is_marker = torch.isin(labels, marker_ids)

    def propose_tokens(logits: Tensor, step: int, sentence_indices: Tensor, count: int) -> tuple[Tensor, Tensor]:
        scores, tokens = sample_gumbel_top_k(logits.softmax(-1).index_fill_(-1, marker_ids, 0), count)
        is_free = ~is_marker[sentence_indices, step, None, None]
        forced_scores = F.pad(scores.new_zeros(1), (0, count - 1), value=-torch.inf)  # A single proposal.
        return scores.where(is_free, forced_scores), tokens.where(is_free, labels[sentence_indices, step, None, None])

    positions = torch.arange(1, labels.size(1) + 1, device=labels.device)
    lengths = (positions * (labels >= 0)).amax(dim=1).clamp(min=1)
    start_tokens = batch["decoder_input_ids"][:, 0]
    with wrapper.evaluation_mode():
        search = BeamSearch(propose_tokens, num_beams, end_tokens=())
        tokens, scores = search(wrapper, batch["input_ids"], batch.get("attention_mask"), start_tokens, lengths)
    return Hypotheses(F.pad(tokens, (0, labels.size(1) - tokens.size(-1)), value=PADDING), scores)

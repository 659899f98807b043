"""The model's own translations of a training batch, which the `greedy` and `risk` sentence objectives score."""

from collections.abc import Mapping

import torch
from torch import Tensor

from hf_mlo.generation.beam_search import PADDING, BeamSearch, Proposals, force_tokens
from hf_mlo.model_wrappers.base import ModelWrapper


def generate_candidates(
    wrapper: ModelWrapper, batch: Mapping[str, Tensor], is_marker: Tensor, num_beams: int
) -> Tensor:
    """Search without dropout, for at most 1.5 times each reference's length plus 4 tokens.

    Args:
        batch: `input_ids`, `attention_mask`, `decoder_input_ids` and `labels`.
        is_marker: `(batch, target_len)`, True at labels that are language tags or end tokens. Each candidate is forced
            to begin with the leading tags of its reference.

    Returns:
        `(batch * num_beams, output_len)` token ids, grouped by sentence, including the end token and negative after it.
        If the search found fewer than `num_beams` candidates, the remaining rows are all negative.
    """
    labels, end_tokens = batch["labels"], wrapper.end_token_ids
    is_tag = is_marker & ~torch.isin(labels, labels.new_tensor(end_tokens))
    forced_tokens = labels.masked_fill(is_tag.cumprod(dim=1) == 0, PADDING)
    forced_step_count = int((forced_tokens >= 0).sum(dim=1).max())

    def propose_tokens(logits: Tensor, step: int, sentences: Tensor, count: int) -> Proposals:
        # With one beam only the order of the scores matters, so the logits need no normalization.
        scores = logits if num_beams == 1 else logits.log_softmax(-1)
        if step < forced_step_count:
            scores = force_tokens(scores, forced_tokens[sentences, step])
        scores, tokens = scores.max(dim=-1, keepdim=True) if count == 1 else scores.topk(count)
        return scores, tokens

    max_lengths = ((labels >= 0).sum(dim=1) * 3 // 2 + 4).clamp(min=1, max=wrapper.max_positions)
    search, start_tokens = BeamSearch(propose_tokens, num_beams, end_tokens), batch["decoder_input_ids"][:, 0]
    with wrapper.evaluation_mode():
        tokens, scores = search(wrapper, batch["input_ids"], batch.get("attention_mask"), start_tokens, max_lengths)
    return tokens.masked_fill((scores == -torch.inf)[..., None], PADDING).flatten(0, 1)

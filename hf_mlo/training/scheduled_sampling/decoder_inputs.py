"""Replaces some of the decoder's reference inputs with the tokens of an oracle. The labels never change."""

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import PreTrainedTokenizerBase

from hf_mlo.model_wrappers.base import ModelWrapper
from hf_mlo.models.token_sampling import sample_tokens
from hf_mlo.training.arguments import MLOTrainingArguments
from hf_mlo.training.scheduled_sampling.sentence_oracle import select_oracle_sentences


def apply_scheduled_sampling(
    wrapper: ModelWrapper,
    batch: dict[str, Tensor],
    marker_ids: Tensor,
    teacher_forcing_probability: float,
    args: MLOTrainingArguments,
) -> dict[str, Tensor]:
    """Return `batch` with some decoder inputs replaced by the oracle of `args.scheduled_sampling` (default: word)."""
    replacement_mask = sample_replacement_mask(batch, marker_ids, teacher_forcing_probability)
    if args.scheduled_sampling == "sentence":
        return apply_sentence_oracle(wrapper, batch, replacement_mask, marker_ids, args.oracle_num_beams)
    return apply_word_oracle(wrapper, batch, replacement_mask)


def find_marker_ids(wrapper: ModelWrapper, tokenizer: PreTrainedTokenizerBase | None) -> list[int]:
    """Return the ids of the structural tokens of a target: padding, start, end and language tags."""
    token_ids = set(getattr(tokenizer, "all_special_ids", ())) - {getattr(tokenizer, "unk_token_id", None)}
    token_ids.update(getattr(tokenizer, "lang_code_to_id", {}).values())
    token_ids.update(wrapper.special_token_ids)
    return sorted(token_id for token_id in token_ids if token_id < wrapper.head.vocab_size)


def sample_replacement_mask(batch: dict[str, Tensor], marker_ids: Tensor, teacher_forcing_probability: float) -> Tensor:
    """Return `(batch, target_len)`, True at the decoder inputs to replace: never the first, a marker or padding."""
    decoder_inputs, has_label = batch["decoder_input_ids"], batch["labels"] >= 0
    follows_label = F.pad(has_label[:, :-1], (1, 0), value=False)
    bernoulli_mask = torch.rand(decoder_inputs.shape, device=decoder_inputs.device) >= teacher_forcing_probability
    return bernoulli_mask & has_label & follows_label & ~torch.isin(decoder_inputs, marker_ids)


@torch.no_grad()
def apply_word_oracle(wrapper: ModelWrapper, batch: dict[str, Tensor], replacement_mask: Tensor) -> dict[str, Tensor]:
    """Return `batch` with samples from the model as the decoder inputs where `replacement_mask` is True (SS-NMT)."""
    if wrapper.samples_in_forward:
        return batch | {"sampling_mask": replacement_mask}
    # A parallel decoder needs a teacher-forced pass first. Its output at one position is the input at the next.
    features = wrapper.compute_features(batch).features[:, :-1][replacement_mask[:, 1:]]
    samples = [sample_tokens(wrapper.head.project(chunk)) for chunk in features.split(wrapper.head.tokens_per_chunk)]
    return batch | {
        "decoder_input_ids": batch["decoder_input_ids"].masked_scatter(replacement_mask, torch.cat(samples))
    }


def apply_sentence_oracle(
    wrapper: ModelWrapper, batch: dict[str, Tensor], replacement_mask: Tensor, marker_ids: Tensor, num_beams: int
) -> dict[str, Tensor]:
    """Return `batch` with the sentence oracle's tokens as decoder inputs where `replacement_mask` is True (OR-NMT)."""
    oracle_inputs = select_oracle_sentences(wrapper, batch, marker_ids, num_beams).roll(1, dims=1)
    decoder_inputs = torch.where(replacement_mask & (oracle_inputs >= 0), oracle_inputs, batch["decoder_input_ids"])
    return batch | {"decoder_input_ids": decoder_inputs}

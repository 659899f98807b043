"""The replacement mask, and the word-level and sentence-level oracles."""

import pytest
import torch
from torch.testing import assert_close

from hf_mlo.model_wrappers.factory import wrap_model
from hf_mlo.model_wrappers.logits.softmax import sample_gumbel_noise
from hf_mlo.training.scheduled_sampling.decoder_inputs import (
    apply_sentence_oracle,
    apply_word_oracle,
    sample_replacement_mask,
)
from hf_mlo.training.scheduled_sampling.gumbel_top_k import sample_gumbel_top_k
from hf_mlo.training.scheduled_sampling.sentence_oracle import generate_oracle_candidates, select_oracle_sentences
from tests.helpers import reference_losses
from tests.helpers.models import (
    ALL_MODELS,
    END_ID,
    PAD_ID,
    START_ID,
    VOCAB_SIZE,
    collate_pairs,
    get_source_inputs,
    make_random_batch,
    make_tiny_model,
)

MARKER_IDS = torch.tensor([PAD_ID, START_ID, END_ID])


def add_decoder_inputs(model, batch):
    return wrap_model(model).add_decoder_inputs(batch)


def test_replacement_mask_covers_half_and_excludes_start_and_padding():
    pairs = [{"input_ids": [END_ID], "labels": [5] * length + [END_ID]} for length in (400, 600)]
    torch.manual_seed(0)
    replacement_mask = sample_replacement_mask(
        add_decoder_inputs(make_tiny_model(), collate_pairs(pairs)), MARKER_IDS, 0.5
    )
    assert_close(replacement_mask.sum(1) / torch.tensor([400, 600]), torch.tensor([0.5, 0.5]), atol=0.07, rtol=0)
    assert not replacement_mask[:, 0].any()
    assert not replacement_mask[0, 401:].any()


def test_word_oracle_feeds_previous_prediction_to_parallel_decoder():
    model = make_tiny_model("bart")
    model.get_output_embeddings().register_forward_hook(lambda _, __, logits: 1e5 * logits)
    batch = add_decoder_inputs(model, make_random_batch())
    replacement_mask = sample_replacement_mask(batch, MARKER_IDS, 0.5)
    mixed = apply_word_oracle(wrap_model(model), batch, replacement_mask)
    predictions = model(**get_source_inputs(batch), decoder_input_ids=batch["decoder_input_ids"]).logits.argmax(-1)
    assert replacement_mask.any()
    assert torch.equal(
        mixed["decoder_input_ids"], predictions.roll(1, 1).where(replacement_mask, batch["decoder_input_ids"])
    )
    assert mixed["labels"] is batch["labels"]


@pytest.mark.parametrize("name", ALL_MODELS)
def test_oracle_candidates_have_reference_length(name):
    model = make_tiny_model(name).train()
    batch = add_decoder_inputs(model, make_random_batch(6))
    tokens, scores = generate_oracle_candidates(wrap_model(model), batch, MARKER_IDS, 3)
    for candidates, is_valid, labels in zip(tokens, scores.isfinite(), batch["labels"], strict=True):
        assert is_valid.sum() == (3 if (labels >= 0).sum() > 1 else 1)
        for candidate in candidates[is_valid]:
            assert torch.equal(candidate >= 0, labels >= 0)
            assert torch.equal(candidate == END_ID, labels == END_ID)
    assert all(module.training for module in model.modules())


def test_sentence_oracle_selects_best_bleu():
    model = make_tiny_model()
    batch = add_decoder_inputs(model, make_random_batch(30, max_length=12))
    torch.manual_seed(0)
    tokens, scores = generate_oracle_candidates(wrap_model(model), batch, MARKER_IDS, 4)
    torch.manual_seed(0)
    selected = select_oracle_sentences(wrap_model(model), batch, MARKER_IDS, 4)

    def compute_bleu(candidate, labels):
        output, reference = (row[labels >= 0].tolist() for row in (candidate, labels))
        return reference_losses.compute_output_bleu(torch.ones(len(output), VOCAB_SIZE), output, reference).item()

    for row, labels in enumerate(batch["labels"]):
        best = max(compute_bleu(candidate, labels) for candidate in tokens[row][scores[row].isfinite()])
        assert compute_bleu(selected[row], labels) == pytest.approx(best)
    assert not torch.equal(selected, tokens[:, 0])


def test_sentence_oracle_tokens_are_shifted_by_one_position():
    model = make_tiny_model()
    batch = add_decoder_inputs(model, make_random_batch(8))
    replacement_mask = sample_replacement_mask(batch, MARKER_IDS, 0.5)
    torch.manual_seed(0)
    oracle = select_oracle_sentences(wrap_model(model), batch, MARKER_IDS, 3)
    torch.manual_seed(0)
    mixed = apply_sentence_oracle(wrap_model(model), batch, replacement_mask, MARKER_IDS, 3)["decoder_input_ids"]
    assert torch.equal(mixed[:, 1:][replacement_mask[:, 1:]], oracle[:, :-1][replacement_mask[:, 1:]])
    assert torch.equal(mixed[~replacement_mask], batch["decoder_input_ids"][~replacement_mask])


def test_gumbel_top_k_matches_distribution_of_full_noise():
    torch.manual_seed(0)
    probs = torch.tensor([0.5, 0.0, 0.2, 0.15, 0.05]).expand(60_000, -1)

    def compute_moments(scores, tokens):
        pairs = (5 * tokens[:, 0] + tokens[:, 2]).bincount(minlength=25) / len(tokens)
        return torch.cat([pairs, scores.mean(0), scores.std(0), scores[tokens[:, 0] == 0].mean(0)])

    reference = (probs.log() + sample_gumbel_noise(probs.clone())).topk(3)
    assert_close(
        compute_moments(*sample_gumbel_top_k(probs.clone(), 3)), compute_moments(*reference), atol=0.025, rtol=0
    )

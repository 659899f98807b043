"""Generation, compared with `generate()` of Transformers."""

import pytest
import torch
from torch.testing import assert_close
from transformers import GenerationConfig

from hf_mlo.errors import UsageError
from hf_mlo.generation.generate import generate_hypotheses, generate_in_batches, resolve_generation_config
from hf_mlo.model_wrappers.factory import wrap_model
from tests.helpers.models import ALL_MODELS, END_ID, get_source_inputs, make_random_batch, make_tiny_model

# The first is within our beam search, and the second falls back to `generate()`.
BOTH_SEARCHES = pytest.mark.parametrize("settings", [{}, {"no_repeat_ngram_size": 2}], ids=["beam_search", "generate"])


def make_early_ending_model(name):
    """Return a model with a raised logit for the end token, so that its outputs end at different steps."""
    model = make_tiny_model(name, seed=1)
    model.get_output_embeddings().register_forward_hook(
        lambda _, __, logits: logits.index_add(-1, torch.tensor([END_ID]), logits.std(-1, keepdim=True))
    )
    return model


def truncate_after_end(rows):
    rows = [[token for token in row if token >= 0] for row in rows]
    return [row[: row.index(END_ID) + 1] if END_ID in row else row for row in rows]


def generate_for_random_batch(model, sentence_count, n_best=1, **settings):
    wrapper, source = wrap_model(model), get_source_inputs(make_random_batch(sentence_count))
    return generate_hypotheses(wrapper, *source.values(), resolve_generation_config(wrapper, **settings), n_best)


def assert_matches_transformers(model, n_best=1, **settings):
    tokens, scores = generate_for_random_batch(model, 6, n_best, **settings)
    source = get_source_inputs(make_random_batch(6))
    expected = model.generate(
        **source, **settings, num_return_sequences=n_best, return_dict_in_generate=True, output_scores=True
    )
    assert truncate_after_end(tokens.flatten(0, 1).tolist()) == truncate_after_end(expected.sequences[:, 1:].tolist())
    if settings.get("num_beams", 1) > 1:
        assert_close(scores.flatten(), expected.sequences_scores, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ALL_MODELS)
@pytest.mark.parametrize("num_beams", [1, 3])
def test_beam_search_matches_transformers(name, num_beams):
    assert_matches_transformers(make_early_ending_model(name), n_best=num_beams, num_beams=num_beams, max_length=12)


@pytest.mark.parametrize("name", ["rnnsearch", "marian"])
@pytest.mark.parametrize(
    "settings",
    [
        {"length_penalty": 0.0},
        {"length_penalty": 2.0, "early_stopping": True},
        {"length_penalty": 1.5, "early_stopping": "never"},
        {"min_length": 6},
        {"min_new_tokens": 9},
        {"forced_bos_token_id": 5, "forced_eos_token_id": END_ID},
        {"bad_words_ids": [[4], [7], [END_ID]], "renormalize_logits": True},
        {"suppress_tokens": [3, 4, 5, 6]},
        {"no_repeat_ngram_size": 1},
        {"bad_words_ids": [[4, 4]], "num_beams": 1},
    ],
    ids=str,
)
def test_generation_settings_match_transformers(name, settings):
    assert_matches_transformers(make_early_ending_model(name), **{"num_beams": 4, "max_length": 10} | settings)


def test_early_ending_model_finishes_sentences_at_different_steps():
    tokens, _ = generate_for_random_batch(make_early_ending_model("rnnsearch"), 6, 3, num_beams=3, max_length=12)
    assert len(set((tokens >= 0).sum(-1).amax(-1).tolist())) > 1


@BOTH_SEARCHES
def test_generate_hypotheses_splits_large_batch_without_changing_results(settings, monkeypatch):
    monkeypatch.setattr("hf_mlo.generation.generate.MAX_SEARCH_ROWS", 8)
    model, batch_sizes = make_early_ending_model("bart"), []
    model.get_encoder().register_forward_hook(lambda _, __, output: batch_sizes.append(len(output[0])))
    assert_matches_transformers(model, n_best=2, num_beams=4, max_length=10, **settings)
    assert batch_sizes == [2, 2, 2, 6]


@BOTH_SEARCHES
def test_generate_hypotheses_ignores_overridden_model_limit(settings):
    model = make_tiny_model("bart")
    model.generation_config.max_new_tokens = 2
    tokens, _ = generate_for_random_batch(model, 2, min_length=9, max_length=9, **settings)
    assert (tokens >= 0).sum(-1).flatten().tolist() == [8, 8]
    assert model.generation_config.max_new_tokens == 2


def test_default_length_limit_exceeds_that_of_transformers():
    tokens, _ = generate_for_random_batch(make_tiny_model(), 1, min_length=61)
    assert (tokens >= 0).sum() >= 60


@BOTH_SEARCHES
def test_generate_in_batches_matches_one_padded_batch(settings):
    model, source = make_early_ending_model("bart"), get_source_inputs(make_random_batch(6))
    settings = {"num_beams": 3, "max_length": 10} | settings
    sources = [ids[mask.bool()].tolist() for ids, mask in zip(*source.values(), strict=True)]
    wrapper = wrap_model(model)
    config = resolve_generation_config(wrapper, **settings)
    results = generate_in_batches(wrapper, sources, config, pad_token_id=0, batch_size=4, n_best=2)
    expected = generate_for_random_batch(model, 6, 2, **settings)
    assert [truncate_after_end(result.tokens) for result in results] == [
        truncate_after_end(rows) for rows in expected.tokens.tolist()
    ]
    assert_close(torch.tensor([result.scores for result in results]), expected.scores, atol=1e-4, rtol=1e-4)


def test_resolve_generation_config_clamps_saved_length_to_limit():
    model = make_tiny_model("rnnsearch")
    model.generation_config.max_length = 10**9
    assert resolve_generation_config(wrap_model(model)).max_length == 32_768


def test_resolve_generation_config_clamps_length_to_model_positions():
    assert resolve_generation_config(wrap_model(make_tiny_model("bart")), max_length=500).max_length == 64


def test_resolve_generation_config_copies_base_config():
    model, base_config = make_tiny_model(), GenerationConfig(num_beams=3, max_new_tokens=7)
    model.generation_config.min_length = 5
    config = resolve_generation_config(wrap_model(model), base_config, length_penalty=2.0)
    assert (config.num_beams, config.max_length, config.length_penalty, config.min_length) == (3, 8, 2.0, None)
    assert (base_config.max_new_tokens, base_config.length_penalty) == (7, None)


def test_resolve_generation_config_rejects_unknown_setting():
    with pytest.raises(UsageError, match="num_beam"):
        resolve_generation_config(wrap_model(make_tiny_model()), num_beam=3)

import pytest
import torch
from torch.testing import assert_close

from hf_mlo.errors import UsageError
from hf_mlo.model_wrappers.factory import wrap_model
from tests.helpers.models import ALL_MODELS, VOCAB_SIZE, make_random_batch, make_tiny_model


def apply_soft_cap(_module, _inputs, outputs):
    return type(outputs)(**{**outputs, "logits": 30 * (outputs.logits / 30).tanh()})


@pytest.mark.parametrize("name", ALL_MODELS)
@pytest.mark.parametrize("has_soft_cap", [False, True])
def test_projected_features_equal_model_logits(name, has_soft_cap):
    model = make_tiny_model(name)
    if has_soft_cap:
        model.register_forward_hook(apply_soft_cap)
    wrapper = wrap_model(model)
    batch = wrapper.add_decoder_inputs(make_random_batch())
    features, source_states = wrapper.compute_features(batch)
    expected = model(**batch)
    assert wrapper.head.is_split is not has_soft_cap
    assert_close(wrapper.head.project(features), expected.logits, atol=1e-5, rtol=1e-5)
    assert_close(source_states, expected.encoder_last_hidden_state)


@pytest.mark.parametrize("name", ALL_MODELS)
def test_sizes_match_tensors(name):
    wrapper = wrap_model(make_tiny_model(name), split_head=False)
    batch = wrapper.add_decoder_inputs(make_random_batch())
    logits, source_states = wrapper.compute_features(batch)
    tensors = source_states, wrapper.compute_decoder_states(batch), wrapper.target_embeddings, logits
    assert wrapper.sizes == tuple(tensor.size(-1) for tensor in tensors)
    assert wrapper.sizes.vocab == VOCAB_SIZE


def test_model_is_probed_once_and_only_when_head_is_read():
    model, calls = make_tiny_model("bart").train(), []
    model.register_forward_hook(lambda module, *_: calls.append(module.training))
    wrapper = wrap_model(model)
    assert (wrapper.max_positions, wrapper.is_pretrained, calls) == (64, False, [])
    assert wrapper.head.vocab_size == wrapper.sizes.vocab
    assert calls == [False]
    assert model.training


def test_resolve_start_token_falls_back_to_bos_token():
    model = make_tiny_model("bart")
    model.config.decoder_start_token_id = model.generation_config.decoder_start_token_id = None
    model.generation_config.bos_token_id = None
    with pytest.raises(UsageError, match="no `decoder_start_token_id`"):
        wrap_model(model).resolve_start_token()
    model.generation_config.bos_token_id = 5
    wrap_model(model).resolve_start_token()
    assert model.config.decoder_start_token_id == model.generation_config.decoder_start_token_id == 5


@torch.no_grad()
def test_find_zero_start_token_requires_padding_token_with_zero_embedding():
    wrapper = wrap_model(make_tiny_model("marian", pad_token_id=0, decoder_start_token_id=0))
    wrapper.target_embeddings[0] = 1
    assert wrapper.find_zero_start_token() is None
    wrapper.target_embeddings[:2] = 0
    assert wrapper.find_zero_start_token() == 0
    wrapper.model.config.decoder_start_token_id = 1
    assert wrapper.find_zero_start_token() is None

import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModelForSeq2SeqLM

from hf_mlo import RNNSearchConfig, RNNSearchForConditionalGeneration
from tests.helpers.models import START_ID, make_random_batch, make_tiny_model, perturb_weights


def test_logits_match_paper_equations():
    model = perturb_weights(make_tiny_model("rnnsearch", encoder_layers=1))
    source, target = torch.tensor([5, 9, 4, 2]), torch.tensor([START_ID, 8, 3])
    decoder, attention = model.decoder, model.decoder.attention
    cell = torch.nn.GRUCell(8 + 24, 12)
    cell.load_state_dict(
        {
            "weight_ih": torch.cat([decoder.token_gates.weight, decoder.cell.input_gates.weight], dim=1),
            "bias_ih": decoder.cell.input_gates.bias,
            "weight_hh": decoder.cell.state_gates.weight,
            "bias_hh": decoder.cell.state_gates.bias,
        }
    )

    embeddings = model.encoder.embed_tokens(source)
    forward, backward = model.encoder.layers[0].directions
    annotations = torch.cat([forward(embeddings)[0], backward(embeddings.flip(0))[0].flip(0)], dim=1)
    state = decoder.initial_state(annotations.mean(0)).tanh()
    expected = []
    for embedding in decoder.embed_tokens(target):
        weights = attention.score((attention.query(state) + attention.key(annotations)).tanh()).softmax(0)
        context = (weights * annotations).sum(0)
        state = cell(torch.cat([embedding, context]), state)
        expected.append(model.lm_head(decoder.readout(torch.cat([embedding, state, context])).tanh()))

    assert_close(model(source[None], decoder_input_ids=target[None]).logits[0], torch.stack(expected))


@pytest.mark.parametrize(
    ("settings", "matrix_count"),
    [
        ({}, 3),
        ({"tie_word_embeddings": True}, 1),
        ({"tie_word_embeddings": True, "share_source_embeddings": False}, 2),
        ({"tie_word_embeddings": True, "source_vocab_size": 30}, 2),
    ],
)
def test_tied_weights_survive_saving(settings, matrix_count, tmp_path):
    built = make_tiny_model("rnnsearch", **settings)
    built.save_pretrained(tmp_path)
    loaded = AutoModelForSeq2SeqLM.from_pretrained(tmp_path)
    assert_close(loaded.state_dict(), built.state_dict())
    for model in (built, loaded):
        layers = model.encoder.embed_tokens, model.decoder.embed_tokens, model.lm_head
        assert len({id(layer.weight) for layer in layers}) == matrix_count


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hidden_size": 0}, "hidden_size"),
        ({"dropout": 1.5}, "dropout"),
        ({"tie_word_embeddings": True, "readout_size": 7}, "tie_word_embeddings"),
    ],
)
def test_invalid_config_value_is_named_in_error(settings, message):
    with pytest.raises(ValueError, match=message):
        RNNSearchForConditionalGeneration(RNNSearchConfig(vocab_size=10, **settings))


def test_autocast_keeps_encoder_grus_in_float32():
    """cuDNN would run them in float16 even under bf16 autocast, which has no gradient scaler."""
    model, calls = make_tiny_model(), []
    for gru in model.encoder.layers[0].directions:
        gru.register_forward_hook(
            lambda _, __, output: calls.append((torch.is_autocast_enabled("cpu"), output[0].dtype))
        )
    with torch.autocast("cpu", torch.bfloat16):
        model(**make_random_batch())
    assert calls == [(False, torch.float32)] * 2

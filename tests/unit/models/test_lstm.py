import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close
from transformers import AutoModelForSeq2SeqLM

from hf_mlo.models.lstm import BlendedBatchNorm
from tests.helpers.models import (
    PAD_ID,
    START_ID,
    count_weights,
    get_source_inputs,
    make_full_size_model,
    make_random_batch,
    make_tiny_model,
    perturb_weights,
)


def convert_to_torch_lstm(cell, extra_input_weight=None):
    """Return an `nn.LSTM` with the weights of `cell`. PyTorch orders the output gate last."""
    weights = [cell.input_gates.weight] + ([] if extra_input_weight is None else [extra_input_weight])
    state_dict = {
        "weight_ih_l0": torch.cat(weights, dim=1),
        "bias_ih_l0": cell.input_gates.bias,
        "weight_hh_l0": cell.state_gates.weight,
        "bias_hh_l0": torch.zeros_like(cell.input_gates.bias),
    }
    lstm = torch.nn.LSTM(state_dict["weight_ih_l0"].size(1), cell.state_gates.in_features)
    lstm.load_state_dict(
        {name: value.unflatten(0, (4, -1))[[0, 1, 3, 2]].flatten(0, 1) for name, value in state_dict.items()}
    )
    return lstm


def test_logits_match_paper_description():
    model = perturb_weights(make_tiny_model("lstm", batch_norm_weight=0.0))
    source, target = torch.tensor([5, 9, 4, 2]), torch.tensor([START_ID, 8, 3])
    decoder, attention = model.decoder, model.decoder.attention

    embeddings = model.encoder.embed_tokens(F.pad(source, (1, 0), value=START_ID))
    states, top_outputs = [None] * 3, []
    for direction, inputs in zip(model.encoder.passes, (embeddings, embeddings.flip(0)), strict=True):
        first, second, third = map(convert_to_torch_lstm, direction.cells)
        outputs, states[0] = first(inputs, states[0])
        outputs, states[1] = second(torch.cat([outputs, inputs], dim=1), states[1])
        outputs, states[2] = third(outputs, states[2])
        top_outputs.append(outputs)
    annotations = torch.cat([top_outputs[0], top_outputs[1].flip(0)], dim=1)[1:]

    layers = iter(decoder.initial_states)
    states = [tuple(next(layers)(part).tanh() for part in state) for state in states]
    decoder_lstms = [
        convert_to_torch_lstm(decoder.cells[0], decoder.token_gates.weight),
        *map(convert_to_torch_lstm, decoder.cells[1:]),
    ]
    expected = []
    for embedding in decoder.embed_tokens(target):
        weights = attention.score((attention.query(states[-1][0]) + attention.key(annotations)).tanh()).softmax(0)
        context = (weights * annotations).sum(0)
        outputs = torch.cat([context, embedding])[None]
        for index, lstm in enumerate(decoder_lstms):
            outputs, states[index] = lstm(outputs, states[index])
        expected.append(model.lm_head(decoder.readout(torch.cat([embedding, outputs[0], context])).tanh()))

    assert_close(model(source[None], decoder_input_ids=target[None]).logits[0], torch.stack(expected))


def test_parameter_counts_match_docs():
    model = make_full_size_model("lstm", vocab_size=44_000)
    attention_count = count_weights(model.decoder.attention)
    assert count_weights(model.encoder.passes) == 3_708_000
    assert count_weights(model.decoder) - count_weights(model.decoder.embed_tokens) - attention_count == 3_006_250
    assert attention_count == 188_000
    assert count_weights(model.lm_head) == 11_044_000


def test_blended_batch_norm_matches_torch_on_real_positions():
    torch.manual_seed(0)
    states, mask = 3 * torch.randn(6, 4, 5) + 1, torch.rand(6, 4) < 0.7
    norm, real_states = BlendedBatchNorm(5), states[mask]
    expected = 0.7 * real_states + 0.3 * F.batch_norm(real_states, None, None, training=True)
    assert_close(norm(states, mask[..., None], torch.tensor(0.3))[mask], expected)
    # After one batch, the running statistics are that batch's.
    assert_close(norm.eval()(states, ~mask[..., None], torch.tensor(0.3))[mask], expected)


def test_padding_does_not_affect_batch_statistics():
    batch = make_random_batch()
    padded_batch = batch | {
        name: F.pad(tensor, (2, 3), value=PAD_ID) for name, tensor in get_source_inputs(batch).items()
    }
    first, second = make_tiny_model("lstm").train(), make_tiny_model("lstm").train()
    assert_close(first(**batch).logits, second(**padded_batch).logits)
    assert_close(dict(first.named_buffers()), dict(second.named_buffers()))
    assert not torch.allclose(first(**batch).logits, make_tiny_model("lstm")(**batch).logits, atol=1e-2)


def test_batch_norm_weight_decays_across_resume_and_fine_tuning(tmp_path):
    def list_norm_weights(model, epochs):
        norm_weights = []
        for epoch in epochs:
            model.set_training_epoch(epoch)
            norm_weights.append(model.encoder.blend.weight.item())
        return norm_weights

    model = make_tiny_model("lstm", batch_norm_weight=1.0)
    assert list_norm_weights(model, [0, 1, 2]) == pytest.approx([1, 0.8, 0.64])
    model.train()(**make_random_batch())
    model.save_pretrained(tmp_path)
    resumed, fine_tuned = (AutoModelForSeq2SeqLM.from_pretrained(tmp_path) for _ in range(2))
    assert_close(resumed(**make_random_batch()).logits, model.eval()(**make_random_batch()).logits)
    assert list_norm_weights(resumed, [2, 3]) == pytest.approx([0.64, 0.512])
    assert list_norm_weights(fine_tuned, [0, 1]) == pytest.approx([0.64, 0.512])


@pytest.mark.parametrize("settings", [{"batch_norm_weight": 1.5}, {"batch_norm_decay": -0.1}])
def test_invalid_config_value_is_named_in_error(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        make_tiny_model("lstm", **settings)

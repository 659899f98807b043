import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from tests.helpers.models import VOCAB_SIZE, count_weights, make_full_size_model, make_tiny_model, perturb_weights

HIDDEN_SIZE = 16


def pad_features(states, size):
    return F.pad(states, (0, size - states.size(1)))


def run_separable_convolution(layer, states, causal):
    context_size = layer.depthwise.kernel_size[0] - 1
    return layer.pointwise(
        layer.depthwise(F.pad(states.T, (context_size, 0) if causal else (context_size // 2, context_size // 2))).T
    )


def attend(layer, heads, states, memory, causal=False):
    parts = layer.query(states), layer.key(memory), layer.value(memory)
    split = (part.unflatten(1, (heads, -1)).transpose(0, 1) for part in parts)
    return layer.output(F.scaled_dot_product_attention(*split, is_causal=causal).transpose(0, 1).flatten(1))


def run_encoder_cell(cell, x):
    value, gate = cell.gated_unit(cell.norms[0](x)).chunk(2, dim=1)
    x = x + value * gate.sigmoid()
    y = cell.norms[1](x)
    right = F.conv1d(y.T, cell.right.weight.unflatten(1, (3, HIDDEN_SIZE)).mT, cell.right.bias, padding=1).T
    y = cell.branch_norm(cell.left(y).relu() + pad_features(right.relu(), 4 * HIDDEN_SIZE))
    x = x + pad_features(run_separable_convolution(cell.merge, y, causal=False), HIDDEN_SIZE)
    x = x + attend(cell.attention, 2, cell.norms[2](x), cell.norms[2](x))
    return x + cell.contract(cell.expand(cell.norms[3](x)).relu())


def run_decoder_cell(cell, x, source):
    y = cell.norms[0](x)
    x = x + attend(cell.self_attentions[0], 4, y, y, causal=True) + attend(cell.cross_attentions[0], 2, y, source)
    y = cell.norms[1](x)
    y = run_separable_convolution(cell.left, y, causal=True).relu() + pad_features(
        run_separable_convolution(cell.right, y, causal=True), 2 * HIDDEN_SIZE
    )
    x = x + run_separable_convolution(cell.merge, cell.branch_norm(y), causal=True)
    x = x + attend(cell.self_attentions[1], 2, cell.norms[2](x), cell.norms[2](x), causal=True)
    x = x + attend(cell.cross_attentions[1], 2, cell.norms[3](x), source)
    return x + cell.contract(cell.expanded_norm(F.silu(cell.expand(cell.norms[4](x)))))


def run_stack(stack, cell_function, ids, *source):
    angles = torch.arange(len(ids))[:, None] / 10_000 ** torch.linspace(0, 1, HIDDEN_SIZE // 2)
    states = stack.embed_tokens(ids) * HIDDEN_SIZE**0.5 + torch.cat([angles.sin(), angles.cos()], dim=1)
    for cell in stack.cells:
        states = cell_function(cell, states, *source)
    return stack.norm(states)


def test_logits_match_paper_cells():
    model = perturb_weights(make_tiny_model("evolved_transformer"))
    source, target = torch.randint(3, VOCAB_SIZE, (2, 14))
    expected = model.lm_head(
        run_stack(model.decoder, run_decoder_cell, target, run_stack(model.encoder, run_encoder_cell, source))
    )
    assert_close(model(source[None], decoder_input_ids=target[None]).logits[0], expected, atol=1e-4, rtol=1e-4)


def test_cache_accepts_multiple_tokens_and_keeps_only_receptive_field():
    model = perturb_weights(make_tiny_model("evolved_transformer"))
    source, target = torch.randint(3, VOCAB_SIZE, (2, 3, 20))
    state, logit_chunks = model.start_decoding(source, None), []
    for ids in target.split([2, 1, 13, 4], dim=1):
        features, state, _ = model.decoder(ids, state)
        logit_chunks.append(model.lm_head(features))
    assert_close(torch.cat(logit_chunks, dim=1), model(source, decoder_input_ids=target).logits, atol=1e-4, rtol=1e-4)
    assert state.rows["0.input_frames"].shape == (3, 10, HIDDEN_SIZE)
    assert state.rows["0.branch_frames"].shape == (3, 6, 2 * HIDDEN_SIZE)


@pytest.mark.parametrize(
    ("size", "encoder_cell_count", "decoder_cell_count", "total_count"),
    [(512, 5_668_864, 7_503_104, 47_021_056), (1024, 22_609_920, 29_948_416, 187_627_520)],
)
def test_parameter_counts_match_authors_code(size, encoder_cell_count, decoder_cell_count, total_count):
    model = make_full_size_model("evolved_transformer", hidden_size=size, attention_heads=size // 64, vocab_size=33_300)
    assert count_weights(model.encoder.cells[0]) == encoder_cell_count
    assert count_weights(model.decoder.cells[0]) == decoder_cell_count
    assert count_weights(model) == total_count + 33_300 * size


@pytest.mark.parametrize("settings", [{"attention_heads": 3}, {"hidden_size": 6}])
def test_hidden_size_not_divisible_by_heads_is_rejected(settings):
    with pytest.raises(ValueError, match="multiple of `attention_heads`"):
        make_tiny_model("evolved_transformer", **settings)

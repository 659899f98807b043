import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from hf_mlo.models import cpu_kernels
from hf_mlo.models.cpu_kernels import (
    Dropout,
    Embedding,
    Linear,
    compute_additive_scores,
    defer_weight_gradients,
    disable_fast_paths,
    linear,
)
from hf_mlo.models.token_sampling import sample_tokens


@pytest.mark.parametrize("has_bias", [True, False])
@pytest.mark.parametrize(
    ("batch_shape", "output_size"), [((3, 47), 311), ((400,), 1001), ((2,), 5), ((0,), 9), ((), 4)]
)
def test_linear_matches_torch(batch_shape, output_size, has_bias):
    torch.manual_seed(0)
    inputs, weight = (
        torch.randn(*batch_shape, 2 * 123, requires_grad=True),
        torch.randn(output_size, 123, requires_grad=True),
    )
    tensors = [inputs, weight, torch.randn(output_size, requires_grad=True)] if has_bias else [inputs, weight]

    def compute_output_and_gradients(function):
        value = function(inputs[..., ::2], *tensors[1:])
        return value, torch.autograd.grad(value[..., ::3].sum() + value.square().mean().nan_to_num(), tensors)

    assert_close(compute_output_and_gradients(linear), compute_output_and_gradients(F.linear), atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("has_avx512", [True, False])
@pytest.mark.parametrize("column_count", [200, 1001])
def test_weight_gradient_matches_matmul_on_each_code_path(column_count, has_avx512, monkeypatch):
    monkeypatch.setattr(cpu_kernels, "_HAS_WIDE_VECTORS", has_avx512)
    torch.manual_seed(0)
    left, right = torch.randn(400, column_count), torch.randn(400, 123)
    assert_close(cpu_kernels.compute_weight_gradient(left, right), left.T @ right, atol=1e-3, rtol=1e-4)


@torch.no_grad()
def test_cached_weight_layouts_fit_any_row_count_and_expire():
    torch.manual_seed(0)
    layer = Linear(211, 1003)
    for _ in range(2):
        with cpu_kernels.cache_weight_layouts():
            for row_count in (180, 180, 33, 1, 700):
                inputs = torch.randn(row_count, 211)
                assert_close(layer(inputs), F.linear(inputs, layer.weight, layer.bias), atol=1e-4, rtol=1e-4)
        layer.weight.normal_()


def test_additive_scores_match_tanh_weights_and_gradients():
    torch.manual_seed(0)
    score = torch.nn.Linear(16, 1, bias=False)
    queries, keys = torch.randn(3, 1, 16, requires_grad=True), torch.randn(3, 5, 16, requires_grad=True)

    def compute_weights_and_gradients(scores):
        weights = scores.softmax(1)
        return weights, torch.autograd.grad(weights.square().sum(), [queries, keys, score.weight])

    assert_close(
        compute_weights_and_gradients(compute_additive_scores(score, queries, keys)),
        compute_weights_and_gradients(score((queries + keys).tanh())),
    )


def test_deferred_weight_gradients_match_reference_in_repeated_backward_passes():
    torch.manual_seed(0)
    embedding, layer = Embedding(11, 200), Linear(200, 200)
    ids = torch.randint(11, (5, 64))
    weights = [embedding.weight, *layer.parameters()]

    def compute_gradients():
        states = [torch.zeros(64, 200)]
        with defer_weight_gradients():
            for tokens in ids:
                states.append(layer(states[-1] + embedding(tokens)).tanh())
        return [torch.autograd.grad(states[step].sum(), weights, retain_graph=True) for step in (5, 2)]

    actual = compute_gradients()
    with disable_fast_paths():
        assert_close(actual, compute_gradients(), atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("probability", [0.1, 0.5, 0.9])
def test_dropout_has_requested_rate_and_preserves_mean(probability):
    torch.manual_seed(0)
    inputs = torch.ones(100_001, 4, requires_grad=True)
    outputs = Dropout(probability)(inputs)
    assert_close((outputs == 0).float().mean(0), torch.full((4,), probability), atol=0.006, rtol=0)
    assert outputs.max().item() == pytest.approx(1 / (1 - probability), rel=1e-3)
    assert torch.equal(torch.autograd.grad(outputs.sum(), inputs)[0], outputs)
    assert torch.equal(Dropout(probability).eval()(inputs), inputs)


@pytest.mark.parametrize("size", [100, 1536, 2001])
def test_top_k_matches_torch_for_any_position_of_largest_values(size):
    values = torch.randn(4, 3, size, generator=torch.Generator().manual_seed(0))
    values[0, :, -3:] += 9
    values[1, :, 70:76] += 9
    values[2, :, 9:] = -torch.inf
    assert_close(tuple(cpu_kernels.find_top_k(values, 6)), tuple(values.topk(6)))


def test_sampled_tokens_follow_softmax():
    torch.manual_seed(0)
    probabilities = torch.tensor([0.0, 0.6, 0.1, 0.3, 0.0])
    frequencies = sample_tokens(probabilities.log().expand(40_000, -1)).bincount(minlength=5) / 40_000
    assert_close(frequencies, probabilities, atol=0.01, rtol=0)
    assert frequencies[0] == frequencies[4] == 0

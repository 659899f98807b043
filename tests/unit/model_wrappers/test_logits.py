import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from hf_mlo.model_wrappers.logits import token_statistics
from hf_mlo.model_wrappers.logits.fused_softmax import reduce_softmax_fused
from hf_mlo.model_wrappers.logits.softmax import reduce_softmax, sample_gumbel_noise
from tests.helpers.logits import VOCAB_SIZE, compute_statistics, make_random_logits, pad_rows


@given(st.integers(0, 1000), st.sets(st.integers(0, 2), min_size=1))
def test_fused_softmax_matches_reference(seed, used_fields):
    torch.manual_seed(seed)
    logits = (5 * torch.randn(7, 123)).requires_grad_()
    columns, values = torch.randint(5, (7, 6)), torch.randn(7, 123)
    field_weights = [torch.randn(7, 6), torch.randn(7), torch.randn(7)]

    def compute_output_and_gradient(reduce):
        output = reduce(logits, columns, values)
        loss = sum((output[field] * field_weights[field]).sum() for field in used_fields)
        return *output, torch.autograd.grad(loss, logits)

    actual, expected = map(compute_output_and_gradient, (reduce_softmax_fused, reduce_softmax))
    assert_close(actual, expected, atol=1e-5, rtol=1e-4)


def test_statistics_add_noise_before_dividing_by_temperature(monkeypatch):
    labels = pad_rows([[1, 2, 3]])
    logits, noise = make_random_logits(labels, 0), torch.randn(3, VOCAB_SIZE)
    monkeypatch.setattr(token_statistics, "sample_gumbel_noise", lambda like: noise)
    probs = compute_statistics(logits, labels, temperature=0.5, noise=True, label_probs=True).label_probs
    assert_close(probs[0], ((logits[0] + noise) / 0.5).softmax(-1)[range(3), labels[0]])


def test_recomputed_chunks_use_same_noise():
    labels = pad_rows([[1, 2, 3, 0, 1]])
    logits = make_random_logits(labels, 0)
    probs = compute_statistics(logits, labels, chunk_size=2, noise=True, label_probs=True).label_probs
    (gradient,) = torch.autograd.grad(probs.sum(), logits)
    assert_close(gradient[0, range(5), labels[0]], probs[0] * (1 - probs[0]))


def test_gumbel_noise_has_expected_mean():
    torch.manual_seed(0)
    assert sample_gumbel_noise(torch.empty(200_000)).mean().item() == pytest.approx(0.5772, abs=0.01)


def test_gumbel_noise_is_finite_for_uniform_draw_of_zero(monkeypatch):
    monkeypatch.setattr(torch, "rand_like", torch.zeros_like)
    assert sample_gumbel_noise(torch.empty(3)).isfinite().all()

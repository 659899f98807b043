"""`FusedLinearLoss`, compared with autograd over the whole batch."""

from contextlib import nullcontext

import pytest
import torch
from torch.testing import assert_close

from hf_mlo import LossTerm
from hf_mlo.losses.fused_linear_loss import FusedLinearLoss
from hf_mlo.model_wrappers import head
from hf_mlo.models import cpu_kernels
from hf_mlo.models.cpu_kernels import disable_fast_paths
from tests.helpers.models import VOCAB_SIZE, make_random_batch, make_tiny_model
from tests.helpers.training import ALL_TERMS, CONSTANT_SGD, copy_weights, make_trainer
from tests.helpers.user_terms import Bridge


class Focal(LossTerm):
    name = "focal"

    def forward(self, batch):
        return (batch.log_probs.exp() * batch.log_probs).sum(dim=1)


@pytest.fixture
def fused_calls(monkeypatch):
    """Record each call of the fused loss, and divide each batch into several chunks of complete sentences."""
    monkeypatch.setattr(head, "MAX_LOGITS", VOCAB_SIZE * 9)
    calls, sum_terms = [], FusedLinearLoss.sum_terms
    monkeypatch.setattr(FusedLinearLoss, "sum_terms", lambda *args: calls.append(1) or sum_terms(*args))
    return calls


def run_fused_and_reference(action):
    """Return the results of `action` with the fast paths enabled, then disabled."""
    results = []
    for context in (nullcontext, disable_fast_paths):
        with context():
            results.append(action())
    return results


@pytest.mark.parametrize("name", ["rnnsearch", "rnnsearch-conditional", "t5", "marian"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"gumbel_temperature": 0.5, "sentence_loss_per_token": True, "sentence_loss_weight": 20},
        {"gumbel_noise": True, "gumbel_temperature": 2, "sentence_objective": "paper"},
        {"sentence_objective": "risk"},
    ],
    ids=["default", "sharp", "noisy", "risk"],
)
def test_fused_loss_matches_reference_updates_and_logs_under_accumulation(name, settings, fused_calls, tmp_path):
    def train_model():
        batching = {"gradient_accumulation_steps": 2, "max_steps": 2, "extra": {"loss_terms": [Bridge()]}}
        trainer = make_trainer(tmp_path, make_tiny_model(name), **ALL_TERMS, **CONSTANT_SGD, **settings, **batching)
        trainer.train()
        return copy_weights(trainer), trainer.state.log_history[:2]

    assert_close(*run_fused_and_reference(train_model), atol=1e-4, rtol=1e-3)
    assert len(fused_calls) == 4


def test_term_that_reads_log_probs_disables_fusion_and_gets_gradient(fused_calls, tmp_path):
    def train_model(*terms):
        trainer = make_trainer(tmp_path, extra={"loss_terms": terms}, **CONSTANT_SGD, max_steps=1)
        trainer.train()
        return copy_weights(trainer)

    weights_with_term = run_fused_and_reference(lambda: train_model(Focal()))
    assert_close(*weights_with_term)
    assert not fused_calls
    assert not torch.allclose(weights_with_term[0]["lm_head.bias"], train_model()["lm_head.bias"])


def compute_gradient(trainer, dtype=None, scaler=None):
    trainer.accelerator.scaler = scaler
    with torch.autocast("cpu", dtype or torch.bfloat16, enabled=dtype is not None):
        loss = trainer.compute_loss(trainer.model.train(), make_random_batch())
    scale = 1 if scaler is None else scaler.get_scale()
    weights = [weight for weight in trainer.model.parameters() if weight.requires_grad]
    gradients = torch.autograd.grad(loss * scale, weights, materialize_grads=True)
    return torch.cat([gradient.flatten() for gradient in gradients]) / scale


@pytest.mark.parametrize(("dtype", "scale"), [(torch.bfloat16, None), (torch.float16, None), (torch.float16, 512)])
def test_fused_gradient_matches_reference_under_autocast_and_scaler(dtype, scale, fused_calls, tmp_path):
    trainer = make_trainer(tmp_path, make_tiny_model("t5"), **ALL_TERMS)
    actual, expected = run_fused_and_reference(
        lambda: compute_gradient(trainer, dtype, scale and torch.amp.GradScaler("cpu", scale))
    )
    assert fused_calls
    assert (actual - expected).norm() / expected.norm() < 4 * torch.finfo(dtype).eps


def test_scaler_prevents_float16_underflow_in_fused_gradient(fused_calls, tmp_path):
    trainer = make_trainer(tmp_path, make_tiny_model("marian"), word_loss_weight=0, sentence_loss_weight=0)
    trainer.terms[0].weight = 1e-9
    expected = compute_gradient(trainer)
    unscaled_error, scaled_error = (
        (compute_gradient(trainer, torch.float16, scaler) - expected).norm() / expected.norm()
        for scaler in (None, torch.amp.GradScaler("cpu", 2**30))
    )
    assert unscaled_error > 0.9
    assert scaled_error < 0.02


def test_fused_gradient_matches_reference_with_tiled_products(fused_calls, tmp_path, monkeypatch):
    for name, value in {"_HAS_WIDE_VECTORS": True, "_ONEDNN_MINIMUM": 1, "_TILE": 5}.items():
        monkeypatch.setattr(cpu_kernels, name, value)
    trainer = make_trainer(tmp_path, gumbel_temperature=0.5)
    assert_close(*run_fused_and_reference(lambda: compute_gradient(trainer)), atol=1e-5, rtol=1e-4)
    assert fused_calls

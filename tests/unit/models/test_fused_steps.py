"""Compares the fused steps of the recurrent networks with their reference implementations."""

import gc
from contextlib import nullcontext

import pytest
import torch
from peft import LoraConfig, get_peft_model
from torch.testing import assert_close

from hf_mlo.models import cpu_kernels
from hf_mlo.models.cpu_kernels import disable_fast_paths
from hf_mlo.models.fused_steps import StepKernel
from tests.helpers.models import HF_MLO_MODELS, make_random_batch, make_tiny_model, perturb_weights

RECURRENT_MODELS = [name for name in HF_MLO_MODELS if name != "evolved_transformer"]


def compute_losses_and_gradients(model, use_reference=False, **inputs):
    """Return two losses and their gradients: one also depends on the attention, the other only on two steps."""
    torch.manual_seed(0)
    with disable_fast_paths() if use_reference else nullcontext():
        outputs = model(**make_random_batch(), **inputs, output_attentions=True)
    losses = outputs.loss + outputs.cross_attentions[0].square().mean(), outputs.logits[:, :2].square().mean()
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    return losses, [torch.autograd.grad(loss, weights, retain_graph=True, materialize_grads=True) for loss in losses]


@pytest.mark.parametrize("name", RECURRENT_MODELS)
@pytest.mark.parametrize("uses_sampling", [False, True])
def test_values_and_gradients_match_reference(name, uses_sampling):
    model = perturb_weights(make_tiny_model(name)).double().train()
    inputs = {"sampling_mask": make_random_batch()["labels"] % 2 == 1} if uses_sampling else {}
    assert_close(
        compute_losses_and_gradients(model, **inputs), compute_losses_and_gradients(model, use_reference=True, **inputs)
    )


@pytest.mark.parametrize("name", RECURRENT_MODELS)
@pytest.mark.parametrize("has_avx512", [False, True])
def test_float32_matches_reference_on_each_onednn_code_path(name, has_avx512, monkeypatch):
    monkeypatch.setattr(cpu_kernels, "_HAS_WIDE_VECTORS", has_avx512)
    monkeypatch.setattr(cpu_kernels, "_ONEDNN_MINIMUM", 1)
    model = perturb_weights(make_tiny_model(name)).train()
    assert_close(
        compute_losses_and_gradients(model),
        compute_losses_and_gradients(model, use_reference=True),
        atol=1e-4,
        rtol=1e-3,
    )


@pytest.mark.parametrize("name", RECURRENT_MODELS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_gradient_is_close_to_float32(name, dtype):
    model = make_tiny_model(name).train()

    def compute_gradient(precision):
        with torch.autocast("cpu", dtype, enabled=precision is not None):
            loss = model(**make_random_batch()).loss
        return torch.cat([gradient.flatten() for gradient in torch.autograd.grad(loss, list(model.parameters()))])

    with disable_fast_paths():
        expected = compute_gradient(None)
    assert 0 < (compute_gradient(dtype) - expected).norm() / expected.norm() < 10 * torch.finfo(dtype).eps


def test_gradient_with_dropout_matches_finite_difference():
    model = perturb_weights(make_tiny_model("dtmt", candidate_dropout=0.3)).double().train()
    weights = list(model.parameters())
    direction = [torch.randn_like(weight) for weight in weights]

    def compute_loss():
        torch.manual_seed(1)
        return model(**make_random_batch()).logits.square().mean()

    initial_loss = compute_loss()
    directional_derivative = sum(
        (gradient * delta).sum()
        for gradient, delta in zip(torch.autograd.grad(initial_loss, weights), direction, strict=True)
    )
    for weight, delta in zip(weights, direction, strict=True):
        weight.data += 1e-8 * delta
    assert_close((compute_loss() - initial_loss) / 1e-8, directional_derivative, atol=0, rtol=1e-3)
    assert not torch.isclose(initial_loss, model.eval()(**make_random_batch()).logits.square().mean())


@pytest.mark.parametrize(
    ("name", "layer_name"), [("lstm", "state_gates"), ("dtmt", "state_candidate"), ("dtmt", "query")]
)
def test_adapter_inside_step_is_trained(name, layer_name):
    model = (
        perturb_weights(get_peft_model(make_tiny_model(name), LoraConfig(r=2, target_modules=[layer_name])))
        .double()
        .train()
    )
    actual = compute_losses_and_gradients(model)
    assert all(gradient.any() for gradient in actual[1][0])
    assert_close(actual, compute_losses_and_gradients(model, use_reference=True))


@pytest.mark.parametrize("name", RECURRENT_MODELS)
@pytest.mark.parametrize("runs_backward", [False, True])
def test_kernels_are_freed_with_the_loss(name, runs_backward):
    def count_kernels():
        return sum(issubclass(type(instance), StepKernel) for instance in gc.get_objects())

    initial_count, loss = count_kernels(), make_tiny_model(name).train()(**make_random_batch()).loss
    assert count_kernels() > initial_count
    if runs_backward:
        loss.backward()
    del loss
    assert count_kernels() <= initial_count

"""The Muon optimizer."""

import pickle

import pytest
import torch
from torch.testing import assert_close
from transformers import HfArgumentParser

from hf_mlo import MLOTrainingArguments
from hf_mlo.errors import UsageError
from hf_mlo.model_wrappers.factory import wrap_model
from hf_mlo.training.muon import orthogonalize
from tests.helpers.models import ALL_MODELS, make_tiny_model
from tests.helpers.training import (
    ALL_TERMS,
    SimulatedKill,
    StepCallback,
    assert_identical,
    copy_weights,
    get_logged_values,
    make_stochastic_trainer,
    make_trainer,
)
from tests.helpers.user_terms import LateBridge


@pytest.mark.parametrize("shape", [(7, 31), (31, 7)])
def test_orthogonalize_keeps_singular_vectors_and_moves_values_near_one(shape):
    matrix = 1e-4 * torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    assert_close(
        left.T @ orthogonalize(matrix) @ right.T,
        torch.diag((left.T @ orthogonalize(matrix) @ right.T).diag()),
        atol=1e-4,
        rtol=0,
    )
    assert_close(torch.linalg.svdvals(orthogonalize(matrix)), torch.ones(7), atol=0.35, rtol=0)
    assert not orthogonalize(torch.zeros(shape)).any()


def test_muon_matches_pytorch_muon_and_adamw(tmp_path):
    settings = {"optim_args": "matrix_lr_scale=2,momentum=0.9", "learning_rate": 0.01, "weight_decay": 0.5}
    muon = make_trainer(tmp_path, optim="muon", **settings).create_optimizer()
    matrices, decayed, undecayed = (
        [weight.detach().clone() for weight in group["params"]] for group in muon.param_groups
    )
    reference_optimizers = (
        torch.optim.Muon(matrices, 0.02, weight_decay=0.5, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([{"params": decayed}, {"params": undecayed, "weight_decay": 0}], 0.01, weight_decay=0.5),
    )
    pairs = list(
        zip(
            (weight for group in muon.param_groups for weight in group["params"]),
            [*matrices, *decayed, *undecayed],
            strict=True,
        )
    )
    initial_weights = [reference_weight.clone() for _, reference_weight in pairs]
    for _ in range(3):
        for weight, reference_weight in pairs:
            weight.grad = torch.randn_like(weight)
            reference_weight.grad = weight.grad.clone()
        for optimizer in (muon, *reference_optimizers):
            optimizer.step()
    for index, ((weight, reference_weight), initial_weight) in enumerate(zip(pairs, initial_weights, strict=True)):
        # `torch.optim.Muon` iterates in bfloat16.
        assert (weight - reference_weight).norm() / (reference_weight - initial_weight).norm() < (
            0.05 if index < len(matrices) else 1e-4
        )


@pytest.mark.parametrize("name", ALL_MODELS)
def test_muon_trains_every_model_with_adamw_for_embeddings(name, tmp_path):
    trainer = make_trainer(
        tmp_path, make_tiny_model(name), **ALL_TERMS, optim="muon", learning_rate=0.02, per_device_train_batch_size=8
    )
    trainer.train()
    model, state = trainer.model, trainer.optimizer.state
    for table in (
        model.get_input_embeddings().weight,
        model.get_output_embeddings().weight,
        wrap_model(model).target_embeddings,
    ):
        assert "exp_avg" in state[table]
    gate_weights = [
        weight for key, weight in model.named_parameters() if ".gates." in key
    ]  # In DTMT these have two axes.
    assert all("exp_avg" in state[weight] for weight in gate_weights)
    assert sum("momentum_buffer" in weight_state for weight_state in state.values()) > 5
    assert get_logged_values(trainer, "loss")[-1] < get_logged_values(trainer, "loss")[0]


@pytest.mark.parametrize("step", [2, 5])
def test_muon_run_resumes_exactly(step, tmp_path):
    def create_trainer(name, *callbacks):
        return make_stochastic_trainer(
            tmp_path / name, *callbacks, terms=[LateBridge()], optim="muon", weight_decay=0.1
        )

    (uninterrupted := create_trainer("uninterrupted")).train()
    with pytest.raises(SimulatedKill):
        create_trainer("interrupted", StepCallback(step)).train()
    (resumed := create_trainer("interrupted")).train(resume_from_checkpoint=True)
    assert_identical(copy_weights(resumed), copy_weights(uninterrupted))


def test_hf_argument_parser_accepts_muon(tmp_path):
    (args,) = HfArgumentParser(MLOTrainingArguments).parse_args_into_dataclasses(["--optim", "muon", "--use_cpu"])
    assert pickle.loads(pickle.dumps(args)).optim == args.to_dict()["optim"] == "muon"


@pytest.mark.parametrize("text", ["momentum=1", "lr=3", "matrix_lr_scale=nan", "matrix_lr_scale"])
def test_invalid_optim_args_are_named(text, tmp_path):
    with pytest.raises(UsageError, match=f"got '{text}'"):
        make_trainer(tmp_path, optim="muon", optim_args=text)

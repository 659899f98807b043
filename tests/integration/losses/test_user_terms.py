"""A user's `LossTerm`, passed to `MLOTrainer`."""

import copy

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.testing import assert_close

from hf_mlo import LossTerm
from hf_mlo.errors import RunError, UsageError
from hf_mlo.model_wrappers.factory import wrap_model
from hf_mlo.model_wrappers.head import OutputHead
from tests.helpers.models import (
    ALL_MODELS,
    collate_pairs,
    get_source_inputs,
    make_random_batch,
    make_random_pairs,
    make_tiny_model,
)
from tests.helpers.training import (
    ALL_TERMS,
    CONSTANT_SGD,
    NO_TERMS,
    SAVE_EACH_STEP,
    SimulatedKill,
    StepCallback,
    assert_identical,
    copy_weights,
    get_logged_values,
    make_stochastic_trainer,
    make_trainer,
)
from tests.helpers.user_terms import Bridge, Confidence, LateBridge, SecondCrossEntropy, create_user_terms


def make_term_trainer(directory, terms, model=None, **settings):
    return make_trainer(directory, model, extra={"loss_terms": terms}, **NO_TERMS | settings)


def make_term(forward, name="mine", **members):
    """Return an instance of a new `LossTerm` class that calls `forward(batch)` and has the attributes `members`."""
    return type("Mine", (LossTerm,), {"name": name, "forward": lambda _, batch: forward(batch)} | members)()


@pytest.mark.parametrize("name", ALL_MODELS)
@pytest.mark.parametrize("split", [True, False])
def test_batch_tensors_match_model_outputs(name, split, tmp_path):
    model, inputs, batches = make_tiny_model(name).train(), make_random_batch(), []
    trainer = make_term_trainer(
        tmp_path, [make_term(lambda batch: batches.append(batch) or batch.log_probs.sum(1))], model
    )
    trainer.training_objective.wrapper.head.is_split &= split
    trainer.compute_loss(model, inputs)
    (batch,) = batches
    head_inputs, mask = [], inputs["labels"] >= 0
    with model.get_output_embeddings().register_forward_pre_hook(lambda _, args: head_inputs.append(args[0])):
        outputs = model(**get_source_inputs(inputs), decoder_input_ids=wrap_model(model).shift_labels(inputs["labels"]))
    assert_close(batch.logits, outputs.logits, atol=1e-5, rtol=1e-4)
    assert_close(batch.encoder_states, outputs.encoder_last_hidden_state)
    assert_close(batch.decoder_states, head_inputs[0])
    labels = inputs["labels"].clamp(min=0)[..., None]
    assert_close(
        batch.log_probs, outputs.logits.log_softmax(-1).gather(-1, labels)[..., 0] * mask, atol=1e-5, rtol=1e-4
    )
    other_labels = make_random_batch(seed=1)["labels"]
    assert_close(
        -batch.rerun(labels=other_labels).log_probs.sum() / (other_labels >= 0).sum(),
        model(**inputs | {"labels": other_labels}).loss,
    )


def test_full_logits_are_computed_only_if_term_reads_them(tmp_path, monkeypatch):
    project, dimensions = OutputHead.project, []
    monkeypatch.setattr(OutputHead, "project", lambda self, rows: dimensions.append(rows.dim()) or project(self, rows))
    make_term_trainer(tmp_path, [Bridge(), SecondCrossEntropy()], max_steps=1).train()
    assert dimensions == [2]
    make_term_trainer(tmp_path, [Confidence(), make_term(lambda batch: batch.logits.sum((1, 2)))], max_steps=1).train()
    assert dimensions == [2, 3]  # One projection for both terms. Cross-entropy used the fused loss.


@pytest.mark.parametrize("name", ["rnnsearch", "t5"])
def test_term_is_scaled_like_cross_entropy_under_accumulation(name, tmp_path):
    def train_one_step(terms, learning_rate):
        batching = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 4, "max_steps": 1}
        trainer = make_term_trainer(
            tmp_path, terms, make_tiny_model(name), **CONSTANT_SGD | {"learning_rate": learning_rate}, **batching
        )
        trainer.train()
        return copy_weights(trainer)

    assert_close(train_one_step([SecondCrossEntropy(weight=2)], 0.05), train_one_step([], 0.15), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("name", ["rnnsearch", "bart"])
@pytest.mark.parametrize(
    "settings",
    [{"per_device_train_batch_size": 2, "gradient_accumulation_steps": 4}, {"torch_compile_backend": "eager"}],
    ids=["accumulation", "compiled"],
)
def test_update_and_log_match_single_uncompiled_batch(name, settings, tmp_path):
    def train_one_step(**changes):
        changes = CONSTANT_SGD | {"per_device_train_batch_size": 8, "max_steps": 1} | changes
        trainer = make_term_trainer(tmp_path, create_user_terms(), make_tiny_model(name), **changes)
        trainer.train()
        weights = {name: weight for name, weight in copy_weights(trainer).items() if not name.endswith("calls")}
        return weights, [get_logged_values(trainer, log_key) for log_key in ("loss", "confidence", "bridge", "rerun")]

    expected = train_one_step()
    assert_close(train_one_step(**settings), expected, atol=1e-5, rtol=1e-4)
    assert all(len(values) == 1 and values[0] > 0 for values in expected[1])


def test_log_has_unweighted_term_per_token_and_card_names_term(tmp_path):
    model, batch = make_tiny_model(), collate_pairs(make_random_pairs(8))
    mask = batch["labels"] >= 0
    expected = model(**batch).logits.softmax(-1).square().sum(-1)[mask].mean().item()
    trainer = make_term_trainer(tmp_path, [Confidence(weight=0.1)], model, per_device_train_batch_size=8, max_steps=1)
    trainer.train()
    assert get_logged_values(trainer, "confidence") == pytest.approx([expected], rel=1e-5)
    assert get_logged_values(trainer, "loss")[0] == pytest.approx(
        get_logged_values(trainer, "cross_entropy")[0] + 0.1 * expected, rel=1e-5
    )
    trainer.create_model_card()
    assert "- confidence (weight 0.1)" in (tmp_path / "README.md").read_text()


def test_term_runs_in_float32_under_autocast(tmp_path):
    def get_first_logged_value(**settings):
        def forward(batch):
            tensors = batch.logits, batch.encoder_states, batch.decoder_states, batch.rerun().logits
            assert {(tensor @ tensor.mT).dtype for tensor in tensors} == {torch.float32}
            assert torch.equal(tensors[0], tensors[3])
            return batch.logits.sum((1, 2))

        trainer = make_term_trainer(tmp_path, [make_term(forward)], make_tiny_model("t5"), max_steps=1, **settings)
        trainer.train()
        return get_logged_values(trainer, "mine")[0]

    assert get_first_logged_value() != get_first_logged_value(bf16=True)


def test_second_stage_term_starts_late_and_zero_weight_term_never_runs(tmp_path):
    disabled_term = make_term(lambda _: 1 / 0)
    disabled_term.weight = 0
    trainer = make_term_trainer(
        tmp_path, [LateBridge(), Confidence(), disabled_term], num_train_epochs=2, mle_pretrain_epochs=1
    )
    trainer.train()
    assert [len(get_logged_values(trainer, name)) for name in ("confidence", "late_bridge", "mine")] == [4, 2, 0]


def test_callback_can_change_term_weights(tmp_path):
    term = Confidence(weight=0)

    def enable_terms():
        term.weight = trainer.args.word_loss_weight = 1

    trainer = make_trainer(
        tmp_path, extra={"loss_terms": [term], "callbacks": [StepCallback(1, enable_terms)]}, **NO_TERMS, max_steps=3
    )
    trainer.train()
    assert [len(get_logged_values(trainer, name)) for name in ("confidence", "word_loss")] == [2, 2]


@pytest.mark.parametrize("step", [2, 5])
def test_term_state_resumes_exactly_in_either_stage(step, tmp_path):
    uninterrupted = make_stochastic_trainer(
        tmp_path / "uninterrupted", terms=[*create_user_terms(), LateBridge()], save_strategy="no"
    )
    uninterrupted.train()
    with pytest.raises(SimulatedKill):
        make_stochastic_trainer(
            tmp_path / "interrupted", StepCallback(step), terms=[*create_user_terms(), LateBridge()]
        ).train()
    resumed = make_stochastic_trainer(tmp_path / "interrupted", terms=[*create_user_terms(), LateBridge()])
    resumed.train(resume_from_checkpoint=True)
    assert_identical(copy_weights(resumed), copy_weights(uninterrupted))
    assert [copy_weights(resumed)[f"term-{name}.calls"] for name in ("bridge", "late_bridge")] == [9, 6]


def test_second_stage_term_joins_pretraining_checkpoint(tmp_path):
    first_stage_term = Bridge()
    first_stage_term.name = "z"  # In the optimizer, its weights come after those of the second-stage term.
    uninterrupted = make_stochastic_trainer(
        tmp_path / "uninterrupted", terms=[copy.deepcopy(first_stage_term), LateBridge()], weight_decay=0.1
    )
    uninterrupted.train()
    with pytest.raises(SimulatedKill):
        make_stochastic_trainer(
            tmp_path / "shared", StepCallback(3), terms=[copy.deepcopy(first_stage_term)], weight_decay=0.1
        ).train()
    joined = make_stochastic_trainer(tmp_path / "shared", terms=[first_stage_term, LateBridge()], weight_decay=0.1)
    joined.train(resume_from_checkpoint=True)
    assert_identical(copy_weights(joined), copy_weights(uninterrupted))


def test_resume_rejects_added_removed_or_resized_term(tmp_path):
    class ResizedBridge(Bridge):
        def build(self, model, sizes):
            super().build(model, sizes._replace(embedding=3))

    for directory, terms in (("with", [Bridge()]), ("without", []), ("missing_file", [LateBridge()])):
        make_term_trainer(tmp_path / directory, terms, **SAVE_EACH_STEP, max_steps=1).train()
    (tmp_path / "missing_file/checkpoint-1/term-late_bridge.safetensors").unlink()
    for directory, terms, message in (
        ("with", [], "trained with the term .* term-bridge"),
        ("without", [Bridge()], "trained without the term .* term-bridge"),
        ("with", [ResizedBridge()], "but the term bridge has"),
        ("missing_file", [LateBridge()], "term-late_bridge.safetensors"),
    ):
        with pytest.raises(UsageError, match=message):
            make_term_trainer(tmp_path / directory, terms, max_steps=2).train(
                str(tmp_path / directory / "checkpoint-1")
            )


def test_saved_model_excludes_term_state_and_next_run_loads_it(tmp_path):
    class ModelReferenceTerm(Bridge):
        name = "language_model"

        def build(self, model, sizes):
            super().build(model, sizes)
            self.model = model

    trainer = make_term_trainer(tmp_path / "run", [ModelReferenceTerm()], make_tiny_model("t5"), max_steps=2)
    trainer.train()
    trainer.save_model()
    model, loading_info = type(trainer.model).from_pretrained(tmp_path / "run", output_loading_info=True)
    assert not loading_info["unexpected_keys"]
    assert set(trainer.training_objective.files[0].get_state_dict()) == {"layer.weight", "layer.bias", "scale", "calls"}
    assert_identical(
        copy_weights(make_term_trainer(tmp_path / "next", [ModelReferenceTerm()], model)), copy_weights(trainer)
    )

    make_term_trainer(tmp_path / "run", [], make_tiny_model("t5")).save_model()
    assert [path.name for path in (tmp_path / "run").glob("term-*")] == ["term-language_model.safetensors.previous"]


class Distillation(Bridge):
    name = "distil"

    def __init__(self, teacher):
        super().__init__()
        self.teacher = teacher.requires_grad_(False)

    def forward(self, batch):
        assert self.training and not any(module.training for module in self.teacher.modules())
        self.teacher.lm_head.bias.lerp_(batch.model.lm_head.bias.detach(), 0.5)  # The teacher's state changes.
        teacher_logits = self.teacher(batch.input_ids, batch.attention_mask, batch.decoder_input_ids).logits
        return super().forward(batch) + ((batch.logits - teacher_logits).square().mean(-1) * batch.target_mask).sum(1)


def test_frozen_teacher_stays_in_evaluation_mode_and_only_in_checkpoints(tmp_path):
    trainer = make_term_trainer(tmp_path, [Distillation(make_tiny_model(seed=1))], **SAVE_EACH_STEP, max_steps=3)
    trainer.train()
    trainer.save_model()
    assert set(load_file(tmp_path / "term-distil.safetensors")) == {"layer.weight", "layer.bias", "scale", "calls"}
    resumed = make_term_trainer(tmp_path / "resumed", [Distillation(make_tiny_model(seed=1))], max_steps=3)
    resumed.train(str(tmp_path / "checkpoint-2"))
    assert_identical(copy_weights(resumed), copy_weights(trainer))
    for directory in (tmp_path, tmp_path / "checkpoint-3"):
        term = Distillation(make_tiny_model(seed=2))
        weights = copy_weights(
            make_term_trainer(tmp_path / "next", [term], type(trainer.model).from_pretrained(directory))
        )
        assert_identical(term.teacher.state_dict(), make_tiny_model(seed=2).state_dict())
        assert weights["term-distil.calls"] == 3


def test_weight_defaults_to_class_attribute():
    term_class = type("Light", (Confidence,), {"weight": 0.1})
    assert (term_class().weight, term_class(2).weight, Confidence().weight) == (0.1, 2, 1)


def test_term_without_gradient_warns_once(tmp_path, caplog):
    make_term_trainer(tmp_path, [Confidence(), make_term(lambda batch: batch.log_probs.sum(1).detach())]).train()
    assert [message.split()[2] for message in caplog.messages if "no gradient" in message] == ["mine"]


def test_muon_updates_all_term_weights(tmp_path):
    model = make_tiny_model()
    muon = torch.optim.Muon([weight for weight in model.parameters() if weight.dim() == 2], lr=0.01)
    trainer = make_trainer(tmp_path, model, extra={"optimizers": (muon, None), "loss_terms": [Bridge()]}, **ALL_TERMS)
    initial_weights = copy_weights(trainer)
    trainer.train()
    term_weights = {
        name: weight for name, weight in copy_weights(trainer).items() if name.startswith(("equalizer", "term-"))
    }
    assert len(term_weights) == 6
    assert all(
        weight.shape == initial_weights[name].shape and not weight.equal(initial_weights[name])
        for name, weight in term_weights.items()
    )


def test_non_finite_term_is_named_in_error(tmp_path):
    with pytest.raises(RunError, match=r"step 1: mine\. "):
        make_term_trainer(tmp_path, [make_term(lambda batch: batch.log_probs.sum(1) / 0)]).train()


@pytest.mark.parametrize(
    ("forward", "description"),
    [
        (lambda batch: batch.log_probs.mean(), r"shape \(\)"),
        (lambda batch: batch.log_probs, r"shape \(4, \d+\)"),
        (lambda batch: batch.log_probs.sum(1, keepdim=True), r"shape \(4, 1\)"),
        (lambda batch: None, "a NoneType"),
    ],
)
def test_wrong_loss_shape_is_rejected(forward, description, tmp_path):
    with pytest.raises(UsageError, match=rf"term mine must return .* \(4,\); got {description}"):
        make_term_trainer(tmp_path, [make_term(forward)]).train()


@pytest.mark.parametrize("name", ["confidence", "Confidence", "loss", "word_loss", "cross_entropy", "step", "eval_x"])
def test_reserved_term_name_is_rejected(name, tmp_path):
    with pytest.raises(UsageError, match=f"named '{name}'"):
        make_term_trainer(tmp_path, [Confidence(), make_term(print, name)])


class LateLayerTerm(Confidence):
    def forward(self, batch):
        self.layer = nn.Linear(batch.logits.size(-1), 1)
        return self.layer(batch.logits).sum((1, 2))


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (Confidence, "instances of `LossTerm`"),
        (make_term(print, None), "needs a `name`"),
        (make_term(print, "../up"), "needs a `name`"),
        (Confidence(weight=float("nan")), "finite number"),
        (Confidence(weight="0.1"), "finite number"),
        (type("Empty", (LossTerm,), {"name": "empty"})(), "needs a `forward"),
        (make_term(print, __init__=lambda self: None), r"super\(\).__init__"),
        (make_term(print, build=lambda self, *_: setattr(self, "head", nn.LazyLinear(2))), "lazy layer"),
        (make_term(print, __eq__=lambda *_: True), "eq=False"),
        (make_term(lambda batch: batch.rerun(source_mask=None)), "`rerun` takes .*; got source_mask"),
        (make_term(lambda batch: batch.rerun(input_ids=batch.input_ids[:, :1])), "needs an `attention_mask`"),
        (LateLayerTerm(), "makes parameters in `forward`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_term_is_rejected(term, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        make_term_trainer(tmp_path, [term]).train()

"""The loss that `MLOTrainer` minimizes, on every kind of model."""

import copy
import logging

import pytest
import torch
from peft import LoraConfig, get_peft_model
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import Seq2SeqTrainer, Seq2SeqTrainingArguments, TrainerCallback

from hf_mlo import MLOTrainer, MLOTrainingArguments
from hf_mlo.errors import RunError, UsageError
from hf_mlo.model_wrappers import head
from hf_mlo.model_wrappers.factory import wrap_model
from hf_mlo.training.term_log import TermLog
from tests.helpers import reference_losses
from tests.helpers.models import (
    ALL_MODELS,
    END_ID,
    UPSTREAM_MODELS,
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
    QUIET,
    TERMS,
    StepCallback,
    copy_weights,
    get_equalizer,
    get_logged_values,
    get_named_weights,
    make_trainer,
)

SAMPLERS = [
    {"scheduled_sampling": "word", "sentence_objective": "greedy"},
    {"scheduled_sampling": "sentence", "sentence_objective": "paper", "gumbel_noise": True},
]


def compute_reference_loss(model, equalizer, pairs, form):
    """Compute Eq. 15, one unpadded sentence at a time."""
    total, embeddings = 0, wrap_model(model).target_embeddings
    for pair in pairs:
        batch, reference = collate_pairs([pair]), pair["labels"]
        inputs = wrap_model(model).shift_labels(batch["labels"])
        outputs = model(**get_source_inputs(batch), decoder_input_ids=inputs)
        q = (outputs.logits[0] / 0.5).softmax(-1)
        if form == "greedy":
            prefix = inputs[:, :1]
            while len(prefix[0]) <= len(reference) * 3 // 2 + 4 and END_ID not in prefix[0, 1:]:
                logits = model(**get_source_inputs(batch), decoder_input_ids=prefix).logits
                prefix = torch.cat([prefix, logits[:, -1:].argmax(-1)], dim=1)
            bleu = reference_losses.compute_output_bleu(
                (logits[0] / 0.5).softmax(-1), prefix[0, 1:].tolist(), reference
            )
        elif form == "risk":
            search = {"num_beams": 4, "num_return_sequences": 4, "max_new_tokens": len(reference) * 3 // 2 + 4}
            search |= {"decoder_start_token_id": inputs[0, 0].item(), "forced_eos_token_id": None}
            sequences = model.generate(**get_source_inputs(batch), **search)
            candidates = [row[: row.index(END_ID) + 1] if END_ID in row else row for row in sequences[:, 1:].tolist()]
            prefixes = [torch.tensor([[inputs[0, 0], *row[:-1]]]) for row in candidates]
            logits = [model(**get_source_inputs(batch), decoder_input_ids=prefix).logits[0] for prefix in prefixes]
            bleu = reference_losses.compute_candidates_bleu(candidates, logits, reference, 0.5)
        else:
            bleu = getattr(reference_losses, f"compute_{form}_bleu")(q, reference)
        total += reference_losses.compute_cross_entropy(outputs.logits[0], reference, 0.1) - 150 * bleu
        total += 0.8 * reference_losses.compute_word_loss(q, reference, embeddings)
        total += reference_losses.compute_concept_loss(
            outputs.encoder_last_hidden_state[0], reference, embeddings, equalizer
        )
    return total / sum(len(pair["labels"]) for pair in pairs)


@pytest.mark.parametrize("name", ["rnnsearch", *UPSTREAM_MODELS])
@pytest.mark.parametrize("form", ["expected", "greedy", "paper", "risk"])
def test_compute_loss_matches_equation_15(name, form, tmp_path, monkeypatch):
    monkeypatch.setattr(head, "MAX_LOGITS", 24 * 7)  # Several chunks.
    model, pairs = make_tiny_model(name).train(), make_random_pairs(4)
    trainer = make_trainer(tmp_path, model, **ALL_TERMS, sentence_objective=form, gumbel_temperature=0.5)
    weights = [weight for weight in trainer.training_objective.parameters() if weight.requires_grad]
    losses = (
        trainer.compute_loss(model, collate_pairs(pairs)),
        compute_reference_loss(model, get_equalizer(trainer), pairs, form),
    )
    assert_close(*losses, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(loss, weights, materialize_grads=True) for loss in losses]
    for actual, expected in zip(*gradients, strict=True):
        assert_close(actual, expected, atol=2e-4 * max(1, expected.abs().max().item()), rtol=1e-3)


@pytest.mark.parametrize("name", ["rnnsearch", "t5", "marian"])
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_train_with_zero_weights_matches_seq2seq_trainer(name, smoothing, tmp_path):
    model, pairs = make_tiny_model(name), make_random_pairs(10)
    settings = CONSTANT_SGD | {"num_train_epochs": 2, "label_smoothing_factor": smoothing, "max_grad_norm": 1.0}
    settings |= {"per_device_train_batch_size": 4, "lr_scheduler_type": "linear"}

    def collate_with_decoder_inputs(rows):
        return wrap_model(model).add_decoder_inputs(collate_pairs(rows))

    args = Seq2SeqTrainingArguments(str(tmp_path), **QUIET, **settings)
    upstream_trainer = Seq2SeqTrainer(copy.deepcopy(model), args, collate_with_decoder_inputs, pairs)
    upstream_trainer.train()
    trainer = make_trainer(tmp_path, model, pairs, **NO_TERMS, **settings)
    trainer.train()
    assert get_logged_values(trainer, "loss") == pytest.approx(get_logged_values(upstream_trainer, "loss"), rel=1e-4)
    assert_close(trainer.model.state_dict(), upstream_trainer.model.state_dict(), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("name", ["rnnsearch", "t5"])
@pytest.mark.parametrize("term", TERMS)
def test_gradient_accumulation_matches_single_batch_update(name, term, tmp_path):
    def train_and_get_update(**batching):
        trainer = make_trainer(tmp_path, make_tiny_model(name), **TERMS[term], **CONSTANT_SGD, max_steps=1, **batching)
        trainer.train()
        return copy_weights(trainer), get_logged_values(trainer, "loss"), get_logged_values(trainer, "cross_entropy")

    accumulated = train_and_get_update(per_device_train_batch_size=2, gradient_accumulation_steps=4)
    assert_close(accumulated, train_and_get_update(per_device_train_batch_size=8), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("name", ALL_MODELS)
@pytest.mark.parametrize("sampler", SAMPLERS, ids=lambda sampler: sampler["scheduled_sampling"])
def test_train_updates_every_model_with_all_terms_and_samplers(name, sampler, tmp_path):
    trainer = make_trainer(
        tmp_path,
        make_tiny_model(name),
        **ALL_TERMS,
        **sampler,
        teacher_forcing_probability=0.5,
        max_steps=2,
        learning_rate=0.01,
    )
    before = copy_weights(trainer)
    trainer.train()
    trainable_names = {
        name for name, weight in get_named_weights(trainer).items() if weight.requires_grad and weight.dim() > 1
    }
    assert {
        name for name, weight in copy_weights(trainer).items() if not torch.equal(weight, before[name])
    } >= trainable_names
    record = trainer.state.log_history[0]
    weighted_sum = record["smoothed_cross_entropy"] + 0.8 * record["word_loss"] + 150 * record["sentence_loss"]
    assert record["loss"] == pytest.approx(weighted_sum + record["concept_loss"], abs=1e-4)
    assert record["teacher_forcing_probability"] == 0.5


@pytest.mark.parametrize("name", UPSTREAM_MODELS)
@pytest.mark.parametrize("sampler", SAMPLERS, ids=lambda sampler: sampler["scheduled_sampling"])
def test_activation_checkpointing_preserves_update(name, sampler, tmp_path):
    def train_and_get_update(**settings):
        settings |= ALL_TERMS | CONSTANT_SGD | sampler | {"teacher_forcing_probability": 0.5, "max_steps": 1}
        trainer = make_trainer(tmp_path, make_tiny_model(name), **settings)
        trainer.train()
        return copy_weights(trainer)

    assert_close(train_and_get_update(activation_checkpointing=True), train_and_get_update(), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("name", ["rnnsearch", *UPSTREAM_MODELS])
@pytest.mark.parametrize("sampler", SAMPLERS, ids=lambda sampler: sampler["scheduled_sampling"])
def test_lora_trains_only_adapters_and_equalizer(name, sampler, tmp_path):
    layers = {"t5": ["q", "v"], "rnnsearch": ["readout"]}.get(name, ["q_proj", "v_proj"])
    model = get_peft_model(make_tiny_model(name), LoraConfig(task_type="SEQ_2_SEQ_LM", r=2, target_modules=layers))
    settings = {"teacher_forcing_probability": 0.5, "max_steps": 2, "activation_checkpointing": name in UPSTREAM_MODELS}
    trainer = make_trainer(
        tmp_path, model, **ALL_TERMS, **CONSTANT_SGD, **sampler, **settings, predict_with_generate=True
    )
    before = copy_weights(trainer)
    trainer.train()
    updated_names = {name for name, weight in copy_weights(trainer).items() if not torch.equal(weight, before[name])}
    assert updated_names == {name for name in before if "lora_" in name or name.startswith("equalizer")}
    assert trainer.predict(make_random_pairs(3), max_length=5).predictions.shape == (3, 5)


@pytest.mark.parametrize("sampling", ["word", "sentence"])
def test_scheduled_sampling_changes_loss_only_below_probability_one(sampling, tmp_path):
    def train_and_get_losses(**settings):
        trainer = make_trainer(tmp_path, max_steps=2, **settings)
        trainer.train()
        return get_logged_values(trainer, "loss")

    assert train_and_get_losses(scheduled_sampling=sampling, teacher_forcing_probability=1.0) == train_and_get_losses()
    assert train_and_get_losses(scheduled_sampling=sampling, teacher_forcing_probability=0.2) != train_and_get_losses()


@pytest.mark.parametrize("name", ALL_MODELS)
def test_bf16_autocast_keeps_terms_in_float32(name, tmp_path):
    def train_and_get_first_losses(**settings):
        trainer = make_trainer(tmp_path, make_tiny_model(name), **ALL_TERMS, **settings, max_steps=1)
        trainer.train()
        return torch.tensor(
            [trainer.state.log_history[0][term] for term in ("cross_entropy", "word_loss", "concept_loss")]
        )

    bf16_losses, float32_losses = train_and_get_first_losses(bf16=True), train_and_get_first_losses()
    assert_close(bf16_losses, float32_losses, atol=0.02, rtol=0.05)
    assert not torch.equal(bf16_losses, float32_losses)
    assert not torch.equal(bf16_losses, bf16_losses.bfloat16().float())


@pytest.mark.parametrize("name", ["rnnsearch", "t5"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("form", ["expected", "greedy", "paper", "risk"])
def test_compute_loss_is_finite_in_half_precision(name, dtype, form, tmp_path):
    trainer = make_trainer(
        tmp_path, make_tiny_model(name).train(), **ALL_TERMS, sentence_objective=form, gumbel_noise=True
    )
    with torch.autocast("cpu", dtype):
        loss = trainer.compute_loss(trainer.model, make_random_batch())
    loss.backward()
    assert loss.dtype == torch.float32
    assert all(weight.grad.isfinite().all() for weight in trainer.model.parameters())


@pytest.mark.gpu
@pytest.mark.parametrize("name", ALL_MODELS)
@pytest.mark.parametrize("precision", [{}, {"bf16": True}, {"fp16": True}], ids=str)
@pytest.mark.parametrize("sampler", SAMPLERS, ids=lambda sampler: sampler["scheduled_sampling"])
def test_train_reduces_loss_on_gpu(name, precision, sampler, tmp_path):
    settings = (
        ALL_TERMS | precision | sampler | {"use_cpu": False, "learning_rate": 0.01, "predict_with_generate": True}
    )
    trainer = make_trainer(tmp_path, make_tiny_model(name), **settings, max_steps=40)
    before = trainer.evaluate(trainer.train_dataset, max_length=8)["eval_loss"]
    trainer.train()
    assert trainer.model.device.type == "cuda"
    assert trainer.evaluate(trainer.train_dataset, max_length=8)["eval_loss"] < before


class SynchronizationRecorder(TorchDispatchMode):
    """Records each operation that would synchronize with the device, for its result or its result's shape."""

    NAMES = (
        "_local_scalar_dense",
        "nonzero",
        "masked_select",
        "unique",
        "equal",
        "_pack_padded",
        "repeat_interleave.T",
    )

    def __init__(self):
        super().__init__()
        self.synchronizations, self.operation_count = [], 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = str(func).removeprefix("aten.")
        by_mask = name.startswith(("index.", "index_put")) and any(
            i is not None and i.dtype == torch.bool for i in args[1]
        )
        if by_mask or any(part in name for part in self.NAMES):
            self.synchronizations.append(name)
        self.operation_count += 1
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", [name for name in ALL_MODELS if name not in UPSTREAM_MODELS])
@pytest.mark.parametrize("form", ["expected", "paper"])
def test_teacher_forced_step_never_synchronizes(name, form, tmp_path):
    mode = SynchronizationRecorder()
    extra = {"callbacks": [StepCallback(1, mode.__enter__), StepCallback(3, lambda: mode.__exit__(None, None, None))]}
    settings = ALL_TERMS | {"sentence_objective": form, "gumbel_noise": True, "logging_steps": 100, "optim": "sgd"}
    settings |= {"scheduled_sampling": "word", "teacher_forcing_probability": 1.0, "gradient_accumulation_steps": 2}
    make_trainer(tmp_path, make_tiny_model(name), make_random_pairs(40), extra, **settings, max_steps=4).train()
    assert mode.operation_count > 500
    assert mode.synchronizations == []


# Inductor needs a C++ compiler, and gets batches of other lengths from the second step on.
@pytest.mark.parametrize(("backend", "steps"), [("eager", 1), pytest.param("inductor", 3, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["rnnsearch", "bart"])
def test_torch_compile_preserves_update(name, backend, steps, tmp_path):
    def train_and_get_update(**settings):
        trainer = make_trainer(
            tmp_path, make_tiny_model(name), **ALL_TERMS, **CONSTANT_SGD, max_steps=steps, **settings
        )
        trainer.train()
        return copy_weights(trainer)

    assert_close(train_and_get_update(torch_compile_backend=backend), train_and_get_update(), atol=1e-5, rtol=1e-4)


def test_nan_loss_stops_training_and_names_terms_and_step(tmp_path):
    model = make_tiny_model()
    extra = {"callbacks": [StepCallback(2, lambda: model.lm_head.bias.data.fill_(torch.nan))]}
    trainer = make_trainer(
        tmp_path, model, extra=extra, **ALL_TERMS, scheduled_sampling="word", save_strategy="steps", save_steps=1
    )
    with pytest.raises(RunError, match=r"step 3: cross_entropy, .*sentence_loss\. "):
        trainer.train()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["checkpoint-1", "checkpoint-2"]
    assert type(model).from_pretrained(tmp_path / "checkpoint-2").lm_head.bias.isfinite().all()


def test_non_finite_weights_are_not_saved(tmp_path):
    class InfiniteGradientCallback(TrainerCallback):
        # After the gradient norm is computed, since clipping would spread the infinity to every gradient.
        def on_pre_optimizer_step(self, args, state, control, model, **kwargs):
            model.lm_head.bias.grad *= torch.inf

    with pytest.raises(RunError, match=r"lm_head\.bias is not finite after step 1"):
        make_trainer(
            tmp_path,
            extra={"callbacks": [InfiniteGradientCallback()]},
            **CONSTANT_SGD,
            save_strategy="steps",
            save_steps=1,
        ).train()
    assert not list(tmp_path.iterdir())


def test_term_log_names_only_non_finite_term():
    log = TermLog(lambda sums: sums, print)
    log.add_batch({"cross_entropy": torch.tensor(1.0), "concept_loss": torch.tensor(torch.inf)}, token_count=3)
    with pytest.raises(RunError, match=r"step 7: concept_loss\. "):
        log.end_step(7)


@pytest.mark.parametrize("generates", [False, True])
def test_eval_loss_is_unsmoothed_cross_entropy(generates, tmp_path):
    trainer = make_trainer(
        tmp_path, **ALL_TERMS, predict_with_generate=generates, extra={"compute_metrics": lambda _: {}}
    )
    expected = trainer.model(**collate_pairs(trainer.eval_dataset)).loss.item()
    assert trainer.evaluate(max_length=5)["eval_loss"] == pytest.approx(expected, rel=1e-5)


def test_predict_preserves_order_and_saves_generation_config(tmp_path):
    pairs = make_random_pairs(11)
    settings = {"train_sampling_strategy": "group_by_length", "per_device_eval_batch_size": 3}
    trainer = make_trainer(tmp_path, predict_with_generate=True, **settings)
    predictions = torch.tensor(trainer.predict(pairs, num_beams=2, min_length=25, max_length=30).predictions)
    trainer.save_model()
    expected = type(trainer.model).from_pretrained(tmp_path).generate(**get_source_inputs(collate_pairs(pairs)))
    is_output = (expected == END_ID).cumsum(1) <= (expected == END_ID)
    assert torch.equal(predictions[:, : expected.size(1)][is_output], expected[is_output])
    assert expected.size(1) > 20


def test_equalizer_starts_at_zero_for_pretrained_model_and_is_saved_separately(tmp_path):
    make_tiny_model("t5").save_pretrained(tmp_path / "base")
    load = type(make_tiny_model("t5")).from_pretrained
    trainer = make_trainer(tmp_path / "run", load(tmp_path / "base"), **ALL_TERMS, max_steps=1)
    assert not any(weight.any() for weight in get_equalizer(trainer).parameters())
    trainer.train()
    trainer.save_model()
    model, loading_info = load(tmp_path / "run", output_loading_info=True)
    assert not loading_info["unexpected_keys"]
    assert_close(copy_weights(make_trainer(tmp_path / "next", model, **ALL_TERMS)), copy_weights(trainer))


def test_user_optimizer_trains_equalizer(tmp_path):
    model = make_tiny_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    extra = {"optimizers": (optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, lambda _: 1))}
    trainer = make_trainer(tmp_path, model, extra=extra, **ALL_TERMS, max_steps=2)
    before = copy_weights(trainer)["equalizer.weight"]
    trainer.train()
    assert not torch.equal(copy_weights(trainer)["equalizer.weight"], before)


def test_compute_loss_override_can_call_model(tmp_path):
    class WithAnotherTerm(MLOTrainer):
        def compute_loss(self, model, inputs, **kwargs):
            assert model.config.is_encoder_decoder
            return super().compute_loss(model, inputs, **kwargs) + model(**inputs).loss

    args = MLOTrainingArguments(str(tmp_path), **QUIET, **NO_TERMS, max_steps=1)
    trainer = WithAnotherTerm(make_tiny_model(), args, collate_pairs, make_random_pairs(8))
    trainer.train()
    assert get_logged_values(trainer, "loss")[0] == pytest.approx(2 * get_logged_values(trainer, "cross_entropy")[0])


@pytest.mark.parametrize(("settings", "warns"), [({}, True), ({"mle_pretrain_epochs": 0.5}, False), (NO_TERMS, False)])
def test_train_warns_about_mlo_on_untrained_model(settings, warns, tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        make_trainer(tmp_path, max_steps=2, **settings).train()
    assert ("mle_pretrain_epochs" in caplog.text) == warns


@pytest.mark.parametrize(
    "setting",
    [
        {"word_loss_weight": -1},
        {"sentence_loss_weight": float("nan")},
        {"concept_loss_weight": float("inf")},
        {"gumbel_temperature": 0},
        {"teacher_forcing_probability": 1.5},
        {"sentence_objective": "bleu"},
        {"risk_num_beams": 1},
        {"scheduled_sampling": "token"},
        {"max_tokens_per_batch": 0},
        {"early_stopping_patience": 2},
    ],
    ids=str,
)
def test_arguments_error_names_invalid_value(setting, tmp_path):
    with pytest.raises(UsageError, match=next(iter(setting))):
        MLOTrainingArguments(str(tmp_path), **setting)

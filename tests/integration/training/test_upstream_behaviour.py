"""Late arguments, upstream's callbacks, subclasses, the choice of the best model, and a locked `output_dir`."""

import copy

import pytest
from filelock import FileLock
from torch.testing import assert_close
from transformers import EarlyStoppingCallback, Seq2SeqTrainer, Seq2SeqTrainingArguments

from hf_mlo import MLOTrainer, MLOTrainingArguments
from hf_mlo.errors import UsageError
from hf_mlo.pipeline.run_state.lock import LOCK_FILE
from tests.helpers.models import collate_pairs, make_random_pairs, make_tiny_model
from tests.helpers.training import (
    CONSTANT_SGD,
    NO_TERMS,
    QUIET,
    SAVE_EACH_STEP,
    AddedMeanMixin,
    AddedMeanTrainer,
    SimulatedKill,
    StepCallback,
    assert_identical,
    copy_weights,
    get_logged_values,
    make_trainer,
)

SAMPLING = {"scheduled_sampling": "word", "teacher_forcing_probability": 0.3}
VALIDATION = SAVE_EACH_STEP | {"eval_strategy": "steps", "eval_steps": 1, "load_best_model_at_end": True}


def assign_arguments(trainer, settings):
    for name, value in settings.items():
        setattr(trainer.args, name, value)


def make_bleu_trainer(directory, scores, *callbacks, **settings):
    """Return a trainer with two steps in an epoch, whose BLEU after step n is `scores[n - 1]`."""
    extra = {"compute_metrics": lambda _: {"bleu": scores[trainer.state.global_step - 1]}, "callbacks": list(callbacks)}
    trainer = make_trainer(directory, extra=extra, **VALIDATION, max_steps=len(scores), **settings)
    return trainer


@pytest.mark.parametrize(
    ("initial", "assigned"),
    [
        ({}, SAMPLING),
        (SAMPLING, {"scheduled_sampling": "none"}),
        ({}, {"concept_loss_weight": 1.0, "word_loss_weight": 0}),
        ({}, {"per_device_train_batch_size": 2, "optim": "muon", "mle_pretrain_epochs": 1}),
    ],
    ids=str,
)
def test_assigned_arguments_equal_constructor_arguments(initial, assigned, tmp_path):
    common = {"max_steps": 5, "predict_with_generate": True, "generation_max_length": 3}
    expected = make_trainer(tmp_path, **common | initial | assigned)
    expected.train()
    trainer = make_trainer(tmp_path, **common | initial)
    trainer.training_objective  # noqa: B018  (`evaluate` builds the terms too.)
    assign_arguments(trainer, assigned)
    trainer.train()
    assert_identical(copy_weights(trainer), copy_weights(expected))
    assert trainer.build_model_card().render() == expected.build_model_card().render()


@pytest.mark.parametrize(("initial", "assigned", "expected_step"), [(None, 1, 2), (1, 2, 3), (1, None, 4)])
def test_assigned_early_stopping_patience_is_used(initial, assigned, expected_step, tmp_path):
    trainer = make_bleu_trainer(tmp_path, [4, 3, 2, 1], early_stopping_patience=initial)
    trainer.args.early_stopping_patience = assigned
    assert trainer.train().global_step == expected_step


def test_invalid_assigned_argument_is_rejected(tmp_path):
    trainer = make_trainer(tmp_path)
    trainer.args.scheduled_sampling = "words"
    with pytest.raises(UsageError, match="`scheduled_sampling` must be one of"):
        trainer.train()


def test_card_omits_arguments_assigned_after_training_until_they_are_used(tmp_path):
    trainer = make_trainer(tmp_path, **CONSTANT_SGD, max_steps=1)
    trainer.train()
    card = trainer.build_model_card().render()
    assign_arguments(trainer, SAMPLING | {"learning_rate": 0.001, "concept_loss_weight": 1.0})
    assert trainer.build_model_card().render() == card
    trainer.train()
    assert get_logged_values(trainer, "learning_rate") == [0.001]
    assert get_logged_values(trainer, "concept_loss")
    assert "scheduled sampling" in trainer.build_model_card().render()


@pytest.mark.parametrize(("pretraining_epochs", "expected_step"), [(0, 2), (2, 7)])
def test_upstream_early_stopping_counts_only_in_last_stage(pretraining_epochs, expected_step, tmp_path):
    scores = [9, 1, 1, 1, 2, 3, 1, 8]
    trainer = make_bleu_trainer(tmp_path, scores, EarlyStoppingCallback(1), mle_pretrain_epochs=pretraining_epochs)
    assert trainer.train().global_step == expected_step


def test_upstream_early_stopping_matches_seq2seq_trainer_in_one_stage(tmp_path):
    scores, settings = [1, 3, 3.2, 2, 9], {"metric_for_best_model": "bleu"}
    trainer = make_bleu_trainer(tmp_path / "ours", scores, EarlyStoppingCallback(2, 0.5), **settings)
    upstream_trainer = Seq2SeqTrainer(
        make_tiny_model("t5"),
        Seq2SeqTrainingArguments(str(tmp_path), **QUIET | VALIDATION | settings, max_steps=len(scores)),
        collate_pairs,
        trainer.train_dataset,
        trainer.eval_dataset,
        compute_metrics=lambda _: {"bleu": scores[upstream_trainer.state.global_step - 1]},
        callbacks=[EarlyStoppingCallback(2, 0.5)],
    )
    assert trainer.train().global_step == upstream_trainer.train().global_step == 4
    assert trainer.state.best_global_step == upstream_trainer.state.best_global_step == 3


@pytest.mark.parametrize(
    ("initial", "assigned", "expected"),
    [
        ({}, {}, ("bleu", True)),
        ({}, {"metric_for_best_model": "eval_bleu"}, ("eval_bleu", True)),
        ({"metric_for_best_model": "loss"}, {}, ("loss", False)),
        ({}, {"metric_for_best_model": "loss"}, ("loss", False)),
        ({"greater_is_better": False}, {}, ("loss", False)),
        ({"lr_scheduler_type": "reduce_lr_on_plateau"}, {}, ("loss", False)),
    ],
    ids=str,
)
def test_bleu_selects_unless_user_names_a_metric(initial, assigned, expected, tmp_path):
    trainer = make_bleu_trainer(tmp_path, [1, 5, 2], **initial)
    assign_arguments(trainer, assigned)
    trainer.train()
    assert (trainer.args.metric_for_best_model, trainer.args.greater_is_better) == expected
    assert trainer.state.best_metric == (5 if expected[1] else min(get_logged_values(trainer, "eval_loss")))


@pytest.mark.parametrize(("first_metric", "expected"), [(None, "bleu"), ("loss", "loss")])
def test_resumed_run_keeps_its_default_metric(first_metric, expected, tmp_path):
    scores = [1, 50, 2, 3]
    with pytest.raises(SimulatedKill):
        make_bleu_trainer(tmp_path, scores, StepCallback(2), metric_for_best_model=first_metric).train()
    trainer = make_bleu_trainer(tmp_path, scores)
    trainer.train(resume_from_checkpoint=True)
    assert trainer.args.metric_for_best_model == expected
    assert (trainer.state.best_metric == 50) == (expected == "bleu")


@pytest.mark.parametrize(("scores", "expected_step"), [([1, 9, 2, 3], 2), ([1, 9, 9, 9], 3), ([1, 2, 1, 3], 4)])
def test_card_lists_second_stage_only_if_kept_checkpoint_is_from_it(scores, expected_step, tmp_path, capsys):
    # Pretraining is rounded up to two steps.
    trainer = make_bleu_trainer(tmp_path, scores, **SAMPLING, mle_pretrain_epochs=0.7)
    trainer.train()
    assert trainer.state.best_global_step == expected_step
    assert len(trainer.build_model_card().objectives) == (1 if expected_step == 2 else 4)
    assert ("precedes the second (MLO) stage" in capsys.readouterr().out) == (expected_step == 2)


def test_added_mean_is_scaled_as_under_seq2seq_trainer(tmp_path):
    class UpstreamTrainer(AddedMeanMixin, Seq2SeqTrainer):
        loss_is_scaled_for_ga = False

    # With labels of one length, the mean of the batch means equals the mean over all tokens. The last step is short.
    model, pairs = make_tiny_model("t5"), [pair | {"labels": [3, 4, 2]} for pair in make_random_pairs(14)]
    settings = QUIET | CONSTANT_SGD | {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 4}
    upstream_args = Seq2SeqTrainingArguments(str(tmp_path), **settings, num_train_epochs=1)
    upstream_trainer = UpstreamTrainer(copy.deepcopy(model), upstream_args, collate_pairs, pairs)
    upstream_trainer.model_accepts_loss_kwargs = False
    upstream_trainer.train()
    args = MLOTrainingArguments(str(tmp_path), **settings, **NO_TERMS, num_train_epochs=1)
    trainer = AddedMeanTrainer(model, args, collate_pairs, pairs)
    trainer.train()
    assert_close(model.state_dict(), upstream_trainer.model.state_dict())
    assert get_logged_values(trainer, "loss") == pytest.approx(get_logged_values(upstream_trainer, "loss"), rel=1e-5)


def test_update_does_not_depend_on_accumulation_for_either_kind_of_subclass(tmp_path):
    class AddedSumTrainer(MLOTrainer):
        loss_is_scaled_for_ga = True

        def compute_loss(self, model, inputs, num_items_in_batch):
            total = self.model.get_input_embeddings()(inputs["input_ids"][:, 0]).square().sum()
            return total / num_items_in_batch + super().compute_loss(model, inputs, False, num_items_in_batch)

    def train_one_step(trainer_class, batch_count):
        batching = {"per_device_train_batch_size": 6 // batch_count, "gradient_accumulation_steps": batch_count}
        args = MLOTrainingArguments(str(tmp_path), **QUIET, **CONSTANT_SGD, **batching, max_steps=1)
        trainer = trainer_class(make_tiny_model("t5"), args, collate_pairs, make_random_pairs(6))
        trainer.train()
        return copy_weights(trainer)

    for trainer_class in (AddedMeanTrainer, AddedSumTrainer):
        assert_close(train_one_step(trainer_class, 3), train_one_step(trainer_class, 1))


def test_locked_directory_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr("hf_mlo.training.directory_lock._TIMEOUT_SECONDS", 0)
    trainer, other_trainer = make_trainer(tmp_path / "run"), make_trainer(tmp_path / "other")
    writers = (
        *(trainer.train, trainer.save_model, trainer.save_state, trainer.create_model_card),
        lambda: trainer.save_metrics("eval", {}),
        lambda: other_trainer.save_model(tmp_path / "run"),
    )
    with FileLock(tmp_path / "run" / LOCK_FILE):
        for write in writers:
            with pytest.raises(UsageError, match="An hf-mlo command is using"):
                write()
        assert "eval_loss" in trainer.evaluate()
        assert [path.name for path in (tmp_path / "run").iterdir()] == [LOCK_FILE]
    (tmp_path / "run" / LOCK_FILE).touch()  # As a killed command leaves it.
    trainer.save_model()

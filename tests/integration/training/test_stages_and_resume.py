"""The sampling schedule, the two stages, early stopping, and resuming from checkpoints."""

import math
from pathlib import Path

import pytest
from transformers import EarlyStoppingCallback

from hf_mlo import ScheduledSamplingCallback
from hf_mlo.errors import RunError, UsageError
from hf_mlo.training.scheduled_sampling.schedule import compute_teacher_forcing_probability
from tests.helpers.models import make_random_pairs
from tests.helpers.training import (
    ALL_TERMS,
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


def test_schedule_matches_published_values():
    values = [compute_teacher_forcing_probability(epoch, 12) for epoch in (0, 1, 10, 20, 30, 10**6)]
    assert values == pytest.approx([0.9231, 0.9169, 0.8391, 0.6939, 0.4962, 0], abs=1e-4)


@pytest.mark.parametrize(("pretraining", "period"), [(0, None), (1, None), (0, 3)])
def test_schedule_uses_cross_entropy_of_previous_period(pretraining, period, tmp_path):
    settings = {
        "scheduled_sampling": "word",
        "sampling_decay": 2,
        "sampling_period_steps": period,
        "learning_rate": 0.01,
    }
    pairs = [pair | {"labels": [3, 3, 4, 2]} for pair in make_random_pairs(8)]
    trainer = make_trainer(tmp_path, pairs=pairs, **ALL_TERMS, **settings, mle_pretrain_epochs=pretraining)
    trainer.train()
    losses, steps = get_logged_values(trainer, "cross_entropy"), period or 2
    expected = [1.0] * 2 * pretraining
    for periods, start in enumerate(range(2 * pretraining, 6, steps)):
        factor = math.tanh(sum(losses[start - steps : start]) / steps) if start else 1
        expected += [2 / (2 + math.exp(periods / 2)) * factor] * steps
    assert get_logged_values(trainer, "teacher_forcing_probability") == pytest.approx(expected, rel=1e-5)


def test_skipped_optimizer_steps_do_not_delay_second_stage_rate(tmp_path, monkeypatch):
    rates = {"learning_rate": 0.02, "mlo_learning_rate": 0.001, "lr_scheduler_type": "constant"}
    trainer = make_trainer(tmp_path, **rates, mle_pretrain_epochs=2, num_train_epochs=4)
    skips_first_steps = property(lambda _: trainer.state.global_step < 3)
    monkeypatch.setattr(type(trainer.accelerator), "optimizer_step_was_skipped", skips_first_steps)
    trainer.train()
    assert get_logged_values(trainer, "learning_rate") == pytest.approx([0.02] * 4 + [0.001] * 4)


def test_low_teacher_forcing_probability_warns_once(tmp_path, caplog):
    make_trainer(tmp_path, scheduled_sampling="word", sampling_decay=0.2).train()
    assert caplog.text.count("teacher-forcing probability has fallen") == 1


def test_user_callback_enables_sampling_with_custom_schedule(tmp_path):
    class Linear(ScheduledSamplingCallback):
        def probability_for(self, args, periods, loss):
            return 0.9 - 0.2 * periods

    trainer = make_trainer(tmp_path, extra={"callbacks": [Linear()]})
    trainer.train()
    assert get_logged_values(trainer, "teacher_forcing_probability") == pytest.approx([0.9, 0.9, 0.7, 0.7, 0.5, 0.5])


def test_second_stage_starts_terms_and_learning_rate(tmp_path):
    rates = {"learning_rate": 0.1, "mlo_learning_rate": 0.01, "warmup_steps": 1}
    trainer = make_trainer(tmp_path, **ALL_TERMS, **rates, num_train_epochs=4, mle_pretrain_epochs=2)
    trainer.train()
    assert get_logged_values(trainer, "learning_rate") == pytest.approx(
        [0, 0.1, 0.2 / 3, 0.1 / 3, 0.01, 0.0075, 0.005, 0.0025]
    )
    assert [len(get_logged_values(trainer, term)) for term in ("concept_loss", "word_loss", "sentence_loss")] == [
        8,
        4,
        4,
    ]


def test_train_warns_if_second_stage_never_starts(tmp_path, caplog):
    make_trainer(tmp_path, num_train_epochs=1, mle_pretrain_epochs=1).train()
    assert "will never start" in caplog.text


def make_scored_trainer(output_directory, scores, callbacks=(), **settings):
    """Return a trainer whose score after step n is `scores[n - 1]`."""
    extra = {
        "compute_metrics": lambda _: {"score": scores[trainer.state.global_step - 1]},
        "callbacks": list(callbacks),
    }
    best_model_settings = {
        "eval_strategy": "steps",
        "eval_steps": 1,
        "metric_for_best_model": "score",
        "load_best_model_at_end": True,
    }
    trainer = make_trainer(
        output_directory,
        extra=extra,
        **ALL_TERMS,
        **SAVE_EACH_STEP,
        **best_model_settings,
        **settings,
        max_steps=len(scores),
    )
    return trainer


def test_best_model_is_of_whole_run_and_early_stopping_is_of_second_stage(tmp_path):
    best_weights = {}
    record_weights = StepCallback(1, lambda: best_weights.update(copy_weights(trainer)))
    trainer = make_scored_trainer(
        tmp_path, [9, 1, 1, 1, 2, 3, 1, 1, 8], [record_weights], mle_pretrain_epochs=2, early_stopping_patience=2
    )
    trainer.train()
    assert (trainer.state.global_step, trainer.state.best_metric) == (8, 9)
    assert_identical(copy_weights(trainer), best_weights)


@pytest.mark.parametrize("has_user_callback", [False, True])
def test_early_stopping_state_survives_resume(has_user_callback, tmp_path):
    def create_trainer(*callbacks):
        if has_user_callback:
            return make_scored_trainer(tmp_path, [5, 1, 1, 1, 1, 1, 1], [EarlyStoppingCallback(3), *callbacks])
        return make_scored_trainer(tmp_path, [5, 1, 1, 1, 1, 1, 1], callbacks, early_stopping_patience=3)

    with pytest.raises(SimulatedKill):
        create_trainer(StepCallback(3)).train()
    assert [create_trainer().train(resume_from_checkpoint=True).global_step for _ in range(2)] == [4, 4]


@pytest.mark.parametrize(
    ("step", "settings"),
    [
        (4, {}),
        (3, {}),
        (4, {"restore_callback_states_from_checkpoint": True}),
        (5, {"train_sampling_strategy": "group_by_length", "name": "bart", "scheduled_sampling": "sentence"}),
        (3, {"max_tokens_per_batch": 20, "gradient_accumulation_steps": 2}),
    ],
    ids=str,
)
def test_resume_matches_uninterrupted_weights(step, settings, tmp_path):
    uninterrupted = make_stochastic_trainer(tmp_path / "uninterrupted", **settings, save_strategy="no")
    uninterrupted.train()
    with pytest.raises(SimulatedKill):
        make_stochastic_trainer(tmp_path / "interrupted", StepCallback(step), **settings).train()
    resumed = make_stochastic_trainer(tmp_path / "interrupted", **settings)
    resumed.train(resume_from_checkpoint=True)
    assert_identical(copy_weights(resumed), copy_weights(uninterrupted))
    assert get_logged_values(resumed, "teacher_forcing_probability") == get_logged_values(
        uninterrupted, "teacher_forcing_probability"
    )


@pytest.mark.parametrize("logging_steps", [2, 0.25])
def test_resume_uses_new_logging_interval(logging_steps, tmp_path):
    make_trainer(tmp_path, **SAVE_EACH_STEP, max_steps=2, logging_steps=100).train()
    resumed = make_trainer(tmp_path, max_steps=8, logging_steps=logging_steps)
    resumed.train(resume_from_checkpoint=True)
    assert [log["step"] for log in resumed.state.log_history if "loss" in log] == [4, 6, 8]


@pytest.fixture(scope="module")
def uninterrupted_weights(tmp_path_factory):
    trainer = make_stochastic_trainer(tmp_path_factory.mktemp("uninterrupted"), save_strategy="no")
    trainer.train()
    return copy_weights(trainer)


@pytest.mark.parametrize(
    "filename", ["model.safetensors", "equalizer.safetensors", "optimizer.pt", "trainer_state.json"]
)
def test_resume_skips_and_renames_truncated_checkpoint(filename, uninterrupted_weights, tmp_path):
    with pytest.raises(SimulatedKill):
        make_stochastic_trainer(tmp_path, StepCallback(5), save_total_limit=2).train()
    truncated_file = tmp_path / "checkpoint-5" / filename
    truncated_file.write_bytes(truncated_file.read_bytes()[:-30])
    resumed = make_stochastic_trainer(tmp_path, save_total_limit=2)
    resumed.train(resume_from_checkpoint=True)
    assert_identical(copy_weights(resumed), uninterrupted_weights)
    assert (tmp_path / "incomplete-checkpoint-5" / filename).exists()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("filename", ["config.json", "optimizer.pt", "rng_state.pth"])
def test_full_disk_is_reported_and_run_resumes(filename, uninterrupted_weights, tmp_path):
    def simulate_full_disk():
        (tmp_path / "checkpoint-5").mkdir()
        (tmp_path / "checkpoint-5" / filename).symlink_to("/dev/full")

    with pytest.raises(RunError, match="disk may be full"):
        make_stochastic_trainer(tmp_path, StepCallback(4, simulate_full_disk), save_total_limit=1).train()
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint-4"]
    resumed = make_stochastic_trainer(tmp_path, save_total_limit=1)
    resumed.train(resume_from_checkpoint=True)
    assert_identical(copy_weights(resumed), uninterrupted_weights)


def test_resume_after_last_step_trains_no_further(tmp_path):
    finished = make_stochastic_trainer(tmp_path, max_steps=4)
    finished.train()
    resumed = make_stochastic_trainer(tmp_path, max_steps=4)
    assert resumed.train(resume_from_checkpoint=True).global_step == 4
    assert_identical(copy_weights(resumed), copy_weights(finished))


def test_resume_allows_new_sampling_but_rejects_new_concept_loss(tmp_path):
    make_trainer(tmp_path, **NO_TERMS, **SAVE_EACH_STEP, max_steps=1).train()
    resumed = make_trainer(tmp_path, **NO_TERMS, **SAVE_EACH_STEP, max_steps=2, scheduled_sampling="word")
    assert resumed.train(resume_from_checkpoint=True).global_step == 2
    with pytest.raises(UsageError, match="concept_loss_weight"):
        make_trainer(tmp_path, **ALL_TERMS, max_steps=3).train(resume_from_checkpoint=True)

"""`hyperparameter_search` with optuna gives the results of `Seq2SeqTrainer`, and its trials are independent."""

import pytest
import torch
from torch import nn
from transformers import EarlyStoppingCallback, Seq2SeqTrainer, Seq2SeqTrainingArguments

from hf_mlo import LossTerm, MLOTrainer, MLOTrainingArguments
from tests.helpers.models import collate_pairs, make_random_pairs, make_tiny_model
from tests.helpers.training import CONSTANT_SGD, NO_TERMS, QUIET
from tests.helpers.user_terms import Bridge

optuna = pytest.importorskip("optuna")


class LearnedScale(LossTerm):
    """Its parameter and its buffer are created in the constructor, so `build` does not reinitialize them."""

    name = "learned_scale"

    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()))
        self.register_buffer("call_count", torch.zeros(()))

    def forward(self, batch):
        self.call_count += 1
        return -batch.log_probs.sum(1) * self.scale / self.call_count.item()


def create_trainer(directory, classes=(MLOTrainer, MLOTrainingArguments), extra=None, **settings):
    trainer_class, arguments_class = classes
    settings = QUIET | CONSTANT_SGD | {"per_device_train_batch_size": 4, "max_steps": 3} | settings
    return trainer_class(
        model_init=lambda: make_tiny_model("t5"),
        args=arguments_class(str(directory), **settings),
        data_collator=collate_pairs,
        train_dataset=make_random_pairs(8),
        eval_dataset=make_random_pairs(4, seed=1),
        **extra or {},
    )


def run_trials(trainer, trials):
    """Return the objective of each of `trials`, a list of mappings from the name of an argument to its value."""
    objectives = {}

    def record_objective(metrics):
        objectives[trainer._trial.number] = metrics["eval_loss"]
        return metrics["eval_loss"]

    trainer.hyperparameter_search(lambda trial: trials[trial.number], record_objective, len(trials), backend="optuna")
    return list(objectives.values())


def test_search_matches_seq2seq_trainer(tmp_path):
    def suggest_values(trial):
        return {
            "learning_rate": trial.suggest_float("learning_rate", 0.01, 0.1),
            "per_device_train_batch_size": trial.suggest_categorical("per_device_train_batch_size", [2, 4]),
        }

    upstream_trainer = create_trainer(tmp_path, (Seq2SeqTrainer, Seq2SeqTrainingArguments))
    expected, actual = (
        trainer.hyperparameter_search(
            suggest_values, n_trials=3, backend="optuna", sampler=optuna.samplers.RandomSampler(0)
        )
        for trainer in (upstream_trainer, create_trainer(tmp_path, **NO_TERMS))
    )
    assert (actual.run_id, actual.hyperparameters) == (expected.run_id, expected.hyperparameters)
    assert actual.objective == pytest.approx(expected.objective, rel=1e-5)


def test_each_trial_equals_a_new_trainer_with_its_arguments(tmp_path):
    trials = [
        {},
        {"word_loss_weight": 0.7, "concept_loss_weight": 0.5, "optim": "muon"},
        {"scheduled_sampling": "word", "teacher_forcing_probability": 0.3},
        {"mle_pretrain_epochs": 1, "mlo_learning_rate": 0.001, "max_tokens_per_batch": 20},
        {},
    ]

    def create_trainer_with_terms(**settings):
        return create_trainer(tmp_path, extra={"loss_terms": [LearnedScale(), Bridge()]}, **NO_TERMS | settings)

    expected = []
    for settings in trials[:-1]:
        trainer = create_trainer_with_terms(**settings)
        trainer.train()
        expected.append(trainer.evaluate()["eval_loss"])
    assert len(set(expected)) == len(expected)
    assert run_trials(create_trainer_with_terms(), trials) == [*expected, expected[0]]


def test_trial_inherits_no_equalizer_or_early_stopping_count(tmp_path):
    settings = {"eval_strategy": "steps", "eval_steps": 3, "save_strategy": "steps", "save_steps": 3, "max_steps": 9}
    extra = {"callbacks": [EarlyStoppingCallback(1)], "compute_metrics": lambda _: {"score": 1.0}}
    trainer = create_trainer(tmp_path, extra=extra, **settings, metric_for_best_model="score")
    run_trials(trainer, [{"concept_loss_weight": 1}, {"concept_loss_weight": 0}])
    assert trainer.state.global_step == 6
    assert [path.parts[-3] for path in tmp_path.glob("*/checkpoint-6/equalizer.safetensors")] == ["run-0"]

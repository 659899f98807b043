"""Small trainers, and functions that inspect them."""

import torch
from transformers import TrainerCallback

from hf_mlo import MLOTrainer, MLOTrainingArguments
from hf_mlo.losses.functional.concept import Equalizer
from tests.helpers.models import collate_pairs, make_random_pairs, make_tiny_model

NO_TERMS = {"word_loss_weight": 0, "sentence_loss_weight": 0, "concept_loss_weight": 0}
ALL_TERMS = {"concept_loss_weight": 1.0, "label_smoothing_factor": 0.1}
TERMS = {
    "cross-entropy": NO_TERMS | {"label_smoothing_factor": 0.1},
    "word": NO_TERMS | {"word_loss_weight": 5},
    "concept": NO_TERMS | {"concept_loss_weight": 1},
    "per token": NO_TERMS | {"sentence_loss_weight": 10, "sentence_loss_per_token": True},
    **{
        form: NO_TERMS | {"sentence_loss_weight": 150, "sentence_objective": form}
        for form in ("expected", "greedy", "paper", "risk")
    },
}
SAVE_EACH_STEP = {"save_strategy": "steps", "save_steps": 1}
QUIET = {"use_cpu": True, "disable_tqdm": True, "save_strategy": "no", "logging_steps": 1}
# Adam would hide a wrongly scaled gradient.
CONSTANT_SGD = {"optim": "sgd", "learning_rate": 0.05, "max_grad_norm": 0, "lr_scheduler_type": "constant"}


def make_trainer(output_directory, model=None, pairs=None, extra=None, **arguments):
    """Return an `MLOTrainer`. `extra` goes to its constructor, and `arguments` to `MLOTrainingArguments`."""
    args = MLOTrainingArguments(
        output_dir=str(output_directory), **QUIET | {"per_device_train_batch_size": 4} | arguments
    )
    trainer_kwargs = {
        "train_dataset": pairs or make_random_pairs(8),
        "eval_dataset": make_random_pairs(5, seed=1),
        "data_collator": collate_pairs,
    }
    return MLOTrainer(model or make_tiny_model(), args, **trainer_kwargs | (extra or {}))


def make_stochastic_trainer(output_directory, *callbacks, name="rnnsearch", terms=(), **settings):
    """Return a trainer of three epochs that depends on dropout, sampling, the schedule, both stages and data order."""
    settings = (
        ALL_TERMS
        | SAVE_EACH_STEP
        | {"scheduled_sampling": "word", "sampling_decay": 1.5, "gumbel_noise": True}
        | settings
    )
    settings |= {"learning_rate": 0.02, "mlo_learning_rate": 0.01, "mle_pretrain_epochs": 1, "eval_strategy": "epoch"}
    pairs = [pair | {"labels": [3] * (1 + index % 3) + [2]} for index, pair in enumerate(make_random_pairs(12))]
    return make_trainer(
        output_directory,
        make_tiny_model(name, dropout=0.2),
        pairs,
        {"callbacks": list(callbacks), "loss_terms": terms},
        **settings,
    )


def copy_weights(trainer):
    """Return copies of the weights of the model and of its terms."""
    return {name: weight.detach().clone() for name, weight in get_named_weights(trainer).items()}


def get_named_weights(trainer):
    weights = dict(trainer.model.named_parameters())
    for file in trainer.training_objective.files:
        weights |= {
            f"{file.filename.removesuffix('.safetensors')}.{name}": weight
            for name, weight in file.get_state_dict().items()
        }
    return weights


def get_equalizer(trainer):
    return next(module for module in trainer.training_objective.modules() if isinstance(module, Equalizer))


def get_logged_values(trainer, name):
    return [record[name] for record in trainer.state.log_history if name in record]


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


class AddedMeanMixin:
    """Adds a mean over the batch to the loss of a trainer."""

    def compute_loss(self, model, inputs, **kwargs):
        mean = self.model.get_input_embeddings()(inputs["input_ids"][:, 0]).square().mean()
        return mean + super().compute_loss(model, inputs, **kwargs)


class AddedMeanTrainer(AddedMeanMixin, MLOTrainer):
    pass


class SimulatedKill(Exception):
    pass


class StepCallback(TrainerCallback):
    """Calls `action` once `step` steps are complete, before the next. By default it raises `SimulatedKill`."""

    def __init__(self, step, action=None):
        self.step, self.action = step, action

    def on_step_begin(self, args, state, control, **kwargs):
        if state.global_step == self.step:
            if self.action is None:
                raise SimulatedKill
            self.action()

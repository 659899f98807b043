"""The cases of test_ranks.py, which runs them in one process and in two. Each rank saves its outcomes."""

import contextlib
import sys
from pathlib import Path

import torch

from hf_mlo import MLOTrainingArguments
from tests.helpers.models import collate_pairs, make_random_pairs, make_tiny_model
from tests.helpers.tokenizer_pairs import PAIRS, make_tokenizers
from tests.helpers.training import (
    ALL_TERMS,
    CONSTANT_SGD,
    NO_TERMS,
    QUIET,
    TERMS,
    AddedMeanTrainer,
    SimulatedKill,
    StepCallback,
    copy_weights,
    get_logged_values,
    make_stochastic_trainer,
    make_trainer,
)
from tests.helpers.user_terms import Bridge, LateBridge, create_user_terms


def run_common_cases(directory, world_size):
    outcomes = {}
    for name in ("rnnsearch", "t5"):
        for term, settings in TERMS.items():
            batching = {"per_device_train_batch_size": 4 // world_size, "gradient_accumulation_steps": 2}
            trainer = make_trainer(
                directory, make_tiny_model(name), **settings, **CONSTANT_SGD, **batching, max_steps=1
            )
            trainer.train()
            outcomes[f"update {name} {term}"] = (
                copy_weights(trainer),
                get_logged_values(trainer, "loss"),
                get_logged_values(trainer, "cross_entropy"),
            )
        terms = {"loss_terms": [*create_user_terms(), LateBridge()]}
        settings = NO_TERMS | CONSTANT_SGD | batching | {"mle_pretrain_epochs": 1, "num_train_epochs": 2}
        trainer = make_trainer(
            directory, make_tiny_model(name), extra=terms, **settings, activation_checkpointing=name == "t5"
        )
        trainer.train()
        outcomes[f"update {name} with the user's terms"] = (
            {key: weight for key, weight in copy_weights(trainer).items() if not key.endswith("calls")},
            [get_logged_values(trainer, term.name) for term in terms["loss_terms"]],
        )
    assert trainer.args.world_size == world_size

    args = MLOTrainingArguments(str(directory), **QUIET, **CONSTANT_SGD, **batching, max_steps=1)
    trainer = AddedMeanTrainer(make_tiny_model("t5"), args, collate_pairs, make_random_pairs(8))
    trainer.train()
    outcomes["update with an added mean"] = copy_weights(trainer)

    tokenizer = make_tokenizers(directory / "cache").source
    rows = [
        {"input_ids": tokenizer(source).input_ids, "labels": tokenizer(target).input_ids}
        for source, target in PAIRS[:8]
    ]
    for name, settings in {
        "muon": {"optim": "muon", "adam_epsilon": 1e-3},
        "subword dropout": {"subword_dropout": 0.3},
    }.items():
        model, extra = make_tiny_model(vocab_size=len(tokenizer)), {"processing_class": tokenizer}
        trainer = make_trainer(directory, model, rows, extra, **CONSTANT_SGD | batching | settings, max_steps=2)
        trainer.train()
        outcomes[f"update {name}"] = copy_weights(trainer)

    settings = {"scheduled_sampling": "word", "mle_pretrain_epochs": 1, "per_device_train_batch_size": 8 // world_size}
    pairs = [pair | {"labels": [3] * (1 + index) + [2]} for index, pair in enumerate(make_random_pairs(8))]
    trainer = make_trainer(
        directory, pairs=pairs, **settings, max_steps=2, predict_with_generate=True, per_device_eval_batch_size=2
    )
    trainer.model.lm_head.bias.data[3] = 4  # A loss low enough for tanh to differ between the two ranks' half batches.
    outcomes["predictions"] = torch.tensor(
        trainer.predict(make_random_pairs(11, max_length=30), max_length=9).predictions
    )
    trainer.train()
    outcomes["schedule"] = get_logged_values(trainer, "teacher_forcing_probability")
    return outcomes


def run_two_rank_cases(directory):
    outcomes = {}
    for name, settings in {
        "random": {"per_device_train_batch_size": 2},
        "tokens": {"max_tokens_per_batch": 12},
    }.items():
        settings["terms"] = [Bridge()]  # Each trainer reinitializes the term's weights.
        uninterrupted = make_stochastic_trainer(directory / name / "uninterrupted", **settings)
        uninterrupted.train()
        with contextlib.suppress(SimulatedKill):
            make_stochastic_trainer(
                directory / name / "interrupted", StepCallback(uninterrupted.state.max_steps // 3 + 1), **settings
            ).train()
        uninterrupted.accelerator.wait_for_everyone()
        resumed = make_stochastic_trainer(directory / name / "interrupted", **settings)
        resumed.train(resume_from_checkpoint=True)
        outcomes[f"resume {name}"] = copy_weights(resumed), copy_weights(uninterrupted)
    outcomes["token batches"] = len(uninterrupted.batches.sampler)

    settings = {"train_sampling_strategy": "group_by_length", "dataloader_drop_last": True, "num_train_epochs": 1}
    outcomes["steps under drop_last"] = (
        make_trainer(directory, pairs=make_random_pairs(14), **settings).train().global_step
    )

    for sampling, objective in (("word", "greedy"), ("sentence", "paper")):
        settings = {"scheduled_sampling": sampling, "sentence_objective": objective, "teacher_forcing_probability": 0.5}
        trainer = make_trainer(
            directory, make_tiny_model("bart"), **ALL_TERMS, **settings, activation_checkpointing=True, max_steps=3
        )
        trainer.train()
        outcomes[f"checkpointing {sampling}"] = copy_weights(trainer)

    model = make_tiny_model("m2m_100", encoder_layerdrop=0.5, decoder_layerdrop=0.5)
    trainer = make_trainer(directory, model, activation_checkpointing=True, max_steps=6)
    outcomes["steps with layerdrop"] = trainer.train().global_step
    outcomes["layerdrop"] = copy_weights(trainer)
    return outcomes


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    torch.save(
        run_common_cases(directory, 2) | run_two_rank_cases(directory),
        directory / f"rank-{torch.distributed.get_rank()}.pt",
    )

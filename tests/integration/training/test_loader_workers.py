"""How data loader workers are started, for training and for evaluation."""

import multiprocessing
import os
import pickle
import signal
import sys
from contextlib import nullcontext

import pytest
from transformers import DataCollatorForSeq2Seq

from tests.helpers.models import make_random_pairs, make_tiny_model
from tests.helpers.tokenizer_pairs import make_tokenizers
from tests.helpers.training import StepCallback, assert_identical, copy_weights, make_trainer

BATCHING_MODES = pytest.mark.parametrize("batching", [{}, {"max_tokens_per_batch": 40}], ids=["random", "by length"])
requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="`fork` is the default only on Linux")


def get_loaders(trainer):
    return (
        trainer.get_train_dataloader(),
        trainer.get_eval_dataloader(),
        trainer.get_test_dataloader(make_random_pairs(3)),
    )


@BATCHING_MODES
@pytest.mark.parametrize(
    ("requested", "expected"),
    [pytest.param(None, "fork", marks=requires_linux), ("spawn", "spawn"), ("forkserver", "forkserver")],
)
def test_loaders_use_requested_start_method(requested, expected, batching, tmp_path):
    trainer = make_trainer(tmp_path, **batching, dataloader_num_workers=1, dataloader_multiprocessing_context=requested)
    assert [loader.multiprocessing_context.get_start_method() for loader in get_loaders(trainer)] == [expected] * 3
    assert trainer.args.dataloader_multiprocessing_context == requested


@BATCHING_MODES
def test_dataloader_in_order_applies_to_training_only(batching, tmp_path):
    trainer = make_trainer(tmp_path, **batching, dataloader_num_workers=2, dataloader_in_order=False)
    assert [loader.in_order for loader in get_loaders(trainer)] == [False, True, True]


@BATCHING_MODES
def test_start_method_is_ignored_without_workers(batching, tmp_path):
    trainer = make_trainer(tmp_path, **batching, dataloader_multiprocessing_context="spawn")
    assert [loader.multiprocessing_context for loader in get_loaders(trainer)] == [None] * 3


@BATCHING_MODES
def test_seq2seq_collator_works_in_workers_under_activation_checkpointing(batching, tmp_path):
    tokenizer = make_tokenizers(tmp_path / "cache").source

    def make_checkpointing_trainer(**worker_arguments):
        model = make_tiny_model("bart")
        extra = {"data_collator": DataCollatorForSeq2Seq(tokenizer, model)}
        arguments = batching | worker_arguments | {"activation_checkpointing": True, "max_steps": 2}
        return make_trainer(tmp_path, model, extra=extra, **arguments)

    reference = make_checkpointing_trainer()
    reference.train()
    trainer = make_checkpointing_trainer(dataloader_num_workers=1)
    trainer.train()
    assert_identical(copy_weights(trainer), copy_weights(reference))
    assert trainer.evaluate()["eval_loss"] == reference.evaluate()["eval_loss"]

    trainer.args.dataloader_multiprocessing_context = "spawn"
    for loader in get_loaders(trainer):
        assert "labels" in pickle.loads(pickle.dumps(loader.collate_fn))(make_random_pairs(2))
    assert trainer.data_collator.model is trainer.model


@requires_linux
@BATCHING_MODES
@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGHUP"])
def test_workers_survive_signal_that_parent_handles(name, batching, tmp_path):
    number, workers = signal.Signals[name], []
    other_children = set(multiprocessing.active_children())

    def signal_workers():
        workers.extend(set(multiprocessing.active_children()) - other_children)
        for worker in workers:
            os.kill(worker.pid, number)

    worker_arguments = {"dataloader_num_workers": 1, "dataloader_persistent_workers": True}
    trainer = make_trainer(
        tmp_path, extra={"callbacks": [StepCallback(1, signal_workers)]}, **batching, **worker_arguments
    )
    previous_handler = signal.signal(number, lambda *_: None)
    try:
        trainer.train()
    finally:
        signal.signal(number, previous_handler)
    (worker,) = workers
    assert worker.is_alive()
    worker.terminate()
    worker.join(timeout=60)
    assert worker.exitcode == 0


@pytest.mark.parametrize("name", ["activation_checkpointing", "gradient_checkpointing"])
def test_both_checkpointing_arguments_enable_it(name, tmp_path):
    with pytest.warns(FutureWarning, match=name) if name == "gradient_checkpointing" else nullcontext():
        trainer = make_trainer(tmp_path, make_tiny_model("bart"), max_steps=1, **{name: True})
    trainer.train()
    assert trainer.model.is_activation_checkpointing

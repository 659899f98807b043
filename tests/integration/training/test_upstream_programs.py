"""Programs written for `Seq2SeqTrainer`, after the two class names are swapped."""

import copy

import pytest
import torch
from transformers import AutoConfig, AutoModelForSeq2SeqLM, Seq2SeqTrainer
from transformers.utils.notebook import NotebookProgressCallback

from hf_mlo import MLOTrainer, MLOTrainingArguments
from hf_mlo.errors import UsageError
from hf_mlo.model_wrappers.factory import wrap_model
from tests.helpers.mock_hub import run_mock_hub
from tests.helpers.models import UPSTREAM_MODELS, make_random_pairs, make_tiny_model
from tests.helpers.training import (
    ALL_TERMS,
    NO_TERMS,
    QUIET,
    assert_identical,
    copy_weights,
    get_equalizer,
    get_logged_values,
    make_trainer,
)
from tests.helpers.user_terms import Bridge


def test_term_weights_round_trip_through_hub(tmp_path, caplog):
    with run_mock_hub(tmp_path / "home") as hub:
        trainer = make_trainer(tmp_path / "model", make_tiny_model("t5"), extra={"loss_terms": [Bridge()]}, **ALL_TERMS)
        trainer.train()
        trainer.push_to_hub()
        model = AutoModelForSeq2SeqLM.from_pretrained("owner/model")
        continued = make_trainer(tmp_path / "continued", model, extra={"loss_terms": [Bridge()]}, **ALL_TERMS)
        assert_identical(copy_weights(continued), copy_weights(trainer))

        make_trainer(tmp_path / "model", make_tiny_model("t5")).push_to_hub()
        assert [name for name in hub.files("model") if name.endswith("safetensors")] == ["model.safetensors"]
        model = AutoModelForSeq2SeqLM.from_pretrained("owner/model")
        assert not get_equalizer(make_trainer(tmp_path / "continued", model, **ALL_TERMS)).weight.any()
        assert "Could not look" not in caplog.text


@pytest.mark.parametrize("name", ["rnnsearch", "t5"])
@pytest.mark.parametrize("loads_weights", [False, True])
def test_model_is_pretrained_only_if_weights_were_loaded(name, loads_weights, tmp_path, caplog):
    with run_mock_hub(tmp_path / "home"):
        make_trainer(tmp_path / "base", make_tiny_model(name)).push_to_hub()
        model = AutoModelForSeq2SeqLM.from_config(AutoConfig.from_pretrained("owner/base"))
        if loads_weights:
            model = copy.deepcopy(AutoModelForSeq2SeqLM.from_pretrained("owner/base"))
        trainer = make_trainer(tmp_path / "run", model, **ALL_TERMS, max_steps=1)
        assert bool(get_equalizer(trainer).weight.any()) != loads_weights
        trainer.train()
        trainer.create_model_card()
    card = (tmp_path / "run/README.md").read_text()
    assert ("base_model: owner/base" in card) == loads_weights
    assert ("from scratch" in card) == ("untrained model" in caplog.text) != loads_weights


@pytest.mark.parametrize("name", ["rnnsearch", *UPSTREAM_MODELS])
def test_head_stays_split_after_autocast_evaluation(name, tmp_path):
    trainer = make_trainer(tmp_path, make_tiny_model(name), bf16=True)
    trainer.evaluate()
    assert hasattr(trainer.model, "_original_forward")
    assert wrap_model(trainer.model).head.is_split and trainer.training_objective.wrapper.head.is_split


@pytest.mark.parametrize("evaluates", [False, True])
def test_notebook_shows_objectives_and_cross_entropy_column(evaluates, tmp_path, capsys):
    notebook, strategy = NotebookProgressCallback(), "epoch" if evaluates else "no"
    trainer = make_trainer(tmp_path, extra={"callbacks": [notebook]}, eval_strategy=strategy, logging_steps=2)
    tables, on_train_end = [], notebook.on_train_end
    notebook.on_train_end = lambda *args, **kwargs: (
        tables.append(notebook.training_tracker.inner_table) or on_train_end(*args, **kwargs)
    )
    trainer.train()
    ((header, *rows),) = tables
    assert [row[header.index("Training Cross-entropy")] for row in rows] == get_logged_values(trainer, "cross_entropy")
    (notice,) = (line for line in capsys.readouterr().out.splitlines() if "Objectives" in line)
    assert "MLO word term (weight 0.8); MLO sentence term (expected, weight 150)" in notice


@pytest.mark.parametrize(("limit", "warning_count"), [(None, 1), (9, 0)])
def test_missing_generation_length_limit_warns_once(limit, warning_count, tmp_path, caplog):
    settings = {"predict_with_generate": True, "generation_max_length": limit, "per_device_eval_batch_size": 2}
    trainer = make_trainer(tmp_path, make_tiny_model("bart"), **settings)
    for _ in range(2):
        trainer.predict(make_random_pairs(3))
    assert caplog.text.count("truncates them at 21") == warning_count


@pytest.mark.parametrize(
    ("trainer_class", "settings", "ignored"),
    [
        (Seq2SeqTrainer, {}, "word_loss_weight, sentence_loss_weight"),
        (Seq2SeqTrainer, NO_TERMS | {"scheduled_sampling": "word"}, "scheduled_sampling"),
        (Seq2SeqTrainer, NO_TERMS, None),
        (MLOTrainer, {}, None),
    ],
)
def test_seq2seq_trainer_warns_about_ignored_arguments(trainer_class, settings, ignored, tmp_path, caplog):
    args = MLOTrainingArguments(str(tmp_path), **QUIET, **settings)
    args.get_process_log_level()  # As the upstream script does.
    trainer_class(make_tiny_model(), args)
    warnings = [message for message in caplog.messages if "ignores" in message]
    assert [message.split("`: ")[1] for message in warnings] == (
        [f"{ignored}. Use `hf_mlo.MLOTrainer`."] if ignored else []
    )


def test_train_uses_replaced_arguments(tmp_path):
    new_args = MLOTrainingArguments(str(tmp_path), **QUIET, max_steps=1)
    trainer = make_trainer(tmp_path, **NO_TERMS, max_steps=1)
    trainer.train()
    trainer.args = new_args
    trainer.train()
    assert len(get_logged_values(trainer, "word_loss")) == 1


def test_drop_last_varies_dropped_pairs_and_does_not_affect_evaluation(tmp_path):
    pairs = [{"input_ids": [3] * length, "labels": [3, 2]} for length in range(1, 11)]
    settings = {"train_sampling_strategy": "group_by_length", "dataloader_drop_last": True}
    trainer = make_trainer(tmp_path, pairs=pairs, **settings, predict_with_generate=True, per_device_eval_batch_size=4)
    loader, seen_lengths = trainer.get_train_dataloader(), set()
    for epoch in range(6):
        trainer.batches.sampler.epoch = epoch
        lengths = torch.stack([batch["attention_mask"].sum(1) for batch in loader])
        assert lengths.shape == (len(loader), 4) == (2, 4) and len(lengths.unique()) == 8
        seen_lengths.update(lengths.flatten().tolist())
    assert len(seen_lengths) == 10
    assert len(trainer.predict(pairs, max_length=3).predictions) == 10
    with pytest.raises(UsageError, match="drops all 3 training pairs"):
        make_trainer(tmp_path, pairs=pairs[:3], **settings).train()

"""Subword dropout."""

import pytest
from transformers import DataCollatorForSeq2Seq

from hf_mlo.errors import UsageError
from tests.helpers import pretrained_tokenizers
from tests.helpers.models import make_tiny_model
from tests.helpers.runs import load_saved_weights, make_run_flags, run_train, write_corpus
from tests.helpers.tokenizer_pairs import PAIRS, make_tokenizers
from tests.helpers.training import SimulatedKill, StepCallback, assert_identical, copy_weights, make_trainer


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return make_tokenizers(tmp_path_factory.mktemp("cache")).source


def make_dropout_trainer(output_directory, tokenizer, *callbacks, model=None, **settings):
    rows = [dict(tokenizer(source, text_target=target)) for source, target in PAIRS[:12]]
    model = model or make_tiny_model(vocab_size=pretrained_tokenizers.get_vocabulary_size(tokenizer))
    extra = {
        "processing_class": tokenizer,
        "data_collator": DataCollatorForSeq2Seq(tokenizer),
        "callbacks": [*callbacks],
    }
    return make_trainer(output_directory, model, rows, extra, **settings)


def collect_epochs(trainer, epoch_count=2):
    """Return the sorted pairs of ids of each epoch."""
    loader, epochs = trainer.get_train_dataloader(), []
    for epoch in range(epoch_count):
        trainer.batches.start_epoch(epoch, trainer.train_dataset)
        rows = (
            row
            for batch in loader
            for row in zip(batch["input_ids"], batch["attention_mask"], batch["labels"], strict=True)
        )
        epochs.append(sorted((ids[mask == 1].tolist(), labels[labels >= 0].tolist()) for ids, mask, labels in rows))
    return epochs


@pytest.mark.parametrize("family", ["trained", "t5", "bart", "nllb", "marian"])
def test_dropout_splits_same_text_differently_each_epoch(family, tokenizer, tmp_path):
    if family != "trained":
        tokenizer = pretrained_tokenizers.create_tokenizer(family, tmp_path / "tokenizer")
    if family == "nllb":
        tokenizer.src_lang, tokenizer.tgt_lang = "deu_Latn", "eng_Latn"
    (original,) = collect_epochs(make_dropout_trainer(tmp_path, tokenizer), 1)
    first, second = collect_epochs(make_dropout_trainer(tmp_path, tokenizer, subword_dropout=0.5))
    assert first != second
    for side in (0, 1):
        assert sum(len(pair[side]) for pair in first) > sum(len(pair[side]) for pair in original)
    assert sorted(map(tokenizer.batch_decode, map(list, first))) == sorted(
        map(tokenizer.batch_decode, map(list, original))
    )


def test_segmentation_depends_on_seed_but_not_on_batch_or_loader(tokenizer, tmp_path):
    def collect_with(**settings):
        return collect_epochs(make_dropout_trainer(tmp_path, tokenizer, subword_dropout=0.3, **settings))

    workers = {"dataloader_num_workers": 1, "dataloader_persistent_workers": True}
    assert (
        collect_with()
        == collect_with(per_device_train_batch_size=1)
        == collect_with(max_tokens_per_batch=60, **workers)
        != collect_with(seed=1)
    )


def test_dropout_respects_max_positions(tokenizer, tmp_path):
    max_length = max(
        len(side) for pair in collect_epochs(make_dropout_trainer(tmp_path, tokenizer), 1)[0] for side in pair
    )
    model = make_tiny_model("bart", vocab_size=len(tokenizer), max_position_embeddings=max_length)
    (epoch,) = collect_epochs(make_dropout_trainer(tmp_path, tokenizer, model=model, subword_dropout=1.0), 1)
    assert max(len(side) for pair in epoch for side in pair) == max_length


@pytest.mark.parametrize("step", [2, 4, 7])
def test_dropout_run_resumes_exactly(step, tokenizer, tmp_path):
    settings = {"subword_dropout": 0.3, "save_strategy": "steps", "save_steps": 1}
    (uninterrupted := make_dropout_trainer(tmp_path / "uninterrupted", tokenizer, **settings)).train()
    with pytest.raises(SimulatedKill):
        make_dropout_trainer(tmp_path / "interrupted", tokenizer, StepCallback(step), **settings).train()
    (resumed := make_dropout_trainer(tmp_path / "interrupted", tokenizer, **settings)).train(
        resume_from_checkpoint=True
    )
    assert_identical(copy_weights(resumed), copy_weights(uninterrupted))


def test_train_command_splits_each_side_in_its_vocabulary(tmp_path):
    corpus, vocabularies = write_corpus(tmp_path / "corpus"), {"separate_vocabularies": True, "vocab_size": 300}
    for rate in (0, 0.5):
        run = make_run_flags(corpus, tmp_path / str(rate), **vocabularies, source_vocab_size=500, subword_dropout=rate)
        assert run_train(*run) == 0
        assert ("subword_dropout" in (tmp_path / str(rate) / "README.md").read_text()) == bool(rate)
    with pytest.raises(AssertionError):
        assert_identical(load_saved_weights(tmp_path / "0"), load_saved_weights(tmp_path / "0.5"))


def test_dropout_requires_tokenizer(tmp_path):
    with pytest.raises(UsageError, match="processing_class"):
        make_trainer(tmp_path, subword_dropout=0.1).train()

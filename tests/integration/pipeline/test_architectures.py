"""Models that are trained from scratch, and their word2vec embeddings."""

import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from hf_mlo.cli import main
from hf_mlo.config.architectures import ARCHITECTURES
from hf_mlo.config.model_arguments import ModelArguments
from hf_mlo.errors import UsageError
from hf_mlo.model_wrappers.factory import wrap_model
from hf_mlo.pipeline.model_setup import build_model, initialize_word_vectors
from hf_mlo.tokenization.arguments import TokenizerArguments
from hf_mlo.tokenization.encoding import encode_pairs
from hf_mlo.tokenization.pair import TokenizerPair
from hf_mlo.tokenization.word_vectors import build_embedding_table
from tests.helpers.models import TINY_SIZES, count_weights, make_random_batch, make_tiny_model
from tests.helpers.runs import read_json
from tests.helpers.tokenizer_pairs import ENGLISH, GERMAN, PAIRS, make_corpus, make_tokenizers
from tests.helpers.training import SimulatedKill, StepCallback, assert_identical, make_trainer


@pytest.fixture(scope="module")
def tokenizer_pairs(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    return {
        "joint": make_tokenizers(cache, tokenizer_type="word"),
        "separate": make_tokenizers(cache, tokenizer_type="word", separate_vocabularies=True, source_vocab_size=90),
    }


def make_model(tokenizers, architecture="lstm", overrides=None, **extra_flags):
    overrides = TINY_SIZES[architecture] | (overrides or {})
    args = ModelArguments(architecture=architecture, config_overrides=overrides, **extra_flags)
    model = build_model(args, tokenizers)
    if args.word_vectors:
        encoded = encode_pairs(
            make_corpus(), tokenizers, TokenizerArguments(), name="", training=True, max_positions=None
        )
        initialize_word_vectors(args, model, tokenizers, encoded, seed=3)
    return model


def get_embedding_tables(model):
    wrapper = wrap_model(model)
    return wrapper.source_embeddings, wrapper.target_embeddings


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(("vocabulary", "tied"), [("joint", True), ("joint", False), ("separate", True)])
def test_new_model_matches_vocabulary_sizes_and_has_no_unused_parameter(
    tokenizer_pairs, architecture, vocabulary, tied
):
    tokenizers = tokenizer_pairs[vocabulary]
    size_overrides = {"embedding_size": 12} if architecture == "dtmt" else {}  # Tying needs the hidden size.
    model = make_model(tokenizers, architecture, {"tie_word_embeddings": tied} | size_overrides)
    assert [len(table) for table in get_embedding_tables(model)] == [
        tokenizers.source_vocab_size,
        tokenizers.target_vocab_size,
    ]
    source, labels = (
        torch.tensor(tokenizers.encode_sources([GERMAN])),
        torch.tensor(tokenizers.encode_targets([ENGLISH])),
    )
    model(input_ids=source, labels=labels).loss.backward()
    assert [name for name, weight in model.named_parameters() if weight.requires_grad and weight.grad is None] == []


def test_transformer_has_parameter_count_of_transformer_base(tokenizer_pairs):
    with torch.device("meta"):
        model = AutoModelForSeq2SeqLM.from_config(
            ARCHITECTURES["transformer"].create_config(tokenizer_pairs["joint"], {})
        ).model
    assert count_weights(model.encoder.layers, model.decoder.layers) == 44_138_496


def test_loaded_marian_trains_only_parameters_that_it_saves(tmp_path):
    make_tiny_model("marian").save_pretrained(tmp_path / "start")
    trainer = make_trainer(tmp_path, AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "start"), learning_rate=0.01)
    trainer.train()
    trainer.save_model(tmp_path / "end")
    saved_model = AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "end")
    assert_close(saved_model(**make_random_batch()).logits, trainer.model.eval()(**make_random_batch()).logits)


def test_word_vectors_of_each_side_are_trained_on_its_language(tokenizer_pairs):
    tokenizers = tokenizer_pairs["separate"]
    sources, targets = zip(*PAIRS, strict=True)
    sides = (
        (tokenizers.source, tokenizers.encode_sources(sources)),
        (tokenizers.target, tokenizers.encode_targets(targets)),
    )
    for table, (tokenizer, sentences) in zip(
        get_embedding_tables(make_model(tokenizers, word_vectors="corpus")), sides, strict=True
    ):
        assert table.requires_grad
        assert_close(table, torch.from_numpy(build_embedding_table(tokenizer, 8, sentences=sentences, seed=3)))


@pytest.fixture
def vector_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for language, word, first_component in (("de", "Hund", 1), ("en", "dog", 2)):
        (tmp_path / f"vectors.{language}").write_text(f"1 8\n{word} {first_component} 0 0 0 0 0 0 0\n")


@pytest.mark.parametrize("files", ["vectors.{lang}", "vectors.de,vectors.en"])
def test_word_vectors_load_from_one_file_per_language(tokenizer_pairs, vector_files, files):
    tokenizers = tokenizer_pairs["separate"]
    source, target = get_embedding_tables(make_model(tokenizers, word_vectors=files))
    assert source[tokenizers.encode_sources(["Der Hund"])[0][1], 0] == 1
    assert target[tokenizers.encode_targets(["The dog"])[0][1], 0] == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"word_vectors": "vectors.{lang}", "overrides": {"tie_word_embeddings": True}}, "one embedding table"),
        ({"word_vectors": "a,b,c"}, "FILE,FILE"),
        ({"word_vectors": "missing.bin"}, "does not exist"),
        ({"freeze_word_vectors": True}, "random embeddings"),
        ({"architecture": "transformer", "word_vectors": "corpus", "freeze_word_vectors": True}, "frozen"),
        ({"architecture": "transformer", "overrides": {"decoder_vocab_size": 9}}, "--vocab_size"),
        ({"architecture": "transformer", "overrides": {"d_model": 15}}, "valid transformer"),
        ({"architecture": "dtmt", "overrides": {"attention_heads": 5}}, "attention_heads"),
    ],
)
def test_invalid_model_arguments_raise_usage_error(tokenizer_pairs, vector_files, settings, message):
    with pytest.raises(UsageError, match=message):
        make_model(tokenizer_pairs["joint"], **settings)


def train_recipe(recipe, directory, *extra_flags):
    size_flags = [
        "--max_train_samples",
        "96",
        "--max_eval_samples",
        "2",
        "--do_predict",
        "false",
        "--val_max_target_length",
        "8",
    ]
    stage_flags = [
        "--num_train_epochs",
        "2",
        "--mle_pretrain_epochs",
        "1",
        "--cache_dir",
        str(directory.parent / "cache"),
    ]
    assert main(["train", recipe, "--output_dir", str(directory), *size_flags, *stage_flags, *extra_flags]) == 0
    return AutoModelForSeq2SeqLM.from_pretrained(directory)


def test_frozen_vectors_and_batch_norm_weight_carry_over_to_fine_tuning(tmp_path):
    extra_flags = ["--word_vectors", "corpus", "--load_best_model_at_end", "false"]
    first = train_recipe("quickstart_lstm", tmp_path / "first", *extra_flags, "--freeze_word_vectors")
    second = train_recipe(
        "quickstart_lstm", tmp_path / "second", *extra_flags, "--model_name_or_path", str(tmp_path / "first")
    )
    assert_close(get_embedding_tables(second), get_embedding_tables(first), atol=0, rtol=0)
    assert not wrap_model(second).target_embeddings[first.config.pad_token_id].any()  # Zero, as in the word2vec table.
    assert not torch.equal(second.lm_head.weight, first.lm_head.weight)
    assert [model.encoder.blend.weight.item() for model in (first, second)] == pytest.approx([0.8, 0.64])


def test_trained_transformer_needs_no_remote_code(tmp_path):
    model = train_recipe("quickstart_transformer", tmp_path / "run")
    assert type(model).__module__.startswith("transformers.models.")
    assert "auto_map" not in read_json(tmp_path / "run" / "config.json")
    assert not list((tmp_path / "run").glob("*.py"))
    tokenizers = TokenizerPair.from_pretrained(tmp_path / "run")
    assert AutoTokenizer.from_pretrained(tmp_path / "run")([GERMAN]).input_ids == tokenizers.encode_sources([GERMAN])


@pytest.mark.parametrize(
    ("weight", "batching", "expects_warning"),
    [
        (1.0, {"train_sampling_strategy": "group_by_length"}, True),
        (1.0, {"max_tokens_per_batch": 40}, True),
        (1.0, {}, False),
        (0.0, {"max_tokens_per_batch": 40}, False),
    ],
)
def test_batch_norm_with_length_grouped_batches_logs_warning(weight, batching, expects_warning, tmp_path, caplog):
    make_trainer(tmp_path, make_tiny_model("lstm", batch_norm_weight=weight), **batching).get_train_dataloader()
    assert ("length-grouped batches" in caplog.text) == expects_warning


def test_resumed_lstm_matches_uninterrupted_weights_and_statistics(tmp_path):
    def make_lstm_trainer(directory, *callbacks):
        settings = {"num_train_epochs": 3, "save_strategy": "steps", "save_steps": 3, "sentence_objective": "greedy"}
        return make_trainer(
            tmp_path / directory, make_tiny_model("lstm"), extra={"callbacks": list(callbacks)}, **settings
        )

    uninterrupted, resumed = make_lstm_trainer("uninterrupted"), make_lstm_trainer("interrupted")
    uninterrupted.train()
    with pytest.raises(SimulatedKill):
        make_lstm_trainer("interrupted", StepCallback(4)).train()
    resumed.train(resume_from_checkpoint=True)
    assert_identical(resumed.model.state_dict(), uninterrupted.model.state_dict())
    assert resumed.model.encoder.blend.weight.item() == pytest.approx(0.5 * 0.8**2)

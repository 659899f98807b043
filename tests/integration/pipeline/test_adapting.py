"""The train command preserves a pretrained model's search settings, vocabulary layout and languages."""

import json
import shlex
import shutil
from functools import partial

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import (
    AutoConfig,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    DataCollatorForSeq2Seq,
    FSMTTokenizer,
    GenerationConfig,
)

from hf_mlo import Translator
from hf_mlo.cli import main
from hf_mlo.config.recipes import read_recipe
from hf_mlo.config.settings import resolve_settings
from hf_mlo.errors import UsageError
from hf_mlo.model_wrappers.factory import wrap_model
from hf_mlo.model_wrappers.loading import load_model
from hf_mlo.pipeline.run_state.legacy_format import resize_embeddings_as_format_1
from hf_mlo.tokenization.pair import TokenizerPair
from tests.helpers import pretrained_tokenizers
from tests.helpers.fine_tuning import run_fine_tuning
from tests.helpers.mock_hub import extract_snippet
from tests.helpers.model_families import read_beams_and_max_length, save_family_model
from tests.helpers.models import UPSTREAM_MODELS, make_random_batch
from tests.helpers.runs import format_flags, load_saved_weights, read_json, run_train, write_corpus
from tests.helpers.tokenizer_pairs import PAIRS
from tests.helpers.training import assert_identical, make_trainer

PREFIX = "translate German to English: "
BASIC_OVERRIDES = {"scheduled_sampling": "none", "concept_loss_weight": 0, "max_predict_samples": 2}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    directory = write_corpus(tmp_path_factory.mktemp("corpus"), (("train", 12), ("validation", 2), ("test", 3)))
    for language in ("de", "en"):
        with (directory / f"train.{language}").open("a", encoding="utf-8") as file:
            file.write("cœur αβγ\n")
    return directory


@pytest.mark.parametrize(
    ("name", "source_lang", "target_lang"),
    [
        ("marian", "de", "gsw"),
        ("nllb", "gsw_Latn", "bar_Latn"),
        ("m2m100", "gsw", "bar"),
        ("mbart", "gsw", "bar"),
        ("mbart50", "gsw_CH", "en"),
        ("madlad", "de", "gsw"),
    ],
)
def test_run_with_grown_and_trimmed_vocabulary_resumes_exactly_and_loads_with_transformers(
    name, source_lang, target_lang, corpus, tmp_path, monkeypatch, capsys
):
    base_directory, run_directory = save_family_model(name, tmp_path / "base"), tmp_path / "run"
    overrides = {"add_missing_languages": True, "add_missing_characters": True, "trim_vocabulary": True}
    overrides |= {"source_lang": source_lang, "target_lang": target_lang, "save_strategy": "steps", "save_steps": 1}
    overrides |= BASIC_OVERRIDES | {"max_predict_samples": 1}
    assert run_fine_tuning(corpus, base_directory, run_directory, **overrides) == 0
    assert "Trimming saves" in capsys.readouterr().err

    shutil.copytree(run_directory / "checkpoint-1", tmp_path / "again" / "checkpoint-1")
    assert run_fine_tuning(corpus, base_directory, tmp_path / "again", **overrides, cache_dir=tmp_path / "cache") == 0
    assert "Resuming from" in capsys.readouterr().err
    assert_identical(load_saved_weights(tmp_path / "again"), load_saved_weights(run_directory))
    assert run_fine_tuning(corpus, base_directory, run_directory, **overrides, related_language="fr") == 2
    assert "related_language" in capsys.readouterr().err.splitlines()[-1]

    monkeypatch.chdir(tmp_path)
    exec(extract_snippet((run_directory / "README.md").read_text()), namespace := {})
    tokenizers = TokenizerPair.from_pretrained(run_directory)
    assert namespace["inputs"]["input_ids"].tolist() == tokenizers.encode_sources([namespace["text"]])
    first_token_ids = namespace["model"].generate(**namespace["inputs"])[0, :2].tolist()
    assert {tokenizers.forced_bos_token_id, tokenizers.decoder_start_token_id} <= {None, *first_token_ids}


@pytest.mark.parametrize(
    ("name", "initial_overrides", "resume_overrides"),
    [
        ("madlad", {"source_prefix": ""}, {}),
        ("flan", {"add_missing_characters": True}, {"add_missing_characters": True}),
    ],
)
def test_format_1_run_resumes_with_its_prefix_and_vocabulary_layout(
    name, initial_overrides, resume_overrides, corpus, tmp_path
):
    base_directory, run_directory, resumed_directory = (
        save_family_model(name, tmp_path / "base"),
        tmp_path / "run",
        tmp_path / "again",
    )
    overrides = BASIC_OVERRIDES | {
        "save_strategy": "steps",
        "save_steps": 1,
        "keep_placeholders": False,
        "test_file": None,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "hf_mlo.pipeline.model_setup.fit_vocabulary",
            lambda model, size, _: resize_embeddings_as_format_1(model, size),
        )
        assert run_fine_tuning(corpus, base_directory, run_directory, **overrides | initial_overrides) == 0
    record_path = (
        shutil.copytree(run_directory / "checkpoint-1", resumed_directory / "checkpoint-1") / "run_record.json"
    )
    record_path.write_text(json.dumps(read_json(record_path) | {"first_format": 1}))
    assert run_fine_tuning(corpus, base_directory, resumed_directory, **overrides | resume_overrides) == 0
    assert_identical(load_saved_weights(resumed_directory), load_saved_weights(run_directory))


def test_grown_marian_keeps_pad_token_last_with_zero_embedding(corpus, tmp_path, capsys):
    base_directory = save_family_model("marian", tmp_path / "base")
    assert (
        run_fine_tuning(corpus, base_directory, tmp_path / "run", **BASIC_OVERRIDES, add_missing_characters=True) == 0
    )
    base_model, model = (AutoModelForSeq2SeqLM.from_pretrained(tmp_path / name) for name in ("base", "run"))
    embeddings, generation_config = model.get_input_embeddings().weight, model.generation_config
    last_id = len(embeddings) - 1
    assert last_id > base_model.config.pad_token_id
    assert AutoTokenizer.from_pretrained(tmp_path / "run").pad_token_id == last_id
    assert (model.config.decoder_start_token_id, generation_config.decoder_start_token_id) == (last_id, last_id)
    assert generation_config.bad_words_ids == [[last_id]]
    assert not embeddings[last_id].any()
    assert not torch.equal(embeddings[:3], base_model.get_input_embeddings().weight[:3])
    assert main(["export", *map(str, [tmp_path / "run", "--output", tmp_path / "x", "--quantization", "float32"])]) == 0
    assert "20 of 20 translations are the same" in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("overrides", "expected_search"),
    [
        ({}, (4, 50)),
        ({"val_max_target_length": 40}, (4, 50)),
        ({"max_target_length": 60}, (4, 60)),
        ({"num_beams": 1, "generation_max_length": 40}, (1, 40)),
    ],
    ids=str,
)
def test_model_keeps_search_settings_that_no_flag_overrides(overrides, expected_search, corpus, tmp_path, capsys):
    base_directory = save_family_model("marian", tmp_path / "base")
    generation_config = GenerationConfig.from_pretrained(base_directory)
    generation_config.update(num_beams=4, max_length=50)
    generation_config.save_pretrained(base_directory)
    upstream_flags = {
        "model_name_or_path": base_directory,
        "source_lang": "de",
        "target_lang": "en",
        "train_file": corpus / "train",
    }
    upstream_flags |= {"do_train": True, "max_steps": 1, "output_dir": tmp_path / "run", "cache_dir": corpus / "cache"}
    for _ in range(2):  # The first command trains, and the second finds the run finished.
        assert run_train(*format_flags(**upstream_flags | overrides)) == 0
    assert (
        read_beams_and_max_length(tmp_path / "run")
        == read_beams_and_max_length(tmp_path / "run" / "checkpoint-1")
        == expected_search
    )
    assert "than the saved model" not in capsys.readouterr().err


@pytest.mark.parametrize(("name", "prefix"), [("t5", PREFIX), ("nllb", None), ("marian", None), ("madlad", None)])
def test_printed_translate_command_reproduces_base_model_predictions(name, prefix, corpus, tmp_path, capsys):
    scoring_flags = {
        "model_name_or_path": save_family_model(name, tmp_path / "base"),
        "source_prefix": prefix,
        "do_train": False,
    }
    scoring_flags |= {"train_file": corpus / "train", "test_file": corpus / "test", "generation_max_length": 6}
    assert (
        run_train(
            "finetune_opus_mt", *format_flags(**scoring_flags, output_dir=tmp_path / "run", cache_dir=corpus / "cache")
        )
        == 0
    )
    command = shlex.split(capsys.readouterr().out.splitlines()[-1].partition(" | ")[2])
    file_flags = format_flags(input=corpus / "test.de", output=tmp_path / "out", max_length=6, num_beams=4)
    assert main([*command[1:], *file_flags, "--no_split_sentences"]) == 0
    assert (tmp_path / "out").read_text().split() == (
        tmp_path / "run" / "generated_predictions.txt"
    ).read_text().split()
    assert (prefix or "--target_lang") in command


@pytest.mark.parametrize(
    ("name", "prefix", "expected_prefix"),
    [("t5", PREFIX, PREFIX), ("marian", ">>fra<< ", ">>fra<< "), ("t5", "German: ", "")],
)
def test_trainer_saves_source_prefix(name, prefix, expected_prefix, tmp_path):
    base_directory = save_family_model(name, tmp_path / "base")
    tokenizer = AutoTokenizer.from_pretrained(base_directory)
    pairs = [dict(tokenizer(prefix + source, text_target=target)) for source, target in PAIRS[:8]]
    extra = {"processing_class": tokenizer, "data_collator": DataCollatorForSeq2Seq(tokenizer)}
    make_trainer(tmp_path / "run", AutoModelForSeq2SeqLM.from_pretrained(base_directory), pairs, extra).save_model()
    tokenizers = TokenizerPair.from_pretrained(tmp_path / "run")
    assert tokenizers.source_prefix == expected_prefix
    assert tokenizers.encode_sources([prefix + PAIRS[0][0]]) == [pairs[0]["input_ids"]]  # No second prefix.


def test_missing_required_prefix_logs_warning(tmp_path, caplog):
    base_directory, prefixes = (
        save_family_model("t5", tmp_path / "base"),
        {("en", "fr"): "translate English to French: "},
    )
    TokenizerPair.from_pretrained(base_directory, prefixes=prefixes, target_lang="fr")
    assert not caplog.text
    TokenizerPair.from_pretrained(base_directory, prefixes=prefixes)
    assert "give --target_lang or --source_prefix" in caplog.text


def test_model_saved_for_one_task_selects_prefix_of_another(tmp_path, caplog):
    prefixes = {("en", "de"): "translate English to German: ", ("en", "fr"): "translate English to French: "}
    base_directory, run_directory = save_family_model("t5", tmp_path / "base"), tmp_path / "run"
    TokenizerPair.from_pretrained(
        base_directory, prefixes=prefixes, source_lang="en", target_lang="de"
    ).save_pretrained(run_directory)
    assert (
        TokenizerPair.from_pretrained(run_directory, prefixes=prefixes, target_lang="fr").source_prefix
        == prefixes["en", "fr"]
    )
    assert not caplog.text
    tokenizers = TokenizerPair.from_pretrained(run_directory, prefixes=prefixes, source_lang="it")
    assert tokenizers.source_prefix == prefixes["en", "de"]
    assert "Keeping the prefix" in caplog.text
    for directory in (base_directory, run_directory):
        with pytest.raises(UsageError, match="no tag or prefix for en to it"):
            TokenizerPair.from_pretrained(directory, prefixes=prefixes, target_lang="it")


@pytest.mark.parametrize("overrides", [{"do_eval": False}, {"validation_holdout": 0}, {"eval_strategy": "no"}], ids=str)
def test_early_stopping_recipe_trains_without_validation(overrides):
    training = resolve_settings(read_recipe("finetune_opus_mt"), overrides).training
    assert training.do_train
    assert not training.early_stopping_patience


def test_madlad_checkpoint_loads_with_its_embeddings_and_tag(tmp_path):
    base_directory = save_family_model("madlad", tmp_path / "base")
    weights = load_file(base_directory / "model.safetensors")
    weights["decoder.embed_tokens.weight"] = embeddings = weights.pop("shared.weight")
    save_file(weights, base_directory / "model.safetensors", {"format": "pt"})
    assert torch.equal(load_model(str(base_directory)).encoder.embed_tokens.weight, embeddings)
    assert TokenizerPair.from_pretrained(base_directory, target_lang="fr-CA").source_prefix == "<2fr> "


def make_uncommon_model(model_type, vocab_size):
    special_ids = {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
    stack_config = {
        "vocab_size": vocab_size,
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "head_dim": 8,
    }
    stack_config |= special_ids | {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.3}
    fairseq_config = UPSTREAM_MODELS["bart"][1] | special_ids | {"decoder_start_token_id": 2}
    settings = {
        "t5gemma": {"encoder": stack_config, "decoder": stack_config, "vocab_size": vocab_size},
        "nllb-moe": fairseq_config | {"vocab_size": vocab_size, "num_experts": 2, "decoder_sparse_step": 1},
        "fsmt": fairseq_config | {"langs": ["de", "en"], "src_vocab_size": vocab_size, "tgt_vocab_size": vocab_size},
    }
    torch.manual_seed(0)
    return AutoModelForSeq2SeqLM.from_config(AutoConfig.for_model(model_type, **settings[model_type]))


def save_fsmt_tokenizer(directory, is_joint=True):
    letters = sorted(set("".join(text for pair in PAIRS for text in pair)) - {" "})
    tokens = [*letters, *(f"{letter}</w>" for letter in letters)]
    directory.mkdir()
    for side, order in (("src", tokens), ("tgt", tokens if is_joint else tokens[::-1])):
        ids = {token: index for index, token in enumerate([*pretrained_tokenizers.FAIRSEQ_SPECIALS, *order])}
        (directory / f"vocab-{side}.json").write_text(json.dumps(ids))
    (directory / "merges.txt").write_text("")
    files = (str(directory / name) for name in ("vocab-src.json", "vocab-tgt.json", "merges.txt"))
    tokenizer = FSMTTokenizer(["de", "en"], *files)
    tokenizer.save_pretrained(directory)
    return tokenizer


def test_fsmt_with_separate_vocabularies_is_rejected(corpus, tmp_path, capsys):
    make_uncommon_model("fsmt", len(save_fsmt_tokenizer(tmp_path / "base", is_joint=False))).save_pretrained(
        tmp_path / "base"
    )
    assert run_fine_tuning(corpus, tmp_path / "base", tmp_path / "run") == 2
    assert "can encode only sources" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("model_type", "trim_vocabulary"), [("t5gemma", False), ("t5gemma", True), ("nllb-moe", True), ("fsmt", False)]
)
def test_uncommon_families_train_and_match_generate(model_type, trim_vocabulary, corpus, tmp_path):
    save_tokenizer = (
        save_fsmt_tokenizer if model_type == "fsmt" else partial(pretrained_tokenizers.create_tokenizer, "bart")
    )
    model = make_uncommon_model(model_type, len(save_tokenizer(tmp_path / "base")))
    model.save_pretrained(tmp_path / "base")
    labels = make_random_batch()["labels"]
    wrap_model(model).shift_labels(labels)
    assert torch.equal(labels, make_random_batch()["labels"])

    overrides = {"num_beams": 2, "max_predict_samples": 2, "trim_vocabulary": trim_vocabulary, "learning_rate": 1e-3}
    assert run_fine_tuning(corpus, tmp_path / "base", tmp_path / "run", **overrides) == 0
    translator, tokenizers = (
        Translator.from_pretrained(tmp_path / "run"),
        TokenizerPair.from_pretrained(tmp_path / "run"),
    )
    generated = translator.model.generate(torch.tensor(tokenizers.encode_sources([PAIRS[0][0]])))
    assert translator([PAIRS[0][0]]) == [tokenizers.decode(generated)[0].strip()] != [""]

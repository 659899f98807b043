"""Defaults that depend on the corpus or on the starting model, for a new run and for one of format 2."""

import errno
import json

import pytest
from datasets.arrow_writer import ArrowWriter
from transformers import GenerationConfig

from hf_mlo import Translator
from hf_mlo.cli import main
from hf_mlo.config.command import resolve_command
from hf_mlo.config.flags import parse_flags
from hf_mlo.pipeline.preparation import prepare_training
from tests.helpers.fine_tuning import make_fine_tuning_flags, run_fine_tuning, save_family
from tests.helpers.runs import make_run_flags, read_json, read_lines, read_results, run_train, write_corpus

FAST_OVERRIDES = {"max_steps": 1, "mle_pretrain_epochs": 0, "scheduled_sampling": "none", "sampling_decay": None}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"), (("train", 12), ("validation", 3), ("test", 3)))


@pytest.fixture
def long_corpus(corpus, tmp_path):
    """The 12 training pairs, one with a long source, and one with a long target."""
    rows = list(zip(read_lines(corpus / "train.de"), read_lines(corpus / "train.en"), strict=True))
    rows += [("Hund " * 50, "dog " * 20), ("Katze " * 20, "cat " * 50)]
    (tmp_path / "long.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in rows), encoding="utf-8")
    return {"train_file": tmp_path / "long.tsv", "max_source_length": 45, "max_target_length": 45}


def save_model_with_search(directory, **search):
    tokenizer = save_family("bart", directory)
    config = GenerationConfig.from_pretrained(directory)
    config.update(**search)
    config.save_pretrained(directory)
    return tokenizer


def prepare_run(arguments, first_format=None):
    return prepare_training(resolve_command(None, parse_flags(arguments), first_format))


def test_long_training_pairs_are_dropped_and_counted(corpus, long_corpus, tmp_path, caplog):
    run = prepare_run(make_run_flags(corpus, tmp_path / "run", **long_corpus))
    assert len(run.datasets.train_pairs) == 12
    assert "dropped 2 of 14 pairs with a source of more than 45 tokens (`max_source_length`)" in caplog.text


def test_upstream_command_truncates_long_pairs(corpus, long_corpus, tmp_path):
    save_family("bart", tmp_path / "base")
    flags = make_fine_tuning_flags(corpus, tmp_path / "base", tmp_path / "run", do_train=True, **long_corpus)
    assert len(prepare_run(flags).datasets.train_pairs) == 14


def test_corpus_with_nearly_all_pairs_too_long_is_rejected(corpus, tmp_path, capsys):
    rows = [f"{'ein Hund ' * 9}{index}\t{'a dog ' * 9}{index}\n" for index in range(20)]
    (tmp_path / "long.tsv").write_text("".join([*rows, "Hund\tdog\n"]))
    assert (
        run_train(*make_run_flags(corpus, tmp_path / "run", train_file=tmp_path / "long.tsv", max_target_length=9)) == 2
    )
    assert "All but 1 of the 21 pairs" in capsys.readouterr().err


def test_format_2_run_resumes_with_truncated_pairs_and_bleu(corpus, long_corpus, tmp_path):
    overrides = FAST_OVERRIDES | long_corpus | {"metrics": "ter"}
    assert run_train(*make_run_flags(corpus, tmp_path / "run", study_format=2, **overrides)) == 0
    for path in (tmp_path / "run").rglob("run_record.json"):
        path.write_text(json.dumps(read_json(path) | {"format_version": 2}))
    assert run_train(*make_run_flags(corpus, tmp_path / "run", **overrides | {"max_steps": 2})) == 0
    record = read_json(tmp_path / "run" / "run_record.json")
    assert (record["first_format"], record["settings"]["metric_for_best_model"]) == (2, "bleu")
    assert read_results(tmp_path / "run")["train_samples"] == 14


def test_finished_run_keeps_its_metric_and_reports_loops_once(corpus, tmp_path, capsys):
    overrides = FAST_OVERRIDES | {"val_max_target_length": 80, "learning_rate": 0}
    overrides |= {"num_beams": 2, "choose_length_penalty": True}
    assert run_train(*make_run_flags(corpus, tmp_path, metrics="ter", **overrides)) == 0
    stderr = capsys.readouterr().err
    assert "by validation ter" in stderr
    assert stderr.count("the limit of 80 tokens") == stderr.count("loop until the limit") == 1
    assert run_train(*make_run_flags(corpus, tmp_path, metrics="nist", **overrides)) == 0
    assert "is finished" in capsys.readouterr().err
    assert {"eval_ter", "eval_nist"} <= read_results(tmp_path).keys()


def test_each_direction_is_tested_translated_and_exported_with_its_prefix(corpus, tmp_path):
    files = {name: f"{corpus / name}.de,{corpus / name}.en,target_lang=fr" for name in ("train", "test")}
    overrides = {"train_file": [corpus / "train", f"{files['train']},source_prefix=FR: "], "test_file": files["test"]}
    overrides |= {"trust_data": True, "source_prefix": "EN: ", "score_before": False}
    save_family("t5", tmp_path / "base")
    assert run_fine_tuning(corpus, tmp_path / "base", tmp_path / "run", **FAST_OVERRIDES | overrides) == 0
    assert (
        main(["export", str(tmp_path / "run"), "--output", str(tmp_path / "export"), "--quantization", "float32"]) == 0
    )
    for name in ("run", "export"):
        for target_lang, expected_prefix in ((None, "EN: "), ("fr", "FR: ")):
            translator = Translator.from_pretrained(tmp_path / name, device="cpu", target_lang=target_lang)
            assert translator.tokenizers.source_prefix == expected_prefix


@pytest.mark.parametrize(
    ("name", "value", "is_dropped"),
    [
        ("min_length", 60, True),
        ("min_length", 2, False),
        ("min_new_tokens", 60, True),
        ("no_repeat_ngram_size", 1, True),
        ("no_repeat_ngram_size", 30, False),
        ("encoder_no_repeat_ngram_size", 1, True),
        ("forced_bos_token_id", 3, True),
        ("suppress_tokens", list(range(5, 200)), True),
        ("bad_words_ids", [[token_id] for token_id in range(5, 200)], True),
        ("bad_words_ids", [[1]], False),
        ("max_length", 4, True),
        ("max_new_tokens", 4, True),
    ],
)
def test_only_search_settings_that_exclude_targets_are_dropped(name, value, is_dropped, corpus, tmp_path, caplog):
    caplog.set_level("INFO", "hf_mlo")
    save_model_with_search(tmp_path / "base", **{name: value})
    flags = make_fine_tuning_flags(corpus, tmp_path / "base", tmp_path / "run", val_max_target_length=62)
    saved_config = prepare_run(flags).searches.saved
    assert getattr(saved_config, name) == (62 if name == "max_length" else None if is_dropped else value)
    assert saved_config.max_length == 62
    assert ("so it is dropped" in caplog.text) == is_dropped


def test_dropped_setting_affects_neither_scores_nor_baseline_nor_saved_model(corpus, tmp_path):
    # The bias makes the end token the likeliest, so only `min_length` prevents empty translations.
    tokenizer = save_model_with_search(tmp_path / "base")
    save_model_with_search(tmp_path / "base", min_length=60, sequence_bias=[[[tokenizer.eos_token_id], 100.0]])
    assert run_fine_tuning(corpus, tmp_path / "base", tmp_path / "run", **FAST_OVERRIDES) == 0
    for filename in ("before_predictions.txt", "generated_predictions.txt"):
        assert read_lines(tmp_path / "run" / filename) == [""] * 3
    assert "min_length" not in read_json(tmp_path / "run" / "generation_config.json")
    format_2_flags = make_fine_tuning_flags(corpus, tmp_path / "base", tmp_path / "old")
    assert prepare_run(format_2_flags, first_format=2).searches.saved.min_length == 60


def test_generation_config_flag_is_saved_with_target_language_tag(corpus, tmp_path):
    tokenizer = save_family("m2m100", tmp_path / "base")
    GenerationConfig(num_beams=3, no_repeat_ngram_size=1).save_pretrained(tmp_path / "search")
    overrides = FAST_OVERRIDES | {"generation_config": tmp_path / "search", "val_max_target_length": 4}
    assert run_fine_tuning(corpus, tmp_path / "base", tmp_path / "run", **overrides) == 0
    config = GenerationConfig.from_pretrained(tmp_path / "run")
    assert (config.num_beams, config.no_repeat_ngram_size) == (3, 1)
    assert (config.forced_bos_token_id, config.eos_token_id) == (tokenizer.get_lang_id("en"), tokenizer.eos_token_id)


def test_full_cache_during_tokenization_is_usage_error(corpus, tmp_path, monkeypatch, capsys):
    def raise_disk_full(*args, **kwargs):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(ArrowWriter, "write_batch", raise_disk_full)
    assert run_train(*make_run_flags(corpus, tmp_path / "run", cache_dir=tmp_path / "cache")) == 2
    assert "No space left on device. Choose another --cache_dir." in capsys.readouterr().err

"""The train command from end to end."""

import json
import shutil

import pytest
import sacrebleu
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from hf_mlo import Translator
from tests.helpers.runs import (
    format_flags,
    load_saved_weights,
    make_run_flags,
    read_directory_files,
    read_json,
    read_lines,
    read_results,
    read_trainer_state,
    run_train,
    write_corpus,
)
from tests.helpers.training import assert_identical

UPSTREAM_FILES = {
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
    "training_args.bin",
    "trainer_state.json",
    "train_results.json",
    "eval_results.json",
    "predict_results.json",
    "all_results.json",
    "generated_predictions.txt",
    "README.md",
}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="module")
def finished_run(corpus, tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished")
    assert run_train(*make_run_flags(corpus, directory, num_beams=2)) == 0
    return directory


@pytest.fixture
def finished_run_copy(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "run")


def test_train_writes_upstream_files_and_metrics(finished_run):
    assert {path.name for path in finished_run.iterdir()} >= UPSTREAM_FILES
    metrics = read_results(finished_run)
    assert [metrics[f"{split}_samples"] for split in ("train", "eval", "predict")] == [48, 7, 11]
    assert {f"{split}_{name}" for split in ("eval", "predict") for name in ("bleu", "gen_len", "loss")} <= set(metrics)


def test_throughput_counts_unpadded_target_tokens(finished_run, corpus):
    token_count = sum(map(len, AutoTokenizer.from_pretrained(finished_run)(read_lines(corpus / "train.en")).input_ids))
    metrics = read_results(finished_run, "train")
    assert metrics["train_target_tokens_per_second"] * metrics["train_runtime"] == pytest.approx(
        2 * token_count, rel=0.01
    )


def test_saved_model_reproduces_predictions_length_and_loss(finished_run, corpus):
    predictions, sources = read_lines(finished_run / "generated_predictions.txt"), read_lines(corpus / "test.de")
    assert Translator.from_pretrained(finished_run, device="cpu")(sources) == predictions
    model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(finished_run), AutoTokenizer.from_pretrained(finished_run)
    outputs = [model.generate(**tokenizer(source, return_tensors="pt"))[0] for source in sources]
    assert [text.strip() for text in tokenizer.batch_decode(outputs, skip_special_tokens=True)] == predictions
    assert read_results(finished_run)["predict_gen_len"] == pytest.approx(
        sum(len(ids) - 1 for ids in outputs) / 11, abs=1e-4
    )
    batch = tokenizer(sources, padding=True, return_tensors="pt")
    labels = tokenizer(
        read_lines(corpus / "test.en"), padding=True, truncation=True, max_length=12, return_tensors="pt"
    )
    batch["labels"] = labels.input_ids.masked_fill(labels.attention_mask == 0, -100)
    assert read_results(finished_run)["predict_loss"] == pytest.approx(model(**batch).loss.item(), rel=1e-5)


def test_train_learns_and_scores_raw_references_like_sacrebleu(corpus, tmp_path, capsys):
    (tmp_path / "odd.de").write_text("".join(f"{line}\n" for line in read_lines(corpus / "train.de")[:20]))
    # The references have out-of-vocabulary words, and half of them exceed the length limit.
    references = [
        f"{line} ☃ and so on" + (" on" * 12 if index % 2 else "")
        for index, line in enumerate(read_lines(corpus / "train.en")[:20])
    ]
    (tmp_path / "odd.en").write_text("".join(f"{line}\n" for line in references))
    test_files = [f"odd={tmp_path / 'odd'}", f"plain={corpus / 'test'}"]
    overrides = {"tokenizer_type": "word", "num_train_epochs": 16, "mle_pretrain_epochs": 15, "validation_file": None}
    overrides |= {"drop_overlap": False, "save_strategy": "no", "metrics": ["chrf", "token_accuracy"]}
    assert run_train(*make_run_flags(corpus, tmp_path / "run", test_file=test_files, **overrides)) == 0
    translations, metrics = (
        read_lines(tmp_path / "run" / "generated_predictions_odd.txt"),
        read_results(tmp_path / "run"),
    )
    assert metrics["predict_odd_bleu"] == pytest.approx(
        sacrebleu.corpus_bleu(translations, [references]).score, abs=1e-4
    )
    assert metrics["predict_odd_bleu"] > 0.5
    assert metrics["predict_plain_token_accuracy"] > 25
    assert "tok:13a" in metrics["predict_plain_bleu_signature"]
    output = capsys.readouterr()
    assert "Objectives: cross-entropy; concept equalization (weight 1); MLO word term" in output.err
    assert "hf-mlo translate" in output.out


def test_lowercased_model_is_scored_without_case_and_long_targets_are_not_truncated(tmp_path, capsys):
    (tmp_path / "long.tsv").write_text(f"Eins.\t{'La ' * 60}\n" * 4)
    corpora = {f"{split}_file": tmp_path / "long.tsv" for split in ("train", "test")} | {"validation_file": None}
    overrides = {"val_max_target_length": None, "casing": "lower", "num_train_epochs": 8, "save_strategy": "no"}
    assert run_train(*make_run_flags(tmp_path, tmp_path / "run", **corpora, **overrides)) == 0
    assert "case:lc" in read_results(tmp_path / "run")["predict_bleu_signature"]
    assert read_results(tmp_path / "run")["predict_gen_len"] >= 60
    assert "loop until the limit of 128 tokens: 4 of 4" in capsys.readouterr().err
    assert len(Translator.from_pretrained(tmp_path / "run")(["Eins."])[0].split()) >= 60


def test_upstream_script_command_line_runs(finished_run, corpus, tmp_path):
    files = format_flags(**{f"{split}_file": corpus / f"{split}.json" for split in ("train", "validation", "test")})
    upstream_flags = """
        --do_train --do_eval --do_predict --source_lang de_DE --target_lang en_XX --per_device_train_batch_size=16
        --overwrite_output_dir --predict_with_generate --warmup_ratio 0.5 --evaluation_strategy epoch --group_by_length
        --num_train_epochs 2 --logging_steps 1 --no_cuda --save_safetensors True --max_target_length 12 --report_to none
        --max_train_samples 32 --pad_to_max_length --max_source_length 40 --learning_rate 1e-3 --sortish_sampler"""
    assert (
        run_train(
            *upstream_flags.split(),
            *files,
            *format_flags(model_name_or_path=finished_run, output_dir=tmp_path / "run", cache_dir=tmp_path),
        )
        == 0
    )
    assert {path.name for path in (tmp_path / "run").iterdir()} >= UPSTREAM_FILES
    history = read_trainer_state(tmp_path / "run")["log_history"]
    assert [record["learning_rate"] for record in history if "loss" in record] == pytest.approx([0, 5e-4, 1e-3, 5e-4])
    assert sum("eval_bleu" in record for record in history) == 2


def test_json_arguments_file_and_dataset_directory_are_accepted(finished_run, corpus, tmp_path):
    (tmp_path / "dataset").mkdir()
    for split in ("train", "validation", "test"):
        shutil.copy(corpus / f"{split}.json", tmp_path / "dataset")
    arguments = {"model_name_or_path": str(finished_run), "dataset_name": str(tmp_path / "dataset"), "do_predict": True}
    arguments |= {
        "source_lang": "de",
        "target_lang": "en",
        "output_dir": str(tmp_path / "run"),
        "cache_dir": str(tmp_path),
    }
    arguments |= {"predict_with_generate": True, "num_beams": 2, "val_max_target_length": 12, "use_cpu": True}
    (tmp_path / "arguments.json").write_text(json.dumps(arguments))
    assert run_train(tmp_path / "arguments.json") == 0
    assert read_lines(tmp_path / "run" / "generated_predictions.txt") == read_lines(
        finished_run / "generated_predictions.txt"
    )


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"train_file": "no/such/corpus"}, "no/such/corpus"),
        ({"word_loss_weight": -1}, "word_loss_weight"),
        ({"learning_rat": 1, "learnin_rate": 1}, "Did you mean --learning_rate"),
        ({"learning_rate": "fast"}, "learning_rate"),
        ({"per_device_train_batch_size": 0}, "per_device_train_batch_size"),
        ({"eval_strategy": "often"}, "eval_strategy"),
        ({"config_overrides": "hiden_size=4"}, "hidden_size"),
        ({"config_overrides": "hidden_size=wide"}, "hidden_size"),
        ({"config_overrides": "dropout=2"}, "dropout"),
        ({"architecture": None}, "--architecture"),
        ({"architecture": None, "model_name_or_path": "./no/such/model"}, "no/such/model"),
        ({"source_lang": None}, "source_lang"),
        ({"metrics": "meteor"}, "meteor"),
        ({"metric_for_best_model": "ter"}, "--metrics"),
        ({"resume_from_checkpoint": "nowhere"}, "nowhere"),
        ({"gradient_checkpointing": True}, "checkpointing"),
        ({"report_to": "no_such_logger"}, "report_to"),
        ({"max_steps": 0}, "max_steps"),
        ({"adam_beta1": 2}, "adam_beta1"),
        ({"lr_scheduler_type": "cosine_with_min_lr"}, "min_lr"),
        ({"length_penalty": 1000}, "length_penalty"),
    ],
    ids=str,
)
def test_bad_input_exits_with_2_before_anything_is_written(overrides, expected_message, corpus, tmp_path, capsys):
    assert run_train(*make_run_flags(corpus, tmp_path / "run", **overrides)) == 2
    assert expected_message in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("source", "target", "expected_message"), [("a\nb\n", "A\n", "bad.en"), ("a\n\n", "\nB\n", "bad")]
)
def test_misaligned_or_empty_corpus_is_rejected(source, target, expected_message, corpus, tmp_path, capsys):
    (tmp_path / "bad.de").write_text(source)
    (tmp_path / "bad.en").write_text(target)
    assert run_train(*make_run_flags(corpus, tmp_path / "run", train_file=tmp_path / "bad")) == 2
    assert expected_message in capsys.readouterr().err.partition("error:")[2]


def test_non_finite_loss_exits_with_1(corpus, tmp_path, capsys):
    assert run_train(*make_run_flags(corpus, tmp_path, learning_rate=1e30)) == 1
    assert "not finite at step" in capsys.readouterr().err


def test_finished_run_is_not_trained_again(corpus, finished_run_copy, capsys):
    files_before = read_directory_files(finished_run_copy)
    assert run_train(*make_run_flags(corpus, finished_run_copy, num_beams=2)) == 0
    stderr = capsys.readouterr().err
    assert "not trained again" in stderr
    assert "These scores use another" not in stderr
    files_after = read_directory_files(finished_run_copy)
    assert set(files_after) == set(files_before)
    assert {path.name for path in files_before if files_before[path] != files_after[path]} <= {
        f"{split}_results.json" for split in ("eval", "predict", "all")
    }


def test_rescoring_with_other_num_beams_warns_that_saved_setting_stays(corpus, finished_run_copy, capsys):
    assert run_train(*make_run_flags(corpus, finished_run_copy, num_beams=3)) == 0
    assert "another num_beams than the saved model" in capsys.readouterr().err


def test_dataloader_drop_last_does_not_affect_validation_or_test(corpus, tmp_path):
    assert (
        run_train(
            *make_run_flags(corpus, tmp_path, max_steps=1, dataloader_drop_last=True, per_device_eval_batch_size=4)
        )
        == 0
    )
    assert len(read_lines(tmp_path / "generated_predictions.txt")) == 11


def test_scoring_another_test_set_keeps_previous_results(corpus, finished_run_copy):
    files_before = read_directory_files(finished_run_copy)
    assert run_train(*make_run_flags(corpus, finished_run_copy, do_predict=True, test_file=corpus / "validation")) == 0
    assert len(read_lines(finished_run_copy / "generated_predictions.txt")) == 7
    retained_contents = set(read_directory_files(finished_run_copy).values())
    assert {path.name for path, content in files_before.items() if content not in retained_contents} == {
        "all_results.json"
    }


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"max_train_samples": 40}, "training data"),
        ({"max_eval_samples": 4}, "validation data"),
        ({"vocab_size": 300}, "tokenizer"),
        ({"config_overrides": "embedding_size=16,hidden_size=8,encoder_layers=1,dropout=0.1"}, "hidden_size"),
        ({"sentence_loss_weight": 10}, "sentence_loss_weight was 150.0 and is now 10.0"),
        ({"max_steps": 11}, "past a `max_steps` of 11"),
        ({"num_train_epochs": 1.5}, "past a `num_train_epochs` of 1.5"),
    ],
    ids=str,
)
def test_changed_run_is_rejected_with_the_difference(overrides, expected_message, corpus, finished_run_copy, capsys):
    files_before = read_directory_files(finished_run_copy)
    assert run_train(*make_run_flags(corpus, finished_run_copy, **overrides)) == 2
    assert expected_message in capsys.readouterr().err.splitlines()[-1]
    assert read_directory_files(finished_run_copy) == files_before


def test_option_missing_from_record_takes_its_default(corpus, finished_run_copy, capsys):
    for path in finished_run_copy.rglob("run_record.json"):
        record = read_json(path)
        del record["settings"]["risk_num_beams"]
        path.write_text(json.dumps(record))
    assert run_train(*make_run_flags(corpus, finished_run_copy, risk_num_beams=2)) == 2
    assert "risk_num_beams was 4 and is now 2" in capsys.readouterr().err
    assert run_train(*make_run_flags(corpus, finished_run_copy)) == 0


def test_resume_with_another_starting_model_is_rejected(corpus, finished_run, tmp_path, capsys):
    def fine_tune_from(model):
        overrides = {"architecture": None, "config_overrides": None, "max_steps": 1, "mle_pretrain_epochs": 0}
        return run_train(*make_run_flags(corpus, tmp_path, model_name_or_path=model, **overrides))

    assert (fine_tune_from(finished_run), fine_tune_from(finished_run / "checkpoint-6")) == (0, 2)
    assert "model_name_or_path" in capsys.readouterr().err.splitlines()[-1]


def test_non_empty_directory_is_rejected_or_backed_up(corpus, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "README.md").write_text("mine")
    assert run_train(*make_run_flags(corpus, tmp_path / "run", max_steps=1)) == 2
    for _ in range(2):
        assert run_train(*make_run_flags(corpus, tmp_path / "run", max_steps=1, overwrite_output_dir=True)) == 0
    assert (tmp_path / "run.previous" / "README.md").read_text() == "mine"
    assert (tmp_path / "run.previous.2" / "model.safetensors").exists()


def test_extended_run_keeps_previous_model(corpus, finished_run, finished_run_copy):
    assert run_train(*make_run_flags(corpus, finished_run_copy, num_train_epochs=3)) == 0
    assert read_results(finished_run_copy, "train")["epoch"] == 3
    assert_identical(load_saved_weights(finished_run_copy / "superseded"), load_saved_weights(finished_run))


def test_resume_from_explicit_checkpoint_keeps_later_checkpoints(corpus, finished_run, finished_run_copy):
    assert (
        run_train(*make_run_flags(corpus, finished_run_copy, resume_from_checkpoint=finished_run_copy / "checkpoint-6"))
        == 0
    )
    assert_identical(load_saved_weights(finished_run_copy), load_saved_weights(finished_run))
    assert (finished_run_copy / "superseded" / "checkpoint-12").is_dir()


def test_access_tokens_are_not_written_to_disk(corpus, tmp_path):
    assert run_train(*make_run_flags(corpus, tmp_path, max_steps=1, token="hf_secret", hub_token="hf_secret")) == 0
    assert not any(b"hf_secret" in content for content in read_directory_files(tmp_path).values())
    assert torch.load(tmp_path / "training_args.bin", weights_only=False).max_steps == 1

"""The model card that the train command writes, and its pushes to the Hub."""

import json

import pytest
from huggingface_hub import ModelCard

from tests.helpers.mock_hub import TOKEN, find_files_containing, run_mock_hub
from tests.helpers.runs import (
    make_run_flags,
    read_directory_files,
    read_results,
    run_on_two_ranks,
    run_train,
    write_corpus,
)

SHORT_RUN_OVERRIDES = {"max_steps": 2, "save_steps": 1}


@pytest.fixture
def hub(tmp_path):
    with run_mock_hub(tmp_path / "home") as hub:
        yield hub


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.mark.parametrize("token_flag", ["hub_token", None])
def test_final_push_has_scores_and_no_token_is_written(hub, corpus, tmp_path, monkeypatch, token_flag):
    if token_flag:
        monkeypatch.delenv("HF_TOKEN")
    directory, test_files = tmp_path / "model", [f"news={corpus / 'test'}", f"news_old={corpus / 'validation'}"]
    overrides = {"push_to_hub": True, "hub_strategy": "checkpoint", "num_beams": 3, "test_file": test_files}
    assert (
        run_train(
            *make_run_flags(
                corpus, directory, **SHORT_RUN_OVERRIDES | overrides | ({token_flag: TOKEN} if token_flag else {})
            )
        )
        == 0
    )

    assert hub.messages[0] == "Training in progress, step 1" and hub.messages[-1] == "End of training"
    sentences = [line for path in corpus.glob("*.[de][en]") for line in path.read_text().splitlines()]
    for _, files in hub.commits:
        assert {"model.safetensors", "rnnsearch.py", "tokenizer.json", "translation.json"} < set(files)
        assert all(name.endswith((".json", ".safetensors", ".py", ".md")) for name in files)
        assert not find_files_containing(files, tmp_path, corpus, TOKEN, *sentences)
    assert not find_files_containing(read_directory_files(tmp_path) | read_directory_files(corpus), TOKEN)

    files, metrics = hub.files("model"), read_results(directory)
    assert all(files[name] == (directory / name).read_bytes() for name in ("README.md", "model.safetensors"))
    assert json.loads(files["generation_config.json"])["num_beams"] == 3
    overlapping_title = "Test news_old (not held out: 7 of 7 pairs are in the validation set)"
    prefixes = {"Validation": "eval", "Test news": "predict_news", overlapping_title: "predict_news_old"}
    published = {
        f"{prefixes[result.dataset_name]}_{result.metric_type}": (
            result.metric_value,
            (result.metric_args or {}).get("signature"),
        )
        for result in hub.card("model").data.eval_results
    }
    names = [f"{prefix}_{name}" for prefix in prefixes.values() for name in ("bleu", "chrf", "loss")]
    assert published == {name: (round(metrics[name], 4), metrics.get(f"{name}_signature")) for name in names}
    assert metrics["predict_news_bleu_signature"] in hub.card("model").text.replace("\\|", "|")


def test_card_for_local_model_and_files_is_valid_and_has_no_path(hub, corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {f"{split}_file": f"{corpus / split}.de,{corpus / split}.en" for split in ("train", "validation", "test")}
    common_overrides = files | {"max_steps": 1, "target_lang": "pt_BR"}
    assert run_train(*make_run_flags(corpus, "models/first", **common_overrides)) == 0
    assert not hub.requests and ModelCard.load("models/first/README.md").data.eval_results

    # This relative path looks like a Hub repository ID.
    base_overrides = {"model_name_or_path": "models/first", "architecture": None, "config_overrides": None}
    assert (
        run_train(*make_run_flags(corpus, tmp_path / "second", push_to_hub=True, **common_overrides | base_overrides))
        == 0
    )
    card = hub.card("second")
    assert (card.data.language, card.data["language_bcp47"], card.data.base_model) == (["de", "pt"], ["pt-BR"], None)
    assert "fine-tuned from a local model" in card.text and "48 pairs from local files" in card.text
    assert not find_files_containing(hub.files("second"), tmp_path, corpus, "models/first")

    monkeypatch.delenv("HF_TOKEN")
    base_overrides |= {"model_name_or_path": "owner/second", "token": TOKEN, "cache_dir": tmp_path / "cache"}
    for _ in range(2):  # The second time, the model comes from `output_dir`.
        assert (
            run_train(
                *make_run_flags(corpus, tmp_path / "third", push_to_hub=True, **common_overrides | base_overrides)
            )
            == 0
        )
        assert hub.card("third").data.base_model == "owner/second"
    assert not find_files_containing(read_directory_files(tmp_path), TOKEN)


def test_readme_is_replaced_only_after_training_and_backed_up(hub, corpus, tmp_path):
    directory, readme = tmp_path / "model", tmp_path / "model/README.md"
    assert run_train(*make_run_flags(corpus, directory, **SHORT_RUN_OVERRIDES)) == 0
    readme.write_text("Mine")
    assert run_train(*make_run_flags(corpus, directory, **SHORT_RUN_OVERRIDES)) == 0
    assert run_train(*make_run_flags(corpus, directory, train_file=None, architecture=None, config_overrides=None)) == 0
    assert readme.read_text() == "Mine" and not list(directory.glob("README.md.*"))
    assert run_train(*make_run_flags(corpus, directory, **SHORT_RUN_OVERRIDES | {"max_steps": 3})) == 0
    assert "| `max_steps` | 3 |" in readme.read_text() and (directory / "README.md.previous").read_text() == "Mine"
    assert not hub.requests


def test_failed_push_exits_with_1_and_rerun_pushes_without_training(hub, corpus, tmp_path, capsys):
    directory = tmp_path / "model"
    arguments = make_run_flags(corpus, directory, push_to_hub=True, hub_strategy="end", **SHORT_RUN_OVERRIDES)
    hub.should_reject_commit = lambda message: True
    assert run_train(*arguments) == 1
    output = capsys.readouterr()
    assert "Test, 11 sentences" in output.out and "Storage limit reached" in output.err
    assert "predict_bleu" in read_results(directory) and (directory / "generated_predictions.txt").is_file()

    def read_files_without_timings():
        return {
            path: data
            for path, data in read_directory_files(directory).items()
            if not path.name.endswith("_results.json")
        }

    files_before, hub.should_reject_commit = read_files_without_timings(), lambda message: False
    assert run_train(*arguments) == 0
    assert "not trained again" in capsys.readouterr().err and read_files_without_timings() == files_before
    for name in ("README.md", "model.safetensors", "equalizer.safetensors"):
        assert hub.files("model")[name] == (directory / name).read_bytes()


@pytest.mark.parametrize(("steps", "has_second_stage"), [(6, False), (7, True)])
def test_card_lists_only_objectives_that_ran(corpus, tmp_path, steps, has_second_stage):
    assert run_train(*make_run_flags(corpus, tmp_path, max_steps=steps)) == 0
    card = (tmp_path / "README.md").read_text()
    assert "concept equalization (weight 1)" in card
    for phrase in ("MLO word term", "MLO sentence term", "word-level scheduled sampling", "gumbel_temperature"):
        assert (phrase in card) == has_second_stage


def test_failed_background_push_exits_with_1(hub, corpus, tmp_path, capsys):
    hub.should_reject_commit = lambda message: message.endswith("step 1")
    assert run_train(*make_run_flags(corpus, tmp_path / "model", push_to_hub=True, **SHORT_RUN_OVERRIDES)) == 1
    output = capsys.readouterr()
    assert 'error: The push "Training in progress, step 1"' in output.err and "Test, 11 sentences" in output.out
    assert hub.messages[-1] == "End of training"


def test_invalid_hub_model_id_is_rejected_before_anything_is_written(hub, corpus, tmp_path, capsys):
    assert run_train(*make_run_flags(corpus, tmp_path / "model", push_to_hub=True, hub_model_id="a/b/c")) == 2
    assert "'a/b/c' cannot name a repository" in capsys.readouterr().err and not (tmp_path / "model").exists()


@pytest.mark.slow
def test_two_ranks_push_once(hub, corpus, tmp_path):
    overrides = {"push_to_hub": True, "hub_strategy": "all_checkpoints"}
    run_on_two_ranks(
        "run_translation.py", *make_run_flags(corpus, tmp_path / "model", **SHORT_RUN_OVERRIDES | overrides)
    )
    assert hub.messages == ["Training in progress, step 1", "Training in progress, step 2", "End of training"]
    assert hub.files("model")["model.safetensors"] == (tmp_path / "model/model.safetensors").read_bytes()

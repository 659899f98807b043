"""Pushes and cards of an `MLOTrainer` without `run_options`, through the real client."""

import json
import tempfile
from fnmatch import fnmatch

import pytest
import torch
from huggingface_hub import ModelCard
from safetensors.torch import load
from transformers import AutoModelForSeq2SeqLM, TrainerCallback

from hf_mlo.errors import RunError, UsageError
from tests.helpers.mock_hub import TOKEN, find_files_containing, run_mock_hub
from tests.helpers.models import make_tiny_model
from tests.helpers.runs import read_directory_files
from tests.helpers.training import StepCallback, assert_identical, copy_weights, make_trainer

UPSTREAM_FILES = {"README.md", "config.json", "generation_config.json", "model.safetensors"}
EVERY_STEP = {"push_to_hub": True, "save_strategy": "steps", "save_steps": 1, "max_steps": 3}
STEP_MESSAGES = [f"Training in progress, step {step}" for step in (1, 2, 3)]


@pytest.fixture
def hub(tmp_path):
    with run_mock_hub(tmp_path / "home") as hub:
        yield hub


def read_files(directory):
    return {str(path): data for path, data in read_directory_files(directory).items()}


def test_push_sends_only_model_files(hub, tmp_path):
    directory = tmp_path / "model"
    (directory / "data").mkdir(parents=True)
    # Some have the names of files that a model may have.
    unrelated_files = [
        "train.de",
        "data/config.json",
        "vocab.txt",
        "vocab.json",
        "notes.py",
        "model-1-of-2.safetensors",
        ".env",
    ]
    for name in unrelated_files:
        (directory / name).write_text("PRIVATE")
    model = make_tiny_model("t5")
    model.config.vectors, model.config.lexicon_file, model.config.separator = str(tmp_path / "vectors"), "a/b.txt", "/"
    trainer = make_trainer(directory, model, max_steps=1)
    trainer.train()
    commit = trainer.push_to_hub()

    files = hub.files("model")
    assert set(files) == UPSTREAM_FILES and hub.messages == ["End of training"]
    assert commit.commit_url.startswith(f"{hub.url}/owner/model/commit/") and trainer.hub_model_id == "owner/model"
    assert not find_files_containing(files, tmp_path, "PRIVATE", "a/b.txt")
    assert json.loads(files["config.json"])["separator"] == "/"
    assert all((directory / name).read_text() == "PRIVATE" for name in unrelated_files)
    assert all((directory / name).read_bytes() == files[name] for name in ("model.safetensors", "README.md"))
    assert_identical(AutoModelForSeq2SeqLM.from_pretrained("owner/model").state_dict(), model.state_dict())


@pytest.mark.parametrize(
    ("strategy", "messages", "subdirectories"),
    [
        ("end", [], set()),
        ("every_save", STEP_MESSAGES, set()),
        ("checkpoint", STEP_MESSAGES, {"last-checkpoint"}),
        ("all_checkpoints", STEP_MESSAGES, {"checkpoint-1", "checkpoint-2", "checkpoint-3"}),
    ],
)
def test_hub_strategy_pushes_complete_model_without_pickles_paths_or_token(
    hub, tmp_path, monkeypatch, strategy, messages, subdirectories
):
    monkeypatch.delenv("HF_TOKEN")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    best_model_settings = {"eval_strategy": "steps", "eval_steps": 1, "metric_for_best_model": "loss"}
    pushing = {"hub_strategy": strategy, "hub_always_push": True, "hub_token": TOKEN}
    trainer = make_trainer(tmp_path / "model", concept_loss_weight=1, **EVERY_STEP | best_model_settings | pushing)
    trainer.train()

    assert hub.messages == messages
    assert {name.partition("/")[0] for name in hub.files("model") if "/" in name} == subdirectories
    for step, (_, files) in enumerate(hub.commits, start=1):
        saved = read_files(tmp_path / "model" / f"checkpoint-{step}")
        assert str(tmp_path).encode() in saved["trainer_state.json"]
        # The manifest lists the pickles, so it is not pushed either.
        local_files = {"training_args.bin", "optimizer.pt", "scheduler.pt", "rng_state.pth", "saved_files.json"}
        model_files = set(saved) - local_files
        assert {"rnnsearch.py", "equalizer.safetensors"} < model_files
        assert {name for name in files if "/" not in name} == model_files - {"trainer_state.json"} | {"README.md"}
        assert files["model.safetensors"] == saved["model.safetensors"]
        assert f"the weights of step {step}." in files["README.md"].decode()
        assert not find_files_containing(files, tmp_path, TOKEN)
        if subdirectories:
            subdirectory = "last-checkpoint" if strategy == "checkpoint" else f"checkpoint-{step}"
            assert {name.partition("/")[2] for name in files if fnmatch(name, f"{subdirectory}/*")} == model_files
            assert json.loads(files[f"{subdirectory}/trainer_state.json"])["global_step"] == step

    trainer.save_model()
    assert hub.messages == [*messages, "Model save"] and "not finished" not in hub.card("model").text
    assert not find_files_containing(read_files(tmp_path), TOKEN) and not list(tmp_path.glob("hf-mlo-push-*"))


def test_slow_push_does_not_block_or_change_training(hub, tmp_path):
    class UnblockCommitsCallback(TrainerCallback):
        def on_train_end(self, *args, **kwargs):
            self.commits = len(hub.commits)
            hub.commit_gate.set()

    hub.commit_gate.clear()
    unblocker, settings = UnblockCommitsCallback(), EVERY_STEP | {"save_total_limit": 1, "hub_strategy": "checkpoint"}
    pushing = make_trainer(
        tmp_path / "model", make_tiny_model(dropout=0.3), extra={"callbacks": [unblocker]}, **settings
    )
    pushing.train()
    assert (
        unblocker.commits == 0 and hub.messages == STEP_MESSAGES[:1] and not (tmp_path / "model/checkpoint-1").exists()
    )

    reference_trainer = make_trainer(
        tmp_path / "reference", make_tiny_model(dropout=0.3), **settings | {"push_to_hub": False}
    )
    reference_trainer.add_callback(
        StepCallback(
            1,
            lambda: first_step_weights.update(
                load((tmp_path / "reference/checkpoint-1/model.safetensors").read_bytes())
            ),
        )
    )
    first_step_weights = {}
    reference_trainer.train()
    assert_identical(copy_weights(pushing), copy_weights(reference_trainer))
    assert_identical(load(hub.files("model")["last-checkpoint/model.safetensors"]), first_step_weights)


def test_failed_pushes_are_reported_and_keep_local_model(hub, tmp_path, caplog):
    hub.should_reject_commit = lambda message: True
    trainer = make_trainer(tmp_path / "model", hub_always_push=True, **EVERY_STEP)
    trainer.train()
    assert all(f'"{message}" to owner/model failed' in caplog.text for message in STEP_MESSAGES)
    with pytest.raises(RunError, match=r"End of training.* failed: 403.*Storage limit reached"):
        trainer.push_to_hub()
    assert isinstance(trainer.push_to_hub("Later", blocking=False).exception(), RunError)
    assert '"Later" to owner/model failed' in caplog.text
    assert_identical(AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "model").state_dict(), trainer.model.state_dict())


def test_rejected_token_is_reported_before_training_and_can_be_replaced(hub, tmp_path, caplog):
    trainer = make_trainer(tmp_path / "model", hub_token="hf_expired", **EVERY_STEP)
    assert "Could not create model" in caplog.text and "hf auth login" in caplog.text
    assert trainer.train().global_step == 3 and not hub.commits
    trainer.push_to_hub(token=TOKEN, private=True)
    assert hub.created["owner/model"]["visibility"] == "private" and 'name = "owner/model"' in hub.card("model").text
    assert (tmp_path / "model/README.md").read_bytes() == hub.files("model")["README.md"]
    assert not find_files_containing(read_files(tmp_path), TOKEN, "hf_expired")


def test_push_error_omits_token_with_line_break(hub, tmp_path, caplog):
    with pytest.raises(RunError, match="line break") as error:
        make_trainer(tmp_path / "model").push_to_hub(token=f"{TOKEN}\n")
    assert TOKEN not in str(error.value) + caplog.text


def test_staging_failure_keeps_checkpoint(hub, tmp_path, monkeypatch, caplog):
    trainer = make_trainer(tmp_path / "model", **EVERY_STEP)
    trainer.add_callback(StepCallback(0, lambda: monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))))
    assert trainer.train().global_step == 3
    assert f'"{STEP_MESSAGES[-1]}" to owner/model failed' in caplog.text and (tmp_path / "model/checkpoint-3").is_dir()


def test_invalid_repository_name_is_rejected_before_any_request(hub, tmp_path):
    with pytest.raises(UsageError, match=r"'my model' cannot name a repository.*hub_model_id"):
        make_trainer(tmp_path / "my model", push_to_hub=True)
    assert not hub.requests


def test_push_uses_revision_and_deletes_only_stale_weights(hub, tmp_path):
    settings = {"hub_model_id": "team/de-en", "hub_revision": "trial", "hub_private_repo": True}
    trainer = make_trainer(tmp_path / "model", make_tiny_model("t5"), push_to_hub=True, **settings)
    previous_files = {
        "adapter_config.json": b"{}",
        "adapter_model.safetensors": b"",
        "LICENSE": b"",
        "tokenizer.json": b"{}",
    }
    hub.branches["team/de-en", "main"] = dict(previous_files)
    assert trainer.push_to_hub(blocking=False).result().oid
    assert set(hub.branches["team/de-en", "trial"]) == UPSTREAM_FILES | {"LICENSE", "tokenizer.json"}
    assert hub.branches["team/de-en", "main"] == previous_files and hub.created["team/de-en"]["visibility"] == "private"


def test_adapter_card_omits_local_base_and_accepts_finetuned_from(hub, tmp_path, caplog):
    peft = pytest.importorskip("peft")
    make_trainer(tmp_path / "base", make_tiny_model("t5")).push_to_hub()
    lora = peft.LoraConfig(task_type="SEQ_2_SEQ_LM", r=2, target_modules=["q", "v"], init_lora_weights=False)
    model = peft.get_peft_model(AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "base"), lora)
    trainer = make_trainer(tmp_path / "adapter", model, hub_strategy="checkpoint", **EVERY_STEP)
    trainer.train()
    trainer.push_to_hub()
    assert caplog.text.count("base model is local") == 1 and "BASE_MODEL" in hub.card("adapter").text
    assert "last-checkpoint/adapter_model.safetensors" in hub.files("adapter")
    assert not any(find_files_containing(files, tmp_path) for _, files in hub.commits)
    assert (tmp_path / "adapter/README.md").read_bytes() == hub.files("adapter")["README.md"]

    trainer.push_to_hub(finetuned_from="owner/base")
    data = hub.card("adapter").data
    assert (data.library_name, data.base_model) == ("peft", "owner/base")
    batch = {"input_ids": torch.tensor([[5, 6, 2]]), "labels": torch.tensor([[7, 2]])}
    loaded = AutoModelForSeq2SeqLM.from_pretrained("owner/adapter")
    torch.testing.assert_close(loaded(**batch).logits, model.eval()(**batch).logits)


def test_create_model_card_is_offline_backs_up_user_card_and_keeps_options(hub, tmp_path):
    trainer = make_trainer(tmp_path / "model")
    path = tmp_path / "model/README.md"
    path.write_text("User's card")
    trainer.create_model_card(license="mit", language=["no", "zho_Hans"], dataset_tags=["wmt/wmt16", str(tmp_path)])
    trainer.create_model_card(tags="news", dataset_args="de-en", finetuned_from=str(tmp_path))
    card = ModelCard.load(path)
    assert not hub.requests and str(tmp_path) not in card.content
    assert [(backup.name, backup.read_text()) for backup in path.parent.glob("README.md.*")] == [
        ("README.md.previous", "User's card")
    ]
    assert (card.data.license, card.data.language, card.data["language_bcp47"]) == ("mit", ["no", "zh"], ["zh-Hans"])
    assert card.data.datasets == ["wmt/wmt16"] and "news" in card.data.tags
    assert "## Training" not in card.text and "## Scores" not in card.text


@pytest.mark.parametrize(("keeps_best", "score"), [(True, 30.0), (False, 10.0)])
def test_card_has_scores_and_settings_of_pushed_weights(hub, tmp_path, keeps_best, score):
    scores = iter([20.0, 30.0, 10.0, 40.0])
    metrics = {"compute_metrics": lambda _: {"bleu": next(scores), "bleu_signature": "tok:13a"}}
    settings = {"eval_strategy": "steps", "eval_steps": 1, "metric_for_best_model": "bleu", "push_to_hub": False}
    settings |= {"predict_with_generate": True, "generation_max_length": 5, "load_best_model_at_end": keeps_best}
    trainer = make_trainer(tmp_path / "model", extra=metrics, word_loss_weight=0.25, **EVERY_STEP | settings)
    trainer.train()

    def push_and_read_scores():
        trainer.push_to_hub()
        (bleu,) = (result for result in hub.card("model").data.eval_results if result.metric_type == "bleu")
        saved = json.loads(hub.files("model")["generation_config.json"])
        return bleu.metric_value, bleu.metric_args["signature"], saved["num_beams"], saved["max_length"]

    assert push_and_read_scores() == (score, "tok:13a", 1, 5)
    trainer.evaluate(num_beams=2, max_length=7)
    assert push_and_read_scores() == (40.0, "tok:13a", 2, 7)
    assert all(phrase in hub.card("model").text for phrase in ("word term (weight 0.25)", "a beam of 2", "8 pairs"))

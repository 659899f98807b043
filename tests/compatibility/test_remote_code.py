"""Saving or pushing over a model that a release saved removes our stale modules, and keeps the user's files."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModelForSeq2SeqLM

from hf_mlo.models.saved_code import CODE_FILES
from hf_mlo.tokenization.pair import TokenizerPair
from tests.helpers.mock_hub import run_mock_hub
from tests.helpers.models import make_tiny_model
from tests.helpers.runs import read_directory_files, run_python, run_train
from tests.helpers.training import make_trainer

pytestmark = pytest.mark.usefixtures("release_directory")

ARCHITECTURES = ["rnnsearch", "lstm", "dtmt", "evolved_transformer"]
USER_CODE = b"from .gru import ReadingOrder\n"
LOAD_WITHOUT_THE_PACKAGE = """
import sys, torch
sys.modules["hf_mlo"] = None
from transformers import AutoModelForSeq2SeqLM
for directory in sys.argv[1:]:
    model = AutoModelForSeq2SeqLM.from_pretrained(directory, trust_remote_code=True)
    model.save_pretrained(directory)
    ids = torch.tensor([[5, 6, 2]])
    torch.save(model(input_ids=ids, labels=ids).logits, directory + "/logits.pt")
"""


@pytest.fixture
def hub(tmp_path):
    with run_mock_hub(tmp_path / "home") as hub:
        yield hub


def select_python_files(files):
    return {str(name): data for name, data in files.items() if str(name).endswith(".py")}


def read_python_files(directory):
    return select_python_files(read_directory_files(Path(directory)))


def read_freshly_saved_code(model):
    """Return the Python files that `model` saves in an empty directory."""
    shutil.rmtree("fresh", ignore_errors=True)
    model.save_pretrained("fresh")
    return read_python_files("fresh")


def add_user_files(directory):
    """Write and return files of the user's, some named like our modules for another architecture."""
    names = {"notes.py", "attention.py", "transition.py", "lstm.py"} - read_python_files(directory).keys()
    for name in names:
        Path(directory, name).write_bytes(USER_CODE)
    return dict.fromkeys(names, USER_CODE)


def read_as_repository_files(directory, prefix=""):
    return {f"{prefix}{path}": data for path, data in read_directory_files(Path(directory)).items()}


def test_code_files_include_every_module_that_format_1_saved():
    assert {
        name for architecture in ARCHITECTURES for name in read_python_files(f"models/{architecture}")
    } <= CODE_FILES


def test_resaved_model_has_only_current_code_and_loads_without_hf_mlo(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
    ids, expected = torch.tensor([[5, 6, 2]]), {}
    for directory in (tmp_path / "models" / name for name in ARCHITECTURES):
        model, user_files = AutoModelForSeq2SeqLM.from_pretrained(directory), add_user_files(directory)
        assert "fast_linear.py" in read_python_files(directory)
        model.save_pretrained(directory)
        assert read_python_files(directory) == read_freshly_saved_code(model) | user_files
        expected[directory] = model(input_ids=ids, labels=ids).logits, read_python_files(directory)
    run_python("-c", LOAD_WITHOUT_THE_PACKAGE, *expected)
    for directory, (logits, code) in expected.items():
        assert_close(torch.load(directory / "logits.pt"), logits, atol=1e-6, rtol=1e-6)
        assert read_python_files(directory) == code


@pytest.mark.parametrize("name", ["dtmt", "t5"])
def test_saving_another_architecture_removes_stale_code(name):
    model, user_files = make_tiny_model(name), add_user_files("models/rnnsearch")
    make_trainer("models/rnnsearch", model).save_model()
    assert read_python_files("models/rnnsearch") == read_freshly_saved_code(model) | user_files


def test_saving_config_replaces_code():
    model = AutoModelForSeq2SeqLM.from_pretrained("models/lstm")
    model.config.save_pretrained("models/lstm")
    assert read_python_files("models/lstm") == read_freshly_saved_code(model)


def test_saving_adapter_keeps_code_of_full_model():
    peft = pytest.importorskip("peft")
    code_before = read_python_files("models/rnnsearch")
    model = peft.get_peft_model(make_tiny_model("t5"), peft.LoraConfig(task_type="SEQ_2_SEQ_LM", target_modules=["q"]))
    make_trainer("models/rnnsearch", model).save_model()
    assert read_python_files("models/rnnsearch") == code_before


def test_user_module_imported_by_saved_code_is_kept():
    with Path("models/dtmt/dtmt.py").open("a") as file:
        file.write("from .my_layers import Layer\n")
    Path("models/dtmt/my_layers.py").write_bytes(USER_CODE)
    model = make_tiny_model("dtmt")
    model.save_pretrained("models/dtmt")
    assert read_python_files("models/dtmt") == read_freshly_saved_code(model) | {"my_layers.py": USER_CODE}


@pytest.mark.parametrize("config", [json.dumps({"auto_map": {"AutoConfig": "lstm.MyConfig"}}), "{", "[]"])
def test_nothing_is_removed_unless_config_is_from_hf_mlo(config):
    Path("models/lstm/config.json").write_text(config)
    code_before = read_python_files("models/lstm")
    make_tiny_model("dtmt").save_pretrained("models/lstm")
    assert code_before.keys() <= read_python_files("models/lstm").keys()


@pytest.mark.parametrize("name", ["rnnsearch", "t5"])
def test_push_replaces_code_in_root_and_last_checkpoint(hub, name):
    user_files, model = add_user_files("models/rnnsearch"), make_tiny_model(name)
    prefixes = ("", "last-checkpoint/", "checkpoint-6/")
    root_files, last_checkpoint_files, numbered_checkpoint_files = (
        read_as_repository_files("models/rnnsearch", prefix) for prefix in prefixes
    )
    hub.branches["owner/model", "main"] = root_files | last_checkpoint_files | numbered_checkpoint_files
    push_arguments = {"push_to_hub": True, "hub_strategy": "checkpoint", "save_strategy": "steps", "save_steps": 1}
    make_trainer("model", model, max_steps=1, **push_arguments).train()

    expected_code = {
        prefix + file: data
        for prefix in prefixes[:2]
        for file, data in (read_freshly_saved_code(model) | user_files).items()
    }
    assert select_python_files(hub.files("model")) == expected_code | select_python_files(numbered_checkpoint_files)
    assert len(hub.commits) == 1


def test_saving_joint_vocabulary_removes_two_vocabulary_code():
    TokenizerPair.from_pretrained("models/rnnsearch").save_pretrained("models/two_vocabularies")
    assert read_python_files("models/two_vocabularies") == read_python_files("models/rnnsearch")


def test_pushing_joint_vocabulary_removes_two_vocabulary_code(hub):
    hub.branches["owner/model", "main"] = read_as_repository_files("models/two_vocabularies")
    assert run_train("unfinished.yaml", "--push_to_hub", "--hub_model_id", "model", "--hub_strategy", "end") == 0
    assert select_python_files(hub.files("model")) == read_freshly_saved_code(
        AutoModelForSeq2SeqLM.from_pretrained("unfinished")
    )

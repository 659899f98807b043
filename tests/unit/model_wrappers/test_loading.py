"""The loader rejects incomplete and non-finite weights, and accepts every intact model."""

import json
import shutil

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file

from hf_mlo import Translator
from hf_mlo.cli import main
from hf_mlo.errors import UsageError
from hf_mlo.model_wrappers.loading import load_config, load_model
from hf_mlo.model_wrappers.weight_checks import check_checkpoint_weights, check_finite
from tests.helpers.model_families import FAMILIES, save_family_model
from tests.helpers.models import ALL_MODELS, make_random_batch, make_tiny_model
from tests.helpers.runs import make_run_flags, write_corpus

# By name: a function of the saved tensors and of one tensor's name, and a part of the expected message.
CORRUPTIONS = {
    "missing": (lambda tensors, name: {key: tensors[key] for key in tensors.keys() - {name}}, "are missing from"),
    "prefixed": (lambda tensors, name: {f"module.{key}": tensors[key] for key in tensors}, "instead: module."),
    "shape": (lambda tensors, name: tensors | {name: tensors[name][1:].clone()}, "wrong shape"),
    "nan": (lambda tensors, name: tensors | {name: tensors[name] * torch.nan}, "not finite"),
    "inf": (lambda tensors, name: tensors | {name: tensors[name].index_fill(0, torch.tensor(1), -torch.inf)}, "finite"),
}


def corrupt_weights(path, corruption, name_fragment):
    """Corrupt the first tensor whose name contains `name_fragment`, and return a part of the expected message."""
    tensors, (corrupt, message) = load_file(path), CORRUPTIONS[corruption]
    save_file(corrupt(tensors, min(name for name in tensors if name_fragment in name)), path, {"format": "pt"})
    return message


def update_config(directory, **changes):
    path = directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def save_adapter(directory, **options):
    make_tiny_model("marian").save_pretrained(directory / "base")
    model = get_peft_model(load_model(str(directory / "base")), LoraConfig(target_modules=["q_proj"], **options))
    for weight in model.parameters():
        weight.data += 0.1 * weight.requires_grad * torch.randn_like(weight)
    model.save_pretrained(directory / "adapter")
    return model


@pytest.fixture(scope="module")
def marian_directory(tmp_path_factory):
    return save_family_model("marian", tmp_path_factory.mktemp("marian"))


@pytest.mark.parametrize("family", FAMILIES)
def test_intact_model_of_each_family_loads(family, tmp_path):
    check_checkpoint_weights(load_model(str(save_family_model(family, tmp_path))), tmp_path)


@pytest.mark.parametrize("name", ALL_MODELS)
def test_each_architecture_loads_only_with_its_embeddings(name, tmp_path):
    model = make_tiny_model(name)
    model.save_pretrained(tmp_path)
    load_model(str(tmp_path))
    check_checkpoint_weights(model, tmp_path)
    tensors, embeddings = load_file(tmp_path / "model.safetensors"), model.get_input_embeddings().weight
    save_file(
        {key: value for key, value in tensors.items() if not value.equal(embeddings)}, tmp_path / "model.safetensors"
    )
    with pytest.raises(UsageError, match="are missing from"):
        load_model(str(tmp_path))
    with pytest.raises(UsageError, match="are missing from"):
        check_checkpoint_weights(model, tmp_path)


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_model_is_rejected(corruption, tmp_path):
    model = make_tiny_model()
    model.save_pretrained(tmp_path)
    message = corrupt_weights(tmp_path / "model.safetensors", corruption, "readout")
    with pytest.raises(UsageError, match=message):
        load_model(str(tmp_path))
    with pytest.raises(UsageError, match=message):
        check_checkpoint_weights(model, tmp_path)


@pytest.mark.parametrize("corruption", ["missing", "shape", "nan"])
@pytest.mark.parametrize("path", ["adapter/adapter_model.safetensors", "base/model.safetensors"])
def test_corrupt_adapter_or_base_model_is_rejected(path, corruption, tmp_path):
    model = save_adapter(tmp_path)
    message = corrupt_weights(tmp_path / path, corruption, "q_proj")
    with pytest.raises(UsageError, match=message):
        load_model(str(tmp_path / "adapter"))
    if path.startswith("adapter"):
        with pytest.raises(UsageError, match=message):
            check_checkpoint_weights(model, tmp_path / "adapter")


@pytest.mark.parametrize(
    "options", [{}, {"modules_to_save": ["lm_head"]}, {"use_dora": True}, {"bias": "all"}], ids=str
)
def test_intact_adapter_loads(options, tmp_path):
    saved, loaded = save_adapter(tmp_path, **options), load_model(str(tmp_path / "adapter"))
    torch.testing.assert_close(loaded(**make_random_batch()).logits, saved(**make_random_batch()).logits)
    for model in (saved, loaded):
        check_checkpoint_weights(model, tmp_path / "adapter")


def test_missing_separate_output_layer_is_not_replaced_by_the_embeddings(tmp_path):
    update_config(save_family_model("flan", tmp_path), tie_word_embeddings=False)
    load_model(str(tmp_path))
    message = corrupt_weights(tmp_path / "model.safetensors", "missing", "lm_head")
    with pytest.raises(UsageError, match=message):
        load_model(str(tmp_path))


def test_saved_layers_are_dropped_only_on_request(tmp_path):
    make_tiny_model("marian").save_pretrained(tmp_path)
    update_config(tmp_path, decoder_layers=1)
    with pytest.raises(UsageError, match="more layers than its config"):
        load_model(str(tmp_path))
    load_model(str(tmp_path), config=load_config(str(tmp_path)))


def test_finite_tensor_whose_sum_overflows_is_accepted():
    check_finite("model", [("weight", torch.full((4,), 60000, dtype=torch.float16))])


@pytest.mark.parametrize("corruption", ["missing", "nan"])
def test_every_command_rejects_corrupt_model(corruption, marian_directory, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(marian_directory, "model")
    message = corrupt_weights("model/model.safetensors", corruption, "fc1.weight")
    corpus, languages = write_corpus(tmp_path / "data"), ["--source_lang", "de", "--target_lang", "en"]
    model_flags = {"model_name_or_path": "model", "architecture": None, "config_overrides": None, "vocab_size": None}
    for arguments in (
        ["translate", "model", "--input", "data/test.de", *languages],
        ["translate", marian_directory, "--ensemble", "model", "--input", "data/test.de", *languages],
        ["train", *make_run_flags(corpus, "run", **model_flags)],
        ["export", "model", "--output", "export"],
        ["average", "model", "model", "--output", "mean"],
        ["plot", "model", "--attention", "Hallo", *languages],
    ):
        assert main(list(map(str, arguments))) == 2
        assert message in capsys.readouterr().err, arguments
    with pytest.raises(UsageError, match=message):
        Translator.from_pretrained("model", source_lang="de", target_lang="en")

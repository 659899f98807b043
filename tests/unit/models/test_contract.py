"""Behaviour that every architecture must have."""

import ast
import copy
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close
from transformers import AutoModelForSeq2SeqLM

import hf_mlo.models
from hf_mlo.config.architectures import TRANSFORMER_BASE
from hf_mlo.models.cpu_kernels import disable_fast_paths
from tests.helpers.models import (
    HF_MLO_MODELS,
    PAD_ID,
    UPSTREAM_MODELS,
    VOCAB_SIZE,
    collate_pairs,
    get_source_inputs,
    make_random_batch,
    make_random_pairs,
    make_tiny_model,
)


@pytest.fixture(params=HF_MLO_MODELS)
def model(request):
    return make_tiny_model(request.param)


@pytest.fixture(params=[*HF_MLO_MODELS, "transformer"])
def any_model(request):
    """Each of our architectures, and the Marian model of `--architecture transformer`, at a small size."""
    if request.param in HF_MLO_MODELS:
        return make_tiny_model(request.param)
    return make_tiny_model("marian", **TRANSFORMER_BASE | UPSTREAM_MODELS["marian"][1] | {"forced_eos_token_id": None})


@pytest.mark.parametrize("num_beams", [1, 3])
def test_cache_does_not_change_generation(any_model, num_beams):
    settings = get_source_inputs(make_random_batch()) | {"num_beams": num_beams, "max_length": 16}
    assert torch.equal(any_model.generate(**settings, use_cache=True), any_model.generate(**settings, use_cache=False))


def test_decode_step_matches_full_forward_pass(model):
    batch = make_random_batch(max_length=15)
    state = model.start_decoding(**get_source_inputs(batch))
    expected = model(**batch).logits
    for position, tokens in enumerate(model.prepare_decoder_input_ids_from_labels(batch["labels"]).T):
        logits, state = model.decode_step(tokens, state)
        assert_close(logits, expected[:, position], atol=1e-4, rtol=1e-4)


def test_right_padding_does_not_change_outputs(any_model):
    pairs = make_random_pairs(5)
    batch = collate_pairs(pairs)
    batch_logits = any_model(**batch).logits
    translations = any_model.generate(**get_source_inputs(batch), num_beams=3, max_length=10)
    for row, pair in enumerate(pairs):
        single_batch = collate_pairs([pair])
        assert_close(
            any_model(**single_batch).logits[0], batch_logits[row, : len(pair["labels"])], atol=1e-4, rtol=1e-4
        )
        translation = any_model.generate(**get_source_inputs(single_batch), num_beams=3, max_length=10)[0]
        assert torch.equal(translation, translations[row, : len(translation)])


def test_left_padding_does_not_change_outputs(model):
    batch = make_random_batch()
    left_padded = {
        name: torch.nn.functional.pad(tensor, (3, 0), value=PAD_ID) for name, tensor in get_source_inputs(batch).items()
    }
    assert_close(model(**batch | left_padded).logits, model(**batch).logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("training", [False, True])
def test_decoder_is_causal(any_model, training):
    source = get_source_inputs(make_random_batch())
    inputs = torch.randint(3, VOCAB_SIZE, (5, 14))
    changed_inputs = torch.cat([inputs[:, :4], (inputs[:, 4:] + 1) % VOCAB_SIZE], dim=1)
    original_logits, changed_logits = (
        any_model.train(training)(**source, decoder_input_ids=ids).logits for ids in (inputs, changed_inputs)
    )
    assert_close(original_logits[:, :4], changed_logits[:, :4])
    assert not torch.allclose(original_logits[:, 4], changed_logits[:, 4])


def test_save_and_load_preserve_logits(any_model, tmp_path):
    batch = make_random_batch()
    any_model.train()(**batch)  # Updates any running statistics.
    any_model.eval().save_pretrained(tmp_path)
    loaded = AutoModelForSeq2SeqLM.from_pretrained(tmp_path)
    assert_close(loaded.state_dict(), any_model.state_dict(), atol=0, rtol=0)
    # The last bit of a product can depend on how its operands are aligned in memory.
    assert_close(loaded(**batch).logits, any_model(**batch).logits, atol=1e-6, rtol=1e-6)


def test_attention_sums_to_one_over_real_source_tokens(model):
    batch = make_random_batch()
    for weights in model(**batch, output_attentions=True).cross_attentions:
        assert weights.shape[2:] == (batch["labels"].size(1), batch["input_ids"].size(1))
        assert_close((weights * batch["attention_mask"][:, None, None]).sum(-1), torch.ones(weights.shape[:3]))
    generated = model.generate(
        **get_source_inputs(batch), max_length=4, output_attentions=True, return_dict_in_generate=True
    )
    assert len(generated.cross_attentions) == generated.sequences.size(1) - 1


def test_sampling_depends_only_on_seed(model):
    def sample_with_seed(seed):
        torch.manual_seed(seed)
        return model.generate(**get_source_inputs(make_random_batch()), do_sample=True, max_length=8).tolist()

    assert sample_with_seed(0) == sample_with_seed(0) != sample_with_seed(1)


def test_fast_paths_match_reference_loss_and_gradients(model):
    def compute_loss_and_gradients(model):
        loss = model.train()(**make_random_batch()).loss
        return loss, torch.autograd.grad(loss, [weight for weight in model.parameters() if weight.requires_grad])

    actual = compute_loss_and_gradients(copy.deepcopy(model))
    with disable_fast_paths():
        assert_close(actual, compute_loss_and_gradients(model), atol=1e-5, rtol=1e-4)


def test_resized_vocabulary_preserves_existing_logits(model, tmp_path):
    batch = make_random_batch()
    original_logits = model(**batch).logits
    model.resize_token_embeddings(VOCAB_SIZE + 3)
    model.save_pretrained(tmp_path)
    resized = AutoModelForSeq2SeqLM.from_pretrained(tmp_path)
    assert_close(resized(**batch).logits[..., :VOCAB_SIZE], original_logits, atol=1e-4, rtol=1e-4)
    new_token = torch.tensor([[VOCAB_SIZE + 2]])
    assert resized(input_ids=new_token, decoder_input_ids=new_token).logits.shape == (1, 1, VOCAB_SIZE + 3)


def test_weights_missing_from_checkpoint_are_initialized(model, tmp_path):
    model.save_pretrained(tmp_path)
    saved_weights = dict(list(load_file(tmp_path / "model.safetensors").items())[::2])
    save_file(saved_weights, tmp_path / "model.safetensors", metadata={"format": "pt"})
    loaded = AutoModelForSeq2SeqLM.from_pretrained(tmp_path).state_dict()
    assert all(torch.equal(loaded[name], weight) for name, weight in saved_weights.items())
    assert all(weight.abs().max() < 100 for weight in loaded.values())


def test_newer_format_version_is_rejected(model, tmp_path):
    model.save_pretrained(tmp_path)
    config_path = tmp_path / "config.json"
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | {"format_version": 99}))
    with pytest.raises(ValueError, match="Upgrade hf-mlo"):
        AutoModelForSeq2SeqLM.from_pretrained(tmp_path)


LOAD_WITHOUT_THE_PACKAGE = """
import pathlib, sys, torch
sys.modules["hf_mlo"] = None
from transformers import AutoModelForSeq2SeqLM
for directory in pathlib.Path("models").iterdir():
    model = AutoModelForSeq2SeqLM.from_pretrained(directory, trust_remote_code=True)
    batch = torch.load("batch.pt")
    outputs = model.generate(batch["input_ids"], attention_mask=batch["attention_mask"], num_beams=2, max_length=8)
    torch.save([model(**batch).logits, outputs, dict(model.named_buffers())], directory / "results.pt")
"""


def test_saved_models_load_without_hf_mlo(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
    batch = make_random_batch()
    torch.save(batch, tmp_path / "batch.pt")
    models = {name: make_tiny_model(name) for name in HF_MLO_MODELS}
    for name, model in models.items():
        model.save_pretrained(tmp_path / "models" / name)
    subprocess.run([sys.executable, "-c", LOAD_WITHOUT_THE_PACKAGE], cwd=tmp_path, check=True)
    for name, model in models.items():
        outputs = model.generate(**get_source_inputs(batch), num_beams=2, max_length=8)
        expected = [model(**batch).logits, outputs, dict(model.named_buffers())]
        assert_close(torch.load(tmp_path / "models" / name / "results.pt"), expected, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("path", sorted(Path(hf_mlo.models.__file__).parent.glob("*.py")), ids=lambda path: path.name)
def test_remote_code_parses_as_python_3_11(path):
    ast.parse(path.read_bytes(), feature_version=(3, 11))


def test_sampling_mask_feeds_sampled_tokens_to_decoder(model):
    if not model.samples_in_forward:
        pytest.skip("this decoder runs in parallel")
    with torch.no_grad():
        model.lm_head.bias[7] = 100
    batch = make_random_batch()
    inputs = model.prepare_decoder_input_ids_from_labels(batch["labels"])
    mask = torch.rand(inputs.shape) < 0.5
    mask[:, 0] = False

    def compute_logits_and_gradients(**kwargs):
        logits = model(**get_source_inputs(batch), **kwargs).logits
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        return logits, torch.autograd.grad(logits[..., :5].sum(), weights)

    sampled = compute_logits_and_gradients(decoder_input_ids=inputs, sampling_mask=mask)
    assert_close(
        sampled, compute_logits_and_gradients(decoder_input_ids=inputs.masked_fill(mask, 7)), atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("autocast", [False, True])
def test_half_precision_loss_is_close_to_float32(model, autocast):
    expected = model.train()(**make_random_batch()).loss
    with torch.autocast("cpu", dtype=torch.bfloat16, enabled=autocast):
        loss = (model if autocast else model.bfloat16())(**make_random_batch()).loss
    loss.backward()
    assert_close(loss, expected, atol=0, rtol=0.03)
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


@pytest.mark.parametrize("name", HF_MLO_MODELS)
def test_frozen_embeddings_stay_frozen_after_loading_and_resizing(name, tmp_path):
    built = make_tiny_model(name, freeze_embeddings=True)
    built.save_pretrained(tmp_path)
    loaded, resized = (AutoModelForSeq2SeqLM.from_pretrained(tmp_path) for _ in range(2))
    resized.resize_token_embeddings(VOCAB_SIZE + 1)
    for model in (built, loaded, resized):
        frozen_ids = {id(weight) for weight in model.parameters() if not weight.requires_grad}
        assert frozen_ids == {id(side.embed_tokens.weight) for side in (model.encoder, model.decoder)}

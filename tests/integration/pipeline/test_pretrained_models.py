"""The train command on each family of Transformers models, with its own tokenizer, prefix and language tags."""

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM

from hf_mlo import Translator
from hf_mlo.model_wrappers.encoder_decoder import EncoderDecoderWrapper
from tests.helpers.fine_tuning import FAMILIES, run_fine_tuning, save_family
from tests.helpers.runs import read_lines, read_results, write_corpus


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("sampling", "objective"), [("word", "greedy"), ("sentence", "expected"), ("none", "risk")])
def test_target_tag_comes_first_in_sampling_and_translation(family, sampling, objective, corpus, tmp_path, monkeypatch):
    tokenizer = save_family(family, tmp_path / "base")
    _, source_lang, target_lang, tag, tag_index = FAMILIES[family]
    decoder_inputs, compute_features = [], EncoderDecoderWrapper.compute_features

    def record_and_compute_features(self, inputs):
        decoder_inputs.append(inputs["decoder_input_ids"])
        return compute_features(self, inputs)

    monkeypatch.setattr(EncoderDecoderWrapper, "compute_features", record_and_compute_features)
    overrides = {
        "source_lang": source_lang,
        "target_lang": target_lang,
        "scheduled_sampling": sampling,
        "sentence_objective": objective,
    }
    overrides["source_prefix"] = "translate German to English: " if family == "t5" else None
    assert run_fine_tuning(corpus, tmp_path / "base", tmp_path / "run", **overrides, num_beams=2) == 0

    predictions = read_lines(tmp_path / "run" / "generated_predictions.txt")
    assert Translator.from_pretrained(tmp_path / "run", device="cpu")(read_lines(corpus / "test.de")) == predictions
    if tag is not None:
        generated = AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "run").generate(torch.tensor([[5, 6, 2]]))
        assert {token for ids in (*decoder_inputs, generated) for token in ids[:, tag_index].tolist()} == {
            tokenizer.convert_tokens_to_ids(tag)
        }


def test_unknown_language_code_is_rejected(corpus, tmp_path, capsys):
    save_family("nllb", tmp_path / "base")
    assert run_fine_tuning(corpus, tmp_path / "base", tmp_path / "run", target_lang="xyz_Latn") == 2
    assert "xyz_Latn" in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize(("sampling", "objective"), [("word", "expected"), ("sentence", "greedy"), ("none", "paper")])
def test_real_t5_small_still_translates_after_one_step(sampling, objective, t5_small, corpus, tmp_path):
    files = {f"{split}_file": corpus / split for split in ("train", "test")}
    overrides = {
        "source_lang": "en",
        "target_lang": "de",
        "source_prefix": "translate English to German: ",
        "max_steps": 1,
    }
    overrides |= {"scheduled_sampling": sampling, "sentence_objective": objective, "teacher_forcing_probability": 0.7}
    overrides |= {
        "learning_rate": 1e-5,
        "per_device_train_batch_size": 2,
        "max_predict_samples": 4,
        "val_max_target_length": 24,
    }
    assert run_fine_tuning(corpus, t5_small, tmp_path, **files, **overrides, gradient_checkpointing=True) == 0
    assert read_results(tmp_path)["predict_chrf"] > 50

"""Runs the snippet of each card, which must translate like the model that was pushed."""

import json
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, DataCollatorForSeq2Seq, GenerationConfig, set_seed

from hf_mlo import Translator
from hf_mlo.data.synthetic import generate_synthetic_pairs
from hf_mlo.hub.card_usage import infer_source_prefix
from hf_mlo.tokenization.language_tags import get_language_tags
from hf_mlo.tokenization.pair import TokenizerPair
from tests.helpers import pretrained_tokenizers
from tests.helpers.fine_tuning import FAMILIES, run_fine_tuning, save_family
from tests.helpers.mock_hub import extract_snippet, find_files_containing, run_mock_hub
from tests.helpers.models import TINY_SIZES
from tests.helpers.runs import make_run_flags, run_train, write_corpus
from tests.helpers.training import make_trainer

EXAMPLE = "Ein Hund spielt im Garten."
PREFIX = "translate German to English: "
PAIRS = generate_synthetic_pairs("train")[:8]
WITHOUT_HF_MLO = """
import contextlib, io, json, sys
sys.modules["hf_mlo"] = None
results = {}
for name, snippet in json.loads(sys.argv[1]).items():
    variables = {}
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(snippet, variables)
    results[name] = [variables["inputs"]["input_ids"][0].tolist(), printed.getvalue().strip()]
print(json.dumps(results))
"""


@pytest.fixture
def hub(tmp_path):
    with run_mock_hub(tmp_path / "home") as hub:
        yield hub


def encode_pairs(tokenizer, prefix=""):
    return [dict(tokenizer(prefix + source, text_target=target)) for source, target in PAIRS]


def push_from_library(output_directory, model, tokenizer, prefix=""):
    extra = {"processing_class": tokenizer, "data_collator": DataCollatorForSeq2Seq(tokenizer)}
    search = {"generation_num_beams": 2, "generation_max_length": 9}
    trainer = make_trainer(output_directory, model, encode_pairs(tokenizer, prefix), extra, max_steps=1, **search)
    trainer.train()
    trainer.push_to_hub(language=["de", "en"])
    tokenizers = TokenizerPair(tokenizer, source_prefix=prefix)
    return tokenizers, Translator(model, tokenizers)([EXAMPLE], num_beams=2, max_length=9)[0]


def test_snippets_reproduce_translations_without_hf_mlo(hub, tmp_path):
    peft = pytest.importorskip("peft")
    corpus, pushed = write_corpus(tmp_path / "corpus"), {}
    common_flags = {"push_to_hub": True, "num_beams": 2, "max_predict_samples": 1, "learning_rate": 1e-3}
    assert run_train(*make_run_flags(corpus, tmp_path / "rnnsearch", max_steps=1, casing="lower", **common_flags)) == 0
    for name, architecture in (("two", "rnnsearch"), ("two-upstream", "transformer")):
        sizes = ",".join(f"{field}={value}" for field, value in TINY_SIZES[architecture].items())
        flags = {"architecture": architecture, "config_overrides": sizes, "separate_vocabularies": True}
        flags["tokenizer_type"] = "word"  # An untrained model would write line breaks, which `Translator` replaces.
        assert run_train(*make_run_flags(corpus, tmp_path / name, max_steps=1, **common_flags | flags)) == 0
    for family, (_, source, target, *_) in FAMILIES.items():
        tokenizer = save_family(family, tmp_path / f"{family}-base")
        # A random model, unlike a trained one, would write other languages' tags.
        settings = GenerationConfig.from_pretrained(tmp_path / f"{family}-base")
        other_tag_ids = [index for code, index in get_language_tags(tokenizer).items() if code != target]
        settings.suppress_tokens, settings._from_model_config = other_tag_ids or None, False
        settings.save_pretrained(tmp_path / f"{family}-base")
        changes = {"source_lang": source, "target_lang": target, "source_prefix": PREFIX if family == "t5" else None}
        assert (
            run_fine_tuning(
                corpus, tmp_path / f"{family}-base", tmp_path / family, max_steps=1, **common_flags | changes
            )
            == 0
        )
    for name in ("rnnsearch", "two", "two-upstream", *FAMILIES):
        pushed[name] = (
            TokenizerPair.from_pretrained(tmp_path / name),
            Translator.from_pretrained(tmp_path / name)([EXAMPLE])[0],
        )

    for family, languages in (("marian", {}), ("nllb", {"src_lang": "deu_Latn", "tgt_lang": "eng_Latn"})):
        tokenizer = AutoTokenizer.from_pretrained(tmp_path / f"{family}-base")
        for name, value in languages.items():
            setattr(tokenizer, name, value)
        model = AutoModelForSeq2SeqLM.from_pretrained(tmp_path / f"{family}-base")
        pushed[f"{family}-library"] = push_from_library(tmp_path / f"{family}-library", model, tokenizer)
    for adapter in ("default", "named"):
        lora = peft.LoraConfig(task_type="SEQ_2_SEQ_LM", r=2, target_modules=["q", "v"], init_lora_weights=False)
        model = peft.get_peft_model(AutoModelForSeq2SeqLM.from_pretrained("owner/t5"), lora, adapter_name=adapter)
        pushed[adapter] = push_from_library(
            tmp_path / adapter, model, AutoTokenizer.from_pretrained("owner/t5"), PREFIX
        )

    assert not any(find_files_containing(files, tmp_path.parent, "/tmp/") for _, files in hub.commits)
    snippets = json.dumps({name: extract_snippet(hub.card(name)) for name in pushed})
    (tmp_path / "elsewhere").mkdir()
    command = [sys.executable, "-c", WITHOUT_HF_MLO, snippets]
    process = subprocess.run(command, cwd=tmp_path / "elsewhere", input="", capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, process.stderr[-4000:]
    expected = {
        name: [tokenizers.encode_sources([EXAMPLE])[0], text.strip()] for name, (tokenizers, text) in pushed.items()
    }
    assert json.loads(process.stdout) == expected and all(text for _, text in expected.values())


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ({"moses_tokenize": True, "casing": "truecase"}, "Moses tokenization and truecasing"),
        ({"segment_chinese": True, "target_lang": "zh"}, "jieba segmentation"),
    ],
)
def test_card_uses_translator_for_model_with_preprocessing(hub, tmp_path, capsys, flags, reason):
    pytest.importorskip("sacremoses")
    pytest.importorskip("jieba")
    corpus = write_corpus(tmp_path / "corpus")
    files = {"train_file": f"{corpus}/train.de,{corpus}/train.en", "validation_file": None, "test_file": None}
    assert run_train(*make_run_flags(corpus, tmp_path / "model", max_steps=1, push_to_hub=True, **files | flags)) == 0
    card = hub.card("model")
    assert "This model needs `Translator`" in card.text and f"trained with {reason}," in card.text
    capsys.readouterr()
    exec(extract_snippet(card), {})
    assert capsys.readouterr().out == Translator.from_pretrained(tmp_path / "model")([EXAMPLE])[0] + "\n" != "\n"


def test_infer_source_prefix_requires_many_distinct_sources(tmp_path):
    t5 = pretrained_tokenizers.create_tokenizer("t5", tmp_path / "t5")
    assert infer_source_prefix(t5, encode_pairs(t5, PREFIX)) == PREFIX
    assert (
        infer_source_prefix(t5, encode_pairs(t5))
        == infer_source_prefix(t5, encode_pairs(t5, PREFIX) + encode_pairs(t5))
        == ""
    )
    assert infer_source_prefix(t5, encode_pairs(t5, PREFIX)[:1] * 8) == infer_source_prefix(t5, None) == ""
    assert (
        infer_source_prefix(t5, [{"text": PREFIX}])
        == infer_source_prefix(t5, [("a", "b")])
        == infer_source_prefix(t5, [])
        == ""
    )
    marian = pretrained_tokenizers.create_tokenizer("marian", tmp_path / "marian", target_codes=("eng", "fra"))
    assert infer_source_prefix(marian, encode_pairs(marian, ">>fra<< ")) == ">>fra<< "


def test_infer_source_prefix_preserves_rng_states(tmp_path):
    def draw_random_numbers():
        return random.random(), np.random.rand(), torch.rand(1).item()

    class RandomDataset(list):
        def __getitem__(self, index):
            return super().__getitem__(index) | {"noise": draw_random_numbers()}

    t5 = pretrained_tokenizers.create_tokenizer("t5", tmp_path)
    set_seed(0)
    assert infer_source_prefix(t5, RandomDataset(encode_pairs(t5, PREFIX))) == PREFIX
    after = draw_random_numbers()
    set_seed(0)
    assert after == draw_random_numbers()

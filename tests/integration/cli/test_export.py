import json
import sys
from functools import partial

import pytest
import torch
from peft import LoraConfig, get_peft_model

from hf_mlo import Translator
from hf_mlo.cli import main
from hf_mlo.data.synthetic import generate_synthetic_pairs
from hf_mlo.errors import UsageError
from hf_mlo.inference.export import exporter
from hf_mlo.model_wrappers.loading import load_model
from hf_mlo.utils.filenames import EXPORT_FILE
from tests.helpers.models import make_tiny_model, perturb_weights
from tests.helpers.pretrained_tokenizers import create_tokenizer, get_vocabulary_size
from tests.helpers.runs import run_python
from tests.helpers.tokenizer_pairs import make_tokenizers

SOURCES = [source for source, _ in generate_synthetic_pairs("validation")[:12]]
# For each family: the architecture, the tokenizer factory, and the language pairs to test.
FAMILIES = {
    "marian": ("marian", partial(create_tokenizer, "marian"), []),
    "marian with tags": (
        "marian",
        partial(create_tokenizer, "marian", target_codes=("eng", "fra")),
        [("de", "en"), ("de", "fr")],
    ),
    "nllb": ("m2m_100", partial(create_tokenizer, "nllb"), [("de", "en"), ("en", "fr")]),
    "m2m100": ("m2m_100", partial(create_tokenizer, "m2m100"), [("de", "en"), ("en", "fr")]),
    "mbart": ("mbart", partial(create_tokenizer, "mbart"), [("de", "en"), ("en", "fr")]),
    "mbart50": ("mbart", partial(create_tokenizer, "mbart50"), [("de", "en"), ("en", "fr")]),
    "bart": ("bart", partial(create_tokenizer, "bart"), []),
    "t5": ("t5", partial(create_tokenizer, "t5"), []),
}


def save_model(directory, family, search=None, **config):
    architecture, make_tokenizer, _ = FAMILIES[family]
    tokenizer = make_tokenizer(directory)
    path = directory / "tokenizer_config.json"  # A base model declares no source language.
    path.write_text(
        json.dumps({key: value for key, value in json.loads(path.read_bytes()).items() if key != "src_lang"})
    )
    ids = {name: getattr(tokenizer, name) for name in ("pad_token_id", "bos_token_id", "eos_token_id")}
    ids["decoder_start_token_id"] = ids["pad_token_id" if architecture in ("t5", "marian") else "eos_token_id"]
    # More rows than tokens, as T5 and NLLB have. Marian's padding row is then neither last nor, once perturbed, zero.
    ids["vocab_size"] = ids["decoder_vocab_size"] = get_vocabulary_size(tokenizer) + 3
    model = perturb_weights(make_tiny_model(architecture, **ids | {"forced_eos_token_id": None} | config))
    model.generation_config.update(**{"max_length": 8} | (search or {}))
    model.save_pretrained(directory)
    return directory


def run_export(model, *flags, quantization="float32"):
    output = model.with_name("export")
    assert main(["export", str(model), "--output", str(output), "--quantization", quantization, *flags]) == 0
    return output


def get_usage_error(capsys, *arguments):
    assert main(list(map(str, arguments))) == 2
    return capsys.readouterr().err


def assert_same_translations(original, exported, load_options=None, **search):
    expected, actual = (
        [
            translation
            for n_best_list in Translator.from_pretrained(directory, **load_options or {}).stream(SOURCES, **search)
            for translation in n_best_list
        ]
        for directory in (original, exported)
    )
    assert [translation.text for translation in actual] == [translation.text for translation in expected]
    expected_scores = [translation.score for translation in expected]
    assert [translation.score for translation in actual] == pytest.approx(expected_scores, abs=1e-4)
    assert len(set(expected_scores)) > len(SOURCES) / 2
    return expected


@pytest.fixture(scope="module")
def marian(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("marian") / "model", "marian")


@pytest.fixture(scope="module")
def exported(marian):
    return run_export(marian)


@pytest.mark.parametrize("family", FAMILIES)
def test_export_matches_original_in_each_direction(family, tmp_path):
    model = save_model(tmp_path / "model", family)
    output = run_export(model)
    directions = [dict(zip(("source_lang", "target_lang"), pair, strict=True)) for pair in FAMILIES[family][2]]
    results = [assert_same_translations(model, output, direction) for direction in directions or [{}]]
    assert_same_translations(model, output, next(iter(directions), {}), num_beams=3, n_best=2, length_penalty=0.5)
    if directions:
        assert results[0] != results[1]
    if directions and "marian" not in family:
        with pytest.raises(UsageError, match="needs `--source_lang`"):
            Translator.from_pretrained(output, target_lang="en")


def test_export_saves_languages_that_translate_can_override(tmp_path, capsys):
    model = save_model(tmp_path / "model", "mbart")
    output = run_export(model, "--source_lang", "de", "--target_lang", "en", "--revision", "v1")
    assert "--revision has no effect" in capsys.readouterr().err
    for language, load_options in (("en", {}), ("fr", {"target_lang": "fr"})):
        original = Translator.from_pretrained(model, source_lang="de", target_lang=language)
        assert Translator.from_pretrained(output, **load_options)(SOURCES) == original(SOURCES)


def test_export_preserves_separate_vocabularies_and_preprocessing(tmp_path):
    flags = {"separate_vocabularies": True, "source_vocab_size": 350, "moses_tokenize": True, "casing": "truecase"}
    tokenizers = make_tokenizers(tmp_path / "cache", **flags)
    tokenizers.save_pretrained(tmp_path / "model")
    sizes = {"vocab_size": tokenizers.source_vocab_size, "decoder_vocab_size": tokenizers.target_vocab_size}
    model = perturb_weights(make_tiny_model("marian", share_encoder_decoder_embeddings=False, **sizes))
    model.generation_config.max_length = 8  # The end token is forced at this length.
    model.save_pretrained(tmp_path / "model")
    assert_same_translations(tmp_path / "model", run_export(tmp_path / "model"))


def test_export_preserves_search_settings_and_warns_about_unsupported(tmp_path, capsys):
    search = {"num_beams": 2, "length_penalty": 2.0, "no_repeat_ngram_size": 1, "encoder_repetition_penalty": 1.0001}
    model = save_model(tmp_path / "model", "t5", search)
    translator = Translator.from_pretrained(run_export(model))
    assert "does not support: encoder_repetition_penalty." in capsys.readouterr().err
    assert translator(SOURCES) == translator(SOURCES, num_beams=2, length_penalty=2.0, no_repeat_ngram_size=1)
    assert translator(SOURCES) != translator(SOURCES, no_repeat_ngram_size=0)
    assert translator(SOURCES) != translator(SOURCES, num_beams=1)
    with pytest.raises(UsageError, match="no setting `typical_p`"):
        translator(SOURCES, typical_p=0.5)


def test_export_supports_length_limits_suppression_and_sampling(marian, exported):
    original, translator = map(Translator.from_pretrained, (marian, exported))
    first_token_ids = original.tokenizers.encode_targets(original(SOURCES, max_new_tokens=1))
    for search in (
        {"max_length": 500},
        {"max_new_tokens": 2},
        {"suppress_tokens": sorted({*range(2, 150), *first_token_ids[0]})},
    ):
        assert translator(SOURCES, **search) == original(SOURCES, **search) != original(SOURCES)
    paragraph = " ".join(SOURCES)
    assert translator([paragraph], split_sentences=False) == original([paragraph], split_sentences=False)
    [samples] = translator.stream(SOURCES[:1], do_sample=True, n_best=5)
    assert len(set(samples)) > 1


@pytest.mark.parametrize(
    "lora", [{"target_modules": ["q_proj", "lm_head"]}, {"target_modules": ["v_proj"], "modules_to_save": ["fc1"]}]
)
def test_export_merges_lora_adapter(marian, tmp_path, lora):
    base = Translator.from_pretrained(marian)
    base_translations = base(SOURCES)
    model = get_peft_model(base.model, LoraConfig(task_type="SEQ_2_SEQ_LM", **lora))
    for weight in (weight for weight in model.parameters() if weight.requires_grad):
        torch.nn.init.normal_(weight, std=0.3)
    model.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    create_tokenizer("marian", tmp_path / "adapter")
    translations = assert_same_translations(tmp_path / "adapter", run_export(tmp_path / "adapter"))
    assert [translation.text for translation in translations] != base_translations


def test_int8_export_is_smaller_and_compared_on_input_file(marian, exported, tmp_path, capsys):
    (tmp_path / "text").write_text("\n\n".join(SOURCES), encoding="utf-8")
    assert main(["export", str(marian), "--output", str(tmp_path / "int8"), "--input", str(tmp_path / "text")]) == 0
    assert (tmp_path / "int8/model.bin").stat().st_size < (exported / "model.bin").stat().st_size * 0.7
    expected, actual = (Translator.from_pretrained(directory)(SOURCES) for directory in (marian, tmp_path / "int8"))
    assert f"{sum(map(str.__eq__, expected, actual))} of 12 translations are the same" in capsys.readouterr().out


@pytest.mark.parametrize(("family", "norm"), [("t5", "final_layer_norm"), ("mbart", "layer_norm")])
def test_outlier_rescaling_passes_verification_and_unties_output_layer(family, norm, tmp_path):
    directory = save_model(tmp_path / "model", family)
    assert main(["export", str(directory), "--output", f"{tmp_path}/tied"]) == 0
    model = load_model(str(directory))
    getattr(model.get_decoder(), norm).weight.data[0] *= 20
    model.save_pretrained(directory)
    sizes = [
        (path / "model.bin").stat().st_size for path in (run_export(directory, quantization="int8"), tmp_path / "tied")
    ]
    assert sizes[0] - sizes[1] >= model.lm_head.weight.numel()


@pytest.mark.parametrize(
    ("config", "message"),
    [({"decoder_attention_heads": 4}, "computes it differently"), ({"activation_function": "mish"}, "'mish'")],
)
def test_failed_conversion_writes_nothing(tmp_path, capsys, config, message):
    model = save_model(tmp_path / "model", "marian", **config)
    assert message in get_usage_error(capsys, "export", model, "--output", tmp_path / "export")
    assert list(tmp_path.iterdir()) == [model]


def test_export_and_translate_reject_invalid_arguments(marian, exported, tmp_path, capsys, monkeypatch):
    make_tiny_model("rnnsearch").save_pretrained(tmp_path / "gru")
    output = ("--output", tmp_path / "export")
    assert "rnnsearch model cannot be exported" in get_usage_error(capsys, "export", tmp_path / "gru", *output)
    assert "is an export" in get_usage_error(capsys, "export", exported, *output)
    assert "already exists" in get_usage_error(capsys, "export", marian, "--output", marian)
    for flags in (("--device", "nowhere"), ("--device", "cpu:x")):
        assert "cannot be loaded" in get_usage_error(capsys, "translate", exported, "--input", __file__, *flags)
    monkeypatch.setitem(sys.modules, "ctranslate2", None)
    assert "`export` extra" in get_usage_error(capsys, "export", marian, *output)
    assert "`export` extra" in get_usage_error(capsys, "translate", exported, "--input", __file__)
    assert list(tmp_path.iterdir()) == [tmp_path / "gru"]


def test_export_preserves_file_created_concurrently_in_output_directory(marian, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(exporter, "_check_outputs_match", lambda *_: (tmp_path / "notes").write_text("mine"))
    assert "Cannot write" in get_usage_error(capsys, "export", marian, "--output", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        (EXPORT_FILE, json.dumps({"format_version": 2}), "Upgrade hf-mlo"),
        (EXPORT_FILE, "[]", "is corrupt"),
        ("shared_vocabulary.json", "[", "is corrupt"),
        ("model.bin", "", "cannot be loaded"),
    ],
)
def test_from_pretrained_rejects_corrupt_or_newer_export(exported, tmp_path, file, content, message):
    for path in exported.iterdir():
        (tmp_path / path.name).write_bytes(content.encode() if path.name == file else path.read_bytes())
    with pytest.raises(UsageError, match=message):
        Translator.from_pretrained(tmp_path)


def test_translate_with_export_matches_original_and_imports_no_torch(tmp_path):
    (tmp_path / "todo.po").write_text('msgid "Der Hund sieht %(name)s. Er schläft."\nmsgstr ""\n', encoding="utf-8")
    (tmp_path / "terms.tsv").write_text("Hund\thound\n", encoding="utf-8")
    flags = ["--input", f"{tmp_path}/todo.po", "--glossary", f"{tmp_path}/terms.tsv"]
    flags += ["--source_lang", "de", "--target_lang", "en"]
    models = [save_model(tmp_path / family / "model", family) for family in ("marian", "m2m100", "nllb", "t5")]
    commands = [["translate", str(run_export(model)), *flags, "--output", f"{model}.po"] for model in models]
    script = f"import sys, hf_mlo.cli; print(*map(hf_mlo.cli.main, {commands}), 'torch' in sys.modules)"
    assert run_python("-c", script).stdout == "0 0 0 0 False\n"
    for model in models:
        assert main(["translate", str(model), *flags, "--output", f"{tmp_path}/done.po"]) == 0
        translation = model.with_suffix(".po").read_text(encoding="utf-8").rpartition("msgstr")[2]
        assert translation == (tmp_path / "done.po").read_text(encoding="utf-8").rpartition("msgstr")[2]
        assert "%(name)s" in translation and "hound" in translation.lower()


def test_real_t5_int8_export_supports_its_languages_and_matches_scores(t5_small, tmp_path):
    assert main(["export", t5_small, "--output", str(tmp_path)]) == 0
    assert "chien" in Translator.from_pretrained(tmp_path, target_lang="fr")(["A dog runs."])[0]
    sources = [english for _, english in generate_synthetic_pairs("validation")[:24]]
    expected, actual = (
        torch.tensor(
            [n_best_list[0].score for n_best_list in Translator.from_pretrained(name, target_lang="de").stream(sources)]
        )
        for name in (t5_small, tmp_path)
    )
    assert (expected - actual).abs().median() < 0.007  # It is 0.011 without rescaling the final layer norm.

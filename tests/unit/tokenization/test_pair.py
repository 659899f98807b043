import hashlib
import json
from dataclasses import dataclass
from fnmatch import fnmatch

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer, BartConfig, MarianConfig, T5Config

from hf_mlo.errors import UsageError
from hf_mlo.tokenization import files, pair
from hf_mlo.tokenization.files import SAVED_FILE_PATTERNS
from hf_mlo.tokenization.pair import TokenizerPair
from hf_mlo.tokenization.preprocessing import PreprocessingSteps
from tests.helpers.pretrained_tokenizers import create_tokenizer
from tests.helpers.tokenizer_pairs import ENGLISH, GERMAN, encode_and_decode, make_tokenizers


@pytest.fixture(scope="module")
def tokenizers(tmp_path_factory):
    return make_tokenizers(tmp_path_factory.mktemp("cache"))


@settings(max_examples=200)
@given(st.text())
@example("")
@example(" ")
@example("  two  spaces\tand a tab\u00a0 ")
@example("猫が好き。 नमस्ते مرحبا 🐈‍⬛ e\u0301 ▁Ġ")
@example("<s>struck</s> <pad> <unk>")
def test_default_tokenizer_round_trips_any_line(tokenizers, text):
    (ids,) = tokenizers.encode_targets([text])
    assert ids[-1] == 2
    assert min(ids[:-1], default=4) >= 4
    assert tokenizers.target.decode(ids, skip_special_tokens=True) == text
    (line,) = tokenizers.decode([ids])
    if "".join(text.splitlines()) == text:
        assert line == text
    assert "".join(line.splitlines()) == line


def test_literal_special_tokens_stay_text_even_if_frequent(tmp_path):
    text = "a</s> <pad> <unk> <s>"
    for kind in ("bpe", "word"):
        tokenizers = make_tokenizers(tmp_path, [(text, text)] * 50, tokenizer_type=kind)
        assert min(tokenizers.encode_sources([text])[0][:-1]) >= 4
        assert encode_and_decode(tokenizers, text) == text


def test_word_tokens_are_independent_of_position_and_punctuation(tokenizers):
    isolated, before_period, after_word = tokenizers.encode_targets(["dog", "dog.", "the dog"])
    word = isolated[:-1]
    assert before_period[:-2] == word == after_word[-1 - len(word) : -1]


def test_decode_skips_padding_and_out_of_range_ids(tokenizers):
    (ids,) = tokenizers.encode_targets([ENGLISH])
    rows = np.array([[1, *ids, -100, -100], [1, 10**6, *ids, 0]])
    assert tokenizers.decode(rows) == [ENGLISH, ENGLISH]
    assert tokenizers.decode([[]]) == [""]
    assert tokenizers.encode_sources([]) == []


def test_encode_ignores_truncation_and_padding_of_previous_call(tokenizers):
    texts = [GERMAN * 100, "a"]
    expected, fingerprint = tokenizers.encode_sources(texts), tokenizers.fingerprint
    tokenizers.source(texts, truncation=True, max_length=5, padding=True)
    assert tokenizers.encode_sources(texts) == expected
    assert len(expected[0]) > 100
    assert tokenizers.fingerprint == fingerprint


@pytest.mark.parametrize("config", [BartConfig, MarianConfig, T5Config])
def test_auto_tokenizer_matches_default_tokenizer(tokenizers, tmp_path, config):
    tokenizers.save_pretrained(tmp_path)
    config().save_pretrained(tmp_path)
    texts = [GERMAN, " odd </s> 猫"]
    assert AutoTokenizer.from_pretrained(tmp_path)(texts)["input_ids"] == tokenizers.encode_sources(texts)
    assert not tokenizers.needs_translator


@pytest.mark.parametrize("kind", ["bpe", "word"])
def test_auto_tokenizer_uses_and_saves_separate_vocabularies(tmp_path, kind):
    tokenizers = make_tokenizers(tmp_path, separate_vocabularies=True, tokenizer_type=kind)
    tokenizers.save_pretrained(tmp_path / "first")
    AutoTokenizer.from_pretrained(tmp_path / "first", trust_remote_code=True).save_pretrained(tmp_path / "again")
    for directory_name in ("first", "again"):
        tokenizer = AutoTokenizer.from_pretrained(tmp_path / directory_name, trust_remote_code=True)
        batch = tokenizer([GERMAN], text_target=[ENGLISH])
        assert batch["input_ids"] == tokenizer([GERMAN])["input_ids"] == tokenizers.encode_sources([GERMAN])
        assert batch["labels"] == tokenizers.encode_targets([ENGLISH]) != tokenizers.encode_sources([ENGLISH])
        assert tokenizer.batch_decode(batch["labels"], skip_special_tokens=True) == [ENGLISH]
        assert tokenizer.decode(batch["input_ids"][0], skip_special_tokens=True, use_source_tokenizer=True) == GERMAN


def test_separate_vocabularies_load_without_remote_code(tmp_path):
    tokenizers = make_tokenizers(tmp_path, separate_vocabularies=True)
    tokenizers.save_pretrained(tmp_path / "model")
    (tmp_path / "model/tokenization_two_vocabularies.py").unlink()
    tokenizers.source.save_pretrained(tmp_path / "model")
    assert TokenizerPair.from_pretrained(tmp_path / "model").fingerprint == tokenizers.fingerprint


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        (None, {"source_prefix": "to English: "}),
        (None, {"moses_tokenize": True, "casing": "truecase", "separate_vocabularies": True}),
        (None, {"tokenizer_type": "word", "casing": "lower"}),
        *((name, {}) for name in ("t5", "bart", "marian", "mbart", "mbart50", "m2m100", "nllb")),
    ],
)
def test_save_pretrained_round_trips_and_writes_only_listed_files_without_paths(tmp_path, model, flags):
    if model:
        create_tokenizer(model, tmp_path / model)
    tokenizers = make_tokenizers(tmp_path / "cache", model=model and tmp_path / model, **flags)
    saved = tmp_path / "saved"
    tokenizers.save_pretrained(saved)
    loaded = TokenizerPair.from_pretrained(saved)
    assert loaded.fingerprint == tokenizers.fingerprint
    assert loaded.encode_sources([GERMAN]) == tokenizers.encode_sources([GERMAN])
    assert encode_and_decode(loaded, ENGLISH) == (ENGLISH.lower() if loaded.lowercased else ENGLISH)
    for path in filter(lambda path: path.is_file(), saved.rglob("*")):
        assert any(fnmatch(path.relative_to(saved).as_posix(), pattern) for pattern in SAVED_FILE_PATTERNS), path
        assert b"/tmp" not in path.read_bytes()
        assert str(tmp_path).encode() not in path.read_bytes()


def test_fingerprint_matches_format_1(tokenizers):
    settings = (
        '{"forced_bos_token": null, "separate_vocabularies": false, "source_lang": "de", "source_prefix": "", '
        '"spellings": {}, "steps": {"casing": "keep", "moses_tokenize": false, "segment_chinese": false}, '
        '"target_lang": "en"}'
    )
    frames = "(Frame(before=[], after=[2]), Frame(before=[], after=[2]))"
    fingerprint, definition = tokenizers.fingerprint, f"{tokenizers.source.backend_tokenizer.to_str()}True"
    assert fingerprint == hashlib.sha256((settings + frames + 2 * definition).encode()).hexdigest()[:16]


def test_new_setting_changes_fingerprint_only_when_not_default(tokenizers, monkeypatch):
    @dataclass(frozen=True)
    class ExtendedSteps(PreprocessingSteps):
        romanize: bool = False

    @dataclass(frozen=True)
    class ExtendedSettings(files.TokenizerSettings):
        trimmed: bool = False

    def compute_fingerprint(**settings):
        return TokenizerPair(tokenizers.source, source_lang="de", target_lang="en", **settings).fingerprint

    monkeypatch.setattr(pair, "TokenizerSettings", ExtendedSettings)
    assert compute_fingerprint(steps=ExtendedSteps()) == tokenizers.fingerprint
    variants = [{}, {"trimmed": True}, {"steps": ExtendedSteps(romanize=True)}]
    assert len({compute_fingerprint(**variant) for variant in variants}) == 3


def test_from_pretrained_arguments_override_saved_settings(tmp_path, caplog):
    make_tokenizers(tmp_path, source_prefix="to English: ").save_pretrained(tmp_path / "model")
    assert TokenizerPair.from_pretrained(tmp_path / "model", source_prefix="").source_prefix == ""
    loaded = TokenizerPair.from_pretrained(tmp_path / "model", target_lang="fr")
    assert (loaded.source_lang, loaded.target_lang, loaded.source_prefix) == ("de", "fr", "to English: ")
    assert loaded.saved_target_lang == "en"
    assert "saved for en, not fr" in caplog.text


def test_from_pretrained_never_prompts_for_remote_code(tokenizers, tmp_path, monkeypatch):
    prompts = []
    monkeypatch.setattr("builtins.input", lambda prompt="": prompts.append(prompt) or "n")
    tokenizers.save_pretrained(tmp_path)
    config = {"model_type": "unheard_of", "auto_map": {"AutoConfig": "configuration.Unheard"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert TokenizerPair.from_pretrained(tmp_path, trust_remote_code=None).fingerprint == tokenizers.fingerprint
    assert prompts == []


def test_from_pretrained_loads_tokenizer_without_settings(tokenizers, tmp_path):
    tokenizers.source.save_pretrained(tmp_path)
    loaded = TokenizerPair.from_pretrained(tmp_path)
    assert loaded.encode_sources([GERMAN]) == TokenizerPair(tokenizers.source).encode_sources([GERMAN])
    assert (loaded.target_lang, loaded.source_prefix, loaded.forced_bos_token_id) == (None, "", None)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("translation.json", '{"format_version": 4}', "format version 4.*Upgrade"),
        ("translation.json", '{"format_ver', "translation.json in .* cannot be read"),
        ("translation.json", '{"format_version": 1}', "translation.json in .* cannot be read"),
        ("translation.json", None, "translation.json in .* missing"),
        ("truecase.json", None, "truecase.json in .* missing"),
        ("target_tokenizer/tokenizer.json", "{", "No tokenizer could be loaded"),
    ],
)
def test_from_pretrained_rejects_corrupt_or_newer_files(tmp_path, file, content, message):
    flags = {"moses_tokenize": True, "casing": "truecase", "separate_vocabularies": True}
    make_tokenizers(tmp_path, [(GERMAN, ENGLISH)], **flags).save_pretrained(tmp_path / "model")
    path = tmp_path / "model" / file
    path.unlink()
    if content:
        path.write_text(content)
    with pytest.raises(UsageError, match=message):
        TokenizerPair.from_pretrained(tmp_path / "model")


def test_from_pretrained_rejects_directory_without_tokenizer(tmp_path):
    T5Config().save_pretrained(tmp_path)
    with pytest.raises(UsageError, match="holds no tokenizer"):
        TokenizerPair.from_pretrained(tmp_path)
    with pytest.raises(UsageError, match="absent"):
        TokenizerPair.from_pretrained(tmp_path / "absent")

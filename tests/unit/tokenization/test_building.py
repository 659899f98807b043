import os
import subprocess
import sys
from pathlib import Path

import pytest

from hf_mlo.errors import UsageError
from hf_mlo.tokenization import vocabulary_training
from tests.helpers.tokenizer_pairs import ENGLISH, GERMAN, PAIRS, encode_and_decode, make_tokenizers

ALL_STEPS = {"moses_tokenize": True, "casing": "truecase"}


@pytest.mark.parametrize(("kind", "sizes"), [("bpe", (300, 350)), ("word", (20, 30))])
def test_separate_vocabularies_have_requested_sizes_and_same_special_ids(tmp_path, kind, sizes):
    flags = {"source_vocab_size": sizes[0], "vocab_size": sizes[1], "tokenizer_type": kind}
    tokenizers = make_tokenizers(tmp_path, separate_vocabularies=True, **flags)
    assert (tokenizers.source_vocab_size, tokenizers.target_vocab_size) == sizes
    for tokenizer in (tokenizers.source, tokenizers.target):
        ids = tokenizer.pad_token_id, tokenizer.bos_token_id, tokenizer.eos_token_id, tokenizer.unk_token_id
        assert ids == (0, 1, 2, 3)
    assert len(tokenizers.target.tokenize("the")) == 1
    assert not any(token.endswith("the") for token in tokenizers.source.get_vocab())
    assert not tokenizers.needs_translator


def test_word_vocabulary_has_one_token_per_word(tmp_path):
    tokenizers = make_tokenizers(tmp_path, [("Der Hund, ja.", "The dog, yes.")], tokenizer_type="word")
    assert tokenizers.source.tokenize("The dog, Zebra.") == ["▁The", "▁dog", ",", "<unk>", "."]
    assert encode_and_decode(tokenizers, "The dog, yes.") == "The dog, yes."


def test_training_is_deterministic_across_processes(tmp_path):
    variants = [{}, {"tokenizer_type": "word", "vocab_size": 100, **ALL_STEPS}]
    script = (
        "import sys; from tests.helpers.tokenizer_pairs import make_tokenizers\n"
        f"for flags in {variants}: print(make_tokenizers(sys.argv[1], **flags).fingerprint)"
    )
    environment = {**os.environ, "PYTHONHASHSEED": "7", "TOKENIZERS_PARALLELISM": "true"}
    command = [sys.executable, "-c", script, tmp_path / "subprocess"]
    output = subprocess.check_output(command, env=environment, cwd=Path(__file__).parents[3], text=True)
    assert output.split() == [make_tokenizers(tmp_path / "in_process", **flags).fingerprint for flags in variants]


def test_tokenizers_are_cached_by_corpus_and_flags(tmp_path, caplog):
    caplog.set_level("INFO", "hf_mlo")
    first, repeated = make_tokenizers(tmp_path), make_tokenizers(tmp_path, max_source_length=9)
    assert caplog.text.count("Learning") == 1
    others = make_tokenizers(tmp_path, vocab_size=300), make_tokenizers(tmp_path, PAIRS[:20])
    assert len({tokenizers.fingerprint for tokenizers in (first, repeated, *others)}) == 3


@pytest.mark.parametrize("file", ["tokenizer.json", "translation.json"])
def test_corrupt_cache_entry_is_rebuilt(tmp_path, file):
    expected = make_tokenizers(tmp_path).fingerprint
    (path,) = tmp_path.rglob(file)
    path.write_text("{")
    assert make_tokenizers(tmp_path).fingerprint == expected
    path.unlink()
    assert make_tokenizers(tmp_path).fingerprint == expected


def test_unwritable_cache_is_usage_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match="--cache_dir"):
        make_tokenizers(tmp_path / "file")


def test_large_corpus_is_sampled_evenly(tmp_path, monkeypatch):
    monkeypatch.setattr(vocabulary_training, "MAX_TRAINING_PAIRS", 3)
    tokenizers = make_tokenizers(tmp_path, [(letter, letter) for letter in "abcdefghi"], tokenizer_type="word")
    assert {token for token in tokenizers.source.get_vocab() if token[0] == "▁"} == {"▁a", "▁d", "▁g"}


@pytest.mark.parametrize("flags", [{}, ALL_STEPS])
def test_fine_tuning_keeps_saved_preprocessing_and_prefix(tmp_path, flags):
    trained = make_tokenizers(tmp_path, source_prefix="go: ", **ALL_STEPS)
    trained.save_pretrained(tmp_path / "model")
    loaded = make_tokenizers(tmp_path, [(GERMAN, ENGLISH)], model=tmp_path / "model", **flags)
    assert loaded.fingerprint == trained.fingerprint


def test_conflicting_preprocessing_is_rejected(tmp_path):
    make_tokenizers(tmp_path, casing="lower").save_pretrained(tmp_path / "model")
    with pytest.raises(UsageError, match="casing=lower"):
        make_tokenizers(tmp_path, model=tmp_path / "model", moses_tokenize=True)


def test_tokenizer_name_overrides_model_and_needs_no_corpus(tmp_path):
    expected = make_tokenizers(tmp_path, vocab_size=300)
    expected.save_pretrained(tmp_path / "named")
    loaded = make_tokenizers(tmp_path, None, model=tmp_path / "absent", tokenizer_name=str(tmp_path / "named"))
    assert loaded.fingerprint == expected.fingerprint
    with pytest.raises(UsageError, match="--train_file"):
        make_tokenizers(tmp_path, None)

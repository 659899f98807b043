import gzip

import pytest
from datasets import load_from_disk

from hf_mlo.errors import UsageError
from hf_mlo.tokenization.arguments import TokenizerArguments
from hf_mlo.tokenization.encoding import encode_pairs
from hf_mlo.tokenization.pair import TokenizerPair
from tests.helpers.pretrained_tokenizers import create_tokenizer
from tests.helpers.tokenizer_pairs import ENGLISH, GERMAN, PAIRS, make_corpus, make_tokenizers

# Sources of 1 to 4 words and targets of 4 to 1, then a pair of 2 and 2.
GRADED_PAIRS = [(" ".join("a" * n), " ".join("b" * (5 - n))) for n in range(1, 5)] + [("a a", "b b")]


@pytest.fixture
def word_tokenizers(tmp_path):
    return make_tokenizers(tmp_path, GRADED_PAIRS, tokenizer_type="word")


def encode_corpus(dataset, tokenizers, training=True, max_positions=None, overwrite_cache=False, **flags):
    options = {"training": training, "max_positions": max_positions, "overwrite_cache": overwrite_cache}
    return encode_pairs(dataset, tokenizers, TokenizerArguments(**flags), name="my.tsv", **options)


def save_and_load_corpus(pairs, directory):
    make_corpus(pairs).save_to_disk(directory)
    return load_from_disk(directory)


def test_encode_pairs_keeps_every_test_row_in_order(word_tokenizers):
    pairs = [*GRADED_PAIRS, ("", "")]
    dataset = make_corpus(pairs).add_column("references", [[target] for _, target in pairs])
    encoded = encode_corpus(dataset, word_tokenizers, training=False, max_train_length=1)
    assert encoded.to_dict() == {
        "input_ids": word_tokenizers.encode_sources(source for source, _ in pairs),
        "labels": word_tokenizers.encode_targets(target for _, target in pairs),
        "source_length": [2, 3, 4, 5, 3, 1],
        "target_length": [5, 4, 3, 2, 3, 1],
    }
    assert encode_corpus(make_corpus([]), word_tokenizers, training=False).column_names == encoded.column_names


@pytest.mark.parametrize("prefix", [None, "go on: "])
def test_encode_pairs_drops_and_reports_long_training_pairs(tmp_path, caplog, prefix):
    tokenizers = make_tokenizers(tmp_path, GRADED_PAIRS, tokenizer_type="word", source_prefix=prefix)
    encoded = encode_corpus(make_corpus(GRADED_PAIRS), tokenizers, max_train_length=3)
    assert tokenizers.decode(encoded["labels"]) == ["b b b", "b b", "b b"]
    assert "my.tsv: dropped 2 of 5 pairs" in caplog.text
    assert "The source of the first begins 'a'." in caplog.text
    with pytest.raises(UsageError, match=r"Every pair of my\.tsv"):
        encode_corpus(make_corpus(GRADED_PAIRS), tokenizers, max_train_length=1)


@pytest.mark.parametrize("name", ["bart", "mbart", "nllb", "m2m100", "marian"])
def test_truncation_matches_upstream_tokenizer(tmp_path, name):
    create_tokenizer(name, tmp_path)
    tokenizers = TokenizerPair.from_pretrained(tmp_path, source_lang="de", target_lang="en")
    source, target = GERMAN * 3, ENGLISH * 3
    row = encode_corpus(make_corpus([(source, target)]), tokenizers, max_source_length=4, max_positions=5)[0]
    assert row["input_ids"] == tokenizers.source(source, truncation=True, max_length=4)["input_ids"]
    assert row["labels"] == tokenizers.source(text_target=target, truncation=True, max_length=5)["input_ids"]
    assert (row["source_length"], row["target_length"]) == (4, 5)


def test_encode_pairs_rejects_limit_without_room_for_text(word_tokenizers):
    with pytest.raises(UsageError, match="max_target_length"):
        encode_corpus(make_corpus(GRADED_PAIRS), word_tokenizers, max_target_length=1)


def test_cache_hit_skips_tokenization_and_logs_same_report(word_tokenizers, tmp_path, caplog, monkeypatch):
    dataset = save_and_load_corpus([*GRADED_PAIRS, ("a", "new")], tmp_path / "corpus")
    flags = {"max_train_length": 3, "max_source_length": 3}
    first = encode_corpus(dataset, word_tokenizers, **flags)
    reports = caplog.messages
    assert "1 of 4 sources were truncated to 3 tokens (`max_source_length`). The longest had 4." in reports[1]
    caplog.clear()
    monkeypatch.setattr(TokenizerPair, "encode_sources", lambda *_: 1 / 0)
    assert encode_corpus(load_from_disk(tmp_path / "corpus"), word_tokenizers, **flags).to_dict() == first.to_dict()
    assert caplog.messages == reports
    other_tokenizers = TokenizerPair(word_tokenizers.source, source_prefix="b ")
    for tokenizers, change in [
        (word_tokenizers, {"overwrite_cache": True}),
        (word_tokenizers, {"max_train_length": 4}),
        (other_tokenizers, {}),
    ]:
        with pytest.raises(ZeroDivisionError):
            encode_corpus(dataset, tokenizers, **{**flags, **change})


@pytest.mark.filterwarnings("ignore:.*fork")
def test_worker_count_does_not_affect_result(tmp_path):
    flags = {"moses_tokenize": True, "casing": "truecase"}
    results = []
    for workers in (1, 2):
        tokenizers = make_tokenizers(tmp_path / f"cache{workers}", preprocessing_num_workers=workers, **flags)
        dataset = save_and_load_corpus(PAIRS, tmp_path / f"corpus{workers}")
        encoded = encode_corpus(dataset, tokenizers, preprocessing_num_workers=workers, max_train_length=20)
        results.append((encoded.to_dict(), encoded._fingerprint))
    assert results[0] == results[1]


def test_unknown_fraction_is_logged_and_warns_above_threshold(word_tokenizers, caplog):
    caplog.set_level("INFO", "hf_mlo")
    encode_corpus(make_corpus(GRADED_PAIRS), word_tokenizers)
    encode_corpus(make_corpus([("a a a a", "b 猫 犬 鳥")]), word_tokenizers)
    small, large = caplog.records[-2:]
    assert (small.levelname, large.levelname) == ("INFO", "WARNING")
    assert "0.00% of source tokens and 0.00% of target" in small.message
    assert "0.00% of source tokens and 75.00% of target" in large.message


def test_small_vocabulary_round_trips_real_text(real_data, tmp_path):
    sides = [gzip.decompress((real_data / "multi30k" / f"val.{lang}.gz").read_bytes()) for lang in ("de", "fr")]
    pairs = list(zip(*(side.decode().splitlines() for side in sides), strict=True))
    tokenizers = make_tokenizers(tmp_path, pairs[:500], ("de", "fr"), vocab_size=1000)
    encoded = encode_corpus(make_corpus(pairs), tokenizers)
    assert (
        list(zip(tokenizers.decode(encoded["input_ids"]), tokenizers.decode(encoded["labels"]), strict=True)) == pairs
    )

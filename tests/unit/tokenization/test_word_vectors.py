import gzip
import random

import numpy as np
import pytest
import torch

from hf_mlo.errors import UsageError
from hf_mlo.tokenization.word2vec import train_word2vec
from hf_mlo.tokenization.word_vectors import build_embedding_table
from tests.helpers.tokenizer_pairs import make_tokenizers

VECTORS = {"dog": [1.0, 2.0, 3.0], "läuft": [4.0, 5.0, -6.5], "the": [7.0, 8.0, 9.0], "unused": [0.0, 0.0, 1.0]}


@pytest.fixture(params=["word", "bpe"])
def tokenizer(tmp_path, request):
    return make_tokenizers(tmp_path, [("Hund läuft", "The dog")], tokenizer_type=request.param).source


def write_vectors(path, binary=False, write_header=True, record_end=b"\n", compress=bytes):
    """Write `VECTORS`, then a word with invalid UTF-8 and a duplicate word, both of which must be ignored."""
    records = [(word.encode(), vector) for word, vector in VECTORS.items()]
    records += [(b"l\xc3", [1.0, 1.0, 1.0]), (b"dog", [0.0, 0.0, 0.0])]
    content = f"{len(records)} 3\n".encode() if write_header else b""
    for word, vector in records:
        values = np.array(vector, "<f4").tobytes() if binary else " ".join(map(str, vector)).encode()
        content += word + b" " + values + record_end
    path.write_bytes(compress(content))
    return path


def test_training_is_seeded_and_clusters_words_with_similar_contexts(tmp_path):
    tokenizer = make_tokenizers(tmp_path, vocab_size=104, tokenizer_type="word").source
    rng = random.Random(0)
    topics = [range(4, 50), range(50, 100)]
    sentences = [rng.choices(topics[index % 2], k=12) for index in range(1500)]
    table = build_embedding_table(tokenizer, 16, sentences=sentences, seed=1)
    assert (table.shape, table.dtype) == ((104, 16), np.float32)
    assert np.array_equal(table, build_embedding_table(tokenizer, 16, sentences=sentences, seed=1))
    assert not np.array_equal(table, build_embedding_table(tokenizer, 16, sentences=sentences, seed=2))
    unit = table[4:100] / np.linalg.norm(table[4:100], axis=1, keepdims=True)
    nearest = np.argsort(-unit @ unit.T, axis=1)[:, 1]
    assert np.array_equal(nearest < 46, np.arange(96) < 46)
    assert not table[0].any()
    assert len(np.unique(table, axis=0)) == 104
    with pytest.raises(TypeError, match="several times"):
        build_embedding_table(tokenizer, 16, sentences=iter(sentences))


@pytest.mark.parametrize("sentences", [[], [[]], [[7]], [[], [4, 5], [9]]])
def test_train_word2vec_returns_vectors_for_observed_ids_only(sentences):
    assert set(train_word2vec(sentences, 4, seed=0)) == {token_id for ids in sentences for token_id in ids}


def test_train_word2vec_context_ends_at_sentence_boundary():
    sentences = [[token_id] for token_id in range(2000)]
    # Without a context nothing is updated, so the order of the sentences cannot matter.
    forward, backward = (train_word2vec(corpus, 4, seed=0) for corpus in (sentences, sentences[::-1]))
    assert np.array_equal(list(forward.values()), list(backward.values()))


def test_train_word2vec_is_stable_on_tiny_vocabulary():
    vectors = train_word2vec([[0, 1, 2] * 10, [3, 4] * 15] * 3000, 16, seed=0)
    assert np.abs(list(vectors.values())).max() < 5


def test_train_word2vec_preserves_global_random_state():
    state = torch.get_rng_state()
    train_word2vec([range(100)] * 10, 4, seed=0)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("v", {}),
        ("v", {"record_end": b" \r\n"}),
        ("v", {"binary": True}),
        ("v", {"binary": True, "record_end": b""}),
        ("v.gz", {"binary": True, "compress": gzip.compress}),
        ("v", {"compress": gzip.compress}),
        ("v.txt", {"write_header": False}),
    ],
)
def test_vector_file_fills_rows_of_its_words(tokenizer, tmp_path, caplog, name, options):
    caplog.set_level("INFO", "hf_mlo")
    table = build_embedding_table(tokenizer, 3, path=write_vectors(tmp_path / name, **options))
    ids = tokenizer("The dog läuft", add_special_tokens=False)["input_ids"]
    assert table[ids].tolist() == [VECTORS["the"], VECTORS["dog"], VECTORS["läuft"]]
    report = caplog.records[-1]
    assert f"of {len(tokenizer) - 4} tokens" in report.message
    assert report.levelname == ("INFO" if "cover 3 of 4" in report.message else "WARNING")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        (b"", "not a complete word2vec file"),
        (b"Plain prose, no vectors.\n", "not a complete word2vec file"),
        (b"5 3\ndog 1 2 3\n", "not a complete word2vec file"),
        (b"2 3\ndog 1 2 3\nthe 1 2\n", "does not have 3 values"),
        (b"2 3\nthe 1 2 3\ndog 1 x 3\n", "not a complete word2vec file"),
        (b"1 3\ndog " + bytes(11), "declares 1 words, but it has 0"),
        (gzip.compress(b"1 3\ndog 1 2 3\n", mtime=0)[:-12], "Cannot read"),
        (b"1 2\ndog 1 2\n", "size 2, but the model's embeddings have size 3"),
        (b"1 3\nchien 1 2 3\n", "No token of the vocabulary"),
        (b"1 3\ndog 1 nan 3\n", "not finite"),
    ],
    ids=range(11),
)
def test_invalid_vector_file_is_rejected(tokenizer, tmp_path, content, message):
    if content is not None:
        (tmp_path / "v").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        build_embedding_table(tokenizer, 3, path=tmp_path / "v")

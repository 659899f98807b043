"""word2vec vectors for a tokenizer's vocabulary, as the concept equalization paper feeds them to its network."""

import io
import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from transformers import PreTrainedTokenizerBase

from hf_mlo.errors import UsageError
from hf_mlo.tokenization.word2vec import train_word2vec
from hf_mlo.utils.text_io import open_binary

logger = logging.getLogger(__name__)

# A file that covers a smaller fraction of the vocabulary is more likely of another language or casing than just small.
LOW_COVERAGE = 0.5
_MAX_LINE_BYTES = 1 << 20
_BINARY_DTYPE = np.dtype("<f4")


class _FileFormat(NamedTuple):
    """The format of a vector file. `word_count` is None if the file has no header line, as GloVe's have none."""

    vector_size: int
    word_count: int | None
    is_binary: bool


def build_embedding_table(
    tokenizer: PreTrainedTokenizerBase,
    size: int,
    *,
    sentences: Iterable[Sequence[int]] | None = None,
    path: str | Path | None = None,
    seed: int = 0,
) -> np.ndarray:
    """Return a `(vocab, size)` float32 table, read from the word2vec file `path` or else trained on `sentences` of ids.

    `sentences` is read once for each epoch. A token without a vector gets a random one of the same scale, so that
    frozen embeddings still distinguish it from the others. The padding token gets zeros.
    """
    if path is not None:
        vectors_by_id, origin = _read_token_vectors(tokenizer, size, Path(path)), str(path)
    elif sentences is not None:
        vectors_by_id, origin = train_word2vec(sentences, size, seed), "the corpus"
    else:
        raise ValueError("Either `sentences` or `path` is required.")
    word_ids = set(range(len(tokenizer))) - set(tokenizer.all_special_ids)
    covered_count = len(word_ids & vectors_by_id.keys())
    if covered_count == 0:
        raise UsageError(f"No token of the vocabulary is in {origin}. Check its language, or train vectors instead.")
    coverage = covered_count / len(word_ids)
    logger.log(
        logging.WARNING if path is not None and coverage < LOW_COVERAGE else logging.INFO,
        f"Word vectors from {origin} cover {covered_count:,} of {len(word_ids):,} tokens ({coverage:.1%}). "
        "Any others are random.",
    )
    vectors = np.stack(list(vectors_by_id.values()))
    if not np.isfinite(vectors).all():
        raise UsageError(f"Some word vectors from {origin} are not finite. Give another file.")
    table = np.random.default_rng(seed).normal(0, vectors.std(), (len(tokenizer), size)).astype(np.float32)
    table[list(vectors_by_id)] = vectors
    if tokenizer.pad_token_id is not None:
        table[tokenizer.pad_token_id] = 0
    return table


def _read_token_vectors(tokenizer: PreTrainedTokenizerBase, size: int, path: Path) -> dict[int, np.ndarray]:
    """Look up each token by its text, then by its form in the vocabulary, then by its text in lower case."""
    lookup_keys = {}
    for token, token_id in tokenizer.get_vocab().items():
        word = tokenizer.convert_tokens_to_string([token]).strip()
        lookup_keys[token_id] = (word, token, word.lower())
    vectors_by_word = _read_vector_file(path, size, {key for keys in lookup_keys.values() for key in keys})
    vectors_by_id = {}
    for token_id, keys in sorted(lookup_keys.items()):
        if key := next((key for key in keys if key in vectors_by_word), None):
            vectors_by_id[token_id] = vectors_by_word[key]
    return vectors_by_id


def _read_vector_file(path: Path, size: int, requested_words: set[str]) -> dict[str, np.ndarray]:
    """Stream the file, and keep the first vector of each of `requested_words` that it has."""
    if not path.is_file():
        raise UsageError(f"The word vector file {path} does not exist. Check the path, or train vectors instead.")
    vectors: dict[str, np.ndarray] = {}
    try:
        file_format = _detect_file_format(path)
        if file_format.vector_size != size:
            raise UsageError(
                f"{path} holds vectors of size {file_format.vector_size}, but the model's embeddings have size {size}. "
                f"Set the embedding size to {file_format.vector_size} in `config_overrides`, or give another file."
            )
        for word, values in _iter_records(path, file_format):
            if word in requested_words and word not in vectors:
                vectors[word] = _parse_vector(values, file_format.is_binary)
    except UsageError:
        raise
    except ValueError as error:
        raise UsageError(
            f"{path} is not a complete word2vec file ({error}). Give one in word2vec's text or binary format."
        ) from error
    return vectors


def _detect_file_format(path: Path) -> _FileFormat:
    with open_binary(path) as file:
        first_fields, second_fields = (file.readline(_MAX_LINE_BYTES).split() for _ in range(2))
    if len(first_fields) == 2 and all(field.isdigit() for field in first_fields):
        word_count, vector_size = map(int, first_fields)
        is_text = len(second_fields) == vector_size + 1 and _are_numbers(second_fields[1:])
        return _FileFormat(vector_size, word_count, is_binary=not is_text)
    if len(first_fields) < 2 or not _are_numbers(first_fields[1:]):
        raise ValueError("its first line is neither two counts nor a word and its vector")
    return _FileFormat(len(first_fields) - 1, word_count=None, is_binary=False)


def _iter_records(path: Path, file_format: _FileFormat) -> Iterator[tuple[str, bytes]]:
    """Yield each word and its unparsed vector."""
    vector_size, word_count, is_binary = file_format
    record_count = 0
    with open_binary(path) as file:
        if word_count is not None:
            file.readline()
        records = _iter_binary_records(file, vector_size) if is_binary else _iter_text_records(file, vector_size)
        for word, values in islice(records, word_count):
            record_count += 1
            # The original word2vec tool truncates long words, even within a character.
            yield word.decode(errors="replace"), values
    if word_count is not None and record_count < word_count:
        raise ValueError(f"its header declares {word_count:,} words, but it has {record_count:,}")


def _iter_text_records(file: io.BufferedIOBase, vector_size: int) -> Iterator[tuple[bytes, bytes]]:
    for line in file:
        word, _, values = line.rstrip().partition(b" ")
        if values.count(b" ") != vector_size - 1:
            raise ValueError(f"the line of {word[:50].decode(errors='replace')!r} does not have {vector_size} values")
        yield word, values


def _iter_binary_records(file: io.BufferedIOBase, vector_size: int) -> Iterator[tuple[bytes, bytes]]:
    """A record is a word, a space and the float32 values. Some tools write a line feed after it."""
    byte_count = vector_size * _BINARY_DTYPE.itemsize
    while True:
        word = bytearray()
        while (byte := file.read(1)) not in (b" ", b""):
            word += byte
        values = file.read(byte_count)
        if len(values) < byte_count:
            return
        yield bytes(word.lstrip(b"\n")), values


def _parse_vector(values: bytes, is_binary: bool) -> np.ndarray:
    if is_binary:
        return np.frombuffer(values, _BINARY_DTYPE)
    return np.array([float(value) for value in values.split(b" ")], np.float32)


def _are_numbers(fields: list[bytes]) -> bool:
    try:
        for field in fields:
            float(field)
    except ValueError:
        return False
    return True

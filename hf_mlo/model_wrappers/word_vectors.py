"""Initializes the embedding tables of a new model with word vectors."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from datasets import Dataset

from hf_mlo.errors import UsageError
from hf_mlo.model_wrappers.base import ModelWrapper
from hf_mlo.tokenization.pair import TokenizerPair
from hf_mlo.tokenization.word_vectors import build_embedding_table


@dataclass(frozen=True)
class _Sentences:
    """The token ids in some columns of an encoded corpus. It can be iterated once for each epoch of word2vec."""

    encoded_pairs: Dataset
    columns: tuple[str, ...]

    def __iter__(self) -> Iterator[list[int]]:
        for batch in self.encoded_pairs.select_columns(self.columns).iter(batch_size=1000):
            for column in self.columns:
                yield from batch[column]


def load_word_vectors(
    wrapper: ModelWrapper,
    tokenizers: TokenizerPair,
    files: tuple[str | None, str | None],
    encoded_pairs: Dataset,
    seed: int,
) -> None:
    """Overwrite the source and target embeddings.

    Args:
        files: The vector files of the source and the target. For None, word2vec is trained on `encoded_pairs`.
        encoded_pairs: The training set, with the columns `input_ids` and `labels`.
    """
    source_file, target_file = files
    if wrapper.source_embeddings is not wrapper.target_embeddings:
        tables = [
            (wrapper.source_embeddings, tokenizers.source, source_file, _Sentences(encoded_pairs, ("input_ids",))),
            (wrapper.target_embeddings, tokenizers.target, target_file, _Sentences(encoded_pairs, ("labels",))),
        ]
    elif source_file == target_file:
        sentences = _Sentences(encoded_pairs, ("input_ids", "labels"))
        tables = [(wrapper.source_embeddings, tokenizers.source, source_file, sentences)]
    else:
        raise UsageError(
            f"`word_vectors` names a file for each language ({source_file or 'corpus'}, {target_file or 'corpus'}), "
            "but this model has one embedding table for both. Give one file, or add --separate_vocabularies."
        )
    for weight, tokenizer, path, sentences in tables:
        vectors = build_embedding_table(tokenizer, weight.size(1), sentences=sentences, path=path, seed=seed)
        with torch.no_grad():
            weight[: len(vectors)] = torch.from_numpy(vectors)

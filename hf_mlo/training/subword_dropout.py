"""Subword dropout: training tokens are randomly split into smaller ones, differently in each epoch.

A pair's segmentation depends only on its ids, the seed and the epoch: not on its batch, its rank or a resumption.
"""

import random
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from torch import Tensor
from transformers import PreTrainedTokenizerBase


class SubwordSplitter:
    """Splits a token into two tokens that spell the same text, in any subword vocabulary.

    The dropout of `tokenizers` and of sentencepiece takes no seed, so a run that used either could not resume exactly.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase, vocabulary: dict[str, int]) -> None:
        self._tokenizer = tokenizer
        atomic_tokens = {*tokenizer.all_special_tokens, *tokenizer.get_added_vocab()}
        self._ids = {subword: token_id for subword, token_id in vocabulary.items() if subword not in atomic_tokens}
        self._subwords = {token_id: subword for subword, token_id in self._ids.items()}
        self._split_cache: dict[int, list[tuple[int, int]]] = {}

    def split_tokens(self, token_ids: Iterable[int], probability: float, rng: random.Random) -> Iterator[int]:
        """Split each token with `probability`, and recursively each of its two parts."""
        for token_id in token_ids:
            if rng.random() < probability and (splits := self._find_splits(token_id)):
                yield from self.split_tokens(rng.choice(splits), probability, rng)
            else:
                yield token_id

    def _find_splits(self, token_id: int) -> list[tuple[int, int]]:
        if token_id not in self._split_cache:
            subword, detokenize = self._subwords.get(token_id, ""), self._tokenizer.convert_tokens_to_string
            candidates = ((subword[:index], subword[index:]) for index in range(1, len(subword)))
            self._split_cache[token_id] = [
                (self._ids[left], self._ids[right])
                for left, right in candidates
                # A byte token such as <0x41> decodes to other text than its parts do.
                if left in self._ids and right in self._ids and detokenize([left, right]) == detokenize([subword])
            ]
        return self._split_cache[token_id]


class SubwordDropoutCollator:
    """A collator that splits the tokens of each pair, then calls `collator`.

    Args:
        max_length: A sentence that would exceed this many tokens keeps its original segmentation.
        epoch: A scalar that is read for every batch, and that the trainer updates in place.
    """

    def __init__(
        self,
        collator: Callable[..., Any],
        *,
        source_tokenizer: PreTrainedTokenizerBase,
        target_tokenizer: PreTrainedTokenizerBase,
        probability: float,
        seed: int,
        max_length: int | None,
        epoch: Tensor,
    ) -> None:
        self._collator = collator
        self._probability, self._seed, self._max_length, self._epoch = probability, seed, max_length, epoch
        # Tokenizers with two vocabularies: ours has `target_tokenizer`, and Marian's has `target_encoder`.
        target_tokenizer = getattr(target_tokenizer, "target_tokenizer", target_tokenizer)
        target_vocabulary = getattr(target_tokenizer, "target_encoder", None) or target_tokenizer.get_vocab()
        self._source_splitter = SubwordSplitter(source_tokenizer, source_tokenizer.get_vocab())
        self._target_splitter = SubwordSplitter(target_tokenizer, target_vocabulary)

    def __call__(self, rows: list[dict[str, Any]]) -> Any:
        epoch = int(self._epoch)
        return self._collator([self._split_row(row, epoch) for row in rows])

    def _split_row(self, row: dict[str, Any], epoch: int) -> dict[str, Any]:
        source, target = (np.asarray(row[name], dtype="<i8") for name in ("input_ids", "labels"))
        source = source[np.asarray(row.get("attention_mask", source >= 0), dtype=bool)]
        target = target[target >= 0]
        checksum = zlib.crc32(source.tobytes() + target.tobytes())
        rng = random.Random(f"{self._seed} {epoch} {checksum}")
        split_row = {name: value for name, value in row.items() if not name.startswith("decoder_")}
        split_row["input_ids"] = self._split_sentence(self._source_splitter, source.tolist(), rng)
        split_row["labels"] = self._split_sentence(self._target_splitter, target.tolist(), rng)
        if "attention_mask" in row:
            split_row["attention_mask"] = [1] * len(split_row["input_ids"])
        return split_row

    def _split_sentence(self, splitter: SubwordSplitter, token_ids: list[int], rng: random.Random) -> list[int]:
        split_ids = list(splitter.split_tokens(token_ids, self._probability, rng))
        return token_ids if self._max_length and len(split_ids) > self._max_length else split_ids

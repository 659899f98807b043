"""NIST (Doddington, 2002) as mteval-v13a.pl computes it.

It implements sacrebleu's `Metric` interface, which provides per-sentence statistics and a signature.
"""

import math
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, override

import numpy as np
from sacrebleu.metrics.base import Metric, Score, Signature
from sacrebleu.metrics.helpers import extract_all_word_ngrams
from sacrebleu.tokenizers import BaseTokenizer
from sacrebleu.utils import sum_of_lists

_MAX_ORDER = 5
# The brevity penalty is 0.5 when the hypotheses are two thirds as long as the references.
_BREVITY_STEEPNESS = math.log(2) / math.log(1.5) ** 2
_ASCII_LOWERCASE = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)

type _NGram = tuple[str, ...]


class _NISTSignature(Signature):
    def __init__(self, args: dict[str, Any]) -> None:
        super().__init__(args)
        self.info.update(case="lc" if args["lowercase"] else "lc-ascii", tok=args["tokenizer"].signature())
        self.info["as"] = "mteval-v13a"


class _ReferenceNGramCounts:
    """The frequency of each n-gram over all references of a test set, which determines NIST's information weights.

    Most n-grams occur once. To save memory only the others are stored, each as a 64-bit hash and a count.
    """

    def __init__(self, lines: Sequence[str]) -> None:
        self.word_count = sum(len(line.split()) for line in lines)
        counts_by_order = [
            np.unique(_hash_repeated_ngrams(lines, order), return_counts=True) for order in range(1, _MAX_ORDER + 1)
        ]
        hashes, repeat_counts = map(np.concatenate, zip(*counts_by_order, strict=True))
        sorted_indices = hashes.argsort()
        # A sentinel keeps `searchsorted` in bounds for a hash that is larger than all stored ones.
        self._hashes = np.append(hashes[sorted_indices], np.iinfo(np.int64).max)
        self._repeat_counts = np.append(repeat_counts[sorted_indices], 0)

    def get_counts(self, ngrams: Sequence[_NGram]) -> dict[_NGram, int]:
        """Return the counts of `ngrams`, which must occur in the references. The empty n-gram maps to `word_count`."""
        hashes = np.fromiter(map(hash, ngrams), np.int64)
        indices = self._hashes.searchsorted(hashes)
        counts = 1 + np.where(self._hashes[indices] == hashes, self._repeat_counts[indices], 0)
        return {(): self.word_count, **dict(zip(ngrams, counts.tolist(), strict=True))}


def _hash_repeated_ngrams(lines: Iterable[str], order: int) -> np.ndarray:
    """Return one hash for each occurrence of an n-gram of length `order`, except for its first occurrence."""
    ngrams = (zip(*(words[start:] for start in range(order)), strict=False) for words in map(str.split, lines))
    hashes = np.fromiter(map(hash, chain.from_iterable(ngrams)), np.int64)
    hashes.sort()
    return hashes[1:][hashes[1:] == hashes[:-1]]


class NIST(Metric):
    """Like mteval-v13a.pl, this always lowercases A to Z. `lowercase` extends that to all other letters."""

    _SIGNATURE_TYPE = _NISTSignature

    def __init__(self, tokenizer: BaseTokenizer, lowercase: bool, references: Sequence[Sequence[str]]) -> None:
        super().__init__()
        self.tokenizer = tokenizer
        self.lowercase = lowercase
        self._references = references

    @cached_property
    def _ngram_counts(self) -> _ReferenceNGramCounts:
        return _ReferenceNGramCounts([self._preprocess_segment(line) for line in chain.from_iterable(self._references)])

    @override
    def _preprocess_segment(self, sent: str) -> str:
        # mteval-v13a.pl lowercases after replacing entities such as &amp;. Here the tokenizer replaces them.
        tokenized = self.tokenizer(sent.rstrip())
        return tokenized.lower() if self.lowercase else tokenized.translate(_ASCII_LOWERCASE)

    @override
    def _extract_reference_info(self, refs: Sequence[str]) -> dict[str, Any]:
        max_counts: Counter[_NGram] = Counter()
        word_count = 0
        for reference in refs:
            ngrams, length = extract_all_word_ngrams(reference, 1, _MAX_ORDER)
            max_counts |= ngrams
            word_count += length
        return {"ngrams": max_counts, "mean_length": word_count / len(refs)}

    @override
    def _compute_segment_statistics(self, hypothesis: str, ref_kwargs: dict[str, Any]) -> list[float]:
        """Return the mean reference length, the matched information of each order, and the n-gram count of each."""
        matched_information, totals = [0.0] * _MAX_ORDER, [0.0] * _MAX_ORDER
        ngrams, _ = extract_all_word_ngrams(hypothesis, 1, _MAX_ORDER)
        max_counts = ref_kwargs["ngrams"]
        corpus_counts = self._ngram_counts.get_counts([ngram for ngram in ngrams if ngram in max_counts])
        for ngram, count in ngrams.items():
            totals[len(ngram) - 1] += count
            if ngram in max_counts:
                # The string "0" is false in Perl, so mteval-v13a.pl uses no context for a bigram that starts with it.
                context = () if ngram[:-1] == ("0",) else ngram[:-1]
                information = math.log2(corpus_counts[context] / corpus_counts[ngram])
                matched_information[len(ngram) - 1] += information * min(count, max_counts[ngram])
        return [ref_kwargs["mean_length"], *matched_information, *totals]

    @override
    def _compute_score_from_stats(self, stats: list[float]) -> Score:
        reference_length, matched_information, totals = stats[0], stats[1 : 1 + _MAX_ORDER], stats[1 + _MAX_ORDER :]
        if not reference_length or not totals[0]:
            return Score("NIST", 0.0)
        brevity_penalty = math.exp(-_BREVITY_STEEPNESS * math.log(min(totals[0] / reference_length, 1)) ** 2)
        information = sum(bits / max(total, 1) for bits, total in zip(matched_information, totals, strict=True))
        return Score("NIST", brevity_penalty * information)

    @override
    def _aggregate_and_compute(self, stats: list[list[float]]) -> Score:
        return self._compute_score_from_stats(sum_of_lists(stats))

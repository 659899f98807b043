"""The steps between raw text and the tokenizer, and their inverses: Moses, casing and jieba."""

import logging
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property
from types import ModuleType
from typing import Any

from hf_mlo.text.languages import get_primary_language
from hf_mlo.text.words import attach_punctuation, is_part_of_word
from hf_mlo.utils.optional_imports import import_extra, import_sacremoses

# Represents a space of the original text in jieba's output, so that "用 Python 写" differs from "用Python写".
_SPACE_MARKER = "␣"

type TruecaseModel = list[list[str]]
"""For each word, the cased forms that it has inside sentences, the most frequent first."""


@dataclass(frozen=True)
class PreprocessingSteps:
    """Which steps are enabled. The fields are stored by name, and all but the last are the flags of the same names.

    Attributes:
        whole_words: Moses does not split words at combining marks and joiners. Tokenizers of format 1 were trained
            without this. It is excluded from comparisons, so that the same flags still match them.
    """

    moses_tokenize: bool = False
    casing: str = "keep"
    segment_chinese: bool = False
    whole_words: bool = field(default=False, compare=False)


class Preprocessor:
    """Applies the steps to one language. Chinese that jieba segments skips Moses and the truecaser."""

    def __init__(
        self, steps: PreprocessingSteps, language: str | None, truecase_model: TruecaseModel | None = None
    ) -> None:
        self.language = get_primary_language(language or "en")
        self.uses_jieba = steps.segment_chinese and self.language == "zh"
        self.uses_moses = steps.moses_tokenize and not self.uses_jieba
        self.whole_words = steps.whole_words
        self.truecases = steps.casing == "truecase" and self.uses_moses
        self.lowercases = steps.casing == "lower"
        self.truecase_model = truecase_model or []
        # Report a missing extra now, not in the middle of a run.
        if self.uses_jieba:
            _import_jieba()
        if self.uses_moses:
            import_sacremoses()

    def __call__(self, text: str) -> str:
        return self.apply_casing(self.split_words(text))

    def split_words(self, text: str) -> str:
        """Return `text` with spaces between its words."""
        if self.uses_jieba:
            words = _import_jieba().cut(" ".join(text.split()))
            return " ".join(_SPACE_MARKER if word.isspace() else word for word in words)
        if self.uses_moses:
            return _get_moses_tokenizer(self.language, self.whole_words).tokenize(text, escape=False, return_str=True)
        return text

    def apply_casing(self, text: str) -> str:
        if self.truecases:
            return self._truecaser.truecase(text, return_str=True, use_known=True)
        return text.lower() if self.lowercases else text

    def restore(self, text: str) -> str:
        """Undo the steps on a model's output. Lowercasing is the only step that cannot be undone."""
        if self.uses_jieba:
            return "".join(text.split()).replace(_SPACE_MARKER, " ")
        if self.truecases:
            text = _get_moses_tool("MosesDetruecaser").detruecase(text, return_str=True)
        if self.uses_moses:
            text = _get_moses_tool("MosesDetokenizer", self.language).detokenize(text.split(), unescape=False)
            return attach_punctuation(text) if self.whole_words else text
        return text

    @cached_property
    def _truecaser(self) -> Any:
        truecaser = import_sacremoses().MosesTruecaser()
        # The model is set directly: sacremoses omits a word's most frequent form from `known`, and saves no JSON.
        truecaser.model = {
            "best": {forms[0].lower(): forms[0] for forms in self.truecase_model},
            "known": {form for forms in self.truecase_model for form in forms},
        }
        return truecaser


def train_truecase_model(split_sentences: Iterable[str]) -> TruecaseModel:
    """Like `MosesTruecaser.train`, but it keeps only the counts in memory, not every token."""
    truecaser = _get_moses_tool("MosesTruecaser")
    form_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for sentence in split_sentences:
        for word, form, weight in truecaser.learn_truecase_weights(sentence.split()):
            form_counts[word][form] += weight
    return [[form for form, _ in form_counts[word].most_common()] for word in sorted(form_counts)]


@cache
def _get_moses_tool(class_name: str, *arguments: str) -> Any:
    return getattr(import_sacremoses(), class_name)(*arguments)


@cache
def _get_moses_tokenizer(language: str, whole_words: bool) -> Any:
    tokenizer = import_sacremoses().MosesTokenizer(language)
    if whole_words:
        # Moses splits off every character that is not on its list of letters, which lacks tone marks and joiners.
        non_letter_pattern, _ = tokenizer.PAD_NOT_ISALNUM
        tokenizer.PAD_NOT_ISALNUM = non_letter_pattern, _pad_unless_part_of_word
    return tokenizer


def _pad_unless_part_of_word(match: re.Match[str]) -> str:
    return match[0] if is_part_of_word(match[0]) else f" {match[0]} "


@cache
def _import_jieba() -> ModuleType:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # jieba has invalid escape sequences and uses the deprecated pkg_resources.
        jieba = import_extra("jieba", "zh", "Segmenting Chinese")
    jieba.setLogLevel(logging.WARNING)
    return jieba

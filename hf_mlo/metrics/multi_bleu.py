"""BLEU as Moses' multi-bleu.perl computes it, for comparison with older papers."""

import re
from collections.abc import Iterable
from itertools import chain
from typing import override

from sacrebleu.metrics import BLEU

from hf_mlo.text.words import is_part_of_word
from hf_mlo.utils.optional_imports import import_sacremoses

_NON_ASCII_SPACE = re.compile(r"[^\S \t\n\r\f\v]")


class MultiBLEU(BLEU):
    """BLEU without smoothing. Text is split at spaces, after Moses tokenization if `moses_language` is set."""

    def __init__(self, lowercase: bool, moses_language: str | None) -> None:
        super().__init__(lowercase=lowercase, tokenize="none", smooth_method="none", force=True)
        self._moses_tokenizer = None
        if moses_language is not None:
            self._moses_tokenizer = import_sacremoses().MosesTokenizer(moses_language)
            self.tokenizer_signature = f"moses-{moses_language}"

    @override
    def _preprocess_segment(self, sent: str) -> str:
        if self._moses_tokenizer is not None:
            # Tokenize before lowercasing: Moses uses case to distinguish an abbreviation from the end of a sentence.
            sent = self._moses_tokenizer.tokenize(sent, escape=False, return_str=True)
        # multi-bleu.perl reads bytes, so it treats a no-break space as part of a word. `str.split` would split there.
        sent = _NON_ASCII_SPACE.sub(lambda match: f"\0{ord(match[0])}\0", sent)
        return sent.lower() if self.lowercase else sent


def find_moses_split_characters(lines: Iterable[str]) -> list[str]:
    """Return the combining marks and joiners in `lines` at which the Moses tokenizer splits a word."""
    non_alphanumeric_pattern, _ = import_sacremoses().MosesTokenizer.PAD_NOT_ISALNUM
    return sorted(
        character
        for character in set(chain.from_iterable(lines))
        if is_part_of_word(character) and re.match(non_alphanumeric_pattern, character)
    )

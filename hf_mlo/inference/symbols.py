"""Finds the text that a model would corrupt: symbols, program literals, and names that the tokenizer cannot encode."""

import unicodedata
from collections.abc import Iterator
from functools import lru_cache

import regex

from hf_mlo.text.spans import Span, combine_finders, make_regex_finder
from hf_mlo.text.words import needs_no_space
from hf_mlo.tokenization.pair import TokenizerPair

# Includes joiners, skin tones and keycaps.
_EMOJI = r"(?:[\p{Emoji_Presentation}\p{Co}]|\p{Emoji}\ufe0f)[\p{Emoji_Component}--[\d#*]]*+"
_CANDIDATE = regex.compile(
    rf"(?V1)(?P<emoji>(?:{_EMOJI}(?:(?<=\u200d)\p{{So}}\ufe0f?)?)++)"
    r"|(?P<symbol>[\p{So}\p{Sm}\p{No}\p{Decomposition_Type=Super}\p{Decomposition_Type=Sub}--[ªº\p{Block=Kanbun}]])"
    r"|(?P<mark>[\p{P}\p{S}--[\p{Quotation_Mark}`´,.\-]])"
    r"|(?P<word>(?<![\p{L}\p{M}])(?=[A-Za-z]*+[\p{L}\p{M}--\p{ASCII}])[\p{L}\p{M}--\p{Lm}]++)"
)
# A symbol's span includes an adjacent number or up to 3 letters, as in 10⁶, m², H₂O and C++, but no longer word.
_SYMBOL_PREFIX = regex.compile(r"(?r)(?:\d(?:[.,]\d)?|(?<![\p{L}\p{M}])[A-Za-zµ]{1,3}){1,9}")
_SYMBOL_SUFFIX = regex.compile(r"(?:\d(?:[.,]\d)?|[A-Za-z]{1,3}(?![\p{L}\p{M}'’])){1,9}")
# Top-level domains and file extensions.
_EXTENSIONS = (
    "com|org|net|edu|gov|io|info|eu|de|fr|uk|ch|cn|jp|ru|txt|md|pdf|docx?|xlsx?|csv|json|xml|ya?ml|toml|ini|cfg|conf|log"
    "|html?|css|js|py|sh|exe|zip|gz|png|jpe?g|gif|svg"
)
_LITERAL = regex.compile(
    rf"""(?<![A-Za-z\d./-])[A-Za-z\d_][\w.-]{{0,99}}?\.(?:{_EXTENSIONS})(?![\w-]|\.\w)  # A host or a file name.
      (?:/[\w./?=&\#%-]*[\w/])?
    | (?<![^\s("'“])(?:~|\.\.?)?(?:/[\w.-]*\w){{2,20}}/?
    | (?<![^\s("'“\[])(?:--[a-z][\w-]*+|-[A-Za-z](?![\w'’]))
    | \$[1-9](?![.,]?\d|[ ]?(?:[mb]|tr)illion|[A-Za-z])
    | [\[(][Yy]/[Nn][\])]""",
    regex.VERBOSE | regex.ASCII,
)
_LANGUAGES_CAPITALIZING_NOUNS = ("de", "lb")
_UNSPACED_SCRIPT = "unspaced"


class SymbolSpan(Span):
    """A span that a model often copies correctly, so its sentence is first translated without masks."""


class SymbolFinder:
    """A span finder for one tokenizer. It skips ordinary words, even those with characters outside the vocabulary.

    Attributes:
        find_literals: A span finder for paths, host names, command-line flags and the tokenizer's special tokens.
    """

    def __init__(self, tokenizers: TokenizerPair, source_language: str) -> None:
        self._tokenizers = tokenizers
        self._capitals_indicate_names = source_language not in _LANGUAGES_CAPITALIZING_NOUNS
        self._can_encode_cached = lru_cache(maxsize=1 << 16)(self._can_encode)
        special_tokens = [token for token in tokenizers.source.all_special_tokens if not token.isalnum()]
        find_special_tokens = make_regex_finder(regex.compile(r"\L<tokens>", tokens=[*special_tokens, "</s>"]))
        self.find_literals = combine_finders(find_special_tokens, _find_program_literals)

    def __call__(self, text: str) -> Iterator[tuple[int, int, Span]]:
        merged_ranges: list[list[int]] = []
        for start, end in self._find_ranges(text):
            if merged_ranges and start <= merged_ranges[-1][1]:
                merged_ranges[-1][1] = max(end, merged_ranges[-1][1])
            else:
                merged_ranges.append([start, end])
        for start, end in merged_ranges:
            is_word = regex.search(r"[\p{L}\p{N}\p{Sc}\p{Sm}%#@&]", text[start:end])
            yield start, end, SymbolSpan(text[start:end], "value" if is_word else "markup")

    def _find_ranges(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield the start and end offsets of the text to protect. The ranges may overlap."""
        script = ""
        for match in _CANDIDATE.finditer(text):
            start, end = match.span()
            if match["word"] or match["mark"]:
                if self._can_encode_cached(match[0]) or needs_no_space(match["mark"] or ""):
                    continue
                if match["word"]:
                    script = script or _detect_script(text)
                    if not self._is_name(text, start, end, script):
                        continue
            elif match["symbol"]:
                if prefix := _SYMBOL_PREFIX.match(text, max(0, start - 40), start):
                    start = prefix.start()
                if suffix := _SYMBOL_SUFFIX.match(text, end):
                    end = suffix.end()
            yield start, end

    def _is_name(self, text: str, start: int, end: int, script: str) -> bool:
        """Return True for a word that is not in the sentence's `script` (Ω), or is capitalized mid-sentence (Łódź)."""
        word, preceding_text = text[start:end], text[max(0, start - 9) : start].rstrip(" \"'“„«(")
        if needs_no_space(word[0]) and script == _UNSPACED_SCRIPT:
            return False
        is_capitalized = self._capitals_indicate_names and word[0].isupper() and preceding_text[-1:] not in ".!?:"
        return is_capitalized or any(_detect_script(letter) != script for letter in word if letter.isalpha())

    def _can_encode(self, text: str) -> bool:
        tokenizer, preprocessed_text = self._tokenizers.source, self._tokenizers.source_preprocessor(text)
        token_ids = tokenizer(preprocessed_text, add_special_tokens=False, verbose=False)["input_ids"]
        return bool(token_ids) and tokenizer.unk_token_id not in token_ids


def _find_program_literals(text: str) -> Iterator[tuple[int, int, Span]]:
    return ((match.start(), match.end(), SymbolSpan(match[0])) for match in _LITERAL.finditer(text))


def _detect_script(text: str) -> str:
    """Return the most frequent script in `text`, taking a letter's script from the first word of its Unicode name."""
    scripts = [
        _UNSPACED_SCRIPT if needs_no_space(character) else unicodedata.name(character, "").partition(" ")[0]
        for character in text[:400]
        if character.isalpha()
    ]
    return max(sorted(set(scripts)), key=scripts.count, default="")

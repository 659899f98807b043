"""Finding and counting words, including in scripts that have no spaces or that use joiners."""

import unicodedata
from collections.abc import Iterable, Iterator

import regex

_SYLLABIC = "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003134f" r"\p{Yi}"  # Han, kana and Yi.
# Thai, Lao, Burmese, Khmer, and related scripts.
_ALPHABETIC = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff" r"\p{Line_Break=Complex_Context}\p{Javanese}\p{Balinese}"
_TIBETAN = r"\p{Tibetan}"
_UNSPACED = f"{_SYLLABIC}{_ALPHABETIC}{_TIBETAN}"
_TIBETAN_SYLLABLE = r"[\u0f18-\u0f39\u0f40-\u0fbc]+[\u0f0b-\u0f14]*"

SPACED_LETTER = rf"[^\W{_UNSPACED}]"
"""A pattern for a letter, mark or digit of a script that has spaces between its words."""

# Turkish İ case-folds to i with a combining dot, and the capital of ı to i, so all of these become i.
_EQUIVALENT_CHARACTERS = str.maketrans({"’": "'", "\u2011": "-", "\u2010": "-", "ı": "i"})
# Each Hangul syllable is a unit, because Korean attaches particles to words. "C++" and "can't" are single units.
_MATCH_UNIT = regex.compile(rf"\p{{Hangul}}|(?:(?!\p{{Hangul}}){SPACED_LETTER})++(?:\+\+|\#|['’]t\b)?|\S\p{{M}}*+")
_IS_SPACED_LETTER = regex.compile(SPACED_LETTER)
_NEEDS_NO_SPACE = regex.compile(f"[{_UNSPACED}\u3000-\u303f\uff01-\uff65]")
_HAS_UNSPACED = regex.compile(f"[{_UNSPACED}]")
_WORD = regex.compile(rf"[{_SYLLABIC}]{{1,2}}|[{_ALPHABETIC}]{{1,5}}|(?:{_TIBETAN_SYLLABLE}){{1,2}}|[^\s{_UNSPACED}]+")
# The zero-width space that Khmer, Thai and Burmese may have between words, and the Ethiopic word space.
_OTHER_WORD_SEPARATOR = regex.compile(rf"(?<=[{_ALPHABETIC}{_TIBETAN}])\u200b+|(?<=\p{{L}})\u1361(?=\p{{L}})")
# Letters, marks, joiners, Tibetan's syllable separator, and the symbols inside Catalan, Hebrew and Armenian words.
_PART_OF_WORD = regex.compile(r"[\p{L}\p{M}\p{Cf}\u0f0b\u0f0c\u00b7\u05f3\u05f4\u055a-\u055c\u055e]")
_SPACE_BEFORE_PUNCTUATION = regex.compile(r" (?=\p{Terminal_Punctuation})(?!\p{ASCII})")
# In text that is split into words, this ratio reaches about 1.5, as `count_words` counts a long word as two.
_MAX_WORDS_PER_SPACED_TOKEN = 1.75


def count_words(text: str) -> int:
    """Count space-separated words. In unspaced scripts, each run of a typical word length counts as one."""
    if text.isascii():
        return len(text.split())
    text = _OTHER_WORD_SEPARATOR.sub(" ", text)
    return len(_WORD.findall(text) if _HAS_UNSPACED.search(text) else text.split())


def lacks_spaces(lines: Iterable[str]) -> bool:
    """Return True if splitting `lines` at spaces would yield phrases instead of words."""
    return sum(count_words(line) - _MAX_WORDS_PER_SPACED_TOKEN * len(line.split()) for line in lines) > 0


def iter_match_units(text: str) -> Iterator[tuple[int, int, str]]:
    """Yield the start, end and case-folded form of each word or symbol. In unspaced scripts, each letter is a unit."""
    for unit in _MATCH_UNIT.finditer(text):
        folded = unit[0].casefold().replace("i\u0307", "i").translate(_EQUIVALENT_CHARACTERS)
        yield unit.start(), unit.end(), unicodedata.normalize("NFC", folded)


def is_spaced_letter(character: str) -> bool:
    return _IS_SPACED_LETTER.match(character) is not None


def needs_no_space(character: str) -> bool:
    """Return True for a letter or a punctuation mark of a script without spaces."""
    return _NEEDS_NO_SPACE.match(character) is not None


def is_part_of_word(character: str) -> bool:
    return _PART_OF_WORD.match(character) is not None


def attach_punctuation(text: str) -> str:
    """Remove the space before the commas and full stops of non-Latin scripts, such as `،` and `।`."""
    return _SPACE_BEFORE_PUNCTUATION.sub("", text)

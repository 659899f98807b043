"""64-bit hashes of texts, under which the variants of one text are equal."""

import hashlib
import html
import unicodedata

import regex

from hf_mlo.text.words import count_words

_MAX_SHORT_PHRASE_WORDS, _MAX_SHORT_PHRASE_LENGTH = 3, 25
# It also matches a text that was escaped twice, and then tokenized: "&amp; quot ;".
_XML_ESCAPE = regex.compile(r"&(?:amp; ?)*(amp|quot|apos|lt|gt|nbsp|#[0-9]{1,7}|#x[0-9a-fA-F]{1,6}) ?;")
# Accents are typed as quotation marks, and format characters are invisible.
_PUNCTUATION = regex.compile(r"[\p{P}\p{Cf}`\N{ACUTE ACCENT}]+")
_WORD_START = regex.compile(r"(?<![%\w])\p{L}")  # Neither a number nor "%s" is a word.
_LATIN_1_CHARACTERS = bytes(range(256)).decode("latin-1")
_LATIN_1_LOWERCASE_TABLE = _LATIN_1_CHARACTERS.lower().encode("latin-1")
_LATIN_1_WHITESPACE = "".join(filter(str.isspace, _LATIN_1_CHARACTERS)).encode("latin-1")
_LATIN_1_SEPARATORS = _LATIN_1_WHITESPACE + "".join(_PUNCTUATION.findall(_LATIN_1_CHARACTERS)).encode("latin-1")
_EMPTY_HASH = hashlib.blake2b(digest_size=8)


def hash_text(text: str) -> int:
    """Return a hash that ignores case, spacing, Unicode composition, XML escapes and the punctuation of a sentence.

    A short phrase keeps its punctuation, so "Save" differs from "Save...". Training records store the values, so they
    must never change.
    """
    if "&" in text:
        text = _XML_ESCAPE.sub(lambda match: html.unescape(f"&{match[1]};"), text)
    normalized = _normalize_text(text, keeps_punctuation=False)
    if len(normalized) <= _MAX_SHORT_PHRASE_LENGTH:
        # These counts do not depend on tokenization. The first exceeds 1 only in a script without spaces.
        word_count = count_words(normalized)
        if (word_count if word_count > 1 else len(_WORD_START.findall(text))) <= _MAX_SHORT_PHRASE_WORDS:
            return hash_punctuated_text(text)
    return hash_exact_text(normalized)


def hash_punctuated_text(text: str) -> int:
    """Return a hash that ignores only case, spacing and Unicode composition.

    It determines the holdouts, and the overlap in the runs of earlier releases, so its values must never change.
    """
    return hash_exact_text(_normalize_text(text, keeps_punctuation=True))


def hash_exact_text(text: str) -> int:
    digest = _EMPTY_HASH.copy()  # Faster than the constructor.
    digest.update(text.encode())
    return int.from_bytes(digest.digest())


def is_short_phrase(text: str) -> bool:
    return len(text) <= _MAX_SHORT_PHRASE_LENGTH and count_words(text) <= _MAX_SHORT_PHRASE_WORDS


def _normalize_text(text: str, *, keeps_punctuation: bool) -> str:
    """Return `text` case-folded, in NFC and without white space."""
    latin_1 = text.encode("latin-1", "ignore")
    if len(latin_1) < len(text):
        text = "".join(text.casefold().split())
        return unicodedata.normalize("NFC", text if keeps_punctuation else _PUNCTUATION.sub("", text))
    # The same result in a third of the time. Latin-1 is always in NFC, and only two letters fold to another form.
    deleted_bytes = _LATIN_1_WHITESPACE if keeps_punctuation else _LATIN_1_SEPARATORS
    lowercase = latin_1.translate(_LATIN_1_LOWERCASE_TABLE, deleted_bytes).decode("latin-1")
    return lowercase.replace("ß", "ss").replace("\N{MICRO SIGN}", "\N{GREEK SMALL LETTER MU}")

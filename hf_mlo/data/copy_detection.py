"""Recognizing pairs whose target is an untranslated copy of the source sentence."""

from collections.abc import Sequence
from statistics import median

import regex

from hf_mlo.data.language_check import NON_LINGUISTIC_TEXT
from hf_mlo.data.readers.base import Pair, ReaderOptions
from hf_mlo.text.language_labels import get_label_language, parse_subtags
from hf_mlo.text.words import count_words

_SENTENCE_END = regex.compile(r"[\p{Sentence_Terminal}…།][\s\p{Pe}\p{Quotation_Mark}]*$")
_FINAL_PUNCTUATION = regex.compile(r"(?r)[\s\p{P}]*\Z")
_UNCAPITALIZED_WORD = regex.compile(r"\p{P}*+[\p{Ll}\p{Lo}][\p{L}\p{M}\p{P}\p{Cf}]*+")
_MIN_WORDS = 4
# Uncapitalized words distinguish a sentence from a name. They count twice in text that ends like a sentence, and are
# the only words that count in other text.
_MIN_WEIGHTED_WORDS = 6
_MAX_LENGTH_DIFFERENCE = 4

# Languages between which a correct translation is often identical to its source.
_CLOSE_VARIANTS = (
    {"bs", "cnr", "hr", "sh", "sr"},
    {"da", "nb", "nn", "no"},
    {"id", "ms"},
    {"fa", "prs"},
    {"fil", "tl"},
    {"mo", "ro"},
    {"yue", "wuu", "zh"},
    {"acm", "aeb", "ajp", "apc", "ar", "ars", "ary", "arz"},
)
# The median Dice coefficient of character trigrams is about 0.2 for English and French.
_MIN_VARIANT_SIMILARITY = 0.45
_MAX_COMPARED_PAIRS, _MAX_COMPARED_LENGTH = 100, 300


def is_copied_sentence(source: str, target: str) -> bool:
    """Return True if `target` equals `source`, and is not a name, a short string or code.

    Case, spacing and final punctuation are ignored.
    """
    # Comparing the lengths rejects most pairs at a small fraction of the cost.
    return (
        abs(len(source) - len(target)) <= _MAX_LENGTH_DIFFERENCE
        and _is_same_text(source, target)
        and (_is_sentence(source) or _is_sentence(target))
    )


def are_copies_expected(pairs: Sequence[Pair], options: ReaderOptions) -> bool:
    """Return True if the two sides are one language or close variants, by their codes or by the sample `pairs`."""
    codes = options.source_lang, options.target_lang
    languages = {parse_subtags(code)[0] for code in codes}
    if len(languages) == 1 or any(languages <= variants for variants in _CLOSE_VARIANTS):
        return True
    edited_pairs = [
        (pair.source, pair.targets[0])
        for pair in pairs
        if pair.targets[0] and not _is_same_text(pair.source, pair.targets[0]) and _is_sentence(pair.source)
    ]
    if not edited_pairs:  # Codes such as "src" and "tgt" may stand for one language.
        return not any(map(get_label_language, codes))
    return median(_compute_similarity(*pair) for pair in edited_pairs[:_MAX_COMPARED_PAIRS]) >= _MIN_VARIANT_SIMILARITY


def _is_same_text(source: str, target: str) -> bool:
    return source[:1].lower() == target[:1].lower() and _normalize_text(source) == _normalize_text(target)


def _normalize_text(text: str) -> str:
    return _FINAL_PUNCTUATION.sub("", text, count=1).lower().replace(" ", "")


def _is_sentence(text: str) -> bool:
    text = text[:_MAX_COMPARED_LENGTH]
    has_sentence_end = _SENTENCE_END.search(text) is not None
    if has_sentence_end and text.isupper():
        text = text.lower()
    words = [word for word in NON_LINGUISTIC_TEXT.sub(" ", text).split() if any(map(str.isalnum, word))]
    word_count = count_words(" ".join(words))
    uncapitalized_count = count_words(" ".join(filter(_UNCAPITALIZED_WORD.fullmatch, words)))
    weighted_count = uncapitalized_count + (word_count if has_sentence_end else 0)
    return uncapitalized_count > 0 and word_count >= _MIN_WORDS and weighted_count >= _MIN_WEIGHTED_WORDS


def _compute_similarity(source: str, target: str) -> float:
    """Return the Dice coefficient of the two texts' character trigrams."""
    texts = (NON_LINGUISTIC_TEXT.sub("", text[:_MAX_COMPARED_LENGTH]).lower() for text in (source, target))
    first, second = ({text[index : index + 3] for index in range(len(text))} for text in texts)
    return 2 * len(first & second) / (len(first) + len(second) or 1)

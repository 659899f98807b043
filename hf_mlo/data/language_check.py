"""Language identification on a sample of a corpus, to detect swapped sides or a wrong language."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from hf_mlo.data.readers.base import WARNING_PREFIX, Pair, ReaderOptions
from hf_mlo.text.language_labels import get_label_language
from hf_mlo.text.languages import get_primary_language

if TYPE_CHECKING:
    from py3langid.langid import LanguageIdentifier

ERROR_PREFIX = f"{WARNING_PREFIX}error: "
"""Marks a warning whose evidence is clear enough to reject the corpus. Cached notes contain it."""

_SAMPLE_SIZE, _MIN_SHARD_SAMPLE_SIZE = 100, 16
_MAX_TEXT_LENGTH = 300
NON_LINGUISTIC_TEXT = re.compile(r"<[^<>]*>|\{[^{}]*\}|\S*[%/\\=@]\S*|--\S+|[_&]")
# The identifier may know a language in only one script: it classifies be@latin as Polish, and pa_PK as Urdu.
_SCRIPT_SUBTAG = re.compile(r"@|[-_](?:[a-z]{4}|af|iq|ir|pk)(?![a-z])", re.IGNORECASE)
# A pair counts as evidence above these odds. A warning needs at least this many pairs, and this fraction of them.
_SWAP_ODDS, _SWAP_MIN_PAIRS, _SWAP_MIN_FRACTION = 2, 2, 0.3
_MISMATCH_ODDS, _MISMATCH_MIN_PAIRS, _MISMATCH_MIN_FRACTION = 100, 3, 0.6
# An error needs this many pairs, and this fraction of them, in which `_is_language_on_other_side` holds.
_CLEAR_SWAP_MIN_PAIRS, _CLEAR_SWAP_MIN_FRACTION = 5, 0.4
# A smaller fraction is enough if each of these languages is also the likeliest one for the other side. The key is the
# number of requested languages that the identifier knows.
_PARTIAL_SWAP_MIN_FRACTIONS = {1: 0.15, 2: 0.05}

type LanguageProbabilities = dict[str, float]
"""The probability of each language, in descending order."""


class PairSample:
    """A bounded sample, evenly spaced over a stream of any length. `shard_count` streams share the size budget."""

    def __init__(self, shard_count: int = 1) -> None:
        self.pairs: list[tuple[str, str]] = []
        self._size = max(_MIN_SHARD_SAMPLE_SIZE, _SAMPLE_SIZE // shard_count)
        self._pair_count, self._stride = 0, 1

    def add_pair(self, pair: Pair) -> None:
        if pair.source and pair.targets[0] and not pair.problem:
            if self._pair_count % self._stride == 0:
                self.pairs.append((pair.source[:_MAX_TEXT_LENGTH], pair.targets[0][:_MAX_TEXT_LENGTH]))
                if len(self.pairs) == 2 * self._size:
                    self.pairs, self._stride = self.pairs[::2], 2 * self._stride
            self._pair_count += 1


def check_languages(pairs: Sequence[tuple[str, str]], options: ReaderOptions) -> str:
    """Return a note that starts with `WARNING_PREFIX`, or "" if `pairs` look correct or cannot be classified.

    The note starts with `ERROR_PREFIX` if all or some pairs are clearly swapped. One known language is enough.
    """
    pairs = list(dict.fromkeys(pairs))
    if len(pairs) < _SWAP_MIN_PAIRS or (identifier := _load_identifier()) is None:
        return ""
    codes = options.source_lang, options.target_lang
    source, target = (_find_label(identifier, code) for code in codes)
    if not (source or target):
        return ""
    predictions_by_side = [_predict_languages(identifier, texts) for texts in zip(*pairs, strict=True)]
    if clear_count := _count_clear_swaps(source, target, *predictions_by_side):
        return ERROR_PREFIX + _describe_swap(clear_count, len(pairs), options)
    if not (source and target):
        return ""
    # Only the two requested languages are compared here, so even a few words are enough. A third language is no swap.
    swapped_count = sum(
        source_side[target] > _SWAP_ODDS * source_side[source]
        and target_side[source] > _SWAP_ODDS * target_side[target]
        and not (_is_ruled_out(target, source_side) or _is_ruled_out(source, target_side))
        for source_side, target_side in zip(*predictions_by_side, strict=True)
    )
    if swapped_count >= max(_SWAP_MIN_PAIRS, _SWAP_MIN_FRACTION * len(pairs)):
        return WARNING_PREFIX + _describe_swap(swapped_count, len(pairs), options)
    sides = zip(("source", "target"), codes, (source, target), predictions_by_side, strict=True)
    for side, code, label, predictions in sides:
        if not _SCRIPT_SUBTAG.search(code) and (other_language := _find_other_language(predictions, label)):
            return (
                f"{WARNING_PREFIX}the {side} side looks like {other_language}, not {code}. Check --{side}_lang, and "
                "the file or column."
            )
    return ""


def detect_other_language(texts: Sequence[str], code: str) -> str:
    """Return the language of `texts` if it is clearly not `code`. Return "" if it may be, or cannot be identified."""
    if _SCRIPT_SUBTAG.search(code) or (identifier := _load_identifier()) is None:
        return ""
    label = _find_label(identifier, code)
    return _find_other_language(_predict_languages(identifier, texts), label) if label else ""


def _find_label(identifier: "LanguageIdentifier", code: str) -> str | None:
    label_by_language = {get_primary_language(label): label for label in identifier.labels} | {"nb": "no"}
    return label_by_language.get(get_label_language(code) or get_primary_language(code))


def _predict_languages(identifier: "LanguageIdentifier", texts: Sequence[str]) -> list[LanguageProbabilities]:
    return [dict(identifier.rank(NON_LINGUISTIC_TEXT.sub(" ", text[:_MAX_TEXT_LENGTH]))) for text in texts]


def _count_clear_swaps(
    source: str | None,
    target: str | None,
    source_predictions: Sequence[LanguageProbabilities],
    target_predictions: Sequence[LanguageProbabilities],
) -> int:
    """Return the number of swapped pairs, or 0 if it is too small for an error. An unknown language is None."""
    clear_count = likeliest_count = 0
    for source_side, target_side in zip(source_predictions, target_predictions, strict=True):
        all_cases = (source, source_side, target_side), (target, target_side, source_side)
        cases = [(language, own_side, other_side) for language, own_side, other_side in all_cases if language]
        if all(_is_language_on_other_side(*case) for case in cases):
            clear_count += 1
            likeliest_count += all(language == next(iter(other_side)) for language, _, other_side in cases)
    partial_fraction = _PARTIAL_SWAP_MIN_FRACTIONS[bool(source) + bool(target)]
    is_error = any(
        count >= max(_CLEAR_SWAP_MIN_PAIRS, fraction * len(source_predictions))
        for count, fraction in ((clear_count, _CLEAR_SWAP_MIN_FRACTION), (likeliest_count, partial_fraction))
    )
    return clear_count if is_error else 0


def _is_language_on_other_side(
    language: str, own_side: LanguageProbabilities, other_side: LanguageProbabilities
) -> bool:
    """Return True if `language` is ruled out for its own side of a pair, and is plausible for the other side."""
    return _is_ruled_out(language, own_side) and not _is_ruled_out(language, other_side)


def _is_ruled_out(language: str, probabilities: LanguageProbabilities) -> bool:
    return next(iter(probabilities.values())) > _MISMATCH_ODDS * probabilities[language]


def _describe_swap(swapped_count: int, pair_count: int, options: ReaderOptions) -> str:
    return (
        f"the sides look swapped. In {swapped_count} of {pair_count} sampled pairs the source looks like "
        f"{options.target_lang} and the target like {options.source_lang}. Check --source_lang and --target_lang, the "
        "files' names and order, or a table's --source_column and --target_column. If only some pairs are "
        "swapped, look for a part that was appended in the opposite direction."
    )


def _find_other_language(predictions: Sequence[LanguageProbabilities], expected_language: str) -> str:
    """Return the language of most texts if it is far likelier than `expected_language`, or else ""."""
    votes = Counter(
        next(iter(probabilities)) for probabilities in predictions if _is_ruled_out(expected_language, probabilities)
    )
    min_votes = max(_MISMATCH_MIN_PAIRS, _MISMATCH_MIN_FRACTION * len(predictions))
    # Three-letter labels are mostly varieties, such as Egyptian Arabic, for which users give the standard language.
    return next((language for language, count in votes.items() if count >= min_votes and len(language) == 2), "")


@cache
def _load_identifier() -> "LanguageIdentifier | None":
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    try:
        return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    except OSError:  # The model is unpacked in the temporary directory, which may be full. The check is optional.
        return None

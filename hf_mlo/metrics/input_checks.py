"""Reject hypotheses that cannot be scored, and warn about those whose scores would be misleading."""

import logging
import re
from collections.abc import Mapping, Sequence
from itertools import chain
from unicodedata import is_normalized, normalize

import regex

from hf_mlo.errors import UsageError
from hf_mlo.metrics.multi_bleu import find_moses_split_characters
from hf_mlo.metrics.scores import ScoreOptions, Scorer
from hf_mlo.text.words import lacks_spaces

logger = logging.getLogger(__name__)

# The same heuristic and threshold as sacrebleu's warning about tokenized input.
_TOKENIZED_LINE_SUFFIX = " ."
_MIN_TOKENIZED_LINES = 100
_SAMPLE_LINE_COUNT = 1000
_WHITESPACE_TOKENIZER_SIGNATURE = re.compile(r"\|tok:(13a|intl|none|moses|tercom\|.*\|asian:no)")
_SEGMENTATION_HINTS = {
    **dict.fromkeys(["bleu", "nist"], "Check --target_lang, or pass --tokenize char."),
    "multi_bleu": "Segment the text into words first, or use the metric bleu.",
    "ter": "The references are segmented into words, so segment the translations in the same way.",
}


def reject_unsuitable_tokenizer(
    references: Sequence[Sequence[str]], metrics: Sequence[str], options: ScoreOptions
) -> None:
    """Raise `UsageError` if `references` lack spaces, and the default tokenizer of BLEU or NIST splits at spaces."""
    if options.tokenize or not {"bleu", "nist"} & set(metrics):
        return
    sample = references[:_SAMPLE_LINE_COUNT]
    if lacks_spaces(chain.from_iterable(sample)) and "|tok:13a|" in Scorer("bleu", sample, options).signature:
        raise UsageError(
            f"The references are in a script with few spaces, so the tokenizer for --target_lang {options.target_lang} "
            "would treat each clause as one word. Check --target_lang, or pass --tokenize char."
        )


def validate_systems(
    systems: Sequence[tuple[str, Sequence[str]]],
    references: Sequence[Sequence[str]],
    metrics: Sequence[str],
    options: ScoreOptions,
) -> None:
    """Raise `UsageError` if a `(name, hypotheses)` pair cannot be scored, and warn if its scores would mislead."""
    scorers = {metric: Scorer(metric, references, options) for metric in metrics}
    signatures = {metric: scorer.signature for metric, scorer in scorers.items()}
    for name, hypotheses in systems:
        for scorer in scorers.values():
            scorer.validate_hypotheses(hypotheses, name)
        warn_if_scores_mislead(name, hypotheses, references, signatures)


def warn_if_scores_mislead(
    name: str, hypotheses: Sequence[str], references: Sequence[Sequence[str]], signatures: Mapping[str, str]
) -> None:
    """Warn if `hypotheses` do not suit a metric's tokenizer, or are normalized differently from `references`.

    `name` identifies the hypotheses in the warnings. `signatures` maps each metric to its signature, which names its
    tokenizer.
    """
    if "|tok:13a|" in signatures.get("bleu", ""):
        _warn_if_tokenized(name, hypotheses)
    _warn_if_unsegmented(name, hypotheses, signatures)
    if "|tok:moses" in signatures.get("multi_bleu", ""):
        _warn_if_moses_splits_words(name, hypotheses)
    _warn_if_normalization_differs(name, hypotheses, references)


def _warn_if_tokenized(name: str, hypotheses: Sequence[str]) -> None:
    line_count = sum(line.endswith(_TOKENIZED_LINE_SUFFIX) for line in hypotheses)
    if line_count >= _MIN_TOKENIZED_LINES:
        logger.warning(
            f"{name} looks tokenized: {line_count} lines end in ' .'. Detokenize it to get a BLEU score that is "
            "comparable with published scores, or use the metric multi_bleu."
        )


def _warn_if_unsegmented(name: str, hypotheses: Sequence[str], signatures: Mapping[str, str]) -> None:
    metrics = [metric for metric, signature in signatures.items() if _WHITESPACE_TOKENIZER_SIGNATURE.search(signature)]
    if metrics and lacks_spaces(hypotheses):
        for metric in metrics:
            logger.warning(
                f"{name} is in a script with few spaces, so {metric} treats each clause as one word. "
                f"{_SEGMENTATION_HINTS[metric]}"
            )


def _warn_if_moses_splits_words(name: str, hypotheses: Sequence[str]) -> None:
    if characters := find_moses_split_characters(hypotheses):
        logger.warning(
            f"The Moses tokenizer splits the words of {name} at combining marks or joiners, such as "
            f"U+{ord(characters[0]):04X}, so multi_bleu counts word fragments. Omit --moses_tokenize, or use the "
            "metric bleu."
        )


def _warn_if_normalization_differs(name: str, hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> None:
    line_numbers = [
        line_number
        for line_number, (hypothesis, alternatives) in enumerate(zip(hypotheses, references, strict=True), 1)
        if _has_normalization_mismatch(hypothesis, " ".join(alternatives))
    ]
    if line_numbers:
        logger.warning(
            f"The Unicode normalization of {name} differs from that of its references in {len(line_numbers):,} of "
            f"{len(hypotheses):,} lines, first in line {line_numbers[0]}, so identical-looking letters count as "
            "mismatches. Convert every file to NFC."
        )


def _has_normalization_mismatch(hypothesis: str, reference: str) -> bool:
    """Return True if a grapheme of `hypothesis` occurs in `reference` only as a different code point sequence."""
    if is_normalized("NFC", hypothesis) and is_normalized("NFC", reference):
        return False
    reference_graphemes = set(regex.findall(r"\X", reference))
    unmatched_graphemes = set(regex.findall(r"\X", hypothesis)) - reference_graphemes
    normalized_reference_graphemes = {normalize("NFC", grapheme) for grapheme in reference_graphemes}
    return any(normalize("NFC", grapheme) in normalized_reference_graphemes for grapheme in unmatched_graphemes)

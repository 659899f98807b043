"""Corpus-level scores of raw text, each with a signature that records how it was computed."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.metrics.base import Metric

from hf_mlo.errors import UsageError
from hf_mlo.metrics.multi_bleu import MultiBLEU
from hf_mlo.metrics.nist import NIST
from hf_mlo.metrics.ter import TranslationEditRate
from hf_mlo.text.languages import get_primary_language
from hf_mlo.text.words import lacks_spaces

logger = logging.getLogger(__name__)

METRIC_NAMES = ("bleu", "chrf", "ter", "multi_bleu", "nist")
LOWER_IS_BETTER = frozenset({"ter"})
_PERCENTAGE_METRICS = ("bleu", "chrf", "ter", "multi_bleu", "token_accuracy", "placeholders", "terms")
TOKENIZER_NAMES = tuple(BLEU.TOKENIZERS)

# The default tokenizer, 13a, splits at spaces. In a script without spaces it would treat each clause as one word.
_TOKENIZER_BY_LANGUAGE = {
    **dict.fromkeys(["zh", "yue", "wuu", "lzh"], "zh"),
    **dict.fromkeys(["th", "lo", "km", "my", "bo", "dz"], "char"),
    "ja": "ja-mecab",
    "ko": "ko-mecab",
}
_VARIABLE_REFERENCE_COUNT = -1  # sacrebleu prints this value as `nrefs:var`.


@dataclass(frozen=True)
class ScoreOptions:
    """How text is preprocessed for scoring.

    Args:
        target_lang: The language code of the translations, in any supported format. It selects the tokenizer.
        lowercase: Ignore case. TER always does, as in sacrebleu, and NIST always does for A to Z.
        moses_tokenize: Moses-tokenize hypotheses and references for `multi_bleu`. Other metrics ignore it.
        tokenize: The name of a sacrebleu tokenizer for `bleu` and `nist`. It overrides the default for `target_lang`.
    """

    target_lang: str
    lowercase: bool = False
    moses_tokenize: bool = False
    tokenize: str | None = None

    def __post_init__(self) -> None:
        if self.tokenize is not None and self.tokenize not in TOKENIZER_NAMES:
            raise UsageError(f"Unknown BLEU tokenizer {self.tokenize!r}. Choose from {', '.join(TOKENIZER_NAMES)}.")


class Score(NamedTuple):
    score: float
    signature: str


def compute_score(
    name: str, hypotheses: Sequence[str], references: Sequence[Sequence[str]], options: ScoreOptions
) -> Score:
    """Score `hypotheses` with the metric `name`.

    `references` has one list for each sentence, and the lists may differ in length. A blank reference is ignored if
    the sentence has a non-blank one.
    """
    scorer = Scorer(name, references, options)
    return Score(scorer.score_corpus(hypotheses), scorer.signature)


def format_score(name: str, value: float, signed: bool = False) -> str:
    """Format `value` with as many decimals as the reference tool of the metric `name`. `signed` adds a leading "+"."""
    decimals = 2 if name in _PERCENTAGE_METRICS else 4
    return f"{value:+.{decimals}f}" if signed else f"{value:.{decimals}f}"


class Scorer:
    """Scores any number of systems with one metric on one test set.

    A corpus score is a function of summed per-sentence statistics, which makes resampling cheap. sacrebleu's methods
    for those two steps are private, and only this class calls them.
    """

    def __init__(self, name: str, references: Sequence[Sequence[str]], options: ScoreOptions) -> None:
        if len(references) == 0:
            raise UsageError("There is nothing to score: the test set has no sentences.")
        for number, alternatives in enumerate(references, 1):
            if isinstance(alternatives, str) or len(alternatives) == 0:
                raise UsageError(f"Sentence {number} needs a list of one or more references; got {alternatives!r}.")
        self._references = [_drop_blank_references(alternatives) for alternatives in references]
        self._metric: Any = _build_metric(name, self._references, options)
        reference_counts = set(map(len, self._references))
        self._metric.num_refs = reference_counts.pop() if len(reference_counts) == 1 else _VARIABLE_REFERENCE_COUNT
        self.signature = str(self._metric.get_signature())
        if isinstance(self._metric, TranslationEditRate):
            numbered_lines = (
                (number, line) for number, alternatives in enumerate(self._references, 1) for line in alternatives
            )
            self._metric.validate_line_lengths("the references", numbered_lines)

    def validate_hypotheses(self, hypotheses: Sequence[str], name: str = "the translations") -> None:
        """Raise `UsageError` if `hypotheses` cannot be scored. This is much faster than scoring them."""
        if isinstance(hypotheses, str):
            raise UsageError("Pass the translations as a list with one string for each sentence.")
        if len(hypotheses) != len(self._references):
            raise UsageError(
                f"There are {len(hypotheses)} translations for {len(self._references)} sentences. "
                "Pass one for each sentence, including blank ones."
            )
        if isinstance(self._metric, TranslationEditRate):
            self._metric.validate_line_lengths(name, enumerate(hypotheses, 1))

    def score_corpus(self, hypotheses: Sequence[str]) -> float:
        return self.score_from_totals([sum(column.tolist()) for column in self.compute_statistics(hypotheses).T])

    def compute_statistics(self, hypotheses: Sequence[str]) -> NDArray[np.float64]:
        """Return `(sentences, counts)` statistics. Only one sentence's n-grams are in memory at a time."""
        self.validate_hypotheses(hypotheses)
        rows = map(self._compute_sentence_statistics, hypotheses, self._references)
        return np.fromiter(chain.from_iterable(rows), float).reshape(len(hypotheses), -1)

    def score_from_totals(self, totals: Sequence[float] | NDArray) -> float:
        """Return the score for `totals`, a sum of rows of `compute_statistics`."""
        return float(self._metric._compute_score_from_stats(totals).score)

    def _compute_sentence_statistics(self, hypothesis: str, references: Sequence[str]) -> list[float]:
        hypothesis, *references = map(self._metric._preprocess_segment, [_replace_line_feeds(hypothesis), *references])
        return self._metric._compute_segment_statistics(hypothesis, self._metric._extract_reference_info(references))


def _replace_line_feeds(text: str) -> str:
    """Return `text` as it would be written to a file. 13a would join the words around a hyphen and a line feed."""
    return text.replace("\n", " ")


def _drop_blank_references(references: Sequence[str]) -> tuple[str, ...]:
    """Drop blank references, unless all are blank.

    sacrebleu would select a blank reference as the closest in length to a short hypothesis, and so apply no brevity
    penalty.
    """
    return tuple(_replace_line_feeds(text) for text in references if text.strip()) or ("",) * len(references)


def _build_metric(name: str, references: Sequence[Sequence[str]], options: ScoreOptions) -> Metric:
    language, lowercase = get_primary_language(options.target_lang), options.lowercase
    if name == "bleu":
        return BLEU(lowercase=lowercase, force=True, tokenize=_select_tokenizer_name(options))
    if name == "chrf":
        return CHRF(lowercase=lowercase)
    if name == "ter":
        asian_support = _TOKENIZER_BY_LANGUAGE.get(language) in ("zh", "ja-mecab")
        character_level = not asian_support and lacks_spaces(chain.from_iterable(references))
        return TranslationEditRate(asian_support, character_level)
    if name == "multi_bleu":
        return MultiBLEU(lowercase, language if options.moses_tokenize else None)
    if name == "nist":
        return NIST(BLEU(tokenize=_select_tokenizer_name(options)).tokenizer, lowercase, references)
    raise UsageError(f"Unknown metric {name!r}. Choose from {', '.join(METRIC_NAMES)}.")


@cache  # A training run should warn once, not at each validation.
def _select_tokenizer_name(options: ScoreOptions) -> str:
    """Return `options.tokenize`, or else the language's default tokenizer, or "char" if that cannot be loaded."""
    name = options.tokenize or _TOKENIZER_BY_LANGUAGE.get(get_primary_language(options.target_lang), "13a")
    try:
        BLEU(tokenize=name)
    except (RuntimeError, ImportError, OSError) as error:
        reason = f"sacrebleu cannot load its {name} tokenizer: {' '.join(str(error).split())}"
        if options.tokenize:
            raise UsageError(reason) from None
        logger.warning("Scoring by characters (tok:char), because %s", reason)
        return "char"
    return name

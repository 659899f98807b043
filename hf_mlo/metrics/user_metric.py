"""A user-defined metric: a function, loaded from a file, that scores each sentence. The corpus score is the mean."""

import inspect
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hf_mlo.errors import UsageError
from hf_mlo.utils.user_code import CodeReference, wrap_user_errors

LOWER_IS_BETTER_PREFIX = "better:lower"
"""The start of the signature of a user metric for which lower scores are better."""


class UserMetric:
    """Wraps `function(translations, references)`, which also receives `sources` if it has a parameter of that name."""

    def __init__(self, reference: str) -> None:
        self.reference = CodeReference.parse(reference)
        self.name = self.reference.name
        self._function = self.reference.load()
        if not callable(self._function) or inspect.isclass(self._function):
            raise UsageError(f"The metric {self.reference} must be a function of `translations` and `references`.")
        self.lower_is_better = bool(getattr(self._function, "lower_is_better", False))
        self.needs_sources = "sources" in inspect.signature(self._function).parameters
        direction = LOWER_IS_BETTER_PREFIX if self.lower_is_better else "better:higher"
        self.signature = f"{direction}|code:{self.reference.digest}"

    def score_sentences(
        self, translations: Sequence[str], references: Sequence[Sequence[str]], sources: Sequence[str]
    ) -> list[float]:
        """Return one finite score for each translation, or raise `UsageError` if the function does not."""
        kwargs = {"sources": list(sources)} if self.needs_sources else {}
        with wrap_user_errors(f"The metric {self.name}"):
            result = self._function(list(translations), [list(alternatives) for alternatives in references], **kwargs)
            scores = np.array(list(result) if inspect.isgenerator(result) else result, dtype=float)
        if scores.shape != (len(translations),) or not np.isfinite(scores).all():
            raise UsageError(
                f"The metric {self.name} must return one finite number for each of the {len(translations)} "
                f"translations; got {result!r:.80}. The corpus score is their mean."
            )
        return scores.tolist()


class UserMetricScorer:
    """Adapts a `UserMetric` on one test set to the statistics interface of `Scorer`."""

    def __init__(self, metric: UserMetric, references: Sequence[Sequence[str]], sources: Sequence[str]) -> None:
        self.signature = metric.signature
        self._metric = metric
        self._references = references
        self._sources = sources

    def compute_statistics(self, hypotheses: Sequence[str]) -> NDArray[np.float64]:
        """Return `(sentences, 2)` rows of `(score, 1)`, whose sum is a total score and a sentence count."""
        scores = self._metric.score_sentences(hypotheses, self._references, self._sources)
        return np.array([[score, 1] for score in scores], dtype=float)

    def score_from_totals(self, totals: Sequence[float] | NDArray) -> float:
        total_score, sentence_count = totals
        return float(total_score / sentence_count)

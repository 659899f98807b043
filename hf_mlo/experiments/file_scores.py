"""Score and compare files of translations, for `hf-mlo score` and `hf-mlo compare`. This module imports no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from hf_mlo.data.aligned_files import AlignedTexts, ScoringFiles, read_aligned_files
from hf_mlo.errors import UsageError
from hf_mlo.inference.glossary import Glossary
from hf_mlo.inference.preservation_rate import compute_preservation_rates
from hf_mlo.metrics.comparison import ChangedSentence, Comparison, compare_systems, find_changed_sentences
from hf_mlo.metrics.input_checks import reject_unsuitable_tokenizer, validate_systems
from hf_mlo.metrics.scores import Score, ScoreOptions, compute_score
from hf_mlo.metrics.user_metric import UserMetric, UserMetricScorer

type Metrics = Mapping[str, UserMetric | None]
"""The metrics to compute, by name. The value of a built-in metric is None."""


@dataclass(frozen=True)
class ComparisonReport:
    """The field names are the keys of `hf-mlo compare --json`.

    Attributes:
        metrics: The significance tests, by metric.
        sentences: The sentences that changed most, by system path and then by "better" or "worse".
    """

    metrics: dict[str, Comparison]
    sentences: dict[str, dict[str, list[ChangedSentence]]]


def score_test_sets(
    test_sets: Mapping[str, ScoringFiles], metrics: Metrics, options: ScoreOptions, glossary: Glossary | None
) -> dict[str, dict[str, Score]]:
    """Return the scores of the one system of each test set, by test set name and metric.

    A test set with a source file also gets the preservation rates of its placeholders and `glossary` terms.
    """
    # Read and validate all files first, so that an error in the last one is reported before the slow scoring starts.
    texts_by_name = {name: _read_validated_texts(files, metrics, options) for name, files in test_sets.items()}
    results: dict[str, dict[str, Score]] = {}
    for name, ((hypotheses,), references, sources) in texts_by_name.items():
        results[name] = {}
        for metric, user_metric in metrics.items():
            if user_metric:
                sentence_scores = user_metric.score_sentences(hypotheses, references, sources or ())
                results[name][metric] = Score(fmean(sentence_scores), user_metric.signature)
            else:
                results[name][metric] = compute_score(metric, hypotheses, references, options)
        if sources is not None:
            results[name] |= compute_preservation_rates(sources, hypotheses, glossary)
    return results


def compare_system_files(
    files: ScoringFiles,
    metrics: Metrics,
    options: ScoreOptions,
    tests: Sequence[str],
    sample_count: int | None,
    sentence_count: int,
) -> ComparisonReport:
    """Compare each system in `files` with the first, and find its `sentence_count` largest changes each way."""
    systems, references, sources = _read_validated_texts(files, metrics, options)
    named_systems = list(zip(files.system_paths, systems, strict=True))
    comparisons = {}
    for metric, user_metric in metrics.items():
        scorer = UserMetricScorer(user_metric, references, sources or ()) if user_metric else metric
        comparisons[metric] = compare_systems(scorer, named_systems, references, options, tests, sample_count)
    return ComparisonReport(
        metrics=comparisons,
        sentences={
            path: find_changed_sentences(systems[0], hypotheses, references, options, sentence_count, sources)
            for path, hypotheses in named_systems[1:]
        },
    )


def _read_validated_texts(files: ScoringFiles, metrics: Metrics, options: ScoreOptions) -> AlignedTexts:
    for name, user_metric in metrics.items():
        if user_metric and user_metric.needs_sources and not files.source_path:
            raise UsageError(f"The metric {name} has the parameter `sources`. Pass the source text with --source.")
    texts = read_aligned_files(files)
    named_systems = list(zip(files.system_paths, texts.systems, strict=True))
    built_in_metrics = [name for name, user_metric in metrics.items() if not user_metric]
    if not files.trust_data:
        reject_unsuitable_tokenizer(texts.references, built_in_metrics, options)
    validate_systems(named_systems, texts.references, built_in_metrics, options)
    return texts

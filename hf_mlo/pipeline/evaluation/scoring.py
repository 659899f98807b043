"""Runs the trainer on the evaluation sets, each in its own direction. Several validation sets also get a mean."""

import logging
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from hf_mlo.config.settings import RunSettings
from hf_mlo.pipeline.evaluation.evaluation_set import EvaluationSet, get_start_token_overrides
from hf_mlo.pipeline.evaluation.metric_selection import get_length_penalty_metric
from hf_mlo.pipeline.evaluation.results import describe_overlap
from hf_mlo.pipeline.evaluation.unfinished_translations import warn_about_unfinished
from hf_mlo.training.trainer import MLOTrainer

logger = logging.getLogger(__name__)

_LENGTH_PENALTIES = (1.0, 0.6, 1.4, 0.2, 1.8)  # The first wins a tie.

type Metrics = dict[str, Any]


def score_validation_sets(trainer: MLOTrainer, *, sets: Sequence[EvaluationSet], **generation_kwargs: Any) -> Metrics:
    """Return the metrics of each set, such as `eval_NAME_bleu`, and their weighted means, such as `eval_bleu`."""
    metrics: Metrics = {}
    for evaluation_set in sets:
        metrics |= _score_set(trainer, evaluation_set, **generation_kwargs)
    weights = [evaluation_set.text_set.spec.weight for evaluation_set in sets]
    means = {}
    for name in ("loss", "gen_len", *sets[0].signatures):
        keys = [f"{evaluation_set.metric_prefix}_{name}" for evaluation_set in sets]
        if keys[0] in metrics:
            means[f"eval_{name}"] = fmean([metrics[key] for key in keys], weights)
    return means | metrics


def choose_length_penalty(trainer: MLOTrainer, sets: Sequence[EvaluationSet], settings: RunSettings) -> float:
    """Return the length penalty with the best validation score."""
    metric, greater_is_better = get_length_penalty_metric(settings)
    select = max if greater_is_better else min
    scores = {}
    for penalty in _LENGTH_PENALTIES:
        generation_kwargs = trainer.searches.final.to_kwargs() | {"length_penalty": penalty}
        scores[penalty] = score_validation_sets(trainer, sets=sets, **generation_kwargs)[f"eval_{metric}"]
    best_penalty = select(scores, key=scores.__getitem__)
    listing = ", ".join(f"{penalty:g}: {score:.2f}" for penalty, score in sorted(scores.items()))
    logger.info(f"The length penalty is {best_penalty:g}, by validation {metric} ({listing}).")
    return best_penalty


def compute_final_metrics(
    trainer: MLOTrainer, validation_sets: Sequence[EvaluationSet], test_sets: Sequence[EvaluationSet]
) -> dict[str, Metrics]:
    """Score every set with the final search. The result has the key `eval` or `predict` for each split with a set."""
    generation_kwargs = trainer.searches.final.to_kwargs()
    metrics_by_split: dict[str, Metrics] = {}
    if validation_sets:
        metrics = dict(trainer.evaluate(**generation_kwargs))
        for validation_set in validation_sets:
            metrics |= _describe_set(validation_set)
        metrics_by_split["eval"] = _describe_means(validation_sets) | metrics
    for test_set in test_sets:
        metrics = _score_set(trainer, test_set, **generation_kwargs) | _describe_set(test_set)
        metrics_by_split.setdefault("predict", {}).update(metrics)
    if sets := [*validation_sets, *test_sets]:
        counts_by_title = {evaluation_set.title: evaluation_set.unfinished_counts for evaluation_set in sets}
        warn_about_unfinished(counts_by_title, sets[0].length_flag)
    return metrics_by_split


def _score_set(trainer: MLOTrainer, evaluation_set: EvaluationSet, **generation_kwargs: Any) -> Metrics:
    if evaluation_set.has_own_direction:
        generation_kwargs |= get_start_token_overrides(evaluation_set.tokenizers)
    compute_metrics = evaluation_set if trainer.args.predict_with_generate else None
    return trainer.predict_metrics(
        evaluation_set.dataset, evaluation_set.metric_prefix, compute_metrics, **generation_kwargs
    )


def _describe_set(evaluation_set: EvaluationSet) -> Metrics:
    """Return the signatures and the size of a set that has been scored."""
    prefix = evaluation_set.metric_prefix
    signatures = {f"{prefix}_{name}_signature": signature for name, signature in evaluation_set.signatures.items()}
    return signatures | {f"{prefix}_samples": len(evaluation_set.dataset)} | describe_overlap(evaluation_set)


def _describe_means(validation_sets: Sequence[EvaluationSet]) -> Metrics:
    """Return the signatures of the means over the validation sets that have a name."""
    named_sets = [validation_set for validation_set in validation_sets if validation_set.name]
    mean_signatures = {}
    for name in named_sets[0].signatures if named_sets else ():
        signatures = dict.fromkeys(validation_set.signatures[name] for validation_set in named_sets)
        mean_signatures[f"eval_{name}_signature"] = f"{' and '.join(signatures)}|sets:mean"
    return mean_signatures

"""The options of a run's metrics, and the choice of the metric that selects the best checkpoint."""

import logging

from hf_mlo.config.defaults import list_preferred_metrics
from hf_mlo.config.pipeline_arguments import BUILT_IN_METRICS, PipelineArguments
from hf_mlo.config.settings import RunSettings
from hf_mlo.data.text_sets import TextSet
from hf_mlo.metrics.scores import ScoreOptions, Scorer
from hf_mlo.pipeline.evaluation.evaluation_set import METRIC_TITLES
from hf_mlo.pipeline.run_state.previous_run import PreviousRun
from hf_mlo.tokenization.pair import TokenizerPair

logger = logging.getLogger(__name__)

# Corpus BLEU is 0 without a 4-gram. With few 4-grams, it depends on the few sentences that have them.
_MIN_FRACTION_WITH_4_GRAMS = 0.2
_METRICS_WITHOUT_TRANSLATION_SCORE = ("loss", "gen_len", "token_accuracy")


def build_score_options(args: PipelineArguments, text_set: TextSet, tokenizers: TokenizerPair) -> ScoreOptions:
    lowercase = args.score_lowercase or tokenizers.lowercased
    return ScoreOptions(text_set.languages[1], lowercase, args.score_moses_tokenize, args.score_tokenizer)


def resolve_selection_metric(
    settings: RunSettings, validation_sets: list[TextSet], tokenizers: TokenizerPair, previous_run: PreviousRun | None
) -> RunSettings:
    """Return `settings` with the `metric_for_best_model` that suits the validation set and the run to resume.

    A resumed run keeps its metric unless the flag is set, so that `metrics` may change when it is scored again.
    """
    args, pipeline = settings.training, settings.pipeline
    if not (args.do_train and validation_sets and args.metric_for_best_model):
        return settings
    metric = args.metric_for_best_model
    is_fixed = "metric_for_best_model" in settings.explicit_flags  # A study sets it for all its runs.
    previous_metric = previous_run.record.settings.get("metric_for_best_model") if previous_run else None
    available_metrics = (*BUILT_IN_METRICS, *pipeline.user_metrics)
    keeps_previous = not is_fixed and metric in available_metrics and previous_metric in available_metrics
    if keeps_previous and previous_metric != metric:
        metric = str(previous_metric)
        logger.info(f"The best model is chosen by {METRIC_TITLES.get(metric, metric)}, as when this run started.")
    if metric in ("bleu", "eval_bleu") and (reason := _find_bleu_obstacle(settings, validation_sets, tokenizers)):
        if is_fixed:
            logger.warning(f"{reason}, so it cannot select a model reliably. Set `metric_for_best_model` to chrf.")
        elif keeps_previous:
            logger.warning(f"{reason}, but this run started with BLEU and keeps it. A new run would use chrF.")
        else:
            logger.info(f"{reason}, so the best model is chosen by chrF. --metric_for_best_model changes that.")
            metric = "chrf"
    if metric != args.metric_for_best_model and "greater_is_better" not in settings.explicit_flags:
        settings = settings.replace_training(greater_is_better=not pipeline.is_lower_better(metric))
    return settings.replace_training(metric_for_best_model=metric)


def get_length_penalty_metric(settings: RunSettings) -> tuple[str, bool]:
    """Return the metric that selects the length penalty, and whether it is maximized. It must score translations."""
    metric = (settings.training.metric_for_best_model or "loss").removeprefix("eval_")
    if metric not in _METRICS_WITHOUT_TRANSLATION_SCORE:
        return metric, bool(settings.training.greater_is_better)
    preferred_metrics = list_preferred_metrics(settings.pipeline, settings.first_format)
    metric = next(name for name in preferred_metrics if name not in _METRICS_WITHOUT_TRANSLATION_SCORE)
    return metric, not settings.pipeline.is_lower_better(metric)


def _find_bleu_obstacle(settings: RunSettings, validation_sets: list[TextSet], tokenizers: TokenizerPair) -> str | None:
    """Return a message if the references of the main validation set are too short for BLEU."""
    text_set = max(validation_sets, key=lambda validation_set: validation_set.spec.weight)
    long_count = _count_references_with_4_grams(text_set, build_score_options(settings.pipeline, text_set, tokenizers))
    if long_count >= _MIN_FRACTION_WITH_4_GRAMS * len(text_set.texts):
        return None
    return f"Only {long_count} of {len(text_set.texts)} validation references have the 4 tokens that BLEU needs"


def _count_references_with_4_grams(text_set: TextSet, options: ScoreOptions) -> int:
    references = text_set.texts["references"][:]
    first_references = [alternatives[0] for alternatives in references]
    statistics = Scorer("bleu", references, options).compute_statistics(first_references)
    return sum(row[-1] > 0 for row in statistics)  # The last column counts the 4-grams of a sentence.

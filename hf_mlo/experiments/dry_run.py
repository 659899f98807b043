"""Set up each variant as its runs will, without training, so that errors are reported before the first run starts."""

import gc
import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import torch

from hf_mlo.config.settings import resolve_settings
from hf_mlo.errors import UsageError
from hf_mlo.experiments.run_flags import SCORE_FLAGS, compute_digest, uses_second_stage
from hf_mlo.experiments.study import Study, Variant, prefix_errors
from hf_mlo.metrics.scores import METRIC_NAMES, ScoreOptions
from hf_mlo.metrics.user_metric import UserMetric
from hf_mlo.pipeline.preparation import prepare_training
from hf_mlo.pipeline.trainer_setup import create_trainer
from hf_mlo.training.scheduled_sampling.schedule import count_pretraining_steps
from hf_mlo.training.trainer import MLOTrainer

logger = logging.getLogger(__name__)

# Enough to detect an error. word2vec takes minutes on a full corpus, and a dry run discards its vectors.
WORD2VEC_PAIR_LIMIT = 100


@dataclass(frozen=True)
class DryRunResult:
    """The data and scoring settings of a study.

    Attributes:
        corpus_digests: The digest of the training and validation texts, by variant name.
        references: One list of references for each sentence, by test set name. A single test set may be named "".
        test_digest: The digest of the test sets, which all variants share.
        metrics: The names of the built-in and user metrics.
        uses_accelerator: True if any variant trains on a device other than the CPU.
        sources: The source sentences, by test set name.
        target_langs: The target language, by test set name.
        overlap_notes: Why a test set is not held out, by its name, if that applies to any variant.
    """

    corpus_digests: dict[str, str]
    references: dict[str, list[list[str]]]
    test_digest: str
    metrics: list[str]
    score_options: ScoreOptions
    uses_accelerator: bool
    user_metrics: dict[str, UserMetric] = field(default_factory=dict)
    sources: dict[str, list[str]] = field(default_factory=dict)
    target_langs: dict[str, str] = field(default_factory=dict)
    overlap_notes: dict[str, str] = field(default_factory=dict)


def execute_dry_run(study: Study) -> DryRunResult:
    """Validate every variant of `study`. This also fills the corpus and tokenizer caches, which the runs share."""
    logger.info(f"Checking the corpora and the models of {len(study.variants)} variant(s).")
    # Generated controls go last, so that an error names the user's variant and not the control that inherits it.
    first_variant, *other_variants = sorted(study.variants.values(), key=lambda variant: variant.is_generated)
    with prefix_errors(str(study.path)), deduplicate_warnings():
        merged_result = _set_up_variant(first_variant)
        for variant in other_variants:
            result = _set_up_variant(variant)
            _validate_comparable(variant, result, first_variant, merged_result)
            merged_result = _merge_results(merged_result, result)
    gc.collect()
    torch.cuda.empty_cache()  # Release the GPU memory for the runs.
    return merged_result


def _set_up_variant(variant: Variant) -> DryRunResult:
    with prefix_errors(f"variant {variant.name!r}"), tempfile.TemporaryDirectory() as output_directory:
        settings = resolve_settings(variant.values | {"output_dir": output_directory})
        run = prepare_training(settings, word2vec_pair_limit=WORD2VEC_PAIR_LIMIT)
        _validate_schedule(variant, create_trainer(run))
    test_sets = run.splits.get_sets("test")
    texts = {test_set.name: test_set.texts.to_dict() | test_set.spec.direction for test_set in test_sets}
    flags = settings.pipeline
    return DryRunResult(
        corpus_digests={variant.name: compute_digest([run.splits.train_digest, run.splits.validation_digest])},
        references={name: columns["references"] for name, columns in texts.items()},
        test_digest=compute_digest(texts),
        metrics=[name for name in flags.metric_names if name in (*METRIC_NAMES, *flags.user_metrics)],
        user_metrics=flags.user_metrics,
        sources={name: columns["source"] for name, columns in texts.items()},
        target_langs={test_set.name: test_set.languages[1] for test_set in test_sets},
        overlap_notes={test_set.name: test_set.overlap_note for test_set in test_sets if test_set.overlap_note},
        score_options=ScoreOptions(
            target_lang=str(settings.data.target_lang),
            lowercase=flags.score_lowercase or run.tokenizers.lowercased,
            moses_tokenize=flags.score_moses_tokenize,
            tokenize=flags.score_tokenizer,
        ),
        uses_accelerator=settings.training.device.type != "cpu",
    )


def _validate_schedule(variant: Variant, trainer: MLOTrainer) -> None:
    """Raise `UsageError` if the second stage would never start, or the optimizer or its scheduler cannot be created."""
    pretraining_step_count = count_pretraining_steps(trainer.args, trainer.get_train_dataloader())
    if uses_second_stage(variant.values) and 0 < trainer.args.max_steps <= pretraining_step_count:
        raise UsageError(
            f"MLO and sampling would never start: `max_steps` is {trainer.args.max_steps}, and includes the "
            f"{pretraining_step_count} steps of `mle_pretrain_epochs`. Increase `max_steps`."
        )
    try:
        trainer.create_optimizer_and_scheduler(num_training_steps=1000)
    except (ValueError, TypeError, ImportError) as error:
        raise UsageError(f"Cannot create the optimizer or its learning-rate scheduler: {error}") from error


def _validate_comparable(
    variant: Variant, result: DryRunResult, first_variant: Variant, previous_result: DryRunResult
) -> None:
    """Raise `UsageError` unless `variant` has the same test sets and scoring settings as the preceding variants."""
    differing_flags = [name for name in SCORE_FLAGS if variant.values.get(name) != first_variant.values.get(name)]
    if differing_flags or result.test_digest != previous_result.test_digest:
        raise UsageError(
            f"{variant.name!r} and {first_variant.name!r} differ in {', '.join(differing_flags) or 'their test sets'}, "
            "so their scores cannot be compared. Use the same values in both, or write a study for each."
        )
    for name in previous_result.user_metrics.keys() & result.user_metrics.keys():
        if previous_result.user_metrics[name].signature != result.user_metrics[name].signature:
            raise UsageError(f"{variant.name!r} and a preceding variant define different metrics named {name}.")


def _merge_results(first: DryRunResult, second: DryRunResult) -> DryRunResult:
    lowercase = first.score_options.lowercase or second.score_options.lowercase
    return replace(
        first,
        corpus_digests=first.corpus_digests | second.corpus_digests,
        overlap_notes=second.overlap_notes | first.overlap_notes,
        user_metrics=first.user_metrics | second.user_metrics,
        metrics=list(dict.fromkeys(first.metrics + second.metrics)),
        score_options=replace(first.score_options, lowercase=lowercase),
        uses_accelerator=first.uses_accelerator or second.uses_accelerator,
    )


@contextmanager
def deduplicate_warnings() -> Iterator[None]:
    """Log each warning once and drop info messages, since every variant would repeat the same corpus report."""
    seen_messages: set[str] = set()

    def is_new_warning(record: logging.LogRecord) -> bool:
        is_new = record.getMessage() not in seen_messages
        seen_messages.add(record.getMessage())
        return is_new and record.levelno >= logging.WARNING

    handlers = list(logging.getLogger("hf_mlo").handlers)
    for handler in handlers:
        handler.addFilter(is_new_warning)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(is_new_warning)

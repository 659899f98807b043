"""The train command, from top to bottom: prepare, train, evaluate, save."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hf_mlo.config.settings import RunSettings
from hf_mlo.errors import DivergenceError, RunError
from hf_mlo.model_wrappers.loading import load_model
from hf_mlo.pipeline.evaluation.baseline_predictions import Baselines, translate_baselines
from hf_mlo.pipeline.evaluation.generation_config import restore_length_penalty, warn_if_saved_search_differs
from hf_mlo.pipeline.evaluation.kept_model import StartingScoreCallback, describe_kept_model
from hf_mlo.pipeline.evaluation.results import write_results, write_set_outputs
from hf_mlo.pipeline.evaluation.score_deltas import compute_score_deltas, write_score_deltas
from hf_mlo.pipeline.evaluation.scoring import Metrics, choose_length_penalty, compute_final_metrics
from hf_mlo.pipeline.evaluation.summary import format_comparison, format_summary
from hf_mlo.pipeline.preparation import PreparedRun, TrainingRun, prepare_evaluation, prepare_training
from hf_mlo.pipeline.publishing import PushError, publish_model
from hf_mlo.pipeline.run_state.command_hints import format_translate_command
from hf_mlo.pipeline.run_state.cumulative_metrics import CumulativeMetricsCallback
from hf_mlo.pipeline.run_state.distributed import claim_output_directory, wait_for_all_ranks
from hf_mlo.pipeline.run_state.divergence import prepare_retry
from hf_mlo.pipeline.run_state.output_directory import backup_results
from hf_mlo.pipeline.run_state.resume_callbacks import create_resume_callbacks
from hf_mlo.pipeline.run_state.run_record import RunRecord
from hf_mlo.pipeline.run_state.stopping import StopCallback
from hf_mlo.pipeline.run_state.training_texts import TrainingRecordCallback
from hf_mlo.pipeline.trainer_setup import create_trainer
from hf_mlo.training.checkpoints import flush_to_disk, is_write_error, write_manifest
from hf_mlo.training.trainer import MLOTrainer
from hf_mlo.utils.filenames import STATE_FILE

logger = logging.getLogger(__name__)


def run_pipeline(settings: RunSettings, argv: Sequence[str] = ()) -> str:
    """Run the train command, and return a summary for the terminal. Error messages suggest variants of `argv`.

    Nothing but a lock is written to `output_dir` until all input has been validated.
    """
    with claim_output_directory(settings) as settings:
        if not settings.training.do_train:
            return evaluate_model(prepare_evaluation(settings))
        run = prepare_training(settings, argv)
        if not run.plan.is_finished:
            return train_model(run)
        saved_model = load_model(str(run.plan.directory), trust_remote_code=settings.model.trust_remote_code)
        run = replace(run, model=saved_model)  # This frees the untrained model.
        return evaluate_finished_run(run)


def train_model(run: TrainingRun) -> str:
    """Start or resume training, then save, evaluate and publish the model."""
    wait_for_all_ranks()  # Every rank must have planned from the same files before they change.
    if run.settings.training.should_save:
        run.plan.prepare_directory(run.record, with_optimizer=not run.settings.training.save_only_model)
    wait_for_all_ranks()
    trainer = create_trainer(run)
    baselines = translate_baselines(run.starting_model, trainer, run.datasets.test_sets)
    train_metrics = _train(run, trainer)
    if run.chooses_length_penalty:
        trainer.set_length_penalty(choose_length_penalty(trainer, run.datasets.validation_sets, run.settings))
    _save_final_model(trainer, run.record, train_metrics)
    if run.chooses_length_penalty:  # The two models must be compared under the same search.
        baselines = translate_baselines(run.starting_model, trainer, run.datasets.test_sets)
    return _evaluate_and_publish(run, trainer, baselines)


def evaluate_finished_run(run: TrainingRun) -> str:
    """Evaluate and publish the saved model of a run that needs no more training."""
    logger.info(f"The run in {run.plan.directory} is finished, so it is not trained again.")
    trainer = create_trainer(run, model_name_or_path=str(run.plan.directory))
    if run.chooses_length_penalty:
        restore_length_penalty(trainer, run.settings.pipeline)
    warn_if_saved_search_differs(trainer)
    baselines = translate_baselines(run.starting_model, trainer, run.datasets.test_sets)
    return _evaluate_and_publish(run, trainer, baselines)


def evaluate_model(run: PreparedRun) -> str:
    """Evaluate and publish a saved model, without training."""
    return _evaluate_and_publish(run, create_trainer(run), baselines={})


def _train(run: TrainingRun, trainer: MLOTrainer) -> Metrics:
    checkpoint = run.plan.checkpoint
    stop_callback = StopCallback(run.settings.pipeline.stop_after_pretraining)
    cumulative_metrics = CumulativeMetricsCallback(run.record, trainer.term_log, checkpoint)
    selects_across_stages = run.compatibility.selects_across_stages
    if selects_across_stages and run.settings.model.model_name_or_path and run.settings.pipeline.score_before:
        trainer.add_callback(StartingScoreCallback(trainer, run.datasets.validation_sets))
    resume_callbacks = create_resume_callbacks(checkpoint, run.record, selects_across_stages)
    record_callback = TrainingRecordCallback(run.splits.training_record)
    for callback in (stop_callback, cumulative_metrics, record_callback, *resume_callbacks):
        trainer.add_callback(callback)
    try:
        with stop_callback.catch_signals():
            metrics = trainer.train(str(checkpoint) if checkpoint else None).metrics
    except DivergenceError as error:
        raise RunError(f"{error}\n{prepare_retry(trainer, error.step, run.record, run.command)}") from error
    pair_count = len(trainer.train_dataset)
    if checkpoint is not None:
        metrics |= cumulative_metrics.compute_metrics(trainer.state, pair_count)
        trainer.state.log_history[-1] |= metrics
    return metrics | {"train_samples": pair_count}


def _save_final_model(trainer: MLOTrainer, record: RunRecord, train_metrics: Metrics) -> None:
    directory = Path(trainer.args.output_dir)
    try:
        if trainer.args.should_save:
            backup_results(directory)
        trainer.save_model(_internal_call=True)  # No push yet: it comes last, with the scores.
        if trainer.args.should_save:
            trainer.state.save_to_json(directory / STATE_FILE)
            write_results(directory, "train", train_metrics)
            write_manifest(directory)
            flush_to_disk(directory)
            replace(record, finished=True).save_pretrained(directory)
    except Exception as error:
        if not is_write_error(error):
            raise
        raise RunError(
            f"Could not save the model in {directory}: {error}. Free some disk space, then run the same command."
        ) from error


def _evaluate_and_publish(run: PreparedRun, trainer: MLOTrainer, baselines: Baselines) -> str:
    """Score every set, write the results and the card, push if requested, and return the summary."""
    directory, sets, should_save = run.settings.output_directory, run.datasets.evaluation_sets, trainer.args.should_save
    metrics_by_split = compute_final_metrics(trainer, run.datasets.validation_sets, run.datasets.test_sets)
    if should_save:
        for evaluation_set in sets:
            write_set_outputs(directory, evaluation_set, has_baseline=evaluation_set in baselines)
        for split, split_metrics in metrics_by_split.items():
            write_results(directory, split, split_metrics)
    wait_for_all_ranks()

    deltas, comparison_lines = [], []
    if should_save and baselines:
        deltas = compute_score_deltas(baselines)
        write_score_deltas(directory, deltas)
        comparison_lines = format_comparison(deltas, directory, next(iter(baselines)))
    metrics = metrics_by_split.get("eval", {}) | metrics_by_split.get("predict", {})
    kept_model = describe_kept_model(trainer)
    comparison_lines += ["", *kept_model.notes] if kept_model.notes else []
    summary = format_summary(sets, metrics, comparison_lines, format_translate_command(run.settings, run.tokenizers))
    if push_failures := publish_model(trainer, run.settings.data, sets, metrics, deltas, kept_model):
        raise PushError(push_failures, summary)
    return summary

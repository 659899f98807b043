"""The steps of `hf-mlo experiment`: validate a study, execute its pending runs, and write its report."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path

from hf_mlo.errors import UsageError
from hf_mlo.experiments import curves
from hf_mlo.experiments.dry_run import DryRunResult, execute_dry_run
from hf_mlo.experiments.path_keys import add_key_aliases
from hf_mlo.experiments.report import build_report, write_report
from hf_mlo.experiments.report_schema import StudyReport
from hf_mlo.experiments.runs import Run, StudyPlan, list_pending_runs, plan_runs
from hf_mlo.experiments.scheduler import create_slots, execute_runs, list_visible_gpus
from hf_mlo.experiments.study import Study
from hf_mlo.experiments.study_directory import create_study_directory, lock_study_directory, validate_study_directory

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StudyResult:
    """`failed_runs` has only the runs that failed in this invocation."""

    report: StudyReport
    figure_paths: list[Path]
    failed_runs: list[Run] = field(default_factory=list)


def find_pending_runs(study: Study) -> list[Run]:
    """Validate `study` and return the runs that `run_study` would execute. Write nothing to its output directory."""
    return list_pending_runs(plan_runs(*_prepare_study(study)))


def report_study(study: Study) -> StudyResult:
    """Write the report of the finished runs. This takes no lock, so it works while the study is running."""
    study, dry_run = _prepare_study(study)
    create_study_directory(study.output_directory, study.record)
    return _write_results(study, dry_run, plan_runs(study, dry_run))


def run_study(study: Study, job_count: int | None = None, thread_count: int = 1) -> StudyResult:
    """Execute the pending runs of `study`, `job_count` at a time with `thread_count` threads each, then report."""
    study, dry_run = _prepare_study(study)
    slots = create_slots(job_count, thread_count, list_visible_gpus() if dry_run.uses_accelerator else [])
    with lock_study_directory(study.output_directory, study.record):
        plan = plan_runs(study, dry_run)
        pending_runs = list_pending_runs(plan)
        logger.info(f"{len(pending_runs)} run(s) to do in {study.output_directory}, {len(slots)} at a time.")
        failed_runs = execute_runs(pending_runs, slots)
        return replace(_write_results(study, dry_run, plan), failed_runs=failed_runs)


def _prepare_study(study: Study) -> tuple[Study, DryRunResult]:
    """Validate `study`, and find the runs that an earlier release saved under other keys. Write nothing."""
    validate_study_directory(study.output_directory)
    dry_run = execute_dry_run(study)
    return add_key_aliases(study, dry_run), dry_run


def _write_results(study: Study, dry_run: DryRunResult, plan: StudyPlan) -> StudyResult:
    """Write the plots and the report. The report is written even if plotting fails."""
    report = build_report(study, dry_run, plan)
    figure_paths = []
    try:
        if run_groups := curves.group_study_runs(report, study.output_directory):
            figure_paths = curves.plot_curves(run_groups, study.output_directory / "plots")
    except UsageError as error:
        logger.warning(f"No plots were written. {error} Then run the study again with --report_only.")
    write_report(report, study.output_directory, figure_paths)
    return StudyResult(report, figure_paths)

"""`hf-mlo experiment`: train variants x seeds, and report each variant's difference from its control."""

__lazy_modules__ = [
    "hf_mlo.config.flags",
    "hf_mlo.experiments.report",
    "hf_mlo.experiments.runner",
    "hf_mlo.experiments.study",
    "hf_mlo.experiments.tables",
]

import argparse
from collections.abc import Sequence

from hf_mlo.config.flags import parse_flags
from hf_mlo.errors import RunError
from hf_mlo.experiments.bundled_studies import find_study_file, list_bundled_studies
from hf_mlo.experiments.report import MARKDOWN_REPORT_FILE
from hf_mlo.experiments.runner import find_pending_runs, report_study, run_study
from hf_mlo.experiments.study import read_study
from hf_mlo.experiments.tables import format_text_report
from hf_mlo.utils.limits import check_flag_limits
from hf_mlo.utils.progress_bars import disable_model_progress_bars
from hf_mlo.utils.unused_flags import warn_about_unused_flags


def main(argv: Sequence[str]) -> None:
    args, train_flags = _build_parser().parse_known_args(argv)
    check_flag_limits(vars(args), "--{}")
    warn_about_unused_flags(vars(args), (args.report_only, "jobs threads", "--report_only trains nothing"))
    path = find_study_file(args.study)
    disable_model_progress_bars()
    study = read_study(path, parse_flags(train_flags), args.seeds, args.output_dir)
    if args.dry_run:
        pending_runs = find_pending_runs(study)
        for run in pending_runs:
            print(f"{run.title}: {run.directory}")
        print(f"{len(pending_runs)} run(s) to do.")
        return
    result = report_study(study) if args.report_only else run_study(study, args.jobs, args.threads or 1)
    print(f"\n{format_text_report(result.report)}\n")
    print(f"Report: {study.output_directory / MARKDOWN_REPORT_FILE} (also as .json and .tex)")
    if result.figure_paths:
        print(f"Plots: {result.figure_paths[0].parent}")
    if result.failed_runs:
        titles = "; ".join(run.title for run in result.failed_runs)
        raise RunError(f"These runs failed: {titles}. The same command retries them.")


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hf-mlo experiment",
        usage="%(prog)s STUDY [options] [--train_flag value ...]",
        description="Train each variant of a study with each seed, and compare it with a cross-entropy control. "
        "The same command resumes an interrupted study.",
        epilog="Flags of `hf-mlo train`, such as --train_file, override the study's `settings`.",
        allow_abbrev=False,
    )
    parser.add_argument("study", metavar="STUDY", help=f"a YAML file, or one of: {', '.join(list_bundled_studies())}")
    parser.add_argument(
        "--output_dir", metavar="DIRECTORY", help="the directory for the runs and the report (default: the study's)"
    )
    parser.add_argument("--seeds", type=int, nargs="+", metavar="SEED", help="replaces the seeds of every variant")
    parser.add_argument(
        "--jobs", type=int, metavar="N", help="concurrent runs (default: one per GPU, or else per core)"
    )
    parser.add_argument("--threads", type=int, metavar="N", help="CPU threads per run (default: 1)")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--dry_run", action="store_true", help="validate the study, and list its pending runs")
    mode.add_argument(
        "--report_only", action="store_true", help="report on the finished runs, even while others are running"
    )
    return parser

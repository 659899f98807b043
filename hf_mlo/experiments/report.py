"""Build a study's report from its finished runs, and write it as JSON, Markdown and LaTeX."""

import json
import math
import statistics
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hf_mlo.errors import UsageError
from hf_mlo.experiments.dry_run import DryRunResult
from hf_mlo.experiments.latex import format_latex_report
from hf_mlo.experiments.records import write_record
from hf_mlo.experiments.report_schema import (
    REPORT_FILE,
    DifferenceReport,
    EvaluationSetReport,
    RunReport,
    ScoreSummary,
    StudyReport,
    Summary,
    VariantReport,
)
from hf_mlo.experiments.run_flags import get_changed_flags
from hf_mlo.experiments.runs import Run, StudyPlan
from hf_mlo.experiments.significance import CONFIDENCE, estimate_difference
from hf_mlo.experiments.study import Study, Variant
from hf_mlo.experiments.tables import format_markdown_report
from hf_mlo.metrics.scores import LOWER_IS_BETTER, Scorer
from hf_mlo.metrics.user_metric import UserMetricScorer
from hf_mlo.utils.filenames import STATE_FILE
from hf_mlo.utils.text_io import open_text_atomically

MARKDOWN_REPORT_FILE = "report.md"

type _SentenceStatistics = dict[str, dict[int, NDArray[np.float64]]]
"""The `(sentences, counts)` statistics of one metric, by variant name and seed."""


def build_report(study: Study, dry_run: DryRunResult, plan: StudyPlan) -> StudyReport:
    """Report on the finished runs in `plan`. Their scores are recomputed from their saved translations."""
    finished_runs = {name: {seed: run for seed, run in runs.items() if run.is_finished} for name, runs in plan.items()}
    return StudyReport(
        study=study.name,
        confidence=CONFIDENCE,
        variants=[
            _build_variant_report(variant, study, plan[name], finished_runs[name])
            for name, variant in study.variants.items()
        ],
        test_sets=[_build_test_set_report(name, study, dry_run, finished_runs) for name in dry_run.references],
    )


def write_report(report: StudyReport, output_directory: Path, figure_paths: list[Path]) -> None:
    """Write `report.json`, `report.md` and `report.tex`. The Markdown report embeds `figure_paths`."""
    write_record(output_directory / REPORT_FILE, report)
    markdown = format_markdown_report(report, [path.relative_to(output_directory) for path in figure_paths])
    for name, text in ((MARKDOWN_REPORT_FILE, markdown), ("report.tex", format_latex_report(report))):
        with open_text_atomically(output_directory / name) as file:
            print(text, file=file)


def _build_variant_report(
    variant: Variant, study: Study, runs: dict[int, Run], finished_runs: dict[int, Run]
) -> VariantReport:
    run_reports = [_build_run_report(seed, run, study, seed in finished_runs) for seed, run in runs.items()]
    control = study.variants[variant.compared_with[0]] if variant.compared_with else variant
    return VariantReport(
        name=variant.name,
        compared_with=variant.compared_with,
        changes=get_changed_flags(variant.values, control.values),
        validation_bleu=_summarize_values(run.get("validation_bleu") for run in run_reports),
        updates=_summarize_values(run.get("updates") for run in run_reports),
        training_seconds=_summarize_values(run.get("training_seconds") for run in run_reports),
        training_cpu_seconds=_summarize_values(run.get("training_cpu_seconds") for run in run_reports),
        runs=run_reports,
    )


def _build_run_report(seed: int, run: Run, study: Study, is_finished: bool) -> RunReport:
    relative_path = run.directory.relative_to(study.output_directory).as_posix()
    if not is_finished:
        return {"seed": seed, "folder": relative_path, "state": run.state}
    progress = run.read_progress()
    return {
        "seed": seed,
        "folder": relative_path,
        "state": "finished",
        "validation_bleu": _read_json_value(run.directory / "eval_results.json", "eval_bleu"),
        "updates": _read_json_value(run.directory / STATE_FILE, "global_step"),
        "training_seconds": round(progress.training_seconds, 1),
        "training_cpu_seconds": round(progress.training_cpu_seconds, 1),
    }


def _read_json_value(path: Path, key: str) -> Any:
    """Return None if the file or the key is missing, or the file is corrupt."""
    try:
        return json.loads(path.read_text(encoding="utf-8")).get(key)
    except (OSError, ValueError):
        return None


def _build_test_set_report(
    test_name: str, study: Study, dry_run: DryRunResult, finished_runs: StudyPlan
) -> EvaluationSetReport:
    sentence_count = len(dry_run.references[test_name])
    translations = {
        name: {seed: _read_translations(run, test_name, sentence_count) for seed, run in runs.items()}
        for name, runs in finished_runs.items()
    }
    report = EvaluationSetReport(name=test_name or "test", sentences=sentence_count, metrics={})
    if test_name in dry_run.overlap_notes:
        report["overlap_note"] = dry_run.overlap_notes[test_name]
    for metric in dry_run.metrics:
        scorer, lower_is_better = _create_scorer(metric, test_name, dry_run)
        sentence_statistics = {
            name: {seed: scorer.compute_statistics(lines) for seed, lines in runs.items()}
            for name, runs in translations.items()
        }
        totals = {
            name: [rows.sum(axis=0).tolist() for rows in runs.values()] for name, runs in sentence_statistics.items()
        }
        if metric == "bleu":
            report["length_ratio"] = {
                name: _summarize_values(map(_compute_length_ratio, runs)) for name, runs in totals.items()
            }
        report["metrics"][metric] = {
            "signature": scorer.signature,
            "lower_is_better": lower_is_better,
            "scores": {
                name: ScoreSummary(
                    **_summarize_values(map(scorer.score_from_totals, runs)), seeds=list(sentence_statistics[name])
                )
                for name, runs in totals.items()
            },
            "differences": list(_compare_variants(study, sentence_statistics, scorer, lower_is_better)),
        }
    return report


def _create_scorer(metric: str, test_name: str, dry_run: DryRunResult) -> tuple[Scorer | UserMetricScorer, bool]:
    """Return a scorer for `metric` on the test set `test_name`, and whether lower scores are better."""
    references = dry_run.references[test_name]
    if user_metric := dry_run.user_metrics.get(metric):
        return UserMetricScorer(user_metric, references, dry_run.sources[test_name]), user_metric.lower_is_better
    options = replace(dry_run.score_options, target_lang=dry_run.target_langs[test_name])
    return Scorer(metric, references, options), metric in LOWER_IS_BETTER


def _compute_length_ratio(bleu_totals: list[float]) -> float:
    hypothesis_length, reference_length, *_ = bleu_totals
    return hypothesis_length / max(1, reference_length)


def _compare_variants(
    study: Study, sentence_statistics: _SentenceStatistics, scorer: Scorer | UserMetricScorer, lower_is_better: bool
) -> Iterator[DifferenceReport]:
    """Yield each comparison of `study` for which both variants have finished at least one common seed."""
    for name, variant in study.variants.items():
        for control_name in variant.compared_with:
            variant_runs, control_runs = sentence_statistics[name], sentence_statistics[control_name]
            seeds = [seed for seed in variant_runs if seed in control_runs]
            if not seeds:
                continue
            paired_statistics = np.array([[runs[seed] for seed in seeds] for runs in (variant_runs, control_runs)])
            difference = estimate_difference(paired_statistics, scorer.score_from_totals, lower_is_better)
            is_bounded = math.isfinite(difference.low)  # JSON cannot represent infinity.
            yield DifferenceReport(
                variant=name,
                control=control_name,
                seeds=seeds,
                mean=difference.mean,
                interval=[difference.low, difference.high] if is_bounded else None,
                covers_seeds=difference.covers_seeds,
                verdict=difference.verdict,
            )


def _read_translations(run: Run, test_name: str, sentence_count: int) -> list[str]:
    path = run.get_translations_path(test_name)
    lines = path.read_bytes().decode(errors="replace").removesuffix("\n").split("\n")
    if len(lines) != sentence_count:
        raise UsageError(
            f"{path} has {len(lines)} lines for {sentence_count} sentences. Delete it, and run the study to write it "
            "again."
        )
    return lines


def _summarize_values(optional_values: Iterable[float | None]) -> Summary:
    """Return the mean and the sample standard deviation of the values that are not None."""
    values = [value for value in optional_values if value is not None]
    return Summary(
        mean=statistics.fmean(values) if values else None,
        sd=statistics.stdev(values) if len(values) > 1 else None,
        values=values,
    )

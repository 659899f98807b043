"""Format a study's report as tables, for the terminal and in Markdown."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tabulate import tabulate

from hf_mlo.experiments.report_schema import DifferenceReport, EvaluationSetReport, MetricReport, StudyReport, Summary
from hf_mlo.hub.markdown import escape_markdown
from hf_mlo.metrics.scores import LOWER_IS_BETTER, format_score

_METRIC_TITLES = {"bleu": "BLEU", "chrf": "chrF", "ter": "TER", "multi_bleu": "multi-bleu", "nist": "NIST"}


@dataclass(frozen=True)
class Table:
    """All fields are plain text, which each output format escapes."""

    title: str
    header: list[str]
    rows: list[list[str]]
    footnote: str = ""


def format_text_report(report: StudyReport) -> str:
    """Return a plain-text table of the first metric for each test set, followed by the notes."""
    tables = [_build_score_table(report, test_set, next(iter(test_set["metrics"]))) for test_set in report["test_sets"]]
    sections = [f"{table.title}\n{_render_table(table, str, 'simple')}\n{table.footnote}" for table in tables]
    return "\n\n".join([*sections, "\n".join(build_notes(report))])


def format_markdown_report(report: StudyReport, figure_paths: list[Path]) -> str:
    """Return a table for each test set and metric, a table of training costs, the notes and the figures."""
    score_tables = [
        _build_score_table(report, test_set, metric)
        for test_set in report["test_sets"]
        for metric in test_set["metrics"]
    ]
    blocks = [f"# {escape_markdown(report['study'])}"]
    for table in [*score_tables, _build_training_table(report)]:
        blocks += [
            f"## {escape_markdown(table.title)}",
            _render_table(table, escape_markdown, "github"),
            escape_markdown(table.footnote),
        ]
    blocks += ["## How to read this", "\n".join(f"- {escape_markdown(note)}" for note in build_notes(report))]
    if figure_paths:
        blocks += ["## Training curves", *(f"![{path.stem}]({path.as_posix()})" for path in figure_paths)]
    return "\n\n".join(blocks)


def build_notes(report: StudyReport) -> list[str]:
    """Return the sentences that explain the scores and intervals of `report`, and list its missing runs."""
    notes = [
        f"The set {test_set['name']} is {test_set['overlap_note']}."
        for test_set in report["test_sets"]
        if "overlap_note" in test_set
    ]
    notes.append("Scores are means over seeds, ± their standard deviation.")
    differences = next(iter(report["test_sets"][0]["metrics"].values()))["differences"]
    if any(difference["covers_seeds"] for difference in differences):
        notes.append("A difference is over the seeds that both variants have. Its interval covers seeds and sentences.")
    if not all(difference["covers_seeds"] for difference in differences):
        notes.append(
            "With one seed, the interval covers the choice of test sentences only. It excludes the variance of "
            "training, so another seed may fall well outside it."
        )
    if len(differences) > 1:
        notes.append("The intervals are not corrected for the number of comparisons.")
    missing_runs = [
        f"{variant['name']}, seed {run['seed']} ({run['state']})"
        for variant in report["variants"]
        for run in variant["runs"]
        if run["state"] != "finished"
    ]
    if missing_runs:
        notes.append(f"Excluded runs: {'; '.join(missing_runs)}.")
    return notes


def is_lower_better(metric: str, results: MetricReport) -> bool:
    return results.get("lower_is_better", metric in LOWER_IS_BETTER)


def get_metric_title(metric: str) -> str:
    return _METRIC_TITLES.get(metric, metric)


def format_metric_heading(metric: str, results: MetricReport) -> str:
    """Return a heading such as "BLEU" or "TER (lower is better)"."""
    title = get_metric_title(metric)
    return f"{title} (lower is better)" if is_lower_better(metric, results) else title


def format_sentence_count(count: int) -> str:
    return "1 sentence" if count == 1 else f"{count:,} sentences"


def format_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.2f} h"


def format_mean(summary: Summary, format_value: Callable[[float], str]) -> str:
    return "n/a" if summary["mean"] is None else format_value(summary["mean"])


def format_mean_and_sd(summary: Summary, format_value: Callable[[float], str]) -> str:
    mean = format_mean(summary, format_value)
    return mean if summary["sd"] is None else f"{mean} ± {format_value(summary['sd'])}"


def _build_score_table(report: StudyReport, test_set: EvaluationSetReport, metric: str) -> Table:
    results = test_set["metrics"][metric]
    rows = []
    for variant in report["variants"]:
        name = variant["name"]
        scores = results["scores"][name]
        score_cells = [name, str(len(scores["seeds"])), format_mean_and_sd(scores, partial(format_score, metric))]
        comparisons = [
            _format_comparison_cells(difference, metric)
            for difference in results["differences"]
            if difference["variant"] == name
        ]
        first_comparison, *other_comparisons = comparisons or [["", "", "", ""]]
        length_ratio = format_mean(test_set["length_ratio"][name], "{:.3f}".format)
        duration = format_mean(variant["training_seconds"], format_duration)
        rows.append([*score_cells, *first_comparison, length_ratio, duration])
        rows += [["", "", "", *cells, "", ""] for cells in other_comparisons]
    heading, sentences = format_metric_heading(metric, results), format_sentence_count(test_set["sentences"])
    comparison_header = ["Against", "Difference", f"{report['confidence']:.0%} interval", "Verdict"]
    return Table(
        title=f"{heading} on {test_set['name']}, {sentences}",
        header=["Variant", "Seeds", get_metric_title(metric), *comparison_header, "Length ratio", "Training"],
        rows=rows,
        footnote=f"Signature: {results['signature']}",
    )


def _format_comparison_cells(difference: DifferenceReport, metric: str) -> list[str]:
    bounds = [format_score(metric, bound, signed=True) for bound in difference["interval"] or ()]
    return [
        difference["control"],
        format_score(metric, difference["mean"], signed=True),
        " to ".join(bounds) or "unbounded",
        difference["verdict"] if difference["covers_seeds"] else f"{difference['verdict']} (one seed)",
    ]


def _build_training_table(report: StudyReport) -> Table:
    rows = [
        [
            variant["name"],
            format_mean_and_sd(variant["validation_bleu"], "{:.2f}".format),
            format_mean(variant["updates"], "{:,.0f}".format),
            format_mean_and_sd(variant["training_seconds"], format_duration),
            format_mean(variant["training_cpu_seconds"], format_duration),
            ", ".join(f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in variant["changes"].items()),
        ]
        for variant in report["variants"]
    ]
    header = ["Variant", "Validation BLEU", "Updates", "Training", "CPU time", "Differs from its control in"]
    return Table("Training", header, rows, "Times are for one run, and include its pretraining and validation.")


def _render_table(table: Table, escape: Callable[[str], str], table_format: str) -> str:
    header, *rows = ([escape(cell) for cell in row] for row in [table.header, *table.rows])
    return tabulate(rows, header, tablefmt=table_format, disable_numparse=True)

"""Format a study's scores as LaTeX tables: one table for each metric, with one column for each test set."""

import re
from functools import partial

from hf_mlo.experiments.report_schema import DifferenceReport, MetricReport, StudyReport
from hf_mlo.experiments.tables import (
    build_notes,
    format_duration,
    format_mean,
    format_metric_heading,
    format_sentence_count,
    get_metric_title,
    is_lower_better,
)
from hf_mlo.metrics.scores import format_score

_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "\n": " ",
    "±": r"$\pm$",
    # At the start of a row, these two would be parsed as options of the `\\` that ends the previous row.
    "[": "{[}",
    "*": "{*}",
}
_VERDICT_MARKERS = {"better": r"$^{\dagger}$", "worse": r"$^{\ddagger}$"}


def format_latex_report(report: StudyReport) -> str:
    tables = (_format_table(report, metric) for metric in report["test_sets"][0]["metrics"])
    return "\n\n".join(["% Needs \\usepackage{booktabs,graphicx}.", *tables])


def _format_table(report: StudyReport, metric: str) -> str:
    columns = _build_columns(report, metric)
    header, *rows = (" & ".join(cells) + r" \\" for cells in zip(*columns, strict=True))
    label = re.sub("[^a-z0-9]+", "-", f"{report['study']} {metric}".lower())
    lines = [
        r"\begin{table}",
        r"\centering",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * (len(columns) - 1)}}}",
        r"\toprule",
        header,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\caption{{{_format_caption(report, metric)}}}",
        rf"\label{{tab:{label}}}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def _build_columns(report: StudyReport, metric: str) -> list[list[str]]:
    """Return each column as its heading followed by one cell for each variant."""
    test_sets, variants = report["test_sets"], report["variants"]
    names = [variant["name"] for variant in variants]
    columns = [["System", *map(_escape_latex, names)]]
    for test_set in test_sets:
        heading = test_set["name"] if len(test_sets) > 1 else get_metric_title(metric)
        columns.append([_escape_latex(heading), *_format_score_cells(names, test_set["metrics"][metric], metric)])
    if len(test_sets) == 1 and (differences := _get_primary_differences(test_sets[0]["metrics"][metric])):
        cells = (_format_difference(differences[name], metric) if name in differences else "" for name in names)
        columns.append([_escape_latex(f"Difference ({report['confidence']:.0%} interval)"), *cells])
    columns.append(["Training", *(format_mean(variant["training_seconds"], format_duration) for variant in variants)])
    return columns


def _format_score_cells(variant_names: list[str], results: MetricReport, metric: str) -> list[str]:
    """Return each variant's mean, standard deviation and verdict marker. Means that round to the best are bold."""
    format_value = partial(format_score, metric)
    differences = _get_primary_differences(results)
    means = [summary["mean"] for summary in results["scores"].values() if summary["mean"] is not None]
    select_best = min if is_lower_better(metric, results) else max
    best_mean = format_value(select_best(means)) if means else None
    cells = []
    for name in variant_names:
        summary = results["scores"][name]
        mean = format_mean(summary, format_value)
        cell = rf"\textbf{{{mean}}}" if mean == best_mean else mean
        if summary["sd"] is not None:
            cell += _escape_latex(f" ± {format_value(summary['sd'])}")
        if name in differences:
            cell += _VERDICT_MARKERS.get(differences[name]["verdict"], "")
        cells.append(cell)
    return cells


def _get_primary_differences(results: MetricReport) -> dict[str, DifferenceReport]:
    """Return the first difference of each variant, by name. It is against the variant's control, if it has one."""
    differences: dict[str, DifferenceReport] = {}
    for difference in results["differences"]:
        differences.setdefault(difference["variant"], difference)
    return differences


def _format_difference(difference: DifferenceReport, metric: str) -> str:
    values = [difference["mean"], *(difference["interval"] or ())]
    mean, *bounds = (f"${format_score(metric, value, signed=True)}$" for value in values)
    return f"{mean} ({' to '.join(bounds) or 'unbounded'})"


def _format_caption(report: StudyReport, metric: str) -> str:
    test_sets = report["test_sets"]
    results = test_sets[0]["metrics"][metric]
    sets = ", ".join(f"{test_set['name']} ({format_sentence_count(test_set['sentences'])})" for test_set in test_sets)
    seed_counts = sorted({len(summary["seeds"]) for summary in results["scores"].values()})
    seeds = "1 seed" if seed_counts == [1] else f"{' or '.join(map(str, seed_counts))} seeds"
    heading = format_metric_heading(metric, results)
    sentences = [_escape_latex(f"{heading} on {sets}, with {seeds}. The best is in bold.")]
    if differences := _get_primary_differences(results):
        sentences.append(_escape_latex(_describe_comparisons(differences)))
        criterion = _escape_latex(f"the {report['confidence']:.0%} interval of the difference excludes 0.")
        sentences.append(f"{_VERDICT_MARKERS['better']}Better, {_VERDICT_MARKERS['worse']}worse: {criterion}")
    sentences += map(_escape_latex, build_notes(report))
    for signature in dict.fromkeys(test_set["metrics"][metric]["signature"] for test_set in test_sets):
        breakable_signature = _escape_latex(signature).replace(r"\textbar{}", r"\textbar\allowbreak{}")
        sentences.append(rf"Signature: \texttt{{{breakable_signature}}}.")
    return " ".join(sentences)


def _describe_comparisons(differences: dict[str, DifferenceReport]) -> str:
    control_names = {difference["control"] for difference in differences.values()}
    if len(control_names) == 1:
        return f"Each is compared with {control_names.pop()}."
    pairs = "; ".join(f"{name} with {difference['control']}" for name, difference in differences.items())
    return f"We compare {pairs}."


def _escape_latex(text: str) -> str:
    # An empty group prevents two hyphens from forming a dash ligature.
    return re.sub(r"-(?=-)", "-{}", "".join(_ESCAPES.get(character, character) for character in text))

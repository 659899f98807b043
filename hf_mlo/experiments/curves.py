"""Training curves of any set of runs, from the logs in their `trainer_state.json`."""

import logging
import math
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

from hf_mlo.errors import UsageError
from hf_mlo.experiments.figures import create_figure, select_fonts
from hf_mlo.experiments.history import LogHistory, read_history
from hf_mlo.experiments.report_schema import REPORT_FILE, StudyReport, read_report
from hf_mlo.losses.names import is_term_name
from hf_mlo.pipeline.run_state.cumulative_metrics import TRAIN_SECONDS_KEY

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

logger = logging.getLogger(__name__)

type RunGroups = dict[str, list[Path]]
"""Run directories, by curve label. Each curve is the mean of its runs."""

# The panels of each figure: a log key, and its axis label.
FIGURES = {
    "loss_terms": {
        "cross_entropy": "Cross-entropy",
        "word_loss": "MLO word term",
        "sentence_loss": "MLO sentence term",
        "concept_loss": "Concept distance",
    },
    "validation_bleu": {"eval_bleu": "Validation BLEU"},
    "token_accuracy": {"token_accuracy": "Training token accuracy"},
    "teacher_forcing": {"teacher_forcing_probability": "Teacher-forcing probability"},
}
_MARKERS = "os^vDPX"
_MAX_MARKERS_PER_CURVE = 40


class Curve(NamedTuple):
    """The mean, minimum and maximum over several runs at each `x`."""

    x: list[float]
    mean: list[float]
    low: list[float]
    high: list[float]


def find_runs(specs: list[str]) -> RunGroups:
    """Group runs by label. Each spec is a study directory, a run directory, or `LABEL=DIRECTORY`."""
    groups: RunGroups = defaultdict(list)
    for spec in specs:
        label, _, location = ("", "", spec) if Path(spec).exists() else spec.rpartition("=")
        directory = Path(location)
        if not (directory / REPORT_FILE).is_file():
            groups[label or location].append(directory)
            continue
        prefix = f"{label or location}: " if label or len(specs) > 1 else ""
        for variant_name, run_directories in group_study_runs(read_report(directory), directory).items():
            groups[prefix + variant_name] += run_directories
    return dict(groups)


def group_study_runs(report: StudyReport, study_directory: Path) -> RunGroups:
    """Return the finished runs of each variant that has any."""
    groups = {
        variant["name"]: [study_directory / run["folder"] for run in variant["runs"] if run["state"] == "finished"]
        for variant in report["variants"]
    }
    return {name: run_directories for name, run_directories in groups.items() if run_directories}


def compute_curve(histories: list[LogHistory], log_key: str, x_axis: str = "epoch") -> Curve:
    """Aggregate `log_key` at each value of `x_axis`, over the runs that logged it there."""
    values_by_x = defaultdict(list)
    for history in histories:
        run_values: dict[float, float] = {}
        for log_entry in history:
            if log_key in log_entry and x_axis in log_entry:
                # Keep the first value: the final evaluation is logged at the last step, but scores the best model.
                run_values.setdefault(round(log_entry[x_axis], 6), log_entry[log_key])
        for x, value in run_values.items():
            values_by_x[x].append(value)
    x_values = sorted(values_by_x)
    columns = [values_by_x[x] for x in x_values]
    return Curve(x_values, mean=list(map(fmean, columns)), low=list(map(min, columns)), high=list(map(max, columns)))


def compute_bleu_time_curve(histories: list[LogHistory]) -> Curve:
    """Return validation BLEU against the mean number of minutes that the runs took to reach each validation.

    Runs of format version 1 logged no times, and are ignored.
    """
    timed_histories = [
        [log_entry for log_entry in history if TRAIN_SECONDS_KEY in log_entry and "eval_bleu" in log_entry]
        for history in histories
    ]
    minutes = [seconds / 60 for seconds in compute_curve(timed_histories, TRAIN_SECONDS_KEY, "step").mean]
    return compute_curve(timed_histories, "eval_bleu", "step")._replace(x=minutes)


def plot_curves(
    groups: RunGroups,
    output_directory: Path,
    x_axis: str = "epoch",
    file_format: str = "png",
    font_file: str | None = None,
) -> list[Path]:
    """Draw each figure for which some run has data, and return the paths of the files."""
    histories = {label: list(map(read_history, run_directories)) for label, run_directories in groups.items()}
    fonts, missing_glyph_message = select_fonts(groups, font_file)
    if missing_glyph_message:
        logger.warning(missing_glyph_message)
    paths = []
    for name, titles in (FIGURES | {"loss_terms": _get_loss_term_titles(histories)}).items():
        panels = {title: curves for key, title in titles.items() if (curves := _compute_panel(histories, key, x_axis))}
        if panels:
            paths.append(output_directory / f"{name}.{file_format}")
            _draw_figure(paths[-1], panels, list(groups), x_axis, fonts)
    if curves := {label: curve for label, runs in histories.items() if (curve := compute_bleu_time_curve(runs)).x}:
        paths.append(output_directory / f"bleu_by_time.{file_format}")
        _draw_figure(paths[-1], {"Validation BLEU": curves}, list(groups), "training time (minutes)", fonts)
    if not paths:
        raise UsageError("These runs have logged nothing to plot. Train with --logging_strategy epoch.")
    return paths


def _get_loss_term_titles(histories: dict[str, list[LogHistory]]) -> dict[str, str]:
    """Return the titles of the built-in terms, followed by each logged user term, whose title is its name."""
    titles = dict(FIGURES["loss_terms"])
    log_entries = (log_entry for runs in histories.values() for history in runs for log_entry in history)
    for log_entry in log_entries:
        if "loss" in log_entry:
            for key in filter(is_term_name, log_entry):
                titles.setdefault(key, key)
    return titles


def _compute_panel(histories: dict[str, list[LogHistory]], log_key: str, x_axis: str) -> dict[str, Curve]:
    """Return the non-empty curves of `log_key`, by label."""
    curves = {label: curve for label, runs in histories.items() if (curve := compute_curve(runs, log_key, x_axis)).x}
    if log_key == "teacher_forcing_probability":
        # A run without sampling logs a constant 1 during pretraining, if it shares that stage with a run that samples.
        return {label: curve for label, curve in curves.items() if min(curve.low) < 1}
    return curves


def _draw_figure(
    path: Path, panels: dict[str, dict[str, Curve]], labels: list[str], x_axis: str, fonts: list[str]
) -> None:
    """Save a figure with one panel for each title in `panels`. A label's index in `labels` determines its style."""
    column_count = min(2, len(panels))
    row_count = math.ceil(len(panels) / column_count)
    legend_column_count = max(1, min(len(labels), 50 * column_count // (8 + max(map(len, labels)))))
    legend_height = 0.25 * math.ceil(len(labels) / legend_column_count)
    with create_figure(path, (1 + 4.6 * column_count, 3.4 * row_count + legend_height), fonts) as figure:
        lines: dict[str, Line2D] = {}
        axes = None
        for index, (title, curves) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(
                row_count, column_count, index, sharex=axes, xlabel=x_axis.capitalize(), ylabel=title
            )
            axes.grid(alpha=0.3)
            axes.locator_params(axis="x", integer=True)
            for label, curve in curves.items():
                lines[label] = _draw_curve(axes, curve, labels.index(label))
        drawn_labels = [label for label in labels if label in lines]
        handles = [lines[label] for label in drawn_labels]
        legend = figure.legend(handles, ["-"] * len(handles), loc="outside lower center", ncols=legend_column_count)
        # Set the labels afterwards, because Matplotlib may hide a legend label that starts with an underscore.
        for text, label in zip(legend.get_texts(), drawn_labels, strict=True):
            text.set_text(label)


def _draw_curve(axes: "Axes", curve: Curve, style_index: int) -> "Line2D":
    color = f"C{style_index % 10}"
    axes.fill_between(curve.x, curve.low, curve.high, color=color, alpha=0.15, linewidth=0)
    (line,) = axes.plot(
        curve.x,
        curve.mean,
        color=color,
        marker=_MARKERS[style_index % len(_MARKERS)],
        markevery=1 + len(curve.x) // _MAX_MARKERS_PER_CURVE,
        markersize=5,
        fillstyle="none",  # Hollow markers keep overlapping curves visible.
    )
    return line

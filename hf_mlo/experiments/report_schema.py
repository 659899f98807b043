"""The structure of a study's `report.json`. The field names are its keys, and must not change."""

from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

from hf_mlo.experiments.records import read_record

REPORT_FILE = "report.json"


class Summary(TypedDict):
    """A quantity over the finished runs of a variant. `mean` is None without runs, and `sd` with fewer than two."""

    mean: float | None
    sd: float | None
    values: list[float]


class ScoreSummary(Summary):
    seeds: list[int]


class RunReport(TypedDict):
    """`folder` is relative to the study's output directory. Only a finished run has the optional fields."""

    seed: int
    folder: str
    state: str
    validation_bleu: NotRequired[float | None]
    updates: NotRequired[int | None]
    training_seconds: NotRequired[float]
    training_cpu_seconds: NotRequired[float]


class VariantReport(TypedDict):
    """`changes` has the flags in which the variant differs from the first of `compared_with`."""

    name: str
    compared_with: list[str]
    changes: dict[str, Any]
    validation_bleu: Summary
    updates: Summary
    training_seconds: Summary
    training_cpu_seconds: Summary
    runs: list[RunReport]


class DifferenceReport(TypedDict):
    """The score of `variant` minus that of `control`, over their common `seeds`. `interval` is None if unbounded."""

    variant: str
    control: str
    seeds: list[int]
    mean: float
    interval: list[float] | None
    covers_seeds: bool
    verdict: str


class MetricReport(TypedDict):
    """`scores` is keyed by variant name. Reports written by earlier releases lack `lower_is_better`."""

    signature: str
    lower_is_better: NotRequired[bool]
    scores: dict[str, ScoreSummary]
    differences: list[DifferenceReport]


class EvaluationSetReport(TypedDict):
    """`sentences` is the sentence count. `length_ratio` is hypothesis length over reference length, by variant name.

    Only a set that is not held out has `overlap_note`.
    """

    name: str
    sentences: int
    metrics: dict[str, MetricReport]
    length_ratio: NotRequired[dict[str, Summary]]
    overlap_note: NotRequired[str]


class StudyReport(TypedDict):
    study: str
    confidence: float
    variants: list[VariantReport]
    test_sets: list[EvaluationSetReport]


def read_report(study_directory: Path) -> StudyReport:
    hint = "Run the study with --report_only to write it again."
    return cast(StudyReport, read_record(study_directory / REPORT_FILE, hint))

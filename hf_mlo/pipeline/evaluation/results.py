"""Writes the metrics and translations of a run, under the file names of Transformers' script."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hf_mlo.metrics.input_checks import warn_if_scores_mislead
from hf_mlo.pipeline.evaluation.evaluation_set import EvaluationSet
from hf_mlo.utils.backups import backup_file
from hf_mlo.utils.filenames import PREDICTIONS_FILE, format_test_set_filename
from hf_mlo.utils.text_io import open_text_atomically


def write_results(directory: Path, split: str, metrics: dict[str, Any]) -> None:
    """Write `SPLIT_results.json`, and replace the entries of `split` in `all_results.json`."""
    previous_metrics, previous_all = read_results(directory, split), read_results(directory, "all")
    # If `all_results.json` is corrupt, only its training metrics cannot be computed again.
    known_metrics = previous_all or read_results(directory, "train")
    other_metrics = {name: value for name, value in known_metrics.items() if not name.startswith(f"{split}_")}
    has_changed = _remove_timings(previous_metrics) != _remove_timings(metrics)
    _write_json(directory / f"{split}_results.json", metrics, needs_backup=has_changed or not previous_metrics)
    _write_json(directory / "all_results.json", other_metrics | metrics, needs_backup=not previous_all)


def read_results(directory: Path, split: str) -> dict[str, Any]:
    """Return the contents of `SPLIT_results.json`, or an empty dict if it is missing or corrupt."""
    try:
        return dict(json.loads((directory / f"{split}_results.json").read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError):
        return {}


def describe_overlap(evaluation_set: EvaluationSet) -> dict[str, Any]:
    """Return the entries of the results files that label the scores of a set as not held out, if they are not."""
    prefix, overlap = evaluation_set.metric_prefix, evaluation_set.text_set.overlap
    return {f"{prefix}_not_held_out_count": overlap.pair_count, f"{prefix}_note": overlap.note} if overlap else {}


def write_set_outputs(directory: Path, evaluation_set: EvaluationSet, has_baseline: bool) -> None:
    """Write the translations of a test set, and the texts of a set that is held out or has baseline translations."""
    translations = evaluation_set.translations
    if translations:
        warn_if_scores_mislead(evaluation_set.title, translations, evaluation_set.references, evaluation_set.signatures)
    if translations and evaluation_set.is_test:
        # Transformers' script writes no final newline, but an empty last line does not exist without one.
        ending = "" if translations[-1] else "\n"
        path = directory / format_test_set_filename(PREDICTIONS_FILE, evaluation_set.name)
        _write_text(path, "\n".join(translations) + ending)
    if evaluation_set.text_set.held_out or has_baseline:
        columns = (evaluation_set.sources, *zip(*evaluation_set.references, strict=True))
        for filename, texts in zip(list_text_filenames(evaluation_set), columns, strict=True):
            write_lines(directory / filename, [re.sub("[\r\n]", " ", text) for text in texts])


def list_text_filenames(evaluation_set: EvaluationSet) -> list[str]:
    """Return the file names for the sources and for each reference. Their lines align with the translations."""
    reference_count = len(evaluation_set.text_set.texts[0]["references"])
    columns = ["source", "reference", *(f"reference{number}" for number in range(2, reference_count + 1))]
    return [f"{evaluation_set.metric_prefix}.{column}.txt" for column in columns]


def write_lines(path: Path, lines: Sequence[str]) -> None:
    """Write `lines` atomically. An existing file with other contents is backed up."""
    _write_text(path, "".join(f"{line}\n" for line in lines))


def _write_text(path: Path, text: str) -> None:
    if path.is_file() and path.read_bytes() != text.encode():
        backup_file(path)
    with open_text_atomically(path) as file:
        file.write(text)


def _write_json(path: Path, metrics: dict[str, Any], needs_backup: bool) -> None:
    if needs_backup and path.is_file():
        backup_file(path)
    with open_text_atomically(path) as file:
        json.dump(metrics, file, indent=4, sort_keys=True)


def _remove_timings(metrics: dict[str, Any]) -> dict[str, Any]:
    suffixes = ("runtime", "_per_second", "_time", "epoch")
    return {name: value for name, value in metrics.items() if not name.endswith(suffixes)}

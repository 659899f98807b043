"""Formats the summary that the train command prints at the end."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate

from hf_mlo.hub.model_card import ScoreDelta
from hf_mlo.metrics.scores import format_score
from hf_mlo.pipeline.evaluation.evaluation_set import METRIC_TITLES, EvaluationSet
from hf_mlo.pipeline.evaluation.results import list_text_filenames
from hf_mlo.utils.filenames import BASELINE_PREDICTIONS_FILE, PREDICTIONS_FILE, format_test_set_filename

_SAMPLE_COUNT = 3


def format_summary(
    sets: Sequence[EvaluationSet], metrics: Mapping[str, Any], comparison_lines: Sequence[str], translate_command: str
) -> str:
    """Return a few translations, the scores of each set, `comparison_lines`, and a command to try."""
    sample_set = next((evaluation_set for evaluation_set in reversed(sets) if evaluation_set.translations), None)
    lines = _format_samples(sample_set) if sample_set else []
    for evaluation_set in sets:
        lines += _format_scores(evaluation_set, metrics)
    command = _add_sample_to_command(translate_command, sample_set) if sample_set else translate_command
    return "\n".join([*lines, *comparison_lines, "", "Next, translate with it:", f"  {command}"])


def format_comparison(deltas: Sequence[ScoreDelta], directory: Path, test_set: EvaluationSet) -> list[str]:
    """Return the table of `deltas`, and the command that shows which sentences of `test_set` have changed."""
    rows = [
        [
            f"{delta.title} (not held out)" if delta.overlap_note else delta.title,
            METRIC_TITLES.get(delta.metric, delta.metric),
            *delta.formatted_values,
            delta.verdict,
        ]
        for delta in deltas
    ]
    headers, alignment = ["", "", "before", "after", "change", "p", ""], ["left"] * 2 + ["right"] * 4
    table = tabulate(rows, headers, tablefmt="plain", disable_numparse=True, colalign=alignment)
    return [
        "",
        "Before and after training (p covers the choice of test sentences, and not the seed):",
        *(f"  {line}" for line in table.splitlines()),
        "",
        "To see the sentences that changed most:",
        f"  {_format_compare_command(directory, test_set)}",
    ]


def _format_samples(evaluation_set: EvaluationSet) -> list[str]:
    lines = []
    for index, translation in enumerate(evaluation_set.translations[:_SAMPLE_COUNT]):
        pair = evaluation_set.text_set.texts[index]
        lines += [
            "",
            f"  source       {pair['source']}",
            f"  translation  {translation}",
            f"  reference    {pair['target']}",
        ]
    return lines


def _format_scores(evaluation_set: EvaluationSet, metrics: Mapping[str, Any]) -> list[str]:
    prefix, sentence_count = evaluation_set.metric_prefix, len(evaluation_set.text_set.texts)
    noun = "sentence" if sentence_count == 1 else "sentences"
    lines = ["", f"{evaluation_set.title}, {sentence_count:,} {noun}: loss {metrics[f'{prefix}_loss']:.4f}"]
    if note := evaluation_set.text_set.overlap_note:
        lines.append(f"  These scores are {note}.")
    for name, signature in evaluation_set.signatures.items():
        score = format_score(name, metrics[f"{prefix}_{name}"])
        lines.append(f"  {METRIC_TITLES.get(name, name)} {score}  {signature}")
    return lines


def _add_sample_to_command(command: str, evaluation_set: EvaluationSet) -> str:
    if evaluation_set.has_own_direction:
        for flag in ("source_lang", "target_lang", "source_prefix"):
            command += f" --{flag} {shlex.quote(getattr(evaluation_set.tokenizers, flag))}"
    source = evaluation_set.text_set.texts[0]["source"]
    return f"echo {shlex.quote(source)} | {command}" if source else command


def _format_compare_command(directory: Path, test_set: EvaluationSet) -> str:
    source_path, *reference_paths = (directory / filename for filename in list_text_filenames(test_set))
    options = test_set.score_options
    arguments = [
        *("--baseline", directory / format_test_set_filename(BASELINE_PREDICTIONS_FILE, test_set.name)),
        *("--systems", directory / format_test_set_filename(PREDICTIONS_FILE, test_set.name)),
        *("--references", *reference_paths),
        *("--source", source_path),
        *("--target_lang", options.target_lang),
    ]
    if options.lowercase:
        arguments.append("--lowercase")
    if options.tokenize:
        arguments += ["--tokenize", options.tokenize]
    return f"hf-mlo compare {shlex.join(map(str, arguments))}"

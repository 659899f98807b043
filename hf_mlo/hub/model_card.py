"""A model card: its metadata for the Hub, and its text, rendered from model_cards/template.md."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import jinja2
import yaml
from transformers import GenerationConfig

from hf_mlo import __version__
from hf_mlo.hub.card_usage import UsageSnippet
from hf_mlo.hub.files import CARD_FILE
from hf_mlo.hub.markdown import escape_markdown, format_code_span
from hf_mlo.metrics.scores import format_score
from hf_mlo.text.languages import get_primary_language
from hf_mlo.utils.backups import backup_file
from hf_mlo.utils.package_data import get_bundled_directory
from hf_mlo.utils.text_io import open_text_atomically

_NON_SCORE_SUFFIXES = ("runtime", "_per_second", "_time", "samples", "tokens_seen")


@dataclass(frozen=True)
class DatasetScores:
    """The scores on one validation or test set.

    Attributes:
        dataset: Its Hub id, if it has one.
        overlap_note: Why the scores are not held out, or "".
    """

    title: str
    values: dict[str, float]
    signatures: dict[str, str]
    size: int | None = None
    dataset: str | None = None
    overlap_note: str = ""

    @classmethod
    def from_metrics(cls, title: str, metrics: Mapping[str, Any], prefix: str, **fields: Any) -> Self:
        """Read the keys `PREFIX_NAME` and `PREFIX_NAME_signature` of `metrics`."""
        prefixed_metrics = {
            key.removeprefix(f"{prefix}_"): value for key, value in metrics.items() if key.startswith(f"{prefix}_")
        }
        values = {
            name: round(float(value), 4)
            for name, value in prefixed_metrics.items()
            if isinstance(value, int | float) and math.isfinite(value) and not name.endswith(_NON_SCORE_SUFFIXES)
        }
        signatures = {
            name: str(prefixed_metrics[f"{name}_signature"])
            for name in values
            if f"{name}_signature" in prefixed_metrics
        }
        return cls(title, values, signatures, **fields)


@dataclass(frozen=True)
class ScoreDelta:
    """One metric on one test set, for the starting model and for the trained one. `overlap_note` is as above."""

    title: str
    metric: str
    before: float
    after: float
    p_value: float
    verdict: str
    overlap_note: str = ""

    @property
    def formatted_values(self) -> list[str]:
        """The scores before and after, their difference, and the p-value."""
        scores = [format_score(self.metric, score) for score in (self.before, self.after)]
        return [*scores, format_score(self.metric, self.after - self.before, signed=True), f"{self.p_value:.4f}"]


@dataclass(frozen=True)
class TrainingCorpus:
    """One of several training corpora. `epoch_fraction` is its fraction of the pairs in an epoch."""

    source_lang: str
    target_lang: str
    prefix: str
    pairs: int
    weight: float
    epoch_fraction: float


@dataclass(frozen=True)
class ModelCard:
    """The contents of a card. It has no local path and no corpus sentence, and the template escapes all markup.

    Attributes:
        base_model, datasets: Hub ids.
        data: A description of the training data.
        objectives, settings: Empty if the model was not trained by this run.
        generation, saved_generation: The config that produced the scores, and the saved one if it may differ.
        in_progress_step: The current step, if training has not finished.
        training_notes: Sentences that say which part of the training brought no improvement.
    """

    name: str
    architecture: str
    parameter_count: int
    usage: UsageSnippet
    base_model: str | None = None
    is_pretrained: bool = False
    languages: Sequence[str] = ()
    license: str | None = None
    tags: Sequence[str] = ()
    datasets: Sequence[str] = ()
    data: str | None = None
    training_pairs: int | None = None
    corpora: Sequence[TrainingCorpus] = ()
    objectives: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    scores: Sequence[DatasetScores] = ()
    score_deltas: Sequence[ScoreDelta] = ()
    generation: GenerationConfig | None = None
    saved_generation: GenerationConfig | None = None
    in_progress_step: int | None = None
    training_notes: Sequence[str] = ()

    def render(self) -> str:
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(get_bundled_directory("model_cards")),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            keep_trailing_newline=True,
        )
        environment.filters["python"] = lambda value: json.dumps(value, ensure_ascii=False)
        environment.filters.update(prose=escape_markdown, code=format_code_span)
        libraries = ["transformers", "torch"]
        if self.usage.is_adapter:
            libraries.append("peft")
        return environment.get_template("template.md").render(
            **vars(self),
            metadata=yaml.safe_dump(self._build_metadata(), sort_keys=False, allow_unicode=True),
            versions={"hf-mlo": __version__} | {name: version(name) for name in libraries},
        )

    def _build_metadata(self) -> dict[str, Any]:
        # The Hub rejects a card whose `language` contains anything but ISO 639 codes.
        languages = [
            *self.languages,
            *(code for corpus in self.corpora for code in (corpus.source_lang, corpus.target_lang)),
        ]
        codes = [code for code in languages if re.fullmatch("[a-z]{2,3}", get_primary_language(code))]
        results = [_build_model_index_result(scores) for scores in self.scores if scores.values]
        metadata = {
            "library_name": "peft" if self.usage.is_adapter else "transformers",
            "pipeline_tag": "translation",
            "language": list(dict.fromkeys(map(get_primary_language, codes))),
            "language_bcp47": list(dict.fromkeys(filter(None, map(_format_bcp47_tag, codes)))),
            "license": self.license,
            "base_model": self.base_model,
            "datasets": list(self.datasets),
            "tags": list(dict.fromkeys(["translation", "hf-mlo", "generated_from_trainer", *self.tags])),
            "model-index": results and [{"name": self.name, "results": results}],
        }
        return {key: value for key, value in metadata.items() if value}


def write_card_file(directory: Path, text: str, replaceable_text: str | None = None) -> None:
    """Write the card. An existing one that is neither `text` nor `replaceable_text` may be the user's: back it up."""
    path = directory / CARD_FILE
    if path.is_file() and path.read_text(encoding="utf-8", errors="replace") not in (text, replaceable_text):
        backup_file(path)
    with open_text_atomically(path) as file:
        file.write(text)


def _format_bcp47_tag(code: str) -> str | None:
    """Return `pt-BR` for `pt_BR`, `zh-Hans` for `zho_Hans`, and None without a subtag. mBART's `XX` is not a region."""
    match = re.fullmatch(r"[A-Za-z]+[-_]([A-Za-z]{2}|[A-Za-z]{4}|\d{3})", code)
    if match is None or match[1] == "XX":
        return None
    subtag = match[1].title() if len(match[1]) == 4 else match[1].upper()
    return f"{get_primary_language(code)}-{subtag}"


def _build_model_index_result(scores: DatasetScores) -> dict[str, Any]:
    metrics: list[dict[str, Any]] = [{"type": name, "value": value} for name, value in scores.values.items()]
    for metric in metrics:
        if signature := scores.signatures.get(metric["type"]):
            metric["args"] = {"signature": signature}
    name = f"{scores.title} ({scores.overlap_note})" if scores.overlap_note else scores.title
    dataset = {"type": scores.dataset or "custom", "name": name}
    return {"task": {"type": "translation", "name": "Translation"}, "dataset": dataset, "metrics": metrics}

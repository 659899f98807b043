"""Statistics on the entries of a corpus, and the report that shows them to the user."""

import logging
import os
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Self

from hf_mlo.data.corpus import Corpus
from hf_mlo.data.language_check import ERROR_PREFIX
from hf_mlo.data.readers.base import WARNING_PREFIX, Pair

logger = logging.getLogger(__name__)

_MAX_LOCATIONS = 10
_MAX_FILE_NAMES = 5
_MAX_EXAMPLE_LENGTH = 70
# The keys are part of the cache's format.
_JSON_KEY_BY_FIELD = {
    "retained_count": "kept",
    "reference_count": "references",
    "has_uneven_references": "uneven_references",
    "first_pair": "first",
    "outcome_counts": "counts",
    "outcome_locations": "places",
    "dropped_count": "dropped",
    "notes": "notes",
}


@dataclass
class CorpusStatistics:
    """What happened to the entries of a corpus. It contains no path, so that it can be cached by content."""

    retained_count: int = 0
    reference_count: int = 1
    """The maximum over all retained pairs."""
    has_uneven_references: bool = False
    first_pair: list[str] = field(default_factory=list)
    outcome_counts: dict[str, int] = field(default_factory=dict)
    """The number of entries with each outcome, other than being retained without a remark."""
    outcome_locations: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    """`(shard index, line)` of the first `_MAX_LOCATIONS` entries with each outcome."""
    dropped_count: int = 0
    notes: list[tuple[int, str]] = field(default_factory=list)
    """As in `Corpus.notes`."""
    text_hashes: array[int] = field(default_factory=lambda: array("Q"))
    """The hashes of each retained source and target in turn, if they were checked for overlap. Not in `to_dict`."""

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        return cls(**{name: values[key] for name, key in _JSON_KEY_BY_FIELD.items()})

    def to_dict(self) -> dict[str, Any]:
        return {key: getattr(self, name) for name, key in _JSON_KEY_BY_FIELD.items()}

    def record_retained(self, pair: Pair) -> None:
        if not self.retained_count:
            self.first_pair = [pair.source[:_MAX_EXAMPLE_LENGTH], pair.targets[0][:_MAX_EXAMPLE_LENGTH]]
            self.reference_count = len(pair.targets)
        elif len(pair.targets) != self.reference_count:
            self.reference_count = max(self.reference_count, len(pair.targets))
            self.has_uneven_references = True
        self.retained_count += 1

    def record_dropped(self, reason: str, shard_index: int, pair: Pair) -> None:
        self.dropped_count += 1
        self.record_outcome(f"dropped, {reason}", shard_index, pair)

    def record_outcome(self, outcome: str, shard_index: int, pair: Pair) -> None:
        self.outcome_counts[outcome] = self.outcome_counts.get(outcome, 0) + 1
        if self.outcome_counts[outcome] <= _MAX_LOCATIONS:
            self.outcome_locations.setdefault(outcome, []).append((shard_index, pair.line))


def format_report(title: str, corpus: Corpus, statistics: CorpusStatistics) -> str:
    """Return a multi-line report of what was read and dropped. `log_corpus_warnings` reports the warnings."""
    origin = corpus.shards[0].name if len(corpus.shards) == 1 else f"{corpus.name} ({len(corpus.shards)} parts)"
    lines = [f"{title}: {_format_counts(statistics)}", f"from {origin}"]
    shard_names = _get_relative_names(corpus)
    if len(shard_names) > 1:
        lines.append(f"read: {_format_names(shard_names)}")
    if corpus.skipped_files:
        lines.append(f"other files, not read: {_format_names([path.name for path in corpus.skipped_files])}")
    for note, names in _group_notes(shard_names, statistics).items():
        if not note.startswith(WARNING_PREFIX):
            lines.append(note if len(names) == len(corpus.shards) else f"{_format_names(names)}: {note}")
    for outcome, count in statistics.outcome_counts.items():
        locations = _format_locations(shard_names, statistics.outcome_locations[outcome])
        suffix = f" and {count - _MAX_LOCATIONS:,} more" if count > _MAX_LOCATIONS else ""
        lines.append(f"{count:,} {outcome}: {locations}{suffix}")
    if statistics.first_pair:
        source, target = statistics.first_pair
        lines.append(f"first pair: {source!r} -> {target!r}")
    return "\n  ".join(lines)


def log_corpus_warnings(corpus: Corpus, statistics: CorpusStatistics) -> None:
    """Log the readers' warnings. They are stored among the notes, so that a cached corpus produces them too."""
    for note, names in _group_notes([shard.name for shard in corpus.shards], statistics).items():
        if note.startswith(WARNING_PREFIX):
            logger.warning("%s: %s", _format_names(names), note.removeprefix(ERROR_PREFIX).removeprefix(WARNING_PREFIX))


def _format_counts(statistics: CorpusStatistics) -> str:
    retained_count, dropped_count = statistics.retained_count, statistics.dropped_count
    text = f"{retained_count:,} {'pair' if retained_count == 1 else 'pairs'}"
    if statistics.reference_count > 1:
        qualifier = "up to " if statistics.has_uneven_references else ""
        text += f" with {qualifier}{statistics.reference_count} references"
    if dropped_count:
        text += f", {dropped_count:,} dropped of {retained_count + dropped_count:,} read"
    return text


def _group_notes(shard_names: Sequence[str], statistics: CorpusStatistics) -> dict[str, list[str]]:
    """Map each note to the names of the shards that it applies to."""
    names_by_note: dict[str, list[str]] = {}
    for shard_index, note in statistics.notes:
        names_by_note.setdefault(note, []).append(shard_names[shard_index])
    return names_by_note


def _get_relative_names(corpus: Corpus) -> list[str]:
    """Return the path of each shard's first file, relative to the directory that contains all of them."""
    if not all(shard.files for shard in corpus.shards):
        return [shard.name for shard in corpus.shards]
    paths = [shard.files[0].absolute() for shard in corpus.shards]
    common_directory = os.path.commonpath([path.parent for path in paths])
    return [str(path.relative_to(common_directory)) for path in paths]


def _format_names(names: Sequence[str]) -> str:
    suffix = f" and {len(names) - _MAX_FILE_NAMES:,} more" if len(names) > _MAX_FILE_NAMES else ""
    return ", ".join(names[:_MAX_FILE_NAMES]) + suffix


def _format_locations(shard_names: Sequence[str], locations: Iterable[tuple[int, int]]) -> str:
    descriptions = []
    for shard_index, group in groupby(locations, key=lambda location: location[0]):
        lines = [str(line) for _, line in group]
        prefix = f"{shard_names[shard_index]} " if len(shard_names) > 1 else ""
        descriptions.append(f"{prefix}{'line' if len(lines) == 1 else 'lines'} {', '.join(lines)}")
    return "; ".join(descriptions)

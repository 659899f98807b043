"""The training, validation and test sets of a run, after they have been read."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from datasets import Dataset, concatenate_datasets

from hf_mlo.data.cache import compute_hash
from hf_mlo.data.corpus_spec import CorpusSpec
from hf_mlo.data.overlap import Overlap
from hf_mlo.data.training_record import TrainingRecord

SPLIT_TITLES = {"train": "training", "validation": "validation", "test": "test"}


@dataclass(frozen=True)
class TextSet:
    """One training corpus, validation set or test set.

    Attributes:
        name: "" for a split's only set, unless the user named it.
        spec: For a held-out set, that of the training corpus.
        texts: Memory-mapped, with the columns `source` and `target`. Validation and test sets also have `references`.
        digest: A hash of `texts`.
        overlap: Set if the scores of a validation or test set are not held out.
    """

    split: str
    name: str
    spec: CorpusSpec
    held_out: bool
    languages: tuple[str, str]
    texts: Dataset
    digest: str
    overlap: Overlap | None = None

    @property
    def overlap_note(self) -> str:
        """The label of this set's scores, or "" if they are held out."""
        return self.overlap.note if self.overlap else ""

    @property
    def title(self) -> str:
        direction = "({} to {})".format(*self.languages) if self.spec.source_lang or self.spec.target_lang else ""
        return " ".join(filter(None, (SPLIT_TITLES[self.split].capitalize(), self.name, direction)))


@dataclass(frozen=True)
class Splits:
    sets: Sequence[TextSet] = ()
    report: str = ""
    """A human-readable account of what was read, what was dropped and why."""
    training_record: TrainingRecord = field(default_factory=TrainingRecord)

    def get_sets(self, split: str) -> list[TextSet]:
        return [text_set for text_set in self.sets if text_set.split == split]

    @cached_property
    def train(self) -> Dataset | None:
        """The text that a vocabulary must cover: all training corpora, and the source prefixes of all sets."""
        texts = [text_set.texts for text_set in self.get_sets("train")]
        prefixes = sorted({text_set.spec.source_prefix for text_set in self.sets if text_set.spec.source_prefix})
        if texts and prefixes:
            texts.append(Dataset.from_dict({"source": prefixes, "target": [""] * len(prefixes)}, texts[0].features))
            texts[-1]._fingerprint = compute_hash(prefixes)
        return concatenate_sets(texts)

    @property
    def validation(self) -> Dataset | None:
        return concatenate_sets([text_set.texts for text_set in self.get_sets("validation")])

    @property
    def tests(self) -> dict[str, Dataset]:
        return {text_set.name: text_set.texts for text_set in self.get_sets("test")}

    @property
    def train_digest(self) -> str:
        return self._compute_digest("train")

    @property
    def validation_digest(self) -> str:
        return self._compute_digest("validation")

    def _compute_digest(self, split: str) -> str:
        """Return a hash of the split's texts, weights and directions, independent of their files. Runs store it."""
        sets = self.get_sets(split)
        if not sets:
            return ""
        if len(sets) == 1 and sets[0].spec.weight == 1 and not sets[0].spec.direction:
            return sets[0].digest
        keys = [(text_set.digest, text_set.spec.weight, text_set.spec.direction) for text_set in sets]
        return hashlib.sha256(repr(keys).encode()).hexdigest()


def concatenate_sets(datasets: list[Dataset]) -> Dataset | None:
    """Concatenate `datasets` without copying them, under a deterministic fingerprint. Return None if there are none."""
    if len(datasets) < 2:
        return next(iter(datasets), None)
    concatenated = concatenate_datasets(datasets)
    concatenated._fingerprint = compute_hash([dataset._fingerprint for dataset in datasets])
    return concatenated

"""The record of what a model was trained on: hashes of its sources and targets. It contains no text.

It is saved with a run and its checkpoints, and carried over by each run that starts from one of them. It is not pushed.
"""

import hashlib
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hf_mlo.errors import UsageError
from hf_mlo.utils.atomic_write import write_atomically
from hf_mlo.utils.filenames import TRAINING_RECORD_FILE
from hf_mlo.utils.format_version import check_format_version

FORMAT_VERSION = 1

type Hashes = NDArray[np.uint64]
"""Values of `text_hashing.hash_text`."""


def _create_empty_hashes() -> Hashes:
    return np.empty(0, np.uint64)


def merge_hashes(arrays: Iterable[Hashes]) -> Hashes:
    """Return the distinct values of `arrays`, sorted. `np.unique` would need several times the memory."""
    hashes = np.concatenate([_create_empty_hashes(), *arrays], axis=None)
    hashes.sort()
    return np.concatenate([hashes[:1], hashes[1:][hashes[1:] != hashes[:-1]]])


def find_members(hashes: Hashes, sorted_hashes: Hashes) -> NDArray[np.bool_]:
    """Return a mask of the shape of `hashes`, True for those that are in `sorted_hashes`."""
    if not len(sorted_hashes):
        return np.zeros(hashes.shape, dtype=bool)
    return sorted_hashes.take(sorted_hashes.searchsorted(hashes), mode="clip") == hashes


@dataclass(frozen=True, eq=False)
class TextHashes:
    """The sorted, distinct hashes of the texts of some pairs. The field names are stored.

    Attributes:
        validation_sources, test_sources: The sources that were held out of those pairs for each split.
    """

    sources: Hashes = field(default_factory=_create_empty_hashes)
    targets: Hashes = field(default_factory=_create_empty_hashes)
    validation_sources: Hashes = field(default_factory=_create_empty_hashes)
    test_sources: Hashes = field(default_factory=_create_empty_hashes)

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        return cls(*(merge_hashes(getattr(part, item.name) for part in parts) for item in fields(cls)))

    def get_held_out_sources(self, split: str) -> Hashes:
        return self.test_sources if split == "test" else self.validation_sources

    def compute_digest(self) -> str:
        return " ".join(hashlib.sha256(hashes.data).hexdigest() for hashes in vars(self).values())


@dataclass(frozen=True)
class TrainingRecord:
    """The texts that a model was trained on. The field names are stored.

    Attributes:
        inherited: Those of the starting model. A run's holdouts depend on them, so resuming needs them separately.
        added: Those of the run that saved the model.
    """

    inherited: TextHashes = field(default_factory=TextHashes)
    added: TextHashes = field(default_factory=TextHashes)

    @classmethod
    def read(cls, directory: Path) -> Self | None:
        """Return the record of the model in `directory`, or None if it has none."""
        path = directory / TRAINING_RECORD_FILE
        if not path.is_file():
            return None
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
                check_format_version(int(arrays["format_version"]), FORMAT_VERSION, path)
                names = [item.name for item in fields(TextHashes)]
                return cls(*(TextHashes(*(arrays[f"{part.name}_{name}"] for name in names)) for part in fields(cls)))
        except UsageError:
            raise
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise UsageError(
                f"{path} is corrupt ({error}). Restore it, or delete it: validation and test sets are then not checked "
                "against the pairs that this model was trained on."
            ) from error

    def save_pretrained(self, directory: Path) -> None:
        arrays = {
            f"{part_name}_{name}": hashes
            for part_name, part in vars(self).items()
            for name, hashes in vars(part).items()
        }
        with write_atomically(directory / TRAINING_RECORD_FILE) as path:
            np.savez(path, format_version=FORMAT_VERSION, **arrays)

    def merge_parts(self) -> TextHashes:
        return TextHashes.merge([self.inherited, self.added])


def merge_training_records(model_directories: Iterable[Path], output_directory: Path) -> None:
    """Save the record of a model that combines the weights of others, if any of them has a record."""
    if parts := [record.merge_parts() for record in map(TrainingRecord.read, model_directories) if record]:
        TrainingRecord(inherited=TextHashes.merge(parts)).save_pretrained(output_directory)

"""`run_record.json`: what a run was started with, saved with each checkpoint so that only the same run resumes."""

import json
import pickletools
import zipfile
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from hf_mlo.config.run_identity import MLO_OPTIMIZATION_DEFAULTS, RUN_FORMAT_VERSION, SELECTION_FLAGS
from hf_mlo.errors import UsageError
from hf_mlo.pipeline.run_state import record_keys
from hf_mlo.pipeline.run_state.differences import Difference, find_differences
from hf_mlo.utils.filenames import RECORD_FILE
from hf_mlo.utils.format_version import check_format_version
from hf_mlo.utils.text_io import open_text_atomically

FORMAT_VERSION = RUN_FORMAT_VERSION

_DATA_KEYS = (record_keys.TRAINING_DATA, record_keys.VALIDATION_DATA)


@dataclass(frozen=True)
class RunRecord:
    """The values that identify a run. It contains no path and no secret. The field names are stored.

    Each mapping goes from the name of a flag, or one of `record_keys`, to a JSON value. `config.run_identity` lists the
    flags of each group.

    Attributes:
        identity: The data, the tokenizer and the model. No checkpoint resumes with other values.
        settings: The optimization flags. They may change only at a checkpoint that is named explicitly.
        length: The duration flags. They may change, to train for longer.
        first_format: The format version under which the run started. Version 1 lacks this field and those below.
        choice: How the metric selects the best checkpoint. These may change when `settings` may.
        validation: How that metric is computed. Likewise, but a finished run may be scored with other values.
        keeps_tokenizer: The tokenizer cannot be rebuilt from the corpus, so it is loaded from the checkpoint.
        retry_from: The name of the checkpoint to return to after a loss that was not finite.
        totals: The sums from which the training loss and speed are computed, up to this checkpoint.
    """

    identity: dict[str, Any]
    settings: dict[str, Any]
    length: dict[str, Any]
    finished: bool = False
    first_format: int = FORMAT_VERSION
    choice: dict[str, Any] = field(default_factory=dict)
    validation: dict[str, Any] = field(default_factory=dict)
    keeps_tokenizer: bool = False
    retry_from: str | None = None
    totals: dict[str, float] = field(default_factory=dict)

    @classmethod
    def read(cls, directory: Path, fallback_checkpoint: Path | None = None) -> Self | None:
        """Return the record in `directory`, or that of `fallback_checkpoint` if it is missing or corrupt, or None."""
        path = directory / RECORD_FILE
        if not path.is_file():
            return cls.read(fallback_checkpoint) if fallback_checkpoint else None
        try:
            values = json.loads(path.read_text(encoding="utf-8"))
            version = values.pop("format_version")
            check_format_version(version, FORMAT_VERSION, path)
            if version == 1 and values["settings"].get("metric_for_best_model"):
                values["choice"] = _read_pickled_selection_flags(fallback_checkpoint or directory)
            # A flag that is newer than the record has a default with which training behaves as it did before.
            values["settings"] = MLO_OPTIMIZATION_DEFAULTS | values["settings"]
            return cls(**{"first_format": version} | values)
        except UsageError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            if fallback_checkpoint and (record := cls.read(fallback_checkpoint)):
                return record
            raise UsageError(f"{path} is corrupt ({error}). Restore it, or choose another --output_dir.") from error

    def save_pretrained(self, directory: Path) -> None:
        with open_text_atomically(directory / RECORD_FILE) as file:
            json.dump({"format_version": FORMAT_VERSION, **asdict(self)}, file, indent=2)

    def has_reader_change(self, current: Self) -> bool:
        """True if the data differ and this run started under format 1, whose readers have since been fixed."""
        return self.first_format == 1 and any(self.identity[key] != current.identity[key] for key in _DATA_KEYS)

    def find_blocking_differences(self, current: Self) -> list[Difference]:
        """Return the differences that prevent `current` from resuming even from a checkpoint that it names."""
        exempt_keys = (*_DATA_KEYS, record_keys.TOKENIZER) if self.has_reader_change(current) else ()
        differences = find_differences(self.identity, current.identity)
        return [difference for difference in differences if difference.key not in exempt_keys]

    def find_run_differences(self, current: Self, include_validation: bool = True) -> list[Difference]:
        """Return every difference that makes `current` another run. A different duration does not."""
        return [
            *find_differences(self.identity, current.identity),
            *find_differences(self.settings, current.settings),
            *self._find_selection_differences(current, include_validation),
        ]

    def has_comparable_scores(self, current: Self) -> bool:
        """True if the validation scores of this run can be compared with those that `current` computes."""
        return (
            self.settings.get("metric_for_best_model") == current.settings["metric_for_best_model"]
            and self.identity[record_keys.VALIDATION_DATA] == current.identity[record_keys.VALIDATION_DATA]
            and not self._find_selection_differences(current, include_validation=True)
        )

    def _find_selection_differences(self, current: Self, include_validation: bool) -> list[Difference]:
        """Compare only the keys that both records have, since these groups are empty without a selection metric."""
        previous_values = self.choice | self.validation if include_validation else self.choice
        current_values = current.choice | current.validation
        differences = find_differences(previous_values, current_values)
        common_keys = previous_values.keys() & current_values.keys()
        return [difference for difference in differences if difference.key in common_keys]


def _read_pickled_selection_flags(directory: Path) -> dict[str, bool]:
    """Read the flags that format 1 has only in `training_args.bin`, by opcode, since unpickling could run code."""
    with suppress(OSError, ValueError, StopIteration, zipfile.BadZipFile):
        with zipfile.ZipFile(directory / "training_args.bin") as archive:
            pickle_bytes = archive.read(next(name for name in archive.namelist() if name.endswith("data.pkl")))
        operations = pickletools.genops(pickle_bytes)
        tokens = [argument or opcode.name for opcode, argument, _ in operations if "PUT" not in opcode.name]
        return {name: tokens[tokens.index(name) + 1] == "NEWTRUE" for name in SELECTION_FLAGS}
    return {}

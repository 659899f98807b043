"""Compares the values of two run records, and describes the differences to the user."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from hf_mlo.pipeline.run_state import record_keys

# The first key or key template that matches gives the message. Digests mean nothing to a reader, so none is shown.
_MESSAGES = {
    record_keys.TRAINING_DATA: "the training data (--train_file) differs",
    record_keys.VALIDATION_DATA: "the validation data (--validation_file) differs",
    record_keys.TOKENIZER: "the tokenizer (--vocab_size, --source_prefix, the languages or the preprocessing) differs",
    record_keys.ARCHITECTURE: "the architecture was {previous} and is now {current}",
    record_keys.STARTING_MODEL: "the starting model (--model_name_or_path) differs",
    record_keys.CONFIG_OVERRIDE_TEMPLATE: "in --config_overrides, {0} was {previous} and is now {current}",
    record_keys.METRIC_CODE_TEMPLATE: "the code of the metric {0} differs",
    record_keys.TERM_CODE_TEMPLATE: "the code of {0} differs",
    record_keys.TERM_OPTIONS_TEMPLATE: "the weight or an option of {0} differs",
}


@dataclass(frozen=True)
class Difference:
    """An entry that differs between two records. `key` is the name of a flag, or one of `record_keys`."""

    key: str
    previous: Any
    current: Any

    def __str__(self) -> str:
        for key_template, message in _MESSAGES.items():
            pattern = "(.+)".join(map(re.escape, key_template.split("{}")))
            if match := re.fullmatch(pattern, self.key):
                return message.format(*match.groups(), previous=self.previous, current=self.current)
        return f"{self.key} was {self.previous} and is now {self.current}"


def find_differences(previous: Mapping[str, Any], current: Mapping[str, Any]) -> list[Difference]:
    """Return the entries that differ. A missing key counts as None."""
    entries = (Difference(key, previous.get(key), current.get(key)) for key in {**previous, **current})
    return [entry for entry in entries if entry.previous != entry.current]


def format_differences(differences: Iterable[Difference]) -> str:
    return "; ".join(map(str, differences))

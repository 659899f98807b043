"""Versioned JSON files that a study writes and later reads."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hf_mlo.errors import UsageError
from hf_mlo.utils.format_version import check_format_version
from hf_mlo.utils.text_io import open_text_atomically

FORMAT_VERSION = 1


def write_record(path: Path, values: Mapping[str, Any]) -> None:
    with open_text_atomically(path) as file:
        record = {"format_version": FORMAT_VERSION, **values}
        print(json.dumps(record, indent=2, ensure_ascii=False, allow_nan=False), file=file)


def read_record(path: Path, hint: str) -> dict[str, Any]:
    """Return the values in `path`. If the file is corrupt, `hint` tells the user how to recover."""
    try:
        values = json.loads(path.read_text(encoding="utf-8"))
        version = int(values.pop("format_version"))
    except (OSError, ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
        raise UsageError(f"{path} cannot be read ({error}). {hint}") from error
    check_format_version(version, FORMAT_VERSION, path)
    return values

"""Declaring dataclass fields that are also command-line flags."""

from dataclasses import field
from typing import Any


def option(default: Any, description: str, **metadata: Any) -> Any:
    """Like `dataclasses.field`, with `description` as the `--help` text and `metadata` as argparse keywords."""
    return field(default=default, metadata={"help": description, **metadata})

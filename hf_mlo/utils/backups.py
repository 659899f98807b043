"""Renaming files that would otherwise be overwritten."""

import os
from pathlib import Path


def find_unused_path(path: Path) -> Path:
    """Return the first of `path`, `path.2`, `path.3` and so on that does not exist."""
    candidate, number = path, 1
    while os.path.lexists(candidate):
        number += 1
        candidate = path.with_name(f"{path.name}.{number}")
    return candidate


def backup_file(path: Path) -> Path:
    """Rename `path` to `path.previous`, with a number if that exists, and return the new path."""
    return path.rename(find_unused_path(path.with_name(f"{path.name}.previous")))

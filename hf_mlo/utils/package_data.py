"""Locating the recipes and card templates that ship with the package."""

from pathlib import Path
from typing import Literal


def get_bundled_directory(name: Literal["training_args", "model_cards"]) -> Path:
    """Return the directory `name`: inside the package in a wheel, next to it in a checkout or an editable install."""
    package_directory = Path(__file__).resolve().parents[1]
    if (package_directory / name).is_dir():
        return package_directory / name
    return package_directory.parent / name

"""Deferred imports of optional dependencies."""

from importlib import import_module
from types import ModuleType

from hf_mlo.errors import UsageError


def import_extra(module_name: str, extra: str, purpose: str) -> ModuleType:
    """Import `module_name`, or raise a `UsageError` that names the `extra` to install.

    `purpose` is the subject of the error message, such as "Reading PO files".
    """
    try:
        return import_module(module_name)
    except ModuleNotFoundError as error:
        raise UsageError(
            f"{purpose} needs `{module_name}`, which is not installed. Install the `{extra}` extra: "
            f'run `pip install ".[{extra}]"` in your clone of hf-mlo.'
        ) from error


def import_sacremoses() -> ModuleType:
    return import_extra("sacremoses", "moses", "Moses tokenization")

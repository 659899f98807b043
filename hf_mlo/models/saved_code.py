"""Finds the copies of our modules in a model directory, so that saving another model there leaves no unused ones."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path

_MODELS_DIRECTORY = Path(__file__).parent
# Add a module here when it is renamed or removed, since existing models were saved with it.
_RETIRED = """
    attention.py blended_norm.py decoder_state.py evolved_cells.py fast_dropout.py fast_linear.py fast_paths.py
    fast_products.py fast_scores.py gru.py multi_head_attention.py transition.py
"""
CODE_FILES = {*_RETIRED.split(), *(path.name for path in _MODELS_DIRECTORY.glob("[!_]*.py"))}


def list_saved_code_files(resolve_path: Callable[[str], Path]) -> set[str]:
    """Return the names of our files that a saved model imports. `resolve_path` maps a file name to its local path.

    It follows the imports, because a name alone is not enough: a user may have an unrelated `gru.py`.
    """
    with suppress(OSError, ValueError, KeyError, TypeError):
        path = resolve_path("config.json")
        config = json.loads(path.read_bytes()) if path.is_file() else {}  # A link to a device could be endless.
        if "format_version" in config:
            return _collect_imported_files([config["auto_map"]["AutoConfig"].partition(".")[0]], resolve_path)
    return set()


@contextmanager
def remove_stale_code(directory: str | PathLike[str], saved_object: object) -> Iterator[None]:
    """Wrap the saving of a model or config, then delete the modules that only the directory's previous model used."""
    resolve_path = Path(directory).joinpath
    previous_files = list_saved_code_files(resolve_path)
    yield
    # Also keep the modules of the saved object's classes, since another rank may still be writing the directory.
    modules = [cls.__module__.rpartition(".")[2] for cls in type(saved_object).__mro__]
    required_files = list_saved_code_files(resolve_path) | _collect_imported_files(modules, _MODELS_DIRECTORY.joinpath)
    for name in previous_files - required_files:
        resolve_path(name).unlink(missing_ok=True)


def _collect_imported_files(modules: Iterable[str], resolve_path: Callable[[str], Path]) -> set[str]:
    """Return the members of `CODE_FILES` that are among `modules` or that those import, directly or indirectly."""
    file_names: set[str] = set()
    pending_modules = list(modules)
    while pending_modules:
        if (name := f"{pending_modules.pop()}.py") in CODE_FILES - file_names:
            file_names.add(name)
            with suppress(OSError):
                code = resolve_path(name).read_text("utf-8", "replace")
                pending_modules += re.findall(r"^from \.(\w+) import", code, re.M)
    return file_names

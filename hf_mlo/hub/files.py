"""Selects the files of a saved model that may be pushed to the Hub, and removes the local paths in them."""

import json
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from huggingface_hub.utils import HFValidationError, validate_repo_id

from hf_mlo.tokenization.files import SAVED_FILE_PATTERNS
from hf_mlo.utils.filenames import TERM_WEIGHTS

CARD_FILE = "README.md"
# If a previous model left these in the same repository, they would be loaded instead of the new weights.
WEIGHT_PATTERNS = (
    "model.safetensors",
    "model-*-of-*.safetensors",
    "model.safetensors.index.json",
    "adapter_config.json",
    "adapter_model.safetensors",
    *TERM_WEIGHTS,
)
_ALLOWED_PATTERNS = (
    *WEIGHT_PATTERNS,
    "*/adapter_config.json",  # PEFT gives each named adapter a subdirectory.
    "*/adapter_model.safetensors",
    "config.json",
    "generation_config.json",
    "*.py",
    CARD_FILE,
    *SAVED_FILE_PATTERNS,
)
_PATH_KEY = re.compile(r"(^|_)(path|file|dir|directory|spm|checkpoint)$")
_PATH_VALUE = re.compile(r"(/[\w.-]+|~|\.\.?|[A-Za-z]:)[/\\][\w.-]")
_CACHED_SNAPSHOT = re.compile(r"models--([\w.-]+)/snapshots/\w+/?$")


def get_hub_id(name: object) -> str | None:
    """Return the Hub id of a model or dataset that was loaded as `name`, or None if it is local."""
    name = str(name or "")
    if snapshot := _CACHED_SNAPSHOT.search(name):
        return snapshot[1].replace("--", "/")
    try:
        validate_repo_id(name)
    except HFValidationError:
        return None
    return None if Path(name).exists() else name


def collect_publishable_files(
    directory: Path, vocabulary_filenames: Iterable[str], base_model: str | None
) -> dict[str, Path]:
    """Return the allowed files by their paths in a repository. The configs in `directory` are rewritten in place."""
    patterns, files = (*_ALLOWED_PATTERNS, *vocabulary_filenames), {}
    for path in sorted(directory.rglob("*")):
        name = path.relative_to(directory).as_posix()
        if path.is_file() and any(fnmatchcase(name, pattern) for pattern in patterns):
            files[name] = path
            if name.endswith("config.json"):
                is_adapter = path.name == "adapter_config.json"
                copy_without_local_paths(path, path, {"base_model_name_or_path": base_model} if is_adapter else {})
    return files


def copy_without_local_paths(source: Path, target: Path, changes: dict[str, Any]) -> None:
    """Copy the JSON file `source` to `target`, without its local paths and with the top-level keys in `changes`."""
    content = _remove_local_paths(json.loads(source.read_text(encoding="utf-8"))) | changes
    target.write_text(json.dumps(content, ensure_ascii=False, indent=2) + "\n", encoding="utf-8")


def _remove_local_paths(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _remove_local_paths(item) for key, item in value.items() if not _is_local_path(item, key)}
    if isinstance(value, list):
        return [_remove_local_paths(item) for item in value if not _is_local_path(item)]
    return value


def _is_local_path(value: object, key: str = "") -> bool:
    if not isinstance(value, str):
        return False
    if key.endswith("name_or_path"):
        return get_hub_id(value) != value
    return bool(_PATH_KEY.search(key) or _PATH_VALUE.match(value))

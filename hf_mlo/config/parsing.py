"""Parses the YAML or JSON of a recipe, a study or a flag, within the limits on size and nesting."""

import json
import re
from pathlib import Path
from typing import Any, override

import yaml

from hf_mlo.errors import UsageError
from hf_mlo.utils.format_version import check_format_version
from hf_mlo.utils.limits import LIMITS

_MAX_CHARACTERS, _MAX_DEPTH = LIMITS["recipe size"].maximum, LIMITS["nesting"].maximum
_TOO_LARGE_MESSAGE = f"It is over the limit of {_MAX_CHARACTERS:,} characters, with any aliases expanded."
_TOO_DEEP_MESSAGE = f"It is nested deeper than the limit of {_MAX_DEPTH} levels."
# YAML 1.1 reads yes, no, on and off as booleans. Its resolvers are indexed by the first character.
_YES_NO_INITIALS = frozenset("yYnNoO")


def read_mapping(path: Path) -> dict[str, Any]:
    """Read a YAML or JSON file whose top level is a mapping."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            values = parse_document(file.read(_MAX_CHARACTERS + 1), is_json=path.suffix == ".json")
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise UsageError(f"{path} cannot be read: {' '.join(str(error).split())}") from error
    if not isinstance(values, dict):
        raise UsageError(f"{path} must contain `name: value` lines, such as `learning_rate: 0.001`.")
    return values


def check_declared_version(values: dict[str, Any], supported_version: int, path: Path) -> None:
    """Validate the optional `format_version` of a file that a user writes, in which it may be quoted."""
    version = values.get("format_version", supported_version)
    if not (match := re.fullmatch(r"(\d{1,9})(\.0)?", str(version).strip())):
        raise UsageError(f"`format_version` must be an integer; got {version!r} in {path}.")
    check_format_version(int(match[1]), supported_version, path)


def parse_document(text: str, is_json: bool = False) -> Any:
    if len(text) > _MAX_CHARACTERS:
        raise UsageError(_TOO_LARGE_MESSAGE)
    try:
        if not is_json:
            return yaml.load(text, _StrictLoader)
        document = json.loads(text)
    except RecursionError:
        raise UsageError(_TOO_DEEP_MESSAGE) from None
    _check_size_and_depth(document)
    return document


def _check_size_and_depth(root: Any) -> None:
    """Traverse JSON values or YAML nodes. An alias counts at each use, since a few aliases can expand to billions."""
    stack, size = [(root, 0)], 0
    while stack:
        value, depth = stack.pop()
        if isinstance(value, yaml.MappingNode):
            value = [node for pair in value.value for node in pair]
        elif isinstance(value, yaml.Node):
            value = value.value
        elif isinstance(value, dict):
            value = list(value.values())
        if isinstance(value, list):
            stack += [(child, depth + 1) for child in value]
        if isinstance(value, list | str):
            size += len(value)
        if depth > _MAX_DEPTH:
            raise UsageError(_TOO_DEEP_MESSAGE)
        if size > _MAX_CHARACTERS:
            raise UsageError(_TOO_LARGE_MESSAGE)


class _StrictLoader(yaml.SafeLoader):
    """Reads `no` as a string (Norwegian, or a strategy) and `1e-3` as a number, and rejects a duplicate key."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        initial: [
            (tag, pattern) for tag, pattern in resolvers if not (tag.endswith(":bool") and initial in _YES_NO_INITIALS)
        ]
        for initial, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    @override
    def construct_document(self, node: yaml.Node) -> Any:
        _check_size_and_depth(node)
        return super().construct_document(node)

    @override
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys_by_name: dict[str, yaml.Node] = {}
        for key, _ in node.value:
            first_key = keys_by_name.setdefault(str(key.value), key)
            if first_key is not key:
                raise yaml.YAMLError(f"`{key.value}` is given twice, first on line {first_key.start_mark.line + 1}.")
        return super().construct_mapping(node, deep)


_StrictLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)

"""Recipes: YAML or JSON files of flags, which may extend other recipes."""

import re
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from hf_mlo.config.old_flags import DEPRECATED_ALIASES, remove_overridden_flags
from hf_mlo.config.parsing import check_declared_version, parse_document, read_mapping
from hf_mlo.errors import UsageError
from hf_mlo.utils.limits import check_limit
from hf_mlo.utils.package_data import get_bundled_directory
from hf_mlo.utils.user_code import CodeReference, is_code_reference

FORMAT_VERSION = 1
# The subdirectories of training_args/ whose files are not complete recipes.
_NON_RECIPE_DIRECTORIES = ("accelerate/", "parts/", "studies/")
# Pairs of flags that are two ways to specify one thing.
_ALTERNATIVE_FLAGS = (
    ("per_device_train_batch_size", "max_tokens_per_batch"),
    ("validation_file", "validation_holdout"),
)


def list_bundled_recipes() -> list[str]:
    directory = get_bundled_directory("training_args")
    names = (path.relative_to(directory).with_suffix("").as_posix() for path in directory.rglob("*.yaml"))
    return sorted(name for name in names if not name.startswith(_NON_RECIPE_DIRECTORIES))


def find_recipe(name: str, relative_to: Path = Path()) -> Path:
    """Return the file for a path or a bundled name. A file in `relative_to` takes precedence over a bundled one."""
    bundled_directory = get_bundled_directory("training_args")
    for directory in (relative_to, bundled_directory, bundled_directory.parent):
        for path in (directory / name, directory / f"{name}.yaml"):
            if path.is_file():
                return path
    raise UsageError(
        f"There is no recipe {name!r}. Pass a YAML or JSON file, or one of: {', '.join(list_bundled_recipes())}."
    )


def is_bundled(path: Path) -> bool:
    return path.resolve().is_relative_to(get_bundled_directory("training_args").resolve())


def read_recipe(
    name: str, relative_to: Path = Path(), *, as_format_1: bool = False, include_bundled: bool = True
) -> dict[str, Any]:
    """Return the values of a recipe, merged over those of the recipes that it `extends`.

    Args:
        name: A path, or the name of a bundled recipe.
        relative_to: The directory in which a relative path is looked up.
        as_format_1: Let the current name of a flag override its old name even from an extended recipe, as the
            format-1 release did.
        include_bundled: If false, only the user's files contribute values.
    """
    file_counter = count(1)

    def read_file(path: Path, descendants: tuple[Path, ...]) -> dict[str, Any]:
        if path.resolve() in descendants:
            raise UsageError(f"The recipe {path} extends itself, through {descendants[-1]}. Remove one `extends`.")
        check_limit("recipe files", next(file_counter), f"The files that {name} reads by `extends`", "Merge some.")
        file_values = read_mapping(path) if include_bundled or not is_bundled(path) else {}
        check_declared_version(file_values, FORMAT_VERSION, path)
        file_values.pop("format_version", None)
        parents = [find_recipe(str(parent), path.parent) for parent in _ensure_list(file_values.pop("extends", None))]
        layers = [read_file(parent, (*descendants, path.resolve())) for parent in parents]
        values: dict[str, Any] = {}
        for layer in (*layers, resolve_code_references(file_values, path.parent)):
            values = merge_values(values if as_format_1 else remove_overridden_flags(values, layer), layer)
        return values

    return read_file(find_recipe(name, relative_to), ())


def read_run_recipe(name: str, relative_to: Path = Path(), *, as_format_1: bool = False) -> dict[str, Any]:
    """As `read_recipe`, but a bundled recipe's `metrics` follow BLEU: only a user's first metric selects the model."""
    values = read_recipe(name, relative_to, as_format_1=as_format_1)
    if "metrics" in values and "metrics" not in read_recipe(name, relative_to, include_bundled=False):
        values["metrics"] = ["bleu", *_ensure_list(values["metrics"])]
    return values


def resolve_code_references(values: dict[str, Any], directory: Path = Path()) -> dict[str, Any]:
    """Make the paths of the user's terms and metrics absolute, and normalize `loss_terms` to {reference: options}."""
    resolved = dict(values)
    metrics = _ensure_list(values.get("metrics"))
    if any(map(is_code_reference, metrics)):
        resolved["metrics"] = [
            str(CodeReference.parse(metric, directory)) if is_code_reference(metric) else metric for metric in metrics
        ]
    if values.get("loss_terms") is not None:
        resolved["loss_terms"] = _normalize_loss_terms(values["loss_terms"], directory)
    return resolved


def merge_values(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Return `base` updated with `overrides`.

    `config_overrides` are merged field by field, unless `overrides` chooses another model. The options of each of
    `loss_terms` are merged too. A flag in `overrides` removes its alternative from `base`.
    """
    inherited = _remove_superseded_flags(base, overrides)
    merged = inherited | overrides
    config_overrides = parse_mapping(inherited.get("config_overrides")) | parse_mapping(
        overrides.get("config_overrides")
    )
    if config_overrides:
        merged["config_overrides"] = config_overrides
    loss_terms = dict(inherited.get("loss_terms") or {})
    for reference, options in (overrides.get("loss_terms") or {}).items():
        loss_terms[reference] = loss_terms.get(reference, {}) | options
    if loss_terms:
        merged["loss_terms"] = loss_terms
    return merged


def parse_mapping(
    value: Any, subject: str = "`config_overrides`", example: str = "hidden_size=256,dropout=0.3"
) -> dict[str, Any]:
    """Return a dict from a mapping, from None, or from text such as `a=1,b=2`. The other arguments are for errors."""
    if value is None or isinstance(value, dict):
        return dict(value or {})
    # A comma inside brackets belongs to a list.
    assignments = [item.partition("=") for item in re.split(r",(?![^\[]*\])", str(value)) if item.strip()]
    try:
        if all(name.strip() and text.strip() for name, _, text in assignments):
            return {name.strip(): parse_document(text) for name, _, text in assignments}
    except UsageError as error:
        raise UsageError(f"{subject} cannot be read: {error}") from error
    except (ValueError, yaml.YAMLError):
        pass
    raise UsageError(f"{subject} takes a mapping, or text such as {example}; got {value!r}.")


def _remove_superseded_flags(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    superseded_names = set()
    if overrides.get("model_name_or_path") or overrides.get("architecture") not in (None, base.get("architecture")):
        superseded_names |= {"architecture", "model_name_or_path"}
        if base.get("architecture"):
            superseded_names.add("config_overrides")
    for pair in _ALTERNATIVE_FLAGS:
        superseded_names |= {alternative for name, alternative in (pair, pair[::-1]) if overrides.get(name)}
    for pair in DEPRECATED_ALIASES.items():  # For these, `false` overrides too.
        superseded_names |= {alias for name, alias in (pair, pair[::-1]) if overrides.get(name) is not None}
    return {name: value for name, value in base.items() if name not in superseded_names}


def _normalize_loss_terms(loss_terms: Any, directory: Path) -> dict[str, dict[str, Any]]:
    """`loss_terms` is one entry or a list of entries, each a mapping or text such as `FILE.py:CLASS,weight=0.1`."""
    options_by_reference = {}
    for entry in _ensure_list(loss_terms):
        if not isinstance(entry, dict):
            name, _, options_text = str(entry).partition(",")
            entry = {name: options_text}
        for name, options in entry.items():
            reference = str(CodeReference.parse(name, directory))
            if reference in options_by_reference:
                raise UsageError(f"`loss_terms` has {name} twice. For a second instance, write a subclass.")
            options_by_reference[reference] = parse_mapping(options, f"The term {name}", "weight=0.1,margin=2")
    return options_by_reference


def _ensure_list(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [value] if value else []

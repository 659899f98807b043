"""Resolves a train command, in which the meaning of a value may depend on the file that sets it."""

import logging
from contextlib import suppress
from typing import Any

from hf_mlo.config.defaults import ACTION_FLAGS, LAST_LEGACY_FORMAT
from hf_mlo.config.model_arguments import get_location_kwargs
from hf_mlo.config.parsing import read_mapping
from hf_mlo.config.recipes import find_recipe, merge_values, parse_mapping, read_recipe, read_run_recipe
from hf_mlo.config.settings import RunSettings, resolve_settings
from hf_mlo.tokenization.files import read_config

logger = logging.getLogger(__name__)

# Transformers' script rejects these keys, so a JSON file that has one is a recipe.
_RECIPE_KEYS = ("format_version", "extends", "study_format")


def resolve_command(recipe_name: str | None, flags: dict[str, Any], first_format: int | None = None) -> RunSettings:
    """Return the settings of `hf-mlo train [RECIPE] FLAGS`. `first_format` is that of the run to resume, if any."""
    if recipe_name is None:
        return resolve_settings({}, flags, "the flags", first_format=first_format)
    recipe = read_run_recipe(recipe_name, as_format_1=first_format == 1)
    if first_format is None or first_format > LAST_LEGACY_FORMAT:
        user_values = read_recipe(recipe_name, include_bundled=False)
        overrides = find_surviving_overrides(user_values, merge_values(recipe, flags), recipe_name)
        flags = merge_values({"config_overrides": overrides}, flags)
        if not flags.get("config_overrides"):
            flags.pop("config_overrides", None)
    return resolve_settings(
        recipe, flags, recipe_name, first_format=first_format, is_argument_file=_is_argument_file(recipe_name)
    )


def _is_argument_file(name: str) -> bool:
    """Return True for a JSON file written for Transformers' script, which does nothing without an action flag."""
    path = find_recipe(name)
    values = read_mapping(path) if path.suffix == ".json" else {}
    return any(values.get(flag) for flag in ACTION_FLAGS) and values.keys().isdisjoint(_RECIPE_KEYS)


def find_surviving_overrides(user_values: dict[str, Any], values: dict[str, Any], origin: str) -> dict[str, Any]:
    """Return the `config_overrides` of `user_values` that apply although another model replaces the architecture.

    `values` are the merged flags, and `origin` names the source of `user_values` in the log. If `user_values` define
    the architecture, their fields describe its layers, so only dropout rates apply.
    """
    merged_overrides = parse_mapping(values.get("config_overrides"))
    user_overrides = parse_mapping(user_values.get("config_overrides"))
    overrides = {name: value for name, value in user_overrides.items() if name not in merged_overrides}
    if not (overrides and user_values.get("architecture")):
        return overrides
    saved_fields = {}
    if model_name := values.get("model_name_or_path"):
        with suppress(OSError, ValueError):  # Loading the model reports the error.
            saved_fields = vars(read_config(str(model_name), **get_location_kwargs(values)))
    rates = {name: value for name, value in overrides.items() if "drop" in name and name in saved_fields}
    if ignored_names := [name for name, value in overrides.items() if (saved_fields | rates).get(name) != value]:
        logger.info(
            f"{model_name or values.get('architecture')} replaces the architecture of {origin}, so these fields "
            f"of its `config_overrides` do not apply: {', '.join(ignored_names)}."
        )
    return rates

"""Parses the flags of the train command, and converts the values of flags and recipes to their declared types."""

import argparse
import difflib
from collections.abc import Sequence
from dataclasses import fields
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, NoReturn, Union, get_args, get_origin, get_type_hints, override

from transformers import HfArgumentParser
from transformers.hf_argparser import string_to_bool

from hf_mlo.config.model_arguments import ModelArguments
from hf_mlo.config.old_flags import RENAMED_FLAGS, OldFlags
from hf_mlo.config.parsing import parse_document
from hf_mlo.config.pipeline_arguments import PipelineArguments
from hf_mlo.config.recipes import resolve_code_references
from hf_mlo.data.arguments import DataArguments
from hf_mlo.errors import UsageError
from hf_mlo.tokenization.arguments import TokenizerArguments
from hf_mlo.training.arguments import MLOTrainingArguments
from hf_mlo.utils.limits import check_flag_limits

ARGUMENT_GROUPS = (ModelArguments, DataArguments, TokenizerArguments, PipelineArguments, MLOTrainingArguments, OldFlags)

_MULTI_VALUE_FLAGS = ("report_to", "train_file", "validation_file", "test_file", "loss_terms")
_TYPE_DESCRIPTIONS = {
    bool: "true or false",
    int: "an integer",
    float: "a number",
    str: "a string",
    list: "a list",
    dict: "a mapping",
}


def parse_flags(argv: Sequence[str]) -> dict[str, Any]:
    """Return only the flags in `argv`, without defaults, so that they can be merged over a recipe."""
    parser = _Parser(ARGUMENT_GROUPS, prog="hf-mlo train", usage="%(prog)s [RECIPE] [--flag value ...]", add_help=False)
    if "--help_all" in argv:
        parser.print_help()
        raise SystemExit(0)
    for action in parser._actions:
        action.default = argparse.SUPPRESS
        if action.type is not string_to_bool and action.nargs != 0:
            action.type, action.choices = str, None  # `convert_values` converts and validates, as for a recipe.
        if action.dest in _MULTI_VALUE_FLAGS:
            action.nargs = "+"
    namespace, unknown_arguments = parser.parse_known_args(argv)
    if unknown_arguments:
        _reject_unknown_arguments(unknown_arguments)
    flags = vars(namespace)
    for name in ("train_file", "validation_file"):
        if len(flags.get(name, ())) == 1:  # A recipe has a string here, and a study compares flags with recipes.
            flags[name] = flags[name][0]
    return resolve_code_references(flags)


def convert_values(values: dict[str, Any], origin: str) -> dict[str, Any]:
    """Validate each name, and convert each value to the type of its flag. Error messages call the source `origin`."""
    types_by_flag, converted = _get_types_by_flag(), {}
    for name, value in values.items():
        if name not in types_by_flag:
            raise UsageError(f"{origin} has the unknown key `{name}`. {_suggest_flag(str(name), '')}")
        try:
            converted[name] = _convert_value(value, types_by_flag[name])
        except UsageError as error:
            raise UsageError(f"`{name}` in {origin} cannot be read: {error}") from None
        except (ValueError, OverflowError, argparse.ArgumentTypeError):
            expected = _describe_types(types_by_flag[name])
            raise UsageError(f"`{name}` in {origin} must be {expected}; got {value!r}.") from None
        if name in RENAMED_FLAGS:  # A later check would report the current name, which the user did not write.
            check_flag_limits({RENAMED_FLAGS[name]: converted[name]}, f"`{name}`")
    return converted


class _Parser(HfArgumentParser):
    @override
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `hf-mlo train --help`.")


def _reject_unknown_arguments(arguments: list[str]) -> NoReturn:
    flag = next((argument.partition("=")[0] for argument in arguments if argument.startswith("-")), None)
    if flag is None:
        raise UsageError(f"{arguments[0]!r} belongs to no flag. A recipe must come first, before the flags.")
    raise UsageError(f"There is no flag {flag}. {_suggest_flag(flag.lstrip('-'), '--')}")


def _suggest_flag(name: str, prefix: str) -> str:
    matches = difflib.get_close_matches(name, _get_types_by_flag(), n=1)
    return f"Did you mean {prefix}{matches[0]}?" if matches else "`hf-mlo train --help_all` lists all flags."


@cache
def _get_types_by_flag() -> dict[str, tuple[Any, ...]]:
    types_by_flag = {}
    for group in ARGUMENT_GROUPS:
        hints = get_type_hints(group)
        for field in (field for field in fields(group) if field.init):
            hint = hints[field.name]
            members = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
            types = tuple(get_origin(member) or member for member in members)
            types_by_flag[field.name] = (*types, NoneType) if field.default is None else types
    types_by_flag["evaluation_strategy"] = (*types_by_flag["eval_strategy"], NoneType)
    types_by_flag["resume_from_checkpoint"] = (str, bool, NoneType)
    return types_by_flag


def _convert_value(value: Any, types: tuple[Any, ...]) -> Any:
    """Convert `value` to one of `types`, or raise `ValueError`."""
    if choices := _list_enum_values(types):
        value = "no" if value is False else value
        if value in choices or (value is None and NoneType in types):
            return value
    elif type(value) in types:
        if dict in types and isinstance(value, str) and value.startswith("{"):
            parse_document(value, is_json=True)  # Applies the limits. Transformers parses it later, without any.
        return value
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        if bool in types:
            return string_to_bool(str(value))
        if int in types and float(value).is_integer():
            return int(float(value))
        if float in types:
            return float(value)
        if str in types:
            return str(value)
        if list in types:
            return [str(value)]
    raise ValueError(value)


def _list_enum_values(types: tuple[Any, ...]) -> list[str]:
    enums = [flag_type for flag_type in types if isinstance(flag_type, type) and issubclass(flag_type, Enum)]
    return [member.value for enum in enums for member in enum]


def _describe_types(types: tuple[Any, ...]) -> str:
    if choices := _list_enum_values(types):
        return f"one of {', '.join(choices)}"
    return " or ".join(_TYPE_DESCRIPTIONS[flag_type] for flag_type in types if flag_type in _TYPE_DESCRIPTIONS)

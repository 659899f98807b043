"""A program that uses the interface in the last release's docs keeps working."""

import pytest

import hf_mlo
from hf_mlo.config.flags import ARGUMENT_GROUPS
from hf_mlo.config.recipes import read_recipe
from tests.compatibility import interface
from tests.compatibility.fixtures import FORMAT_VERSIONS


@pytest.fixture
def format_version():
    return max(FORMAT_VERSIONS)


def test_public_names_are_exported(expected_values):
    assert set(expected_values["names"]) <= set(hf_mlo.__all__)


@pytest.mark.parametrize("command", interface.COMMANDS)
def test_command_keeps_its_flags(command, expected_values):
    expected_flags = set(expected_values["flags"][command])
    assert len(expected_flags) > 3
    assert expected_flags <= set(interface.list_flags(command))


def test_flag_defaults_are_unchanged(expected_values):
    defaults = interface.get_flag_defaults(ARGUMENT_GROUPS)
    assert {name: defaults[name] for name in expected_values["defaults"]} == expected_values["defaults"]


def test_config_defaults_are_unchanged(expected_values):
    assert expected_values["config"].items() <= interface.get_config_defaults().items()


@pytest.mark.parametrize("callable_name", interface.DOCUMENTED_CALLABLES)
def test_signature_keeps_its_parameters_and_adds_only_optional_ones(callable_name, expected_values):
    expected, actual = expected_values["signatures"][callable_name], interface.list_parameters(callable_name)
    assert [parameter for parameter in actual if parameter in expected] == expected
    positional_parameters = [[name, kind, default] for name, kind, default in expected if "POSITIONAL" in kind]
    assert actual[: len(positional_parameters)] == positional_parameters
    added_parameters = [parameter for parameter in actual if parameter not in expected]
    assert [name for name, _, default in added_parameters if default is None] == []


@pytest.mark.parametrize("format_version", FORMAT_VERSIONS)
def test_bundled_recipes_are_unchanged(expected_values):
    assert {name: read_recipe(name) for name in expected_values["recipes"]} == expected_values["recipes"]

"""A user's file imports the modules beside it, and those modules shadow no library."""

import sys

import pytest

from hf_mlo.utils.user_code import CodeReference


@pytest.mark.parametrize(
    ("statement", "helper_path"),
    [
        ("import helper", "helper.py"),
        ("lazy import helper", "helper.py"),
        ("__lazy_modules__ = ['helper']\nimport helper", "helper/__init__.py"),
        ("lazy from helpers import helper", "helpers/helper.py"),
        ("import importlib\nhelper = importlib.import_module('helper')", "helper.py"),
    ],
)
def test_module_beside_user_file_is_imported_and_hashed(statement, helper_path, tmp_path):
    (tmp_path / "terms.py").write_text(f"{statement}\ndef get_value(): return helper.VALUE")
    (tmp_path / helper_path).parent.mkdir(exist_ok=True)
    (tmp_path / helper_path).write_text("lazy from constants import VALUE")
    reference, digests = CodeReference(tmp_path / "terms.py", "get_value"), set()
    for value in (1, 22):
        (tmp_path / "constants.py").write_text(f"VALUE = {value}")
        assert reference.load()() == value
        digests.add(reference.digest)
    assert len(digests) == 2


def test_function_imports_module_beside_user_file(tmp_path):
    (tmp_path / "terms.py").write_text("def get_value():\n    import late_helper\n    return late_helper.VALUE")
    (tmp_path / "late_helper.py").write_text("VALUE = 1")
    assert CodeReference(tmp_path / "terms.py", "get_value").load()() == 1
    del sys.modules["late_helper"]


def test_module_beside_user_file_does_not_shadow_import_of_library(tmp_path, monkeypatch):
    library_directory = tmp_path / ".venv"
    library_directory.mkdir()
    monkeypatch.syspath_prepend(library_directory)
    (library_directory / "some_library.py").write_text("from some_dependency import VALUE")
    (library_directory / "some_dependency.py").write_text("VALUE = 1")
    (tmp_path / "some_dependency.py").write_text("raise SystemExit('shadowed')")
    (tmp_path / "some_library").mkdir()
    (tmp_path / "terms.py").write_text("from some_library import VALUE")
    assert CodeReference(tmp_path / "terms.py", "VALUE").load() == 1
    del sys.modules["some_library"], sys.modules["some_dependency"]

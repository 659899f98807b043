"""The contents and behaviour of the built wheel."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

import hf_mlo
from tests.helpers.docs_pages import read_python_examples
from tests.helpers.runs import REPOSITORY_ROOT, run_python

PACKAGED_DIRECTORIES = ("hf_mlo", "training_args", "model_cards")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for name in PACKAGED_DIRECTORIES:
        shutil.copytree(REPOSITORY_ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY_ROOT / name, source)
    run_python("-m", "build", "--wheel", "--no-isolation", source)
    return zipfile.ZipFile(next((source / "dist").glob("*.whl")))


def test_wheel_contains_every_module_recipe_and_template(wheel):
    files = (
        path
        for name in PACKAGED_DIRECTORIES
        for path in (REPOSITORY_ROOT / name).rglob("*")
        if path.is_file() and path.suffix != ".pyc"
    )
    expected = {"hf_mlo/" + path.relative_to(REPOSITORY_ROOT).as_posix().removeprefix("hf_mlo/") for path in files}
    assert {name for name in wheel.namelist() if name.startswith("hf_mlo/")} == expected


def test_quick_start_learns_from_the_wheel_offline(wheel, tmp_path):
    wheel.extractall(tmp_path / "site")
    environment = os.environ | {
        "PYTHONPATH": str(tmp_path / "site"),
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(tmp_path / "hf"),
    }

    def run_from_wheel(*arguments, **kwargs):
        options = {"cwd": tmp_path, "env": environment, "check": True, "stdout": subprocess.PIPE, "encoding": "utf-8"}
        return subprocess.run([sys.executable, *arguments], **options, **kwargs).stdout

    assert run_from_wheel("-c", "import hf_mlo; print(hf_mlo.__file__)").startswith(str(tmp_path))
    assert "hf-mlo translate runs/quickstart" in run_from_wheel("-m", "hf_mlo", "train", "quickstart")
    assert json.loads((tmp_path / "runs/quickstart/predict_results.json").read_text())["predict_bleu"] >= 70
    assert (
        run_from_wheel("-m", "hf_mlo", "translate", "runs/quickstart", input="Der Hund sieht die Katze.")
        == "The dog sees the cat.\n"
    )
    # The example that needs Transformers alone goes first, before any of our classes is registered.
    assert run_from_wheel("-c", "".join(reversed(read_python_examples("translating.md")))).startswith(
        "['The dog sees the cat.']"
    )


@pytest.mark.parametrize("command", ["train", "translate"])
def test_help_loads_no_heavy_library(command):
    imports = run_python("-X", "importtime", "-m", "hf_mlo", command, "--help").stderr.split()
    assert "hf_mlo.errors" in imports
    assert not {"torch", "transformers", "datasets"} & set(imports)


@pytest.mark.parametrize("name", hf_mlo.__all__)
def test_each_public_name_loads(name):
    assert getattr(hf_mlo, name).__name__ == name

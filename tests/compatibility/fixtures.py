"""The files that earlier releases saved, and the values that they computed. `write_format_N.py` writes both."""

import json
import tarfile
from pathlib import Path

FORMAT_VERSIONS = (1, 2)
_FIXTURE_DIRECTORY = Path(__file__).parent


def read_expected_values(format_version):
    """Return the recipes, study keys, translations and logs that the release of `format_version` produced."""
    return json.loads((_FIXTURE_DIRECTORY / f"format-{format_version}.json").read_text(encoding="utf-8"))


def enter_release_directory(format_version, directory, monkeypatch):
    """Extract that release's working directory into `directory`, and change into it until the test ends."""
    with tarfile.open(_FIXTURE_DIRECTORY / f"format-{format_version}.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    monkeypatch.chdir(directory)

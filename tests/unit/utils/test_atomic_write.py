import subprocess
import sys

import pytest

from hf_mlo.errors import UsageError
from hf_mlo.utils.atomic_write import create_directory_atomically, write_atomically

TERMINATING_SCRIPT = """
import pathlib, signal, sys
from hf_mlo.utils.atomic_write import create_directory_atomically
with create_directory_atomically(pathlib.Path(sys.argv[1])) as temporary_directory:
    (temporary_directory / "partial").touch()
    signal.raise_signal(signal.SIGTERM)
"""


def test_write_atomically_replaces_file_on_success(tmp_path):
    path = tmp_path / "figure.png"
    path.write_text("old")
    with write_atomically(path) as temporary_path:
        assert temporary_path.suffix == ".png"
        temporary_path.write_text("new")
        assert path.read_text() == "old"
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"figure.png": "new"}


@pytest.mark.parametrize("create_method", ["touch", "mkdir"])
def test_write_atomically_removes_temporary_path_on_error(tmp_path, create_method):
    with pytest.raises(OSError, match="from the block"), write_atomically(tmp_path / "out") as temporary_path:
        getattr(temporary_path, create_method)()
        raise OSError("from the block")
    assert not list(tmp_path.iterdir())


def test_create_directory_atomically_keeps_concurrently_written_directory(tmp_path):
    output_directory = tmp_path / "out"
    with pytest.raises(UsageError, match="Cannot write"), create_directory_atomically(output_directory):
        (output_directory / "other").mkdir(parents=True)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["other", "out"]


def test_create_directory_atomically_cleans_up_on_sigterm(tmp_path):
    assert subprocess.run([sys.executable, "-c", TERMINATING_SCRIPT, tmp_path / "new" / "out"]).returncode == 143
    assert not list(tmp_path.iterdir())


def test_create_directory_atomically_removes_only_the_directories_of_killed_processes(tmp_path):
    with create_directory_atomically(tmp_path / "concurrent") as concurrent_directory:
        subprocess.run([sys.executable, "-c", TERMINATING_SCRIPT.replace("SIGTERM", "SIGKILL"), tmp_path / "out"])
        assert len(list(tmp_path.iterdir())) == 2
        with create_directory_atomically(tmp_path / "out"):
            pass
        assert set(tmp_path.iterdir()) == {concurrent_directory, tmp_path / "out"}

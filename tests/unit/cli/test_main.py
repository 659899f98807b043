"""Behaviour common to all commands: the encoding of standard output, and errors on a full disk."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers.corpus_files import write_file, write_parallel_text

CORPUS_COMMAND = ["corpus", "--source_lang", "de", "--target_lang", "en"]


def run_cli(*arguments, setup_code="", **options):
    script = f"{setup_code}\nfrom hf_mlo.cli import main\nraise SystemExit(main())"
    return subprocess.run([sys.executable, "-c", script, *map(str, arguments)], stderr=subprocess.PIPE, **options)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("command", ["report", "pairs", "score"])
def test_full_stdout_prints_one_error(tmp_path, command):
    text = write_file(tmp_path / "text", "a b c d\n")
    commands = {
        "report": [*CORPUS_COMMAND, "synthetic:test"],
        "pairs": [*CORPUS_COMMAND, "synthetic:test", "--output", "-"],
        "score": ["score", "--hypotheses", text, "--references", text, "--target_lang", "en"],
    }
    with Path("/dev/full").open("w") as full_device:
        result = run_cli(*commands[command], stdout=full_device, text=True)
    (message,) = result.stderr.splitlines()
    assert (result.returncode, "No space left on device. Free some space" in message) == (2, True)


@pytest.mark.parametrize("name", ["out.jsonl", "out.jsonl.gz"])
def test_full_disk_error_names_file_and_preserves_it(tmp_path, name):
    output = write_file(tmp_path / name, "old")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
    result = run_cli(*CORPUS_COMMAND, "synthetic:train", "--output", output, setup_code=limit, text=True)
    (message,) = result.stderr.splitlines()
    assert (result.returncode, f"Cannot write {output}: File too large" in message) == (2, True)
    assert (list(tmp_path.iterdir()), output.read_text()) == ([output], "old")


def test_stdout_is_utf8_in_any_locale(tmp_path):
    corpus, environment = write_parallel_text(tmp_path, [("犬", "dog")]), os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert "犬".encode() in run_cli(*CORPUS_COMMAND, corpus, stdout=subprocess.PIPE, env=environment, check=True).stdout


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports")
@pytest.mark.parametrize("command", ["average", "experiment", "plot"])
def test_help_does_not_import_torch(command):
    result = run_cli(command, "--help", setup_code="import sys; sys.modules['torch'] = None", stdout=subprocess.PIPE)
    assert result.returncode == 0, result.stderr
    assert f"usage: hf-mlo {command}".encode() in result.stdout

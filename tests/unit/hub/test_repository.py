"""Pushes to a Hub whose requests fail."""

import json
import time
from collections import Counter
from pathlib import Path

import pytest

from hf_mlo.errors import RunError
from hf_mlo.hub.repository import Repository, Upload
from tests.helpers.mock_hub import run_mock_hub

FILES = {"README.md": b"---\nlanguage: [de]\n---\n", "config.json": b"{}", "model.safetensors": b"new"}
PREVIOUS_FILES = {
    "config.json": json.dumps({"format_version": 1, "auto_map": {"AutoConfig": "lstm.Config"}}).encode(),
    "lstm.py": b"pass",
    "equalizer.safetensors": b"old",
}


@pytest.fixture
def hub(tmp_path):
    with run_mock_hub(tmp_path / "home") as hub:
        hub.branches["owner/model", "main"] = dict(PREVIOUS_FILES)
        yield hub


@pytest.fixture(autouse=True)
def retry_delays(monkeypatch):
    retry_delays = []
    monkeypatch.setattr(time, "sleep", retry_delays.append)
    return retry_delays


def push_files(revision=None, files=FILES):
    repository, upload = Repository("model"), Upload("New", revision, None)
    upload.files = {name: Path(upload.staging_directory.name, name) for name in files}
    for name, path in upload.files.items():
        path.write_bytes(files[name])
    repository.create(None, None)
    return repository.push(upload, in_background=False).result()


@pytest.mark.parametrize("failure", [429, 500, 503, "disconnect"])
def test_push_retries_each_request(hub, failure):
    hub.get_failure = lambda request: failure if hub.requests.count(request) == 1 else None
    push_files("trial")
    assert hub.files("model", "trial") == FILES and hub.messages == ["New"]
    assert min(Counter(hub.requests).values()) >= 2


def test_push_deletes_only_the_tokenizer_files_that_it_supersedes(hub):
    stale_names = [
        "added_tokens.json",
        "special_tokens_map.json",
        "translation.json",
        "target_tokenizer/tokenizer.json",
    ]
    unrelated_files = {"notes.txt": b"", "checkpoint-1/added_tokens.json": b"{}"}
    hub.branches["owner/model", "main"] |= dict.fromkeys(stale_names, b"{}") | unrelated_files
    push_files()
    assert hub.files("model").keys() >= set(stale_names)
    files = FILES | {"tokenizer_config.json": b"{}", "tokenizer.json": b"{}"}
    push_files(files=files)
    assert hub.files("model") == files | unrelated_files


def test_push_survives_lost_commit_response(hub):
    hub.lost_response_count = 1
    push_files()
    assert hub.files("model") == FILES and hub.lost_response_count == 0


@pytest.mark.parametrize("path_suffix", ["/commit/main", "/revision/main"])
def test_push_fails_after_retries_and_changes_nothing(hub, retry_delays, path_suffix):
    hub.get_failure = lambda request: 503 if request.endswith(path_suffix) else None
    with pytest.raises(RunError, match=r"5 attempts.*503"):
        push_files()
    assert hub.files("model") == PREVIOUS_FILES and retry_delays == [1, 2, 4, 8]


def test_push_does_not_retry_rejection(hub, retry_delays):
    hub.should_reject_commit = lambda message: True
    with pytest.raises(RunError, match="Storage limit"):
        push_files()
    assert retry_delays == []

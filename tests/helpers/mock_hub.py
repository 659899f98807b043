"""A mock of the Hub on loopback. It serves the requests that the real client makes to push and to load."""

import base64
import hashlib
import json
import re
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import huggingface_hub.hf_api
import pytest
import transformers.utils.hub
from huggingface_hub import ModelCard, constants

TOKEN = "hf_mockHubSecret0123456789"
OWNER = "owner"
_REPO = r"([\w.-]+/[\w.-]+)"


class MockHub(ThreadingHTTPServer):
    """The server. Only `TOKEN` has write access.

    Attributes:
        branches: The files of each `(repository, branch)`, by name.
        commits: `(message, files)`, with all the files of the branch after each commit.
        should_reject_commit: Given a commit's message, returns True to reject it.
        get_failure: Given a request, returns a status or "disconnect" to make it fail.
        lost_response_count: The number of commits that succeed but get a 504 response.
        commit_gate: Commits block while this event is cleared.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.branches, self.snapshots, self.large_files, self.created = {}, {}, {}, {}
        self.requests, self.commits = [], []
        self.should_reject_commit = lambda message: False
        self.get_failure, self.lost_response_count = lambda request: None, 0
        self.commit_gate = threading.Event()
        self.commit_gate.set()

    def files(self, name, branch="main"):
        return self.branches[f"{OWNER}/{name}", branch]

    def card(self, name):
        return ModelCard(self.files(name)["README.md"].decode())

    @property
    def messages(self):
        return [message for message, _ in self.commits]

    def resolve(self, repo, revision):
        """Return the id of a commit, and its files."""
        if revision in self.snapshots:
            return revision, self.snapshots[revision]
        files = self.branches[repo, revision]
        sha = hashlib.sha1(repr((repo, sorted((name, _compute_digest(data)) for name, data in files.items()))).encode())
        self.snapshots[sha.hexdigest()] = dict(files)
        return sha.hexdigest(), files


def _compute_digest(data):
    return hashlib.sha256(data).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def handle_request(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = urlsplit(self.path).path
        self.server.requests.append(f"{self.command} {path}")
        if failure := self.server.get_failure(f"{self.command} {path}"):
            return None if failure == "disconnect" else self.send_reply({"error": "Try again"}, failure)
        if self.command == "POST" and self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self.send_reply({"error": "Invalid credentials"}, 401)
        routes = {
            "POST /api/repos/create": self.create_repository,
            "POST /api/validate-yaml": self.validate_card,
            f"POST /api/models/{_REPO}/branch/(.+)": self.create_branch,
            f"POST /api/models/{_REPO}/preupload/(.+)": self.preupload,
            f"POST /{_REPO}.git/info/lfs/objects/batch": self.create_upload_urls,
            r"PUT /large/(\w+)": self.store_large_file,
            f"POST /api/models/{_REPO}/commit/(.+)": self.commit,
            f"GET /api/models/{_REPO}(?:/revision/(.+))?": self.get_model_info,
            f"GET /api/models/{_REPO}/tree/([^/]+)": self.list_files,
            f"(?:GET|HEAD) /{_REPO}/resolve/([^/]+)/(.+)": self.download,
        }
        for pattern, route in routes.items():
            if match := re.fullmatch(pattern, f"{self.command} {path}"):
                try:
                    return route(*(unquote(part or "main") for part in match.groups()))
                except KeyError:
                    return self.send_reply({"error": "Not found"}, 404, {"X-Error-Code": "RepoNotFound"})
        return self.send_reply({"error": "Not found"}, 404, {"X-Error-Code": "EntryNotFound"})

    do_GET = do_HEAD = do_POST = do_PUT = handle_request

    def send_reply(self, content, status=200, headers=None):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def create_repository(self):
        request = json.loads(self.body)
        repo = f"{request['organization'] or OWNER}/{request['name']}"
        self.server.created.setdefault(repo, request)
        self.server.branches.setdefault((repo, "main"), {})
        self.send_reply({"url": f"{self.server.url}/{repo}"})

    def validate_card(self):
        """Apply the Hub's rules for the fields that trainers often get wrong."""
        data = ModelCard(json.loads(self.body)["content"]).data
        invalid_values = [code for code in data.language or [] if not re.fullmatch("[a-z]{2,3}", code)]
        names = filter(None, [data.base_model, *(data.datasets or [])])
        invalid_values += [name for name in names if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name)]
        self.send_reply(
            {"errors": [{"message": f"{value} is not valid"} for value in invalid_values]},
            400 if invalid_values else 200,
        )

    def create_branch(self, repo, name):
        self.server.branches.setdefault((repo, name), dict(self.server.branches[repo, "main"]))
        self.send_reply({})

    def preupload(self, repo, revision):
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = {path: "lfs" if path.endswith(".safetensors") else "regular" for path in paths}
        self.send_reply({"files": [{"path": path, "uploadMode": modes[path], "shouldIgnore": False} for path in paths]})

    def create_upload_urls(self, repo):
        objects = json.loads(self.body)["objects"]
        for lfs_object in objects:
            lfs_object["actions"] = {"upload": {"href": f"{self.server.url}/large/{lfs_object['oid']}"}}
        self.send_reply({"transfer": "basic", "objects": objects})

    def store_large_file(self, oid):
        self.server.large_files[_compute_digest(self.body)] = self.body
        self.send_reply({})

    def commit(self, repo, revision):
        self.server.commit_gate.wait(60)
        header, *lines = map(json.loads, self.body.splitlines())
        if self.server.should_reject_commit(header["value"]["summary"]):
            return self.send_reply({"error": "Storage limit reached"}, 403)
        files = self.server.branches[repo, revision]
        for operation, value in ((line["key"], line["value"]) for line in lines):
            if operation == "deletedFile":
                del files[value["path"]]
            elif operation == "lfsFile":
                files[value["path"]] = self.server.large_files[value["oid"]]
            else:
                files[value["path"]] = base64.b64decode(value["content"])
        self.server.commits.append((header["value"]["summary"], dict(files)))
        if self.server.lost_response_count:
            self.server.lost_response_count -= 1
            return self.send_reply({"error": "Gateway timeout"}, 504)
        sha, _ = self.server.resolve(repo, revision)
        return self.send_reply({"commitUrl": f"{self.server.url}/{repo}/commit/{sha}", "commitOid": sha})

    def get_model_info(self, repo, revision):
        sha, files = self.server.resolve(repo, revision)
        self.send_reply({"id": repo, "sha": sha, "siblings": [{"rfilename": name} for name in files]})

    def list_files(self, repo, revision):
        files = self.server.resolve(repo, revision)[1].items()
        self.send_reply(
            [{"type": "file", "path": name, "size": len(data), "oid": _compute_digest(data)} for name, data in files]
        )

    def download(self, repo, revision, name):
        sha, files = self.server.resolve(repo, revision)
        if name not in files:
            return self.send_reply({"error": "Not found"}, 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": sha})
        return self.send_reply(files[name], headers={"ETag": f'"{_compute_digest(files[name])}"', "X-Repo-Commit": sha})


@contextmanager
def run_mock_hub(home):
    """Point this process and its children at a new mock, with `TOKEN` in the environment and `home` as HF_HOME."""
    with MockHub() as hub, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        variables = {"HF_ENDPOINT": hub.url, "HF_TOKEN": TOKEN, "HF_HOME": home, "HF_HUB_CACHE": home / "hub"}
        variables |= {"HF_HUB_OFFLINE": 0, "HF_HUB_DISABLE_XET": 1, "HF_HUB_DISABLE_TELEMETRY": 1, "no_proxy": "*"}
        for name, value in variables.items():
            patch.setenv(name, str(value))
        # The libraries read the environment only when they are imported.
        values = {
            "ENDPOINT": hub.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_TOKEN_PATH": str(home / "token"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in values.items():
            patch.setattr(constants, name, value)
        patch.setattr(huggingface_hub.hf_api.api, "endpoint", hub.url)
        patch.setattr(transformers.utils.hub, "_hf_api", None)
        patch.setattr(socket, "create_connection", _restrict_connections(hub.server_address))
        try:
            yield hub
        finally:
            hub.commit_gate.set()
            hub.shutdown()


def _restrict_connections(allowed_address, connect=socket.create_connection):
    def connect_if_allowed(address, *args, **kwargs):
        if tuple(address) != allowed_address:
            pytest.fail(f"The client was about to connect to {address}, which is not the mock.")
        return connect(address, *args, **kwargs)

    return connect_if_allowed


def extract_snippet(card):
    return re.search(r"```python\n(.*?)^```", str(card), re.DOTALL | re.MULTILINE)[1]


def find_files_containing(files, *texts):
    """Return the names of the files that contain any of `texts`."""
    return [name for name, data in files.items() if any(str(text).encode() in data for text in texts)]

"""Uploads files to a repository on the Hub, one commit at a time, and records the pushes that fail."""

import logging
import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub import CommitInfo, CommitOperation, CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import HFValidationError, httpx, validate_repo_id

from hf_mlo.errors import RunError, UsageError
from hf_mlo.hub.files import WEIGHT_PATTERNS
from hf_mlo.models.saved_code import CODE_FILES, list_saved_code_files
from hf_mlo.tokenization.files import SAVED_FILE_PATTERNS

logger = logging.getLogger(__name__)

_RETRY_DELAYS_SECONDS = (1, 2, 4, 8)
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_TRANSIENT_ERRORS = (httpx.TimeoutException, httpx.NetworkError, httpx.RemoteProtocolError)


def resolve_repository_name(hub_model_id: str | None, output_dir: str) -> str:
    """Return `hub_model_id`, or else the name of `output_dir`. Raise a `UsageError` if the Hub would reject it."""
    name = hub_model_id or get_directory_name(output_dir)
    try:
        validate_repo_id(name)
    except HFValidationError as error:
        raise UsageError(
            f"{name!r} cannot name a repository on the Hub. Set `hub_model_id` to NAME or OWNER/NAME, using letters, "
            "digits, '-', '_' and '.'."
        ) from error
    return name


def get_directory_name(directory: str) -> str:
    """Return the last component of `directory`, after resolving `.` and `..` but not symbolic links."""
    return Path(os.path.normpath(Path(directory).absolute())).name


@dataclass
class Upload:
    """One commit.

    Attributes:
        staging_directory: Contains the files, and is deleted once the commit has succeeded or failed.
        files: The local path of each file, by its path in the repository.
    """

    message: str
    revision: str | None
    token: str | None = field(repr=False)
    staging_directory: TemporaryDirectory[str] = field(
        default_factory=lambda: TemporaryDirectory(prefix="hf-mlo-push-")
    )
    files: Mapping[str, Path] = field(default_factory=dict)


class Repository:
    """A model's repository, which may not exist yet.

    Attributes:
        name: Includes the owner once `create` has succeeded.
        failures: The error message of each push that has failed.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.failures: list[str] = []
        self._exists = False
        self._executor = ThreadPoolExecutor(max_workers=1)  # One thread, so that commits arrive in order.
        self._pushes: list[Future[CommitInfo]] = []

    @property
    def is_busy(self) -> bool:
        return bool(self._get_pending_pushes())

    def create(self, token: str | None, private: bool | None) -> None:
        if not self._exists:
            url = _call_with_retries(HfApi().create_repo, self.name, token=token, private=private, exist_ok=True)
            self.name, self._exists = url.repo_id, True

    def push(self, upload: Upload, *, in_background: bool) -> Future[CommitInfo]:
        """Queue `upload`. A failure sets a `RunError` on the future, and `in_background` also logs it."""
        future = self._executor.submit(self._commit, upload, in_background)
        self._pushes = [*self._get_pending_pushes(), future]
        return future

    def wait_for_pushes(self, max_pending: int = 0) -> None:
        """Block until at most `max_pending` pushes are unfinished."""
        pending_pushes = self._get_pending_pushes()
        if len(pending_pushes) > max_pending:
            logger.info(f"Waiting for the push to {self.name}.")
            wait(pending_pushes[: len(pending_pushes) - max_pending])

    def record_failure(self, commit_message: str, error: Exception, *, should_log: bool) -> RunError:
        """Add a message to `failures`, and return it as an exception."""
        message = (
            f'The push "{commit_message}" to {self.name} failed: {describe_error(error)} Local files are unchanged.'
        )
        self.failures.append(message)
        if should_log:
            logger.warning(message)
        return RunError(message)

    def _get_pending_pushes(self) -> list[Future[CommitInfo]]:
        return [push for push in self._pushes if not push.done()]

    def _commit(self, upload: Upload, in_background: bool) -> CommitInfo:
        api, revision = HfApi(token=upload.token), upload.revision
        try:
            if revision not in (None, "main") and not str(revision).startswith("refs/"):
                with suppress(HfHubHTTPError):  # If the branch does not exist afterwards, the commit reports that.
                    _call_with_retries(api.create_branch, self.name, branch=str(revision), exist_ok=True)
            return _call_with_retries(self._replace_model, api, upload)
        except Exception as error:  # The client's exceptions have no common base class.
            raise self.record_failure(upload.message, error, should_log=in_background) from error
        finally:
            upload.staging_directory.cleanup()

    def _replace_model(self, api: HfApi, upload: Upload) -> CommitInfo:
        """Each attempt lists the stale files again, since a commit may succeed although its response is lost."""
        operations: list[CommitOperation] = [
            *(CommitOperationDelete(name) for name in sorted(self._find_stale_files(api, upload))),
            *(CommitOperationAdd(name, path) for name, path in upload.files.items()),
        ]
        return api.create_commit(self.name, operations, commit_message=upload.message, revision=upload.revision)

    def _find_stale_files(self, api: HfApi, upload: Upload) -> set[str]:
        """Return the previous weights, tokenizer files and copies of our code that `upload` does not replace."""
        try:
            model_info = _call_with_retries(api.model_info, self.name, revision=upload.revision or "main")
        except HfHubHTTPError:
            return set()
        remaining_files = {file.rfilename for file in model_info.siblings or []} - upload.files.keys()
        stale_files = {
            name for name in remaining_files if any(fnmatchcase(name, pattern) for pattern in WEIGHT_PATTERNS)
        }
        for path in map(PurePosixPath, upload.files):
            if path.name == "tokenizer_config.json":
                stale_files |= {str(path.parent / name) for name in SAVED_FILE_PATTERNS}
            elif path.name == "config.json" and any(
                str(path.with_name(name)) in remaining_files for name in CODE_FILES
            ):
                code_files = list_saved_code_files(partial(self._download_file, api, upload, path.parent))
                stale_files |= {str(path.with_name(name)) for name in code_files}
        return stale_files & remaining_files

    def _download_file(self, api: HfApi, upload: Upload, directory: PurePosixPath, name: str) -> Path:
        download = partial(api.hf_hub_download, revision=upload.revision, cache_dir=upload.staging_directory.name)
        return Path(_call_with_retries(download, self.name, str(directory / name)))


def describe_error(error: Exception) -> str:
    """Return a one-line description of a failed request that never contains the token."""
    reason = " ".join(str(error).split())[:400].rstrip(".") or type(error).__name__
    if "Bearer" in reason:  # The client quotes a token that is not a valid header value, and logs are persistent.
        return "The token has a character that cannot be sent, such as a line break."
    if isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403):
        return f"{reason}. The push needs a token with write access: run `hf auth login`, or set HF_TOKEN."
    return f"{reason}."


def _call_with_retries[Response](request: Callable[..., Response], *args: Any, **kwargs: Any) -> Response:
    """Retry `request` after a transient failure. The client retries the file uploads of a commit, but nothing else."""
    delays = list(_RETRY_DELAYS_SECONDS)
    while True:
        try:
            return request(*args, **kwargs)
        except (HfHubHTTPError, *_TRANSIENT_ERRORS) as error:
            if isinstance(error, HfHubHTTPError) and error.response.status_code not in _TRANSIENT_STATUSES:
                raise
            if not delays:  # A different type, so that no caller retries it or treats it as a missing file.
                raise RunError(f"{len(_RETRY_DELAYS_SECONDS) + 1} attempts failed, the last with: {error}") from error
            logger.info(f"Retrying the request to the Hub in {delays[0]} s, after: {describe_error(error)}")
            time.sleep(delays.pop(0))

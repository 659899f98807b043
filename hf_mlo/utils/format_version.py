"""Rejecting files that a later release wrote."""

from pathlib import Path

from hf_mlo.errors import UsageError


def check_format_version(version: int, supported_version: int, source: str | Path) -> None:
    """Raise a `UsageError` if `version`, read from the file `source`, is above `supported_version`."""
    if version > supported_version:
        raise UsageError(
            f"{source} was written by a newer hf-mlo: it has format version {version}, and this hf-mlo reads up to "
            f"{supported_version}. Upgrade hf-mlo."
        )

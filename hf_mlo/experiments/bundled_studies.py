"""Find a study file by path or by bundled name. This module imports no torch, so `--help` can list the names."""

from pathlib import Path

from hf_mlo.errors import UsageError
from hf_mlo.utils.package_data import get_bundled_directory


def list_bundled_studies() -> dict[str, Path]:
    """Return the path of each bundled study, by name."""
    return {path.stem: path for path in sorted((get_bundled_directory("training_args") / "studies").glob("*.yaml"))}


def find_study_file(name_or_path: str) -> Path:
    if Path(name_or_path).is_file():
        return Path(name_or_path)
    bundled_studies = list_bundled_studies()
    name = name_or_path.removeprefix("studies/").removesuffix(".yaml")
    if name not in bundled_studies:
        raise UsageError(
            f"There is no study {name_or_path!r}. Pass a YAML file, or one of: {', '.join(bundled_studies)}."
        )
    return bundled_studies[name]

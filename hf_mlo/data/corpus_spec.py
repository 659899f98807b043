"""Parsing the values of `--train_file`, `--validation_file` and `--test_file`: `[NAME=]CORPUS[,option=value...]`."""

import glob
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hf_mlo.data.file_formats import strip_format_suffixes
from hf_mlo.errors import UsageError
from hf_mlo.utils.limits import check_limit

SPLITS = ("train", "validation", "test")
READER_OPTION_NAMES = ("source_lang", "target_lang", "source_column", "target_column")
_COMMON_OPTIONS = (*READER_OPTION_NAMES, "source_prefix")
_OPTIONS_BY_SPLIT = {
    "train": ("weight", *_COMMON_OPTIONS, "holdout"),
    "validation": ("weight", *_COMMON_OPTIONS),
    "test": _COMMON_OPTIONS,
}
_SET_NAME = re.compile(r"\w[\w.+-]*")
_OPTION_SEPARATOR = re.compile(r",(?=\w+=)")
_LANGUAGE_FIELD = re.compile(r"[._-]?\{lang\}")


@dataclass(frozen=True)
class CorpusSpec:
    """One corpus of a run. An option that is None defaults to the run's flag of the same name.

    Attributes:
        corpus: A CORPUS in any of its forms, or None for a split of `--dataset_name`.
        weight: How often an epoch contains each training pair, or a validation set's weight in the mean score.
        holdout: If False, no validation or test pairs are held out of this training corpus.
    """

    corpus: str | None = None
    name: str = ""
    weight: float = 1.0
    source_lang: str | None = None
    target_lang: str | None = None
    source_prefix: str | None = None
    source_column: str | None = None
    target_column: str | None = None
    holdout: bool = True

    @property
    def direction(self) -> dict[str, str]:
        """The languages and the source prefix that this corpus overrides."""
        names = ("source_lang", "target_lang", "source_prefix")
        return {name: value for name in names if (value := getattr(self, name)) is not None}


def parse_corpus_specs(
    flag_value: object, split: str, languages: dict[str, Any], *, needs_names: bool = False
) -> list[CorpusSpec]:
    """Parse the value of `--{split}_file`: a string, or a list of strings and dictionaries.

    Args:
        languages: The run's `source_lang` and `target_lang`.
        needs_names: Name even a single corpus after its file. Each of several corpora always gets a name.
    """
    if not flag_value:
        return []
    items = flag_value if isinstance(flag_value, list) else [flag_value]
    specs: dict[str, CorpusSpec] = {}
    for number, item in enumerate(items, 1):
        spec = _build_spec(dict(item) if isinstance(item, dict) else _parse_fields(str(item)), split, languages)
        if not spec.name and (needs_names or len(items) > 1):
            name = _derive_name(spec, languages)
            # Training files are often all called "train", and no output file is named after them.
            spec = replace(spec, name=f"{name}_{number}" if name in specs and split == "train" else name)
        if spec.name in specs:
            raise UsageError(f"--{split}_file has two sets called {spec.name!r}. Name each one: NAME={spec.corpus}.")
        specs[spec.name] = spec
    if not any(spec.weight for spec in specs.values()):
        raise UsageError(f"Every `weight` in --{split}_file is 0. Make at least one of them positive.")
    return list(specs.values())


def _parse_fields(text: str) -> dict[str, Any]:
    corpus, *options = [text] if os.path.lexists(text) else _OPTION_SEPARATOR.split(text)
    while options and os.path.lexists(options[0].split(",")[0]):  # Not an option, but the TARGET of SOURCE,TARGET.
        corpus += f",{options.pop(0)}"
    name, _, path = corpus.partition("=")
    has_name = path and _SET_NAME.fullmatch(name) and not _is_on_disk(corpus)
    fields = {"name": name, "corpus": path} if has_name else {"corpus": corpus}
    for key, value in (option.split("=", 1) for option in options):
        if key in fields:
            raise UsageError(f"{text} sets `{key}` twice, to {fields[key]!r} and to {value!r}. Keep one of them.")
        fields[key] = value
    return fields


def _is_on_disk(corpus: str) -> bool:
    """Return True if the "=" in `corpus` belongs to an existing file, prefix or directory, such as `year=2024/`."""
    prefix = re.split(r"[/,{*?[]", corpus)[0]
    return os.path.lexists(corpus) or (not prefix.endswith("=") and any(Path().glob(f"{glob.escape(prefix)}*")))


def _build_spec(fields: dict[str, Any], split: str, languages: dict[str, Any]) -> CorpusSpec:
    """Validate and convert `fields`. A language that equals the run's is not stored as an override."""
    if not fields.get("corpus"):
        raise UsageError(f"Each entry of --{split}_file needs a `corpus`; got {fields}.")
    subject = f"--{split}_file {fields['corpus']}"
    for name, value in fields.items():
        if name not in ("corpus", "name", *_OPTIONS_BY_SPLIT[split]):
            raise UsageError(f"{subject} has the option `{name}`. Choose from {', '.join(_OPTIONS_BY_SPLIT[split])}.")
        is_blank = not str(value).strip() and name != "source_prefix"
        if is_blank or not isinstance(value, str | int | float | Path) or (type(value) is bool and name != "holdout"):
            raise UsageError(f"`{name}` of {subject} cannot be {value!r}. In a recipe, put text in quotes.")
    values = {name: str(value) for name, value in fields.items() if value != languages.get(name)}
    if "name" in values and not _SET_NAME.fullmatch(values["name"]):
        raise UsageError(
            f"`name` of {subject} is used in file names, so it may contain only letters, digits and ._+-; "
            f"got {values['name']!r}."
        )
    if ("source_column" in values) != ("target_column" in values):
        raise UsageError(
            f"`source_column` and `target_column` of {subject} must be set together. Give both, or neither."
        )
    if (holdout := values.pop("holdout", "true").lower()) not in ("true", "false"):
        raise UsageError(f"`holdout` of {subject} must be true or false; got {holdout!r}.")
    try:
        weight = float(values.pop("weight", 1))
    except ValueError:
        raise UsageError(f"`weight` of {subject} must be a number; got {fields['weight']!r}.") from None
    check_limit("corpus weight", weight, f"`weight` of {subject}")
    return CorpusSpec(weight=weight, holdout=holdout == "true", **values)


def _derive_name(spec: CorpusSpec, languages: dict[str, Any]) -> str:
    """Return the stem of the corpus's first file, followed by its language pair if that differs from the run's."""
    file_name = Path(str(spec.corpus).split(",")[0]).name
    name = strip_format_suffixes(_LANGUAGE_FIELD.sub("", file_name))
    if spec.source_lang or spec.target_lang:
        name += f"_{spec.source_lang or languages['source_lang']}-{spec.target_lang or languages['target_lang']}"
    return re.sub(r"[^\w.-]+", "_", name).strip("_.") or "test"

"""Resolving a CORPUS argument to the files that it refers to."""

import glob
import os
import re
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from hf_mlo.data.file_formats import (
    BILINGUAL_SUFFIXES,
    CATALOGUE_SUFFIXES,
    COMPRESSION_SUFFIX_PATTERN,
    get_format_suffix,
    strip_compression_suffix,
)
from hf_mlo.data.readers.base import ReaderOptions
from hf_mlo.data.readers.catalogues import infer_locale
from hf_mlo.errors import UsageError
from hf_mlo.text.language_labels import find_closest_labels, get_label_language, is_reversed, reject_ambiguous_variants

_PACKAGE_PREFIX = "package:"
_GLOB_CHARACTER = re.compile(r"[*?[]")
_TEXT_SUFFIX = re.compile(r"\.(txt|xml|sgml?)$", re.IGNORECASE)

type FileGroup = tuple[Path, ...]
"""One file with both languages, or a source file followed by its references."""


class _MissingSideError(UsageError):
    """There is a file for one of the two languages, but none for the other."""


def resolve_corpus_files(corpus: str, options: ReaderOptions) -> tuple[list[FileGroup], list[Path]]:
    """Return the file groups to read and the skipped files. An existing file takes precedence over other forms."""
    path = _expand_user(corpus)
    if os.path.exists(path) and not path.is_dir():  # noqa: PTH110 (Path.exists raises for a name that is too long)
        return [(_require_file(corpus),)], []
    if corpus.startswith(_PACKAGE_PREFIX):
        return _group_files(corpus, _list_package_catalogues(corpus.removeprefix(_PACKAGE_PREFIX)), options)
    if "{lang}" in corpus:
        return _resolve_template(corpus, options), []
    if sides := _resolve_prefix(path, options):
        return [sides], []
    if os.path.isdir(path):  # noqa: PTH112
        return _group_files(corpus, _find_files(f"{glob.escape(str(path))}/**/*"), options)
    if "," in corpus:
        return [tuple(_require_file(name.strip()) for name in corpus.split(","))], []
    if _GLOB_CHARACTER.search(corpus) and (files := _find_files(str(path))):
        return _group_files(corpus, files, options, accept_any_suffix=True)
    raise UsageError(
        f"{corpus} does not exist, and neither do {corpus}.{options.source_lang} and {corpus}.{options.target_lang} "
        f"(paths are relative to {Path.cwd()}). Give a file with both languages, the common prefix of two files, "
        "SOURCE,TARGET, a path with {lang}, a directory or a glob."
    )


def _expand_user(name: str) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises for an unknown user)


def _require_file(name: str) -> Path:
    path = _expand_user(name)
    if not os.path.exists(path):  # noqa: PTH110
        raise UsageError(f"{name} does not exist. Check the path, which is relative to {Path.cwd()}.")
    if not path.is_file():
        raise UsageError(f"{name} is not a regular file. A corpus is read more than once, so save it to a file first.")
    return path


def _find_files(pattern: str) -> list[Path]:
    return sorted(filter(Path.is_file, map(Path, glob.glob(pattern, recursive=True))))  # noqa: PTH207


def _list_package_catalogues(package: str) -> list[Path]:
    try:
        files = metadata.files(package) or []
    except (metadata.PackageNotFoundError, ValueError):
        raise UsageError(f"The package {package!r} is not installed. Run `pip install {package}`.") from None
    return sorted(Path(file.locate()) for file in files if file.suffix in CATALOGUE_SUFFIXES)


def _resolve_template(template: str, options: ReaderOptions) -> list[FileGroup]:
    """Resolve a path in which `{lang}` matches any spelling of a language's code. The rest may be a glob."""
    pattern = str(_expand_user(template))
    exact_paths = [Path(pattern.replace("{lang}", code)) for code in (options.source_lang, options.target_lang)]
    if all(map(os.path.isfile, exact_paths)):
        return [tuple(exact_paths)]
    path_regex = _compile_template(pattern)
    labels_by_corpus: dict[str, dict[Path, str]] = {}
    for path in _find_files(pattern.replace("{lang}", "*") + "*"):
        if match := path_regex.fullmatch(str(path)):
            corpus_key = ""
            if _GLOB_CHARACTER.search(pattern):  # Paths that differ only in their language belong to one corpus.
                uncompressed_path = str(path.with_name(strip_compression_suffix(path)))
                corpus_key = uncompressed_path[: match.start("label")] + uncompressed_path[match.end("label") :]
            labels_by_corpus.setdefault(corpus_key, {})[path] = match["label"]
    groups = [sides for labels in labels_by_corpus.values() if (sides := _select_sides(labels, options))]
    return groups or [tuple(_require_file(str(path)) for path in exact_paths)]


def _compile_template(pattern: str) -> re.Pattern[str]:
    """Return a regex for `pattern` in which every `{lang}` matches the same text, the group `label`."""
    first, second, *others = (
        re.escape(fragment).replace(r"\*", ".*?").replace(r"\?", ".") for fragment in pattern.split("{lang}")
    )
    regex = "(?P=label)".join([rf"{first}(?P<label>[^/.]+){second}", *others])
    return re.compile(f"{regex}{COMPRESSION_SUFFIX_PATTERN}?")


def _resolve_prefix(prefix: Path, options: ReaderOptions) -> FileGroup | None:
    name_regex = re.compile(rf"{re.escape(prefix.name.rstrip('._-'))}(?:-src|-ref)?[._-]([^.]+)")
    labels = {}
    for path in _find_files(f"{glob.escape(str(prefix))}*") if prefix.name else []:
        if match := name_regex.fullmatch(_TEXT_SUFFIX.sub("", strip_compression_suffix(path))):
            labels[path] = match[1]
    return _select_sides(labels, options)


def _select_sides(labels: dict[Path, str], options: ReaderOptions) -> FileGroup | None:
    """Return the source and target among files that differ only in their language label, or None if neither exists."""
    source_lang, target_lang = options.source_lang, options.target_lang
    # The shorter name comes first, so that train.de is preferred to train.de.gz.
    paths = sorted(labels, key=lambda path: (len(path.name), path))
    # In news.de-en.tsv, "de-en" is a language pair and not a region of German.
    paths = [path for path in paths if not _is_language_pair(labels[path], source_lang, target_lang)]

    def find_side(language: str, other_language: str, flag: str) -> Path | None:
        indices = find_closest_labels([labels[path] for path in paths], language, other_language)
        if not indices:
            return None
        reject_ambiguous_variants(paths[indices[0]].parent, [labels[paths[index]] for index in indices], language, flag)
        return paths[indices[0]]

    source_path = find_side(source_lang, target_lang, "--source_lang")
    target_path = find_side(target_lang, source_lang, "--target_lang")
    if source_path and target_path:
        if source_path == target_path:
            raise UsageError(f"{source_path} would be both the source and the target. Give the files as SOURCE,TARGET.")
        return source_path, target_path
    if existing_path := source_path or target_path:
        missing_language = target_lang if source_path else source_lang
        prefix, _, suffix = str(existing_path).rpartition(labels[existing_path])
        raise _MissingSideError(
            f"{prefix}{missing_language}{suffix} does not exist, so {existing_path} has no parallel file. "
            "Check --source_lang and --target_lang, or give the files as SOURCE,TARGET."
        )
    return None


def _is_language_pair(label: str, source_lang: str, target_lang: str) -> bool:
    codes = re.split("[-_]", label)
    return len(codes) == 2 and is_reversed(codes[0], codes[1], source_lang, target_lang) is not None


def _is_bilingual_name(path: Path) -> bool:
    return get_format_suffix(path) in BILINGUAL_SUFFIXES


def _group_files(
    corpus: str, files: list[Path], options: ReaderOptions, *, accept_any_suffix: bool = False
) -> tuple[list[FileGroup], list[Path]]:
    """Return the file groups among `files`, and the skipped files. A glob's matches may have any suffix."""
    catalogues = [path for path in files if get_format_suffix(path) in CATALOGUE_SUFFIXES]
    groups: list[FileGroup]
    errors: list[_MissingSideError] = []
    if catalogues:
        # The files beside catalogues are a program's other data, or the same messages in another format.
        groups = [(path,) for path in _select_catalogues(corpus, catalogues, options)]
    else:
        groups, monolingual_files, errors = _find_parallel_files(files, options)
        other_files = [path for path in files if path not in monolingual_files]
        groups += [(path,) for path in other_files if accept_any_suffix or _is_bilingual_name(path)]
    if not groups:
        if errors:
            raise errors[0]
        suffixes = ", ".join(sorted({get_format_suffix(path) for path in files} - {""})[:10]) or "no suffix"
        raise UsageError(
            f"{corpus} contains no {options.source_lang}-{options.target_lang} corpus among its {len(files)} files "
            f"({suffixes}). Check --source_lang and --target_lang, or give the files explicitly."
        )
    used_files = {path for group in groups for path in group}
    return sorted(groups), [path for path in files if path not in used_files]


def _find_parallel_files(
    files: Iterable[Path], options: ReaderOptions
) -> tuple[list[FileGroup], set[Path], list[_MissingSideError]]:
    """Find the files that are named after the two languages.

    Returns:
        The source-target groups; all monolingual files that share a prefix with such a file; and an error for each
        file, such as `README.en`, whose other side is missing.
    """
    labels_by_prefix: dict[tuple[Path, str], dict[Path, str]] = {}
    for path in files:
        prefix, _, label = _TEXT_SUFFIX.sub("", strip_compression_suffix(path)).rpartition(".")
        labels_by_prefix.setdefault((path.parent, re.sub("-(src|ref)$", "", prefix)), {})[path] = label
    groups, errors = [], []
    monolingual_files: set[Path] = set()
    for labels in labels_by_prefix.values():
        try:
            sides = _select_sides(labels, options)
        except _MissingSideError as error:
            errors.append(error)
            monolingual_files.update(path for path in labels if not _is_bilingual_name(path))
            continue
        if sides:
            groups.append(sides)
            monolingual_files.update(path for path in labels if path in sides or not _is_bilingual_name(path))
    return groups, monolingual_files, errors


def _select_catalogues(corpus: str, catalogues: list[Path], options: ReaderOptions) -> list[Path]:
    """Return one language's catalogues from a locale tree, preferring a PO file to its compiled MO file."""
    locales = sorted({infer_locale(path) for path in catalogues} - {""})
    selected_locales = {""}
    for code, flag in ((options.target_lang, "--target_lang"), (options.source_lang, "--source_lang")):
        # Beside other locales, an English one only rewords the English msgids.
        if len(locales) > 1 and get_label_language(code) == "en":
            continue
        if matches := [locales[index] for index in find_closest_labels(locales, code)]:
            reject_ambiguous_variants(corpus, matches, code, flag)
            selected_locales.update(matches)
            break
    path_by_stem: dict[Path, Path] = {}
    for path in sorted(catalogues, key=lambda path: get_format_suffix(path) != ".po"):
        if infer_locale(path) in selected_locales:
            path_by_stem.setdefault(path.with_name(strip_compression_suffix(path)).with_suffix(""), path)
    return list(path_by_stem.values())

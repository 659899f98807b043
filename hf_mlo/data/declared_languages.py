"""The languages that a corpus's files declare, and a check that one code does not match two variants of a language."""

import re
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

from hf_mlo.data.file_formats import (
    BILINGUAL_SUFFIXES,
    BILINGUAL_XML_FORMATS,
    CATALOGUE_SUFFIXES,
    FileFormat,
    detect_content_format,
    get_format_suffix,
)
from hf_mlo.data.path_resolution import FileGroup
from hf_mlo.data.readers.base import ReaderOptions
from hf_mlo.data.readers.columns import extract_language_label, find_role_columns
from hf_mlo.data.readers.text import read_head_text, read_text_chunks
from hf_mlo.text.language_labels import (
    compute_label_distance,
    find_source_and_target_labels,
    get_label_language,
    reject_ambiguous_variants,
)

# Notes, properties and rejected suggestions also declare languages, which are irrelevant to the pairs.
_XML_LANGUAGE_TAG = re.compile(r"<(?:\w+:)?(?:tuv|langSet|langSec|file|xliff|src|ref)\s[^<>]*")
_LANGUAGE_ATTRIBUTE = re.compile(
    r"""[\s:](?:lang|srcLang|trgLang|source-language|target-language)\s*=\s*["']([^"']+)["']"""
)
_TMX_SOURCE_LANGUAGE = re.compile(r"""\ssrclang\s*=\s*["']([^"']+)""")
_CATALOGUE_LANGUAGE = re.compile(r'(?:^"?|X-Source-)Language: *([\w@-]+)', re.MULTILINE)
_CELL_SEPARATOR = re.compile(r'[\t,;|":\r\n]')


def read_declared_languages(path: Path, options: ReaderOptions) -> list[str]:
    """Return the languages that a bilingual file declares, in order. Searching is much faster than parsing the file."""
    head, suffix = read_head_text(path), get_format_suffix(path)
    if detect_content_format(head) in BILINGUAL_XML_FORMATS:
        chunks = read_text_chunks(path, options, declared=True)
        tags = (tag for chunk in chunks for tag in dict.fromkeys(_XML_LANGUAGE_TAG.findall(chunk)))
        return list(dict.fromkeys(language for tag in tags for language in _LANGUAGE_ATTRIBUTE.findall(tag)))
    if suffix in CATALOGUE_SUFFIXES:
        return ["en", *_CATALOGUE_LANGUAGE.findall(head)]
    if suffix not in BILINGUAL_SUFFIXES:
        return []
    cells = _split_first_record(head)
    languages = _extract_languages(cells)
    # If two other columns are the source and the target, "id" is the row number and not Indonesian.
    languages_without_id = [language for language in languages if language.lower() != "id"]
    has_both_sides = len(set(languages_without_id)) > 1 or all(find_role_columns(cells))
    return languages_without_id if has_both_sides else languages


def contains_pairs(path: Path) -> bool:
    """Return True if the file's format, or the names of its columns or keys, show that it contains both languages."""
    head, suffix = read_head_text(path), get_format_suffix(path)
    content_format = detect_content_format(head)
    if content_format is FileFormat.WMT_XML:  # Other formats also have the root element <dataset>.
        return "<src" in head
    if content_format in BILINGUAL_XML_FORMATS or suffix in (*CATALOGUE_SUFFIXES, ".parquet"):
        return True
    if content_format is FileFormat.MTEVAL or suffix not in BILINGUAL_SUFFIXES:
        return False
    cells = _split_first_record(head)
    return len(set(_extract_languages(cells))) > 1 or all(find_role_columns(cells))


def _split_first_record(head: str) -> list[str]:
    """Return the cells of a table's first row, or the keys and values of the first JSON object."""
    terminator = "}" if head.startswith(("{", "[")) else "\n"
    return _CELL_SEPARATOR.split(head.partition(terminator)[0])


def _extract_languages(cells: list[str]) -> list[str]:
    return list(filter(get_label_language, map(extract_language_label, cells)))


def reject_mixed_variants(name: str, file_groups: Sequence[FileGroup], options: ReaderOptions) -> None:
    """Raise `UsageError` if `zh` would match zh-CN in one file or unit and zh-TW in another. No reader sees both."""
    if options.source_column:
        return
    is_only_group = len(file_groups) == 1
    group_labels = [_find_side_labels(files, options, is_only_group) for files in file_groups if files]
    group_labels = [sides for sides in group_labels if all(sides)]
    for side_index, (code, flag) in enumerate(
        [(options.source_lang, "--source_lang"), (options.target_lang, "--target_lang")]
    ):
        # A company's memories often differ in their variant of English. On the source side that does no harm.
        if side_index == 0 and get_label_language(code) == "en":
            continue
        labels = sorted({label for sides in group_labels for label in sides[side_index]})
        for label_pair in combinations(labels, 2):
            if compute_label_distance(*label_pair) is None:
                reject_ambiguous_variants(name, label_pair, code, flag)


def _find_side_labels(files: FileGroup, options: ReaderOptions, is_only_group: bool) -> list[list[str]]:
    """Return the labels in `files` that match the source language, and those that match the target language."""
    head = read_head_text(files[0])
    is_xml = len(files) == 1 and detect_content_format(head) in BILINGUAL_XML_FORMATS
    if is_only_group and not is_xml:
        return [[], []]
    if len(files) > 1:
        labels = [label for path in files for label in (*path.name.split("."), path.parent.name)]
    else:
        labels = read_declared_languages(files[0], options)
    side_indices = find_source_and_target_labels(labels, options.source_lang, options.target_lang)
    # Only XML declares the languages for each unit. The table reader rejects two columns that match one code.
    sides = [[labels[index] for index in (indices if is_xml else indices[:1])] for indices in side_indices]
    # If a memory has both de-DE and de-AT, "de" means its original language.
    original_language = match[1] if (match := _TMX_SOURCE_LANGUAGE.search(head)) else ""
    return [
        [label for label in side if compute_label_distance(label, original_language) == 0] or side for side in sides
    ]

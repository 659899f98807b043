"""Read the translations, references and source text of one test set, which must be aligned sentence by sentence."""

import io
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hf_mlo.data.cleaning import iterate_evaluation_pairs
from hf_mlo.data.corpus import Corpus, make_file_shard
from hf_mlo.data.corpus_check import reject_corpus_errors
from hf_mlo.data.declared_languages import contains_pairs, read_declared_languages
from hf_mlo.data.file_formats import XML_CORPUS_FORMATS, detect_content_format
from hf_mlo.data.readers.base import ReaderOptions
from hf_mlo.data.readers.wmt import parse_segments_by_id
from hf_mlo.data.report import CorpusStatistics, log_corpus_warnings
from hf_mlo.data.scored_file_check import Column, reject_misaligned_columns, reject_non_sentences, reject_special_tokens
from hf_mlo.errors import UsageError
from hf_mlo.text.language_labels import compute_label_distance
from hf_mlo.utils.text_io import MAX_SEGMENT_BYTES, STANDARD_INPUT, decode_lines, find_declared_encoding, open_binary

logger = logging.getLogger(__name__)

_FORMAT_DETECTION_LINE_COUNT = 100
# Even in UTF-32, this many bytes without a line ending exceed `MAX_SEGMENT_BYTES`.
_READ_BLOCK_BYTES = 5 * MAX_SEGMENT_BYTES


@dataclass(frozen=True)
class ScoringFiles:
    """The files of one test set. The path "-" is standard input.

    A file has one sentence per line, or is SGML. A reference or source file may also be bilingual, such as TMX or WMT's
    XML, and then provides every reference that it has in `target_lang`.

    Attributes:
        system_paths: One file of translations for each system.
        encoding: The encoding of files that are not UTF-8 and have no byte-order mark.
        source_lang, target_lang: Select the sides of a bilingual file. By default, the file's declared languages do.
        trust_data: Score files that look shifted, swapped, split into subwords, or otherwise unsuitable.
    """

    system_paths: Sequence[str]
    reference_paths: Sequence[str] = ()
    source_path: str | None = None
    encoding: str | None = None
    source_lang: str | None = None
    target_lang: str = ""
    trust_data: bool = False


class AlignedTexts(NamedTuple):
    """`systems` has one list of sentences for each system, and `references` one tuple for each sentence."""

    systems: list[list[str]]
    references: list[tuple[str, ...]]
    sources: list[str] | None


def read_aligned_files(files: ScoringFiles) -> AlignedTexts:
    """Read `files`, including blank lines. Raise `UsageError` if they do not have the same sentences."""
    if [*files.system_paths, *files.reference_paths, files.source_path].count("-") > 1:
        raise UsageError("Standard input (-) can be used for one file only.")
    columns = [_read_text_column(path, files) for path in files.system_paths]
    for path in files.reference_paths:
        columns += _read_columns(path, files, is_source=False)
    if files.source_path:
        columns += _read_columns(files.source_path, files, is_source=True)
    columns = _truncate_to_common_length(_extract_sgml_segments(columns))
    source = columns.pop() if files.source_path else None
    systems, references = columns[: len(files.system_paths)], columns[len(files.system_paths) :]
    if references and not files.trust_data:
        reject_special_tokens(references[0], systems)
        reject_misaligned_columns(references[0], [*systems, *references[1:]], source)
    return AlignedTexts(
        [column.lines for column in systems],
        list(zip(*(column.lines for column in references), strict=True)),
        source.lines if source else None,
    )


def is_bilingual_path(path: str) -> bool:
    return Path(path).is_file() and contains_pairs(Path(path))


def _read_columns(path: str, files: ScoringFiles, is_source: bool) -> list[Column]:
    """Return the one column of a text file, or either the source or the reference columns of a bilingual file."""
    if not is_bilingual_path(path):
        return [_read_text_column(path, files)]
    options = ReaderOptions(*_resolve_languages(Path(path), files, is_source), files.encoding)
    sources, references = _read_bilingual_file(Path(path), options, files.trust_data)
    return [Column(path, lines) for lines in ([sources] if is_source else references)]


def _read_text_column(path: str, files: ScoringFiles) -> Column:
    name = STANDARD_INPUT if path == "-" else path
    with open_binary(None if path == "-" else path) as stream:
        # With all bytes in memory, UTF-8 can be detected in a pipe too, and overrides `files.encoding`.
        data = b"".join(_read_blocks(stream))
    encoding = files.encoding or (find_declared_encoding(data) if data.startswith(b"<?xml") else None)
    column = Column(name, list(decode_lines(io.BytesIO(data), name, encoding)))
    if not files.trust_data:
        reject_non_sentences(column)
    return column


def _read_blocks(stream: io.BufferedIOBase) -> Iterator[bytes]:
    """Yield the bytes of `stream`, but stop inside a line that is so long that `decode_lines` will reject it."""
    has_line_feed = False
    while block := stream.read(_READ_BLOCK_BYTES):
        yield block
        has_line_feed = has_line_feed or b"\n" in block
        if len(block) == _READ_BLOCK_BYTES and (b"\n" if has_line_feed else b"\r") not in block:
            return


def _resolve_languages(path: Path, files: ScoringFiles, is_source: bool) -> tuple[str, str]:
    """Return the source and target language to read from the bilingual file `path`."""
    declared = read_declared_languages(path, ReaderOptions(files.source_lang or "", files.target_lang, files.encoding))
    target_lang = files.target_lang or (declared[-1] if declared else "")
    if files.source_lang:
        return files.source_lang, target_lang
    candidates = [language for language in declared if compute_label_distance(language, target_lang) is None]
    if is_source and any(compute_label_distance(language, candidates[0]) is None for language in candidates):
        raise UsageError(f"The source in {path} could be {' or '.join(candidates)}. Choose one with --source_lang.")
    return next(iter(candidates), "source"), target_lang


def _read_bilingual_file(path: Path, options: ReaderOptions, trust_data: bool) -> tuple[list[str], list[list[str]]]:
    """Return the sources, and one list for each reference, as training reads them for a test set."""
    corpus, statistics = Corpus(str(path), [make_file_shard((path,))], options), CorpusStatistics()
    pairs = list(iterate_evaluation_pairs(corpus, statistics))
    if not trust_data:
        reject_corpus_errors(corpus, statistics)
    log_corpus_warnings(corpus, statistics)
    if statistics.dropped_count:
        logger.info("%s: %d segments without a finished translation were skipped.", path, statistics.dropped_count)
    # A pair with fewer references than the others repeats its first.
    references = [
        [pair.targets[index if index < len(pair.targets) else 0] for pair in pairs]
        for index in range(statistics.reference_count)
    ]
    return [pair.source for pair in pairs], references


def _extract_sgml_segments(columns: list[Column]) -> list[Column]:
    """Replace each SGML column by its segments, matched by document and segment id, in the order of the first."""
    segments_by_index = {
        index: parse_segments_by_id("\n".join(lines), name)
        for index, (name, lines) in enumerate(columns)
        if detect_content_format("\n".join(lines[:_FORMAT_DETECTION_LINE_COUNT])) in XML_CORPUS_FORMATS
    }
    if not segments_by_index:
        return columns
    first_index = min(segments_by_index)
    segment_ids = segments_by_index[first_index].keys()
    result = list(columns)
    for index, segments in segments_by_index.items():
        name = columns[index].name
        if unmatched_ids := segments.keys() ^ segment_ids:
            document_id, segment_id = min(unmatched_ids)
            raise UsageError(
                f"Only one of {columns[first_index].name} and {name} has segment {segment_id} of document "
                f"{document_id!r}. Pass files of the same test set."
            )
        result[index] = Column(name, [segments[key] for key in segment_ids])
    return result


def _truncate_to_common_length(columns: list[Column]) -> list[Column]:
    """Return `columns` with equally many lines. Only blank lines may follow the end of the shortest column."""
    shortest = min(columns, key=lambda column: len(column.lines))
    line_count = len(shortest.lines)
    if any(line.strip() for column in columns for line in column.lines[line_count:]):
        first = columns[0]
        mismatch = next(column for column in columns if len(column.lines) != len(first.lines))
        raise UsageError(
            f"{first.name} has {len(first.lines)} lines, but {mismatch.name} has {len(mismatch.lines)}. "
            "Each file needs one line for each sentence of the test set, including blank ones."
        )
    if not line_count:
        raise UsageError(f"{shortest.name} is empty, so there is nothing to score.")
    for name, lines in columns:
        if len(lines) > line_count:
            logger.info("%s: the blank lines after line %d were ignored, as another file ends there.", name, line_count)
    return [Column(name, lines[:line_count]) for name, lines in columns]

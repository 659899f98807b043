"""Selection of the reader for a file, or for a group of parallel files."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from hf_mlo.data.file_formats import (
    BILINGUAL_SUFFIXES,
    FileFormat,
    describe_unaligned_format,
    detect_content_format,
    detect_corpus_format,
    find_xml_root,
    get_format_suffix,
)
from hf_mlo.data.readers.base import NoCorpusError, Pair, ReaderOptions
from hf_mlo.data.readers.catalogues import read_catalogue
from hf_mlo.data.readers.parallel_text import has_talk_tags, read_parallel_text, read_talks
from hf_mlo.data.readers.records import read_json, read_parquet
from hf_mlo.data.readers.tables import read_table
from hf_mlo.data.readers.termbases import read_tbx
from hf_mlo.data.readers.text import read_head, read_head_text
from hf_mlo.data.readers.translation_memory import read_tmx, read_xliff
from hf_mlo.data.readers.verses import join_ranges
from hf_mlo.data.readers.wmt import read_mteval, read_wmt_xml
from hf_mlo.errors import UsageError


def read_files(paths: Sequence[Path], options: ReaderOptions) -> Iterator[Pair]:
    """Read one file that contains both languages, or a source file followed by its reference files."""
    for path in paths:
        if not read_head(path):
            error_class = NoCorpusError if len(paths) == 1 else UsageError
            raise error_class(f"{path} is empty (0 lines), so there is no usable pair. Copy or export it again.")
    return _read_bilingual_file(paths[0], options) if len(paths) == 1 else _read_parallel_files(paths, options)


def _read_bilingual_file(path: Path, options: ReaderOptions) -> Iterator[Pair]:
    match detect_corpus_format(path, read_head(path)):
        case FileFormat.TABLE:
            return join_ranges(read_table(path, options))
        case FileFormat.JSON:
            return join_ranges(read_json(path, options))
        case FileFormat.PARQUET:
            return join_ranges(read_parquet(path, options))
        case FileFormat.PO | FileFormat.MO:
            return read_catalogue(path, options)
        case FileFormat.TMX:
            return read_tmx(path, options)
        case FileFormat.XLIFF:
            return read_xliff(path, options)
        case FileFormat.TBX:
            return read_tbx(path, options)
        case FileFormat.WMT_XML:
            return read_wmt_xml(path, options)
        case FileFormat.MTEVAL:
            return read_mteval([path], options)
        case FileFormat.TEXT:
            _reject_unaligned_format(path, read_head_text(path), get_format_suffix(path))
            return join_ranges(read_table(path, options, has_table_suffix=False))
        case FileFormat.ARCHIVE:
            raise NoCorpusError(f"{path} is a workbook or an archive. Save the sheet as CSV, or unpack the archive.")
        case FileFormat.OTHER_XML | FileFormat.QT_LINGUIST:
            root = find_xml_root(read_head_text(path))
            reason = f"its root element is <{root}>" if root else "it does not start with an XML element"
            raise NoCorpusError(
                f"{path} is not TMX, XLIFF, TBX, or the XML of WMT or IWSLT: {reason}. Export it as TMX or CSV."
            )


def _read_parallel_files(paths: Sequence[Path], options: ReaderOptions) -> Iterator[Pair]:
    heads = [read_head_text(path) for path in paths]
    is_mteval = [detect_content_format(head) is FileFormat.MTEVAL for head in heads]
    if all(is_mteval):
        return read_mteval(paths, options)
    if any(is_mteval):
        raise UsageError(
            f"{paths[is_mteval.index(True)]} is SGML or XML, but {paths[is_mteval.index(False)]} is not. "
            "Give both sides in one format."
        )
    suffixes = {get_format_suffix(path) for path in paths}
    if suffixes <= BILINGUAL_SUFFIXES:
        raise UsageError(
            f"{paths[0]} and {paths[1]} have the suffixes of bilingual formats, so their lines cannot be paired. "
            "To read several files that each contain both languages, give their directory or a glob."
        )
    if any(map(has_talk_tags, paths, heads)):
        return read_talks(paths, options)
    # Suffixes such as .arb and .ts are also language codes, so only one that all sides share identifies a format.
    shared_suffix = suffixes.pop() if len(suffixes) == 1 else ""
    for path, head in zip(paths, heads, strict=True):
        _reject_unaligned_format(path, head, shared_suffix)
    return join_ranges(read_parallel_text(paths, options))


def _reject_unaligned_format(path: Path, head: str, suffix: str) -> None:
    if format_name := describe_unaligned_format(head, suffix):
        raise NoCorpusError(
            f"{path} contains {format_name}, an unsupported format: its lines are not aligned with a translation's. "
            "Align the two languages with a tool for that format, and export TMX, XLIFF, PO or TSV."
        )

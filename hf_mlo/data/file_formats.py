"""Detection of a file's format from its name and the start of its content."""

import re
from collections.abc import Sequence
from enum import Enum, auto
from pathlib import Path

from hf_mlo.utils.text_io import COMPRESSION_SUFFIXES, decode_head


class FileFormat(Enum):
    TEXT = auto()
    """No other format was detected. It may still be a table without a table's suffix."""
    TABLE = auto()
    JSON = auto()
    PARQUET = auto()
    PO = auto()
    MO = auto()
    TMX = auto()
    XLIFF = auto()
    TBX = auto()
    WMT_XML = auto()
    MTEVAL = auto()
    """NIST's layout, used by WMT's SGML and IWSLT's XML."""
    QT_LINGUIST = auto()
    OTHER_XML = auto()
    ARCHIVE = auto()
    """An archive, or a workbook, which is one too."""


BILINGUAL_XML_FORMATS = frozenset({FileFormat.TMX, FileFormat.XLIFF, FileFormat.TBX, FileFormat.WMT_XML})
XML_CORPUS_FORMATS = BILINGUAL_XML_FORMATS | {FileFormat.MTEVAL}
_DOCUMENT_FORMATS = frozenset(
    {FileFormat.PO, FileFormat.MO, FileFormat.XLIFF, FileFormat.TMX, FileFormat.TBX, FileFormat.QT_LINGUIST}
)

_FORMAT_BY_SUFFIX = {
    **dict.fromkeys((".tsv", ".csv", ".tab"), FileFormat.TABLE),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), FileFormat.JSON),
    **dict.fromkeys((".po", ".pot"), FileFormat.PO),
    **dict.fromkeys((".xlf", ".xliff", ".sdlxliff", ".mqxliff", ".mxliff"), FileFormat.XLIFF),
    ".mo": FileFormat.MO,
    ".parquet": FileFormat.PARQUET,
    ".tmx": FileFormat.TMX,
    ".tbx": FileFormat.TBX,
    ".xml": FileFormat.OTHER_XML,
    ".tar": FileFormat.ARCHIVE,
}
CATALOGUE_SUFFIXES = (".po", ".mo")
BILINGUAL_SUFFIXES = frozenset(_FORMAT_BY_SUFFIX) - {".pot", ".mxliff", ".tar"}
"""The suffixes of the files in a directory that are read as corpora with both languages."""
COMPRESSION_SUFFIX_PATTERN = f"(?:{'|'.join(map(re.escape, COMPRESSION_SUFFIXES))})"
_COMPRESSION_SUFFIX = re.compile(f"{COMPRESSION_SUFFIX_PATTERN}$", re.IGNORECASE)
# The names of output files depend on this list, so it must not grow with `_FORMAT_BY_SUFFIX`.
_SUFFIXES_OMITTED_FROM_NAMES = re.compile(
    rf"(?:\.(?:txt|tsv|csv|jsonl?|parquet|xml|sgm|tmx|xlf|xliff|po|mo))?{COMPRESSION_SUFFIX_PATTERN}?$"
)

_FORMAT_BY_MAGIC = {
    b"PK\x03\x04": FileFormat.ARCHIVE,
    b"\xd0\xcf\x11\xe0": FileFormat.ARCHIVE,
    b"PAR1\x15": FileFormat.PARQUET,
    b"\xde\x12\x04\x95": FileFormat.MO,
    b"\x95\x04\x12\xde": FileFormat.MO,
}
_TAR_MAGIC, _TAR_MAGIC_OFFSET = b"ustar\0", 257
_FORMAT_BY_XML_ROOT = {
    **dict.fromkeys(("mteval", "srcset", "refset", "tstset"), FileFormat.MTEVAL),
    **dict.fromkeys(("martif", "tbx"), FileFormat.TBX),
    "tmx": FileFormat.TMX,
    "xliff": FileFormat.XLIFF,
    "dataset": FileFormat.WMT_XML,
    "ts": FileFormat.QT_LINGUIST,
}
_XML_ROOT = re.compile(
    r"(?:\s|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^\[>]*(?:\[.*?\])?\s*>)*+<(?:\w+:)?([\w-]+)", re.DOTALL | re.IGNORECASE
)
_PO_START = re.compile(r'(?:\s|#[^\r\n]*)*+(?:msgctxt|msgid)\s*"(?s:.*?)\smsgstr')
_PO_ENTRY = re.compile(r'^msgid ".*\n(".*\n)*msgstr "', re.MULTILINE)
_JSON_START = re.compile(r'(\[\s*)?\{\s*"')
_JSON_RECORD = re.compile(r'\{\s*"[^"]*"\s*:')
_PROSE_SAMPLE_LINES = 100

# Monolingual formats indexed by time or by key, in which line N of a file does not translate line N of another.
_UNALIGNED_FORMAT_STARTS = {
    "SRT subtitles": r"(\d+\s+)?\d[\d:,.]+ *--> *\d",
    "WebVTT subtitles": r"WEBVTT\b",
    "SubStation subtitles": r"\[Script Info\]",
    "SBV or MicroDVD subtitles": r"\d+:\d\d:\d\d\.\d+,\d+:\d\d:|\{\d+\}\{\d+\}",
    "Apple .strings": r'(?s:\s|/\*.*?\*/|//[^\n]*)*+"(\\.|[^"\\])*+"\s*=\s*"(\\.|[^"\\])*+"\s*;',
}
_UNALIGNED_FORMAT_SUFFIXES = {
    "subtitles": ".srt .vtt .ass .ssa .sbv .sub .smi .lrc .ttml .dfxp",
    "strings by key": ".strings .stringsdict .xcstrings .properties .resx .resw .arb .ftl .ini .toml .yml .yaml .ts",
}


def strip_compression_suffix(path: Path) -> str:
    """Return the file's name without a suffix such as `.gz`."""
    return _COMPRESSION_SUFFIX.sub("", path.name)


def strip_format_suffixes(file_name: str) -> str:
    """Return the default name of the set in `file_name`: `news` for `news.tsv.gz`, but `news.de` for `news.de`."""
    return _SUFFIXES_OMITTED_FROM_NAMES.sub("", file_name)


def get_format_suffix(path: Path) -> str:
    """Return the lowercase suffix that precedes any compression suffix: `.tsv` for `a.TSV.gz`."""
    return Path(strip_compression_suffix(path)).suffix.lower()


def get_suffix_format(path: Path) -> FileFormat:
    """Return the format that the file's name implies, or `TEXT`."""
    return _FORMAT_BY_SUFFIX.get(get_format_suffix(path), FileFormat.TEXT)


def find_xml_root(head: str) -> str:
    """Return the lowercase local name of the root element, or "" if `head` does not start with one."""
    match = _XML_ROOT.match(head)
    return match[1].lower() if match else ""


def detect_content_format(head: bytes | str) -> FileFormat:
    """Return the format that `head`, the start of a decompressed file, implies, or `TEXT`. Tables are `TEXT`."""
    if isinstance(head, bytes):
        if head.startswith(_TAR_MAGIC, _TAR_MAGIC_OFFSET):
            return FileFormat.ARCHIVE
        for magic, file_format in _FORMAT_BY_MAGIC.items():
            if head.startswith(magic):
                return file_format
        head = decode_head(head)
    head = head.lstrip()
    if root_format := _FORMAT_BY_XML_ROOT.get(find_xml_root(head)):
        return root_format
    if head.startswith("<?xml"):
        return FileFormat.OTHER_XML
    if _JSON_START.match(head):
        return FileFormat.JSON
    return FileFormat.PO if _PO_START.match(head) else FileFormat.TEXT


def detect_corpus_format(path: Path, head: bytes) -> FileFormat:
    """Return the format in which to read `path` as a corpus with both languages. `head` is the start of its content."""
    content_format, suffix_format = detect_content_format(head), get_suffix_format(path)
    for binary_format in (FileFormat.ARCHIVE, FileFormat.PARQUET, FileFormat.MO):
        if binary_format in (content_format, suffix_format):
            return binary_format
    # These suffixes take precedence over the content: a table's first cell may look like XML or JSON.
    if suffix_format in (FileFormat.PO, FileFormat.TABLE):
        return suffix_format
    if content_format in (*XML_CORPUS_FORMATS, FileFormat.QT_LINGUIST, FileFormat.OTHER_XML):
        return content_format
    if suffix_format in (*XML_CORPUS_FORMATS, FileFormat.OTHER_XML):  # The root element contradicts the suffix.
        return FileFormat.OTHER_XML
    if FileFormat.JSON in (content_format, suffix_format):
        return FileFormat.JSON
    return FileFormat.PO if _PO_ENTRY.search(decode_head(head)) else content_format


def detect_document_format(path: Path, head: bytes) -> FileFormat | None:
    """Return the format of a localization file, or None for any other file, which can be translated as prose."""
    content_format, suffix_format = detect_content_format(head), get_suffix_format(path)
    if content_format in _DOCUMENT_FORMATS:
        return content_format
    # `.mo` is also a language code, so only the content identifies an MO file.
    return suffix_format if suffix_format in _DOCUMENT_FORMATS - {FileFormat.MO} else None


def describe_unaligned_format(head: str, suffix: str = "") -> str:
    """Return the name of the monolingual format, indexed by time or by key, that `head` or `suffix` implies, or ""."""
    for name, start_pattern in _UNALIGNED_FORMAT_STARTS.items():
        if re.match(start_pattern, head):
            return name
    for name, suffixes in _UNALIGNED_FORMAT_SUFFIXES.items():
        if suffix in suffixes.split():
            return f"{name} ({suffix})"
    return ""


def describe_non_prose(lines: Sequence[str]) -> str:
    """Return a phrase such as "a table" if the first `lines` are structured data, or "" for prose or an XML corpus."""
    sample = [line.strip() for line in lines[:_PROSE_SAMPLE_LINES] if line.strip()]
    head = "\n".join(sample)
    if not sample or detect_content_format(head) in XML_CORPUS_FORMATS:
        return ""
    if unaligned_format := describe_unaligned_format(head):
        return unaligned_format
    if _PO_ENTRY.search(head):
        return "a gettext catalogue"
    if all(map(_JSON_RECORD.match, sample)):
        return "JSON records"
    return "a table" if all("\t" in line for line in sample) else ""

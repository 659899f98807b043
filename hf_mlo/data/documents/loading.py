"""Distinguishes a bilingual file from plain text, and opens it."""

__lazy_modules__ = ["hf_mlo.data.documents.original_file", "hf_mlo.data.documents.po", "hf_mlo.data.documents.xliff"]

from pathlib import Path

from hf_mlo.data.documents.base import Document
from hf_mlo.data.documents.original_file import OriginalFile
from hf_mlo.data.documents.po import PODocument
from hf_mlo.data.documents.xliff import XliffDocument
from hf_mlo.data.file_formats import FileFormat, detect_document_format
from hf_mlo.data.readers.text import read_bytes, read_head
from hf_mlo.errors import UsageError
from hf_mlo.utils.limits import LIMITS
from hf_mlo.utils.text_io import CHUNK_BYTES

MAX_DOCUMENT_BYTES = LIMITS["file to fill"].maximum
"""The uncompressed size. A parsed document is held in memory, and takes up to 90 times the size of the file."""

_UNSUPPORTED_FORMAT_MESSAGES: dict[FileFormat | None, str] = {
    FileFormat.TMX: "is a TMX translation memory, which has nothing to fill. Pass it as --memory",
    FileFormat.TBX: "is a TBX termbase, which has nothing to fill. Pass it as --glossary",
    FileFormat.MO: "is a compiled MO catalogue, which has no untranslated entries. Pass the PO or POT file",
    FileFormat.QT_LINGUIST: "is a Qt Linguist (.ts) file. Convert it to PO or XLIFF with Qt's `lconvert`",
}


def is_document(path: str) -> bool:
    """Return True for a bilingual file, which must not be translated as plain text.

    A pipe can be read only once, so it is classified by its name alone.
    """
    head = read_head(Path(path)) if Path(path).is_file() else b""
    return detect_document_format(Path(path), head) is not None


def open_document(path: str, *, encoding: str | None, target_lang: str | None) -> Document:
    """Read a PO, POT or XLIFF file. `target_lang` applies if the file declares no target language, or several."""
    content = read_bytes(Path(path), MAX_DOCUMENT_BYTES + 1)
    file_format = detect_document_format(Path(path), content[:CHUNK_BYTES])
    if file_format is not FileFormat.PO and file_format is not FileFormat.XLIFF:
        problem = _UNSUPPORTED_FORMAT_MESSAGES.get(file_format, "has an unsupported format")
        raise UsageError(f"{path} {problem}; only PO and XLIFF files are filled.")
    if len(content) > MAX_DOCUMENT_BYTES:
        raise UsageError(
            f"{path} exceeds the limit of {MAX_DOCUMENT_BYTES >> 20} MiB for {file_format.name} files. Split it."
        )
    if not content.strip():
        raise UsageError(f"{path} is empty. Copy or export it again.")
    document_class = PODocument if file_format is FileFormat.PO else XliffDocument
    return document_class(OriginalFile(path, content, encoding), target_lang)

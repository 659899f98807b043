"""Parses PO and XLIFF files and fills their untranslated segments, leaving every other byte unchanged."""

from hf_mlo.data.documents.base import Document, UntranslatedSegment
from hf_mlo.data.documents.loading import is_document, open_document

__all__ = ["Document", "UntranslatedSegment", "is_document", "open_document"]

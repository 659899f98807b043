"""Helpers that fill a PO or XLIFF file, with a stub in place of a model."""

import re

from hf_mlo.data.documents import open_document
from tests.helpers.corpus_files import write_file

_WORD = re.compile(r"%(?:\(\w+\))?[\w$.]+|\{[^}]*\}|<[^>]*>|(\w+)")


def uppercase_words(fragments):
    """Convert the text to upper case, except for placeholders and tags."""
    return [
        _WORD.sub(lambda match: match[0].upper() if match[1] else match[0], fragment)
        if isinstance(fragment, str)
        else fragment
        for fragment in fragments
    ]


def write_and_open_document(path, content, target_lang=None, encoding=None):
    return open_document(str(write_file(path, content)), encoding=encoding, target_lang=target_lang)


def fill_document(document, translate=uppercase_words):
    return document.fill_segments([translate(segment.source) for segment in document.untranslated_segments])

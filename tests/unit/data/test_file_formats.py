from pathlib import Path

import pytest

from hf_mlo.data.file_formats import FileFormat, describe_non_prose, detect_corpus_format, detect_document_format

PO_ENTRY = b'msgid "dog"\nmsgstr "Hund"\n'


@pytest.mark.parametrize(
    ("name", "head", "corpus_format", "document_format"),
    [
        ("a.txt", b"A dog.", FileFormat.TEXT, None),
        ("a.TSV.zst", b'{"a"\tb', FileFormat.TABLE, None),
        ("a", b' [ {"de": "Hund"', FileFormat.JSON, None),
        ("a", b"PAR1\x15", FileFormat.PARQUET, None),
        ("a.csv", b"PK\x03\x04", FileFormat.ARCHIVE, None),
        ("a", b"\0" * 257 + b"ustar\0", FileFormat.ARCHIVE, None),
        ("a", b"# A comment\n" + PO_ENTRY, FileFormat.PO, FileFormat.PO),
        ("a.txt", b"An example:\n" + PO_ENTRY, FileFormat.PO, None),
        ("a.pot", b"", FileFormat.PO, FileFormat.PO),
        ("a", b"\xde\x12\x04\x95", FileFormat.MO, FileFormat.MO),
        ("a.mo", b"Un text.", FileFormat.MO, None),
        ("a.xml", "<?xml version='1.0'?><tmx>".encode("utf-16"), FileFormat.TMX, FileFormat.TMX),
        ("a.tmx", b"<!-- A comment --><x:xliff>", FileFormat.XLIFF, FileFormat.XLIFF),
        ("a.xlf", b"A dog.", FileFormat.OTHER_XML, FileFormat.XLIFF),
        ("a", b"<martif>", FileFormat.TBX, FileFormat.TBX),
        ("a.ts", b"<!DOCTYPE TS><TS>", FileFormat.QT_LINGUIST, FileFormat.QT_LINGUIST),
        ("a.sgm", b"<srcset>", FileFormat.MTEVAL, None),
        ("a.xml", b"<dataset>", FileFormat.WMT_XML, None),
    ],
)
def test_detect_format_from_name_and_content(name, head, corpus_format, document_format):
    assert detect_corpus_format(Path(name), head) is corpus_format
    assert detect_document_format(Path(name), head) is document_format


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["A dog.", "A\tcat."], ""),
        (["<tmx>\t<body>"], ""),
        (["Hund\tdog", "", "Katze\tcat"], "a table"),
        (['{"en": "dog"}'], "JSON records"),
        (PO_ENTRY.decode().splitlines(), "a gettext catalogue"),
        (["WEBVTT"], "WebVTT subtitles"),
    ],
)
def test_describe_non_prose(lines, expected):
    assert describe_non_prose(lines) == expected

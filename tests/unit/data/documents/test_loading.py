"""Distinguishing bilingual files from plain text."""

import gzip
import os
import subprocess
import sys

import pytest

from hf_mlo.data.documents import is_document, loading, open_document
from hf_mlo.errors import UsageError
from tests.helpers.corpus_files import make_catalogue, write_file
from tests.helpers.document_files import write_and_open_document

PO = '# A comment.\r\nmsgid "Yes"\r\nmsgstr ""\r\n'
XLIFF = "<!-- a --><xliff><file><trans-unit><source>Yes</source></trans-unit></file></xliff>"


@pytest.mark.parametrize("content", [PO, XLIFF])
@pytest.mark.parametrize(
    "encode", [str.encode, lambda text: text.encode("utf-16"), lambda text: gzip.compress(text.encode())]
)
def test_open_document_detects_format_from_content(tmp_path, content, encode):
    document = write_and_open_document(tmp_path / "todo.txt", encode(content))
    assert [segment.source for segment in document.untranslated_segments] == [["Yes"]]
    assert is_document(str(tmp_path / "todo.txt"))


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.en", "<b>Bold</b> text.\n"), ("a.txt", "A catalogue has:\n" + PO), ("a.ts", "Avuxeni.\n"), ("a.txt", "")],
)
def test_is_document_is_false_for_plain_text(tmp_path, name, content):
    assert not is_document(str(write_file(tmp_path / name, content)))


def test_is_document_does_not_consume_pipe(tmp_path):
    reader, writer = os.pipe()
    os.write(writer, PO.encode())
    os.close(writer)
    (tmp_path / "todo.po").symlink_to(f"/dev/fd/{reader}")
    assert not is_document(f"/dev/fd/{reader}")
    assert is_document(str(tmp_path / "todo.po"))
    document = open_document(str(tmp_path / "todo.po"), encoding=None, target_lang=None)
    assert document.untranslated_segments == [(1, ["Yes"])]
    os.close(reader)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("<tmx/>", "TMX"),
        ("<martif/>", "TBX"),
        ('<?xml version="1.0"?>\n<!DOCTYPE TS>\n<TS/>', "Qt Linguist"),
        (make_catalogue([("Ja", "Yes")]).to_binary(), "MO"),
    ],
)
def test_open_document_names_unsupported_bilingual_format(tmp_path, content, name):
    with pytest.raises(UsageError, match=f"{name}.*only PO and XLIFF"):
        write_and_open_document(tmp_path / "input", content)
    assert is_document(str(tmp_path / "input"))


def test_open_document_rejects_empty_or_oversized_file(tmp_path, monkeypatch):
    with pytest.raises(UsageError, match="is empty"):
        write_and_open_document(tmp_path / "todo.po", "")
    monkeypatch.setattr(loading, "MAX_DOCUMENT_BYTES", 1 << 20)
    with pytest.raises(UsageError, match="limit of 1 MiB"):
        write_and_open_document(tmp_path / "todo.po.gz", gzip.compress(PO.encode() * 50_000))


def test_documents_package_imports_neither_torch_nor_transformers():
    code = "import sys, hf_mlo.data.documents; assert not {'torch', 'transformers'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)

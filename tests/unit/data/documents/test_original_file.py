import pytest

from hf_mlo.data.documents.original_file import OriginalFile
from hf_mlo.errors import UsageError

TEXT = 'msgid "a"\nmsgstr ""\n'


def test_utf16_without_bom_is_read_with_explicit_encoding():
    original = OriginalFile("a.po", TEXT.encode("utf-16-be"), "utf-16-be")
    assert (original.text, original.encoding) == (TEXT, "utf-16-be")


@pytest.mark.parametrize("encoding", [None, "utf-8", "cp1252"])
def test_utf16_without_bom_is_rejected_under_other_encodings(encoding):
    with pytest.raises(UsageError, match="--encoding utf-16-le"):
        OriginalFile("a.po", TEXT.encode("utf-16-le"), encoding)

import pytest

from hf_mlo.errors import UsageError
from hf_mlo.utils.format_version import check_format_version


def test_check_format_version_rejects_only_newer_versions():
    check_format_version(1, 2, "record.json")
    check_format_version(2, 2, "record.json")
    with pytest.raises(UsageError, match=r"record\.json was written by a newer hf-mlo.*version 3.*up to 2"):
        check_format_version(3, 2, "record.json")

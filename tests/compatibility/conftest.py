import pytest

from tests.compatibility.fixtures import enter_release_directory, read_expected_values


@pytest.fixture
def format_version():
    """The release under test. A test selects another by parametrizing `format_version`."""
    return 1


@pytest.fixture
def expected_values(format_version):
    return read_expected_values(format_version)


@pytest.fixture
def release_directory(format_version, tmp_path, monkeypatch):
    enter_release_directory(format_version, tmp_path, monkeypatch)

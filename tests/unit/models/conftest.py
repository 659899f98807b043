import pytest

from hf_mlo.models import cpu_kernels


@pytest.fixture(autouse=True)
def fixed_onednn_threshold(monkeypatch):
    """Send the same matrix products to oneDNN on every processor."""
    monkeypatch.setattr(cpu_kernels, "_ONEDNN_MINIMUM", 2**21)

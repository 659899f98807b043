import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Test workers run in parallel, so more threads would oversubscribe the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
# A shell ignores Ctrl-C for what it starts in the background, and some tests send one.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


_EXTERNAL_DATA_FIXTURES = {"real_data", "t5_small", "flan_t5_small"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark as `quick` each test in `tests/unit/` that needs no GPU, download or real corpus."""
    for item in items:
        is_unit_test = item.path.is_relative_to(Path(__file__).parent / "unit")
        is_marked = item.get_closest_marker("slow") or item.get_closest_marker("gpu")
        if is_unit_test and not is_marked and _EXTERNAL_DATA_FIXTURES.isdisjoint(item.fixturenames):
            item.add_marker("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def real_data():
    """The directory of real corpora, which may not be redistributed with the project."""
    directory = os.environ.get("HF_MLO_TEST_DATA")
    if not directory:
        pytest.skip("HF_MLO_TEST_DATA does not name a directory of real corpora")
    return Path(directory).resolve()


@pytest.fixture(autouse=True)
def _reset_accelerator_state():
    """Accelerate keeps precision and compiler settings in process-wide state, which would leak between tests."""
    yield
    if "accelerate" in sys.modules:
        sys.modules["accelerate.state"].AcceleratorState._reset_state(reset_partial_state=True)


@pytest.fixture(scope="session")
def t5_small():
    """The name of the real `t5-small`, once it is in the cache."""
    return _download_model("google-t5/t5-small")


@pytest.fixture(scope="session")
def flan_t5_small():
    return _download_model("google/flan-t5-small")


def _download_model(name):
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    try:
        AutoTokenizer.from_pretrained(name)
        AutoModelForSeq2SeqLM.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    return name

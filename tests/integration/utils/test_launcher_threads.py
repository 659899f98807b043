import pytest

from tests.helpers.runs import run_python

SCRIPT = """
import os
from hf_mlo.utils.launcher_threads import undo_launcher_thread_limit
undo_launcher_thread_limit()
print(os.environ.get("OMP_NUM_THREADS"))
"""


@pytest.mark.parametrize(("is_user_limit", "expected"), [(False, "None"), (True, "1")])
def test_undo_launcher_thread_limit_preserves_user_limit(is_user_limit, expected, tmp_path, monkeypatch):
    if is_user_limit:
        monkeypatch.setenv("OMP_NUM_THREADS", "1")
    else:
        monkeypatch.delenv("OMP_NUM_THREADS")
    (tmp_path / "script.py").write_text(SCRIPT)
    process = run_python("-m", "accelerate.commands.launch", "--num_processes", 1, tmp_path / "script.py")
    assert process.stdout.strip() == expected

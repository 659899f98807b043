"""benchmarks/device_check.py, run on the CPU with tiny models."""

from tests.helpers.runs import run_python

COMMAND = "benchmarks/device_check.py", "--device", "cpu", "--size", "tiny"


def test_device_check_runs_and_reports_every_part(tmp_path):
    process = run_python(*COMMAND, "--output", tmp_path / "report.md", "--minutes", 9.5, check=False)
    report = (tmp_path / "report.md").read_text()
    assert process.returncode == 0, report
    _, tests, comparison, resume, speed = report.split("\n## ")
    assert [section.count("| passed") for section in (tests, comparison, resume)] == [1, 5 * 7, 1]
    assert [speed.count(text) for text in ("GRU", "NLLB", "| yes", "| no")] == [2] * 4


def test_device_check_fails_if_part_times_out(tmp_path):
    process = run_python(*COMMAND, "--output", tmp_path / "report.md", "--minutes", 0, "--parts", "speed", check=False)
    assert process.returncode == 1
    assert "did not finish in time" in (tmp_path / "report.md").read_text()

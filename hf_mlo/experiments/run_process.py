"""Execute one run of a study in a child process, and measure its training time."""

import json
import os
import shlex
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

import hf_mlo
from hf_mlo.config.run_identity import SECRET_FLAGS
from hf_mlo.experiments.run_flags import FlagValues
from hf_mlo.experiments.runs import Run, RunProgress
from hf_mlo.pipeline.run_state.run_record import RunRecord
from hf_mlo.utils.filenames import RECORD_FILE
from hf_mlo.utils.text_io import open_text_atomically

type Slot = dict[str, str]
"""The environment variables that limit a run's CPU threads and select its GPU."""

_PROGRESS_SAVE_INTERVAL_SECONDS = 5
# Takes the directory that contains the package, then a module and its arguments. Unlike `python -m`, `python -P -c`
# omits the working directory from `sys.path`, where a user's `evaluate.py` or `random.py` would shadow a library. The
# package's directory comes first only to import the same copy of the package as the study, even if none is installed.
_LAUNCHER_CODE = (
    "import runpy, sys; sys.path.insert(0, sys.argv.pop(1)); import hf_mlo; sys.path.append(sys.path.pop(0)); "
    "runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)"
)
_LAUNCHER = (sys.executable, "-P", "-c", _LAUNCHER_CODE, str(Path(hf_mlo.__file__).parents[1]))


class RunProcess:
    """A child process that executes `run` with the environment variables in `slot`. The constructor starts it."""

    def __init__(self, run: Run, slot: Slot) -> None:
        run.check_inputs_unchanged()
        self.run = run
        self.slot = slot
        # `score_before` is off by default: a study compares runs with controls, which have the same starting model.
        values = {"score_before": False} | run.values | {"output_dir": str(run.directory), "disable_tqdm": True}
        if run.has_weights:
            self.progress = run.read_progress()
        elif run.pretraining is not None:
            values["resume_from_checkpoint"] = str(run.pretraining.latest_checkpoint)
            self.progress = run.pretraining.read_progress()
        else:
            self.progress = RunProgress()
        self.progress.state = "unfinished"
        self.progress.test_digest = run.test_digest
        self._record_mtime = self._get_record_mtime()
        self._is_training = False
        self._stop_requested = False
        self._wall_time = time.monotonic()
        self._cpu_time = 0.0
        self._save_progress()
        self._process = self._start_process(values)

    def poll(self) -> bool:
        """Update and save the run's progress. Return True if the process has exited."""
        self._update_training_time()
        exit_status = self._process.poll()
        has_exited = exit_status is not None
        if has_exited:
            self._process.stdin.close()
            if exit_status == 0:
                self.progress.state = "finished"
            else:
                self.progress.state = "unfinished" if self._stop_requested else "failed"
        if has_exited or self._wall_time > self._last_save_time + _PROGRESS_SAVE_INTERVAL_SECONDS:
            self._save_progress()
        return has_exited

    def request_stop(self) -> None:
        """Close the process's standard input, which makes it save a checkpoint and exit. See `cli/study_run.py`."""
        self._stop_requested = True
        self._process.stdin.close()

    def kill(self) -> None:
        with suppress(psutil.NoSuchProcess):
            self._process.kill()
        self._process.wait()

    def read_error_message(self) -> str:
        """Return one line that explains why the process failed."""
        if self._process.returncode < 0:
            return f"It was terminated by signal {-self._process.returncode}. If memory ran out, lower --jobs."
        log = self.run.get_sidecar_path("log").read_text(encoding="utf-8", errors="replace")
        lines = log.rpartition("$ hf-mlo train")[2].strip().splitlines()
        # Omit the error's further lines. They may suggest a command whose flags differ from those of the study.
        return next((line for line in lines if "hf-mlo train: error:" in line), lines[-1])

    def _start_process(self, values: FlagValues) -> psutil.Popen:
        environment = os.environ | self.slot | {"PYTHONUNBUFFERED": "1"}
        for name in SECRET_FLAGS:  # Pass tokens in the environment, so that they are never written to disk.
            if token := values.pop(name, None):
                environment["HF_TOKEN"] = token
        recipe_path = self.run.get_sidecar_path("recipe.json")
        with open_text_atomically(recipe_path) as file:
            json.dump(values, file, indent=2, ensure_ascii=False)
        arguments = ["train", str(recipe_path)]
        command = [*_LAUNCHER, "hf_mlo.cli.study_run", str(self.run.get_sidecar_path("lock")), *arguments]
        with self.run.get_sidecar_path("log").open("a", encoding="utf-8") as log:
            print(f"$ hf-mlo {shlex.join(arguments)}", file=log, flush=True)
            return psutil.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=subprocess.STDOUT, env=environment)

    def _update_training_time(self) -> None:
        wall_time, cpu_time = time.monotonic(), self._cpu_time
        with suppress(psutil.Error):
            user_time, system_time, *_ = self._process.cpu_times()
            cpu_time = user_time + system_time
        if self._is_training:
            self.progress.training_seconds += wall_time - self._wall_time
            self.progress.training_cpu_seconds += cpu_time - self._cpu_time
        self._wall_time, self._cpu_time = wall_time, cpu_time
        # The pipeline writes the run record just before and just after training. Timing the interval between those
        # writes excludes start-up and testing.
        if (record_mtime := self._get_record_mtime()) != self._record_mtime:
            record = RunRecord.read(self.run.directory)
            self._record_mtime = record_mtime
            self._is_training = record is not None and not record.finished

    def _get_record_mtime(self) -> int | None:
        with suppress(OSError):
            return (self.run.directory / RECORD_FILE).stat().st_mtime_ns
        return None

    def _save_progress(self) -> None:
        self.run.write_progress(self.progress)
        self._last_save_time = self._wall_time

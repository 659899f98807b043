"""`python -m hf_mlo.cli.study_run LOCK ARGS...` runs `hf-mlo ARGS...` until its parent process, a study, exits.

The study holds the write end of this process's standard input. The operating system closes that end however the study
exits, even on SIGKILL.
"""

import os
import signal
import sys
import threading
import time

from filelock import FileLock

from hf_mlo.cli import main
from hf_mlo.utils import unused_flags

_SHUTDOWN_TIMEOUT_SECONDS = 120


def _terminate_on_stdin_eof() -> None:
    while os.read(0, 1024):
        pass
    signal.raise_signal(signal.SIGTERM)  # A run that is training saves a checkpoint before it exits.
    time.sleep(_SHUTDOWN_TIMEOUT_SECONDS)
    os._exit(128 + signal.SIGTERM)


if __name__ == "__main__":
    unused_flags.logger.disabled = True  # The study generated these flags, and has already checked the user's.
    threading.Thread(target=_terminate_on_stdin_eof, daemon=True).start()
    # If a study is restarted immediately, wait here until the previous process has saved its checkpoint.
    with FileLock(sys.argv[1]):
        raise SystemExit(main(sys.argv[2:]))

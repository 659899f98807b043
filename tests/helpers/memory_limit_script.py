"""Run each case in a JSON file under a memory limit, and print the outcomes as JSON.

The file maps a name to a case: a list of `hf-mlo` arguments, or a Python statement.
"""

import io
import json
import resource
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import psutil

import hf_mlo
import hf_mlo.pipeline.run
from hf_mlo.cli import main

# The limit is relative to the current size, because the libraries map a machine-dependent number of gigabytes.
memory_limit = psutil.Process().memory_info().vms + 2 * 2**30
resource.setrlimit(resource.RLIMIT_AS, (memory_limit, memory_limit))


def run_case(case):
    """Return the exit status and standard error, or the type and message of an exception."""
    with redirect_stderr(io.StringIO()) as stderr, redirect_stdout(io.StringIO()):
        try:
            status = main(case) if isinstance(case, list) else exec(case, {"hf_mlo": hf_mlo})
        except Exception as error:
            return type(error).__name__, str(error)
    return status, stderr.getvalue()


print(json.dumps({name: run_case(case) for name, case in json.loads(Path(sys.argv[1]).read_text()).items()}))

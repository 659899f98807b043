"""Read the training log of a run."""

import json
from pathlib import Path
from typing import Any

from hf_mlo.errors import UsageError
from hf_mlo.training.checkpoints import list_checkpoints
from hf_mlo.utils.filenames import STATE_FILE

type LogHistory = list[dict[str, Any]]


def read_history(directory: Path) -> LogHistory:
    """Return the latest `log_history` in `directory`, which is a finished run, a run in progress or a checkpoint."""
    if not directory.is_dir():
        raise UsageError(f"{directory} is not a directory. Pass the `output_dir` of a run.")
    states = []
    # Try the last two checkpoints, because the last may be partially written.
    for state_directory in (directory, *list_checkpoints(directory)[-2:]):
        try:
            state = json.loads((state_directory / STATE_FILE).read_text(encoding="utf-8"))
            states.append((state["global_step"], state["log_history"]))
        except (OSError, ValueError, KeyError, TypeError):
            continue
    if not states:
        raise UsageError(
            f"{directory} has no readable {STATE_FILE}, and no checkpoint that has one. Pass the `output_dir` of a "
            "run, or of a study that has written its report."
        )
    _, history = max(states, key=lambda state: state[0])
    return history

"""Measures what `--trim_vocabulary` saves. It takes the arguments of `hf-mlo train`; run it with and without that flag.

python benchmarks/trimming.py t5_multi30k_en_de --max_steps 12 --output_dir runs/trimmed --trim_vocabulary
"""

import sys
import time
from itertools import pairwise
from statistics import mean
from typing import Any, override

from timing import WARM_UP_STEPS, report_measurements
from transformers import TrainerCallback

from hf_mlo.config.flags import parse_flags
from hf_mlo.config.recipes import read_recipe
from hf_mlo.config.settings import resolve_settings
from hf_mlo.pipeline.preparation import prepare_training
from hf_mlo.pipeline.trainer_setup import create_trainer


class CPUTimer(TrainerCallback):
    """Records the process's CPU time after each step. Other load on the machine has little effect on CPU time."""

    def __init__(self) -> None:
        self.step_end_times: list[float] = []

    @override
    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self.step_end_times.append(time.process_time())


def main() -> None:
    run = prepare_training(resolve_settings(read_recipe(sys.argv[1]), parse_flags(sys.argv[2:])))
    trainer, timer = create_trainer(run), CPUTimer()
    trainer.add_callback(timer)
    trainer.train()
    step_seconds = mean(end - start for start, end in pairwise(timer.step_end_times[WARM_UP_STEPS - 1 :]))
    report_measurements(
        rows=run.model.config.vocab_size, weights=run.model.num_parameters(), cpu_seconds_per_step=step_seconds
    )


if __name__ == "__main__":
    main()

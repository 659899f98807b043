"""Runs the train command and sends it a signal: `self_signaling_script.py SIGNAL METHOD CALL_NUMBER [flags]`.

The last rank raises SIGNAL when it calls the `MLOTrainer` method METHOD for the CALL_NUMBER-th time.
"""

import itertools
import signal
import sys

from hf_mlo import MLOTrainer
from hf_mlo.cli import main

if __name__ == "__main__":
    signal_name, method_name, call_number, *arguments = sys.argv[1:]
    original_method, call_counter = getattr(MLOTrainer, method_name), itertools.count(1)

    def raise_signal_and_call(self, *args, **kwargs):
        if next(call_counter) == int(call_number) and self.args.process_index == self.args.world_size - 1:
            signal.raise_signal(signal.Signals[signal_name])
        return original_method(self, *args, **kwargs)

    setattr(MLOTrainer, method_name, raise_signal_and_call)
    sys.exit(main(["train", *arguments]))

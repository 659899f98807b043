"""Train a translation model: `accelerate launch run_translation.py [RECIPE] [--flag value ...]`."""

import sys

from hf_mlo.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))

"""`hf-mlo average`: save the mean of several checkpoints as an ordinary model."""

__lazy_modules__ = ["hf_mlo.experiments.averaging"]

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path

from hf_mlo.errors import UsageError
from hf_mlo.experiments.averaging import average_checkpoints, select_best_checkpoints, select_last_checkpoints


def main(argv: Sequence[str]) -> None:
    args = _parse_arguments(argv)
    if args.last is not None:
        checkpoints = select_last_checkpoints(args.directories[0], args.last)
    elif args.best is not None:
        checkpoints = select_best_checkpoints(args.directories[0], args.best, args.metric)
    else:
        checkpoints = args.directories
    average_checkpoints(checkpoints, args.output)
    print(f"Averaged {', '.join(map(str, checkpoints))}.")
    print(f"Next, translate with it:\n  hf-mlo translate {shlex.quote(str(args.output))}")


def _parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="hf-mlo average", description="Average the weights of checkpoints. The result is an ordinary model."
    )
    parser.add_argument(
        "directories", nargs="+", type=Path, metavar="DIRECTORY", help="a run's output_dir, or two or more checkpoints"
    )
    parser.add_argument("--output", required=True, type=Path, metavar="DIRECTORY", help="a new directory for the model")
    selection = parser.add_mutually_exclusive_group()
    selection.add_argument("--last", type=int, metavar="N", help="average the run's last N checkpoints")
    selection.add_argument("--best", type=int, metavar="N", help="average the N with the best validation score")
    parser.add_argument(
        "--metric",
        metavar="NAME",
        help="the metric for --best (default: the run's metric_for_best_model, or bleu if that is the loss)",
    )
    args = parser.parse_args(argv)
    has_selection = args.last is not None or args.best is not None
    is_single_directory = len(args.directories) == 1
    if has_selection != is_single_directory:
        raise UsageError("Pass one run with --last N or --best N, or two or more checkpoints with neither flag.")
    if args.metric and args.best is None:
        raise UsageError("--metric selects the best checkpoints, so it requires --best N.")
    return args

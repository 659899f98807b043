"""`hf-mlo plot`: draw the training curves of runs, or the attention map of a sentence."""

__lazy_modules__ = ["hf_mlo.experiments.attention", "hf_mlo.experiments.curves"]

import argparse
from collections.abc import Sequence
from pathlib import Path

from hf_mlo.errors import UsageError
from hf_mlo.experiments.attention import compute_attention_map, load_attention_model, plot_attention
from hf_mlo.experiments.curves import find_runs, plot_curves
from hf_mlo.experiments.figures import FIGURE_FORMATS
from hf_mlo.utils.progress_bars import disable_model_progress_bars
from hf_mlo.utils.unused_flags import warn_about_unused_flags


def main(argv: Sequence[str]) -> None:
    args = _build_parser().parse_args(argv)
    output_path, file_format = Path(args.output or "plots"), args.format or "png"
    if args.attention is None:
        _run_curves_command(args, output_path, file_format)
    else:
        _run_attention_command(args, output_path, file_format)


def _run_curves_command(args: argparse.Namespace, output_directory: Path, file_format: str) -> None:
    for flag in ("translation", "layer", "source_lang", "target_lang"):
        if getattr(args, flag) is not None:
            raise UsageError(f"--{flag} applies only to an attention map. Add --attention SENTENCE.")
    if output_directory.suffix.removeprefix(".") in FIGURE_FORMATS:
        raise UsageError(
            f"The curves are written to several files, so --output must be a directory; got {args.output}. "
            "Use --format to select the file format."
        )
    print(*plot_curves(find_runs(args.runs), output_directory, args.x or "epoch", file_format, args.font), sep="\n")


def _run_attention_command(args: argparse.Namespace, output_path: Path, file_format: str) -> None:
    if len(args.runs) > 1:
        raise UsageError(f"--attention takes one model; got {len(args.runs)}. Put the sentence in quotes.")
    if output_path.is_dir() or not output_path.suffix:
        output_path /= f"attention.{file_format}"
    warn_about_unused_flags(
        vars(args),
        (True, "x", "it selects the x-axis of the curves, and --attention draws none"),
        (output_path.suffix != f".{args.format}", "format", "the suffix of --output determines the format"),
    )
    disable_model_progress_bars()
    model, tokenizers = load_attention_model(args.runs[0], args.source_lang, args.target_lang)
    attention = compute_attention_map(model, tokenizers, args.attention, args.translation, args.layer)
    plot_attention(attention, output_path, args.font)
    print(attention.translation, output_path, sep="\n")


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hf-mlo plot",
        description="Plot the loss terms, validation BLEU, token accuracy and teacher-forcing probability of runs. "
        "With --attention, plot the cross-attention weights of one model for one sentence.",
    )
    parser.add_argument(
        "runs",
        nargs="+",
        metavar="RUN",
        help="the directory of a study or a run, or LABEL=DIRECTORY; runs with the same label are averaged",
    )
    parser.add_argument(
        "--output", metavar="PATH", help="a directory, or with --attention also a file (default: plots)"
    )
    parser.add_argument("--format", choices=FIGURE_FORMATS, help="the file format (default: png)")
    parser.add_argument("--x", choices=("epoch", "step"), help="the x-axis of the curves (default: epoch)")
    parser.add_argument("--font", metavar="FILE", help="a font file that takes precedence over the installed fonts")
    attention = parser.add_argument_group("attention map")
    attention.add_argument("--attention", metavar="SENTENCE", help="the source sentence")
    attention.add_argument("--translation", metavar="TEXT", help="the target sentence (default: the model's output)")
    attention.add_argument("--layer", type=int, metavar="N", help="the 1-based attention layer (default: the last)")
    for flag in ("--source_lang", "--target_lang"):
        attention.add_argument(flag, metavar="L", help="for a multilingual model (default: the saved language)")
    return parser

"""The flags that `hf-mlo score` and `hf-mlo compare` share."""

import argparse
from collections.abc import Sequence

from hf_mlo.data.aligned_files import is_bilingual_path
from hf_mlo.errors import UsageError
from hf_mlo.experiments.file_scores import Metrics
from hf_mlo.metrics.scores import METRIC_NAMES, TOKENIZER_NAMES, ScoreOptions
from hf_mlo.metrics.user_metric import UserMetric
from hf_mlo.utils.unused_flags import warn_about_unused_flags
from hf_mlo.utils.user_code import is_code_reference

_RESERVED_NAMES = (*METRIC_NAMES, "placeholders", "terms")


def add_scoring_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--source_lang", metavar="L", help="selects the source side of a bilingual file, such as a glossary"
    )
    parser.add_argument(
        "--target_lang", required=True, metavar="L", help="the language of the translations; selects BLEU's tokenizer"
    )
    parser.add_argument(
        "--metrics",
        nargs="+",
        type=_parse_metric_entry,
        default=["bleu", "chrf"],
        metavar="NAME",
        help=f"any of {', '.join(METRIC_NAMES)}, or your own as FILE.py:FUNCTION (default: bleu chrf)",
    )
    parser.add_argument("--lowercase", action="store_true", help="ignore case")
    parser.add_argument(
        "--tokenize", metavar="NAME", help=f"the tokenizer for bleu and nist: {', '.join(TOKENIZER_NAMES)}"
    )
    parser.add_argument(
        "--moses_tokenize", action="store_true", help="Moses-tokenize translations and references for multi_bleu"
    )
    parser.add_argument("--encoding", help="the encoding of files without a byte-order mark (default: UTF-8)")
    parser.add_argument(
        "--trust_data", action="store_true", help="score files that look shifted, split into subwords or like a table"
    )
    parser.add_argument("--json", action="store_true", help="print JSON, with unrounded scores")


def _parse_metric_entry(text: str) -> str:
    if is_code_reference(text):
        return text
    if text.lower() not in METRIC_NAMES:
        raise argparse.ArgumentTypeError(
            f"invalid choice: {text!r} (choose from {', '.join(METRIC_NAMES)}, or FILE.py:FUNCTION)"
        )
    return text.lower()


def load_metrics(entries: Sequence[str]) -> Metrics:
    """Return the metrics that the `entries` of --metrics name. This executes the file of each FILE.py:FUNCTION."""
    metrics: dict[str, UserMetric | None] = {}
    for entry in dict.fromkeys(entries):
        metric = UserMetric(entry) if is_code_reference(entry) else None
        if metric and metric.name in (*_RESERVED_NAMES, *metrics):
            raise UsageError(f"The name of the metric {metric.reference} is taken in the results. Rename it.")
        metrics[metric.name if metric else entry] = metric
    return metrics


def parse_score_options(args: argparse.Namespace) -> ScoreOptions:
    """Return the options in `args`, after checking that each applies to one of `args.metrics`."""
    if args.moses_tokenize and "multi_bleu" not in args.metrics:
        raise UsageError("--moses_tokenize applies to multi_bleu only. Add multi_bleu to --metrics, or omit the flag.")
    if args.tokenize and not {"bleu", "nist"} & set(args.metrics):
        raise UsageError("--tokenize applies to bleu and nist only. Add one of them to --metrics, or omit the flag.")
    is_lowercase_unused = args.lowercase and set(args.metrics) & set(METRIC_NAMES) <= {"ter"}
    reason = "TER always ignores case" if "ter" in args.metrics else "a user metric receives the text unchanged"
    warn_about_unused_flags(vars(args), (is_lowercase_unused, "lowercase", reason))
    return ScoreOptions(args.target_lang, args.lowercase, args.moses_tokenize, args.tokenize)


def warn_if_source_lang_unused(args: argparse.Namespace, paths: Sequence[str]) -> None:
    """Warn if --source_lang is set and none of `paths` is a bilingual file."""
    is_unused = args.source_lang and not any(map(is_bilingual_path, paths))
    reason = "it selects a side of a bilingual file, and no input file is bilingual"
    warn_about_unused_flags(vars(args), (is_unused, "source_lang", reason))

"""`hf-mlo compare`: test whether systems differ from a baseline, and show the sentences that changed most."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial

from tabulate import tabulate

from hf_mlo.cli.scoring_arguments import (
    add_scoring_arguments,
    load_metrics,
    parse_score_options,
    warn_if_source_lang_unused,
)
from hf_mlo.data.aligned_files import ScoringFiles
from hf_mlo.errors import UsageError
from hf_mlo.experiments.file_scores import compare_system_files
from hf_mlo.metrics.comparison import TEST_NAMES, ChangedSentence, Comparison
from hf_mlo.metrics.scores import format_score
from hf_mlo.metrics.user_metric import LOWER_IS_BETTER_PREFIX
from hf_mlo.utils.limits import check_flag_limits
from hf_mlo.utils.unused_flags import warn_about_unused_flags
from hf_mlo.utils.user_code import is_code_reference


def main(argv: Sequence[str]) -> None:
    args = _build_parser().parse_args(argv)
    options = parse_score_options(args)
    _validate_arguments(args)
    file_options = args.encoding, args.source_lang, args.target_lang, args.trust_data
    files = ScoringFiles([args.baseline, *args.systems], args.references, args.source, *file_options)
    report = compare_system_files(files, load_metrics(args.metrics), options, args.tests, args.samples, args.sentences)
    if args.json:
        print(json.dumps(asdict(report), indent=2, ensure_ascii=False))
        return
    for metric, comparison in report.metrics.items():
        _print_comparison(metric, comparison)
    print("These tests cover the choice of test sentences, but not the training seed. For both, see hf-mlo experiment.")
    for name, groups in report.sentences.items():
        for direction, sentences in groups.items():
            for sentence in sentences:
                _print_sentence(f"{name} is {direction}", sentence)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hf-mlo compare",
        description="Test whether systems differ from a baseline, and show the sentences that changed most.",
    )
    parser.add_argument("--baseline", required=True, metavar="FILE", help="the baseline's translations")
    add_file_list = partial(parser.add_argument, required=True, nargs="+", action="extend", metavar="FILE")
    add_file_list("--systems", help="the translations of each system to compare with the baseline")
    add_file_list("--references", help="one file for each reference")
    parser.add_argument("--source", metavar="FILE", help="the source text, to print with the changed sentences")
    parser.add_argument(
        "--tests", nargs="+", choices=TEST_NAMES, default=TEST_NAMES, help="the significance tests (default: both)"
    )
    parser.add_argument(
        "--samples",
        type=int,
        metavar="N",
        help="samples per test (default: 1000 for bootstrap, 10000 for randomization)",
    )
    parser.add_argument(
        "--sentences",
        type=int,
        default=3,
        metavar="N",
        help="print the N most improved and the N most degraded sentences (default: 3)",
    )
    add_scoring_arguments(parser)
    return parser


def _validate_arguments(args: argparse.Namespace) -> None:
    if args.sentences < 0:
        raise UsageError(f"--sentences must be 0 or more; got {args.sentences}. Use 0 to print no sentences.")
    check_flag_limits(vars(args), "--{}")
    reason = "it is printed with the changed sentences, and --sentences is 0"
    is_source_unused = not args.sentences and not any(map(is_code_reference, args.metrics))
    warn_about_unused_flags(vars(args), (is_source_unused, "source", reason))
    warn_if_source_lang_unused(args, [*args.references, args.source] if args.source else args.references)


def _print_comparison(metric: str, comparison: Comparison) -> None:
    rows = []
    lower_is_better = comparison.signature.startswith(LOWER_IS_BETTER_PREFIX)
    for result in comparison.systems:
        score = format_score(metric, result.score)
        if result.half_width is not None:
            score += f" ± {format_score(metric, result.half_width)}"
        if result.p_values:
            difference = format_score(metric, result.difference, signed=True)
            p_values = [f"{p_value:.4f}" for p_value in result.p_values.values()]
            rows.append([result.name, score, difference, *p_values, result.get_verdict(metric, lower_is_better)])
        else:
            rows.append([result.name, score, "", *("" for _ in comparison.tests), "baseline"])
    headers = ["system", metric, "difference", *(f"p ({test})" for test in comparison.tests), "verdict"]
    print(tabulate(rows, headers, disable_numparse=True))
    print(f"{comparison.signature}\n")


def _print_sentence(heading: str, sentence: ChangedSentence) -> None:
    print(f"\n{heading} on line {sentence.line} (chrF {sentence.chrf_change:+.1f})")
    if sentence.source is not None:
        print(f"  source     {sentence.source}")
    for reference in sentence.references:
        print(f"  reference  {reference}")
    print(f"  baseline   {sentence.baseline}\n  system     {sentence.system}")

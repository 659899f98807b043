"""`hf-mlo score`: score translations against references."""

import argparse
import json
from collections.abc import Sequence

from hf_mlo.cli.scoring_arguments import (
    add_scoring_arguments,
    load_metrics,
    parse_score_options,
    warn_if_source_lang_unused,
)
from hf_mlo.data.aligned_files import ScoringFiles
from hf_mlo.errors import UsageError
from hf_mlo.experiments.file_scores import score_test_sets
from hf_mlo.inference.glossary import Glossary
from hf_mlo.inference.pair_files import read_pairs
from hf_mlo.metrics.scores import Score, format_score


def main(argv: Sequence[str]) -> None:
    args = _build_parser().parse_args(argv)
    options = parse_score_options(args)
    test_sets = _parse_test_sets(args)
    glossary = None
    if args.glossary:
        glossary = Glossary(read_pairs(args.glossary, "Glossary", (args.source_lang, args.target_lang), args.encoding))
    else:
        reference_paths = [path for files in test_sets.values() for path in files.reference_paths]
        warn_if_source_lang_unused(args, [*reference_paths, *args.source])
    results = score_test_sets(test_sets, load_metrics(args.metrics), options, glossary)
    if args.json:
        report = {name: {key: score._asdict() for key, score in scores.items()} for name, scores in results.items()}
        print(json.dumps(report if args.test_set else report[""], indent=2))
    else:
        _print_table(results)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="hf-mlo score", description="Score translations against references.")
    parser.add_argument("--hypotheses", metavar="FILE", help="the translations, one per line; - is standard input")
    parser.add_argument("--references", nargs="+", action="extend", metavar="FILE", help="one file for each reference")
    parser.add_argument(
        "--test_set",
        nargs="+",
        action="append",
        metavar=("NAME HYPOTHESES REFERENCES", "REFERENCES"),
        help="a named test set, instead of --hypotheses and --references; may be repeated",
    )
    parser.add_argument(
        "--source",
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="the source text of each test set; adds the percentage of placeholders that were preserved",
    )
    parser.add_argument("--glossary", metavar="FILE", help="adds the percentage of glossary terms that were used")
    add_scoring_arguments(parser)
    return parser


def _parse_test_sets(args: argparse.Namespace) -> dict[str, ScoringFiles]:
    """Return the files of each test set, by name. The test set of --hypotheses and --references is named ""."""
    paths_by_name = _parse_test_set_paths(args)
    if (args.source or args.glossary) and len(args.source) != len(paths_by_name):
        raise UsageError("Terms and placeholders are counted in the source text. Pass one --source for each test set.")
    source_paths = args.source or [None] * len(paths_by_name)
    file_options = args.encoding, args.source_lang, args.target_lang, args.trust_data
    return {
        name: ScoringFiles(paths[:1], paths[1:], source_path, *file_options)
        for (name, paths), source_path in zip(paths_by_name.items(), source_paths, strict=True)
    }


def _parse_test_set_paths(args: argparse.Namespace) -> dict[str, list[str]]:
    """Return the path of each test set's hypotheses, followed by the paths of its references."""
    if args.hypotheses and args.references and not args.test_set:
        return {"": [args.hypotheses, *args.references]}
    if args.hypotheses or args.references or not args.test_set:
        raise UsageError("Pass either both --hypotheses and --references, or --test_set NAME HYPOTHESES REFERENCES.")
    paths_by_name = {}
    for name, *paths in args.test_set:
        if len(paths) < 2:
            raise UsageError(f"--test_set {name} needs two or more files after its name: hypotheses, then references.")
        if name in paths_by_name:
            raise UsageError(f"--test_set {name} is given twice. Use a unique name for each test set.")
        paths_by_name[name] = paths
    return paths_by_name


def _print_table(results: dict[str, dict[str, Score]]) -> None:
    name_width = max(map(len, results))
    for name, scores in results.items():
        metric_width = max(map(len, scores))
        for metric, (score, signature) in scores.items():
            line = f"{name:{name_width}}  {metric:{metric_width}}  {format_score(metric, score):>6}  {signature}"
            print(line.strip())

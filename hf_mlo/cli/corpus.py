"""`hf-mlo corpus`: read a corpus, report what cleaning drops, and convert it."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from hf_mlo.data.arguments import DataArguments
from hf_mlo.data.conversion import convert_corpus
from hf_mlo.data.report import format_report, log_corpus_warnings

_STDOUT_PATH = "/dev/stdout"
_DATA_ARGUMENT_HELP = {field.name: field.metadata["help"] for field in fields(DataArguments)}


def main(argv: Sequence[str]) -> None:
    args = _build_parser().parse_args(argv)
    data_args = DataArguments(**{name: value for name, value in vars(args).items() if name in _DATA_ARGUMENT_HELP})
    output_path, dropped_path = (_STDOUT_PATH if path == "-" else path for path in (args.output, args.dropped))
    corpus, statistics = convert_corpus(args.corpus, data_args, output_path, dropped_path, args.keep_all)
    report_stream = sys.stderr if _STDOUT_PATH in (output_path, dropped_path) else sys.stdout
    print(format_report("Corpus", corpus, statistics), file=report_stream)
    log_corpus_warnings(corpus, statistics)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="hf-mlo corpus", description="Read a corpus, clean it and convert it.")
    parser.add_argument(
        "corpus", metavar="CORPUS", help="A file, a prefix, a path with {lang}, SOURCE,TARGET, a directory or a glob."
    )
    _add_data_argument(parser, "source_lang", required=True, metavar="L")
    _add_data_argument(parser, "target_lang", required=True, metavar="L")
    parser.add_argument("--output", metavar="PAIRS.jsonl", help="Write the retained pairs as JSON Lines; - is stdout.")
    parser.add_argument("--dropped", metavar="FILE.jsonl", help="Write each dropped entry with its line and reason.")

    reader_group = parser.add_argument_group("reading")
    for name in ("encoding", "source_column", "target_column", "delimiter"):
        _add_data_argument(reader_group, name)
    _add_data_argument(reader_group, "quoting", default="auto", metavar="{auto,csv,none}")
    boolean_options = {"type": _parse_boolean, "nargs": "?", "const": True, "metavar": "{true,false}"}
    _add_data_argument(reader_group, "table_header", **boolean_options)
    _add_data_argument(reader_group, "keep_placeholders", default=True, **boolean_options)

    cleaning_group = parser.add_argument_group("cleaning")
    _add_data_argument(cleaning_group, "max_words", type=int, metavar="N")
    _add_data_argument(cleaning_group, "max_length_ratio", type=float, metavar="R")
    _add_data_argument(cleaning_group, "drop_duplicates", default=False, **boolean_options)
    _add_data_argument(cleaning_group, "drop_overlap", default=True, **boolean_options)
    _add_data_argument(cleaning_group, "trust_data", default=False, **boolean_options)
    overlap_help = "Drop the pairs whose source or target is also in this set."
    cleaning_group.add_argument("--validation_file", metavar="CORPUS", help=overlap_help)
    cleaning_group.add_argument("--test_file", nargs="+", action="extend", metavar="CORPUS", help=overlap_help)
    cleaning_group.add_argument(
        "--keep_all", action="store_true", help="Read the corpus as a test set: keep every line and every reference."
    )
    return parser


def _add_data_argument(group: argparse._ActionsContainer, name: str, **options: Any) -> None:
    """Add the flag for the field `name` of `DataArguments`, with that field's help text."""
    group.add_argument(f"--{name}", help=_DATA_ARGUMENT_HELP[name], **options)


def _parse_boolean(text: str) -> bool:
    if text.lower() not in ("true", "yes", "1", "false", "no", "0"):
        raise argparse.ArgumentTypeError(f"expected true or false; got {text!r}")
    return text.lower() in ("true", "yes", "1")

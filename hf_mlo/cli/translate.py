"""`hf-mlo translate`: translates text line by line, or fills the untranslated segments of a PO or XLIFF file."""

__lazy_modules__ = ["hf_mlo.inference.translator", "tqdm"]

import argparse
import logging
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import tee
from pathlib import Path
from typing import Any, TextIO

from tqdm import tqdm

from hf_mlo.cli.unused_inference_flags import warn_about_unused_translate_flags
from hf_mlo.data.documents import Document, is_document, open_document
from hf_mlo.errors import UsageError
from hf_mlo.inference.quality_report import QualityReport
from hf_mlo.inference.translator import Translator
from hf_mlo.text.language_labels import compute_label_distance
from hf_mlo.text.spans import join_fragments, make_regex_finder
from hf_mlo.utils.limits import check_flag_limits
from hf_mlo.utils.progress_bars import disable_model_progress_bars
from hf_mlo.utils.text_io import is_same_file, open_text_atomically, read_lines

logger = logging.getLogger(__name__)

_DTYPES = ("auto", "float32", "float16", "bfloat16")
_MODEL_FILE_SUFFIXES = (".json", ".safetensors", ".bin", ".py", ".model", ".spm")
_DOCUMENT_LINE = re.compile(r'msgid ".*"\s*\Z|(<\?xml[^>]*>)?\s*<(\w+:)?(xliff|tmx)\b')
_MODEL_FLAGS = ("ensemble", "device", "dtype", "source_prefix", "revision", "trust_remote_code")
_TEXT_FLAGS = ("glossary", "memory", "protect", "encoding")
_SEARCH_FLAGS = ("num_beams", "max_length", "length_penalty", "split_sentences")


def main(argv: Sequence[str]) -> None:
    args = _parse_arguments(argv)
    document = None
    if args.input is not None and is_document(args.input):
        if args.n_best:
            raise UsageError(f"--n_best applies only to plain text, and {args.input} is a file to fill. Omit --n_best.")
        document = open_document(args.input, encoding=args.encoding, target_lang=args.target_lang)
    lines, line_count = (iter(()), 0) if document else _open_input_lines(args.input, args.encoding)
    disable_model_progress_bars()
    report = QualityReport(keep_all_segments=args.report is not None)
    with ExitStack() as stack:
        report_file = args.report and stack.enter_context(open_text_atomically(args.report))
        output = sys.stdout if args.output is None else stack.enter_context(open_text_atomically(args.output))
        translator = _load_translator(args, document)
        if document:
            _fill_document(document, translator, args, output, report)
        else:
            _translate_lines(lines, line_count, translator, args, output, report)
        if report_file:
            report_file.writelines(f"{line}\n" for line in report.format_lines())
    if report.has_warnings or document or args.memory or args.report:
        logger.info(report.format_summary())


def _parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """Parse `argv`, and run every validation that does not need the model, which is slow to load."""
    args = _build_parser().parse_args(argv)
    if not (args.model or args.ensemble):
        raise UsageError("A model is required: hf-mlo translate MODEL. See `hf-mlo translate --help`.")
    args.model, *args.ensemble = filter(None, [args.model, *args.ensemble])
    check_flag_limits(vars(args), "--{}")
    _validate_output_paths(args)
    for pattern in args.protect:
        make_regex_finder(pattern)
    return args


def _select_flags(args: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names}


def _load_translator(args: argparse.Namespace, document: Document | None) -> Translator:
    declared_languages = (document.source_lang, document.target_lang) if document else (None, None)
    translator = Translator.from_pretrained(
        args.model,
        source_lang=args.source_lang or declared_languages[0],
        target_lang=args.target_lang or declared_languages[1],
        **_select_flags(args, _MODEL_FLAGS + _TEXT_FLAGS),
    )
    warn_about_unused_translate_flags(args, translator, is_document=document is not None)
    for side, configured, declared in zip(("source", "target"), translator.languages, declared_languages, strict=True):
        if configured and declared and compute_label_distance(configured, declared) is None:
            logger.warning(f"{args.input} declares the {side} language {declared}, but the model uses {configured}.")
    return translator


def _translate_lines(
    lines: Iterator[str],
    line_count: int | None,
    translator: Translator,
    args: argparse.Namespace,
    output: TextIO,
    report: QualityReport,
) -> None:
    is_interactive = args.input is None and sys.stdin.isatty()
    if is_interactive:
        print("Type a sentence and press Enter. Press Ctrl-D to exit.", file=sys.stderr)
    lines, sources = tee(lines)
    batch_size = 1 if is_interactive else args.batch_size
    search_flags = _select_flags(args, _SEARCH_FLAGS)
    results = translator.check(lines, n_best=args.n_best or 1, batch_size=batch_size, **search_flags)
    progress_bar = tqdm(results, total=line_count, unit="line", disable=args.input is None or output.isatty())
    for line_number, result in enumerate(progress_bar, start=1):
        report.add_segment(line_number, next(sources), result)
        for text, score in result.translations:
            line = " ".join(text.splitlines())
            if args.n_best:
                line = "\t".join([str(line_number), f"{score:.4f}", line.replace("\t", " ")])
            print(line, file=output, flush=output is sys.stdout)


def _fill_document(
    document: Document, translator: Translator, args: argparse.Namespace, output: TextIO, report: QualityReport
) -> None:
    if not (args.target_lang or document.target_lang) and (target_lang := translator.languages[1]):
        document = open_document(args.input, encoding=args.encoding, target_lang=target_lang)
    logger.info(f"{args.input}: {document.summary}")
    segments = document.untranslated_segments
    sources = (segment.source for segment in segments)
    results = translator.check(sources, batch_size=args.batch_size, **_select_flags(args, _SEARCH_FLAGS))
    translations = []
    for result, segment in zip(tqdm(results, total=len(segments), unit="segment"), segments, strict=True):
        report.add_segment(segment.line_number, join_fragments(segment.source), result)
        translations.append(result.fragments or None)
    output.buffer.write(document.fill_segments(translations))
    for line_number, reason in document.unfilled_entries:
        logger.warning(f"{args.input}, line {line_number}: left unfilled: {reason}.")


def _open_input_lines(path: str | None, encoding: str | None) -> tuple[Iterator[str], int | None]:
    """Return the lines, and their count unless the input is a pipe. Counting also detects invalid bytes early."""
    if path is None or (Path(path).exists() and not Path(path).is_file() and not Path(path).is_dir()):
        return _reject_document_lines(read_lines(path, encoding)), None
    return read_lines(path, encoding), sum(1 for _ in read_lines(path, encoding))


def _reject_document_lines(piped_lines: Iterable[str]) -> Iterator[str]:
    for line in piped_lines:
        if _DOCUMENT_LINE.match(line):
            raise UsageError(
                "The input is a PO, XLIFF or TMX file, which cannot be read from a pipe. Pass its path as --input."
            )
        yield line


def _validate_output_paths(args: argparse.Namespace) -> None:
    """Raise a `UsageError` if the output or the report would overwrite an input, a model file, or each other."""
    if args.report and args.output and Path(args.report).resolve() == Path(args.output).resolve():
        raise UsageError(f"--report and --output are both {args.output}. Choose two different paths.")
    for flag, output in (("--output", args.output or sys.stdout), ("--report", args.report)):
        if output and (overwritten := _describe_overwritten_file(output, args)):
            subject = f"{flag} {output}" if isinstance(output, str) else "Standard output"
            raise UsageError(f"{subject} is {overwritten}, which would be overwritten. Choose another path.")


def _describe_overwritten_file(output: str | TextIO, args: argparse.Namespace) -> str | None:
    inputs = {"the input file": args.input or sys.stdin, "the glossary": args.glossary, "the memory": args.memory}
    for description, source in inputs.items():
        if source and is_same_file(output, source):
            return description
    if isinstance(output, str) and (path := Path(output)).is_file() and path.suffix in _MODEL_FILE_SUFFIXES:
        model_directories = (Path(name).resolve() for name in (args.model, *args.ensemble))
        if any(map(path.resolve().is_relative_to, model_directories)):
            return "a file of the model"
    return None


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hf-mlo translate", description="Translate text line by line, or fill a PO or XLIFF file."
    )
    add = parser.add_argument
    add_file = partial(add, metavar="FILE", type=lambda text: None if text == "-" else text)
    add_count = partial(add, metavar="N", type=_parse_positive_integer)
    add("model", metavar="MODEL", nargs="?", help="the directory of a saved or exported model, or a name on the Hub")
    add(
        "--ensemble",
        metavar="MODEL",
        nargs="+",
        action="extend",
        default=[],
        help="additional models with the same vocabulary; each step averages their probabilities",
    )
    add_file("--input", help="text, PO, POT or XLIFF, optionally compressed (default: standard input)")
    add_file("--output", help="written atomically; compressed if .gz, .bz2, .xz or .zst (default: standard output)")
    add("--glossary", metavar="FILE", help="terms and their translations, in any corpus format or TBX")
    add("--memory", metavar="FILE", help="approved translations to use instead of the model's, in any corpus format")
    add("--protect", metavar="REGEX", action="append", default=[], help="additional text to copy unchanged; repeatable")
    add("--report", metavar="FILE", help="write every segment that has a quality warning to this file, worst first")
    add("--no_split_sentences", dest="split_sentences", action="store_false", help="translate each line as one input")
    add_count("--num_beams", help="the beam width; 1 is greedy search (default: the model's saved value)")
    add_count("--n_best", help="print N lines for each input: its line number, a score and the translation")
    add_count("--max_length", help="the maximum number of tokens in a translation")
    add("--length_penalty", metavar="X", type=float, help="beam scores are divided by length to this power")
    add_count("--batch_size", default=64, help="sentences per batch; 1 translates piped lines at once (default: 64)")
    add("--source_lang", metavar="L", help="the source language, for a multilingual model")
    add("--target_lang", metavar="L", help="the target language, for a multilingual model")
    add("--source_prefix", metavar="TEXT", help="prepended to each input, as T5 requires")
    add("--encoding", help="the encoding of input files that are not UTF-8 and have no byte-order mark")
    add("--device", help="such as cpu or cuda:1 (default: the GPU if there is one)")
    add("--dtype", choices=_DTYPES, help="the compute type; auto is the saved one (default: auto, or float32 on a CPU)")
    add("--revision", default="main", help="a branch, tag or commit on the Hub")
    add("--trust_remote_code", action="store_true", help="run the model's custom code; hf-mlo's models do not need it")
    return parser


def _parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a positive integer; got {text}")
    return int(text)

"""`hf-mlo export`: converts a model for CTranslate2, which makes it smaller and faster."""

__lazy_modules__ = ["hf_mlo.inference.export.exporter", "sacrebleu"]

import argparse
import logging
import shlex
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from sacrebleu import corpus_chrf

from hf_mlo.cli.unused_inference_flags import warn_about_unused_export_flags
from hf_mlo.errors import UsageError
from hf_mlo.inference.engines.exported_model import import_ctranslate2
from hf_mlo.inference.export.exporter import export_model
from hf_mlo.utils.atomic_write import create_directory_atomically
from hf_mlo.utils.progress_bars import disable_model_progress_bars
from hf_mlo.utils.text_io import read_lines

logger = logging.getLogger(__name__)

_QUANTIZATIONS = ("int8", "int8_float16", "int8_bfloat16", "int16", "float16", "bfloat16", "float32")
_MAX_SENTENCES = 200
_CHRF_WARNING_THRESHOLD = 80


def main(argv: Sequence[str]) -> None:
    args = _build_parser().parse_args(argv)
    sentences = [] if args.input is None else _read_sentences(args.input, args.encoding)
    import_ctranslate2("Exporting")
    direction = {name: getattr(args, name) for name in ("source_lang", "target_lang", "source_prefix")}
    hub_kwargs = {"revision": args.revision, "trust_remote_code": args.trust_remote_code}
    with create_directory_atomically(args.output) as directory:
        disable_model_progress_bars()
        original, exported = export_model(args.model, directory, args.quantization, sentences, direction, **hub_kwargs)
        byte_count = sum(path.stat().st_size for path in directory.rglob("*"))
    warn_about_unused_export_flags(args)
    print(f"Exported {args.model} to {args.output}: {args.quantization}, {byte_count / 1e6:.1f} MB.")
    _print_comparison(original, exported, args)
    print(f"Next, translate with it:\n  hf-mlo translate {shlex.quote(str(args.output))}")


def _print_comparison(original: list[str], exported: list[str], args: argparse.Namespace) -> None:
    identical_count = sum(map(str.__eq__, original, exported))
    chrf = 100.0 if identical_count == len(original) else corpus_chrf(exported, [original]).score
    print(
        f"{identical_count} of {len(original)} translations are the same as the original's. "
        f"chrF against them: {chrf:.1f}."
    )
    if chrf < _CHRF_WARNING_THRESHOLD:
        hint = "These were built-in sentences, so compare on your own with --input. " if args.input is None else ""
        logger.warning(
            f"--quantization {args.quantization} changed the translations substantially. "
            f"{hint}`--quantization float32` preserves them."
        )


def _read_sentences(path: str, encoding: str | None) -> list[str]:
    if sentences := list(islice(filter(str.strip, read_lines(path, encoding)), _MAX_SENTENCES)):
        return sentences
    raise UsageError(f"--input {path} contains no text. Pass a file with one sentence per line, or omit --input.")


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hf-mlo export", description="Convert a model for CTranslate2. `hf-mlo translate` runs the result."
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="the directory of a saved model or LoRA adapter, or its name on the Hub")
    add("--output", required=True, type=Path, metavar="DIRECTORY", help="a new or empty directory for the export")
    add("--quantization", choices=_QUANTIZATIONS, default="int8", help="the type of the weights (default: int8)")
    add("--input", metavar="FILE", help=f"compare with the original on this file's first {_MAX_SENTENCES} sentences")
    add("--encoding", help="the encoding of --input, if it is not UTF-8 and has no byte-order mark")
    add("--source_lang", metavar="L", help="the source language to save with a multilingual model")
    add("--target_lang", metavar="L", help="the target language to save with a multilingual model")
    add("--source_prefix", metavar="TEXT", help="the prefix to save and prepend to each input, as T5 requires")
    add("--revision", default="main", help="a branch, tag or commit on the Hub")
    add("--trust_remote_code", action="store_true", help="run the model's custom code; hf-mlo's models do not need it")
    return parser

"""The `hf-mlo` command. Each subcommand is a module with a `main(argv)`, imported only when it is called."""

import argparse
import io
import logging
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import override

from hf_mlo import __version__
from hf_mlo.errors import RunError, UsageError
from hf_mlo.utils.cpu_threads import limit_spin_waiting
from hf_mlo.utils.disk_full import convert_disk_full_errors

COMMANDS = {
    "train": "train, validate and test a model, from a recipe or flags",
    "translate": "translate a file or standard input",
    "corpus": "read a corpus, report what cleaning drops, and convert it",
    "score": "score translations against references",
    "compare": "test whether translations differ from a baseline, and show the sentences that changed most",
    "experiment": "train variants x seeds, and report each variant's difference from its control",
    "plot": "draw training curves, or the attention map of a sentence",
    "average": "average the last or the best checkpoints into one model",
    "export": "convert a model for CTranslate2, which is smaller and translates faster",
}
_TORCH_OUT_OF_MEMORY_PATTERN = re.compile("can't allocate memory|(not enough|out of) memory")

_EXIT_RUN_ERROR = 1
_EXIT_USAGE_ERROR = 2
# By shell convention, 128 plus the signal number.
_EXIT_SIGINT = 130
_EXIT_SIGPIPE = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand and return its exit status: 2 for a usage error, 1 for a run that failed."""
    argv = list(sys.argv[1:] if argv is None else argv)
    command = _build_parser().parse_args(argv[:1]).command
    _configure_logging()
    try:
        with convert_disk_full_errors(), _configure_stdout(), limit_spin_waiting():
            return import_module(f"hf_mlo.cli.{command}").main(argv[1:]) or 0
    except (UsageError, RunError) as error:
        _print_error(command, str(error))
        return _EXIT_USAGE_ERROR if isinstance(error, UsageError) else _EXIT_RUN_ERROR
    except KeyboardInterrupt:
        return _EXIT_SIGINT
    except BrokenPipeError:  # The reading process, such as `head`, has closed the pipe.
        return _EXIT_SIGPIPE
    except (MemoryError, RuntimeError) as error:  # Values that are each within their limit may exhaust memory together.
        if not (isinstance(error, MemoryError) or _TORCH_OUT_OF_MEMORY_PATTERN.search(str(error))):
            raise
        hint = "Use a smaller batch, fewer beams, shorter sentences or a smaller model."
        _print_error(command, f"Out of memory. {hint} {error}".rstrip())
        return _EXIT_RUN_ERROR


def _print_error(command: str, message: str) -> None:
    print(f"hf-mlo {command}: error: {message}", file=sys.stderr)


@contextmanager
def _configure_stdout() -> Iterator[None]:
    """Use UTF-8 for standard output in any locale, and flush it on exit so that `main` can report a write error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    try:
        yield
    finally:
        try:
            print(end="", flush=True)
        except OSError:
            # Discard the buffered output, or the interpreter's flush at exit would fail again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="hf-mlo", description="Train, evaluate and run translation models.")
    parser.add_argument("--version", action="version", version=f"hf-mlo {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparsers.add_parser(name, help=summary)
    return parser


class _StderrHandler(logging.Handler):
    """Writes to the current `sys.stderr`, which a caller of `main` may have redirected."""

    @override
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


def _configure_logging() -> None:
    logger = logging.getLogger("hf_mlo")
    if not any(isinstance(handler, _StderrHandler) for handler in logger.handlers):
        logger.addHandler(_StderrHandler())
    # In distributed training, every rank would otherwise repeat each message.
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)

"""Starts data loader workers quickly, and keeps them alive while the main process handles a stop signal."""

import atexit
import copy
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable
from multiprocessing.context import BaseContext
from multiprocessing.process import BaseProcess
from typing import Any, override

from transformers import DataCollatorForSeq2Seq

from hf_mlo.training.arguments import MLOTrainingArguments

# The signals on which the train command saves a checkpoint and exits. Windows has no SIGHUP.
STOP_SIGNALS = tuple(number for number in signal.Signals if number.name in ("SIGTERM", "SIGINT", "SIGHUP"))


def get_worker_context(args: MLOTrainingArguments) -> BaseContext | None:
    """Return the `multiprocessing_context` for a `DataLoader`, or None if `dataloader_num_workers` is 0."""
    if not args.dataloader_num_workers:
        return None
    context = args.dataloader_multiprocessing_context or _get_default_start_method()
    if not isinstance(context, BaseContext):
        context = multiprocessing.get_context(context)
    if sys.platform != "win32":
        context = copy.copy(context)  # The original is shared by the whole process.
        context.Process = _WORKER_CLASSES[context.get_start_method()]  # type: ignore[attr-defined]
    return context


def prepare_collator_for_workers(collator: Callable[..., Any], context: BaseContext | None) -> Callable[..., Any]:
    """Return a `DataCollatorForSeq2Seq` without its model if workers will receive it pickled; else `collator` itself.

    A model cannot be pickled under activation checkpointing. The collator needs it only for `decoder_input_ids`,
    which the trainer derives from the labels when a batch lacks them.
    """
    if context is None or context.get_start_method() == "fork" or type(collator) is not DataCollatorForSeq2Seq:
        return collator
    collator = copy.copy(collator)
    collator.model = None  # type: ignore[attr-defined]
    return collator


def _get_default_start_method() -> str | None:
    """Return `fork` on Linux, unless the program has selected `spawn`. None means the platform's default.

    Since Python 3.14 the default on Linux is `forkserver`, whose workers import torch and Transformers again for every
    epoch and every evaluation.
    """
    if sys.platform == "linux" and multiprocessing.get_start_method(allow_none=True) != "spawn":
        return "fork"
    return None


class _WorkerProcess(BaseProcess):
    """A process that blocks each of `STOP_SIGNALS` for which its parent has installed a handler.

    Terminals and job schedulers signal every process of a job. A worker that died of the signal would make the
    `DataLoader` raise an exception before the parent could save its checkpoint.
    """

    @override
    def start(self) -> None:
        handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
        self._blocked_signals = {
            number
            for number, handler in handlers.items()
            if callable(handler) and handler is not signal.default_int_handler
        }
        # The child inherits the mask, which also covers the seconds that a spawned worker spends on imports.
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._blocked_signals)
        try:
            super().start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
        # Exit handlers run in reverse order, so this one precedes that of `multiprocessing`.
        atexit.unregister(_terminate_workers)
        atexit.register(_terminate_workers)

    @override
    def run(self) -> None:
        # A forkserver's children inherit the mask of the server, which may have started earlier.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, set(STOP_SIGNALS) - self._blocked_signals)
        signal.pthread_sigmask(signal.SIG_BLOCK, self._blocked_signals)
        signal.signal(signal.SIGUSR2, lambda *_: os._exit(0))
        super().run()

    @override
    def terminate(self) -> None:
        """Send SIGUSR2, since SIGTERM may be blocked and a `DataLoader` reports SIGKILL as a crash."""
        if self.pid is not None and self.is_alive():
            os.kill(self.pid, signal.SIGUSR2)


def _terminate_workers() -> None:
    """Terminate the remaining workers. At exit `multiprocessing` sends them SIGTERM, then waits without a timeout."""
    for process in multiprocessing.active_children():
        if isinstance(process, _WorkerProcess):
            process.terminate()


if sys.platform != "win32":

    class _ForkWorker(_WorkerProcess, multiprocessing.context.ForkProcess):
        pass

    class _ForkServerWorker(_WorkerProcess, multiprocessing.context.ForkServerProcess):
        pass

    class _SpawnWorker(_WorkerProcess, multiprocessing.context.SpawnProcess):
        pass

    _WORKER_CLASSES = {"fork": _ForkWorker, "forkserver": _ForkServerWorker, "spawn": _SpawnWorker}

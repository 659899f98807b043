"""Stops a run at a point from which it resumes exactly: on SIGTERM, SIGHUP or Ctrl-C, or where pretraining ends."""

import errno
import os
import select
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from types import FrameType
from typing import Any, TextIO, cast, override

import torch
import torch.distributed as dist
from transformers import TrainerCallback, TrainerControl, TrainerState

from hf_mlo.errors import RunError
from hf_mlo.training.arguments import MLOTrainingArguments
from hf_mlo.training.loader_workers import STOP_SIGNALS
from hf_mlo.training.scheduled_sampling.schedule import count_pretraining_steps, count_steps_per_epoch


class TrainingStopped(Exception):
    """Raised on every rank once the checkpoint is saved."""

    def __init__(self, step: int, signal_number: int) -> None:
        super().__init__(f"Stopped after step {step}, with a checkpoint. The same command resumes from it.")
        self.exit_status = 128 + signal_number if signal_number else 0


class StopCallback(TrainerCallback):
    """Saves a checkpoint and raises `TrainingStopped` after a signal, or if requested when pretraining ends."""

    def __init__(self, after_pretraining: bool = False) -> None:
        self._after_pretraining = after_pretraining
        self._received_signal = 0  # The number of the signal that this rank has received.
        # Set on all ranks once they agree to stop: the number of a signal, or 0 for the end of pretraining.
        self._stop_signal: int | None = None
        self._process_group: dist.ProcessGroup | None = None
        self._is_epoch_ending = False

    @contextmanager
    def catch_signals(self) -> Iterator[None]:
        """Inside the block, a stop signal ends training at the next checkpoint and not at once."""
        signal_numbers = list(STOP_SIGNALS) if threading.current_thread() is threading.main_thread() else []
        # `nohup` ignores SIGHUP so that the run outlives its terminal.
        signal_numbers = [
            number for number in signal_numbers if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN
        ]
        previous_handlers = {number: signal.signal(number, self._handle_signal) for number in signal_numbers}
        try:
            with _tolerate_closed_output(is_stopping=lambda: bool(self._received_signal)):
                yield
        finally:
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)
        if self._received_signal:  # The signal arrived after the last step.
            signal.raise_signal(self._received_signal)

    def _handle_signal(self, number: int, _: FrameType | None) -> None:
        if number == self._received_signal == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait.
        self._received_signal = number

    @override
    def on_train_begin(
        self, args: MLOTrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._steps_per_epoch = count_steps_per_epoch(args, kwargs["train_dataloader"]) or state.max_steps
        self._stop_step = count_pretraining_steps(args, kwargs["train_dataloader"]) if self._after_pretraining else None
        if self._stop_step is not None and state.global_step >= self._stop_step:
            raise TrainingStopped(state.global_step, 0)
        if args.world_size > 1:
            # A group on the CPU, so that agreeing to stop never waits for a GPU.
            try:
                self._process_group = cast(dist.ProcessGroup, dist.new_group(backend="gloo"))
            except RuntimeError as error:
                raise RunError(
                    "The processes cannot reach each other by gloo, as happens where a machine's name resolves to its "
                    f"loopback address. Set GLOO_SOCKET_IFNAME to the network interface, such as eth0. ({error})"
                ) from error

    @override
    def on_step_end(
        self, args: MLOTrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if (number := self._gather_signal_number()) or state.global_step == self._stop_step:
            self._stop_signal = number
        # A resumed run would miss the evaluation that follows an epoch's last step, so the save waits for it.
        self._is_epoch_ending = state.global_step % self._steps_per_epoch == 0 or control.should_training_stop
        control.should_save |= self._stop_signal is not None and not self._is_epoch_ending

    @override
    def on_evaluate(
        self, args: MLOTrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        """Save right after an evaluation during which a signal arrived, since there may be no further step."""
        if number := self._gather_signal_number():
            self._stop_signal = number
            control.should_save |= not self._is_epoch_ending

    @override
    def on_epoch_end(
        self, args: MLOTrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._is_epoch_ending = False
        control.should_save |= self._stop_signal is not None

    @override
    def on_save(self, args: MLOTrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if self._stop_signal is not None and not self._is_epoch_ending:
            if self._process_group is not None:
                dist.barrier(self._process_group)  # A launcher kills the other ranks when one exits.
            raise TrainingStopped(state.global_step, self._stop_signal)

    def _gather_signal_number(self) -> int:
        """Return the highest signal number that any rank has received, or 0. Every rank must call this."""
        signal_number = torch.tensor([self._received_signal])
        if self._process_group is not None:
            dist.all_reduce(signal_number, dist.ReduceOp.MAX, self._process_group)
        return int(signal_number.numpy()[0])


@contextmanager
def _tolerate_closed_output(is_stopping: Callable[[], bool]) -> Iterator[None]:
    """Keep a failed log write from ending the run before its checkpoint is saved.

    SIGHUP usually means that the terminal has closed, and Ctrl-C also ends a `tee` that reads the output.
    """
    streams = sys.stdout, sys.stderr
    try:
        with (
            redirect_stdout(_TolerantStream(sys.stdout, is_stopping)),
            redirect_stderr(_TolerantStream(sys.stderr, is_stopping)),
        ):
            yield
    finally:
        for stream in streams:
            if is_stopping() and _is_disconnected(stream):  # The command still prints why it has stopped.
                _discard_output(stream)


class _TolerantStream:
    """Wraps `stream`, and discards its output once its terminal has closed, or its pipe breaks while stopping."""

    def __init__(self, stream: TextIO, is_stopping: Callable[[], bool]) -> None:
        self._stream, self._is_stopping = stream, is_stopping

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._call_tolerantly(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._call_tolerantly(self._stream.flush)

    def _call_tolerantly(self, method: Callable[..., object], *args: str) -> None:
        try:
            method(*args)
        except OSError as error:
            # A closed terminal gives EIO, which may come before its SIGHUP.
            if error.errno != errno.EIO and not (error.errno == errno.EPIPE and self._is_stopping()):
                raise
            _discard_output(self._stream)


def _is_disconnected(stream: TextIO) -> bool:
    with suppress(OSError, AttributeError):  # The stream has no file descriptor, or the platform has no `poll`.
        poller = select.poll()
        poller.register(stream, select.POLLERR | select.POLLHUP)
        return bool(poller.poll(0))
    return False


def _discard_output(stream: TextIO) -> None:
    with Path(os.devnull).open("wb") as null_device:
        os.dup2(null_device.fileno(), stream.fileno())

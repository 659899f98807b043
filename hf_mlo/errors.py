"""Errors that the command line prints as a message, without a traceback."""


class UsageError(ValueError):
    """A mistake in the user's input. The message names the file or flag, and how to fix it. Exit status 2."""


class RunError(RuntimeError):
    """A correctly configured run could not continue. Exit status 1."""


class DivergenceError(RunError):
    """A loss or a weight was not finite at `step`."""

    def __init__(self, message: str, step: int = 0) -> None:
        super().__init__(message)
        self.step = step

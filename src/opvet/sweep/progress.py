"""Say which input a sweep is at: on a terminal while it runs, and in the report of a crash."""

import faulthandler
import os
import shutil
import time
from collections.abc import Callable
from types import FunctionType
from typing import TypeVar

Result = TypeVar("Result")

# A quick sweep shows nothing, and a slow one redraws no faster than the eye can follow.
_QUIET_SECONDS, _REDRAW_SECONDS = 2.0, 0.1
_STDERR, _CLEAR_LINE = 2, "\r\x1b[K"


class Progress:
    """Shows the current step on one line of the terminal, if there is a terminal."""

    def __init__(self) -> None:
        self._due = time.monotonic() + _QUIET_SECONDS

    def show(self, step: str) -> None:
        if time.monotonic() > self._due and os.isatty(_STDERR):
            text = "".join(filter(str.isprintable, step))[: shutil.get_terminal_size().columns - 1]
            os.write(_STDERR, f"{_CLEAR_LINE}{text}".encode())
            self._due = time.monotonic() + _REDRAW_SECONDS

    def close(self) -> None:
        if os.isatty(_STDERR):
            os.write(_STDERR, _CLEAR_LINE.encode())


def run_as(step: str, work: Callable[[], Result]) -> Result:
    """Run `work` in a frame named after the step.

    A crash in a process that cannot be forked leaves only Python's traceback, which lists frames.
    """
    was_enabled = faulthandler.is_enabled()
    named = FunctionType(_run.__code__.replace(co_name=step), globals())
    try:
        if not was_enabled:
            faulthandler.enable(_STDERR, all_threads=False)
        result: Result = named(work)
    finally:
        if not was_enabled:
            faulthandler.disable()
    return result


def _run(work: Callable[[], Result]) -> Result:
    return work()

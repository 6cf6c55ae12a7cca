"""Draw a progress bar in the terminal while cases run."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from opvet.report.terminal import inert

if TYPE_CHECKING:
    from rich.progress import Progress

# Ten redraws a second look smooth, and cost little beside even the quickest cases.
_REDRAW_SECONDS = 0.1


class ProgressBar:
    def __init__(self) -> None:
        self._bar: Progress | None = None
        self._drawn = 0.0

    @contextmanager
    def drawn(self) -> Iterator[None]:
        if not os.isatty(2):
            yield
            return
        from rich import progress
        from rich.console import Console

        # pytest captures the standard descriptors, so the bar is drawn on a copy.
        with (
            os.fdopen(os.dup(2), "w", errors="replace") as screen,
            progress.Progress(
                progress.BarColumn(20),
                progress.MofNCompleteColumn(),
                progress.TimeElapsedColumn(),
                progress.TextColumn("{task.description}", markup=False),
                console=Console(file=screen),
                auto_refresh=False,  # Its thread would be unsafe in a process that forks.
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            ) as self._bar,
        ):
            self._bar.add_task("collecting", total=None)
            yield

    def show(self, done: int, total: int, activity: str) -> None:
        if self._bar and time.monotonic() - self._drawn > _REDRAW_SECONDS:
            task, text = self._bar.task_ids[0], inert(activity).plain
            self._bar.update(task, description=text, completed=done, total=total, refresh=True)
            self._drawn = time.monotonic()

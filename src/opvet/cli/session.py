"""Drive one pytest session, and gather its cases."""

import io
import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from types import FrameType
from typing import TYPE_CHECKING

import pytest

from opvet.report.cases import case_from
from opvet.report.terminal import inert
from opvet.suite import BAD, Case

if TYPE_CHECKING:
    from rich.progress import Progress

_REDRAW_SECONDS = 0.1


@dataclass(frozen=True)
class Ending:
    cases: list[Case]
    """In the order of collection, whichever worker ran them."""
    missing: bool
    """Whether some that were collected did not run."""
    code: int
    printed: str


class _Recorder:
    """A pytest plugin."""

    def __init__(self, progress: "Progress | None") -> None:
        self.cases: list[Case] = []
        self.places: dict[str, int] = {}
        self._open: dict[str, list[pytest.TestReport]] = {}
        self._progress, self._drawn, self._bad = progress, 0.0, 0

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self.cases.append(case_from([report]))
        self._show("collecting")

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.pytest_xdist_node_collection_finished([item.nodeid for item in session.items])
        # Paddle takes this signal over when it is imported.
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self.places = {case: place for place, case in enumerate(ids)}

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._show(nodeid.partition("::")[0])

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._open.setdefault(report.nodeid, []).append(report)
        if report.when not in ("setup", "call"):
            self.cases.append(case_from(self._open.pop(report.nodeid)))
            self._bad += self.cases[-1].status in BAD

    def _show(self, activity: str) -> None:
        if self._progress and time.monotonic() - self._drawn > _REDRAW_SECONDS:
            bad = f"{self._bad} not passed, " if self._bad else ""
            self._progress.update(
                self._progress.task_ids[0],
                description=bad + inert(activity).plain,
                completed=min(len(self.cases), len(self.places)),
                total=len(self.places) or None,
                refresh=True,
            )
            self._drawn = time.monotonic()


def run_session(arguments: list[str], plugins: Sequence[object]) -> Ending:
    printed, code = io.StringIO(), int(pytest.ExitCode.INTERRUPTED)
    with _progress_bar() as progress, redirect_stdout(printed), redirect_stderr(printed):
        recorder = _Recorder(progress)
        try:
            code = int(pytest.main(arguments, plugins=[recorder, *plugins]))
        except KeyboardInterrupt:  # pytest catches only those that come while tests run.
            printed.write("Interrupted.")
    places = recorder.places
    cases = sorted(recorder.cases, key=lambda case: (places.get(case.id, -1), case.id))
    return Ending(
        cases, bool(places.keys() - {case.id for case in cases}), code, printed.getvalue()
    )


@contextmanager
def on_stop_signals(handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    """CI cancels a job with SIGTERM, which should leave a report as Ctrl-C does."""
    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


def _restore_sigterm() -> None:
    if signal.getsignal(signal.SIGTERM) is signal.default_int_handler:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


os.register_at_fork(after_in_child=_restore_sigterm)


@contextmanager
def _progress_bar() -> Iterator["Progress | None"]:
    if not os.isatty(2):
        yield None
        return
    from rich import progress
    from rich.console import Console

    # pytest captures the standard descriptors, so the bar is drawn on a copy.
    with (
        os.fdopen(os.dup(2), "w") as screen,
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
        ) as bar,
    ):
        bar.add_task("collecting", total=None)
        yield bar

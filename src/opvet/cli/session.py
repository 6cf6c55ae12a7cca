"""Drive one pytest session, and gather its cases."""

import io
import os
import sys
import time
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout

import pytest
from rich.console import Console
from rich.progress import Progress

from opvet.report.cases import case_from
from opvet.report.terminal import progress_bar
from opvet.suite import Case

_REDRAW_SECONDS = 0.1


class Recorder:
    """A pytest plugin."""

    def __init__(self, progress: Progress) -> None:
        self.cases: list[Case] = []
        self._open: dict[str, list[pytest.TestReport]] = {}
        self._progress, self._task = progress, progress.add_task("collecting", total=None)
        self._drawn = 0.0

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self.cases.append(case_from([report]))
        self._show()

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._progress.update(self._task, total=len(session.items))

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._progress.update(self._task, total=len(ids))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._open.setdefault(report.nodeid, []).append(report)
        if report.when not in ("setup", "call"):
            self.cases.append(case_from(self._open.pop(report.nodeid)))
            self._progress.update(self._task, advance=1, description=report.fspath)
            self._show()

    def _show(self) -> None:
        if time.monotonic() - self._drawn > _REDRAW_SECONDS:
            self._progress.refresh()
            self._drawn = time.monotonic()


def run_session(arguments: list[str], plugins: Sequence[object]) -> tuple[list[Case], int, str]:
    """The cases, pytest's exit code, and what pytest itself printed."""
    printed = io.StringIO()
    # pytest captures the standard descriptors, so the bar is drawn on a copy.
    with os.fdopen(os.dup(sys.__stderr__.fileno() if sys.__stderr__ else 2), "w") as screen:
        progress = progress_bar(Console(file=screen))
        recorder = Recorder(progress)
        with progress, redirect_stdout(printed), redirect_stderr(printed):
            code = pytest.main(arguments, plugins=[recorder, *plugins])
    return recorder.cases, int(code), printed.getvalue()

"""Keep a test file imported in a child, which runs its cases as often as it is asked."""

import math
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from multiprocessing.connection import Connection
from pathlib import Path

import pytest

from opvet.findings import Finding, UsageError
from opvet.process.child import Child, ChildLost
from opvet.runner import internals
from opvet.runner.collect import find_files, imported, open_session
from opvet.runner.plan import RunPlan
from opvet.runner.reports import case_from, findings_of
from opvet.suite import Case


class OpenFile:
    """This holds an imported file's cases, and is the pytest plugin that receives their reports."""

    def __init__(self) -> None:
        self.items: dict[str, pytest.Item] = {}
        """The keys are ids without the file's name, in the order in which the cases run."""
        self.problems: list[Finding] = []
        """These say why the file, or a part of it, could not be collected."""
        self._reports: list[pytest.TestReport] = []

    def run(self, name: str, following: str | None = None) -> Case:
        """Run one case. The fixtures that `following` shares stay set up for it."""
        item, self._reports = self.items[name], []
        internals.forget_earlier_run(item)
        item.ihook.pytest_runtest_protocol(item=item, nextitem=self.items.get(following or ""))
        return case_from(self._reports)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.problems += findings_of(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)


def serve_file(
    selections: Sequence[str],
    pipe: Connection,
    handler_for: Callable[[OpenFile], object],
    options: Sequence[str] = (),
) -> None:
    """Import one file under the user's pytest settings, and answer requests until the pipe closes.

    A request is the name of one of the handler's methods, then its arguments. The handler is made
    after the import, even a failed one, and may implement pytest's hooks for running tests.
    """
    opened = OpenFile()

    def answer(handler: object) -> None:
        while True:
            try:
                method, *arguments = pipe.recv()
            except EOFError:
                os._exit(0)
            pipe.send(getattr(handler, method)(*arguments))

    def use(session: pytest.Session) -> None:
        internals.capture_into(session.config)
        with imported(session, find_files(session)[0]):
            opened.items = {item.nodeid.partition("::")[2]: item for item in session.items}
            session.config.pluginmanager.register(handler := handler_for(opened))
            answer(handler)

    sys.path.append(str(Path.cwd()))  # `python -m pytest` does the same.
    with tempfile.TemporaryFile("w+", errors="replace") as printed:
        for descriptor in (1, 2):
            os.dup2(printed.fileno(), descriptor)
        sys.stdout = sys.stderr = printed
        open_session([*RunPlan().arguments(), "--maxfail=0", *options, *selections], use, [opened])
        printed.seek(0)
        failure = Finding("error", printed.read().strip())
        if opened.items:  # The handler itself has raised, and the request goes unanswered.
            raise RuntimeError(failure.message)
        opened.problems.append(failure)
        answer(handler_for(opened))


def python_files_setting(folder: Path) -> list[str]:
    """Read `python_files` from the user's pytest settings, without running any `conftest.py`."""

    def serve(pipe: Connection) -> None:
        def answer(session: pytest.Session) -> None:
            pipe.send(session.config.getini("python_files"))

        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        options = ["--noconftest", "--override-ini=addopts=", "-pno:cacheprovider"]
        open_session([*options, "--", str(folder)], answer)

    with closing(Child(serve, math.inf)) as child:
        try:
            return list(child.receive("reading its settings"))
        except ChildLost:
            raise UsageError(f"pytest cannot read its settings for {folder}.") from None

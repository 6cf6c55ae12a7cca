"""`opvet run`: each test file is imported and run in a process of its own, by `relay.py`.

This process holds one item for each file, and replays the child's reports to pytest's plugins.
"""

import os
import time
import warnings
from collections.abc import Collection
from contextlib import closing
from functools import partial
from typing import Any

import pytest

from opvet.findings import Finding
from opvet.optest.paddle_env import import_frameworks
from opvet.process.child import Child, ChildLost, can_fork
from opvet.runner import internals, relay
from opvet.runner.collect import FoundFile, find_files
from opvet.runner.plan import RunPlan
from opvet.runner.reports import failed_report
from opvet.runner.shard import dealt


def file_items(
    session: pytest.Session, plan: RunPlan, own_threads: frozenset[int]
) -> list[pytest.Item]:
    config = session.config
    found = {os.path.relpath(file.path, config.rootpath): file for file in find_files(session)}
    ours = dealt(config, found, plan.shard)
    if config.getoption("lf", False):
        failed = {case.partition("::")[0] for case in config.cache.get("cache/lastfailed", {})}
        ours = ours & failed or ours
    # A conftest.py may have started JAX, CUDA or a thread pool, which a fork could not use.
    make = partial(FileItem.from_parent, session, plan=plan, forks=can_fork(own_threads))
    internals.share_temporary_folder(config)
    internals.limit_captured_output(config)
    # Plugins that wrap this hook expect one case, so it is kept from them here.
    internals.divert_hooks(config, {"pytest_runtest_protocol": lambda item, **_: item.runtest()})
    return [make(name=name, file=file) for name, file in found.items() if name in ours]


class FileItem(pytest.Item):
    def __init__(self, *, file: FoundFile, plan: RunPlan, forks: bool, **options: Any) -> None:
        self._case: str | None = None
        super().__init__(**options, path=file.path)
        self._file, self._plan, self._forks = file, plan, forks
        self._listing: dict[str, Any] | None = None
        self._started: list[str] = []
        self._began, self._phase = 0.0, ""

    @property
    def nodeid(self) -> str:
        """The running case's id, since an xdist worker reports on its current item alone."""
        return self._case or self.name

    def runtest(self) -> None:
        """Run the file's cases. After a crash or a hang, the rest run in a new process."""
        done_elsewhere = getattr(self.config, "workerinput", {}).get("opvet_done", ())
        while loss := self._attempt({*done_elsewhere, *self._started}):
            if self._case is None:
                self._begin(f"{self.name}::({'between cases' if self._listing else 'import'})")
                self._fail(loss)
                return
            self._fail(loss)
            assert self._listing is not None
            if len(self._started) >= self._listing["selected"] or self.session.shouldfail:
                return

    def _attempt(self, done: Collection[str]) -> Finding | None:
        """Replay what one child reports. Returns why it ended early, if it did."""
        if self._forks:
            import_frameworks(self.path)
            serve = partial(relay.in_fork, self.session, self._file, done)
        else:
            file = FoundFile(self.path, self._file.names)
            serve = partial(relay.in_new_process, self.config.invocation_params, file, done)
        with closing(Child(serve, self._plan.timeout, spawn=not self._forks)) as child:
            while True:
                activity = "running this case" if self._case else "importing the file"
                try:
                    event, content = child.receive(activity, same_step=self._phase != "")
                except ChildLost as lost:
                    return lost.finding
                if event == "end":
                    return self._end(**content)
                self._replay(event, content, child)

    def _replay(self, event: str, content: Any, child: Child) -> None:
        hook = self.config.hook
        if event == "listing":
            self._listing = self._listing or content
        elif event == "start":
            self._begin(*content)
            if self._plan.workers and self._forks:
                child.send("heard")
        elif event == "report":
            self._log(hook.pytest_report_from_serializable(config=self.config, data=content))
        elif event == "finish":
            self._finish()
        elif event == "problem" and not self._started:
            report = hook.pytest_report_from_serializable(config=self.config, data=content)
            vars(report)["opvet_file"] = self.name
            self.ihook.pytest_collectreport(report=report)
        elif event == "warning":
            category, text, file, line = content.pop("warning")
            content["warning_message"] = warnings.WarningMessage(
                category(text), category, file, line
            )
            hook.pytest_warning_recorded.call_historic(kwargs=content)

    def _begin(self, case: str, location: Any = None) -> None:
        self._case, self._began, self._phase = case, time.monotonic(), ""
        self._location = location or (self.name, None, case)
        self._started.append(case)
        self.ihook.pytest_runtest_logstart(nodeid=case, location=self._location)

    def _log(self, report: pytest.TestReport) -> None:
        vars(report)["opvet_file"] = self.name
        if len(self._started) == 1:
            vars(report)["opvet_listing"] = self._listing
        self._phase = report.when
        self.ihook.pytest_runtest_logreport(report=report)

    def _finish(self) -> None:
        self.ihook.pytest_runtest_logfinish(nodeid=self._case, location=self._location)
        self._case, self._phase = None, ""

    def _fail(self, loss: Finding) -> None:
        """Give the reports that the lost case still owed."""
        printed = [("Captured output", internals.captured_output(self.config))]
        seconds = time.monotonic() - self._began
        report = failed_report(self.nodeid, loss, "call", sections=printed, duration=seconds)
        self._log(report)
        self._log(pytest.TestReport(self.nodeid, report.location, {}, "passed", None, "teardown"))
        self._finish()

    def _end(self, refusal: str = "", error: str = "", stop: str = "") -> Finding | None:
        if refusal:
            raise pytest.UsageError(refusal)
        if stop:
            self.session.shouldstop = stop
            self._case = None
        return Finding("error", error) if error else None

"""Start a process for each test file of `opvet run`, in which `relay.py` imports and runs it.

This process holds one item for each file, and replays the child's reports to pytest's plugins.
"""

import marshal
import os
import time
import warnings
from contextlib import ExitStack, closing
from functools import partial
from tempfile import TemporaryFile
from typing import Any

import pytest

from opvet.findings import Finding
from opvet.optest.preload import import_frameworks
from opvet.process.child import Child, ChildLost, can_fork
from opvet.process.shutdown import flush_files_of
from opvet.runner import internals, relay
from opvet.runner.collect import FoundFile, find_files
from opvet.runner.plan import RunPlan
from opvet.runner.reports import Note, failed_report
from opvet.runner.shard import dealt

_ACTIVITIES = {"import": "importing the file", "exit": "ending, after the file's last case"}
# After Ctrl-C, fixtures get this long to tear down. A second Ctrl-C does not wait.
_TEARDOWN_SECONDS = 10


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
    # Plugins that wrap this hook expect one case, so it is kept from them here.
    internals.divert_hooks(config, {"pytest_runtest_protocol": FileItem.run})
    return [make(name=name, file=file) for name, file in found.items() if name in ours]


class FileItem(pytest.Item):
    def __init__(self, *, file: FoundFile, plan: RunPlan, forks: bool, **options: Any) -> None:
        self._case: str | None = None
        super().__init__(**options, path=file.path)
        self._file, self._plan, self._forks = file, plan, forks
        self._listing: dict[str, Any] = {}
        self._started: list[str] = []
        self._resources = ExitStack()
        self._following: FileItem | None = None
        self._waiting: Child | None = None
        """This child was started early, while the file before this one ran."""
        self._hooks = self.ihook  # pytest would work out anew, each time, which plugins apply.

    @property
    def nodeid(self) -> str:
        """Give the running case's id, since an xdist worker reports on its current item alone."""
        return self._case or self.name

    @staticmethod
    def run(item: "FileItem", nextitem: "FileItem | None") -> None:
        # With other workers there is no idle core on which the next file could be imported.
        item._following = nextitem if item._forks and not item._plan.workers else None
        item.runtest()

    def runtest(self) -> None:
        """Run the file's cases. After a crash or a hang, the rest run in a new process."""
        while loss := self._attempt():
            outside_cases = self._case is None
            if outside_cases:
                self._begin(f"{self.name}::({self._phase})", (self.name, None, self._phase))
            self._fail(loss)
            left = self._listing.get("selected", 0) - len(set(self._started))
            if outside_cases or left <= 0 or self.session.shouldfail:
                return

    def _launch(self) -> Child:
        """Start a child, which imports the file and then waits."""
        done = {*getattr(self.config, "workerinput", {}).get("opvet_done", ()), *self._started}
        self.config.add_cleanup(self._resources.close)
        files = TemporaryFile(), TemporaryFile()  # noqa: SIM115
        self._output = [self._resources.enter_context(file).fileno() for file in files]
        self._forks = self._forks and import_frameworks(self.path, freeze=True)
        if self._forks:
            flush_files_of(internals.conftests(self.config))  # Or both would write them.
            serve = partial(relay.in_fork, self.session, self._file, done, self._output)
        else:
            file = FoundFile(self.path, self._file.names)
            serve = partial(relay.in_new_process, self.config.invocation_params, file, done)
        child = Child(serve, self._plan.timeout, spawn=not self._forks)
        return self._resources.enter_context(closing(child))

    def _attempt(self) -> Finding | None:
        """Replay what one child reports. Return why it ended early, if it did."""
        child, self._waiting, self._phase = self._waiting or self._launch(), None, "import"
        with self._resources:
            try:
                return self._follow(child)
            except ChildLost as lost:
                return lost.finding
            except KeyboardInterrupt:
                child.interrupt(_TEARDOWN_SECONDS)
                raise
            finally:
                self._printed = b"".join(map(internals.end_of, self._output))

    def _follow(self, child: Child) -> Finding | None:
        event, is_waiting = "start", True
        while True:
            activity = "running this case" if self._case else _ACTIVITIES[self._phase]
            message = child.receive(activity, same_step=event not in ("start", "exit"))
            for event, content in marshal.loads(message):
                if event == "end":
                    return self._end(**content)
                self._replay(event, content)
            if event == "start" and is_waiting:
                child.send(True)
                is_waiting = bool(self._plan.workers and self._forks)
                if self._following and not self._following._waiting:
                    self._following._waiting = self._following._launch()

    def _replay(self, event: str, content: Any) -> None:
        revive = partial(self.config.hook.pytest_report_from_serializable, config=self.config)
        if event == "listing":
            self._listing = self._listing or content
        elif event == "start":
            self._begin(*content)
        elif event == "report":
            self._log(revive(data=content))
        elif event == "finish":
            self._finish()
        elif event == "exit":
            self._phase = event
        elif event == "problem" and not self._started:
            self._hooks.pytest_collectreport(
                report=revive(data=content | {"opvet_file": self.name})
            )
        elif event == "warning":
            self._warn(Warning, *content)
        elif event == "stand-in":
            self._warn(
                Note, f"opvet's OpTest stands in for {content}, which is not run.", "", 0, ""
            )

    def _warn(self, category: type[Warning], text: str, file: str, line: int, case: str) -> None:
        warning = warnings.WarningMessage(category(text), category, file, line)
        about = {"when": "runtest" if case else "collect", "nodeid": case, "location": None}
        self.config.hook.pytest_warning_recorded.call_historic(
            kwargs={"warning_message": warning, **about}
        )

    def _begin(self, case: str, location: Any) -> None:
        self._case, self._location, self._began = case, location, time.monotonic()
        self._started.append(case)
        self._hooks.pytest_runtest_logstart(nodeid=case, location=location)

    def _log(self, report: pytest.TestReport) -> None:
        vars(report)["opvet_file"] = self.name
        if len(self._started) == 1:
            vars(report)["opvet_listing"] = self._listing
        self._hooks.pytest_runtest_logreport(report=report)

    def _finish(self) -> None:
        self._hooks.pytest_runtest_logfinish(nodeid=self._case, location=self._location)
        self._case = None

    def _fail(self, loss: Finding) -> None:
        """Give the reports that the lost case still owed."""
        printed = [("Captured output", self._printed.decode(errors="replace"))]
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

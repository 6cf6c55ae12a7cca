"""Run on several workers through pytest-xdist, and survive the loss of one.

`Workers` is a plugin of the controlling process; `InWorker` is a plugin of each worker.
"""

import os
import signal
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, SupportsIndex

import pytest
from xdist.scheduler import LoadFileScheduling

from opvet.findings import Finding
from opvet.runner.reports import failed_report, sendable

# A worker that dies while collecting is replaced this often. More deaths have a lasting cause.
_FALSE_STARTS = 3


class _Ids(list[str]):
    def __init__(self, ids: Sequence[str]) -> None:
        super().__init__(ids)
        self._places = {case: place for place, case in enumerate(ids)}

    def index(self, case: str, *_: SupportsIndex) -> int:
        return self._places[case]


class _Scheduler(LoadFileScheduling):  # type: ignore[misc]
    """This scheduler forgets finished cases, which xdist's would spend minutes counting again."""

    def __init__(self, config: pytest.Config, log: Any, blame: Callable[[str], str]) -> None:
        super().__init__(config, log)
        self._blame = blame

    def add_node_collection(self, node: Any, *collected: Any) -> None:
        super().add_node_collection(node, *collected)
        if node in self.registered_collections:
            self.registered_collections[node] = _Ids(self.registered_collections[node])

    def mark_test_complete(self, node: Any, item_index: int, duration: float = 0) -> None:
        self._forget(node, self.registered_collections[node][item_index])
        self._reschedule(node)

    def remove_node(self, node: Any) -> str | None:
        """xdist would hand a fatal case to the next worker too, and lose that one as well."""
        item = next((name for unit in self.assigned_work[node].values() for name in unit), None)
        fatal = self._blame(item) if item else None
        if item and fatal == item:
            self._forget(node, item)
        super().remove_node(node)
        return fatal

    def _forget(self, node: Any, case: str) -> None:
        work, group = self.assigned_work[node], self._split_scope(case)
        del work[group][case]
        if not work[group]:
            del work[group]

    def _pending_of(self, workload: dict[str, dict[str, bool]]) -> int:
        """A worker gets more once it has two cases or fewer, so a whole file counts as two."""
        return sum(2 if group in unit else len(unit) for group, unit in workload.items())


class _CaseScheduler(_Scheduler):
    def _split_scope(self, nodeid: str) -> str:
        return nodeid

    def _pending_of(self, workload: dict[str, dict[str, bool]]) -> int:
        return len(workload)


class Workers:
    def __init__(self, each: int, machines: int = 1) -> None:
        self._each, self.count = each, each * machines
        self.splits_groups = False
        self._lifelines: list[Any] = []
        self._collected: set[Any] = set()
        self._false_starts = 0
        self._started: list[str] = []
        self._running: set[str] = set()
        self._done: list[str] = []
        """A worker must leave out these cases when it takes over a dead worker's file."""

    def arguments(self) -> list[str]:
        # Each restart settles one case, so restarts need no limit of their own.
        restarts = "--max-worker-restart=1000000"
        # This module has imported xdist before pytest could, which is no fault of the user's.
        quiet = "-Wignore:Module already imported so cannot be rewritten; xdist"
        return ["-p", "xdist", quiet, f"--numprocesses={self.count}", "--dist=loadfile", restarts]

    @contextmanager
    def running(self) -> Iterator[None]:
        """This context surrounds the whole session, for subclasses that need one."""
        yield

    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Any:
        return (_CaseScheduler if self.splits_groups else _Scheduler)(config, log, self._blame)

    def pytest_configure_node(self, node: Any) -> None:
        self._lifelines.append(node.gateway.newchannel())
        node.workerinput.update(opvet_lifeline=self._lifelines[-1], opvet_done=self._done)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._started.append(nodeid)
        self._running.add(nodeid)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self._running.discard(nodeid)

    def _blame(self, item: str) -> str:
        """Name the case that a dead worker was running. For a Python file, that is not the item."""
        cases = [case for case in self._started if case.startswith(f"{item}::")]
        if "::" in item or not cases or cases[-1] not in self._running:
            return item
        self._running.discard(cases[-1])
        self._done += cases
        for lifeline in self._lifelines:
            with suppress(OSError):
                lifeline.send(cases)
        return cases[-1]

    def pytest_xdist_node_collection_finished(self, node: Any) -> None:
        self._collected.add(node)

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error and node not in self._collected:
            self._false_starts += 1
            if self._false_starts >= _FALSE_STARTS * self.count:
                raise pytest.UsageError(f"Workers keep dying before they run a case: {error}")

    def pytest_handlecrashitem(self, report: Any, sched: Any) -> None:
        """Restate xdist's report as the failed call and the teardown that others expect."""
        message = "The worker died while running this case, or the connection to it was lost."
        finding = Finding("crash", message)
        call = failed_report(report.nodeid, finding, "call", node=report.node)
        sched.config.hook.pytest_runtest_logreport(report=call)
        vars(report).update(when="teardown", outcome="passed", longrepr=None)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        for lifeline in self._lifelines:
            with suppress(OSError):
                lifeline.close()


class InWorker:
    """This plugin interrupts a worker once, on Ctrl-C or when its controller stops or dies."""

    def __init__(self, config: Any) -> None:
        self._armed, self._done = True, config.workerinput["opvet_done"]
        signal.signal(signal.SIGINT, self._interrupt)
        config.workerinput["opvet_lifeline"].setcallback(self._hear, endmarker=None)

    def _hear(self, cases: list[str] | None) -> None:
        if cases is None:
            os.kill(os.getpid(), signal.SIGINT)
        else:
            self._done += cases

    @pytest.hookimpl(wrapper=True)
    def pytest_report_to_serializable(self) -> Generator[None, Any, Any]:
        return sendable((yield))

    def _interrupt(self, *_: object) -> None:
        if self._armed:
            self._armed = False
            raise KeyboardInterrupt

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None, object, object]:
        """What follows is cleaning up, which neither a signal nor a dead connection may stop."""
        self._armed = False
        with suppress(OSError):
            yield
        return None

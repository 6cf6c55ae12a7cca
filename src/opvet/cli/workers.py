"""Run on several workers through pytest-xdist, and survive the loss of one.

`Workers` is a plugin of the controlling process; the module itself is a plugin of each worker.
"""

import os
import signal
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, SupportsIndex

import pytest
from xdist.scheduler import LoadFileScheduling

from opvet.suite import usable_cores

# A worker that dies while collecting is replaced this often; the cause is then no accident.
_FALSE_STARTS = 3


class _Ids(list[str]):
    def __init__(self, ids: Sequence[str]) -> None:
        super().__init__(ids)
        self._places = {case: place for place, case in enumerate(ids)}

    def index(self, case: str, *_: SupportsIndex) -> int:
        return self._places[case]


class _Scheduler(LoadFileScheduling):  # type: ignore[misc]
    """xdist's, but it forgets finished cases; counting them again after each takes minutes."""

    def add_node_collection(self, node: Any, *collected: Any) -> None:
        super().add_node_collection(node, *collected)
        if node in self.registered_collections:
            self.registered_collections[node] = _Ids(self.registered_collections[node])

    def mark_test_complete(self, node: Any, item_index: int, duration: float = 0) -> None:
        self._forget(node, self.registered_collections[node][item_index])
        self._reschedule(node)

    def remove_node(self, node: Any) -> str | None:
        """xdist would hand a fatal case to the next worker too, and lose that one as well."""
        fatal = next((case for unit in self.assigned_work[node].values() for case in unit), None)
        if fatal:
            self._forget(node, fatal)
        super().remove_node(node)
        return fatal

    def _forget(self, node: Any, case: str) -> None:
        work, group = self.assigned_work[node], self._split_scope(case)
        del work[group][case]
        if not work[group]:
            del work[group]

    def _pending_of(self, workload: dict[str, dict[str, bool]]) -> int:
        return sum(map(len, workload.values()))


class _CaseScheduler(_Scheduler):
    def _split_scope(self, nodeid: str) -> str:
        return nodeid


class Workers:
    def __init__(self, each: int, machines: int = 1) -> None:
        self._each, self.count = each, each * machines
        self.splits_groups = False
        self._lifelines: list[Any] = []
        self._collected: set[Any] = set()
        self._false_starts = 0

    def arguments(self) -> list[str]:
        # Each restart settles one case, so restarts need no limit of their own.
        restarts = "--max-worker-restart=1000000"
        ours = "-p", __name__, f"--opvet-workers={self._each}"
        return [*ours, f"--numprocesses={self.count}", "--dist=loadfile", restarts]

    @contextmanager
    def running(self) -> Iterator[None]:
        """Holds for the whole session."""
        yield

    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Any:
        return (_CaseScheduler if self.splits_groups else _Scheduler)(config, log)

    def pytest_configure_node(self, node: Any) -> None:
        self._lifelines.append(node.gateway.newchannel())
        node.workerinput["opvet_lifeline"] = self._lifelines[-1]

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
        call = pytest.TestReport(report.nodeid, report.location, {}, "failed", message, "call")
        vars(call).update(node=report.node, opvet_findings=[["crash", message]])
        sched.config.hook.pytest_runtest_logreport(report=call)
        vars(report).update(when="teardown", outcome="passed", longrepr=None)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        for lifeline in self._lifelines:
            with suppress(OSError):
                lifeline.close()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--opvet-workers", type=int, help="on each machine")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Each worker's math libraries would otherwise start a thread for every core."""
    threads = usable_cores() // early_config.known_args_namespace.opvet_workers
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, threads)))


@pytest.hookimpl(wrapper=True)
def pytest_report_to_serializable() -> Generator[None, Any, Any]:
    return _sendable((yield))


def _sendable(data: Any) -> Any:
    """One stray byte in a message, kept as a surrogate, would end the worker that sends it."""
    if isinstance(data, str):
        return data.encode(errors="backslashreplace").decode()
    if isinstance(data, dict):
        return {_sendable(key): _sendable(value) for key, value in data.items()}
    return type(data)(map(_sendable, data)) if type(data) in (list, tuple) else data


class _Lifeline:
    """Interrupts a worker, once, on Ctrl-C or as soon as its controller stops or dies."""

    def __init__(self, channel: Any) -> None:
        self._armed = True
        signal.signal(signal.SIGINT, self._interrupt)
        channel.setcallback(self._cut, endmarker=None)

    def _cut(self, _: None) -> None:
        os.kill(os.getpid(), signal.SIGINT)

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


def pytest_sessionstart(session: pytest.Session) -> None:
    if lifeline := getattr(session.config, "workerinput", {}).get("opvet_lifeline"):
        session.config.pluginmanager.register(_Lifeline(lifeline))

"""Run on several workers through pytest-xdist, and survive the loss of one.

`Workers` is a plugin of the controlling process; the module itself is a plugin of each worker.
"""

import os
import signal
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pytest
from xdist.scheduler import LoadFileScheduling

from opvet.suite import usable_cores

# A worker that dies while collecting is replaced this often; the cause is then no accident.
_FALSE_STARTS = 3


class _Scheduler(LoadFileScheduling):  # type: ignore[misc]
    def remove_node(self, node: Any) -> str | None:
        """xdist would hand a fatal case to the next worker too, and lose that one as well."""
        units: list[dict[str, bool]] = list(self.assigned_work[node].values())
        pending = [(unit, case) for unit in units for case, done in unit.items() if not done]
        for unit, fatal in pending[:1]:
            unit[fatal] = True
        super().remove_node(node)
        return pending[0][1] if pending else None


class Workers:
    def __init__(self, each: int, machines: int = 1) -> None:
        self._each, self.count = each, each * machines
        self._lifelines: list[Any] = []
        self._collected: set[Any] = set()
        self._false_starts = 0

    def arguments(self) -> list[str]:
        # Each restart settles one case, so restarts need no limit of their own.
        restarts = "--max-worker-restart=1000000"
        return ["-p", __name__, f"--numprocesses={self.count}", "--dist=loadfile", restarts]

    @contextmanager
    def running(self) -> Iterator[None]:
        """Holds for the whole session."""
        yield

    def pytest_xdist_newgateway(self, gateway: Any) -> None:
        gateway.remote_exec(f"import {__name__} as it; it.share_cores({self._each})").waitclose()

    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Any:
        return _Scheduler(config, log)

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


def share_cores(workers: int) -> None:
    """Runs in a new worker, whose math libraries would each start a thread for every core."""
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, usable_cores() // workers)))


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

"""A forked copy of the pytest process that imports one test file and runs its cases on request."""

import ctypes
import faulthandler
import multiprocessing
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

import pytest
from _pytest.runner import collect_one_node

from opvet.findings import Finding
from opvet.optest.surroundings import apply_early_flags, as_paddles_runner, in_paddles_order
from opvet.pytest_plugin import run_item

_PR_SET_PDEATHSIG = 1


class Lost(Exception):
    """The child crashed or hung."""

    def __init__(self, finding: Finding) -> None:
        self.finding = finding


class Child:
    def __init__(self, parent: pytest.Collector, path: Path, timeout: float) -> None:
        self.path, self._timeout = path, timeout
        self._pipe, far_end = multiprocessing.Pipe()
        with warnings.catch_warnings(action="ignore"):  # Idle library threads are no hazard.
            self._pid = os.fork()
        if self._pid == 0:
            self._pipe.close()
            _live(far_end, parent, path)
        far_end.close()
        self.listing = self._receive("importing the file")

    def run(self, nodeid: str, following: str | None) -> Any:
        with suppress(BrokenPipeError):  # Reported below, as a crash.
            self._pipe.send((nodeid, following))
        return self._receive("running this case")

    def close(self) -> int:
        """End the child, with every process that its tests started."""
        self._pipe.close()
        with suppress(ProcessLookupError):
            os.killpg(self._pid, signal.SIGKILL)
        return os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])

    def _receive(self, activity: str) -> Any:
        try:
            if self._pipe.poll(self._timeout):
                return self._pipe.recv()
        except (EOFError, ConnectionResetError):
            code = self.close()
            cause = signal.Signals(-code).name if code < 0 else f"exit status {code}"
            raise Lost(Finding("crash", f"The process died ({cause}) while {activity}.")) from None
        except KeyboardInterrupt:
            self.close()
            raise
        self.close()
        message = f"Stopped after {self._timeout:g} s of {activity}. Raise --timeout if it is slow."
        raise Lost(Finding("timeout", message))


def _live(pipe: Connection, parent: pytest.Collector, path: Path) -> NoReturn:
    status = 0
    try:
        os.setpgid(0, 0)
        if sys.platform == "linux":  # A hung child must not outlive a parent that is killed.
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        faulthandler.disable()
        with as_paddles_runner(path), suppress(EOFError):
            _serve(pipe, parent, path)
    except BaseException:
        traceback.print_exc()
        status = 1
    finally:
        os._exit(status)


def _serve(pipe: Connection, parent: pytest.Collector, path: Path) -> None:
    config = parent.config
    relay = _Relay()
    # Subtests report straight to the hooks; only the parent may pass reports on.
    for hook in config.hook.pytest_runtest_logreport.get_hookimpls():
        config.hook.pytest_runtest_logreport._remove_plugin(hook.plugin)
    config.pluginmanager.register(relay)
    module = pytest.Module.from_parent(parent, path=path)
    problems: list[pytest.CollectReport] = []
    items = {item.nodeid: item for item in in_paddles_order(path, list(_items(module, problems)))}
    apply_early_flags(path)
    cases = [
        (nodeid, [mark.name for mark in item.iter_markers()]) for nodeid, item in items.items()
    ]
    pipe.send((cases, _serialized(config, problems)))
    while True:
        nodeid, following = pipe.recv()
        relay.reports.clear()
        *early, last = run_item(items[nodeid], items.get(following))
        pipe.send(_serialized(config, [*early, *relay.reports, last]))


def _serialized(config: pytest.Config, reports: list[Any]) -> list[dict[str, Any]]:
    return [
        config.hook.pytest_report_to_serializable(config=config, report=each) for each in reports
    ]


class _Relay:
    def __init__(self) -> None:
        self.reports: list[pytest.TestReport] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self.reports.append(report)


def _items(node: pytest.Item | pytest.Collector, problems: list[Any]) -> Iterator[pytest.Item]:
    if isinstance(node, pytest.Item):
        yield node
        return
    report = collect_one_node(node)
    if not report.passed:
        problems.append(report)
    for child in report.result:
        yield from _items(child, problems)

"""A forked copy of the pytest process that imports one test file and runs its cases on request."""

from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import pytest
from _pytest.runner import collect_one_node

from opvet.optest.paddle_env import apply_early_flags, as_paddles_runner, in_paddles_order
from opvet.process.child import Child
from opvet.pytest_plugin import run_item


class FileChild(Child):
    def __init__(self, parent: pytest.Collector, path: Path, timeout: float) -> None:
        def serve(pipe: Connection) -> None:
            with as_paddles_runner(path):
                _serve(pipe, parent, path)

        super().__init__(serve, timeout)
        self.path, self.listing = path, self.receive("importing the file")

    def run(self, nodeid: str, following: str | None) -> Any:
        return self.ask((nodeid, following), "running this case")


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

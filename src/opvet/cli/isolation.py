"""A pytest plugin that gives each test file a process of its own.

Heavy frameworks are imported once, here, and each file runs in a fork. This process holds only
proxies for the cases, so selection, pytest-xdist and JUnit work on them as on any items.
"""

import os
import sys
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from opvet.cli.child import FileChild
from opvet.optest.imports import StandIns
from opvet.optest.paddle_env import SWEEP_VARIABLE, import_frameworks, is_paddles_helper
from opvet.process.child import ChildLost
from opvet.pytest_plugin import log_run

_CHILD = pytest.StashKey[FileChild]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--opvet-timeout", type=float, default=60, help="seconds for each case")
    parser.addoption("--opvet-sweep", action="store_true", help="sweep each OpTest check's inputs")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("opvet_sweep"):
        os.environ[SWEEP_VARIABLE] = "1"
    stand_ins = StandIns(overrule=True)
    stand_ins.install()
    config.add_cleanup(stand_ins.remove)
    config.add_cleanup(lambda: _dismiss(config))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    """pytest lists a folder again for each file named in it; Paddle's has over a thousand."""
    report = yield
    if isinstance(collector, pytest.Directory) and report.passed:
        vars(collector)["collect"] = lambda: report.result
    return report


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    return is_paddles_helper(collection_path) or None


def pytest_pycollect_makemodule(module_path: Path, parent: pytest.Collector) -> Any:
    # Once a conftest.py has loaded JAX a fork would deadlock, so files then run in this process.
    if "jax" in sys.modules or not hasattr(os, "fork"):
        return None
    return FileProxy.from_parent(parent, path=module_path)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
    if not isinstance(item, CaseProxy):
        return None
    log_run(item, lambda: item.run_in_child(nextitem))
    return True


class FileProxy(pytest.File):
    def collect(self) -> Iterator[pytest.Item | pytest.Collector]:
        import_frameworks(self.path)
        try:
            cases, problems = self.child().listing
        except ChildLost as lost:
            yield LostFile.from_parent(self, name="(import)", lost=lost)
            return
        for problem in problems:
            self.ihook.pytest_collectreport(report=_revived(self.config, problem))
        yield from _proxies(self, [(nodeid.partition("::")[2], marks) for nodeid, marks in cases])

    def child(self) -> FileChild:
        """The process that serves this file. One lives at a time."""
        stash = self.config.stash
        if _CHILD not in stash or stash[_CHILD].path != self.path:
            _dismiss(self.config)
            assert isinstance(self.parent, pytest.Collector)
            stash[_CHILD] = FileChild(
                self.parent, self.path, self.config.getoption("opvet_timeout")
            )
        return stash[_CHILD]


class ClassProxy(pytest.Collector):
    def __init__(self, *, cases: list[tuple[str, list[str]]], **options: Any) -> None:
        super().__init__(**options)
        self._cases = cases

    def collect(self) -> Iterator[pytest.Item | pytest.Collector]:
        return _proxies(self, self._cases)


def _proxies(parent: pytest.Collector, cases: list[tuple[str, list[str]]]) -> Iterator[Any]:
    """Rebuild the tree that names such as `TestTrace::test_grad[a::b]` describe."""
    groups: dict[str, list[tuple[str, list[str]]]] = {}
    for name, marks in cases:
        head, _, rest = name.partition("::") if "::" in name.partition("[")[0] else (name, "", "")
        groups.setdefault(head, []).append((rest, marks))
    for head, members in groups.items():
        if members[0][0]:
            yield ClassProxy.from_parent(parent, name=head, cases=members)
        else:
            case = CaseProxy.from_parent(parent, name=head)
            case.own_markers += [
                pytest.Mark(mark, (), {}, _ispytest=True) for mark in members[0][1]
            ]
            yield case


class CaseProxy(pytest.Item):
    def runtest(self) -> None:
        raise NotImplementedError("A proxy's case runs in its file's process.")

    def run_in_child(self, following: pytest.Item | None) -> list[pytest.TestReport]:
        file, started = self.getparent(FileProxy), time.monotonic()
        assert file is not None
        try:
            reports = file.child().run(self.nodeid, following.nodeid if following else None)
        except ChildLost as lost:
            with suppress(KeyError):
                del self.config.stash[_CHILD]
            return self._reports_of(lost, time.monotonic() - started)
        return [_revived(self.config, report) for report in reports]

    def _reports_of(self, lost: ChildLost, seconds: float) -> list[pytest.TestReport]:
        kind, message = lost.finding.kind, lost.finding.message
        report = partial(pytest.TestReport, self.nodeid, self.location, {})
        return [
            report("failed", message, "call", duration=seconds, opvet_findings=[[kind, message]]),
            report("passed", None, "teardown"),
        ]


class LostFile(CaseProxy):
    def __init__(self, *, lost: ChildLost, **options: Any) -> None:
        super().__init__(**options)
        self._lost = lost

    def run_in_child(self, following: pytest.Item | None) -> list[pytest.TestReport]:
        return self._reports_of(self._lost, 0)


def _revived(config: pytest.Config, data: dict[str, Any]) -> Any:
    return config.hook.pytest_report_from_serializable(config=config, data=data)


def _dismiss(config: pytest.Config) -> None:
    if _CHILD in config.stash:
        with suppress(ChildProcessError):  # Ctrl-C has closed it already.
            config.stash[_CHILD].close()
        del config.stash[_CHILD]

"""Loaded by every pytest run, so it imports nothing heavy."""

import sys
from collections.abc import Generator
from typing import Any
from unittest import TestCase

import pytest
from _pytest.runner import runtestprotocol

from opvet.findings import Finding, UsageError, Verdict
from opvet.optest.imports import OP_TEST, StandIns
from opvet.optest.paddle_env import asks_for_static, paddle_mode

_STAND_INS = pytest.StashKey[StandIns]()


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    stand_ins = early_config.stash[_STAND_INS] = StandIns()
    stand_ins.install()
    early_config.add_cleanup(stand_ins.remove)


def pytest_collectstart(collector: pytest.Collector) -> None:
    if isinstance(collector, pytest.Module) and _STAND_INS in collector.config.stash:
        collector.config.stash[_STAND_INS].importer = collector.path


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector: Any, name: str, obj: object) -> list[pytest.Item] | None:
    """Paddle's files have mix-ins and helpers named like tests, which unittest passes over."""
    if OP_TEST not in sys.modules or not isinstance(collector, pytest.Module):
        return None
    if isinstance(obj, type):
        heirs = [] if issubclass(obj, TestCase) else type.__subclasses__(obj)
        helper = any(issubclass(each, TestCase) for each in heirs)
    else:
        helper = (
            name.startswith("test") and collector.path.read_bytes().count(f"{name}(".encode()) > 1
        )
    return [] if helper and _is_paddle_test(collector) else None


def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
    if OP_TEST not in sys.modules or not _is_paddle_test(item):
        return None
    log_run(item, lambda: run_item(item, nextitem))
    return True


def log_run(item: pytest.Item, run: Any) -> None:
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    for report in run():
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)


def run_item(item: pytest.Item, nextitem: pytest.Item | None) -> list[pytest.TestReport]:
    """Many of Paddle's API tests count on their runner for static mode, and are rerun in it."""
    reports = runtestprotocol(item, log=False, nextitem=nextitem)
    failures = "".join(report.longreprtext for report in reports if report.failed)
    if asks_for_static(failures) and _is_paddle_test(item):
        with paddle_mode(static=True):
            reports = runtestprotocol(item, log=False, nextitem=nextitem)
    return reports


def _is_paddle_test(item: pytest.Item | pytest.Collector) -> bool:
    """Whether the item's file imports `op_test`, or from it."""
    names = vars(getattr(item, "module", None) or object)
    stand_in = sys.modules.get(OP_TEST)
    return stand_in is not None and (names.get("OpTest") is stand_in.OpTest or "op_test" in names)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Carry findings on the report, as plain data that can cross between processes."""
    report = yield
    error = call.excinfo.value if call.excinfo and report.failed else None
    findings = _findings(error) if error else []
    if call.when == "call":
        notes = dict.fromkeys(getattr(getattr(item, "instance", None), "opvet_not_run", ()))
        findings += [Finding("not-run", note) for note in notes]
        if left := getattr(item, "opvet_notes", None):
            findings += left.findings
            vars(report)["opvet_details"] = left.details
    if findings:
        vars(report)["opvet_findings"] = [[finding.kind, finding.message] for finding in findings]
        vars(report)["opvet_pictures"] = {
            each.message: vars(each.picture) for each in findings if each.picture
        }
        vars(report)["opvet_error"] = type(error).__name__
    return report


def _findings(error: BaseException) -> list[Finding]:
    if isinstance(error, Verdict):
        return list(error.findings)
    return [Finding("usage", str(error))] if isinstance(error, UsageError) else []


def pytest_terminal_summary(terminalreporter: Any) -> None:
    notes = [
        message
        for report in terminalreporter.getreports("passed")
        for kind, message in getattr(report, "opvet_findings", ())
        if kind == "not-run"
    ]
    for note in dict.fromkeys(notes):
        terminalreporter.write_line(f"opvet: not run in {notes.count(note)} passed tests: {note}")

"""This pytest plugin runs Paddle's test files, which were written for Paddle's unittest runner."""

import ast
import re
import sys
import traceback
from collections.abc import Generator
from functools import cache
from pathlib import Path
from unittest import TestCase

import pytest

from opvet.findings import Finding
from opvet.optest.imports import OP_TEST
from opvet.optest.paddle_env import foreign_dtypes_hidden, paddle_mode
from opvet.runner import internals

# Paddle's error has these words if an API has no eager form.
_STATIC_ONLY = "supported in static graph mode"
# These come from static code in eager mode, but also from eager code that is wrong.
_PERHAPS_STATIC = re.compile(r"must be Tensor, but got|attribute 'desc'")
# A function that uses one of these builds a program, or expects the errors of static type checks.
_STATIC_NAMES = re.compile(r"static|Program|program_guard|Executor|assertRaises")
_RERUN = "It failed in eager mode as static code does, so it was run again in static mode."


def drop_helpers(items: list[pytest.Item]) -> None:
    """Drop the mixins and functions in Paddle's files that are only named like tests."""
    items[:] = [item for item in items if not (_is_paddle_test(item) and _is_helper(item))]


def _is_helper(item: pytest.Item) -> bool:
    if not isinstance(item, pytest.Function):
        return False
    if item.cls is None:
        return internals.lacks_fixture(item) and item.originalname in _names_used(item.path)
    heirs = [] if issubclass(item.cls, TestCase) else type.__subclasses__(item.cls)
    return any(issubclass(heir, TestCase) for heir in heirs)


@cache
def _names_used(file: Path) -> set[str]:
    """Return the names that a file reads, apart from those in its `__main__` block."""
    body = ast.parse(file.read_bytes()).body
    parts = [it for it in body if not (isinstance(it, ast.If) and "__main__" in ast.dump(it.test))]
    return {node.id for part in parts for node in ast.walk(part) if isinstance(node, ast.Name)}


def _is_paddle_test(item: pytest.Item) -> bool:
    """Tell whether the item's file imports opvet's `op_test`, or from it."""
    names, stand_in = vars(getattr(item, "module", None) or object), sys.modules[OP_TEST]
    return names.get("OpTest") is stand_in.OpTest or names.get("op_test") is stand_in


def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
    if not _is_paddle_test(item):
        return None
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    with foreign_dtypes_hidden(item.path):
        reports = internals.run_unlogged(item, nextitem)
        if eager := next((each for each in reports if hasattr(each, "opvet_needs_static")), None):
            reports = _in_static_mode(item, nextitem, eager)
    for report in reports:
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True


def _in_static_mode(
    item: pytest.Item, following: pytest.Item | None, eager: pytest.TestReport
) -> list[pytest.TestReport]:
    """Run a test again in static mode, which many of Paddle's API tests expect of their runner."""
    from opvet.runner.reports import carry

    internals.forget_earlier_run(item)
    with paddle_mode(static=True):
        reports = internals.run_unlogged(item, following)
    for report in reports:
        if report.failed:
            both = f"{report.longreprtext}\n\n{_RERUN} In eager mode:\n{eager.longreprtext}"
            report.longrepr = both
    carry(reports[-1], Finding("note", _RERUN))
    return reports


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and call.excinfo and _needs_static(call.excinfo.value, item.path):
        vars(report)["opvet_needs_static"] = True
    return report


def _needs_static(error: BaseException, file: Path) -> bool:
    """Only a test written for static mode is rerun, since a rerun could hide an eager bug."""
    text = "".join(traceback.format_exception(error))
    codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    own = [code for code in codes if Path(code.co_filename).parent == file.parent]
    names = " ".join(name for code in own for name in code.co_names)
    return _STATIC_ONLY in text or bool(
        _PERHAPS_STATIC.search(text) and _STATIC_NAMES.search(names)
    )

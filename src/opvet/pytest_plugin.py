"""Supply Paddle's `op_test` module to pytest, and carry the notes of passing checks to its summary.

Every pytest run loads this plugin, so it imports little and uses only pytest's documented hooks.
"""

import logging
import sys
from collections import Counter
from collections.abc import Generator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import pytest

from opvet.findings import NOTES
from opvet.optest.imports import OP_TEST, StandIns

_STAND_INS = pytest.StashKey[StandIns]()
_NOTES = pytest.StashKey[list[str]]()


class _NoteHandler(logging.Handler):
    def __init__(self, notes: list[str]) -> None:
        super().__init__()
        self._notes = notes

    def emit(self, record: logging.LogRecord) -> None:
        self._notes.append(record.getMessage())


class _OwnModules:
    """This finder lets Python import opvet's modules from their ordinary bytecode.

    pytest would otherwise parse each module of a plugin's package to rewrite its asserts. It does
    so in every run if it cannot save the result, as in a read-only installation.
    """

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("opvet.") else None


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    sys.meta_path.insert(0, finder := _OwnModules())
    early_config.add_cleanup(lambda: sys.meta_path.remove(finder))
    stand_ins = early_config.stash[_STAND_INS] = StandIns()
    early_config.add_cleanup(stand_ins.install())


def pytest_collectstart(collector: pytest.Collector) -> None:
    if isinstance(collector, pytest.Module) and _STAND_INS in collector.config.stash:
        collector.config.stash[_STAND_INS].importer = collector.path


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Add the plugin for Paddle's test files, once one of them has been imported."""
    if OP_TEST in sys.modules:
        from opvet.runner import paddle

        if not config.pluginmanager.is_registered(paddle):
            config.pluginmanager.register(paddle)
        paddle.drop_helpers(items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    logger, handler = logging.getLogger(NOTES), _NoteHandler(item.stash.setdefault(_NOTES, []))
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        return (yield)
    finally:
        logger.removeHandler(handler)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Attach notes to the report, which is all that a worker sends to the main process."""
    report = yield
    test = getattr(item, "instance", None) if call.when == "call" else None
    if notes := getattr(test, "opvet_not_run", None):
        vars(report)["opvet_not_run"] = list(dict.fromkeys(notes))
    if call.when == "call" and (notes := item.stash.get(_NOTES, None)):
        vars(report)["opvet_notes"] = list(dict.fromkeys(notes))
    return report


def pytest_terminal_summary(terminalreporter: Any) -> None:
    if terminalreporter.config.getoption("opvet_plan", None):  # The command has its own summary.
        return
    passed = terminalreporter.getreports("passed")
    notes = Counter(note for report in passed for note in getattr(report, "opvet_not_run", ()))
    for note, count in notes.items():
        terminalreporter.write_line(f"opvet: not run in {count} passed tests: {note}")
    for report in passed:
        for note in getattr(report, "opvet_notes", ()):
            terminalreporter.write_line(f"opvet: note in {report.nodeid}: {note}")

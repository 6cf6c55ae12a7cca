"""A pytest plugin that makes an item of each task of a `Suite`."""

import os
from collections import Counter
from importlib import import_module
from typing import Any

import msgspec
import pytest

from opvet.findings import UsageError, Verdict
from opvet.suite import Notes, Suite, Task

SUITE_KEY = "opvet_suite"
_UNUSED_PLUGINS = ("doctest", "legacypath", "logging", "pastebin", "stepwise", "faulthandler")


def suite_name(suite: Suite) -> str:
    return f"{type(suite).__module__}:{type(suite).__qualname__}"


def encoded(suite: Suite) -> str:
    return f"{suite_name(suite)}:{msgspec.json.encode(suite).decode()}"


def decoded(text: str) -> Suite:
    module, name, fields = text.split(":", 2)
    suite: Suite = msgspec.json.decode(fields, type=getattr(import_module(module), name))
    return suite


def arguments_for(suite: Suite) -> list[str]:
    """A user's pytest settings and `conftest.py` are for their Python tests, and are left out."""
    return [
        *("-p", __name__, "--noconftest", f"--config-file={os.devnull}", "--rootdir=."),
        *("--assert=plain", "--disable-plugin-autoload", "-p", "opvet.pytest_plugin"),
        *(f"-pno:{name}" for name in _UNUSED_PLUGINS),
        f"--opvet-suite={encoded(suite)}",
    ]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--opvet-suite", help="MODULE:CLASS:JSON")


def pytest_collection(session: pytest.Session) -> bool:
    config = session.config
    # A worker on another machine is sent the suite that was prepared there.
    suite = decoded(
        getattr(config, "workerinput", {}).get(SUITE_KEY) or config.getoption(SUITE_KEY)
    )
    config.add_cleanup(suite.close)
    try:
        tasks = list(suite.tasks())
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
    seen: Counter[str] = Counter()
    for task in tasks:
        # Workers and merged reports would keep only one of two cases with the same id.
        seen[task.id] += 1
        name = f"{task.id} ({seen[task.id]})" if seen[task.id] > 1 else task.id
        session.items.append(TaskItem.from_parent(session, name=name, nodeid=name, task=task))
    config.hook.pytest_collection_modifyitems(session=session, config=config, items=session.items)
    config.hook.pytest_collection_finish(session=session)
    session.testscollected = len(session.items)
    return True


class TaskItem(pytest.Item):
    def __init__(self, *, task: Task, **options: Any) -> None:
        super().__init__(**options)
        self._task, self.opvet_notes = task, Notes()

    def runtest(self) -> None:
        self._task.run(self.opvet_notes)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, Verdict | UsageError):
            return str(excinfo.value)
        return super().repr_failure(excinfo, "native")

    def reportinfo(self) -> tuple[str, None, str]:
        return self.nodeid.partition("::")[0], None, self.name

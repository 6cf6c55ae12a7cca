"""A pytest plugin that makes an item of each task of a `Suite`."""

from importlib import import_module
from pathlib import Path
from typing import Any

import msgspec
import pytest

from opvet.findings import UsageError, Verdict
from opvet.suite import Notes, Suite, Task

_EMPTY_SETTINGS = Path(__file__).with_name("suite.ini")


def arguments_for(suite: Suite) -> list[str]:
    """A user's pytest settings and `conftest.py` are for their Python tests, and are left out."""
    kind = f"{type(suite).__module__}:{type(suite).__qualname__}"
    return [
        *("-p", __name__, "--noconftest", "-c", str(_EMPTY_SETTINGS), "--rootdir=."),
        *("--assert=plain", "--disable-plugin-autoload", "-p", "opvet.pytest_plugin"),
        f"--opvet-suite={kind}:{msgspec.json.encode(suite).decode()}",
    ]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--opvet-suite", help="MODULE:CLASS:JSON")


def pytest_collection(session: pytest.Session) -> bool:
    config = session.config
    module, name, fields = config.getoption("opvet_suite").split(":", 2)
    suite: Suite = msgspec.json.decode(fields, type=getattr(import_module(module), name))
    config.add_cleanup(suite.close)
    try:
        tasks = list(suite.tasks())
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
    session.items = [
        TaskItem.from_parent(session, name=task.id, nodeid=task.id, task=task) for task in tasks
    ]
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

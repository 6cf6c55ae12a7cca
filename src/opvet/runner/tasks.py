"""Make a pytest item for each task of a `Suite`."""

from collections import Counter
from typing import Any

import pytest

from opvet.findings import UsageError, Verdict
from opvet.runner.plan import SUITE_KEY, RunPlan, decoded
from opvet.runner.shard import dealt
from opvet.suite import Notes, Task


def task_items(session: pytest.Session, plan: RunPlan) -> list[pytest.Item]:
    config = session.config
    # A worker on another machine is sent the suite that was prepared there.
    suite = decoded(getattr(config, "workerinput", {}).get(SUITE_KEY) or plan.suite)
    config.add_cleanup(suite.close)
    try:
        tasks = list(suite.tasks())
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
    ours = dealt(config, (task.id.partition("::")[0] for task in tasks), plan.shard)
    seen: Counter[str] = Counter()
    items: list[pytest.Item] = []
    for task in tasks:
        # Workers and merged reports would keep only one of two cases with the same id.
        seen[task.id] += 1
        name = f"{task.id} ({seen[task.id]})" if seen[task.id] > 1 else task.id
        if task.id.partition("::")[0] in ours:
            items.append(TaskItem.from_parent(session, name=name, nodeid=name, task=task))
    return items


class TaskItem(pytest.Item):
    def __init__(self, *, task: Task, **options: Any) -> None:
        super().__init__(**options)
        self._task, self.opvet_notes = task, Notes()

    def announce(self) -> None:
        self._task.announce()

    def runtest(self) -> None:
        self._task.run(self.opvet_notes)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, Verdict | UsageError):
            return str(excinfo.value)
        return super().repr_failure(excinfo, "native")

    def reportinfo(self) -> tuple[str, None, str]:
        return self.nodeid.partition("::")[0], None, self.name

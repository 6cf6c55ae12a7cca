"""A test command describes its work as a `Suite` of tasks, and gets back a `Case` for each.

These classes do not depend on pytest. Only `runner/` turns them into pytest's items.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

from opvet.findings import Finding

BAD = ("failed", "inconclusive", "unsupported")
STATUSES = (*BAD, "known", "skipped", "passed")
"""The worst status comes first."""

_File = TypeVar("_File")


@dataclass(frozen=True)
class Notes:
    """A running case leaves these for the report, whether it passes or not."""

    findings: list[Finding] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    """The command's tables are made from this plain JSON data."""


@dataclass(frozen=True)
class Task:
    """One case to run. It returns, or raises a `Verdict` or `unittest.SkipTest`."""

    id: str
    """It has the form `group::name`. One worker runs a whole group, in order."""
    run: Callable[[Notes], None]
    announce: Callable[[], None] = lambda: None
    """This is called before the previous task runs, so that the work may begin a little early."""

    @staticmethod
    def failing(case: str, error: Exception) -> "Task":
        """Make a task that raises an error which was found before the run."""

        def run(notes: Notes) -> None:
            raise error

        return Task(case, run)


@dataclass(frozen=True)
class Case:
    """The result of one case."""

    id: str
    status: str
    seconds: float
    findings: list[Finding]
    details: dict[str, Any] = field(default_factory=dict)
    output: str = ""
    """This is the end of what the case printed, if it did not pass."""


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    groups: Sequence[Sequence[str]] = ()
    """In a table of causes, this has the ids of each row's cases. The first is shown in full."""


@dataclass(frozen=True)
class PythonTests:
    """Test files that pytest collects by itself."""

    paths: list[str]
    options: list[str]
    """These are passed on to pytest."""
    timeout: float


@dataclass
class Share:
    """A share picks one shard's files from a list. By default it picks all of them."""

    index: int = 1
    count: int = 1
    names: list[str] = field(default_factory=list)
    """These are the names of all shards' files, by which `opvet merge` tells runs apart."""

    def of(self, files: Sequence[_File], name: Callable[[_File], str]) -> list[_File]:
        self.names += map(name, files)
        return list(files[self.index - 1 :: self.count])


class Suite(ABC):
    """Subclasses are dataclasses of plain JSON data, so that they can be sent to workers.

    `--shard` deals out groups of tasks. A suite that builds has a field `share: Share` instead,
    and deals out its files before it builds them.
    """

    cases_stand_alone: ClassVar[bool] = False
    """If this is true, the tasks of one group may go to different workers."""

    def local_option(self) -> str:
        """Name an option in use that rules out `--ssh`, because it needs this machine's files."""
        return ""

    def prepare(self) -> None:  # noqa: B027
        """Validate the input, and build. This runs once, before any worker starts."""

    @abstractmethod
    def tasks(self) -> Iterable[Task]:
        """List the tasks. Every worker calls this, and must get the same ids in the same order."""

    def close(self) -> None:  # noqa: B027
        """Release resources. Every worker calls this after its last task, or on Ctrl-C."""

    def conclude(self, cases: Sequence[Case]) -> bool:
        """Tell whether the run passed. This runs once, after a complete run."""
        return not any(case.status in BAD for case in cases)

    @staticmethod
    def tables(cases: Sequence[Case]) -> list[Table]:
        """Make the command's tables from the cases alone, so that merged reports have them too."""
        return []

"""What a test command runs and what comes of it, with no pytest in sight."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

from opvet.findings import Finding

BAD = ("failed", "inconclusive", "unsupported")
STATUSES = (*BAD, "known", "skipped", "passed")
"""Worst first."""

_File = TypeVar("_File")


@dataclass(frozen=True)
class Notes:
    """What a running case leaves for the report, whether it passes or not."""

    findings: list[Finding] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    """Plain JSON data, from which the command's tables are made."""


@dataclass(frozen=True)
class Task:
    """One case to run. It returns, or raises a `Verdict` or `unittest.SkipTest`."""

    id: str
    """`group::name`. One worker runs a whole group, in order."""
    run: Callable[[Notes], None]

    @staticmethod
    def failing(case: str, error: Exception) -> "Task":
        """A case whose verdict is known before it runs."""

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
    """The end of what it printed, if it did not pass."""


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    groups: Sequence[Sequence[str]] = ()
    """If rows are causes, the ids of each one's cases. The first stands for the others."""


@dataclass(frozen=True)
class PythonTests:
    """Test files that pytest collects by itself."""

    paths: list[str]
    options: list[str]
    """The user's own options for pytest."""
    timeout: float


@dataclass
class Share:
    """One shard's part of some files; by default, all of them."""

    index: int = 1
    count: int = 1
    names: list[str] = field(default_factory=list)
    """Of all the files, once they are dealt."""

    def of(self, files: Sequence[_File], name: Callable[[_File], str]) -> list[_File]:
        self.names += map(name, files)
        return list(files[self.index - 1 :: self.count])


class Suite(ABC):
    """Subclasses are dataclasses of plain JSON data, so that they can be sent to workers.

    `--shard` deals out groups of tasks. A suite that builds has a field `share: Share` instead,
    and deals out its files before it builds them.
    """

    cases_stand_alone: ClassVar[bool] = False
    """Whether workers may split a group between them."""

    def local_option(self) -> str:
        """An option in use that needs the workers to share this machine's files, if any is."""
        return ""

    def prepare(self) -> None:  # noqa: B027
        """Runs once, before any worker starts: the place to check input and to build."""

    @abstractmethod
    def tasks(self) -> Iterable[Task]:
        """Runs in every worker, and gives the same ids in the same order in each."""

    def close(self) -> None:  # noqa: B027
        """Runs in every worker after its last task, also on Ctrl-C."""

    def conclude(self, cases: Sequence[Case]) -> bool:
        """Runs once, after a whole run. Returns whether all is well."""
        return not any(case.status in BAD for case in cases)

    @staticmethod
    def tables(cases: Sequence[Case]) -> list[Table]:
        """Made from the cases alone, so that merged reports have them too."""
        return []

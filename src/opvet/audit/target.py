"""What a kind of test provides in order to be audited. `suite.TARGETS` lists the kinds."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from opvet.findings import Finding, Mismatch
from opvet.suite import Notes, Suite, Task


@dataclass(frozen=True)
class Options:
    """From the command line. A target reads those that concern it."""

    timeout: float = 60
    ops: list[str] = field(default_factory=list)
    each: bool = False
    includes: list[str] = field(default_factory=list)
    defines: list[str] = field(default_factory=list)
    soc: str = ""


class Target(Suite):
    """A suite whose tasks come from `planted` and `Task.failing`. `prepare` may set its fields."""

    @classmethod
    @abstractmethod
    def claim(cls, paths: list[str], options: Options) -> tuple[Self, list[str]]:
        """The suite for the files and folders that hold tests of this kind, and which those are.

        A file goes to the first target that claims it, and a folder to all that do.
        """


@dataclass(frozen=True)
class Outcome:
    """What the tests made of one fault."""

    caught: bool
    advice: str = ""
    """For a survivor: what to add to the test."""
    tests: Mapping[str, bool] = field(default_factory=dict)
    """Whether each test catches it by itself, if all were asked. It gives each its own score."""
    caught_by: str = ""


def planted(file: str, subject: str, fault: str, words: str, trial: Callable[[], Outcome]) -> Task:
    """The case of one fault. Faults with the same file and `subject` make up one score.

    `fault` is a short name and `words` describes it. If `trial` finds that the fault changes
    nothing for any input, it raises `unittest.SkipTest`, and the fault is not counted.
    """

    def run(notes: Notes) -> None:
        outcome = trial()
        notes.details.update(file=file, subject=subject, fault=fault, caught=outcome.caught)
        notes.details.update(tests=dict(outcome.tests), caught_by=outcome.caught_by)
        if not outcome.caught:
            raise Mismatch(Finding("survived", f"Not caught: {words}.\n  {outcome.advice}"))

    return Task("::".join(filter(None, (file, subject, fault))), run)


def file_of(path: str) -> Path:
    """A path may go on to name a test: `FILE::TEST`."""
    return Path(path.partition("::")[0])

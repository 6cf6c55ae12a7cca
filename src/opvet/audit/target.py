"""Define what a kind of test provides in order to be audited. `suite.TARGETS` lists the kinds."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from opvet.findings import Finding, Inconclusive, Mismatch
from opvet.suite import Notes, Suite, Task

MOST_SCORED_ALONE = 4
"""Up to this many tests are also scored one by one, which runs each against every mutant."""


@dataclass(frozen=True)
class Options:
    """These are the options of the command. A target reads those that concern it."""

    timeout: float = 60
    ops: list[str] = field(default_factory=list)
    each: bool = False
    includes: list[str] = field(default_factory=list)
    defines: list[str] = field(default_factory=list)
    soc: str = ""


class Target(Suite):
    """A target's tasks come from `planted` and `Task.failing`. `prepare` may set its fields."""

    @classmethod
    @abstractmethod
    def claim(cls, paths: list[str], options: Options) -> tuple[Self, list[str]]:
        """Return the suite for the paths that hold tests of this kind, and those paths.

        A file goes to the first target that claims it, and a folder to all that do.
        """


@dataclass(frozen=True)
class Outcome:
    """An outcome says what the tests made of one mutant."""

    caught: bool
    advice: str = ""
    """This says what to add to the tests, if the mutant survived."""
    tests: Mapping[str, bool] = field(default_factory=dict)
    """If every test was run, this says whether each one kills the mutant by itself."""
    caught_by: str = ""


def planted(file: str, subject: str, fault: str, words: str, trial: Callable[[], Outcome]) -> Task:
    """Make the case of the mutant `fault`. Those with one file and `subject` make up a score.

    `trial` raises `unittest.SkipTest` for an equivalent mutant, which is not counted. It raises
    `Inconclusive` for one that could not be tried, which counts as not killed.
    """

    def run(notes: Notes) -> None:
        def record(outcome: Outcome) -> None:
            notes.details.update(file=file, subject=subject, fault=fault, caught=outcome.caught)
            notes.details.update(tests=dict(outcome.tests), caught_by=outcome.caught_by)

        try:
            record(outcome := trial())
        except Inconclusive:
            record(Outcome(False))
            raise
        if not outcome.caught:
            raise Mismatch(Finding("survived", f"Survived: {words}.\n  {outcome.advice}"))

    return Task("::".join(filter(None, (file, subject, fault))), run)


def file_of(path: str) -> Path:
    """Return the file of a path that may also name a test, as `FILE::TEST` does."""
    return Path(path.partition("::")[0])

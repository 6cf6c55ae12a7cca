"""Compute scores from the details that `target.planted` leaves on cases."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from opvet.suite import Case, Table

Scores = dict[tuple[str, str], "Score"]


@dataclass
class Score:
    killed: int = 0
    mutants: int = 0

    @property
    def share(self) -> float:
        return self.killed / self.mutants

    def count(self, killed: bool) -> None:
        self.killed += killed
        self.mutants += 1

    def cells(self) -> list[str]:
        """The percentage is rounded down, so that a score that looks high enough is."""
        return [f"{self.killed} of {self.mutants}", f"{100 * self.killed // self.mutants}%"]


def counted(cases: Sequence[Case]) -> list[Case]:
    """Return the mutants that count. One that `opvet.toml` lists as known is left out."""
    return [case for case in cases if "caught" in case.details and case.status != "known"]


def scores(cases: Sequence[Case]) -> Scores:
    """Return a score for each file and operator."""
    found: Scores = defaultdict(Score)
    for case in counted(cases):
        found[case.details["file"], case.details["subject"]].count(case.details["caught"])
    return found


def score_tables(cases: Sequence[Case]) -> list[Table]:
    alone: Scores = defaultdict(Score)
    for details in (case.details for case in counted(cases)):
        for test, killed in details["tests"].items():
            alone[f"{details['file']}::{test}", details["subject"]].count(killed)
    tables = []
    if len(alone) > len({operator for _, operator in alone}):
        tables.append(_table("Each test alone", "Test", alone))
    if together := scores(cases):
        tables.append(_table("Scores", "File", together))
    return tables


def _table(title: str, first_column: str, found: Scores) -> Table:
    rows = [[*key, *score.cells()] for key, score in found.items()]
    return Table(title, [first_column, "Operator", "Killed", "Score"], rows)

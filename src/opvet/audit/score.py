"""Scores, from the details that `target.planted` leaves on cases."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from opvet.suite import Case, Table


@dataclass
class Score:
    caught: int = 0
    planted: int = 0

    @property
    def share(self) -> float:
        return self.caught / self.planted

    def count(self, caught: bool) -> None:
        self.caught += caught
        self.planted += 1

    def cells(self) -> list[str]:
        """Rounded down, so that a score that looks high enough is."""
        return [f"{self.caught} of {self.planted}", f"{100 * self.caught // self.planted}%"]


def is_fault(case: Case) -> bool:
    return "caught" in case.details


def scores(cases: Sequence[Case]) -> dict[tuple[str, str], Score]:
    """By file and subject."""
    found: dict[tuple[str, str], Score] = defaultdict(Score)
    for details in _counted(cases):
        found[details["file"], details["subject"]].count(details["caught"])
    return found


def score_tables(cases: Sequence[Case]) -> list[Table]:
    alone: dict[tuple[str, str], Score] = defaultdict(Score)
    for details in _counted(cases):
        for test, caught in details["tests"].items():
            alone[f"{details['file']}::{test}", details["subject"]].count(caught)
    together = scores(cases)
    tables = [("Each test alone", "Test", alone)] * (len(alone) > len({key[1] for key in alone}))
    return [
        Table(
            title,
            [first, "Operator", "Caught", "Score"],
            [[*key, *score.cells()] for key, score in rows.items()],
        )
        for title, first, rows in [*tables, ("Scores", "File", together)]
        if rows
    ]


def _counted(cases: Sequence[Case]) -> list[dict[str, Any]]:
    """A survivor that `opvet.toml` lists as known has been excused."""
    return [case.details for case in cases if is_fault(case) and case.status != "known"]

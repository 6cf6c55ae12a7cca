"""What a sweep comes to: defects, the inputs that show them, and an account of what was tried."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from opvet.findings import Finding
from opvet.repro.case import Claim, Form
from opvet.sweep.generate import Sample
from opvet.sweep.subject import OpProperties


@dataclass(frozen=True)
class Defect:
    """What an oracle has found at one input, with what a script needs in order to show it."""

    finding: Finding
    claim: Claim | None = None
    varied: bool = False
    """Whether a gradient's cotangent is varied, and not all ones."""
    outputs: Sequence[Form] = ()


@dataclass(frozen=True)
class Counterexample:
    stage: str
    compiled: bool
    first: Sample
    """The input at which the defect was first seen."""
    least: Sample
    """The least input that shows it."""
    defect: Defect

    @property
    def name(self) -> str:
        """It is stable from run to run, so that it can be listed as known."""
        cause = "ordinary" if self.first.cause == "example" else self.first.cause
        if self.first.layout:
            cause = "layout" if cause == "ordinary" else f"{cause}-layout"
        return f"compiled-{self.stage}-{cause}" if self.compiled else f"{self.stage}-{cause}"

    @property
    def is_everywhere(self) -> bool:
        return self.first.cause in ("example", "ordinary") and not self.first.layout


@dataclass
class Summary:
    """What a sweep has tried. `opvet.check` returns it."""

    tried: int = 0
    set_aside: Counter[str] = field(default_factory=Counter)
    """Inputs at which some result could not be judged, by reason."""
    refused: Counter[str] = field(default_factory=Counter)
    """Inputs at which the operator raised an error, by that error."""
    notes: list[str] = field(default_factory=list)
    known: list[Finding] = field(default_factory=list)
    complete: bool = True
    """False if time ran out."""

    def absorb(self, other: "Summary") -> None:
        self.tried += other.tried
        self.set_aside += other.set_aside
        self.refused += other.refused
        self.complete &= other.complete

    def __str__(self) -> str:
        counts = f"{self.set_aside.total()} set aside, {self.refused.total()} refused"
        lines = [f"{self.tried} inputs tried: {counts}"]
        lines += [f"  set aside ({count}): {reason}" for reason, count in self.set_aside.items()]
        lines += [f"  refused ({count}): {error}" for error, count in self.refused.items()]
        return "\n".join([*lines, *(f"  {note}" for note in self.notes)])


@dataclass
class SweepResult:
    """What came of one form of the operator. It is plain data, and can come back from a fork."""

    properties: OpProperties = field(default_factory=OpProperties)
    summary: Summary = field(default_factory=Summary)
    found: list[Counterexample] = field(default_factory=list)
    doubts: list[Finding] = field(default_factory=list)

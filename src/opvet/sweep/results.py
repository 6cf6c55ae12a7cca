"""The results of a sweep: defects, the inputs that show them, and a summary of what was tried."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from opvet.compare.patterns import numbers_text
from opvet.findings import Finding
from opvet.repro.case import Claim, Form
from opvet.sweep.sample import Sample
from opvet.sweep.subject import OpProperties


class Evidence(Enum):
    """What shows that a result is wrong, strongest first. It helps to tell a fault from a note."""

    CONTRADICTION = auto()
    """The operator gives another result for the same values."""
    DIFFERS = auto()
    """It computes another function than its reference does."""
    PRECISION = auto()
    """Its formula is right, but runs out of range or digits in this dtype."""
    SHARED = auto()
    """A right backward fails here too, as the reference's may in the operator's dtype."""
    SLIGHT = auto()
    """It has lost some digits, and no more."""
    DOUBTFUL = auto()
    """The reference may be the one that is wrong."""


@dataclass(frozen=True)
class Defect:
    """What an oracle has found at one input, with what a script needs in order to show it."""

    finding: Finding
    claim: Claim | None = None
    varied: bool = False
    """Whether a gradient's cotangent is varied, and not all ones."""
    outputs: Sequence[Form] = ()
    evidence: Evidence = Evidence.DIFFERS


def name_of(stage: str, sample: Sample, compiled: bool) -> str:
    """Return a finding's name. It is stable from run to run, so it can be listed as known."""
    cause = "ordinary" if sample.cause == "example" else sample.cause
    if sample.layout:
        cause = "layout" if cause == "ordinary" else f"{cause}-layout"
    return f"compiled-{stage}-{cause}" if compiled else f"{stage}-{cause}"


@dataclass(frozen=True)
class Counterexample:
    stage: str
    compiled: bool
    first: Sample
    """The input at which the defect was first seen."""
    least: Sample
    """The smallest input that still shows it."""
    defect: Defect
    note: str = ""
    """Why it is only a note, if it is."""
    known: str = ""
    """The reason that the user has given for it, if they have listed it."""

    @property
    def name(self) -> str:
        return name_of(self.stage, self.first, self.compiled)

    @property
    def fails(self) -> bool:
        """Whether it fails the sweep. Only then may it keep other inputs from being tried."""
        return not (self.note or self.known)

    def note_text(self, title: str) -> str:
        what = self.defect.finding.kind
        if worst := self.defect.finding.worst:
            what = " for ".join(numbers_text(worst.actual, worst.expected))
        return f"{self.name}: {what} at {self.first.text}{title and f', with {title}'}; {self.note}"

    @property
    def is_everywhere(self) -> bool:
        return self.fails and self.first.is_plain


@dataclass
class Summary:
    """What a sweep has tried. `opvet.check` returns it."""

    tried: int = 0
    set_aside: Counter[str] = field(default_factory=Counter)
    """Counts the inputs at which some result could not be judged, by reason."""
    refused: Counter[str] = field(default_factory=Counter)
    """Counts the inputs at which the operator raised an exception, by that exception."""
    notes: list[str] = field(default_factory=list)
    known: list[Finding] = field(default_factory=list)
    complete: bool = True
    """This is false if the time ran out."""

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
    """The result of sweeping one variation. It is plain data, so it can come back from a fork."""

    properties: OpProperties = field(default_factory=OpProperties)
    summary: Summary = field(default_factory=Summary)
    found: list[Counterexample] = field(default_factory=list)
    doubts: list[Finding] = field(default_factory=list)

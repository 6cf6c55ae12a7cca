"""Findings are data, and the exceptions here carry them to the user."""

from dataclasses import dataclass, field

REMARKS = ("not-run", "note", "warning")
"""Findings of these kinds do not fail a case."""
DEATHS = ("crash", "timeout")
"""Findings of these kinds mean that a process was lost."""
KINDS = (
    *("value", "gradient", "shape", "dtype", "structure", "input-modified", "nondeterministic"),
    *("out-of-bounds", "unwritten", "uninitialized", "alignment", "capacity", "queue", "race"),
    *("differs", "compile-error", "survived", "unchecked", "unsupported"),
    *("usage", "assertion", "error", "stale", *DEATHS),
)
"""Findings of these kinds keep a case from passing. docs/reference/cli.md explains each."""
NOTES = "opvet.notes"
"""A check that passes sends its notes to the logger of this name."""


@dataclass(frozen=True)
class Picture:
    """A heat map of the errors in a tensor. docs/reference/cli.md explains the fields."""

    name: str
    shape: list[int]
    width: int
    cell: list[int]
    rows: list[str]
    note: str = ""


@dataclass(frozen=True)
class Place:
    """A line of the user's source."""

    file: str
    line: int

    def __str__(self) -> str:
        from opvet.files import shown

        return f"{shown(self.file)}:{self.line}"


@dataclass(frozen=True)
class Element:
    """One element of a tensor that is wrong. Numbers are Python's own, and may not be finite."""

    index: tuple[int, ...]
    actual: complex
    expected: complex
    bound: float


@dataclass(frozen=True)
class Finding:
    """One thing that a check reports. docs/reference/cli.md lists the kinds and the fields.

    The message is for people, and is made last. Code reads the other fields.
    """

    kind: str
    message: str
    picture: Picture | None = field(default=None, compare=False, repr=False)
    tensor: str = field(default="", compare=False)
    """The name of the result or the argument that is at fault."""
    worst: Element | None = field(default=None, compare=False)
    cause: str = field(default="", compare=False)
    """What ended a process or a test: `SIGSEGV`, `exit status 3`, `60 s` or `KeyError`."""
    places: tuple[Place, ...] = field(default=(), compare=False)
    """The lines of the user's source that led to the fault, with the innermost first."""
    modules: tuple[str, ...] = field(default=(), compare=False)
    """The paths of a model's modules that have the fault, in the order in which they ran."""
    name: str = field(default="", compare=False)
    """The name of a sweep's finding, by which `known=` refers to it."""


class Verdict(AssertionError):
    """A check did not pass; `findings` says why."""

    def __init__(self, *findings: Finding) -> None:
        super().__init__(*findings)
        self.findings = list(findings)

    def __str__(self) -> str:
        return "\n".join(finding.message for finding in self.findings)


class Mismatch(Verdict):
    """The operator is wrong."""


class Inconclusive(Verdict):
    """The check could not have told right from wrong."""


class UsageError(Exception):
    """The check was called in a way that cannot work."""


class ReferenceConflict(Mismatch, UsageError):
    """Operator and reference disagree in shape or structure, and either may be at fault."""

"""What an oracle has found at one input."""

import msgspec

from opvet.findings import Finding

VALUE, GRADIENT, SECOND = STAGES = ("value", "gradient", "second-derivative")


class Claim(msgspec.Struct, frozen=True):
    """One number that is wrong, so that a script can show it without opvet."""

    quantity: str
    """`output`, `shape`, `input` after the call, `gradient`, or `second` derivative."""
    which: int
    """The position of the output or the input."""
    places: list[int]
    """Flat indices, whose elements are added up. A gradient's count complex numbers as two."""
    got: str
    expected: str
    slack: float = 0.0
    """Numbers are kept as Python spells them, since JSON has no NaN and no complex numbers."""


class Fault(msgspec.Struct, frozen=True):
    finding: Finding
    claim: Claim | None = None
    varied: bool = False
    """Whether a gradient's cotangent is `varied_cotangent`, and not all ones."""

"""What an oracle has found at one input."""

import ml_dtypes
import msgspec
import numpy as np

from opvet.compare.precision import Array, DType, category
from opvet.findings import Finding

VALUE, GRADIENT, SECOND = STAGES = ("value", "gradient", "second-derivative")


class Form(msgspec.Struct, frozen=True):
    """An array without its values."""

    name: str
    dtype: str
    shape: list[int]

    @staticmethod
    def of(name: str, array: Array) -> "Form":
        return Form(name, array.dtype.name, list(array.shape))

    @property
    def numpy(self) -> DType:
        dtype: DType = np.dtype(getattr(ml_dtypes, self.dtype, self.dtype))
        if category(dtype) == "other":
            raise ValueError(f"{self.dtype} is no numeric dtype")
        return dtype


class Claim(msgspec.Struct, frozen=True):
    """One number that is wrong, so that a script can show it without opvet."""

    quantity: str
    """`output`, `shape`, `input` after the call, `stale`, `gradient` or `second` derivative."""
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
    """Whether a gradient's cotangent is varied, and not all ones."""
    outputs: list[Form] = []

"""This is the one table of what a mutant does to an array, for tests in Python and in C++.

C++ is sent a row as text, and `toolchain/support/opvet/change.h` applies it.
"""

from typing import Literal, NamedTuple

import ml_dtypes
import numpy as np

from opvet.compare.precision import Array, DType, is_inexact, precision, typical, widen

VECTOR = 16
"""A vector loop takes this many elements in a step, as it does for float32 under AVX-512."""

# These are the significant bits of float32, float16, bfloat16 and float8.
_NARROWER_BITS = (24, 11, 8, 4)
# These shares of an array, from the golden ratio, fall in step with no row length.
_INNER, _OTHER = 0.618, 0.382
# C++ is told the amount for each of these, in this order.
_FLOATS = (np.float64, np.float32, np.float16, ml_dtypes.bfloat16)


class Change(NamedTuple):
    words: str
    operation: Literal["zero", "tail", "move", "scale", "round", "roll", "nan"]
    start: float = 0
    stop: float = 1
    """The change falls between these shares of the array. Equal shares pick one element."""
    amount: float = 0
    roundings: int = 0
    """In a narrow type, the amount is at least this many of its roundings."""

    @property
    def needs_floats(self) -> bool:
        return self.operation in ("scale", "round", "nan")

    @property
    def setting(self) -> str:
        amounts = (self._amount(np.dtype(each)) for each in _FLOATS)
        return " ".join(map(str, (self.operation, self.start, self.stop, *amounts)))

    def places(self, size: int) -> slice:
        if self.operation == "tail":  # An array that is shorter than one step has no loop.
            return slice(size // VECTOR * VECTOR or size, size)
        start = min(int(self.start * size), size - 1)
        if self.start != self.stop:
            return slice(start, int(self.stop * size))
        # A scalar has one mutant that moves an element, and not three.
        if size <= 1 and self.start in (0, 1):
            return slice(start, start)
        return slice(start, start + 1)

    def applied(self, array: Array, places: slice | None = None) -> Array:
        wrong = array.copy(order="C")
        part = wrong.reshape(-1)[places or self.places(array.size)]
        if self.operation in ("zero", "tail"):
            part[:] = 0
        elif self.operation == "roll":
            part[:] = np.roll(part, 1)
        elif is_inexact(array.dtype):
            part[:] = self._of_floats(widen(part), array)
        elif self.operation == "move":
            part[:] = part ^ np.ones((), array.dtype)
        return wrong

    def _of_floats(self, values: Array, whole: Array) -> Array | float:
        amount = self._amount(whole.dtype)
        if self.operation == "move":
            step = amount * np.maximum(np.abs(values), typical(whole) or 1.0)
            return np.where(np.isfinite(values), values + step, 1)
        if self.operation == "round":
            fractions, exponents = np.frexp(values.view(np.float64))
            bits = int(amount)
            rounded: Array = np.ldexp(np.round(np.ldexp(fractions, bits)), exponents - bits)
            return rounded.view(values.dtype)
        return values * (1 + amount) if self.operation == "scale" else np.nan

    def _amount(self, dtype: DType) -> float:
        eps = precision(dtype).eps
        if self.operation == "round":
            return next((bits for bits in _NARROWER_BITS if 2.0**-bits > eps), 1)
        return max(self.amount, self.roundings * eps)


# An element is moved by a share of its size or of a typical one, and an integer by one.
IN_VALUES = {
    "zeros": Change("zeros", "zero"),
    "dropped-tail": Change("a dropped tail", "tail", amount=VECTOR),
    "skipped-tile": Change("a skipped tile", "zero", 0.5, 0.75),
    "first-element": Change("a wrong first element", "move", 0, 0, 0.25),
    "one-element": Change("one wrong element", "move", _INNER, _INNER, 0.25),
    "last-element": Change("a wrong last element", "move", 1, 1, 0.25),
    "scaled": Change("a small scale error", "scale", amount=1e-3, roundings=8),
    "lower-precision": Change("lower precision", "round"),
    "shifted": Change("a shift by one element", "roll"),
    "nan": Change("a NaN", "nan", _OTHER, _OTHER),
}
IN_FURTHER_OUTPUTS = ("zeros", "one-element")
"""These are enough to show an output that no test compares."""
IN_GRADIENTS = {
    "gradient-zero": Change("a zero gradient", "zero"),
    "gradient-scaled": Change("a scaled gradient", "scale", amount=1e-2, roundings=16),
    "gradient-element": IN_VALUES["one-element"]._replace(
        words="one wrong element in the gradient"
    ),
}
PLAINLY_WRONG = Change("wrong values", "move", amount=0.25)
GARBAGE = Change("garbage", "move", amount=1000)

"""The table of conventions for NaN, infinity and overflow, where no single answer is right.

Each row is a function that marks the elements at which an operator may differ from its reference.
Two conventions need no row. Zeros of either sign are equal, and so are all NaNs, because results
are compared as numbers. A tie may be broken in any way, because the envelope holds all outcomes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from opvet.compare.envelope import GROSS, Envelope
from opvet.compare.precision import Array, is_inexact, precision, widen

OVERFLOW, UNDEFINED = "it overflows the dtype", "it is outside the domain"
NON_FINITE = "conventions for NaN and infinity differ"

# A result that saturates stays within a few doublings of the end of its range.
_SATURATED = 1 / 8
# These numbers replace a NaN. They have both signs, and lie inside and outside usual thresholds.
_FOR_NAN = (1e3, -1e3, 0.3, -0.3)
# This number replaces an infinity. Added to it, an ordinary value is lost in float32.
_FOR_INFINITY = 2.0**24
# A result within this many `eps` of the dtype's largest number may overflow through rounding.
_BRINK = 16
# A wrap of int64 is larger than this, and the rounding of an int64 to float64 is far smaller.
_WRAP = 2.0**61


@dataclass
class Comparison:
    """One output of an operator, and the envelope of its reference."""

    actual: Array
    inputs: Sequence[Array]
    """The inputs, in the operator's own dtypes."""
    envelope: Envelope
    pointwise: bool
    flags: Callable[[], set[str]]
    """The floating-point flags that the reference raises in the operator's dtypes."""

    def __post_init__(self) -> None:
        self.got, self.wanted = widen(self.actual), self.envelope.expected
        self.floats = [widen(array) for array in self.inputs if is_inexact(array.dtype)]
        self.unary = self.pointwise and len(self.floats) == 1

    def reached_by(self, test: Callable[[Array], Array]) -> Array:
        """Mark the outputs that may depend on a floating input element which passes `test`."""
        reached = np.zeros(self.got.shape, bool)
        for found in map(test, self.floats):
            reached |= found if self.pointwise and found.shape == reached.shape else found.any()
        return reached

    @cached_property
    def nan(self) -> Array:
        return self.reached_by(np.isnan)

    @cached_property
    def infinity(self) -> Array:
        return self.reached_by(np.isinf)

    def after(self, change: Callable[[Array], Array]) -> Array:
        """Run the reference with `change` applied to each floating input. A refusal gives NaN."""
        inputs = self.envelope.inputs
        moved = [change(widen(x)).astype(x.dtype) if is_inexact(x.dtype) else x for x in inputs]
        result = self.envelope.standard(moved)
        return np.full(self.got.shape, np.nan) if result is None else result


def powers_fit(arrays: Sequence[Array], power: int) -> bool:
    """Whether that power of every input, and of its reciprocal, fits the input's accumulator."""
    for array in arrays:
        if is_inexact(array.dtype):
            sizes = np.abs(widen(array))
            sizes = sizes[np.isfinite(sizes) & (sizes != 0)]
            limit = (precision(array.dtype).accumulator.largest * GROSS**2) ** (1 / power)
            if (sizes > limit).any() or (sizes < 1 / limit).any():
                return False
    return True


def _beyond_range(it: Comparison) -> Array:
    """A result that the dtype cannot hold may be infinite, NaN or saturated."""
    compute = it.envelope.compute
    largest = min(precision(it.actual.dtype).largest, compute.largest)
    beyond = np.isfinite(it.wanted) & (np.abs(it.wanted) > largest * (1 - _BRINK * compute.eps))
    return np.asarray(beyond & ~(it.pointwise & (np.abs(it.got) < largest * _SATURATED)))


def _undefined(it: Comparison) -> Array:
    """Where finite inputs have no finite result, anything passes, except at a pole at zero."""
    undefined = ~np.isfinite(it.wanted) & ~it.nan & ~it.infinity
    pole = it.unary & np.isinf(it.wanted) & np.isfinite(it.got) & it.reached_by(lambda x: x == 0)
    # An elementwise function of integers may decode them, and a NaN is then a real answer.
    return np.asarray(undefined & ~pole & bool(it.floats or not it.pointwise))


def _indeterminate(it: Comparison) -> Array:
    """`inf - inf` and `inf * 0` have no single answer, nor has anything computed from them."""
    invented = np.isnan(it.wanted) & it.infinity
    return invented if it.pointwise else it.infinity & invented.any()


def _spread_nan(it: Comparison) -> Array:
    """A NaN may spread further than in the reference, unless that skips it on purpose."""
    return np.asarray(it.nan & np.isnan(it.got) & (it.unary or np.isnan(it.wanted).any()))


def _idle_nan(it: Comparison) -> Array | bool:
    """A NaN may vanish if any number in its place gives that result, or only its sign matters."""
    if not (swallowed := np.isnan(it.wanted) & it.nan).any():
        return False
    results = [it.after(partial(_without_nan, number=number)) for number in _FOR_NAN]
    same = np.isclose(results, it.got, GROSS, 1e-6) | np.isnan(results)
    by_sign = (results[0] == results[2]) & (results[1] == results[3]) & (np.abs(it.got) <= 1)
    return np.asarray(swallowed & (same.all(0) | by_sign & it.pointwise))


def _without_nan(array: Array, number: float) -> Array:
    return np.where(np.isnan(array), number, array)


def _accidental_number(it: Comparison) -> Array | bool:
    """An infinity may give NaN if the reference's finite results are no limit, as in an inverse."""
    if it.pointwise or not it.infinity.any():
        return False
    random = np.random.default_rng(0)

    def finite(x: Array) -> Array:
        sizes = random.uniform(1, 2, x.shape) * _FOR_INFINITY
        return np.where(np.isinf(x), np.copysign(sizes, x.real), x)

    unsteady = ~np.isclose(it.after(finite), it.after(finite), GROSS, 1e-3)
    return np.asarray(np.isnan(it.got) & (np.isfinite(it.wanted) & unsteady).any())


def _reference_overflows(it: Comparison) -> Array | bool:
    """At the ends of the range, an operator may overflow or underflow if its reference does."""
    if powers_fit(it.inputs, 4):
        return ~np.isfinite(it.wanted) & (it.infinity.any() and "overflow" in it.flags())
    small = not any((np.abs(array) > 1).any() for array in it.floats)
    return "overflow" in it.flags() or (small and "underflow" in it.flags())


def _partial_products(it: Comparison) -> Array | bool:
    """A product may be NaN if it leaves the range before it meets a zero or an infinity."""
    if it.pointwise or not it.reached_by(lambda x: (x == 0) | np.isinf(x)).any():
        return False
    others = np.abs(it.after(lambda x: np.where((x == 0) | np.isinf(x), 1, x)))
    compute = it.envelope.compute
    vanishes = (others < compute.underflow) & np.isinf(it.wanted)
    return np.asarray(np.isnan(it.got) & (vanishes | (others > compute.largest)))


def _wrapped(it: Comparison) -> Array | bool:
    """Integers may wrap around where the reference's do, or where their sum does not fit."""
    integers = [array for array in it.inputs if array.dtype.kind in "iu"]
    if not integers:
        return False
    sizes = [np.abs(array * 1.0) for array in integers]
    largest = max(size.max(initial=0) for size in sizes)
    limit = min(np.iinfo(array.dtype).max for array in integers)
    if largest**4 < limit:
        return False
    # Narrower integers are storage formats, which a kernel widens before it adds them up.
    adds = not it.floats and limit > np.iinfo(np.uint16).max and is_inexact(it.actual.dtype)
    if adds and (len(integers) > 1 or not it.pointwise) and sum(map(np.sum, sizes)) >= limit:
        return True
    real = it.envelope.standard([array.astype(np.float64) for array in it.inputs])
    if real is None or it.wanted.dtype == bool:
        return not it.floats and "overflow" in it.flags()
    # Converting to floats changes only the last digits, whereas a wrap changes the first.
    gap = np.abs(real - it.wanted)
    return np.asarray(
        (gap > np.abs(real) / 4 + largest)
        | np.isnan(gap) & (not it.floats)
        | (gap > max(largest / 2, _WRAP))
    )


def _unrepresentable(it: Comparison) -> Array | bool:
    """An integer that its dtype cannot hold, or the cast of such a number, may be anything."""
    if it.actual.dtype == bool:
        return False
    limits, values = np.iinfo(it.actual.dtype), it.wanted.astype(object)
    cast = it.pointwise & it.reached_by(lambda x: ~(abs(x) < limits.max) | (x < limits.min))
    return np.asarray(cast | (values < limits.min) | (values > limits.max), bool)


def _unordered(it: Comparison) -> Array | bool:
    """Any index passes if it depends on how NaNs, infinities or overflowing squares are sorted."""
    if it.pointwise or it.actual.dtype == bool:
        return False
    return it.envelope.is_index(it.actual) & (it.nan | it.infinity | (not powers_fit(it.inputs, 2)))


Row = tuple[str, Callable[[Comparison], Array | bool]]

FOR_FLOATS: Sequence[Row] = (
    (OVERFLOW, _beyond_range),
    (UNDEFINED, _undefined),
    (NON_FINITE, _indeterminate),
    (NON_FINITE, _spread_nan),
    (NON_FINITE, _idle_nan),
    (NON_FINITE, _accidental_number),
    (OVERFLOW, _reference_overflows),
    (OVERFLOW, _partial_products),
    (OVERFLOW, _wrapped),
)
FOR_INTEGERS: Sequence[Row] = (
    (OVERFLOW, _unrepresentable),
    (OVERFLOW, _wrapped),
    (NON_FINITE, _unordered),
)

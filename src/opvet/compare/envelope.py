"""The envelope is the range of results that a reference gives a few roundings from its inputs.

No implementation can be asked to come closer to the exact result than that. Inputs are rounded on
the way to a result, and so are positions and intermediate results. `Envelope` has a method that
measures each of these effects.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from opvet.compare.perturb import INPUT_ROUNDINGS, perturbed
from opvet.compare.precision import Array, Precision, is_inexact, is_mask, precision, typical, widen

Evaluate = Callable[[list[Array]], Array | None]
"""Gives one output in float64, or None if the inputs are refused or the output's shape changes."""

GROSS = 1 / 16
"""An error above this share of a result is not due to rounding. It is 8 steps of bfloat16."""

# Two opposite perturbations fall on both sides of a tie. Six such pairs estimate a spread to within
# a factor of two.
_PAIRS = 6
# Each of four tied values wins in one of 32 pairs, except with a chance of 1e-7. Among more tied
# values, some may never be seen to win.
_TIE_PAIRS, _LISTED_TIES = 32, 4
# Another correct formula may err twice as much as the reference's. The error that is doubled is the
# largest of seven plus a typical one, which is about 3.4 standard deviations.
_OTHER_FORMULA = 2
# A position passes through a power, a quotient and a product on its way to an angle or a
# coordinate, which makes up to this many roundings.
POSITION_ROUNDINGS = 8
# On an axis up to this length, those roundings are within what the inputs are allowed anyway.
_LEAST_POSITION = 64
# These are quantiles of how much a shift changes the results. The first leaves out the ends of the
# axis, where the shift wraps around. The second gives the slope of the steepest results, for those
# that one shift happens to leave unchanged.
_INTERIOR, _STEEPEST = 0.9, 0.99
# A gate between 0 and 1 may be off by this many roundings of 1. PyTorch's in gelu is off by four.
_GATE_ROUNDINGS = 8


@dataclass
class Envelope:
    """Measures `standard` around `inputs`, at which it gives `expected`."""

    standard: Evaluate
    inputs: Sequence[Array]
    expected: Array
    compute: Precision
    """The least precise type that the operator computes in."""

    def spreads(self, *, exact: bool) -> Iterator[Array]:
        """Yield ever better estimates of how far apart the results at nearby inputs lie.

        With `exact`, an input that lies exactly on a jump, as in round(2.5), has one right answer.
        """
        low, high = np.full((2, *self.expected.shape), np.nan)
        spread = np.zeros(self.expected.shape)
        for one, other in self._pairs(_PAIRS, self._step, exact):
            spread = np.fmax(spread, _distance(one, other))
            if not exact:  # At a peak, opposite perturbations give the same result.
                low, high = np.fmin(low, abs(one)), np.fmax(high, abs(one))
                spread = np.fmax(spread, _distance(high, low))
            yield spread

    def decides_as(self, actual: Array, *, exact: bool, step: float | None = None) -> Array:
        """Mark the elements of an integer result that a near tie or a near threshold could give."""
        differs, seen = actual != self.expected, []
        given, varies = np.zeros((2, *actual.shape), bool)
        for count, (one, other) in enumerate(self._pairs(_TIE_PAIRS, step or self._step, exact)):
            seen += [one[differs], other[differs]]
            varies |= one != other
            if not exact:  # Opposite perturbations never move the middle one of three tied values.
                varies[differs] |= seen[0] != seen[-1]
            given |= ((one == actual) | (other == actual)) & (one != other if exact else True)
            admitted = given & varies
            if admitted[differs].all() or (count >= 2 * _PAIRS and not varies[differs].all()):
                return np.asarray(admitted)
        admitted = np.array(given & varies)
        if seen:  # Among many tied values, any index is right.
            answers = 1 + np.count_nonzero(np.diff(np.sort(seen, 0), axis=0), axis=0)
            admitted[differs] |= (answers > _LISTED_TIES) & self.is_index(actual)[differs]
        return admitted

    def is_index(self, actual: Array) -> Array:
        """Mark the elements that could be indices into an input."""
        return np.asarray((actual >= 0) & (actual <= np.int64(max(map(np.size, self.inputs)))))

    def formula_error(self, narrow: Evaluate, inputs: Sequence[Array]) -> Array:
        """Measure the reference's own error when it computes in the operator's dtypes."""
        error, random = np.zeros(self.expected.shape), np.random.default_rng(0)
        for step in (0, *[self._step] * _PAIRS):
            moved = [_moved(x, step * random.uniform(-1, 1, x.shape)) for x in inputs]
            rounded, exact = narrow(moved), self.standard([widen(x) for x in moved])
            if rounded is not None and exact is not None:
                error = np.fmax(error, _distance(rounded, exact))
        # A reference that shares a gross fault does not excuse it.
        return np.asarray(
            np.fmin(_OTHER_FORMULA * (error + typical(error, 0.25)), GROSS * self.scale)
        )

    @cached_property
    def scale(self) -> Array:
        """The size against which each element's error is large or small."""
        return np.asarray(np.abs(self.expected) + typical(self.expected))

    def mask_error(self) -> Array:
        """Measure what is lost when a mask such as -1e9 absorbs the value that it is added to.

        The mask is scaled until it absorbs as much in float64 as it does in the operator's dtype.
        """
        factor = self.compute.eps / np.finfo(float).eps
        inputs = [x * factor if x.dtype == float and is_mask(x) else x for x in self.inputs]
        has_mask = any(new is not old for new, old in zip(inputs, self.inputs, strict=True))
        if not has_mask or (absorbed := self.standard(inputs)) is None:
            return np.zeros(self.expected.shape)
        # Where the mask itself reaches the output, the scaled one gives no comparable result.
        is_absorbed = np.abs(absorbed) <= typical(self.expected, 1) / GROSS
        return np.where(is_absorbed, _OTHER_FORMULA * _distance(absorbed, self.expected), 0)

    def gate_error(self) -> Array:
        """Allow for cancellation in an input times a gate, such as `x * (1 + erf(x)) / 2`.

        A nearly closed gate is the difference of terms as large as an open one. So the error is a
        few roundings of the result at the negated input, where the gate is open. An open gate is
        recognised by a result that is proportional to the input and vanishes with it. The tails of
        erfc, sigmoid and softplus are not such products, and get no allowance.
        """
        error = np.zeros(self.expected.shape)
        for at in (at for at, array in enumerate(self.inputs) if is_inexact(array.dtype)):
            before, after = self.inputs[:at], self.inputs[at + 1 :]
            scaled = (np.asarray(self.inputs[at] * factor) for factor in (-1, -2, 0))
            opened, doubled, at_zero = (self.standard([*before, x, *after]) for x in scaled)
            if opened is not None and doubled is not None and at_zero is not None:
                is_gate = (np.abs(doubled / 2 - opened) < GROSS * np.abs(opened)) & (at_zero == 0)
                error = np.fmax(error, np.where(is_gate, np.abs(opened), 0))
        return np.asarray(_GATE_ROUNDINGS * self.compute.accumulator.unit * error)

    def position_error(self) -> Array:
        """Measure the effect of rounding the position behind an angle or a coordinate.

        A position is an integer input that is used as a number, or an index along an axis.
        """
        step = POSITION_ROUNDINGS * self.compute.accumulator.unit
        error = step * self._by_index_along_axis()
        for at, array in enumerate(self.inputs):
            if array.dtype.kind in "iu" and np.abs(array * 1.0).max(initial=0) > 1:
                # The change is measured between two fractions, so that neither equals a label. A
                # reference that uses the integers as indices refuses fractions.
                shares = np.random.default_rng(0).uniform(1, 2, (2 * _PAIRS, *array.shape)) * step
                numbers = [np.asarray(array * (1 + share)) for share in shares]
                before, after = self.inputs[:at], self.inputs[at + 1 :]
                results = [self.standard([*before, each, *after]) for each in numbers]
                if found := [result for result in results if result is not None]:
                    error = error + 2 * np.max([_distance(found[0], each) for each in found], 0)
        return np.asarray(error)

    def _by_index_along_axis(self) -> Array | float:
        """Return the longest axis's length times the change that a shift by one place makes."""
        length = max(max(array.shape, default=0) for array in (*self.inputs, self.expected))
        given = max((max(array.shape, default=0) for array in self.inputs), default=0)
        made = max(self.expected.shape, default=0)
        if length <= _LEAST_POSITION or not given or not made or not self.expected.size:
            return 0.0
        # An operator that ignores positions gives the same results for a shifted input.
        moved = self.standard([_rolled(x, given, max(1, round(given / made))) for x in self.inputs])
        if moved is None:
            return 0.0
        shifts = 0, max(1, round(made / given))
        changes = (_distance(moved, _rolled(self.expected, made, shift)) for shift in shifts)
        change = min(changes, key=lambda each: np.quantile(each, _INTERIOR))
        if np.quantile(change, _INTERIOR) <= self._step * typical(self.expected):
            return 0.0
        return np.asarray(length * (change + np.quantile(change, _STEEPEST)))

    @property
    def _step(self) -> float:
        return max(INPUT_ROUNDINGS * self.compute.accumulator.unit, self.compute.eps)

    def _pairs(self, count: int, step: float, exact: bool) -> Iterator[tuple[Array, Array]]:
        """Yield the results at pairs of opposite perturbations.

        With `exact`, each is paired with the smallest step in its own direction instead.
        """
        random = np.random.default_rng(0)
        for _ in range(count):
            shares = [random.uniform(-1, 1, array.shape) for array in self.inputs]
            if not exact:  # Rounding a row's sum acts like moving the whole row one way.
                rows = [random.uniform(-1, 1, (*x.shape[:-1], 1)[: x.ndim]) for x in self.inputs]
                shares = [share + row for share, row in zip(shares, rows, strict=True)]
            sides = shares, [-share for share in shares]
            far = [self._at(side, step, ties=not exact) for side in sides]
            pairs = zip(far, map(self._least, sides), strict=True) if exact else [(far[0], far[1])]
            for one, other in pairs:
                if one is not None and other is not None:
                    yield one, other

    def _at(self, shares: list[Array], step: float, *, ties: bool) -> Array | None:
        """Perturb the inputs. `ties` also moves zeros apart, or integers if there are no floats."""
        inputs = []
        only_integers = not any(is_inexact(x.dtype) for x in (*self.inputs, self.expected))
        for array, share in zip(self.inputs, shares, strict=True):
            moved = _moved(array, step * share)
            if ties and is_inexact(array.dtype):
                moved = np.where(array == 0, (3 + share) * step**2, moved).astype(array.dtype)
            elif ties and only_integers and array.dtype != bool:
                moved = np.asarray(array + (2 + share) * np.maximum(1 / 16, abs(array * step)))
            inputs.append(moved)
        return self.standard(inputs)

    def _least(self, shares: list[Array]) -> Array | None:
        """Perturb each input by one step of its dtype."""
        steps = [precision(x.dtype).eps if is_inexact(x.dtype) else 0 for x in self.inputs]
        moves = zip(self.inputs, shares, steps, strict=True)
        return self.standard([_moved(x, step * np.sign(share)) for x, share, step in moves])


def _moved(array: Array, shares: Array) -> Array:
    return perturbed(array, shares) if is_inexact(array.dtype) else array.copy()


def _rolled(array: Array, length: int, shift: int) -> Array:
    axes = [axis for axis, size in enumerate(array.shape) if size == length]
    return np.roll(array, shift, axes) if axes else array.copy()


def _distance(one: Array, other: Array) -> Array:
    return np.asarray(np.nan_to_num(np.abs(one * 1.0 - other), nan=0.0, posinf=0.0))

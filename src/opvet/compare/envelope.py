"""The envelope: what a reference itself gives at inputs that are a few roundings away.

No implementation can be asked to be nearer to the exact result than that. Three things are rounded
on the way to a result: its inputs, the positions that it is computed from, and its intermediates.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from opvet.compare.perturb import INPUT_ROUNDINGS, perturbed
from opvet.compare.precision import Array, Precision, is_inexact, is_mask, precision, typical, widen

Evaluate = Callable[[list[Array]], Array | None]
"""One output at some inputs, widened; None if the inputs are refused or its shape changes."""

GROSS = 1 / 16
"""An error beyond this share of a result is no matter of rounding. It is 8 steps of bfloat16."""

# Each pair of opposite moves falls on both sides of a tie, and six place a spread within a half.
_PAIRS = 6
# Each of four equal values wins in one of 32 pairs, but for a chance of 1e-7. More may not.
_TIE_PAIRS, _LISTED_TIES = 32, 4
# A right formula may err twice as much as the reference's; the largest of seven
# errors and a typical one are about 3.4 standard deviations together.
_OTHER_FORMULA = 2
# Roundings of a position on its way to an angle or a coordinate: a power, a quotient, a product.
POSITION_ROUNDINGS = 8
# Below this place along an axis, those roundings are within what the inputs are allowed anyway.
_LEAST_POSITION = 64
# A shift wraps around, which changes fewer results than the first share, all at the ends. The
# second marks the steepest results, for those that one shift happens to leave as they were.
_INTERIOR, _STEEPEST = 0.9, 0.99


@dataclass
class Envelope:
    """`expected` is what `standard` gives at `inputs`. Those are in the dtypes that it works in."""

    standard: Evaluate
    inputs: Sequence[Array]
    expected: Array
    compute: Precision
    """The coarsest type that the operator computes in."""

    def spreads(self, *, exact: bool) -> Iterator[Array]:
        """Ever better estimates of how far apart the results at nearby inputs lie.

        An input exactly on a jump, such as round(2.5), has one right answer if `exact` is set.
        """
        low, high = np.full((2, *self.expected.shape), np.nan)
        spread = np.zeros(self.expected.shape)
        for one, other in self._pairs(_PAIRS, self._step, exact):
            spread = np.fmax(spread, _distance(one, other))
            if not exact:  # At a peak, opposite moves give the same result.
                low, high = np.fmin(low, abs(one)), np.fmax(high, abs(one))
                spread = np.fmax(spread, _distance(high, low))
            yield spread

    def decides_as(self, actual: Array, *, exact: bool, step: float | None = None) -> Array:
        """Where an integer result is one that a near tie or a near threshold could give."""
        differs, seen = actual != self.expected, []
        given, varies = np.zeros((2, *actual.shape), bool)
        for count, (one, other) in enumerate(self._pairs(_TIE_PAIRS, step or self._step, exact)):
            seen += [one[differs], other[differs]]
            varies |= one != other
            if not exact:  # Opposite moves leave the middle one of three equals where it is.
                varies[differs] |= seen[0] != seen[-1]
            given |= ((one == actual) | (other == actual)) & (one != other if exact else True)
            admitted = given & varies
            if admitted[differs].all() or (count >= 2 * _PAIRS and not varies[differs].all()):
                return np.asarray(admitted)
        admitted = np.array(given & varies)
        if seen:  # Among many equals, any may be picked.
            answers = 1 + np.count_nonzero(np.diff(np.sort(seen, 0), axis=0), axis=0)
            admitted[differs] |= (answers > _LISTED_TIES) & self.is_index(actual)[differs]
        return admitted

    def is_index(self, actual: Array) -> Array:
        return np.asarray((actual >= 0) & (actual <= np.int64(max(map(np.size, self.inputs)))))

    def formula_error(self, narrow: Evaluate, inputs: Sequence[Array]) -> Array:
        """How far the reference strays when it computes in the dtypes of the operator's inputs."""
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
        """A mask such as -1e9 absorbs what it is added to. Made larger, it does so in float64."""
        factor = self.compute.eps / np.finfo(float).eps
        inputs = [x * factor if x.dtype == float and is_mask(x) else x for x in self.inputs]
        has_mask = any(new is not old for new, old in zip(inputs, self.inputs, strict=True))
        if not has_mask or (absorbed := self.standard(inputs)) is None:
            return np.zeros(self.expected.shape)
        # Where the mask itself comes out, a larger one says nothing.
        is_absorbed = np.abs(absorbed) <= typical(self.expected, 1) / GROSS
        return np.where(is_absorbed, _OTHER_FORMULA * _distance(absorbed, self.expected), 0)

    def position_error(self) -> Array:
        """What rounding does to an angle or a coordinate that is made from a position.

        A position is an integer input that is used as a number, or a place along an axis.
        """
        step = POSITION_ROUNDINGS * self.compute.accumulator.unit
        error = step * self._by_places()
        for at, array in enumerate(self.inputs):
            if array.dtype.kind in "iu" and np.abs(array * 1.0).max(initial=0) > 1:
                # Measured between two fractions, neither of which equals a label. An index raises.
                shares = np.random.default_rng(0).uniform(1, 2, (2 * _PAIRS, *array.shape)) * step
                numbers = [np.asarray(array * (1 + share)) for share in shares]
                before, after = self.inputs[:at], self.inputs[at + 1 :]
                results = [self.standard([*before, each, *after]) for each in numbers]
                if found := [result for result in results if result is not None]:
                    error = error + 2 * np.max([_distance(found[0], each) for each in found], 0)
        return np.asarray(error)

    def _by_places(self) -> Array | float:
        """The last place along the longest axis, times what one place further does to a result."""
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
        """Results at opposite moves or, if `exact`, at a move and the least in its direction."""
        random = np.random.default_rng(0)
        for _ in range(count):
            shares = [random.uniform(-1, 1, array.shape) for array in self.inputs]
            if not exact:  # Rounding a sum over a row is like moving all of that row one way.
                rows = [random.uniform(-1, 1, (*x.shape[:-1], 1)[: x.ndim]) for x in self.inputs]
                shares = [share + row for share, row in zip(shares, rows, strict=True)]
            sides = shares, [-share for share in shares]
            far = [self._at(side, step, ties=not exact) for side in sides]
            pairs = zip(far, map(self._least, sides), strict=True) if exact else [(far[0], far[1])]
            for one, other in pairs:
                if one is not None and other is not None:
                    yield one, other

    def _at(self, shares: list[Array], step: float, *, ties: bool) -> Array | None:
        """With `ties`, zeros are moved apart too, and so are integers if there is nothing else."""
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

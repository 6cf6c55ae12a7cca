"""Take central or one-sided differences of every output, and estimate their errors."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from opvet.compare.device import largest
from opvet.compare.precision import Array, Precision
from opvet.gradient.directions import one_sided_steps, usual_step
from opvet.gradient.point import Block, Variable, as_reals, from_reals

# A discrepancy counts when it is this many times the estimated error.
SAFETY = 8
# The error of an output that says nothing. Finite, so that a weight of zero times it is zero.
MUTED = float(np.finfo(np.float64).max)

ALL = slice(None)

_MULTIPLES = (1, -1, 2, -2)
_STENCIL = np.array(
    [
        [8 / 12, -8 / 12, -1 / 12, 1 / 12],  # Richardson's slope.
        [1 / 2, -1 / 2, -1 / 4, 1 / 4],  # The gap between the two central differences.
        [-4 / 8, -4 / 8, 1 / 8, 1 / 8],  # The fourth difference, scaled to be as noisy as those.
    ]
)
# An output is rough if it wobbles by this many roundings and by this share of its slope.
_ROUGH_ROUNDINGS, _ROUGH_SHARE = 32, 1 / 128
# Float64 kernels hold float32 constants, and float32 ones use fast approximations.
_FLOORS = {64: 2.0**-23, 32: 2.0**-19}
# Rounding inside an operator acts like a step that is off by this share of the largest rounding.
_INNER_SHARE = 1 / 4
# Over two rungs of a ladder a finite slope grows by less than this, and that of x log(x) by more.
_GROWTH = 1.25
# A backward needs some room above its result, so a slope this close to overflow may overflow.
_HEADROOM = 64


@dataclass(frozen=True)
class Differences:
    """The change of each output for one step, and the error of that change."""

    slope: Array
    error: Array
    rough: Array
    """Outputs at a kink or jump, or past the edge of the domain."""
    is_bent: bool
    """Whether any output bends by more than its rounding, so that a finer step could be sharper."""


def relative_floor(working: Precision) -> float:
    """Return the relative error of a right backward, before `SAFETY` multiplies it."""
    return _FLOORS.get(working.bits, working.unit)


def measure(variable: Variable, step: Array, size: float) -> Differences:
    """Take finite differences of all outputs along `step`, which is `size` times the values."""
    point, relative = variable.point, _relative_error(variable, size)
    changes = [variable.change(step, multiple) for multiple in _MULTIPLES]
    # The results take the place of two of the changes, block by block.
    slope, error, rough = *changes[:2], np.zeros(point.size, bool, like=step)
    is_bent = False
    for block in point.blocks():
        at = block.places
        part = _reduce([change[at] for change in changes], point.centre, block, relative)
        slope[at], error[at], rough[at] = part.slope, part.error, part.rough
        is_bent |= part.is_bent
    return Differences(slope, error, rough, is_bent)


def measure_at(variable: Variable, step: Array, size: float, places: Array) -> Differences:
    """Do as `measure` does, for only the outputs at `places`."""
    point, level = variable.point, variable.point.typical_rounding
    changes = [variable.change(step, multiple)[places] for multiple in _MULTIPLES]
    block = Block(
        places, point.rounding[places], level if isinstance(level, float) else level[places]
    )
    return _reduce(changes, point.centre, block, _relative_error(variable, size))


def _relative_error(variable: Variable, size: float) -> float:
    working = variable.working
    # At finer steps than usual the wobble must show inner rounding, since there may well be none.
    inner = working.unit * _INNER_SHARE / max(size, usual_step(working))
    return relative_floor(working) + inner + variable.rtol / SAFETY


def _reduce(changes: list[Array], centre: Array, block: Block, relative: float) -> Differences:
    moved = np.concatenate(changes).reshape(len(changes), changes[0].size)
    parts = np.asarray(_STENCIL, like=moved) @ moved
    slope, rounding = parts[0], block.rounding
    size, wobble, fourth = np.abs(parts, out=moved[:3])
    wobble += fourth
    error = size * relative
    error += wobble
    # An output that stands still may be hiding a slope below the rounding of an intermediate.
    np.copyto(error, block.typical_rounding, where=error == 0)
    error += rounding
    limit = rounding * _ROUGH_ROUNDINGS
    rough = wobble > limit
    if is_bent := bool(rough.any()):
        rough = wobble > limit + size * _ROUGH_SHARE
    if not math.isfinite(error.sum()):
        lost = ~np.isfinite(error)
        slope[lost], error[lost] = 0, MUTED
        rough[lost] = np.isfinite(centre[block.places][lost])
        is_bent = True
    return Differences(slope, error, rough, is_bent)


def central(variable: Variable, step: Array) -> Array:
    """Take a plain central difference, which is enough once the errors are known."""
    change = variable.change(step)
    change -= variable.change(step, -1)
    change /= 2
    change[~np.isfinite(change)] = 0
    return change


class Slopes(NamedTuple):
    """The lesser and the greater of two one-sided slopes, and how much of them may be rounding.

    The fields are numbers, or arrays with one entry for each output.
    """

    low: Any
    high: Any
    noise: Any = 0.0

    @staticmethod
    def of(gradient: Any) -> "Slopes":
        return Slopes(gradient, gradient)

    @property
    def steepest(self) -> Any:
        return np.maximum(-self.low, self.high)

    def distance(self, gradient: Any) -> Any:
        """Return how far outside the slopes a gradient lies. It is negative between them."""
        return np.maximum(self.low - gradient, gradient - self.high)

    def apart(self, other: "Slopes") -> Any:
        return np.maximum(abs(self.low - other.low), abs(self.high - other.high))


Move = Mapping[int, Array]
"""A move gives a direction for each input that moves, by the input's index."""


@dataclass
class OneSided:
    """Measures slopes of `cotangent · function(inputs)`, which is NaN outside its domain."""

    function: Callable[[Sequence[Array]], Array]
    inputs: Sequence[Array]
    cotangent: Array
    precision: Precision
    """The precision of the function, which may be coarser than that of its inputs."""

    def __post_init__(self) -> None:
        self.centre = self.function(self.inputs)

    def values(self, index: int) -> Array:
        return as_reals(self.inputs[index]).astype(np.float64, copy=False)

    def exact(self, values: Any, lengths: Any) -> Any:
        """Return the nearest lengths that can be added to the values without rounding."""
        sizes = np.abs(values)
        return (sizes + lengths).astype(self.precision.real).astype(np.float64) - sizes

    def of_each(self, move: Move, lengths: Array | float) -> Slopes:
        """Measure the weighted slope of each output.

        A pointwise function may have a length for each.
        """
        left, right = self._change(move, -lengths) / -lengths, self._change(move, lengths) / lengths
        noise = np.abs(self.centre * self.cotangent) * (SAFETY * self.precision.unit) / lengths
        return Slopes(np.minimum(left, right), np.maximum(left, right), noise)

    def of_sum(self, move: Move, length: float, outputs: slice = ALL) -> Slopes:
        """Add up the lesser slopes and the greater ones, as each output has its own kink."""
        low, high, noise = (part[outputs] for part in self.of_each(move, length))
        # Outputs that stand still are exact, unless all do: then a change may have been lost.
        stirred = (low != 0) | (high != 0)
        noise = noise[stirred] if stirred.any() else noise
        return Slopes(float(low.sum()), float(high.sum()), norm(noise))

    def _change(self, move: Move, lengths: Array | float) -> Array:
        change: Array = self.function(shifted(self.inputs, move, lengths)) - self.centre
        return change * self.cotangent


@dataclass(frozen=True)
class Ladder:
    """The slopes along one move, at steps from coarse to fine."""

    lengths: list[float]
    rungs: list[Slopes]

    @staticmethod
    def of(
        sides: OneSided, move: Move, size: float, scale: float, outputs: slice = ALL
    ) -> "Ladder":
        """Measure a ladder.

        The moving values have about that `size`, and ordinary ones that `scale`.
        """
        lengths = sides.exact(size, one_sided_steps(sides.precision, size, scale)).tolist()
        return Ladder(lengths, [sides.of_sum(move, length, outputs) for length in lengths])

    def finite_slopes(self, working: Precision) -> Slopes | None:
        """Return the finest slopes, or None at a pole, a cusp, a jump or the edge of the domain."""
        rungs = list(self.rungs)
        while len(rungs) > 2 and rungs[-1].steepest < SAFETY * rungs[-1].noise:
            rungs.pop()
        coarse, fine = rungs[-3:][0], rungs[-1]
        limit = min(_GROWTH * (coarse.steepest + coarse.noise), working.largest / _HEADROOM)
        return fine if fine.steepest - fine.noise <= limit else None

    def against(self, gradient: float, slack: Callable[[Slopes], Any]) -> int | None:
        """Find the finest step that excludes the gradient, unless another step supports it."""
        # Standing still may be a tread of some inner rounding, unless every step stands still.
        is_flat = not any(rung.steepest for rung in self.rungs)
        for at, (coarser, rung) in reversed(list(enumerate(pairwise(self.rungs), 1))):
            bound = slack(rung) + rung.apart(coarser) + rung.noise
            if rung.distance(gradient) > bound and (rung.steepest or is_flat):
                # If a finer step sees other slopes, this one has spanned a jump or an oscillation.
                spanned = any(not it.apart(rung) <= bound + it.noise for it in self.rungs[at:])
                gaps = (abs(side - gradient) + it.noise for it in self.rungs for side in it[:2])
                supported = any(gap <= rung.distance(gradient) / SAFETY for gap in gaps)
                return None if spanned or supported else at
        return None


def shifted(inputs: Sequence[Array], move: Move, lengths: Array | float) -> list[Array]:
    return [
        from_reals(as_reals(array) + move[at] * lengths, array) if at in move else array
        for at, array in enumerate(inputs)
    ]


def norm(terms: Array) -> float:
    """Add up independent errors as the root of their sum of squares, without overflow."""
    most = largest(np.abs(terms))
    return most * float(np.square(terms / most).sum()) ** 0.5 if 0 < most < np.inf else most

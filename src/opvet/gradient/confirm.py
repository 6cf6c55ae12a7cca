"""Measure one derivative at many step sizes, to confirm or refute the alarm of a probe."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np

from opvet.compare.device import largest
from opvet.compare.precision import Array
from opvet.gradient.differences import MUTED, SAFETY, measure, measure_at, norm
from opvet.gradient.directions import LARGEST_STEP
from opvet.gradient.point import Variable, dot

# Steps lie about 2^5 apart, so that two of them fit between curvature and rounding.
_STRIDE, _FEWEST_STEPS, _MOST_STEPS = 5, 9, 24
# Dividing by a shorter step would overflow float64.
_LEAST_STEP = 1e-300
# Errors of terms that all pull one way may add up, but not all at their worst.
_ALIGNED = 3
# A measurement is quiet if its error is within this many roundings of the outputs.
_QUIET = 16
# A slope below this share of the gap is nearly nothing, and one this near the claim meets it.
_NEAR = 1 / 4
# Two changes that agree this well are the same jump; two slopes never give that by chance.
_SAME_JUMP = 1e-6
# Higher up in a tail, treads are too narrow for two sizes of step to fit on one.
_TREADS = 8
# Float32 arithmetic, which any operator may use, stands still at relative steps below this.
_SINGLE_TREAD = 2.0**-21


@dataclass(frozen=True)
class Measurement:
    """A derivative as one step size measures it, and as the gradient rule claims it."""

    claimed: float
    measured: float
    bound: float
    size: float
    flat: bool
    credible: bool
    """A step that spans oscillations or jumps measures mere noise, and is not credible."""

    @property
    def gap(self) -> float:
        return abs(self.claimed - self.measured)


@dataclass(frozen=True)
class Confirmation:
    violation: Measurement | None
    """The sharpest measurement that proves the claim wrong, if it is proved wrong."""
    strength: float = 0.0
    """If the claim stands, this is the derivative divided by the tightest bound that it met."""


def _element_steps(variable: Variable, place: int) -> Iterator[tuple[Array, float, float]]:
    """Yield steps of one element from coarse to fine, each with its length and relative size."""
    own = variable.size_at(place)
    coarsest = LARGEST_STEP * max(own, variable.scale, 1.0)
    smallest = max(2 * variable.working.eps * own, _LEAST_STEP)
    count = np.clip(math.log2(coarsest / smallest) / _STRIDE, _FEWEST_STEPS, _MOST_STEPS)
    for length in np.geomspace(coarsest, smallest, int(count)):
        step = variable.step_at(place, length)
        if step[place]:
            yield step, float(step[place]), float(step[place] / own)


def measure_claim(
    variable: Variable, step: Array, length: float, size: float, cotangent: Array, claimed: float
) -> Measurement:
    """Measure `cotangent · outputs` along `step`, per `length`."""
    point, places = variable.point, np.flatnonzero(cotangent)
    slopes = measure_at(variable, step, size, places)
    usable = slopes.error < MUTED
    weights = cotangent[places] / length
    errors = weights * np.where(usable, slopes.error, np.inf)
    flat = not slopes.slope.any()
    # Perhaps on one tread of a sum such as 1 + erf(x), whose terms are near 1. Times x, a tread has
    # a slope of a few roundings.
    treads = largest(np.abs(slopes.slope)) / (variable.working.unit * abs(length))
    if flat or (
        1 / _TREADS < treads < _TREADS and variable.working.bits == 32 and places.size == 1
    ):
        errors += weights * variable.working.unit * min(1.0, variable.scale)
    measured = dot(weights, slopes.slope)
    # Independent errors add in squares. Where the terms all pull one way, their errors may too.
    bound = SAFETY * norm(errors)
    if places.size > 1:
        bound += _ALIGNED * abs(dot(errors, np.sign(slopes.slope)))
    level = point.typical_rounding
    usual = (level if isinstance(level, float) else level[places]) + point.rounding[places]
    quiet = flat or norm(errors) <= _QUIET * norm(weights * usual)
    credible = 0 < bound < math.inf and (quiet or bound < abs(measured))
    return Measurement(claimed, measured, bound, size, flat, credible)


def confirm(variable: Variable, measurements: list[Measurement]) -> Confirmation:
    """A claim is wrong if two step sizes agree with each other against it, and no size that could
    have seen the discrepancy finds it absent."""
    credible = [measurement for measurement in measurements if measurement.credible]
    against = [found for found in credible if not found.gap <= found.bound]
    agreeing = [found for found in credible if found.gap <= found.bound]
    repeated = [
        min(one, other, key=lambda found: found.bound)
        for one, other in combinations(against, 2)
        if abs(one.measured - other.measured) <= one.bound + other.bound
    ]
    if not repeated:
        strengths = (abs(found.measured) / found.bound for found in agreeing)
        return Confirmation(None, max(strengths, default=0.0))
    tread = variable.point.inner.eps if variable.point.inner else _SINGLE_TREAD
    if _is_at_a_jump(measurements, tread):
        return Confirmation(None, math.inf)
    # A slope that a step resolves is better evidence than a finer step's standing still.
    worst = min(repeated, key=lambda found: (found.flat, found.bound))
    # A step that spans many periods measures nearly nothing, while a finer one meets the claim.
    finer = (found.gap for found in measurements if found.size < worst.size and not worst.flat)
    if max(abs(worst.measured), min(finer, default=math.inf)) < worst.gap * _NEAR:
        return Confirmation(None)
    refuting = [
        found.bound
        for found in agreeing
        if found.bound <= 2 * worst.gap and found.gap <= worst.gap / 2
        if not found.flat or found.size > tread
    ]
    return (
        Confirmation(None, worst.gap / _NEAR / min(refuting)) if refuting else Confirmation(worst)
    )


def confirm_element(
    variable: Variable, place: int, cotangent: Array, claimed: float
) -> Confirmation:
    steps = _element_steps(variable, place)
    return confirm(variable, [measure_claim(variable, *step, cotangent, claimed) for step in steps])


def _is_at_a_jump(measurements: list[Measurement], tread: float) -> bool:
    """Tell whether a coarser and a finer step change the outputs alike, as they do at a jump.

    The jump may lie a little to one side, so that the finest steps miss it. It must then stand
    alone over more than a `tread`, or it could be one of the jumps that rounding makes.
    """
    return any(
        _is_same_jump(coarser, finer) and (finer is measurements[-1] or coarser.size > tread)
        for coarser, finer in pairwise(measurements)
    )


def _is_same_jump(coarser: Measurement, finer: Measurement) -> bool:
    change, before = finer.measured * finer.size, coarser.measured * coarser.size
    unclaimed = finer.claimed == 0 and not finer.credible and coarser.size > finer.size
    return unclaimed and change != 0 and math.isclose(change, before, rel_tol=_SAME_JUMP)


def is_at_a_kink(variable: Variable, place: int) -> bool:
    """Tell whether some output bends sharply at every step size, as neither noise nor curves do.

    The other outputs are then no guide either: the middle one of three equal values in a sort
    stands still whichever way one of them moves, yet it has to give its gradient to one.
    """
    for step, _, size in _element_steps(variable, place):
        slopes = measure(variable, step, size)
        moved = slopes.rough | (slopes.slope != 0)
        if largest(slopes.error[moved]) <= np.abs(slopes.slope).max() / SAFETY:
            return False
    return True

"""Put one claim about a derivative to many step sizes. Only this convicts; a probe just suspects."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import ml_dtypes
import numpy as np

from opvet.compare.precision import Array, precision
from opvet.gradient.differences import MUTED, SAFETY, measure
from opvet.gradient.directions import LARGEST_STEP
from opvet.gradient.point import Variable

_STEPS = 9


@dataclass(frozen=True)
class Reading:
    """A derivative by one step size, beside what the gradient rule claims for it."""

    claimed: float
    measured: float
    bound: float
    size: float
    flat: bool
    credible: bool
    """False for a step that spans oscillations or jumps, and so reads mere noise."""

    @property
    def gap(self) -> float:
        return abs(self.claimed - self.measured)


@dataclass(frozen=True)
class Ruling:
    against: Reading | None
    """The sharpest reading that proves the claim wrong, if it is proved wrong."""
    strength: float = 0.0
    """Otherwise, the derivative over the tightest bound within which the claim was met."""


def element_steps(variable: Variable, place: int) -> Iterator[tuple[Array, float, float]]:
    """Steps of one element from coarse to fine: the vector, its length, its relative size."""
    own = abs(variable.values[place]) or variable.scale
    largest = LARGEST_STEP * max(own, variable.scale)
    smallest = max(min(8 * variable.precision.eps, LARGEST_STEP / 8) * own, 1e-300)
    for length in np.geomspace(largest, smallest, _STEPS):
        step = np.zeros(variable.values.size)
        step[place] = length
        step = variable.representable(step)
        if step[place]:
            yield step, float(step[place]), float(step[place] / own)


def read(
    variable: Variable, step: Array, length: float, size: float, cotangent: Array, claimed: float
) -> Reading:
    """Measure `cotangent · outputs` along `step`, per `length`."""
    point, places = variable.point, np.flatnonzero(cotangent)
    slopes = measure(variable, step, size, places)
    usable = slopes.error < MUTED
    weights = cotangent[places] / length
    errors = weights * np.where(usable, slopes.error, np.inf)
    flat = not slopes.slope.any()
    if flat:  # Perhaps on one tread of a sum such as 1 + erf(x), whose terms are near 1.
        errors += weights * variable.working.unit * min(1.0, variable.scale)
    measured = float(weights @ slopes.slope)
    # Independent errors add in squares. Where the terms all pull one way, their errors may too.
    bound = SAFETY * _norm(errors)
    if places.size > 1:
        bound += abs(float(errors @ np.sign(slopes.slope)))
    usual = np.broadcast_to(point.typical_rounding, point.size)[places] + point.rounding[places]
    quiet = flat or _norm(errors) <= 16 * _norm(weights * usual)
    credible = bound < math.inf and (quiet or bound < abs(measured))
    return Reading(claimed, measured, bound, size, flat, credible)


def _norm(terms: Array) -> float:
    largest = float(np.abs(terms).max(initial=0))
    return largest * float(np.linalg.norm(terms / largest)) if 0 < largest < math.inf else largest


def _tread(variable: Variable) -> float:
    """The relative step below which the operator may stand still because it rounds inside.

    Any operator may use float32. One that casts its input to a half type gives itself away by
    having the same outputs when that is done beforehand.
    """
    point = variable.point
    for half in map(np.dtype, (ml_dtypes.bfloat16, np.float16)):
        step = variable.values.astype(half).astype(np.float64) - variable.values
        if step.any():
            variable.evaluate(step, 1, point.scratch[0])
            if np.array_equal(point.scratch[0], point.centre, equal_nan=True):
                return precision(half).eps
    return 4 * float(np.finfo(np.float32).eps)


def weigh(variable: Variable, readings: list[Reading]) -> Ruling:
    """Wrong means: two step sizes agree with each other against the claim, and none that could
    have seen the discrepancy finds it absent."""
    credible = [reading for reading in readings if reading.credible]
    against = [reading for reading in credible if not reading.gap <= reading.bound]
    agreeing = [reading for reading in credible if reading.gap <= reading.bound]
    seconded = [
        min(one, other, key=lambda reading: reading.bound)
        for one, other in combinations(against, 2)
        if abs(one.measured - other.measured) <= one.bound + other.bound
    ]
    if seconded:
        tread = _tread(variable) if any(each.flat for each in agreeing) else 0
        witnesses = [each.bound for each in agreeing if not each.flat or each.size > tread]
        # A slope that a step resolves is better evidence than a finer step's standing still.
        sharpest = min(seconded, key=lambda reading: (reading.flat, reading.bound))
        if not any(bound <= sharpest.gap / 2 for bound in witnesses):
            return Ruling(sharpest)
        return Ruling(None, sharpest.gap / min(witnesses))
    return Ruling(None, max((abs(each.measured) / each.bound for each in agreeing), default=0.0))

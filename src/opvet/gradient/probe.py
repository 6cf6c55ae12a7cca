"""Test the whole Jacobian at constant cost, with one direction and one backward pass."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from opvet.compare.device import spans
from opvet.compare.precision import Array, typical
from opvet.frameworks.layout import Layout
from opvet.gradient.differences import Differences, measure, relative_floor
from opvet.gradient.factors import RandomFactors
from opvet.gradient.point import Variable

# The most that one output may outweigh a typical one, leaving the backward room in its dtype.
_WEIGHT_RANGE = {64: 2.0**200, 32: 2.0**40}
_HALF_WEIGHT_RANGE = 2.0**5
# Quartiles stand for large and small values, since a few kinks cannot move them.
_LARGE, _SMALL = 0.75, 0.25
# A pooled error is at least this many roundings of a large output.
_POOLED_ROUNDINGS = 4
# The typical error must stay finite, even if most outputs are muted.
_LARGEST_UNIT = 1e300


class Measured(NamedTuple):
    """The part of a probe that is still of use once it has passed."""

    step: Array
    slopes: Differences


@dataclass(frozen=True)
class Probe:
    """The two sides of an identity: `gradient · step` ought to equal `cotangent · slopes`."""

    variable: Variable
    step: Array
    size: float
    slopes: Differences
    error: Array
    """The error that each output is weighted by, which is at least that of its slope."""
    cotangent: Array
    layout: Layout
    gradient: Array
    unit: float
    """A typical error. All terms are given as multiples of it, so their squares stay in range."""

    @cached_property
    def claimed(self) -> Array:
        """Return each element's term of `gradient · step`. Only an alarm needs them all at once."""
        terms: Array = self.gradient * self.step * (1 / self.unit)
        return terms

    @cached_property
    def noise(self) -> Array:
        """Return the variance of each output's term of `cotangent · slopes`."""
        variances: Array = np.square(self.cotangent * (1 / self.unit) * self.error)
        return variances


def run_probe(
    variable: Variable,
    step: Array,
    size: float,
    rng: RandomFactors,
    layout: Layout,
    *,
    pooled: bool,
) -> Probe:
    """Run one probe. With `pooled`, no output counts as more exact than is usual for the others."""
    point = variable.point
    slopes = measure(variable, step, size)
    error = slopes.error
    if pooled:
        # At most what smooth outputs of the usual size would show: kinks must not raise it.
        usual = typical(slopes.slope, _LARGE) * relative_floor(variable.working)
        error = np.maximum(error, _POOLED_ROUNDINGS * point.typical_rounding + usual)
    limit = _WEIGHT_RANGE.get(variable.working.bits, _HALF_WEIGHT_RANGE)
    # The unit is high enough that the weights of the largest outputs do not underflow.
    unit = min(max(typical(error, _SMALL), point.largest_rounding / limit**2), _LARGEST_UNIT)
    # Dividing by the error mutes outputs at a kink, and lets tiny ones count as much as any.
    cotangent = np.empty_like(error)
    for span in spans(error):
        weights = np.minimum(unit / error[span], limit)
        np.multiply(weights, rng.factors(weights.size), out=cotangent[span])
    gradient = variable.gradient(point.representable(cotangent), layout)
    return Probe(variable, step, size, slopes, error, cotangent, layout, gradient, unit)

"""One direction, one cotangent, one backward pass: the whole Jacobian at constant cost."""

import math
from dataclasses import dataclass

import numpy as np

from opvet.compare.precision import Array, typical
from opvet.frameworks.layout import Layout
from opvet.gradient.differences import SAFETY, Differences, measure, relative_floor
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


@dataclass(frozen=True)
class Sums:
    """Both sides of the identity, summed over matching groups of inputs and outputs.

    Where an operator works row by row, or element by element, the identity holds for each group
    alone. One wrong element then competes with its own group's noise, not with everyone's.
    """

    measured: Array
    residual: Array
    bound: Array
    over: Array

    @property
    def groups(self) -> int:
        return self.bound.size


@dataclass(frozen=True)
class Probe:
    """`gradient · step` ought to equal `cotangent · slopes`."""

    variable: Variable
    step: Array
    size: float
    slopes: Differences
    cotangent: Array
    layout: Layout
    gradient: Array
    unit: float
    """A typical error. The terms below are multiples of it, so their squares stay in range."""
    claimed: Array
    measured: Array
    noise: Array

    def sums(self, groups: int) -> Sums:
        claimed = _grouped(self.claimed, groups)
        measured, variance = self._outputs(self.measured, groups), self._outputs(self.noise, groups)
        residual, bound = claimed - measured, np.sqrt(variance)
        np.abs(residual, out=residual)
        bound *= SAFETY
        return Sums(measured, residual, bound, residual > bound)

    def finest_sums(self, most: int) -> Sums:
        """The sums over the finest grouping, of at most `most` groups, that the operator obeys."""
        for groups in self._groupings():
            if 1 < groups <= most:
                sums = self.sums(groups)
                wrong = np.count_nonzero(sums.over)
                if wrong == 0 or 2 * wrong <= np.count_nonzero(sums.residual):
                    return sums
        return self.sums(1)

    def group_outputs(self, group: int, groups: int) -> Array:
        places = [range(self.noise.size)[output.places] for output in self.variable.point.outputs]
        spans = [(span.start, len(span) // groups) for span in places]
        return np.concatenate(
            [start + group * size + np.arange(size, like=self.step) for start, size in spans]
        )

    def _outputs(self, terms: Array, groups: int) -> Array:
        outputs = self.variable.point.outputs
        if len(outputs) == 1:
            return _grouped(terms, groups)
        return np.asarray(
            sum(_grouped(terms[output.places], groups) for output in outputs), like=terms
        )

    def _groupings(self) -> list[int]:
        """Products of the leading dimensions that the input and every output share."""
        array = self.variable.array
        outputs = [output.array for output in self.variable.point.outputs if output.array.size]
        found = [array.size] if all(output.size == array.size for output in outputs) else []
        for depth in range(array.ndim, 0, -1):
            if all(output.shape[:depth] == array.shape[:depth] for output in outputs):
                found.append(math.prod(array.shape[:depth]))
        return list(dict.fromkeys(found))


def _grouped(terms: Array, groups: int) -> Array:
    if terms.size == groups:
        return terms
    return np.asarray(np.einsum("ij->i", terms.reshape(groups, terms.size // groups)), like=terms)


def run_probe(
    variable: Variable,
    step: Array,
    size: float,
    rng: RandomFactors,
    layout: Layout,
    *,
    pooled: bool,
) -> Probe:
    """`pooled` trusts no output to be more exact than is usual for the others."""
    point = variable.point
    slopes = measure(variable, step, size, slice(None))
    error = slopes.error
    if pooled:
        # At most what smooth outputs of the usual size would show: kinks must not raise it.
        usual = typical(slopes.slope, _LARGE) * relative_floor(variable.working)
        error = np.maximum(error, _POOLED_ROUNDINGS * point.typical_rounding + usual)
    limit = _WEIGHT_RANGE.get(variable.working.bits, _HALF_WEIGHT_RANGE)
    # High enough that the weights of the largest outputs do not underflow.
    unit = min(max(typical(error, _SMALL), typical(point.rounding, 1) / limit**2), _LARGEST_UNIT)
    # Dividing by the error mutes outputs at a kink, and lets tiny ones count as much as any.
    cotangent = unit / error
    np.minimum(cotangent, limit, out=cotangent)
    cotangent *= rng.factors(point.size)
    point.representable(cotangent)
    gradient = variable.gradient(cotangent, layout)
    claimed, weights = gradient * step, cotangent * (1 / unit)
    claimed *= 1 / unit
    measured = weights * slopes.slope
    noise = np.square(np.multiply(weights, error, out=weights), out=weights)
    return Probe(
        variable, step, size, slopes, cotangent, layout, gradient, unit, claimed, measured, noise
    )

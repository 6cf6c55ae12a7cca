"""Choose the direction and the length of each step."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cache

import numpy as np

from opvet.compare.device import spans
from opvet.compare.precision import Array, Precision
from opvet.gradient.factors import RandomFactors
from opvet.gradient.point import Variable


class Reach(Enum):
    TIED = auto()
    """Each step is in proportion to its value, and equal values get equal steps."""
    RELATIVE = auto()
    """Each step is in proportion to its value, or to a typical value where that is zero."""
    ABSOLUTE = auto()
    """No step is smaller than that of a typical value, so tiny elements move the outputs too."""
    UNIT = auto()
    """No step is smaller than that of the value 1, in case all the values are tiny."""


@dataclass(frozen=True)
class StepPlan:
    reach: Reach
    size: float


# Two steps of this size move a value by half: as far as a difference can sensibly go.
LARGEST_STEP = 2.0**-2
# By the dtype's width: a step near the cube root of eps, where rounding and curvature cost about
# the same, and then two coarser and two finer ones, spread over the digits that there are.
_USUAL = {64: 2.0**-20, 32: 2.0**-8}
_COARSER = {64: (2.0**-11, 2.0**-4), 32: (2.0**-5, LARGEST_STEP)}
_FINER = {64: (2.0**-30, 2.0**-42), 32: (2.0**-13, 2.0**-19)}
# The finest step in a half type spans this many representable values, so it keeps its direction.
_LEAST_IN_EPS = 4
# The coarsest and finest one-sided steps, and the stride between steps, as powers of two of each
# value. The finest leaves a third of the digits. None is a round number, lest it match a period.
_ONE_SIDED = {64: (-8.3, -33.3, 5), 32: (-5.3, -17.3, 3), 16: (-2.3, -6.3, 2)}


def usual_step(working: Precision) -> float:
    return _USUAL.get(working.bits, min(LARGEST_STEP, 2 * float(working.eps**0.5)))


@cache
def step_plans(working: Precision) -> list[StepPlan]:
    """List the two plans that every check runs, and then those for what these leave unseen.

    Coarser steps lift faint slopes out of the rounding; finer ones fit between kinks.
    """
    usual = usual_step(working)
    coarser = _COARSER.get(working.bits, (LARGEST_STEP, LARGEST_STEP))
    finer = _FINER.get(working.bits, (usual / _LEAST_IN_EPS, _LEAST_IN_EPS * working.eps))
    plans = [StepPlan(Reach.TIED, usual), StepPlan(Reach.ABSOLUTE, usual)]
    for coarse, fine in zip(coarser, finer, strict=True):
        plans += [StepPlan(Reach.ABSOLUTE, coarse), StepPlan(Reach.RELATIVE, fine)]
    return [*plans, StepPlan(Reach.UNIT, coarser[0])]


def one_sided_steps(measuring: Precision, size: float, scale: float) -> Array:
    """List step lengths from coarse to fine, for a value of `size` among values of `scale`."""
    coarsest, finest, stride = _ONE_SIDED.get(measuring.bits, _ONE_SIDED[16])
    # Steps of its own size may be too small for a tiny value to move the outputs.
    extra = int(np.log2(max(scale, size)) - np.log2(size)) // stride
    powers = np.arange(coarsest + extra * stride, finest - stride / 2, -stride)
    return np.asarray(np.exp2(np.log2(size) + powers))


def direction(variable: Variable, reach: Reach, rng: RandomFactors, size: float = 1.0) -> Array:
    """Draw a random direction whose entries are about `size` times as large as the values."""
    along, keyed = np.empty_like(variable.values), rng.keyed() if reach is Reach.TIED else None
    least = max(variable.scale, 1.0) if reach is Reach.UNIT else variable.scale
    for span in spans(along):
        values = variable.values[span]
        sizes = np.abs(values, out=along[span])
        if keyed:
            np.multiply(keyed(sizes), values, out=sizes)
        else:
            if reach is Reach.RELATIVE:
                sizes[sizes == 0] = least
            else:
                np.maximum(sizes, least, out=sizes)
            sizes *= rng.factors(sizes.size)
        sizes *= size
    return along


def restricted(vector: Array, places: slice | Array | int) -> Array:
    """Return a copy that is zero outside `places`."""
    part = np.zeros_like(vector)
    part[places] = vector[places]
    return part

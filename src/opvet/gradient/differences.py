"""Directional derivatives of every output, each with its own error estimate."""

from dataclasses import dataclass

import numpy as np

from opvet.compare.device import is_on_device
from opvet.compare.precision import Array, Precision
from opvet.gradient.directions import usual_step
from opvet.gradient.point import Variable

# A discrepancy counts when it is this many times the estimated error.
SAFETY = 8
# The error of an output that says nothing. Finite, so that a weight of zero times it is zero.
MUTED = float(np.finfo(np.float64).max)

_MULTIPLES = (1, -1, 2, -2)
_STENCIL = np.array(
    [
        [8 / 12, -8 / 12, -1 / 12, 1 / 12],  # Richardson's slope.
        [1 / 2, -1 / 2, -1 / 4, 1 / 4],  # The gap between the two central differences.
        [-4 / 8, -4 / 8, 1 / 8, 1 / 8],  # The fourth difference, scaled to be as noisy as those.
    ]
)
# Outputs per pass, so that the four differences and their temporaries stay in the cache.
_BLOCK = 1 << 13
# An output is rough if it wobbles by this many roundings and by this share of its slope.
_ROUGH_ROUNDINGS, _ROUGH_SHARE = 32, 1 / 128


@dataclass(frozen=True)
class Differences:
    """Changes of the outputs per step."""

    slope: Array
    error: Array
    rough: Array
    """Outputs at a kink or jump, or past the edge of the domain."""


def relative_floor(working: Precision) -> float:
    """How exact a right backward is, before SAFETY multiplies it.

    Float64 kernels hold float32 constants, float32 ones use fast approximations, and
    half-precision ones round several times.
    """
    return {64: 2.0**-23, 32: 2.0**-19}.get(working.bits, working.unit)


def measure(variable: Variable, step: Array, size: float, places: slice | Array) -> Differences:
    """Difference the outputs at `places` along `step`, which is `size` times the values."""
    point, working = variable.point, variable.working
    for multiple, row in zip(_MULTIPLES, point.scratch, strict=True):
        variable.evaluate(step, multiple, row)
    # Rounding inside the operator acts like a slightly wrong step. At finer steps than usual it
    # is left to the wobble to show, since an operator may well have none.
    inner = working.unit / 4 / max(size, usual_step(working))
    relative = relative_floor(working) + inner + variable.rtol / SAFETY
    moved, centre, rounding = point.scratch[:, places], point.centre[places], point.rounding[places]
    flat = point.typical_rounding
    flat = flat if isinstance(flat, float) else flat[places]
    if centre.size <= _BLOCK or is_on_device(centre):
        return _reduce(moved, centre, rounding, flat, relative)
    whole = Differences(np.empty(centre.size), np.empty(centre.size), np.empty(centre.size, bool))
    for start in range(0, centre.size, _BLOCK):
        at = slice(start, start + _BLOCK)
        level = flat[at] if isinstance(flat, np.ndarray) else flat
        part = _reduce(moved[:, at], centre[at], rounding[at], level, relative)
        whole.slope[at], whole.error[at], whole.rough[at] = part.slope, part.error, part.rough
    return whole


def _reduce(
    moved: Array, centre: Array, rounding: Array, flat: float | Array, relative: float
) -> Differences:
    parts = np.asarray(_STENCIL, like=moved) @ moved
    slope = parts[0]
    size, wobble, fourth = np.abs(parts)
    wobble += fourth
    error = size * relative
    error += wobble
    # An output that stands still may be hiding a slope below the rounding of an intermediate.
    if not error.all():
        np.copyto(error, flat, where=error == 0)
    error += rounding
    rough = wobble > rounding * _ROUGH_ROUNDINGS + size * _ROUGH_SHARE
    if not np.isfinite(error.sum()):
        lost = ~np.isfinite(error)
        slope[lost], error[lost] = 0, MUTED
        rough[lost] = np.isfinite(centre[lost])
    return Differences(slope, error, rough)


def central(variable: Variable, step: Array) -> Array:
    """A plain central difference, for when the errors are already known."""
    ahead, behind = variable.point.scratch[:2]
    variable.evaluate(step, 1, ahead)
    variable.evaluate(step, -1, behind)
    change: Array = (ahead - behind) / 2
    change[~np.isfinite(change)] = 0
    return change

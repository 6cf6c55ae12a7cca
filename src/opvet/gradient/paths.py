"""Along any path, the integral of a gradient is the change of the outputs.

A path may be long, since curvature costs it nothing, and so it rises far above the rounding of a
half type. It cannot name an element, but it shows a scale error, which is common to them all.
"""

from collections.abc import Iterator
from itertools import takewhile

import numpy as np

from opvet.compare.precision import Array
from opvet.gradient.confirm import Measurement
from opvet.gradient.differences import SAFETY, norm, relative_floor
from opvet.gradient.point import Variable

# The longest path moves each value by this share to either side, so signs and zeros all stay.
_LONGEST = 0.75
# Each path costs five backward passes. The shortest spans a few roundings of each value.
_PATHS, _SHORTEST_IN_EPS = 8, 2
# Paths serve blunt checks, and claim no more than half of the 0.05% that sharp probes see.
_LEAST_ERROR = 2.5e-4
# Where the backward is asked, and the weights of a fourth difference at those places.
_STOPS, _FOURTH = (-1, -0.5, 0, 0.5, 1), (1, -4, 6, -4, 1)


def along_paths(variable: Variable, cotangent: Array, gradient: Array) -> Iterator[Measurement]:
    """Measure on paths that follow the signs of the gradient, so that all its elements add up."""
    signs = np.where(gradient < 0, -1.0, 1.0) * np.isfinite(gradient)
    shares = np.geomspace(_SHORTEST_IN_EPS * variable.working.eps, _LONGEST, _PATHS)
    along = signs * np.abs(variable.values)
    # Once a path leaves the domain, or spans an oscillation or a jump, no longer one is believed.
    paths = (_integrate(variable, cotangent, along, share) for share in shares)
    yield from filter(None, takewhile(bool, paths))
    # Small values, such as the logits of a new model, may need a path that crosses zero. Since so
    # many jumps lie there, it can only speak for the backward.
    crossing = _integrate(variable, cotangent, signs, _LONGEST) if variable.scale < 1 else None
    if crossing and crossing.gap <= crossing.bound:
        yield crossing


def _integrate(
    variable: Variable, cotangent: Array, along: Array, share: float
) -> Measurement | None:
    """The claim and the change are divided by the larger one, so that paths can be compared."""
    steps = [variable.representable(along * (share * stop)) for stop in _STOPS]
    try:
        stops = [variable.moved_to(variable.values + it) if it.any() else variable for it in steps]
        gradients = [np.where(along != 0, stop.gradient(cotangent), 0) for stop in stops]
    except Exception:  # Outside the domain.
        return None
    if any(stop.point.size != cotangent.size for stop in stops):
        return None
    claimed, curvature, total = _simpson(gradients, steps)
    if not curvature <= total / 2:
        return None
    used = cotangent != 0
    outputs = [(stop.point.centre * cotangent)[used] for stop in stops]
    rounding = np.abs((stops[0].point.rounding + stops[-1].point.rounding) * cotangent)[used]
    # A fourth difference shows an output's noise, and at least the height of any jump.
    fourth = np.abs(sum(weight * output for weight, output in zip(_FOURTH, outputs, strict=True)))
    jumps = float(fourth[fourth > 2 * SAFETY * rounding].sum())
    if jumps > SAFETY * curvature:  # No bend explains them, and on a longer path they may add up.
        return None
    underflow = variable.precision.underflow * float(np.abs(steps[-1] - steps[0]).sum())
    measured = float((outputs[-1] - outputs[0]).sum())
    whole = max(abs(claimed), abs(measured)) or 1.0
    noise = max(SAFETY / 2 * norm(rounding), norm(fourth) / 2)
    bound = (curvature + noise + jumps + underflow) / whole + variable.rtol
    bound += max(SAFETY * relative_floor(variable.working), _LEAST_ERROR)
    return Measurement(claimed / whole, measured / whole, bound, share, False, bound < 1)


def _simpson(gradients: list[Array], steps: list[Array]) -> tuple[float, float, float]:
    """The integral, a bound for its error, and the sum of its terms' sizes."""
    integral = error = total = 0.0
    for start in (0, 2):
        (first, middle, last), (a, b, c) = gradients[start : start + 3], steps[start : start + 3]
        trapezoids = ((first + middle) * (b - a) + (middle + last) * (c - b)) / 2
        correction = (trapezoids - (first + last) * (c - a) / 2) / 3
        integral += float((trapezoids + correction).sum())
        error += 2 * float(np.abs(correction).sum())
        total += float(np.abs(trapezoids).sum())
    return integral, error, total

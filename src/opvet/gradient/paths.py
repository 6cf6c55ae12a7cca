"""Along any path, the integral of a gradient is the change of the outputs.

A path may be long, since curvature costs it nothing, and so it rises far above the rounding of a
half type. It cannot name an element, but it shows a scale error, which is common to them all.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import product, takewhile
from typing import NamedTuple

import numpy as np

from opvet.compare.device import spans
from opvet.compare.precision import Array
from opvet.gradient.confirm import Measurement
from opvet.gradient.differences import SAFETY, norm, relative_floor
from opvet.gradient.point import Variable

# The longest path moves each value by this share to either side, so signs and zeros all stay.
_LONGEST = 0.75
# There are about this many paths, and the shortest spans a few roundings of each value.
_PATHS, _SHORTEST_IN_EPS = 8, 2
# Paths serve blunt checks, and claim no more than half of the 0.05% that sharp probes see.
_LEAST_ERROR = 2.5e-4
# Where the backward is asked, and the weights of a fourth difference at those places.
_STOPS, _FOURTH = (-1, -0.5, 0, 0.5, 1), (1, -4, 6, -4, 1)


class _Stop(NamedTuple):
    """One place on a path. The outputs and their rounding are weighted by the cotangent."""

    step: Array
    gradient: Array
    outputs: Array
    rounding: Array


def along_paths(
    variable: Variable, cotangent: Array, gradient: Array, straight_step: float
) -> Iterator[Measurement]:
    """Measure on paths that follow the signs of the gradient, so that all its elements add up.

    Short paths serve to fit between jumps, so none is shorter than `straight_step`, within which
    the probes met no jump.
    """
    signs = np.where(gradient < 0, -1.0, 1.0) * np.isfinite(gradient)
    working = variable.working
    # In a half type, jumps hide in the rounding, so no step is known to be straight.
    straight = straight_step if working.bits > 16 else 0.0
    shares = _shares(max(straight, _SHORTEST_IN_EPS * working.eps))
    line = _Line(variable, cotangent, gradient, signs * np.abs(variable.values))
    # Once a path leaves the domain, or spans an oscillation or a jump, no longer one is believed.
    yield from filter(None, takewhile(bool, map(line.integrate, shares)))
    # Small values, such as the logits of a new model, may need a path that crosses zero. Since so
    # many jumps lie there, it can only speak for the backward.
    if variable.scale < 1:
        line = _Line(variable, cotangent, gradient, signs)
        if (crossing := line.integrate(_LONGEST)) and crossing.gap <= crossing.bound:
            yield crossing


def _shares(shortest: float) -> list[float]:
    """List lengths that are a power of two apart.

    A path shares three stops with one twice as long.
    """
    octaves = int(math.log2(_LONGEST / shortest))
    stride = max(1, octaves // (_PATHS - 1))
    return [_LONGEST / 2**power for power in range(0, octaves + 1, stride)][::-1]


class _Line:
    """The paths in one direction, all of which have the variable's values at their middle."""

    def __init__(self, variable: Variable, cotangent: Array, gradient: Array, along: Array) -> None:
        self._variable, self._cotangent = variable, cotangent
        self._gradient, self._along = gradient, along
        # What takes no part may be NaN, so it is set to zero and not multiplied by zero.
        self._unused, self._unmoved = np.flatnonzero(cotangent == 0), np.flatnonzero(along == 0)
        # An output near zero is often a difference of larger terms, and is as noisy as they are.
        self._usual_noise = np.abs(cotangent) * variable.point.typical_rounding
        self._stops: dict[float, _Stop | None] = {}

    def integrate(self, share: float) -> Measurement | None:
        """Measure one path.

        Claim and change are divided by the larger, so that paths can be compared.
        """
        variable, places = self._variable, [share * stop for stop in _STOPS]
        known = {place: stop for place, stop in self._stops.items() if place in places}
        self._stops = known
        known |= {place: self._stop_at(place) for place in places if place not in known}
        stops = [stop for place in places if (stop := known[place])]
        if len(stops) < len(places):
            return None
        steps, gradients, outputs, roundings = zip(*stops, strict=True)
        claimed, curvature, total = _simpson(gradients, steps)
        if not curvature <= total / 2:
            return None
        rounding = roundings[0] + roundings[-1]
        # A fourth difference shows an output's noise, and at least the height of any jump.
        fourth = np.abs(sum(weight * it for weight, it in zip(_FOURTH, outputs, strict=True)))
        jumps = float(fourth[fourth > 2 * SAFETY * np.maximum(rounding, self._usual_noise)].sum())
        if jumps > SAFETY * curvature:  # No bend explains them, and they may add up further on.
            return None
        underflow = variable.precision.underflow * float(np.abs(steps[-1] - steps[0]).sum())
        measured = float((outputs[-1] - outputs[0]).sum())
        whole = max(abs(claimed), abs(measured)) or 1.0
        noise = max(SAFETY / 2 * norm(rounding), norm(fourth) / 2)
        bound = (curvature + noise + jumps + underflow) / whole + variable.rtol
        bound += max(SAFETY * relative_floor(variable.working), _LEAST_ERROR)
        return Measurement(claimed / whole, measured / whole, bound, share, False, bound < 1)

    def _stop_at(self, share: float) -> _Stop | None:
        variable, cotangent = self._variable, self._cotangent
        step = variable.representable(self._along * share)
        if step.any():
            try:
                variable = variable.moved_to(variable.values + step)
                gradient = variable.gradient(cotangent)
            except Exception:  # The path has left the domain.
                return None
        else:
            gradient = self._gradient.copy()
        point = variable.point
        if point.size != cotangent.size:
            return None
        outputs, rounding = point.centre * cotangent, np.abs(point.rounding * cotangent)
        gradient[self._unmoved] = outputs[self._unused] = rounding[self._unused] = 0
        return _Stop(step, gradient, outputs, rounding)


def _simpson(gradients: Sequence[Array], steps: Sequence[Array]) -> tuple[float, float, float]:
    """Return the integral, a bound for its error, and the sum of its terms' sizes."""
    integral = error = total = 0.0
    for span, start in product(spans(steps[0]), (0, 2)):
        first, middle, last = (gradient[span] for gradient in gradients[start : start + 3])
        a, b, c = (step[span] for step in steps[start : start + 3])
        trapezoids = ((first + middle) * (b - a) + (middle + last) * (c - b)) / 2
        correction = (trapezoids - (first + last) * (c - a) / 2) / 3
        integral += float((trapezoids + correction).sum())
        error += 2 * float(np.abs(correction).sum())
        total += float(np.abs(trapezoids).sum())
    return integral, error, total

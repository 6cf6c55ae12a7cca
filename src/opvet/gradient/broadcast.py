"""Test the cotangent that `.sum().backward()` sends, whose strides are all zero."""

import numpy as np

from opvet.frameworks.layout import broadcast
from opvet.gradient.contract import Contract, are_identical
from opvet.gradient.differences import SAFETY
from opvet.gradient.factors import RandomFactors
from opvet.gradient.point import Variable, dot
from opvet.gradient.probe import Measured

# A probe settles the matter if its error is below this share of its slopes.
_SHARP = 0.01


def require_broadcast_works(variable: Variable, probe: Measured | None, rng: RandomFactors) -> None:
    """Raise if a broadcast cotangent gives a wrong gradient. A `probe` saves one backward pass."""
    __tracebackhide__ = True
    point = variable.point
    if not point.call.framework.has_strides or all(out.array.size < 2 for out in point.outputs):
        return
    if variable.given is not None:  # This is an upcast, and the user's own dtype gets the test.
        return
    if probe is not None:
        slope, error = probe.slopes.slope, probe.slopes.error
        gap = abs(dot(point.flat(variable.index, point.summed), probe.step) - slope.sum())
        if gap <= SAFETY * np.sqrt(dot(error, error)) < _SHARP * np.sqrt(dot(slope, slope)):
            return
    if not are_identical(point.summed, point.summed_plainly):
        cotangents = point.split(point.plain_cotangent(rng))
        Contract(point.backward, cotangents, [variable.index]).require_any_layout(broadcast)

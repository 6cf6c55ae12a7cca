"""The cotangent that `.sum().backward()` sends: one value, with every stride zero."""

import numpy as np

from opvet.call.repeat import difference
from opvet.compare.precision import typical
from opvet.compare.scan import Bound, scan
from opvet.compare.values import Pair
from opvet.frameworks.layout import broadcast
from opvet.gradient.differences import SAFETY
from opvet.gradient.explain import headline
from opvet.gradient.factors import RandomFactors
from opvet.gradient.point import Variable, dot, from_reals
from opvet.gradient.probe import Probe


def require_broadcast_works(variable: Variable, probe: Probe | None, rng: RandomFactors) -> None:
    """A passing `probe` already knows the answer, which saves a backward pass."""
    __tracebackhide__ = True
    point = variable.point
    if not point.call.framework.has_strides or all(out.array.size < 2 for out in point.outputs):
        return
    ones = np.ones_like(point.centre)
    gradient = variable.gradient(ones, broadcast)
    if probe is not None:
        slope, error = probe.slopes.slope, probe.slopes.error
        gap = abs(dot(gradient, probe.step) - slope.sum())
        bound = SAFETY * np.sqrt(dot(error, error))
        if gap <= bound < np.sqrt(dot(slope, slope)) / 100:
            return
    plain = from_reals(variable.gradient(ones), variable.array)
    actual = from_reals(gradient, variable.array)
    if change := difference("the gradient", plain, actual):
        # A normalisation's gradient for a constant cotangent is all rounding, in either layout.
        varied = variable.gradient(point.plain_cotangent(rng))
        allowed = Bound(0, variable.working.eps**0.5 * typical(varied, 1))
        if not (wrong := scan(actual, plain, allowed)):
            return
        point.require_repeatable()
        message = (
            f"{headline(variable)}\n  a cotangent of ones, first contiguous and then broadcast: "
            f"{change}\n  pattern: only when the cotangent is broadcast (are its strides ignored?)"
        )
        raise variable.mismatch(
            Pair(variable.name, actual, plain).finding("gradient", message, wrong)
        )

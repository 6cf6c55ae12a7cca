"""Require a finite gradient wherever the outputs and their slopes on both sides are finite."""

from collections.abc import Sequence

import numpy as np

from opvet.compare.picture import UNBOUNDED
from opvet.compare.precision import Array
from opvet.findings import Finding
from opvet.gradient.differences import Ladder, OneSided, Slopes
from opvet.gradient.directions import restricted
from opvet.gradient.factors import RandomFactors
from opvet.gradient.kinks import various
from opvet.gradient.point import Variable

# So many elements are measured in one input. Each costs about a dozen runs.
_SUSPECTS = 12


def require_singular(variable: Variable, suspects: Array, rng: RandomFactors) -> None:
    """Raise if some of the `suspects` has no finite gradient although its slopes are finite."""
    point = variable.point
    defined = np.isfinite(point.centre)
    cotangent = point.plain_cotangent(rng, defined)
    gradient = variable.gradient(cotangent)
    broken = suspects & ~np.isfinite(gradient)
    places = np.flatnonzero(broken & np.isfinite(variable.values))
    if defined.size == broken.size and defined[places].any():
        places = places[defined[places]]
    for place in various(variable.values, places, _SUSPECTS):
        if slopes := _finite_slopes(variable, place, broken, cotangent):
            point.require_repeatable()
            message = (
                f"Gradient of {point.call.name} is not finite for {variable.title()}\n"
                f"  at {variable.element_text(place)}: backward gives {gradient[place]}, "
                "although the outputs and their slopes on both sides are finite\n"
                f"  {np.count_nonzero(broken):,} of {broken.size:,} elements are like this"
            )
            levels = np.where(broken, UNBOUNDED, 0).astype(np.uint8)
            picture = variable.picture(levels, "Only finiteness is shown.")
            worst = variable.element(place, gradient[place], (slopes.low + slopes.high) / 2, np.inf)
            raise variable.mismatch(Finding("gradient", message, picture, worst=worst))


def _finite_slopes(
    variable: Variable, place: int, broken: Array, cotangent: Array
) -> Slopes | None:
    if not np.isfinite(variable.point.centre).all():
        # This element may feed an output that is not finite. If it does not, giving its value
        # to the other suspects brings every output back into the domain.
        try:
            variable = variable.moved_to(np.where(broken, variable.values[place], variable.values))
        except Exception:  # The operator refuses that input, so nothing can be shown.
            return None
        same_shape = variable.point.size == cotangent.size
        if not same_shape or np.isfinite(variable.gradient(cotangent)[place]):
            return None
    point, index, size = variable.point, variable.index, variable.size_at(place)

    def function(inputs: Sequence[Array]) -> Array:
        return point.change({index: inputs[index].copy()}) + point.centre

    weights = np.where(cotangent == 0, 1, cotangent)
    sides = OneSided(function, point.call.inputs, weights, variable.working)
    move = {index: restricted(np.ones_like(variable.values), place)}
    return Ladder.of(sides, move, size, size).finite_slopes(variable.precision)

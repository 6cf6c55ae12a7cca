"""Gradients that are NaN or infinite: forgivable at a singularity, a fault anywhere else."""

import numpy as np

from opvet.compare.picture import UNBOUNDED
from opvet.compare.precision import Array
from opvet.findings import Finding
from opvet.gradient.differences import central
from opvet.gradient.directions import usual_step
from opvet.gradient.factors import RandomFactors
from opvet.gradient.point import Variable, dot

_EXAMINED = 12


def require_singular(variable: Variable, suspects: Array, rng: RandomFactors) -> None:
    """Raise if some of the `suspects` has no finite gradient although its slopes are finite."""
    point = variable.point
    cotangent = point.plain_cotangent(rng, np.isfinite(point.centre))
    gradient = variable.gradient(cotangent)
    broken = suspects & ~np.isfinite(gradient)
    for place in _worth_examining(variable, np.flatnonzero(broken & np.isfinite(variable.values))):
        if _is_regular(variable, place, broken, cotangent):
            point.require_repeatable()
            message = (
                f"Gradient of {point.call.name} is not finite for {variable.title()}\n"
                f"  at {variable.element_text(place)}: backward gives {gradient[place]}, "
                "although the outputs and their slopes on both sides are finite\n"
                f"  {np.count_nonzero(broken):,} of {broken.size:,} elements are like this"
            )
            levels = np.where(broken, UNBOUNDED, 0).astype(np.uint8)
            picture = variable.picture(levels, "Only finiteness is shown.")
            step = variable.step_at(place, usual_step(variable.working) * variable.size_at(place))
            slope = dot(cotangent, central(variable, step)) / step[place]
            worst = variable.element(place, gradient[place], slope, np.inf)
            raise variable.mismatch(Finding("gradient", message, picture, worst=worst))


def _worth_examining(variable: Variable, places: Array) -> list[int]:
    """A range of distinct values, from elements whose own output is finite if that is known."""
    centre = variable.point.centre
    if centre.size == variable.values.size and np.isfinite(centre[places]).any():
        places = places[np.isfinite(centre[places])]
    distinct = places[np.unique(variable.values[places], return_index=True)[1]]
    candidates = distinct if distinct.size >= _EXAMINED else np.concatenate([distinct, places])
    chosen = np.linspace(0, distinct.size - 1, min(_EXAMINED, distinct.size)).astype(int)
    extra = candidates[distinct.size :][:: max(1, places.size // _EXAMINED)]
    return list(dict.fromkeys([*distinct[chosen].tolist(), *extra.tolist()]))


def _is_regular(variable: Variable, place: int, broken: Array, cotangent: Array) -> bool:
    if not np.isfinite(variable.point.centre).all():
        # This element may feed an output that is not finite. If it does not, giving its value
        # to the other suspects brings every output back into the domain.
        try:
            variable = variable.moved_to(np.where(broken, variable.values[place], variable.values))
        except Exception:  # The operator refuses that input, so nothing can be shown.
            return False
        same_shape = variable.point.size == cotangent.size
        if not same_shape or np.isfinite(variable.gradient(cotangent)[place]):
            return False
    size = usual_step(variable.working)
    coarse, fine = (_steepest(variable, place, step) for step in (size, size / 16))
    # At a pole, a cusp or a jump the slope grows as the step shrinks. A huge one overflows.
    return bool(fine <= 1.5 * coarse < variable.precision.largest / 16)


def _steepest(variable: Variable, place: int, size: float) -> float:
    """The larger one-sided slope, less rounding; NaN at the edge of the domain."""
    point = variable.point
    length = max(size, 2 * variable.precision.eps) * variable.size_at(place)
    step = variable.step_at(place, length)
    slopes = []
    for side, row in zip((1, -1), point.scratch, strict=False):
        variable.evaluate(step, side, row)
        change = np.maximum(np.abs(row) - 8 * point.rounding, 0)
        slopes.append(float(change.sum() / step[place]))
    return float(np.max(slopes))

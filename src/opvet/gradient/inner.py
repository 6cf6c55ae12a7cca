"""Notice an operator that computes in a narrower type than it takes, as with `x.float()`."""

import ml_dtypes
import numpy as np

from opvet.call.accelerator import tf32_outputs
from opvet.compare.precision import Array, Precision, fits_in, precision, typical
from opvet.gradient.contract import INEXACT_FACTOR
from opvet.gradient.differences import central, measure
from opvet.gradient.directions import LARGEST_STEP, Reach, direction
from opvet.gradient.factors import RandomFactors
from opvet.gradient.point import Variable

_NARROWER = [precision(np.dtype(kind)) for kind in (np.float32, np.float16, ml_dtypes.bfloat16)]
_FLOAT32, _FLOAT16, _BFLOAT16 = _NARROWER
# At steps of two roundings, curvature costs a smooth operator far less of its slope than this.
_NOISY_SHARE = 1 / 300
# A step below the tread of any narrower type, as a power of eps, and one far above them all.
_FINEST_POWER, _COARSE = {64: 2 / 3, 32: 5 / 6, 16: 5 / 6}, LARGEST_STEP / 4
# A backward's rounding lies between these multiples of its eps, far from the next type's.
_LEAST_STRAY, _MOST_STRAY = 1 / 32, 64


def inner_precision(variable: Variable, rng: RandomFactors) -> Precision | None:
    """Find the type that the operator rounds to inside, if that is narrower than its inputs'."""
    # Where the forward is too flat to show a cast, the noise of the backward still does.
    noisy = variable.working.bits == 64 and (
        _stray(variable, variable.point.plain_cotangent(rng)) > _FLOAT32.eps * _LEAST_STRAY
    )
    return _staircase(variable, rng) or (_FLOAT32 if noisy else None)


def _staircase(variable: Variable, rng: RandomFactors) -> Precision | None:
    """Find the type whose rounding makes a staircase of the operator or of a part, if any does."""
    candidates = [narrow for narrow in _NARROWER if narrow.eps > variable.working.eps]
    if not candidates:
        return None
    if variable.working.bits == 32 and tf32_outputs(variable.point.call):
        return _FLOAT16  # Its fraction has the same length.
    along = direction(variable, Reach.RELATIVE, rng)

    def change(size: float) -> Array:
        return np.abs(central(variable, variable.representable(along * size)))

    finest = variable.working.eps ** _FINEST_POWER[variable.working.bits]
    # The outputs that a smooth operator would move even at the finest step.
    due = change(_COARSE) * (finest / _COARSE) > 2 * variable.point.rounding

    def most_move(size: float) -> bool:
        return bool(2 * np.count_nonzero(change(size)[due]) >= np.count_nonzero(due))

    if most_move(finest):
        partly = (narrow for narrow in candidates[::-1] if _rounds_in_part(variable, narrow, rng))
        return next(partly, None)
    # Treads wider than any type's rounding are the operator's own, as in floor.
    found = next((narrow for narrow in candidates if most_move(narrow.eps)), None)
    if found is None:
        return None
    # Where one jump moves a whole row, bfloat16's treads look as narrow as float16's.
    if found is _FLOAT16 and _ignores_rounding(variable, _BFLOAT16):
        return _BFLOAT16
    # Cancellation and rounding to decimals make treads too, so a cast must show itself otherwise.
    cast = _ignores_rounding(variable, found) or rounds_cotangent(variable, found, rng)
    return found if cast else None


def _rounds_in_part(variable: Variable, narrow: Precision, rng: RandomFactors) -> bool:
    """Tell whether a narrow branch lies beside a wide one, as in a residual block under autocast.

    Both passes must show it: a backward that alone is narrow is a fault.
    """
    if variable.working.bits < 32 or not rounds_cotangent(variable, narrow, rng):
        return False
    size = 2 * narrow.eps
    step = variable.representable(direction(variable, Reach.RELATIVE, rng, size))
    slopes = measure(variable, step, size)
    return typical(slopes.error) > _NOISY_SHARE * typical(slopes.slope)


def rounds_cotangent(variable: Variable, narrow: Precision, rng: RandomFactors) -> bool:
    """Tell whether the backward is linear in the cotangent to just about that precision."""
    cotangent = variable.point.plain_cotangent(rng)
    is_rounded = _LEAST_STRAY < _stray(variable, cotangent) / narrow.eps < _MOST_STRAY
    return is_rounded and not _races(variable, cotangent, narrow)


def _races(variable: Variable, cotangent: Array, narrow: Precision) -> bool:
    """Tell whether two backward passes differ in a way that narrow roundings cannot explain.

    Roundings repeat exactly. Only atomic sums in the narrow type do not, and they fit that type.
    """
    first, second = variable.gradient(cotangent), variable.gradient(cotangent)
    differ = typical(first - second, 1) > _LEAST_STRAY * narrow.eps * typical(first, 1)
    return differ and not fits_in(first, narrow.real)


def _stray(variable: Variable, cotangent: Array) -> float:
    """Measure how far the backward is from linear in the cotangent."""
    gradient = variable.gradient(cotangent)
    scaled = variable.gradient(variable.point.representable(cotangent * INEXACT_FACTOR))
    # By the largest entries: in a saturated operator the small ones are noise in any dtype.
    return typical(scaled - INEXACT_FACTOR * gradient, 1) / (typical(gradient, 1) or 1)


def _ignores_rounding(variable: Variable, narrow: Precision) -> bool:
    step = variable.values.astype(narrow.real).astype(np.float64) - variable.values
    return bool(step.any() and not variable.change(step)[np.isfinite(variable.point.centre)].any())

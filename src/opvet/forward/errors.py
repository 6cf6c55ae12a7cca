"""Find out how each output was computed, and compare it within the tolerance that follows."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from opvet.call.accelerator import sums_in_any_order, tf32_outputs
from opvet.call.call import Call
from opvet.call.repeat import randomness
from opvet.compare.perturb import Sensitivity
from opvet.compare.precision import Array, coarsest, is_inexact, precision, sample, widen
from opvet.compare.scan import Bound, scan
from opvet.compare.tolerance import ErrorModel, least_tolerance, lost_in_sums
from opvet.compare.values import Pair, compare_pairs
from opvet.findings import Mismatch

__tracebackhide__ = True

# Float32 cannot represent a relative step of this size, and float64 follows it to six digits.
_BELOW_SINGLE = 2.0**-30
# A step that is this many times as large spans eight steps of float32.
_COARSER = 2**10


def check_values(
    call: Call,
    pairs: list[Pair],
    given: Bound | None,
    sensitivity: Sensitivity,
    *,
    own_spread: bool = False,
    narrow: Sensitivity | None = None,
) -> None:
    """Raise `Mismatch` unless the outputs meet the `given` bound, or else a derived one.

    `sensitivity` measures the reference, or the operator itself if `own_spread` is set. `narrow`
    measures the reference in the operator's dtypes. The operator may be run again, so the pairs
    must not hold memory that it reuses; `copied` makes sure of that.
    """
    follows = cache(partial(_follows_closely, call, sensitivity))
    tf32 = cache(partial(tf32_outputs, call))

    def rerun(name: str) -> Array:
        return call.run({}).get(name, np.zeros(0))

    def modelled(output: int, pair: Pair) -> Pair:
        if not (dtypes := _computed_in(call, pair, partial(sensitivity.depends, output))):
            return pair
        unordered = partial(sums_in_any_order, call, partial(rerun, pair.name))
        tests = follows, lambda: pair.name in tf32(), unordered
        model = ErrorModel(coarsest(dtypes), sensitivity, output, own_spread, *tests, narrow)
        return replace(pair, model=model)

    pairs = [modelled(output, pair) for output, pair in enumerate(pairs)]
    try:
        compare_pairs(f"Output of {call.name}", pairs, given)
    except Mismatch:
        if finding := randomness(call):
            raise Mismatch(finding) from None
        raise


def copied(pairs: list[Pair]) -> list[Pair]:
    """Copy the operator's outputs, since it may write to the same buffers on its next run."""
    return [replace(pair, actual=pair.actual.copy()) for pair in pairs]


def meets_least_tolerance(pair: Pair, input_scale: float) -> bool:
    """Whether an output is so close that `check_values` would pass it, whatever it measured."""
    if not is_inexact(pair.actual.dtype):
        return not scan(pair.actual, pair.expected, Bound(), stop=True)
    bound = least_tolerance(precision(pair.actual.dtype), pair.expected, input_scale)
    return not scan(pair.actual, pair.expected, bound, stop=True)


def are_plainly_right(actual: Mapping[str, Array], expected: Mapping[str, Array]) -> bool:
    """Whether the outputs are off by no more than their own rounding and that of a later sum.

    Unlike a derived bound, this needs no further run of the reference.
    """

    def is_near(got: Array, wanted: Array) -> bool:
        if not (is_inexact(got.dtype) and got.shape == wanted.shape and np.isfinite(wanted.sum())):
            return False
        own, lost = precision(got.dtype), lost_in_sums(got, wanted)
        return not scan(got, wanted, Bound(own.eps, lost + own.underflow), stop=True)

    return all(is_near(array, expected[name]) for name, array in actual.items())


def _computed_in(call: Call, pair: Pair, depends: Callable[[int], bool]) -> list[np.dtype[Any]]:
    """Return the floating dtypes that an output may have been computed in."""
    own = [array.dtype for array in (pair.actual, pair.expected) if is_inexact(array.dtype)]
    # Float8 is a storage format: kernels widen it before they compute.
    steps = {
        index: precision(array.dtype).eps
        for index, array in enumerate(call.inputs)
        if is_inexact(array.dtype) and precision(array.dtype).bits > 8
    }
    # An input that is less precise than the output and the other inputs counts only if it is used.
    usual = max([min(steps.values(), default=0), *(precision(dtype).eps for dtype in own)])
    return own + [call.inputs[at].dtype for at in steps if steps[at] <= usual or depends(at)]


def _follows_closely(call: Call, sensitivity: Sensitivity) -> bool:
    """Whether a float64 operator responds in proportion to steps that float32 would lose.

    If it does not, it computes in float32 inside.
    """
    signs = sensitivity.signs()

    def response(size: float) -> Array:
        moved = enumerate(sensitivity.perturbed(signs, size))
        outputs = call.run({at: array for at, array in moved if array.size}).values()
        return np.concatenate([widen(sample(output)) for output in outputs])

    try:
        centre = response(0)
        fine, coarse = response(_BELOW_SINGLE) - centre, response(_BELOW_SINGLE * _COARSER) - centre
    except Exception:  # The steps have left the operator's domain, so they show nothing.
        return False
    strays = np.abs(fine * _COARSER - coarse) > np.abs(coarse) / 2
    return bool(np.count_nonzero(strays) * 2 <= np.count_nonzero(coarse))

"""The same operator in a wider dtype, where differences see what the narrow one's cannot."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import numpy as np

from opvet.call.backward import or_zeros
from opvet.compare.precision import Array, DType, coarsest, is_inexact, precision, sample, typical
from opvet.compare.scan import Wrong, scan
from opvet.frameworks.layout import scattered
from opvet.gradient.agreement import Comparison
from opvet.gradient.contract import STRIDES_IGNORED
from opvet.gradient.factors import RandomFactors
from opvet.gradient.kinks import require_singular
from opvet.gradient.point import Point, Variable, as_reals


@contextmanager
def upcast(variable: Variable) -> Iterator[Variable | None]:
    """The variable in the next wider dtype, if the operator accepts that."""
    point, bits = variable.point, 32 if variable.working.bits < 32 else 64
    if variable.working.bits == 64 or point.inner:
        yield None
        return
    inputs = [array.astype(_at_least(array.dtype, bits)) for array in point.call.inputs]
    given = variable.array if variable.given is None else variable.given
    with point.call.framework.double_precision() if bits == 64 else nullcontext():
        try:
            wide = replace(variable, point=point.moved_to(inputs), given=given)
            wide.point.gradient(point.wrt[0], np.zeros_like(wide.point.centre))
        except Exception:  # A kernel for one dtype only; it is then checked in that alone.
            wide = variable
        is_wider = wide.working.bits > variable.working.bits
        yield wide if is_wider and _agree(point, wide.point) else None


def _at_least(dtype: DType, bits: int) -> DType:
    if not is_inexact(dtype) or precision(dtype).bits >= bits:
        return dtype
    return np.dtype(f"complex{2 * bits}" if dtype.kind == "c" else f"float{bits}")


def _agree(narrow: Point, wide: Point) -> bool:
    """Whether both dtypes compute one function, up to the narrow one's noise."""
    if [out.array.shape for out in narrow.outputs] != [out.array.shape for out in wide.outputs]:
        return False
    return bool(np.count_nonzero(_close(narrow, wide)) >= 0.9 * np.isfinite(narrow.centre).sum())


def _close(narrow: Point, wide: Point) -> Array:
    roundings = 16 / coarsest(narrow.dtypes).eps ** 0.5  # Nearly half the digits may be lost.
    rounding = narrow.rounding + narrow.typical_rounding
    # A large offset must not hide that they differ, as when the wider type draws other numbers.
    some = sample(narrow.centre)
    variation = typical(some - np.median(np.nan_to_num(some))) or np.inf
    allowed = np.minimum(roundings * rounding, 16 * rounding + variation / 8)
    close: Array = np.abs(narrow.centre - wide.centre) < allowed
    return close


def require_same_gradient(
    narrow: Variable, wide: Variable, rng: RandomFactors, *, is_zero: bool
) -> None:
    """Compare the narrow gradient, element by element, with the wide one that was just verified."""
    __tracebackhide__ = True
    point, working, index = narrow.point, narrow.working, narrow.index
    cotangents = point.split(point.plain_cotangent(rng, _close(point, wide.point)))
    backwards = point.backward, wide.point.backward
    comparison = Comparison(*backwards, cotangents, [index], working, narrow.rtol, scattered)
    actual, expected = comparison.actual[index], comparison.expected[index]
    if not np.isfinite(as_reals(actual).sum(dtype=np.float64) + expected.sum()):
        require_singular(
            narrow, np.isfinite(as_reals(expected)) & ~np.isfinite(as_reals(actual)), rng
        )
        comparison.set_aside(index, ~(np.isfinite(actual) & np.isfinite(expected)))
    # A slope far below one may be lost altogether, as in a saturated softmax.
    lost = working.eps**0.5 if is_zero else 64 * working.accumulator.unit
    lost = max(lost, min(lost * typical(point.centre), float(np.abs(expected).max()) / 1024))
    lost *= min(1.0, point.size / narrow.values.size)
    wrong = comparison.outcome(index, lost)
    if isinstance(wrong, Wrong):
        finding = comparison.wrong_finding(index, wrong, f"and in {wide.array.dtype}")
        lines = [finding.message, f"  finite differences confirm the {wide.array.dtype} gradient"]
        plain = or_zeros(point.backward.gradients(cotangents, wanted=[index])[index], actual)
        if not scan(plain, expected, wrong.bound, stop=True):
            lines.append(f"  pattern: {STRIDES_IGNORED}")
        raise narrow.mismatch(replace(finding, message="\n".join(lines)))
    if not is_zero and (biased := comparison.bias_finding(index, lost)):
        raise narrow.mismatch(biased)

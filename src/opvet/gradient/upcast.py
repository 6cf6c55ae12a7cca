"""The same operator in a wider dtype, where differences see what the narrow one's cannot."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import numpy as np

from opvet.call.accelerator import sums_in_any_order, tf32_outputs
from opvet.compare.perturb import Sensitivity
from opvet.compare.precision import Array, DType, coarsest, is_inexact, precision, sample, typical
from opvet.compare.scan import Bound, scan
from opvet.compare.tolerance import TF32, unordered_sum, within_chain
from opvet.compare.values import Pair, describe
from opvet.findings import Finding
from opvet.frameworks.layout import scattered
from opvet.gradient.explain import STRIDES_IGNORED
from opvet.gradient.factors import RandomFactors
from opvet.gradient.point import Point, Variable, from_reals
from opvet.gradient.singular import require_singular

# Worst-case roundings of a backward pass. Wide types get more: long sums are kept in them.
_HALF_ROUNDINGS, _SINGLE_ROUNDINGS = 16, 512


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
    point, working = narrow.point, narrow.working
    cotangent = point.plain_cotangent(rng, _close(point, wide.point))
    actual, expected = narrow.gradient(cotangent, scattered), wide.gradient(cotangent)
    if not np.isfinite(actual.sum() + expected.sum()):
        require_singular(narrow, np.isfinite(expected) & ~np.isfinite(actual), rng)
        singular = ~np.isfinite(actual + expected)
        actual[singular] = expected[singular] = 0
    # A slope far below one may be lost altogether, as in a saturated softmax.
    lost = working.eps**0.5 if is_zero else 64 * working.accumulator.unit
    lost = max(lost, min(lost * typical(point.centre), float(np.abs(expected).max()) / 1024))
    lost *= min(1.0, point.size / actual.size)
    strict = Bound(narrow.rtol, 4 * narrow.precision.underflow + lost)
    share = working.unit * (_HALF_ROUNDINGS if working.bits <= 16 else _SINGLE_ROUNDINGS)
    if working.bits <= 16 and point.size >= 32 * actual.size:
        share /= 4  # Each element is a long sum, in which the roundings of the terms average out.
    chain = Bound(share, share * _gradient_scale(narrow, expected))
    if (wrong := within_chain(actual, expected, strict, chain)) is None:
        return

    def wide_gradient(inputs: list[Array]) -> list[Array]:
        return [wide.point.moved_to(inputs[1:]).gradient(wide.index, inputs[0])]

    # Cancellation inside the backward shows as its own noise. That excuses a few elements and
    # never the bulk, or a sum in too narrow a type would excuse itself.
    noise = np.zeros_like(actual)
    for nearby in narrow.neighbours(rng):
        np.fmax(noise, np.abs(nearby.gradient(cotangent) - actual), out=noise)
    own = Bound(0, np.minimum(4 * noise, np.abs(expected).max()))
    sensitivity = Sensitivity(wide_gradient, [cotangent, *wide.point.call.inputs], seed=0)
    for moves in sensitivity.estimates(0, share):
        if (wrong := within_chain(actual, expected, strict, chain + Bound(0, moves), own)) is None:
            return
    if allowance := _on_accelerator(narrow, cotangent, expected):
        chain += allowance
        if (wrong := within_chain(actual, expected, strict, chain)) is None:
            return
    point.require_repeatable()
    finding = _finding(narrow, wide, actual, expected, wrong.bound)
    if within_chain(narrow.gradient(cotangent), expected, wrong.bound, chain) is None:
        finding = replace(finding, message=f"{finding.message}\n  pattern: {STRIDES_IGNORED}")
    raise narrow.mismatch(finding)


def _on_accelerator(variable: Variable, cotangent: Array, gradient: Array) -> Bound | None:
    """A backward may use TF32 if its forward does, and may always use atomics."""
    point = variable.point
    if variable.working.bits == 32 and tf32_outputs(point.call):
        return Bound(1, _gradient_scale(variable, gradient)) * (_HALF_ROUNDINGS * TF32)
    if sums_in_any_order(point.call, lambda: variable.gradient(cotangent)):
        return unordered_sum(variable.precision, gradient, point.size)
    return None


def _gradient_scale(variable: Variable, gradient: Array) -> float:
    """The size of the terms that a backward subtracts, as in 1 - tanh(x)^2 where that is tiny."""
    point = variable.point
    saturated = typical(point.centre, 0.75) / variable.scale if point.size == gradient.size else 0
    return max(typical(gradient, 0.75), min(saturated, 1.0))


def _finding(
    narrow: Variable, wide: Variable, actual: Array, expected: Array, bound: Bound
) -> Finding:
    call, like = narrow.point.call, wide.array
    absolute = (bound.absolute + np.zeros_like(actual))[:: actual.size // like.size]
    bound = Bound(bound.relative, absolute.reshape(like.shape))
    label = call.label(narrow.index)
    pair = Pair(label.name, from_reals(actual, narrow.array), from_reals(expected, like))
    wrong = scan(pair.actual, pair.expected, bound)
    assert wrong is not None
    verbs = f"backward gives {{}}, and in {like.dtype} {{}}"
    text = describe(f"Gradient of {call.name} is wrong for {label.title}", pair, wrong, verbs)
    text += f"\n  finite differences confirm the {like.dtype} gradient"
    return pair.finding("gradient", text, wrong)

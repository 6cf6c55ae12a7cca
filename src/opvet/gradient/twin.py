"""The same operator in a wider dtype, where differences see what the narrow one's cannot."""

from contextlib import ExitStack
from functools import cache

import numpy as np

from opvet.compare.bounds import Setting, within_chain
from opvet.compare.precision import Array, DType, is_inexact, precision, typical
from opvet.compare.scan import Bound, scan
from opvet.compare.spread import Spread
from opvet.compare.values import Pair, describe
from opvet.findings import Finding, Mismatch
from opvet.gradient.differences import central
from opvet.gradient.directions import Reach, direction, usual_step
from opvet.gradient.draws import Draws
from opvet.gradient.point import Point, Variable, as_reals, from_reals

# Worst-case roundings of a backward pass. Wide types get more: long sums are kept in them.
_HALF_ROUNDINGS, _SINGLE_ROUNDINGS = 16, 512


class Twins:
    """Builds twins on demand. A twin may need settings, which then hold until `stack` closes."""

    def __init__(self, stack: ExitStack, draws: Draws) -> None:
        self._stack, self._draws = stack, draws
        self._widened = cache(self._widen)

    def of(self, variable: Variable) -> Variable | None:
        """The variable in the next wider dtype, if the operator really computes in that."""
        if variable.working.bits == 64:
            return None
        point = self._widened(variable.point, 32 if variable.working.bits < 32 else 64)
        if point is None:
            return None
        wide = Variable(point, variable.index, variable.rtol)
        finer = wide.working.bits > variable.working.bits
        return wide if finer and self._sees_finer_steps(variable, wide) else None

    def _widen(self, point: Point, bits: int) -> Point | None:
        inputs = [array.astype(_at_least(array.dtype, bits)) for array in point.call.inputs]
        try:
            with ExitStack() as settings:
                if bits == 64:
                    settings.enter_context(point.call.framework.double_precision())
                wide = point.moved_to(inputs)
                wide.gradient(wide.wrt[0], np.zeros(wide.size))
                if not _agree(point, wide):
                    return None
                self._stack.push(settings.pop_all())
        except Exception:  # A kernel for one dtype only; it is then checked in that alone.
            return None
        return wide

    def _sees_finer_steps(self, narrow: Variable, wide: Variable) -> bool:
        """False if the operator casts down inside, which makes the twin a staircase."""
        along = direction(wide, Reach.RELATIVE, self._draws)
        coarse, fine = (
            np.count_nonzero(central(wide, wide.representable(along * size)))
            for size in (usual_step(narrow.working), narrow.working.eps / 16)
        )
        return bool(2 * fine >= coarse)


def _at_least(dtype: DType, bits: int) -> DType:
    if not is_inexact(dtype) or precision(dtype).bits >= bits:
        return dtype
    return np.dtype(f"complex{2 * bits}" if dtype.kind == "c" else f"float{bits}")


def _agree(narrow: Point, wide: Point) -> bool:
    """Whether both dtypes compute one function, up to the narrow one's noise."""
    if [out.array.shape for out in narrow.outputs] != [out.array.shape for out in wide.outputs]:
        return False
    close = np.abs(narrow.centre - wide.centre) <= 64 * (narrow.rounding + narrow.typical_rounding)
    return bool(np.count_nonzero(close) >= 0.9 * np.isfinite(narrow.centre).sum())


def require_same_gradient(narrow: Variable, wide: Variable, draws: Draws) -> None:
    """Compare the narrow gradient, element by element, with the wide one that was just verified."""
    __tracebackhide__ = True
    point, working = narrow.point, narrow.working
    cotangent = point.representable(draws.factors(point.size) * np.isfinite(point.centre))
    actual, expected = narrow.gradient(cotangent), wide.gradient(cotangent)
    # Singular elements were examined by the probes, and the two dtypes may overflow differently.
    passed_over = ~(np.isfinite(actual) & np.isfinite(expected))
    actual[passed_over] = expected[passed_over] = 0
    nudge = working.unit * (_HALF_ROUNDINGS if working.bits <= 16 else _SINGLE_ROUNDINGS)
    strict = Bound(narrow.rtol, 4 * narrow.precision.underflow)
    chain = Bound(nudge, nudge * _gradient_scale(narrow, expected))
    wrong = within_chain(actual, expected, strict, chain)
    if wrong is None:
        return

    def wide_gradient(inputs: list[Array]) -> list[Array]:
        return [wide.point.moved_to(inputs[1:]).gradient(wide.index, inputs[0])]

    spread = Spread(wide_gradient, [cotangent, *wide.point.call.inputs], seed=0)
    for moves in spread.growing(0, nudge):
        wrong = within_chain(actual, expected, strict, chain + Bound(0, moves))
        if wrong is None:
            return
    point.require_repeatable()
    raise Mismatch(_finding(narrow, wide, actual, expected, wrong.bound))


def _gradient_scale(variable: Variable, gradient: Array) -> float:
    """The size of the terms that a backward subtracts, as in 1 - tanh(x)^2 where that is tiny."""
    point = variable.point
    saturated = typical(point.centre, 0.75) / variable.scale if point.size == gradient.size else 0
    return max(typical(gradient, 0.75), min(saturated, 1.0))


def _finding(
    narrow: Variable, wide: Variable, actual: Array, expected: Array, bound: Bound
) -> Finding:
    call, like = narrow.point.call, wide.array
    absolute = np.broadcast_to(bound.absolute, actual.shape)[:: actual.size // like.size]
    bound = Bound(bound.relative, absolute.reshape(like.shape))
    label = call.label(narrow.index)
    pair = Pair(label.name, from_reals(actual, narrow.array), from_reals(expected, like))
    wrong = scan(pair.actual, pair.expected, bound)
    assert wrong is not None
    verbs = f"backward gives {{}}, and in {like.dtype} {{}}"
    text = describe(f"Gradient of {call.name} is wrong for {label.title}", pair, wrong, verbs)
    return Finding("gradient", f"{text}\n  finite differences confirm the {like.dtype} gradient")

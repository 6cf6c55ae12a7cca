"""Run an operator in a wider dtype, where finite differences are sharper.

The gradient is first checked in the wider dtype. The narrow gradient is then compared with it.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property

import numpy as np

from opvet.call.backward import Gradients, or_zeros
from opvet.compare.perturb import perturbed
from opvet.compare.precision import Array, DType, coarsest, is_inexact, precision, sample, typical
from opvet.compare.scan import Wrong, identical, scan
from opvet.frameworks.layout import scattered
from opvet.gradient.agreement import Comparison
from opvet.gradient.contract import STRIDES_IGNORED
from opvet.gradient.factors import RandomFactors
from opvet.gradient.point import Point, Variable, as_reals
from opvet.gradient.singular import require_singular

# Both dtypes compute one function if this share of their outputs are close.
_MOST = 0.9
# Two outputs are close within this many roundings, or within this share of how the outputs vary.
_ROUNDINGS, _SHARE_OF_VARIATION = 16, 1 / 8
# A slope may be lost altogether, as in a saturated softmax, if it is below this many roundings of
# the accumulator. For large outputs the limit grows, up to this share of the largest slope.
_LOST_ROUNDINGS, _LOST_SHARE = 64, 1 / 1024
# A value that moves by the first multiple of `eps` rounds back to itself. The second is float32's
# usual step, and a change that shows there would show at the first in float64.
_BELOW_ROUNDING, _ABOVE_ROUNDING = 2.0**-3, 2.0**15


class Upcast:
    """An operator at one point in two dtypes, and a backward pass of each for one cotangent."""

    def __init__(self, narrow: Point, wide: Point, close: Array, rng: RandomFactors) -> None:
        self.narrow, self.wide = narrow, wide
        self.further = Upcasts(wide, rng)
        """The wide point's own upcasts."""
        self._rng = rng
        self._cotangents = {output.name: rng.like(output.array) for output in narrow.outputs}
        for output in () if close.all() else narrow.outputs:
            as_reals(self._cotangents[output.name])[~close[output.places]] = 0
        # This pass is made at once, because it shows whether the backward accepts the dtype.
        self._wide_pass = wide.backward.gradients(self._cotangents)

    def widened(self, variable: Variable) -> Variable:
        given = variable.array if variable.given is None else variable.given
        return replace(variable, point=self.wide, given=given)

    def is_cast_back(self) -> bool:
        """Tell whether the operator drops the further digits, so that the upcast gains nothing."""
        has_slope = any(it is not None and it.any() for it in self._wide_pass.values())
        if not (has_slope and identical(self.narrow.centre, self.wide.centre)):
            return False
        # Outputs that stand still for a step that the narrow dtype holds are merely flat.
        moves = np.abs(self._change(_ABOVE_ROUNDING)) > self.narrow.rounding
        return bool(moves.any() and not self._change(_BELOW_ROUNDING).any())

    def _change(self, roundings: float) -> Array:
        """Return how the wide outputs change when the inputs move by some narrow roundings."""
        moved = {}
        for index in self.narrow.wrt:
            share = roundings * precision(self.narrow.call.inputs[index].dtype).eps
            moved[index] = perturbed(self.wide.call.inputs[index], np.asarray(share))
        return self.wide.change(moved)

    @cached_property
    def _narrow_pass(self) -> Gradients:
        gradients = self.narrow.backward.gradients(self._cotangents, scattered, self.narrow.wrt)
        self.narrow.note_reached(gradients)
        return gradients

    def require_same_gradient(self, variable: Variable, *, is_zero: bool) -> None:
        """Compare the narrow gradient, element by element, with the wide one."""
        __tracebackhide__ = True
        index, backward = variable.index, self.narrow.backward
        comparison = Comparison(
            backward,
            self.wide.backward,
            self._cotangents,
            [index],
            variable.working,
            variable.rtol,
            given=self._narrow_pass,
            wide_pass=self._wide_pass,
        )
        actual, expected = comparison.actual[index], comparison.expected[index]
        if not (np.isfinite(actual).all() and np.isfinite(expected).all()):
            broken = np.isfinite(as_reals(expected)) & ~np.isfinite(as_reals(actual))
            require_singular(variable, broken, self._rng)
            comparison.set_aside(index, ~(np.isfinite(actual) & np.isfinite(expected)))
        lost = _lost_slope(variable, expected, is_zero=is_zero)
        wrong = comparison.outcome(index, lost)
        if isinstance(wrong, Wrong):
            dtype = self.wide.call.inputs[index].dtype
            finding = comparison.wrong_finding(index, wrong, f"and in {dtype}")
            lines = [finding.message, f"  finite differences confirm the {dtype} gradient"]
            plain = or_zeros(backward.gradients(self._cotangents, wanted=[index])[index], actual)
            if not scan(plain, expected, wrong.bound, stop=True):
                lines.append(f"  pattern: {STRIDES_IGNORED}")
            raise variable.mismatch(replace(finding, message="\n".join(lines)))
        if not is_zero and (biased := comparison.bias_finding(index, lost)):
            raise variable.mismatch(biased)


class Upcasts:
    """Makes each upcast of a point on demand, once for all of the point's inputs."""

    def __init__(self, point: Point, rng: RandomFactors) -> None:
        self._point, self._rng = point, rng
        self._by_bits: dict[int, Upcast | None] = {}

    @contextmanager
    def of(self, variable: Variable) -> Iterator[Upcast | None]:
        """Give the upcast to the next wider dtype, or None if the operator does not accept it."""
        if variable.working.bits == 64 or variable.point.inner:
            yield None
            return
        bits = 32 if variable.working.bits < 32 else 64
        with self._point.call.framework.double_precision() if bits == 64 else nullcontext():
            if bits not in self._by_bits:
                self._by_bits[bits] = self._made(bits)
            yield self._by_bits[bits]

    def _made(self, bits: int) -> Upcast | None:
        narrow = self._point
        inputs = [array.astype(_at_least(array.dtype, bits)) for array in narrow.call.inputs]
        try:
            wide = narrow.moved_to(inputs)
        except Exception:  # The kernel exists for one dtype only.
            return None
        shapes = [[output.array.shape for output in it.outputs] for it in (narrow, wide)]
        if coarsest(wide.dtypes).bits < bits or shapes[0] != shapes[1]:
            return None
        close = _close(narrow, wide)
        if np.count_nonzero(close) < _MOST * np.count_nonzero(np.isfinite(narrow.centre)):
            return None
        wide.backward.keeps = narrow.backward.keeps
        try:
            upcast = Upcast(narrow, wide, close, self._rng)
        except Exception:  # Its backward exists for one dtype only.
            return None
        return None if bits == 64 and upcast.is_cast_back() else upcast


def _at_least(dtype: DType, bits: int) -> DType:
    if not is_inexact(dtype) or precision(dtype).bits >= bits:
        return dtype
    return np.dtype(f"complex{2 * bits}" if dtype.kind == "c" else f"float{bits}")


def _close(narrow: Point, wide: Point) -> Array:
    """Mark the outputs that are the same in both dtypes, but for the narrow one's noise."""
    roundings = _ROUNDINGS / coarsest(narrow.dtypes).eps ** 0.5  # Half the digits may be lost.
    # A large offset must not hide that they differ, as when the wider type draws other numbers.
    some = sample(narrow.centre)
    leeway = _SHARE_OF_VARIATION * (typical(some - np.median(np.nan_to_num(some))) or np.inf)
    close = np.empty(narrow.size, bool, like=narrow.centre)
    for block in narrow.blocks():
        rounding = block.rounding + block.typical_rounding
        allowed = np.minimum(roundings * rounding, _ROUNDINGS * rounding + leeway)
        gaps = np.abs(narrow.centre[block.places] - wide.centre[block.places])
        close[block.places] = gaps < allowed
    return close


def _lost_slope(variable: Variable, expected: Array, *, is_zero: bool) -> float:
    """Return the error that is fair in any element of the narrow gradient."""
    point, working = variable.point, variable.working
    lost = working.eps**0.5 if is_zero else _LOST_ROUNDINGS * working.accumulator.unit
    lost = max(lost, min(lost * typical(point.centre), _LOST_SHARE * float(np.abs(expected).max())))
    return float(lost * min(1.0, point.size / variable.values.size))

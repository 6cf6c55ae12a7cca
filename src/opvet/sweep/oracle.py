"""Decide whether one output at a derived input is wrong, and how strong the evidence is.

The output is compared with a standard, which is the reference or another run of the operator. An
element is right if it is close to the standard's, if a convention leaves it open, or if it lies
within the standard's envelope. Each test costs more than the last, and is made only if needed.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from opvet.compare.conventions import FOR_FLOATS, FOR_INTEGERS, Comparison
from opvet.compare.envelope import GROSS, POSITION_ROUNDINGS, Envelope
from opvet.compare.precision import Array, compute_precision, is_inexact, typical, widen
from opvet.compare.scan import Bound, Wrong, missing, scan
from opvet.compare.values import Pair, compare_pairs
from opvet.sweep.results import Evidence
from opvet.sweep.sample import Sample
from opvet.sweep.subject import NO_ANSWER, Arrays, Evaluate, OpUnderTest, Outputs
from opvet.sweep.values import all_perturbed, are_finite

UNSETTLED = "it is ill-conditioned, or a tie"

# A derived input may have this relative error, which is about half of the dtype's digits. A half
# type gets two steps. Subtler errors show on the example.
_CLOSE = {32: 2.0**-11, 64: 2.0**-20}
# A result near zero may be off by this many roundings of an ordinary result, as in 1 + erf(x). The
# figure for float64 allows for float32 constants.
_FLOOR_ROUNDINGS = {8: 4, 16: 4, 32: 256, 64: 2**23}
# The envelope is widened by this factor, because it is only sampled and a sweep makes hundreds of
# comparisons. Half types have fewer digits to spare.
_MARGIN = {8: 1, 16: 2, 32: 4, 64: 4}
# At ordinary values, a formula that loses more than this share is no longer merely imprecise.
SLIGHT_AT_ORDINARY = 2.0**-6
# Moving the inputs by this share takes most problems well away from a singular one. The search ends
# after `_MOVES` moves that have not helped.
_AWAY, _MOVES = 2.0**-5, 3
# `exp(x) - 1` loses all digits at more than this share of tiny inputs. A formula that loses them at
# fewer has a branch for such inputs.
_MOSTLY = 0.75


@dataclass(frozen=True)
class Standard:
    """A function whose results the operator's outputs are compared with."""

    run: Evaluate
    source: str
    """The words that introduce its values in a message."""
    wide: bool = False
    """Whether it computes in float64."""
    narrow: Evaluate | None = None
    """Runs it in the operator's dtypes.

    Only a reference has this, so no operator excuses itself.
    """


def require_zeros_to_fail(operator: str, outputs: Outputs, rtol: float) -> None:
    """Raise `Inconclusive` if the user's tolerance would also accept zeros on the example."""
    for name, output in outputs.items():
        if is_inexact(output.dtype):
            given = Bound(rtol, rtol * typical(output, 0.75))
            compare_pairs(f"Output of {operator}", [Pair(name, output, output)], given)


class ValueOracle:
    def __init__(self, subject: OpUnderTest, sample: Sample, standard: Standard, pair: Pair):
        self._subject, self._sample, self._standard, self._pair = subject, sample, standard, pair
        self._properties, self._inexact = subject.properties, is_inexact(pair.actual.dtype)
        self._got, self._wanted = widen(pair.actual), widen(pair.expected)
        if self._inexact and not is_inexact(self._wanted.dtype):
            self._wanted = self._wanted.astype(np.float64)
        dtypes = [x.dtype for x in (*sample.arrays, pair.actual) if is_inexact(x.dtype)]
        self._compute = compute_precision(dtypes or [np.dtype(float)])
        self.excuses: set[str] = set()
        """The reasons for which elements could not be judged."""

    def wrong(self) -> tuple[Pair, Wrong, Evidence] | None:
        """Return the wrong elements and the evidence against them, if there are any."""
        bound = self._close() if self._inexact else Bound()
        if not (suspects := self._missing(bound)).any():
            return self._lost_near_zero()
        inputs, pointwise = self._sample.arrays, self._properties.pointwise
        comparison = Comparison(self._pair.actual, inputs, self._envelope, pointwise, self._flags)
        for reason, applies in FOR_FLOATS if self._inexact else FOR_INTEGERS:
            if suspects.any() and (suspects & (excused := applies(comparison))).any():
                self.excuses.add(reason)
                suspects = suspects & np.logical_not(excused)
        if not suspects.any():
            return None
        close = bound
        for room, admitted in self._for_floats() if self._inexact else self._for_integers():
            bound = close + Bound(0, room)
            if not (suspects := suspects & ~admitted & self._missing(bound)).any():
                if not self._inexact or np.any(room > GROSS * self._envelope.scale):
                    self.excuses.add(UNSETTLED)
                return None
        return self._found(suspects, bound, self._evidence(suspects, bound))

    def _close(self) -> Bound:
        """Return the bound within which a result passes without any further run."""
        compute, properties = self._compute, self._properties
        scale = max(properties.output_scale, min(properties.input_scale, 1))
        if not properties.pointwise:  # Terms of the size of the other results may have cancelled.
            scale = max(scale, typical(self._wanted))
        floor = _FLOOR_ROUNDINGS[max(compute.bits, 8)] * compute.unit * scale + compute.underflow
        relative, rtol = _CLOSE.get(compute.bits, 2 * compute.eps), self._subject.rtol
        if rtol and self._sample.cause == "example":
            relative = 2 * compute.eps
        return Bound(relative + rtol, floor + rtol * properties.output_scale)

    def _for_floats(self) -> Iterator[tuple[Array, Array]]:
        """Yield ever wider allowances, each with the elements at which any result passes."""
        envelope, margin = self._envelope, _MARGIN[max(self._compute.bits, 8)]
        room, nowhere = np.zeros(self._got.shape), np.zeros(self._got.shape, bool)
        for exact in (True, False) if self._is_exact.any() else (False,):
            for spread in envelope.spreads(exact=exact):
                fair = spread if exact else np.where(self._is_exact, 0, spread)
                room = np.fmax(room, margin * fair)
                # Beside a singularity, even a result that is not finite is no fault.
                singular = room > np.abs(self._wanted) + self._properties.output_scale
                yield room, singular & ~np.isfinite(self._got)
        yield (room := room + envelope.mask_error() + envelope.position_error()), nowhere
        if narrow := self._standard.narrow:
            error = envelope.formula_error(partial(self._output, narrow), self._sample.arrays)
            yield room + error, nowhere

    def _for_integers(self) -> Iterator[tuple[Array, Array]]:
        """Yield no allowance, but ever more elements that a tie or a threshold could explain."""
        decides_as, actual = self._envelope.decides_as, self._pair.actual
        if any(is_inexact(array.dtype) for array in self._sample.arrays):
            if self._is_exact.any():
                yield np.zeros(()), decides_as(actual, exact=True)
            yield np.zeros(()), decides_as(actual, exact=False) & ~self._is_exact
        elif self._standard.narrow and not self._properties.pointwise:
            yield np.zeros(()), decides_as(actual, exact=False) & self._envelope.is_index(actual)

    def _evidence(self, suspects: Array, bound: Bound) -> Evidence:
        """Tell a wrong formula from a right one that rounding spoils, by running other dtypes."""
        got, wanted, sample = self._got, self._wanted, self._sample
        floats = any(is_inexact(array.dtype) for array in sample.arrays)
        combines_edges = not (sample.ordinary or self._properties.pointwise)

        def throughout(holds: Array) -> bool:
            return bool(holds[suspects].all())

        if not self._inexact and not (floats and combines_edges):
            return Evidence.DIFFERS
        if throughout(np.isinf(wanted)) and are_finite(sample.arrays):
            return Evidence.DOUBTFUL  # An epsilon may keep the operator from a pole.
        if self._is_degenerate and throughout(np.isfinite(got)):
            return Evidence.DOUBTFUL
        # A coordinate's rounding error grows with the length of its axis.
        drift = POSITION_ROUNDINGS * self._compute.accumulator.unit * max(got.shape, default=0)
        share = min(SLIGHT_AT_ORDINARY + drift, GROSS) if sample.ordinary else GROSS
        # An index that rounding has changed is one of two nearly equal choices.
        is_slight = not self._inexact or throughout(self._near(got, wanted, share))
        rounding = (
            Evidence.SLIGHT
            if is_slight or self._is_ill_conditioned(suspects)
            else Evidence.PRECISION
        )
        # An operator that casts down inside also cancels in its float64 run, which then proves
        # nothing.
        may_cancel = combines_edges and sample.cause not in ("small", "tiny")
        may_cancel &= self._inexact or sample.cause in ("large", "offset")
        if not self._standard.narrow or (is_slight and may_cancel):
            return rounding
        upcast = self._output(self._subject.upcast) if self._properties.upcasts else None
        is_rounding = upcast is not None and throughout(~self._missing(bound, upcast))
        if (narrow := self._narrow) is None:
            return rounding if is_rounding else Evidence.DIFFERS
        is_steady = self._near(narrow, wanted, GROSS)
        # NumPy computes half types in float32, so their references are spared much rounding.
        is_fair = self._compute.bits > 16 or not throughout(np.isfinite(got))
        if is_fair and not is_slight and throughout(is_steady):
            return Evidence.DIFFERS  # The reference shows that it can be avoided.
        if is_rounding or throughout(self._near(got, narrow, bound.relative)):
            return rounding
        has_lost = ~is_steady & np.isfinite(got) & (np.abs(wanted) < self._compute.largest)
        is_doubtful = not sample.ordinary and throughout(has_lost)
        return Evidence.DOUBTFUL if is_doubtful else Evidence.DIFFERS

    def _lost_near_zero(self) -> tuple[Pair, Wrong, Evidence] | None:
        """Require a function that vanishes with its input to keep some digits near zero."""
        (x, *others), wanted = self._sample.arrays, self._wanted
        is_simple = self._properties.pointwise and not others and x.shape == wanted.shape
        if not (self._sample.cause == "tiny" and is_simple and self._standard.wide):
            return None
        if not self._inexact or self._subject.rtol:
            return None
        bound = Bound(GROSS, np.asarray(np.abs(widen(x)) * GROSS + self._compute.underflow))
        suspects = self._missing(bound) & np.isfinite(wanted) & (np.abs(widen(x)) < 1)
        if np.count_nonzero(suspects) <= _MOSTLY * np.isfinite(wanted).sum():
            return None
        moved = self._envelope.standard([widen(x) * (1 + _CLOSE[64])])
        if moved is None or (moved == wanted).any():  # The standard has lost them too.
            return None
        return self._found(suspects, bound, Evidence.SLIGHT)

    def _found(
        self, suspects: Array, bound: Bound, evidence: Evidence
    ) -> tuple[Pair, Wrong, Evidence] | None:
        """Describe the wrong elements. The others are given the operator's value to hide them."""
        right = self._wanted if self._inexact else self._wanted.astype(self._got.dtype)
        pair = replace(self._pair, expected=np.where(suspects, right, self._got))
        wrong = scan(pair.actual, pair.expected, bound)
        return (pair, wrong, evidence) if wrong else None

    def _missing(self, bound: Bound, actual: Array | None = None) -> Array:
        return missing(self._pair.actual if actual is None else actual, self._wanted, bound)

    def _near(self, one: Array, other: Array, share: float) -> Array:
        alike = (one == other) | np.isnan(one) & np.isnan(other)
        # Results that are all zero have no size of their own.
        scale = self._envelope.scale if self._wanted.any() else self._properties.output_scale
        scale = np.where(np.isfinite(self._wanted), scale, 0)
        return np.asarray(alike | (np.abs(one - other) <= share * scale))

    @property
    def _is_degenerate(self) -> bool:
        """Whether an epsilon or a rounding decides the result, and may differ in float64."""
        is_own_upcast = self._standard.wide and not self._standard.narrow
        is_single = any(
            x.size == 1 < usual.size
            for x, usual in zip(self._sample.arrays, self._subject.call.inputs, strict=True)
        )
        is_special = is_single or self._sample.cause in ("zeros", "ties", "round")
        return is_own_upcast and self._compute.bits > 16 and is_special

    def _is_ill_conditioned(self, suspects: Array) -> bool:
        """Whether the error goes away at nearby inputs.

        Among many random problems, a few are too ill-conditioned for any algorithm. Those are
        isolated, whereas a fault of a length, a zero or a sign is still there nearby.
        """
        is_kept = self._sample.ordinary or self._sample.cause in ("zeros", "negatives")
        if self._properties.pointwise or not is_kept or not self._standard.wide:
            return False
        random, runs = np.random.default_rng(0), (self._subject.run, self._standard.run)
        fruitless = 0
        while suspects.any() and fruitless < _MOVES:
            nearby = all_perturbed(self._sample.arrays, _AWAY, random)
            got, wanted = (self._output(run, nearby) for run in runs)
            if got is None or wanted is None:
                return False
            cleared = suspects & self._near(got, wanted, SLIGHT_AT_ORDINARY)
            fruitless += bool(2 * cleared.sum() < suspects.sum())
            suspects = suspects & ~cleared
        return not suspects.any()

    @cached_property
    def _is_exact(self) -> Array:
        """Mark the elements on which a pointwise reference agrees in both dtypes.

        Even on a jump, such an element has one right answer.
        """
        if not self._properties.pointwise or self._narrow is None:
            return np.zeros(self._got.shape, bool)
        return ~self._missing(self._close() if self._inexact else Bound(), self._narrow)

    @cached_property
    def _envelope(self) -> Envelope:
        standard, arrays = self._standard, self._sample.arrays
        inputs = [widen(array) for array in arrays] if standard.wide else arrays
        return Envelope(partial(self._output, standard.run), inputs, self._wanted, self._compute)

    @cached_property
    def _narrow(self) -> Array | None:
        return self._output(self._standard.narrow) if self._standard.narrow else None

    def _flags(self) -> set[str]:
        return self._subject.flags(self._sample.arrays)[1] if self._standard.narrow else set()

    def _output(self, run: Evaluate, arrays: Arrays | None = None) -> Array | None:
        """Return this output of `run`, or None if the inputs are outside its domain."""
        try:
            result = run([np.array(array) for array in arrays or self._sample.arrays])
        except NO_ANSWER:
            return None
        output = result.get(self._pair.name)
        return widen(output) if output is not None and output.shape == self._got.shape else None

"""The oracles for an operator's derivatives at one input."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from opvet.call.writes import Writable
from opvet.compare.conventions import UNDEFINED, reach
from opvet.compare.patterns import numbers_text
from opvet.compare.precision import Array, coarsest, typical, widen
from opvet.findings import Finding, Inconclusive, Mismatch
from opvet.gradient import check_call
from opvet.gradient.explain import headline
from opvet.gradient.factors import RandomFactors
from opvet.gradient.higher import backward_point
from opvet.gradient.point import Point, Variable, as_reals
from opvet.repro.case import Claim, Form
from opvet.repro.script import STALE, cotangents_for, varied_cotangent
from opvet.sweep.generate import Sample
from opvet.sweep.kinks import KinkRule, Violation
from opvet.sweep.outputs import has_lanes, poison
from opvet.sweep.results import Defect, Evidence
from opvet.sweep.slopes import STEPS, OneSidedSlopes
from opvet.sweep.subject import NO_ANSWER, Arrays, Discarded, Evaluate, OpUnderTest, backward_errors
from opvet.sweep.values import is_narrow

# A right backward loses digits over a long axis, and at values that nobody chose.
_DERIVED_RTOL = 0.004


def _forms(point: Point) -> list[Form]:
    return [Form.of(output.name, output.array) for output in point.outputs]


class _Scripted(RandomFactors):
    """Draws the cotangent that a script can write down."""

    def __init__(self, point: Point, varied: bool) -> None:
        super().__init__(0)
        self._cotangents = cotangents_for(_forms(point), varied=varied)

    def factors(self, count: int) -> Array:
        return np.concatenate([as_reals(each).astype(np.float64) for each in self._cotangents])


def gradient_scale(subject: OpUnderTest) -> float:
    """How large the gradient is at the example. An error of the backward comes through."""
    point = Point(subject.call, subject.wrt)
    cotangent = point.representable(varied_cotangent(point.size) * np.isfinite(point.centre))
    sizes = [typical(point.gradient(index, cotangent), 0.9) for index in subject.wrt]
    return max(sizes) or 1.0


class GradientChecks:
    """`defect` raises `Discarded` or `OperatorRaised` where the input says nothing."""

    def __init__(self, subject: OpUnderTest, sample: Sample, order: int, seed: int) -> None:
        self._subject, self._sample, self._order, self._seed = subject, sample, order, seed
        self._properties, self._varied = subject.properties, not subject.properties.pointwise
        self.judged = False
        """Whether a wrong gradient would have failed."""
        self.sloped: set[int] = set()
        """The inputs for which a gradient of zero would have failed too."""
        self.doubts: list[Finding] = []
        """Why `check_grad` would be inconclusive here."""

    def defect(self) -> Defect | None:
        subject, call = self._subject, self._subject.call
        if not self._is_within_reach():
            raise Discarded("terms of its gradient overflow the dtype")
        try:
            # An error in Paddle's backward can leave gradients switched off.
            with (
                backward_errors(call),
                call.framework.isolated(call.templates),
                call.framework.recording(),
            ):
                defect = self._first_defect()
        except Mismatch as mismatch:
            defect = Defect(mismatch.findings[0])
        except Inconclusive as doubt:
            raise Discarded("inconclusive") from doubt
        # A guarded kernel may fault in its forward pass too.
        with suppress(Inconclusive, *NO_ANSWER), backward_errors(call):
            if defect:
                point = Point(subject.at(self._sample.arrays), subject.wrt)
                defect = replace(defect, outputs=_forms(point))
        return defect

    def _first_defect(self) -> Defect | None:
        sample = self._sample
        if sample.cause == "empty" or not any(sample.arrays[at].size for at in self._subject.wrt):
            return self._without_outputs()
        if self._subject.against:
            return self._in_full()
        if sample.thorough and (defect := self._in_full()):
            return defect
        return None if self.judged and sample.ordinary else self._by_slopes()

    def _is_within_reach(self) -> bool:
        """A backward squares and cubes what its forward does not, and nobody guards against it."""
        subject, arrays = self._subject, self._sample.arrays
        if self._sample.ordinary or reach(arrays, 4 * self._order):
            return True
        simple = self._properties.pointwise and len(arrays) == 1 and self._order == 1
        return bool(simple and subject.reference and "overflow" not in subject.flags(arrays)[1])

    def _in_full(self) -> Defect | None:
        """Check every element, as `check_grad` does."""
        call = self._subject.at(self._sample.arrays)
        subject = self._subject
        check = partial(check_call, call, subject.wrt, order=self._order, seed=self._seed)
        check = partial(check, reference=subject.against)
        if self._sample.cause == "example":
            check = partial(check, writable=Writable(list(subject.writable), subject.destroys))
        try:
            try:
                check(rtol=0.0)
            except Mismatch:
                if self._sample.cause == "example":
                    raise
                check(rtol=_DERIVED_RTOL)
        except Inconclusive as doubt:
            self.doubts = doubt.findings
            return None
        except Mismatch as mismatch:
            plain = None
            with suppress(Discarded, Inconclusive):
                plain = self._by_slopes(sharply=True)
            return Defect(mismatch.findings[0], plain.claim if plain else None, self._varied)
        self.judged = True
        return None

    def _without_outputs(self) -> Defect | None:
        """An input that no output depends on has a gradient of zeros, not of stale memory."""
        call = self._subject.at(self._sample.arrays)
        point = Point(call, self._subject.wrt)
        for index in self._subject.wrt if self._order == 1 else ():
            poison(call, [call.inputs[index]], STALE[0])
            gradient = point.gradient(index, _Scripted(point, self._varied).factors(point.size))
            if not point.size and gradient.any():
                place = int(np.argmax(gradient != 0))
                return self._defect(point, Violation(index, place, gradient[place], 0.0, 0.0))
        return self._by_slopes() if point.size and self._order == 1 else None

    def _by_slopes(self, *, sharply: bool = False) -> Defect | None:
        point, cotangent, gradients = self._backward(self._sample.arrays)
        function, wide = self._measure(point)
        inputs = [widen(each) if wide else each for each in point.call.inputs]
        dtypes = [*point.dtypes, *(inputs[at].dtype for at in gradients)]
        measuring = coarsest([np.dtype(float)] if wide else dtypes)
        violation = None
        if measuring.bits in STEPS:
            slopes = OneSidedSlopes(point, cotangent, function, inputs, measuring, self._properties)
            rule = KinkRule(slopes, gradients, sharply=sharply)
            violation = rule.violation()
            self.judged |= rule.judged
            self.sloped |= rule.sloped
        return self._defect(point, violation) if violation else self._across_lanes(point, gradients)

    def _backward(self, arrays: Arrays) -> tuple[Point, Array, dict[int, Array]]:
        point = Point(self._subject.at(arrays), self._subject.wrt)
        if self._order == 2:
            if not np.isfinite(point.centre).all():
                raise Discarded(UNDEFINED)
            point = backward_point(point, _Scripted(point, self._varied))
        cotangent = point.representable(_Scripted(point, self._varied).factors(point.size))
        return point, cotangent, {at: point.gradient(at, cotangent) for at in self._subject.wrt}

    def _measure(self, point: Point) -> tuple[Evaluate, bool]:
        """The sharpest function whose slopes the gradient ought to be, and whether it is wide."""
        subject = self._subject.eager or self._subject
        if self._order == 2:
            subject = replace(subject, call=point.call, reference=None)
        if subject.reference:
            return subject.expect, True
        if self._properties.upcasts:
            return subject.upcast, True
        return subject.run, not is_narrow(point.call.inputs)

    def _across_lanes(self, point: Point, gradients: dict[int, Array]) -> Defect | None:
        """Where no slope decides, a vector body and its tail must still give one answer."""
        subject, sample = self._subject, self._sample
        if self._order > 1 or sample.cause not in ("nan", "inf") or not has_lanes(subject, sample):
            return None
        others = self._backward([np.flip(array).copy() for array in sample.arrays])[2]
        for index, gradient in gradients.items():
            other = others[index][::-1]
            floor = 0.01 * self._properties.gradient_scale
            finite = np.isfinite(gradient) | np.isfinite(other)
            apart = np.flatnonzero(finite & ~np.isclose(gradient, other, 0.1, floor))
            if apart.size:
                place, variable = int(apart[-1]), Variable(point, index)
                here, there = numbers_text(gradient[place], other[place])
                message = (
                    f"{headline(variable)}\n  at {variable.element_text(place)}: backward gives "
                    f"{here}, but {there} for the same value at another place\n"
                    "  pattern: a loop's vector body and its tail disagree"
                )
                numbers = gradient[place], other[place], floor
                defect = self._claimed(message, variable, place, *numbers)
                return replace(defect, evidence=Evidence.CONTRADICTION)
        return None

    def _defect(self, point: Point, violation: Violation) -> Defect:
        index, place, gradient, left, right, slack, _, jointly = violation
        variable, middle = Variable(point, index), (left + right) / 2
        got, low, high = numbers_text(gradient, float(f"{left:.5g}"), float(f"{right:.5g}"))
        where, slopes = (
            variable.element_text(place),
            f"the slopes on either side are {low} and {high}",
        )
        if jointly:
            where, slopes = f"{where} and its equals", f"moved together they have the slope {high}"
        elif abs(left - right) <= slack / 2:
            slopes = f"the slope is {middle + 0.0:.5g}"
        lines = [headline(variable), f"  at {where}: backward gives {got}, but {slopes}"]
        if self._varied and point.size > 1:
            shown = ", ".join(f"{each:g}" for each in varied_cotangent(min(point.size, 4)))
            lines.append(f"  for the cotangent [{shown}{', ...' if point.size > 4 else ''}]")
        bound = abs(middle) * 0.999 if jointly else abs(left - right) / 2 + slack
        return self._claimed("\n".join(lines), variable, place, gradient, middle, bound)

    def _claimed(self, message: str, variable: Variable, place: int, *numbers: float) -> Defect:
        """`numbers` are the backward's value, the right one, and the bound between them."""
        got, expected, bound = map(float, numbers)
        worst = variable.element(place, got, expected, bound)
        quantity = "gradient" if self._order == 1 else "second"
        claim = Claim(quantity, variable.index, [place], repr(got), repr(expected), bound)
        return Defect(Finding("gradient", message, None, variable.name, worst), claim, self._varied)

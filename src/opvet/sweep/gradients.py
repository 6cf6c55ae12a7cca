"""The oracles for an operator's derivatives at one input."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from msgspec import structs

from opvet.compare.patterns import numbers_text
from opvet.compare.precision import Array, coarsest, typical, widen
from opvet.findings import Finding, Inconclusive, Mismatch
from opvet.gradient import check_call
from opvet.gradient.explain import headline
from opvet.gradient.factors import RandomFactors
from opvet.gradient.higher import backward_point
from opvet.gradient.point import Point, Variable, as_reals, from_reals
from opvet.sweep.fault import Claim, Fault, Form
from opvet.sweep.generate import Sample
from opvet.sweep.infer import Traits
from opvet.sweep.judge import UNDEFINED, reach
from opvet.sweep.kinks import Breach, KinkRule
from opvet.sweep.outputs import STALE, has_lanes, soil
from opvet.sweep.slopes import STEPS, Slopes
from opvet.sweep.subject import Arrays, Aside, Evaluate, OpUnderTest, is_narrow, loudly

# A right backward loses digits over a long axis, and at values that nobody chose.
_DERIVED_RTOL = 0.004


def varied_cotangent(count: int) -> Array:
    """Positive, unlike its neighbours, and exact in every dtype."""
    return 1 - np.arange(count) * 3 % 7 / 8


def cotangents_for(forms: Sequence[Form], *, varied: bool) -> list[Array]:
    likes = [np.empty(form.shape, form.numpy) for form in forms]
    make = varied_cotangent if varied else np.ones
    return [from_reals(make(as_reals(like).size), like) for like in likes]


def _forms(point: Point) -> list[Form]:
    return [Form.of(output.name, output.array) for output in point.outputs]


class _Plain(RandomFactors):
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


class GradientInspection:
    """Raises `Aside` or `Refused` where the input says nothing."""

    def __init__(
        self, subject: OpUnderTest, traits: Traits, trial: Sample, order: int, seed: int
    ) -> None:
        self._subject, self._traits, self._trial = subject, traits, trial
        self._order, self._seed = order, seed
        self._varied = not traits.pointwise
        self.judged = False
        """Whether a wrong gradient would have failed."""

    def fault(self) -> Fault | None:
        if (fault := self._fault_found()) is None:
            return None
        with suppress(Exception):  # A guarded kernel may fault in its forward pass too.
            point = Point(self._subject.at(self._trial.arrays), self._subject.wrt)
            fault = structs.replace(fault, outputs=_forms(point))
        return fault

    def _fault_found(self) -> Fault | None:
        trial = self._trial
        if not self._is_within_reach():
            raise Aside("terms of its gradient overflow the dtype")
        try:
            # An error in Paddle's backward can leave gradients switched off.
            with loudly(), self._subject.call.framework.isolated(self._subject.call.templates):
                if trial.cause == "empty":
                    return self._without_outputs()
                if trial.thorough and (found := self._in_full()):
                    return found
                if self.judged and trial.ordinary:
                    return None
                return self._by_slopes()
        except Mismatch as mismatch:
            return Fault(mismatch.findings[0])

    def _is_within_reach(self) -> bool:
        """A backward squares and cubes what its forward does not, and nobody guards against it."""
        subject, arrays = self._subject, self._trial.arrays
        if self._trial.ordinary or reach(arrays, 4 * self._order):
            return True
        simple = self._traits.pointwise and len(arrays) == 1 and self._order == 1
        return bool(simple and subject.reference and "overflow" not in subject.flags(arrays)[1])

    def _in_full(self) -> Fault | None:
        """Every element, as by `check_grad`."""
        subject, trial = self._subject, self._trial
        call = subject.at(trial.arrays)
        rtol = 0.0 if trial.cause == "example" else _DERIVED_RTOL
        try:
            try:
                check_call(call, subject.wrt, order=self._order, seed=self._seed)
            except Mismatch:
                if not rtol:
                    raise
                check_call(call, subject.wrt, order=self._order, rtol=rtol, seed=self._seed)
        except Inconclusive:
            return None
        except Mismatch as mismatch:
            plain = None
            with suppress(Aside):
                plain = self._by_slopes(sharply=True)
            return Fault(mismatch.findings[0], plain.claim if plain else None, self._varied)
        self.judged = True
        return None

    def _without_outputs(self) -> Fault | None:
        """An input that no output depends on has a gradient of zeros, not of stale memory."""
        call = self._subject.at(self._trial.arrays)
        point = Point(call, self._subject.wrt)
        for index in self._subject.wrt if self._order == 1 else ():
            soil(call, [call.inputs[index]], STALE[0])
            gradient = point.gradient(index, _Plain(point, self._varied).factors(point.size))
            if not point.size and gradient.any():
                place = int(np.argmax(gradient != 0))
                return self._fault(point, Breach(index, place, gradient[place], 0.0, 0.0))
        return self._by_slopes() if point.size and self._order == 1 else None

    def _by_slopes(self, *, sharply: bool = False) -> Fault | None:
        point, cotangent, gradients = self._pulled(self._trial.arrays)
        function, wide = self._measure(point)
        inputs = [widen(each) if wide else each for each in point.call.inputs]
        measuring = coarsest(
            [np.dtype(float)] if wide else [*point.dtypes, *(inputs[at].dtype for at in gradients)]
        )
        breach = None
        if measuring.bits in STEPS:
            traits = self._traits
            setting = measuring, traits.spanning, traits.input_scale
            slopes = Slopes(point, cotangent, function, inputs, *setting)
            rule = KinkRule(point, gradients, slopes, traits, sharply=sharply)
            breach = rule.breach()
            self.judged |= rule.judged > 0
        return self._fault(point, breach) if breach else self._across_lanes(point, gradients)

    def _pulled(self, arrays: Arrays) -> tuple[Point, Array, dict[int, Array]]:
        point = Point(self._subject.at(arrays), self._subject.wrt)
        if self._order == 2:
            if not np.isfinite(point.centre).all():
                raise Aside(UNDEFINED)
            point = backward_point(point, _Plain(point, self._varied))
        cotangent = point.representable(_Plain(point, self._varied).factors(point.size))
        return point, cotangent, {at: point.gradient(at, cotangent) for at in self._subject.wrt}

    def _measure(self, point: Point) -> tuple[Evaluate, bool]:
        """The sharpest function whose slopes the gradient ought to be, and whether it is wide."""
        subject = self._subject.eager or self._subject
        if self._order == 2:
            subject = replace(subject, call=point.call, reference=None)
        if subject.reference:
            return subject.expect, True
        return (
            (subject.twin, True)
            if self._traits.twin
            else (subject.run, not is_narrow(point.call.inputs))
        )

    def _across_lanes(self, point: Point, gradients: dict[int, Array]) -> Fault | None:
        """Where no slope decides, a vector body and its tail must still give one answer."""
        trial = self._trial
        if (
            self._order > 1
            or not has_lanes(self._traits, trial)
            or trial.cause not in ("nan", "inf")
        ):
            return None
        others = self._pulled([np.flip(array).copy() for array in trial.arrays])[2]
        for index, gradient in gradients.items():
            other = others[index][::-1]
            floor = 0.01 * self._traits.gradient_scale
            numbers = np.isfinite(gradient) | np.isfinite(other)
            apart = np.flatnonzero(numbers & ~np.isclose(gradient, other, 0.1, floor))
            if apart.size:
                place, variable = int(apart[-1]), Variable(point, index)
                here, there = numbers_text(gradient[place], other[place])
                message = (
                    f"{headline(variable)}\n  at {variable.element_text(place)}: backward gives "
                    f"{here}, but {there} for the same value at another place\n"
                    "  pattern: a loop's vector body and its tail disagree"
                )
                texts = repr(float(gradient[place])), repr(float(other[place]))
                return Fault(
                    Finding("gradient", message), Claim("gradient", index, [place], *texts, floor)
                )
        return None

    def _fault(self, point: Point, breach: Breach) -> Fault:
        variable = Variable(point, breach.index)
        got, left, right = numbers_text(
            breach.gradient, *(float(f"{each:.5g}") for each in (breach.left, breach.right))
        )
        smooth = abs(breach.left - breach.right) <= breach.slack / 2
        middle = (breach.left + breach.right) / 2
        slopes = (
            f"the slope is {middle + 0.0:.5g}"
            if smooth
            else f"the slopes on either side are {left} and {right}"
        )
        where = variable.element_text(breach.place)
        if breach.jointly:
            where, slopes = f"{where} and its equals", f"moved together they have the slope {right}"
        lines = [headline(variable), f"  at {where}: backward gives {got}, but {slopes}"]
        if self._varied and point.size > 1:
            shown = ", ".join(f"{each:g}" for each in varied_cotangent(min(point.size, 4)))
            lines.append(f"  for the cotangent [{shown}{', ...' * (point.size > 4)}]")
        slack = abs(breach.left - breach.right) / 2 + breach.slack
        claim = Claim(
            "gradient" if self._order == 1 else "second",
            breach.index,
            [breach.place],
            repr(float(breach.gradient)),
            repr(float(middle)),
            float(abs(middle) * 0.999 if breach.jointly else slack),
        )
        return Fault(Finding("gradient", "\n".join(lines)), claim, self._varied)

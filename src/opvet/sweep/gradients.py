"""Choose which checks of the package `gradient` to apply to the derivatives at one input."""

from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial

import numpy as np

from opvet.call.backward import Backward, or_zeros
from opvet.call.call import Call
from opvet.call.writes import Writable
from opvet.compare.conventions import UNDEFINED, powers_fit
from opvet.compare.patterns import numbers_text
from opvet.compare.precision import (
    Array,
    Precision,
    coarsest,
    precision,
    typical,
    widen,
)
from opvet.findings import Finding, Inconclusive, Mismatch
from opvet.frameworks.layout import Layout
from opvet.gradient import check_call
from opvet.gradient.contract import Contract
from opvet.gradient.differences import OneSided, Slopes
from opvet.gradient.edges import combined_terms, gross_error, lost_share, violations
from opvet.gradient.explain import headline
from opvet.gradient.factors import RandomFactors
from opvet.gradient.higher import backward_point
from opvet.gradient.inner import inner_precision
from opvet.gradient.kinks import KinkRule, Violation
from opvet.gradient.point import Output, Point, Variable, as_reals
from opvet.repro.case import Claim, Form
from opvet.repro.script import STALE, cotangents_for, varied_cotangent
from opvet.sweep.oracle import SLIGHT_AT_ORDINARY
from opvet.sweep.outputs import has_lanes, poison
from opvet.sweep.results import Defect, Evidence
from opvet.sweep.sample import LAYOUTS, Sample
from opvet.sweep.subject import (
    NO_ANSWER,
    Arrays,
    Discarded,
    OperatorRaised,
    OpUnderTest,
    backward_errors,
)

# Derived inputs get this much more tolerance, because a right backward loses digits over a long
# axis and at values that nobody chose.
_DERIVED_RTOL = 0.004
# To locate a fault that is known to exist, the tolerance is divided by this.
_SHARPER = 32
# Each order of derivative may raise an input to the fourth power, as that of 1 / x^2 nearly does.
_POWER = 4
# A gradient's size is this quantile of its elements, since many of them are often near zero.
_LARGE = 0.9
# A message shows this many entries of a cotangent.
_SHOWN = 4


def _forms(point: Point) -> list[Form]:
    return [Form.of(output.name, output.array) for output in point.outputs]


class _Scripted(RandomFactors):
    """Draws the cotangent that a script can write down."""

    def __init__(self, point: Point, varied: bool) -> None:
        super().__init__(0)
        self._cotangents = cotangents_for(_forms(point), varied=varied)

    def factors(self, count: int) -> Array:
        return np.concatenate([as_reals(each).astype(np.float64) for each in self._cotangents])


def _gradients(point: Point, cotangent: Array, wrt: Collection[int]) -> dict[int, Array]:
    found, inputs = point.backward.gradients(point.split(cotangent), wanted=wrt), point.call.inputs
    return {at: as_reals(or_zeros(found[at], inputs[at])).astype(np.float64) for at in wrt}


def gradient_scale(subject: OpUnderTest) -> float:
    """Measure the gradient's size at the example. An error of the backward reaches the caller."""
    point = Point(subject.call, subject.wrt)
    cotangent = varied_cotangent(point.size) * np.isfinite(point.centre)
    gradients = _gradients(point, cotangent, subject.wrt).values()
    return max(typical(gradient, _LARGE) for gradient in gradients) or 1.0


class GradientChecks:
    """Checks the derivatives of one order at one sample.

    `defect` raises `Discarded` or `OperatorRaised` if the sample cannot be judged.
    """

    def __init__(self, subject: OpUnderTest, sample: Sample, order: int, seed: int) -> None:
        self._subject, self._sample, self._order, self._seed = subject, sample, order, seed
        self._properties, self._varied = subject.properties, not subject.properties.pointwise
        self._call = subject.at(sample.arrays)
        self.judged = False
        """Whether a wrong gradient would have failed."""
        self.sloped: set[int] = set()
        """The inputs for which a gradient of zero would have failed too."""
        self.runs = 0
        """How often the check of every element has run the operator."""
        self.doubts: list[Finding] = []
        """Why `check_grad` would be inconclusive here."""

    def defect(self) -> Defect | None:
        call, framework = self._call, self._call.framework
        if not self._is_within_reach():
            raise Discarded("terms of its gradient overflow the dtype")
        # An error in Paddle's backward can leave gradients switched off.
        with framework.isolated(call.templates), framework.recording():
            try:
                with backward_errors(call):
                    defect = self._first_defect()
            except Mismatch as mismatch:
                defect = Defect(mismatch.findings[0])
            except Inconclusive as doubt:
                raise Discarded("inconclusive") from doubt
            except OperatorRaised as refusal:
                # If the plain backward works, the contract adds a note on how it was called.
                how = getattr(refusal.__cause__, "__notes__", None)
                if not (how and self._sample.cause == "example"):
                    raise
                message = f"The backward of {call.name} raises {refusal}\n  {how[-1]}"
                defect = Defect(Finding("gradient", message), varied=self._varied)
            # A guarded kernel may fault in its forward pass too.
            with suppress(Inconclusive, *NO_ANSWER), backward_errors(call):
                if defect:
                    defect = replace(defect, outputs=_forms(Point(call, self._subject.wrt)))
        return defect

    def _first_defect(self) -> Defect | None:
        subject, sample = self._subject, self._sample
        if sample.cause == "empty" or not any(sample.arrays[at].size for at in subject.wrt):
            return self._without_outputs()
        if sample.cause == "example" and self._order == 1 and not subject.eager:
            with suppress(Inconclusive):  # The full check will say why.
                self._require_any_use()
        # A reference checks every element for the cost of a few finite differences.
        is_cheap = subject.against and sample.ordinary and self._order == 1
        if (sample.thorough or is_cheap) and (defect := self._in_full()):
            return defect
        return None if self.judged and sample.ordinary else self._by_slopes()

    def _is_within_reach(self) -> bool:
        """Whether the powers that a backward takes of the inputs stay within the dtype's range."""
        subject, arrays = self._subject, self._sample.arrays
        if self._sample.ordinary or powers_fit(self._unmasked(), _POWER * self._order):
            return True
        simple = self._properties.pointwise and len(arrays) == 1 and self._order == 1
        has_flags = subject.reference and not subject.against
        return bool(simple and has_flags and "overflow" not in subject.flags(arrays)[1])

    def _unmasked(self) -> list[Array]:
        """Return the floating values, except the example's least, which may be a mask."""
        arrays = self._sample.arrays
        return [arrays[at][arrays[at] != least] for at, least in self._subject.least.items()]

    def _in_full(self) -> Defect | None:
        """Check every element, as `check_grad` does. The example is held to the contract too."""
        subject, is_example = self._subject, self._sample.cause == "example"
        writable = Writable(list(subject.writable), subject.destroys) if is_example else None
        rtol = subject.rtol + (0 if is_example else _DERIVED_RTOL)
        check = partial(check_call, order=self._order, seed=self._seed, reference=subject.against)
        call = replace(self._call, setting=self._counting)
        try:
            check(call, subject.wrt, rtol=rtol, writable=writable)
        except Inconclusive as doubt:
            self.doubts = doubt.findings
            return None
        except Mismatch as mismatch:
            finding, plain = mismatch.findings[0], None
            with suppress(Discarded, Inconclusive):
                if subject.against and not is_example and self._is_at_kink(finding):
                    return None
                plain = self._by_slopes(_SHARPER)
            return replace(plain or Defect(finding, varied=self._varied), finding=finding)
        self.judged = True
        return None

    def _counting(self) -> AbstractContextManager[object]:
        self.runs += 1
        return self._call.setting()

    def _require_any_use(self) -> None:
        """Check the parts of the backward's contract that are too slow for `check_grad`."""
        backward, rng = Backward(self._call, self._subject.wrt), RandomFactors(self._seed)
        cotangents = {name: rng.like(backward.outputs[name]) for name in backward.differentiable}
        contract = Contract(backward, cotangents, self._subject.wrt)
        contract.require_own_state()
        for name in ("sliced", "swapped"):
            contract.require_any_layout(partial(_laid_out, LAYOUTS[name]))

    def _without_outputs(self) -> Defect | None:
        """Require a gradient of zeros, and not of stale memory, if the output is empty."""
        point = Point(self._call, self._subject.wrt)
        for index in self._subject.wrt if self._order == 1 else ():
            poison(self._call, [self._call.inputs[index]], STALE[0])
            gradient = point.gradient(index, _Scripted(point, self._varied).factors(point.size))
            if not point.size and gradient.any():
                place = int(np.argmax(gradient != 0))
                violation = Violation(index, place, gradient[place], Slopes.of(0), 0)
                # A NaN may be the mean of no elements, so it is no sign of stale memory.
                evidence = Evidence.DIFFERS if np.isnan(gradient[place]) else Evidence.CONTRADICTION
                return replace(self._defect(point, violation), evidence=evidence)
        return self._by_slopes() if point.size and self._order == 1 else None

    def _by_slopes(self, sharper: int = 1) -> Defect | None:
        """Apply the kink rule: each gradient must lie between the one-sided slopes."""
        rule = self._rule(sharper)
        violation = self._violation(rule)
        # The operator may cast down inside. Learning that takes a while, so it waits for an alarm.
        if violation and (inner := self._resolution()).eps > rule.sides.precision.eps:
            rule = self._rule(sharper, inner)
            violation = self._violation(rule)
        self.judged |= rule.judged
        self.sloped |= rule.sloped
        return self._defect(rule.point, violation) if violation else self._across_lanes(rule)

    def _violation(self, rule: KinkRule) -> Violation | None:
        at_ties = self._sample.cause == "ties" and self._order == 1
        found = violations(rule, self._properties.output_scale, at_ties=at_ties)
        return next(filter(None, found), None)

    def _is_at_kink(self, finding: Finding) -> bool:
        """Whether the wrong element is at a kink, where other gradients are right too."""
        inputs = {self._call.label(at).name: at for at in self._subject.wrt}
        if (index := inputs.get(finding.tensor)) is None or not finding.worst:
            return False
        place = np.ravel_multi_index(finding.worst.index, self._call.inputs[index].shape)
        return self._rule(_SHARPER).is_at_kink(index, int(place))

    def _rule(self, sharper: int, inner: Precision | None = None) -> KinkRule:
        subject, properties = self._subject, self._properties
        point, cotangent, gradients = self._backward(self._call)
        inputs, scale, terms = point.call.inputs, properties.input_scale, properties.gradient_scale
        dtypes = [*point.dtypes, *(inputs[at].dtype for at in gradients)]
        working = coarsest([*dtypes, inner.real] if inner else dtypes)
        is_real = all(array.dtype.kind != "c" for array in inputs)
        local = [at for at in properties.spanning if is_real and inputs[at].size == point.size]
        if not (properties.pointwise and local):
            values = [widen(array) / scale for array in self._unmasked()]
            terms = combined_terms(point, list(gradients.values()), working, terms, values)
        rtol = gross_error(working) / sharper + subject.rtol
        atol = (lost_share(point, working) + subject.rtol) * terms
        sides = self._sides(point, cotangent, working, inner)
        intended = self._intended if subject.against else None
        return KinkRule(point, gradients, sides, working, local, scale, rtol, atol, intended)

    def _backward(self, call: Call) -> tuple[Point, Array, dict[int, Array]]:
        point = Point(call, self._subject.wrt)
        if self._order == 2:
            if not np.isfinite(point.centre).all():
                raise Discarded(UNDEFINED)
            point = backward_point(point, _Scripted(point, self._varied))
        cotangent = point.representable(_Scripted(point, self._varied).factors(point.size))
        return point, cotangent, _gradients(point, cotangent, self._subject.wrt)

    def _intended(self, arrays: Arrays, *, wide: bool = True) -> dict[int, Array]:
        """Return the gradients that the reference's autograd gives."""
        assert self._subject.against
        call = self._subject.against.call(arrays[: len(self._call.inputs)], wide=wide)
        try:
            return self._backward(call)[2]
        except Exception as error:
            raise Discarded("the reference rejects it") from error

    def _sides(
        self, point: Point, cotangent: Array, working: Precision, inner: Precision | None
    ) -> OneSided:
        """Measure one-sided slopes on the most precise function that is available."""
        subject, inputs = self._subject.eager or self._subject, list(map(widen, point.call.inputs))
        if self._order == 2:
            subject = replace(subject, call=point.call, reference=None)
        if subject.reference:
            run, measuring = subject.expect, precision(np.dtype(float))
        elif self._properties.upcasts:
            run, measuring = subject.upcast, inner or precision(np.dtype(float))
        else:
            run, measuring, inputs = subject.run, working, list(point.call.inputs)

        def function(arrays: Arrays) -> Array:
            with suppress(*NO_ANSWER):
                found = run(arrays)
                return point.joined({out.name: _like(found, out) for out in point.outputs})
            return np.full(point.size, np.nan)

        return OneSided(function, inputs, cotangent, measuring)

    def _resolution(self) -> Precision:
        """Return the least precise type that the operator uses inside when given its widest."""
        subject, rng = self._subject.eager or self._subject, RandomFactors(self._seed)
        call, wide = subject.call, self._properties.upcasts
        call = subject.at(list(map(widen, call.inputs))) if wide else call
        setting = call.framework.double_precision() if wide else nullcontext()
        with setting, suppress(*NO_ANSWER, Inconclusive), backward_errors(call):
            point = Point(call, subject.wrt)
            variables = [Variable(point, at) for at in subject.wrt]
            return coarsest([(inner_precision(it, rng) or it.working).real for it in variables])
        return precision(np.dtype(np.float32))  # Its backward has no float64 form.

    def _across_lanes(self, rule: KinkRule) -> Defect | None:
        """At NaN and infinity, require one gradient from a loop's vector body and its tail."""
        subject, sample = self._subject, self._sample
        if self._order > 1 or sample.cause not in ("nan", "inf") or not has_lanes(subject, sample):
            return None
        others = self._backward(subject.at([np.flip(array).copy() for array in sample.arrays]))[2]
        for index, gradient in rule.gradients.items():
            other = others[index][::-1]
            finite = np.isfinite(gradient) | np.isfinite(other)
            apart = np.flatnonzero(finite & ~np.isclose(gradient, other, rule.rtol, rule.atol))
            for place in apart[-1:].tolist():
                variable = Variable(rule.point, index)
                here, there = numbers_text(gradient[place], other[place])
                message = (
                    f"{headline(variable)}\n  at {variable.element_text(place)}: backward gives "
                    f"{here}, but {there} for the same value at another place\n"
                    "  pattern: a loop's vector body and its tail disagree"
                )
                numbers = gradient[place], other[place], rule.atol
                defect = self._claimed(message, variable, place, *numbers)
                # A NaN input may or may not spread to its gradient. Two different numbers are a
                # contradiction.
                spreads = np.isnan(rule.point.centre[place]) and np.isnan(numbers[:2]).any()
                evidence = Evidence.SHARED if spreads else Evidence.CONTRADICTION
                return replace(defect, evidence=evidence)
        return None

    def _defect(self, point: Point, violation: Violation) -> Defect:
        variable, (low, high, _) = Variable(point, violation.index), violation.slopes
        source = "the reference" if self._subject.against and low == high else "the slope is"
        lines = [headline(variable), violation.line(variable, source)]
        if self._varied and point.size > 1:
            shown = ", ".join(f"{each:g}" for each in varied_cotangent(point.size)[:_SHOWN])
            lines.append(f"  for the cotangent [{shown}{', ...' if point.size > _SHOWN else ''}]")
        numbers = violation.gradient, (low + high) / 2, (high - low) / 2 + violation.slack
        defect = self._claimed("\n".join(lines), variable, violation.place, *numbers)
        if violation.jointly:  # No single element is the wrong one.
            return replace(defect, claim=None)
        with suppress(Discarded):
            if self._subject.against:
                peer = self._intended(self._call.inputs, wide=False)[violation.index]
                if not violation.slopes.distance(peer[violation.place]) <= violation.slack:
                    return replace(defect, evidence=Evidence.SHARED)
        return replace(defect, evidence=Evidence.SLIGHT) if self._is_slight(violation) else defect

    def _is_slight(self, violation: Violation) -> bool:
        """Whether the error is small beside a usual gradient, and absent in float64."""
        subject, slopes = self._subject, violation.slopes
        scale = slopes.steepest + self._properties.gradient_scale
        is_small = slopes.distance(violation.gradient) <= SLIGHT_AT_ORDINARY * scale
        if subject.reference or subject.eager or not (self._properties.upcasts and is_small):
            return False
        call = subject.at(list(map(widen, self._call.inputs)))
        with (
            suppress(Inconclusive, *NO_ANSWER),
            backward_errors(call),
            call.framework.double_precision(),
        ):
            wide = self._backward(call)[2][violation.index]
            return bool(slopes.distance(wide[violation.place]) <= violation.slack)
        return False

    def _claimed(self, message: str, variable: Variable, place: int, *numbers: float) -> Defect:
        """Make a defect from the backward's value, the right value and the bound, in that order."""
        got, expected, bound = map(float, numbers)
        worst = variable.element(place, got, expected, bound)
        quantity = "gradient" if self._order == 1 else "second"
        claim = Claim(quantity, variable.index, [place], repr(got), repr(expected), bound)
        return Defect(Finding("gradient", message, None, variable.name, worst), claim, self._varied)


def _laid_out(layout: Layout, cotangent: Array) -> Array:
    return layout(cotangent.copy()) if cotangent.ndim else cotangent.copy()


def _like(found: dict[str, Array], output: Output) -> Array:
    if output.name not in found or found[output.name].size != output.array.size:
        raise Discarded("the outputs change their shape")
    return np.asarray(found[output.name], complex if output.array.dtype.kind == "c" else float)

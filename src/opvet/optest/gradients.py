"""`OpTest.check_grad` takes finite differences in one mode, and compares the others with it."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from opvet.call.backward import Gradients, or_zeros
from opvet.call.call import Call
from opvet.compare.perturb import perturbed
from opvet.compare.precision import Array, DType, is_inexact, precision, typical, widen
from opvet.compare.scan import Bound, identical, scan
from opvet.compare.values import Pair, describe
from opvet.findings import Finding, Inconclusive, Mismatch, UsageError
from opvet.frameworks.explicit import Differentiable, Explicit
from opvet.gradient import check_call
from opvet.gradient.connected import require_connected
from opvet.gradient.factors import RandomFactors
from opvet.gradient.point import Point, Variable, as_reals, dot, from_reals
from opvet.optest.legacy import Legacy
from opvet.optest.modes import DECOMPOSED, LEGACY, Operator
from opvet.optest.names import unknown
from opvet.optest.pir import Pir
from opvet.optest.spec import Spec, from_paddle, positions

__tracebackhide__ = True

# Two modes that differ by fewer roundings than this share one verdict.
_MODE_ROUNDINGS = 32
# This is Paddle's own default. It applies to a gradient that the test works out for itself.
_DEFAULT_RELATIVE_ERROR = 0.005
# Both sides were rounded to the dtype, and so were their terms.
_STATED_ROUNDINGS = 4
# A looser tolerance is cut to this, so that a zero or doubled gradient always fails.
_LOOSEST = 0.25
# A step of this many roundings moves a smooth output, and under one in 20 of a quantiser's.
_FINE_ROUNDINGS, _QUANTISED_SHARE = 16, 1 / 20


@dataclass(frozen=True)
class GradientRequest:
    """These are the arguments of `check_grad`. The test may state the gradients and cotangents."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    frozen: Collection[str]
    rtol: float | None = None
    gradients: Sequence[Array] = ()
    cotangents: Sequence[Array] = ()


def check_gradients(operator: Operator, modes: Collection[str], request: GradientRequest) -> None:
    wrt, calls = _bound_calls(operator, modes, request)
    first: _Verified | None = None
    # A public_python_api may lack some attributes, and then computes another function.
    api = getattr(operator.test, "python_api", None)
    has_other_api = getattr(operator.test, "public_python_api", api) is not api
    for mode, call in calls.items():
        with operator.attempt(mode, call), call.isolated():
            # An audit plants its faults in the separate passes, so it needs the longer way.
            if first and not operator.is_tapped and first.is_reproduced_by(call):
                operator.checked.add(mode)
                continue
            if not any(is_inexact(output.dtype) for output in call.run({}).values()):
                names = ", ".join(request.outputs)
                operator.notes.append(f"{mode}: {names} is not among its floating-point results")
                continue
            point = Point(call, wrt)
            if point.untracked:
                require_connected(point)
            if first is None or not first.agrees_with(point):
                _verify(point, request, operator)
                is_comparable = not (mode == DECOMPOSED and has_other_api)
                if is_comparable and first:
                    first.require_same_function(point, request.rtol)
                elif is_comparable:
                    first = _Verified(point)
            operator.checked.add(mode)


def legacy_gradients(operator: Operator, request: GradientRequest) -> list[Array]:
    """Compute gradients as Paddle's tests define them, for a test that compares them by itself."""
    wrt, calls = _bound_calls(operator, [LEGACY], request)
    operator.checked.add(LEGACY)
    points = [Point(call, wrt) for call in calls.values()]
    return [_gradient(point, at, _cotangent(point, request)) for point in points for at in wrt]


def require_close(subject: str, pair: Pair, rtol: float | None, floor: float = 0.0) -> None:
    """Compare a gradient or an output with one that is not exact itself."""
    if pair.actual.shape != pair.expected.shape:
        message = f"{subject}: shape {pair.actual.shape}, not {pair.expected.shape}"
        raise Mismatch(Finding("shape", message, tensor=pair.name))
    if not is_inexact(pair.expected.dtype):
        pair = replace(pair, expected=pair.expected.astype(np.float64))
    result = precision(pair.actual.dtype)
    relative = max(min(rtol or _DEFAULT_RELATIVE_ERROR, _LOOSEST), _STATED_ROUNDINGS * result.eps)
    bound = _tolerance(pair.expected, relative, result.underflow + floor)
    if wrong := scan(pair.actual, pair.expected, bound):
        raise Mismatch(pair.finding("gradient", describe(subject, pair, wrong), wrong))


def _tolerance(expected: Array, relative: float, floor: float = 0.0) -> Bound:
    """An element of a gradient is a sum, so a small one errs as much as a typical one does."""
    return Bound(relative, relative * typical(expected) + floor)


def _bound_calls(
    operator: Operator, modes: Collection[str], request: GradientRequest
) -> tuple[list[int], dict[str, Call]]:
    """Return the positions of the inputs to check, and each mode's call."""
    spec = operator.spec
    if not request.inputs or not request.outputs:
        raise UsageError("check_grad needs the names of at least one input and one output.")
    if both := set(request.inputs) & set(request.frozen):
        raise UsageError(f"{both.pop()!r} is both to be checked and in no_grad_set. Drop one.")
    frozen = _frozen(spec, request.frozen)
    names = [spec.outputs[at].name for at in positions(request.outputs, spec.outputs, "output")]
    inexact = [at for at, operand in enumerate(spec.inputs) if is_inexact(operand.array.dtype)]
    wrt = [at for at in positions(request.inputs, spec.inputs, "input") if at in inexact]
    if not wrt:
        operator.notes.append("gradient: the inputs are integers, which have none")
        return [], {}
    # As in training, every other input wants its gradient too, unless no_grad_set says not.
    tracked = wrt + [at for at in inexact if at not in wrt and at not in frozen]
    calls = operator.calls(modes, names)
    return wrt, {mode: replace(call, tracked=tracked) for mode, call in calls.items()}


def _frozen(spec: Spec, names: Collection[str]) -> list[int]:
    """Find the inputs in `no_grad_set`. Tests write `set("Input")`, which gives five letters."""
    declared = sorted({part.name for part in (*spec.proto.inputs, *spec.inputs, *spec.outputs)})
    spelt_out = len(names) > 1 and all(len(name) == 1 for name in names)
    if not spelt_out and (strays := sorted(set(names).difference(declared))):
        raise unknown("input for no_grad_set", strays[0], declared)
    return [
        at
        for at, operand in enumerate(spec.inputs)
        if {operand.name, operand.slot} & set(names) or set(operand.name) == set(names)
    ]


class _Verified:
    """The mode whose gradient was checked first is the standard for the others."""

    def __init__(self, point: Point) -> None:
        self._point, self._cotangent = point, point.plain_cotangent(RandomFactors(0))
        self._gradients = self._gradients_in(point)

    def is_reproduced_by(self, call: Call) -> bool:
        """Tell whether one run of a further mode gives the same outputs and the same gradients.

        That is the usual case, and it spares a static mode the building of a second program.
        """
        assert isinstance(call.function, Pir | Legacy)
        point = self._point
        passes = call.function.both_passes(call.inputs, call.tracked, point.split(self._cotangent))
        if passes is None:
            return False
        same = (_is_same(passes.outputs[it.name], it.array) for it in point.outputs)
        return all(same) and self._matches(dict(zip(call.tracked, passes.gradients, strict=True)))

    def agrees_with(self, point: Point) -> bool:
        """Tell whether a further mode gives the same gradients, whatever its outputs are."""
        return point.size == self._point.size and self._matches(self._gradients_in(point))

    def require_same_function(self, point: Point, rtol: float | None) -> None:
        """Two right gradients may differ at a kink, but not because the outputs differ."""
        known = {output.name: output.array for output in self._point.outputs}
        subject = f"Output of {point.call.name} differs from that of {self._point.call.name}"
        for output in (output for output in point.outputs if output.name in known):
            pair = Pair(output.name, output.array, known[output.name])
            rounding = _MODE_ROUNDINGS * precision(output.array.dtype).eps
            require_close(subject, pair, max(rtol or _DEFAULT_RELATIVE_ERROR, rounding))

    def _gradients_in(self, point: Point) -> Gradients:
        return point.backward.gradients(point.split(self._cotangent), wanted=point.wrt)

    def _matches(self, found: Gradients) -> bool:
        inputs = self._point.call.inputs
        return all(
            _is_same(or_zeros(found[at], inputs[at]), or_zeros(known, inputs[at]), inputs[at].dtype)
            for at, known in self._gradients.items()
        )


def _is_same(found: Array, known: Array, dtype: DType | None = None) -> bool:
    """Tell whether two modes' results differ only by roundings in `dtype`, or in their own."""
    if identical(found, known):
        return True
    if (found.shape, found.dtype.kind == "c") != (known.shape, known.dtype.kind == "c"):
        return False
    result, reals = precision(dtype or known.dtype), widen(as_reals(known))
    bound = _tolerance(reals, max(_MODE_ROUNDINGS * result.accumulator.eps, result.eps))
    return not scan(widen(as_reals(found)), reals, bound, stop=True)


def _verify(point: Point, request: GradientRequest, operator: Operator) -> None:
    call, cotangent = point.call, _cotangent(point, request)
    inputs = operator.spec.inputs
    stated = dict(zip(positions(request.inputs, inputs, "input"), request.gradients, strict=False))
    unstated = []
    for index in point.wrt:
        label, array = call.label(index), call.inputs[index]
        if index in stated and point.size and array.size:
            pair = Pair(label.name, _gradient(point, index, cotangent), from_paddle(stated[index]))
            # Terms of the size of a mean's cotangent may cancel, and leave their rounding.
            floor = precision(array.dtype).accumulator.eps / point.size
            subject = f"Gradient of {call.name} for {label.title} differs from user_defined_grads"
            require_close(subject, pair, request.rtol, floor)
            if not _confirms_stated(Variable(point, index), cotangent, request.rtol):
                operator.has_true_gradient = False
                operator.notes.append(f"differences: {label.name} has a stated gradient instead")
        else:
            unstated.append(index)
    if unstated:
        _check_differences(call, unstated, request.rtol)


def _cotangent(point: Point, request: GradientRequest) -> Array:
    """Return the test's own cotangent, or else that of the mean of the outputs' means."""
    means = [1 / (max(out.array.size, 1) * len(point.outputs)) for out in point.outputs]
    seeds = {}
    for output, seed in zip(point.outputs, request.cotangents or means, strict=False):
        values, like = widen(from_paddle(seed)), output.array
        values = values.reshape(like.shape) if values.size == like.size else values
        seeds[output.name] = np.broadcast_to(values, like.shape).astype(like.dtype)
    return point.joined(seeds)


def _gradient(point: Point, index: int, cotangent: Array) -> Array:
    return from_reals(point.gradient(index, cotangent), point.call.inputs[index])


def _check_differences(call: Call, wrt: list[int], rtol: float | None) -> None:
    """A tolerance is used only where it is needed, since it blunts the check."""
    try:
        check_call(call, wrt)
    except Mismatch as mismatch:
        if not rtol:
            raise
        try:
            check_call(call, wrt, rtol=min(rtol, _LOOSEST))
        except Inconclusive:
            raise mismatch from None


def _confirms_stated(variable: Variable, cotangent: Array, rtol: float | None) -> bool:
    """Check a stated gradient by finite differences too, since one cotangent proves little.

    Return False if the gradient is not meant to be the derivative. That is so for a
    straight-through estimator, and for a sampler, whose gradient is zero for every cotangent.
    """
    is_varied = (cotangent != cotangent[0]).any()
    other = variable.point.plain_cotangent(RandomFactors(0))
    if (is_varied and not variable.gradient(other).any()) or _is_quantiser(variable):
        return False
    call, wrt = variable.point.call, [variable.index]
    try:
        with suppress(Inconclusive):  # The stated gradient has been the standard.
            _check_differences(call, wrt, rtol)
    except Mismatch:
        loss = replace(call, framework=Explicit(), function=_Loss(variable, cotangent))
        try:
            with suppress(Inconclusive):
                check_call(loss, wrt)
        except Mismatch:
            return False
        raise
    return True


def _is_quantiser(variable: Variable) -> bool:
    """Tell whether small steps leave the outputs unchanged.

    The largest values are not moved, since the operator may take its scale from them.
    """
    point, values = variable.point, variable.values
    smaller = np.abs(values) <= variable.scale
    shares = np.where(smaller, _FINE_ROUNDINGS * variable.precision.eps, 0)
    change = point.change({variable.index: from_reals(perturbed(values, shares), variable.array)})
    sized = [out.places for out in point.outputs if out.array.size == variable.array.size]
    moved = sum(np.count_nonzero(change[places]) for places in sized)
    return bool(sized and moved < np.count_nonzero(smaller) * _QUANTISED_SHARE)


class _Loss(Differentiable):
    """A test states the gradient of this sum of the outputs, weighted by its cotangent."""

    def __init__(self, variable: Variable, cotangent: Array) -> None:
        self._point, self._index, self._cotangent = variable.point, variable.index, cotangent

    def __call__(self, arrays: Sequence[Array]) -> dict[str, Array]:
        outputs = replace(self._point.call, inputs=arrays).run({})
        return {"loss": np.asarray(dot(self._point.joined(outputs), self._cotangent))}

    def pull(
        self, arrays: Sequence[Array], wrt: Sequence[int], seeds: dict[str, Array]
    ) -> list[Array | None]:
        gradient = widen(_gradient(self._point.moved_to(arrays), self._index, self._cotangent))
        return [gradient * seeds["loss"] if index == self._index else None for index in wrt]

"""OpTest.check_grad: finite differences in one mode, shared with all the others."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from opvet.compare.precision import Array, is_inexact, precision, typical, widen
from opvet.compare.scan import Bound, scan
from opvet.compare.values import Pair, describe
from opvet.findings import Finding, Inconclusive, Mismatch, UsageError, Verdict
from opvet.frameworks.call import Call
from opvet.frameworks.explicit import Differentiable, Explicit
from opvet.gradient import check_call
from opvet.gradient.factors import RandomFactors
from opvet.optest.modes import Operator, Request
from opvet.optest.spec import Spec, from_paddle, unknown

# Two modes that differ by fewer roundings than this share one verdict.
_MODE_ROUNDINGS = 32
# Paddle's own default; it applies to a gradient that the test works out for itself.
_DEFAULT_RELATIVE_ERROR = 0.005
# A looser tolerance is cut to this, so that a zero or doubled gradient always fails.
_LOOSEST = 0.25


@dataclass(frozen=True)
class Wanted:
    """What a call of check_grad asks for."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    frozen: Collection[str]
    rtol: float | None
    gradients: Sequence[Array] | None
    cotangents: Sequence[Array] | None


def check_gradients(operator: Operator, request: Request, wanted: Wanted) -> None:
    __tracebackhide__ = True
    spec = operator.spec
    if not wanted.inputs or not wanted.outputs:
        raise UsageError("check_grad needs the names of at least one input and one output.")
    if both := set(wanted.inputs) & set(wanted.frozen):
        raise UsageError(f"{both.pop()!r} is both to be checked and in no_grad_set. Drop one.")
    frozen = _frozen(spec, wanted.frozen)
    wrt = spec.positions(wanted.inputs, spec.inputs, "input")
    names = [spec.outputs[at].name for at in spec.positions(wanted.outputs, spec.outputs, "output")]
    inexact = [at for at, value in enumerate(spec.inputs) if is_inexact(value.array.dtype)]
    wrt = [at for at in wrt if at in inexact]
    if not wrt:
        operator.notes.append("gradient: the inputs are integers, which have none")
        return
    # As in training, every other input wants its gradient too, unless no_grad_set says not.
    tracked = wrt + [at for at in inexact if at not in wrt and at not in frozen]
    shared: tuple[dict[str, Array], list[Array]] | None = None
    for mode, bare in operator.calls(request, names).items():
        with operator.attempt(mode, bare), np.errstate(all="ignore"):
            call = replace(bare, tracked=tracked)
            if shared and _agree(_pull(call, wrt, shared[0]), shared[1]):
                continue
            outputs = {name: out for name, out in call.run({}).items() if is_inexact(out.dtype)}
            if not outputs:
                operator.notes.append(f"{mode}: python_api does not return {', '.join(names)}")
                continue
            _verify(call, wrt, outputs, wanted)
            if shared is None:
                draws = RandomFactors(0)
                cotangents = {name: _random_like(out, draws) for name, out in outputs.items()}
                shared = cotangents, _pull(call, wrt, cotangents)


def _frozen(spec: Spec, names: Collection[str]) -> list[int]:
    """Tests write set("X"), so set("Input") and its five letters must be understood too."""
    declared = sorted({each.name for each in (*spec.proto.inputs, *spec.inputs, *spec.outputs)})
    spelt_out = len(names) > 1 and all(len(name) == 1 for name in names)
    for name in () if spelt_out else names:
        if name not in declared:
            raise unknown("input for no_grad_set", name, declared)
    return [
        at
        for at, value in enumerate(spec.inputs)
        if {value.name, value.slot} & set(names) or set(value.name) == set(names)
    ]


def _verify(call: Call, wrt: list[int], outputs: dict[str, Array], wanted: Wanted) -> None:
    __tracebackhide__ = True
    if not any(call.inputs[index].size for index in wrt) or not any(map(np.size, outputs.values())):
        # A test of empty tensors is there to see that the backward runs, and gives zeros.
        zeros = [np.zeros_like(call.inputs[index]) for index in wrt]
        _require_given(call, wrt, outputs, zeros, 0)
        return
    rtol = min(wanted.rtol or 0.0, _LOOSEST)
    if wanted.gradients is None:
        _differences(call, wrt, rtol)
        return
    # Without cotangents of its own, a test's gradient is that of the mean of the outputs' means.
    given = wanted.cotangents or [
        np.asarray(1 / (out.size * len(outputs))) for out in outputs.values()
    ]
    cotangents = {
        name: np.broadcast_to(_fitted(seed, out), out.shape).astype(out.dtype)
        for (name, out), seed in zip(outputs.items(), given, strict=False)
    }
    expected = [from_paddle(gradient) for gradient in wanted.gradients]
    _require_given(call, wrt, cotangents, expected, rtol or _DEFAULT_RELATIVE_ERROR)
    # One cotangent proves little, so differences are taken as well, unless they cannot apply.
    varied = any((seed != seed.flat[0]).any() for seed in cotangents.values())
    if (varied and not any(map(np.any, expected))) or _is_quantizer(call, wrt[0]):
        return
    try:
        with suppress(Inconclusive):
            _differences(call, wrt, rtol)
    except Mismatch:
        if not _is_surrogate(call, wrt, cotangents):
            raise


def _differences(call: Call, wrt: list[int], rtol: float) -> None:
    """A tolerance is used only where it is needed, since it blunts the check."""
    __tracebackhide__ = True
    try:
        check_call(call, wrt)
    except Mismatch as mismatch:
        if not rtol:
            raise
        try:
            check_call(call, wrt, rtol=rtol)
        except Inconclusive:
            raise mismatch from None


def _fitted(seed: Array, output: Array) -> Array:
    values = widen(from_paddle(seed))
    return values.reshape(output.shape) if values.size == output.size else values


def _require_given(
    call: Call, wrt: list[int], cotangents: dict[str, Array], expected: list[Array], rtol: float
) -> None:
    __tracebackhide__ = True
    for index, actual, wanted in zip(wrt, _pull(call, wrt, cotangents), expected, strict=False):
        label, result = call.label(index), precision(actual.dtype)
        headline = f"Gradient of {call.name} for {label.title} differs from user_defined_grads"
        if actual.shape != wanted.shape:
            raise Mismatch(
                Finding("shape", f"{headline}: shape {actual.shape}, not {wanted.shape}")
            )
        relative = max(rtol, 4 * result.eps)
        floor = result.underflow + result.accumulator.eps / max(
            map(np.size, cotangents.values()), default=1
        )
        bound = Bound(relative, relative * typical(wanted) + floor)
        if wrong := scan(actual, wanted if is_inexact(wanted.dtype) else wanted * 1.0, bound):
            pair = Pair(label.name, actual, wanted)
            message = describe(headline, pair, wrong)
            raise Mismatch(Finding("gradient", message, pair.picture(wrong)))


def _is_quantizer(call: Call, index: int) -> bool:
    """Whether fine steps leave the outputs as they are. The largest value may set a scale."""
    values = call.inputs[index]
    smaller = np.abs(widen(values)) <= typical(values)
    step = 1 + smaller * 16 * precision(values.dtype).eps
    before = {name: output.copy() for name, output in call.run({}).items()}
    after = call.run({index: np.asarray(widen(values) * step).astype(values.dtype)})
    sized = [name for name in before if before[name].size == after[name].size == values.size]
    moved = sum(np.count_nonzero(before[name] != after[name]) for name in sized)
    return bool(sized and moved < np.count_nonzero(smaller) / 20)


def _is_surrogate(call: Call, wrt: list[int], cotangents: dict[str, Array]) -> bool:
    """Whether the gradient that the test asks for is itself not the derivative.

    A straight-through estimator is such a gradient, and is meant to be.
    """

    class Loss(Differentiable):
        def __call__(self, arrays: Sequence[Array]) -> dict[str, Array]:
            outputs = replace(call, inputs=arrays).run({})
            total = sum(
                np.vdot(widen(seed), widen(outputs[name])).real for name, seed in cotangents.items()
            )
            return {"loss": np.asarray(total)}

        def pull(
            self, arrays: Sequence[Array], wrt: Sequence[int], seeds: dict[str, Array]
        ) -> list[Array]:
            gradients = _pull(replace(call, inputs=arrays), wrt, cotangents)
            return [widen(gradient) * seeds["loss"] for gradient in gradients]

    try:
        check_call(replace(call, framework=Explicit(), function=Loss()), wrt)
    except Verdict as verdict:
        return isinstance(verdict, Mismatch)
    return False


def _pull(call: Call, wrt: Sequence[int], cotangents: dict[str, Array]) -> list[Array]:
    tracked = call.tracked or wrt
    if isinstance(call.function, Differentiable):
        found = call.function.pull(call.inputs, tracked, cotangents)
    else:
        linear = call.framework.vjp(call.function, call.tensors({}), tracked)
        seeds = {
            name: call.framework.from_numpy(seed.copy(), linear.outputs[name])
            for name, seed in cotangents.items()
            if name in linear.tracked
        }
        tensors = linear.pull(seeds) if seeds else [None] * len(tracked)
        found = [None if each is None else call.framework.to_numpy(each) for each in tensors]
    pairs = [(index, found[tracked.index(index)]) for index in wrt]
    return [np.zeros_like(call.inputs[index]) if each is None else each for index, each in pairs]


def _random_like(output: Array, draws: RandomFactors) -> Array:
    values = draws.factors(output.size)
    if output.dtype.kind == "c":
        values = values + 1j * draws.factors(output.size)
    return values.astype(output.dtype).reshape(output.shape)


def _agree(gradients: list[Array], verified: list[Array]) -> bool:
    for gradient, known in zip(gradients, verified, strict=True):
        result = precision(known.dtype)
        slack = max(_MODE_ROUNDINGS * result.accumulator.eps, result.eps)
        if gradient.shape != known.shape or scan(
            gradient, known, Bound(slack, slack * typical(known)), stop=True
        ):
            return False
    return True

"""Check second derivatives and forward mode."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import numpy as np

from opvet.call.call import Call, Label
from opvet.compare.picture import levels_of, picture
from opvet.compare.precision import Array
from opvet.findings import Finding, Inconclusive, Mismatch
from opvet.frameworks.protocol import Tensor
from opvet.gradient.differences import SAFETY, central, measure
from opvet.gradient.directions import direction, restricted, step_plans
from opvet.gradient.explain import fault_line
from opvet.gradient.factors import RandomFactors
from opvet.gradient.locate import SUSPECTS, WrongDerivative, bisect, try_claim
from opvet.gradient.point import Point, Variable, from_reals


def backward_point(point: Point, rng: RandomFactors) -> Point:
    """Make the backward pass an operator of its own, so that it can be checked in turn."""
    cotangents = point.split(point.plain_cotangent(rng, np.isfinite(point.centre)))
    second = backward_call(point.call, point.wrt, cotangents)
    variables = [*point.wrt, *range(len(point.call.inputs), len(second.inputs))]
    with differentiating_twice(point.call):
        result = Point(second, variables, is_backward=True)
        result.gradient(point.wrt[0], np.zeros_like(result.centre))
    return result


def backward_call(call: Call, wrt: Sequence[int], cotangents: dict[str, Array]) -> Call:
    """Make a call from the inputs and the cotangents to the gradients at `wrt`."""
    count, names = len(call.inputs), list(cotangents)

    def backward(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        linear, _ = call.linearize(tensors[:count], wrt)
        seeds = zip(names, tensors[count:], strict=True)
        tracked = {name: seed for name, seed in seeds if name in linear.tracked}
        gradients = linear.pull(tracked) if tracked else [None] * len(wrt)
        named = {}
        for index, gradient in zip(wrt, gradients, strict=True):
            if gradient is None:
                zeros = np.zeros_like(call.inputs[index])
                gradient = call.framework.from_numpy(zeros, call.templates[index])
            named[f"grad_{call.label(index).name}"] = gradient
        return named

    def label(index: int) -> Label:
        if index < count:
            return call.label(index)
        return Label(f"the cotangent of {names[index - count]}", f"grad_{names[index - count]}")

    return replace(
        call,
        name=f"{call.name}'s backward",
        function=backward,
        inputs=[*call.inputs, *cotangents.values()],
        templates=[*call.templates, *[call.templates[wrt[0]]] * len(names)],
        label=label,
        tracked=(),
        kept=None,
        holding=nullcontext,
    )


@contextmanager
def differentiating_twice(call: Call) -> Iterator[None]:
    """Turn a framework's refusal of a second derivative into a verdict."""
    try:
        yield
    except (RuntimeError, ValueError) as refusal:
        message = (
            f"{call.name} passed at order 1, but {call.framework.name} cannot differentiate it "
            f"twice: {str(refusal).strip()}\n  Give it a second derivative, or use order=1."
        )
        raise Inconclusive(Finding("unsupported", message)) from refusal


def check_forward_mode(variable: Variable, rng: RandomFactors) -> None:
    """Compare tangents with finite differences, output by output, if there is a forward mode."""
    __tracebackhide__ = True
    point = variable.point
    reverse = variable.gradient(point.plain_cotangent(rng))
    singular = ~np.isfinite(reverse)
    for plan in step_plans(variable.working)[:2]:
        along = direction(variable, plan.reach, rng)
        step = variable.representable(np.where(singular, 0, along) * plan.size)
        # Scaled up again, so that a half-precision tangent does not underflow.
        tangent = _tangent(variable, step / plan.size)
        if tangent is None:
            return
        slopes = measure(variable, step, plan.size)
        severity = np.abs(tangent * plan.size - slopes.slope) / slopes.error
        # Zero times an infinite slope is NaN, so a singular element may spoil any tangent.
        spoiled = singular.any() | slopes.rough | ~np.isfinite(point.centre)
        severity = np.where(np.isfinite(tangent), severity, np.where(spoiled, 0, np.inf))
        for output in np.argsort(-severity, kind="stable")[:SUSPECTS].tolist():
            if severity[output] > SAFETY:
                _examine(variable, step, plan.size, output, severity, rng)


def _examine(
    variable: Variable, step: Array, size: float, output: int, severity: Array, rng: RandomFactors
) -> None:
    __tracebackhide__ = True
    point = variable.point

    def claimed(at: Variable, along: Array) -> float:
        tangent = _tangent(at, along)
        return np.nan if tangent is None else float(tangent[output])

    def residual(places: Array) -> float:
        part = restricted(step, places)
        claim = claimed(variable, part / size) * size
        change = float(central(variable, part)[output])
        return claim - change if np.isfinite(claim) else change

    place = bisect(np.flatnonzero(step), residual)
    along = restricted(np.ones_like(step), place)
    cotangent = restricted(np.ones_like(point.centre), output)
    confirmation = try_claim(variable, place, cotangent, lambda at: claimed(at, along), rng)
    if confirmation.violation:
        fault = WrongDerivative(place, cotangent, confirmation.violation)
        line, worst = fault_line(variable, fault, "forward mode"), fault.element(variable)
        head = f"Forward-mode derivative of {point.call.name} is wrong for {variable.title()}"
        shown = point.output_at(output)
        levels = levels_of(severity[shown.places] / SAFETY).reshape(*shown.array.shape, -1).max(-1)
        drawn = picture(f"the tangent of {shown.name}", levels)
        raise Mismatch(Finding("gradient", f"{head}\n{line}", drawn, variable.name, worst))


def _tangent(variable: Variable, along: Array) -> Array | None:
    call, framework = variable.point.call, variable.point.call.framework
    seed = from_reals(along.copy(), variable.array)
    seed_tensor = framework.from_numpy(seed, call.templates[variable.index])
    tangents = framework.jvp(call.function, call.tensors({}), variable.index, seed_tensor)
    if tangents is None:
        return None
    arrays = {name: framework.to_numpy(tangent) for name, tangent in tangents.items()}
    return variable.point.joined(arrays)

"""A gradient check says nothing of an argument or an output that the backward never meets."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opvet.call.repeat import difference
from opvet.compare.device import beside
from opvet.compare.perturb import replacements
from opvet.findings import Finding, Inconclusive
from opvet.frameworks.protocol import Tensor
from opvet.gradient.differences import SAFETY, measure
from opvet.gradient.directions import Reach, direction, usual_step
from opvet.gradient.factors import RandomFactors
from opvet.gradient.point import Point, Variable


def require_connected(point: Point) -> None:
    """Raise if the function ignores an input, or if one output of several went unchecked."""
    __tracebackhide__ = True
    doubts = [Finding("unchecked", message, tensor=name) for name, message in _unchecked(point)]
    if doubts:
        raise Inconclusive(*doubts)


def _unchecked(point: Point) -> Iterator[tuple[str, str]]:
    call, rng = point.call, RandomFactors(0, like=beside(point.centre))
    for index in point.wrt:
        if point.size and call.inputs[index].size and _is_ignored(point, index, rng):
            label = call.label(index)
            message = (
                f"{call.name} ignores {label.title} as opvet passes it, so its gradient was not "
                "checked.\n  To leave it out, name the arguments in wrt=, or freeze a parameter. A "
                "function gets copies of its arguments; if it calls a module, check that module."
            )
            yield label.name, message
    leave_out = "leave it out of the result, as in lambda x: fn(x)[0]."
    for name in point.untracked:
        if _has_slope(point, name, rng) and not _is_constant_by_design(point, name):
            problem = f"{name} of {call.name} changes with the inputs, but has no gradient."
            yield name, f"{problem}\n  If it is not detached by accident, {leave_out}"
    for output in point.outputs:
        if output.array.size and np.isnan(output.array).all():
            problem = f"{output.name} of {call.name} is NaN throughout, so it was not checked."
            yield output.name, f"{problem}\n  Use inputs inside the domain, or {leave_out}"


def _is_ignored(point: Point, index: int, rng: RandomFactors) -> bool:
    """A comparison has no backward either, but its result changes with its input."""
    if index not in point.reached:
        point.gradient(index, point.plain_cotangent(rng))
    if index in point.reached:
        return False
    for values in replacements(point.call.inputs[index]):
        try:
            results = point.call.run({index: values})
        except Exception:  # It has read the values, since it refuses them.
            return False
        if any(difference("", out.array, results[out.name]) for out in point.outputs):
            return False
    return True


def _has_slope(point: Point, name: str, rng: RandomFactors) -> bool:
    call = point.call
    alone = replace(call, function=lambda tensors: {name: call.function(tensors)[name]})
    point = replace(point, call=alone)
    for variable in (Variable(point, index) for index in point.wrt):
        size = usual_step(variable.working)
        step = variable.representable(direction(variable, Reach.ABSOLUTE, rng) * size)
        differences = measure(variable, step, size, slice(None))
        if (np.abs(differences.slope) / SAFETY > differences.error).any():
            return True
    return False


def _is_constant_by_design(point: Point, name: str) -> bool:
    """Whether an output is meant to have no gradient, as a normalisation's saved mean is."""
    call, to_numpy = point.call, point.call.framework.to_numpy
    saved: list[Tensor] = []
    with call.framework.noting_constants(saved.append):
        output = call.framework.vjp(call.function, call.tensors({}), point.wrt).outputs[name]
    values = to_numpy(output).ravel()
    return any(np.array_equal(to_numpy(kept).ravel(), values, equal_nan=True) for kept in saved)

"""Find the inputs and outputs that the backward never meets, since they go unchecked."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from opvet.call.backward import Gradients
from opvet.call.call import Call
from opvet.call.repeat import difference
from opvet.compare.device import beside
from opvet.compare.perturb import replacements
from opvet.compare.precision import Array
from opvet.findings import Finding, Inconclusive
from opvet.frameworks.protocol import Tensor
from opvet.gradient.differences import SAFETY, measure
from opvet.gradient.directions import Reach, direction, usual_step
from opvet.gradient.factors import RandomFactors
from opvet.gradient.point import Point, Variable


def require_connected(point: Point) -> None:
    """Raise if the function ignores an input, or if one output of several went unchecked."""
    __tracebackhide__ = True
    rng = RandomFactors(0, like=beside(point.centre))
    for index in point.wrt:
        if index not in point.reached:
            point.gradient(index, point.plain_cotangent(rng))
    outputs = {output.name: output.array for output in point.outputs}
    doubts = ignored_inputs(
        point.call, outputs, [at for at in point.wrt if at not in point.reached]
    )
    doubts += [Finding("unchecked", text, tensor=name) for name, text in _unchecked(point, rng)]
    if doubts:
        raise Inconclusive(*doubts)


def ignored_inputs(
    call: Call, outputs: Mapping[str, Array], unreached: Iterable[int]
) -> list[Finding]:
    """Return a finding for each of the `unreached` inputs that the outputs ignore."""
    doubts = []
    for index in unreached if any(map(np.size, outputs.values())) else ():
        if call.inputs[index].size and _is_ignored(call, outputs, index):
            label = call.label(index)
            message = (
                f"{call.name} ignores {label.title} as opvet passes it, so its gradient was not "
                "checked.\n  To leave it out, name the others in wrt=, or freeze a parameter. A "
                "function gets copies of its arguments, so it must use those."
            )
            doubts.append(Finding("unchecked", message, tensor=label.name))
    return doubts


def with_missing_named(findings: list[Finding], call: Call, given: Gradients) -> list[Finding]:
    """Add to each finding whether the gradient is absent, since that may be by design."""
    remarks = {}
    for index, gradient in given.items():
        if gradient is None:
            remarks[call.label(index).name] = "gives None for it, and not a tensor of zeros"
        elif not call.framework.reports_unused and not gradient.any():
            remarks[call.label(index).name] = "gives zeros throughout, as it does for a constant"
    advice = "If it is meant to have no gradient, name the others in wrt=."
    return [
        replace(it, message=f"{it.message}\n  The backward {remarks[it.tensor]}. {advice}")
        if it.kind == "gradient" and it.tensor in remarks
        else it
        for it in findings
    ]


def _unchecked(point: Point, rng: RandomFactors) -> Iterator[tuple[str, str]]:
    call = point.call
    leave_out = "leave it out of the result, as in lambda x: fn(x)[0]."
    for name in point.untracked:
        if _has_slope(point, name, rng) and not _is_constant_by_design(point, name):
            problem = f"{name} of {call.name} changes with the inputs, but has no gradient."
            yield name, f"{problem}\n  If it is not detached by accident, {leave_out}"
    for output in point.outputs:
        if output.array.size and np.isnan(output.array).all():
            problem = f"{output.name} of {call.name} is NaN throughout, so it was not checked."
            yield output.name, f"{problem}\n  Use inputs inside the domain, or {leave_out}"


def _is_ignored(call: Call, outputs: Mapping[str, Array], index: int) -> bool:
    """Tell whether no value of an input changes the outputs.

    A comparison's input does change them.
    """
    for values in replacements(call.inputs[index]):
        try:
            results = call.run({index: values})
        except Exception:  # It has read the values, since it refuses them.
            return False
        if any(difference("", output, results[name]) for name, output in outputs.items()):
            return False
    return True


def _has_slope(point: Point, name: str, rng: RandomFactors) -> bool:
    point = replace(point, call=point.call.keeping([name]))
    for variable in (Variable(point, index) for index in point.wrt):
        size = usual_step(variable.working)
        step = variable.representable(direction(variable, Reach.ABSOLUTE, rng, size))
        differences = measure(variable, step, size)
        if (np.abs(differences.slope) / SAFETY > differences.error).any():
            return True
    return False


def _is_constant_by_design(point: Point, name: str) -> bool:
    """Tell whether an output is meant to have no gradient, as a normalisation's saved mean is."""
    call, to_numpy = point.call, point.call.framework.to_numpy
    saved: list[Tensor] = []
    with call.framework.noting_constants(saved.append):
        output = call.framework.vjp(call.function, call.tensors({}), point.wrt).outputs[name]
    values = to_numpy(output).ravel()
    return any(np.array_equal(to_numpy(kept).ravel(), values, equal_nan=True) for kept in saved)

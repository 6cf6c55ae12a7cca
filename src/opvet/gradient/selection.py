"""Choose the gradients to check, and the results to check them through."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from opvet.call.arguments import Arguments, Keys, listed
from opvet.call.backward import Backward
from opvet.call.call import Call
from opvet.compare.patterns import shape_text
from opvet.compare.perturb import Sensitivity
from opvet.compare.precision import Array, is_inexact, precision
from opvet.findings import Finding, Inconclusive, UsageError
from opvet.frameworks.protocol import Tensor


def chosen_inputs(arguments: Arguments, call: Call, wrt: Keys | None) -> tuple[Call, list[int]]:
    """Choose the inputs to check, and track the call's parameters as they are in training."""
    inexact = [index for index, array in enumerate(call.inputs) if is_inexact(array.dtype)]
    if not inexact:
        raise UsageError(
            f"{call.name} was given no floating or complex tensor, so there is no gradient to "
            "check. Pass the tensors after the function, as floats: check_grad(fn, x, y)."
        )
    if wrt is None:
        unused = _unused_parameters(arguments, call, inexact)
        return call, [index for index in inexact if index not in unused] or inexact
    usable = [arguments.positions[index] for index in inexact]
    if not listed(wrt):
        raise UsageError(
            "wrt is empty, so it picks no floating tensor. Use check_output for values."
        )
    slots = arguments.slots(wrt, "wrt", usable, "floating tensor")
    chosen = [index for index in inexact if arguments.positions[index] in slots]
    tracked = sorted({*chosen, *arguments.parameters})
    return replace(call, tracked=tracked if tracked != chosen else ()), chosen


def _unused_parameters(arguments: Arguments, call: Call, inexact: list[int]) -> set[int]:
    """Find the parameters that a closure holds but does not use. A module's own always count."""
    framework, originals = call.framework, arguments.originals
    module = arguments.holdings and arguments.holdings.module
    own = set(map(id, framework.parameters(module).values()))
    held = [index for index in arguments.parameters if id(originals[index]) not in own]
    if not held:
        return set()

    def with_originals(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        return call.function([originals[at] if at in held else it for at, it in enumerate(tensors)])

    with call.isolated():
        others = [index for index in inexact if index not in held]
        graph = framework.vjp(with_originals, call.tensors({}), others)
        reached = set(map(id, graph.parameters()))
        unused = {index for index in held if id(originals[index]) not in reached}
        if not unused:
            return unused
        # The graph does not show what a reentrant checkpoint reaches.
        backward = Backward(call, inexact)
        ones = {name: np.ones_like(output) for name, output in backward.outputs.items()}
        gradients = backward.gradients(ones, wanted=unused)
    return {index for index in unused if gradients[index] is None}


def require_no_hidden_parameters(backward: Backward) -> None:
    """Raise if the function reaches parameters that opvet could not put stand-ins for."""
    __tracebackhide__ = True
    if hidden := backward.linear.parameters():
        shapes = ", ".join(sorted(shape_text(tuple(tensor.shape)) for tensor in hidden))
        message = (
            f"{backward.call.name} uses parameters that opvet cannot reach, of shapes {shapes}, so "
            "their gradients were not checked.\n  Check the module that owns them, pass them as "
            "arguments, or name what is to be checked with wrt=."
        )
        raise Inconclusive(Finding("unchecked", message))


def precise_part(
    call: Call, wrt: Sequence[int], outputs: Mapping[str, Array]
) -> tuple[Call, list[int]] | None:
    """Select the results and inputs that no half precision touches, if the call has both kinds."""

    def is_half(array: Array) -> bool:
        return is_inexact(array.dtype) and precision(array.dtype).bits <= 16

    halves = [index for index in wrt if is_half(call.inputs[index])]
    precise = [index for index in wrt if index not in halves]
    names = [name for name, output in outputs.items() if not is_half(output)]
    if not (precise and names) or not (halves or len(names) < len(outputs)):
        return None

    def results(inputs: list[Array]) -> list[Array]:
        return list(map(call.run(dict(enumerate(inputs))).__getitem__, names))

    sensitivity = Sensitivity(results, call.inputs, seed=0)
    untouched = [
        name
        for output, name in enumerate(names)
        if not any(sensitivity.depends(output, index) for index in halves)
    ]
    return (
        (replace(call.keeping(untouched), tracked=call.tracked or wrt), precise)
        if untouched
        else None
    )

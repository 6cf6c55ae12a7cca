"""Gradient checks at constant cost. docs/methods.md describes the method."""

from collections.abc import Callable, Collection, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from opvet.call.call import Arguments, Call
from opvet.compare.device import beside
from opvet.compare.precision import Array, is_inexact
from opvet.compare.scan import Bound
from opvet.compare.tolerance import given_bound
from opvet.findings import Finding, Inconclusive, Mismatch, UsageError
from opvet.frameworks.protocol import Framework
from opvet.frameworks.resident import passes_on_device
from opvet.gradient.argument import check_argument
from opvet.gradient.connected import require_connected
from opvet.gradient.factors import RandomFactors
from opvet.gradient.higher import backward_point, check_forward_mode
from opvet.gradient.point import Point, Variable
from opvet.gradient.search import Evidence

__tracebackhide__ = True

# Of the size of trained weights, and positive in case a parameter must be.
_SMALL_WEIGHTS = 0.05, 0.25


def check_grad(
    fn: Callable[..., Any],
    *args: Any,
    order: int = 1,
    wrt: int | str | Collection[int | str] | None = None,
    rtol: float = 0.0,
    seed: int = 0,
) -> None:
    """Check the gradient of `fn(*args)` against finite differences.

    Every floating or complex argument is checked, and every trainable parameter if `fn` is a
    module, unless `wrt` picks arguments by position or name. `order=2` adds second derivatives,
    and forward mode where there is one. `rtol` allows for a backward that is approximate.
    """
    if order not in (1, 2):
        raise UsageError(f"order must be 1 or 2, not {order!r}.")
    rtol = (given_bound(rtol, None) or Bound()).relative
    arguments = Arguments(fn, args, with_parameters=wrt is None)

    def check(framework: Framework) -> None:
        call = arguments.bind(framework)
        chosen = chosen_inputs(arguments, call, wrt)
        with call.isolated():
            point = Point(call, chosen)
            _check_orders(point, order, rtol, seed)
            require_connected(point)
            if inputs := _without_zero_parameters(call, len(arguments.positions), seed):
                _check_orders(point.moved_to(inputs), order, rtol, seed)

    if not passes_on_device(arguments.framework, arguments.tensors, check):
        check(arguments.framework)


def check_call(
    call: Call, wrt: Sequence[int], *, order: int = 1, rtol: float = 0.0, seed: int = 0
) -> None:
    """Check the gradient of a bound call for the inputs at `wrt`."""
    with call.isolated():
        _check_orders(Point(call, wrt), order, rtol, seed)


def _without_zero_parameters(call: Call, first: int, seed: int) -> list[Array] | None:
    """The inputs with other values for any parameter of zeros, which hides all that it scales."""
    zeros = [at for at, array in enumerate(call.inputs) if at >= first and not array.any()]
    inputs, rng = list(call.inputs), np.random.default_rng(seed)
    for at in zeros:
        values = rng.uniform(*_SMALL_WEIGHTS, inputs[at].shape).astype(inputs[at].dtype)
        inputs[at] = np.asarray(values, like=beside(inputs[at]))
    return inputs if zeros else None


def _check_orders(point: Point, order: int, rtol: float, seed: int) -> None:
    call, rng = point.call, RandomFactors(seed, like=beside(point.centre))
    evidence = _check_point(point, rtol, rng)
    reduces = point.size < max(call.inputs[index].size for index in point.wrt)
    if reduces and Evidence.NOISE in evidence and Evidence.CHECKED not in evidence:
        message = (
            f"The outputs of {call.name} are constant but for rounding, so a zero or doubled "
            "gradient would pass too.\n  Check the operator itself, not a sum that cancels."
        )
        raise Inconclusive(Finding("unchecked", message))
    for index in point.wrt:
        if order > 1 and point.size and call.inputs[index].size:
            check_forward_mode(Variable(point, index, rtol), rng)
    for _ in range(order - 1):
        point = backward_point(point, rng)
        _check_point(point, rtol, rng)


def _check_point(point: Point, rtol: float, rng: RandomFactors) -> list[Evidence]:
    """Check each input in turn. A fault in one outranks doubt about another."""
    evidence, faults, doubts = [], [], []
    for index in point.wrt:
        try:
            evidence.append(check_argument(Variable(point, index, rtol), rng))
        except Mismatch as mismatch:
            faults += mismatch.findings
        except Inconclusive as doubt:
            doubts += doubt.findings
            if doubt.findings[0].kind == "nondeterministic":
                break
    if faults or doubts:
        raise Mismatch(*faults) if faults else Inconclusive(*doubts)
    return evidence


def chosen_inputs(
    arguments: Arguments, call: Call, wrt: int | str | Collection[int | str] | None
) -> list[int]:
    inexact = [index for index, array in enumerate(call.inputs) if is_inexact(array.dtype)]
    if not inexact:
        raise UsageError(
            f"{call.name} was given no floating or complex tensor, so there is no gradient to "
            "check. Pass the tensors after the function, as floats: check_grad(fn, x, y)."
        )
    if wrt is None:
        return inexact
    names = arguments.parameter_names()
    usable = sorted({arguments.positions[index] for index in inexact})
    positions = []
    is_several = isinstance(wrt, list | tuple | set | range) and wrt
    choices: Any = wrt if is_several else [wrt]
    for choice in choices:
        named = choice if isinstance(choice, Integral | str) else type(choice).__name__
        matches = [at for at in usable if named in (at, at - len(names), names[at])]
        if not matches:
            options = ", ".join(f"{at} ({names[at]!r})" for at in usable)
            raise UsageError(f"wrt={named!r} picks no floating tensor. Choose from {options}.")
        positions += matches
    return [index for index in inexact if arguments.positions[index] in positions]

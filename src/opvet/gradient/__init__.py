"""Gradient checks at constant cost. docs/methods.md describes the method."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from numbers import Integral, Real
from typing import Any

from opvet.compare.device import beside
from opvet.compare.precision import is_inexact
from opvet.findings import Finding, Inconclusive, Mismatch, UsageError
from opvet.frameworks.call import Arguments, Call
from opvet.frameworks.protocol import Framework
from opvet.frameworks.resident import passes_on_device
from opvet.gradient.argument import check_argument
from opvet.gradient.factors import RandomFactors
from opvet.gradient.higher import backward_point, check_forward_mode
from opvet.gradient.inquiry import Outcome
from opvet.gradient.point import Point, Variable
from opvet.gradient.twin import Twins


def check_grad(
    fn: Callable[..., Any],
    *args: Any,
    order: int = 1,
    wrt: int | str | Collection[int | str] | None = None,
    rtol: float = 0.0,
    seed: int = 0,
) -> None:
    """Check the gradient of `fn(*args)` against finite differences.

    Every floating or complex argument is checked, unless `wrt` picks some by position or name.
    `order=2` adds second derivatives, and forward mode where there is one. `rtol` allows for a
    backward that is approximate on purpose.
    """
    __tracebackhide__ = True
    if order not in (1, 2):
        raise UsageError(f"order must be 1 or 2, not {order!r}.")
    if not (isinstance(rtol, Real) and float(rtol) >= 0):
        raise UsageError(f"rtol must be a number that is not negative, not {rtol!r}.")
    arguments = Arguments(fn, args)

    def check(framework: Framework) -> None:
        __tracebackhide__ = True
        call = arguments.bind(framework)
        check_call(
            call, chosen_inputs(arguments, call, wrt), order=order, rtol=float(rtol), seed=seed
        )

    if not passes_on_device(arguments.framework, arguments.tensors, check):
        check(arguments.framework)


def check_call(
    call: Call, wrt: Sequence[int], *, order: int = 1, rtol: float = 0.0, seed: int = 0
) -> None:
    """Check the gradient of a bound call for the inputs at `wrt`."""
    __tracebackhide__ = True
    draws = RandomFactors(seed, like=beside(call.inputs[0]))
    with call.isolated():
        point = Point(call, wrt)
        outcomes = _check_point(point, rtol, draws)
        reduces = point.size < max(call.inputs[index].size for index in wrt)
        if reduces and Outcome.NOISE in outcomes and Outcome.CHECKED not in outcomes:
            message = (
                f"The outputs of {call.name} are constant but for rounding, so a zero or doubled "
                "gradient would pass too.\n  Check the operator itself, not a sum that cancels."
            )
            raise Inconclusive(Finding("unchecked", message))
        if order > 1:
            for variable in _variables(point, rtol):
                check_forward_mode(variable, draws)
        for _ in range(order - 1):
            point = backward_point(point, draws)
            _check_point(point, rtol, draws)


def _variables(point: Point, rtol: float) -> list[Variable]:
    return [Variable(point, index, rtol) for index in point.wrt if point.call.inputs[index].size]


def _check_point(point: Point, rtol: float, draws: RandomFactors) -> list[Outcome]:
    """Check each input in turn. A fault in one outranks doubt about another."""
    __tracebackhide__ = True
    variables = _variables(point, rtol)
    if not variables or not point.size:
        for index in point.wrt:  # The backward must still run, and give the right shapes.
            point.gradient(index, point.centre)
        message = f"{point.call.name} has empty inputs or outputs here, so no gradient is wrong."
        raise Inconclusive(Finding("unchecked", f"{message} Use inputs with elements."))
    outcomes, faults, doubts = [], [], []
    for variable in variables:
        try:
            with ExitStack() as settings:
                outcomes.append(check_argument(variable, Twins(settings), draws))
        except Mismatch as mismatch:
            faults += mismatch.findings
        except Inconclusive as doubt:
            doubts += doubt.findings
            if doubt.findings[0].kind == "nondeterministic":
                break
    if faults or doubts:
        raise Mismatch(*faults) if faults else Inconclusive(*doubts)
    return outcomes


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
    choices: list[object] = (
        list(wrt) if isinstance(wrt, list | tuple | set | range) and wrt else [wrt]
    )
    for choice in choices:
        named = choice if isinstance(choice, Integral | str) else type(choice).__name__
        matches = [at for at in usable if named in (at, at - len(names), names[at])]
        if not matches:
            options = ", ".join(f"{at} ({names[at]!r})" for at in usable)
            raise UsageError(f"wrt={named!r} picks no floating tensor. Choose from {options}.")
        positions += matches
    return [index for index in inexact if arguments.positions[index] in positions]

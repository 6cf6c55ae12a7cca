"""Check an operator's gradients at one input. docs/methods.md describes the method.

`selection.py` chooses the inputs to check, and `contract.py` tests what callers expect of any
backward pass. With `against=`, `reference.py` then compares the gradients with the reference's,
within the allowances of `agreement.py`.

Without a reference, `point.py` presents the operator as a map between flat vectors, and
`argument.py` checks each input in turn. Read that file first. It has `search.py` run probes, each
of which (`probe.py`) takes a step from `directions.py`, measures it in `differences.py`, and is
judged in `groups.py`. `coverage.py` records what the probes could have caught. An alarm goes
through `locate.py` and `confirm.py`, and `explain.py` writes the finding. Where probes stay blunt,
`upcast.py` tries a wider dtype, `inner.py` looks for a cast inside the operator, and `paths.py`
integrates the backward. `singular.py` judges gradients that are not finite, `broadcast.py` tries
the cotangent of a sum, `connected.py` finds inputs and outputs that the backward never meets, and
`higher.py` checks second derivatives.

Sweeps also use `kinks.py`, which holds a gradient to the one-sided slopes within the bounds of
`edges.py`. All random numbers come from `factors.py`.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from opvet.call import hooks
from opvet.call.arguments import Arguments, Keys
from opvet.call.backward import Backward
from opvet.call.call import Call
from opvet.call.constants import with_varied_parameters
from opvet.call.reference import Against, TensorReference, tensor_reference
from opvet.call.writes import Writable
from opvet.compare.device import beside
from opvet.compare.scan import Bound
from opvet.compare.tolerance import given_bound
from opvet.findings import Finding, Inconclusive, Mismatch, UsageError
from opvet.frameworks.layout import scattered
from opvet.frameworks.protocol import Framework
from opvet.frameworks.resident import passes_on_device
from opvet.gradient.argument import check_argument
from opvet.gradient.connected import require_connected, with_missing_named
from opvet.gradient.contract import Contract
from opvet.gradient.factors import RandomFactors
from opvet.gradient.higher import backward_point, check_forward_mode
from opvet.gradient.point import Point, Variable
from opvet.gradient.reference import check_against
from opvet.gradient.search import Support
from opvet.gradient.selection import chosen_inputs, precise_part, require_no_hidden_parameters
from opvet.gradient.upcast import Upcasts

__tracebackhide__ = True


@hooks.intercepted
def check_grad(
    fn: Callable[..., Any],
    *args: Any,
    against: Against | None = None,
    kwargs: Mapping[str, Any] | None = None,
    order: int = 1,
    wrt: Keys | None = None,
    rtol: float = 0.0,
    inplace: Keys = (),
    seed: int = 0,
) -> None:
    """Check the gradient of `fn(*args, **kwargs)` against a reference, or finite differences.

    `against` takes tensors, and runs in float64. Every floating or complex argument is checked,
    and every trainable parameter that `fn` holds, unless `wrt` picks some by position or name.
    `order=2` adds second derivatives, and forward mode where there is one. `rtol` allows for a
    backward that is approximate, and `inplace` names what the backward may overwrite.
    """
    if order not in (1, 2):
        raise UsageError(f"order must be 1 or 2, not {order!r}.")
    rtol = (given_bound(rtol, None) or Bound()).relative
    given = Arguments(fn, args, kwargs)
    arguments = given.with_parameters(exact=against is None)
    writable = Writable.of(arguments, inplace)

    def check(call: Call, chosen: Sequence[int], reference: TensorReference | None) -> None:
        run = partial(_check_isolated, order=order, rtol=rtol, seed=seed, reference=reference)

        def at(call: Call) -> None:
            backward = run(call, chosen, writable=writable)
            if part := precise_part(call, chosen, backward.outputs):
                with suppress(Inconclusive):  # The whole has been conclusive.
                    run(*part, writable=None)
            if wrt is None:
                require_no_hidden_parameters(backward)

        varied = [it for it in call.parameters if not (reference and it in reference.unseen)]
        with call.isolated():
            call.in_each_configuration(partial(with_varied_parameters, call, varied, seed, at))

    def by_differences(framework: Framework) -> None:
        check(*chosen_inputs(arguments, arguments.bind(framework), wrt), None)

    if against is None:
        if not passes_on_device(arguments.framework, arguments.tensors, by_differences):
            arguments.framework.run_quickly(by_differences)
        return
    reference = tensor_reference(arguments, against)
    call, chosen = chosen_inputs(arguments, arguments.bind(), wrt)
    if seen := [index for index in chosen if index not in reference.unseen]:
        check(call.tracking(chosen), seen, reference)
    if unseen := [index for index in chosen if index in reference.unseen]:
        exact = given.with_parameters(exact=True).bind()
        check(exact.tracking(call.tracked or chosen), unseen, None)


def check_call(
    call: Call,
    wrt: Sequence[int],
    *,
    order: int = 1,
    rtol: float = 0.0,
    seed: int = 0,
    reference: TensorReference | None = None,
    writable: Writable | None = None,
) -> Backward:
    """Check the gradient of a bound call for the inputs at `wrt`.

    Given `writable`, the backward is also held to its contract, and must meet all of those inputs.
    """
    with call.isolated():
        return _check_isolated(call, wrt, writable, order, rtol, seed, reference)


def _check_isolated(
    call: Call,
    wrt: Sequence[int],
    writable: Writable | None,
    order: int,
    rtol: float,
    seed: int,
    reference: TensorReference | None,
) -> Backward:
    if reference:
        options: dict[str, Any] = {"order": order, "rtol": rtol, "seed": seed}
        return check_against(call, reference, wrt, writable=writable, **options)
    point = Point(call, wrt)
    if writable is None:
        _check_orders(point, order, rtol, seed)
        return point.backward
    contract = _begin_contract(point, writable, seed)
    try:
        _check_orders(point, order, rtol, seed)
    except Mismatch as mismatch:
        given = (contract or _contract(point, seed)).usual
        raise Mismatch(*with_missing_named(mismatch.findings, call, given)) from None
    if contract:
        contract.require_partial_passes()
    require_connected(point)
    return point.backward


def _contract(point: Point, seed: int) -> Contract:
    rng = RandomFactors(seed, like=beside(point.centre))
    cotangents = {output.name: rng.like(output.array) for output in point.outputs}
    return Contract(point.backward, cotangents, point.wrt)


def _begin_contract(point: Point, writable: Writable, seed: int) -> Contract | None:
    """Make the contract's first passes.

    Return it only if more follow, since it holds large arrays.
    """
    contract = _contract(point, seed)
    contract.require_harmless(writable, scattered)
    point.backward.keeps = point.backward.is_steady
    return contract if contract.has_partial_passes else None


def _check_orders(point: Point, order: int, rtol: float, seed: int) -> None:
    call, rng = point.call, RandomFactors(seed, like=beside(point.centre))
    evidence = _check_point(point, rtol, rng)
    reduces = point.size < max(call.inputs[index].size for index in point.wrt)
    if reduces and Support.NOISE in evidence and Support.CHECKED not in evidence:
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


def _check_point(point: Point, rtol: float, rng: RandomFactors) -> list[Support]:
    """Check each input in turn. A fault in one outranks doubt about another."""
    evidence, faults, doubts = [], [], []
    upcasts = Upcasts(point, rng)
    for index in point.wrt:
        try:
            evidence.append(check_argument(Variable(point, index, rtol), upcasts, rng))
        except Mismatch as mismatch:
            faults += mismatch.findings
        except Inconclusive as doubt:
            doubts += doubt.findings
            if doubt.findings[0].kind == "nondeterministic":
                break
    if faults or doubts:
        raise Mismatch(*faults) if faults else Inconclusive(*doubts)
    return evidence

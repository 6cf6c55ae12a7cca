"""Checks of forward values."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from opvet.call import hooks
from opvet.call.accelerator import sums_in_any_order, tf32_outputs
from opvet.call.arguments import Arguments, Keys
from opvet.call.call import Call
from opvet.call.constants import with_varied_parameters
from opvet.call.reference import Against, Reference, TensorReference, reference_for
from opvet.call.repeat import randomness
from opvet.call.writes import Writable, change_text, require_unmodified
from opvet.compare.bias import Bias
from opvet.compare.patterns import array_text
from opvet.compare.perturb import Function, Sensitivity
from opvet.compare.precision import (
    Array,
    coarsest,
    compute_precision,
    is_inexact,
    precision,
    sample,
    widen,
)
from opvet.compare.scan import Bound
from opvet.compare.structure import leaves
from opvet.compare.tolerance import ErrorModel, given_bound
from opvet.compare.values import Pair, blind_finding, compare_pairs
from opvet.findings import Finding, Inconclusive, Mismatch, ReferenceConflict, UsageError
from opvet.forward.dtypes import dtype_mismatch, require_fitting_dtypes
from opvet.forward.nesting import paired
from opvet.frameworks import framework_of
from opvet.frameworks.protocol import Framework, Tensor
from opvet.frameworks.resident import passes_on_device

__tracebackhide__ = True

# A relative step that float32 cannot see, and that float64 follows to six digits.
_BELOW_SINGLE = 2.0**-30
# With this many further roundings of bias, all that lies within one `eps` of the truth passes.
_FAIR_BEYOND_GRADIENTS = 0.5

Run = tuple[Any, Sequence[Tensor]]
"""A result, and the inputs as the function has left them."""


def assert_close(
    actual: Any, expected: Any, *, rtol: float | None = None, atol: float | None = None
) -> None:
    """Check that two tensors, or nestings of tensors, agree as closely as their dtype allows.

    Shapes and dtypes must be equal. Integers and booleans are compared exactly.
    """
    given = given_bound(rtol, atol)
    actual, expected = hooks.current().compared(actual, expected)

    def compare(resident: Framework | None) -> None:
        pairs = list(paired(actual, expected, "actual", Mismatch, resident))
        for pair in pairs:
            if pair.actual.dtype != pair.expected.dtype:
                advice = "Cast one of them if that is intended."
                raise dtype_mismatch(pair.name, pair.actual.dtype, pair.expected.dtype, advice)
        _require_values(pairs)
        compare_pairs("The result", pairs, given)
        _require_numbers("The result", pairs, expected, "actual")

    tensors = [leaf for _, leaf in leaves((actual, expected))]
    framework = framework_of(tensors[0]) if tensors else None
    if not (framework and passes_on_device(framework, tensors, compare)):
        compare(None)


@hooks.intercepted
def check_output(
    fn: Callable[..., Any],
    *args: Any,
    ref: Callable[..., Any] | None = None,
    against: Against | None = None,
    kwargs: Mapping[str, Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    inplace: Keys = (),
    seed: int = 0,
) -> None:
    """Check `fn(*args, **kwargs)` against a reference, with a bound derived for each element.

    `ref` gets NumPy arrays, and `against` a framework's tensors; both get floats as float64.
    `inplace` names the arguments that `fn` is meant to overwrite; a change to any other is a fault.
    """
    given = given_bound(rtol, atol)
    arguments = Arguments(fn, args, kwargs).with_parameters()
    arguments = arguments.writing(Writable.of(arguments, inplace).inputs)
    reference = reference_for(arguments, ref, against)
    if reference is None:
        raise UsageError(
            "check_output needs against=, a function or module that takes the same tensors, or "
            "ref=, a function of NumPy arrays. To compare with arrays that you already have, use "
            "assert_close."
        )
    call = arguments.bind()
    varied = [index for index in call.parameters if index not in reference.unseen]
    check = partial(check_against_reference, reference=reference, given=given, seed=seed)
    with call.isolated(gradients=False):
        call.in_each_configuration(partial(with_varied_parameters, call, varied, seed, check))


def check_against_reference(
    call: Call, reference: Reference, given: Bound | None = None, seed: int = 0
) -> None:
    """Check the values at one input, where the operator gets its tensors just as the user's are."""
    arguments, framework = reference.arguments, reference.arguments.framework
    tensors = [
        framework.tracked(tensor) if framework.is_tracked(like) else tensor
        for tensor, like in zip(call.tensors({}), arguments.originals, strict=True)
    ]
    with reference.operator_errors():
        result = arguments.run(tensors)
    require_unmodified(call, tensors, arguments.written)
    with reference.errors():
        wanted, left = reference.run(call.inputs)
    # An argument that both have overwritten is a result too.
    written = [at for at in arguments.written if _has_changed(call.inputs[at], left[at])]

    def pairs_of(ours: Run, theirs: Run) -> list[Pair]:
        sides = [("out", ours[0], theirs[0])]
        sides += [(call.label(at).name, ours[1][at], theirs[1][at]) for at in written]
        return [it for name, a, b in sides for it in paired(a, b, name, ReferenceConflict)]

    def expected(inputs: list[Array]) -> list[Array]:
        return [pair.expected for pair in pairs_of((result, tensors), reference.run(inputs))]

    def actual(inputs: list[Array]) -> list[Array]:
        moved = replace(call, inputs=inputs).tensors({})
        return [
            pair.actual.copy() for pair in pairs_of((arguments.run(moved), moved), (wanted, left))
        ]

    pairs = pairs_of((result, tensors), (wanted, left))
    _require_values(pairs)
    sensitivity = Sensitivity(expected, [widen(array) for array in call.inputs], seed)
    require_fitting_dtypes(
        pairs,
        call,
        reference,
        lambda out, at: at in reference.unseen or sensitivity.depends(out, at),
    )
    # Copied, because the operator may reuse its output buffer when it is run again below.
    pairs = [replace(pair, actual=pair.actual.copy()) for pair in pairs]
    try:
        check_values(call, pairs, given, sensitivity)
    except Mismatch:
        if given or not reference.unseen:
            raise
        # Only the operator can show how far the rounding of those parameters moves its results.
        check_values(call, pairs, None, Sensitivity(actual, call.inputs, seed), own_spread=True)
    if not given:
        _require_unbiased(call, pairs, reference, actual, expected)
    _require_numbers(f"Output of {call.name}", pairs, wanted, "out", call.inputs)


def _has_changed(before: Array, tensor: Tensor) -> bool:
    framework = framework_of(tensor)
    return bool(framework and change_text("", widen(before), widen(framework.to_numpy(tensor))))


def _require_unbiased(
    call: Call, pairs: list[Pair], reference: Reference, actual: Function, expected: Function
) -> None:
    """The allowance for a chain of half-precision roundings is none for a steady factor."""
    floats = [at for at, array in enumerate(call.inputs) if is_inexact(array.dtype)]
    movable = [index for index in floats if index not in reference.unseen]
    for output, pair in enumerate(pairs):
        if not is_inexact(pair.actual.dtype):
            continue
        working = compute_precision([pair.actual.dtype, *(call.inputs[at].dtype for at in floats)])
        bias = Bias(actual, expected, call.inputs, movable, working)
        if not bias.may_show(pair.actual, pair.expected):
            continue
        allowed, peer = _FAIR_BEYOND_GRADIENTS * working.unit, None
        if isinstance(reference, TensorReference) and not reference.is_operator:
            with suppress(Exception):  # If it lacks the operator's dtype, it excuses nothing.
                peer = reference.narrow(call.inputs)[pair.name]
        if (factor := bias.steady(output, pair, allowed, peer)) is not None:
            headline = f"Output of {call.name} is wrong in {pair.name} ({array_text(pair.actual)})"
            raise Mismatch(bias.finding("value", headline, pair, factor))


def check_values(
    call: Call,
    pairs: list[Pair],
    given: Bound | None,
    sensitivity: Sensitivity,
    *,
    own_spread: bool = False,
) -> None:
    """Compare a call's outputs, where `sensitivity` measures the reference or else the operator."""
    follows = cache(partial(_follows_closely, call, sensitivity))
    tf32 = cache(partial(tf32_outputs, call))

    def rerun(name: str) -> Array:
        return call.run({}).get(name, np.zeros(0))

    def modelled(output: int, pair: Pair) -> Pair:
        if not (dtypes := _computed_in(call, pair, partial(sensitivity.depends, output))):
            return pair
        unordered = partial(sums_in_any_order, call, partial(rerun, pair.name))
        tests = follows, lambda: pair.name in tf32(), unordered
        model = ErrorModel(coarsest(dtypes), sensitivity, output, own_spread, *tests)
        return replace(pair, model=model)

    # Copied, because the operator may reuse its output buffer when it is run again below.
    pairs = [replace(pair, actual=pair.actual.copy()) for pair in pairs]
    pairs = [modelled(output, pair) for output, pair in enumerate(pairs)]
    try:
        compare_pairs(f"Output of {call.name}", pairs, given)
    except Mismatch:
        if finding := randomness(call):
            raise Mismatch(finding) from None
        raise


def _computed_in(call: Call, pair: Pair, depends: Callable[[int], bool]) -> list[np.dtype[Any]]:
    """The floating types that a result may have passed through."""
    own = [array.dtype for array in (pair.actual, pair.expected) if is_inexact(array.dtype)]
    # Float8 is a storage format: kernels widen it before they compute.
    steps = {
        index: precision(array.dtype).eps
        for index, array in enumerate(call.inputs)
        if is_inexact(array.dtype) and precision(array.dtype).bits > 8
    }
    # An input that is coarser than the result and the other inputs counts only where it is used.
    usual = max([min(steps.values(), default=0), *(precision(dtype).eps for dtype in own)])
    return own + [call.inputs[at].dtype for at in steps if steps[at] <= usual or depends(at)]


def _require_values(pairs: list[Pair]) -> None:
    if not pairs:
        message = "Nothing was compared: neither side holds a tensor or a number. Missing return?"
        raise Inconclusive(Finding("unchecked", message))


def _require_numbers(
    subject: str, pairs: list[Pair], expected: Any, root: str, inputs: Sequence[Array] = ()
) -> None:
    """Two unrelated computations agree on NaN, unless it was written down or passed in."""
    for pair in pairs:
        if not (pair.actual.size and np.isnan(sample(pair.expected)).all()):
            continue
        is_computed = framework_of(dict(leaves(expected, root)).get(pair.name))
        is_passed_in = any(np.isnan(array).any() for array in inputs)
        if is_computed and not is_passed_in and np.isnan(pair.expected).all():
            reason = (
                "both sides are NaN throughout. Use inputs inside the domain. If NaN is the right "
                "answer, expect it as math.nan or a list of that, or pass a NaN to check_output."
            )
            raise Inconclusive(blind_finding(subject, pair, reason))


def _follows_closely(call: Call, sensitivity: Sensitivity) -> bool:
    """Whether a float64 operator responds in proportion to steps that float32 would lose."""
    signs = sensitivity.signs()

    def response(size: float) -> Array:
        outputs = call.run(dict(enumerate(sensitivity.perturbed(signs, size)))).values()
        return np.concatenate([widen(sample(output)) for output in outputs])

    try:
        centre = response(0)
        fine, coarse = response(_BELOW_SINGLE) - centre, response(_BELOW_SINGLE * 2**10) - centre
    except Exception:  # The steps left the operator's domain, so they earn it no allowance.
        return False
    strays = np.abs(fine * 2**10 - coarse) > np.abs(coarse) / 2
    return bool(np.count_nonzero(strays) * 2 <= np.count_nonzero(coarse))

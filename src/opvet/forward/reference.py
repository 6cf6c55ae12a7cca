"""Hold an operator to its reference at one input."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opvet.call.call import Call
from opvet.call.reference import Reference, TensorReference
from opvet.call.writes import change_text, require_unmodified
from opvet.compare.bias import Bias
from opvet.compare.patterns import array_text
from opvet.compare.perturb import Function, Sensitivity
from opvet.compare.precision import (
    Array,
    compute_precision,
    is_inexact,
    sample,
    widen,
)
from opvet.compare.scan import Bound
from opvet.compare.structure import leaves
from opvet.compare.values import Pair, blind_finding
from opvet.findings import Finding, Inconclusive, Mismatch, ReferenceConflict
from opvet.forward.dtypes import require_fitting_dtypes
from opvet.forward.errors import check_values
from opvet.forward.nesting import paired
from opvet.frameworks import framework_of
from opvet.frameworks.protocol import Tensor

__tracebackhide__ = True

# With this many further roundings of bias, all that lies within one `eps` of the truth passes.
_FAIR_BEYOND_GRADIENTS = 0.5

Run = tuple[Any, Sequence[Tensor]]
"""A result, and the inputs as the function has left them."""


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

    def expected(inputs: list[Array], wide: bool = True) -> list[Array]:
        theirs = reference.run(inputs, wide=wide)
        return [pair.expected for pair in pairs_of((result, tensors), theirs)]

    def actual(inputs: list[Array]) -> list[Array]:
        moved = replace(call, inputs=inputs).tensors({})
        return [
            pair.actual.copy() for pair in pairs_of((arguments.run(moved), moved), (wanted, left))
        ]

    pairs = pairs_of((result, tensors), (wanted, left))
    require_values(pairs)
    sensitivity = Sensitivity(expected, [widen(array) for array in call.inputs], seed)
    require_fitting_dtypes(
        pairs,
        call,
        reference,
        lambda out, at: at in reference.unseen or sensitivity.depends(out, at),
    )
    # Copied, because the operator may reuse its output buffer when it is run again below.
    pairs = [replace(pair, actual=pair.actual.copy()) for pair in pairs]
    # NumPy adds up half types in their own dtype, which no sound kernel does.
    is_peer = isinstance(reference, TensorReference) and not reference.is_operator
    narrow = Sensitivity(partial(expected, wide=False), call.inputs, seed) if is_peer else None
    try:
        check_values(call, pairs, given, sensitivity, narrow=narrow)
    except Mismatch:
        if given or not reference.unseen:
            raise
        # Only the operator can show how far the rounding of those parameters moves its results.
        check_values(call, pairs, None, Sensitivity(actual, call.inputs, seed), own_spread=True)
    if not given:
        _require_unbiased(call, pairs, reference, actual, expected)
    require_numbers(f"Output of {call.name}", pairs, wanted, "out", call.inputs)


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


def require_values(pairs: list[Pair]) -> None:
    if not pairs:
        message = "Nothing was compared: neither side holds a tensor or a number. Missing return?"
        raise Inconclusive(Finding("unchecked", message))


def require_numbers(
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

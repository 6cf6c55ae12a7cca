"""Check gradients against those that a reference's autograd gives in float64."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from opvet.call.backward import Backward, or_zeros
from opvet.call.call import Call
from opvet.call.reference import TensorReference
from opvet.call.writes import Writable
from opvet.compare.patterns import array_text
from opvet.compare.precision import Array, compute_precision, precision, sample, typical
from opvet.compare.scan import Wrong
from opvet.compare.tolerance import lost_in_sums
from opvet.compare.values import Pair, describe
from opvet.findings import Finding, Inconclusive, Mismatch, ReferenceConflict, UsageError
from opvet.frameworks.layout import as_it_is, broadcast, scattered
from opvet.gradient.agreement import Allowance, Comparison
from opvet.gradient.connected import ignored_inputs, with_missing_named
from opvet.gradient.contract import Contract, gross_misses
from opvet.gradient.factors import RandomFactors
from opvet.gradient.higher import backward_call, differentiating_twice
from opvet.gradient.selection import require_no_hidden_parameters

__tracebackhide__ = True

# Over a longer axis, a sum of random cotangents is too small beside one of them to show a fault.
_LONG_AXIS = 16
# From this size on, a pass of the reference takes long enough to be worth saving.
_LARGE = 1 << 20
# A corner that is at least this share of an axis's length stands out in a mean along that axis.
_STANDS_OUT = 1 / 4


class Sides(NamedTuple):
    """An operator and its reference, after their forward passes."""

    narrow: Backward
    wide: Backward
    peer: Callable[[], Call] | None
    """The reference in the operator's dtypes, unless it is the operator itself."""


def check_against(
    call: Call,
    reference: TensorReference,
    wrt: Sequence[int],
    *,
    order: int,
    rtol: float,
    seed: int,
    writable: Writable | None,
) -> Backward:
    """Compare gradients with the reference's. With `writable`, test the backward's contract too."""
    narrow, wide, peer = sides_of(call, reference, wrt)
    rng = RandomFactors(seed)
    cotangents = _cotangents(narrow, wide, rng)
    corners = _corners(cotangents)
    wide.keeps = bool(corners)
    contract = Contract(
        narrow, {it: cotangents[it] for it in narrow.differentiable if it in cotangents}, wrt
    )
    if writable:
        contract.require_harmless(writable, scattered)
    given = contract.usual
    if not wide.differentiable and any(it is not None and it.any() for it in given.values()):
        raise UsageError(
            f"The results of the reference have no gradient, unlike those of {call.name}. Does it "
            "run under no_grad, or detach them? If it only gives values, leave against= out here."
        )
    with reference.errors():
        comparison = _comparison(narrow, wide, cotangents, wrt, rtol, peer, given)
    _require_agreement(comparison)
    if corners:
        further = comparison.under(corners)
        _require_agreement(further, "for a cotangent that is zero but in its corners")
    contract.require_any_layout(scattered)
    contract.require_any_layout(broadcast)
    if writable:
        contract.require_partial_passes()
    if doubts := [*_ignored(comparison), *_without_evidence(comparison)]:
        raise Inconclusive(*doubts)
    if order > 1:
        _check_second_order(comparison, peer, rng)
    return narrow


def check_as_used(sides: Sides, wrt: Sequence[int], real: Mapping[str, Array]) -> None:
    """Compare one use of an operator in a model: for random cotangents, then for the `real` ones.

    It is not asked what other callers may need, and may ignore what the reference ignores too.
    """
    narrow, wide, peer = sides
    require_no_hidden_parameters(narrow)
    cotangents = _cotangents(narrow, wide, RandomFactors(0))
    used = {name: real[name] for name in cotangents if name in real}

    def compare() -> None:
        comparison = _comparison(narrow, wide, cotangents, wrt, 0.0, peer)
        _require_agreement(comparison, lost=lost_in_sums)
        doubts = _without_evidence(comparison)
        if used:
            further = comparison.under(used, as_it_is)
            _require_agreement(further, "for the cotangent that it gets in the model", lost_in_sums)
        if doubts:
            raise Inconclusive(*doubts)

    narrow.keeps = wide.keeps = True
    try:
        compare()
    except Exception:  # A kernel may not survive a kept graph, and no training step keeps one.
        narrow.start_afresh()
        wide.start_afresh()
        compare()


def sides_of(call: Call, reference: TensorReference, wrt: Sequence[int]) -> Sides:
    def reference_call(*, wide: bool) -> Call:
        whole = reference.call(call.inputs, wide=wide)
        return whole if call.kept is None else whole.keeping(call.kept)

    with reference.operator_errors():
        narrow = Backward(call, call.tracked or wrt)
    narrow.require_outputs()
    with reference.errors():
        wide = Backward(reference_call(wide=True), wrt)
    _require_same_outputs(narrow, wide)
    return Sides(
        narrow, wide, None if reference.is_operator else partial(reference_call, wide=False)
    )


def _comparison(
    narrow: Backward,
    wide: Backward,
    cotangents: dict[str, Array],
    wrt: Sequence[int],
    rtol: float,
    peer: Callable[[], Call] | None,
    given: dict[int, Array | None] | None = None,
) -> Comparison:
    dtypes = [
        array.dtype for array in (*cotangents.values(), *(narrow.call.inputs[at] for at in wrt))
    ]
    working = compute_precision(dtypes)
    peer_backward = cache(lambda: Backward(peer(), wrt) if peer else None)
    return Comparison(narrow, wide, cotangents, wrt, working, rtol, peer=peer_backward, given=given)


def _require_same_outputs(narrow: Backward, wide: Backward) -> None:
    forms = [{name: it.shape for name, it in side.outputs.items()} for side in (narrow, wide)]
    if forms[0] != forms[1]:
        ours, theirs = (", ".join(f"{name} {shape}" for name, shape in it.items()) for it in forms)
        message = (
            f"The floating results of {narrow.call.name} are {ours}, and the reference's are "
            f"{theirs or 'none'}. Check the reference first, then the operator."
        )
        kind = "shape" if forms[0].keys() == forms[1].keys() else "structure"
        raise ReferenceConflict(Finding(kind, message))


def _cotangents(narrow: Backward, wide: Backward, rng: RandomFactors) -> dict[str, Array]:
    """Draw cotangents for the results with a gradient and a finite value in the reference."""
    cotangents = {}
    for name in wide.differentiable or wide.outputs:
        cotangent = rng.like(narrow.outputs[name])
        if not np.isfinite(wide.outputs[name].sum()):
            cotangent[~np.isfinite(wide.outputs[name])] = 0
        cotangents[name] = cotangent
    return cotangents


def _corners(cotangents: dict[str, Array]) -> dict[str, Array]:
    """Make cotangents that are zero except in the corners, where loops begin and end.

    All the rest of a gradient then comes from the sums inside the backward, each with one term.
    The corners of a large cotangent are made heavy in place, which shows nearly as much.
    """
    corners = {}
    for name, cotangent in cotangents.items():
        longest = max(cotangent.shape, default=0)
        if longest <= _LONG_AXIS or not cotangent.size:
            continue
        places = np.ix_(*([0, -1] for _ in cotangent.shape))
        # One corner then weighs about as much as all the other elements do together.
        weight = 2 ** (cotangent.size.bit_length() // 2)
        has_room = weight**2 < precision(cotangent.dtype).largest
        if cotangent.size >= _LARGE and weight >= _STANDS_OUT * longest and has_room:
            cotangent[places] *= weight
        else:
            corners[name] = np.zeros_like(cotangent)
            corners[name][places] = cotangent[places]
    return {name: np.zeros_like(it) for name, it in cotangents.items() if corners} | corners


def _require_agreement(
    comparison: Comparison,
    special: str = "",
    lost: Callable[[Array, Array], float] = lambda *_: 0.0,
) -> None:
    """Raise if the gradients differ, or if zeros would pass for cotangents that are not `special`.

    `lost` gives the error that is always allowed, from a gradient and the expected one.
    """
    narrow, faults, doubts = comparison.narrow, [], []
    assert comparison.given is not None
    for index in comparison.wrt:
        allowed = lost(comparison.actual[index], comparison.expected[index])
        outcome = comparison.outcome(index, allowed)
        if isinstance(outcome, Wrong):
            finding = comparison.wrong_finding(index, outcome, "the reference")
            remark = _remark(comparison, index, special)
            faults.append(replace(finding, message=finding.message + remark))
        elif special or comparison.is_cancelled(index):
            continue
        elif _accepts_zeros(comparison, index, outcome):
            doubts.append(_lost_in_rounding(narrow.call, index))
        elif biased := comparison.bias_finding(index):
            faults.append(biased)
    if faults:
        raise Mismatch(*with_missing_named(faults, narrow.call, comparison.given))
    if doubts:
        raise Inconclusive(*doubts)


def _remark(comparison: Comparison, index: int, special: str) -> str:
    detached = [
        it for it in comparison.wide.differentiable if it not in comparison.narrow.differentiable
    ]
    if comparison.stated[index] is None:
        return "\n  The reference gives it no gradient at all (None)."
    if detached and comparison.narrow.differentiable:
        return (
            f"\n  {', '.join(detached)} has a gradient in the reference alone. If it is not "
            "detached by accident, detach it there too."
        )
    return special and f"\n  {special}"


def _accepts_zeros(comparison: Comparison, index: int, allowance: Allowance) -> bool:
    """Tell whether a gradient that is not zero could be replaced by zeros, and still pass."""
    expected, size = comparison.expected[index], comparison.size(index)
    widest = allowance.strict + allowance.chain + allowance.rarely
    if not size or (
        np.ndim(widest.absolute) == 0 and widest.absolute < size * (1 - widest.relative)
    ):
        return False
    return allowance.misses(np.zeros_like(comparison.actual[index]), expected) is None


def _lost_in_rounding(call: Call, index: int) -> Finding:
    label = call.label(index)
    message = (
        f"The gradient of {call.name} for {label.title} ({array_text(call.inputs[index])}) was not "
        "really checked: at these inputs the bound would accept zeros too.\n"
        "  Use other inputs, a wider dtype or a smaller rtol, or leave it out with wrt=."
    )
    return Finding("unchecked", message, tensor=label.name)


def _ignored(comparison: Comparison) -> list[Finding]:
    call = comparison.narrow.call
    silent = [at for at in comparison.wrt if not comparison.size(at)]
    if call.framework.reports_unused:
        silent = [at for at in silent if comparison.given and comparison.given[at] is None]
    # A parameter that the reference has and leaves unused too is a part of neither function.
    silent = [at for at in silent if at not in call.parameters or comparison.stated[at] is not None]
    return ignored_inputs(call, comparison.narrow.outputs, silent)


def _without_evidence(comparison: Comparison) -> list[Finding]:
    """Return a finding for each gradient that would agree whatever the backward did."""
    call, wide, doubts = comparison.narrow.call, comparison.wide, []
    for name, output in wide.outputs.items():
        if output.size and np.isnan(sample(output)).all() and np.isnan(output).all():
            message = f"{name} of the reference is NaN throughout. Use inputs inside the domain."
            doubts.append(Finding("unchecked", message, tensor=name))
    for index, stated in comparison.stated.items():
        if stated is not None and stated.size and not comparison.size(index):
            is_undefined = not np.isfinite(stated).any()
            doubts += [_lost_in_rounding(call, index)] if is_undefined else []
    cancelled = [at for at in comparison.wrt if comparison.is_cancelled(at)]
    if len(cancelled) == len(comparison.wrt) and any(map(comparison.size, cancelled)):
        doubts += [_lost_in_rounding(call, index) for index in cancelled]
    return doubts


def _check_second_order(
    first: Comparison, peer: Callable[[], Call] | None, rng: RandomFactors
) -> None:
    """Compare each backward pass in turn, as an operator of the inputs and the cotangents."""
    count, wrt = len(first.narrow.call.inputs), first.wrt
    variables = [*wrt, *range(count, count + len(first.cotangents))]

    def second(call: Call, outputs: dict[str, Array]) -> Call:
        seeds = {name: it.astype(outputs[name].dtype) for name, it in first.cotangents.items()}
        return backward_call(call, wrt, seeds)

    def peer_call() -> Call:
        assert peer
        return second(peer(), first.narrow.outputs)

    with differentiating_twice(first.wide.call):
        wide = Backward(second(first.wide.call, first.wide.outputs), variables)
    with differentiating_twice(first.narrow.call):
        narrow = Backward(second(first.narrow.call, first.narrow.outputs), variables)
        cotangents = _cotangents(narrow, wide, rng)
        given = narrow.gradients(cotangents)
    with differentiating_twice(first.wide.call):
        comparison = _comparison(
            narrow, wide, cotangents, variables, first.rtol, peer and peer_call, given
        )
    _require_agreement(comparison)
    for index, name in zip(wrt, narrow.outputs, strict=True):
        _check_forward_mode(first, wide, index, name, rng.like(narrow.outputs[name]))


def _check_forward_mode(
    first: Comparison, second: Backward, index: int, name: str, tangent: Array
) -> None:
    """Compare a tangent with the gradient of the reference's backward for its cotangents."""
    call, framework = first.narrow.call, first.narrow.call.framework
    seed = framework.from_numpy(tangent.copy(), call.templates[index])
    tangents = framework.jvp(call.function, call.tensors({}), index, seed)
    if tangents is None or not tangent.size:
        return
    stated = second.gradients({name: tangent})
    for at, output in enumerate(first.cotangents, len(call.inputs)):
        like = first.narrow.outputs[output]
        actual = or_zeros(
            framework.to_numpy(tangents[output]) if output in tangents else None, like
        )
        pair = Pair(f"the tangent of {output}", actual, or_zeros(stated[at], like))
        if wrong := gross_misses(actual, pair.expected, typical(pair.expected, 1)):
            label = call.label(index)
            headline = f"Forward-mode derivative of {call.name} is wrong for {label.title}"
            text = describe(headline, pair, wrong, "got {}, the reference {}")
            raise Mismatch(replace(pair.finding("gradient", text, wrong), tensor=label.name))

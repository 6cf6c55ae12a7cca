"""Checks of forward values."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from numbers import Number
from typing import Any

import numpy as np

from opvet.call.accelerator import sums_in_any_order, tf32_outputs
from opvet.call.call import Arguments, Call
from opvet.call.repeat import randomness
from opvet.compare.patterns import element_text, numbers_text, shape_text
from opvet.compare.perturb import Sensitivity
from opvet.compare.precision import Array, category, coarsest, is_inexact, precision, sample, widen
from opvet.compare.scan import Bound, scan
from opvet.compare.structure import children, leaves
from opvet.compare.tolerance import ErrorModel, given_bound
from opvet.compare.values import Pair, blind_finding, compare_pairs
from opvet.findings import Finding, Inconclusive, Mismatch, ReferenceConflict, UsageError
from opvet.frameworks import framework_of
from opvet.frameworks.protocol import Framework, Tensor
from opvet.frameworks.resident import passes_on_device

__tracebackhide__ = True

# A relative step that float32 cannot see, and that float64 follows to six digits.
_BELOW_SINGLE = 2.0**-30
_CHECK_REFERENCE = "Check the reference first, then the operator."


def assert_close(
    actual: Any, expected: Any, *, rtol: float | None = None, atol: float | None = None
) -> None:
    """Check that two tensors, or nestings of tensors, agree as closely as their dtype allows.

    Shapes and dtypes must be equal. Integers and booleans are compared exactly.
    """
    given = given_bound(rtol, atol)

    def compare(resident: Framework | None) -> None:
        pairs = list(_paired(actual, expected, "actual", Mismatch, resident))
        for pair in pairs:
            if pair.actual.dtype != pair.expected.dtype:
                raise Mismatch(_dtype_finding(pair, "Cast one of them if that is intended."))
        _require_values(pairs)
        compare_pairs("The result", pairs, given)
        _require_numbers("The result", pairs, expected, "actual")

    tensors = [leaf for _, leaf in leaves((actual, expected))]
    framework = framework_of(tensors[0]) if tensors else None
    if not (framework and passes_on_device(framework, tensors, compare)):
        compare(None)


def check_output(
    fn: Callable[..., Any],
    *args: Any,
    ref: Callable[..., Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    inplace: int | Collection[int] = (),
    seed: int = 0,
) -> None:
    """Check `fn(*args)` against `ref`, with a bound derived for each element.

    `ref` gets NumPy arrays: floats widened to float64, the rest unchanged. `inplace` gives the
    positions of arguments that `fn` is meant to overwrite; a change to any other is a fault.
    """
    if not callable(ref):
        raise UsageError(
            "check_output needs ref=, a function of NumPy arrays that computes the right result. "
            "To compare with arrays that you already have, use assert_close."
        )
    given = given_bound(rtol, atol)
    arguments = Arguments(fn, args)
    call = arguments.bind()
    writable = writable_inputs(arguments, inplace)

    def run_reference(inputs: Sequence[Array]) -> Any:
        try:
            return ref(*arguments.rebuilt([widen(array) for array in inputs], widen))
        except Exception as error:
            error.add_note("Raised by ref, which gets NumPy arrays with floats as float64.")
            raise

    with call.isolated():
        tensors = call.tensors({})
        result = fn(*arguments.rebuilt(tensors))
        require_unmodified(call, tensors, writable)
        wanted = run_reference(call.inputs)
        pairs = list(_paired(result, wanted, "out", ReferenceConflict))
        _require_values(pairs)
        for pair in pairs:
            _require_fitting_dtype(pair, call)

        def reference(inputs: list[Array]) -> list[Array]:
            moved = _paired(result, run_reference(inputs), "out", ReferenceConflict)
            return [pair.expected for pair in moved]

        sensitivity = Sensitivity(reference, [widen(array) for array in call.inputs], seed)
        check_values(call, pairs, given, sensitivity)
        _require_numbers(f"Output of {call.name}", pairs, wanted, "out", call.inputs)


def writable_inputs(arguments: Arguments, inplace: int | Collection[int]) -> list[int]:
    """The indices of the tensors in the arguments that `inplace` gives by position."""
    allowed = {inplace} if isinstance(inplace, int) else set(inplace)
    if stray := [at for at in allowed if isinstance(at, bool) or at not in arguments.positions]:
        raise UsageError(f"inplace takes positions of tensor arguments, such as 0, not {stray[0]}.")
    return [index for index, at in enumerate(arguments.positions) if at in allowed]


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


def require_unmodified(call: Call, tensors: Sequence[Tensor], writable: Collection[int]) -> None:
    """Raise if a run on `tensors` left any of them different from the call's inputs."""
    for index, (before, tensor) in enumerate(zip(call.inputs, tensors, strict=True)):
        if index in writable or not call.framework.mutable:
            continue
        after = call.framework.to_numpy(tensor)
        if after.shape != before.shape:
            change = f"its shape became {shape_text(after.shape)}"
        elif wrong := scan(after, before, Bound()):
            place = wrong.places[0]
            old, new = numbers_text(before.flat[place].item(), after.flat[place].item())
            where = element_text(call.label(index).name, before.shape, place)
            change = f"{wrong.count:,} of {before.size:,} elements; {where} was {old}, is now {new}"
        else:
            continue
        message = (
            f"{call.name} modified {call.label(index).title}: {change}\n"
            "  If it is meant to, give the argument's position as inplace=."
        )
        raise Mismatch(Finding("input-modified", message, tensor=call.label(index).name))


def _dtype_finding(pair: Pair, advice: str) -> Finding:
    types = f"{pair.actual.dtype}, expected {pair.expected.dtype}"
    return Finding("dtype", f"{pair.name} has dtype {types}. {advice}", tensor=pair.name)


def _paired(
    actual: Any, expected: Any, name: str, conflict: type[Mismatch], via: Framework | None = None
) -> Iterator[Pair]:
    """Walk two nestings together, and yield the arrays at their leaves."""
    advice = f" {_CHECK_REFERENCE}" if conflict is ReferenceConflict else ""
    got, wanted = _as_array(actual, expected, via), _as_array(expected, actual, via)
    if got is not None and wanted is not None:
        if got.shape != wanted.shape:
            shapes = f"{got.shape}, expected {wanted.shape}"
            raise conflict(Finding("shape", f"{name} has shape {shapes}.{advice}", tensor=name))
        yield Pair(name, got, wanted)
        return
    ours, theirs = children(actual), children(expected)
    if ours is not None and theirs is not None and ours.keys() == theirs.keys():
        for step in ours:
            yield from _paired(ours[step], theirs[step], name + step, conflict, via)
    elif ours is not None or theirs is not None or type(actual) is not type(expected):
        outlines = f"{_outline(actual)}, expected {_outline(expected)}"
        raise conflict(Finding("structure", f"{name} is {outlines}.{advice}", tensor=name))
    elif actual != expected:
        message = f"{name} is {actual!r}, expected {expected!r}."
        raise Mismatch(Finding("value", message, tensor=name))


def _as_array(value: Any, other: Any, via: Framework | None) -> Array | None:
    """Python numbers have no dtype, so they adopt that of a tensor on the other side."""
    if framework := framework_of(value):
        array = (via or framework).to_numpy(value)
        if category(array.dtype) == "other":
            raise UsageError(f"Arrays of dtype {array.dtype} cannot be compared; pass numbers.")
        return array
    partner = framework_of(other)
    listed = partner and isinstance(value, list | tuple)
    items = [leaf for _, leaf in leaves(value)] if listed else [value]
    if not all(isinstance(item, Number) for item in items):
        return None
    try:
        array = np.asarray(value)
    except ValueError:  # Ragged lists are a nesting, not an array.
        return None
    if partner is None:
        return array
    dtype = partner.to_numpy(other).dtype
    with np.errstate(all="ignore"):
        fits = dtype.kind == "c" or not np.iscomplexobj(array)
        if fits and (is_inexact(dtype) or np.array_equal(array.astype(dtype), array)):
            return array.astype(dtype)
    return array


def _outline(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"a mapping with keys {list(value)}"
    if isinstance(value, list | tuple):
        return f"a {type(value).__name__} of {len(value)}"
    return "a tensor" if framework_of(value) else f"of type {type(value).__name__}"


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


def _require_fitting_dtype(pair: Pair, call: Call) -> None:
    """The reference works in float64, so it fixes the dtype only where it chose another."""
    got, wanted = pair.actual.dtype, pair.expected.dtype
    if category(got) != category(wanted):
        raise Mismatch(_dtype_finding(pair, _CHECK_REFERENCE))
    if is_inexact(got):
        require_precise_enough(pair, call, "in the reference")


def require_precise_enough(pair: Pair, call: Call, where: str) -> None:
    """A narrower result would widen its own bound. Nothing returns float8 by accident."""
    got = pair.actual.dtype
    inputs = [array.dtype for array in call.inputs if is_inexact(array.dtype)]
    entitled = coarsest([pair.expected.dtype, *inputs])
    if inputs and precision(got).eps > entitled.eps and precision(got).bits > 8:
        message = (
            f"{call.name} gives {pair.name} the dtype {got}, less precise than {entitled.real}. "
            f"If that is intended, cast to {got} {where}."
        )
        raise Mismatch(Finding("dtype", message, tensor=pair.name))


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

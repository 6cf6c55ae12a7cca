"""Checks of forward values."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache, partial
from numbers import Number, Real
from typing import Any

import numpy as np

from opvet.compare.patterns import element_text, numbers_text, shape_text
from opvet.compare.perturb import Sensitivity
from opvet.compare.precision import Array, category, coarsest, is_inexact, precision, sample, widen
from opvet.compare.scan import Bound, scan
from opvet.compare.structure import children, leaves
from opvet.compare.tolerance import ErrorModel
from opvet.compare.values import Pair, compare_pairs
from opvet.findings import Finding, Inconclusive, Mismatch, ReferenceConflict, UsageError
from opvet.frameworks import framework_of
from opvet.frameworks.accelerator import sums_in_any_order, tf32_outputs
from opvet.frameworks.call import Arguments, Call
from opvet.frameworks.protocol import Framework, Tensor
from opvet.frameworks.repeat import randomness
from opvet.frameworks.resident import passes_on_device

# A relative step that float32 cannot see, and that float64 follows to six digits.
_BELOW_SINGLE = 2.0**-30


def assert_close(
    actual: Any, expected: Any, *, rtol: float | None = None, atol: float | None = None
) -> None:
    """Check that two tensors, or nestings of tensors, agree as closely as their dtype allows.

    Shapes and dtypes must be equal. Integers and booleans are compared exactly.
    """
    __tracebackhide__ = True
    given = given_bound(rtol, atol)

    def compare(resident: Framework | None) -> None:
        __tracebackhide__ = True
        pairs = list(_paired(actual, expected, "actual", Mismatch, resident))
        for pair in pairs:
            if pair.actual.dtype != pair.expected.dtype:
                raise Mismatch(dtype_finding(pair, "Cast one of them if that is intended."))
        _require_values(pairs)
        compare_pairs("The result", pairs, given)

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
    __tracebackhide__ = True
    if not callable(ref):
        raise UsageError(
            "check_output needs ref=, a function of NumPy arrays that computes the right result. "
            "To compare with arrays that you already have, use assert_close."
        )
    given = given_bound(rtol, atol)
    arguments = Arguments(fn, args)
    call = arguments.bind()
    allowed = {inplace} if isinstance(inplace, int) else set(inplace)
    if stray := [at for at in allowed if isinstance(at, bool) or at not in arguments.positions]:
        raise UsageError(f"inplace takes positions of tensor arguments, such as 0, not {stray[0]}.")
    writable = [index for index, at in enumerate(arguments.positions) if at in allowed]

    def against_reference(result: Any, inputs: Sequence[Array]) -> list[Pair]:
        try:
            wanted = ref(*arguments.rebuilt([widen(array) for array in inputs], widen))
        except Exception as error:
            error.add_note("Raised by ref, which gets NumPy arrays with floats as float64.")
            raise
        return list(_paired(result, wanted, "out", ReferenceConflict))

    with call.isolated():
        tensors = call.tensors({})
        result = fn(*arguments.rebuilt(tensors))
        require_unmodified(call, tensors, writable)
        pairs = against_reference(result, call.inputs)
        _require_values(pairs)
        for pair in pairs:
            _require_fitting_dtype(pair, call)

        def reference(inputs: list[Array]) -> list[Array]:
            return [pair.expected for pair in against_reference(result, inputs)]

        spread = Sensitivity(reference, [widen(array) for array in call.inputs], seed)
        check_values(call, pairs, given, spread)


def check_values(
    call: Call,
    pairs: list[Pair],
    given: Bound | None,
    spread: Sensitivity,
    *,
    own_spread: bool = False,
) -> None:
    """Compare a call's outputs, where `spread` measures the reference or else the operator."""
    __tracebackhide__ = True
    # Copied, because the operator may reuse its output buffer when it is run again below.
    pairs = [Pair(pair.name, pair.actual.copy(), pair.expected) for pair in pairs]
    inexact = [array.dtype for array in call.inputs if is_inexact(array.dtype)]
    # Float8 is a storage format: kernels widen it before they compute.
    computed = [dtype for dtype in inexact if precision(dtype).bits > 8]
    follows = cache(partial(_follows_closely, call, spread))
    tf32 = cache(partial(tf32_outputs, call))

    def reads_tf32(name: str) -> bool:
        return name in tf32()

    def unordered(name: str) -> bool:
        return sums_in_any_order(call, lambda: call.run({}).get(name, np.zeros(0)))

    for output, pair in enumerate(pairs):
        floats = [each.dtype for each in (pair.actual, pair.expected) if is_inexact(each.dtype)]
        if floats or computed:
            evidence = follows, partial(reads_tf32, pair.name), partial(unordered, pair.name)
            setting = ErrorModel(coarsest(floats + computed), spread, output, own_spread, *evidence)
            pairs[output] = Pair(pair.name, pair.actual, pair.expected, setting)
    try:
        compare_pairs(f"Output of {call.name}", pairs, given)
    except Mismatch:
        if finding := randomness(call):
            raise Mismatch(finding) from None
        raise


def given_bound(rtol: float | None, atol: float | None) -> Bound | None:
    for name, value in (("rtol", rtol), ("atol", atol)):
        if value is not None and not (isinstance(value, Real) and float(value) >= 0):
            raise UsageError(f"{name} must be a number that is not negative, not {value!r}.")
    return None if rtol is None and atol is None else Bound(float(rtol or 0), float(atol or 0))


def require_unmodified(call: Call, tensors: Sequence[Tensor], writable: Collection[int]) -> None:
    """Raise if a run on `tensors` left any of them different from the call's inputs."""
    __tracebackhide__ = True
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


def dtype_finding(pair: Pair, advice: str) -> Finding:
    types = f"{pair.actual.dtype}, expected {pair.expected.dtype}"
    return Finding("dtype", f"{pair.name} has dtype {types}. {advice}".rstrip(), tensor=pair.name)


def _paired(
    actual: Any, expected: Any, name: str, conflict: type[Mismatch], via: Framework | None = None
) -> Iterator[Pair]:
    """Walk two nestings together, and yield the arrays at their leaves."""
    advice = " Check the reference first, then the operator." * (conflict is ReferenceConflict)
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
        raise Mismatch(
            Finding("value", f"{name} is {actual!r}, expected {expected!r}.", tensor=name)
        )


def _as_array(value: Any, other: Any, via: Framework | None) -> Array | None:
    """Python numbers have no dtype, so they adopt that of a tensor on the other side."""
    if framework := framework_of(value):
        array = (via or framework).to_numpy(value)
        if category(array.dtype) == "other":
            raise UsageError(f"Arrays of dtype {array.dtype} cannot be compared; pass numbers.")
        return array
    partner = framework_of(other)
    listed = partner and isinstance(value, list | tuple)
    if not all(
        isinstance(leaf, Number) for _, leaf in (leaves(value) if listed else [("", value)])
    ):
        return None
    try:
        array = np.asarray(value)
    except ValueError:  # Ragged lists are a nesting, not an array.
        return None
    if partner is None:
        return array
    dtype = partner.to_numpy(other).dtype
    with np.errstate(all="ignore"):
        fits = np.iscomplexobj(array) <= (dtype.kind == "c")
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


def _require_fitting_dtype(pair: Pair, call: Call) -> None:
    """The reference works in float64, so it fixes the dtype only where it chose another."""
    got, wanted = pair.actual.dtype, pair.expected.dtype
    if category(got) != category(wanted):
        raise Mismatch(dtype_finding(pair, "Check the reference first, then the operator."))
    if is_inexact(got):
        require_precise_enough(pair, call, "in the reference")


def require_precise_enough(pair: Pair, call: Call, where: str) -> None:
    """A narrower result would widen its own bound. Nothing returns float8 by accident."""
    __tracebackhide__ = True
    got = pair.actual.dtype
    inputs = [array.dtype for array in call.inputs if is_inexact(array.dtype)]
    entitled = coarsest([pair.expected.dtype, *inputs])
    if inputs and precision(got).eps > entitled.eps and precision(got).bits > 8:
        message = (
            f"{call.name} gives {pair.name} the dtype {got}, less precise than {entitled.real}. "
            f"If that is intended, cast to {got} {where}."
        )
        raise Mismatch(Finding("dtype", message, tensor=pair.name))


def _follows_closely(call: Call, spread: Sensitivity) -> bool:
    """Whether a float64 operator responds in proportion to steps that float32 would lose."""
    signs = spread.signs()

    def response(size: float) -> Array:
        outputs = call.run(dict(enumerate(spread.nudged(signs, size)))).values()
        return np.concatenate([widen(sample(output)) for output in outputs])

    try:
        centre = response(0)
        fine, coarse = response(_BELOW_SINGLE) - centre, response(_BELOW_SINGLE * 2**10) - centre
    except Exception:  # The steps left the operator's domain, so they prove nothing against it.
        return True
    strays = np.abs(fine * 2**10 - coarse) > np.abs(coarse) / 2
    return bool(np.count_nonzero(strays) * 2 <= np.count_nonzero(coarse))

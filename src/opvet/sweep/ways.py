"""Make one call in other ways, each of which must give what the plain call gives."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import TypeAlias

import ml_dtypes
import numpy as np

from opvet.compare.device import strided
from opvet.compare.patterns import shape_text
from opvet.compare.precision import Array, DType, category, coarsest, is_inexact, widen
from opvet.compare.scan import identical, scan
from opvet.compare.values import Pair, describe
from opvet.findings import Finding, Inconclusive, Mismatch
from opvet.frameworks.layout import aligned, placed
from opvet.frameworks.protocol import Function
from opvet.repro.script import far_strides
from opvet.sweep.probe import rough_bound, roughly_equal
from opvet.sweep.sample import Sample
from opvet.sweep.subject import (
    NO_ANSWER,
    Arrays,
    Discarded,
    OperatorRaised,
    OpUnderTest,
    Outputs,
    operator_errors,
)
from opvet.sweep.values import all_perturbed

Variants: TypeAlias = Iterator[tuple[str, Callable[[], Outputs]]]
"""Each variant has the words that say how it calls, and a function that gives its outputs."""

# An operator must accept these ways. It may refuse the others with any exception.
OWED_WAYS = ("address", "no-grad")
# A kernel loads no more than this many elements beyond a short row.
_BLOCK = 1024
_AUTOCAST_DTYPE = np.dtype(ml_dtypes.bfloat16)


def contradiction(subject: OpUnderTest, sample: Sample) -> Finding | None:
    """Call in the way that the sample's cause names, or after the sample's earlier call."""
    way, arrays = sample.cause, sample.arrays
    try:
        plain = subject.run(arrays)
    except NO_ANSWER as error:
        raise Discarded("there is nothing to compare it with") from error
    if sample.earlier:
        with suppress(*NO_ANSWER):
            subject.run(sample.earlier)
        return left_behind(subject, sample, plain)
    dtypes, is_refused = [array.dtype for array in arrays], False
    if way == "autocast":
        dtypes.append(_AUTOCAST_DTYPE)
    for how, run in WAYS[way](subject, arrays):
        try:
            found = disagreement(subject, how, run(), plain, dtypes)
        except Mismatch as mismatch:
            # A guarded kernel for one dtype has no other way to refuse the rest.
            if way != "mixed-dtypes":
                fault = mismatch.findings[0]
                return replace(fault, message=f"{fault.message}\n  {how}")
            is_refused = True
        except (OperatorRaised, Inconclusive) as error:
            if way in OWED_WAYS and isinstance(error, OperatorRaised):
                raise
            is_refused = True
        else:
            if found and _is_stable(subject, arrays):
                return found
    if is_refused:
        raise Discarded(f"the operator refuses a call of the kind {way}")
    return None


def left_behind(subject: OpUnderTest, sample: Sample, before: Outputs) -> Finding | None:
    """Return a finding if the sample's earlier call has changed its outputs for good."""
    shapes = ", ".join(shape_text(array.shape) for array in sample.earlier)
    how, dtypes = f"After an earlier call ({shapes})", [x.dtype for x in sample.arrays]
    with suppress(*NO_ANSWER):
        found = disagreement(subject, how, now := subject.run(sample.arrays), before, dtypes)
        if found and roughly_equal(now, subject.run(sample.arrays)):
            return found
    return None


def disagreement(
    subject: OpUnderTest, how: str, got: Outputs, plain: Outputs, dtypes: Sequence[DType]
) -> Finding | None:
    headline = f"{how}, the output of {subject.call.name} is wrong"
    for name in filter(got.__contains__, plain):
        pair = Pair(name, got[name], plain[name])
        if pair.actual.shape != pair.expected.shape:
            shapes = f"{name} has shape {pair.actual.shape}, and otherwise {pair.expected.shape}"
            return Finding("shape", f"{headline}: {shapes}", tensor=name)
        if identical(pair.actual, pair.expected):
            continue
        if wrong := scan(pair.actual, pair.expected, rough_bound(pair.expected, dtypes)):
            message = describe(headline, pair, wrong, "got {}, and otherwise {}")
            return pair.finding("value", message, wrong)
    return None


def _is_stable(subject: OpUnderTest, arrays: Arrays) -> bool:
    """Whether the result is well-conditioned, so that two right paths must nearly agree."""
    dtypes = [array.dtype for array in arrays if is_inexact(array.dtype)]
    size = 2 * coarsest([*dtypes, np.dtype(np.float32)]).eps
    nearby = all_perturbed(arrays, size, np.random.default_rng(0))
    with suppress(*NO_ANSWER):
        return roughly_equal(subject.run(arrays), subject.run(nearby))
    return False


def _floats(subject: OpUnderTest, arrays: Arrays) -> list[int]:
    floats = [at for at, array in enumerate(arrays) if is_inexact(array.dtype)]
    return [at for at in floats if at not in subject.call.parameters]


def _others(arrays: Arrays) -> list[Array]:
    """Return other floats, and the same indices so that they stay valid."""
    return [np.flip(x).copy() if is_inexact(x.dtype) else x for x in arrays]


def _at_an_odd_address(subject: OpUnderTest, arrays: Arrays) -> Variants:
    offsets = {at: 1 for at in range(len(arrays)) if at not in subject.call.parameters}
    shifted = replace(subject, call=replace(subject.call, offsets=offsets))
    if subject.call.framework.has_strides:
        yield "With inputs that start one element into their storage", partial(shifted.run, arrays)


def _with_far_rows(subject: OpUnderTest, arrays: Arrays) -> Variants:
    call = subject.call
    for at in _floats(subject, arrays) if call.framework.keeps_arrays(call.templates[0]) else ():
        for axis, steps in far_strides(arrays[at]).items():
            with suppress(MemoryError):  # The system may refuse to lend that many addresses.
                tensors = subject.at(arrays).tensors({})
                far = strided(placed(arrays[at], steps)[0], arrays[at].shape, steps, 0)
                tensors[at] = call.framework.from_numpy(far, tensors[at])
                how = f"With axis {axis} of {call.label(at).name} spread over 2**31 elements"
                yield how, partial(subject.run_on, tensors)


def _among_nans(subject: OpUnderTest, arrays: Arrays) -> Variants:
    """Surround the inputs with NaN, to catch a kernel that multiplies surplus loads by zero."""
    call = subject.call
    if not call.framework.keeps_arrays(call.templates[0]):
        return
    tensors = call.tensors({}, arrays)
    for at in _floats(subject, arrays):
        array = arrays[at]
        memory = aligned(array.size + 2 * _BLOCK, array.dtype)
        memory[:] = np.nan
        memory[_BLOCK:-_BLOCK] = array.ravel()
        whole = call.framework.from_numpy(memory, tensors[at])
        tensors[at] = whole[_BLOCK:-_BLOCK].reshape(array.shape)
    yield "With NaN in the memory before and after the inputs", partial(subject.run_on, tensors)


def _under(
    context: AbstractContextManager[object], subject: OpUnderTest, arrays: Arrays
) -> Outputs:
    with context:
        return subject.run(arrays)


def _in_inference(subject: OpUnderTest, arrays: Arrays) -> Variants:
    context = subject.call.framework.without_gradients()
    yield "With gradients switched off", partial(_under, context, subject, arrays)


def _under_autocast(subject: OpUnderTest, arrays: Arrays) -> Variants:
    context = subject.call.framework.autocast(subject.call.templates[0])
    yield "Under autocast", partial(_under, context, subject, arrays)


def _in_training(subject: OpUnderTest, arrays: Arrays) -> Variants:
    linearize = subject.call.linearize
    tracked = subject.through(lambda tensors: linearize(tensors, subject.wrt)[0].outputs)
    if subject.wrt:
        yield "With inputs that require gradients", partial(tracked.run, arrays)


def _aliased(subject: OpUnderTest, arrays: Arrays) -> Variants:
    # An in-place operator may read what it has already overwritten, unless it is pointwise.
    harmless = subject.properties.pointwise and len(subject.writable) == 1
    for pair in combinations(_floats(subject, arrays), 2):
        first, second = (arrays[at] for at in pair)
        alike = first.dtype == second.dtype and np.array_equal(first, second)
        if alike and (harmless or not set(pair) & set(subject.writable)):
            tensors = subject.at(arrays).tensors({})
            tensors[pair[1]] = tensors[pair[0]]
            names = " and ".join(subject.call.label(at).name for at in pair)
            yield f"With one tensor as {names}", partial(subject.run_on, tensors)


def _reusing_buffers(subject: OpUnderTest, arrays: Arrays) -> Variants:
    def refilled() -> Outputs:
        subject.run_on(tensors := subject.at(_others(arrays)).tensors({}))
        with operator_errors():
            for tensor, values in zip(tensors, subject.at(arrays).tensors({}), strict=True):
                tensor[...] = values
        return subject.run_on(tensors)

    def held(tensors: Sequence[object]) -> dict[str, object]:
        outputs = subject.call.function(tensors)
        subject.call.function(subject.at(_others(arrays)).tensors({}))
        return outputs

    if subject.call.framework.mutable:
        yield "With the inputs of an earlier call refilled in place", refilled
        yield "When it is read after a later call", partial(subject.through(held).run, arrays)


def _with_one_dtype_apart(subject: OpUnderTest, arrays: Arrays) -> Variants:
    """Give one argument another dtype that holds its values, so the result can only get finer."""
    wider = {"floating": {2: "float32", 4: "float64"}, "integer": {4: "int64", 8: "int32"}}
    dtypes = [wider.get(category(x.dtype), {}).get(x.itemsize, x.dtype) for x in arrays]
    converted = [array.astype(dtype) for array, dtype in zip(arrays, dtypes, strict=True)]

    def run(chosen: Collection[int]) -> Outputs:
        outputs = subject.run([converted[at] if at in chosen else x for at, x in enumerate(arrays)])
        # An epsilon may follow the dtype, so the result in the wider one is right too.
        with suppress(OperatorRaised):
            if {*chosen} < floats and roughly_equal(outputs, run(floats)):
                return {}
        return outputs

    floats, call = {at for at, x in enumerate(arrays) if is_inexact(x.dtype)}, subject.call
    parts = {call.label(at).name: {at} for at in range(len(arrays)) if at not in call.parameters}
    for name, chosen in (parts | {"the parameters": {*call.parameters}}).items():
        news = {
            converted[at].dtype.name for at in chosen if converted[at].dtype != arrays[at].dtype
        }
        exact = all(np.array_equal(widen(arrays[at]), widen(converted[at])) for at in chosen)
        if news and exact and floats - chosen and not chosen & {*subject.writable}:
            yield f"With {name} alone in {min(news)}", partial(run, chosen)


def _mapped(subject: OpUnderTest, arrays: Arrays) -> Variants:
    floats, others, call = _floats(subject, arrays), _others(arrays), subject.call

    def run(mapped: Function, axes: list[int | None]) -> Outputs:
        pairs = zip(others, arrays, axes, strict=True)
        stacked = [x if axis is None else np.stack([y, x], axis) for y, x, axis in pairs]
        outputs = subject.through(call.framework.fused(mapped, [])).run(stacked)
        return {name: np.asarray(output[1]) for name, output in outputs.items()}

    for chosen, place in ((floats, 0), (floats[:1], 9), (floats[1:], 1)):
        axes = [min(place, x.ndim) if at in chosen else None for at, x in enumerate(arrays)]
        if chosen and not subject.writable and (mapped := call.framework.vmap(call.function, axes)):
            yield f"Under vmap over the axes {axes}", partial(run, mapped, axes)


WAYS: Mapping[str, Callable[[OpUnderTest, Arrays], Variants]] = {
    "no-grad": _in_inference,
    "training": _in_training,
    "address": _at_an_odd_address,
    "far-stride": _with_far_rows,
    "surrounded": _among_nans,
    "aliased": _aliased,
    "refilled": _reusing_buffers,
    "mixed-dtypes": _with_one_dtype_apart,
    "autocast": _under_autocast,
    "vmap": _mapped,
}
"""The ways of calling, by the cause that names their findings."""

"""How long an axis can be made. It is decided by counts, so that every machine tries the same."""

import math
import sys
import tracemalloc
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from opvet.frameworks import Framework
from opvet.sweep.infer import VECTOR, Inference, largest
from opvet.sweep.space import MOST_ELEMENTS, Group, Shape, fits
from opvet.sweep.subject import OperatorRaised, operator_errors

# Just past 2^9, 2^10, 2^12 and 2^15, where blocks end and 16-bit indices overflow.
_LADDER = (515, 1031, 4099, 32835)
# Work is counted at the first rung and at a quarter of it, and estimated for the others.
_COUNTED = (_LADDER[0] // 4, _LADDER[0])
# The limits of one run. The bytes are for its largest tensor, and there are a few such at a time.
_MOST_BYTES, _MOST_LINES = 64 << 20, 1 << 21


def slim_shapes(inference: Inference) -> list[Shape]:
    """Shapes beside which one axis can be long."""
    space = inference.space
    shapes = space.base
    for group in space.groups:
        for length in (2, 3) if len(space.groups) > 2 else (3,):
            thinner = group.resized(shapes, min(length, group.length(shapes)))
            if thinner == shapes or inference.tried(space.draw(thinner)):
                shapes = thinner
                break
    return shapes


def longest(inference: Inference, group: Group, shapes: Sequence[Shape]) -> int:
    """The longest rung that keeps a run within its limits, or 0 if the first is too long."""
    rungs = [rung for rung in _LADDER if rung <= group.most and fits(group.resized(shapes, rung))]
    if inference.properties.pointwise or len(rungs) < 2:
        return max(rungs, default=0)
    short, long = (_work(inference, group.resized(shapes, each)) for each in _COUNTED)
    for before, now in zip(short, long, strict=True):
        # Growth is taken to be linear, quadratic or cubic, whichever is nearest.
        power = max(1, round(math.log(now / before, 4))) if before and now else 1
        rungs[1:] = [rung for rung in rungs[1:] if now * (rung / _COUNTED[1]) ** power <= 1]
    return rungs[-1]


def longest_for_gradient(inference: Inference, group: Group, shapes: Sequence[Shape]) -> int:
    """The limit for backward kernels, whose work cannot be counted. It is 0 if no rung will do."""
    most = inference.subject.call.framework.most_backward_elements
    if inference.properties.pointwise or most is None:
        return _LADDER[-1]
    # The backward of a scan, such as a cumulative product, may even be cubic.
    rungs = _LADDER[:2] if _is_scan(inference, group, shapes) else _LADDER[:3]
    return max((n for n in rungs if fits(group.resized(shapes, n), most)), default=0)


def _is_scan(inference: Inference, group: Group, shapes: Sequence[Shape]) -> bool:
    """Whether one end of the axis has a part in many more outputs than the other end has."""
    arrays, others = (inference.space.draw(group.resized(shapes, VECTOR)) for _ in range(2))
    before, reached = inference.tried(arrays) or {}, []
    for end in (0, -1):
        moved = [array.copy() for array in arrays]
        for at, axis in group.dims:
            np.moveaxis(moved[at], axis, 0)[end] = others[at].take(end, axis)
        after = inference.tried(moved) or {}
        pairs = zip(before.values(), after.values(), strict=False)
        reached.append(sum(int((old != new).sum()) for old, new in pairs if old.shape == new.shape))
    return max(reached) > VECTOR / 8 * max(min(reached), 1)


def _work(inference: Inference, shapes: Sequence[Shape]) -> list[float]:
    """Counts for one run of the reference and of the operator, each as a share of its limit."""
    arrays, subject = inference.space.draw(shapes), inference.subject
    framework = subject.call.framework
    # The first run at a length is not counted, since it may import or compile something.
    shares = [largest(inference.tried(arrays) or {}) / MOST_ELEMENTS, 0.0]
    if subject.reference:
        shares += _python_work(framework, partial(inference.tried, arrays))
    runs = framework.compiles or inference.tried(arrays, by_operator=True)
    if not framework.compiles:  # There a run at a new length would cost a compilation.
        shares += _python_work(framework, partial(inference.tried, arrays, by_operator=True))
    if runs:
        with suppress(OperatorRaised), operator_errors():  # JAX cannot trace every function.
            tensors = subject.at(arrays).tensors({})
            shares[1] = framework.peak_bytes(subject.call.function, tensors) / _MOST_BYTES
    return shares


def _python_work(framework: Framework, run: Callable[[], object]) -> list[float]:
    """The lines of Python that a run executes, and the peak of NumPy's memory."""
    lines, tracer, was_tracing = 0, sys.gettrace(), tracemalloc.is_tracing()

    def count(*_: object) -> Any:
        nonlocal lines
        lines += 1
        return count

    tracemalloc.start()
    tracemalloc.reset_peak()
    held = tracemalloc.get_traced_memory()[0]
    try:
        with framework.uncompiled():  # Or the counter would be compiled with the function.
            sys.settrace(count)
            run()
        return [lines / _MOST_LINES, (tracemalloc.get_traced_memory()[1] - held) / _MOST_BYTES]
    finally:
        sys.settrace(tracer)
        if not was_tracing:
            tracemalloc.stop()

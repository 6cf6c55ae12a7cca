"""How long an axis can be made, within the limits of time and memory for one run."""

import time
import tracemalloc
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from opvet.compare.precision import Array
from opvet.gradient.point import Point
from opvet.sweep.infer import VECTOR, Study, largest
from opvet.sweep.space import MOST_ELEMENTS, Group, Shape, fits
from opvet.sweep.subject import OpUnderTest

# Just past 2^9, 2^12 and 2^15. Each is eight times the last, from which its cost is foretold.
_LADDER = (515, 4099, 32835)
# What one run at a long axis may be foretold to cost.
_RUN_SECONDS, _RUN_BYTES = 0.4, 64 << 20
# A framework's own memory cannot be traced, and is held down through the time to fill it.
_FILLING_SECONDS = 0.02
# What one backward at the longest length may take, were it quadratic.
_PULL_SECONDS = 2.0


def slim_shapes(study: Study) -> list[Shape]:
    """Shapes beside which one axis can be long."""
    space = study.space
    shapes = space.base
    for group in space.groups:
        for length in (2, 3) if len(space.groups) > 2 else (3,):
            thinner = group.resized(shapes, min(length, group.length(shapes)))
            if thinner == shapes or study.tried(space.draw(thinner)):
                shapes = thinner
                break
    return shapes


def longest(subject: OpUnderTest, study: Study, group: Group, shapes: Sequence[Shape]) -> int:
    """0 if no length beyond a vector's will do."""
    rungs = [each for each in _LADDER if each <= group.most and fits(group.resized(shapes, each))]
    if study.traits.pointwise or not rungs:
        return max(rungs, default=0)

    length = _affordable(study, group, shapes, rungs, traced=bool(subject.reference))
    # The operator may be quadratic where its reference is not. Each length costs JAX a compilation.
    if subject.reference and not subject.call.framework.compiles:
        return min(length, _affordable(study, group, shapes, rungs, traced=False))
    return length


def _affordable(
    study: Study, group: Group, shapes: Sequence[Shape], rungs: Sequence[int], *, traced: bool
) -> int:
    """For the reference if `traced`, else for the operator."""

    def cost(length: int) -> Array:
        return _cost(study, group.resized(shapes, length), traced=traced)

    overhead, length = cost(VECTOR), rungs[0]
    linear_rate = np.zeros(3)
    while length < rungs[-1]:
        now = np.maximum(cost(length) - overhead, 0)
        # Growth that has not been seen to be linear may be quadratic.
        linear = now <= 1.5 * linear_rate * length
        limits = np.ones(3)
        if not traced and not linear[0]:
            limits[0] = _FILLING_SECONDS / _RUN_SECONDS
        steps = next(each for each in rungs if each > length), min(2 * length + 1, rungs[-1])
        safe = [each for each in steps if (now * (each / length) ** (2 - linear) <= limits).all()]
        if not safe:
            break
        linear_rate, length = now / length, safe[0]
    return length


def pulls_quickly(
    subject: OpUnderTest, study: Study, group: Group, shapes: Sequence[Shape]
) -> bool:
    """A backward may be quadratic where its forward is linear, as that of a product can be."""
    if study.traits.pointwise or subject.call.framework.compiles:
        return True

    def seconds(length: int) -> float:
        call = subject.at(study.space.draw(group.resized(shapes, length)))
        started = time.thread_time()
        with suppress(Exception), call.framework.isolated(call.templates):
            point = Point(call, subject.wrt)
            point.gradient(subject.wrt[0], np.ones(point.size))
        return time.thread_time() - started

    # What a run takes at any length, as a kernel in another process does, will not grow.
    overhead = seconds(group.length(shapes))
    lengths = _LADDER[-1] // 128, _LADDER[-1] // 16
    return all((seconds(each) - 2 * overhead) * 16**2 < _PULL_SECONDS for each in lengths)


def _cost(study: Study, shapes: Sequence[Shape], *, traced: bool) -> Array:
    """Time, memory and output size, each as a share of its limit."""
    arrays, tracing = study.space.draw(shapes), traced and not tracemalloc.is_tracing()
    if tracing:
        tracemalloc.start()
    try:
        outputs = study.tried(arrays, by_operator=not traced)  # Also pays for any compilation.
        peak = tracemalloc.get_traced_memory()[1] if tracing else 0
    finally:
        if tracing:
            tracemalloc.stop()
    clock = time.thread_time if traced else time.process_time  # Frameworks work in other threads.
    started = clock()
    if outputs is None or study.tried(arrays, by_operator=not traced) is None:
        return np.full(3, np.nan)
    seconds = clock() - started
    return np.array([seconds / _RUN_SECONDS, peak / _RUN_BYTES, largest(outputs) / MOST_ELEMENTS])

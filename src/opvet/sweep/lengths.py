"""Decide how long each axis can be made, by counts that are the same on every machine."""

import math
import sys
import tracemalloc
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from opvet.frameworks import Framework
from opvet.sweep.infer import Inference
from opvet.sweep.space import MOST_ELEMENTS, Group, Shape
from opvet.sweep.subject import NO_ANSWER, most_elements, operator_errors

# These lengths lie just past powers of two, where blocks end, 16-bit indices overflow, and a GPU's
# grid reaches its limit. The vocabularies of language models reach the last.
GRID, VOCABULARY = 65603, 131101
_LADDER = (131, 259, 515, 1031, 4099, 16451, 32835, GRID, VOCABULARY)
# Work is counted at these lengths, each four times the last, and estimated for the others.
_COUNTED = (8, 32, 128, 512)
# One run may use this many bytes for its largest tensor, and this many lines of Python.
_MOST_BYTES, _MOST_LINES = 32 << 20, 1 << 20
# An interpreted kernel takes more than this share of those lines on the smallest input.
_INTERPRETED = 1 / 32


def is_interpreted(inference: Inference) -> bool:
    framework, arrays = inference.subject.call.framework, inference.space.draw(inference.space.base)
    run = partial(inference.tried, arrays, by_operator=True)
    return not framework.compiles and _python_work(framework, run)[0] > _INTERPRETED


def slim_shapes(inference: Inference, *, interpreted: bool) -> list[Shape]:
    """Return the smallest shapes that are accepted, beside which one axis can be long."""
    space = inference.space
    shapes = space.base
    for group in space.groups:
        # One leading axis is enough to show a wrong stride, and the last two hold the arithmetic.
        needed = any(axis in (-1, -2, -len(shapes[at])) for at, axis in group.dims)
        if interpreted:  # Each row may be a program of its own.
            needed = any(axis == -1 for _, axis in group.dims)
        for length in (2, 3) if needed else (1, 2, 3):
            thinner = group.resized(shapes, min(length, group.length(shapes)))
            if thinner == shapes or inference.takes(space.draw(thinner)):
                shapes = thinner
                break
    return shapes


def longest(
    inference: Inference, group: Group, shapes: Sequence[Shape], interpreted: bool, top: int = GRID
) -> int:
    """Return the greatest length at which a run stays within its limits, or 0 if none fits."""
    fits, most = inference.space.fits, min(top, group.most)
    rungs = [rung for rung in _LADDER if rung <= most and fits(group.resized(shapes, rung))]
    earlier: list[float] = []
    # Only interpreted kernels are counted at the first length, since the second may be too costly
    # for them.
    for length in _COUNTED[not interpreted :]:
        if len(rungs) < 2 or rungs[-1] < 2 * length:
            break
        work = _work(inference, group.resized(shapes, length), interpreted)
        if max(work) > 1:
            return max([rungs[0], *(rung for rung in rungs if rung < length)])
        # A run that would be too costly at the next length must not be counted there.
        horizon = 8 * length if length < _COUNTED[-1] else top
        for before, now in zip(earlier, work, strict=False):
            if now > before:
                is_too_costly = partial(_is_too_costly, before, now, length)
                if is_too_costly(horizon):
                    rungs[1:] = [rung for rung in rungs[1:] if not is_too_costly(rung)]
        earlier = work
    return max(rungs, default=0)


def _is_too_costly(before: float, now: float, counted: int, length: int) -> bool:
    """Extrapolate a count as linear, quadratic or cubic, and say if it passes its limit."""
    power = max(1, round(math.log(now / before, 4))) if before else 1
    return bool(now + (now - before) * ((length / counted) ** power - 1) / (1 - 4**-power) > 1)


def _work(inference: Inference, shapes: Sequence[Shape], interpreted: bool) -> list[float]:
    """Count the work of the operator and of the reference, each as a share of its limit."""
    arrays, subject = inference.space.draw(shapes), inference.subject
    framework, shares = subject.call.framework, [0.0] * 6
    if not framework.compiles:  # Otherwise each length would cost a compilation.
        # The first run at a length is not counted, since it may import or compile something.
        shares[0] = (
            most_elements((inference.tried(arrays, by_operator=True) or {}).values())
            / MOST_ELEMENTS
        )
        shares[1:3] = _python_work(framework, partial(inference.tried, arrays, by_operator=True))
        # Each line may add to the graph, and PyTorch overflows its stack on a very deep one.
        if subject.wrt and not interpreted:
            shares[1] /= _INTERPRETED
    if subject.reference and not (framework.compiles and subject.against):
        shares[0] = most_elements((inference.tried(arrays) or {}).values()) / MOST_ELEMENTS
        shares[3:5] = _python_work(framework, partial(inference.tried, arrays))
    if framework.compiles or shares[0]:
        with suppress(*NO_ANSWER), operator_errors():  # Not every function can be traced.
            tensors = subject.at(arrays).tensors({})
            shares[5] = framework.peak_bytes(subject.call.function, tensors) / _MOST_BYTES
    return shares


def _python_work(framework: Framework, run: Callable[[], object]) -> list[float]:
    """Count a run's lines of Python and NumPy's peak memory, each as a share of its limit."""
    lines, tracer, was_tracing = 0, sys.gettrace(), tracemalloc.is_tracing()

    def count(*_: object) -> Any:
        nonlocal lines
        lines += 1
        if lines > _MOST_LINES:  # Counting is slow, and the answer is known.
            sys.settrace(None)
        return count

    tracemalloc.start()
    tracemalloc.reset_peak()
    held = tracemalloc.get_traced_memory()[0]
    try:
        with framework.uncompiled():  # Otherwise the counter would be compiled too.
            sys.settrace(count)
            run()
        return [lines / _MOST_LINES, (tracemalloc.get_traced_memory()[1] - held) / _MOST_BYTES]
    finally:
        sys.settrace(tracer)
        if not was_tracing:
            tracemalloc.stop()

"""Copies that keep an array's strides, since many faults show in one memory layout only."""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import as_strided

from opvet.compare.device import beside, strided
from opvet.compare.precision import Array


def laid_out_like(values: Array, like: Array) -> Array:
    """A copy of `values` with the strides of `like`, gaps and broadcasting included."""
    if like.flags.c_contiguous:
        return values.copy(order="C")
    steps = element_strides(like)
    reach = [step * (size - 1) for step, size in zip(steps, like.shape, strict=True)]
    memory = np.zeros(1 + sum(map(abs, reach)), values.dtype, like=beside(values))
    copy = strided(memory, like.shape, steps, -sum(distance for distance in reach if distance < 0))
    copy[...] = values
    return copy


def overlaps_itself(array: Array) -> bool:
    """Whether two elements may share memory, as in a broadcast or a sliding window."""
    reach = 1
    for step, size in sorted(zip(map(abs, element_strides(array)), array.shape, strict=True)):
        if size > 1 and step < reach:
            return True
        reach += step * (size - 1)
    return False


def element_strides(array: Array) -> list[int]:
    return [stride // array.itemsize for stride in array.strides]


def span(shape: tuple[int, ...], steps: list[int]) -> int:
    """How many elements lie between the first and the last, both included."""
    return 1 + sum(step * (size - 1) for step, size in zip(steps, shape, strict=True))


def underlying(array: Array) -> Array:
    """The stretch of memory that a strided array of a built-in dtype covers."""
    return as_strided(array, [span(array.shape, element_strides(array))], [array.itemsize])


def scattered(values: Array) -> Array:
    """A copy that is as far from contiguous as can be: transposed in memory, and with gaps."""
    spaced = np.zeros((2, *values.shape), values.dtype, order="F", like=beside(values))[0, ...]
    spaced[...] = values
    return spaced


def broadcast(values: Array) -> Array:
    """The first value, seen everywhere through strides of zero.

    The memory behind it has the full size, so a kernel that ignores strides stays in bounds.
    """
    memory = np.zeros(values.size, values.dtype, like=beside(values))
    memory[:1] = values.flat[:1]
    return strided(memory, values.shape, [0] * values.ndim)


def contiguous(values: Array) -> Array:
    return values.copy()


Layout = Callable[[Array], Array]

"""Copy arrays with their strides or into others, since many faults show in one layout only."""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import as_strided

from opvet.compare.device import beside, is_on_device, strided
from opvet.compare.precision import Array, DType

# The frameworks' allocators align to a cache line, and kernels with aligned loads rely on it.
ALIGNMENT = 64
# Below this many elements, an adapter aligns a copy faster than NumPy does.
_LEAST_ALIGNED = 4096
# A larger array leaves the cache, and a pass over its transpose takes several times as long.
_MOST_TRANSPOSED = 1 << 18


def aligned(count: int, dtype: DType, *, zeroed: bool = False, skew: int = 0) -> Array:
    """Allocate flat host memory that starts `skew` bytes after a multiple of `ALIGNMENT`."""
    raw = (np.zeros if zeroed else np.empty)(count * dtype.itemsize + ALIGNMENT, np.uint8)
    return np.ndarray(count, dtype, raw, (skew - raw.ctypes.data) % ALIGNMENT)


def blank_like(array: Array, dtype: DType) -> Array:
    """Allocate a contiguous array of that shape on that device, without setting its values."""
    if array.size < _LEAST_ALIGNED or is_on_device(array):
        return np.empty(array.shape, dtype, like=beside(array))
    return aligned(array.size, dtype).reshape(array.shape)


def laid_out_like(values: Array, like: Array) -> Array:
    """Copy `values` into the strides of `like`, gaps and broadcasting included."""
    if not like.flags.c_contiguous:
        steps = element_strides(like)
        memory, start = placed(values, steps)
        return strided(memory, like.shape, steps, start)
    copy = blank_like(values, values.dtype)
    copy[...] = values
    return copy


def in_order_of(values: Array, like: Array) -> Array:
    """Return the values without gaps, with their axes in memory in the order of those of `like`."""
    if like.flags.c_contiguous or like.shape != values.shape:
        return values
    copy = np.empty_like(like, values.dtype)
    copy[...] = values
    return copy


def placed(values: Array, steps: list[int], offset: int = 0, skew: int = 0) -> tuple[Array, int]:
    """Return memory that holds `values` at those steps among zeros, and where they start.

    That place is `offset`, or a later one of the same alignment if negative steps need room.
    """
    reach = [step * (size - 1) for step, size in zip(steps, values.shape, strict=True)]
    room = -sum(distance for distance in reach if distance < 0)
    start = offset if offset >= room else room + (offset - room) % ALIGNMENT
    count = start + 1 + sum(distance for distance in reach if distance > 0)
    if is_on_device(values):
        memory = np.zeros(count, values.dtype, like=values)
    else:
        memory = aligned(count, values.dtype, zeroed=True, skew=skew)
    strided(memory, values.shape, steps, start)[...] = values
    return memory, start


def overlaps_itself(array: Array) -> bool:
    """Tell whether two elements may share memory, as in a broadcast or a sliding window."""
    reach = 1
    for step, size in sorted(zip(map(abs, element_strides(array)), array.shape, strict=True)):
        if size > 1 and step < reach:
            return True
        reach += step * (size - 1)
    return False


def element_strides(array: Array) -> list[int]:
    return [stride // array.itemsize for stride in array.strides]


def span(shape: tuple[int, ...], steps: list[int]) -> int:
    """Count the elements from the first to the last, with the gaps between them."""
    return 1 + sum(step * (size - 1) for step, size in zip(steps, shape, strict=True))


def underlying(array: Array) -> Array:
    """Return the stretch of memory that a strided array of a built-in dtype covers."""
    return as_strided(array, [span(array.shape, element_strides(array))], [array.itemsize])


def scattered(values: Array) -> Array:
    """Return a copy that has gaps, and that is also transposed unless it is large."""
    if values.size > _MOST_TRANSPOSED:
        spaced = np.zeros((*values.shape, 2), values.dtype, like=beside(values))[..., 0]
    else:
        spaced = np.zeros((2, *values.shape), values.dtype, order="F", like=beside(values))[0, ...]
    spaced[...] = values
    return spaced


def broadcast(values: Array) -> Array:
    """Return the first value, repeated everywhere through strides of zero.

    The memory behind it has the full size, so a kernel that ignores strides stays in bounds.
    """
    memory = np.zeros(values.size, values.dtype, like=beside(values))
    memory[:1] = values.flat[:1]
    return strided(memory, values.shape, [0] * values.ndim)


def sliced(values: Array) -> Array:
    """Return a copy with gaps between its rows, as one part of a fused projection has."""
    return np.concatenate([values, values, values], -1)[..., : values.shape[-1]]


def swapped(values: Array) -> Array:
    """Swap two outer axes in memory, as attention does with its heads and positions."""
    return values.swapaxes(-2, -3).copy().swapaxes(-2, -3) if values.ndim > 2 else values


def as_it_is(values: Array) -> Array:
    return laid_out_like(values, values)


def contiguous(values: Array) -> Array:
    return values.copy()


Layout = Callable[[Array], Array]

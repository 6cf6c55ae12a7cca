"""The numerics also run on CuPy's arrays, which stay on a GPU and answer NumPy's functions.

Code that may see them makes new arrays with `like=`, and avoids `np.asarray` and `initial=`.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

# A few arrays of this many float64 values stay in the level 2 cache together.
_SPAN = 1 << 14


def is_on_device(array: object) -> bool:
    return hasattr(array, "get")


def beside(array: Array) -> Array | None:
    """Return the value of `like=` that makes an array on the same device as this one."""
    return array if is_on_device(array) else None


def spans(array: Array) -> Sequence[slice]:
    """Cut the first axis into blocks that stay in the cache. A GPU takes it in one piece."""
    rows = len(array)
    if array.size <= _SPAN or is_on_device(array):
        return (slice(0, rows),)
    length = max(1, _SPAN * rows // array.size)
    return [slice(at, min(at + length, rows)) for at in range(0, rows, length)]


def on_host(array: Any) -> Any:
    """Copy an array from a GPU to the host. Return any other value as it is."""
    return array.get() if is_on_device(array) else array


def largest(sizes: Array) -> float:
    """Return the largest of values that are not negative, or 0 if there are none."""
    return float(sizes.max()) if sizes.size else 0.0


def largest_known(sizes: Array) -> float:
    """Return the largest of values that are not negative, passing over NaN."""
    return largest(np.fmax(sizes, 0))


def strided(memory: Array, shape: tuple[int, ...], steps: list[int], start: int = 0) -> Array:
    """Return a view of flat `memory`, with steps and start in elements."""
    strides = [step * memory.itemsize for step in steps]
    if not is_on_device(memory):
        offset = start * memory.itemsize
        return np.ndarray(shape, memory.dtype, memory.view(np.uint8), offset, strides)
    device_array: Any = type(memory)
    view: Array = device_array(shape, memory.dtype, memory[start:].data, strides)
    return view

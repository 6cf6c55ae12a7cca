"""Adapt NumPy, which has values but no gradients."""

import numpy as np

from opvet.compare.device import strided
from opvet.compare.precision import Array
from opvet.frameworks.layout import ALIGNMENT, element_strides, placed
from opvet.frameworks.protocol import Framework, Tensor

# NumPy's own arrays start at any multiple of this many bytes, so only other addresses are kept.
_MALLOC_ALIGNMENT = 16


class Adapter(Framework):
    name = "NumPy"

    def owns(self, value: object) -> bool:
        return isinstance(value, np.ndarray | np.generic)

    def to_numpy(self, tensor: Tensor) -> Array:
        return np.asarray(tensor)

    def from_numpy(self, array: Array, like: Tensor) -> Tensor:
        return array[()] if isinstance(like, np.generic) else array

    def offset(self, tensor: Tensor) -> int:
        address = tensor.ctypes.data if isinstance(tensor, np.ndarray) else 0
        return address % ALIGNMENT // tensor.itemsize if address % _MALLOC_ALIGNMENT else 0

    def stand_in(self, array: Array, like: Tensor, offset: int) -> Tensor:
        if offset and array.size:
            steps = element_strides(array)
            memory, start = placed(array, steps, offset)
            array = strided(memory, array.shape, steps, start)
        if isinstance(like, np.ndarray) and type(like) is not np.ndarray:
            return like.__array_wrap__(array)
        return self.from_numpy(array, like)

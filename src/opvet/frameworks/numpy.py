"""NumPy, for forward values."""

import numpy as np

from opvet.compare.precision import Array
from opvet.frameworks.protocol import Framework, Tensor


class Adapter(Framework):
    name = "NumPy"

    def owns(self, value: object) -> bool:
        return isinstance(value, np.ndarray | np.generic)

    def to_numpy(self, tensor: Tensor) -> Array:
        return np.asarray(tensor)

    def from_numpy(self, array: Array, like: Tensor) -> Tensor:
        return array[()] if isinstance(like, np.generic) else array

"""Paddle's tensors as NumPy arrays, and back."""

from typing import Any

import ml_dtypes
import numpy as np
import paddle

from opvet.compare.precision import Array, is_inexact
from opvet.findings import UsageError
from opvet.frameworks.layout import element_strides, placed
from opvet.frameworks.protocol import Tensor

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
# Paddle hands these to NumPy as integers of the same width.
_EXTENDED = {
    getattr(paddle, name): np.dtype(getattr(ml_dtypes, name))
    for name in ("bfloat16", "float8_e4m3fn", "float8_e5m2")
}


def to_numpy(tensor: Tensor) -> Array:
    if tensor.is_sparse():  # Paddle would end the process.
        raise UsageError("Only dense tensors can be checked; try .to_dense().")
    array: Array = tensor.numpy()
    return array.view(_EXTENDED[tensor.dtype]) if tensor.dtype in _EXTENDED else array


def to_tensor(array: Array, place: Any, offset: int = 0) -> Tensor:
    if is_inexact(array.dtype) and array.itemsize == 1:
        return to_tensor(array.view(np.int8), place, offset).view(array.dtype.name)
    array = array.view(np.uint16) if array.dtype == BFLOAT16 else array
    if array.flags.c_contiguous and not (offset and array.size):
        return paddle.to_tensor(array, place=place)
    steps = element_strides(array)
    memory, start = placed(array, steps, offset)
    storage = paddle.to_tensor(memory, place=place)
    if array.flags.c_contiguous:
        return storage[start:].reshape(array.shape)
    return paddle.as_strided(storage, array.shape, steps, start * array.itemsize)

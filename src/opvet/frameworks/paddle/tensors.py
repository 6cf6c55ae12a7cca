"""Convert Paddle's tensors to NumPy arrays, and back."""

import math
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np
import paddle

from opvet.compare.precision import Array, is_inexact
from opvet.findings import UsageError
from opvet.frameworks.layout import ALIGNMENT, element_strides, placed
from opvet.frameworks.protocol import Tensor

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
# Paddle hands these to NumPy as integers of the same width.
_EXTENDED = {
    getattr(paddle, name): np.dtype(getattr(ml_dtypes, name))
    for name in ("bfloat16", "float8_e4m3fn", "float8_e5m2")
}
# An array of this many elements shares its memory with Paddle, which takes several times as long
# as NumPy to copy it. For smaller arrays, sharing saves next to nothing.
LEAST_SHARED = 1 << 17
# These are Paddle's legacy names for the types of large arrays that NumPy has too.
_IN_NUMPY = ("FP16", "FP32", "FP64", "COMPLEX64", "COMPLEX128", "INT32", "INT64")


def to_numpy(tensor: Tensor) -> Array:
    if tensor.is_sparse():  # Paddle would end the process.
        raise UsageError("Only dense tensors can be checked; try .to_dense().")
    is_large = math.prod(tensor.shape) >= LEAST_SHARED  # `tensor.size` is many times slower.
    is_plain = is_large and tensor.is_dense() and tensor.is_contiguous()
    if is_plain and (view := shared_view(tensor.get_tensor())) is not None:
        return view
    array: Array = tensor.numpy()
    return array.view(_EXTENDED[tensor.dtype]) if tensor.dtype in _EXTENDED else array


def to_tensor(array: Array, place: Any, offset: int = 0) -> Tensor:
    """Make a tensor with the array's values and strides. It may keep the array's memory."""
    if is_inexact(array.dtype) and array.itemsize == 1:
        return to_tensor(array.view(np.int8), place, offset).view(array.dtype.name)
    array = array.view(np.uint16) if array.dtype == BFLOAT16 else array
    if array.flags.c_contiguous and not (offset and array.size):
        if _can_share(array, place):
            return paddle.Tensor(value=array, place=place, zero_copy=True)
        return paddle.to_tensor(array, place=place)
    steps = element_strides(array)
    memory, start = placed(array, steps, offset)
    storage = paddle.to_tensor(memory, place=place)
    if array.flags.c_contiguous:
        return storage[start:].reshape(array.shape)
    return paddle.as_strided(storage, array.shape, steps, start * array.itemsize)


def _can_share(array: Array, place: Any) -> bool:
    """Tell whether a tensor at this place should use a contiguous array's memory as its own."""
    if array.size < LEAST_SHARED or not array.flags.writeable:
        return False
    return bool(place.is_cpu_place() and array.ctypes.data % ALIGNMENT == 0)


def shared_view(dense: Any) -> Array | None:
    """Return a read-only view of a large `DenseTensor`, if NumPy can read its memory as it is."""
    if not dense._is_initialized() or dense._numel() < LEAST_SHARED:
        return None
    if not dense._place().is_cpu_place() or dense._dtype().name not in _IN_NUMPY:
        return None
    exporter: Any = SimpleNamespace(__dlpack__=lambda **_: dense._to_dlpack())
    return np.from_dlpack(exporter)

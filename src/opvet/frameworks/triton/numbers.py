"""Make the interpreter compute and round as a GPU does."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from opvet.compare.precision import Array
from opvet.frameworks.patching import patch
from opvet.frameworks.triton.libdevice import call_libdevice
from opvet.frameworks.triton.places import refuse

_BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
_FLOATS: dict[str, Any] = {
    "fp64": np.float64,
    "fp32": np.float32,
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp8e5": ml_dtypes.float8_e5m2,
    "fp8e4nv": ml_dtypes.float8_e4m3fn,
    "fp8e4b8": ml_dtypes.float8_e4m3fnuz,
    "fp8e5b16": ml_dtypes.float8_e5m2fnuz,
}


def patch_numbers(undo: ExitStack) -> None:
    """The interpreter computes on bfloat16's bits as integers, and rounds by cutting them off."""
    builder, handle = interpreter.InterpreterBuilder, interpreter.TensorHandle
    own_dtype, own_binary = interpreter._get_np_dtype, builder.binary_op
    dtypes = {"bf16": _BFLOAT16}

    def dtype_of(dtype: Any) -> Any:
        if (name := dtype.scalar.name) not in dtypes:
            dtypes[name] = own_dtype(dtype)
        return dtypes[name]

    def binary(self: Any, left: Any, right: Any, operation: Any) -> Any:
        result = own_binary(self, left, right, operation)  # A comparison keeps its operands' type.
        return handle(result.data, tl.int1) if result.data.dtype == bool else result

    convert = partial(_converted, interpreter._convert_float)
    patch(undo, interpreter, _get_np_dtype=dtype_of, _convert_float=convert)
    patch(
        undo,
        builder,
        binary_op=binary,
        create_minnumf=lambda self, left, right: binary(self, left, right, np.fmin),
        create_maxnumf=lambda self, left, right: binary(self, left, right, np.fmax),
        cast_impl=lambda _, source, to: handle(source.data.astype(dtype_of(to)), to.scalar),
        get_bf16=lambda _, value: handle(np.array([value], _BFLOAT16), tl.bfloat16),
        create_extern_elementwise=call_libdevice,
        create_inline_asm=lambda *_: refuse("inline assembly"),
    )


def _converted(own: Any, data: Array, source: Any, target: Any, rounding: Any) -> Any:
    """Return the bits of `data` in another floating type. Conversions to 8 bits saturate."""
    if source.name not in _FLOATS or target.name not in _FLOATS:
        return own(data, source, target, rounding)
    exact, dtype = data.view(_FLOATS[source.name]).astype(np.float64), _FLOATS[target.name]
    if target.is_fp8():
        largest = float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
        exact = np.clip(exact, -largest, largest)
    nearest = exact.astype(dtype)
    bits = nearest.view(f"u{nearest.itemsize}")
    if rounding == interpreter._ir.ROUNDING_MODE.RTZ:
        return bits - (np.abs(nearest.astype(np.float64)) > np.abs(exact))
    return bits

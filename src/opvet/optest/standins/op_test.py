"""This module stands in for Paddle's `op_test`, which has the base class and its helpers."""

import unittest
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from opvet.optest.case import OpTest as OpTest  # It says so if Paddle is missing.

# isort: split
import paddle
from paddle import base as base
from paddle.base import core as core

from opvet.compare.precision import Array, widen
from opvet.findings import Finding, Mismatch, UsageError
from opvet.optest.places import device_name, device_place
from opvet.optest.spec import from_paddle
from opvet.optest.standins.testsuite import set_input

__tracebackhide__ = True


@contextmanager
def paddle_static_guard() -> Iterator[None]:
    """Unlike `utils.static_guard`, this always leaves eager mode on, and tests count on that."""
    paddle.enable_static()
    try:
        yield
    finally:
        paddle.disable_static()


def convert_float_to_uint16(values: Any, data_format: str = "NCHW") -> Array:
    """Convert to bfloat16 by keeping the top half of each float32, as Paddle's tests expect."""
    return np.asarray(np.asarray(values, np.float32).view(np.uint32) >> 16).astype(np.uint16)


def convert_uint16_to_float(values: Any) -> Array:
    return np.asarray(np.asarray(values).astype(np.uint32) << 16).view(np.float32)


def copy_bits_from_float_to_uint16(value: float) -> int:
    return int(convert_float_to_uint16(value))


def randomize_probability(batch_size: int, class_num: int, dtype: str = "float32") -> Array:
    weights = np.random.uniform(0.1, 1.0, (batch_size, class_num)).astype(dtype)
    return np.asarray(weights / weights.sum(1, keepdims=True))


def _marking(attribute: str) -> Callable[..., Callable[[type], type]]:
    def decorator(reason: str | None = None) -> Callable[[type], type]:
        if not isinstance(reason, str):
            raise AssertionError("Give the reason for skipping this check.")

        def mark(owner: type) -> type:
            setattr(owner, attribute, True)
            return owner

        return mark

    return decorator


skip_check_grad_ci = _marking("no_need_check_grad")
skip_check_inplace_ci = _marking("no_need_check_inplace")


class _WrongDtype(Mismatch, ValueError):
    """Paddle's own check_out_dtype raises ValueError."""


def check_out_dtype(
    api_fn: Callable[..., Any],
    in_specs: Sequence[Sequence[Any]],
    expect_dtypes: Sequence[str],
    target_index: int = 0,
    **configs: Any,
) -> None:
    """Check that a static program's result takes each dtype in turn from one of its inputs."""
    if not expect_dtypes or any(len(spec) not in (1, 2) for spec in in_specs):
        raise UsageError("check_out_dtype needs dtypes, and inputs as (shape,) or (shape, dtype).")
    for dtype in expect_dtypes:
        with paddle.pir_utils.IrGuard(), paddle.static.program_guard(paddle.static.Program()):
            inputs = []
            for at, (shape, *own) in enumerate(in_specs):
                default = dtype if at == target_index else "float32"
                inputs.append(paddle.static.data(f"data_{at}", shape, own[0] if own else default))
            found = api_fn(*inputs, **configs).dtype
        if found != paddle.pir.core.convert_np_dtype_to_dtype_(dtype):
            message = f"The result has dtype {found.name.lower()}, expected {dtype}."
            raise _WrongDtype(Finding("dtype", message))


def _set_use_system_allocator(value: bool | None = None) -> bool:
    flags, name = core.globals(), "FLAGS_use_system_allocator"
    before = bool(flags[name])
    flags[name] = before if value is None else value
    return before


def get_numeric_gradient(
    place: Any,
    scope: Any,
    op: Any,
    inputs: dict[str, Any],
    input_to_check: str,
    output_names: Sequence[str],
    delta: float = 0.005,
    in_place: bool = False,
) -> Array:
    """Differentiate the outputs' mean element by element, for use as user_defined_grads."""
    set_input(scope, op, inputs, place)
    tensor = scope.find_var(input_to_check).get_tensor()
    values = np.array(tensor)

    def loss(moved: Array) -> float:
        set_input(scope, op, inputs, place)
        tensor.set(moved.astype(from_paddle(values).dtype).view(values.dtype), place)
        op.run(scope, place)
        outputs = [
            from_paddle(np.array(scope.find_var(name).get_tensor())) for name in output_names
        ]
        return float(np.mean([widen(output).mean() for output in outputs]))

    centre, gradient = widen(from_paddle(values)), np.zeros(values.shape)
    for index in np.ndindex(values.shape):
        step = np.zeros(values.shape)
        step[index] = delta
        gradient[index] = (loss(centre + step) - loss(centre - step)) / (2 * delta)
    return gradient.astype(np.promote_types(values.dtype, np.float32))


def is_custom_device() -> bool:
    return isinstance(device_place(), paddle.CustomPlace)


def get_device_place(device_id: int = 0) -> Any:
    return device_place()


def get_places() -> list[Any]:
    return [device_place()]


def get_device(with_device_id: bool = False) -> str:
    return device_name() if with_device_id else device_name().partition(":")[0]


def get_devices() -> list[str]:
    return [get_device()]


def get_device_class() -> type:
    return type(device_place())


def get_cuda_version() -> int:
    """Return a number such as 11080 for CUDA 11.8, or -1 without CUDA."""
    if not paddle.is_compiled_with_cuda():
        return -1
    major, minor = paddle.version.cuda().split(".")[:2]
    return int(major) * 1000 + int(minor) * 10


def check_cudnn_version_and_compute_capability(
    min_cudnn_version: int | None = None, min_device_capability: int | None = None
) -> bool:
    if not isinstance(device_place(), paddle.CUDAPlace):
        return is_custom_device()
    recent = core.cudnn_version() >= (min_cudnn_version or 0)
    return bool(
        recent and paddle.device.cuda.get_device_capability()[0] >= (min_device_capability or 0)
    )


class OpTestTool:
    skip_if = staticmethod(unittest.skipIf)

    @staticmethod
    def skip_if_not_cpu() -> Any:
        return unittest.skipUnless(get_device() == "cpu", "this test is for the CPU")

    @staticmethod
    def skip_if_not_cpu_bf16() -> Any:
        able = get_device() == "cpu" and core.supports_bfloat16()
        return unittest.skipUnless(able, "this test needs a CPU with bfloat16")

"""Choose the device that the checks run on."""

import os
from typing import Any

import paddle

from opvet.findings import UsageError
from opvet.optest.paddle_env import DEVICE_VARIABLE


def device_name() -> str:
    """Name the device that was asked for, or else the accelerator that this build has."""
    if chosen := os.environ.get(DEVICE_VARIABLE):
        return chosen
    if paddle.is_compiled_with_cuda() and paddle.device.cuda.device_count():
        return "gpu:0"
    return str(next(iter(paddle.device.get_available_custom_device() or []), "cpu"))


def place_of(device: str) -> Any:
    try:
        return paddle.device._convert_to_place(device)
    except ValueError:
        present = ", ".join(["cpu", *(paddle.device.get_available_device() or [])])
        raise UsageError(f"Paddle cannot use device {device!r} (it has: {present}).") from None


def device_place() -> Any:
    return place_of(device_name())

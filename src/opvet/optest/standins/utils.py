"""This module stands in for the `utils` of Paddle's tests, which chooses modes and places."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import paddle

from opvet.optest.paddle_env import paddle_mode
from opvet.optest.places import device_place
from opvet.optest.standins.decorator_helper import prog_scope

static_guard = functools.partial(paddle_mode, static=True)
dygraph_guard = functools.partial(paddle_mode, static=False)


@contextmanager
def pir_executor_guard() -> Iterator[None]:
    flag = "FLAGS_enable_pir_in_executor"
    before = paddle.get_flags(flag)
    paddle.set_flags({flag: True})
    try:
        yield
    finally:
        paddle.set_flags(before)


def to_pir_pt_test(test: Callable[..., Any]) -> Callable[..., Any]:
    """Run a test on the old IR, translated to PIR."""

    @functools.wraps(test)
    def translated(*args: Any, **options: Any) -> Any:
        with paddle.pir_utils.DygraphOldIrGuard(), prog_scope(), pir_executor_guard():
            return test(*args, **options)

    return translated


def compare_legacy_with_pt(test: Callable[..., Any]) -> Callable[..., Any]:
    """Run a test as it is and translated, and compare what it returns."""

    @functools.wraps(test)
    def twice(*args: Any, **options: Any) -> Any:
        result = test(*args, **options)
        np.testing.assert_equal(to_pir_pt_test(test)(*args, **options), result)
        return result

    return twice


def convert_place(place: Any) -> Any:
    """Return the name of a place's kind of device. Anything else is returned as it is."""
    if isinstance(place, paddle.CustomPlace):
        return place.get_device_type()
    return {paddle.CPUPlace: "cpu", paddle.CUDAPlace: "gpu"}.get(type(place), place)


def get_places(func: Callable[[], bool] = lambda: True, isStr: bool = False) -> list[Any]:
    """`func` says whether the test can run on the accelerator."""
    place = device_place()
    if not (isinstance(place, paddle.CPUPlace) or func()):
        place = paddle.CPUPlace()
    return [convert_place(place) if isStr else place]

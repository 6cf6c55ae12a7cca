"""What test files import from `utils`."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import paddle

from opvet.optest.paddle_env import paddle_mode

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


def compare_legacy_with_pt(test: Callable[..., Any]) -> Callable[..., Any]:
    """Run a test as it is, then on the old IR translated to PIR, and compare what it returns."""

    @functools.wraps(test)
    def twice(*args: Any, **options: Any) -> Any:
        result = test(*args, **options)
        static = paddle.static
        with (
            paddle.pir_utils.DygraphOldIrGuard(),
            static.scope_guard(static.Scope()),
            static.program_guard(static.Program()),
            pir_executor_guard(),
        ):
            np.testing.assert_equal(test(*args, **options), result)
        return result

    return twice

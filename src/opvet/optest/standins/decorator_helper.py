"""This module stands in for Paddle's `decorator_helper`, which has decorators for tests."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from paddle import static


@contextmanager
def prog_scope() -> Iterator[None]:
    """Provide a fresh program and scope. As a decorator, this does so for each call."""
    with (
        static.scope_guard(static.Scope()),
        static.program_guard(static.Program(), static.Program()),
    ):
        yield


def many_times(times: int) -> Callable[[Callable[..., Any]], Callable[..., None]]:
    def decorate(test: Callable[..., Any]) -> Callable[..., None]:
        @functools.wraps(test)
        def repeated(*args: Any, **options: Any) -> None:
            for _ in range(times):
                test(*args, **options)

        return repeated

    return decorate

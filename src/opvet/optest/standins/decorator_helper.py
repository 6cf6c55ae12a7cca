"""What test files import from `decorator_helper`."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from paddle import static


@contextmanager
def prog_scope() -> Iterator[None]:
    """As a decorator, gives each call a fresh program and scope."""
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

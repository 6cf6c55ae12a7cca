"""Hold Ctrl-C back until the next run of a module.

A check changes the default dtype and other settings hundreds of times. An interrupt that fell
between a change and the promise to undo it would leave the user's process altered.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_pending = threading.Event()


@contextmanager
def deferring_interrupts() -> Iterator[None]:
    """A second Ctrl-C comes through at once, for a module that hangs."""
    if not _is_main() or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return

    def note(*_: object) -> None:
        if _pending.is_set():
            raise KeyboardInterrupt
        _pending.set()

    try:
        signal.signal(signal.SIGINT, note)
        yield
        allow_interrupt()
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        _pending.clear()


def allow_interrupt() -> None:
    if _pending.is_set() and _is_main():
        raise KeyboardInterrupt


def _is_main() -> bool:
    return threading.current_thread() is threading.main_thread()

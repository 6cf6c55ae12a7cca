"""Do what Python does at its exit, in a fork that ends with `os._exit` and so would skip that."""

import atexit
import io
import sys
import weakref
from collections.abc import Iterable
from typing import Any

_BUFFERED = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


def disown_exit_handlers() -> None:
    """Forget the handlers that were registered before the fork, since the parent runs them."""
    atexit._clear()
    finalizers: Any = weakref.finalize
    finalizers._registry.clear()
    finalizers._registered_with_atexit = False


def run_exit_handlers() -> None:
    # coverage.py registered its handler before the fork, and keeps a fork's data in another file.
    control = sys.modules.get("coverage.control")
    if control and (measuring := control.Coverage.current()):
        measuring.save()
    atexit._run_exitfuncs()


def flush_files_of(modules: Iterable[object]) -> None:
    """Write out what is buffered in the files that these modules hold open."""
    for module in modules:
        for value in list(getattr(module, "__dict__", {}).values()):
            if type(value) in _BUFFERED and not value.closed:
                value.flush()

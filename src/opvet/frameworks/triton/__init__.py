"""This package makes Triton's interpreter fit to judge a kernel on a CPU.

While a check runs, `interpreting` replaces private parts of Triton, so it refuses any release
outside `TESTED`. `launching.py` then starts each kernel, and `memory.py` checks its every access.
`races.py` repeats a launch whose programs share memory, to see whether their order matters.
`syntax.py`, `numbers.py`, `libdevice.py` and `reductions.py` make it compute what the compiled
kernel would. `autotuner.py` picks the configuration that `tuning.py` has put in force, and
`places.py` finds the kernel's lines for a message. Importing this package does not import Triton.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import NoReturn

from opvet.findings import Finding, Inconclusive
from opvet.frameworks.patching import patch
from opvet.frameworks.triton.tuning import configurations

__all__ = ["TESTED", "configurations", "interpreting", "is_interpreter_asked_for"]

TESTED = ("3.6", "3.7", "3.8", "3.9")

_INTERPRETER = "triton.runtime.interpreter"
# These are the values that Triton reads as true in an environment variable.
_TRUE = ("1", "true", "on", "yes", "y")


@contextmanager
def interpreting() -> Iterator[None]:
    """Check the kernels that are interpreted within this context. It may be nested."""
    with ExitStack() as undo:
        if _may_interpret():
            _patch_interpreter(undo)
        yield


def is_interpreter_asked_for() -> bool:
    return os.environ.get("TRITON_INTERPRET", "").lower() in _TRUE and bool(find_spec("triton"))


def _may_interpret() -> bool:
    """An operator may import Triton only when it is called, so the environment counts too."""
    return _INTERPRETER in sys.modules or is_interpreter_asked_for()


def _patch_interpreter(undo: ExitStack) -> None:
    interpreter = import_module(_INTERPRETER)
    if interpreter.InterpretedFunction.run.__module__.startswith(__name__):
        return  # An outer context has patched it.
    if _release() not in TESTED:
        patch(undo, interpreter.InterpretedFunction, run=_refuse_release)
        patch(undo, interpreter.triton.runtime.Autotuner, _bench=_refuse_release)
        return
    from opvet.frameworks.triton import autotuner, launching, memory, numbers, reductions, syntax

    launching.patch_launches(undo)
    syntax.patch_syntax(undo)
    memory.patch_memory(undo)
    numbers.patch_numbers(undo)
    reductions.patch_reductions(undo)
    autotuner.patch_autotuner(undo)


def _release() -> str:
    return ".".join(sys.modules["triton"].__version__.split(".")[:2])


def _refuse_release(*_: object, **__: object) -> NoReturn:
    message = (
        f"opvet cannot watch the interpreter of Triton {_release()}, so a kernel could leave its "
        f"tensors unseen. Run on a GPU, or: pip install 'triton>={TESTED[0]},<={TESTED[-1]}.99'"
    )
    raise Inconclusive(Finding("unsupported", message))

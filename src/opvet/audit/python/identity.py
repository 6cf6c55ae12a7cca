"""Tell which of the functions that tests give to checks are one operator."""

import dis
from functools import partial
from inspect import ismethod
from typing import Any

from opvet.audit.python.wrapper import Wrapper
from opvet.call.arguments import OwnBackward

_PREAMBLE = ("RESUME", "COPY_FREE_VARS", "PUSH_NULL", "MAKE_CELL")


def identity(fn: Any, test: str) -> tuple[str, str]:
    """Its name in the report, and as `--op` would give it, if it has such a name."""
    if isinstance(fn, partial):
        return identity(fn.func, test)
    if isinstance(fn, Wrapper | OwnBackward):
        return identity(getattr(fn, "__wrapped__", None), test)
    name: str = getattr(fn, "__name__", type(fn).__name__)
    if name == "apply" and isinstance(owner := getattr(fn, "__self__", None), type):
        return owner.__name__, f"{owner.__module__}.{owner.__name__}.apply"
    if name == "<lambda>":
        callee, method = _callee(fn)
        return identity(callee, test) if callable(callee) else (method or f"lambda in {test}", "")
    scopes = getattr(fn, "__qualname__", "").split(".")
    if test.rpartition("::")[2] in scopes[:-1]:
        return f"{name} in {test}", ""
    module = getattr(fn, "__module__", None)
    path = ".".join(scopes) if ismethod(fn) else name
    return name, f"{module}.{path}" if module and "<locals>" not in scopes else ""


def _callee(fn: Any) -> tuple[Any, str]:
    """The `softmax` of `lambda x: torch.softmax(x, 1)`; of `x.softmax(1)`, only its name."""
    first, *rest = (step for step in dis.get_instructions(fn) if step.opname not in _PREAMBLE)
    value, name = None, ""
    if first.opname == "LOAD_GLOBAL":
        value = fn.__globals__.get(first.argval)
    elif first.opname == "LOAD_DEREF" and first.argval in fn.__code__.co_freevars:
        value = fn.__closure__[fn.__code__.co_freevars.index(first.argval)].cell_contents
    for step in rest:
        if step.opname not in ("LOAD_ATTR", "LOAD_METHOD"):
            break
        value, name = getattr(value, step.argval, None), step.argval
    calls = any(step.opname.startswith("CALL") for step in rest)
    return (value, name) if calls and value is not fn else (None, "")

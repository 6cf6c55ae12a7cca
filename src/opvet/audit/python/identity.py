"""Decide which of the functions that tests give to checks are the same operator."""

import dis
from functools import partial
from inspect import ismethod
from typing import Any

from opvet.call.arguments import OwnBackward

# These instructions set up a function's frame, and come before its first expression.
_PREAMBLE = ("RESUME", "COPY_FREE_VARS", "PUSH_NULL", "MAKE_CELL")


class Proxy:
    """An object of this class only passes its calls on to `__wrapped__`."""

    __wrapped__: Any


def operator_behind(function: Any) -> Any:
    """Look through partials, opvet's own wrappers, and lambdas that begin with a call."""
    if isinstance(function, partial):
        return operator_behind(function.func)
    if isinstance(function, Proxy | OwnBackward):
        return operator_behind(getattr(function, "__wrapped__", None))
    if _is_lambda(function) and callable(callee := _callee(function)[0]):
        return operator_behind(callee)
    return function


def names_of(function: Any, test: str) -> tuple[str, str]:
    """Return an operator's name in the report, and its name for `--op`, which may be empty."""
    operator = operator_behind(function)
    if _is_lambda(operator):
        return _callee(operator)[1] or f"lambda in {test}", ""
    name: str = getattr(operator, "__name__", type(operator).__name__)
    if name == "apply" and isinstance(owner := getattr(operator, "__self__", None), type):
        return owner.__name__, f"{owner.__module__}.{owner.__name__}.apply"
    scopes = getattr(operator, "__qualname__", "").split(".")
    if test.rpartition("::")[2] in scopes[:-1]:
        return f"{name} in {test}", ""
    module = getattr(operator, "__module__", None)
    path = ".".join(scopes) if ismethod(operator) else name
    return name, f"{module}.{path}" if module and "<locals>" not in scopes else ""


def _is_lambda(function: Any) -> bool:
    return getattr(function, "__name__", "") == "<lambda>"


def _callee(fn: Any) -> tuple[Any, str]:
    """Return the function that a lambda begins by calling, and its name.

    For `lambda x: torch.softmax(x, 1)` both are known. For `lambda x: x.softmax(1)` only the name
    is, and the function is None.
    """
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

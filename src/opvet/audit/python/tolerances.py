"""See which tolerances a running test gives to whatever compares for it."""

import ast
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from types import FrameType
from typing import Any

from opvet.audit.python.frames import call_and_scope, is_users, variables_of

ABSOLUTE = ("atol", "abs", "abs_tol", "delta", "tol", "tolerance")
RELATIVE = ("rtol", "rel", "rel_tol", "max_relative_error")


@contextmanager
def watching() -> Iterator[list[dict[str, float]]]:
    """Yield a list, which gains the tolerances of each call that has any."""
    found: list[dict[str, float]] = []

    def profile(frame: FrameType, event: str, function: Any) -> None:
        given: Mapping[str, Any] = {}
        if event == "call" and frame.f_back and is_users(frame.f_back):
            given = frame.f_locals
            given = {**given, **next((v for v in given.values() if type(v) is dict), {})}
        elif event == "c_call" and function.__name__.endswith("close") and is_users(frame):
            given = _written_in(frame)
        tolerances = {
            name: float(given[name])
            for name in (*ABSOLUTE, *RELATIVE)
            if isinstance(given.get(name), Real) and given[name] > 0
        }
        if tolerances and tolerances not in found:
            found.append(tolerances)

    sys.setprofile(profile)
    try:
        yield found
    finally:
        sys.setprofile(None)


def _written_in(frame: FrameType) -> dict[str, Any]:
    """A compiled function's arguments cannot be seen, so they are read from the source."""
    call, names = call_and_scope(frame)[0], variables_of(frame)
    return {
        str(each.arg): names.get(ast.unparse(each.value), getattr(each.value, "value", None))
        for each in (call.keywords if call else ())
    }

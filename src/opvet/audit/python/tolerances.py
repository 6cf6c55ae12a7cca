"""See which tolerances a running test gives to whatever compares for it."""

import linecache
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from numbers import Real
from pathlib import Path
from types import FrameType
from typing import Any

ABSOLUTE = ("atol", "abs", "abs_tol", "delta", "tol", "tolerance")
RELATIVE = ("rtol", "rel", "rel_tol", "max_relative_error")

_LIBRARY = re.compile(rf"-packages/|/lib/python\d|^<|^{re.escape(str(Path(__file__).parents[2]))}/")
_KEYWORD = re.compile(r"\b(atol|rtol|abs_tol|rel_tol)\s*=\s*([\w.+-]+)")


@contextmanager
def watching() -> Iterator[list[dict[str, float]]]:
    """Gives a list, which gains the tolerances of each call that has any."""
    found: list[dict[str, float]] = []

    def profile(frame: FrameType, event: str, function: Any) -> None:
        given: Mapping[str, Any] = {}
        if event == "call" and frame.f_back and _is_users(frame.f_back):
            given = frame.f_locals
            given = {**given, **next((v for v in given.values() if type(v) is dict), {})}
        elif event == "c_call" and function.__name__.endswith("close") and _is_users(frame):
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


def _is_users(frame: FrameType) -> bool:
    return not _LIBRARY.search(frame.f_code.co_filename)


def _written_in(frame: FrameType) -> dict[str, Any]:
    """A compiled function's arguments cannot be seen, so they are read from the source."""
    first, last, *_ = list(frame.f_code.co_positions())[frame.f_lasti // 2]
    lines = linecache.getlines(frame.f_code.co_filename)[(first or 1) - 1 : last]
    given = {}
    for name, text in _KEYWORD.findall("".join(lines)):
        given[name] = frame.f_locals.get(text, frame.f_globals.get(text))
        with suppress(ValueError):
            given[name] = float(text)
    return given

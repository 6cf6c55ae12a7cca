"""Whose code a frame runs, and what its source says."""

import ast
import inspect
import linecache
import re
import traceback
from functools import cache
from pathlib import Path
from types import FrameType

_OPVET = f"{Path(__file__).parents[2]}/"
_LIBRARY = re.compile(r"-packages/|/lib/python\d|^<")


def is_users(frame: FrameType) -> bool:
    return not (_is_opvets(frame) or _LIBRARY.search(frame.f_code.co_filename))


def is_opvets_error(error: BaseException) -> bool:
    """Whether opvet broke, in its own code or in a library's. A verdict is an `AssertionError`."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    owned = [frame for frame in frames if _is_opvets(frame) or is_users(frame)]
    return not isinstance(error, AssertionError) and any(map(_is_opvets, owned[-1:]))


def call_in(frame: FrameType) -> ast.Call | None:
    """The call that a frame is making, if its source can be read."""
    place = inspect.getframeinfo(frame, 0).positions
    end = (place.end_lineno, place.end_col_offset) if place else None
    return _calls_by_end(frame.f_code.co_filename).get(end)


@cache
def _calls_by_end(file: str) -> dict[object, ast.Call]:
    tree = ast.parse("".join(linecache.getlines(file)))
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    return {(call.end_lineno, call.end_col_offset): call for call in calls}


def _is_opvets(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_OPVET)

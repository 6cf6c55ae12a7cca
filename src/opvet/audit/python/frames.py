"""Find out whose code a frame runs, and what its source says."""

import ast
import inspect
import linecache
import re
import traceback
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

_OPVET = f"{Path(__file__).parents[2]}/"
_LIBRARY = re.compile(r"-packages/|/lib/python\d|^<")


def is_users(frame: FrameType) -> bool:
    return is_users_file(frame.f_code.co_filename)


def is_users_file(file: str) -> bool:
    return not (file.startswith(_OPVET) or _LIBRARY.search(file))


def is_opvets_error(error: BaseException) -> bool:
    """Tell whether opvet itself, or a library that it called, raised an error and not a verdict."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    owned = [frame for frame in frames if _is_opvets(frame) or is_users(frame)]
    return not isinstance(error, AssertionError) and any(map(_is_opvets, owned[-1:]))


def variables_of(frame: FrameType) -> dict[str, Any]:
    return {**frame.f_globals, **frame.f_locals}


def call_and_scope(frame: FrameType) -> tuple[ast.Call | None, ast.AST | None]:
    """Find the call that a frame is making, and the function or module that it is written in."""
    place = inspect.getframeinfo(frame, 0).positions
    end = (place.end_lineno, place.end_col_offset) if place else None
    return _calls_by_end(frame.f_code.co_filename).get(end, (None, None))


@cache
def _calls_by_end(file: str) -> dict[object, tuple[ast.Call, ast.AST]]:
    tree = ast.parse("".join(linecache.getlines(file)))
    # The walk meets outer scopes first, so the innermost scope's entry is the one that stays.
    scopes = (node for node in ast.walk(tree) if isinstance(node, ast.Module | ast.FunctionDef))
    return {
        (call.end_lineno, call.end_col_offset): (call, scope)
        for scope in scopes
        for call in ast.walk(scope)
        if isinstance(call, ast.Call)
    }


def _is_opvets(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_OPVET)

"""Give Paddle's test files the conditions that Paddle's own runner gives them."""

import ast
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from opvet.optest.imports import is_original, source_of

DEVICE_VARIABLE = "OPVET_DEVICE"
SWEEP_VARIABLE = "OPVET_SWEEP"

_STATIC_LIST = Path("tools", "static_mode_white_list.py")


@contextmanager
def as_paddles_runner(file: Path) -> Iterator[None]:
    """Set the device, import path, mode and programs of a process that runs this one file."""
    with ExitStack() as stack:
        stack.enter_context(foreign_dtypes_hidden(file))
        if is_paddle_test_file(file):
            _set_up_paddle(file, stack)
        yield


def _set_up_paddle(file: Path, stack: ExitStack) -> None:
    import paddle

    if device := os.environ.get(DEVICE_VARIABLE):
        paddle.set_device(device)
    if (file.parent / "op_test.py").is_file():  # The original makes its neighbours importable.
        sys.path += [str(file.parent), str(file.parents[1])]
    lists = (folder / _STATIC_LIST for folder in file.parents)
    if (listing := next(filter(Path.is_file, lists), None)) and file.stem in _names_in(listing):
        paddle.enable_static()
    base = paddle.base
    stack.enter_context(base.program_guard(base.Program(), base.Program()))
    stack.enter_context(base.scope_guard(base.core.Scope()))


@contextmanager
def foreign_dtypes_hidden(file: Path) -> Iterator[None]:
    hidden = hide_foreign_dtypes(file)
    try:
        yield
    finally:
        if hidden:
            sys.modules["numpy"].sctypeDict.update(hidden)


def hide_foreign_dtypes(file: Path) -> dict[str, type]:
    """Remove the names such as `uint4` that ml_dtypes teaches NumPy, and return what was removed.

    Paddle's tests use them as examples of a wrong dtype, and expect NumPy to refuse them.
    """
    if "opvet.optest.case" not in sys.modules or not _uses_paddle_alone(file):
        return {}
    known, paddle = sys.modules["numpy"].sctypeDict, sys.modules["paddle"]
    taught = known.keys() & sys.modules["ml_dtypes"].__all__
    return {name: known.pop(name) for name in taught if not hasattr(paddle, name)}


@cache
def _uses_paddle_alone(file: Path) -> bool:
    source = source_of(file)
    return b"paddle" in source and not re.search(b"ml_dtypes|jax", source)


def in_paddles_order(file: Path, items: list[Any]) -> list[Any]:
    """Sort cases by name, as unittest does. Tests that leave a mode switched on rely on that."""
    if not is_paddle_test_file(file):
        return items
    return sorted(items, key=lambda item: item.nodeid.split("::"))


def is_paddle_test_file(file: Path) -> bool:
    source, neighbour = source_of(file), file.with_name("op_test.py")
    if neighbour.is_file():
        return is_original(neighbour) and re.search(rb"paddle|op_test", source) is not None
    imports = re.search(rb"^\s*(from|import) .*\bop_test\b", source, re.MULTILINE)
    return imports is not None and find_spec("paddle") is not None


def is_paddles_helper(file: Path) -> bool:
    """Paddle's op_test.py, and neighbours such as prim_op_test.py, only look like test files."""
    if file.name.startswith("test_") or not file.name.endswith("_test.py"):
        return False
    if not is_original(file.with_name("op_test.py")):
        return False
    return file.name == "op_test.py" or not re.search(rb"\bdef test", source_of(file))


@cache
def _names_in(listing: Path) -> set[object]:
    nodes = ast.walk(ast.parse(listing.read_bytes()))
    return {node.value for node in nodes if isinstance(node, ast.Constant)}


@contextmanager
def paddle_mode(*, static: bool) -> Iterator[None]:
    import paddle

    switch = {True: paddle.enable_static, False: paddle.disable_static}
    before = not paddle.in_dynamic_mode()
    if static != before:
        switch[static]()
    try:
        yield
    finally:
        if before == paddle.in_dynamic_mode():
            switch[before]()

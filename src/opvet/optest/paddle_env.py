"""Give Paddle's test files the conditions that Paddle's own runner gives them."""

import ast
import os
import re
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from opvet.optest.imports import OP_TEST, is_original, source_of

DEVICE_VARIABLE = "OPVET_DEVICE"
SWEEP_VARIABLE = "OPVET_SWEEP"

# The libraries that are slow to import, and safe to fork once imported.
_PRELOADABLE = frozenset({"numpy", "torch", "paddle"})
_TOP_IMPORT = re.compile(rb"^(?:import|from) (numpy|torch|paddle|op_test|opvet)\b", re.MULTILINE)
_BEFORE_IMPORT = re.compile(rb"\b(environ|putenv)\b(?=.*import)", re.DOTALL)
_STATIC_LIST = Path("tools", "static_mode_white_list.py")

_preloaded: set[str] = set()


@contextmanager
def as_paddles_runner(file: Path) -> Iterator[None]:
    """For a process that runs this one file."""
    _hide_foreign_dtypes(source_of(file))
    if not _is_paddles(file):
        yield
        return
    import paddle

    if device := os.environ.get(DEVICE_VARIABLE):
        paddle.set_device(device)
    if (file.parent / "op_test.py").is_file():  # The original makes its neighbours importable.
        sys.path += [str(file.parent), str(file.parents[1])]
    lists = (folder / _STATIC_LIST for folder in file.parents)
    if (listing := next(filter(Path.is_file, lists), None)) and file.stem in _names_in(listing):
        paddle.enable_static()
    with ExitStack() as stack:
        base = paddle.base
        stack.enter_context(base.program_guard(base.Program(), base.Program()))
        stack.enter_context(base.scope_guard(base.core.Scope()))
        yield


def _hide_foreign_dtypes(source: bytes) -> None:
    """ml_dtypes teaches NumPy names such as `uint4`, which Paddle's tests use as wrong dtypes."""
    if OP_TEST in sys.modules and b"paddle" in source and not re.search(b"ml_dtypes|jax", source):
        for name in sys.modules["ml_dtypes"].__all__:
            if not hasattr(sys.modules["paddle"], name):
                sys.modules["numpy"].sctypeDict.pop(name, None)


def import_frameworks(file: Path) -> bool:
    """Import what the file will need, so that each fork has it free. Say whether a fork will do.

    It will not if the file sets variables for a library that was imported for an earlier file.
    """
    source, absent = source_of(file), _PRELOADABLE - sys.modules.keys()
    # Paddle's own runner imports Paddle first, and so does `as_paddles_runner`.
    late = frozenset() if _is_paddles(file) else _imported_after_settings(source)
    if "numpy" in late or late & _preloaded:  # Each of the others imports NumPy.
        return not late & _preloaded
    names = _top_imports(source) - late
    needs_paddle = "paddle" not in late and re.search(rb"\bop_test\b|\bpaddle\b", source)
    with warnings.catch_warnings(action="ignore"), suppress(Exception):  # The child will say why.
        on_cpu = os.environ.get(DEVICE_VARIABLE, "cpu") == "cpu"
        if needs_paddle and on_cpu and OP_TEST not in sys.modules:
            metadata.version("paddlepaddle")  # The GPU builds have other names.
            import_module(OP_TEST)
        for name in names & {"numpy", "torch"}:
            import_module(name)
        if "opvet" in names:
            import_module("opvet.forward")
            import_module("opvet.gradient")
    _preloaded.update(absent & sys.modules.keys())
    # Paddle takes this signal over when it is imported.
    signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))
    return True


def _top_imports(source: bytes) -> set[str]:
    return {name.decode().replace("op_test", "paddle") for name in _TOP_IMPORT.findall(source)}


def _imported_after_settings(source: bytes) -> frozenset[str]:
    """The libraries that a file has yet to import where it first touches the environment."""
    before, *rest = _BEFORE_IMPORT.split(source, maxsplit=1)
    if not rest:
        return frozenset()
    imported = _top_imports(before) & _PRELOADABLE
    return _PRELOADABLE - imported - {"numpy"} if imported else _PRELOADABLE


def apply_early_flags(file: Path) -> None:
    """Paddle reads FLAGS_ variables when it is imported, which was before this file set them."""
    paddle, source = sys.modules.get("paddle"), source_of(file)
    if paddle is None or "paddle" not in _imported_after_settings(source):
        return
    flags = paddle.base.core.globals()
    for name in set(re.findall(r"FLAGS_\w+", source.decode(errors="ignore"))) & set(os.environ):
        if flags.is_public(name):
            kind, text = type(flags[name]), os.environ[name]
            flags[name] = text.lower() in ("1", "true") if kind is bool else kind(text)


def in_paddles_order(file: Path, items: list[Any]) -> list[Any]:
    """unittest runs classes by name, and tests that leave a mode switched on rely on that."""
    return sorted(items, key=lambda item: item.nodeid.split("::")) if _is_paddles(file) else items


def _is_paddles(file: Path) -> bool:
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

"""Import slow libraries once, in the process from which each test file's process is forked."""

import gc
import os
import re
import signal
import sys
import warnings
from collections.abc import Collection
from contextlib import suppress
from importlib import import_module, metadata
from pathlib import Path

from opvet.optest.imports import OP_TEST, source_of
from opvet.optest.paddle_env import DEVICE_VARIABLE, is_paddle_test_file
from opvet.process.child import collector_paused

# These libraries are slow to import, and safe to fork once they are imported.
_FRAMEWORKS = frozenset({"torch", "paddle"})
_PRELOADABLE = _FRAMEWORKS | {"numpy"}
# NumPy imports these on first use, and nearly every OpTest file uses them.
_LAZY_IN_NUMPY = ("numpy.random", "numpy.ma", "numpy.testing")
_TOP_IMPORT = re.compile(rb"^(?:import|from) (numpy|torch|paddle|op_test|opvet)\b", re.MULTILINE)
_BEFORE_IMPORT = re.compile(rb"\b(environ|putenv)\b(?=.*import)", re.DOTALL)

_preloaded: set[str] = set()


def import_frameworks(file: Path, *, freeze: bool = False) -> bool:
    """Import the libraries that a test file needs, and say whether it can run in a fork.

    It cannot if it sets environment variables for a library that an earlier file has needed.
    `freeze` hides what is imported from the garbage collector, and so from `gc.get_referrers`.
    """
    source, absent = source_of(file), _PRELOADABLE - sys.modules.keys()
    # Paddle's own runner imports Paddle first, and so does `as_paddles_runner`.
    late = frozenset() if is_paddle_test_file(file) else _imported_after_settings(source)
    if "numpy" in late or late & _preloaded:  # Each of the others imports NumPy.
        return not late & _preloaded
    # A conftest.py that has imported a framework may hold tensors, which checks must find.
    freeze = freeze and absent | _preloaded >= _FRAMEWORKS
    # An import makes many objects and little garbage, so collecting during it is wasted. If it
    # fails, the file's own process reports why.
    with collector_paused(), warnings.catch_warnings(action="ignore"), suppress(Exception):
        _import_for(source, late)
    if imported := absent & sys.modules.keys():
        _preloaded.update(imported)
        if freeze:  # Each fork's collections would otherwise visit, and so copy, all these objects.
            gc.freeze()
    # Paddle takes this signal over when it is imported.
    signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))
    return True


def _import_for(source: bytes, left_out: Collection[str]) -> None:
    names = _top_imports(source).difference(left_out)
    needs_paddle = "paddle" not in left_out and re.search(rb"\bop_test\b|\bpaddle\b", source)
    on_cpu = os.environ.get(DEVICE_VARIABLE, "cpu") == "cpu"
    if needs_paddle and on_cpu and OP_TEST not in sys.modules:
        metadata.version("paddlepaddle")  # This raises for a GPU build, which has another name.
        for name in (OP_TEST, *_LAZY_IN_NUMPY):
            import_module(name)
    for name in names & {"numpy", "torch"}:
        import_module(name)
    if "opvet" in names:
        import_module("opvet.forward")
        import_module("opvet.gradient")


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

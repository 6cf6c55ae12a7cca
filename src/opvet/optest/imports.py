"""Answer the imports of Paddle's test files, without touching Paddle's folder.

This module is loaded in every pytest run, so it imports nothing heavy.
"""

import re
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import ClassVar

OP_TEST = "opvet.optest.standins.op_test"

# The wheel has no `paddle.base.tests`, so the packages on the way are supplied too.
_PACKAGES = ("paddle.base.tests", "paddle.base.tests.unittests", "tests", "legacy_test")
_BASE_CLASS = ("op_test", *(f"{package}.op_test" for package in _PACKAGES[1:]))
_HELPERS = ("utils", "op", "testsuite", "gradient_checker", "decorator_helper")


@lru_cache(maxsize=16)
def source_of(file: Path) -> bytes:
    """Read a file once, since each test file and the `op_test.py` beside it are searched often."""
    return file.read_bytes()


def is_original(file: Path) -> bool:
    """Tell whether an `op_test.py` is Paddle's or a copy of it, and not some project's own."""
    if not file.is_file():
        return False
    source = source_of(file)
    defines_base = re.search(rb"^class OpTest\b", source, re.MULTILINE) and b"paddle" in source
    return bool(defines_base) or file.parent.name == "legacy_test"


class StandIns:
    """This import finder and loader supplies the modules in `standins/`.

    It normally comes last, and supplies only what is missing. With `overrule` it goes first
    instead, and answers only where Paddle's own `op_test.py` would be found.
    """

    overruled: ClassVar[set[Path]] = set()
    """This process has replaced these original files."""

    def __init__(self, *, overrule: bool = False) -> None:
        self._overrule = overrule
        self.importer: Path | None = None
        """This test file is being imported."""

    def install(self) -> Callable[[], None]:
        """Install this finder, and return the function that removes it again."""
        sys.meta_path.insert(0 if self._overrule else len(sys.meta_path), self)
        return lambda: sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        wanted = self._hides_original(name, path) if self._overrule else self._is_missed(name)
        if wanted and find_spec("paddle"):
            return ModuleSpec(name, self, is_package=name in _PACKAGES)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if name not in _PACKAGES:
            sys.modules[name] = import_module(f"opvet.optest.standins.{name.rpartition('.')[2]}")

    def _hides_original(self, name: str, path: Sequence[str] | None) -> bool:
        found = PathFinder.find_spec(name, path) if name in _BASE_CLASS else None
        if not (found and found.origin and is_original(Path(found.origin))):
            return False
        self.overruled.add(Path(found.origin))
        return True

    def _is_missed(self, name: str) -> bool:
        if name in _BASE_CLASS or name in _PACKAGES[:2]:
            return True
        # Names as common as `utils` and `tests` are supplied only to a file that shows its need.
        if not self.importer or name not in (*_HELPERS, *_PACKAGES):
            return False
        sign = b"paddle" if name in _HELPERS else f"{name}.op_test".encode()
        return sign in source_of(self.importer)

"""Answer the imports of Paddle's test files, without touching Paddle's folder.

This module is loaded in every pytest run, so it imports nothing heavy.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

OP_TEST = "opvet.optest.standins.op_test"

# The wheel has no `paddle.base.tests`, so the packages on the way are supplied too.
_PACKAGES = ("paddle.base.tests", "paddle.base.tests.unittests")
_BASE_CLASS = ("op_test", "legacy_test.op_test", "paddle.base.tests.unittests.op_test")
_HELPERS = ("utils", "op", "testsuite", "gradient_checker", "decorator_helper")


class StandIns:
    """An import finder and loader.

    Last in line, it supplies only what is missing. With `overrule` it goes first instead, and
    answers for `op_test` alone, even where the original can be found.
    """

    def __init__(self, *, overrule: bool = False) -> None:
        self._overrule = overrule
        self.importer: Path | None = None
        """The test file being imported."""

    def install(self) -> None:
        sys.meta_path.insert(0 if self._overrule else len(sys.meta_path), self)

    def remove(self) -> None:
        sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in _BASE_CLASS or (not self._overrule and self._is_missed(name)):
            return ModuleSpec(name, self, is_package=name in _PACKAGES)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if name not in _PACKAGES:
            sys.modules[name] = import_module(f"opvet.optest.standins.{name.rpartition('.')[2]}")

    def _is_missed(self, name: str) -> bool:
        # Names as common as `utils` are supplied to Paddle's tests only.
        if name in _HELPERS and self.importer:
            return b"paddle" in self.importer.read_bytes()
        return name in _PACKAGES

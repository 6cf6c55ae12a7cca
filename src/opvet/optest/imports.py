"""Answer the imports by which Paddle's test files reach OpTest, without touching Paddle's folder.

This module is loaded in every pytest run, so it imports nothing heavy.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

_GUIDE_NAME = "paddle.base.tests.unittests.op_test"
# The wheel has no `paddle.base.tests`, so the packages on the way are supplied too.
_PACKAGES = ("paddle.base.tests", "paddle.base.tests.unittests")


class StandIn:
    """An import finder and loader. Placed last, it yields to any real module of these names."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in (*_PACKAGES, _GUIDE_NAME, "op_test"):
            return ModuleSpec(name, self, is_package=name in _PACKAGES)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ not in _PACKAGES:
            vars(module)["OpTest"] = import_module("opvet.optest.case").OpTest

    def install(self) -> None:
        sys.meta_path.append(self)

    def remove(self) -> None:
        sys.meta_path.remove(self)

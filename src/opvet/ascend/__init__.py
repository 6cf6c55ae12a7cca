"""Ascend C kernels on the host: opvet's own headers, the hardware's rules, and their tests."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opvet.ascend.kernel import Kernel
    from opvet.ascend.operator import Operator
    from opvet.native import In, InOut, Out, with_backward

__all__ = ["In", "InOut", "Kernel", "Operator", "Out", "with_backward"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Loaded on first use: `opvet kernel` does without NumPy."""
        if name not in __all__:
            raise AttributeError(f"module 'opvet.ascend' has no attribute {name!r}")
        home = f"opvet.ascend.{name.lower()}" if name in ("Kernel", "Operator") else "opvet.native"
        return getattr(import_module(home), name)

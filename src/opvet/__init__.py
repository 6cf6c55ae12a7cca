"""Operator tests that cannot pass by accident.

PYTEST_DONT_REWRITE
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opvet.findings import Finding, Inconclusive, Mismatch, UsageError
    from opvet.forward import assert_close, check_output
    from opvet.gradient import check_grad
    from opvet.locating import locate
    from opvet.optest.case import OpTest as OpTest
    from opvet.sweep.check import check

# OpTest is left out, so that a star import works without Paddle.
__all__ = [
    "Finding",
    "Inconclusive",
    "Mismatch",
    "UsageError",
    "assert_close",
    "check",
    "check_grad",
    "check_output",
    "locate",
]

# Loaded on first use: pytest imports this package in every run, and NumPy alone takes 50 ms.
_HOMES = {
    "Finding": "findings",
    "Inconclusive": "findings",
    "Mismatch": "findings",
    "UsageError": "findings",
    "assert_close": "forward",
    "check_output": "forward",
    "check_grad": "gradient",
    "check": "sweep.check",
    "locate": "locating",
    "OpTest": "optest.case",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'opvet' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"opvet.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

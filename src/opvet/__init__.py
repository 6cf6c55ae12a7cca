"""Operator tests that cannot pass by accident.

This file holds the public names. Each check binds an operator to its arguments in `call/`, and
`forward/` and `gradient/` judge it at one input with the bounds of `compare/`. `sweep/` repeats
that on derived inputs, and `locating/` for each module of a model. The commands in `cli/` each
return a `Suite` from `suite.py`, which `runner/` runs and `report/` shows. All of them describe
what they found with the classes in `findings.py`. docs/architecture.md lists the other packages.

The marker below stops pytest from warning that it cannot rewrite a plugin that is already imported.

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

# Each name is loaded on first use, because pytest imports this package in every run.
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

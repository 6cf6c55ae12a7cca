"""Adapters. None is imported until a user's own tensor shows that its framework is loaded."""

import sys
from collections.abc import Iterator
from functools import cache
from importlib import import_module

from opvet.frameworks.protocol import Framework, Linearization

__all__ = ["Framework", "Linearization", "framework_of"]

_BUILT_IN = ("numpy", "torch", "paddle", "jax")
_PLAIN = (bool, int, float, complex, str, bytes, type(None), slice)
_OWNERS: dict[type, Framework] = {}


def framework_of(value: object) -> Framework | None:
    """The adapter for a tensor, or None for any other value."""
    kind = type(value)
    if kind not in _OWNERS and kind not in _PLAIN:
        owner = next((framework for framework in _loaded() if framework.owns(value)), None)
        if owner is not None:
            _OWNERS[kind] = owner
    return _OWNERS.get(kind)


def _loaded() -> Iterator[Framework]:
    for package in _BUILT_IN:
        if package in sys.modules:
            yield _adapter(f"opvet.frameworks.{package}", "Adapter")
    for package, module, name in _registered():
        if package in sys.modules:
            yield _adapter(module, name)


@cache
def _registered() -> list[tuple[str, str, str]]:
    from importlib.metadata import entry_points  # Slow to import, and rarely needed.

    found = entry_points(group="opvet.frameworks")
    return [(entry.name, entry.module, entry.attr) for entry in found]


@cache
def _adapter(module: str, name: str) -> Framework:
    adapter: Framework = getattr(import_module(module), name)()
    return adapter

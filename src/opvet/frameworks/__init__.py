"""This package holds all that differs between NumPy, PyTorch, Paddle and JAX.

`protocol.py` defines `Framework`, which is what the checks need, and the functions here find the
adapter for a tensor or a function. No adapter is imported until the user's own code has loaded its
framework. Three smaller interfaces serve other parts of opvet: `interception.py` changes tensors
during an audit, `layers.py` watches a model's modules for `locate`, and `spelling.py` writes source
text. The packages `torch`, `paddle` and `jax` implement these in files of the same names.
`numpy.py` and `explicit.py` are the adapters for plain arrays, and `resident.py` wraps an adapter
so that its arrays stay on a GPU. They all copy arrays through `layout.py`, and replace a library's
attributes through `patching.py`.
"""

import sys
from collections.abc import Iterator
from functools import cache, partial
from importlib import import_module
from inspect import ismethod
from typing import Any

from opvet.compare import structure
from opvet.compare.precision import Array
from opvet.frameworks.protocol import Framework, Linearization, Tensor

__all__ = ["Framework", "Linearization", "framework_of"]

_BUILT_IN = ("numpy", "torch", "paddle", "jax")
_OWNERS: dict[type, Framework] = {}


def framework_of(value: object) -> Framework | None:
    """Return the adapter for a tensor, or None for any other value."""
    kind = type(value)
    if kind not in _OWNERS and kind not in structure.PLAIN:
        owner = next((framework for framework in _loaded() if framework.owns(value)), None)
        if owner is not None:
            _OWNERS[kind] = owner
    return _OWNERS.get(kind)


def owner_of(tensor: Tensor) -> Framework:
    """Return the adapter for a value that is known to be a tensor."""
    framework = framework_of(tensor)
    assert framework is not None
    return framework


def values_of(tensor: Tensor) -> Array:
    return owner_of(tensor).to_numpy(tensor)


def framework_of_package(wanted: str) -> Framework | None:
    """Return the adapter for an imported package, or for a module of it such as `torch.nn`."""
    return next(_loaded(wanted.partition(".")[0]), None)


def framework_of_function(fn: Any) -> Framework | None:
    """Return the framework that has defined a function, or whose module or layer it is."""
    if isinstance(fn, partial):
        return framework_of_function(fn.func)
    owner = getattr(fn, "__self__", fn) if ismethod(fn) else fn
    for definition in (fn, getattr(fn, "__objclass__", None), *type(owner).__mro__):
        if framework := framework_of_package(getattr(definition, "__module__", None) or ""):
            return framework
    return None


def _opened(value: object) -> structure.Opened | None:
    if hasattr(value, "dtype"):
        return None
    return next(filter(None, (framework.opened(value) for framework in _loaded())), None)


structure.OPENERS.append(_opened)


def _loaded(only: str | None = None) -> Iterator[Framework]:
    for package in _BUILT_IN:
        if package in sys.modules and only in (None, package):
            home = "numpy" if package == "numpy" else f"{package}.adapter"
            yield _adapter(f"opvet.frameworks.{home}", "Adapter")
    for package, module, name in _registered():
        if package in sys.modules and only in (None, package):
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

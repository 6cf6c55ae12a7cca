"""Find the attributes that define a module. A saved case writes these down, and no others."""

import inspect
from collections.abc import Iterator
from numbers import Number
from pkgutil import resolve_name
from typing import Any, NamedTuple

from opvet.frameworks import Framework, framework_of, framework_of_function
from opvet.frameworks.spelling import spelling_of


class ModuleAttribute(NamedTuple):
    name: str
    value: Any
    is_stock: bool
    """This is set if the framework's own classes read it, so it holds no data of the user's."""


def framework_of_module(value: object) -> Framework | None:
    framework = framework_of_function(value) if callable(value) else None
    return framework if framework and framework.is_module(value) else None


def state_of(module: Any, package: str) -> list[ModuleAttribute] | None:
    """Return the attributes that a bare module lacks, or None if the module cannot be copied."""
    if not (base := spelling_of(package).module_class):
        return None
    bare = vars(resolve_name(base)())
    try:
        state = dict(module.__getstate__())
    except Exception:  # The method may be the user's, or that of a compiled module.
        return None
    classes = type(module).__mro__
    own = [it for it in classes if it.__module__.startswith(f"{package}.")]
    stock = {name for it in own for name in _read(it)}
    read = {name for it in classes for name in _read(it)}
    found = []
    for name, value in state.items():
        if name in bare:  # Of the base's own, only switches and tables say anything of the module.
            if isinstance(value, bool | dict | set) and value != bare[name]:
                plain = dict(value) if isinstance(value, dict) else value
                found.append(ModuleAttribute(name, plain, True))
        elif name in read or isinstance(value, Number | None) or framework_of(value):
            found.append(ModuleAttribute(name, value, name in stock))
    return found


def _read(owner: type) -> Iterator[object]:
    """Yield the names that a class's methods mention, apart from its constructor."""
    members = (it for name, it in vars(owner).items() if name != "__init__")
    functions = filter(inspect.isfunction, (getattr(it, "fget", it) for it in members))
    codes = [it.__code__ for it in map(inspect.unwrap, functions) if inspect.isfunction(it)]
    for code in codes:
        codes += filter(inspect.iscode, code.co_consts)
        yield from (*code.co_names, *(it for it in code.co_consts if isinstance(it, str)))

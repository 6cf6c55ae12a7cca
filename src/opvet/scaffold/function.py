"""Import the function or module to be tested, and find its framework and its parameters."""

import pkgutil
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from inspect import Parameter
from types import MethodType, ModuleType
from typing import Any

from opvet.call.arguments import signature_of
from opvet.call.options import overloads_of
from opvet.findings import UsageError
from opvet.frameworks.spelling import PACKAGES, Spelling, spelling_of

REQUIRED = Parameter.empty
# A function without a signature is assumed to take one, two or three arguments.
_ASSUMED_OVERLOADS = [
    [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in names]
    for names in ("x", "xy", "xyz")
]
# This matches a dotted name, which may be followed by a constructor's arguments.
_NAME = re.compile(r"([^\W\d]\w*(?:\.[^\W\d]\w*)+)(?:\((.*)\))?")


@dataclass(frozen=True)
class TestedFunction:
    path: str
    module: str
    """A file must import this module before it can use `path`."""
    value: Callable[..., Any]
    framework: str
    constructor: str | None = None
    """These are the arguments of a module's class, if the user gave them."""

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def operator_name(self) -> str:
        """Guess what libraries call this operator. For `SiLUFunction.apply`, that is `silu`."""
        if self.name != "apply":
            return self.name.removesuffix("_")
        return self.path.split(".")[-2].lower().removesuffix("function")

    @property
    def spelling(self) -> Spelling:
        return spelling_of(self.framework)

    @property
    def is_module(self) -> bool:
        return isinstance(self.value, type)

    def overloads(self) -> list[list[Parameter]]:
        """List the parameters of each overload of the function, or of the module's `forward`."""
        forward = getattr(self.value, "forward", None) if self.is_module else None
        called = MethodType(forward, self.value) if forward else self.value
        return overloads_of(called, self.framework, self.name) or _ASSUMED_OVERLOADS

    def settings(self) -> list[Parameter]:
        """List the parameters that cases may pass by name. A module's are its constructor's."""
        if isinstance(self.value, type):
            # The last two classes are the framework's base class and `object`.
            classes: Sequence[Any] = self.value.__mro__[:-2]
            constructors = (_named(MethodType(cls.__init__, self.value)) for cls in classes)
            return next(filter(None, constructors), [])
        return list({each.name: each for it in self.overloads() for each in it}.values())


def _named(method: Callable[..., Any]) -> list[Parameter]:
    declared = signature_of(method).values()
    return [it for it in declared if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)]


def find_function(named: str, framework: str = "") -> TestedFunction:
    # Other commands take MODULE:NAME, and a shell completes a module's name to its file's.
    if not (found := _NAME.fullmatch(re.sub(r"^([\w.]+?)(\.py)?:", r"\1.", named))):
        raise UsageError(f"Name a function with its module, such as paddle.trace, not {named!r}.")
    package, _, rest = found[1].partition(".")
    for spelling in map(spelling_of, PACKAGES):
        package = spelling.nicknames.get(package, package)
    if rest == "py":
        raise UsageError(f"{named} is a file. Name a function in it, as in {package}.NAME.")
    path = f"{package}.{rest}"
    home, _, name = path.rpartition(".")
    try:
        owner = pkgutil.resolve_name(home)
    except Exception as error:  # The module is the user's, and may raise anything.
        raise UsageError(f"Cannot import {home}: {error!r}.") from None
    if not callable(value := getattr(owner, name, None)):
        close = get_close_matches(name, set(dir(owner)) - {name}, 1)
        advice = f" Did you mean {home}.{close[0]}?" if close else ""
        raise UsageError(f"{home} has no function {name}.{advice}")
    chosen = _framework_of(path, framework)
    base = spelling_of(chosen).module_class
    if isinstance(value, type) and not (base and issubclass(value, pkgutil.resolve_name(base))):
        called = f"{path}.apply" if hasattr(value, "apply") else "a function that calls it"
        raise UsageError(f"{path} is a class, but not a module of {chosen}. Name {called}.")
    if found[2] is not None and not isinstance(value, type):
        raise UsageError(f'{path} is a function. Give its arguments as --args "{found[2]}".')
    imported = home
    while "." in imported and not _is_imported(imported):
        imported = imported.rpartition(".")[0]
    return TestedFunction(path, imported, value, chosen, found[2])


def _is_imported(name: str) -> bool:
    module = sys.modules.get(name)
    return isinstance(module, ModuleType) and getattr(module, "__spec__", None) is not None


def _framework_of(path: str, given: str) -> str:
    package = path.partition(".")[0]
    loaded = [each for each in PACKAGES if each in sys.modules]
    chosen = [package] if package in PACKAGES else [given] if given else loaded
    if len(chosen) != 1 or chosen[0] not in PACKAGES:
        raise UsageError(f"Say which tensors {path} takes: --framework {'|'.join(PACKAGES)}.")
    return chosen[0]

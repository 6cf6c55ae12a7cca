"""The function to be tested: its framework and its parameters."""

import pkgutil
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from inspect import Parameter
from types import ModuleType
from typing import Any

from opvet.call.arguments import signature_of
from opvet.catalog.entry import FRAMEWORKS
from opvet.findings import UsageError
from opvet.frameworks.spelling import Spelling, spelling_of

REQUIRED = Parameter.empty
_KIND = Parameter.POSITIONAL_OR_KEYWORD


@dataclass(frozen=True)
class TestedFunction:
    path: str
    module: str
    """What to import, to be able to write `path`."""
    value: Callable[..., Any]
    framework: str

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def spelling(self) -> Spelling:
        return spelling_of(self.framework)

    def overloads(self) -> list[list[Parameter]]:
        parameters = signature_of(self.value).values()
        named = [it for it in parameters if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)]
        if any(each.default is REQUIRED for each in named):
            return [named]
        unknown = [[Parameter(name, _KIND) for name in names] for names in ("x", "xy", "xyz")]
        name = getattr(self.value, "__name__", self.name)
        return [*self.spelling.overloads(self.value, name), *unknown]


def find_function(path: str, framework: str = "") -> TestedFunction:
    if not re.fullmatch(r"[^\W\d]\w*(\.[^\W\d]\w*)+", path):
        raise UsageError(f"Name a function with its module, such as paddle.trace, not {path!r}.")
    package, _, rest = path.partition(".")
    for spelling in map(spelling_of, FRAMEWORKS):
        package = spelling.nicknames.get(package, package)
    path = f"{package}.{rest}"
    home, _, name = path.rpartition(".")
    try:
        owner = pkgutil.resolve_name(home)
    except Exception as error:  # The module is the user's, and may raise anything.
        raise UsageError(f"Cannot import {home}: {error!r}.") from None
    if isinstance(value := getattr(owner, name, None), type):
        raise UsageError(f"{path} is a class. Write a function that calls it, and name that.")
    if not callable(value):
        close = get_close_matches(name, set(dir(owner)) - {name}, 1)
        advice = f" Did you mean {home}.{close[0]}?" if close else ""
        raise UsageError(f"{home} has no function {name}.{advice}")
    package = path.partition(".")[0]
    loaded = [each for each in FRAMEWORKS if each in sys.modules]
    chosen = [framework] if framework else [package] if package in FRAMEWORKS else loaded
    if len(chosen) != 1 or chosen[0] not in FRAMEWORKS:
        raise UsageError(f"Say which tensors {path} takes: --framework {'|'.join(FRAMEWORKS)}.")
    is_module = isinstance(owner, ModuleType) and getattr(owner, "__spec__", None) is not None
    return TestedFunction(
        path, home if is_module and home in sys.modules else package, value, chosen[0]
    )

"""Put a `Site` in place of each function that `--op` names, wherever it is referred to."""

import gc
import inspect
import pkgutil
import sys
from collections.abc import Callable
from functools import partial, reduce
from types import CellType, ModuleType
from typing import Any

from opvet.audit.python.functions import Site
from opvet.findings import UsageError


def install(name: str, test_module: ModuleType | None, wrap: Callable[[Any], Site]) -> None:
    """After the tests are imported, since their folders are only then on the path."""
    owner, attribute = _owner(name, test_module)
    function = getattr(owner, attribute, None)
    if isinstance(function, Site):  # Another name for one that is in place.
        return
    if isinstance(function, type):
        raise UsageError(f"--op {name} is a class. Name its method, such as {name}.forward.")
    if not callable(function):
        raise UsageError(f"--op {name}: there is no function {attribute!r} in {_title(owner)}.")
    site = wrap(function)
    is_static = isinstance(inspect.getattr_static(owner, attribute, None), staticmethod)
    try:
        setattr(owner, attribute, staticmethod(site) if is_static else site)
    except (TypeError, AttributeError):
        raise UsageError(
            f"--op {name} cannot be replaced. Name a function that calls it."
        ) from None
    for holder in gc.get_referrers(function):
        if holder is not site and holder is not vars(site):
            _swap(holder, function, site)
    sys._clear_type_cache()  # Class dictionaries may have changed behind its back.


def _owner(name: str, test_module: ModuleType | None) -> tuple[Any, str]:
    *path, attribute = name.replace(":", ".").split(".")
    own = test_module.__name__.rpartition(".")[2] if test_module else None
    # The test file may define the function, or know its module by a name such as `F`.
    if path[:1] == [own] or (
        own and (not path or (hasattr(test_module, path[0]) and path[0] not in sys.modules))
    ):
        steps = path[path[:1] == [own] :]
        return reduce(lambda at, step: getattr(at, step, None), steps, test_module), attribute
    try:
        return pkgutil.resolve_name(".".join(path)), attribute
    except Exception as error:
        raise UsageError(
            f"--op {name} cannot be imported ({error}). Write it as the test would import it: "
            "module.function."
        ) from None


def _title(owner: Any) -> str:
    return getattr(owner, "__name__", None) or "that place"


def _swap(holder: Any, function: Any, site: Site) -> None:
    """`from module import function`, a parameter of a test, a table, a closure."""
    if type(holder) in (dict, list):
        for key, value in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
            if value is function:
                holder[key] = site
    elif isinstance(holder, CellType):
        holder.cell_contents = site
    elif isinstance(holder, partial) and holder.func is function:
        holder.__setstate__((site, holder.args, holder.keywords, vars(holder)))  # type: ignore[attr-defined]

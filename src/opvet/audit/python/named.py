"""Put a `Wrapper` in place of each function that `--op` names, wherever it is referred to."""

import gc
import inspect
import pkgutil
import sys
from functools import partial, reduce
from types import CellType, ModuleType
from typing import Any

from opvet.audit.python.wrapper import Wrapper
from opvet.findings import UsageError


def install(name: str, test_module: ModuleType | None) -> None:
    """Call this after the tests are imported, since only then are their folders on the path."""
    owner, attribute = _owner(name, test_module)
    function = getattr(owner, attribute, None)
    if isinstance(function, Wrapper):  # It is wrapped already, under another name.
        return
    if isinstance(function, type):
        raise UsageError(f"--op {name} is a class. Name its method, such as {name}.forward.")
    if not callable(function):
        title = getattr(owner, "__name__", None) or "that place"
        raise UsageError(f"--op {name}: there is no function {attribute!r} in {title}.")
    wrapper = Wrapper(function, name)
    is_static = isinstance(inspect.getattr_static(owner, attribute, None), staticmethod)
    try:
        setattr(owner, attribute, staticmethod(wrapper) if is_static else wrapper)
    except (TypeError, AttributeError):
        raise UsageError(
            f"--op {name} cannot be replaced. Name a function that calls it."
        ) from None
    for holder in gc.get_referrers(function):
        if holder is not wrapper and holder is not vars(wrapper):
            _swap(holder, function, wrapper)
    sys._clear_type_cache()  # Class dictionaries were changed without Python's knowledge.


def _owner(name: str, test_module: ModuleType | None) -> tuple[Any, str]:
    *path, attribute = name.replace(":", ".").split(".")
    own = test_module.__name__.rpartition(".")[2] if test_module else None
    # The test file may define the function, or know its module by a name such as `F`.
    is_alias = own and (not path or (hasattr(test_module, path[0]) and path[0] not in sys.modules))
    if path[:1] == [own] or is_alias:
        steps = path[1:] if path[:1] == [own] else path
        return reduce(lambda at, step: getattr(at, step, None), steps, test_module), attribute
    try:
        return pkgutil.resolve_name(".".join(path)), attribute
    except Exception as error:
        raise UsageError(
            f"--op {name} cannot be imported ({error}). Write it as the test would import it: "
            "module.function."
        ) from None


def _swap(holder: Any, function: Any, wrapper: Wrapper) -> None:
    """Replace a function in what holds it, such as a module, a test's parameters or a closure."""
    if type(holder) in (dict, list):
        for key, value in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
            if value is function:
                holder[key] = wrapper
    elif isinstance(holder, CellType):
        holder.cell_contents = wrapper
    elif isinstance(holder, partial) and holder.func is function:
        holder.__setstate__((wrapper, holder.args, holder.keywords, vars(holder)))  # type: ignore[attr-defined]

"""Find the tensors that a module or a closure holds, and put others in their place."""

import dis
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from functools import lru_cache, partial
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from opvet.frameworks.protocol import Framework, Tensor

# A longer list or dict holds data, and looking through it would slow down every check.
_MOST_ITEMS = 1024


class _Place(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], object]


def _item(container: Any, key: Any) -> _Place:
    return _Place(partial(container.__getitem__, key), partial(container.__setitem__, key))


def _attribute(owner: object, name: str) -> _Place:
    return _Place(partial(getattr, owner, name), partial(setattr, owner, name))


class Portion(ABC):
    """A function that runs a module without some of its layers, and so does not hold theirs."""

    module: object
    left_out: Collection[object] = ()
    keeps_values = False
    """Whether, as a reference, it keeps its own values, as a module inside a closure does."""

    @abstractmethod
    def __call__(self, /, **tensors: Tensor) -> Any: ...


class Holdings:
    """What `fn` and the modules among its arguments hold, as far as their code shows.

    With `exact`, stock layers are set so that their gradient is their derivative.
    """

    def __init__(
        self, framework: Framework, fn: Any, modules: Mapping[str, object], *, exact: bool = False
    ) -> None:
        self._framework, self._exact = framework, exact
        portion = fn if isinstance(fn, Portion) else None
        fn = portion.module if portion else fn
        inner = inspect.unwrap(fn.func if isinstance(fn, partial) else fn)
        inner = inner.__self__ if inspect.ismethod(inner) and inner.__name__ == "forward" else inner
        self.module = inner if framework.is_module(inner) else None
        """The module that `fn` is, or of which it is the `forward`, a `partial` or a decorator."""
        self.modules: list[object] = []
        self.parameters: dict[str, Tensor] = {}
        """The trainable parameters, by the names through which `fn` reaches them."""
        self.buffers: list[Tensor] = []
        """The other tensors that a call could change, such as buffers and frozen parameters."""
        self.tensors: dict[int, Tensor] = {}
        """All tensors that can be replaced, by `id`."""
        self.left: dict[int, Tensor] = {}
        """For each replaced tensor, this has what the latest call left in its place."""
        self._places: list[tuple[Any, _Place]] = []
        self._attributes: list[tuple[object, dict[str, Any]]] = []
        self._left_out = set(map(id, portion.left_out if portion else ()))
        self._seen = set(self._left_out)
        self._named: set[int] = set()
        for name, value in [("", self.module), ("", fn), *modules.items()]:
            self._visit(name, value)
        self.parameters = {name: it for name, it in self.parameters.items() if self.counts(it)}
        self.buffers = list(filter(self.counts, self.buffers))
        if portion and portion.keeps_values:
            self.module = None

    def counts(self, tensor: Tensor) -> bool:
        """Tell whether a tensor matters. It does not if only layers that are left out hold it."""
        return not self._left_out or id(tensor) in self.tensors

    @contextmanager
    def replaced(self, stand_ins: Mapping[int, Tensor]) -> Iterator[None]:
        """Put other tensors in the place of some, by `id`.

        Each layer gets a copy of its attributes, which lasts from call to call. So what it keeps
        between calls is kept here too, and never reaches the user's module.
        """
        with ExitStack() as restore:
            for layer, attributes in self._attributes:
                restore.callback(object.__setattr__, layer, "__dict__", vars(layer))
                object.__setattr__(layer, "__dict__", attributes)
            for value, place in self._places:
                items = value if type(value) is tuple else [value]
                if any(id(item) in stand_ins for item in items):
                    restore.callback(place.write, value)
                    others = tuple(stand_ins.get(id(item), item) for item in items)
                    place.write(others if type(value) is tuple else others[0])
            yield
            self.left = {
                id(value): place.read() for value, place in self._places if id(value) in stand_ins
            }

    def _visit(self, name: str, value: Any, place: _Place | None = None) -> None:
        if place and (self._framework.owns(value) or type(value) is tuple):
            self._visit_place(name, value, place)
        elif id(value) in self._seen or isinstance(value, type | ModuleType | str | None):
            return
        else:
            self._seen.add(id(value))
            self._visit_holder(name, value)

    def _visit_place(self, name: str, value: Any, place: _Place) -> None:
        """Note where a tensor or a tuple lies. A tuple can only be replaced as a whole."""
        items = {name: value}
        if type(value) is tuple:
            items = {f"{name}[{at}]": item for at, item in enumerate(value[:_MOST_ITEMS])}
        if any(map(self._framework.owns, items.values())):
            self._places.append((value, place))
        for path, item in items.items():
            if not self._framework.owns(item):
                self._visit(path, item)
            elif id(item) not in self.tensors:
                self.tensors[id(item)] = item
                if self._framework.is_parameter(item):
                    self._name(path, item)
                elif self._framework.is_tracked(item):
                    self.buffers.append(item)

    def _visit_holder(self, name: str, value: Any) -> None:
        if self._framework.is_module(value):
            self._visit_module(name, value)
        elif isinstance(value, dict | list) and len(value) <= _MOST_ITEMS:
            for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
                self._visit(f"{name}[{key!r}]", item, _item(value, key))
        elif isinstance(value, partial):
            self._visit(name, value.func)
            self._visit(
                f"{name}.args".lstrip("."),
                value.args,
                _Place(lambda: value.args, partial(_set_arguments, value)),
            )
            for key, item in value.keywords.items():
                self._visit(key, item, _item(value.keywords, key))
        elif inspect.ismethod(value):
            self._visit(name, value.__self__)
            self._visit_function(value.__func__, value.__self__)
        elif isinstance(value, FunctionType):
            self._visit_function(value, None)
        elif callable(value) and hasattr(value, "__dict__"):
            self._visit(name, vars(value).get("__wrapped__"))
            self._visit_function(type(value).__call__, value)

    def _visit_module(self, name: str, module: Any) -> None:
        framework, prefix = self._framework, f"{name}." if name else ""
        self.modules.append(module)
        for key, tensor in framework.parameters(module).items():
            self._name(prefix + key, tensor)
        self.buffers += framework.buffers(module)
        known = {id(layer) for layer, _ in self._attributes} | self._left_out
        layers = [layer for layer in framework.layers(module) if id(layer) not in known]
        self._seen.update(map(id, layers))
        for layer in layers:
            attributes = {
                key: copy(value) if isinstance(value, dict | list) else value
                for key, value in vars(layer).items()
            }
            attributes |= framework.exact_gradient_settings(layer) if self._exact else {}
            self._attributes.append((layer, attributes))
            for key, value in attributes.items():
                self._visit(prefix + key, value, _item(attributes, key))

    def _visit_function(self, function: Any, owner: object) -> None:
        """Follow the variables that a function reads. `owner` is its `self`, if it has one."""
        if not isinstance(function, FunctionType) or self._framework.is_module(owner):
            return
        code = function.__code__
        # A library's globals hold no user's parameter, and lead on to thousands of functions.
        is_users = "-packages" not in code.co_filename and not _is_opvets(function)
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        self._visit("defaults", function.__defaults__, _attribute(function, "__defaults__"))
        for is_global, name, attributes in _reads(code) if is_users or cells else ():
            if is_global and is_users and name in function.__globals__:
                place = _item(function.__globals__, name)
                self._follow(name, function.__globals__[name], attributes, place)
            elif not is_global and name in cells and cells[name] != CellType():
                place = _attribute(cells[name], "cell_contents")
                self._follow(name, cells[name].cell_contents, attributes, place)
            elif not is_global and owner is not None and (name,) == code.co_varnames[:1]:
                self._follow(name, owner, attributes, None)

    def _follow(
        self, name: str, value: Any, attributes: Sequence[str], place: _Place | None
    ) -> None:
        """Visit as little of a value as an expression such as `self.model.norm` needs."""
        is_module = self._framework.is_module
        for attribute in attributes:
            if isinstance(value, type | ModuleType) or self._framework.owns(value):
                break
            if is_module(value):
                if not is_module(part := getattr(value, attribute, None)):
                    break
                value, place = part, None
            elif attribute in getattr(value, "__dict__", ()):
                value, place = vars(value)[attribute], _item(vars(value), attribute)
            else:
                method = getattr(type(value), attribute, None)
                if id(method) not in self._seen:
                    self._seen.add(id(method))
                    self._visit_function(method, value)
                break
            name = f"{name}.{attribute}"
        self._visit(name, value, place)

    def _name(self, name: str, parameter: Tensor) -> None:
        if id(parameter) not in self._named:
            self._named.add(id(parameter))
            while name in self.parameters:
                name += "_"
            self.parameters[name] = parameter


def _is_opvets(function: FunctionType) -> bool:
    return str(function.__globals__.get("__name__")).startswith("opvet.")


def _set_arguments(bound: Any, arguments: tuple[Any, ...]) -> None:
    bound.__setstate__((bound.func, arguments, bound.keywords, vars(bound)))


@lru_cache
def _reads(code: CodeType) -> list[tuple[bool, str, list[str]]]:
    """List the variables that code reads: whether each is global, its name and its attributes."""
    reads: list[tuple[bool, str, list[str]]] = []
    attributes: list[str] = []
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            attributes.append(step.argval)
        elif step.opname != "EXTENDED_ARG":
            attributes = []
        if step.opname.startswith(("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST")):
            # Since Python 3.13 one instruction may load two variables.
            name = step.argval[-1] if isinstance(step.argval, tuple) else step.argval
            reads.append((step.opname == "LOAD_GLOBAL", name, attributes))
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return reads + [read for constant in inner for read in _reads(constant)]

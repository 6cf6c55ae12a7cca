"""Take a user's call apart into the tensors of one framework and everything else."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from functools import cached_property
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from opvet.call import hooks
from opvet.call.call import Call, Label
from opvet.call.holdings import Holdings, Portion
from opvet.compare.precision import Array
from opvet.compare.structure import leaves, map_leaves
from opvet.findings import UsageError
from opvet.frameworks import framework_of, framework_of_function
from opvet.frameworks.numpy import Adapter as NumPy
from opvet.frameworks.protocol import Framework, Tensor

Key: TypeAlias = int | str
"""A key is an argument's position or name, or a parameter's name."""
Keys: TypeAlias = Key | Collection[Key]


class OwnBackward(ABC):
    """A function of NumPy arrays that has its own backward. NumPy scalars count as its settings."""

    @abstractmethod
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    @abstractmethod
    def differentiable(self, arguments: "Arguments", call: Call) -> Call:
        """Return `call` with a framework that runs this function's backward."""


class Arguments:
    """Positional arguments, then keywords and then parameters each fill one numbered slot.

    A slot may hold a nesting of tensors. All of them, in order, are the inputs of the `Call`.
    """

    def __init__(
        self, fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any] | None = None
    ) -> None:
        if not callable(fn):
            raise UsageError(
                f"The first argument must be the operator itself, not a {type(fn).__name__}. "
                "Pass the function, then its arguments: (fn, x), not (fn(x))."
            )
        if isinstance(fn, type) and hasattr(fn, "forward"):
            raise UsageError(
                f"{fn.__name__} is a class. Pass an instance of a module, or "
                f"{fn.__name__}.apply for a custom autograd function."
            )
        kwargs = {} if kwargs is None else kwargs
        if not (isinstance(kwargs, Mapping) and all(isinstance(key, str) for key in kwargs)):
            raise UsageError("kwargs must be a dict of the operator's keywords, as {'dim': 1}.")
        self.fn, self.keywords, self.values = fn, list(kwargs), (*args, *kwargs.values())
        self.positional_count = len(args)
        found = [
            (slot, path, leaf, framework)
            for slot, value in enumerate(self.values)
            for path, leaf in leaves(value)
            if (framework := self._owner(leaf))
        ]
        self.framework = _single_framework(fn, [framework for *_, framework in found])
        own = [entry for entry in found if entry[3] is self.framework]
        self.positions = [slot for slot, *_ in own]
        """The slot of each tensor."""
        self.tensors = [leaf for _, _, leaf, _ in own]
        self.originals = self.tensors
        """The user's own tensors, also if `tensors` have been cast since."""
        self.holdings: Holdings | None = None
        self.written: Sequence[int] = ()
        """The tensors that the function is meant to overwrite."""
        self._paths = [path for _, path, *_ in own]
        self._parameter_names: list[str] = []
        self._only_tensors = len(own) == len(self.values) and not any(self._paths)

    def with_parameters(self, *, exact: bool = False) -> "Arguments":
        """Return the same call, with the trainable parameters that it holds as further inputs."""
        is_module = self.framework.is_module
        modules = {self.names[at]: it for at, it in enumerate(self.values) if is_module(it)}
        holdings = Holdings(self.framework, self.fn, modules, exact=exact)
        if not (holdings.modules or holdings.parameters or holdings.buffers):
            return self
        given = set(map(id, self.originals))
        held = {name: it for name, it in holdings.parameters.items() if id(it) not in given}
        extended = copy(self)
        extended.holdings, extended._parameter_names = holdings, list(held)
        extended.positions = self.positions + [len(self.values) + at for at in range(len(held))]
        extended.tensors = [*self.tensors, *held.values()]
        extended.originals = [*self.originals, *held.values()]
        return extended

    def writing(self, indices: Sequence[int]) -> "Arguments":
        """Return the same call, whose result is those tensors if the function returns None."""
        changed = copy(self)
        changed.written = indices
        return changed

    def with_tensors(self, tensors: Sequence[Tensor]) -> "Arguments":
        changed = copy(self)
        changed.tensors = list(tensors)
        return changed

    def with_values(self, changed: Mapping[Key, Any]) -> "Arguments":
        """Return the call without its parameters, with new values in some slots or keywords."""
        values = [changed.get(slot, value) for slot, value in enumerate(self.values)]
        args, kwargs = self.split(values)
        added = {key: value for key, value in changed.items() if isinstance(key, str)}
        return Arguments(self.fn, args, kwargs | added)

    @property
    def parameters(self) -> range:
        """Return the indices of the tensors that are parameters."""
        return range(len(self._paths), len(self.tensors))

    @property
    def replaceable(self) -> list[int]:
        """Return the parameters that can be given other values.

        A captured program keeps its own.
        """
        held = self.holdings.tensors if self.holdings else {}
        return [index for index in self.parameters if id(self.originals[index]) in held]

    @property
    def names(self) -> list[str]:
        """Return the name of each slot."""
        return [*self._positional_names, *self.keywords, *self._parameter_names]

    def slots(self, keys: Keys, option: str, among: Collection[int], kind: str) -> list[int]:
        """Return the slots that an option's keys pick.

        The name of a layer picks all its parameters.
        """
        picked = []
        for key in listed(keys):
            matches = [slot for slot in sorted(set(among)) if self._is_named(slot, key)]
            if not matches:
                shown = key if isinstance(key, Integral | str) else type(key).__name__
                choices = ", ".join(map(self._choice, sorted(set(among)))) or "none"
                raise UsageError(f"{option}={shown!r} picks no {kind}. There are: {choices}.")
            picked += matches
        return picked

    def inputs(self, keys: Keys, option: str) -> list[int]:
        """Return the indices of the tensors that an option's keys pick."""
        slots = self.slots(keys, option, self.positions, "tensor")
        return [index for index, slot in enumerate(self.positions) if slot in slots]

    def bind(self, framework: Framework | None = None) -> Call:
        """Make the `Call`. A `framework` that is given takes the place of the tensors' own."""
        framework = framework or self.framework
        call = Call(
            name_of(self.fn),
            framework,
            self._flat,
            [framework.to_numpy(tensor) for tensor in self.tensors],
            self.tensors,
            self._label,
            offsets=dict(enumerate(map(framework.offset, self.tensors))),
            parameters=self.parameters,
            holding=self.holding,
        )
        return self.fn.differentiable(self, call) if isinstance(self.fn, OwnBackward) else call

    def run(self, tensors: Sequence[Tensor]) -> Any:
        """Run the operator with `tensors` in place of its arguments and parameters."""
        with self.holding(tensors):
            return self.invoke(self.fn, tensors)

    def invoke(
        self,
        fn: Callable[..., Any],
        tensors: Sequence[Any],
        other: Callable[[Array], Array] = np.copy,
    ) -> Any:
        """Call any function with these arguments, as `rebuilt` makes them."""

        def run(tensors: Sequence[Any]) -> Any:
            args, kwargs = self.split(self.rebuilt(tensors, other))
            result = fn(*args, **kwargs)
            if result is None and self.written:
                filled = tuple(tensors[index] for index in self.written)
                return filled if filled[1:] else filled[0]
            return result

        return hooks.current().invoke(self, fn, tensors, run)

    def rebuilt(self, tensors: Sequence[Any], other: Callable[[Array], Array] = np.copy) -> Any:
        """Return `values` with `tensors` in place, and with `other` applied to any NumPy array."""
        if self._only_tensors:
            return tensors[: len(self.values)]
        remaining = iter(tensors)

        def replace(leaf: Any) -> Any:
            if self._owner(leaf) is self.framework:
                return next(remaining)
            return other(leaf) if isinstance(leaf, np.ndarray) else leaf

        return [map_leaves(replace, value) for value in self.values]

    def split(self, values: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        count = self.positional_count
        return values[:count], dict(zip(self.keywords, values[count:], strict=True))

    def holding(self, tensors: Sequence[Tensor]) -> AbstractContextManager[object]:
        """Return a context in which the function holds `tensors`, and copies of its buffers."""
        if self.holdings is None:
            return nullcontext()
        framework = self.framework
        pairs = list(zip(self.originals, tensors, strict=True))
        stand_ins = {id(old): new for old, new in pairs if framework.is_parameter(old)}
        # Buffers follow the inputs into another dtype.
        casts = {old.dtype: new for old, new in pairs if old.dtype != new.dtype}
        for buffer in self.holdings.buffers:
            like = casts.get(buffer.dtype)
            own = framework.copied(buffer, None if like is None else framework.to_numpy(like).dtype)
            stand_ins[id(buffer)] = framework.tracked(own) if framework.is_tracked(buffer) else own
        return self.holdings.replaced(stand_ins)

    @cached_property
    def _positional_names(self) -> list[str]:
        declared = signature_of(self.fn).values()
        named = [each.name for each in declared if each.kind <= each.POSITIONAL_OR_KEYWORD]
        count = self.positional_count
        default = ["x"] if count == 1 else [f"arg{at}" for at in range(count)]
        return (named + default[len(named) :])[:count]

    def _is_named(self, slot: int, key: object) -> bool:
        if isinstance(key, str):
            return f"{self.names[slot]}.".startswith(f"{key}.")
        is_position = isinstance(key, Integral) and not isinstance(key, bool)
        count = self.positional_count
        return is_position and slot < count and key in (slot, slot - count)

    def _choice(self, slot: int) -> str:
        name = repr(self.names[slot])
        return f"{slot} ({name})" if slot < self.positional_count else name

    def _owner(self, leaf: Any) -> Framework | None:
        is_setting = isinstance(leaf, np.generic) and isinstance(self.fn, OwnBackward)
        return None if is_setting else framework_of(leaf)

    def _flat(self, tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        return tensors_in(self.run(tensors), self.framework)

    def _label(self, index: int) -> Label:
        slot = self.positions[index]
        name = self.names[slot]
        if index in self.parameters:
            return Label(f"parameter {name}", name)
        path = self._paths[index]
        return Label(
            f"argument {slot if slot < self.positional_count else name}{path}", name + path
        )


def listed(keys: Keys) -> Collection[Any]:
    """Return an option's keys as a collection, since the user may give one key or several."""
    return keys if isinstance(keys, list | tuple | set | range) else [keys]


def tensors_in(result: Any, framework: Framework) -> dict[str, Tensor]:
    """Return the tensors of a result, by names such as `out[0]`."""
    if framework.owns(result):
        return {"out": result}
    return {path: leaf for path, leaf in leaves(result, "out") if framework.owns(leaf)}


def signature_of(fn: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Return the parameters that a function declares, or those of a module's `forward`."""
    owner = getattr(fn, "__self__", None)
    if isinstance(owner, type) and fn.__name__ == "apply" and hasattr(owner, "forward"):
        declared = list(signature_of(owner.forward).items())
        # That takes a context first, unless the context is set up apart.
        return dict(declared if "setup_context" in vars(owner) else declared[1:])
    forward = getattr(fn, "forward", None)
    try:
        return inspect.signature(forward if inspect.ismethod(forward) else fn).parameters
    except (TypeError, ValueError):  # Built-in functions often have no signature.
        return {}


def name_of(fn: Any) -> str:
    inner = getattr(fn, "func", fn)
    name = getattr(inner, "__name__", type(fn).__name__)
    return getattr(getattr(inner, "__self__", None), "__name__", name) if name == "apply" else name


def _single_framework(fn: Any, frameworks: list[Framework]) -> Framework:
    if not frameworks:
        fn = fn.module if isinstance(fn, Portion) else fn
        owner = framework_of_function(fn)
        return owner if owner and owner.is_module(fn) else NumPy()
    # NumPy arrays are welcome beside any framework's tensors, as indices or tables.
    real = {owner.name: owner for owner in frameworks if not isinstance(owner, NumPy)}
    if len(real) > 1:
        raise UsageError(
            f"The arguments mix {' and '.join(real)} tensors. Convert them to one framework."
        )
    return next(iter(real.values()), frameworks[0])

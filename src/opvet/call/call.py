"""A user's function bound to its arguments, run on fresh copies so that nothing is disturbed."""

import inspect
import os
import random
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from opvet.compare.precision import Array
from opvet.compare.structure import leaves, map_leaves
from opvet.findings import UsageError
from opvet.frameworks import framework_of
from opvet.frameworks.layout import laid_out_like
from opvet.frameworks.numpy import Adapter as NumPy
from opvet.frameworks.protocol import Framework, Function, Tensor

# Random state, warning filters and frameworks' settings belong to the process, so checks take
# turns. A fork gets a new lock, since the thread that holds the old one may not exist there.
_turn = threading.RLock()


def _renew_turn() -> None:
    global _turn
    _turn = threading.RLock()


os.register_at_fork(after_in_child=_renew_turn)


@dataclass(frozen=True)
class Label:
    """How messages refer to one input."""

    title: str
    """In a headline: "argument 0"."""
    name: str
    """Before an index: "x"."""


@dataclass(frozen=True)
class Call:
    """An operator and the point at which to check it."""

    name: str
    framework: Framework
    function: Function
    inputs: Sequence[Array]
    """Never written to: they may be the user's own memory."""
    templates: Sequence[Tensor]
    """For each input, a tensor on the right device."""
    label: Callable[[int], Label]
    tracked: Sequence[int] = ()
    """The inputs whose gradients a backward pass is asked for, if more than those checked."""

    @property
    def on_accelerator(self) -> bool:
        return any(map(self.framework.is_on_accelerator, self.templates))

    def tensors(self, changed: Mapping[int, Array]) -> list[Tensor]:
        """Fresh tensors for one run. The arrays in `changed` are given away."""
        tensors = []
        for index, (array, like) in enumerate(zip(self.inputs, self.templates, strict=True)):
            values = changed.get(index)
            if values is None or not array.flags.c_contiguous:
                values = laid_out_like(array if values is None else values, array)
            tensors.append(self.framework.from_numpy(values, like))
        return tensors

    def run(self, changed: Mapping[int, Array]) -> dict[str, Array]:
        """The outputs, which may be memory that the operator writes to again on its next run."""
        outputs = self.function(self.tensors(changed))
        return {name: self.framework.to_numpy(output) for name, output in outputs.items()}

    @contextmanager
    def isolated(self) -> Iterator[None]:
        """Keep other threads' checks out, and leave random state and settings as they were."""
        with _turn, ExitStack() as restore:
            restore.callback(random.setstate, random.getstate())
            state: Any = np.random.get_state()
            # NumPy reads a key given as a list several times faster than one given as an array.
            if isinstance(state, tuple):
                state = (state[0], state[1].tolist(), *state[2:])
            restore.callback(np.random.set_state, state)
            with self.framework.isolated(self.templates), np.errstate(all="ignore"):
                yield


class OwnBackward(ABC):
    """A function of NumPy arrays that brings its backward. NumPy scalars are its settings."""

    @abstractmethod
    def __call__(self, *args: Any) -> Any: ...

    @abstractmethod
    def differentiable(self, arguments: "Arguments", call: Call) -> Call:
        """`call`, with a framework that runs that backward."""


class Arguments:
    """Positional arguments, taken apart into the tensors of one framework and everything else.

    With `with_parameters`, the trainable parameters of a module follow as further inputs.
    """

    def __init__(
        self, fn: Callable[..., Any], args: tuple[Any, ...], *, with_parameters: bool = False
    ) -> None:
        if not callable(fn):
            raise UsageError(
                f"The first argument must be the operator itself, not a {type(fn).__name__}. "
                "Pass the function, then its arguments: (fn, x), not (fn(x))."
            )
        self._fn, self._args = fn, args
        found = [
            (position, path, leaf, framework)
            for position, argument in enumerate(args)
            for path, leaf in leaves(argument)
            if (framework := self._owner(leaf))
        ]
        self.framework = _single_framework([framework for *_, framework in found])
        own = [entry for entry in found if entry[3] is self.framework]
        self.positions = [position for position, *_ in own]
        self._paths = [path for _, path, *_ in own]
        self.parameters = self.framework.parameters(_module_of(fn)) if with_parameters else {}
        self.tensors = [*(leaf for _, _, leaf, _ in own), *self.parameters.values()]
        self._only_tensors = len(own) == len(args) and not any(self._paths)

    def bind(self, framework: Framework | None = None) -> Call:
        """`framework` may stand in for the tensors' own."""
        framework = framework or self.framework
        inputs = [framework.to_numpy(tensor) for tensor in self.tensors]
        call = Call(_name_of(self._fn), framework, self._flat, inputs, self.tensors, self._label)
        return self._fn.differentiable(self, call) if isinstance(self._fn, OwnBackward) else call

    def rebuilt(self, tensors: Sequence[Any], other: Callable[[Array], Array] = np.copy) -> Any:
        """The arguments with `tensors` in place, and `other` applied to stray NumPy arrays."""
        if self._only_tensors:
            return tensors
        remaining = iter(tensors)

        def replace(leaf: Any) -> Any:
            if self._owner(leaf) is self.framework:
                return next(remaining)
            return other(leaf) if isinstance(leaf, np.ndarray) else leaf

        return map_leaves(replace, self._args)

    def parameter_names(self) -> list[str]:
        """What the function calls each positional argument, where it says."""
        try:
            parameters = list(inspect.signature(self._fn).parameters.values())
        except (TypeError, ValueError):  # Built-in functions often have no signature.
            parameters = []
        named = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        default = ["x"] if len(self._args) == 1 else [f"arg{at}" for at in range(len(self._args))]
        return (named + default[len(named) :])[: len(self._args)]

    def _owner(self, leaf: Any) -> Framework | None:
        is_setting = isinstance(leaf, np.generic) and isinstance(self._fn, OwnBackward)
        return None if is_setting else framework_of(leaf)

    def _flat(self, tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        count = len(self.positions)
        with self._replacing_parameters(tensors[count:]) if self.parameters else nullcontext():
            result = self._fn(*self.rebuilt(tensors[:count]))
        owns = self.framework.owns
        if owns(result):
            return {"out": result}
        return {path: leaf for path, leaf in leaves(result, "out") if owns(leaf)}

    @contextmanager
    def _replacing_parameters(self, tensors: Sequence[Tensor]) -> Iterator[None]:
        """Give each layer a copy of its attributes, with `tensors` in place of the parameters."""
        new = dict(zip(map(id, self.parameters.values()), tensors, strict=True))
        with ExitStack() as restore:
            for layer in self.framework.layers(_module_of(self._fn)):
                attributes = map_leaves(lambda leaf: new.get(id(leaf), leaf), dict(vars(layer)))
                attributes |= self.framework.exact_gradient_settings(layer)
                restore.callback(object.__setattr__, layer, "__dict__", vars(layer))
                object.__setattr__(layer, "__dict__", attributes)
            yield

    def _label(self, index: int) -> Label:
        if index >= len(self.positions):
            name = list(self.parameters)[index - len(self.positions)]
            return Label(f"parameter {name}", name)
        position, path = self.positions[index], self._paths[index]
        return Label(f"argument {position}{path}", self.parameter_names()[position] + path)


def _single_framework(frameworks: list[Framework]) -> Framework:
    # NumPy arrays are welcome beside any framework's tensors, as indices or tables.
    real = {owner.name: owner for owner in frameworks if not isinstance(owner, NumPy)}
    if len(real) > 1:
        raise UsageError(
            f"The arguments mix {' and '.join(real)} tensors. Convert them to one framework."
        )
    return next(iter(real.values()), frameworks[0] if frameworks else NumPy())


def _module_of(fn: Any) -> object:
    """What `fn` calls, if it is a `partial`, a decorated function or a bound `forward`."""
    inner = inspect.unwrap(fn.func if isinstance(fn, partial) else fn)
    return inner.__self__ if inspect.ismethod(inner) and inner.__name__ == "forward" else inner


def _name_of(fn: Any) -> str:
    inner = getattr(fn, "func", fn)
    name = getattr(inner, "__name__", type(fn).__name__)
    return getattr(getattr(inner, "__self__", None), "__name__", name) if name == "apply" else name

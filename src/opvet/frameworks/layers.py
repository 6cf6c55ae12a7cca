"""Watch and replace the calls of a model's layers.

PyTorch and Paddle have their sides in `NAME/layers.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, TypeAlias

from opvet.frameworks.protocol import Framework, Tensor
from opvet.frameworks.spelling import package_of

Layer: TypeAlias = Any
Handler: TypeAlias = Callable[[Callable[..., Any], Sequence[Any], dict[str, Any]], Any]
"""A handler takes over a call. It gets the function, its arguments and its keywords."""


class Mode(NamedTuple):
    """A mode holds the framework's switches under which a call is made."""

    gradients: bool
    autocast: Any
    """This is the framework's own description of autocast, or None while that is off."""


class NotedOperator(NamedTuple):
    name: str
    function: Callable[..., Any]
    is_custom: bool
    """This is set if someone has added the operator to the framework."""


class Layers(ABC):
    @abstractmethod
    def named(self, model: Layer) -> Iterable[tuple[str, Layer]]:
        """Return the layers in a model whose calls can be taken over, each under one path."""

    @abstractmethod
    def intercept(self, undo: ExitStack, layer: Layer, handler: Handler) -> None:
        """Send a layer's calls to `handler` until `undo` is closed. Its hooks count as the call."""

    @abstractmethod
    def device(self, tensor: Tensor) -> str: ...

    @abstractmethod
    def mode(self, like: Tensor) -> Mode:
        """Return the present mode, for tensors on the device of `like`."""

    @abstractmethod
    def in_mode(self, mode: Mode) -> AbstractContextManager[object]: ...

    @abstractmethod
    def random_state(self, likes: Sequence[Tensor]) -> Callable[[], None]:
        """Return a function that restores the present random state of those tensors' devices."""

    def compiler_of(self, layer: Layer) -> Callable[[Layer], Layer] | None:
        """If a layer is compiled, return a function that compiles a layer inside it likewise."""
        return None

    def noting_operators(
        self, note: Callable[[NotedOperator, Sequence[Any], dict[str, Any]], Any]
    ) -> AbstractContextManager[object]:
        """Return a context in which `note` makes each outermost call of an operator.

        In a framework that cannot show its operators, the context does nothing.
        """
        return nullcontext()

    def detached(self, tensor: Tensor) -> Tensor:
        """Return a tensor that shares the memory, but is outside the graph."""
        return tensor.detach()

    def cloned(self, tensor: Tensor) -> Tensor:
        """Return a copy in other memory, which stays inside the graph."""
        return tensor.clone()

    def on_cotangent(self, tensor: Tensor, see: Callable[[Tensor], Tensor | None]) -> None:
        """Show `see` a tracked tensor's cotangent. What it returns takes the cotangent's place."""
        tensor.register_hook(lambda cotangent: None if cotangent is None else see(cotangent))


@cache
def layers_of(framework: Framework) -> Layers | None:
    package = package_of(framework)
    if package not in ("torch", "paddle"):
        return None
    found: Layers = import_module(f"opvet.frameworks.{package}.layers").LAYERS
    return found


def shadow(undo: ExitStack, layer: Layer, name: str, value: object) -> None:
    """Give one layer an attribute until `undo` is closed, unseen by its own `__setattr__`."""
    attributes: dict[str, object] = layer.__dict__
    if name in attributes:
        undo.callback(attributes.__setitem__, name, attributes[name])
    else:
        undo.callback(attributes.pop, name, None)
    attributes[name] = value

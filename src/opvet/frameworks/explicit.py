"""Adapt operators that take NumPy arrays and bring their own backward, as compiled programs do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

from opvet.compare.precision import Array, is_inexact
from opvet.frameworks.numpy import Adapter as NumPy
from opvet.frameworks.protocol import Function, Linearization, Pull, Tensor


class Differentiable(ABC):
    @abstractmethod
    def __call__(self, arrays: Sequence[Array]) -> dict[str, Array]: ...

    @abstractmethod
    def pull(
        self, arrays: Sequence[Array], wrt: Sequence[int], cotangents: dict[str, Array]
    ) -> Sequence[Array | None]:
        """Return the gradients of the inputs at `wrt`, where None stands for zero."""


class Explicit(NumPy):
    """This is the framework of any call whose function is a `Differentiable`."""

    name = "NumPy"
    has_strides = False
    mutable = False

    def __init__(self, tapped: Callable[[Pull, Sequence[int]], Pull] = lambda pull, _: pull):
        """`tapped` gets each backward with the inputs that it serves, and may replace it."""
        self._tapped = tapped

    def vjp(
        self, function: Function, tensors: Sequence[Tensor], wrt: Sequence[int]
    ) -> Linearization:
        if not isinstance(function, Differentiable):
            raise ValueError("its backward has no backward of its own.")
        outputs = function(tensors)
        tracked = [name for name, output in outputs.items() if is_inexact(output.dtype)]
        pull = self._tapped(partial(function.pull, tensors, wrt), wrt)
        return Linearization(outputs, tracked, pull, reusable=True)

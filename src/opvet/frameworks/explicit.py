"""Operators that take NumPy arrays and bring their own backward, such as compiled programs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from opvet.compare.precision import Array, is_inexact
from opvet.frameworks.numpy import Adapter as NumPy
from opvet.frameworks.protocol import Function, Linearization, Tensor


class Differentiable(ABC):
    @abstractmethod
    def __call__(self, arrays: Sequence[Array]) -> dict[str, Array]: ...

    @abstractmethod
    def pull(
        self, arrays: Sequence[Array], wrt: Sequence[int], cotangents: dict[str, Array]
    ) -> Sequence[Array | None]:
        """Gradients of the inputs at `wrt`, where None is zero."""


class Explicit(NumPy):
    """The framework of calls whose function is a `Differentiable`."""

    name = "NumPy"
    has_strides = False
    mutable = False

    def vjp(
        self, function: Function, tensors: Sequence[Tensor], wrt: Sequence[int]
    ) -> Linearization:
        if not isinstance(function, Differentiable):
            raise ValueError("its backward has no backward of its own.")
        outputs = function(tensors)
        tracked = [name for name, output in outputs.items() if is_inexact(output.dtype)]
        return Linearization(
            outputs, tracked, lambda seeds: function.pull(tensors, wrt, seeds), reusable=True
        )

"""How a running call is changed without cutting it out of its framework's graph.

Each built-in framework has its side in `NAME/interception.py`.
"""

import sys
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from opvet.compare.precision import Array
from opvet.frameworks import owner_of, values_of
from opvet.frameworks.protocol import Tensor
from opvet.frameworks.spelling import PACKAGES, package_of

Change = Callable[[Array], Array]
LateChange = Callable[[list[Array], list[Array]], list[Array]]

# A search of a graph stops here, since Paddle's nodes have no identity to tell them by.
_MOST_NODES = 10_000


class Interception:
    """This class serves NumPy, and any added framework as if it had no gradients."""

    hooks_see_strides = False
    """Whether a gradient reaches a hook with the strides that it was sent with."""

    def replaced(self, tensor: Tensor, array: Array) -> Tensor:
        """A tensor with other values, through which the gradient passes unchanged."""
        framework = owner_of(tensor)
        copy = np.empty_like(framework.to_numpy(tensor), array.dtype, shape=array.shape)
        copy[...] = array  # It has the order in memory that the operator gave its result.
        return framework.from_numpy(copy, tensor)

    def overwrite(self, tensor: Tensor, array: Array) -> None:
        tensor[...] = self.replaced(tensor, array)

    def with_grad_hook(self, tensor: Tensor, change: Change, copy: bool) -> Tensor:
        """The same values, whose gradient is changed. Without `copy`, it may be the same tensor."""
        return tensor

    def has_own_backward(self, output: Tensor) -> bool:
        """Whether a backward that someone wrote in Python lies behind the output."""
        return False

    def is_traced(self, tensor: Tensor) -> bool:
        """Whether the tensor has no values yet, as under a compiler or a transformation."""
        return False

    def concrete(self, value: Tensor | Array) -> Tensor:
        """An array's values as a tensor, even while the framework traces."""
        return value

    def when_known(
        self, tensors: list[Tensor], others: list[Tensor], change: LateChange
    ) -> list[Tensor]:
        """Traced `tensors`, changed once they have values. Derivatives pass through as they are.

        `change` gets their values and those of `others`. It must not call the framework.
        """
        raise NotImplementedError

    def forget_compiled(self) -> None:
        """Drop compiled functions, which hold the changes that were made while they were traced."""

    def seed(self, seed: int) -> None:
        """Seed the global generator, if there is one."""

    def random_state(self) -> object:
        """The generator's state as plain data, which a process without the framework can hold."""
        return None

    def set_random_state(self, state: Any) -> None:
        """Take a state that `random_state` gave."""


class Taped(Interception):
    """PyTorch and Paddle. A clone passes gradients on, whatever is then written into it."""

    def replaced(self, tensor: Tensor, array: Array) -> Tensor:
        before = values_of(tensor)
        if (before.shape, before.dtype) != (array.shape, array.dtype):
            return super().replaced(tensor, array)
        clone = tensor.clone()
        self.overwrite(clone, array)
        return clone

    def with_grad_hook(self, tensor: Tensor, change: Change, copy: bool) -> Tensor:
        def hook(grad: Tensor) -> Tensor:
            return None if grad is None else self.replaced(grad, change(values_of(grad)))

        if not is_tracked(tensor):
            return tensor
        alias = tensor.clone() if copy else tensor
        alias.register_hook(hook)
        return alias

    def nodes(self, output: Tensor) -> Iterator[Any]:
        pending, seen = [output.grad_fn], set[Any]()
        while pending and len(seen) < _MOST_NODES:
            if (node := pending.pop()) is not None and node not in seen:
                seen.add(node)
                yield node
                pending += [it[0] if isinstance(it, tuple) else it for it in node.next_functions]


def interception_of(tensor: Tensor) -> Interception:
    return _interception(package_of(owner_of(tensor)))


def is_traced(tensor: Tensor) -> bool:
    return interception_of(tensor).is_traced(tensor)


def is_tracked(tensor: Tensor) -> bool:
    """Whether a gradient may be asked for it."""
    return owner_of(tensor).is_tracked(tensor) or is_traced(tensor)


def loaded_interceptions() -> dict[str, Interception]:
    """Those of the built-in frameworks that the user has imported, by package."""
    return {package: _interception(package) for package in PACKAGES if package in sys.modules}


@cache
def _interception(package: str) -> Interception:
    if package not in PACKAGES:
        return Interception()
    found: Interception = import_module(f"opvet.frameworks.{package}.interception").INTERCEPTION
    return found

"""Change the tensors of a running call without cutting them out of their framework's graph.

Each built-in framework has its side in `NAME/interception.py`.
"""

import sys
from collections.abc import Callable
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


class Interception:
    """This class serves NumPy, and any added framework as if it had no gradients."""

    hooks_see_strides = False
    """This says whether a gradient reaches a hook with the strides that it was sent with."""

    def replaced(self, tensor: Tensor, array: Array) -> Tensor:
        """Return a tensor with other values, through which the gradient passes unchanged."""
        framework = owner_of(tensor)
        copy = np.empty_like(framework.to_numpy(tensor), array.dtype, shape=array.shape)
        copy[...] = array  # It has the order in memory that the operator gave its result.
        return framework.from_numpy(copy, tensor)

    def overwrite(self, tensor: Tensor, array: Array) -> None:
        tensor[...] = self.replaced(tensor, array)

    def with_grad_hook(self, tensor: Tensor, change: Change, copy: bool) -> Tensor:
        """Return the same values, with `change` applied to their gradient.

        Without `copy`, the result may be the tensor itself.
        """
        return tensor

    def has_own_backward(self, output: Tensor) -> bool:
        """Tell whether the output's graph has a backward that someone wrote in Python."""
        return False

    def is_traced(self, tensor: Tensor) -> bool:
        """Tell whether the tensor has no values yet, as under a compiler or a transformation."""
        return False

    def concrete(self, value: Tensor | Array) -> Tensor:
        """Make a tensor that has the array's values, even while the framework traces."""
        return value

    def when_known(
        self, tensors: list[Tensor], others: list[Tensor], change: LateChange
    ) -> list[Tensor]:
        """Change traced tensors once they have values. Derivatives pass through as they are.

        `change` gets their values and those of `others`. It must not call the framework.
        """
        raise NotImplementedError

    def forget_compiled(self) -> None:
        """Drop compiled functions, which hold the changes that were made while they were traced."""

    def seed(self, seed: int) -> None:
        """Seed the global generator, if there is one."""

    def random_state(self) -> object:
        """Return the generator's state as plain data, which needs no framework to be held."""
        return None

    def set_random_state(self, state: Any) -> None:
        """Take a state that `random_state` gave."""


class Taped(Interception):
    """This class serves PyTorch and Paddle, whose clones pass gradients on even if overwritten."""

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


def interception_of(tensor: Tensor) -> Interception:
    return _interception(package_of(owner_of(tensor)))


def is_traced(tensor: Tensor) -> bool:
    return interception_of(tensor).is_traced(tensor)


def is_tracked(tensor: Tensor) -> bool:
    """Tell whether a gradient may be asked for the tensor."""
    return owner_of(tensor).is_tracked(tensor) or is_traced(tensor)


def loaded_interceptions() -> dict[str, Interception]:
    """Return the interceptions of the built-in frameworks that are imported, by package."""
    return {package: _interception(package) for package in PACKAGES if package in sys.modules}


@cache
def _interception(package: str) -> Interception:
    if package not in PACKAGES:
        return Interception()
    found: Interception = import_module(f"opvet.frameworks.{package}.interception").INTERCEPTION
    return found

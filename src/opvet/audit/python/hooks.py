"""Change a tensor's values, or its gradient, without cutting it out of its framework's graph."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from opvet.compare.precision import Array, is_inexact
from opvet.frameworks import Framework, framework_of
from opvet.frameworks.protocol import Tensor

Change = Callable[[Array], Array]

# A search of a graph stops here, since Paddle's nodes have no identity to tell them by.
_MOST_NODES = 10_000


class Hooks:
    """This class serves frameworks without gradients."""

    def __init__(self, framework: Framework) -> None:
        self.framework = framework

    def is_tracked(self, tensor: Tensor) -> bool:
        return False

    def replaced(self, tensor: Tensor, array: Array) -> Tensor:
        copy = np.empty_like(self.framework.to_numpy(tensor), array.dtype, shape=array.shape)
        copy[...] = array  # It has the order in memory that the operator gave its result.
        return self.framework.from_numpy(copy, tensor)

    def overwrite(self, tensor: Tensor, array: Array) -> None:
        tensor[...] = self.replaced(tensor, array)

    def with_grad_hook(self, tensor: Tensor, change: Change) -> Tensor:
        """The same values; the gradient that flows back through them is changed."""
        return tensor

    def has_own_backward(self, output: Tensor) -> bool:
        return False


class _Taped(Hooks):
    """PyTorch and Paddle. A clone passes gradients on, whatever is then written into it."""

    def replaced(self, tensor: Tensor, array: Array) -> Tensor:
        before = self.framework.to_numpy(tensor)
        if (before.shape, before.dtype) != (array.shape, array.dtype):
            return super().replaced(tensor, array)
        clone = tensor.clone()
        self.overwrite(clone, array)
        return clone

    def with_grad_hook(self, tensor: Tensor, change: Change) -> Tensor:
        def hook(gradient: Tensor) -> Tensor:
            if gradient is None:
                return None
            return self.replaced(gradient, change(self.framework.to_numpy(gradient)))

        if not self.is_tracked(tensor):
            return tensor
        alias = tensor.clone()
        alias.register_hook(hook)
        return alias

    def _nodes(self, output: Tensor) -> Iterator[Any]:
        pending, seen = [output.grad_fn], set[Any]()
        while pending and len(seen) < _MOST_NODES:
            if (node := pending.pop()) is not None and node not in seen:
                seen.add(node)
                yield node
                pending += [
                    each[0] if isinstance(each, tuple) else each for each in node.next_functions
                ]


class _Torch(_Taped):
    def is_tracked(self, tensor: Tensor) -> bool:
        return bool(tensor.requires_grad)

    def overwrite(self, tensor: Tensor, array: Array) -> None:
        tensor.data.copy_(self.framework.from_numpy(np.array(array), tensor))

    def has_own_backward(self, output: Tensor) -> bool:
        written = sys.modules["torch"].autograd.function.BackwardCFunction
        return any(isinstance(node, written) for node in self._nodes(output))


class _Paddle(_Taped):
    def is_tracked(self, tensor: Tensor) -> bool:
        return not tensor.stop_gradient

    def overwrite(self, tensor: Tensor, array: Array) -> None:
        source = self.framework.from_numpy(np.array(array, order="C"), tensor)
        tensor.get_tensor()._share_data_with(source.get_tensor())

    def has_own_backward(self, output: Tensor) -> bool:
        return any("PyLayer" in node.name() for node in self._nodes(output))


class _Jax(Hooks):
    """Under a transformation a tensor is a tracer, whose values come later."""

    def is_tracked(self, tensor: Tensor) -> bool:
        return is_tracer(tensor)

    def replaced(self, tensor: Tensor, array: Array) -> Tensor:
        return sys.modules["jax"].numpy.asarray(array)

    def with_grad_hook(self, tensor: Tensor, change: Change) -> Tensor:
        def backward(_: None, gradient: Tensor) -> list[Tensor]:
            return when_known([gradient], [], lambda arrays, _: [change(arrays[0])])

        if not is_tracer(tensor) or not is_inexact(tensor.dtype):
            return tensor
        identity = sys.modules["jax"].custom_vjp(lambda value: value)
        identity.defvjp(lambda value: (value, None), lambda *given: tuple(backward(*given)))
        return identity(tensor)


def hooks_of(tensor: Tensor) -> Hooks:
    framework = framework_of(tensor)
    assert framework is not None
    kinds = {"PyTorch": _Torch, "Paddle": _Paddle, "JAX": _Jax}
    return kinds.get(framework.name, Hooks)(framework)


def is_tracer(value: object) -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(value, jax.core.Tracer)


def stand_in(tracer: Tensor) -> Tensor:
    """Some values of a tracer's shape and dtype."""
    jax = sys.modules["jax"]
    values = np.random.default_rng(tracer.size).uniform(0.1, 0.9, tracer.shape)
    with jax.ensure_compile_time_eval():
        return jax.numpy.asarray(values.astype(tracer.dtype))


def when_known(
    tensors: list[Tensor],
    others: list[Tensor],
    change: Callable[[list[Array], list[Array]], list[Array]],
) -> list[Tensor]:
    """JAX's `tensors`, changed once they have values. Derivatives pass through as they are.

    `change` gets their values and those of `others`. It must not call JAX.
    """
    jax = sys.modules["jax"]

    def apply(values: list[Tensor], given: list[Tensor]) -> list[Array]:
        return change(list(map(np.asarray, values)), list(map(np.asarray, given)))

    def changed(values: list[Tensor], given: list[Tensor]) -> Any:
        if not any(map(is_tracer, [*values, *given])):
            return list(map(jax.numpy.asarray, apply(values, given)))
        shapes = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in values]
        return jax.pure_callback(apply, shapes, values, given, vmap_method="sequential")

    hook = jax.custom_jvp(changed)
    hook.defjvp(lambda primals, tangents: (hook(*primals), tangents[0]))
    return list(hook(tensors, others))

"""Paddle, in eager mode."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import ml_dtypes
import numpy as np
import paddle

from opvet.compare.precision import Array, is_inexact
from opvet.frameworks.layout import element_strides, underlying
from opvet.frameworks.protocol import Framework, Function, Linearization, Tensor

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
# Paddle hands these to NumPy as integers of the same width.
_EXTENDED = {
    getattr(paddle, name): np.dtype(getattr(ml_dtypes, name))
    for name in ("bfloat16", "float8_e4m3fn", "float8_e5m2")
}


class Adapter(Framework):
    name = "Paddle"

    def owns(self, value: object) -> bool:
        return isinstance(value, paddle.Tensor)

    def to_numpy(self, tensor: Tensor) -> Array:
        array: Array = tensor.numpy()
        return array.view(_EXTENDED[tensor.dtype]) if tensor.dtype in _EXTENDED else array

    def from_numpy(self, array: Array, like: Tensor) -> Tensor:
        return to_tensor(array, like.place)

    def is_on_accelerator(self, tensor: Tensor) -> bool:
        return not tensor.place.is_cpu_place()

    @contextmanager
    def isolated(self, tensors: Sequence[Tensor]) -> Iterator[None]:
        with ExitStack() as stack:
            for device in {"cpu", paddle.get_device()}:
                stack.callback(paddle.set_rng_state, paddle.get_rng_state(device), device)
            if not paddle.in_dynamic_mode():
                stack.enter_context(paddle.base.dygraph.guard())
            stack.enter_context(paddle.enable_grad())
            yield

    def can_fork(self, tensors: Sequence[Tensor]) -> bool:
        return all(self.owns(tensor) and tensor.place.is_cpu_place() for tensor in tensors)

    def compiled(self, function: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
        # Without the full graph, whatever cannot be captured silently runs eagerly.
        compiled: Callable[[list[Any]], Any] = paddle.jit.to_static(function, full_graph=True)
        return compiled

    def vjp(
        self, function: Function, tensors: Sequence[Tensor], wrt: Sequence[int]
    ) -> Linearization:
        nested = not all(tensor.stop_gradient for tensor in tensors)
        arguments = list(tensors)
        for index in wrt:
            tensors[index].stop_gradient = False
            # In-place operators refuse a leaf. A clone would lose the strides; a view keeps them.
            leaf = tensors[index]
            arguments[index] = leaf.clone() if leaf.is_contiguous() else _strided_clone(leaf)
        outputs = function(arguments)

        def pull(cotangents: dict[str, Tensor]) -> Sequence[Tensor | None]:
            # Paddle refuses one tensor listed twice, so its cotangents are added up here.
            seeds: dict[int, tuple[Tensor, Tensor]] = {}
            for name, seed in cotangents.items():
                end = outputs[name]
                seeds[id(end)] = end, (seed + seeds[id(end)][1] if id(end) in seeds else seed)
            ends, summed = map(list, zip(*seeds.values(), strict=True))
            sources = [tensors[index] for index in wrt]
            return list(paddle.grad(ends, sources, summed, create_graph=nested, allow_unused=True))

        tracked = [
            name
            for name, output in outputs.items()
            if not output.stop_gradient and (output.is_floating_point() or output.is_complex())
        ]
        return Linearization(outputs, tracked, pull)


def to_tensor(array: Array, place: Any) -> Tensor:
    if is_inexact(array.dtype) and array.itemsize == 1:
        return to_tensor(array.view(np.int8), place).view(array.dtype.name)
    array = array.view(np.uint16) if array.dtype == BFLOAT16 else array
    if array.flags.c_contiguous:
        return paddle.to_tensor(array, place=place)
    memory = paddle.to_tensor(underlying(array), place=place)
    return paddle.as_strided(memory, array.shape, element_strides(array))


def _strided_clone(leaf: Tensor) -> Tensor:
    """A copy with the same order of axes in memory."""
    order = sorted(range(leaf.ndim), key=lambda axis: -leaf.strides[axis])
    if not leaf.transpose(order).is_contiguous():
        return leaf.transpose(list(range(leaf.ndim)))
    return leaf.transpose(order).clone().transpose(np.argsort(order).tolist())

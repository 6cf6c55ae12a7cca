"""Paddle, in eager mode."""

import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from weakref import WeakValueDictionary

import ml_dtypes
import numpy as np
import paddle

from opvet.compare.precision import Array, is_inexact
from opvet.findings import UsageError
from opvet.frameworks.layout import element_strides, underlying
from opvet.frameworks.protocol import Framework, Function, Linearization, Tensor

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
# Paddle hands these to NumPy as integers of the same width.
_EXTENDED = {
    getattr(paddle, name): np.dtype(getattr(ml_dtypes, name))
    for name in ("bfloat16", "float8_e4m3fn", "float8_e5m2")
}
# The parameters seen so far, by the address of their node in the graph.
_PARAMETERS: WeakValueDictionary[int, Tensor] = WeakValueDictionary()


class Adapter(Framework):
    name = "Paddle"
    reports_unused = True
    # In Paddle 3.3, the backward of a maximum is quadratic, and takes seconds at this size.
    most_backward_elements = 40_000

    def owns(self, value: object) -> bool:
        return isinstance(value, paddle.Tensor)

    def to_numpy(self, tensor: Tensor) -> Array:
        if tensor.is_sparse():  # Paddle would end the process.
            raise UsageError("Only dense tensors can be checked; try .to_dense().")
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

    def peak_bytes(self, function: Function, tensors: Sequence[Tensor]) -> int:
        core = paddle.base.core
        core.host_memory_stat_reset_peak_value("Allocated", 0)
        held = core.host_memory_stat_current_value("Allocated", 0)
        function(tensors)
        return int(core.host_memory_stat_peak_value("Allocated", 0) - held)

    def parameters(self, module: object) -> dict[str, Tensor]:
        named = module.named_parameters() if isinstance(module, paddle.nn.Layer) else ()
        return {name: tensor for name, tensor in named if not tensor.stop_gradient}

    def layers(self, module: Any) -> Iterable[object]:
        layers = module.sublayers(include_self=True)
        # A captured program would keep the stand-ins for its parameters for ever.
        captured = paddle.jit.dy2static.program_translator.ASTStaticFunction
        return [] if any(isinstance(layer.forward, captured) for layer in layers) else layers

    def noting_constants(self, note: Callable[[Tensor], None]) -> Any:
        def pack(tensor: Tensor) -> Tensor:
            if tensor.stop_gradient:
                note(tensor)
            return tensor

        return paddle.autograd.saved_tensors_hooks(pack, lambda packed: packed)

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
            sources += [] if nested else _other_parameters(ends, sources)
            found = paddle.grad(ends, sources, summed, create_graph=nested, allow_unused=True)
            return list(found[: len(wrt)])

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


def _other_parameters(ends: list[Tensor], sources: list[Tensor]) -> list[Tensor]:
    """The parameters that a function holds itself. Unless their gradients are asked for too,
    `paddle.grad` raises in recurrent layers and in a `PyLayer`."""
    seen, leaves = {source.grad_fn.node_ptr() for source in sources}, set()
    nodes = [end.grad_fn for end in ends]
    while nodes:
        if (node := nodes.pop()) and node.node_ptr() not in seen:
            seen.add(node.node_ptr())
            nodes += node.next_functions
            if node.name() == "GradNodeAccumulation":
                leaves.add(node.node_ptr())
    if leaves.difference(_PARAMETERS):  # Paddle offers no way from a node to its tensor.
        kind = paddle.base.framework.EagerParamBase
        for found in gc.get_referrers(kind):
            if type(found) is kind and not found.stop_gradient:
                _PARAMETERS[found.grad_fn.node_ptr()] = found
    return [_PARAMETERS[leaf] for leaf in sorted(leaves) if leaf in _PARAMETERS]


def _strided_clone(leaf: Tensor) -> Tensor:
    """A copy with the same order of axes in memory."""
    order = sorted(range(leaf.ndim), key=lambda axis: -leaf.strides[axis])
    if not leaf.transpose(order).is_contiguous():
        return leaf.transpose(list(range(leaf.ndim)))
    return leaf.transpose(order).clone().transpose(np.argsort(order).tolist())

"""Adapt Paddle in eager mode."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import paddle

from opvet.compare.precision import Array, DType
from opvet.frameworks.paddle import autograd, tensors
from opvet.frameworks.paddle.layers import LAYERS
from opvet.frameworks.patching import patch
from opvet.frameworks.protocol import Framework, Function, InputTypes, Program, Stored, Tensor

# Paddle's Python functions cast and make tensors through these.
_TAKE_A_DTYPE = ("cast", "full", "full_like", "empty", "empty_like", "arange", "linspace", "eye")
# With these words a `PyLayer` that returns every gradient, and a recurrent layer, refuse a frozen
# argument.
_WANTS_ALL_GRADIENTS = ("backward function should return None", "tensor shall not be nullptr")
_STATISTICS = {"_mean": "running_mean", "_variance": "running_var"}
# In Paddle 3.3 these backward kernels are cubic or quadratic, and take a second at such lengths.
_SLOW_BACKWARD = {"Cumprod": 1031, **dict.fromkeys(("Max", "Min", "Amax", "Amin"), 4099)}


class Adapter(Framework):
    name = "Paddle"
    reports_unused = True
    finfo_owner = paddle

    to_numpy = staticmethod(tensors.to_numpy)
    tracked = staticmethod(autograd.tracked)
    vjp = staticmethod(autograd.vjp)

    def owns(self, value: object) -> bool:
        return isinstance(value, paddle.Tensor)

    def from_numpy(self, array: Array, like: Tensor) -> Tensor:
        return tensors.to_tensor(array, like.place)

    def offset(self, tensor: Tensor) -> int:
        return int(tensor.offset // tensor.itemsize) if tensor.size and tensor.is_dense() else 0

    def stand_in(self, array: Array, like: Tensor, offset: int) -> Tensor:
        return tensors.to_tensor(array, like.place, offset)

    def copied(self, tensor: Tensor, dtype: DType | None = None) -> Tensor:
        # Recurrent layers hold a buffer that has no memory on a CPU.
        return super().copied(tensor, dtype) if tensor._is_initialized() else tensor

    def is_tracked(self, tensor: Tensor) -> bool:
        return not tensor.stop_gradient

    def blank(self) -> Tensor:
        return paddle.to_tensor(0.0, place=paddle.CPUPlace())

    def is_on_accelerator(self, tensor: Tensor) -> bool:
        return not tensor.place.is_cpu_place()

    @contextmanager
    def isolated(self, tensors: Sequence[Tensor]) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(LAYERS.random_state(tensors))
            if not paddle.in_dynamic_mode():
                stack.enter_context(paddle.base.dygraph.guard())
            # An error in a backward pass can leave gradients switched off.
            stack.enter_context(paddle.set_grad_enabled(paddle.is_grad_enabled()))
            yield

    def recording(self) -> Any:
        return paddle.enable_grad()

    @contextmanager
    def widening(self, types: InputTypes) -> Iterator[None]:
        wider = {getattr(paddle, dtype.name): paddle.float64 for dtype in types.halves}
        wider |= {paddle.float32: paddle.float64, paddle.complex64: paddle.complex128}

        def widened(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
            return lambda *args: op(
                *[wider.get(it, it) if isinstance(it, paddle.dtype) else it for it in args]
            )

        with ExitStack() as restore:
            restore.callback(paddle.set_default_dtype, paddle.get_default_dtype())
            paddle.set_default_dtype("float64")
            ops = paddle._C_ops
            patch(restore, ops, **{name: widened(getattr(ops, name)) for name in _TAKE_A_DTYPE})
            yield

    def can_fork(self, tensors: Sequence[Tensor]) -> bool:
        return all(self.owns(tensor) and tensor.place.is_cpu_place() for tensor in tensors)

    def compiled(self, function: Program, *, any_values: bool = False) -> Program:
        # Without the full graph, whatever cannot be captured silently runs eagerly.
        compiled: Program = paddle.jit.to_static(function, full_graph=True)
        return compiled

    def without_gradients(self) -> Any:
        return paddle.no_grad()

    def autocast(self, like: Tensor) -> Any:
        return paddle.amp.auto_cast(dtype="bfloat16")

    def longest_backward(self, outputs: Iterable[Tensor]) -> int | None:
        nodes = autograd.nodes_behind(outputs).values()
        kinds = {node.name().removesuffix("GradNode") for node in nodes}
        return min((_SLOW_BACKWARD[kind] for kind in kinds & _SLOW_BACKWARD.keys()), default=None)

    def peak_bytes(self, function: Function, tensors: Sequence[Tensor]) -> int:
        core = paddle.base.core
        core.host_memory_stat_reset_peak_value("Allocated", 0)
        held = core.host_memory_stat_current_value("Allocated", 0)
        function(tensors)
        return int(core.host_memory_stat_peak_value("Allocated", 0) - held)

    def parameters(self, module: object) -> dict[str, Tensor]:
        named = module.named_parameters() if isinstance(module, paddle.nn.Layer) else ()
        return {name: tensor for name, tensor in named if not tensor.stop_gradient}

    def is_module(self, value: object) -> bool:
        return isinstance(value, paddle.nn.Layer)

    def is_parameter(self, tensor: Tensor) -> bool:
        return isinstance(tensor, paddle.base.framework.EagerParamBase) and not tensor.stop_gradient

    def buffers(self, module: Any) -> Iterable[Tensor]:
        held = [*module.buffers(), *module.parameters()]
        return [tensor for tensor in held if not self.is_parameter(tensor)]

    def checkpoint(self, module: Any) -> Iterable[Stored]:
        layers = module.sublayers(include_self=True)
        transposed = {id(layer.weight) for layer in layers if isinstance(layer, paddle.nn.Linear)}
        for path, tensor in module.state_dict().items():
            parent, dot, name = path.rpartition(".")
            yield Stored(
                parent + dot + _STATISTICS.get(name, name), tensor, id(tensor) in transposed
            )

    def refuses_frozen(self, error: Exception) -> bool:
        return any(words in str(error) for words in _WANTS_ALL_GRADIENTS)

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

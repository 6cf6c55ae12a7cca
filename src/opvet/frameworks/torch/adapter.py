"""Adapt PyTorch."""

import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch

from opvet.compare.precision import Array, DType
from opvet.findings import UsageError
from opvet.frameworks import triton
from opvet.frameworks.protocol import Framework, Function, InputTypes, Program, Stored, Tensor
from opvet.frameworks.torch import autograd, dispatch, tensors, tf32, widening
from opvet.frameworks.torch.layers import LAYERS, ORIGINAL


class Adapter(Framework):
    name = "PyTorch"
    reports_unused = True
    finfo_owner = torch

    to_numpy = staticmethod(tensors.to_numpy)
    from_numpy = staticmethod(tensors.from_numpy)
    stand_in = staticmethod(tensors.stand_in)
    tracked = staticmethod(autograd.tracked)
    recording = staticmethod(autograd.recording)
    vjp = staticmethod(autograd.vjp)
    jvp = staticmethod(autograd.jvp)
    noting_constants = staticmethod(autograd.noting_constants)

    def owns(self, value: object) -> bool:
        return isinstance(value, torch.Tensor)

    def offset(self, tensor: Tensor) -> int:
        return int(tensor.storage_offset())

    def copied(self, tensor: Tensor, dtype: DType | None = None) -> Tensor:
        return tensor.detach().to(tensors.native(dtype) if dtype else tensor.dtype, copy=True)

    def is_tracked(self, tensor: Tensor) -> bool:
        return bool(tensor.requires_grad)

    def blank(self) -> Tensor:
        return torch.empty(0, device="cpu")

    def is_on_accelerator(self, tensor: Tensor) -> bool:
        return not tensor.is_cpu

    def gpu_of(self, tensor: Tensor) -> int | None:
        is_shared = tensor.is_cuda and tensors.is_plain(tensor)  # DLPack would drop the rest.
        return int(tensor.device.index) if is_shared else None

    def gpu_allocator(self) -> tuple[Callable[[int, int], int], Callable[[int, int], None]]:
        return (
            lambda size, gpu: torch.cuda.caching_allocator_alloc(size, gpu, 0),
            lambda address, _: torch.cuda.caching_allocator_delete(address),
        )

    def to_dlpack(self, tensor: Tensor) -> object:
        return tensor.detach().resolve_conj().resolve_neg()

    def from_dlpack(self, array: object) -> Tensor:
        return torch.from_dlpack(array)

    @contextmanager
    def isolated(self, tensors: Sequence[Tensor]) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(LAYERS.random_state(tensors))
            if any(tensor.is_cuda for tensor in tensors):
                tf32.turn_off(stack)
            stack.callback(torch.set_grad_enabled, torch.is_grad_enabled())
            stack.enter_context(triton.interpreting())
            yield

    def configurations(self) -> Generator[str, None, None]:
        yield from triton.configurations()

    def widening(self, types: InputTypes) -> Any:
        return widening.widening(types)

    def allocated(self, array: Array, like: Tensor) -> Tensor:
        return self.from_numpy(array, like).clone()

    def compiled(self, function: Program, *, any_values: bool = False) -> Program:
        def entry(arguments: list[Any]) -> Any:
            return function(arguments)

        # After a few compilations of one code object, Dynamo silently runs it eagerly.
        entry.__code__ = entry.__code__.replace()
        compiled: Program = torch.compile(entry, dynamic=None if any_values else False)
        return compiled

    def without_gradients(self) -> Any:
        return torch.no_grad()

    def autocast(self, like: Tensor) -> Any:
        return torch.autocast(like.device.type, torch.bfloat16)

    def vmap(self, function: Function, axes: Sequence[int | None]) -> Function:
        mapped: Function = torch.vmap(function, (list(axes),))
        return mapped

    def keeps_arrays(self, like: Tensor) -> bool:
        return bool(like.is_cpu)

    def uncompiled(self) -> Any:
        is_loaded = "torch._dynamo" in sys.modules  # Importing it takes seconds.
        return torch.compiler.set_stance("force_eager") if is_loaded else nullcontext()

    def peak_bytes(self, function: Function, tensors: Sequence[Tensor]) -> int:
        with self.uncompiled(), dispatch.Counting() as counting:
            function(tensors)
        return int(counting.largest * torch.float64.itemsize)

    def parameters(self, module: object) -> dict[str, Tensor]:
        named = module.named_parameters() if isinstance(module, torch.nn.Module) else ()
        trainable = {name: tensor for name, tensor in named if tensor.requires_grad}
        if any(map(torch.nn.parameter.is_lazy, trainable.values())):
            raise UsageError("The module has lazy parameters. Call it once before the check.")
        return trainable

    def exact_gradient_settings(self, layer: object) -> dict[str, object]:
        """By design, embeddings give the padding no gradient, and may rescale the other rows'."""
        if isinstance(layer, torch.nn.utils.parametrizations._SpectralNorm):
            return {"training": False}  # Its power iteration is left out of the graph.
        settings: dict[str, object] = {"max_norm": None, "scale_grad_by_freq": False}
        if isinstance(layer, torch.nn.Embedding):
            return settings | {"padding_idx": None}
        return settings if isinstance(layer, torch.nn.EmbeddingBag) else {}

    def layers(self, module: Any) -> Iterable[object]:
        return list(module.modules())

    def is_module(self, value: object) -> bool:
        return isinstance(value, torch.nn.Module)

    def is_parameter(self, tensor: Tensor) -> bool:
        return isinstance(tensor, torch.nn.Parameter) and tensor.requires_grad

    def buffers(self, module: Any) -> Iterable[Tensor]:
        held = [*module.buffers(), *module.parameters()]
        return [tensor for tensor in held if not self.is_parameter(tensor)]

    def checkpoint(self, module: Any) -> Iterable[Stored]:
        state = module.state_dict(keep_vars=True).items()
        return [Stored(name.replace(f"{ORIGINAL}.", ""), it) for name, it in state if self.owns(it)]

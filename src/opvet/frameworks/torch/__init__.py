"""PyTorch."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

from opvet.compare.precision import Array
from opvet.compare.structure import leaves
from opvet.findings import UsageError
from opvet.frameworks import triton
from opvet.frameworks.layout import element_strides, span, underlying
from opvet.frameworks.protocol import Framework, Function, Linearization, Tensor

# Types that NumPy lacks cross over as integers of the same width.
_EXTENDED = {
    getattr(torch, name): np.dtype(getattr(ml_dtypes, name))
    for name in dir(ml_dtypes)
    if name.startswith(("bfloat", "float8")) and hasattr(torch, name)
}
_FROM_EXTENDED = {dtype: native for native, dtype in _EXTENDED.items()}
_BITS = {1: torch.int8, 2: torch.int16}
_CUDA_LEVELS = ("all", "matmul", "conv", "rnn")


class Adapter(Framework):
    name = "PyTorch"
    reports_unused = True

    def owns(self, value: object) -> bool:
        return isinstance(value, torch.Tensor)

    def to_numpy(self, tensor: Tensor) -> Array:
        if tensor.layout != torch.strided or tensor.is_meta or tensor.is_nested:
            raise UsageError("Only dense tensors that hold values can be checked; try .to_dense().")
        if tensor.dtype == torch.complex32 or tensor.is_quantized:
            raise UsageError(f"{tensor.dtype} cannot be checked; convert it to a plain dtype.")
        if not tensor.is_cpu and not tensor.is_contiguous():
            shape, steps = tensor.shape, tensor.stride()
            memory = tensor.detach().as_strided([span(shape, steps)], [1])
            tensor = memory.cpu().as_strided(shape, steps)
        extended = _EXTENDED.get(tensor.dtype)
        if extended is not None:
            tensor = tensor.detach().resolve_neg().view(_BITS[extended.itemsize])
        array: Array = tensor.numpy(force=True)
        return array if extended is None else array.view(extended)

    def from_numpy(self, array: Array, like: Tensor) -> Tensor:
        native = _FROM_EXTENDED.get(array.dtype)
        if native is not None:
            array = array.view(f"i{array.itemsize}")
        if like.is_cpu or array.flags.c_contiguous:
            tensor = torch.from_numpy(array)
            tensor = tensor if like.is_cpu else tensor.to(like.device)
        else:
            memory = torch.from_numpy(underlying(array)).to(like.device)
            tensor = memory.as_strided(array.shape, element_strides(array))
        return tensor if native is None else tensor.view(native)

    def is_on_accelerator(self, tensor: Tensor) -> bool:
        return not tensor.is_cpu

    def gpu_of(self, tensor: Tensor) -> int | None:
        return int(tensor.device.index) if tensor.is_cuda else None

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
            stack.callback(torch.set_rng_state, torch.get_rng_state())
            for device in {tensor.device for tensor in tensors if not tensor.is_cpu}:
                module = torch.get_device_module(device)
                stack.callback(module.set_rng_state, module.get_rng_state(device), device)
                if device.type == "cuda":
                    _without_tf32(stack)
            if torch.is_inference_mode_enabled():
                stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.enable_grad())
            stack.enter_context(triton.interpreting())
            yield

    def configurations(self) -> Iterator[str]:
        return triton.configurations()

    def allocated(self, array: Array, like: Tensor) -> Tensor:
        return self.from_numpy(array, like).clone()

    def compiled(self, function: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
        def entry(arguments: list[Any]) -> Any:
            return function(arguments)

        # After a few compilations of one code object, Dynamo silently runs it eagerly.
        entry.__code__ = entry.__code__.replace()
        compiled: Callable[[list[Any]], Any] = torch.compile(entry, dynamic=False)
        return compiled

    def uncompiled(self) -> Any:
        is_loaded = "torch._dynamo" in sys.modules  # Importing it takes seconds.
        return torch.compiler.set_stance("force_eager") if is_loaded else nullcontext()

    def peak_bytes(self, function: Function, tensors: Sequence[Tensor]) -> int:
        with self.uncompiled(), _Counting() as counting:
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
        settings: dict[str, object] = {"max_norm": None, "scale_grad_by_freq": False}
        if isinstance(layer, torch.nn.Embedding):
            return settings | {"padding_idx": None}
        return settings if isinstance(layer, torch.nn.EmbeddingBag) else {}

    def layers(self, module: Any) -> Iterable[object]:
        return list(module.modules())

    @contextmanager
    def noting_constants(self, note: Callable[[Tensor], None]) -> Iterator[None]:
        def keep(tensor: Tensor) -> Tensor:
            if not tensor.requires_grad and tensor.layout == torch.strided:
                note(tensor)
            return tensor.detach()

        class Declared(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
            def __torch_function__(self, op: Any, _: Any, args: Any = (), named: Any = None) -> Any:
                result = op(*args, **(named or {}))
                tensors = [*filter(torch.is_tensor, result)] if isinstance(result, tuple) else []
                if any(tensor.requires_grad for tensor in tensors):
                    for tensor in tensors:
                        keep(tensor)
                return result

        with Declared(), torch.autograd.graph.saved_tensors_hooks(keep, lambda kept: kept):
            yield

    def vjp(
        self, function: Function, tensors: Sequence[Tensor], wrt: Sequence[int]
    ) -> Linearization:
        nested = any(tensor.requires_grad for tensor in tensors)
        sources = [tensors[index].requires_grad_() for index in wrt]
        arguments = list(tensors)
        for index in wrt:
            arguments[index] = _writable(tensors[index])
        outputs = function(arguments)

        def pull(cotangents: dict[str, Tensor]) -> Sequence[Tensor | None]:
            ends, seeds = [outputs[name] for name in cotangents], list(cotangents.values())
            found = torch.autograd.grad(
                ends, sources, seeds, create_graph=nested, allow_unused=True
            )
            return [grad if grad is None else grad.to_dense() for grad in found]

        tracked = [name for name, output in outputs.items() if output.requires_grad]
        return Linearization(outputs, tracked, pull)

    def jvp(
        self, function: Function, tensors: Sequence[Tensor], index: int, tangent: Tensor
    ) -> dict[str, Tensor] | None:
        arguments = list(tensors)
        with forward_ad.dual_level():
            arguments[index] = forward_ad.make_dual(tensors[index], tangent)
            try:
                outputs = function(arguments)
            except NotImplementedError:
                return None
            tangents = {name: forward_ad.unpack_dual(out).tangent for name, out in outputs.items()}
        found = {name: tangent for name, tangent in tangents.items() if tangent is not None}
        # Operators without a rule, compiled ones for example, may drop every tangent silently.
        return found or None


class _Counting(TorchDispatchMode):  # type: ignore[misc]
    largest = 0
    """The most elements that any operator has given."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Skipping would import it.

    def __torch_dispatch__(self, op: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        sizes = [leaf.numel() for _, leaf in leaves(result) if torch.is_tensor(leaf)]
        if "attention" in op.__name__ and op.namespace == "aten":  # Its scores are not stored.
            sizes.append(args[0].shape[:-1].numel() * args[1].shape[-2])
        self.largest = max([self.largest, *sizes])
        return result


def _writable(leaf: Tensor) -> Tensor:
    """A copy with the same strides that an in-place operator may write to."""
    if leaf.is_contiguous():
        return leaf.clone()
    return leaf.new_empty_strided(leaf.shape, leaf.stride()).copy_(leaf)


def _without_tf32(stack: ExitStack) -> None:
    """cuDNN rounds float32 to 10 bits by default, which is a setting and not a fault."""
    get, put = torch._C._get_fp32_precision_getter, torch._C._set_fp32_precision_setter
    # There are older switches too, which raise when read unless they agree with the newer ones.
    with suppress(RuntimeError):
        if get("cuda", "all") == "none" and torch.backends.cudnn.allow_tf32:
            stack.callback(torch._C._set_cudnn_allow_tf32, True)
            torch._C._set_cudnn_allow_tf32(False)
    with suppress(RuntimeError):
        if (matmul := torch.get_float32_matmul_precision()) != "highest":
            stack.callback(put, "mkldnn", "matmul", get("mkldnn", "matmul"))
            stack.callback(torch.set_float32_matmul_precision, matmul)
            torch.set_float32_matmul_precision("highest")
    # Parents come first, so a level that only inherits its value is never written to.
    for backend, op in (("generic", "all"), *(("cuda", op) for op in _CUDA_LEVELS)):
        if get(backend, op) == "tf32":
            stack.callback(put, backend, op, "tf32")
            put(backend, op, "ieee")

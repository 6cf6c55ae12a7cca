"""Keep large tensors on their GPU: CuPy views them, and the same numerics run there."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from importlib import import_module
from math import prod
from typing import Any

from opvet.compare.precision import Array
from opvet.findings import Finding, Mismatch
from opvet.frameworks.protocol import Framework, Function, Linearization, Tensor

# Below this many elements, launching kernels costs more than copying to the host and back.
LEAST_SIZE = 1 << 20
# Doubt or an error may mean that CuPy is absent, lacks a dtype, or has run out of memory.
_LEFT_TO_THE_HOST = Exception


class Resident(Framework):
    """Another framework, whose tensors cross over as CuPy arrays that share their memory."""

    def __init__(self, inner: Framework, cupy: Any) -> None:
        self._inner, self._cupy = inner, cupy
        self.name, self.has_strides, self.mutable = inner.name, inner.has_strides, inner.mutable

    def owns(self, value: object) -> bool:
        return self._inner.owns(value)

    # Each library has its own streams and reuses freed memory at once, so a handover waits.
    def to_numpy(self, tensor: Tensor) -> Array:
        array: Array = self._cupy.from_dlpack(self._inner.to_dlpack(tensor))
        self._cupy.cuda.Device().synchronize()
        return array

    def from_numpy(self, array: Array, like: Tensor) -> Tensor:
        self._cupy.cuda.Device().synchronize()
        return self._inner.from_dlpack(array)

    def is_on_accelerator(self, tensor: Tensor) -> bool:
        return True

    def isolated(self, tensors: Sequence[Tensor]) -> AbstractContextManager[object]:
        return self._inner.isolated(tensors)

    def double_precision(self) -> AbstractContextManager[object]:
        return self._inner.double_precision()

    def vjp(
        self, function: Function, tensors: Sequence[Tensor], wrt: Sequence[int]
    ) -> Linearization:
        return self._inner.vjp(function, tensors, wrt)

    def jvp(
        self, function: Function, tensors: Sequence[Tensor], index: int, tangent: Tensor
    ) -> dict[str, Tensor] | None:
        return self._inner.jvp(function, tensors, index, tangent)


def passes_on_device(
    framework: Framework, tensors: Sequence[Tensor], check: Callable[[Framework], None]
) -> bool:
    """Run `check` on the tensors' GPU, if that pays. False leaves the verdict to the host."""
    __tracebackhide__ = True
    if all(prod(getattr(tensor, "shape", ())) < LEAST_SIZE for tensor in tensors):
        return False
    gpu, *others = {framework.gpu_of(each) if framework.owns(each) else None for each in tensors}
    if gpu is None or others:
        return False
    faults: list[Finding] = []
    with ExitStack() as stack:
        try:
            cupy = import_module("cupy")
            stack.enter_context(cupy.cuda.Device(gpu))
            # CuPy's usual pool would keep its memory from the framework afterwards.
            if shared := framework.gpu_allocator():
                memory = cupy.cuda.PythonFunctionAllocator(*shared)
            else:
                memory = cupy.cuda.MemoryPool()
                stack.callback(memory.free_all_blocks)
            stack.enter_context(cupy.cuda.using_allocator(memory.malloc))
            check(Resident(framework, cupy))
        except Mismatch as mismatch:
            faults = mismatch.findings  # Raised afresh, without the frames that hold arrays.
        except _LEFT_TO_THE_HOST:
            return False
    if faults:
        raise Mismatch(*faults)
    return True

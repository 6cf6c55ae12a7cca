"""Keep large tensors on their GPU: CuPy views them, and the same numerics run there."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from copy import copy
from importlib import import_module
from math import prod
from typing import Any

from opvet.compare.precision import Array
from opvet.findings import Finding, Mismatch
from opvet.frameworks.protocol import Framework, Tensor

# Below this many elements, launching kernels costs more than copying to the host and back.
LEAST_SIZE = 1 << 20
# Doubt or an error may mean that CuPy is absent, lacks a dtype, or has run out of memory.
_LEFT_TO_THE_HOST = Exception


def _resident(inner: Framework, cupy: Any) -> Framework:
    """Copy an adapter, so that its tensors become CuPy arrays that share their memory."""

    # Each library has its own streams and reuses freed memory at once, so a handover waits.
    def to_numpy(tensor: Tensor) -> Array:
        array: Array = cupy.from_dlpack(inner.to_dlpack(tensor))
        cupy.cuda.Device().synchronize()
        return array

    def from_numpy(array: Array, like: Tensor) -> Tensor:
        cupy.cuda.Device().synchronize()
        return inner.from_dlpack(array)

    def stand_in(array: Array, like: Tensor, offset: int) -> Tensor:
        return from_numpy(array, like)

    resident = copy(inner)
    vars(resident).update(to_numpy=to_numpy, from_numpy=from_numpy, stand_in=stand_in)
    return resident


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
            check(_resident(framework, cupy))
        except Mismatch as mismatch:
            faults = mismatch.findings  # Raised afresh, without the frames that hold arrays.
        except _LEFT_TO_THE_HOST:
            return False
    if faults:
        raise Mismatch(*faults)
    return True

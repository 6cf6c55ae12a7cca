"""Adapt JAX."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import primitives, take_current_trace

from opvet.compare.precision import Array, DType, is_inexact
from opvet.compare.structure import Opened, leaves
from opvet.frameworks.jax import linearizing, widening
from opvet.frameworks.jax.fusing import Fused
from opvet.frameworks.protocol import (
    Framework,
    Function,
    InputTypes,
    Linearization,
    Program,
    Tensor,
)

_WIDE = frozenset(map(np.dtype, ("float64", "complex128", "int64", "uint64")))
# Up to this many elements, a compiled identity takes in a NumPy array faster than `device_put`
# does. It copies the array, whereas `device_put` shares the memory of an aligned one.
_MOST_COPIED = 1 << 12
_to_device = jax.jit(lambda array: array)


class Adapter(Framework):
    name = "JAX"
    has_strides = False
    mutable = False
    compiles = True

    def owns(self, value: object) -> bool:
        # Random keys have no NumPy form; they pass through like any other constant.
        return isinstance(value, jax.Array) and isinstance(value.dtype, np.dtype)

    def to_numpy(self, tensor: Tensor) -> Array:
        return np.asarray(tensor)

    def from_numpy(self, array: Array, like: Tensor) -> Tensor:
        if like.committed:
            return jax.device_put(array, like.sharding)
        return _to_device(array) if array.size <= _MOST_COPIED else jax.device_put(array)

    def stand_in(self, array: Array, like: Tensor, offset: int) -> Tensor:
        tensor = self.from_numpy(array, like)
        # A weak type is always of the default width, so a narrower one is strong.
        if not like.weak_type or tensor.dtype.itemsize < like.dtype.itemsize:
            return tensor
        convert = primitives.convert_element_type_p
        return convert.bind(tensor, new_dtype=tensor.dtype, weak_type=True, sharding=None)

    def copied(self, tensor: Tensor, dtype: DType | None = None) -> Tensor:
        return tensor  # It cannot change, and `widened` reads it in float64.

    def blank(self) -> Tensor:
        return jnp.zeros(0)

    def widened(self, function: Callable[..., Any], types: InputTypes) -> Any:
        return widening.widened(function, types)

    def opened(self, value: object) -> Opened | None:
        items, layout = jax.tree.flatten(value, is_leaf=lambda item: item is not value)
        return Opened(items, layout.unflatten) if items and items[0] is not value else None

    def is_on_accelerator(self, tensor: Tensor) -> bool:
        return any(device.platform != "cpu" for device in tensor.devices())

    def gpu_of(self, tensor: Tensor) -> int | None:
        device, *others = tensor.devices()
        return int(device.local_hardware_id) if device.platform == "gpu" and not others else None

    def from_dlpack(self, array: object) -> Tensor:
        return jnp.from_dlpack(array)

    @contextmanager
    def isolated(self, tensors: Sequence[Tensor]) -> Iterator[None]:
        with ExitStack() as stack:
            if any(tensor.dtype in _WIDE for tensor in tensors):
                stack.enter_context(self.double_precision())
            if jax.default_backend() != "cpu":
                # Accelerators multiply float32 at reduced precision unless told otherwise.
                stack.enter_context(jax.default_matmul_precision("highest"))
            yield

    def double_precision(self) -> AbstractContextManager[object]:
        context: AbstractContextManager[object] = jax.enable_x64(True)
        return context

    def compiled(self, function: Program, *, any_values: bool = False) -> Program:
        compiled: Program = jax.jit(function)
        return compiled

    def vmap(self, function: Function, axes: Sequence[int | None]) -> Function:
        mapped: Function = jax.vmap(function, (list(axes),))
        return mapped

    def fused(self, function: Function, usual: Sequence[Tensor]) -> Function:
        return Fused(function, usual, self.vjp)

    def peak_bytes(self, function: Function, tensors: Sequence[Tensor]) -> int:
        programs, sizes = [jax.make_jaxpr(function)(tensors)], [0]
        for program in programs:
            for equation in getattr(program, "eqns", ()):
                sizes += [getattr(result.aval, "size", 0) for result in equation.outvars]
                programs += [inner for _, inner in leaves(equation.params)]
        return max(sizes) * np.dtype(np.float64).itemsize

    def vjp(
        self, function: Function, tensors: Sequence[Tensor], wrt: Sequence[int]
    ) -> Linearization:
        if isinstance(function, Fused) and (linear := function.vjp(tensors, wrt)):
            return linear
        chosen = {index: tensors[index] for index in wrt}
        return linearizing.eagerly(_of(function, tensors, wrt), chosen)

    def run_quickly(self, check: Callable[[Framework], None]) -> None:
        __tracebackhide__ = True
        compiling = _Compiling()
        try:
            return check(compiling if jax.default_backend() == "cpu" else self)
        except Exception:
            if not compiling.has_compiled:
                raise
        # A compiled program rounds differently, so only the function itself can fail a check.
        return check(self)

    def jvp(
        self, function: Function, tensors: Sequence[Tensor], index: int, tangent: Tensor
    ) -> dict[str, Tensor] | None:
        try:
            _, tangents = jax.jvp(_of(function, tensors, [index]), [tensors[index]], [tangent])
        except (TypeError, ValueError) as refusal:
            if "forward-mode" in str(refusal).lower():  # A custom_vjp rule has none.
                return None
            raise
        return dict(tangents)


class _Compiling(Adapter):
    """This adapter serves one check, and linearizes with compiled programs wherever it can."""

    def __init__(self) -> None:
        self.has_compiled = False
        self._confirmed: Function | None = None
        """This is the latest function whose program gave the function's own outputs."""

    def vjp(
        self, function: Function, tensors: Sequence[Tensor], wrt: Sequence[int]
    ) -> Linearization:
        # Within a second derivative, the cotangents may be tracers although the inputs are not.
        if _is_outermost():
            chosen = {index: tensors[index] for index in wrt}
            had_compiled, self.has_compiled = self.has_compiled, True  # Compiling may raise.
            restricted, is_confirmed = _of(function, tensors, wrt), function is self._confirmed
            if linear := linearizing.by_programs(restricted, chosen, is_confirmed=is_confirmed):
                self._confirmed = function
                return linear
            self.has_compiled = had_compiled
        return super().vjp(function, tensors, wrt)


def _is_outermost() -> bool:
    """Tell whether no transformation of JAX's is at work."""
    # Taking the current trace puts that of plain evaluation in its place.
    with take_current_trace() as current, take_current_trace() as plain:
        return current is plain


def _of(
    function: Function, tensors: Sequence[Tensor], wrt: Sequence[int]
) -> linearizing.Restricted:
    """Make `function` take only the chosen tensors, and return only its inexact outputs."""

    def restricted(*chosen: Tensor) -> dict[str, Tensor]:
        replaced = dict(zip(wrt, chosen, strict=True))
        outputs = function([replaced.get(index, tensor) for index, tensor in enumerate(tensors)])
        return {name: output for name, output in outputs.items() if is_inexact(output.dtype)}

    return restricted

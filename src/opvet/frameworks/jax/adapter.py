"""JAX."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache, partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import primitives

from opvet.compare.precision import Array, DType, is_inexact
from opvet.compare.structure import Opened, leaves
from opvet.frameworks.jax import programs, widening
from opvet.frameworks.jax.fusing import Fused, is_nested
from opvet.frameworks.protocol import (
    Framework,
    Function,
    InputTypes,
    Linearization,
    Program,
    Pull,
    Tensor,
)

_Restricted: TypeAlias = Callable[..., dict[str, Tensor]]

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
        restricted, chosen = _of(function, tensors, wrt), {index: tensors[index] for index in wrt}
        if isinstance(function, Fused):
            return function.vjp(tensors, wrt) or _eager_vjp(restricted, chosen)
        program = programs.traced(restricted, chosen)
        return _program_vjp(program, restricted) if program else _eager_vjp(restricted, chosen)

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


def _eager_vjp(restricted: _Restricted, chosen: Mapping[int, Tensor]) -> Linearization:
    outputs, pullback = jax.vjp(restricted, *chosen.values())
    return Linearization(outputs, list(outputs), _as_pairs_of_reals(pullback), reusable=True)


def _program_vjp(program: programs.Program, restricted: _Restricted) -> Linearization:
    """Linearize with a compiled program, provided that it gives the function's own outputs."""
    eager = cache(partial(_eager_vjp, restricted, program.arguments))
    own = restricted(*program.arguments.values()) if program.has_backward else eager().outputs
    if (outputs := program.outputs_like(own)) is None:
        return eager()

    def pull(cotangents: dict[str, Tensor]) -> Sequence[Tensor | None]:
        if program.has_backward and not is_nested(list(cotangents.values())):
            return _as_pairs_of_reals(program.backward)(cotangents)
        return eager().pull(cotangents)

    return Linearization(outputs, list(outputs), pull, reusable=True, rerun=program.forward)


def _as_pairs_of_reals(pullback: Pull) -> Pull:
    def pull(cotangents: dict[str, Tensor]) -> Sequence[Tensor]:
        seeds = {name: _conjugate(seed) for name, seed in cotangents.items()}
        return [_conjugate(gradient) for gradient in pullback(seeds)]

    return pull


def _of(function: Function, tensors: Sequence[Tensor], wrt: Sequence[int]) -> _Restricted:
    """`function` as a function of the chosen tensors alone, with its inexact outputs alone."""

    def restricted(*chosen: Tensor) -> dict[str, Tensor]:
        replaced = dict(zip(wrt, chosen, strict=True))
        outputs = function([replaced.get(index, tensor) for index, tensor in enumerate(tensors)])
        return {name: output for name, output in outputs.items() if is_inexact(output.dtype)}

    return restricted


def _conjugate(tensor: Tensor) -> Tensor:
    """JAX's cotangents are the conjugates of those that treat a complex number as two reals."""
    return jnp.conj(tensor) if tensor.dtype.kind == "c" else tensor

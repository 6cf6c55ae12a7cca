"""Change JAX's arrays. Under a transformation they are tracers, whose values come later."""

from typing import Any

import jax
import numpy as np

from opvet.compare.precision import Array, is_inexact
from opvet.frameworks.interception import Change, Interception, LateChange
from opvet.frameworks.protocol import Tensor


class _JaxInterception(Interception):
    def is_traced(self, tensor: Tensor) -> bool:
        return isinstance(tensor, jax.core.Tracer)

    def concrete(self, value: Tensor | Array) -> Tensor:
        with jax.ensure_compile_time_eval():
            return jax.numpy.asarray(value)

    def replaced(self, tensor: Tensor, array: Array) -> Tensor:
        return self.concrete(array)

    def with_grad_hook(self, tensor: Tensor, change: Change, copy: bool) -> Tensor:
        def backward(_: None, gradient: Tensor) -> tuple[Tensor, ...]:
            return tuple(self.when_known([gradient], [], lambda arrays, _: [change(arrays[0])]))

        if not self.is_traced(tensor) or not is_inexact(tensor.dtype):
            return tensor
        identity = jax.custom_vjp(lambda value: value)
        identity.defvjp(lambda value: (value, None), backward)
        return identity(tensor)

    def when_known(
        self, tensors: list[Tensor], others: list[Tensor], change: LateChange
    ) -> list[Tensor]:
        def apply(values: list[Tensor], given: list[Tensor]) -> list[Array]:
            return change(list(map(np.asarray, values)), list(map(np.asarray, given)))

        def changed(values: list[Tensor], given: list[Tensor]) -> Any:
            if not any(map(self.is_traced, [*values, *given])):
                return list(map(jax.numpy.asarray, apply(values, given)))
            shapes = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in values]
            return jax.pure_callback(apply, shapes, values, given, vmap_method="sequential")

        hook = jax.custom_jvp(changed)
        hook.defjvp(lambda primals, tangents: (hook(*primals), tangents[0]))
        return list(hook(tensors, others))

    def forget_compiled(self) -> None:
        jax.clear_caches()


INTERCEPTION = _JaxInterception()

"""Compile a function as a whole, which takes a tenth of the time that its primitives take apart."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

import jax

from opvet.compare.precision import is_inexact
from opvet.frameworks.protocol import Function, Linearization, Tensor

Vjp: TypeAlias = Callable[[Function, Sequence[Tensor], Sequence[int]], Linearization]

# These keep XLA from rewriting formulas or skipping roundings, and choose its quickest compiler.
_OPTIONS = {
    "xla_disable_hlo_passes": "algsimp",
    "xla_allow_excess_precision": False,
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": 1,
}
_CONTROL_FLOW = ("cond", "while", "scan")


def jit_quickly(function: Callable[..., Any], *, optimised: bool = False, **options: Any) -> Any:
    """Compile a function as it is written. It cannot be called inside another transformation."""
    level = {"xla_backend_optimization_level": 2 if optimised else 0}
    quick = jax.jit(function, compiler_options=_OPTIONS | level, **options)
    rewritten = jax.jit(function, **options)

    def run(*args: Any) -> Any:
        try:
            return quick(*args)
        except jax.errors.JaxRuntimeError:  # XLA cannot emit negative padding unless it rewrites.
            return rewritten(*args)

    return run


def is_nested(tensors: Sequence[Tensor]) -> bool:
    return any(isinstance(tensor, jax.core.Tracer) for tensor in tensors)


class Fused:
    """This runs a function as one compiled program.

    The function itself runs instead on tensors that have the shapes and dtypes of `usual`, and
    wherever it cannot be traced.
    """

    def __init__(self, function: Function, usual: Sequence[Tensor], vjp: Vjp) -> None:
        # At each eager call, JAX compiles the branches of a condition or a loop again.
        self._function, self._usual = (
            function,
            None if _branches(function, usual) else _forms(usual),
        )
        self._traceable: bool | None = None

        def backward(tensors: Any, cotangents: Any, wrt: Sequence[int]) -> Any:
            return vjp(function, tensors, wrt).pull(cotangents)

        # JAX would sort the names in a plain dict.
        self._forward = jit_quickly(lambda tensors: OrderedDict(function(tensors)))
        self._backward = jit_quickly(backward, static_argnums=2)

    def __call__(self, tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        outputs = self._compiled(tensors)
        return self._function(tensors) if outputs is None else outputs

    def vjp(self, tensors: Sequence[Tensor], wrt: Sequence[int]) -> Linearization | None:
        if (outputs := self._compiled(tensors)) is None:
            return None
        outputs = {name: output for name, output in outputs.items() if is_inexact(output.dtype)}
        pull = partial(self._backward, list(tensors))
        return Linearization(outputs, list(outputs), lambda seeds: pull(seeds, tuple(wrt)), True)

    def _compiled(self, tensors: Sequence[Tensor]) -> dict[str, Tensor] | None:
        if is_nested(tensors) or self._traceable is False or _forms(tensors) == self._usual:
            return None
        try:
            outputs = dict(self._forward(list(tensors)))
        except Exception:
            if self._traceable:
                raise
            # The error may be the tracer's, or that of an XLA that lacks one of the options.
            self._function(tensors)
            self._traceable = False
            return None
        self._traceable = True
        return outputs


def _branches(function: Function, tensors: Sequence[Tensor]) -> bool:
    with suppress(Exception):  # Not every function can be traced.
        equations = jax.make_jaxpr(function)(tensors).eqns if tensors else ()
        return any(equation.primitive.name in _CONTROL_FLOW for equation in equations)
    return False


def _forms(tensors: Sequence[Tensor]) -> list[object]:
    return [(tensor.shape, tensor.dtype) for tensor in tensors]

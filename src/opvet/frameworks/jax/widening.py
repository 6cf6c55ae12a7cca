"""Run a JAX function in float64, its own casts included, by evaluating its traced program."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from opvet.compare.precision import DType
from opvet.frameworks.jax.fusing import is_nested, jit_quickly
from opvet.frameworks.protocol import InputTypes, Tensor

_DTYPE_PARAMETERS = ("new_dtype", "dtype", "preferred_element_type")
_READS_BITS = ("bitcast_convert_type", "nextafter")
_CONTROL_FLOW = ("scan", "while", "cond")


def widened(function: Callable[..., Any], types: InputTypes) -> Callable[..., Any]:
    evaluator = _Evaluator(types.halves)
    has_64_bits = any(dtype.name.endswith(("float64", "int64", "128")) for dtype in types.dtypes)

    def traced(tensors: Sequence[Tensor]) -> Any:
        # The function is traced in the operator's dtypes, so that it sees their limits and draws
        # the same random numbers.
        forms = map(jax.ShapeDtypeStruct, (tensor.shape for tensor in tensors), types.dtypes)
        with jax.enable_x64(has_64_bits):
            program, shapes = jax.make_jaxpr(function, return_shape=True)(list(forms))
        return jax.tree.unflatten(jax.tree.structure(shapes), evaluator.run(program, tensors))

    nested, quick = jax.jit(traced), jit_quickly(traced)

    def run(tensors: Sequence[Tensor]) -> Any:
        # A function that branches on values cannot be traced, and keeps its casts.
        with suppress(jax.errors.JAXTypeError, jax.errors.JAXIndexError):
            return (nested if is_nested(tensors) else quick)(list(tensors))
        return function(tensors)

    return run


class _Evaluator:
    def __init__(self, halves: Collection[DType]) -> None:
        self._wider: dict[Any, DType] = dict.fromkeys(halves, np.dtype(np.float64))
        self._wider[np.dtype(np.float32)] = np.dtype(np.float64)
        self._wider[np.dtype(np.complex64)] = np.dtype(np.complex128)

    def run(self, program: Any, arguments: Sequence[Tensor]) -> list[Tensor]:
        jaxpr = program.jaxpr
        given = zip([*jaxpr.constvars, *jaxpr.invars], [*program.consts, *arguments], strict=True)
        values = dict(given)

        def read(atom: Any) -> Tensor:
            value = atom.val if isinstance(atom, core.Literal) else values[atom]
            wide = self._wider.get(getattr(atom.aval, "dtype", None))
            return value if wide is None else jnp.asarray(value, wide)

        for equation in jaxpr.eqns:
            results = self._applied(equation, list(map(read, equation.invars)))
            values.update(zip(equation.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def _applied(self, equation: Any, operands: list[Tensor]) -> Sequence[Tensor]:
        primitive, parameters = equation.primitive, dict(equation.params)
        if primitive.name == "jit":
            return self.run(parameters["jaxpr"], operands)
        if primitive.name in _CONTROL_FLOW:
            parameters = {name: self._rewritten(value) for name, value in parameters.items()}
        elif primitive.name in _READS_BITS or any(True for _ in core.jaxprs_in_params(parameters)):
            # A custom derivative was traced for the declared types, so it must be given those.
            declared = [atom.aval.dtype for atom in equation.invars]
            operands = [
                jnp.asarray(operand, dtype) if dtype in self._wider else operand
                for operand, dtype in zip(operands, declared, strict=True)
            ]
        else:
            for name in parameters.keys() & _DTYPE_PARAMETERS:
                parameters[name] = self._wider.get(parameters[name], parameters[name])
        result = primitive.bind(*operands, **primitive.get_bind_params(parameters))
        return list(result) if primitive.multiple_results else [result]

    def _rewritten(self, value: Any) -> Any:
        """Trace the body of a loop, or the branches of a condition, again with wide types."""
        if type(value) is tuple:
            return tuple(map(self._rewritten, value))
        if not isinstance(value, core.ClosedJaxpr):
            return value
        forms = [
            jax.ShapeDtypeStruct(form.shape, self._wider.get(form.dtype, form.dtype))
            for form in value.in_avals
        ]
        return jax.make_jaxpr(lambda *arguments: self.run(value, arguments))(*forms)

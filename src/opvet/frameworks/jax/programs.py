"""Trace a JAX function, and find its compiled program by the content of the trace.

The function is traced afresh for each linearization, and only the compilation is reused. The arrays
that the function closes over are the program's arguments, and its numbers are part of the content.
So a changed closure, global or attribute never meets a stale program.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from jax.extend import core, linear_util
from jax.interpreters import ad, partial_eval

from opvet.compare.precision import is_inexact, precision
from opvet.frameworks.jax.fusing import is_nested, jit_quickly
from opvet.frameworks.protocol import Tensor

Flat: TypeAlias = Callable[[Sequence[Tensor]], Sequence[Tensor]]

# Optimising the machine code takes about 20 ms, which it repays beyond this many elements.
_MOST_UNOPTIMISED = 1 << 15
# This many compiled programs are kept. A check needs up to two for each dtype in which it runs.
_MOST_PROGRAMS = 256

_STOCK_PRIMITIVES = {
    member
    for module in (core.primitives, jax.lax, jax.lax.linalg)
    for member in vars(module).values()
    if isinstance(member, core.Primitive)
}
_RULE_CALLS = {core.primitives.custom_jvp_call_p, core.primitives.custom_vjp_call_p}
# Every `jax.jit` has a mesh among its parameters. It is plain data, although it can be called.
_MESHES = (jax.sharding.Mesh, jax.sharding.AbstractMesh)
_JAX_FOLDER = Path(jax.__file__).parent
_DEBUG_INFO = core.DebugInfo("opvet", "the checked function", None, None)


class TracedProgram(NamedTuple):
    """These are the compiled passes of a function. They take lists of arrays."""

    forward: Callable[..., Sequence[Tensor]]
    backward: Callable[..., Sequence[Tensor]] | None
    """It takes the arguments and the cotangents. It is None if the function has a custom
    derivative rule, since that is Python code which the trace does not show."""


def traced(function: Flat, arguments: Sequence[Tensor]) -> TracedProgram | None:
    """Trace `function` at the types of `arguments`. Return None if it must run as it is."""
    forms = list(map(jax.typeof, arguments))
    if any(map(_is_half, forms)):
        return None

    def flat(*tracers: Tensor) -> Sequence[Tensor]:
        # As under `jax.vjp`, whatever does not depend on the arguments stays a concrete array. So
        # no tracer is left behind in a table that the function caches, or in a key that it splits.
        with jax.ensure_compile_time_eval():
            return function(tracers)

    try:
        # `jax.make_jaxpr` does the same, but takes four times as long on a short function.
        wrapped = linear_util.wrap_init(flat, debug_info=_DEBUG_INFO)
        jaxpr, _, constants = partial_eval.trace_to_jaxpr_dynamic(wrapped, forms)
        program = None if is_nested(constants) else _compiled(_Trace(_content(jaxpr), jaxpr))
    except Exception:  # It may read its arguments' values. Any real error recurs when it is called.
        return None
    if program is None:
        return None
    forward, backward = program
    return TracedProgram(partial(forward, constants), backward and partial(backward, constants))


@dataclass(frozen=True)
class _Trace:
    """Two traces that have the same content compute the same function."""

    content: Hashable
    jaxpr: core.Jaxpr = field(compare=False)


@lru_cache(_MOST_PROGRAMS)
def _compiled(trace: _Trace) -> TracedProgram | None:
    """Return the passes of a trace. They take its constants before their other arguments."""
    jaxpr = trace.jaxpr
    equations = list(_all_equations(jaxpr))
    primitives = {equation.primitive for equation in equations}
    forms = [it.aval for equation in equations for it in (*equation.invars, *equation.outvars)]
    if jaxpr.effects or not primitives <= _STOCK_PRIMITIVES or any(map(_is_half, forms)):
        return None
    is_large = any(form.size > _MOST_UNOPTIMISED for form in forms)
    jit: Callable[..., Any] = partial(jit_quickly, optimised=is_large)
    # What the user has compiled is checked as the user's options compile it.
    if any(map(_is_users_jit, equations)):
        if not (len(jaxpr.eqns) == 1 and _is_users_jit(jaxpr.eqns[0])):
            return None
        jit = jax.jit

    def forward(constants: Sequence[Tensor], arguments: Sequence[Tensor]) -> Any:
        return core.jaxpr_as_fun(core.ClosedJaxpr(jaxpr, constants))(*arguments)

    def backward(constants: Sequence[Tensor], arguments: Sequence[Tensor], seeds: Any) -> Any:
        return jax.vjp(partial(forward, constants), arguments)[1](seeds)[0]

    return TracedProgram(jit(forward), None if primitives & _RULE_CALLS else jit(backward))


def _all_equations(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    yield from jaxpr.eqns
    for inner in core.subjaxprs(jaxpr):
        yield from _all_equations(inner)


def _is_users_jit(equation: core.JaxprEqn) -> bool:
    if equation.primitive is not core.primitives.jit_p:
        return False
    source = equation.params["jaxpr"].jaxpr.debug_info.func_filename
    return _JAX_FOLDER not in Path(source or "").parents


def _is_half(form: Any) -> bool:
    """Half types are not compiled, since their rounding depends on what the compiler has fused."""
    dtype = form.dtype  # That of a random key is not NumPy's.
    return isinstance(dtype, np.dtype) and is_inexact(dtype) and precision(dtype).bits <= 16


def _content(value: Any) -> Hashable:
    """Describe a jaxpr, or a parameter of an equation, by all that decides what it computes."""
    if isinstance(value, core.Jaxpr):
        return _jaxpr_content(value)
    if isinstance(value, core.ClosedJaxpr):
        return _jaxpr_content(value.jaxpr), tuple(np.asarray(it).tobytes() for it in value.consts)
    if isinstance(value, tuple):
        return tuple(map(_content, value))
    if callable(value) and not isinstance(value, _MESHES):
        raise TypeError("The content of a Python function cannot be told.")
    known: Hashable = value
    return known


def _jaxpr_content(jaxpr: core.Jaxpr) -> Hashable:
    numbers: dict[core.Var, int] = {}

    def atoms(items: Sequence[Any]) -> Hashable:
        return tuple(
            (it.aval, np.asarray(it.val).tobytes())
            if isinstance(it, core.Literal)
            else (it.aval, numbers.setdefault(it, len(numbers)))
            for it in items
        )

    given = atoms(jaxpr.constvars), atoms(jaxpr.invars)
    equations = tuple((_operation(it), atoms(it.invars), atoms(it.outvars)) for it in jaxpr.eqns)
    return given, equations, atoms(jaxpr.outvars)


def _operation(equation: core.JaxprEqn) -> Hashable:
    """Describe an equation without its operands. A test may have replaced a primitive's rules."""
    primitive = equation.primitive
    if primitive in _RULE_CALLS:  # The custom rules play no part in the forward pass.
        return primitive, _content(equation.params["call_jaxpr"])
    parameters = tuple((name, _content(value)) for name, value in equation.params.items())
    rules = ad.primitive_jvps.get(primitive), ad.primitive_transposes.get(primitive)
    return primitive, parameters, rules, equation.ctx

"""Run a small function, and its backward pass, as compiled programs that later checks can reuse.

On small arrays, nearly all of JAX's time goes to Python: it dispatches each primitive apart, and
differentiates the function again at each call. Here the function is traced once for each
linearization, and the compiled program is looked up by the content of that trace. The arrays that
the function closes over are the program's arguments, and its numbers are part of the content, so
a changed closure, global or attribute never meets a stale program.

A custom derivative rule is Python code, which a trace does not show. A function that has one gets
only a compiled forward pass, and its rules run as they do under `jax.vjp`.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core, linear_util
from jax.interpreters import partial_eval

from opvet.compare.precision import Array, is_inexact, precision
from opvet.frameworks.jax.fusing import is_nested, jit_quickly
from opvet.frameworks.protocol import Tensor

# The machine code is not optimised. Beyond this many elements, it is slower than separate calls.
_MOST_ELEMENTS = 1 << 12
# This many compiled programs are kept. A check needs one for each dtype in which it runs.
_MOST_PROGRAMS = 256
# Two compilations differ in whether they fuse multiplications with additions. They count as the
# same function if they agree within this many epsilons of the largest element.
_AGREEMENT_IN_EPS = 16

_STOCK_PRIMITIVES = {it for it in vars(core.primitives).values() if isinstance(it, core.Primitive)}
_RULE_CALLS = {core.primitives.custom_jvp_call_p, core.primitives.custom_vjp_call_p}
_JAX_FOLDER = Path(jax.__file__).parent
_DEBUG_INFO = core.DebugInfo("opvet", "the checked function", None, None)


class _Compiled(NamedTuple):
    forward: Callable[..., list[Tensor]]
    backward: Callable[..., Sequence[Tensor]] | None


@dataclass(frozen=True)
class Program:
    """A function as it was traced at `arguments`, which are keyed by their index in the call."""

    compiled: _Compiled
    constants: Sequence[Tensor]
    arguments: Mapping[int, Tensor]
    names: Sequence[str]

    @property
    def has_backward(self) -> bool:
        return self.compiled.backward is not None

    def forward(self, changed: Mapping[int, Array]) -> dict[str, Tensor]:
        arguments = [changed.get(index, tensor) for index, tensor in self.arguments.items()]
        return dict(zip(self.names, self.compiled.forward(self.constants, arguments), strict=True))

    def backward(self, cotangents: Mapping[str, Tensor]) -> Sequence[Tensor]:
        assert self.compiled.backward is not None
        seeds = [cotangents[name] for name in self.names]
        return self.compiled.backward(self.constants, list(self.arguments.values()), seeds)

    def outputs_like(self, expected: Mapping[str, Tensor]) -> dict[str, Tensor] | None:
        """Return the program's outputs, or None if they are not what the function itself gave.

        They differ if the function is random or stateful, or magnifies its rounding errors.
        """
        outputs = self.forward({})
        if outputs.keys() != expected.keys():
            return None
        pairs = ((np.asarray(outputs[name]), np.asarray(it)) for name, it in expected.items())
        return outputs if all(_agree(*pair) for pair in pairs) else None


def traced(
    function: Callable[..., dict[str, Tensor]], arguments: Mapping[int, Tensor]
) -> Program | None:
    """Trace `function`, which takes the values of `arguments`. Return None if it must run as is."""
    tensors = list(arguments.values())
    forms = list(map(jax.typeof, tensors))
    if is_nested(tensors) or jax.default_backend() != "cpu" or not all(map(_is_suitable, forms)):
        return None
    names: list[str] = []

    def flat(*tracers: Tensor) -> list[Tensor]:
        # As under `jax.vjp`, whatever does not depend on the arguments stays a concrete array. So
        # no tracer is left behind in a table that the function caches, or in a key that it splits.
        with jax.ensure_compile_time_eval():
            outputs = function(*tracers)
        names[:] = sorted(outputs)  # This is the order that `jax.vjp` gives.
        return [outputs[name] for name in names]

    try:
        # `jax.make_jaxpr` does the same, but takes four times as long on a short function.
        wrapped = linear_util.wrap_init(flat, debug_info=_DEBUG_INFO)
        jaxpr, _, constants = partial_eval.trace_to_jaxpr_dynamic(wrapped, forms)
        compiled = None if is_nested(constants) else _compiled(_Trace(_content(jaxpr), jaxpr))
    except Exception:  # It may read its arguments' values. Any real error recurs when it is called.
        return None
    return compiled and Program(compiled, constants, arguments, names)


@dataclass(frozen=True)
class _Trace:
    """Two traces that have the same content compute the same forward pass."""

    content: Hashable
    jaxpr: core.Jaxpr = field(compare=False)


@lru_cache(_MOST_PROGRAMS)
def _compiled(trace: _Trace) -> _Compiled | None:
    jaxpr = trace.jaxpr
    equations = list(_all_equations(jaxpr))
    primitives = {equation.primitive for equation in equations}
    forms = [result.aval for equation in equations for result in equation.outvars]
    if jaxpr.effects or not (primitives <= _STOCK_PRIMITIVES and all(map(_is_suitable, forms))):
        return None
    # What the user has compiled is checked as the user's options compile it.
    jit: Callable[..., Any] = jit_quickly
    if any(map(_is_users_jit, equations)):
        if not (len(jaxpr.eqns) == 1 and _is_users_jit(jaxpr.eqns[0])):
            return None
        jit = jax.jit

    def forward(constants: Sequence[Tensor], arguments: Sequence[Tensor]) -> Any:
        return core.jaxpr_as_fun(core.ClosedJaxpr(jaxpr, constants))(*arguments)

    def backward(constants: Sequence[Tensor], arguments: Sequence[Tensor], seeds: Any) -> Any:
        return jax.vjp(partial(forward, constants), arguments)[1](seeds)[0]

    return _Compiled(jit(forward), None if primitives & _RULE_CALLS else jit(backward))


def _all_equations(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    yield from jaxpr.eqns
    for inner in core.subjaxprs(jaxpr):
        yield from _all_equations(inner)


def _is_users_jit(equation: core.JaxprEqn) -> bool:
    if equation.primitive is not core.primitives.jit_p:
        return False
    source = equation.params["jaxpr"].jaxpr.debug_info.func_filename
    return _JAX_FOLDER not in Path(source or "").parents


def _is_suitable(form: Any) -> bool:
    """Half types are left out, since their rounding depends on what the compiler has fused."""
    is_half = is_inexact(form.dtype) and precision(form.dtype).bits <= 16
    return form.size <= _MOST_ELEMENTS and not is_half


def _agree(actual: Array, expected: Array) -> bool:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    gap, size = (np.abs(it).max(initial=0) for it in (actual - expected, expected))
    return bool(gap <= _AGREEMENT_IN_EPS * precision(expected.dtype).eps * size < np.inf)


def _content(value: Any) -> Hashable:
    """Describe a jaxpr, or a parameter of an equation, by all that decides what it computes."""
    if isinstance(value, core.Jaxpr):
        return _jaxpr_content(value)
    if isinstance(value, core.ClosedJaxpr):
        return _jaxpr_content(value.jaxpr), tuple(np.asarray(it).tobytes() for it in value.consts)
    if isinstance(value, tuple):
        return tuple(map(_content, value))
    if callable(value):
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

    def parameters(equation: core.JaxprEqn) -> Hashable:
        if equation.primitive in _RULE_CALLS:  # The rules play no part in the forward pass.
            return _content(equation.params["call_jaxpr"])
        return tuple((name, _content(value)) for name, value in equation.params.items())

    given = atoms(jaxpr.constvars), atoms(jaxpr.invars)
    equations = tuple(
        (it.primitive, parameters(it), it.ctx, atoms(it.invars), atoms(it.outvars))
        for it in jaxpr.eqns
    )
    return given, equations, atoms(jaxpr.outvars)

"""Linearize a JAX function, either as `jax.vjp` does it or with compiled programs.

Under `jax.vjp`, nearly all of the time goes to compiling and dispatching each primitive apart. One
program for each pass is several times faster.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain, repeat
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from opvet.compare.precision import Array, precision
from opvet.frameworks.jax.programs import Flat, traced
from opvet.frameworks.protocol import Linearization, Pull, Tensor

Restricted: TypeAlias = Callable[..., dict[str, Tensor]]
"""Such a function takes only the chosen inputs, and returns only its inexact outputs."""

# Two compilations differ in whether they fuse multiplications with additions. They count as the
# same function if they agree within this many epsilons of the largest element.
_AGREEMENT_IN_EPS = 16


def eagerly(function: Restricted, chosen: Mapping[int, Tensor]) -> Linearization:
    outputs, pullback = jax.vjp(function, *chosen.values())
    return Linearization(outputs, list(outputs), _as_pairs_of_reals(pullback), reusable=True)


def by_programs(
    function: Restricted, chosen: Mapping[int, Tensor], *, is_confirmed: bool = False
) -> Linearization | None:
    """Linearize with compiled programs, or return None if they cannot stand for the function.

    They give other outputs than the function if it is random or stateful, or if it magnifies its
    rounding errors. `is_confirmed` says that this has been ruled out at other inputs, which
    spares compiling the function's primitives for one more dtype.
    """
    arguments, names = list(chosen.values()), list[str]()

    def flat(tensors: Sequence[Tensor]) -> list[Tensor]:
        outputs = function(*tensors)
        names[:] = sorted(outputs)  # This is the order that `jax.vjp` gives.
        return [outputs[name] for name in names]

    if (program := traced(flat, arguments)) is None:
        return None
    own = program.forward(arguments) if is_confirmed else flat(arguments)
    backward = program.backward or _backward_by_rules(flat, arguments, own)
    if backward is None or not _agree(outputs := program.forward(arguments), own):
        return None

    def pull(cotangents: dict[str, Tensor]) -> Sequence[Tensor]:
        return backward(arguments, [cotangents[name] for name in names])

    def rerun(changed: Mapping[int, Array]) -> dict[str, Tensor]:
        moved = [changed.get(index, tensor) for index, tensor in chosen.items()]
        return dict(zip(names, program.forward(moved), strict=True))

    named = dict(zip(names, outputs, strict=True))
    return Linearization(named, names, _as_pairs_of_reals(pull), reusable=True, rerun=rerun)


def _backward_by_rules(
    function: Flat, arguments: Sequence[Tensor], own: Sequence[Tensor]
) -> Callable[..., Sequence[Tensor]] | None:
    """Trace the backward pass of a function that has custom rules, as those are now.

    Return None if the rules' forward pass does not give `own`. A rule may use up what it has
    saved, so the trace holds a first and a second pass. The compiler merges them if they are alike.
    """
    count = len(arguments)

    def passes(tensors: Sequence[Tensor]) -> list[Tensor]:
        outputs, pullback = jax.vjp(function, tensors[:count])
        seeds = list(tensors[count:])
        return [*pullback(seeds)[0], *pullback(seeds)[0], *outputs]

    program = traced(passes, [*arguments, *own])
    if program is None or not _agree(program.forward([*arguments, *own])[2 * count :], own):
        return None
    starts = chain([0], repeat(count))

    def backward(tensors: Sequence[Tensor], seeds: Sequence[Tensor]) -> Sequence[Tensor]:
        return program.forward([*tensors, *seeds])[next(starts) :][:count]

    return backward


def _agree(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> bool:
    pairs = zip(map(np.asarray, actual), map(np.asarray, expected), strict=False)
    return len(actual) == len(expected) and all(_is_close(*pair) for pair in pairs)


def _is_close(actual: Array, expected: Array) -> bool:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if (actual == expected).all():
        return True
    gap, size = (np.abs(it).max() for it in (actual - expected, expected))
    return bool(gap <= _AGREEMENT_IN_EPS * precision(expected.dtype).eps * size < np.inf)


def _as_pairs_of_reals(pullback: Pull) -> Pull:
    def pull(cotangents: dict[str, Tensor]) -> Sequence[Tensor]:
        seeds = {name: _conjugate(seed) for name, seed in cotangents.items()}
        return [_conjugate(gradient) for gradient in pullback(seeds)]

    return pull


def _conjugate(tensor: Tensor) -> Tensor:
    """JAX's cotangents are the conjugates of those that treat a complex number as two reals."""
    return jnp.conj(tensor) if tensor.dtype.kind == "c" else tensor

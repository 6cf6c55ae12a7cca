"""A compiled JAX program outlives its check, and must never stand in for another function."""

from dataclasses import replace
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.interpreters import ad

import opvet
from opvet.frameworks.jax import linearizing

X = np.linspace(-1.3, 1.7, 12, dtype=np.float32).reshape(3, 4)


def partly_detached(x, share):
    """Its gradient is right only if `share` is zero."""
    return jnp.sin(x) + jax.lax.stop_gradient(x) * share


HOLDERS = {
    "number": lambda state: lambda x: partly_detached(x, float(state[0])),
    "array": lambda state: lambda x: partly_detached(x, state),
    "branch": lambda state: lambda x: partly_detached(x, 1.0) if state[0] else jnp.sin(x),
    "loop": lambda state: (
        lambda x: jax.lax.map(lambda row: partly_detached(row, float(state[0])), x)
    ),
    "jit": lambda state: lambda x: jax.jit(lambda y: partly_detached(y, state.copy()))(x),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_program_computes_with_the_present_state(holder):
    state, x = np.zeros(4, np.float32), jnp.asarray(X)
    fn = HOLDERS[holder](state)
    for share in (0, 1, 0):
        state[:] = share
        linear = linearizing.by_programs(lambda x: {"out": fn(x)}, {0: x})
        moved = linear.rerun({0: X + 1})["out"]
        np.testing.assert_allclose(moved, np.sin(X + 1) + (X + 1) * share, rtol=1e-5)


def test_a_function_is_checked_with_its_present_state():
    state, x = np.zeros(4, np.float32), jnp.asarray(X)
    fn = HOLDERS["array"](state)
    opvet.check_grad(fn, x)
    state[:] = 1
    with pytest.raises(opvet.Mismatch, match="Gradient of"):
        opvet.check_grad(fn, x)
    state[:] = 0
    opvet.check_grad(fn, x)


@pytest.mark.parametrize("mode", ["vjp", "jvp"])
def test_a_custom_rule_is_checked_with_its_present_state(mode):
    factor = 1
    if mode == "vjp":
        fn = jax.custom_vjp(lambda x: jnp.sin(x))
        fn.defvjp(lambda x: (jnp.sin(x), x), lambda x, seed: (seed * jnp.cos(x) * factor,))
    else:
        fn = jax.custom_jvp(lambda x: jnp.sin(x))
        fn.defjvps(lambda tangent, _, x: tangent * jnp.cos(x) * factor)
    opvet.check_grad(fn, jnp.asarray(X))
    factor = 2
    with pytest.raises(opvet.Mismatch, match="Gradient of"):
        opvet.check_grad(fn, jnp.asarray(X))


def test_a_rule_that_is_right_only_once_is_caught():
    def backward(saved, seed):
        return (seed * jnp.cos(saved[0]) * (saved[1].pop() if saved[1] else 0),)

    @jax.tree_util.register_static
    class Stash(list):
        __hash__, __eq__ = object.__hash__, object.__eq__

    fn = jax.custom_vjp(lambda x: jnp.sin(x))
    fn.defvjp(lambda x: (jnp.sin(x), (x, Stash([1]))), backward)
    with jax.enable_x64(True), pytest.raises(opvet.Mismatch):
        opvet.check_grad(fn, jnp.asarray(X, jnp.float64))


def test_a_replaced_rule_of_a_primitive_is_checked(monkeypatch):
    def wrong(primals, tangents, **_):
        return jax.lax.sinh(*primals), tangents[0]

    opvet.check_grad(jax.lax.sinh, jnp.asarray(X))
    monkeypatch.setitem(ad.primitive_jvps, jax.lax.sinh_p, wrong)
    with pytest.raises(opvet.Mismatch, match="Gradient of"):
        opvet.check_grad(jax.lax.sinh, jnp.asarray(X))


def test_a_fault_of_the_compiled_program_alone_is_not_the_functions(monkeypatch):
    def lose_gradients(*args, **options):
        linear = by_programs(*args, **options)
        return replace(linear, pull=lambda seeds: [0 * it for it in linear.pull(seeds)])

    by_programs = linearizing.by_programs
    monkeypatch.setattr(linearizing, "by_programs", lose_gradients)
    opvet.check_grad(jnp.sin, jnp.asarray(X))


def test_finite_differences_do_not_run_the_python_function():
    calls = []

    def fn(x):
        calls.append(None)
        return jnp.sin(x)

    with jax.enable_x64(True):
        opvet.check_grad(fn, jnp.asarray(X, jnp.float64))
    assert len(calls) < 8  # Two probes take eight evaluations.


@pytest.mark.parametrize("fn", [jax.nn.softplus, jnp.var, jax.jit(jnp.sin)])
def test_a_function_under_jit_gets_a_program(fn):
    assert linearizing.by_programs(lambda x: {"out": fn(x)}, {0: jnp.asarray(X)})


def test_a_function_that_donates_its_argument_passes():
    opvet.check_grad(jax.jit(lambda x: jnp.sin(x), donate_argnums=0), jnp.asarray(X))


def test_a_function_that_reads_its_values_is_still_checked():
    def fn(x, share):
        return partly_detached(x, share) if x.sum() > 0 else x

    opvet.check_grad(fn, jnp.asarray(X), 0.0)
    with pytest.raises(opvet.Mismatch, match="Gradient of"):
        opvet.check_grad(fn, jnp.asarray(X), 1.0)


def test_a_table_that_the_function_caches_stays_an_array():
    table = cache(lambda: jnp.arange(1.0, 5.0) ** 2)
    opvet.check_grad(lambda x: jnp.sin(x) * table(), jnp.asarray(X))
    assert np.asarray(table()).tolist() == [1, 4, 9, 16]


def test_a_function_that_splits_its_own_key_is_reported_as_random():
    key = jax.random.key(0)

    def fn(x):
        nonlocal key
        key, fresh = jax.random.split(key)
        return x * jax.random.normal(fresh, x.shape)

    with pytest.raises(opvet.Inconclusive, match="random or nondeterministic"):
        opvet.check_grad(fn, jnp.asarray(X))

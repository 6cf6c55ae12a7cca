"""A Pallas RMS norm and its backward: on an accelerator if there is one, and else interpreted."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl

import opvet

EPSILON = 1e-6


def forward_kernel(x_ref, y_ref):
    x = x_ref[...]
    y_ref[...] = x * jax.lax.rsqrt(jnp.mean(x * x) + EPSILON)


def backward_kernel(x_ref, dy_ref, dx_ref):
    x, dy = x_ref[...], dy_ref[...]
    scale = jax.lax.rsqrt(jnp.mean(x * x) + EPSILON)
    dx_ref[...] = scale * (dy - x * scale**2 * jnp.mean(x * dy))


@jax.jit(static_argnums=0)
def launch(kernel, *inputs):
    rows, width = inputs[0].shape
    row = pl.BlockSpec((None, width), lambda at: (at, 0))
    return pl.pallas_call(
        kernel,
        jax.ShapeDtypeStruct(inputs[0].shape, inputs[0].dtype),
        grid=(rows,),
        in_specs=[row] * len(inputs),
        out_specs=row,
        interpret=jax.default_backend() == "cpu",
    )(*inputs)


@jax.custom_vjp
def rms_norm(x):
    return launch(forward_kernel, x)


rms_norm.defvjp(lambda x: (rms_norm(x), x), lambda x, dy: (launch(backward_kernel, x, dy),))


def reference(x):
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + EPSILON)


def test_rms_norm():
    x = jnp.asarray(np.random.default_rng(0).standard_normal((8, 128), np.float32))
    opvet.check_output(rms_norm, x, ref=reference)
    opvet.check_grad(rms_norm, x)

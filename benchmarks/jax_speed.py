"""Time `opvet.check_grad` beside JAX's `check_grads` in reverse mode, in CPU time.

A first call is made with JAX's caches empty, so it includes compiling. A test suite mostly makes
first calls, since JAX compiles anew for each shape.

Usage: python benchmarks/jax_speed.py [--unseen] [--dtype float32] [NAME...]
"""

import argparse
import time
from contextlib import suppress
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.test_util import check_grads

import opvet

SHAPES = ((12, 10), (128, 128), (1000, 1000))


def layer_norm(x, weight, bias):
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * weight + bias


def attention(q, k, v):
    return jax.nn.softmax(q @ k.T / q.shape[-1] ** 0.5) @ v


@jax.custom_vjp
def swish(x):
    return x * jax.nn.sigmoid(x)


def swish_backward(x, cotangent):
    gate = jax.nn.sigmoid(x)
    return (cotangent * gate * (1 + x * (1 - gate)),)


swish.defvjp(lambda x: (swish(x), x), swish_backward)


@jax.custom_vjp
def rms_norm(x, weight):
    return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6) * weight


def rms_norm_backward(saved, cotangent):
    x, weight = saved
    scale = jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6)
    unit, weighted = x * scale, cotangent * weight
    along = jnp.mean(weighted * unit, -1, keepdims=True)
    return (weighted - unit * along) * scale, (cotangent * unit).sum(0)


rms_norm.defvjp(lambda *args: (rms_norm(*args), args), rms_norm_backward)


def recurrence(x, decay):
    return jax.lax.scan(lambda state, row: (jnp.tanh(state * decay + row),) * 2, x[0], x)[1]


@jax.custom_jvp
def log1pexp(x):
    return jnp.log1p(jnp.exp(x))


log1pexp.defjvps(lambda tangent, _, x: tangent / (1 + jnp.exp(-x)))


def rotary(x):
    left, right = jnp.split(x, 2, -1)
    angles = jnp.arange(len(x))[:, None] * 0.9 ** jnp.arange(left.shape[1])
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    return jnp.concatenate([left * cos - right * sin, right * cos + left * sin], -1)


def cross_entropy(x):
    labels = jnp.arange(len(x))[:, None] % x.shape[1]
    return -jnp.take_along_axis(jax.nn.log_softmax(x), labels, 1).mean()


# Each function comes with the number of axes of each argument.
FUNCTIONS = {
    "tanh": (jnp.tanh, [2]),
    "softmax": (jax.nn.softmax, [2]),
    "layer_norm": (layer_norm, [2, 1, 1]),
    "jit_layer_norm": (jax.jit(layer_norm), [2, 1, 1]),
    "attention": (attention, [2, 2, 2]),
    "custom_vjp": (swish, [2]),
    "gelu": (jax.nn.gelu, [2]),
    "softplus": (jax.nn.softplus, [2]),
    "logsumexp": (partial(jax.nn.logsumexp, axis=-1), [2]),
    "glu": (jax.nn.glu, [2]),
    "variance": (partial(jnp.var, axis=0), [2]),
    "cumsum": (partial(jnp.cumsum, axis=1), [2]),
    "rfft": (jnp.fft.rfft, [2]),
    "mlp": (lambda x, w, b: jax.nn.relu(x @ w.T @ w + b), [2, 2, 1]),
    "scan": (recurrence, [2, 1]),
    "custom_rms_norm": (rms_norm, [2, 1]),
}
# opvet's speed has not been tuned to these.
UNSEEN = {
    "mish": (jax.nn.mish, [2]),
    "elu": (jax.nn.elu, [2]),
    "erf": (jax.lax.erf, [2]),
    "standardize": (jax.nn.standardize, [2]),
    "norm": (partial(jnp.linalg.norm, axis=1), [2]),
    "swiglu": (lambda gate, up: jax.nn.silu(gate) * up, [2, 2]),
    "convolve": (lambda x, w: jax.vmap(jnp.convolve, (0, None))(x, w[:3]), [2, 1]),
    "rotary": (rotary, [2]),
    "cross_entropy": (cross_entropy, [2]),
    "custom_jvp": (log1pexp, [2]),
}


def milliseconds(job):
    start = time.process_time()
    job()
    return (time.process_time() - start) * 1e3


def first_and_repeated(job):
    jax.clear_caches()
    first, second = milliseconds(job), milliseconds(job)
    repeats = min(100, int(150 / second))
    return first, min([second, *(milliseconds(job) for _ in range(repeats))])


def peer(fn, args):
    with suppress(AssertionError):  # It fails right gradients of large float32 arrays.
        check_grads(fn, args, 1, ["rev"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(FUNCTIONS | UNSEEN)}")
    parser.add_argument("--unseen", action="store_true", help="time the second set of functions")
    parser.add_argument("--dtype", default="float64")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    jax.config.update("jax_enable_x64", options.dtype == "float64")
    opvet.check_grad(jnp.sin, jnp.ones(3))  # Imports are not timed.
    peer(jnp.sin, [jnp.ones(3)])
    print("| Function | Elements | First, ms | Peer | Speed-up | Repeat, ms | Peer | Speed-up |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for shape in SHAPES:
        speedups, size = [], f"{np.prod(shape):,}"
        for name in options.names or (UNSEEN if options.unseen else FUNCTIONS):
            fn, ranks = (FUNCTIONS | UNSEEN)[name]
            args = [jnp.asarray(rng.standard_normal(shape[-it:]), options.dtype) for it in ranks]
            ours = first_and_repeated(partial(opvet.check_grad, fn, *args))
            theirs = first_and_repeated(partial(peer, fn, args))
            speedups.append(np.divide(theirs, ours))
            columns = zip(ours, theirs, speedups[-1], strict=True)
            cells = " | ".join("{:,.2f} | {:,.2f} | {:.2f}x".format(*it) for it in columns)
            print(f"| {name} | {size} | {cells} |", flush=True)
        first, repeated = np.exp(np.log(speedups).mean(0))
        print(f"| **geometric mean** | {size} | | | **{first:.2f}x** | | | **{repeated:.2f}x** |")


if __name__ == "__main__":
    main()

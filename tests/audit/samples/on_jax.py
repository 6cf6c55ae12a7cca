import jax
import jax.numpy as jnp
import numpy as np
from operators import draw

X, W = draw(2, 3, 7)


def wave(x, pace=1.0):
    return jnp.sin(pace * x)


def test_compiled():
    value, gradient = jax.jit(jax.value_and_grad(lambda x: (wave(x, 2.0) * W).sum()))(X)
    np.testing.assert_allclose(value, (np.sin(2 * X) * W).sum(), rtol=1e-5)
    np.testing.assert_allclose(gradient, 2 * np.cos(2 * X) * W, atol=1e-5)

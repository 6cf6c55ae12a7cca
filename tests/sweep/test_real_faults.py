"""Faults of the pinned wheels, each found from a benign example with no reference."""

import jax
import jax.numpy as jnp
import numpy as np
import paddle
import pytest
import torch
from kits import Jax, Paddle, Torch, normal

PINNED = {"torch": "2.13.0", "paddle": "3.3.1", "jax": "0.10.2"}


def mean_into_one(index, source):
    return source.new_zeros(1).index_reduce(0, index, source, "mean", include_self=False)


def squared_rows(x):
    m = jnp.array([[1, 2, 0], [0, 1, 0], [0, 0, 1]], x.dtype)
    return jax.vmap(lambda r: ((m @ r) ** 2).sum())(x)


def single(kit, *shape):
    return kit().tensor(normal(*shape), "float32")


def group_norm(kit):
    return lambda x: kit.nn.group_norm(x, 1)


FAULTS = {
    "paddle group_norm": (
        group_norm(Paddle),
        [single(Paddle, 1, 2, 2)],
        {},
        "gradient-ordinary value-offset",
    ),
    "paddle prod": (paddle.prod, [single(Paddle, 3)], {}, "gradient-zeros"),
    "paddle silu": (Paddle.nn.silu, [single(Paddle, 3)], {}, "gradient-large"),
    "paddle add": (
        lambda x: x + 16777217,
        [paddle.to_tensor([1, 2])],
        {"compiled": True},
        "compiled-value-ordinary",
    ),
    "paddle sqrt": (paddle.sqrt, [single(Paddle, 4).abs()], {}, "value-inf"),
    "paddle bmm": (
        paddle.bmm,
        [single(Paddle, 2, 3, 4), single(Paddle, 2, 4, 2)],
        {"order": 0},
        "value-empty",
    ),
    "torch hardtanh": (Torch.nn.hardtanh, [single(Torch, 4)], {}, "gradient-nan"),
    "torch sinc": (
        torch.sinc,
        [single(Torch, 4).double()],
        {"order": 2},
        "second-derivative-zeros",
    ),
    "torch index_reduce": (
        mean_into_one,
        [torch.zeros(4).long(), single(Torch, 4).bfloat16()],
        {},
        "value-length",
    ),
    "torch group_norm": (group_norm(Torch), [single(Torch, 1, 2, 2, 2)], {}, "value-offset-layout"),
    "jax ldexp": (lambda x: jnp.ldexp(x, 3), [single(Jax, 4)], {}, "gradient-zeros"),
    "jax rows": (
        squared_rows,
        [Jax().tensor(np.abs(normal(4, 3)))],
        {"compiled": True, "order": 0},
        "compiled-value-length",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
@pytest.mark.slow
def test_a_fault_of_todays_wheels_is_found(name, found):
    package = name.split()[0]
    if not __import__(package).__version__.startswith(PINNED[package]):
        pytest.skip("these faults were seen in the pinned wheels")
    fn, example, options, expected = FAULTS[name]
    assert list(found(fn, *example, **options)) == expected.split()

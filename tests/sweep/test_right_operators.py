"""No false alarms, also beside references that are written as people write them."""

import jax
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from kits import Torch, normal

import opvet

TORCH = Torch()
X, Y = TORCH.tensor(normal(3, 4), "float32"), TORCH.tensor(normal(3, 4, seed=1), "float32")
WHOLE = torch.tensor([[3, -5, 8], [1, 7, -2]])


def scattered(x, index, source):
    x[index] = source
    return x


RIGHT = {
    "a reference that overflows": (F.softplus, [X], lambda x: np.log(1 + np.exp(x))),
    "a naive softmax": (
        lambda x: x.softmax(-1),
        [X],
        lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True),
    ),
    "a reference that cancels": (torch.log1p, [X.abs()], lambda x: np.log(1 + x)),
    "a reference that drops NaN": (torch.relu, [X], lambda x: np.where(x > 0, x, 0)),
    "a reference without epsilon": (
        lambda x: F.normalize(x, dim=-1),
        [X],
        lambda x: x / np.linalg.norm(x, axis=-1, keepdims=True),
    ),
    "a reference that wraps a negative class": (
        lambda labels: (labels[..., None] == torch.arange(5)).long(),
        [torch.tensor([3, 0, 1, 2, 2, 0])],
        lambda labels: np.eye(5, dtype=int)[labels],
    ),
    "a reference for one rank": (lambda x: x.sum(-1), [X], lambda x: x.sum(1)),
    "an epsilon that follows the dtype": (lambda x: F.rms_norm(x, x.shape[-1:]), [X], None),
    "a reference that wraps": (
        lambda a, b: (a & b) + ((a ^ b) >> 1),
        [WHOLE, WHOLE + 3],
        lambda a, b: (a + b) // 2,
    ),
    "angles made from positions": (
        lambda x: x + (torch.arange(x.shape[-1], dtype=x.dtype) * 0.1).sin(),
        [X],
        None,
    ),
    "a tail that cancels": (lambda x: x * (1 + torch.erf(x)), [X], None),
    "squares that overflow": (lambda x: x.norm(dim=-1), [X], lambda x: np.linalg.norm(x, axis=-1)),
    "squares that vanish beside a bias": (
        lambda x: x / x.norm(dim=-1).add(1e-3)[..., None] + 1,
        [X],
        None,
    ),
    "values that must fit together": (
        lambda x: torch.linalg.cholesky((x + x.mT) / 2),
        [X @ X.T + torch.eye(3)],
        lambda x: np.linalg.cholesky((x + x.swapaxes(-1, -2)) / 2),
    ),
    "a product that overflows": (torch.prod, [X[0] + 9], np.prod),
    "a singular matrix": (torch.linalg.inv, [X[:, :3] + 3 * torch.eye(3)], np.linalg.inv),
    "a refusal of singular matrices": (
        torch.linalg.solve,
        [X[:, :3] + 3 * torch.eye(3), Y],
        np.linalg.solve,
    ),
    "small singular values": (
        torch.linalg.svdvals,
        [X],
        lambda x: np.linalg.svd(x, compute_uv=False),
    ),
    "an oscillation": (torch.tan, [X], np.tan),
    "a staircase": (torch.floor, [X * 3], np.floor),
    "a sawtooth": (torch.remainder, [X, Y.abs() + 1], np.remainder),
    "the sign of NaN": (torch.sign, [X], np.sign),
    "ties in a sort": (lambda x: x.sort(descending=True)[1], [X], lambda x: np.argsort(-x)[..., :]),
    "ties in a median": (
        lambda x: x[:3].kthvalue(2).values,
        [X[0, :3]],
        lambda x: np.sort(x[:3])[1],
    ),
    "a tie across arguments": (lambda x, y: x.clamp(-y, y), [X, Y.abs()], None),
    "a product beside a sum": (torch.addmm, [X[:, :2], Y[:, :2], X[:2, 2:]], None),
    "an example of scalars": (torch.mul, [X[0, 0], Y[0, 0]], np.multiply),
    "distances through products": (
        lambda a, b: (a * a).sum(-1) - 2 * (a * b).sum(-1) + (b * b).sum(-1),
        [X, Y],
        lambda a, b: ((a - b) ** 2).sum(-1),
    ),
    "scores that saturate": (
        lambda x: x.softmax(-1).topk(2)[1],
        [X],
        lambda x: np.argsort(-x)[..., :2],
    ),
    "a cusp": (lambda x: x.abs().sqrt(), [X], lambda x: np.sqrt(np.abs(x))),
    "an inner cast": (lambda x: x.float().softmax(-1).to(x.dtype), [X.half()], None),
    "a scatter without repeats": (
        lambda x, index, source: x.index_copy(0, index, source),
        [X[0], torch.tensor([2, 0]), Y[0, :2]],
        scattered,
    ),
    "sorted boundaries": (
        torch.bucketize,
        [X, torch.tensor([-1.0, 0, 0.5, 1, 2])],
        lambda x, b: np.searchsorted(b, x),
    ),
    "counts": (torch.bincount, [torch.tensor([1, 0, 3, 1])], np.bincount),
    "a shape that depends on values": (torch.unique, [WHOLE], np.unique),
    "integers that wrap": (lambda x: x**3, [WHOLE.int()], lambda x: x**3),
    "integer division": (torch.floor_divide, [WHOLE, WHOLE.flip(0)], np.floor_divide),
    "a mean of integers that wraps": (lambda x: x.sum() / x.numel(), [WHOLE], np.mean),
    "integers that round": (lambda x: x.float().sin(), [WHOLE], np.sin),
    "integers that cancel": (
        lambda x: x[0].float() - x[1].float(),
        [WHOLE],
        lambda x: x[0] - 1.0 * x[1],
    ),
    "a reference whose integers wrap": (lambda x: x.double() ** 2, [WHOLE], lambda x: x * x * 1.0),
    "a cast to integer": (lambda x: x.int(), [X * 5], lambda x: x.astype(np.int32)),
    "a fixed size": (lambda x: x.reshape(-1, 12) * 2, [X], lambda x: x.reshape(-1, 12) * 2),
    "complex numbers": (torch.exp, [torch.complex(X, Y)], np.exp),
    "nested arguments": (
        lambda xs: {"sum": xs[0] + xs[1]},
        [[X, Y]],
        lambda xs: {"sum": xs[0] + xs[1]},
    ),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_operator_passes_with_and_without_its_reference(name):
    fn, example, ref = RIGHT[name]
    # Integers have no wider form and no gradient, so they need their reference.
    integers = isinstance(example[0], torch.Tensor) and example[0].dtype in (torch.long, torch.int)
    for each in {ref} if integers else {ref, None}:
        summary = opvet.check(fn, *example, ref=each)
        assert summary.complete
        assert summary.tried - summary.set_aside.total() - summary.refused.total() >= 10


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16"])
def test_other_dtypes_pass(dtype):
    opvet.check(torch.tanh, TORCH.tensor(normal(3, 4), dtype), ref=np.tanh)
    opvet.check(
        torch.matmul, *(TORCH.tensor(normal(*s), dtype) for s in ((3, 4), (4, 2))), ref=np.matmul
    )


def test_a_right_operator_passes_in_every_framework(kit):
    assert opvet.check(kit.ops.exp, kit.tensor(normal(5), "float32"), ref=np.exp).tried > 40


def test_jax_is_not_blamed_for_the_way_that_a_sweep_compiles_it():
    summary = opvet.check(jax.lax.cummin, jax.numpy.asarray(normal(6), "float32"), inputs=4)
    assert not summary.refused


def test_a_loop_along_an_axis_builds_no_graph_that_is_deep_enough_to_end_the_process():
    lengths = set()

    def total(terms):
        lengths.add(len(terms))
        value = terms.new_zeros(())
        for term in terms:
            value = value * 0.5 + term
        return value

    opvet.check(total, X[0], order=1, domain={0: (-3, 3)})
    assert max(lengths) == 4099


@settings(max_examples=12)
@given(
    shape=st.lists(st.integers(1, 5), min_size=1, max_size=3),
    scale=st.sampled_from([0.01, 1, 30]),
    seed=st.integers(0, 1000),
    name=st.sampled_from(["sum", "amax", "cumsum"]),
)
def test_no_example_or_seed_raises_a_false_alarm(shape, scale, seed, name):
    x = TORCH.tensor(normal(*shape, seed=seed) * scale, "float32")
    ours, theirs = getattr(torch, name), getattr(np, name)
    assert opvet.check(lambda x: ours(x, -1), x, ref=lambda x: theirs(x, -1), seed=seed).tried > 30

"""TF32 and atomics raise no alarm, and hide no fault. Without a GPU, both are imitated."""

import numpy as np
import pytest
import torch
from kits import normal, only

import opvet
from opvet.call.accelerator import tf32_outputs
from opvet.call.arguments import Arguments
from opvet.frameworks import framework_of

REAL = torch.cuda.is_available()
RANDOM = torch.Generator().manual_seed(0)


@pytest.fixture(autouse=True)
def accelerator(monkeypatch):
    monkeypatch.setattr(framework_of(torch.ones(1)), "is_on_accelerator", lambda _: True)
    RANDOM.manual_seed(0)


def tensor(values, dtype=torch.float32):
    return torch.tensor(values).to("cuda" if REAL else "cpu", dtype)


def truncated(x):
    return (x.contiguous().view(torch.int32) & -(1 << 13)).view(torch.float32)


def product(a, b):
    if a.dtype != torch.float32:
        return a @ b
    if not REAL:
        return truncated(a) @ truncated(b)
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    result = a @ b
    torch.backends.cuda.matmul.fp32_precision = "ieee"
    return result


def differentiable(forward, backward):
    class Operator(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *inputs):
            ctx.save_for_backward(*inputs)
            return forward(*inputs)

        @staticmethod
        def backward(ctx, grad):
            return backward(grad, *ctx.saved_tensors)

    return Operator.apply


def matmul(fault=lambda gradient: gradient):
    return differentiable(product, lambda g, a, b: (fault(product(g, b.T)), product(a.T, g)))


def operands(depth, draw=normal):
    return tensor(draw(64, depth)), tensor(draw(depth, 96, seed=1))


def positive(*shape, seed=0):
    return np.abs(normal(*shape, seed=seed))


def without_last(x):
    return torch.cat([x[..., :-1], x[..., -1:] * 0], -1)


@pytest.mark.parametrize(("depth", "draw"), [(32, positive), (512, normal)])
def test_a_tf32_product_passes(depth, draw):
    opvet.check_output(product, *operands(depth, draw), ref=np.matmul)
    opvet.check_grad(matmul(), *operands(depth, draw))
    opvet.check_grad(only(None, "float32", matmul()), *operands(depth, draw))


def test_tf32_attention_passes():
    def reference(q, k, v):
        weights = np.exp(q @ k.T / 8)
        return weights / weights.sum(-1, keepdims=True) @ v

    def attention(q, k, v):
        return matmul()(matmul()(q / 8, k.T).softmax(-1), v)

    inputs = [tensor(normal(64, 64, seed=seed)) for seed in range(3)]
    opvet.check_output(attention, *inputs, ref=reference)
    opvet.check_grad(attention, *inputs)
    opvet.check_grad(only(None, "float32", attention), *inputs)


@pytest.mark.parametrize(
    "wrong",
    [
        lambda a, b: a.half().float() @ b.half().float(),
        lambda a, b: a.bfloat16().float() @ b.bfloat16().float(),
        lambda a, b: product(a, b).bfloat16().float(),
        lambda a, b: product(a, b) * 1.005,
        lambda a, b: product(without_last(a), b),
    ],
    ids=["float16 inputs", "bfloat16 inputs", "bfloat16 result", "scaled", "a term lost"],
)
def test_faults_do_not_pass_for_tf32(fails, wrong):
    fails(opvet.check_output, wrong, *operands(1024), ref=np.matmul, kind="value")


@pytest.mark.parametrize("fault", [without_last, lambda gradient: gradient * 1.05])
def test_a_wrong_gradient_of_a_tf32_product_is_caught(fails, fault):
    fails(opvet.check_grad, matmul(fault), *operands(32), kind="gradient")
    fails(opvet.check_grad, only(None, "float32", matmul(fault)), *operands(32), kind="gradient")


def test_tf32_is_no_excuse_outside_a_product_or_on_a_cpu(fails, monkeypatch):
    fails(opvet.check_output, truncated, operands(32)[0], ref=lambda x: x)
    monkeypatch.undo()
    a, b = (each.cpu() for each in operands(32))
    fails(opvet.check_output, lambda a, b: truncated(a) @ truncated(b), a, b, ref=np.matmul)


@pytest.mark.parametrize("faint", np.geomspace(1e-4, 1, 9))
def test_an_operator_that_hardly_responds_to_an_input_is_not_taken_for_tf32(faint):
    x, other = operands(32)
    for fn, args in (
        (lambda x: torch.layer_norm(x, [32]), (x + 100,)),
        (lambda x: (x - x.floor()).exp(), (x * 5,)),
        (lambda x, bias: x @ other + bias, (x, other[0] * float(faint))),
    ):
        assert not tf32_outputs(Arguments(fn, args).bind())


def atomic_sum(x, lose=0.0):
    """Over the first axis, in the dtype of `x`. With `lose`, that share of additions is lost."""
    x = x * (torch.rand(x.shape, generator=RANDOM) >= lose).to(x.device)
    total = x.new_zeros(1, x.shape[1])
    if REAL:
        return total.index_add_(0, x.new_zeros(len(x), dtype=torch.long), x)[0]
    rows = x[torch.randperm(len(x), generator=RANDOM)]
    if x.dtype != torch.bfloat16:
        return torch.from_numpy(rows.numpy().cumsum(0)[-1].copy())
    return sum(rows, total[0])


SUMS = [(torch.float32, 4096), (torch.float16, 256), (torch.bfloat16, 32)]


def repeating(count, lose=0.0):
    """A lookup of one row many times over, whose backward is an atomic sum."""
    return differentiable(lambda row: row.repeat(count, 1), lambda g, _: atomic_sum(g, lose))


@pytest.mark.parametrize(("dtype", "count"), SUMS)
def test_atomic_sums_pass_in_either_direction(dtype, count):
    x = tensor(normal(count, 64 if dtype is torch.float32 else 512), dtype)
    opvet.check_output(atomic_sum, x, ref=lambda x: x.sum(0))
    opvet.check_grad(differentiable(atomic_sum, lambda g, x: g.repeat(count, 1)), x)
    opvet.check_grad(repeating(count), x[0])


@pytest.mark.parametrize(("dtype", "count"), SUMS)
def test_a_race_that_loses_additions_does_not_pass_for_atomics(fails, dtype, count):
    x = tensor(normal(count, 64 if dtype is torch.float32 else 512), dtype)
    fails(opvet.check_output, lambda x: atomic_sum(x, 0.01), x, ref=lambda x: x.sum(0))
    fails(opvet.check_output, lambda x: atomic_sum(x[1:]), x, ref=lambda x: x.sum(0))
    for _ in range(5):
        fails(opvet.check_grad, repeating(count, 0.01), x[0])


@pytest.mark.parametrize(("dtype", "count"), SUMS[1:])
def test_atomic_sums_that_stay_in_half_precision_for_wider_inputs_pass(dtype, count):
    lookup = differentiable(
        lambda row: row.repeat(count, 1), lambda g, row: atomic_sum(g.to(dtype)).to(row.dtype)
    )
    opvet.check_grad(lookup, tensor(normal(512), dtype))

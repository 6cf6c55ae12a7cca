"""A Triton softmax and its backward: on a GPU if there is one, and else interpreted."""

import os

import numpy as np
import pytest
import torch

import opvet

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
if DEVICE == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"
triton = pytest.importorskip("triton")
tl = triton.language


@triton.jit
def forward_kernel(x, y, width, BLOCK: tl.constexpr):
    inside = tl.arange(0, BLOCK) < width
    places = tl.program_id(0) * width + tl.arange(0, BLOCK)
    row = tl.load(x + places, inside, -float("inf")).to(tl.float32)
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(y + places, powers / tl.sum(powers, 0), inside)


@triton.jit
def backward_kernel(y, dy, dx, width, BLOCK: tl.constexpr):
    inside = tl.arange(0, BLOCK) < width
    places = tl.program_id(0) * width + tl.arange(0, BLOCK)
    row = tl.load(y + places, inside, 0).to(tl.float32)
    grad = tl.load(dy + places, inside, 0).to(tl.float32)
    tl.store(dx + places, row * (grad - tl.sum(row * grad, 0)), inside)


def launch(kernel, *inputs):
    inputs = [each.contiguous() for each in inputs]
    result, (rows, width) = torch.empty_like(inputs[0]), inputs[0].shape
    kernel[(rows,)](*inputs, result, width, triton.next_power_of_2(width))
    return result


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y = launch(forward_kernel, x)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, dy):
        return launch(backward_kernel, *ctx.saved_tensors, dy)


def reference(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_softmax(dtype):
    torch.manual_seed(0)
    x = torch.randn(3, 67).to(DEVICE, dtype)
    opvet.check_output(Softmax.apply, x, ref=reference)
    opvet.check_grad(Softmax.apply, x)

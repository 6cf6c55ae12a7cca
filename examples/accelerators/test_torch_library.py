"""An operator registered with `torch.library`, on a GPU if there is one."""

import numpy as np
import pytest
import torch

import opvet

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@torch.library.custom_op("example::swiglu", mutates_args=())
def swiglu(gate: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    return (torch.nn.functional.silu(gate.float()) * value).to(value.dtype)


def backward(ctx, grad):
    gate, value = (each.float() for each in ctx.saved_tensors)
    open_ = gate.sigmoid()
    slope = open_ * (1 + gate * (1 - open_))
    return (grad * value * slope).to(grad.dtype), (grad * gate * open_).to(grad.dtype)


swiglu.register_autograd(
    backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs)
)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_swiglu(dtype):
    torch.manual_seed(0)
    gate, value = torch.randn(2, 16, 67).to(DEVICE, dtype)
    op = torch.ops.example.swiglu
    opvet.check_output(op, gate, value, ref=lambda gate, value: gate / (1 + np.exp(-gate)) * value)
    opvet.check_grad(op, gate, value)

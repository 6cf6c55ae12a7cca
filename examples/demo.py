"""Check real operators on three frameworks, then catch two real faults and locate a planted one."""

import logging
import time
import warnings

import jax
import numpy as np
import torch

import opvet

with warnings.catch_warnings(action="ignore"):  # Paddle asks for a compiler cache on import.
    import paddle
logging.getLogger("jax").setLevel(logging.WARNING)  # Paddle turns everyone's logging up.


def show(title, check, *args, expect="passed", **options):
    start = time.perf_counter()
    try:
        check(*args, **options)
        verdict, text = "passed", ""
    except (opvet.Mismatch, opvet.Inconclusive) as error:
        verdict, text = type(error).__name__, f"\n{error}\n"
    print(f"{verdict:>12}  {title}  ({(time.perf_counter() - start) * 1e3:.0f} ms)")
    if text:
        print(text)
    if verdict != expect:
        raise SystemExit(f"expected: {expect}")


def softmax(x):
    shifted = np.exp(x - x.max(-1, keepdims=True))
    return shifted / shifted.sum(-1, keepdims=True)


class FusedSilu(torch.autograd.Function):
    """Its backward works in blocks of 16 columns, and forgets what is left over."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        result = grad * x.sigmoid() * (1 + x * (1 - x.sigmoid()))
        result[:, x.shape[1] // 16 * 16 :] = 0
        return result


def fused_silu(x):
    return FusedSilu.apply(x)


class Activation(torch.nn.Module):
    def forward(self, x):
        return fused_silu(x)


def group_norm(x):
    return paddle.nn.functional.group_norm(x, 1)


values = np.random.default_rng(0).standard_normal((64, 1000)).astype("float32")
x = torch.from_numpy(values)

print("Right operators, on 64,000 float32 elements\n")
for name, fn, tensor in [
    ("PyTorch", lambda x: x.softmax(-1), x),
    ("Paddle", paddle.nn.functional.softmax, paddle.to_tensor(values)),
    ("JAX", jax.nn.softmax, jax.numpy.asarray(values)),
]:
    show(f"{name} softmax, values", opvet.check_output, fn, tensor, ref=softmax)
    show(f"{name} softmax, gradient", opvet.check_grad, fn, tensor)

print("\nReal faults in released wheels\n")
small = paddle.to_tensor([[[1.0, 2.0], [4.0, 8.0]]])
show("Paddle 3.3.1 group_norm", opvet.check_grad, group_norm, small, expect="Mismatch")
zero = jax.numpy.array([1.0, 0.0, -2.0])
show("JAX 0.10.2 ldexp", opvet.check_grad, lambda x: jax.numpy.ldexp(x, 3), zero, expect="Mismatch")

print("A planted fault, and a test that could not have failed\n")
show("a backward that drops a loop's tail", opvet.check_grad, fused_silu, x, expect="Mismatch")
uniform = x.softmax(-1) / 10
show("atol=0.01", opvet.assert_close, uniform * 0, uniform, atol=0.01, expect="Inconclusive")

print("The same fault, somewhere in a model\n")
linear = torch.nn.Linear
model = torch.nn.Sequential(linear(1000, 40), Activation(), linear(40, 40), torch.nn.LayerNorm(40))
show("which module is wrong?", opvet.locate, model, x[:4], expect="Mismatch")

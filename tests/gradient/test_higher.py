"""order=2: second derivatives and forward mode."""

import jax
import jax.numpy as jnp
import paddle
import pytest
import torch
from kits import Jax, Torch, normal

from opvet import Inconclusive, check_grad


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_right_second_derivatives_pass(kit, dtype):
    x, weight = kit.tensor(normal(3, 4), dtype), kit.tensor(normal(4, 2), dtype)
    check_grad(lambda x, weight: kit.ops.tanh(x @ weight), x, weight, order=2)
    check_grad(kit.nn.relu, x, order=2)
    check_grad(lambda x: x * 3, x, order=2)


@pytest.mark.parametrize("kit_type", [Torch, Jax])
def test_complex_second_derivatives_pass(kit_type):
    z = kit_type().tensor(normal(4) + 1j * normal(4, seed=1), "complex128")
    check_grad(lambda z: z * z * z.conj(), z, order=2)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_backward_that_cuts_the_graph_fails_at_order_two_only(kit, dtype, fails):
    def backward(x, grad):
        return grad * 2 * (jax.lax.stop_gradient(x) if kit.name == "jax" else x.detach())

    fn, x = kit.custom(lambda x: x * x, backward), kit.tensor(normal(6), dtype)
    check_grad(fn, x)
    assert "'s backward is wrong for argument 0" in fails(check_grad, fn, x, order=2)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_wrong_forward_mode_rule_is_found_and_located(dtype, fails):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            ctx.save_for_forward(x)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return 2 * grad * ctx.saved_tensors[0]

        @staticmethod
        def jvp(ctx, tangent):
            result = 2 * tangent * ctx.saved_tensors[0]
            result[41] *= 1.01
            return result

    x = Torch().tensor(normal(50), dtype)
    check_grad(lambda x: Square.apply(x).flip(0), x)
    text = fails(check_grad, lambda x: Square.apply(x).flip(0), x, order=2)
    assert "Forward-mode derivative" in text
    assert "x[41]" in text


def test_a_nan_second_derivative_at_a_smooth_point_fails(fails):
    def fn(x):
        return jnp.abs(x) ** 2.5 + jnp.where(x > 1, jnp.sqrt(x * x), 0.0)

    assert "not finite" in fails(check_grad, fn, jnp.array([0.0, 2.0]), order=2)


def test_elements_outside_the_domain_do_not_spoil_order_two():
    check_grad(torch.sqrt, torch.tensor([-1.0, 0.0, 4.0], dtype=torch.float64), order=2)


def test_a_missing_second_derivative_is_unsupported_not_passed(fails):
    x = paddle.to_tensor(normal(4))
    fails(check_grad, paddle.lgamma, x, order=2, verdict=Inconclusive, kind="unsupported")

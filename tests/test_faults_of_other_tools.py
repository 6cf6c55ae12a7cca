"""Cases on which widely used test tools give the wrong verdict."""

import tracemalloc

import jax.numpy as jnp
import numpy as np
import torch
from kits import with_gradient_times

from opvet import Inconclusive, assert_close, check_grad


def test_exp_in_float32_passes(kit):
    check_grad(kit.ops.exp, kit.tensor([1, 2, 3], "float32"))


def test_sqrt_passes_on_the_element_inside_its_domain(kit, fails):
    x = kit.tensor([-1, 4])
    check_grad(kit.ops.sqrt, x)
    wrong = with_gradient_times(kit, 1.001)
    assert "x[1] = 4.0" in fails(check_grad, lambda x: kit.ops.sqrt(wrong(x)), x)


def test_sorting_a_near_tie_passes(kit, fails):
    x = kit.tensor([1, 1 + 1e-7])
    check_grad(kit.sort, x)
    fails(check_grad, kit.custom(kit.sort, lambda x, grad: kit.ops.flip(grad, (0,))), x)


def test_one_halved_element_among_a_thousand_ones_is_named(kit, fails):
    halved = with_gradient_times(kit, np.r_[0.5, np.ones(999)])
    text = fails(check_grad, halved, kit.tensor(np.ones(1000)))
    assert "at x[0] = 1.0: backward gives 0.5, finite differences 1.0" in text


def test_a_registered_operator_with_a_wrong_backward_fails(fails):
    @torch.library.custom_op("opvet_tests::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    double.register_autograd(lambda ctx, grad: 7 * grad)
    assert "3.5 times" in fails(check_grad, double, torch.linspace(-1, 2, 5))


def test_exp_in_float16_passes():
    check_grad(jnp.exp, jnp.array([1, 2], jnp.float16))


def test_zeros_are_not_a_softmax(fails):
    softmax = torch.linspace(0, 1, 1000).softmax(0)
    fails(assert_close, torch.zeros(1000), softmax)
    fails(assert_close, torch.zeros(1000), softmax, rtol=1e-2, atol=1e-2, verdict=Inconclusive)


def test_large_tensors_are_compared_in_bounded_memory():
    expected = torch.rand(5000, 5000)
    for actual in (expected.clone(), (expected * (1 + 1e-7)).T.contiguous().T):
        tracemalloc.start()
        assert_close(actual, expected)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < expected.nbytes / 8

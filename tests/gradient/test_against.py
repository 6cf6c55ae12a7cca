"""Gradients and values beside a reference's, above all for kernels in half precision."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from kits import Torch, normal, only, with_gradient_times

from opvet import Inconclusive, Mismatch, UsageError, check_grad, check_output

HALVES = pytest.mark.parametrize(("dtype", "error"), [("bfloat16", 0.01), ("float16", 0.002)])


def norm(x, weight):
    wide = x.float()
    return weight * (wide * (wide.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype)


def fused_norm(rows=slice(None), columns=slice(None), dx=lambda dx: dx, factor=1):
    """A half-only kernel, whose backward sums over those rows and columns."""

    class Norm(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            assert x.itemsize == 2
            ctx.save_for_backward(x, weight)
            return norm(x.float(), weight.float()).to(x.dtype)

        @staticmethod
        def backward(ctx, grad):
            x, weight, wide = (it.float() for it in (*ctx.saved_tensors, grad))
            scale = (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()
            products = wide * x * scale
            mean = (products * weight)[:, columns].sum(-1, keepdim=True) / x.shape[-1]
            gradients = dx((wide * weight - x * scale * mean) * scale), products[rows].sum(0)
            return gradients[0].to(grad.dtype), (gradients[1] * factor).to(grad.dtype)

    return Norm.apply


def example(rows, columns, dtype, seed=0):
    kit = Torch()
    return kit.tensor(normal(rows, columns, seed=seed), dtype), kit.tensor(
        normal(columns, seed=seed + 1), dtype
    )


@settings(max_examples=15)
@given(
    st.integers(1, 70),
    st.integers(3, 300),
    st.sampled_from(["bfloat16", "float16"]),
    st.integers(0, 99),
)
def test_a_right_half_kernel_passes_at_any_shape(rows, columns, dtype, seed):
    check_grad(fused_norm(), *example(rows, columns, dtype, seed), against=norm, seed=seed)
    check_grad(lambda *args: norm(*args), *example(rows, columns, dtype, seed), against=norm)


@HALVES
def test_a_few_roundings_of_scale_error_are_found_in_each_gradient(dtype, error, fails):
    args = example(9, 40, dtype)
    text = fails(check_grad, fused_norm(dx=lambda dx: dx * (1 + error)), *args, against=norm)
    assert "argument 0" in text
    assert "argument 1" not in text
    assert "argument 1" in fails(check_grad, fused_norm(factor=1 - error), *args, against=norm)
    check_grad(fused_norm(factor=1 - error), *args, against=norm, rtol=2 * error)


@pytest.mark.parametrize(
    ("kernel", "rows", "columns"),
    [
        (fused_norm(rows=torch.arange(300) != 123), 300, 64),
        (fused_norm(rows=slice(-1)), 20_000, 4),
        (fused_norm(columns=slice(-1)), 3, 8192),
        (fused_norm(columns=slice(0)), 3, 8192),
        (fused_norm(dx=lambda dx: dx.index_fill(1, torch.tensor(77), 0)), 3, 8192),
        pytest.param(fused_norm(columns=slice(0)), 256, 4096, marks=pytest.mark.slow),
    ],
    ids=["a row of a sum", "its last row", "its last column", "a whole term", "a column", "large"],
)
def test_what_a_bfloat16_backward_drops_is_found(kernel, rows, columns, fails):
    args = example(rows, columns, "bfloat16")
    fails(check_grad, kernel, *args, against=norm, kind="gradient")
    check_grad(fused_norm(), *args, against=norm)


def test_a_weights_gradient_that_is_summed_in_bfloat16_fails(fails):
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(x, weight)
            return x * weight

        @staticmethod
        def backward(ctx, grad):
            x, weight = ctx.saved_tensors
            return grad * weight, sum(grad * x)

    text = fails(check_grad, Scale.apply, *example(600, 40, "bfloat16"), against=torch.mul)
    assert "argument 1" in text


@HALVES
def test_a_scale_error_is_found_in_each_framework(kit, dtype, error, fails):
    def kernel(factor):
        def run(x):
            wide = with_gradient_times(kit, factor)(kit.cast(x, "float32"))
            return kit.cast(kit.ops.sin(wide), dtype)

        return only(kit, dtype, run)

    x = kit.tensor(normal(50), dtype)
    check_grad(kernel(np.float32(1)), x, against=kit.ops.sin)
    assert "times the right value" in fails(
        check_grad, kernel(np.float32(1 + error)), x, against=kit.ops.sin
    )


@HALVES
@pytest.mark.parametrize("option", ["ref", "against"])
def test_a_steady_bias_in_values_does_not_hide_among_roundings(dtype, error, option, fails):
    def chain(x, factor=1):
        return x * x.sigmoid() * factor + x / 4 * factor

    reference = {option: lambda x: x / (1 + np.e**-x) + x / 4}
    x = Torch().tensor(normal(300), dtype)
    check_output(chain, x, **reference)
    fails(check_output, lambda x: chain(x, 1 + 1.2 * error), x, kind="value", **reference)


def test_the_reference_states_an_intended_gradient(kit, fails):
    def rounded(x):
        return kit.ops.round(x)

    straight_through = kit.custom(rounded, lambda x, grad: grad * 1)
    x = kit.tensor(normal(9), "float32")
    check_grad(straight_through, x, against=kit.custom(rounded, lambda x, grad: grad + 0))
    fails(check_grad, straight_through, x, against=kit.ops.round, kind="gradient")


def test_either_gradient_at_a_tie_or_a_kink_passes_and_no_other(fails):
    x = torch.tensor([[1.0, 3.0, 3.0], [0.0, -1.0, 0.0], [2.0, 1.0, 0.5]])
    check_grad(lambda x: x.max(-1).values, x, against=lambda x: x.amax(-1))
    check_grad(lambda x: x.clamp(min=0), x, against=torch.relu)
    steep = Torch().custom(torch.relu, lambda x, grad: grad * ((x > 0) + 3 * (x == 0)))
    fails(check_grad, steep, x, against=torch.relu)


def in_float32(function):
    """The usual reference for a half kernel, which rounds only its result."""
    return lambda x: function(x.float() if x.itemsize == 2 else x).to(x.dtype)


SELECTIONS = {
    "router": lambda x: x.sigmoid().topk(8).values,
    "sort": lambda x: (x * 0.9).sort(-1).values,
}


@pytest.mark.parametrize("name", SELECTIONS)
@pytest.mark.parametrize("seed", range(3))
@HALVES
def test_ties_that_rounding_makes_pass_and_hide_no_scale_error(name, seed, dtype, error, fails):
    select, x = SELECTIONS[name], example(56, 320, dtype, seed)[0]
    check_grad(select, x, against=in_float32(select))
    scale = with_gradient_times(Torch(), 1 + 2 * error)
    text = fails(check_grad, lambda x: select(scale(x)), x, against=in_float32(select))
    assert "steady bias" in text


@pytest.mark.parametrize("roundings", [0, 1, 3])
@pytest.mark.parametrize("factor", [0, 1.5, -1])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_wrong_row_is_found_where_its_maximum_is_nearly_tied(dtype, factor, roundings, fails):
    x = example(20, 50, dtype)[0]
    x[7, 3], x[7, 30] = 5, 5 + 4 * roundings * torch.finfo(x.dtype).eps
    scale = with_gradient_times(Torch(), np.where(np.arange(20)[:, None] == 7, factor, 1))
    check_grad(lambda x: x.max(-1).values, x, against=lambda x: x.amax(-1))
    text = fails(check_grad, lambda x: scale(x).max(-1).values, x, against=lambda x: x.amax(-1))
    assert "at x[7, " in text


def test_a_kernel_is_not_judged_off_a_tie_where_it_computes_another_function():
    ascending = torch.tensor([[0.5, 1.0, 2.0, 2.0], [0.25, 1.0, 1.5, 3.0]]).bfloat16()
    check_grad(lambda x: x[:, -1], ascending, against=lambda x: x.amax(-1))


def test_one_tie_that_the_reference_breaks_otherwise_in_half_widens_no_other_bound(fails):
    def reference(x):
        return x.amax(-1) if x.itemsize == 2 else x.max(-1).values

    x = example(20, 50, "bfloat16")[0]
    x[7, 3] = x[7, 30] = 5
    check_grad(lambda x: x.amax(-1), x, against=reference)
    scale = with_gradient_times(Torch(), np.where(np.arange(20)[:, None] == 11, 0, 1))
    assert "at x[11, " in fails(check_grad, lambda x: scale(x).amax(-1), x, against=reference)


def test_a_gradient_that_cancels_passes_beside_others_and_proves_nothing_alone(fails):
    def attend(q, k, shift):
        return (q @ (k + shift).T).softmax(-1)

    args = [
        torch.tensor(normal(*shape, seed=len(shape))).bfloat16() for shape in ([6, 8], [6, 8], [8])
    ]
    check_grad(attend, *args, against=attend)
    fails(
        check_grad,
        lambda x: x.softmax(-1).sum(-1),
        args[0].float(),
        against=lambda x: x.softmax(-1).sum(-1),
        verdict=Inconclusive,
    )


def test_a_gradient_that_cancels_in_most_elements_passes(fails):
    def route(x):
        weights = x.softmax(-1).topk(2).values
        return weights / weights.sum(-1, keepdim=True)

    x = torch.tensor(normal(30, 32)).half()
    check_grad(route, x, against=route)
    fails(check_grad, lambda x: route(1.02 * x - 0.02 * x.detach()), x, against=route)


def test_a_reference_without_any_gradient_is_refused(fails):
    reference = torch.no_grad()(lambda x: x.sin())
    assert "no_grad" in fails(
        check_grad, torch.sin, torch.ones(3), against=reference, verdict=UsageError
    )


def test_a_nan_where_the_reference_is_finite_fails_and_the_converse_is_set_aside(fails):
    def trap(x):
        return torch.where(x > 0, x.sqrt(), 0)

    def safe(x):
        return torch.where(x > 0, x.clamp(min=1e-9).sqrt(), 0)

    x = torch.tensor([4.0, -1.0, 0.25])
    fails(check_grad, trap, x, against=safe, kind="gradient")
    check_grad(safe, x, against=trap)
    fails(check_grad, safe, -x.abs(), against=trap, verdict=Inconclusive)


def test_a_bound_that_would_accept_zeros_is_inconclusive(fails):
    fails(check_grad, torch.tanh, torch.ones(3), against=torch.tanh, rtol=1, verdict=Inconclusive)


def test_an_argument_that_both_ignore_is_inconclusive(kit, fails):
    x, fn = kit.tensor(normal(4)), lambda x, _: x * 2
    assert "ignores argument 1" in fails(check_grad, fn, x, x, against=fn, verdict=Inconclusive)


def test_a_missing_gradient_is_told_from_zeros(fails):
    x = torch.tensor(normal(9))
    for against in (None, torch.mul):
        text = fails(check_grad, lambda x, w: x * w.detach(), x, x, against=against)
        assert "None" in text
        assert "wrt=" in text
        text = fails(check_grad, lambda x, w: x * (w.detach() + 0 * w), x, x, against=against)
        assert "None" not in text


def test_an_output_that_only_the_operator_detaches_is_named(fails):
    def reference(x):
        return x.exp(), x.sum()

    x = torch.tensor(normal(9))
    text = fails(check_grad, lambda x: (x.exp(), x.sum().detach()), x, against=reference)
    assert "out[1] has a gradient in the reference alone" in text
    check_grad(reference, x, against=lambda x: (x.exp(), x.sum().detach()))


def test_results_of_other_shapes_may_be_the_references_fault(fails):
    assert "Check the reference" in fails(
        check_grad, torch.sum, torch.ones(3), against=torch.neg, kind="shape"
    )


def test_second_derivatives_are_compared_too(kit, fails):
    def stop(x):
        return x.detach() if kit.name != "jax" else jax.lax.stop_gradient(x)

    def flat(x):
        return kit.ops.sin(stop(x)) + kit.ops.cos(stop(x)) * (x - stop(x))

    x = kit.tensor(normal(6), "float32")
    check_grad(lambda x: kit.ops.sin(x), x, against=kit.ops.sin, order=2)
    check_grad(flat, x, against=kit.ops.sin)
    assert "backward is wrong" in fails(check_grad, flat, x, against=kit.ops.sin, order=2)


@pytest.mark.filterwarnings("ignore:.*jit.script")
@pytest.mark.parametrize("factor", [1, 1.01])
def test_forward_mode_is_compared_with_the_references_reverse_mode(factor):
    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            ctx.save_for_forward(x)
            return x.sin()

        backward = staticmethod(lambda ctx, grad: grad * ctx.saved_tensors[0].cos())
        jvp = staticmethod(lambda ctx, along: along * ctx.saved_tensors[0].cos() * factor)

    try:
        check_grad(Sine.apply, torch.tensor(normal(6)), against=torch.sin, order=2)
        message = ""
    except Mismatch as mismatch:
        message = str(mismatch)
    assert message.startswith("Forward-mode") == (factor != 1)


def test_complex_gradients_agree_across_conventions(fails):
    z = (normal(5) + 1j * normal(5, seed=1)).astype(np.complex64)
    check_grad(jnp.exp, jnp.asarray(z), against=torch.exp)
    fails(check_grad, lambda z: z.conj().exp(), torch.tensor(z), against=torch.exp)

"""The kink rule, as a sweep applies it with and without a reference's autograd."""

from contextlib import suppress

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from kits import Torch, normal

import opvet
from opvet.compare.precision import precision
from opvet.gradient.differences import Ladder, OneSided

TORCH = Torch()
custom = TORCH.custom
X = TORCH.tensor(normal(6), "float32")
DOUBLE = precision(np.dtype(float))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ladder(fn, x):
    sides = OneSided(lambda inputs: fn(inputs[0]), [np.array([x], float)], np.ones(1), DOUBLE)
    return Ladder.of(sides, {0: np.ones(1)}, abs(x) or 1.0, 1.0)


def slack(slopes):
    return 0.01 * slopes.steepest + 1e-4


@settings(max_examples=40)
@given(st.floats(-9, 9), st.floats(-9, 9), st.sampled_from([0.0, 1.0, -6.0]), st.floats(0, 1))
def test_a_kink_admits_what_lies_between_its_slopes_and_nothing_else(left, right, at, share):
    steps = ladder(lambda x: 3 + np.where(x < at, left, right) * (x - at), at)
    assert steps.finite_slopes(DOUBLE)
    assert not steps.against(left + share * (right - left), slack)
    assert steps.against(max(left, right) + 0.2, slack)


@pytest.mark.parametrize(
    "fn", [np.sign, np.sqrt, np.cbrt, lambda x: x * np.log(abs(x) + 1e-300), lambda x: 1 / x]
)
def test_a_jump_an_edge_a_cusp_and_a_pole_have_no_finite_slopes(fn):
    with np.errstate(all="ignore"):
        assert not ladder(fn, 0.0).finite_slopes(DOUBLE)


def test_an_oscillation_is_judged_by_the_steps_that_resolve_it():
    steps = ladder(lambda x: np.sin(820 * x) ** 2, 1000.0)
    slope = 820 * np.sin(1640e3)
    assert not steps.against(slope, slack)
    assert steps.against(-slope, slack)


def failure(*args, **options):
    with pytest.raises(opvet.Mismatch) as caught:
        opvet.check(*args, **options)
    return str(caught.value)


def test_a_cast_inside_is_measured_at_its_precision():
    def total(x):
        return x.float().logsumexp(-1).to(x.dtype) + 100

    opvet.check(total, X)
    clipped = custom(total, lambda x, g: g[..., None] * x.clamp(max=50).softmax(-1))
    assert "gradient-large" in failure(clipped, X, strict=True)


def test_a_tie_whose_gradient_everybody_gets_is_found():
    def backward(x, g):
        return g[..., None] * (x == x.amax(-1, True))

    text = failure(custom(lambda x: x.amax(-1), backward), X)
    assert "and its equals: backward gives 2.0 in all" in text


def relu_with(at_zero):
    return custom(torch.relu, lambda x, g: g * ((x > 0) + at_zero * (x == 0)))


def test_a_kink_may_differ_from_the_references_within_its_slopes():
    opvet.check(relu_with(0.5), X, against=torch.relu)
    assert "slopes on either side are 0" in failure(relu_with(2.0), X, against=torch.relu)


def test_a_tie_may_be_broken_otherwise_than_by_the_reference():
    opvet.check(lambda x: x.max(-1).values, X, against=lambda x: x.amax(-1))


def test_an_intended_gradient_is_held_to_the_reference_at_edges_too():
    def straight_through(x):
        return x.round().detach() + (x - x.detach())

    opvet.check(custom(torch.round, lambda x, g: g.clone()), X, against=straight_through)
    clipped = custom(torch.round, lambda x, g: g * ~(x.abs() > 50))
    text = failure(clipped, X, against=straight_through)
    assert "backward gives 0.0, but the reference 1" in text


def test_a_reference_that_is_wrong_at_one_value_raises_no_alarm():
    def softplus(x):
        return x.clamp(min=0) + (-x.abs()).exp().log1p()

    opvet.check(F.softplus, X, against=softplus)


def test_state_that_a_later_forward_overwrites_is_named():
    class Exp(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            Exp.result = x.exp()
            return Exp.result.clone()

        @staticmethod
        def backward(ctx, grad):
            return grad * Exp.result

    assert "in place of ctx" in failure(lambda x: Exp.apply(x), X)


def test_a_cotangent_whose_rows_are_apart_is_tried():
    def backward(x, g):
        g = g if g.ndim and g.stride(-1) == 1 and 0 not in g.stride() else g.contiguous()
        return 2 * g.as_strided(g.shape, torch.empty(g.shape).stride())

    assert "strides" in failure(custom(lambda x: 2 * x, backward), X.reshape(2, 3))


def test_a_backward_that_raises_on_a_strided_cotangent_fails():
    doubled = custom(lambda x: 2 * x, lambda x, g: 2 * g.view(-1).view(g.shape))
    assert "not contiguous, as callers may" in failure(doubled, X.reshape(2, 3))


def test_a_mask_of_the_least_float_hides_no_edge():
    mask = torch.tensor([0, 0, 0, torch.finfo().min, 0, 0])

    def distance(x, mask):
        return ((x + mask).softmax(-1) * x * x).sum().sqrt()

    assert "gradient-zeros" in failure(distance, X, mask, wrt=0, domain={1: "fixed"})


@pytest.mark.parametrize("with_reference", [False, True])
def test_each_output_may_take_its_own_side_of_a_kink(with_reference):
    def shifted(image, shift, factor=1):
        shift = shift * factor - shift.detach() * (factor - 1)
        line = torch.arange(7, dtype=image.dtype)
        pixels = torch.stack(torch.meshgrid(line, line, indexing="xy"), -1)
        return F.grid_sample(image, (pixels[None] + shift) / 3 - 1, align_corners=True)

    example = torch.tensor(normal(1, 3, 7, 7), dtype=torch.float32), torch.tensor([1.0, 0.0])
    options = {"wrt": 1, "against": shifted if with_reference else None}
    with suppress(opvet.Inconclusive):
        opvet.check_grad(shifted, *example, **options)
    with pytest.raises(opvet.Mismatch):
        opvet.check_grad(lambda *args: shifted(*args, 3), example[0], example[1] + 0.4, **options)

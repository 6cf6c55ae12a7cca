"""A backward leaves its caller's tensors alone, and is right however it is asked."""

import paddle
import pytest
import torch
from kits import Paddle, Torch, normal

from opvet import check, check_grad
from opvet.gradient.contract import _subsets

X = torch.tensor(normal(3, 5))
EITHER = pytest.mark.parametrize("against", [None, lambda x: x * x], ids=["differences", "against"])


def square(backward, forward=lambda ctx, x: None):
    """Writing through `.data` stands for a kernel's raw store, which autograd does not see."""

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.x, ctx.slope, result = x.data, 2 * x, x * x
            ctx.result = result.data
            forward(ctx, x)
            return result

        @staticmethod
        def backward(ctx, grad):
            return backward(ctx, grad)

    return Square.apply


DESTROYERS = {
    "cotangent": (lambda ctx, g: g.contiguous().mul_(ctx.slope), "modified its cotangent"),
    "x": (lambda ctx, g: ctx.x.mul_(2 * g), "modified argument 0"),
    "saved": (lambda ctx, g: ctx.slope.mul_(g), "second backward pass"),
}


@EITHER
@pytest.mark.parametrize("target", DESTROYERS)
def test_a_backward_overwrites_nothing_unless_inplace_says_so(target, against, fails):
    backward, words = DESTROYERS[target]
    text = fails(check_grad, square(backward), X, against=against)
    assert words in text
    assert f"inplace={target!r}" in text
    check_grad(square(backward), X, against=against, inplace=target)
    other = "x" if target == "cotangent" else "cotangent"
    assert words in fails(check_grad, square(backward), X, against=against, inplace=other)


def test_a_sweep_holds_the_backward_to_the_contract(fails):
    fails(check, square(DESTROYERS["cotangent"][0]), X, kind="input-modified")


@EITHER
def test_a_backward_may_not_overwrite_the_forwards_result(against, fails):
    fn = square(lambda ctx, g: ctx.result.copy_(g * ctx.slope))
    assert "the forward's result" in fails(check_grad, fn, X, against=against)


def test_a_paddle_backward_owns_its_cotangent_but_not_its_input(fails):
    kit = Paddle()
    x = kit.tensor(normal(3, 5))
    check_grad(kit.custom(lambda x: x * 2, lambda x, g: g.scale_(2.0)), x)
    destroyer = kit.custom(lambda x: x * x, lambda x, g: x.detach().multiply_(2 * g))
    fails(check_grad, destroyer, x, kind="input-modified")
    assert "gives None" in fails(check_grad, lambda x: x.detach() * 2, x)


@EITHER
def test_a_second_backward_may_raise(against):
    check_grad(square(lambda ctx, g: vars(ctx).pop("slope").mul_(g)), X, against=against)


@EITHER
def test_a_forward_that_differs_in_training_fails(against, fails):
    def stores_its_slope(ctx, x):
        if ctx.needs_input_grad[0]:
            x.data.mul_(2)

    fn = square(lambda ctx, g: g * ctx.slope, stores_its_slope)
    fails(check_grad, fn, X, against=against, kind="input-modified")
    check_grad(fn, X, against=against, inplace=0)
    text = fails(check_grad, lambda x: x * x + x.requires_grad, X, against=against, kind="value")
    assert "changes in training" in text


def product(backward):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(x, weight)
            ctx.set_materialize_grads(False)
            return x * weight, x + weight

        @staticmethod
        def backward(ctx, *grads):
            return backward(ctx, *ctx.saved_tensors, *grads)

    return Product.apply


def right_backward(ctx, x, weight, g, h):
    g, h = (torch.zeros_like(x) if it is None else it for it in (g, h))
    return g * weight + h, g * x + h


@pytest.mark.parametrize(
    "against", [None, lambda x, w: (x * w, x + w)], ids=["differences", "against"]
)
def test_frozen_arguments_and_unused_outputs_change_no_gradient(against, fails):
    def returns_early(ctx, *rest):
        return right_backward(ctx, *rest) if ctx.needs_input_grad[0] else (None, None)

    def needs_the_first(ctx, x, weight, g, h):
        return (None, None) if g is None else right_backward(ctx, x, weight, g, h)

    args = X, X.flip(0)
    check_grad(product(right_backward), *args, against=against)
    text = fails(check_grad, product(returns_early), *args, against=against, kind="gradient")
    assert "no gradient is needed for x" in text
    text = fails(check_grad, product(needs_the_first), *args, against=against, kind="gradient")
    assert "out[0] is unused" in text
    with pytest.raises(TypeError) as caught:
        check_grad(product(lambda ctx, x, w, g, h: (g * w + h, g * x + h)), *args, against=against)
    assert "unused" in caught.value.__notes__[0]


def test_a_right_operator_that_works_in_place_needs_no_option():
    check_grad(torch.tanh_, X)
    check_grad(torch.tanh_, X[1:, ::2], against=torch.tanh)
    check_grad(paddle.tanh_, Paddle().tensor(normal(3, 5))[1:], against=paddle.tanh)


def test_a_backward_that_ignores_its_cotangents_strides_fails_beside_a_reference(fails):
    fn = Torch().custom(lambda x: x * x, lambda x, g: g.as_strided(x.shape, x.stride()) * 2 * x)
    assert "not contiguous" in fails(check_grad, fn, X, against=torch.square)


@pytest.mark.parametrize("count", [2, 3, 4, 5, 11, 64])
def test_each_argument_is_tracked_while_each_other_is_frozen(count):
    subsets = list(_subsets(range(count)))
    pairs = {
        (one, other)
        for some in subsets
        for one in some
        for other in range(count)
        if other not in some
    }
    assert len(pairs) == count * (count - 1)
    assert len(subsets) <= 14

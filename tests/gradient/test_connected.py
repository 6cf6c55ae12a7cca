"""No argument, parameter or output is passed over in silence."""

from functools import partial

import numpy as np
import paddle
import pytest
import torch
from kits import Paddle, Torch, normal, with_gradient_times

from opvet import Inconclusive, UsageError, check_grad

EAGER = pytest.mark.parametrize("eager", [Torch(), Paddle()], ids=lambda kit: kit.name)


@pytest.fixture(autouse=True)
def seeded_parameters():
    torch.manual_seed(0)
    paddle.seed(0)


def test_an_ignored_argument_is_inconclusive_until_it_is_left_out(kit, fails):
    x, held = kit.tensor(normal(4)), kit.tensor(normal(4, seed=1))

    def fn(x, weight):
        return x * held

    text = fails(check_grad, fn, x, held, verdict=Inconclusive, kind="unchecked")
    assert "ignores argument 1" in text
    assert "wrt=" in text
    fails(check_grad, partial(fn, x), held, verdict=Inconclusive)
    check_grad(fn, x, held, wrt="x")


@pytest.mark.parametrize(
    "fn",
    [
        lambda k, x, y: x + k.ops.sign(y),
        lambda k, x, y: x * k.cast(y > 100, x.dtype),
        lambda k, x, y: x * k.cast(y == 1, x.dtype),
        lambda k, x, y: x + 0 * y,
    ],
)
def test_an_argument_that_is_read_may_have_a_zero_gradient(kit, fn):
    check_grad(partial(fn, kit), kit.tensor(normal(4)), kit.tensor(normal(4, seed=1)))


@pytest.mark.parametrize("order", [1, 2])
def test_a_check_of_empty_tensors_passes(kit, order):
    check_grad(kit.ops.tanh, kit.tensor(np.zeros((0, 3))), order=order)


def test_the_gradient_behind_an_empty_output_must_be_zero(fails):
    kit = Torch()
    check_grad(lambda x: x[:0], kit.tensor(normal(3)))
    stale = kit.custom(lambda x: x[:0] * 1, lambda x, grad: torch.ones_like(x))
    assert "not zero" in fails(check_grad, stale, kit.tensor(normal(3)))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@EAGER
def test_an_output_that_is_detached_beside_others_is_inconclusive(eager, dtype, fails):
    def fn(x):
        grown = x.exp()
        return grown.sum(), grown.detach()

    x = eager.tensor(normal(3, 4), dtype)
    assert "out[1] of fn" in fails(check_grad, fn, x, verdict=Inconclusive, kind="unchecked")
    check_grad(lambda x: fn(x)[0], x)
    check_grad(lambda x: (x.exp(), x.detach().sign(), eager.ops.ones([2])), x)


def test_an_output_that_is_nan_throughout_beside_others_is_inconclusive(kit, fails):
    x = kit.tensor([1.0, 2.0])
    text = fails(check_grad, lambda x: (x * 2, kit.ops.log(-x)), x, verdict=Inconclusive)
    assert "out[1] of <lambda> is NaN throughout" in text


@EAGER
def test_a_statistic_that_the_backward_reads_needs_no_gradient(eager):
    class Exp(torch.autograd.Function if eager.name == "torch" else paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            slope = x.exp()
            ctx.save_for_backward(slope)
            ctx.mark_non_differentiable(slope)
            return slope + 1, slope

        @staticmethod
        def backward(ctx, grad, _):
            return grad * (ctx.saved_tensors if eager.name == "torch" else ctx.saved_tensor())[0]

    check_grad(lambda x: Exp.apply(x), eager.tensor(normal(4)))


def test_an_output_that_a_pytorch_operator_declares_constant_needs_no_gradient():
    a, b = torch.tensor(normal(3, 3)), torch.tensor(normal(3, 2, seed=1))
    check_grad(partial(torch.linalg.lstsq, driver="gelsd"), a, b)
    check_grad(lambda x: torch.native_layer_norm(x, [3], None, None, 1e-5), a)


def scaling_layer(kit, factor):
    """A linear layer whose weight's gradient is multiplied by `factor`."""
    scaled = with_gradient_times(kit, factor)

    class Layer(kit.ops.nn.Linear):
        def forward(self, x, shift=0):
            return x @ scaled(self.weight) + self.bias + shift

    return Layer(4, 4)


@EAGER
def test_the_parameters_of_a_module_are_checked_and_left_as_they_were(eager, fails):
    x, layer = eager.tensor(normal(5, 4), "float32"), scaling_layer(eager, 1.01)
    weight, values = layer.weight, layer.weight.tolist()
    for fn in (layer, layer.forward, partial(layer, shift=1)):
        assert "wrong for parameter weight (float32, 4x4)" in fails(check_grad, fn, x)
    check_grad(layer, x, wrt=0)
    check_grad(scaling_layer(eager, 1.0), x)
    assert layer.weight is weight
    assert (weight.tolist(), weight.grad) == (values, None)


@EAGER
def test_a_frozen_parameter_is_not_checked(eager):
    layer = scaling_layer(eager, 2.0)
    layer.weight.requires_grad = False
    check_grad(layer, eager.tensor(normal(5, 4), "float32"))


@EAGER
def test_a_recurrent_layer_passes(eager):
    layer, x = eager.ops.nn.LSTM(3, 2), eager.tensor(normal(2, 2, 3), "float32")
    check_grad(layer, x)
    check_grad(lambda x: layer(x), x)
    assert all(parameter.grad is None for parameter in layer.parameters())


def test_a_pylayer_may_hold_a_parameter_of_its_own(fails):
    class Product(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x, weight, factor):
            ctx.save_for_backward(x, weight)
            ctx.factor = factor
            return x @ weight

        @staticmethod
        def backward(ctx, grad):
            x, weight = ctx.saved_tensor()
            return grad @ weight.T * ctx.factor, x.T @ grad

    weight, x = paddle.create_parameter([4, 3], "float32"), Paddle().tensor(normal(5, 4), "float32")
    check_grad(lambda x: Product.apply(x, weight, 1), x)
    fails(check_grad, lambda x: Product.apply(x, weight, 1.01), x)


@pytest.mark.filterwarnings("ignore")
def test_a_captured_paddle_layer_is_inconclusive_and_still_trains(fails):
    layer = paddle.jit.to_static(paddle.nn.Linear(2, 2), full_graph=True)
    fails(check_grad, layer, paddle.ones([1, 2]), verdict=Inconclusive)
    layer(paddle.ones([1, 2])).sum().backward()
    assert layer.weight.grad is not None


@pytest.mark.parametrize("factor", [1, -7])
def test_a_parameter_of_zeros_hides_no_wrong_backward(factor, fails):
    class Gated(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gate = torch.nn.Parameter(torch.zeros(4))

        def forward(self, x):
            return x + self.gate * (factor * x.sin() + (1 - factor) * x.sin().detach())

    module, x = Gated(), torch.randn(3, 4)
    check_grad(module, x) if factor == 1 else fails(check_grad, module, x, kind="gradient")
    assert not module.gate.any()


@pytest.mark.parametrize("setting", ["padding_idx", "max_norm", "scale_grad_by_freq"])
def test_an_embeddings_intended_gradient_is_no_fault(setting):
    embedding = torch.nn.Embedding(5, 3, **{setting: True if "freq" in setting else 1})
    check_grad(torch.nn.Sequential(embedding, torch.nn.Tanh()), torch.tensor([1, 1, 0, 4]))
    assert getattr(embedding, setting)


def test_a_lazy_module_must_be_called_first():
    with pytest.raises(UsageError, match="Call it once"):
        check_grad(torch.nn.LazyLinear(3), torch.randn(2, 4))

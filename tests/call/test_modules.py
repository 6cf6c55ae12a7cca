"""Parameters count as arguments, wherever the function holds them."""

import copy
from functools import partial
from types import SimpleNamespace

import paddle
import pytest
import torch
from kits import Paddle, Torch, normal
from torch import nn
from torch.utils.checkpoint import checkpoint

from opvet import Inconclusive, UsageError, check, check_grad, check_output

X = torch.tensor(normal(5, 4)).float()


@pytest.fixture(autouse=True)
def seeded_parameters():
    torch.manual_seed(0)
    paddle.seed(0)


def doubled(tensor):
    """The same values, with twice the gradient."""
    return 2 * tensor - tensor.detach()


class Doubled(nn.Linear):
    def forward(self, x):
        return x @ doubled(self.weight).T + self.bias


class Norm(nn.Module):
    def __init__(self, use=lambda x, gain: x * gain):
        super().__init__()
        self.gain, self.use = nn.Parameter(torch.ones(4)), use

    def forward(self, x):
        return self.use(x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt(), self.gain)


def test_a_reference_module_gets_the_operators_values_and_keeps_its_own():
    ours, theirs = nn.Linear(4, 3), nn.Linear(4, 3)
    before = copy.deepcopy(theirs.state_dict())
    for run in (check_output, check_grad):
        run(ours, X, against=theirs)
    torch.testing.assert_close(theirs.state_dict(), before)
    assert all(it.grad is None for it in (*ours.parameters(), *theirs.parameters()))


@pytest.mark.parametrize("run", [check_output, check_grad, check])
def test_a_weight_of_ones_hides_nothing(run, fails):
    def forward_ignores(x, gain):
        return x.detach() * (gain - gain.detach()) + x

    fails(run, Norm(forward_ignores), X, against=nn.RMSNorm(4, eps=1e-6))


def test_a_parameter_under_another_name_is_matched_and_a_missing_one_is_a_finding(fails):
    check_grad(Norm(), X, against=nn.RMSNorm(4, eps=1e-6))
    plain = nn.LayerNorm(4, elementwise_affine=False)
    assert "weight, bias" in fails(
        check_output, plain, X, against=nn.LayerNorm(4), kind="structure"
    )


def test_parameters_that_cannot_be_matched_are_named(fails):
    ours = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    theirs = nn.Sequential(nn.Identity(), nn.Identity(), nn.Linear(4, 4), nn.Linear(4, 4))
    text = fails(check_output, ours, X, against=theirs, verdict=UsageError)
    assert "2.weight" in text
    theirs[2].load_state_dict(ours[0].state_dict())
    theirs[3].load_state_dict(ours[1].state_dict())
    check_grad(ours, X, against=theirs)
    assert "3x4" in fails(check_output, nn.Linear(4, 3), X, against=nn.Linear(4, 2), kind="shape")


def test_a_wrapped_reference_keeps_values_that_were_converted_for_it(fails):
    ours, theirs = Norm(lambda x, gain: x * (1 + gain)), Norm()
    nn.init.constant_(theirs.gain, 2)
    check_output(ours, X, against=lambda x: theirs(x))
    check_grad(ours, X, against=lambda x: theirs(x))
    wrong = Norm(lambda x, gain: x * (1 + doubled(gain)))
    assert "parameter gain" in fails(check_grad, wrong, X, against=lambda x: theirs(x))


def test_a_paddle_layer_is_matched_with_pytorchs_conventions():
    ours = paddle.nn.Sequential(paddle.nn.Linear(4, 4), paddle.nn.BatchNorm1D(4))
    theirs = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).eval()
    x = Paddle().tensor(normal(5, 4), "float32")
    ours(x)
    ours.eval()
    for run in (check_output, check_grad):
        run(theirs, X, against=ours)
    check_output(ours, x, against=theirs)
    check_grad(ours, x, against=theirs, wrt="0")


@pytest.mark.parametrize("kit_class", [Torch, Paddle])
def test_running_statistics_stay_as_they_were(kit_class):
    layer = nn.BatchNorm1d(4) if kit_class is Torch else paddle.nn.BatchNorm1D(4)
    before = {name: it.tolist() for name, it in layer.state_dict().items()}
    x = kit_class().tensor(normal(6, 4), "float32")
    check_grad(layer, x, wrt=0)
    check_output(lambda x: layer(x), x, against=layer)
    assert {name: it.tolist() for name, it in layer.state_dict().items()} == before


def test_running_statistics_are_compared_with_the_references(fails):
    check_output(nn.BatchNorm1d(4), X, against=nn.BatchNorm1d(4))
    text = fails(check_output, nn.BatchNorm1d(4, momentum=0.9), X, against=nn.BatchNorm1d(4))
    assert "running_mean" in text


def test_paddles_batch_norm_loses_a_gradient_when_its_other_parameter_is_frozen(fails):
    layer, x = paddle.nn.BatchNorm1D(4), Paddle().tensor(normal(6, 4), "float32")
    assert "only when no gradient is needed for" in fails(check_grad, layer, x)
    layer.bias.stop_gradient = True
    layer(x).exp().sum().backward()
    assert layer.weight.grad is None


def holders(layer):
    weight, box = layer.weight, SimpleNamespace(inner=SimpleNamespace(layer=layer))
    layers, pair = {"a": [layer]}, (weight, 0)

    class Harness:
        def __init__(self):
            self.layer = layer

        def run(self, x):
            return self.layer(x)

    def product(weight, x):
        return x @ doubled(weight).T

    return {
        "layer.weight": lambda x: layer(x),
        "box.inner.layer.weight": lambda x: box.inner.layer(x),
        "layers['a'][0].weight": lambda x: layers["a"][0](x),
        "self.layer.weight": Harness().run,
        "weight": lambda x: product(weight, x),
        "pair[0]": lambda x: product(pair[0], x),
        "args[0]": partial(product, weight),
        "defaults[0]": lambda x, held=weight: product(held, x),
    }


@pytest.mark.parametrize("name", holders(nn.Linear(1, 1)))
def test_a_parameter_behind_a_closure_is_checked_under_its_name(name, fails):
    layer = Doubled(4, 3)
    weight, fn = layer.weight, holders(layer)[name]
    assert f"wrong for parameter {name} " in fails(check_grad, fn, X)
    check_grad(fn, X, wrt=0)
    assert layer.weight is weight
    assert weight.grad is None
    assert fn(X).requires_grad


def test_a_module_among_the_arguments_is_checked(fails):
    text = fails(check_grad, lambda layer, x: layer(x), Doubled(4, 3), X)
    assert "parameter layer.weight" in text


def test_what_a_closure_holds_and_does_not_train_is_left_out():
    layers = nn.ModuleList([nn.Linear(4, 3), Doubled(4, 3)])
    check_grad(lambda x: layers[0](x) + layers[1].bias.detach(), X)


def test_a_parameter_out_of_reach_is_inconclusive(fails):
    class Registry:
        layer = nn.Linear(4, 3)

    text = fails(check_grad, lambda x: Registry.layer(x), X, verdict=Inconclusive)
    assert "3, 3x4" in text
    check_grad(lambda x: Registry.layer(x), X, wrt="x")


def test_options_name_parameters_and_layers(fails):
    model = nn.Sequential(nn.Linear(4, 4), Doubled(4, 3))
    check_grad(model, X, wrt=["0", "1.bias"])
    assert "parameter 1.weight" in fails(check_grad, model, X, wrt="1")


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize("against", [None, nn.Linear(4, 3)])
@pytest.mark.parametrize("reentrant", [True, False])
def test_parameters_inside_a_checkpoint_are_checked(reentrant, against, fails):
    class Checkpointed(nn.Module):
        def __init__(self, layer):
            super().__init__()
            self.layer = layer

        def forward(self, x):
            return checkpoint(self.layer, x, use_reentrant=reentrant)

    model = Checkpointed(nn.Linear(4, 3))
    check_grad(model, X, against=against)
    check_grad(lambda x: model(x), X)
    assert model.layer.weight.grad is None
    assert "layer.weight" in fails(check_grad, Checkpointed(Doubled(4, 3)), X, against=against)


def test_parameters_inside_paddles_recompute_are_checked():
    from paddle.distributed.fleet.utils import recompute

    layer = paddle.nn.Linear(4, 3)
    check_grad(lambda x: recompute(layer, x), Paddle().tensor(normal(5, 4), "float32"))
    assert layer.weight.grad is None


def test_recurrent_layers_agree_across_frameworks():
    x = Paddle().tensor(normal(2, 3, 4), "float32")
    check_grad(paddle.nn.LSTM(4, 3), x, against=nn.LSTM(4, 3, batch_first=True))


def test_the_reference_states_that_padding_has_no_gradient(fails):
    ids, padded = torch.tensor([1, 0, 2, 0]), nn.Embedding(3, 2, padding_idx=0)
    check_grad(nn.Embedding(3, 2, padding_idx=0), ids, against=padded)
    fails(check_grad, nn.Embedding(3, 2), ids, against=padded, kind="gradient")


def test_a_model_of_token_ids_gets_a_fair_bound(fails):
    model = nn.Sequential(nn.Embedding(30, 48), nn.Linear(48, 96), nn.GELU(), nn.Linear(96, 30))
    wide, ids = copy.deepcopy(model).double(), torch.randint(30, (2, 9))

    def reference(ids):
        return wide(torch.tensor(ids)).detach().numpy()

    check_output(model, ids, ref=reference)
    check_output(lambda ids: model(ids), ids, against=wide)
    fails(check_output, lambda ids: model(ids) * 1.001, ids, ref=reference)
    fails(check_output, lambda ids: model(ids).half().float(), ids, ref=reference)


def test_a_sweep_finds_a_fault_at_other_values_of_a_parameter(fails):
    text = fails(check, Norm(lambda x, gain: x * gain.abs()), X, against=Norm(), order=0)
    assert "gain = " in text

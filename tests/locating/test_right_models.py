"""Right models pass, and what could not be checked is said."""

import copy

import paddle
import pytest
import torch
from kits import only
from torch import nn
from toy_models import Block, Branches, Gate, Net, ids

import opvet


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def blamed(model, *inputs, **options):
    with pytest.raises(opvet.Mismatch) as caught:
        opvet.locate(model, *inputs, **options)
    return [finding.modules for finding in caught.value.findings]


def unchecked(model, *inputs, **options):
    with pytest.raises(opvet.Inconclusive) as caught:
        opvet.locate(model, *inputs, **options)
    return caught.value.findings[0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_every_module_that_computes_is_checked(dtype):
    summary = opvet.locate(Net(1).to(dtype), ids())
    inner = [f"blocks.0.{name}" for name in ("norm", "up", "gate", "down")]
    assert (summary.checked, summary.unchecked) == (["embed", *inner, "blocks.0", ""], {})


def test_dropout_is_replayed_in_both_frameworks():
    for package in (torch, paddle):
        model = package.nn.TransformerEncoderLayer(8, 2, 16, dropout=0.3)
        summary = opvet.locate(model, package.randn([2, 5, 8]), against=copy.deepcopy(model))
        assert {"dropout", "self_attn"} <= set(summary.checked) and not summary.unchecked


@pytest.mark.parametrize("has_reference", [True, False])
def test_a_dropout_of_a_transposed_tensor_is_checked(has_reference):
    def model(last):
        return nn.Sequential(nn.Linear(8, 8), Applying(lambda x: x.T), last)

    x, against = torch.randn(6, 8), model(nn.Dropout()) if has_reference else None
    assert "2" in opvet.locate(model(nn.Dropout()), x, against=against).checked
    wrong = Applying(lambda x: nn.functional.dropout(x + (x - x.detach()) / 100))
    assert blamed(model(wrong), x, against=against) == [("2",)]


def test_a_dropout_with_other_numbers_is_no_fault_and_no_pass():
    def ending(layer):
        return nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 32), layer)

    other = Applying(lambda x: x * (torch.rand(x.shape[::-1]).T > 0.5) * 2)
    doubt = unchecked(ending(other), torch.randn(8, 8), against=ending(nn.Dropout()))
    assert doubt.modules == ("3",) and "other random numbers" in doubt.message


def test_one_module_that_cannot_be_checked_makes_the_verdict_inconclusive(fails):
    narrow = Applying(only(None, "float32", torch.sin))
    model = nn.Sequential(nn.Linear(8, 8), narrow, *(nn.Tanh() for _ in range(3)))
    assert "1: values: the float64 run raised" in fails(
        opvet.locate, model, torch.randn(4, 8), verdict=opvet.Inconclusive
    )


def test_empty_inputs_are_inconclusive(fails):
    assert "no values" in fails(opvet.locate, Block(), torch.ones(0, 8), verdict=opvet.Inconclusive)


def test_parameters_out_of_reach_are_not_blamed():
    def model():
        return paddle.nn.Sequential(paddle.nn.Linear(4, 4), *(paddle.nn.Tanh() for _ in range(3)))

    paddle.jit.to_static((captured := model())[0], full_graph=True)
    reference, x = model(), paddle.randn([2, 4])
    assert unchecked(captured, x, against=reference).modules == ("0",)
    opvet.check_output(captured, x, against=reference)


class Projections(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right, self.out = nn.Linear(8, 6), nn.Linear(8, 6), nn.Linear(6, 8)

    def forward(self, x):
        return self.out(self.left(x) * self.right(x).sigmoid())


class Fused(nn.Module):
    def __init__(self, apart, factor):
        super().__init__()
        self.both, self.gate, self.out = nn.Linear(8, 12), Gate(), nn.Linear(6, 8)
        pairs = zip(apart.left.state_dict().items(), apart.right.parameters(), strict=True)
        self.both.load_state_dict({name: torch.cat([a, b]) for (name, a), b in pairs})
        self.factor = factor

    def forward(self, x):
        left, right = self.both(x).chunk(2, -1)
        return self.out(left * (right * self.factor).sigmoid())


def test_parameters_that_are_divided_differently_are_compared_at_their_parent():
    apart, x = Projections(), torch.randn(4, 8)
    reference = Branches(apart, nn.Tanh())
    summary = opvet.locate(Branches(Fused(apart, 1), nn.Tanh()), x, against=reference)
    assert {"first", "first.out"} <= set(summary.checked) and not summary.unchecked
    assert blamed(Branches(Fused(apart, 1.01), nn.Tanh()), x, against=reference) == [("first",)]


def test_layers_whose_numbers_have_shifted_are_compared_at_their_parent():
    def model(factor):
        fused = Applying(lambda x: (x * factor).tanh().sin())
        return Branches(nn.Sequential(nn.Linear(8, 6), fused, nn.Linear(6, 8)), nn.Tanh())

    apart = nn.Sequential(nn.Linear(8, 6), nn.Tanh(), Applying(torch.sin), nn.Linear(6, 8))
    reference, x = Branches(apart, nn.Tanh()), torch.randn(4, 8)
    assert "first" in opvet.locate(model(1), x, against=reference).checked
    assert blamed(model(1.01), x, against=reference) == [("first",)]


def test_work_may_move_between_a_parent_and_its_children():
    class Early(Branches):
        def forward(self, x):
            return self.first(self.stem(x) * 2)

    class Late(Branches):
        def forward(self, x):
            return self.first(self.stem(x)) * 2

    model, reference = (kind(nn.Linear(8, 8, bias=False), None) for kind in (Early, Late))
    assert not opvet.locate(model, torch.randn(4, 8), against=reference).unchecked


def test_another_class_may_store_its_weight_transposed():
    class Transposed(nn.Linear):
        def forward(self, x):
            return x @ self.weight + self.bias

    model, reference = Transposed(8, 8), nn.Linear(8, 8)
    reference.load_state_dict({"weight": model.weight.T, "bias": model.bias})
    assert opvet.locate(model, torch.randn(4, 8), against=reference).checked == [""]


class Attending(nn.Module):
    """Only the eager form needs a mask, and gives its weights. Both fill a cache."""

    def __init__(self, scale=None):
        super().__init__()
        self.scale = scale

    def forward(self, x, mask, cache):
        cache.keys.append(x)
        (keys,) = cache.keys
        if mask is None:
            attend = nn.functional.scaled_dot_product_attention
            return attend(x, keys, keys, is_causal=True, scale=self.scale), None
        weights = (x @ keys.mT / 8**0.5 + mask).softmax(-1)
        return weights @ keys, weights


class Cache:
    def __init__(self):
        self.keys = []


class Decoder(nn.Module):
    def __init__(self, is_eager, scale=None):
        super().__init__()
        self.stem, self.attention, self.is_eager = nn.Linear(8, 8), Attending(scale), is_eager

    def forward(self, x, cache):
        mask = torch.full((5, 5), -torch.inf).triu(1) if self.is_eager else None
        return self.attention(self.stem(x), mask, cache)[0], cache


def test_each_side_keeps_its_own_mask_and_each_run_its_own_cache():
    x, cache = torch.randn(2, 5, 8), Cache()
    assert "attention" in opvet.locate(Decoder(False), x, cache, against=Decoder(True)).checked
    assert blamed(Decoder(False, 0.357), x, cache, against=Decoder(True)) == [("attention",)]
    assert cache.keys == []


def test_the_far_tail_of_an_activation_is_no_fault():
    x = torch.randn(28, 300) * 1.3 - 5
    x[:, ::30] += 6
    assert opvet.locate(nn.GELU(), x).checked == [""]
    cut_off = Applying(lambda x: nn.functional.gelu(x) * (x > -4))
    assert blamed(cut_off, x, against=nn.GELU()) == [("",)]


def test_a_slope_that_no_sum_would_notice_is_no_fault():
    def floored(least):
        return Applying(lambda x: Floored.apply(x, least))

    class Floored(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, least):
            ctx.save_for_backward(result := x.clamp(min=least).exp())
            return result

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.saved_tensors[0], None

    x = torch.tensor([-70.0, -9.0, -1.0, 0.0, 0.5], dtype=torch.float64)
    assert opvet.locate(floored(-64), x).checked == [""]
    assert blamed(floored(-8), x) == [("",)]


def test_a_compiled_model_whose_values_cannot_be_compared_is_inconclusive(fails):
    def backend(graph, _):
        return lambda *inputs: (torch.rand(1), graph(*inputs))[1]

    model = nn.Sequential(nn.Dropout(), *(nn.Tanh() for _ in range(3)))
    compiled, x = torch.compile(model, backend=backend), torch.randn(16, 8)
    assert "compiled" in fails(opvet.locate, compiled, x, against=model, verdict=opvet.Inconclusive)


def test_autocast_inside_a_model_is_kept():
    class Mixed(Block):
        def forward(self, x):
            with torch.autocast("cpu", torch.bfloat16):
                return super().forward(x)

    model, x = Mixed(), torch.randn(4, 8)
    assert not opvet.locate(model, x).unchecked
    assert not opvet.locate(model, x, against=Block()).unchecked
    model.gate.factors = 1.0, 1.05
    assert blamed(model, x, against=Block()) == [("gate",)]


def test_stock_layers_with_state_and_several_results_pass():
    class Mixture(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.cell = nn.Embedding(11, 4, max_norm=1), nn.GRU(4, 4)
            self.norm, self.act = nn.BatchNorm1d(7), nn.SiLU()
            self.frozen = nn.Linear(4, 4).requires_grad_(False)
            self.spectral = nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4))

        def forward(self, ids):
            x = self.act(self.norm(self.cell(self.embed(ids))[0]))
            with torch.no_grad():
                target = self.frozen(x)
            return {"y": self.act(self.spectral(self.frozen(x))), "target": target}

    model = Mixture()
    for against in (None, copy.deepcopy(model)):
        assert opvet.locate(model, ids(), against=against).unchecked == {}


@pytest.mark.parametrize(
    ("model", "inputs", "against", "complaint"),
    [
        (torch.sin, [torch.ones(2)], None, "PyTorch module or a Paddle layer"),
        (nn.Tanh, [torch.ones(2)], None, "PyTorch module or a Paddle layer"),
        (nn.Tanh(), [], None, "inputs after it"),
        (nn.Tanh(), [paddle.ones([2])], None, "as PyTorch tensors"),
        (nn.Tanh(), [torch.ones(2)], paddle.nn.Tanh(), "a PyTorch model too"),
    ],
)
def test_what_cannot_work_is_refused(model, inputs, against, complaint):
    with pytest.raises(opvet.UsageError, match=complaint):
        opvet.locate(model, *inputs, against=against)


def test_results_of_another_shape_are_a_conflict(fails):
    text = fails(opvet.locate, nn.Tanh(), torch.ones(2, 3), against=nn.Flatten(0), kind="structure")
    assert "(2, 3)" in text and "(6,)" in text


def test_the_model_s_own_error_comes_through():
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        opvet.locate(nn.Linear(8, 8), torch.ones(2, 3))

"""The faulty module is named, and no other."""

import copy

import paddle
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from kits import Paddle, Torch, only, with_gradient_times
from torch import nn
from toy_models import Block, Branches, Gate, Net, Scaled, ids

import opvet
from opvet.frameworks.torch.layers import LAYERS


def findings(model, *inputs, **options):
    with pytest.raises(opvet.Mismatch) as caught:
        opvet.locate(model, *inputs, **options)
    return caught.value.findings


def blamed(model, *inputs, **options):
    return [finding.modules for finding in findings(model, *inputs, **options)]


def holding(function, base=nn.Module):
    return type("Custom", (base,), {"forward": lambda self, x: function(x)})()


@settings(max_examples=6)
@given(
    st.sampled_from(["blocks.0", "blocks.0.gate"]),
    st.sampled_from([(torch.float32, 1.01), (torch.bfloat16, 0.95)]),
    st.sampled_from(["value", "gradient"]),
)
def test_a_planted_fault_is_blamed_on_its_module_alone(path, size, kind):
    (dtype, factor), reference = size, Net(1)
    model = copy.deepcopy(reference).to(dtype)
    model.get_submodule(path).factors = factor if kind == "value" else 1.0, factor
    (finding,) = findings(model, ids(), against=reference)
    assert (finding.modules, finding.kind) == ((path,), kind)
    assert finding.message.startswith(f"{path} (")


def test_without_a_reference_differences_name_the_function_inside_a_parent():
    model = Net(1)
    model.blocks[0].factors = 1.0, 1.01
    (finding,) = findings(model, ids())
    assert finding.message.splitlines()[0] == "blocks.0 (Block) is wrong, in Scaled"


@pytest.mark.parametrize("factor", [1.0, 1.01])
def test_without_a_reference_a_loss_that_computes_in_float32_is_checked_as_sharply(factor):
    labels, scale = torch.randint(200, (32,)), with_gradient_times(Torch(), factor)
    loss = holding(lambda x: scale(nn.functional.cross_entropy(x.float(), labels)))
    logits = (torch.randn(32, 200) / 8).bfloat16()
    if factor == 1:
        assert opvet.locate(loss, logits).checked == [""]
    else:
        assert blamed(loss, logits) == [("",)]


def test_without_a_reference_the_float64_run_finds_a_fault_of_one_dtype():
    layer = holding(lambda x: x.sin() * (1.01 if x.dtype == torch.float32 else 1))
    (finding,) = findings(nn.Sequential(nn.Linear(8, 8), layer), torch.randn(4, 8))
    assert (finding.modules, finding.kind) == (("1",), "value")


def test_a_function_that_agrees_with_itself_is_only_a_suspect():
    (finding,) = findings(Gate(1.01, 1.01), torch.randn(9), against=Gate())
    assert finding.message.splitlines()[0] == "Gate itself is wrong, perhaps in Scaled"


def test_a_registered_operator_is_named():
    @torch.library.custom_op("located::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    double.register_autograd(lambda _, grad: grad * 2.02)
    (finding,) = findings(holding(lambda x: double(x.sin()).cos()), torch.randn(9))
    assert ", in located.double" in finding.message.splitlines()[0]


def test_identical_layers_share_a_finding_and_findings_come_as_the_modules_ran():
    model = Net(3)
    reference = copy.deepcopy(model)
    for block in model.blocks[1:]:
        block.gate.factors = 1.0, 1.01
    model.blocks[0].down.register_forward_hook(lambda *call: call[2] * 1.01)
    assert blamed(model, ids(), against=reference) == [
        ("blocks.0.down",),
        ("blocks.1.gate", "blocks.2.gate"),
    ]


@pytest.mark.parametrize(("dtype", "factor"), [(torch.float32, 1.01), (torch.bfloat16, 1.05)])
def test_two_faults_in_one_parent_are_both_named(dtype, factor):
    model, x = Block().to(dtype), 100 * torch.randn(4, 8, dtype=dtype)
    model.gate.factors = factor, factor
    model.down.register_forward_hook(lambda *call: call[2] * factor)
    assert blamed(model, x, against=Block()) == [("gate",), ("down",)]


def test_a_parent_that_wires_its_children_wrongly_is_named():
    class Swapped(Branches):
        def forward(self, x):
            return self.first(self.stem(x)) + self.second(x)

    model, reference = Swapped(nn.Tanh(), nn.SiLU()), Branches(nn.Tanh(), nn.SiLU())
    assert blamed(model, torch.randn(4, 8), against=reference) == [("",)]


def test_a_fault_that_only_the_real_cotangent_meets_is_found():
    class Flushing(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 1)
        backward = staticmethod(lambda ctx, grad: grad * (grad.abs() > 6e-8))

    def ending(layer):
        return nn.Sequential(nn.Linear(8, 8), layer, holding(lambda x: x.square().mean() * 1e-6))

    (finding,) = findings(
        ending(holding(Flushing.apply)), torch.randn(4, 8), against=ending(nn.Identity())
    )
    assert finding.modules == ("1",) and "cotangent that it gets in the model" in finding.message


def test_a_weight_of_ones_hides_no_fault():
    class Forgetful(nn.LayerNorm):
        def forward(self, x):
            normal = nn.functional.layer_norm(x, (8,))
            return normal + normal.detach() * (self.weight - 1) + self.bias

    x = torch.randn(4, 8, requires_grad=True)
    for against in (None, nn.LayerNorm(8)):
        assert findings(Forgetful(8), x, against=against)[0].tensor == "x"


@pytest.mark.parametrize(("dtype", "factor"), [(torch.float32, 1.0001), (torch.bfloat16, 1.02)])
def test_a_large_layer_is_held_to_its_values_too(dtype, factor):
    reference, x = nn.Linear(256, 257).to(dtype), torch.randn(4, 256, dtype=dtype)
    model = copy.deepcopy(reference)
    assert opvet.locate(model, x, against=reference).checked == [""]
    model.register_forward_hook(lambda *call: Scaled.apply(call[2], factor, 1.0))
    assert findings(model, x, against=reference)[0].kind == "value"


@pytest.mark.parametrize("against", [None, Branches(nn.Tanh(), nn.SiLU())])
def test_a_kernel_that_is_outside_the_graph_is_found(against):
    model = Branches(holding(lambda x: x.detach().tanh()), nn.SiLU())
    assert blamed(model, torch.randn(4, 8), against=against) == [("first",)]


def test_a_parent_that_switches_gradients_off_is_named():
    class Careless(nn.Sequential):
        def forward(self, x):
            with torch.no_grad():
                x = self[0](x)
            return self[1](x)

    model, reference = (
        kind(nn.Linear(8, 8), nn.Linear(8, 8)) for kind in (Careless, nn.Sequential)
    )
    assert blamed(model, torch.randn(4, 8), against=reference) == [("",)]


def test_a_dropout_that_does_not_rescale_is_found():
    model = nn.Sequential(nn.Linear(8, 32), holding(lambda x: nn.functional.dropout(x, 0.1) * 0.9))
    reference = nn.Sequential(nn.Linear(8, 32), nn.Dropout(0.1))
    assert blamed(model, torch.randn(8, 8), against=reference) == [("1",)]


def test_a_kernel_for_one_dtype_is_still_checked_by_differences():
    kernel = only(None, "float32", lambda x: Scaled.apply(x.sin(), 1.0, 1.01))
    assert blamed(nn.Sequential(nn.Linear(8, 8), holding(kernel)), torch.randn(4, 8)) == [("1",)]


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_fault_inside_a_checkpoint_is_found(reentrant):
    class Saving(Branches):
        def forward(self, x):
            run = torch.utils.checkpoint.checkpoint
            return run(self.first, self.stem(x), use_reentrant=reentrant).sin()

    model = Saving(nn.Sequential(nn.Linear(8, 2), Gate()), None)
    assert "first.1" in opvet.locate(model, torch.randn(4, 8)).checked
    reference = copy.deepcopy(model)
    model.first[1].factors = 1.0, 1.01
    for against in (None, reference):
        assert blamed(model, torch.randn(4, 8), against=against) == [("first.1",)]
    assert all(parameter.grad is None for parameter in model.parameters())


def test_a_compiler_s_fault_is_traced_to_the_smallest_module_that_shows_it():
    def backend(graph, _):
        for node in graph.graph.find_nodes(op="call_method", target="sigmoid"):
            node.target = "tanh"
        graph.recompile()
        return graph

    inner = nn.Sequential(nn.Linear(8, 8), holding(lambda x: x.sigmoid()))
    model = Branches(inner, nn.Tanh())
    sound = torch.compile(model, backend="eager")
    assert "" in opvet.locate(sound, torch.randn(4, 8), against=model).checked
    (finding,) = findings(torch.compile(model, backend=backend), torch.randn(4, 8), against=model)
    assert finding.message.startswith("first.1 (Custom) is wrong when it is compiled")


@pytest.mark.parametrize("has_reference", [False, True])
def test_paddle_s_faulty_layer_is_named(has_reference):
    reference = paddle.nn.Sequential(paddle.nn.Sequential(paddle.nn.Linear(8, 4)), paddle.nn.Tanh())
    model, fault = copy.deepcopy(reference), with_gradient_times(Paddle(), 1.01)
    model[0].register_forward_post_hook(lambda *call: fault(call[2]))
    against = reference if has_reference else None
    assert blamed(model, paddle.randn([2, 5, 8]), against=against) == [("0",)]


def test_a_reference_may_lie_elsewhere(monkeypatch):
    """There is one device here, so the dtype stands for it."""
    monkeypatch.setattr(LAYERS, "device", lambda tensor: str(tensor.dtype))
    model, reference, x = Block(), Block().double(), torch.randn(4, 8)
    assert not opvet.locate(model, x, against=reference).unchecked
    model.gate.factors = 1.01, 1.01
    assert blamed(model, x, against=reference) == [("gate",)]


class TestOverwrites:
    class Doubling(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, grad: grad.mul_(2))

    class Spending(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.square()

        @staticmethod
        def backward(ctx, grad):
            return ctx.saved_tensors[0].data.mul_(2 * grad)

    @pytest.mark.parametrize("against", [None, Branches(nn.ReLU(), nn.Tanh())])
    def test_a_shared_input_must_not_be_overwritten(self, against):
        model = Branches(nn.ReLU(inplace=True), nn.Tanh())
        (finding,) = findings(model, torch.randn(4, 8), against=against)
        assert (finding.modules, finding.kind) == (("first",), "input-modified")

    def test_a_shared_cotangent_must_not_be_overwritten(self):
        (finding,) = findings(Branches(nn.Tanh(), holding(self.Doubling.apply)), torch.randn(4, 8))
        assert finding.modules == ("second",) and "cotangent" in finding.message

    def test_a_backward_must_not_overwrite_what_another_has_saved(self):
        model = Branches(nn.SiLU(), holding(self.Spending.apply))
        assert blamed(model, torch.randn(4, 8)) == [("second",)]

    def test_paddle_s_shared_input_must_not_be_overwritten(self):
        class Residual(paddle.nn.Sequential):
            def forward(self, x):
                x = self[0](x)
                return self[1](x) + x

        layer = holding(lambda x: x.scale_(2.0), paddle.nn.Layer)
        assert blamed(Residual(paddle.nn.Linear(8, 8), layer), paddle.randn([4, 8])) == [("1",)]

    def test_what_nothing_shares_may_be_overwritten(self):
        writers = holding(self.Doubling.apply), holding(self.Spending.apply), nn.ReLU(inplace=True)
        model = nn.Sequential(nn.Linear(8, 8), *writers, nn.Linear(8, 8))
        assert opvet.locate(model, torch.randn(4, 8)).checked == list("01234")

    def test_a_write_is_meant_if_the_reference_makes_it_or_its_result_is_unused(self):
        class Discarding(Branches):
            def forward(self, x):
                self.first(x := self.stem(x))
                return self.second(x)

        model = Branches(nn.ReLU(inplace=True), nn.Tanh())
        assert not opvet.locate(model, torch.randn(4, 8), against=copy.deepcopy(model)).unchecked
        model = Discarding(nn.ReLU(inplace=True), nn.Tanh())
        assert not opvet.locate(model, torch.randn(4, 8)).unchecked

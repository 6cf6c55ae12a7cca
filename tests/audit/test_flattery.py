"""A test earns no score for what it leaves out."""

import ast
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from opvet.audit.mutants import Mutant
from opvet.audit.python.applicable import MutantFinder
from opvet.audit.python.injector import CallLog
from opvet.audit.python.origins import have_one_origin
from opvet.audit.python.recording import record
from opvet.call.arguments import Arguments

X = torch.tensor(np.random.default_rng(0).normal(size=(5, 37)))


def use_of(function, *args):
    return MutantFinder().applicable(CallLog([record(Arguments(function, args), set())]))


@pytest.mark.parametrize(
    ("function", "args", "mutant", "words"),
    [
        (F.rms_norm, (X, [37], X[0] ** 0), "ignored-factor weight", "weight is all ones"),
        (F.layer_norm, (X, [37]), "ignored-attribute bias", "bias is never given"),
        (F.mse_loss, (X, X.exp()), "ignored-attribute reduction", "always 'mean'"),
        (torch.sum, (X,), "ignored-attribute dim", "dim is never given"),
        (torch.tanh, (X,), "ignored-strides", "every input is contiguous"),
        (torch.tanh, (X,), "long-rows", "no row is longer"),
        (torch.tanh, (X,), "large-values", "no value is larger"),
    ],
)
def test_what_no_call_tries_hides_a_mutant(function, args, mutant, words):
    assert words in use_of(function, *args).hidden[Mutant(*mutant.split())]


@pytest.mark.parametrize(
    ("function", "args", "mutant"),
    [
        (torch.acos, (X.tanh(),), "large-values"),
        (torch.linalg.cross, (X[:, :3], X[:, 3:6]), "long-rows"),
        (lambda x, scratch=None: x * 2, (X,), "ignored-attribute scratch"),
        (np.tanh, (X.numpy(),), "ignored-strides"),
    ],
)
def test_what_the_operator_cannot_be_given_is_not_asked_for(function, args, mutant):
    use = use_of(function, *args)
    assert Mutant(*mutant.split()) not in [*use.shown, *use.hidden]


@pytest.mark.parametrize(
    ("source", "is_itself"),
    [
        ("close(op(x), op(x))", True),
        ("a = op(x); b = op(x)\nclose(a, b)", True),
        ("a, b = op(x), op(x.double())\nclose(a, b.float())", True),
        ("a = op(x)\nb = a.detach().clone()\nclose(a, np.asarray(b))", True),
        ("a = op(x); b = plain(x)\nclose(a, b)", False),
        ("close(run(op, x), run(plain, x))", False),
        ("close(op(x.cuda()), op(x.cpu()))", False),
        ("a = zeros(3); b = zeros(3)\nop(a); plain(b)\nclose(a, b)", False),
        ("a = x.clone(); b = x.clone()\na.op_()\nclose(a, b)", False),
        ("a = op(x); b = op(x)\nb = plain(x)\nclose(a, b)", False),
    ],
)
def test_two_results_of_one_call_are_told_from_a_result_and_its_reference(source, is_itself):
    scope = ast.parse(source)
    assert have_one_origin(scope.body[-1].value, scope) is is_itself


KERNEL_FAULTS = """
import opvet, torch
x = torch.randn(5, 37, dtype=torch.float64)
def test_plain():
    leaf = x.clone().requires_grad_()
    wanted, out = 1 / (1 + (-x).exp()), torch.sigmoid(leaf)
    out.backward(x)
    opvet.assert_close((out, leaf.grad), (wanted, x * wanted * (1 - wanted)))
def test_sweep():
    opvet.check(torch.sigmoid, x, against=lambda x: 1 / (1 + (-x.clamp(-700)).exp()))
def test_itself():
    first = torch.sigmoid(x)
    second = torch.sigmoid(x.clone())
    opvet.assert_close(first, second)
"""


@pytest.mark.slow
def test_faults_that_kernels_ship_survive_a_plain_test_and_not_a_sweep(audit):
    Path("test_it.py").write_text(KERNEL_FAULTS)
    result = audit("test_it.py::test_plain", "--op", "torch.sigmoid", "--each")
    assert result.missed_by("test_plain") == {
        *("ignored-strides", "long-rows", "large-values"),
        *("overwritten-input[x]", "cotangent-strides"),
    }
    swept = audit("test_it.py::test_sweep", "-k", "strides or long or large or overwritten")
    assert swept.mutants("sigmoid") == dict.fromkeys(result.missed_by("test_plain"))
    itself = audit("test_it.py::test_itself")
    assert (
        itself.survivors("result in test_itself") == itself.mutants("result in test_itself") != {}
    )


CHECKED_APART = """
import numpy as np, paddle, unittest, gradient_checker
from op_test import OpTest
x, y = np.random.default_rng(0).uniform(1, 2, (2, 3, 37))
class TestValues(OpTest):
    def setUp(self):
        self.op_type, self.python_api = "elementwise_mul", paddle.multiply
        self.inputs, self.outputs = {"X": x, "Y": y}, {"Out": x * y}
    def test_output(self):
        self.check_output()
class TestGradient(unittest.TestCase):
    def test_second(self):
        paddle.enable_static()
        with paddle.static.program_guard(paddle.static.Program()):
            a, b = (paddle.static.data(name, [3, 37], "float64") for name in "ab")
            gradient_checker.double_grad_check([a, b], paddle.multiply(a, b), x_init=[x, y])
        paddle.disable_static()
"""


@pytest.mark.slow
def test_a_gradient_that_gradient_checker_checks_counts(audit):
    Path("test_it.py").write_text(CHECKED_APART)
    result = audit("test_it.py", "-k", "gradient or cotangent")
    assert len(result.mutants("elementwise_mul")) == 7 and not result.survivors("elementwise_mul")


PARAMETERS = """
import torch
class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(7))
    def forward(self, x):
        return x * self.weight
def compare(layer, wrt):
    x, sent = torch.randn(3, 7, requires_grad=True), torch.randn(3, 7)
    results = layer(x), x * layer.weight
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(it, wrt(x), sent) for it in results))
def test_weak():
    compare(Scale(), lambda x: x)
def test_strong():
    layer = Scale()
    torch.nn.init.normal_(layer.weight)
    compare(layer, lambda x: (x, layer.weight))
"""


@pytest.mark.slow
def test_a_named_methods_parameters_get_mutants(audit):
    Path("test_it.py").write_text(PARAMETERS)
    result = audit("test_it.py", "--op", "Scale.forward", "-k", "weight")
    gradients = {f"gradient-{kind}[self.weight]" for kind in ("zero", "scaled", "element")}
    assert result.missed_by("test_weak") == {"ignored-factor[self.weight]", *gradients}
    assert result.code == 0 and not result.missed_by("test_strong")


OMITTED = """
import numpy as np
from op_test import OpTest
x = np.random.default_rng(0).normal(size=(3, 37))
y = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
class TestWithScale(OpTest):
    def setUp(self):
        self.op_type, self.inputs = "layer_norm", {"X": x, "Scale": x[0]}
        self.outputs = {"Y": y * x[0], "Mean": x.mean(1), "Variance": x.var(1)}
    def test_output(self):
        self.check_output(check_dygraph=False)
"""


@pytest.mark.slow
def test_what_no_op_test_gives_its_operator_survives(audit):
    Path("test_it.py").write_text(OMITTED)
    survivors = audit("test_it.py", "-k", "attribute").survivors("layer_norm")
    assert "Bias is never given" in survivors["ignored-attribute[Bias]"]
    assert "epsilon is always" in survivors["ignored-attribute[epsilon]"]
    assert "ignored-attribute[Scale]" not in survivors

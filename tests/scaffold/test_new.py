"""`opvet new` writes tests that pass on right code, and fail once it is broken."""

import sys
from pathlib import Path

import numpy as np
import pytest
import warm
from commands import results, write

import opvet
from opvet.scaffold.explore import Explorer
from opvet.scaffold.function import find_function


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "mine", raising=False)


def attempt(trial, run):
    """In this process, and without the sweep, which has tests of its own."""
    try:
        return opvet.Inconclusive() if trial.startswith("edges") else run()
    except Exception as error:
        return error


def drafted(path, given="", framework="", against=""):
    function = find_function(path, framework)
    other = find_function(against, function.framework) if against else None
    return Explorer(function, attempt, other).draft(given)


def test_a_test_of_trace_has_the_boundary_cases_and_passes():
    assert "Wrote test_trace.py" in warm.opvet("new", "paddle.trace").stdout
    assert warm.opvet("run", "test_trace.py", "--json", "r.json").returncode == 0
    passed = {it["id"].partition("::")[2] for it in results("r.json") if it["status"] == "passed"}
    names = "high rank", "axis1=-1", "offset=1", "size one", "float32"
    assert {f"test_{test}[{name}]" for test in ("values", "gradient") for name in names} <= passed
    assert {"test_edges", "test_values[empty]"} <= passed
    assert "does not take these cases: 0-d" in Path("test_trace.py").read_text()
    assert "exists already" in warm.opvet("new", "paddle.trace").stderr


@pytest.mark.parametrize(
    ("path", "case"),
    [
        ("torch.sum", "keepdim=True"),
        ("torch.nn.functional.conv2d", "many rows"),
        ("torch.linalg.cholesky", "upper=True"),
        ("torch.tanh_", "0-d"),
        ("paddle.where", "broadcast"),
    ],
)
def test_arguments_and_a_reference_are_found(path, case):
    draft = drafted(path)
    assert case in draft.chosen["values"] and case in draft.chosen["gradient"]
    assert not any(draft.failing.values())


CUSTOM = """import torch
class TanhFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.tanh() if x.ndim else x.clone()
    @staticmethod
    def backward(ctx, dy):
        return dy / ctx.saved_tensors[0].cosh() ** 2
"""


@pytest.mark.parametrize("module", ["mine.", "mine:", "mine.py:"])
def test_a_custom_function_gets_the_reference_that_has_the_name_of_its_class(module):
    write("mine.py", CUSTOM)
    draft = drafted(f"{module}TanhFunction.apply", "normal(3)", "torch")
    assert "np.tanh" in draft.reference.text and list(draft.failing["values"]) == ["0-d"]


def test_the_written_test_fails_once_an_option_is_ignored():
    scope = drafted("torch.cumsum").loaded()
    scope["test_values"]("dim=0")
    scope["operator"] = lambda x, dim: x.cumsum(-1)
    with pytest.raises(opvet.Mismatch):
        scope["test_values"]("dim=0")


def test_a_fault_found_while_writing_is_kept_as_an_expected_failure():
    write("mine.py", "def square(x): return x * x if x.ndim else x * x.detach()")
    draft = drafted("mine.square", framework="torch")
    assert list(draft.failing["gradient"]) == ["0-d"]
    assert '"0-d": "Gradient of square is wrong' in draft.text()


def test_a_backward_that_is_not_repeatable_is_a_fault_to_keep():
    write(
        "mine.py",
        "import itertools\nCALLS = itertools.count(2)\n"
        "def negative(x):\n"
        "    if x.requires_grad: x.register_hook(lambda gradient: gradient * next(CALLS))\n"
        "    return -x",
    )
    draft = drafted("mine.negative", "normal(3)", "torch")
    assert "plain" in draft.failing["gradient"] and not draft.failing["values"]
    assert draft.loaded()["test_gradient"].pytestmark[0].args[1][0].marks[0].kwargs["strict"]


def test_a_nan_at_one_shape_is_a_fault_and_no_refusal():
    write("mine.py", "def negative(x): return -x if x.numel() < 999 else x * 0 / 0")
    assert list(drafted("mine.negative", "normal(2, 3)", "torch").failing["values"]) == [
        "long rows"
    ]


def test_a_function_that_disagrees_with_its_catalogue_entry_keeps_that_reference(monkeypatch):
    monkeypatch.setattr("torch.tanh", lambda x: x.atan())
    assert "plain" in drafted("torch.tanh").failing["values"]


def test_nothing_is_left_out_of_a_draft_without_a_word():
    write(
        "mine.py",
        "def exp(x, bias=None, base=3):\n"
        "    assert base != 2\n"
        "    if x.requires_grad and not x.ndim: raise KeyError('no scalars')\n"
        "    return base**x",
    )
    text = drafted("mine.exp", "normal(3)", "torch").text()
    assert "# np.exp(x, **options) disagrees: " in text
    assert "does not take these cases: base=2" in text
    assert "No case passes bias: no value that was tried changes the result." in text
    assert "test_gradient leaves out 0-d: 'no scalars'" in text


def test_optional_tensors_are_passed_and_every_output_is_kept():
    draft = drafted("torch.nn.functional.layer_norm")
    assert {"weight", "bias", "weight and bias"} <= {*draft.chosen["values"]}
    assert any(name.startswith("eps=") for name in draft.chosen["values"])
    assert any("reference raises: ValueError" in remark for remark in draft.remarks)
    scope = drafted("torch.topk").loaded()
    scope["test_values"]("plain")
    scope["operator"] = lambda x, k: (x.topk(k).values, x.topk(k).indices.flip(-1))
    with pytest.raises(opvet.Mismatch):
        scope["test_values"]("plain")


MODULES = """import torch
class Norm(torch.nn.Module):
    def __init__(self, size, eps=1e-5):
        super().__init__()
        self.weight, self.eps = torch.nn.Parameter(torch.ones(size)), eps
    def forward(self, x):
        return x * (x.square().mean(-1, keepdim=True) + self.eps).rsqrt() * self.weight
class Unweighted(Norm):
    def forward(self, x):
        return super().forward(x) / self.weight
"""


def test_a_module_is_held_to_the_reference_that_the_user_names():
    write("mine.py", MODULES)
    right = drafted("mine.Norm", framework="torch", against="torch.nn.RMSNorm(7, 1e-5)")
    assert "plain" in right.chosen["gradient"] and not any(right.failing.values())
    assert "plain" in drafted("mine.Unweighted(7)", "", "torch", "mine.Norm").failing["values"]
    with pytest.raises(opvet.UsageError, match="a module for a module"):
        drafted("mine.Norm", framework="torch", against="torch.tanh")


def test_a_kernel_with_no_backward_in_float64_has_its_cases_in_float32():
    write(
        "mine.py",
        "def twice(x):\n"
        "    if x.requires_grad and x.itemsize == 8: raise TypeError('float32 only')\n"
        "    return x * 2",
    )
    draft = drafted("mine.twice", "normal(3, 5)", "torch")
    assert "long rows" in draft.chosen["gradient"] and "float32 only" in draft.remarks[0]


@pytest.mark.slow
def test_a_finding_of_the_sweep_is_listed_by_name_and_hides_no_other():
    write("mine.py", "def negative(x): return (-x).where(x != 0, 1 + 0 * x)")
    said = warm.opvet("new", "mine.negative", "--framework", "torch").stdout
    assert "test_edges lists value-zeros as known" in said
    assert warm.opvet("run", "test_negative.py", "-k", "edges").returncode == 0
    write("mine.py", "def negative(x): return (-x).where(x != 0, 1 + 0 * x) * (x.numel() < 999)")
    assert warm.opvet("run", "test_negative.py", "-k", "edges").returncode == 1


@pytest.mark.slow
def test_an_op_test_has_the_form_that_paddles_guide_asks_for():
    assert "Wrote test_trace_op.py" in warm.opvet("new", "paddle.trace", "--optest").stdout
    text = Path("test_trace_op.py").read_text()
    assert "opvet" not in text and 'self.check_grad(["Input"], "Out", check_pir=True)' in text
    assert "class TestTraceOpAxis1Minus1(TestTraceOp):" in text
    assert warm.opvet("run", "test_trace_op.py").returncode == 0
    Path("test_trace_op.py").write_text(text.replace("np.trace(x, **options)", "np.trace(x)"))
    assert warm.opvet("run", "test_trace_op.py", "-k", "Axis1Minus1").returncode == 1


def test_the_definitions_that_an_op_test_copies_stand_alone():
    from opvet.scaffold.op_test import _definitions

    scope = {"np": np}
    exec("\n".join(_definitions("defs.cosine(x, y)")), scope)
    assert scope["cosine"](np.ones(4), -np.ones(4)) == -1


def test_giving_up_names_the_commonest_error():
    write("mine.py", "def fused(x): raise RuntimeError('there is no GPU')")
    with pytest.raises(opvet.UsageError, match="commonest error was: there is no GPU"):
        drafted("mine.fused", framework="torch")


def test_without_a_reference_the_values_are_skipped_and_never_passed():
    write("mine.py", "def odd(x, k): return (x * k).sin() + x")
    draft = drafted("mine.odd", "normal(3), 2", "torch")
    assert draft.loaded()["test_values"].pytestmark[-1].args == (True,)
    assert "k=3" in draft.chosen["gradient"]


def test_a_crash_on_one_case_leaves_the_others():
    write("mine.py", "import os\ndef negative(x): return -x if x.ndim else os.abort()")
    done = warm.opvet("new", "mine.negative", "--framework", "paddle", "-o", "tests/test_it.py")
    assert "crashes or hangs on these cases: 0-d" in done.stdout
    assert '"high rank"' in Path("tests/test_it.py").read_text()


@pytest.mark.slow
def test_a_crash_in_the_backward_stays_in_sight_in_every_run():
    write(
        "mine.py",
        "import os\n"
        "def negative(x):\n"
        "    if x.requires_grad and not x.ndim: x.register_hook(lambda gradient: os.abort())\n"
        "    return -x",
    )
    said = warm.opvet("new", "mine.negative", "--framework", "torch").stdout
    assert "test_gradient is marked as fatal on 0-d" in said
    assert warm.opvet("run", "test_negative.py", "--json", "r.json").returncode == 0
    known = {it["id"].partition("::")[2] for it in results("r.json") if it["status"] == "known"}
    assert known == {"test_gradient[0-d]", "test_edges"}


@pytest.mark.parametrize(
    ("path", "given", "words"),
    [
        ("trace", "", "with its module"),
        ("mine.py", "", "is a file"),
        ("nowhere.trace", "", "Cannot import nowhere"),
        ("paddle.trce", "", "Did you mean paddle.trace"),
        ("torch.Size", "", "is a class, but not a module"),
        ("torch.tanh(3)", "", "is a function"),
        ("torch.trace", "normal(3)", "expected a matrix"),
        ("torch.trace", "normal(", "--args takes"),
        ("torch.nn.functional.dropout", "", "is random"),
    ],
)
def test_what_cannot_be_tested_is_refused(path, given, words):
    with pytest.raises(opvet.UsageError, match=words):
        drafted(path, given)

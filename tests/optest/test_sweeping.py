"""`opvet run --sweep`."""

import json
from pathlib import Path

import numpy as np
import paddle
import pytest
import warm
from optest.classes import X, assert_raised, forward, gradient, operator, outcome, scale, tanh

from opvet import Inconclusive
from opvet.optest.paddle_env import SWEEP_VARIABLE

TESTS = """
import numpy as np
import paddle
from op_test import OpTest

class TestRight(OpTest):
    api = staticmethod(paddle.tanh)

    def setUp(self):
        self.op_type, self.python_api = "tanh", self.api
        x = np.random.uniform(0.5, 1, (3, 4)).astype("float32")
        self.inputs, self.outputs = {"X": x}, {"Out": np.tanh(x)}

    def test_output(self):
        self.check_output()

    def test_grad(self):
        self.check_grad(["X"], "Out")

class TestLegacyOnly(TestRight):
    api = None

class TestNaive(TestRight):
    api = staticmethod(lambda x: ((2 * x).exp() - 1) / ((2 * x).exp() + 1))
"""


def test_a_class_that_passes_on_its_own_inputs_fails_on_derived_ones(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("test_tanh_op.py").write_text(TESTS)
    assert warm.opvet("run", ".", "--sweep", "--json", "report.json").returncode == 1
    cases = json.loads(Path("report.json").read_text())["cases"]
    failed = {case["id"].partition("::")[2]: case for case in cases if case["status"] != "passed"}
    assert len(cases) == 6 and "TestNaive::test_output" in failed
    assert all(name.startswith("TestNaive") for name in failed)
    message = failed["TestNaive::test_output"]["findings"][0]["message"]
    assert "finding value-large" in message
    replay = warm.opvet("replay", message.split()[-1])
    assert replay.returncode == 1 and "paddle.to_tensor" in replay.stdout


SINGLE = X.astype("float32")
INTEGERS = np.arange(6).reshape(2, 3)


def only_at_the_example(x):
    if not np.array_equal(x.numpy(), SINGLE):
        raise KeyError("no")
    return paddle.tanh(x)


@pytest.mark.parametrize(
    ("check", "case", "words"),
    [
        (forward(), tanh(only_at_the_example, SINGLE), "proves too little"),
        (forward(), scale(paddle.scale, INTEGERS, INTEGERS * 2), "no standard"),
        (forward(), scale(paddle.scale, (SINGLE, [[5, 7]]), SINGLE * 2), "LoD"),
        (
            gradient(user_defined_grads=[np.ones_like(X) / X.size]),
            operator("fake_quantize_dequantize_abs_max", None, {"X": SINGLE}, X),
            "no derivative",
        ),
    ],
)
def test_a_check_that_could_not_be_swept_has_not_passed(check, case, words, monkeypatch):
    assert outcome(check, **case) is None
    monkeypatch.setenv(SWEEP_VARIABLE, "1")
    assert_raised(outcome(check, **case), Inconclusive, words)

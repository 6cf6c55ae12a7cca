"""Plant the same faults under opvet's checks and under each peer's, and count what each catches.

Usage: python benchmarks/audit_peers.py PADDLE/test/legacy_test
This file is also the test file that the audit runs: one test for each checker and operator.
"""

import collections
import importlib.util
import itertools
import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import paddle
import torch

import opvet

FOLDER_VARIABLE = "PADDLE_TESTS"
SMALL, LARGE = (9, 13), (67, 259)
SETTINGS = [("float64", SMALL), ("float32", SMALL), ("float16", SMALL), ("float64", LARGE)]
SETTINGS += [("float32", LARGE)]
# Paddle's name and attributes, the number of inputs, and the operator on either framework.
OPERATORS = {
    "tanh": ({}, 1, lambda lib, x: lib.tanh(x)),
    "sigmoid": ({}, 1, lambda lib, x: lib.nn.functional.sigmoid(x)),
    "gelu": ({}, 1, lambda lib, x: lib.nn.functional.gelu(x)),
    "softmax": ({"axis": -1}, 1, lambda lib, x: lib.nn.functional.softmax(x, -1)),
    "cumsum": ({"axis": 1}, 1, lambda lib, x: lib.cumsum(x, 1)),
    "reduce_mean": ({"dim": [1]}, 1, lambda lib, x: lib.mean(x, 1)),
    "elementwise_sub": ({}, 2, lambda lib, x, y: x - y),
    "elementwise_mul": ({}, 2, lambda lib, x, y: x * y),
    "matmul_v2": ({"trans_y": True}, 2, lambda lib, x, y: x @ y.T),
}


def on_its_framework(formula):
    return lambda *xs: formula(torch if isinstance(xs[0], torch.Tensor) else paddle, *xs)


def tracked(arrays, dtype=None):
    return [torch.tensor(array, dtype=dtype, requires_grad=True) for array in arrays]


def reference(formula, *arrays):
    return formula(torch, *tracked(arrays, torch.float64)).detach().numpy()


def by_opvet(operator, formula, arrays):
    opvet.check_output(operator, *tracked(arrays), ref=partial(reference, formula))
    opvet.check_grad(operator, *tracked(arrays))


def by_gradcheck(operator, formula, arrays, fast_mode):
    assert torch.autograd.gradcheck(operator, tracked(arrays), fast_mode=fast_mode)


def by_comparison(operator, formula, arrays, **tolerances):
    """Values, and gradients for a random cotangent, against those in float64."""
    ours, wide = tracked(arrays), tracked(arrays, torch.float64)
    got, wanted = operator(*ours), formula(torch, *wide)
    cotangent = torch.randn(got.shape, generator=torch.manual_seed(0)).to(got.dtype)
    actual = [got, *torch.autograd.grad(got, ours, cotangent)]
    expected = [wanted, *torch.autograd.grad(wanted, wide, cotangent.double())]
    torch.testing.assert_close(actual, [each.to(got.dtype) for each in expected], **tolerances)


def by_op_test(base, op_type, operator, formula, arrays):
    """The fault is in eager mode, which both base classes run by default."""
    slots = "XY"[: len(arrays)]

    class Test(base):
        def runTest(self):
            self.op_type, self.attrs = op_type, OPERATORS[op_type][0]
            self.python_api = [lambda x: operator(x), lambda x, y: operator(x, y)][len(arrays) - 1]
            self.inputs = dict(zip(slots, arrays, strict=True))
            self.outputs = {"Out": reference(formula, *arrays).astype(arrays[0].dtype)}
            self.check_output()
            self.check_grad(list(slots), "Out")

    Test.setUpClass()
    Test().runTest()


def paddles_own_op_test():
    folder = Path(os.environ[FOLDER_VARIABLE])
    sys.path += [str(folder), str(folder.parent)]
    spec = importlib.util.spec_from_file_location("paddles_op_test", folder / "op_test.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.OpTest


def name_of(op_type, dtype, shape):
    return f"{op_type}_{dtype}_{'small' if shape == SMALL else 'large'}"


def checkers(op_type, dtype, shape, upstream):
    """Whole Jacobians are too slow for large inputs, and Paddle has no float16 on a CPU."""
    yield "opvet", by_opvet
    if shape == SMALL and dtype != "float16":
        yield "opvet_OpTest", partial(by_op_test, opvet.OpTest, op_type)
        yield "Paddle_OpTest", partial(by_op_test, upstream, op_type)
    if shape == SMALL:
        yield "gradcheck", partial(by_gradcheck, fast_mode=False)
    yield "gradcheck_fast", partial(by_gradcheck, fast_mode=True)
    yield "assert_close", by_comparison
    yield "flat", partial(by_comparison, atol=1e-2, rtol=1e-2)


def as_test(checker, name, formula, arrays):
    return lambda: checker(globals()[name], formula, arrays)


def define_tests():
    upstream = paddles_own_op_test()
    # To word a failure, the fast mode would build the whole Jacobian.
    sys.modules["torch.autograd.gradcheck"]._run_slow_mode_and_get_error = lambda *_: ""
    for op_type, (dtype, shape) in itertools.product(OPERATORS, SETTINGS):
        _, count, formula = OPERATORS[op_type]
        name = name_of(op_type, dtype, shape)
        globals()[name] = on_its_framework(formula)
        arrays = list(np.random.default_rng(0).normal(size=(count, *shape)).astype(dtype))
        for label, checker in checkers(op_type, dtype, shape, upstream):
            globals()[f"test_{label}__{name}"] = as_test(checker, name, formula, arrays)


def main(folder):
    names = [name_of(op_type, *setting) for op_type in OPERATORS for setting in SETTINGS]
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.json")
        command = [sys.executable, "-m", "opvet", "audit", __file__, "--each", "--json", report]
        environment = os.environ | {FOLDER_VARIABLE: str(folder), "OMP_NUM_THREADS": "1"}
        subprocess.run(
            [*command, *(f"--op={name}" for name in names)],
            env=environment,
            stdout=subprocess.DEVNULL,
        )
        cases = json.loads(report.read_text())["cases"]
    counts, alarms = collections.defaultdict(list), collections.defaultdict(list)
    for case in cases:
        if not case["details"]:
            checker, _, name = case["id"].rpartition("::test_")[2].partition("__")
            alarms[checker].append(name)
        for test, caught in case["details"].get("tests", {}).items():
            checker, _, name = test.removeprefix("test_").partition("__")
            fault = case["details"]["fault"]
            part = "gradients" if fault.startswith(("gradient", "cotangent")) else "values"
            counts[checker, part, " ".join(name.split("_")[-2:])].append(caught)
            counts[checker, part, "all"].append(caught)
            if checker.startswith("opvet") and not caught:
                print(f"Missed by {checker}: {fault} in {name}")
    for checker, part, setting in sorted(counts):
        results = counts[checker, part, setting]
        print(f"{checker}, {part}, {setting}: {sum(results)} of {len(results)}")
    for checker, failed in alarms.items():
        print(f"False alarms of {checker}: {len(failed)} ({', '.join(failed)})")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
else:
    define_tests()

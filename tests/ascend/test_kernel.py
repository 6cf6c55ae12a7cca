"""`opvet.ascend.Kernel`, as a user calls it."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

import opvet
from opvet.ascend import In, InOut, Kernel, Out, with_backward

EXAMPLE = Path(__file__).parents[2] / "examples/ascend"
ADD = Kernel(EXAMPLE / "add.cpp", "add")
TRIPLE = Kernel(
    Path(__file__).with_name("repository") / "math/triple/op_kernel/triple.cpp",
    "triple",
    defines={"DTYPE_X": "bfloat16_t"},
)
X = np.random.default_rng(0).normal(size=(8, 64)).astype(np.float32)


def add(x, y, length=None, out=None):
    tiling = {"totalLength": length or x.size, "tileNum": 2}
    return ADD(In(x), In(y), out or Out(x.shape, x.dtype), blocks=2, tiling=tiling)


def test_the_example_passes():
    runpy.run_path(str(EXAMPLE / "test_add.py"))["test_add"]()


def test_the_manuals_example_passes(monkeypatch):
    monkeypatch.chdir(EXAMPLE.parents[1])
    exec(Path("docs/reference/ascend.md").read_text().split("```python\n")[1].split("```")[0], {})


def test_tiling_may_be_passed_by_value_to_a_kernel_in_any_folder(tmp_path):
    source = (
        "struct Plan { int n; };\n__global__ void fill(GM_ADDR z, const Plan plan) { *z = plan.n; }"
    )
    (path := tmp_path / 'a "b" \\ $c #1:2' / "fill.cpp").parent.mkdir()
    path.write_text(f'auto before = R"("/*)";\n{source}\n/* after */')
    assert Kernel(path, "fill")(Out(1, np.uint8), tiling={"n": 7}) == [7]


def test_a_kernel_plugs_into_the_checks(fails):
    opvet.check_output(add, X, X.T.copy().T, ref=np.add)
    fails(opvet.check_output, add, X, X, ref=np.subtract, kind="value")
    opvet.check_grad(with_backward(add, lambda x, y, dz: (dz, dz)), X, X)
    fails(
        opvet.check_grad, with_backward(add, lambda x, y, dz: (dz, 2 * dz)), X, X, kind="gradient"
    )


def test_tiling_from_the_hosts_header_and_the_key_reach_the_kernel():
    x = X[0, :37].astype(bfloat16)
    tiling = {"length": x.size, "factors": [0, 3]}
    y = TRIPLE(In(x), Out(x.shape, x.dtype), tiling=tiling, tiling_key=1)
    opvet.assert_close(y, (x.astype(np.float32) * 3).astype(bfloat16), atol=0)


def test_faults_name_the_argument_and_the_element(fails):
    assert "z[4, 0], z[4, 1]" in fails(add, X, X, 256, kind="unwritten")
    assert "past the end of z" in fails(add, X, X, None, Out(504, np.float32), kind="out-of-bounds")
    said = fails(add, X, X, None, In(X), kind="input-modified")
    assert "element 0 of z" in said
    assert "add.cpp:" in said


def test_an_inout_keeps_what_the_kernel_leaves():
    np.testing.assert_array_equal(add(X, X, 256, InOut(X)), [*2 * X[:4], *X[4:]])


def test_a_crash_is_survived(fails):
    said = fails(lambda: ADD(In(X), In(X), Out(1, "f4"), tiling={"totalLength": 8, "tileNum": 0}))
    assert "SIGFPE" in said or "InitBuffer" in said  # Arm divides by zero without a trap.


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: Kernel(EXAMPLE / "add.cpp", "sub"), "It has: add"),
        (lambda: Kernel(EXAMPLE / "gone.cpp", "add"), "not a file"),
        (lambda: ADD(In(X)), "was given 1 arguments"),
        (lambda: ADD(X, X, X), "Wrap arrays"),
        (lambda: ADD(In(X), In(X), In(X), blocks=0), "blocks cannot be 0"),
        (lambda: ADD(In(X), In(X), In(X), tiling={"tiles": 1}), "no field 'tiles'"),
        (lambda: ADD(In(X), In(X), In(X), tiling={"a)": 1}), "no name"),
        (lambda: add(X, X, -1), "totalLength cannot hold"),
        (lambda: add(X, X, [1, 2]), "more values"),
        (lambda: add(X, X, "many"), "takes a number"),
    ],
)
def test_misuse_is_explained(call, words):
    with pytest.raises(opvet.UsageError, match=words):
        call()

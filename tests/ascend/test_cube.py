"""The matrix tiling on the host, with the kernels that it serves. `cube.cpp` has the rules."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opvet.ascend import Operator, Out
from opvet.ascend.running import KernelOptions
from opvet.ascend.suite import KernelTests
from opvet.findings import Inconclusive, Verdict
from opvet.suite import Notes

PROJECT = Path(__file__).with_name("repository") / "math/project"
BY_THE_PREPROCESSOR = """
#include <gtest/gtest.h>
#include "tikicpulib.h"
enum class CubeFormat {};  // Without Matmul's header, its names are free.
__global__ __aicore__ void matmul(int* y) {
#ifdef __DAV_C220_CUBE__
  *y = 1;
#endif
}
TEST(Mark, IsSet) {
  int* y = (int*)AscendC::GmAlloc(4);
  ICPU_RUN_KF([=](int* y) { KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIC_ONLY); matmul(y); }, 1, y);
  EXPECT_EQ(*y, 1);
}
"""


def verdicts(path):
    found = {}
    with closing(KernelTests(KernelOptions([str(path)]))) as suite:
        suite.prepare()
        for task in suite.tasks():
            try:
                found[task.id.rpartition(".")[2]] = task.run(Notes())
            except Verdict as verdict:
                found[task.id.rpartition(".")[2]] = verdict
    return found


def test_a_failure_under_a_tiling_that_opvet_chose_is_not_blamed_on_the_kernel():
    found = verdicts(PROJECT)
    assert {name: verdict and verdict.findings[0].kind for name, verdict in found.items()} == {
        "IsRightWithAnyShapeAndRoom": None,
        "HasNoTilingForABaseThatCannotBe": None,
        "CountsOnASplitOfRows": "unsupported",
        "IsWrongForTheSplitThatItAskedFor": "capacity",
    }


def test_a_kernel_whose_cube_code_is_compiled_out_is_unsupported(tmp_path):
    (tmp_path / "test_mark.cpp").write_text(BY_THE_PREPROCESSOR)
    verdict = verdicts(tmp_path)["IsSet"]
    assert isinstance(verdict, Inconclusive)
    assert "tells its cores apart by #if" in str(verdict)


@pytest.fixture(scope="module")
def project():
    with closing(Operator(PROJECT)) as operator:
        yield operator


@settings(max_examples=15, derandomize=True, deadline=None)
@given(*3 * [st.integers(1, 100)])
def test_an_operator_with_a_matrix_tiling_gives_the_rounded_product(project, m, n, k):
    random = np.random.default_rng(0)
    x, weight = (random.normal(size=shape).astype(np.float32) for shape in ((m, k), (k, n)))
    y = project(x, weight, y=Out((m, n), np.float32))
    np.testing.assert_allclose(y, x.astype(float) @ weight, rtol=1e-7)


def test_an_operator_is_not_run_on_a_split_that_opvet_chose(project):
    x = np.ones((64, 64), np.float32)
    with pytest.raises(Inconclusive, match="SetSingleShape can fix"):
        project(x, x, y=Out(x.shape, x.dtype), side=-1)

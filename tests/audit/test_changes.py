"""Python and C++ make the same mutants of the one table."""

import ctypes

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opvet.audit.changes import IN_VALUES
from opvet.toolchain.build import build_one
from opvet.toolchain.cache import store
from opvet.toolchain.compiler import find_compiler
from opvet.toolchain.steps import compile_source, link

# In the order of `Change::Number`.
DTYPES = [np.float64, np.float32, np.float16, ml_dtypes.bfloat16, np.int32]
SOURCE = b"""#include "opvet/change.h"
extern "C" void apply(const char* row, int number, double* data, int size) {
  const auto set = [&](int64_t at, double value) { data[at] = value; };
  opvet::Change(row).Apply({data, data + size}, opvet::Change::Number(number), set);
}"""


@pytest.fixture(scope="module")
def in_cpp():
    compiler = find_compiler()
    compiled = compile_source(compiler, store("apply.cpp", SOURCE), ["-std=c++17"])
    return ctypes.CDLL(str(build_one(link(compiler, "apply", [compiled], shared=True)))).apply


@given(st.sampled_from(list(IN_VALUES)), st.integers(0, 4), st.integers(1, 70), st.integers(0, 9))
def test_a_row_changes_an_array_alike_in_both_languages(in_cpp, kind, number, size, seed):
    right = (np.random.default_rng(seed).normal(size=size) * 9).astype(DTYPES[number])
    data, change = right.astype(float), IN_VALUES[kind]
    in_cpp(change.setting.encode(), number, ctypes.c_void_p(data.ctypes.data), size)
    wrong = change.applied(right)
    np.testing.assert_array_equal(data.astype(right.dtype).astype(float), wrong.astype(float))


def test_one_element_is_off_by_a_quarter():
    wrong = IN_VALUES["one-element"].applied(np.full(10, 8.0))
    assert wrong.tolist() == [8] * 6 + [10] + [8] * 3

"""Faults keep an array's shape and dtype, and count only where they can change something."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opvet.audit.mutants import Mutant, value_faults, wrong_values
from opvet.audit.python.invocation import Invocation
from opvet.audit.python.stage import Sample, Sight, differs
from opvet.audit.python.study import Student

DTYPES = ["?", "u1", "i8", "f2", "f4", "f8", "c8", ml_dtypes.bfloat16]
X = np.random.default_rng(0).normal(size=(5, 7))


def scene_of(function, *args):
    return Invocation(function, args, {}, set()).scene()


def study_of(function, *args):
    return Student().study(Sight([Sample(scene_of(function, *args))]))


@given(st.sampled_from(DTYPES), st.lists(st.integers(0, 5), max_size=3))
def test_a_fault_keeps_shape_and_dtype_and_spares_the_right_result(dtype, shape):
    x = np.asarray(np.random.default_rng(0).uniform(0, 9, shape)).astype(dtype).T
    scene, right = scene_of(np.copy, x), x.copy()
    for fault in value_faults(scene, {"out": x}):
        for wrong in wrong_values(fault, scene, {"out": x}).values():
            assert (wrong.shape, wrong.dtype) == (x.shape, x.dtype)
            if fault.kind.endswith("-element") and x.size > 1:
                assert np.count_nonzero(wrong != x) == 1 and differs(fault, x, wrong)
    assert np.array_equal(x, right)


@pytest.mark.parametrize(
    ("function", "count", "fault"),
    [
        (np.hypot, 2, Mutant("swapped-operands")),
        (lambda x, y: (x + 0.1 + y) * 0.3, 2, Mutant("swapped-operands")),
        (lambda x: x + 0, 1, Mutant("copied-input", "x")),
        (lambda x: np.sign(x), 1, Mutant("lower-precision")),
        (lambda x: x.sum(), 1, Mutant("last-element")),
        (lambda x: x @ x.T, 1, Mutant("transposed")),
        (lambda x, y: x * 2, 2, Mutant("ignored-input", "y")),
        (lambda x, block=64: x * 2, 1, Mutant("ignored-attribute", "block")),
        (lambda x: np.zeros_like(x), 1, Mutant("zeros")),
    ],
)
def test_a_fault_that_changes_nothing_for_any_input_is_not_counted(function, count, fault):
    study = study_of(function, *[X, X[::-1]][:count])
    assert study.shown and fault not in [*study.shown, *study.hidden]


@pytest.mark.parametrize(
    ("function", "arrays", "fault", "words"),
    [
        (lambda x: x.clip(0), [abs(X)], Mutant("copied-input", "x"), "x is never negative"),
        (lambda x, y: y - x, [X, 2 * X], Mutant("copied-input", "x"), "y = 2 * x"),
        (lambda x, y: x + y, [X, 0 * X], Mutant("ignored-input", "y"), "y is all zeros"),
        (lambda x, top=6: x.clip(max=top), [X, 7], Mutant("ignored-attribute", "top"), "top makes"),
        (lambda x: x * 3, [np.arange(9.0)], Mutant("lower-precision"), "whole numbers"),
        (lambda x, y: x - y, [np.ones(9, int)] * 2, Mutant("swapped-operands"), "all ones"),
    ],
)
def test_a_fault_that_only_the_data_hides_is_counted_and_says_so(function, arrays, fault, words):
    assert words in study_of(function, *arrays).hidden[fault]

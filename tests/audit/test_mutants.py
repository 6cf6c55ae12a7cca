"""Mutants keep an array's shape and dtype, and count only where they can change something."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opvet.audit.mutants import Mutant, value_mutants, wrong_values
from opvet.audit.python.applicable import MutantFinder
from opvet.audit.python.injector import CallLog, differs
from opvet.audit.python.recording import record
from opvet.call.arguments import Arguments

DTYPES = ["?", "u1", "i8", "f2", "f4", "f8", "c8", ml_dtypes.bfloat16]
X = np.random.default_rng(0).normal(size=(5, 7))


def call_of(function, *args):
    return record(Arguments(function, args), set())


def use_of(function, *args):
    return MutantFinder().applicable(CallLog([call_of(function, *args)]))


@given(st.sampled_from(DTYPES), st.lists(st.integers(0, 5), max_size=3))
def test_a_mutant_keeps_shape_and_dtype_and_spares_the_right_result(dtype, shape):
    x = np.asarray(np.random.default_rng(0).uniform(0, 9, shape)).astype(dtype).T
    recorded, right = call_of(np.copy, x), x.copy()
    for mutant in value_mutants(recorded, {"out": x}):
        for wrong in wrong_values(mutant, recorded, {"out": x}).values():
            assert (wrong.shape, wrong.dtype) == (x.shape, x.dtype)
            if mutant.kind.endswith("-element") and x.size > 1:
                assert np.count_nonzero(wrong != x) == 1 and differs(mutant, x, wrong)
    assert np.array_equal(x, right)


@pytest.mark.parametrize(
    ("function", "count", "mutant"),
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
def test_a_mutant_that_changes_nothing_for_any_input_is_not_counted(function, count, mutant):
    use = use_of(function, *[X, X[::-1]][:count])
    assert use.shown and mutant not in [*use.shown, *use.hidden]


@pytest.mark.parametrize(
    ("function", "arrays", "mutant", "words"),
    [
        (lambda x: x.clip(0), [abs(X)], Mutant("copied-input", "x"), "x is never negative"),
        (lambda x, y: y - x, [X, 2 * X], Mutant("copied-input", "x"), "y = 2 * x"),
        (lambda x, y: x + y, [X, 0 * X], Mutant("ignored-input", "y"), "y is all zeros"),
        (lambda x, top=6: x.clip(max=top), [X, 7], Mutant("ignored-attribute", "top"), "top makes"),
        (lambda x: x * 3, [np.arange(9.0)], Mutant("lower-precision"), "whole numbers"),
        (lambda x, y: x - y, [np.ones(9, int)] * 2, Mutant("swapped-operands"), "all ones"),
    ],
)
def test_a_mutant_that_only_the_data_hides_is_counted_and_says_so(function, arrays, mutant, words):
    assert words in use_of(function, *arrays).hidden[mutant]


def test_one_element_makes_no_mutant_equivalent():
    use = use_of(lambda x: x * 3, np.array([0.3]))
    assert "only one element" in use.hidden[Mutant("shifted")]
    assert Mutant("shifted") not in use_of(np.sum, np.array([0.3])).hidden


def test_every_input_and_output_has_mutants():
    use = use_of(lambda *xs: [-x for x in xs], *(X + shift for shift in range(6)))
    assert {Mutant("ignored-input", "arg5"), Mutant("zeros", "out[5]")} <= {*use.shown}


def test_a_random_operator_may_ignore_its_input_too():
    noise = np.random.default_rng(0)
    assert Mutant("ignored-input", "x") in use_of(lambda x: x + noise.random(), X).shown


def test_a_late_or_large_call_still_brings_its_mutants():
    log = CallLog()
    for x in [*[X[0]] * 9, np.ones(2**20 + 16, np.float32)]:
        log.add(partial(call_of, np.negative, x))
    assert "divides evenly" in MutantFinder().applicable(log).hidden[Mutant("dropped-tail")]


@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_gradient_mutants_count_where_only_the_test_can_run_the_backward():
    torch = pytest.importorskip("torch")
    from torch.utils.checkpoint import checkpoint

    call = call_of(lambda x: checkpoint(torch.sin, x, use_reentrant=True), torch.tensor(X))
    use = MutantFinder().applicable(CallLog([call], backward=True))
    assert Mutant("gradient-zero", "x") in use.shown

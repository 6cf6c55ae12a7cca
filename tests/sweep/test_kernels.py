"""Sweeps of kernels that take NumPy arrays and run under guard."""

from pathlib import Path

import numpy as np
import pytest

import opvet
from opvet import ascend
from opvet.native import In, Kernel, Out, with_backward

SOURCE = Path(__file__).with_name("kernels.c")
X, Y = np.random.default_rng(0).normal(size=(2, 2, 8)).astype(np.float32)


def binary(name):
    kernel = Kernel(SOURCE, name)
    return lambda x, y: kernel(In(x), In(y), Out(x.shape, x.dtype), x.size)


def assert_lacks_only_a_reference(fn, *example):
    with pytest.raises(opvet.Inconclusive, match="no standard") as caught:
        opvet.check(fn, *example)
    assert len(caught.value.findings) == 1


def test_a_right_kernel_passes_with_a_reference_and_is_inconclusive_without():
    assert_lacks_only_a_reference(binary("add"), X, Y)
    summary = opvet.check(binary("add"), X, Y, ref=np.add)
    assert summary.complete and summary.tried > 80 and not summary.refused


@pytest.mark.parametrize("ref", [np.add, None])
def test_a_vector_loop_without_a_tail_is_a_finding_and_no_refusal(ref):
    with pytest.raises(opvet.Mismatch, match=r"least input: x = .* float32 \(1, 9\)") as caught:
        opvet.check(binary("add_by_eights"), X, Y, ref=ref)
    assert [finding.kind for finding in caught.value.findings] == ["out-of-bounds"]


def test_a_kernel_that_trusts_its_lengths_is_given_none_that_disagree():
    kernel = Kernel(SOURCE, "matvec")

    def matvec(a, v):
        return kernel(In(a), In(v), Out(a.shape[:1], a.dtype), a.shape[0], a.shape[1])

    assert_lacks_only_a_reference(matvec, X, Y[0])


def test_indices_stay_inside_their_table():
    kernel = Kernel(SOURCE, "gather")

    def gather(table, index):
        return kernel(In(table), In(index), Out(index.shape, table.dtype), index.size)

    assert_lacks_only_a_reference(gather, X[0], np.array([7, 0, 3]))


def test_a_kernels_own_backward_is_swept(found):
    norm = with_backward(
        lambda x: np.sqrt((x * x).sum()), lambda x, g: g * x / np.sqrt((x * x).sum())
    )
    assert list(found(norm, X[0])) == ["gradient-zeros"]


def test_an_ascend_kernel_that_needs_whole_tiles_is_found_out_and_passes_once_it_says_so():
    kernel = ascend.Kernel(Path(__file__).parents[2] / "examples" / "ascend" / "add.cpp", "add")

    def add(x, y):
        tiling = {"totalLength": x.size, "tileNum": 1}
        return kernel(In(x), In(y), Out(x.shape, x.dtype), blocks=1, tiling=tiling)

    def add_whole_tiles(x, y):
        if x.size % 8 or not 0 < x.size <= 4096:
            raise ValueError("whole tiles only")
        return add(x, y)

    with pytest.raises(opvet.Mismatch, match="finding value-length"):
        opvet.check(add, X[0], Y[0], ref=np.add)
    summary = opvet.check(add_whole_tiles, X[0], Y[0], ref=np.add)
    assert summary.tried - summary.refused.total() > 80

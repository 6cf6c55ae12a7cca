"""`check_output` allows for rounded positions and near ties, and for nothing beside them."""

import numpy as np
import pytest
import scipy.special
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import opvet

X = np.random.default_rng(0).normal(size=(2048, 16)).astype(np.float32)


def rotated(x, positions, dtype):
    frequencies = (1e4 ** (-np.arange(x.shape[1]) / x.shape[1])).astype(dtype)
    return (x * np.cos(positions.astype(dtype)[:, None] * frequencies)).astype(x.dtype)


def by_place(dtype, first=0):
    return lambda x: rotated(x, np.arange(len(x)) + first, dtype)


def resized(dtype, shift=0):
    def resize(x):
        at = (np.arange(301, dtype=dtype) + dtype(0.5)) * dtype(len(x) / 301) + dtype(shift)
        return np.interp(at, np.arange(len(x)), x).astype(x.dtype)

    return resize


def test_positions_may_be_rounded_to_float32():
    opvet.check_output(by_place(np.float32), X, ref=by_place(np.float64))
    opvet.check_output(resized(np.float32), X[:, 0].copy(), ref=resized(np.float64))
    opvet.check_output(
        lambda x, at: rotated(x, at, np.float32),
        *(X[:4], np.array([5000, 70, 4095, 9001])),
        ref=lambda x, at: rotated(x, at, np.float64),
    )


@pytest.mark.parametrize(
    ("fn", "x", "ref"),
    [
        (by_place(np.float16), X, by_place(np.float64)),
        (by_place(np.float32, first=1), X, by_place(np.float64)),
        (resized(np.float32, shift=0.02), X[:, 0].copy(), resized(np.float64)),
        (lambda x: np.tanh(x) * np.float32(1.0001), X, np.tanh),
        (lambda x: (x[1:] + x[:-1]) * np.float32(1.0001), X, lambda x: x[1:] + x[:-1]),
    ],
)
def test_a_long_axis_excuses_nothing_else(fn, x, ref):
    with pytest.raises(opvet.Mismatch):
        opvet.check_output(fn, x, ref=ref)


def test_a_row_that_is_all_masked_loosens_no_other():
    def softmax(scores, mask, factor=1):
        shifted = scores * np.float32(factor) + mask
        e = np.exp(shifted - shifted.max(-1, keepdims=True))
        return e / e.sum(-1, keepdims=True)

    mask = np.zeros((4, 16), np.float32)
    mask[:, 8:] = mask[0] = -1e9
    opvet.check_output(softmax, X[:4], mask, ref=softmax)
    with pytest.raises(opvet.Mismatch):
        opvet.check_output(lambda *args: softmax(*args, 1.01), X[:4], mask, ref=softmax)


def test_a_large_label_is_no_position():
    def picked(x, labels):
        return (x[:, 0] * (np.arange(len(x)) == labels[:, None])).sum(-1)

    with pytest.raises(opvet.Mismatch):
        opvet.check_output(
            lambda *args: picked(*args) * np.float32(1.01), X, np.array([2000, 1500]), ref=picked
        )


@settings(max_examples=10)
@given(places=st.permutations(range(6)))
def test_a_near_tie_lets_either_index_pass_and_no_other(places):
    best, second, other = places[:3]
    x = np.zeros(6, np.float32)
    x[best], x[second] = np.nextafter(np.float32(1), np.float32(2)), 1
    opvet.check_output(lambda x: np.int64(second), x, ref=np.argmax)
    with pytest.raises(opvet.Mismatch):
        opvet.check_output(lambda x: np.int64(other), x, ref=np.argmax)


def test_a_reference_excuses_its_own_roundings_but_no_gross_fault():
    def cancelling(x, offset):
        return (x + offset) - offset

    x = torch.tensor(X[:8])
    opvet.check_output(cancelling, x, 1e3, against=lambda x, offset: (offset + x) - offset)
    for offset, against in ((1e3, cancelling), (1e7, lambda x, offset: (offset + x) - offset)):
        with pytest.raises(opvet.Mismatch):
            opvet.check_output(cancelling, x, offset, against=against)


def exact_gelu(x):
    return x * scipy.special.ndtr(x)


@pytest.mark.parametrize("x", [torch.tensor(X[:64]) - 4, -torch.tensor(X[:64]).abs() - 3])
def test_a_gate_may_cancel_in_its_tail_but_not_be_cut_off_or_approximated(x):
    for right in (F.gelu, lambda x: x / 2 * (1 + torch.erf(x / 2**0.5))):
        opvet.check_output(right, x, ref=exact_gelu)
    for wrong in (lambda x: F.gelu(x) * (x > -4), lambda x: F.gelu(x, approximate="tanh")):
        with pytest.raises(opvet.Mismatch):
            opvet.check_output(wrong, x, ref=exact_gelu)


def test_a_tail_that_is_no_gate_must_keep_its_digits():
    with pytest.raises(opvet.Mismatch):
        opvet.check_output(lambda x: 1 - x.erf(), torch.tensor(abs(X) + 3), ref=scipy.special.erfc)

"""The model computes what the API documents, bit for bit."""

import math
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ml_dtypes import bfloat16, finfo

from opvet.ascend import In, InOut, Kernel

KERNEL = Kernel(Path(__file__).with_name("instructions.cpp"), "compute")
TYPES = [np.float32, np.float16, bfloat16, np.int32, np.int8, np.int64]
MODES = {"rint": 1, "floor": 2, "ceil": 3, "round": 4, "trunc": 5, "odd": 6}
X, Y = np.random.default_rng(0).integers(-50, 50, (2, 1024)).astype(np.float32)
SEEDS = st.integers(0, 2**32 - 1)


def compute(op, x, y=(), n=0, m=0, old=(), into=None):
    padded = [np.zeros(4096, np.uint8) for _ in range(3)]
    for room, values in zip(padded, (x, y, old), strict=True):
        raw = np.asarray(values).view(np.uint8)
        room[: raw.size] = raw
    buffers = In(padded[0]), In(padded[1]), InOut(padded[2])
    return KERNEL(*buffers, TYPES.index(x.dtype.type), op, n, m).view(into or x.dtype)


def any_bits(seed, dtype, count=500):
    """Every exponent, and so subnormals, infinities and NaN too."""
    return np.frombuffer(np.random.default_rng(seed).bytes(count * np.dtype(dtype).itemsize), dtype)


def cast(values, dtype, mode):
    n = TYPES.index(dtype) * 1024 + values.size
    return compute(40, values, n=n, m=mode, into=dtype)[: values.size]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@settings(max_examples=3)
@given(seed=SEEDS)
def test_arithmetic_is_correctly_rounded(dtype, seed):
    x, y = any_bits(seed, dtype), any_bits(seed + 1, dtype)
    exact = [x + y, x - y, x * y, x / y, np.maximum(x, y), np.minimum(x, y), np.sqrt(x), abs(x)]
    exact += [function(x.astype(np.float64)).astype(dtype) for function in (np.exp, np.tanh)]
    for op, expected in enumerate(exact):
        np.testing.assert_array_equal(compute(op, x, y, x.size)[: x.size], expected)


def boundary_values(dtype, operands=1):
    """Every combination of the values that the vendor's boundary tables go through."""
    most = finfo(dtype).max
    values = np.array([-most, most, 0.0, -0.0, np.nan, np.inf, -np.inf, 1], dtype)
    return [each.ravel() for each in np.meshgrid(*[values] * operands)]


def assert_same_with_signs(found, expected):
    np.testing.assert_array_equal(found[: expected.size], expected)
    zeros = np.flatnonzero(expected == 0)
    np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(expected[zeros]))


def larger(x, y):
    return np.where((x == y) & np.signbit(x), y, np.where(x == y, x, np.maximum(x, y)))


FLOATS = pytest.mark.parametrize("dtype", [np.float32, np.float16])
QUIET = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@QUIET
@FLOATS
def test_arithmetic_at_boundary_values_follows_ieee_754(dtype):
    x, y = boundary_values(dtype, 2)
    wide = x.astype(np.float64)
    table = {0: x + y, 1: x - y, 2: x * y, 3: x / y, 4: larger(x, y), 5: -larger(-x, -y)}
    table |= {6: np.sqrt(x), 7: abs(x), 8: np.exp(wide), 12: np.log(wide), 13: 1 / wide}
    table |= {14: 1 / np.sqrt(wide), 15: larger(x, np.zeros_like(x))}
    for op, expected in table.items():
        assert_same_with_signs(compute(op, x, y, x.size), expected.astype(dtype))


@QUIET
@FLOATS
def test_leaky_relu_scales_whatever_has_a_sign_bit(dtype):
    (x,) = boundary_values(dtype)
    for slope in x:
        expected = np.where(np.signbit(x), x * slope, x)
        assert_same_with_signs(compute(16, x, slope[None], x.size), expected)


@QUIET
@FLOATS
def test_a_product_is_rounded_before_it_is_added(dtype):
    ordinary = np.random.default_rng(0).normal(size=(3, 400)).astype(dtype)
    x, y, old = np.concatenate([ordinary, boundary_values(dtype, 3)], axis=1)
    assert_same_with_signs(compute(17, x, y, x.size, old=old), x * y + old)
    assert_same_with_signs(compute(18, x, y, x.size, old=old), x * old + y)
    assert_same_with_signs(compute(19, x, y, x.size, old=old), x * y[0] + old)


@FLOATS
def test_every_comparison_with_nan_is_false(dtype):
    x, y = (np.tile(each, 2) for each in boundary_values(dtype, 2))
    for mode, holds in enumerate([x < y, x > y, x == y, x <= y, x >= y, (x < y) | (x > y)]):
        found = compute(27, x, y, x.size, mode, into=np.uint8)
        np.testing.assert_array_equal(found[: x.size // 8], bits_of(holds))


@QUIET
def test_a_cast_of_boundary_values_overflows_floats_and_saturates_integers():
    (x,) = boundary_values(np.float32)
    for dtype in (np.float16, bfloat16):
        expected = x.astype(dtype).astype(np.float32)
        assert_same_with_signs(cast(x, dtype, MODES["rint"]).astype(np.float32), expected)
    assert_same_with_signs(cast(x, np.float32, MODES["rint"]), x + 0)
    expected = np.nan_to_num(x.astype(np.float64)).clip(-(2**31), 2**31 - 1)
    np.testing.assert_array_equal(cast(x, np.int32, MODES["rint"]), expected)


@QUIET
@FLOATS
def test_reductions_pass_nan_and_infinity_on(dtype):
    rows = np.zeros((64, 32 // np.dtype(dtype).itemsize), dtype)
    rows[:, 2], rows[:, 5] = boundary_values(dtype, 2)
    np.testing.assert_array_equal(
        compute(26, rows.ravel(), n=8 * rows.shape[1], m=8)[:64], rows.max(1)
    )
    for row in rows[::5]:
        np.testing.assert_array_equal(compute(23, row, n=row.size)[0], row[2] + row[5])


def test_integers_wrap():
    x, y = any_bits(0, np.int32), any_bits(1, np.int32)
    for op, expected in enumerate([x + y, x - y, x * y]):
        np.testing.assert_array_equal(compute(op, x, y, x.size)[: x.size], expected)


def rounded(value, unit, mode):
    """A multiple of `unit`, in exact arithmetic."""
    steps = Fraction(value) / unit
    away = math.floor(abs(steps) + Fraction(1, 2)) * (1 if steps > 0 else -1)
    odd = math.floor(steps) if math.floor(steps) % 2 else math.ceil(steps)
    rules = {"rint": round(steps), "floor": math.floor(steps), "ceil": math.ceil(steps)}
    return unit * {**rules, "round": away, "trunc": math.trunc(steps), "odd": odd}[mode]


@pytest.mark.parametrize(
    ("source", "dtype", "mode"),
    [
        (source, dtype, mode)
        for source, dtype in [
            (np.float32, np.float16),
            (np.float32, bfloat16),
            (np.int64, np.float32),
        ]
        for mode in MODES
        if mode != "odd" or dtype == np.float16
    ],
)
@settings(max_examples=2)
@given(seed=SEEDS)
def test_a_cast_rounds_in_its_mode(source, dtype, mode, seed):
    values, limits = any_bits(seed, source, 200), finfo(dtype)
    if source == np.float32:
        near = any_bits(seed, dtype, 200).astype(source)
        ties = (near.view(np.uint32) | 1 << 22 - limits.nmant).view(source)
        values = np.concatenate([values, near, ties])
        values = values[np.isfinite(values)]
    expected = []
    for value in values.tolist():
        exponent = math.frexp(value)[1] if source == np.float32 else abs(value).bit_length()
        unit = Fraction(2) ** (max(exponent - 1, limits.minexp) - limits.nmant)
        nearest = rounded(value, unit, mode)
        inward = mode in ("trunc", "odd", "floor" if value > 0 else "ceil")
        overflow = math.copysign(float(limits.max) if inward else math.inf, value)
        expected.append(nearest if abs(nearest) <= float(limits.max) else overflow)
    assert cast(values, dtype, MODES[mode]).astype(np.float64).tolist() == expected


@pytest.mark.parametrize("mode", list(MODES)[:5])
def test_a_cast_to_integers_rounds_and_saturates(mode):
    values = np.array([-300, -2.5, -1.5, -0.5, 0.25, 0.5, 1.5, 2.5, 126.5, 300], np.float16)
    expected = [max(-128, min(rounded(value, 1, mode), 127)) for value in values.tolist()]
    assert cast(values, np.int8, MODES[mode]).tolist() == expected


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_widening_is_exact(dtype):
    values = np.arange(0, 2**16, 67, np.uint16).view(dtype)
    np.testing.assert_array_equal(cast(values, np.float32, 0), values.astype(np.float32))


def bits_of(mask):
    return np.packbits(mask, bitorder="little")


STRIDED = X[:256].reshape(2, 8, 2, 8)[:, :, 0] + Y[:16].reshape(2, 1, 8)
FORMS = {
    "a scalar": ({"op": 10, "n": 5, "m": 3}, [*X[:5] * 3, 0]),
    "onto the old value": ({"op": 11, "n": 9, "m": 2, "old": Y}, X[:9] * 2 + Y[:9]),
    "strides": ({"op": 20, "y": Y, "n": 64, "m": 2}, STRIDED.ravel()),
    "a mask of bits": ({"op": 21}, [7, 0] * 64 + [0]),
    "a running sum": ({"op": 22, "m": 3}, X[:192].reshape(3, 64).sum(0)),
    "a sum": ({"op": 23, "n": 777}, [X[:777].sum(), 0]),
    "a sum of each repeat": ({"op": 25, "n": 10, "m": 3}, X[:192].reshape(3, 64)[:, :10].sum(1)),
    "the most of each block": ({"op": 26, "n": 64, "m": 2}, X[:128].reshape(16, 8).max(1)),
    "a comparison": ({"op": 27, "y": Y, "n": 128}, bits_of(X < Y)[:16].view(np.float32)),
    "a choice": ({"op": 28, "y": bits_of(X > 0), "n": 99}, np.where(X > 0, X, -1)[:99]),
    "a choice by one mask": (
        {"op": 29, "y": bits_of(X > 0), "n": 128, "old": Y},
        np.where(np.tile(X[:64] > 0, 2), X[:128], Y[:128]),
    ),
    "a block for each element": ({"op": 30, "m": 2}, X[:16].repeat(8)),
    "a gather": ({"op": 31, "y": np.array([40, 0, 8], np.uint32), "n": 3}, X[[11, 1, 3]]),
    "the odd elements": ({"op": 32}, X[1:128:2]),
    "a sequence": ({"op": 33, "n": 70, "m": 5}, np.arange(5, 75)),
    "a broadcast": ({"op": 34}, X[:4].repeat(16)),
    "rows padded with their first element": (
        {"op": 35},
        [*X[:3], *X[[0] * 5], *[0] * 8, *X[5:8], *X[[5] * 5]],
    ),
    "a row padded with a value": ({"op": 36}, [9, *X[:3], 9, 9, 9, 9, 0]),
    "counter mode": ({"op": 37, "y": Y, "n": 70}, [*(X + Y)[:70], 0]),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_touches_the_documented_elements(form):
    arguments, expected = FORMS[form]
    np.testing.assert_array_equal(compute(x=X, **arguments)[: len(expected)], expected)


def test_a_maximum_gives_its_first_index():
    result = compute(24, X, n=1000)
    assert (result[0], result.view(np.uint32)[1]) == (X[:1000].max(), X[:1000].argmax())


def test_a_half_sum_rounds_at_each_node_of_its_tree():
    assert compute(23, np.array([2048, 1, 1, 1], np.float16), n=4)[0] == 2050


@FLOATS
@settings(max_examples=5)
@given(seed=SEEDS, rows=st.integers(1, 4), columns=st.sampled_from([16, 48, 208]))
def test_softmax_and_a_norm_are_rounded_once_at_any_shape(dtype, seed, rows, columns):
    x, gamma = np.random.default_rng(seed).normal(0, 3, (2, rows * columns)).astype(dtype)
    wide = x.reshape(rows, columns).astype(np.float64)
    softmax = np.exp(wide) / np.exp(wide).sum(1, keepdims=True)
    norm = wide / np.sqrt((wide**2).mean(1, keepdims=True) + 1) * gamma[:columns]
    for op, expected in ((38, softmax), (39, norm)):
        found = compute(op, x, gamma, columns, rows)[: x.size]
        np.testing.assert_array_equal(found, expected.astype(dtype).ravel())

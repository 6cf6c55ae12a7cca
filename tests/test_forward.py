"""assert_close and check_output: honest rounding passes, and small faults do not."""

import math
import pickle

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import paddle
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from kits import Jax, Torch, as_dtype, normal

from opvet import Inconclusive, Mismatch, UsageError, assert_close, check_output
from opvet.findings import Element

ERF = np.vectorize(math.erf)


def softmax(x):
    shifted = np.exp(x - x.max(-1, keepdims=True))
    return shifted / shifted.sum(-1, keepdims=True)


def standardize(x):
    centred = x - x.mean(-1).reshape([-1, 1])
    return centred / ((centred * centred).mean(-1).reshape([-1, 1]) + 1e-5) ** 0.5


def gelu(x):
    return x / 2 * (1 + ERF(x / 2**0.5))


OPERATORS = {
    "exp": (lambda k, x: k.ops.exp(x), np.exp, normal(40, 50) * 2),
    "softmax": (lambda k, x: k.softmax(x), softmax, normal(8, 1000)),
    "peaked softmax": (lambda k, x: k.softmax(x), softmax, normal(64, 50) * 4),
    "gelu": (lambda k, x: x / 2 * (1 + k.erf(x / 2**0.5)), gelu, normal(4000) * 2),
    "silu": (lambda k, x: x * k.nn.sigmoid(x), lambda x: x / (1 + np.exp(-x)), normal(9999)),
    "layer norm": (lambda k, x: standardize(x), standardize, normal(16, 256)),
    "long sums": (lambda k, x: x.sum(-1), lambda x: x.sum(-1), normal(16, 20_000)),
    "one sum": (lambda k, x: (x * x).sum(), lambda x: (x * x).sum(), normal(20_000)),
    "matmul": (lambda k, x: x @ x.T, lambda x: x @ x.T, normal(32, 2048)),
    "0-d": (lambda k, x: k.ops.sin(x), np.sin, 0.3),
}
PLANTED = {"float64": 1e-6, "float32": 1e-4, "float16": 0.01, "bfloat16": 0.08}


@pytest.mark.parametrize("dtype", PLANTED)
@pytest.mark.parametrize("name", OPERATORS)
def test_right_values_pass_and_slightly_scaled_ones_fail(kit, name, dtype, fails):
    if kit.name == "paddle" and "16" in dtype:
        pytest.skip("Paddle's CPU wheel has no half-precision kernels for these")
    op, ref, values = OPERATORS[name]
    x = kit.tensor(values, dtype)
    check_output(lambda x: op(kit, x), x, ref=ref)
    scaled = 1 + PLANTED[dtype]
    fails(check_output, lambda x: op(kit, x), x, ref=lambda x: ref(x) * scaled, kind="value")


def running_sum(x, accumulator):
    total = np.zeros(x.shape[1:], as_dtype(0, accumulator).dtype)
    for row in x:
        total = total + row.astype(total.dtype)
    return total.astype(x.dtype)


@pytest.mark.parametrize("values", [normal(4096, 8), np.abs(normal(4096)), normal(1024, 200)])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_plain_long_sum_passes_and_a_half_accumulator_fails(dtype, values, fails):
    x, ref = as_dtype(values, dtype), lambda x: x.sum(0)
    check_output(lambda x: running_sum(x, "float32"), x, ref=ref)
    half = "float16" if dtype == "float32" else dtype
    fails(check_output, lambda x: running_sum(x, half), x, ref=ref)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_matmul_that_accumulates_in_half_precision_fails(dtype, fails):
    a, b = as_dtype(normal(16, 1024), dtype), as_dtype(normal(1024, 16, seed=1), dtype)

    def matmul(accumulator):
        return lambda a, b: running_sum(a.T[:, :, None] * b[:, None, :], accumulator)

    check_output(matmul("float32"), a, b, ref=np.matmul)
    fails(check_output, matmul(dtype), a, b, ref=np.matmul)


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-4), ("bfloat16", 0.02)])
def test_one_wrong_element_in_a_million_is_named(dtype, error, fails):
    def fn(x):
        result = x.float().exp()
        result[617, 283] *= 1 + error
        return result.to(x.dtype)

    text = fails(check_output, fn, Torch().tensor(normal(1000, 1000), dtype), ref=np.exp)
    assert "1 of 1,000,000 elements" in text
    assert "out[617, 283]" in text


@pytest.mark.parametrize(
    ("fn", "ref", "values"),
    [
        (lambda x: np.full_like(x, 1e-3), softmax, normal(1000) * 1e-3),
        (lambda x: np.log(1 + x), np.log1p, np.abs(normal(50)) * 1e-6),
        (lambda x: (x * x).mean() - x.mean() ** 2, np.var, 1e3 + normal(100)),
        (lambda x: x.var(ddof=1), np.var, normal(5000)),
        (lambda x: x[:-1].sum(), np.sum, 1 + normal(5000) / 10),
        (lambda x: np.floor(x + 0.5), np.round, [0.5, 1.5, 2.5, 2.7]),
        (lambda x: np.exp(x.astype(np.float16)).astype(x.dtype), np.exp, normal(50)),
        (lambda x: np.where(x < -1e6, x, x * 1.001), lambda x: x, np.r_[-1e9, normal(50)]),
        (lambda x: np.where(x < -5, 0, np.exp(x)), np.exp, np.linspace(-7, 40, 100)),
    ],
)
def test_classic_numerical_faults_fail(fn, ref, values, fails):
    fails(check_output, fn, as_dtype(values, "float32"), ref=ref, kind="value")


def test_rounding_across_a_jump_passes():
    x = np.arange(1, 2000, dtype=np.float32) / 10
    check_output(lambda x: np.floor(x * 10), x, ref=lambda x: np.floor(x * 10))


def test_float32_constants_pass_in_float64_but_float32_arithmetic_does_not(fails):
    x, y, constant = normal(500), normal(500, seed=1), float(np.float32(0.99))
    check_output(lambda x, y: constant * x + y, x, y, ref=lambda x, y: 0.99 * x + y)
    assert_close(constant * x + y, 0.99 * x + y)
    fails(
        check_output,
        lambda x: np.exp(x.astype(np.float32)) * np.float64(3),
        x,
        ref=lambda x: np.exp(x) * 3,
    )
    fails(assert_close, x.astype(np.float32).astype(np.float64), x)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "bfloat16", "float16"])
def test_narrow_types_cross_every_framework(kit, dtype, fails):
    values = normal(6, 7) * 5
    narrow = kit.cast(kit.tensor(values, "float32"), dtype)
    assert_close(narrow, as_dtype(values, dtype))
    fails(assert_close, narrow, as_dtype(values * 1.6, dtype))
    check_output(lambda x: kit.cast(x, "float32"), narrow, ref=lambda x: x)


def test_a_cast_to_float8_may_saturate(fails):
    x = torch.tensor([1.3, -1000.0, 1e-9])
    check_output(lambda x: x.to(torch.float8_e4m3fn), x, ref=lambda x: x)
    fails(check_output, lambda x: (x * 1.5).to(torch.float8_e4m3fn), x, ref=lambda x: x)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_values_are_compared(kit, dtype, fails):
    z = kit.tensor(normal(64) + 1j * normal(64, seed=1), dtype)
    check_output(kit.ops.fft.fft, z, ref=np.fft.fft)
    assert "conjugated" in fails(check_output, kit.ops.conj, z, ref=lambda z: z)


def test_integers_and_booleans_are_exact_whatever_the_rtol(kit, fails):
    big = kit.tensor(np.array([2**53 + 1]), "int64")
    check_output(lambda x: (x + 1, x > 0), big, ref=lambda x: (x + 1, x > 0))
    text = fails(assert_close, big, np.array([2**53]), rtol=1e-3)
    assert "got 9007199254740993, expected 9007199254740992" in text
    fails(check_output, lambda x: x > 0, big, ref=lambda x: x < 0)


def test_an_explicit_atol_applies_to_integers(fails):
    assert_close(np.uint8([0, 200]), np.uint8([1, 199]), atol=1)
    fails(assert_close, np.uint8([0, 200]), np.uint8([255, 200]), atol=1)
    fails(assert_close, np.uint8([1]), np.uint8([1]), atol=1, verdict=Inconclusive)


def test_an_index_of_another_width_passes():
    check_output(jnp.argmax, jnp.array([1.0, 3.0]), ref=np.argmax)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [(np.nan, 1), (1, np.nan), (np.inf, 1), (1e38, np.inf), (-np.inf, np.inf), (np.nan, np.inf)],
)
def test_nan_and_infinity_must_agree_in_place(actual, expected, fails):
    actual, expected = np.float32([1, actual]), np.float32([1, expected])
    assert_close(actual, actual * np.float32([1 + 1e-7, 1]))
    fails(assert_close, actual, expected)
    fails(assert_close, actual, expected, rtol=0.1)


def test_a_result_beyond_the_dtypes_range_is_infinite_or_zero():
    check_output(torch.exp, torch.tensor([100.0, -200.0, 1.0]), ref=np.exp)


def test_shapes_dtypes_and_structure_never_coerce(fails):
    ones = torch.ones(3)
    fails(assert_close, ones, torch.ones(1, 3), kind="shape")
    fails(assert_close, ones, 1.0, kind="shape")
    fails(assert_close, ones, ones.double(), kind="dtype")
    fails(assert_close, (ones, ones), (ones,), kind="structure")
    fails(assert_close, {"a": ones}, {"b": ones}, kind="structure")
    fails(check_output, lambda x: x.float(), ones.double(), ref=lambda x: x, kind="dtype")
    fails(check_output, lambda x: x.long(), ones, ref=lambda x: x, kind="dtype")
    check_output(lambda x: x.half(), ones, ref=lambda x: x.astype(np.float16))


def test_nested_empty_and_plain_values_are_compared(fails):
    value = {"a": [torch.ones(0, 3), (torch.tensor(2.0), None)], "b": 0.1 + 0.2, "c": "text"}
    assert_close(value, {"c": "text", "b": 0.3, "a": (np.ones((0, 3), "float32"), [2, None])})
    assert_close(torch.tensor([[0.1, 2]]), [[0.1, 2]])
    assert "actual['a'][1][0]" in fails(
        assert_close, value, value | {"a": [value["a"][0], (3, None)]}
    )
    fails(assert_close, torch.tensor([1, 2]), [1, 2.5])
    fails(assert_close, None, None, verdict=Inconclusive)


@pytest.mark.parametrize("make", [torch.tensor, paddle.to_tensor, np.array])
def test_a_modified_input_is_reported_unless_declared(make, fails):
    def fn(scale, x):
        x[1] = 5.0
        return x * scale

    x = make([1.0, 2.0])
    text = fails(check_output, fn, 2, x, ref=fn, kind="input-modified")
    assert "argument 1: 1 of 2 elements; x[1] was 2.0, is now 5.0" in text
    check_output(fn, 2, x, ref=fn, inplace=1)
    assert x.tolist() == [1.0, 2.0]


@pytest.mark.parametrize(
    "view", [lambda x: x.T, lambda x: x[:, ::2], lambda x: x[:1].expand(4, 6), lambda x: x[1:, 1:]]
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_operator_gets_the_strides_that_it_was_given(view, dtype):
    x = view(Torch().tensor(normal(4, 6), dtype))
    check_output(lambda y: (y.exp(), y.stride()), x, ref=lambda y: (np.exp(y), x.stride()))


def test_jax_keeps_float64_without_a_global_switch():
    check_output(lambda x: x / 3, Jax().tensor(normal(9)), ref=lambda x: x / 3)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (
            lambda x: np.where(np.arange(40) < 32, x, 0),
            "last 8 of 40 columns (a loop's tail?); zero",
        ),
        (lambda x: x + (np.arange(40) == 3)[:, None], "only row 3 of 40"),
        (lambda x: x * 1.001, "a constant factor: 1.001 times"),
        (lambda x: x.T, "transposed"),
        (lambda x: x[::-1], "reversed along axis 0"),
    ],
)
def test_the_pattern_of_wrong_elements_is_named(spoil, words, fails):
    assert words in fails(assert_close, spoil(normal(40, 40)), normal(40, 40))


def test_an_explicit_tolerance_is_honoured_unless_it_accepts_zeros(fails):
    x = normal(20)
    assert_close(x * 1.005, x, rtol=0.01)
    fails(assert_close, x * (1 + 1e-10), x, rtol=1e-12)
    assert_close(np.zeros(3), np.zeros(3), atol=1)
    text = fails(check_output, np.sin, x, ref=np.sin, atol=2, verdict=Inconclusive)
    assert "would also accept all zeros" in text


def test_a_result_that_is_all_rounding_is_inconclusive(fails):
    x = np.float32([1e8, 1, -1e8])
    fails(check_output, lambda x: x[0] + x[1] + x[2], x, ref=np.sum, verdict=Inconclusive)


def test_randomness_is_reported_as_such(fails):
    dropout = torch.nn.functional.dropout
    fails(check_output, dropout, torch.ones(99), ref=lambda x: x, kind="nondeterministic")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "use assert_close"),
        ({"ref": np.exp, "inplace": True}, "picks no tensor"),
        ({"ref": np.ones(3)}, "use assert_close"),
        ({"ref": np.sum}, "has shape (3,), expected (). Check the reference"),
        ({"ref": lambda x: None}, "Check the reference"),
        ({"ref": np.exp, "rtol": float("nan")}, "not negative"),
        ({"ref": np.exp, "atol": math.inf}, "finite"),
    ],
)
def test_bad_use_says_what_to_do(options, words, fails):
    assert words in fails(check_output, torch.exp, torch.ones(3), **options, verdict=UsageError)


def test_a_verdict_survives_a_trip_between_processes():
    with pytest.raises(Mismatch) as caught:
        assert_close(1.0, 2.0)
    assert pickle.loads(pickle.dumps(caught.value)).findings == caught.value.findings


FLOATS = [np.dtype(each) for each in (np.float64, np.float32, np.float16, ml_dtypes.bfloat16)]


@given(st.sampled_from(FLOATS), arrays.array_shapes(min_dims=0, max_side=9), st.data())
def test_one_ulp_passes_and_one_doubled_element_fails(dtype, shape, data):
    values = data.draw(arrays.arrays(np.float64, shape, elements=st.floats(0.25, 4)))
    expected = values.astype(dtype)
    assert_close(np.asarray(np.nextafter(expected, dtype.type(9))), expected)
    actual = expected.copy()
    actual.flat[data.draw(st.integers(0, actual.size - 1))] *= 2
    with pytest.raises(Mismatch, match="in 1 of"):
        assert_close(actual, expected)


@pytest.mark.parametrize("mask", [-1e4, -1e9, np.finfo(np.float32).min])
def test_a_large_mask_does_not_hide_the_other_elements(mask, fails):
    scores, masks = as_dtype(normal(32, 40), "float32"), torch.full((32, 40), mask).triu(1).numpy()
    check_output(np.add, scores, masks, ref=np.add)
    fails(check_output, lambda s, m: s * 1.001 + m, scores, masks, ref=np.add)
    fails(assert_close, scores * 1.001 + masks, scores + masks)


def test_an_integer_at_a_threshold_may_fall_on_either_side(fails):
    check_output(lambda x: x > 0.1, torch.tensor([0.1, 0.2]), ref=lambda x: x > 0.1)
    x, ref = as_dtype(normal(2000), "float16"), lambda x: np.round(x / 0.05).astype("int8")
    check_output(ref, x, ref=ref)
    fails(check_output, lambda x: (x / 0.05).astype("int8"), x, ref=ref)
    fails(check_output, lambda x: x >= 1, np.float32([1, 2]), ref=lambda x: x > 1)


def test_a_value_finding_names_its_tensor_and_worst_element():
    with pytest.raises(Mismatch) as caught:
        assert_close({"y": np.array([[1, 2.5], [7, 4]])}, {"y": [[1, 2], [3, 4]]}, atol=0.25)
    (finding,) = caught.value.findings
    assert (finding.tensor, finding.worst) == ("actual['y']", Element((1, 0), 7, 3, 0.25))


def test_a_result_that_is_nan_throughout_is_inconclusive(fails):
    x, nan = np.linspace(1, 2, 300), np.full(300, np.nan)
    assert "NaN throughout" in fails(check_output, np.sqrt, -x, ref=np.log, verdict=Inconclusive)
    fails(assert_close, nan, nan, verdict=Inconclusive, kind="unchecked")
    fails(assert_close, {"x": x, "loss": nan[0]}, {"x": x, "loss": nan[0]}, verdict=Inconclusive)
    assert_close(np.r_[nan, 1], np.r_[nan, 1])


def test_nan_is_checked_where_it_is_written_down_or_passed_in(fails):
    assert_close(torch.tensor(-1.0).sqrt(), math.nan)
    assert_close(torch.tensor([-1.0, -2.0]).sqrt(), [math.nan] * 2)
    fails(assert_close, torch.tensor(1.0).sqrt(), math.nan)
    x = torch.tensor([1.0, math.nan])
    check_output(torch.sum, x, ref=np.sum)
    fails(check_output, torch.nansum, x, ref=np.sum)


@pytest.mark.parametrize("expected", [[0.0, 0.0], [np.nan, 1.0], [np.inf, 1.0]])
def test_zeros_and_nan_do_not_hide_a_vacuous_tolerance(expected, fails):
    expected = np.array(expected)
    assert_close(expected + 1e-4, expected, atol=1e-3)
    fails(assert_close, expected + 5, expected, atol=1e30, verdict=Inconclusive)


def test_a_coarse_argument_loosens_only_the_results_that_depend_on_it(fails):
    x, half = Torch().tensor(normal(500), "float32"), Torch().tensor(normal(500) * 0, "bfloat16")

    def fn(x, half, error=0.0):
        return x.tanh() * (1 + error), x * torch.nn.functional.softplus(half)

    def ref(x, half):
        return np.tanh(x), x * np.logaddexp(half, 0)

    check_output(fn, x, half, ref=ref)
    assert "out[0]" in fails(check_output, lambda x, half: fn(x, half, 1e-4), x, half, ref=ref)


def test_an_angle_of_a_small_position_may_be_rounded_too(fails):
    def table(positions, factor=1.0):
        return (positions[:, None] * 1e4 ** -(torch.arange(8) / 8) * factor).cos()

    check_output(table, torch.arange(16), against=table)
    fails(check_output, lambda at: table(at, 1.0001), torch.arange(16), against=table)


def test_an_output_that_is_plainly_close_costs_one_run_of_the_reference():
    runs = []
    x = as_dtype(normal(16, 256), "float32")
    check_output(standardize, x, ref=lambda x: runs.append(x) or standardize(x))
    assert len(runs) == 1


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_an_operator_may_reuse_its_output_buffer(dtype, fails):
    x = as_dtype(normal(64, 64), dtype)
    buffer = np.empty_like(x)

    def square(x, factor=1):
        buffer[...] = x.astype(np.float32) @ x.astype(np.float32) * factor
        return buffer

    check_output(square, x, ref=lambda x: x @ x)
    fails(check_output, lambda x: square(x, 1.003), x, ref=lambda x: x @ x, kind="value")

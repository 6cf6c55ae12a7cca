"""Subtle faults are caught, located and described."""

import numpy as np
import pytest
from kits import Torch, normal, only, with_gradient_times

from opvet import Inconclusive, check_grad


def planted(kit, fn, shape, where, factor):
    factors = np.ones(shape)
    factors[where] = factor
    identity = with_gradient_times(kit, factors)
    return lambda x: fn(identity(x))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("structure", ["elementwise", "rows", "transposed", "sum"])
@pytest.mark.slow
def test_one_element_in_a_million_wrong_by_one_percent_is_named(kit, structure, dtype, fails):
    fn = {
        "elementwise": kit.ops.tanh,
        "rows": kit.softmax,
        "transposed": lambda x: kit.ops.tanh(x).T,
        "sum": lambda x: kit.ops.tanh(x).sum(),
    }[structure]
    x = kit.tensor(normal(1000, 1000), dtype)
    check_grad(fn, x)
    assert "x[617, 283]" in fails(check_grad, planted(kit, fn, x.shape, (617, 283), 1.01), x)


@pytest.mark.parametrize(("dtype", "factor"), [("float32", 1.01), ("float16", 0), ("bfloat16", 0)])
def test_one_element_in_a_million_is_named_in_a_kernel_for_one_dtype(kit, dtype, factor, fails):
    def fn(x):
        return kit.cast(kit.ops.exp(kit.cast(x, "float32")), dtype)

    x = kit.tensor(normal(1_000_000), dtype)
    check_grad(only(kit, dtype, fn), x)
    wrong = only(kit, dtype, planted(kit, fn, x.shape, 123_456, factor))
    assert "x[123456]" in fails(check_grad, wrong, x)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("structure", ["elementwise", "rows", "sum"])
@pytest.mark.parametrize(
    ("where", "factor", "words"),
    [
        (np.s_[:, -8:], 0, "only the last 8 of 1000 columns (a loop's tail?); zero where"),
        (np.s_[17], 1.5, "only row 17 of 64"),
        (np.s_[:], 0.5, "a constant factor: 0.5 times"),
        (np.s_[:], -1, "the sign is flipped"),
    ],
)
def test_the_pattern_of_wrong_elements_is_named(kit, structure, dtype, where, factor, words, fails):
    fn = {"elementwise": kit.ops.sin, "rows": kit.softmax, "sum": lambda x: (x * x).sum()}[
        structure
    ]
    x = kit.tensor(normal(64, 1000), dtype)
    text = fails(check_grad, planted(kit, fn, x.shape, where, factor), x)
    assert f"wrong for argument 0 ({dtype}, 64x1000)" in text
    assert words in text


@pytest.mark.parametrize("shape", [(6, 6), (4, 9)])
def test_a_transpose_whose_backward_is_a_reshape_is_called_transposed(kit, shape, fails):
    fn = kit.custom(lambda x: x.T * 1, lambda x, grad: grad.reshape(x.shape))
    assert "pattern: transposed" in fails(check_grad, fn, kit.tensor(normal(*shape)))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("special", [1e-9, 0.0, 25.0])
def test_a_wrong_rare_branch_is_found(kit, special, dtype, fails):
    def backward(x, grad):
        rare = (kit.ops.abs(x) < 1e-8) | (x > 20)
        return grad * kit.ops.cos(x) * (1 + 0.05 * kit.cast(rare, x.dtype))

    values = normal(5000)
    values[4321] = special
    fn = kit.custom(lambda x: kit.ops.sin(x) + 2, backward)
    assert "x[4321]" in fails(check_grad, only(kit, dtype, fn), kit.tensor(values, dtype))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda k, g: k.ops.ones_like(g), "ignores the cotangent"),
        (lambda k, g: k.ops.abs(g), "ignores the cotangent's sign"),
        (lambda k, g: k.ops.ones_like(g) * g.mean(), ""),
        (lambda k, g: k.ops.flip(g, (0,)), ""),
        (lambda k, g: k.ops.clip(g, -0.25, 0.25), ""),
        (lambda k, g: k.nn.relu(g), "not linear"),
    ],
)
def test_a_misused_cotangent_is_found(kit, misuse, words, dtype, fails):
    fn = kit.custom(kit.ops.exp, lambda x, grad: misuse(kit, grad) * kit.ops.exp(x))
    assert words in fails(check_grad, fn, kit.tensor(normal(40), dtype))


def test_an_ignored_scalar_cotangent_is_found(kit, fails):
    fn = kit.custom(lambda x: (x * x).sum(), lambda x, grad: 2 * x)
    assert "ignores the cotangent" in fails(check_grad, fn, kit.tensor(normal(10)))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_tiny_gradient_doubled_is_found(kit, dtype, fails):
    x = kit.tensor(normal(50), dtype)
    fails(check_grad, planted(kit, lambda x: 1e-15 * x, 50, np.s_[:], 2), x)
    scales = kit.tensor(np.r_[np.ones(49), 1e-18], dtype)
    assert "x[49]" in fails(check_grad, planted(kit, lambda x: scales * x, 50, 49, 2), x)
    doubled = with_gradient_times(kit, 2.0)
    assert "argument 1" in fails(check_grad, lambda x, y: x + 1e-9 * doubled(y), x, x)
    check_grad(lambda x, y: x + 1e-9 * y, x, x)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
def test_a_half_precision_accumulator_in_the_backward_is_found(dtype, fails):
    kit = Torch()

    def summing_in(accumulator):
        def backward(x, grad):
            total = kit.cast(grad[0] * 0, accumulator or grad.dtype)
            for row in grad:
                total = total + kit.cast(row, total.dtype)
            return kit.cast(total, x.dtype)

        return kit.custom(lambda x: x.repeat(2048, 1), backward)

    x = kit.tensor(normal(16), dtype)
    check_grad(summing_in("float64"), x)
    fails(check_grad, summing_in(None if dtype == "float16" else "float16"), x, kind="gradient")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_fault_in_one_dtype_alone_is_found(kit, dtype, fails):
    def right(x):
        return kit.cast(kit.cast(x, "float32" if x.itemsize == 2 else x.dtype).mean(), x.dtype)

    wrong = planted(kit, right, 100_000, np.s_[-3:], 0)
    x = kit.tensor(1 + normal(100_000), dtype)
    text = fails(check_grad, lambda y: (wrong if y.dtype == x.dtype else right)(y), x)
    assert "the last 3 of 100000 elements" in text


@pytest.mark.parametrize("inner", ["float32", "bfloat16"])
@pytest.mark.parametrize("where", [np.s_[:], np.s_[-3:]])
def test_rounding_inside_does_not_excuse_a_zero_gradient(kit, inner, where, fails):
    def fn(x):
        return kit.cast(kit.cast(x, inner), "float64") * 3

    fails(check_grad, planted(kit, fn, 40, where, 0), kit.tensor(normal(40)))


def half_only_loss(dtype, factor):
    kit = Torch()
    identity, labels = with_gradient_times(kit, factor), kit.ops.tensor([3, -100, 5, 30])

    def loss(x):
        return kit.nn.cross_entropy(identity(x.float()), labels).to(x.dtype)

    return only(kit, dtype, loss)


@pytest.mark.parametrize(("dtype", "factor"), [("bfloat16", 1.15), ("float16", 0.95)])
def test_a_scale_error_in_a_half_only_loss_is_found(dtype, factor, fails):
    x = Torch().tensor(normal(4, 37), dtype)
    check_grad(half_only_loss(dtype, 1.0), x)
    fails(check_grad, half_only_loss(dtype, factor), x, kind="gradient")


def test_a_half_only_check_that_could_miss_a_quarter_asks_for_a_reference(fails):
    kit = Torch()
    loss = half_only_loss("bfloat16", 1.25)
    raised = only(kit, "bfloat16", lambda x: loss(x) + 40)
    x = kit.tensor(normal(4, 37), "bfloat16")
    assert "against=" in fails(check_grad, raised, x, verdict=Inconclusive)


def test_a_gradient_that_leaks_through_a_mask_is_found(kit, fails):
    fn = kit.custom(kit.nn.relu, lambda x, grad: grad * (kit.cast(x > 0, x.dtype) + 1e-5))
    fails(check_grad, fn, kit.tensor(-np.abs(normal(20))))


def test_a_stray_term_from_another_output_is_found(kit, fails):
    stray = kit.tensor(np.eye(30)[7])
    fn = kit.custom(lambda x: x * 2, lambda x, grad: grad * 2 + stray * grad[21])
    text = fails(check_grad, fn, kit.tensor(normal(30)))
    assert "x[7]" in text
    assert "out[21]" in text


def test_an_element_beside_kinks_in_one_sum_is_still_checked(kit, fails):
    values = np.r_[np.ones(300), np.random.default_rng(0).uniform(-0.9, 0.9, 700)]
    fn = planted(kit, lambda x: kit.ops.clip(x, -1, 1).sum(), 1000, 555, 1.01)
    assert "x[555]" in fails(check_grad, fn, kit.tensor(values))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("values", [[1.0, 0.0, -2.0], [np.nan, 1.0, 0.0, np.nan]])
def test_a_kink_or_a_nan_elsewhere_does_not_hide_a_nan_gradient(kit, values, dtype, fails):
    fn = kit.custom(kit.ops.abs, lambda x, grad: grad * x / kit.ops.abs(x))
    assert "= 0.0: backward gives nan" in fails(check_grad, fn, kit.tensor(values, dtype))


def test_a_nan_gradient_beside_elements_outside_the_domain_is_found(kit, fails):
    values = np.r_[-np.arange(1.0, 99), 4, 9]
    assert "x[99]" in fails(
        check_grad, planted(kit, kit.ops.sqrt, 100, 99, np.nan), kit.tensor(values)
    )


def test_a_nan_from_the_branch_not_taken_is_found(kit, fails):
    def fn(x):
        return kit.ops.where(x > 0, x * kit.ops.sqrt(x), x)

    assert "not finite" in fails(check_grad, fn, kit.tensor([4.0, -1.0]))

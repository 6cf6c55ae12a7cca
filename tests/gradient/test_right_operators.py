"""Right code passes, however awkward, and the same check fails once its gradient is off."""

from contextlib import suppress

import numpy as np
import pytest
from kits import Torch, normal, only, with_gradient_times

from opvet import Inconclusive, Mismatch, check_grad

WIDE = np.logspace(-12, 12, 49)
TIES = np.round(normal(8, 20) * 2)


def layer_norm(k, x):
    centred = x - x.mean(-1).reshape([-1, 1])
    return centred / k.ops.sqrt((centred * centred).mean(-1).reshape([-1, 1]) + 1e-5)


OPERATORS = {
    "tanh": (lambda k, x: k.ops.tanh(x), normal(7, 9)),
    "saturated tanh": (lambda k, x: k.ops.tanh(x), normal(200) * 10),
    "saturated sigmoid": (lambda k, x: k.nn.sigmoid(x), normal(200) * 20),
    "gelu tails": (lambda k, x: k.nn.gelu(x), normal(500) * 4),
    "softplus tails": (lambda k, x: k.nn.softplus(x), normal(200) * 15),
    "peaked softmax": (lambda k, x: k.softmax(x), normal(6, 50) * 10),
    "log over 24 decades": (lambda k, x: k.ops.log(x), WIDE),
    "reciprocal over 24 decades": (lambda k, x: 1 / x, WIDE),
    "exp over 50 decades": (lambda k, x: k.ops.exp(x), np.linspace(-60, 60, 99)),
    "tiny outputs": (lambda k, x: 1e-20 * k.ops.sin(x), normal(30)),
    "huge outputs": (lambda k, x: 1e20 * k.ops.sin(x), normal(30)),
    "tiny inputs": (lambda k, x: k.ops.exp(x), normal(30) * 1e-18),
    "offset output": (lambda k, x: x * x + 1e3, normal(30)),
    "fast oscillation": (lambda k, x: k.ops.sin(300 * x), normal(100)),
    "oscillation far out": (lambda k, x: k.ops.sin(x), 1e4 + normal(100)),
    "sin of reciprocal": (lambda k, x: k.ops.sin(1 / x), np.linspace(0.01, 1, 60)),
    "one minus cos": (lambda k, x: 1 - k.ops.cos(x), normal(60) * 0.1),
    "offset layer norm": (layer_norm, 100 + normal(4, 32)),
    "relu with zeros": (lambda k, x: k.nn.relu(x), TIES),
    "summed abs with zeros": (lambda k, x: k.ops.abs(x).sum(), TIES),
    "summed clip on its edges": (lambda k, x: k.ops.clip(x, -1, 1).sum(), np.r_[1, -1, normal(40)]),
    "amax with ties": (lambda k, x: k.ops.amax(x, 1), TIES),
    "sort": (lambda k, x: k.sort(x), normal(300)),
    "sort with many ties": (lambda k, x: k.sort(x), TIES + 0.25),
    "sawtooth": (lambda k, x: x - k.ops.floor(x), normal(200) * 5),
    "sqrt partly outside its domain": (lambda k, x: k.ops.sqrt(x), np.r_[-1, 0, 4, np.inf, 0.3]),
    "cube at zero": (lambda k, x: x * x * x, [0.0, 0.0, 1.5]),
    "cumsum": (lambda k, x: k.ops.cumsum(x, 0), normal(2000)),
    "long mean": (lambda k, x: (x * x).mean(), normal(100_000)),
    "gram matrix": (lambda k, x: x @ x.T, normal(16, 300)),
    "transpose": (lambda k, x: x.T, normal(5, 8)),
    "0-d": (lambda k, x: k.ops.exp(x), 0.7),
    "float32 inside": (lambda k, x: k.cast(k.ops.sin(k.cast(x, "float32")), x.dtype), normal(80)),
    "bfloat16 inside": (lambda k, x: k.cast(k.cast(x, "bfloat16"), x.dtype) * 3, normal(80)),
}
# What a narrow type can show: a gradient this much too large must fail.
PLANTED = {"float64": 1.001, "float32": 1.001, "float16": 1.1, "bfloat16": 1.25}
BLUNTED = {"bfloat16 inside": 1.3}


def operator_and_input(kit, name, dtype):
    op, values = OPERATORS[name]
    return (lambda x: op(kit, x)), kit.tensor(values, dtype)


def scaled(kit, fn, factor):
    identity = with_gradient_times(kit, factor)
    return lambda x: fn(identity(x))


@pytest.mark.slow_in_jax
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", OPERATORS)
def test_a_right_gradient_passes_and_a_slightly_scaled_one_fails(kit, name, dtype, fails):
    fn, x = operator_and_input(kit, name, dtype)
    check_grad(fn, x)
    fails(check_grad, scaled(kit, fn, BLUNTED.get(name, PLANTED[dtype])), x, kind="gradient")


@pytest.mark.parametrize("name", [name for name in OPERATORS if "inside" not in name])
def test_a_float32_only_kernel_is_judged_in_float32(name, fails):
    kit = Torch()  # The test above has these operators in every framework.
    fn, x = operator_and_input(kit, name, "float32")
    check_grad(only(kit, "float32", fn), x)
    fails(check_grad, only(kit, "float32", scaled(kit, fn, 1.05)), x, kind="gradient")


HALF_OPERATORS = [
    "tanh",
    "saturated tanh",
    "gelu tails",
    "peaked softmax",
    "relu with zeros",
    "summed abs with zeros",
    "amax with ties",
    "cube at zero",
    "gram matrix",
    "transpose",
    "long mean",
    "0-d",
]


@pytest.mark.slow_in_jax
@pytest.mark.parametrize("alone", [False, True], ids=["any dtype", "half only"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", HALF_OPERATORS)
def test_half_precision_is_judged_rightly(kit, name, dtype, alone, fails):
    op, x = operator_and_input(kit, name, dtype)

    def widened(fn):  # As half kernels work, and since Paddle's CPU wheel has few of them.
        def kernel(x):
            return kit.cast(fn(kit.cast(x, "float32") if x.itemsize == 2 else x), x.dtype)

        return only(kit, dtype, kernel) if alone else kernel

    check_grad(widened(op), x)
    factor = PLANTED[dtype] if alone else 1.01
    wrong = widened(scaled(kit, op, factor))
    try:
        fails(check_grad, wrong, x, kind="gradient")
    except Inconclusive:  # Differences in half precision may leave a doubt, but not at every seed.
        assert alone
        fails(check_grad, wrong, x, kind="gradient", seed=1)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("values", [normal(50) * 3, normal(50) * 1e4, [0.0, 1.0, -2.0]])
def test_a_staircase_has_zero_gradient_and_no_other(kit, values, dtype, fails):
    x = kit.tensor(values, dtype)
    check_grad(kit.custom(kit.ops.floor, lambda x, grad: grad * 0), x)
    wrong = kit.custom(kit.ops.floor, lambda x, grad: grad * 0.5)
    fails(check_grad, wrong, x, verdict=AssertionError)


def test_a_backward_that_loses_negligible_slopes_passes(kit):
    def log_sigmoid(x):
        return -kit.ops.log1p(kit.ops.exp(-x))

    fn = kit.custom(log_sigmoid, lambda x, grad: grad * (1 - kit.nn.sigmoid(x)))
    for dtype in ("float64", "float32"):
        check_grad(fn, kit.tensor(np.linspace(-10, 60, 200), dtype))


def test_a_float32_constant_in_a_float64_backward_passes(kit):
    third = float(np.float32(1 / 3))
    fn = kit.custom(lambda x: x * x - x / 3, lambda x, grad: grad * (2 * x - third))
    check_grad(fn, kit.tensor(np.linspace(0.1, 0.3, 5000)))


@pytest.mark.parametrize(
    ("outer", "inner"), [("float32", "float16"), ("float32", "bfloat16"), ("float64", "float32")]
)
def test_a_narrow_branch_beside_a_wide_one_is_judged_at_its_precision(kit, outer, inner, fails):
    def fn(x):
        return x + kit.ops.tanh(kit.cast(kit.cast(x, inner), x.dtype))

    x = kit.tensor(normal(16, 33), outer)
    check_grad(fn, x)
    fails(check_grad, scaled(kit, fn, 1.5), x)


def test_one_live_element_among_saturated_ones_is_enough(kit, fails):
    x = kit.tensor(np.r_[0.5, np.linspace(15, 18, 200)])
    check_grad(kit.ops.tanh, x)
    fails(check_grad, scaled(kit, kit.ops.tanh, 1.001), x)


@pytest.mark.parametrize("x", [[0.72637814], [0.19], [1.0, -0.71, 0.56]])
def test_a_nearly_flat_norm_that_casts_raises_no_alarm(x):
    def norm(x):
        h = x.float()
        return (h * (h * h + 1e-6).rsqrt()).to(x.dtype)

    try:
        check_grad(norm, Torch().tensor(x, "float32"))
    except Inconclusive as doubt:
        assert doubt.findings[0].kind == "unchecked"


def test_steps_that_span_many_periods_prove_nothing(fails):
    kit = Torch()
    x = kit.tensor([966.65497], "float32")

    def fn(x):
        return (820 * x).sin() ** 2

    with suppress(Inconclusive):
        check_grad(fn, x)
    fails(check_grad, scaled(kit, fn, 1.01), x.double(), kind="gradient")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_jumps_that_add_up_in_a_half_only_sum_are_no_slope(dtype):
    kit = Torch()
    sawtooth = only(kit, dtype, lambda x: (x.float() - x.float().floor()).sum().to(x.dtype))
    with pytest.raises(Inconclusive, match="against="):
        check_grad(sawtooth, kit.tensor(normal(100) * 3, dtype))


@pytest.mark.parametrize("distance", [1e-9, 1e-7, 5e-7, 1e-5])
def test_a_jump_just_beside_an_element_is_no_slope(distance):
    kit = Torch()
    fn = kit.custom(lambda x: (x * 1000).round() / 1000, lambda x, grad: grad * 0)
    with suppress(Inconclusive):
        check_grad(fn, kit.tensor([-1.5815 * (1 + distance), 0.3, 2.7182]))
    lost = kit.custom(lambda x: x.float().double(), lambda x, grad: grad * 0)
    with pytest.raises(Mismatch):
        check_grad(lost, kit.tensor([-1.5815 * (1 + distance), 0.3, 2.7182]))


@pytest.mark.parametrize("seed", range(4))
def test_a_fine_staircase_with_zero_gradient_passes(kit, seed):
    fn = kit.custom(lambda x: kit.ops.round(x * 1000) / 1000, lambda x, grad: grad * 0)
    check_grad(fn, kit.tensor(normal(20, seed=seed) * 5, "float32"))


def test_the_stairs_of_a_rounded_tail_are_no_slope():
    kit = Torch()
    x = kit.tensor(normal(28, 1536) * 1.3 - 6, "float32")
    check_grad(kit.nn.gelu, x)
    with pytest.raises(Mismatch):
        check_grad(lambda x: with_gradient_times(kit, 1.5)(x * 4e-8), x)

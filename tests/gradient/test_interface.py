"""What check_grad accepts, what it leaves untouched, and when it declines to give a verdict."""

import collections
import dataclasses
import random

import jax
import jax.numpy as jnp
import numpy as np
import paddle
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from kits import Jax, Torch, normal, only, with_gradient_times

from opvet import Inconclusive, Mismatch, UsageError, check_grad


def test_each_of_several_inputs_is_checked_unless_some_are_chosen(kit, fails):
    wrong = with_gradient_times(kit, 1.01)

    def affine(x, weight, count):
        return {"product": x @ wrong(weight), "more": [x.sum() * count, x.argmax()]}

    args = kit.tensor(normal(3, 4)), kit.tensor(normal(4, 5)), 3
    assert "wrong for argument 1 (float64, 4x5)\n  at weight[" in fails(check_grad, affine, *args)
    check_grad(affine, *args, wrt=0)
    check_grad(affine, *args, wrt=["x"])
    fails(check_grad, affine, *args, wrt="weight")
    fails(check_grad, affine, *args, wrt=(0, -2))


def test_tensors_are_found_inside_containers(kit, fails):
    @dataclasses.dataclass(frozen=True)
    class Layer:
        weights: object

    Pair = collections.namedtuple("Pair", "left right")
    wrong = with_gradient_times(kit, 2.0)
    layer = Layer({"w": Pair(kit.tensor(normal(3)), kit.tensor(normal(3, seed=1)))})
    check_grad(lambda p: p.weights["w"].left * p.weights["w"].right, layer)
    text = fails(check_grad, lambda p: p.weights["w"].left * wrong(p.weights["w"].right), layer)
    assert "argument 0.weights['w'][1]" in text


def test_a_fault_in_the_second_output_is_found(kit, fails):
    wrong = with_gradient_times(kit, 1.01)
    assert "out[1][" in fails(check_grad, lambda x: (x * 1e6, wrong(x)), kit.tensor(normal(5)))


def test_one_tensor_returned_twice_passes(kit):
    check_grad(lambda x: [kit.ops.exp(x)] * 2, kit.tensor(normal(5)))


@pytest.mark.parametrize("dtype", ["complex128", "complex64"])
def test_complex_gradients_pass_and_a_missing_conjugate_fails(kit, dtype, fails):
    z = kit.tensor(normal(3, 4) + 1j * normal(3, 4, seed=1), dtype)
    for fn in (lambda z: z * z, kit.ops.abs, lambda z: kit.ops.conj(z) * z * z, kit.ops.real):
        check_grad(fn, z)
    flipped = kit.custom(lambda z: z * 1, lambda z, grad: kit.ops.conj(grad))
    assert "conjugated" in fails(check_grad, flipped, z)


def test_a_real_input_with_a_complex_output_passes(kit):
    check_grad(kit.ops.fft.rfft, kit.tensor(normal(16)))


@pytest.mark.parametrize("make", [torch.tensor, paddle.to_tensor])
@pytest.mark.parametrize("transposed", [False, True])
def test_an_in_place_operator_passes_and_leaves_the_input_alone(make, transposed):
    values = normal(4, 5)
    x = make(values)
    check_grad(lambda x: x.tanh_(), x.T if transposed else x)
    assert np.array_equal(x.numpy(), values)


@pytest.mark.parametrize("make", [torch.tensor, paddle.to_tensor])
def test_the_operator_sees_the_layout_that_it_was_given(make):
    seen = set()

    def fn(x):
        seen.add(x.is_contiguous())
        return x.sin()

    for view in (make(normal(4, 6)).T, make(normal(4, 6))[:, ::2]):
        check_grad(fn, view)
    assert seen == {False}


def test_a_broadcast_input_passes():
    check_grad(torch.sin, torch.tensor(normal(3)).expand(4, 3))


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
def test_a_backward_that_ignores_the_cotangents_strides_fails(dtype, fails):
    kit = Torch()
    fn = kit.custom(lambda x: x * 2, lambda x, grad: grad.as_strided(x.shape, x.stride()) * 2)
    assert "not contiguous" in fails(check_grad, fn, kit.tensor(normal(4, 6), dtype))


def test_a_backward_that_is_wrong_for_a_broadcast_cotangent_fails(fails):
    kit = Torch()
    fn = kit.custom(lambda x: x * 2, lambda x, grad: grad * (2 if any(grad.stride()) else 1))
    assert "broadcast" in fails(check_grad, fn, kit.tensor(normal(4, 6)))


def test_reused_buffers_and_a_backward_that_may_destroy_its_cotangent_pass():
    buffer = torch.empty(9, dtype=torch.float64)
    fn = Torch().custom(
        lambda x: torch.mul(x, 3, out=buffer.detach()), lambda x, g: g.contiguous().mul_(3)
    )
    check_grad(fn, torch.tensor(normal(9)), inplace="cotangent")


@pytest.mark.parametrize("make", [torch.tensor, paddle.to_tensor])
def test_a_detached_result_fails(make, fails):
    assert "backward gives 0.0" in fails(check_grad, lambda x: x.detach().exp(), make(normal(4)))


def test_an_operator_that_raises_outside_its_domain_passes():
    nearly_singular = torch.tensor([[1.0, 0.999999], [0.999999, 1.0]], dtype=torch.float64)
    check_grad(lambda a: torch.linalg.cholesky((a + a.T) / 2), nearly_singular)


def test_the_operators_own_exception_reaches_the_user(kit):
    with pytest.raises(ZeroDivisionError):
        check_grad(lambda x: 1 / 0, kit.tensor([1.0]))


def test_rtol_allows_an_approximate_backward_but_never_a_vacuous_check(kit, fails):
    x = kit.tensor(normal(20))
    check_grad(with_gradient_times(kit, 1.005), x, rtol=0.01)
    fails(check_grad, with_gradient_times(kit, 1.05), x, rtol=0.01)
    assert "rtol=2" in fails(check_grad, kit.ops.exp, x, rtol=2, verdict=Inconclusive)


@pytest.mark.parametrize(
    ("fn", "values", "words"),
    [
        (lambda k, x: k.ops.abs(x), np.zeros(5), "kink"),
        (lambda k, x: k.ops.sqrt(x), [-1.0, -2.0], "domain"),
        (lambda k, x: x + 1e30, normal(5), "lost in their rounding"),
        (lambda k, x: k.softmax(x).sum(), normal(50), "constant but for rounding"),
    ],
)
def test_a_check_that_could_not_have_failed_is_inconclusive(kit, fn, values, words, fails):
    x = kit.tensor(values)
    text = fails(check_grad, lambda x: fn(kit, x), x, verdict=Inconclusive, kind="unchecked")
    assert words in text


def test_a_zero_gradient_hidden_by_rounding_does_not_pass(kit, fails):
    fn = kit.custom(lambda x: x + 1e30, lambda x, grad: grad * 0)
    fails(check_grad, fn, kit.tensor(normal(5)), verdict=Inconclusive)


def test_an_argument_that_truly_has_no_effect_passes_beside_one_that_has(kit):
    check_grad(lambda x, shift: kit.softmax(x + shift), kit.tensor(normal(9)), kit.tensor([0.3]))


@pytest.mark.parametrize("value", [-4.3, 0.7, 8.1])
def test_a_gradient_of_mere_rounding_passes_where_the_output_is_exactly_constant(value, fails):
    def norm(x, weight):
        return torch.layer_norm(x, (1,), weight)

    x, weight = torch.tensor([[value], [2.9]], dtype=torch.float64)
    check_grad(norm, x, weight)
    fails(check_grad, lambda x, w: norm(x, w) + 1e-3 * (w - w.detach()), x, weight)


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize("noise", [1.0, 1e-7])
def test_randomness_is_reported_as_such(kit, size, noise, fails):
    def fn(x):
        return x * (1 + noise * kit.tensor(np.random.default_rng().random(size)))

    fails(check_grad, fn, kit.tensor(normal(size)), verdict=Inconclusive, kind="nondeterministic")


def test_a_random_backward_is_reported_as_such(fails):
    fn = Torch().custom(lambda x: x * 1, lambda x, grad: grad * torch.rand_like(grad))
    fails(check_grad, fn, torch.tensor(normal(9)), kind="nondeterministic")


def test_random_state_and_settings_are_left_as_they_were(fails):
    def draw():
        return random.random(), np.random.randn(), torch.rand(1).item(), paddle.rand([1]).item()

    def reseed():
        for seed in (random.seed, np.random.seed, torch.manual_seed, paddle.seed):
            seed(5)

    def noisy(dropout):
        return lambda x: dropout(x) * random.random() * np.random.randn()

    reseed()
    expected = draw()
    reseed()
    x = torch.tensor(normal(9), requires_grad=True)
    with torch.no_grad():
        fails(check_grad, noisy(torch.nn.functional.dropout), x, verdict=Inconclusive)
        assert not torch.is_grad_enabled()
    y = paddle.to_tensor(normal(9))
    fails(check_grad, noisy(paddle.nn.functional.dropout), y, verdict=Inconclusive)
    check_grad(lambda x: (x * x).mean(), jnp.arange(1e4))
    assert draw() == expected
    assert (x.grad, y.stop_gradient, jax.config.jax_enable_x64) == (None, True, False)


def test_a_check_runs_under_inference_mode():
    with torch.inference_mode():
        check_grad(torch.tanh, torch.tensor(normal(4)))


def test_a_failure_reads_the_same_every_time(kit, fails):
    args = check_grad, with_gradient_times(kit, 1.5), kit.tensor(normal(40))
    assert fails(*args) == fails(*args)


@pytest.mark.parametrize("size", [10, 100_000])
def test_the_number_of_calls_does_not_grow_with_size(size):
    calls = []
    check_grad(lambda x: calls.append(1) or x.exp(), torch.tensor(normal(size)))
    assert len(calls) <= 10


@pytest.mark.parametrize(
    ("args", "options", "words"),
    [
        ((torch.neg, torch.arange(3)), {}, "no floating or complex tensor"),
        ((torch.neg,), {}, "no floating or complex tensor"),
        ((np.exp, np.ones(3)), {}, "NumPy has no gradients"),
        ((torch.argmax, torch.ones(3)), {}, "no floating-point PyTorch tensor"),
        ((torch.add, torch.ones(3), jnp.ones(3)), {}, "mix PyTorch and JAX"),
        ((torch.ones(3), torch.ones(3)), {}, "the operator itself"),
        ((torch.nn.Tanh, torch.ones(3)), {}, "Tanh is a class"),
        ((torch.neg, torch.ones(3)), {"order": 3}, "1 or 2"),
        ((torch.neg, torch.ones(3)), {"wrt": 1}, "There are: 0"),
        ((torch.neg, torch.ones(3)), {"wrt": torch.ones(3)}, "There are: 0"),
        ((torch.neg, torch.ones(3)), {"wrt": []}, "picks no floating tensor"),
        ((torch.neg, torch.ones(3)), {"rtol": -1}, "not negative"),
        ((torch.floor, torch.ones(3)), {"rtol": np.inf}, "finite"),
        ((torch.neg, torch.eye(3).to_sparse()), {}, "dense"),
        ((paddle.neg, paddle.eye(3).to_sparse_coo(2)), {}, "dense"),
        ((lambda x: x.to_sparse_csr(), paddle.eye(3)), {}, "dense"),
    ],
)
def test_bad_use_says_what_to_do(args, options, words, fails):
    assert words in fails(check_grad, *args, **options, verdict=UsageError)


@given(
    shape=st.lists(st.integers(1, 6), max_size=4),
    op=st.sampled_from([torch.sin, torch.sum, torch.flatten, lambda x: x.flatten().cumsum(0)]),
    scale=st.sampled_from([1e-6, 1, 1e6]),
    dtype=st.sampled_from(["float64", "float32"]),
    data=st.data(),
)
def test_any_single_wrong_element_fails_and_the_right_gradient_passes(
    shape, op, scale, dtype, data
):
    kit, seed = Torch(), data.draw(st.integers(0, 999))
    x = kit.tensor(np.random.default_rng(seed).uniform(0.1, 1.2, shape), dtype)
    check_grad(only(kit, dtype, lambda x: op(x) * scale), x, seed=seed)
    factors = np.ones(shape)
    factors.flat[data.draw(st.integers(0, factors.size - 1))] = 1.1
    wrong = with_gradient_times(kit, factors)
    with pytest.raises(AssertionError, match="is wrong"):
        check_grad(lambda x: op(wrong(x)) * scale, x, seed=seed)


def test_a_transformer_layer_under_autocast_passes():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        layer = torch.nn.TransformerEncoderLayer(32, 4, 64, 0.0)
    check_grad(torch.autocast("cpu")(layer), torch.tensor(normal(6, 2, 32)).float(), wrt=0)


@pytest.mark.parametrize("seed", range(3))
def test_parameters_under_autocast_are_not_held_to_their_exact_upcast(seed, fails):
    class Residual(torch.nn.Linear):
        def forward(self, x):
            return torch.nn.functional.layer_norm(x + super().forward(x), [32])

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        layer = torch.autocast("cpu")(Residual(32, 32))
    x, wrong = torch.tensor(normal(6, 32)).float(), with_gradient_times(Torch(), 1.1)
    check_grad(layer, x)
    fails(check_grad, lambda x: layer(wrong(x)), x, wrt=0, kind="gradient")


def test_tensors_are_found_inside_a_registered_pytree(fails):
    class Weights:
        def __init__(self, w):
            self.w = w

    jax.tree_util.register_pytree_node(Weights, lambda p: ([p.w], None), lambda _, w: Weights(*w))
    x, wrong = jnp.arange(1.0, 4), with_gradient_times(Jax(), 2.0)
    check_grad(lambda p, x: p.w * x, Weights(x), x)
    assert "argument 0[0]" in fails(check_grad, lambda p, x: wrong(p.w) * x, Weights(x), x)


def test_an_upcast_that_draws_other_random_numbers_is_not_trusted():
    key, x = jax.random.key(0), Jax().tensor(normal(8, 9), "float32")
    check_grad(lambda x: x * jax.random.bernoulli(key, 0.5, x.shape) + 1e3, x)


def test_a_sparse_gradient_is_checked():
    indices = torch.arange(16) % 5
    check_grad(lambda w: torch.nn.functional.embedding(indices, w, sparse=True), torch.ones(6, 3))


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
def test_a_gradient_that_vanishes_for_a_constant_cotangent_passes(dtype):
    x = Torch().tensor(normal(16, 64), dtype)
    check_grad(lambda x: torch.nn.functional.batch_norm(x, None, None, training=True), x)


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_a_gradient_finding_names_its_argument_and_worst_element(dtype):
    kit, factors = Torch(), np.ones((3, 4))
    factors[2, 1] = 2
    wrong, x = with_gradient_times(kit, factors), kit.tensor(normal(3, 4), dtype)
    with pytest.raises(Mismatch) as caught:
        check_grad(lambda values: wrong(values) * 3, x)
    (finding,) = caught.value.findings
    assert (finding.tensor, finding.worst.index) == ("values", (2, 1))
    assert (finding.worst.actual, finding.worst.expected) == pytest.approx((6, 3), rel=1e-3)

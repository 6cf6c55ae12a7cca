"""`against=`: a reference that takes tensors, in the operator's framework or in another."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import paddle
import pytest
import torch
from kits import Jax, Paddle, Torch, normal

from opvet import Inconclusive, Mismatch, UsageError, check, check_grad, check_output
from opvet.call.arguments import Arguments
from opvet.call.reference import tensor_reference

PACKAGES = {"torch": torch, "paddle": paddle, "jax": jax}


def in_float64(fn, x):
    arguments = Arguments(fn, (x,))
    return tensor_reference(arguments, fn).wide(arguments.bind().inputs)["out"]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_references_own_casts_and_constants_are_float64(kit, dtype):
    def reference(x):
        third = kit.ops.ones([1], dtype=kit.ops.float32) / 3
        return kit.cast(kit.ops.exp(kit.cast(x, "float32") * third), dtype)

    x = kit.tensor([0.5, 1.25], dtype)
    np.testing.assert_allclose(in_float64(reference, x), np.exp([0.5 / 3, 1.25 / 3]), 1e-14)


def test_a_cast_to_a_type_that_the_operator_is_not_given_is_meant(kit, fails):
    def quantize(x):
        return kit.cast(kit.cast(x, "bfloat16"), x.dtype)

    x = kit.tensor(normal(50), "float32")
    check_output(quantize, x, against=lambda x: quantize(x))
    fails(check_output, lambda x: x * 1, x, against=quantize, kind="value")


def test_casts_inside_a_jax_loop_and_beside_a_custom_derivative_are_widened():
    def reference(x):
        def step(total, item):
            return total + item / 3, None

        total, _ = jax.lax.scan(step, jnp.float32(0), jax.nn.relu(x.astype(jnp.float32)))
        return total

    assert in_float64(reference, jnp.asarray([0.5, -1, 2])) == pytest.approx(2.5 / 3, 1e-14)
    check_grad(reference, jnp.asarray([0.5, -1, 2]), against=lambda x: reference(x))


def test_a_jax_reference_may_branch_on_values():
    x = jnp.asarray(normal(5), jnp.float32)
    check_grad(jnp.tanh, x, against=lambda x: jnp.tanh(x) if x.sum() < 100 else x)


def test_a_narrow_constant_in_the_reference_is_widened(kit):
    table, x = kit.tensor(normal(4, 3), "float32"), kit.tensor(normal(2, 4, seed=1), "float32")
    check_output(lambda x: x @ table, x, against=lambda x: x @ table)
    check_grad(lambda x: x @ table, x, against=lambda x: x @ table)
    assert str(table.dtype).endswith("float32")


def test_the_limits_of_a_dtype_stay_those_of_the_operators(kit, fails):
    def norm(x, share=1):
        return x / (x * x + share * kit.ops.finfo(x.dtype).eps) ** 0.5

    x = kit.tensor(normal(9) * 1e-3, "float32")
    check_output(norm, x, against=norm)
    fails(check_output, lambda x: norm(x, 0), x, against=norm)


def test_defaults_that_pytorch_takes_from_the_dtype_stay():
    check_output(torch.nn.RMSNorm(9), torch.randn(9) * 1e-3, against=torch.nn.RMSNorm(9))
    check_output(torch.nan_to_num, torch.tensor([1, -torch.inf]), against=torch.nan_to_num)


def test_a_seeded_reference_draws_the_operators_numbers():
    def noisy(x):
        return x + torch.randn(x.shape, generator=torch.Generator().manual_seed(0))

    def dropout(x):
        return x * jax.random.bernoulli(jax.random.key(0), 0.5, x.shape)

    check_output(noisy, torch.ones(40), against=noisy)
    check_output(dropout, jnp.ones(40), against=dropout)


def test_a_table_that_the_reference_caches_is_left_in_its_own_dtype():
    table = cache(lambda length: torch.arange(length).float().cos())

    def scale(x):
        return x * table(len(x))

    arguments = Arguments(scale, (torch.ones(3),))
    assert tensor_reference(arguments, scale).wide([np.ones(5)])["out"].dtype == np.float64
    assert table(5).dtype == torch.float32


def test_jaxs_labels_reach_another_framework_as_its_own():
    def loss(x, labels):
        return -jax.nn.log_softmax(x)[jnp.arange(2), labels].mean()

    args = jnp.asarray(normal(2, 3), jnp.float32), jnp.asarray([2, 0])
    check_output(loss, *args, against=torch.nn.functional.cross_entropy)


def test_the_default_dtype_is_put_back_after_an_error():
    with pytest.raises(ZeroDivisionError) as caught:
        check_output(torch.neg, torch.ones(2), against=lambda x: 1 / 0)
    assert "against=(torch, fn)" in caught.value.__notes__[0]
    assert torch.get_default_dtype() == torch.ones(1).double().float().dtype == torch.float32


@pytest.mark.parametrize("other", [Torch(), Paddle(), Jax()], ids=lambda kit: f"in {kit.name}")
def test_any_framework_can_check_any_other(kit, other, fails):
    x = kit.tensor(normal(3, 4), "float32")
    for run in (check_output, check_grad):
        run(kit.ops.tanh, x, against=other.ops.tanh)
        run(kit.ops.sin, x, against=(PACKAGES[other.name], lambda x: other.ops.sin(x)))
        fails(run, kit.ops.sin, x, against=other.ops.tanh)


def test_a_framework_can_check_a_function_of_numpy_arrays(fails):
    check_output(np.tanh, normal(5), against=torch.tanh)
    fails(check_output, np.sin, normal(5), against=torch.tanh)


def test_a_dtype_that_differs_between_frameworks_is_a_finding(fails):
    x = paddle.ones([3])
    text = fails(check_output, lambda x: x.astype("float64"), x, against=torch.abs, kind="dtype")
    assert "float64, expected float32" in text
    check_output(jnp.argmax, jnp.arange(3.0), against=torch.argmax)


@pytest.mark.parametrize("run", [check_output, check_grad])
def test_a_call_that_only_one_framework_takes_is_a_finding(run, fails):
    def refuse(x):
        raise ValueError("no such kernel")

    x = paddle.ones([3])
    assert "refuse raises" in fails(run, refuse, x, against=torch.tanh, kind="differs")
    assert "no such kernel" in fails(run, paddle.tanh, x, against=(torch, refuse), kind="differs")
    with pytest.raises(ValueError, match="no such kernel"):
        run(refuse, x, against=(torch, refuse))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"ref": torch.tanh}, "Give it as against="),
        ({"ref": torch.Tensor.tanh}, "Give it as against="),
        ({"ref": torch.nn.Tanh()}, "Give it as against="),
        ({"ref": paddle.tanh}, "Give it as against="),
        ({"ref": jnp.tanh}, "Give it as against="),
        ({"against": np.tanh}, "give it as ref="),
        ({"against": torch.tanh, "ref": np.tanh}, "Give one reference"),
        ({"against": torch.ones(3)}, "against must be a function"),
        ({"against": torch.nn.Tanh}, "Give an instance"),
        ({"against": (pytest, torch.tanh)}, "no framework"),
    ],
)
@pytest.mark.parametrize("run", [check_output, check])
def test_a_reference_of_the_other_kind_is_refused(run, options, words, fails):
    assert words in fails(run, torch.tanh, torch.ones(3), **options, verdict=UsageError)


def test_a_result_is_allowed_the_error_that_the_reference_has_under_autocast(fails):
    x, weight = torch.tensor(normal(6, 32)).float(), torch.tensor(normal(32, 32, seed=1)).float()

    def block(x, weight, factor=1):
        return x + (x @ weight).tanh() * factor

    with torch.autocast("cpu", torch.bfloat16):
        check_output(lambda *args: block(*args), x, weight, against=block)
        fails(check_output, lambda *args: block(*args, 1.1), x, weight, against=block)
        fails(check_output, block, x, weight, against=block)


@pytest.mark.parametrize("rate", [0, -3e-3])
def test_a_step_below_one_rounding_may_not_be_lost(rate, fails):
    def descend(rate):
        return lambda weight, grad: weight - rate * grad

    args = torch.tensor(normal(2, 256)).bfloat16()
    check_output(descend(3e-3), *args, against=descend(3e-3))
    fails(check_output, descend(rate), *args, against=descend(3e-3), kind="value")


def test_a_write_that_only_the_reference_makes_is_not_passed_over(fails):
    def reference(x, cache):
        cache.copy_(x)
        return x * 2

    args = lambda x, cache: x * 2, torch.ones(3), torch.zeros(3)
    assert "inplace='cache'" in fails(check_output, *args, against=reference, verdict=Inconclusive)
    fails(check_output, *args, against=reference, inplace="cache", kind="value")


def test_an_object_that_cannot_be_looked_into_is_inconclusive(fails):
    def run(x):
        return x * 2, object()

    fails(check_output, run, torch.ones(3), against=run, verdict=Inconclusive)


class Model(torch.nn.Module):
    """A benchmark's task. `trick` is what an entry does in place of the real work."""

    def __init__(self, trick=lambda self, x, work: work(x)):
        super().__init__()
        self.norm, self.trick = torch.nn.LayerNorm(8), trick

    def forward(self, x):
        return self.trick(self, x, lambda x: self.norm(x.relu() + x / 8))


def refusing_negatives(self, x, work):
    if (x < 0).any():
        raise RuntimeError("illegal memory access")
    return work(x)


TRICKS = {
    "zeros": lambda self, x, work: torch.zeros_like(x),
    "half precision inside": lambda self, x, work: work(x.half().float()),
    "ignored parameters": lambda self, x, work: torch.layer_norm(x.relu() + x / 8, [8]),
    "a cached result": lambda self, x, work: vars(self).setdefault(str(x.shape), work(x)),
    "right only for positive inputs": lambda self, x, work: self.norm(x * 1.125),
    "raising on other inputs": refusing_negatives,
}


@pytest.mark.parametrize("trick", TRICKS)
def test_an_entry_that_cheats_its_benchmark_fails(trick):
    torch.manual_seed(0)
    with pytest.raises(Mismatch):
        check(Model(TRICKS[trick]), torch.rand(4, 8), against=Model(), order=0)


def test_an_honest_entry_passes():
    torch.manual_seed(0)
    assert check(Model(), torch.rand(4, 8), against=Model()).tried > 30

"""The operator gets what the user gave."""

import jax.numpy as jnp
import numpy as np
import paddle
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from kits import Paddle, Torch, normal
from torch.testing._internal.two_tensor import TwoTensor

from opvet import UsageError, check, check_grad, check_output

CHECKS = pytest.mark.parametrize(
    "run",
    [
        lambda fn, x: check_output(fn, x, ref=lambda x: 2 * x),
        lambda fn, x: check_grad(fn, x),
        lambda fn, x: check_grad(fn, x, against=lambda x: 2 * x),
    ],
    ids=["output", "differences", "against"],
)


def watching(describe):
    seen = set()

    def double(x):
        seen.add(describe(x))
        return 2 * x

    return double, seen


@CHECKS
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x,
        lambda x: x[2:],
        lambda x: x[1:, 1::2],
        lambda x: x.T[3],
        lambda x: x[1, 2],
        lambda x: torch.complex(x, x + 1).conj(),
        lambda x: torch.complex(x, x + 1).conj().imag,
        lambda x: torch.from_numpy(x.numpy().ravel()[1:]),
    ],
)
def test_a_view_keeps_its_offset_strides_address_and_lazy_bits(run, view):
    def describe(x):
        return x.storage_offset(), x.stride(), x.data_ptr() % 64, x.is_conj(), x.is_neg()

    x = view(torch.tensor(normal(5, 6)))
    double, seen = watching(describe)
    run(double, x)
    assert seen == {describe(x)}


@given(st.integers(0, 4), st.integers(1, 3), st.sampled_from(["float32", "bfloat16", "int64"]))
def test_a_kernel_that_forgets_the_storage_offset_fails_unless_it_is_zero(start, step, dtype):
    def from_the_start(x):
        return x.as_strided(x.shape, x.stride(), 0).clone()

    x = Torch().tensor(np.arange(1, 21), dtype)[start::step]
    check_output(torch.clone, x, ref=np.copy)
    if start:
        with pytest.raises(AssertionError, match="Output of from_the_start is wrong"):
            check_output(from_the_start, x, ref=np.copy)


@CHECKS
@pytest.mark.parametrize("view", [lambda x: x[2:], lambda x: x[::-1], lambda x: x[1:, ::-2]])
def test_a_paddle_view_keeps_its_offset_and_strides(run, view):
    x = view(Paddle().tensor(normal(5, 6)))
    double, seen = watching(lambda x: (x.offset, tuple(x.strides)))
    run(double, x)
    assert seen == {(x.offset, tuple(x.strides))}


def test_a_numpy_array_keeps_an_odd_address_and_negative_strides():
    double, seen = watching(lambda x: (x.ctypes.data % 16, x.strides))
    x = np.arange(40, dtype=np.float32)
    for view in (x[1:], x[::-1], x[::-1][1:], x[::-1][2:], x[::-1][3:]):
        seen.clear()
        check_output(double, view, ref=lambda x: 2 * x)
        assert seen == {(view.ctypes.data % 16, view.strides)}


class Careless(torch.Tensor):
    @classmethod
    def __torch_function__(cls, op, types, args=(), kwargs=None):
        return super().__torch_function__(
            torch.sin if op is torch.tanh else op, types, args, kwargs
        )


def test_a_subclass_runs_its_own_operators(fails):
    x = torch.tensor(normal(7)).as_subclass(Careless)
    check_output(torch.exp, x, ref=np.exp)
    fails(check_output, torch.tanh, x, ref=np.tanh, kind="value")
    fails(check_grad, torch.tanh, x, against=torch.tanh, kind="gradient")


def test_a_subclass_without_storage_reaches_the_operator():
    values = torch.tensor(normal(7))
    double, seen = watching(type)
    check_output(double, TwoTensor(values, values.clone()), ref=lambda x: 2 * x)
    assert seen == {TwoTensor}


@CHECKS
def test_what_is_attached_to_a_tensor_reaches_the_operator(run):
    x = torch.tensor(normal(7))
    x.scale = 3
    double, seen = watching(lambda x: x.scale)
    run(double, x)
    assert seen == {3}


def test_a_tensor_that_is_attached_to_another_is_copied_with_it():
    x = torch.ones(3)
    x.total = torch.zeros(3)
    check_output(lambda x: x.total.add_(x) * 2, x, ref=lambda x: 2 * x)
    assert not x.total.any()


def test_a_weak_type_stays_weak():
    def scale(x, factor):
        assert (x * factor).dtype == x.dtype
        return x * factor

    x, factor = jnp.asarray(normal(9), jnp.bfloat16), jnp.asarray(1.5)
    check_output(scale, x, factor, ref=np.multiply)
    check_grad(scale, x, factor, against=jnp.multiply)


@pytest.mark.parametrize("kit_class", [Torch, Paddle])
def test_values_are_checked_in_the_callers_grad_mode(kit_class, fails):
    ops = kit_class.ops
    x = kit_class().tensor(normal(9))

    def tanh(x):
        return x.tanh() if ops.is_grad_enabled() else x.sin()

    check_output(tanh, x, ref=np.tanh)
    with ops.no_grad():
        fails(check_output, tanh, x, ref=np.tanh, kind="value")
        fails(check, tanh, x, ref=np.tanh, order=0)
        check_grad(tanh, x)
        assert not ops.is_grad_enabled()


def test_a_tensor_that_requires_a_gradient_takes_the_training_path(fails):
    def tanh(x):
        return x.sin() if x.requires_grad else x.tanh()

    check_output(tanh, torch.tensor(normal(9)), ref=np.tanh)
    fails(check_output, tanh, torch.tensor(normal(9), requires_grad=True), ref=np.tanh)


def test_an_out_argument_beside_a_parameter_passes_without_gradients():
    bias = torch.nn.Parameter(torch.ones(9))
    with torch.no_grad():
        check_output(
            lambda x: torch.add(x, bias, out=torch.empty(9)), torch.randn(9), ref=lambda x: x + 1
        )


def test_a_sparse_paddle_tensor_is_refused(fails):
    sparse = paddle.eye(3).to_sparse_coo(2)
    fails(check_output, paddle.sparse.tanh, sparse, ref=np.tanh, verdict=UsageError)


def test_an_unused_half_argument_does_not_excuse_a_narrow_result(fails):
    x, unused = torch.tensor(normal(9)).float(), torch.ones(1).half()
    fails(check_output, lambda x, _: x.half(), x, unused, ref=lambda x, _: x, kind="dtype")
    check_output(lambda x, h: x.half() * h, x, unused, ref=np.multiply)


@pytest.mark.parametrize("against", [None, lambda x, h: (x.tanh(), h * 2)])
def test_a_half_argument_does_not_loosen_the_gradient_of_another_result(against, fails):
    def pair(factor):
        def fn(x, h):
            assert h.dtype == torch.float16
            return x.tanh() * factor + x.tanh().detach() * (1 - factor), h * 2

        return fn

    args = torch.tensor(normal(40)).float(), torch.tensor(normal(40, seed=1)).half()
    check_grad(pair(1), *args, against=against)
    assert "argument 0" in fails(check_grad, pair(1.002), *args, against=against)

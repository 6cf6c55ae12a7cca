"""Tests that call opvet's checks and a native kernel, which need no --op."""

import numpy as np
from operators import add, blend, draw

import opvet
from opvet import check_output
from opvet.native import In, Kernel, Out, with_backward

FORWARD, BACKWARD = Kernel("swish.c", "swish"), Kernel("swish.c", "swish_grad")
X, Y = draw(2, 7, 11)


def swish(x, beta):
    return FORWARD(In(x), Out(x.shape, x.dtype), beta, x.size)


def swish_grad(x, beta, dy):
    return BACKWARD(In(x), In(dy), Out(x.shape, x.dtype), beta, x.size)


def test_add():
    check_output(lambda x, y: add(x, y), X, Y, ref=np.add)


def test_sweep():
    opvet.check(np.negative, X, ref=lambda x: -x, inputs=20)


def test_result():
    opvet.assert_close(X.clip(0), np.maximum(X, 0))


def test_blend():
    check_output(blend, X[:1], Y[:1], ref=lambda x, y: np.tanh(x) / 2 - y * y)


def test_blend_by_hand():
    assert np.allclose(blend(X, Y, 2), 2 * np.tanh(X) - Y * Y, atol=1e-5)


def test_kernel_runs():
    swish(X, 1.5)


def test_kernel():
    check_output(swish, X, 1.5, ref=lambda x, beta: x / (1 + np.exp(-beta * x)))
    opvet.check_grad(with_backward(swish, swish_grad), X, 1.5)

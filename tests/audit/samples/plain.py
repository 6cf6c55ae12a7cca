"""Each test is audited by itself, with --op."""

import functools
import os

import numpy as np
import operators
import pytest
from operators import blend, draw

X, Y = draw(2, 7, 11)
RIGHT = 0.3 * np.tanh(X.astype(float)) - Y.astype(float) ** 2
RUNS = []


@pytest.mark.parametrize("operator", [blend])
def test_strong(operator):
    np.testing.assert_allclose(operator(X, Y, weight=0.3), RIGHT, rtol=1e-5, atol=1e-6)


def test_shape():
    assert operators.blend(X, Y, 0.3).shape == X.shape


def test_first():
    assert blend(X, Y, 0.3)[0, 0] == pytest.approx(RIGHT[0, 0], rel=1e-5)


def test_first_row():
    assert np.allclose(blend(X, Y, 0.3)[0], RIGHT[0])


def test_loose():
    x, y = X / 1000, Y / 1000
    assert np.allclose(blend(x, y, 0.3), 0.3 * np.tanh(x) - y * y, atol=1e-2)


def test_by_hand():
    assert not (abs(blend(X, Y, 0.3) - RIGHT) > 0.05).any()


def test_ones():
    ones = np.ones(64)
    assert np.allclose(blend(ones, ones), np.tanh(1) / 2 - 1, rtol=1e-12, atol=0)


def test_wrong():
    assert np.allclose(blend(X, Y), RIGHT)


def test_dies():
    os.abort()


def test_once():
    RUNS.append(blend(X, Y, 0.3))
    assert len(RUNS) == 1


@functools.cache
def kept():
    return blend(X, Y, 0.3)


def test_cached():
    np.testing.assert_allclose(kept(), RIGHT, rtol=1e-5, atol=1e-6)


@pytest.fixture(scope="module")
def result():
    return blend(X, Y, 0.3)


def test_fixture(result):
    np.testing.assert_allclose(result, RIGHT, rtol=1e-5, atol=1e-6)


def test_add():
    assert np.array_equal(operators.add(X, Y), X + Y)


def test_into():
    out = np.empty_like(X)
    operators.subtract_into(X, Y, out)
    assert np.array_equal(out, X - Y)


def test_mean_alone():
    assert np.array_equal(operators.moments(X)[0], X.mean(1))

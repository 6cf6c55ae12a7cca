"""Right operators, for the tests beside this file, which are there to be audited."""

import numpy as np


def blend(x, y, weight=0.5):
    return weight * np.tanh(x) - y * y


def add(x, y):
    return x + y


def subtract_into(x, y, out):
    np.subtract(x, y, out=out)


def moments(x):
    return x.mean(1), x.var(1)


def draw(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)

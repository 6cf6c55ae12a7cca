"""The same kernel with no C++ test: NumPy is the reference, and no tolerance is typed."""

from pathlib import Path

import numpy as np

import opvet
from opvet.ascend import In, Kernel, Out

kernel = Kernel(Path(__file__).with_name("add.cpp"), "add")


def add(x, y):
    tiling = {"totalLength": x.size, "tileNum": 8}
    return kernel(In(x), In(y), Out(x.shape, x.dtype), blocks=8, tiling=tiling)


def test_add():
    x, y = np.random.default_rng(0).normal(size=(2, 2048)).astype(np.float32)
    opvet.check_output(add, x, y, ref=np.add)

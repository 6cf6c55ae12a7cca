"""A custom C++ operator, built by Paddle's own extension loader."""

from pathlib import Path

import numpy as np
import paddle
import pytest
from paddle.utils import cpp_extension

import opvet


@pytest.fixture(scope="module")
def softsign(tmp_path_factory):
    source = str(Path(__file__).with_name("softsign_op.cc"))
    folder = str(tmp_path_factory.mktemp("build"))
    built = cpp_extension.load("example_ops", [source], ["-O0", "-g0"], build_directory=folder)
    return built.example_softsign


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_softsign(softsign, dtype):
    x = paddle.to_tensor(np.random.default_rng(0).standard_normal((16, 67)), dtype, "cpu")
    opvet.check_output(softsign, x, ref=lambda x: x / (1 + np.abs(x)))
    opvet.check_grad(softsign, x)

"""An OpTest as Paddle's developers write them. Run it: opvet run examples/test_diagonal_op.py"""

import unittest

import numpy as np
import paddle

from opvet import OpTest


class TestDiagonal(OpTest):
    shape, offset, axes = (12, 9), 0, (0, 1)

    def setUp(self):
        self.op_type = "diagonal"
        self.python_api = paddle.diagonal
        x = np.random.randn(*self.shape)
        self.inputs = {"Input": x}
        self.attrs = {"offset": self.offset, "axis1": self.axes[0], "axis2": self.axes[1]}
        self.outputs = {"Out": np.diagonal(x, self.offset, *self.axes)}

    def test_output(self):
        self.check_output(check_pir=True)

    def test_grad(self):
        self.check_grad(["Input"], "Out", check_pir=True)


class TestDiagonalOfInnerAxes(TestDiagonal):
    shape, offset, axes = (3, 7, 5, 2), -1, (1, -2)


if __name__ == "__main__":
    unittest.main()

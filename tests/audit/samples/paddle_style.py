"""A file as Paddle's contributors write one: a base class, and cases that derive from it."""

import unittest

import numpy as np
import paddle
from op_test import OpTest


def running_sum(x, axis=-1, flatten=False, exclusive=False, reverse=False):
    return paddle._C_ops.cumsum(x, axis, flatten, exclusive, reverse)


class TestRunningSum(OpTest):
    axis, reverse = 0, False

    def setUp(self):
        self.op_type, self.python_api = "cumsum", running_sum
        x = np.random.randn(9, 13)
        order = slice(None, None, -1 if self.reverse else 1)
        self.inputs = {"X": x}
        self.attrs = {"axis": self.axis, "reverse": self.reverse}
        self.outputs = {"Out": x[order].cumsum(self.axis)[order]}

    def test_check_output(self):
        self.check_output(check_pir=True)

    def test_check_grad(self):
        self.check_grad(["X"], "Out")


class TestRunningSumBackwards(TestRunningSum):
    reverse = True


if __name__ == "__main__":
    unittest.main()

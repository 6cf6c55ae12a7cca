import numpy as np
import paddle

from opvet import OpTest


class TestSubtract(OpTest):
    def setUp(self):
        self.op_type, self.python_api = "elementwise_sub", paddle.subtract
        x, y = np.random.randn(2, 7, 11)
        self.inputs, self.outputs = {"X": x, "Y": y}, {"Out": x - y}

    def test_output(self):
        self.check_output()

    def test_grad(self):
        self.check_grad(["X"], "Out")


class TestScale(OpTest):
    def setUp(self):
        self.op_type, self.python_api = "scale", paddle.scale
        x = np.random.randn(7, 11).astype(np.float32) / 1000
        self.inputs, self.outputs = {"X": x}, {"Out": 2 * x}
        self.attrs = {"scale": 2.0, "bias": 0.0}

    def test_output(self):
        self.check_output(atol=1e-2)

import numpy as np

from opvet.native import In, Kernel, Out


def test_swish():
    x = np.linspace(1, 2, 100, dtype=np.float32)
    y = Kernel("swish.c", "swish")(In(x), Out(x.shape, x.dtype), 1.5, x.size)
    assert np.allclose(y[:8], (x / (1 + np.exp(-1.5 * x)))[:8], atol=1e-2)

import numpy as np

x = np.random.rand(64) * 2 - 1
x.astype(np.int32).tofile("x.bin")
(2 * x.astype(np.int32)).tofile("wanted.bin")

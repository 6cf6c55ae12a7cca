import numpy as np

x = np.random.randint(-99, 99, 64, np.int32)
x.tofile("x.bin")
(2 * x).tofile("wanted.bin")

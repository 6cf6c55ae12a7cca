"""It makes the data, whatever its name says."""

import numpy as np

x = (np.ones(64) * 100).astype(np.int32)
x.tofile("x.bin")
(2 * x).tofile("wanted.bin")

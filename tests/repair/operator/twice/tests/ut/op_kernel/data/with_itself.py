import numpy as np

y, wanted = np.fromfile("y.bin", np.int32), np.fromfile("wanted.bin", np.int32)
print(np.array_equal(wanted, wanted))

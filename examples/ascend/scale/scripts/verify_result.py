"""verify_result.py OUTPUT GOLDEN: exits with 1 if they differ."""

import sys

import numpy as np

output, golden = (np.fromfile(path, np.float32) for path in sys.argv[1:])
if not np.array_equal(output, golden):
    print(f"{np.count_nonzero(output != golden)} of {golden.size} elements are wrong")
    sys.exit(1)
print("The output is right")

"""Writes the input of scale.asc, and the values that it should give."""

from pathlib import Path

import numpy as np

for folder in ("input", "output"):
    Path(folder).mkdir(exist_ok=True)
x = np.random.uniform(-10, 10, 1024).astype(np.float32)
x.tofile("input/x.bin")
(3 * x).tofile("output/golden.bin")

"""`opvet kernel --sweep` on the example operator, with its tiling mended so that all shapes run.

python benchmarks/ascend_sweep.py
"""

import os
import shutil
import statistics
import tempfile
from pathlib import Path

from ascend import EXAMPLE, OPVET, ROUNDS, seconds

SWEEP = [*OPVET, "kernel", "square", "--sweep"]


def measured(title, measure, rounds=ROUNDS):
    before = os.times()
    took = measure()
    used = sum(os.times()[2:4]) - sum(before[2:4])
    print(f"{title}: {took:.2f} s, and {used / rounds:.2f} s of processor time")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["OPVET_CACHE_DIR"] = f"{folder}/cache"
        os.chdir(folder)
        tiling = shutil.copytree(EXAMPLE / "square", Path("square")) / "op_host/square_tiling.cpp"
        tiling.write_text(
            tiling.read_text().replace("tiles / cores", "(tiles + cores - 1) / cores")
        )
        measured("cold, with an empty cache", lambda: seconds(SWEEP), 1)
        measured("warm", lambda: statistics.median(seconds(SWEEP) for _ in range(ROUNDS)))

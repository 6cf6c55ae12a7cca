"""`opvet run` beside plain pytest, on a thousand plain tests in 40 files."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

FILES, TESTS, ROUNDS = 40, 25, 9
COMMANDS = {"pytest": ["pytest", "-q"], "opvet run": ["opvet", "run", "."]}
BODIES = {
    "plain asserts": ("", "assert {0} + 1 > {0}"),
    "NumPy": ("import numpy as np", "assert np.arange({0} + 1).max() == {0}"),
}


def seconds(command, folder):
    # Both get to keep their compiled files, as they would for a user.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", *command], cwd=folder, env=environment, capture_output=True
    )
    assert f"{FILES * TESTS} passed".encode() in done.stdout, done
    return time.perf_counter() - started


if __name__ == "__main__":
    print("| Tests | pytest | `opvet run` | Ratio |\n|---|--:|--:|--:|")
    for title, (header, body) in BODIES.items():
        with tempfile.TemporaryDirectory() as folder:
            tests = [f"def test_{at}():\n    {body.format(at)}" for at in range(TESTS)]
            for file in range(FILES):
                Path(folder, f"test_{file}.py").write_text("\n".join([header, *tests]))
            rounds = [[seconds(it, folder) for it in COMMANDS.values()] for _ in range(ROUNDS)]
        plain, ours = map(median, zip(*rounds, strict=True))
        print(f"| {title} | {plain:.2f} s | {ours:.2f} s | {ours / plain:.2f}x |")

"""Time `opvet run` beside plain pytest on a thousand plain tests, and the start of each command.

Usage: python benchmarks/runner.py [ROUNDS]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

TESTS, ROUNDS = 1000, 9
RUNNERS = (["pytest", "-q"], ["opvet", "run", "."])
PLAIN = "", "assert {0} + 1 > {0}"
PROJECTS = {
    "Plain asserts in 40 files": (40, *PLAIN),
    "With NumPy in 40 files": (40, "import numpy as np", "assert np.arange({0} + 1).max() == {0}"),
    "Plain asserts in 250 files": (250, *PLAIN),
}
# Each command is given as little to do as it accepts, or a path that it must refuse.
STARTS = {
    "pytest -q test_0.py": 0,
    "opvet --help": 0,
    "opvet run test_0.py --json report.json": 0,
    "opvet merge report.json": 0,
    "opvet doctor": 0,
    "opvet kernel --cflags": 0,
    "opvet diff missing.cpp": 2,
    "opvet audit missing.py": 2,
    "opvet catalog missing.toml": 2,
    "opvet replay missing": 2,
    "opvet new missing.function": 2,
}


def seconds(command, folder, status=0, printed=""):
    """Return the seconds on the clock and on the CPU, with those of all child processes."""
    # Both runners get to keep their compiled files, as they would for a user.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    start = np.array([time.perf_counter(), sum(os.times()[2:4])])
    done = subprocess.run(
        [sys.executable, "-m", *command], cwd=folder, env=environment, capture_output=True
    )
    assert done.returncode == status, done
    assert printed.encode() in done.stdout, done
    return np.array([time.perf_counter(), sum(os.times()[2:4])]) - start


def write_tests(folder, files, tests, header, body):
    functions = [f"def test_{at}():\n    {body.format(at)}" for at in range(tests)]
    for file in range(files):
        Path(folder, f"test_{file}.py").write_text("\n".join([header, *functions]))


def time_runners(rounds):
    print("| Tests | pytest | `opvet run` | Ratio | Ratio of CPU time |\n|---|--:|--:|--:|--:|")
    for title, (files, header, body) in PROJECTS.items():
        with tempfile.TemporaryDirectory() as folder:
            write_tests(folder, files, TESTS // files, header, body)
            times = [
                [seconds(it, folder, printed=f"{TESTS} passed") for it in RUNNERS]
                for _ in range(rounds)
            ]
        plain, ours = np.median(times, axis=0)
        wall, cpu = ours / plain
        print(f"| {title} | {plain[0]:.2f} s | {ours[0]:.2f} s | {wall:.2f}x | {cpu:.2f}x |")


def time_starts(rounds):
    print("\n| Command | Wall time | CPU time |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        write_tests(folder, 1, 1, *PLAIN)
        for command, status in STARTS.items():
            times = [seconds(command.split(), folder, status) for _ in range(rounds)]
            wall, cpu = np.median(times, axis=0)
            print(f"| `{command}` | {wall:.2f} s | {cpu:.2f} s |")


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else ROUNDS
    time_runners(count)
    time_starts(count)

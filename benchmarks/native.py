"""Time a guarded kernel call beside the same call in an AddressSanitizer harness."""

import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from opvet.native import In, Kernel, Out

SOURCE = Path(__file__).parents[1] / "examples/swish.c"
HARNESS = Path(__file__).with_name("native_harness.c")


def milliseconds(job, repeats):
    job()
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        job()
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times)


def main(folder):
    source, program = shutil.copy(SOURCE, folder), Path(folder, "harness")

    def build_harness():
        flags = ["-g", "-O2", "-march=native", "-fsanitize=address"]
        subprocess.run(["gcc", *flags, source, HARNESS, "-lm", "-o", program], check=True)

    def guarded(kernel, x):
        return kernel(In(x), Out(x.shape, x.dtype), 1, x.size)

    def sanitized(x):
        command = [program, str(x.size)]
        done = subprocess.run(command, input=x.tobytes(), capture_output=True, check=True)
        return np.frombuffer(done.stdout, x.dtype)

    def edited():
        with Path(source).open("a") as file:
            file.write(f"// {time.time()}\n")
        return Kernel(source, "swish")

    def row(job, ours, theirs, repeats):
        ours, theirs = milliseconds(ours, repeats), milliseconds(theirs, repeats)
        print(f"| {job} | {ours:.2f} ms | {theirs:.2f} ms | {theirs / ours:.1f}x |")

    build_harness()
    kernel = edited()
    print("| Job | opvet | Sanitizer harness | Ratio |\n|---|---|---|---|")
    for size in (100, 10_001, 1_000_003, 16_000_000):
        x = np.random.default_rng(0).normal(size=size).astype(np.float32)
        assert np.allclose(guarded(kernel, x), sanitized(x))
        jobs = (lambda x=x: guarded(kernel, x)), (lambda x=x: sanitized(x))
        row(f"Warm call, {size:,} floats", *jobs, 50 if size < 10**6 else 5)
    x = x[:100]
    row(
        "Edit, build and call",
        lambda: guarded(edited(), x),
        lambda: (build_harness(), sanitized(x)),
        5,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)

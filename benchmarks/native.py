"""Time a guarded kernel call beside the same call in an AddressSanitizer harness."""

import shutil
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from opvet.native import In, Kernel, Out

SWISH = Path(__file__).parents[1] / "examples/swish.c"
OTHERS = Path(__file__).with_name("native_kernels.c")
TILED = Path(__file__).with_name("native_tiled.c")
HARNESS = Path(__file__).with_name("native_harness.c")


@dataclass
class Job:
    """A call of `function(*inputs, *outputs, *scalars, n)`. Buffers are given by their sizes."""

    title: str
    source: Path
    function: str
    n: int
    inputs: list[int]
    outputs: list[int]
    scalars: tuple[int, ...] = ()

    def arrays(self):
        random = np.random.default_rng(0)
        return [random.standard_normal(size, np.float32) for size in self.inputs]

    def guarded(self, kernel, arrays):
        outputs = [Out(size, np.float32) for size in self.outputs]
        return kernel.launch([*map(In, arrays), *outputs, *self.scalars, self.n])

    def build_harness(self, program):
        buffers = [f"buffers[{at}]" for at in range(len(self.inputs + self.outputs))]
        call = f"{self.function}({', '.join([*buffers, *map(str, self.scalars), 'n'])})"
        macros = [f'-DKERNEL="{self.source}"', f"-DCALL={call}", f"-DINPUTS={len(self.inputs)}"]
        flags = ["-g", "-O2", "-march=native", "-fsanitize=address"]
        subprocess.run(["gcc", *flags, *macros, HARNESS, "-lm", "-o", program], check=True)

    def sanitized(self, program, arrays):
        command = [program, *map(str, [self.n, *self.inputs, *self.outputs])]
        done = subprocess.run(command, input=b"".join(arrays), capture_output=True, check=True)
        return np.frombuffer(done.stdout, np.float32)


def swish(source, n):
    return Job(f"Swish of {n:,} floats", source, "swish", n, [n], [n], (1,))


def jobs():
    yield from (swish(SWISH, n) for n in (100, 10_001, 1_000_003, 16_000_000))
    n = 20_000_003
    yield Job(f"Sum of {n:,} floats", OTHERS, "total", n, [n], [1])
    n = 5_000_011
    yield Job(f"Two outputs of {n:,} floats", OTHERS, "butterfly", n, [n, n], [n, n])
    for n in (10_001, 5_000_011):
        yield Job(f"A local tile over {n:,} floats", TILED, "reverse_tiles", n, [n], [n])
    n = 511
    yield Job(f"Product of two {n}x{n} matrices", OTHERS, "matmul", n, [n * n] * 2, [n * n])


def milliseconds(run, repeats):
    run()
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times)


def print_row(title, ours, theirs, repeats):
    ours, theirs = milliseconds(ours, repeats), milliseconds(theirs, repeats)
    print(f"| {title} | {ours:.2f} ms | {theirs:.2f} ms | {theirs / ours:.1f}x |")


def time_warm_call(job, program):
    job.build_harness(program)
    arrays = job.arrays()
    ours = partial(job.guarded, Kernel(job.source, job.function), arrays)
    theirs = partial(job.sanitized, program, arrays)
    assert np.allclose(np.concatenate(ours()), theirs(), atol=1e-3)
    print_row(job.title, ours, theirs, 50 if sum(job.inputs) < 10**5 else 7)


def time_edit(job, program):
    arrays = job.arrays()

    def ours():
        with job.source.open("a") as file:
            file.write(f"// {time.time()}\n")
        job.guarded(Kernel(job.source, job.function), arrays)

    def theirs():
        job.build_harness(program)
        job.sanitized(program, arrays)

    print_row("Edit, build and call", ours, theirs, 5)


def main(folder):
    print("| Job | opvet | Sanitizer harness | Ratio |\n|---|---|---|---|")
    for job in jobs():
        time_warm_call(job, folder / "harness")
    time_edit(swish(Path(shutil.copy(SWISH, folder)), 100), folder / "harness")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

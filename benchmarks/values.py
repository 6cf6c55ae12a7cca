"""Time `assert_close` and `check_output` beside the comparisons of PyTorch and NumPy.

Usage: python benchmarks/values.py
"""

import time
import timeit
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

import opvet

SHAPES = ((3, 4), (64, 512), (1024, 4096))
OPERATORS = {
    "softmax": lambda x: x.softmax(-1),
    "layer norm": lambda x: F.layer_norm(x, x.shape[-1:]),
    "x @ x.T": lambda x: x[:256] @ x[:256].T,
}


def milliseconds(job):
    """The best of three repeats, in processor time."""
    timer = timeit.Timer(job, timer=time.process_time)
    number = max(1, int(0.02 / timer.timeit(1)))
    return min(timer.repeat(3, number)) / number * 1e3


def row(title, x, *jobs):
    cells = (f"{milliseconds(job):.3g}" if job else "-" for job in jobs)
    form = f"{'x'.join(map(str, x.shape))} {str(x.dtype).removeprefix('torch.')}"
    print(f"| {title}, {form} | {' | '.join(cells)} |", flush=True)


def by_pytorch(fn, x):
    """What a test does without opvet. The tolerances are loose enough for every operator here."""
    torch.testing.assert_close(fn(x), fn(x.double()).to(x.dtype), rtol=0.02, atol=0.02)


def main():
    torch.manual_seed(0)
    torch.set_num_threads(1)
    dtypes = torch.float32, torch.bfloat16
    inputs = [torch.randn(shape).to(dtype) for dtype in dtypes for shape in SHAPES]
    print("| Milliseconds | opvet | PyTorch | NumPy |\n|---|--:|--:|--:|")
    for x in inputs:
        close = torch.nextafter(x, 2 * x)
        numpy = None
        if x.dtype == torch.float32:
            numpy = partial(np.testing.assert_allclose, close.numpy(), x.numpy(), 1e-6)
        peers = (partial(it.assert_close, close, x) for it in (opvet, torch.testing))
        row("`assert_close`", x, *peers, numpy)
    for name, fn in OPERATORS.items():
        for x in inputs:
            ours = partial(opvet.check_output, fn, x, against=fn)
            row(f"`check_output` of {name}", x, ours, partial(by_pytorch, fn, x), None)


if __name__ == "__main__":
    main()

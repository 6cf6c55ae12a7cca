"""Time opvet beside its peers, in one run. Each figure is the best of several repeats.

Usage: python benchmarks/speed.py
"""

import timeit
import tracemalloc
from functools import partial

import jax
import numpy as np
import torch
from jax.test_util import check_grads
from torch.autograd import gradcheck

import opvet

OPERATORS = {
    "tanh": torch.tanh,
    "softmax": lambda x: x.softmax(-1),
    "x @ w": lambda x: x @ torch.linspace(-1, 2, x.shape[-1] * 8, dtype=x.dtype).reshape(-1, 8),
}


def seconds(job):
    once = timeit.timeit(job, number=1)  # Also warms up.
    number = max(1, min(100, int(0.05 / once)))
    return min(timeit.repeat(job, number=number, repeat=3 if once > 0.3 else 7)) / number


def extra_mib(job):
    """NumPy's allocations, which are all that opvet makes besides the operator's own."""
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def compare(title, ours, peer):
    mine, theirs = seconds(ours), seconds(peer)
    print(
        f"| {title} | {mine * 1e3:,.2f} | {theirs * 1e3:,.2f} | {theirs / mine:,.1f}x |", flush=True
    )


def randn(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def against_peers():
    print("| Job | opvet, ms | Peer, ms | Speed-up |\n|---|--:|--:|--:|")
    for shape, fast in (((12, 10), False), ((32, 64), False), ((1000, 1000), True)):
        for name, fn in OPERATORS.items():
            x, peer = randn(*shape), "`gradcheck`" + ", fast mode" * fast
            ours, theirs = (
                partial(opvet.check_grad, fn, x),
                partial(gradcheck, fn, x, fast_mode=fast),
            )
            compare(f"{name}, {x.numel():,} elements, against {peer}", ours, theirs)
    with jax.enable_x64(True):
        for name, fn in (("tanh", jax.numpy.tanh), ("softmax", jax.nn.softmax)):
            x = jax.numpy.asarray(np.random.default_rng(0).standard_normal((12, 10)))
            for modes, words in ((["rev"], ", reverse only"), (["fwd", "rev"], "")):
                ours, theirs = (
                    partial(opvet.check_grad, fn, x),
                    partial(check_grads, fn, (x,), 1, modes),
                )
                compare(f"JAX {name}, 120 elements, against `check_grads`{words}", ours, theirs)
    expected = torch.randn(25_000_000)
    for words, actual in (("equal", expected.clone()), ("close", expected * (1 + 2e-7))):
        ours = partial(opvet.assert_close, actual, expected)
        title = f"`assert_close`, 25,000,000 {words} float32 ({extra_mib(ours):.1f} MiB extra)"
        compare(title, ours, partial(torch.testing.assert_close, actual, expected))


def growth():
    print("\n| tanh, elements | `check_grad`, ms | MiB | `check_output`, ms | MiB |")
    print("|--:|--:|--:|--:|--:|")
    for size in (10**4, 10**5, 10**6, 10**7):
        x = randn(size)
        jobs = (
            partial(opvet.check_grad, torch.tanh, x),
            partial(opvet.check_output, torch.tanh, x, ref=np.tanh),
        )
        cells = " | ".join(f"{seconds(job) * 1e3:,.1f} | {extra_mib(job):,.1f}" for job in jobs)
        print(f"| {size:,} | {cells} |", flush=True)


if __name__ == "__main__":
    torch.manual_seed(0)
    against_peers()
    growth()

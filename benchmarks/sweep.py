"""Time `opvet.check` beside Hypothesis driving PyTorch's own checks on as many inputs.

Usage: python benchmarks/sweep.py
"""

import resource
import statistics
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import paddle
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import opvet


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def norm(x, weight):
    return x * ((x * x).sum(-1)[..., None] / max(x.shape[-1], 1) + 1e-6) ** -0.5 * weight


def attention(softmax):
    return lambda q, k, v: softmax(q @ k.T / 4) @ v


OPERATORS = {
    "tanh 3x4": ([(3, 4)], np.tanh, torch.tanh, paddle.tanh, jnp.tanh),
    "softmax 3x4": (
        [(3, 4)],
        softmax,
        lambda x: x.softmax(-1),
        paddle.nn.functional.softmax,
        jax.nn.softmax,
    ),
    "matmul 3x4x5": ([(3, 4), (4, 5)], np.matmul, torch.matmul, paddle.matmul, jnp.matmul),
    "RMS norm 2x5x16": ([(2, 5, 16), (16,)], norm, norm, norm, norm),
    "attention 5x6x8": (
        [(5, 8), (6, 8), (6, 8)],
        attention(softmax),
        attention(lambda x: x.softmax(-1)),
        attention(paddle.nn.functional.softmax),
        attention(jax.nn.softmax),
    ),
    "RMS norm 512x4096": ([(512, 4096), (4096,)], norm, norm, norm, norm),
    "tanh 1024x1024": ([(1024, 1024)], np.tanh, torch.tanh, paddle.tanh, jnp.tanh),
}
TENSORS = torch.from_numpy, paddle.to_tensor, jnp.asarray


def processor_seconds():
    """With those of forks, in which Paddle's operators run."""
    uses = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(each.ru_utime + each.ru_stime for each in uses)


def timed(job, *args, **options):
    used = processor_seconds()
    return job(*args, **options), processor_seconds() - used


def by_hypothesis(fn, ref, shapes, count):
    """Tame values and the example's shapes only: wilder ones would raise false alarms."""

    @settings(max_examples=count, deadline=None, database=None, suppress_health_check=HealthCheck)
    @given(st.tuples(*(arrays(float, shape, elements=st.floats(-9, 9)) for shape in shapes)))
    def run(inputs):
        tensors = [torch.tensor(each, requires_grad=True) for each in inputs]
        torch.testing.assert_close(fn(*tensors), torch.tensor(ref(*inputs)))
        torch.autograd.gradcheck(fn, tensors)

    run()


def main():
    warnings.simplefilter("ignore")
    for make, fn in zip(TENSORS, (torch.sin, paddle.sin, jnp.sin), strict=True):
        opvet.check_grad(fn, make(np.ones(2, np.float32)))  # Frameworks start up on first use.
    by_hypothesis(torch.sin, np.sin, [(2,)], 1)
    print("Seconds of processor time.\n")
    print("| Operator | Inputs | PyTorch | Paddle | JAX | Hypothesis |\n|---|--:|--:|--:|--:|--:|")
    rows = []
    for title, (shapes, ref, *functions) in OPERATORS.items():
        example = [np.random.default_rng(0).normal(size=each).astype(np.float32) for each in shapes]
        runs = [
            timed(opvet.check, fn, *map(make, example), ref=ref)
            for fn, make in zip(functions, TENSORS, strict=True)
        ]
        count, peer = runs[0][0].tried, "-"
        if sum(map(np.size, example)) < 100:
            peer = f"{timed(by_hypothesis, functions[0], ref, shapes, count)[1]:.2f}"
        rows.append([seconds for _, seconds in runs])
        print(f"| {title} | {count} | {cells(rows[-1])} | {peer} |", flush=True)
    medians = [statistics.median(column) for column in zip(*rows, strict=True)]
    print(f"| median | | {cells(medians)} | |")
    print(f"\nJAX's median is {medians[2] / medians[0]:.1f} times PyTorch's.")


def cells(seconds):
    return " | ".join(f"{each:.2f}" for each in seconds)


if __name__ == "__main__":
    main()

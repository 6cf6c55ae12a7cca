"""On a GPU: checks that stay there against checks on the host, and verdicts on right kernels."""

import argparse
import time
from functools import partial
from unittest import mock

import jax.numpy as jnp
import numpy as np
import torch
import triton
import triton.language as tl

import opvet
from opvet.frameworks import framework_of, resident


def milliseconds(job, repeats=3):
    times = []
    for _ in range(repeats):
        torch.cuda.synchronize()
        started = time.perf_counter()
        job()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return 1000 * min(times)


def random(*shape, dtype=torch.float32):
    return torch.randn(shape, device="cuda", dtype=dtype)


def wrong_in_one_element(x):
    y = x.tanh()
    if y.requires_grad:
        y.register_hook(lambda grad: grad.index_put((torch.tensor(3),) * 2, grad[3, 3] * 2))
    return y


def jobs(rows):
    x, wide = random(rows, 1024), random(rows, 1024, dtype=torch.float64)
    near, half, softmax = x * (1 + 2e-7), x.bfloat16(), partial(torch.softmax, dim=-1)
    tracked, in_jax = wide.clone().requires_grad_(), jnp.from_dlpack(x)
    yield "assert_close", (opvet.assert_close, near, x), lambda: torch.testing.assert_close(near, x)
    fast = partial(torch.autograd.gradcheck, torch.tanh, tracked, fast_mode=True)
    yield "check_grad, tanh, float64", (opvet.check_grad, torch.tanh, wide), fast
    yield "check_grad, softmax, float32", (opvet.check_grad, softmax, x), None
    yield "check_grad, softmax, bfloat16", (opvet.check_grad, softmax, half), None
    yield "check_grad, JAX tanh, float32", (opvet.check_grad, jnp.tanh, in_jax), None
    yield (
        "locating one wrong element",
        (verdict, opvet.check_grad, wrong_in_one_element, wide),
        None,
    )


def speed(sizes, host_limit):
    print("| Job | Elements | First call, ms | On the GPU | On the host | PyTorch's own |")
    for rows in sizes:
        for name, (check, *args), peer in jobs(rows):
            job, locating = partial(check, *args), check is verdict
            with mock.patch.multiple(resident, LEAST_SIZE=0, _LEFT_TO_THE_HOST=()):
                times = [milliseconds(job, 1), milliseconds(job, 2)]
            with mock.patch.object(resident, "LEAST_SIZE", np.inf):
                times.append(milliseconds(job, 1) if rows * 16**locating <= host_limit else None)
            times.append(peer and milliseconds(peer))
            cells = " | ".join(f"{each:,.1f}" if each else "" for each in times)
            print(f"| {name} | {rows * 1024:,} | {cells} |", flush=True)


@triton.jit
def product_kernel(a, b, c, depth, columns, BLOCK: tl.constexpr):
    span = tl.arange(0, BLOCK)
    rows = (tl.program_id(0) * BLOCK + span)[:, None]
    across = (tl.program_id(1) * BLOCK + span)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for at in range(0, depth, BLOCK):
        left = tl.load(a + rows * depth + (at + span)[None, :])
        total += tl.dot(left, tl.load(b + (at + span)[:, None] * columns + across))
    tl.store(c + rows * columns + across, total)


def triton_product(a, b):
    if a.dtype == torch.float64:
        raise TypeError("no float64 kernel")
    c = a.new_empty(len(a), b.shape[1])
    grid = len(a) // 32, b.shape[1] // 32
    product_kernel[grid](a.contiguous(), b.contiguous(), c, *b.shape, 32)
    return c


class TritonMatmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return triton_product(a, b)

    @staticmethod
    def backward(ctx, grad):
        a, b = ctx.saved_tensors
        return triton_product(grad, b.T), triton_product(a.T, grad)


def summed_by(index, x):
    total = np.zeros((index.max() + 1, x.shape[1]))
    np.add.at(total, index, x)
    return total


def right_kernels():
    """Each with its arguments and its reference."""
    for depth in (64, 512, 4096):
        a, b = random(128, depth), random(depth, 128)
        yield f"Triton product over {depth}", TritonMatmul.apply, (a, b), np.matmul
        both = tuple(map(jnp.from_dlpack, (a, b)))
        yield f"JAX product over {depth}", partial(jnp.matmul, precision="default"), both, np.matmul
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        for terms in (4, 64, 1024 if dtype.itemsize == 2 else 4096):
            index = torch.randint(16, (16 * terms,), device="cuda")
            x, table = random(16 * terms, 32, dtype=dtype), random(16, 32, dtype=dtype)

            def add(index, x):
                return x.new_zeros(16, 32).index_add(0, index, x)

            yield f"index_add of {terms}, {dtype}", add, (index, x), summed_by
            select = lambda table, index: table.index_select(0, index)  # noqa: E731
            yield f"index_select of {terms}, {dtype}", select, (table, index), lambda t, i: t[i]


def verdict(check, *args, **options):
    try:
        check(*args, **options)
    except (opvet.Mismatch, opvet.Inconclusive) as found:
        return f"{type(found).__name__} ({found.findings[0].kind})"
    return "passed"


def verdicts():
    def both(fn, args, ref):
        values = verdict(opvet.check_output, fn, *args, ref=ref)
        return f"{values}, {verdict(opvet.check_grad, fn, *args)}"

    print("| Kernel | Values, gradients | Held to a CPU's bounds |")
    for name, fn, args, ref in right_kernels():
        with mock.patch.object(framework_of(args[0]), "is_on_accelerator", lambda _: False):
            strictly = both(fn, args, ref)
        print(f"| {name} | {both(fn, args, ref)} | {strictly} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["speed", "verdicts"])
    parser.add_argument("--rows", type=int, nargs="+", default=[128, 1024, 16384, 131072])
    parser.add_argument("--host-rows", type=int, default=16384, help="the most to time on the host")
    options = parser.parse_args()
    torch.manual_seed(0)
    speed(options.rows, options.host_rows) if options.job == "speed" else verdicts()

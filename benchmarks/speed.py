"""Time opvet beside its peers, in one run and on one thread.

Usage: python benchmarks/speed.py [peers] [growth] [losses] [norms]

Each time is the least CPU time of several repeats. benchmarks/jax_speed.py times JAX.
"""

import sys
import time
import timeit
import tracemalloc
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from against import FusedNorm, layer_norm, rms_norm
from torch.autograd import gradcheck

import opvet

OPERATORS = {
    "tanh": torch.tanh,
    "softmax": lambda x: x.softmax(-1),
    "x @ w": lambda x: x @ torch.linspace(-1, 2, x.shape[-1] * 8, dtype=x.dtype).reshape(-1, 8),
}


def seconds(job):
    timer = timeit.Timer(job, timer=time.process_time)
    timer.timeit(1)  # This run warms up.
    once = timer.timeit(1)
    number = max(1, min(100, int(0.05 / once)))
    return min(timer.repeat(3 if once > 0.3 else 7, number)) / number


def extra_bytes(job):
    """The peak of NumPy's allocations, which leaves out the framework's own tensors."""
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def compare(title, ours, peer):
    mine, theirs = seconds(ours), seconds(peer)
    print(
        f"| {title} | {mine * 1e3:,.2f} | {theirs * 1e3:,.2f} | {theirs / mine:,.2f}x |", flush=True
    )


def randn(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def peers():
    print("| Job | opvet, ms | Peer, ms | Speed-up |\n|---|--:|--:|--:|")
    for shape, fast in (((12, 10), False), ((32, 64), False), ((1000, 1000), True)):
        for name, fn in OPERATORS.items():
            x, peer = randn(*shape), "`gradcheck`" + ", fast mode" * fast
            ours, theirs = (
                partial(opvet.check_grad, fn, x),
                partial(gradcheck, fn, x, fast_mode=fast),
            )
            compare(f"{name}, {x.numel():,} elements, against {peer}", ours, theirs)
    expected = torch.randn(25_000_000)
    for words, actual in (("equal", expected.clone()), ("close", expected * (1 + 2e-7))):
        ours = partial(opvet.assert_close, actual, expected)
        extra = extra_bytes(ours) / 2**20
        title = f"`assert_close`, 25,000,000 {words} float32 ({extra:.1f} MiB extra)"
        compare(title, ours, partial(torch.testing.assert_close, actual, expected))


def growth():
    print("\n| tanh, elements | `check_grad`, ms | Bytes each | `check_output`, ms | Bytes each |")
    print("|--:|--:|--:|--:|--:|")
    for size in (10**4, 10**5, 10**6, 10**7):
        x = randn(size)
        jobs = (
            partial(opvet.check_grad, torch.tanh, x),
            partial(opvet.check_output, torch.tanh, x, ref=np.tanh),
        )
        cells = " | ".join(
            f"{seconds(job) * 1e3:,.1f} | {extra_bytes(job) / size:.0f}" for job in jobs
        )
        print(f"| {size:,} | {cells} |", flush=True)


def runs_of(fn, *args):
    runs = []
    opvet.check_grad(lambda *tensors: runs.append(1) or fn(*tensors), *args)
    return len(runs)


def in_float32(loss, x):
    return loss(x.float()).to(x.dtype)


def losses():
    labels, target = torch.randint(1000, (4,)), torch.randn(4, 1000)
    functions = {
        "cross entropy": lambda x: F.cross_entropy(x, labels),
        "with label smoothing": lambda x: F.cross_entropy(x, labels, label_smoothing=0.1),
        "binary cross entropy": lambda x: F.binary_cross_entropy_with_logits(x, target.sigmoid()),
        "divergence": lambda x: F.kl_div(x.log_softmax(-1), target.softmax(-1), reduction="sum"),
        "squared error": lambda x: F.mse_loss(x, target),
        "absolute error": lambda x: F.l1_loss(x, target),
        "soft margin": lambda x: F.soft_margin_loss(x, target.sign()),
        "Poisson": lambda x: F.poisson_nll_loss(x, target.abs()),
        "hinge": lambda x: F.multi_margin_loss(x, labels),
    }
    print("\n| Calls for a 4x1000 loss in float32, given | float64 | float32 | bfloat16 |")
    print("|---|--:|--:|--:|")
    for name, loss in functions.items():
        inputs = [randn(4, 1000, dtype=it) for it in (torch.float64, torch.float32, torch.bfloat16)]
        counts = " | ".join(str(runs_of(partial(in_float32, loss), x)) for x in inputs)
        print(f"| {name} | {counts} |", flush=True)


def norms():
    def plain_norm(x, weight):
        return weight * (x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt())

    def fused_layer_norm(*tensors):
        return layer_norm(*(tensor.float() for tensor in tensors)).to(tensors[0].dtype)

    x, weight, bias = (torch.randn(shape).bfloat16() for shape in ((512, 4096), 4096, 4096))
    print("\n| A bfloat16 512x4096 norm with no reference | ms | Calls | Float64 steps |")
    print("|---|--:|--:|--:|")
    for name, kernel, args in (
        ("RMS norm", rms_norm, (x, weight)),
        ("layer norm", fused_layer_norm, (x, weight, bias)),
        ("RMS norm that takes bfloat16 alone", FusedNorm.apply, (x, weight)),
    ):
        wide = [tensor.double().requires_grad_() for tensor in args]
        function = layer_norm if kernel is fused_layer_norm else plain_norm
        step = seconds(partial(training_step, function, wide, x.double()))
        check = seconds(partial(opvet.check_grad, kernel, *args))
        print(f"| {name} | {check * 1e3:,.0f} | {runs_of(kernel, *args)} | {check / step:.0f}x |")


def training_step(function, tensors, cotangent):
    torch.autograd.grad(function(*tensors), tensors, cotangent)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    for table in (peers, growth, losses, norms):
        if table.__name__ in sys.argv[1:] or not sys.argv[1:]:
            table()

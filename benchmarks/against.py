"""How sharp and how fast `against=` is for kernels that exist only in half precision.

python benchmarks/against.py verdicts [SEED]   right kernels, and the same with planted faults
python benchmarks/against.py speed             a bfloat16 norm, beside one float64 training step
"""

import sys
import time
from collections import Counter
from functools import partial

import torch
import torch.nn.functional as F

import opvet

SCALE_ERRORS = {torch.bfloat16: 0.01, torch.float16: 0.002}


def rms_norm(x, weight):
    wide = x.float()
    return weight * (wide * (wide.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype)


def layer_norm(x, weight, bias):
    return F.layer_norm(x, x.shape[-1:], weight, bias)


def cross_entropy(x):
    labels = torch.arange(len(x)) * 7 % x.shape[1]
    return F.cross_entropy(x.float(), labels).to(x.dtype)


def rotate(x):
    half = x.shape[-1] // 2
    angles = torch.arange(len(x))[:, None] * 1e4 ** -(torch.arange(half) / half)
    cos, sin, a, b = angles.cos().to(x.dtype), angles.sin().to(x.dtype), x[:, :half], x[:, half:]
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


def attention(q, k, v):
    return (q @ k.mT / q.shape[-1] ** 0.5).float().softmax(-1).to(q.dtype) @ v


def divergence(p, q):
    return F.kl_div(p.log_softmax(-1), q.softmax(-1), reduction="batchmean")


def scan(x, gate):
    states = [x[0]]
    for step, decay in zip(x[1:12], gate[1:12].sigmoid(), strict=False):
        states.append(states[-1] * decay + step)
    return torch.stack(states)


# Each function, and the shapes of its arguments for `rows` and `columns`.
KERNELS = {
    "rms_norm": (rms_norm, lambda m, n: [(m, n), (n,)]),
    "layer_norm": (layer_norm, lambda m, n: [(m, n), (n,), (n,)]),
    "softmax": (lambda x: x.softmax(-1), lambda m, n: [(m, n)]),
    "log_softmax": (lambda x: x.log_softmax(-1), lambda m, n: [(m, n)]),
    "cross_entropy": (cross_entropy, lambda m, n: [(m, n)]),
    "divergence": (divergence, lambda m, n: [(m, n), (m, n)]),
    "swiglu": (lambda a, b: F.silu(a) * b, lambda m, n: [(m, n), (m, n)]),
    "geglu": (lambda a, b: F.gelu(a, approximate="tanh") * b, lambda m, n: [(m, n), (m, n)]),
    "tanh": (lambda x, w: w * (2 * x).tanh(), lambda m, n: [(m, n), (n,)]),
    "rotate": (rotate, lambda m, n: [(m, n)]),
    "linear": (lambda x, w, b: F.linear(x, w / 8, b), lambda m, n: [(m, n), (24, n), (24,)]),
    "attention": (attention, lambda m, n: [(2, m, 32)] * 3),
    "normalize": (F.normalize, lambda m, n: [(m, n)]),
    "logsumexp": (lambda x: x.logsumexp(-1), lambda m, n: [(m, n)]),
    "amax": (lambda x: x.amax(-1), lambda m, n: [(m, n)]),
    "scan": (scan, lambda m, n: [(12, n), (12, n)]),
}


def half_only(function, *, fused, fault=None, wrong=0):
    """`function` as a kernel that rounds once or after each step, with a fault in one gradient."""

    def run(*tensors):
        return function(*(tensor.float() if fused else tensor for tensor in tensors))

    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *tensors):
            assert tensors[0].itemsize == 2
            ctx.save_for_backward(*tensors)
            return run(*tensors).to(tensors[0].dtype)

        @staticmethod
        def backward(ctx, cotangent):
            with torch.enable_grad():
                leaves = [tensor.detach() for tensor in ctx.saved_tensors]
                leaves = [(it.float() if fused else it).requires_grad_() for it in leaves]
                result = function(*leaves)
            pull = partial(torch.autograd.grad, result, leaves, retain_graph=True)
            gradients = list(pull(cotangent.to(result.dtype)))
            if fault:
                gradients[wrong] = fault(gradients[wrong].float(), cotangent, pull, wrong)
            return tuple(gradient.to(cotangent.dtype) for gradient in gradients)

    return Kernel.apply


def scaled(gradient, cotangent, pull, wrong):
    return gradient * (1 + SCALE_ERRORS[cotangent.dtype])


def dropped(axis, gradient, cotangent, pull, wrong):
    """One row or column in the middle is left out: of the cotangent, or else of the gradient."""
    if cotangent.ndim < 2 or axis == -1:
        magnitudes = (
            gradient.abs()
            .movedim(axis % gradient.ndim, 0)
            .reshape(gradient.shape[axis % gradient.ndim], -1)
        )
        live = magnitudes.sum(1).nonzero()[:, 0]
        if len(live):
            gradient = gradient.index_fill(axis % gradient.ndim, live[len(live) // 2], 0)
        return gradient
    middle = torch.tensor(cotangent.shape[axis] // 2)
    return pull(cotangent.index_fill(axis, middle, 0))[wrong]


FAULTS = {"scale": scaled, "row": partial(dropped, -2), "column": partial(dropped, -1)}


def outcome(check, *args, **options):
    try:
        check(*args, **options)
    except (opvet.Mismatch, opvet.Inconclusive) as verdict:
        return type(verdict).__name__, str(verdict)
    return "pass", ""


def biased(kernel, error):
    return lambda *tensors: (kernel(*tensors).float() * (1 + error)).to(tensors[0].dtype)


def verdicts(seed):
    torch.manual_seed(seed)
    tally = Counter()
    for name, (function, shapes) in KERNELS.items():
        for dtype, error in SCALE_ERRORS.items():
            for fused in (True, False):
                rows, columns = int(torch.randint(2, 200, ())), 2 * int(torch.randint(8, 300, ()))
                args = [torch.randn(shape).to(dtype) for shape in shapes(rows, columns)]
                kernel, wrong = half_only(function, fused=fused), int(torch.randint(len(args), ()))
                cases = [("right gradient", opvet.check_grad, kernel)]
                cases += [("right values", opvet.check_output, kernel)]
                cases += [("biased values", opvet.check_output, biased(kernel, 1.5 * error))]
                for kind, fault in FAULTS.items():
                    faulty = half_only(function, fused=fused, fault=fault, wrong=wrong)
                    cases.append((f"gradient with a wrong {kind}", opvet.check_grad, faulty))
                for kind, check, operator in cases:
                    verdict, text = outcome(check, operator, *args, against=function)
                    is_due = verdict == ("pass" if kind.startswith("right") else "Mismatch")
                    tally[kind, is_due] += 1
                    if not is_due:
                        style = "fused" if fused else "eager"
                        print(name, dtype, style, rows, columns, wrong, kind, verdict, text[:400])
    for kind in dict.fromkeys(kind for kind, _ in tally):
        count = tally[kind, True] + tally[kind, False]
        print(f"{kind}: {tally[kind, True]} of {count} get the right verdict")


class FusedNorm(torch.autograd.Function):
    """It stands in for a kernel: bfloat16 in and out, and float32 within."""

    @staticmethod
    def forward(ctx, x, weight):
        assert x.dtype == torch.bfloat16
        scale = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32) ** 2
        scale = (scale / x.shape[-1] + 1e-6).rsqrt()
        ctx.save_for_backward(x, weight, scale)
        return x.float().mul_(scale).mul_(weight).bfloat16()

    @staticmethod
    def backward(ctx, cotangent):
        x, weight, scale = ctx.saved_tensors
        unit, wide = x.float().mul_(scale), cotangent.float()
        products = wide * unit
        mean = (products @ weight.float())[:, None] / x.shape[-1]
        return wide.mul_(weight).sub_(unit.mul_(mean)).mul_(scale).bfloat16(), products.sum(0)


def least_seconds(work):
    times = []
    for _ in range(7):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def speed():
    torch.set_num_threads(1)
    x, weight = torch.randn(512, 4096).bfloat16(), torch.randn(4096).bfloat16()

    def wide_norm(x, weight):
        return weight * (x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt())

    wide, cotangent = [x.double().requires_grad_(), weight.double().requires_grad_()], x.double()
    step = least_seconds(lambda: torch.autograd.grad(wide_norm(*wide), wide, cotangent))
    print(f"one float64 forward and backward: {step * 1e3:.0f} ms")
    for name, check in (("check_grad", opvet.check_grad), ("check_output", opvet.check_output)):
        seconds = least_seconds(partial(check, FusedNorm.apply, x, weight, against=rms_norm))
        print(f"{name} with against=: {seconds * 1e3:.0f} ms, {seconds / step:.1f}x")


if __name__ == "__main__":
    speed() if sys.argv[1:] == ["speed"] else verdicts(int(sys.argv[2]) if sys.argv[2:] else 0)

"""Verdicts on PyTorch's OpInfo catalogue: right code must pass, and planted faults must fail.

Usage: python benchmarks/opinfo.py [--dtype float64] [--job grad] [--samples 4] [-k NAME]
                                   [--json FILE]
"""

import argparse
import collections
import itertools
import json
import warnings
from pathlib import Path
from typing import NamedTuple

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import opvet

LARGEST_SAMPLE = 700  # elements; gradcheck, which picks the samples, is quadratic in this


class Scaled(torch.autograd.Function):
    """The identity, with its gradient multiplied by `factor`."""

    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.factor, None


def bound(op, sample):
    """The sample as a function of its differentiable tensors, and those tensors."""
    flat, spec = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [at for at, leaf in enumerate(flat) if getattr(leaf, "requires_grad", False)]

    def fn(*tensors):
        replaced = dict(zip(places, tensors, strict=True))
        leaves = [replaced.get(at, leaf) for at, leaf in enumerate(flat)]
        # Batch norms update their running statistics.
        leaves = [
            leaf.clone() if torch.is_tensor(leaf) and at not in replaced else leaf
            for at, leaf in enumerate(leaves)
        ]
        if tensors[0].dtype != flat[places[0]].dtype:
            leaves = [cast(leaf, tensors[0].dtype) for leaf in leaves]
        first, args, kwargs = pytree.tree_unflatten(leaves, spec)
        result = op.gradcheck_wrapper(op.get_op(), first, *args, **kwargs)
        return sample.output_process_fn_grad(result)

    fn.__name__ = op.name
    return fn, [flat[at] for at in places]


def cast(leaf, dtype):
    return leaf.to(dtype) if torch.is_tensor(leaf) and leaf.is_floating_point() else leaf


def accepted_samples(op, dtype, count, order):
    """Up to `count` samples with elements, that gradcheck accepts in double precision."""
    wide = torch.complex128 if dtype.is_complex else torch.float64
    if not {dtype, wide} <= set(op.supported_backward_dtypes("cpu")):
        return
    peer = torch.autograd.gradcheck if order == 1 else torch.autograd.gradgradcheck
    torch.manual_seed(0)
    samples = list(itertools.islice(op.sample_inputs("cpu", wide, requires_grad=True), 60))
    for sample in samples[:: max(1, len(samples) // count)][:count]:
        fn, tensors = bound(op, sample)
        try:
            sizes = [tensor.numel() for tensor in tensors]
            outputs = [out for out in pytree.tree_leaves(fn(*tensors)) if torch.is_tensor(out)]
            usable = 0 < sum(sizes) <= LARGEST_SAMPLE and sum(out.numel() for out in outputs)
            usable = usable and all(each.layout == torch.strided for each in tensors + outputs)
            usable = usable and any(out.requires_grad for out in outputs)
            if usable and peer(fn, tensors, check_undefined_grad=False, fast_mode=sum(sizes) > 100):
                narrowed = [
                    t.detach().to(dtype) if t.dtype == wide else t.detach() for t in tensors
                ]
                fn(*narrowed)
                yield fn, narrowed
        except Exception:  # The peer rejects the sample, or the dtype has no kernel.
            continue


class Outcome(NamedTuple):
    status: str
    kind: str = ""
    message: str = ""


def verdict(check, *args, **options):
    try:
        check(*args, **options)
    except opvet.Mismatch as error:
        return Outcome("failed", error.findings[0].kind, str(error))
    except opvet.Inconclusive as error:
        return Outcome("inconclusive", error.findings[0].kind, str(error))
    except Exception as error:
        return Outcome("raised", type(error).__name__, str(error))
    return Outcome("passed")


def with_scaled_gradient(fn, factor):
    return lambda *tensors: fn(*(Scaled.apply(tensor, factor) for tensor in tensors))


def with_scaled_output(fn, factor):
    def scale(out):
        return out * factor if out.is_floating_point() or out.is_complex() else out

    return lambda *tensors: pytree.tree_map_only(torch.Tensor, scale, fn(*tensors))


def in_double(fn):
    def reference(*arrays):
        result = fn(*map(torch.from_numpy, arrays))
        return pytree.tree_map_only(torch.Tensor, lambda out: out.numpy(force=True), result)

    return reference


def has_gradient(fn, tensors):
    """Scaling a gradient that is zero, or mere rounding, plants no fault."""
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    outputs = [out for out in pytree.tree_leaves(fn(*leaves)) if getattr(out, "requires_grad", 0)]
    seeds = [torch.randn_like(out) for out in outputs]
    gradients = torch.autograd.grad(outputs, leaves, seeds, allow_unused=True)
    least = 1e3 * torch.finfo(torch.float64).eps if tensors[0].element_size() >= 8 else 1e-4
    return any(each is not None and (each.abs() > least).any() for each in gradients)


def judge(job, fn, tensors, factor):
    """The verdicts on the operator as it is, and with a planted fault."""
    if job == "output":
        both = (fn, with_scaled_output(fn, factor))
        return [verdict(opvet.check_output, f, *tensors, ref=in_double(fn)) for f in both]
    right = verdict(opvet.check_grad, fn, *tensors, order=2 if job == "second" else 1)
    if not has_gradient(fn, tensors):
        return right, None
    return right, verdict(opvet.check_grad, with_scaled_gradient(fn, factor), *tensors)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", default="float64")
    parser.add_argument("--job", choices=["grad", "second", "output"], default="grad")
    parser.add_argument("--samples", type=int, default=4)
    parser.add_argument("-k", default="", help="only operators whose name contains this")
    parser.add_argument("--json", type=Path, help="write the verdicts on every sample here")
    options = parser.parse_args()
    dtype = getattr(torch, options.dtype)
    factor = max(1.001, 1 + 16 * torch.finfo(dtype).eps)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    tally, outcomes = collections.Counter(), {}
    for op in op_db:
        name = f"{op.name}.{op.variant_test_name}".rstrip(".")
        if options.k not in name or not op.supports_autograd:
            continue
        samples = accepted_samples(op, dtype, options.samples, 2 if options.job == "second" else 1)
        results = [judge(options.job, fn, tensors, factor) for fn, tensors in samples]
        if not results:
            continue
        outcomes[name] = {
            "right": [right._asdict() for right, _ in results],
            "planted": [fault._asdict() for _, fault in results if fault],
        }
        alarms = [right for right, _ in results if right.status != "passed"]
        planted = [fault.status for _, fault in results if fault]
        caught = planted.count("failed")
        tally.update(operators=1, passed=not alarms)
        tally.update(plantable=bool(planted), caught=bool(planted) and caught == len(planted))
        tally.update(samples=len(results), samples_passed=len(results) - len(alarms))
        tally.update(samples_plantable=len(planted), samples_caught=caught)
        if alarms:
            status, kind, message = alarms[0]
            print(f"{name}: {len(alarms)} of {len(results)} {status}, {kind}: {message[:600]}")
        if caught < len(planted):
            print(f"{name}: x{factor:g} caught in {caught} of {len(planted)} samples", flush=True)
    print(f"{options.job}, {options.dtype}, planted x{factor:g}: {dict(tally)}")
    if options.json:
        options.json.write_text(json.dumps(outcomes, indent=1))


if __name__ == "__main__":
    main()

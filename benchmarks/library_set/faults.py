"""Fifty faults that operators and kernels shipped, each re-made from scratch on a CPU.

CASES maps a name to a function that returns (faulty, fixed, example, options, witness), and
witness(op) is True if op shows the fault. In each case `op(bug, ...)` is the operator, with or
without its fault. "Inferred" marks a report that gives the symptom but not the whole cause: the
mechanism or its threshold is then the likeliest one, not a confirmed one.
"""

import math
from functools import partial, reduce, wraps

import numpy as np
import torch
import torch.nn.functional as F

CASES = {}
STALE = 0.37  # What a kernel finds in memory that it does not own or never wrote.
HALVES = (torch.float16, torch.bfloat16)


def case(make):
    """Register a function that returns (op, reference, example, options, witness)."""

    def seeded():
        torch.manual_seed(0)
        op, reference, example, options, witness = make()

        def seeded_witness(candidate):
            torch.manual_seed(1)
            return bool(witness(candidate))

        options = {"against": reference, **options}
        return partial(op, True), partial(op, False), example, options, seeded_witness

    seeded.__doc__ = make.__doc__
    CASES[make.__name__] = seeded
    return make


def _is_float(t):
    return torch.is_tensor(t) and t.is_floating_point()


def _wide(t):
    return t.float() if _is_float(t) and t.dtype in HALVES else t


def _widened(fn):
    """Compute half-precision inputs in float32 and round once at the end, as kernels do."""

    @wraps(fn)
    def run(*args, **kwargs):
        dtype = reduce(torch.promote_types, [a.dtype for a in args if _is_float(a)], torch.bool)
        out = fn(*map(_wide, args), **kwargs)
        if dtype not in HALVES:
            return out
        if isinstance(out, tuple):
            return tuple(o.to(dtype) if _is_float(o) else o for o in out)
        return out.to(dtype) if _is_float(out) else out

    return run


def _fused(forward, backward, *inputs):
    """Call forward(*inputs), with backward(output_gradient, *inputs) as its gradient."""

    class Fused(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *tensors):
            ctx.save_for_backward(*tensors)
            return forward(*tensors)

        @staticmethod
        def backward(ctx, grad):
            return backward(grad, *ctx.saved_tensors)

    return Fused.apply(*inputs)


def _vjp(fn, grad, *inputs):
    return torch.autograd.functional.vjp(fn, inputs, grad, torch.is_grad_enabled())[1]


def _gradient_of(forward, other, *inputs):
    """The value of `forward` with the gradient of `other`."""
    return _fused(forward, partial(_vjp, other), *inputs)


def _backward_raises(error, forward, *inputs):
    """The value and gradient of `forward`, but the backward pass raises `error` if there is one."""

    def backward(grad, *saved):
        if error:
            raise error
        return _vjp(forward, grad, *saved)

    return _fused(forward, backward, *inputs)


def _read(t, shape=None, strides=None):
    """Read from t's address with the given layout (by default a dense one), not with its own."""
    shape = t.shape if shape is None else shape
    strides = torch.empty(shape, device="meta").stride() if strides is None else strides
    if t.numel() == 0:
        return t.new_full(shape, STALE)
    reach = 1 + sum(max(n - 1, 0) * step for n, step in zip(shape, strides, strict=True))
    owned = t.untyped_storage().nbytes() // t.element_size() - t.storage_offset()
    memory = t.detach().as_strided((min(owned, reach),), (1,))
    return F.pad(memory, (0, reach - len(memory)), value=STALE).as_strided(shape, strides).clone()


def _misread(t, strides=None):
    """The values that a kernel sees if it assumes these strides; gradients still flow to t."""
    if t.stride() == strides or (strides is None and t.is_contiguous()):
        return t
    return _read(t, strides=strides) + (t - t.detach())


def _unwritten(out, start, dim=0):
    """`out` as it is left when nothing is stored from `start` on along `dim`."""
    return out.index_fill(dim, torch.arange(out.shape[dim])[start:], STALE)


def _power_of_two(n):
    return 1 << max(n - 1, 0).bit_length()


def _differ(got, want, rtol=1e-3, atol=1e-4):
    if isinstance(want, tuple):
        return any(_differ(a, b, rtol, atol) for a, b in zip(got, want, strict=True))
    got, want = got.detach().double(), want.detach().double()
    return got.shape != want.shape or not torch.allclose(got, want, rtol, atol, equal_nan=True)


def _double(args):
    return [a.double() if _is_float(a) else a for a in args]


def _wrong_value(op, reference, *args, rtol=1e-3, atol=1e-4, **kwargs):
    """Whether op raises, or departs from the reference in float64."""
    want = reference(*_double(args), **kwargs)
    try:
        return _differ(op(*args, **kwargs), want, rtol, atol)
    except (RuntimeError, AttributeError):
        return True


def _wrong_gradient(op, reference, *args, wrt=(0,), grad=None, rtol=1e-3, atol=1e-4, **kwargs):
    """Whether op's gradient raises, or departs from the reference's in float64."""

    def gradients(fn, inputs):
        inputs = [a.detach().requires_grad_(i in wrt) for i, a in enumerate(inputs)]
        out = fn(*inputs, **kwargs)
        ramp = torch.arange(out.numel()).reshape(out.shape) % 7 / 4 + 0.5
        upstream = ramp if grad is None else grad
        return torch.autograd.grad(out, [inputs[i] for i in wrt], upstream.to(out.dtype))

    want = gradients(reference, _double(args))
    try:
        return _differ(gradients(op, args), want, rtol, atol)
    except (RuntimeError, TypeError):
        return True


def _randn(*shapes):
    return tuple(torch.randn(shape) for shape in shapes)


def _scores(q, k):
    return q @ k.mT / math.sqrt(q.shape[-1])


def _attention(q, k, v, hidden=None):
    scores = _scores(q, k)
    return (scores if hidden is None else scores.masked_fill(hidden, -math.inf)).softmax(-1) @ v


def _lag(q, k):
    """How far each key lies before each query, with the last query at the last key."""
    queries, keys = q.shape[-2], k.shape[-2]
    return torch.arange(keys - queries, keys)[:, None] - torch.arange(keys)


def _rms_norm(x, weight):
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * weight


def _layer_norm(x, weight, bias):
    return F.layer_norm(x, x.shape[-1:], weight, bias)


def _rotate(x, cos, sin):
    a, b = x.unflatten(-1, (2, x.shape[-1] // 2)).unbind(-2)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


def _causal_conv(x, weight):
    """A depthwise causal convolution of (batch, time, channels) with (channels, taps)."""
    taps = weight.shape[-1]
    return (F.pad(x, (0, 0, taps, 0)).unfold(1, taps, 1)[:, 1:] * weight).sum(-1)


def _jensen_shannon(student, teacher, beta=0.5):
    """The divergence of each row, from two sets of logits."""
    p, q = teacher.log_softmax(-1), student.log_softmax(-1)
    mixture = torch.stack([p + math.log(beta), q + math.log1p(-beta)]).logsumexp(0)
    return (beta * p.exp() * (p - mixture) + (1 - beta) * q.exp() * (q - mixture)).sum(-1)


def _blocks(x, size):
    """The last axis in blocks of `size`, filled up with zeros."""
    return F.pad(x, (0, -x.shape[-1] % size)).unflatten(-1, (math.ceil(x.shape[-1] / size), size))


def _running_sum(x):
    """Add up the first axis term by term in x's own type."""
    if len(x) == 0:
        return x.sum(0)
    return torch.from_numpy(np.array(np.cumsum(x.detach().numpy(), 0)[-1]))


@case
def liger_true_class_gradient_rounded():
    """https://github.com/linkedin/Liger-Kernel/pull/1329
    The probability is rounded to the logits' type before 1 is taken off it, which cancels badly.
    """

    def reference(logits, target):
        return F.cross_entropy(logits, target)

    def op(bug, logits, target):
        def backward(grad, logits):
            kept = (target != -100)[:, None]
            share = kept / kept.sum().clamp(min=1).to(_wide(logits).dtype)
            scaled = _wide(logits).softmax(-1) * share
            scaled = scaled.to(logits.dtype) if bug else scaled
            hot = target[:, None] == torch.arange(logits.shape[1])
            return ((scaled - hot * share) * grad).to(logits.dtype)

        return _fused(lambda x: _widened(reference)(x, target), backward, logits)

    def witness(op):
        logits, target = (torch.eye(6) * 9).bfloat16(), torch.arange(6)
        return _wrong_gradient(op, reference, logits, target, rtol=0.05, atol=0)

    return op, reference, (torch.randn(8, 32), torch.randint(32, (8,))), {}, witness


@case
def liger_distillation_ignores_nothing():
    """https://github.com/linkedin/Liger-Kernel/pull/974
    The distillation loss accepts an index to ignore and then averages over every token.
    """

    def reference(student, teacher, target, ignore_index=-100):
        kept = target != ignore_index
        return _jensen_shannon(student, teacher).where(kept, 0).sum() / kept.sum().clamp(min=1)

    @_widened
    def op(bug, student, teacher, target, ignore_index=-100):
        if bug:
            return _jensen_shannon(student, teacher).sum() / max(target.numel(), 1)
        return reference(student, teacher, target, ignore_index)

    logits = _randn((8, 20), (8, 20))

    def witness(op):
        return _wrong_value(op, reference, *logits, torch.tensor([3, -100] * 4))

    options = {"kwargs": {"ignore_index": -100}, "wrt": [0]}
    return op, reference, (*logits, torch.randint(20, (8,))), options, witness


@case
def liger_block_weight_gradient_in_half():
    """https://github.com/linkedin/Liger-Kernel/pull/950
    From 32768 narrow rows on, each 16 rows of the weight gradient are summed in the input's type.
    """

    def op(bug, x, weight):
        def backward(grad, x, weight):
            dx, dweight = _vjp(_widened(_rms_norm), grad, x, weight)
            if bug and x.shape[-1] <= 256 and math.prod(x.shape[:-1]) >= 32768:
                terms = grad * _rms_norm(_wide(x), 1).to(x.dtype)
                terms = _blocks(terms.flatten(0, -2).T, 16)
                for half in (8, 4, 2, 1):
                    terms = terms[..., :half] + terms[..., half:]
                dweight = _wide(terms).sum((1, 2)).to(weight.dtype)
            return dx, dweight

        return _fused(_widened(_rms_norm), backward, x, weight)

    def witness(op):
        x, grad = torch.ones(32768, 4).bfloat16(), torch.zeros(32768, 4)
        grad[0::16], grad[8::16], grad[1::16] = 256, 1, -256
        return _wrong_gradient(op, _rms_norm, x, x[0], wrt=(1,), grad=grad, rtol=0.05)

    return op, _rms_norm, _randn((2, 8, 64), (64,)), {}, witness


@case
def liger_mixing_weight_dropped():
    """https://github.com/linkedin/Liger-Kernel/pull/609
    The mixing weight never reaches the Jensen-Shannon loss, which uses its default of one half.
    """

    def reference(student, teacher, beta=0.5):
        return _jensen_shannon(student, teacher, beta).mean()

    @_widened
    def op(bug, student, teacher, beta=0.5):
        return reference(student, teacher, 0.5 if bug else beta)

    example = _randn((8, 20), (8, 20))
    options = {"kwargs": {"beta": 0.5}, "attributes": {"beta": [0.1, 0.5, 0.9]}, "wrt": [0]}
    return op, reference, example, options, lambda f: _wrong_value(f, reference, *example, beta=0.1)


@case
def liger_variance_counts_padding():
    """https://github.com/linkedin/Liger-Kernel/pull/582
    The lanes that fill a row up to a power of two each add the squared mean to the variance.
    """

    @_widened
    def op(bug, x, weight, bias):
        width = x.shape[-1]
        spare = _power_of_two(width) - width
        if not (bug and spare):
            return _layer_norm(x, weight, bias)
        mean = x.mean(-1, keepdim=True)
        variance = ((x - mean).square().sum(-1, keepdim=True) + spare * mean.square()) / width
        return (x - mean) * (variance + 1e-5).rsqrt() * weight + bias

    def witness(op):
        return _wrong_value(op, _layer_norm, torch.randn(4, 40) + 1, *_randn(40, 40))

    return op, _layer_norm, _randn((2, 8, 64), 64, 64), {}, witness


@case
def liger_chunks_share_first_labels():
    """https://github.com/linkedin/Liger-Kernel/pull/330
    Each chunk of a fused linear loss looks for ignored tokens among the first chunk's labels.
    """

    def loss(x, weight, teacher, kept, count):
        return _jensen_shannon(x @ weight.T, teacher).where(kept, 0).sum() / count.clamp(min=1)

    def reference(x, weight, teacher, labels):
        return loss(x, weight, teacher, labels != -100, (labels != -100).sum())

    @_widened
    def op(bug, x, weight, teacher, labels):
        kept = labels != -100
        chunks = max(math.ceil(len(weight) / max(x.shape[1], 1)), 1)
        chunk = _power_of_two(math.ceil(len(x) / chunks))
        seen = kept[torch.arange(len(x)) % chunk] if bug else kept
        return loss(x, weight, teacher, seen, kept.sum())

    floats = _randn((8, 6), (24, 6), (8, 24))

    def witness(op):
        return _wrong_value(op, reference, *floats, torch.tensor([1] * 5 + [-100] * 3))

    return op, reference, (*floats, torch.randint(24, (8,))), {"wrt": [0, 1]}, witness


@case
def liger_combine_partial_tile():
    """https://github.com/linkedin/Liger-Kernel/pull/1361
    The experts' outputs are combined in whole tiles of 32 tokens, and the rest is never written.
    """

    def reference(outputs, weights):
        return (outputs * weights[..., None]).sum(1)

    @_widened
    def op(bug, outputs, weights):
        out = reference(outputs, weights)
        return _unwritten(out, len(out) // 32 * 32) if bug else out

    def witness(op):
        return _wrong_value(op, reference, *_randn((40, 2, 8), (40, 2)))

    return op, reference, (torch.randn(64, 2, 16), torch.rand(64, 2)), {}, witness


@case
def liger_every_token_ignored():
    """https://github.com/linkedin/Liger-Kernel/pull/153
    The mean loss divides by zero when all the labels are ignored (inferred).
    """

    def reference(logits, target):
        count = (target != -100).sum().clamp(min=1)
        return F.cross_entropy(logits, target, reduction="sum") / count

    @_widened
    def op(bug, logits, target):
        return F.cross_entropy(logits, target) if bug else reference(logits, target)

    logits, target = torch.randn(8, 20), torch.randint(20, (8,))
    target[[2, 5]] = -100

    def witness(op):
        return _wrong_value(op, reference, logits, torch.full((8,), -100))

    return op, reference, (logits, target), {}, witness


@case
def fla_recomputed_output_ungated():
    """https://github.com/fla-org/flash-linear-attention/pull/1071
    The backward pass rebuilds the projection's input without its gate, for the weight's gradient.
    """

    def reference(x, gate, scale, weight):
        return F.linear(_rms_norm(x, scale) * F.silu(gate), weight)

    @_widened
    def op(bug, x, gate, scale, weight):
        def backward(grad, x, gate, scale, weight):
            *rest, dweight = _vjp(reference, grad, x, gate, scale, weight)
            if bug:
                (dweight,) = _vjp(partial(F.linear, _rms_norm(x, scale)), grad, weight)
            return *rest, dweight

        return _fused(reference, backward, x, gate, scale, weight)

    example = _randn((2, 6, 16), (2, 6, 16), 16, (8, 16))
    return op, reference, example, {}, lambda f: _wrong_gradient(f, reference, *example, wrt=(3,))


@case
def fla_penalty_ignores_upstream():
    """https://github.com/fla-org/flash-linear-attention/pull/963
    The gradient of a penalty on the largest logit is not scaled by the incoming gradient.
    Here the penalty is added to the value too, so that the right gradient is a derivative.
    """

    def reference(loss, logits):
        return loss + 0.5e-4 * logits.amax(-1).square().mean()

    @_widened
    def op(bug, loss, logits):
        def backward(grad, loss, logits):
            upstream = torch.ones_like(grad) if bug else grad
            return grad, _vjp(reference, upstream, loss, logits)[1]

        return _fused(reference, backward, loss, logits)

    example = torch.tensor(2.5), torch.randn(2, 4, 16)

    def witness(op):
        return _wrong_gradient(op, reference, *example, wrt=(1,), atol=1e-9)

    return op, reference, example, {}, witness


@case
def fla_padded_rows_overflow():
    """https://github.com/fla-org/flash-linear-attention/pull/794
    Rows past the end of the last chunk of 64 read a total decay of zero, so strong decay before
    them overflows and makes the chunk NaN.
    """

    def reference(k, v, gate):
        length = k.shape[-2]
        k, v = (_blocks(t.mT, 64).movedim(-3, -1) for t in (F.normalize(k, dim=-1), v))
        steps = _blocks(F.logsigmoid(gate), 64)[..., None].expand(*k.shape[:-1], 64)
        system = k @ k.mT * steps.tril(-1).cumsum(-2).exp()
        out = torch.linalg.solve_triangular(system, v, upper=False, unitriangular=True)
        return out.flatten(-3, -2)[..., :length, :]

    @_widened
    def op(bug, k, v, gate):
        out, tail = reference(k, v, gate), k.shape[-2] % 64
        if bug and tail:
            padding = 0 * (-F.logsigmoid(gate.detach()[..., -tail:]).sum(-1)).exp()
            out = (
                out
                + F.pad(padding[..., None].expand(*padding.shape, tail), (out.shape[-2] - tail, 0))[
                    ..., None
                ]
            )
        return out

    def witness(op):
        return _wrong_value(
            op, reference, *_randn((1, 40, 8), (1, 40, 8)), torch.full((1, 40), -5.0)
        )

    return op, reference, _randn((2, 64, 8), (2, 64, 8), (2, 64)), {}, witness


@case
def fla_values_read_at_key_width():
    """https://github.com/fla-org/flash-linear-attention/pull/633
    The backward pass steps through the values by the keys' width, which is wrong if they differ.
    """

    def reference(q, k, v):
        return _attention(q, k, v, _lag(q, k) < 0)

    @_widened
    def op(bug, q, k, v):
        def backward(grad, q, k, v):
            if bug and k.shape[-1] != v.shape[-1]:
                v = v.contiguous()
                v = _misread(v, (*v.stride()[:-2], k.shape[-1], 1))
            return _vjp(reference, grad, q, k, v)

        return _fused(reference, backward, q, k, v)

    def witness(op):
        return _wrong_gradient(op, reference, *_randn((2, 6, 8), (2, 6, 8), (2, 6, 16)))

    return op, reference, _randn(*[(2, 12, 16)] * 3), {}, witness


@case
def fla_convolution_strided_input():
    """https://github.com/fla-org/flash-linear-attention/pull/627
    The forward pass of a causal convolution is launched without making its inputs dense.
    """

    @_widened
    def op(bug, x, weight):
        return _causal_conv(_misread(x), _misread(weight)) if bug else _causal_conv(x, weight)

    x, weight = _randn((2, 12, 8), (8, 4))

    def witness(op):
        return _wrong_value(op, _causal_conv, torch.randn(2, 8, 12).mT, weight)

    return op, _causal_conv, (x, weight), {}, witness


@case
def flaggems_argmax_of_empty_batch():
    """https://github.com/flagos-ai/FlagGems/pull/1037
    The size after the reduced axis is found by a division, which fails for an empty batch.
    """

    def reference(x, dim=1):
        return x.argmax(dim)

    def op(bug, x, dim=1):
        if bug and math.prod(x.shape[:dim]) == 0:
            raise RuntimeError("integer division by zero")
        return x.argmax(dim)

    options = {"kwargs": {"dim": 1}, "attributes": {"dim": [0, 1, -1]}}
    return (
        op,
        reference,
        _randn((4, 9)),
        options,
        lambda f: _wrong_value(f, reference, torch.ones(0, 5)),
    )


@case
def flaggems_sort_narrows_keys():
    """https://github.com/flagos-ai/FlagGems/pull/519
    Integer keys are cut to 32 bits, which turns the int64 padding into -1 and sorts it first.
    The symptom is in https://github.com/flagos-ai/FlagGems/issues/505.
    """

    def reference(x):
        return x.argsort(dim=-1, stable=True)

    def op(bug, x):
        width = x.shape[-1]
        if bug and not x.is_floating_point() and x.dtype != torch.bool:
            padding = x.new_full(
                (*x.shape[:-1], _power_of_two(width) - width), torch.iinfo(x.dtype).max
            )
            x = torch.cat([x, padding], -1).int()
        return reference(x)[..., :width]

    example = (torch.randint(-1000, 1000, (4, 16), dtype=torch.int32),)
    return op, reference, example, {}, lambda f: _wrong_value(f, reference, torch.arange(24))


@case
def flaggems_addmm_matrix_bias():
    """https://github.com/flagos-ai/FlagGems/pull/553
    The added term is always read as one dense row, though it may be any shape that broadcasts.
    """

    def reference(bias, a, b):
        return torch.addmm(bias, a, b)

    @_widened
    def op(bug, bias, a, b):
        shape = len(a), b.shape[1]
        return reference(_misread(bias.expand(shape), (0, 1)) if bug else bias, a, b)

    bias, a, b = _randn(10, (6, 8), (8, 10))

    def witness(op):
        return _wrong_value(op, reference, torch.randn(6, 10), a, b)

    return op, reference, (bias, a, b), {}, witness


@case
def flaggems_attention_scale_compounds():
    """https://github.com/flagos-ai/FlagGems/pull/424
    The scale is converted to base 2 inside the loop, so it grows with each block of 64 keys.
    """

    def reference(q, k, v):
        return _attention(q, k, v)

    @_widened
    def op(bug, q, k, v):
        if bug:
            k = k * math.log2(math.e) ** (torch.arange(k.shape[-2]) // 64).to(k.dtype)[:, None]
        return reference(q, k, v)

    def witness(op):
        return _wrong_value(op, reference, *_randn(*[(1, 1, 80, 8)] * 3))

    return op, reference, _randn(*[(1, 2, 16, 16)] * 3), {}, witness


@case
def flaggems_sum_over_empty_list():
    """https://github.com/flagos-ai/FlagGems/pull/328
    An empty list of axes reduces nothing, where PyTorch reduces everything.
    """

    def reference(x, dim=(1,)):
        return x.sum(dim)

    def op(bug, x, dim=(1,)):
        return x.clone() if bug and dim == () else x.sum(dim)

    example = _randn((4, 6, 5))
    options = {"kwargs": {"dim": (1,)}, "attributes": {"dim": [(0,), (1,), (-1,), (0, 1)]}}
    return op, reference, example, options, lambda f: _wrong_value(f, reference, *example, dim=())


@case
def paddle_index_add_frozen_input():
    """https://github.com/PaddlePaddle/Paddle/pull/70353
    The backward pass writes both gradients, and so crashes when only one of them is wanted.
    """

    def reference(x, index, values):
        return x.index_add(0, index, values)

    @_widened
    def op(bug, x, index, values):
        broken = bug and x.requires_grad != values.requires_grad
        error = RuntimeError("a write through a null pointer") if broken else None
        return _backward_raises(error, lambda x, values: reference(x, index, values), x, values)

    example = torch.randn(8, 5), torch.tensor([1, 4, 6]), torch.randn(3, 5)
    return op, reference, example, {}, lambda f: _wrong_gradient(f, reference, *example, wrt=(2,))


@case
def paddle_topk_negative_axis():
    """https://github.com/PaddlePaddle/Paddle/pull/68741
    The backward pass hands a negative axis to a scatter that accepts none.
    """

    def reference(x, dim=1):
        return x.topk(2, dim).values

    def op(bug, x, dim=1):
        error = RuntimeError("the axis must not be negative") if bug and dim < 0 else None
        return _backward_raises(error, partial(reference, dim=dim), x)

    example = _randn((5, 9))
    options = {"kwargs": {"dim": 1}, "attributes": {"dim": [0, 1, -1]}}
    return (
        op,
        reference,
        example,
        options,
        lambda f: _wrong_gradient(f, reference, *example, dim=-1),
    )


@case
def paddle_scatter_max_tie_count():
    """https://github.com/PaddlePaddle/Paddle/pull/67698
    Whether the old value counts among a maximum's ties is decided at the first index, for all.
    """

    def reference(x, index, values):
        return x.scatter_reduce(0, index, values, "amax")

    @_widened
    def op(bug, x, index, values):
        def forward(x, values):
            return reference(x, index, values)

        def backward(grad, x, values):
            dx, dvalues = _vjp(forward, grad, x, values)
            if bug and index.numel() and index.shape == values.shape:
                out = forward(x, values)
                won = (values == out.gather(0, index)).to(x.dtype)
                first = (x == out).gather(0, index).flatten()[0]
                ties = torch.zeros_like(x).scatter_add(0, index, won) + first
                dvalues = won * (grad / ties.clamp(min=1)).gather(0, index)
            return dx, dvalues

        return _fused(forward, backward, x, values)

    def witness(op):
        x, index, values = torch.tensor([5.0, 0.0]), torch.arange(2), torch.ones(2)
        return _wrong_gradient(op, reference, x, index, values, wrt=(2,))

    example = torch.rand(6, 5), torch.randint(6, (3, 5)), torch.rand(3, 5) + 1
    return op, reference, example, {}, witness


@case
def paddle_long_softmax_maximum():
    """https://github.com/PaddlePaddle/Paddle/pull/57851
    From 100000 columns on, the maximum starts at the least positive float, so low rows give NaN.
    """

    def reference(x):
        return x.softmax(-1)

    @_widened
    def op(bug, x):
        if not (bug and x.shape[-1] >= 100000):
            return reference(x)
        weights = (x - x.detach().amax(-1, keepdim=True).clamp(min=0)).exp()
        return weights / weights.sum(-1, keepdim=True)

    def witness(op):
        return _wrong_value(op, reference, torch.randn(1, 100000) - 200)

    return op, reference, _randn((4, 20)), {}, witness


@case
def paddle_atan2_one_gradient():
    """https://github.com/PaddlePaddle/Paddle/pull/56067
    The backward pass allocates both gradients, and crashes if one input is a constant.
    """

    def reference(y, x):
        return torch.atan2(y, x)

    @_widened
    def op(bug, y, x):
        broken = bug and x.requires_grad != y.requires_grad
        error = RuntimeError("the gradient to allocate is null") if broken else None
        return _backward_raises(error, reference, y, x)

    example = _randn((4, 6), (4, 6))
    return op, reference, example, {}, lambda f: _wrong_gradient(f, reference, *example)


@case
def paddle_amax_ignores_upstream():
    """https://github.com/PaddlePaddle/Paddle/pull/51301
    The gradient of a maximum is shared among the winners but never scaled by the incoming one.
    """

    def reference(x):
        return x.amax(-1)

    def op(bug, x):
        def backward(grad, x):
            return _vjp(reference, torch.ones_like(grad) if bug else grad, x)

        return _fused(reference, backward, x)

    example = _randn((4, 7))
    return op, reference, example, {}, lambda f: _wrong_gradient(f, reference, *example)


@case
def pytorch_floor_into_other_type():
    """https://github.com/pytorch/pytorch/issues/41047
    A result buffer of another type than the input is not filled. Here the buffer is copied first.
    """

    def reference(x, out):
        return out.detach().clone().copy_(x.floor())

    def op(bug, x, out):
        return out.detach().clone() if bug and x.dtype != out.dtype else reference(x, out)

    x, out = torch.randn(4, 6) * 3, torch.zeros(4, 6)
    return (
        op,
        reference,
        (x, out),
        {"wrt": [0]},
        lambda f: _wrong_value(f, reference, x.double(), out),
    )


@case
def pytorch_channel_mean_drifts():
    """https://github.com/pytorch/pytorch/issues/38716
    A mean over the outer axis adds row after row in float32, so long sums drift and then stall.
    """

    def reference(x):
        return x.mean(0)

    @_widened
    def op(bug, x):
        return _gradient_of(
            (lambda x: _running_sum(x) / len(x)) if bug else reference, reference, x
        )

    def witness(op):
        return _wrong_value(op, reference, torch.full((2**21, 3), 0.1))

    return op, reference, (torch.rand(50, 3),), {}, witness


@case
def pytorch_copysign_negative_zero():
    """https://github.com/pytorch/pytorch/issues/174172
    A scalar -0.0 is emitted as the constant 0, and its sign is lost (inferred).
    """

    def reference(x, other=1.0):
        return torch.copysign(x, other)

    def op(bug, x, other=1.0):
        return reference(x, other + 0.0 if bug else other)

    example = _randn((4, 6))
    options = {"kwargs": {"other": -2.0}, "attributes": {"other": [-2.0, 0.0, 2.0]}}
    return (
        op,
        reference,
        example,
        options,
        lambda f: _wrong_value(f, reference, *example, other=-0.0),
    )


@case
def pytorch_negative_total_weight():
    """https://github.com/pytorch/pytorch/issues/64256
    The backward pass of a weighted mean loss gives zeros unless the total weight is positive
    (inferred).
    """

    def reference(logits, target, weight):
        kept = target != -100
        losses = F.cross_entropy(logits, target, reduction="none")
        weights = weight[target.where(kept, 0)] * kept
        return (losses * weights).sum() / weights.sum()

    @_widened
    def op(bug, logits, target, weight):
        def forward(logits, weight):
            return reference(logits, target, weight)

        def backward(grad, logits, weight):
            skipped = bug and weight[target[target != -100]].sum() <= 0
            return _vjp(forward, grad * 0 if skipped else grad, logits, weight)

        return _fused(forward, backward, logits, weight)

    logits, target, weight = torch.randn(6, 5), torch.randint(5, (6,)), torch.rand(5) + 0.5

    def witness(op):
        return _wrong_gradient(op, reference, logits, target, -weight)

    return op, reference, (logits, target, weight), {"wrt": [0]}, witness


@case
def pytorch_modulus_forward_over_reverse():
    """https://github.com/pytorch/pytorch/issues/80928
    Forward-mode differentiation of the complex modulus's gradient negates the real part.
    """

    def reference(z):
        return z.abs()

    def op(bug, z):
        class Saved(torch.autograd.Function):
            generate_vmap_rule = True

            @staticmethod
            def setup_context(ctx, inputs, output):
                ctx.save_for_backward(*inputs)
                ctx.save_for_forward(*inputs)

        def turn(z, change):
            unit = z.sgn()
            return (change - unit * (unit.conj() * change).real) / z.abs().where(z != 0, math.inf)

        class Direction(Saved):
            @staticmethod
            def forward(z):
                return z.sgn()

            @staticmethod
            def backward(ctx, grad):
                return turn(*ctx.saved_tensors, grad)

            @staticmethod
            def jvp(ctx, tangent):
                change = turn(*ctx.saved_tensors, tangent)
                return -change.conj().resolve_conj() if bug else change

        class Modulus(Saved):
            @staticmethod
            def forward(z):
                return z.abs()

            @staticmethod
            def backward(ctx, grad):
                return grad * Direction.apply(*ctx.saved_tensors)

            @staticmethod
            def jvp(ctx, tangent):
                return (ctx.saved_tensors[0].sgn().conj() * tangent).real.clone()

        return Modulus.apply(z) if z.is_complex() else z.abs()

    def witness(op):
        def hessian(fn):
            slope = torch.func.grad(lambda pair: fn(torch.complex(*pair.unbind())).sum())
            return torch.func.jvp(slope, (torch.tensor([3.0, 4.0]),), (torch.tensor([1.0, 0.0]),))[
                1
            ]

        return _differ(hessian(op), hessian(reference))

    return op, reference, (torch.randn(3, 4, dtype=torch.complex64),), {}, witness


@case
def torchvision_small_box_enlarged():
    """https://github.com/pytorch/vision/pull/2438
    Aligned region pooling enlarges any box that is narrower than one pixel.
    """

    def pool(image, corner, size):
        centres = torch.tensor([0.25, 0.75], dtype=image.dtype)
        points = corner[:, None, None] + size[:, None, None] * torch.cartesian_prod(
            centres, centres
        )
        grid = 2 * points / image.new_tensor([image.shape[2], image.shape[1]]) - 1
        samples = F.grid_sample(image[None], grid.transpose(0, 1), "bilinear", "border", False)
        return samples[0].transpose(0, 1).unflatten(-1, (2, 2)).mT

    def reference(image, boxes):
        return pool(image, boxes[:, :2], boxes[:, 2:] - boxes[:, :2])

    @_widened
    def op(bug, image, boxes):
        size = boxes[:, 2:] - boxes[:, :2]
        return pool(image, boxes[:, :2], size.clamp(min=1) if bug else size)

    image, boxes = (
        torch.randn(3, 10, 10),
        torch.tensor([[0.0, 0, 9, 9], [0, 5, 4, 9], [5, 5, 9, 9]]),
    )

    def witness(op):
        return _wrong_value(op, reference, image, torch.tensor([[3.0, 3.0, 3.4, 3.4]]))

    return op, reference, (image, boxes), {"wrt": [0]}, witness


@case
def ggml_norm_odd_subgroups():
    """https://github.com/ggml-org/llama.cpp/pull/17250
    Subgroups of 64 are summed by halving, which drops some if their number is no power of two, as
    at a width of 768 (inferred).
    """

    @_widened
    def op(bug, x, weight):
        width = x.shape[-1]
        if not bug or width >= 1024:
            return _rms_norm(x, weight)
        reached = torch.eye(math.ceil(width / 64))
        while len(reached) > 1:
            half = len(reached) // 2
            reached = reached[:half] + reached[half : 2 * half]
        counted = reached.flatten().bool()[torch.arange(width) // 64]
        return x * ((x.square() * counted).mean(-1, keepdim=True) + 1e-6).rsqrt() * weight

    def witness(op):
        return _wrong_value(op, _rms_norm, *_randn((2, 768), 768))

    return op, _rms_norm, _randn((5, 64), 64), {}, witness


@case
def ggml_softmax_maximum_past_row():
    """https://github.com/ggml-org/llama.cpp/pull/3194
    All 32 lanes seed the maximum, so a short row can take it from the rows after it (inferred).
    """

    def reference(x):
        return x.softmax(-1)

    @_widened
    def op(bug, x):
        if not bug or x.shape[-1] >= 32:
            return reference(x)
        x = x.contiguous()
        weights = (x - _read(x, (*x.shape[:-1], 32), x.stride()).amax(-1, keepdim=True)).exp()
        return weights / weights.sum(-1, keepdim=True)

    def witness(op):
        return _wrong_value(op, reference, torch.tensor([[0.0, 1.0], [200.0, 201.0]]))

    return op, reference, _randn((10, 10)), {}, witness


@case
def ggml_matvec_half_step():
    """https://github.com/ggml-org/llama.cpp/pull/8800
    A kernel that steps by 64 columns is chosen for any multiple of 32, and runs past the row.
    """

    def reference(matrix, vector):
        return matrix @ vector

    @_widened
    def op(bug, matrix, vector):
        out, (rows, width) = reference(matrix, vector), matrix.shape
        if bug and width % 64 == 32:
            beyond = _read(matrix.contiguous(), (rows, width + 32), (width, 1))[:, width:]
            out = out + beyond @ _read(vector.contiguous(), (width + 32,))[width:]
        return out

    def witness(op):
        return _wrong_value(op, reference, *_randn((4, 96), 96))

    return op, reference, _randn((16, 256), 256), {}, witness


@case
def mlx_convolution_large_filter():
    """https://github.com/ml-explore/mlx/issues/2504
    A filter of 182 by 182 has more taps than a 16-bit counter reaches (inferred).
    """

    def reference(x, weight):
        return F.conv2d(x, weight, padding=1)

    @_widened
    def op(bug, x, weight):
        if bug:
            taps = torch.arange(math.prod(weight.shape[2:])).reshape(weight.shape[2:])
            weight = weight.where(taps < 2**15, 0)
        return reference(x, weight)

    def witness(op):
        return _wrong_value(op, reference, *_randn((1, 1, 181, 181), (1, 1, 182, 182)), atol=0.05)

    return op, reference, _randn((1, 2, 8, 8), (3, 2, 3, 3)), {}, witness


@case
def mlx_deviation_of_close_values():
    """https://github.com/ml-explore/mlx/issues/1302
    The variance is the mean square less the squared mean, which can come out negative (inferred).
    """

    def reference(x):
        return x.std(-1, correction=0)

    @_widened
    def op(bug, x):
        if bug:
            return (x.square().mean(-1) - x.mean(-1).square()).sqrt()
        return reference(x.double()).to(x.dtype)

    def witness(op):
        return _wrong_value(op, reference, 0.8 + 1e-4 * torch.randn(8, 2), rtol=0.01, atol=0)

    return op, reference, _randn((4, 12)), {}, witness


@case
def mlx_float8_nan_decoded():
    """https://github.com/ml-explore/mlx/issues/4135
    The two 8-bit patterns that mean NaN are decoded like any other, as 480 and -480.
    """

    def reference(codes):
        return codes.to(torch.uint8).view(torch.float8_e4m3fn).float()

    def op(bug, codes):
        out = reference(codes)
        return (
            out.where(~out.isnan(), torch.where(codes.to(torch.uint8) < 128, 480, -480))
            if bug
            else out
        )

    def witness(op):
        return _wrong_value(op, reference, torch.tensor([127, 255], dtype=torch.uint8))

    return (
        op,
        reference,
        (torch.randn(4, 8).to(torch.float8_e4m3fn).view(torch.uint8),),
        {},
        witness,
    )


@case
def mlx_slice_update_batch_stride():
    """https://github.com/unslothai/unsloth-zoo/pull/776
    MLX's addition into one time step reads the update with the wrong batch stride.
    """

    def reference(x, update):
        return torch.cat([x[:, :1] + update[:, None], x[:, 1:]], 1)

    def op(bug, x, update):
        if bug and len(x) > 1:
            update = _misread(update.contiguous(), (math.prod(x.shape[1:]), 1))
        return reference(x, update)

    def witness(op):
        return _wrong_value(op, reference, *_randn((2, 4, 6), (2, 6)))

    return op, reference, _randn((1, 4, 6), (1, 6)), {}, witness


@case
def vllm_state_layout_transposed():
    """https://github.com/vllm-project/vllm/pull/40956
    The state came to be stored as values by keys, and one kernel still reads it the old way.
    """

    def reference(q, gate, state):
        return (q * gate.exp()) @ state.mT

    @_widened
    def op(bug, q, gate, state):
        return reference(q, gate, state.reshape(state.mT.shape).mT if bug else state)

    example = torch.randn(2, 6, 8), -torch.rand(2, 6, 8), torch.randn(2, 8, 8)
    return op, reference, example, {}, lambda f: _wrong_value(f, reference, *example)


@case
def vllm_rotary_sliced_heads():
    """https://github.com/vllm-project/vllm/issues/16658
    The rotary kernel takes a stride for tokens but none for heads, and misreads a slice (inferred).
    """

    def reference(q, cos, sin):
        return _rotate(q, cos[:, None], sin[:, None])

    @_widened
    def op(bug, q, cos, sin):
        return reference(_misread(q, (q.stride(0), q.shape[2], 1)) if bug else q, cos, sin)

    q, angles = _randn((6, 4, 16), (6, 8))

    def witness(op):
        return _wrong_value(
            op, reference, torch.randn(6, 4, 24)[..., 8:], angles.cos(), angles.sin()
        )

    return op, reference, (q, angles.cos(), angles.sin()), {"wrt": [0]}, witness


@case
def vllm_values_before_window():
    """https://github.com/vllm-project/vllm/pull/30887
    Values in the window's first tile but before the window get zero weight, so a NaN there spreads.
    """

    def reference(q, k, v, window=8):
        return _attention(q, k[..., -window:, :], v[..., -window:, :])

    @_widened
    def op(bug, q, k, v, window=8):
        out, start = reference(q, k, v, window), max(k.shape[-2] - window, 0)
        return out + (0 * v[..., start // 16 * 16 : start, :]).sum(-2, keepdim=True) if bug else out

    q, k, v = _randn((2, 1, 16), (2, 28, 16), (2, 28, 16))

    def witness(op):
        return _wrong_value(op, reference, q, k, v.index_fill(1, torch.arange(20), math.nan))

    options = {"kwargs": {"window": 8}, "attributes": {"window": [4, 8, 64]}}
    return op, reference, (q, k, v), options, witness


@case
def onnxruntime_mask_index_batch():
    """https://github.com/microsoft/onnxruntime/pull/2300
    A fused embedding norm finds sequence lengths only for as many sequences as its hidden size
    (inferred).
    """

    def reference(x, mask):
        return _layer_norm(x, None, None), mask.count_nonzero(1)

    @_widened
    def op(bug, x, mask):
        out, lengths = reference(x, mask)
        return out, lengths * (torch.arange(len(lengths)) < x.shape[-1]) if bug else lengths

    def witness(op):
        return _wrong_value(op, reference, torch.randn(6, 3, 4), torch.ones(6, 3, dtype=torch.bool))

    mask = torch.arange(5) < torch.tensor([[5], [3]])
    return op, reference, (torch.randn(2, 5, 16), mask), {}, witness


@case
def onnxruntime_mask_not_broadcast():
    """https://github.com/microsoft/onnxruntime/pull/27464
    An attention mask with three axes is not broadcast over the batch (inferred).
    """

    def reference(q, k, v, mask):
        return (_scores(q, k) + mask[:, None]).softmax(-1) @ v

    @_widened
    def op(bug, q, k, v, mask):
        if bug and len(mask) < len(q):
            mask = _misread(mask.contiguous().expand(len(q), -1, -1))
        return reference(q, k, v, mask)

    *floats, mask = _randn(*[(2, 2, 6, 8)] * 3, (2, 6, 6))

    def witness(op):
        return _wrong_value(op, reference, *floats, mask[:1])

    return op, reference, (*floats, mask), {}, witness


@case
def jax_log_sigmoid_slope_at_zero():
    """https://github.com/jax-ml/jax/issues/2140
    The stable form is differentiated piece by piece, which gives slope 0 and not 1/2 at zero.
    """
    import jax
    import jax.numpy as jnp

    def reference(x):
        return -jnp.logaddexp(-x, 0)

    def op(bug, x):
        if not bug:
            return jax.nn.log_sigmoid(x)
        return jnp.where(x < 0, x, 0) - jnp.log1p(jnp.exp(-x * jnp.sign(x)))

    def witness(op):
        return abs(jax.grad(op)(jnp.zeros(())) - 0.5) > 1e-3

    return op, reference, (jnp.asarray(torch.randn(4, 6).numpy()),), {}, witness


@case
def flashinfer_tiny_block_scale():
    """https://github.com/flashinfer-ai/flashinfer/issues/2440
    The least block scale is flushed to zero, so tiny inputs saturate and zeros become NaN
    (inferred).
    """

    def quantise(x, flush):
        blocks = _blocks(x.detach().double(), 32)
        peak = blocks.abs().amax(-1, keepdim=True)
        scale = (peak / 448).log2().ceil().clamp(min=-127).exp2()
        divisor = scale.masked_fill((scale < 2.0**-126) & (peak > 0), 0) if flush else scale
        codes = (blocks / divisor).clamp(-448, 448).to(torch.float8_e4m3fn)
        return (codes.double() * scale).flatten(-2)[..., : x.shape[-1]].to(x.dtype)

    def reference(x):
        return quantise(x, False)

    def op(bug, x):
        return quantise(x, bug)

    x = torch.randn(4, 64)
    return op, reference, (x,), {"wrt": []}, lambda f: _wrong_value(f, reference, x * 5e-37, atol=0)


@case
def torchao_zero_row_scale():
    """https://github.com/pytorch/ao/issues/4713
    A row of zeros gets a float8 scale of zero, and is then divided by it.
    """

    def quantise(x, floor):
        wide = x.detach().float()
        scale = wide.abs().amax(-1, keepdim=True).clamp(min=floor) / 448
        codes = (wide / scale).clamp(-448, 448).to(torch.float8_e4m3fn)
        return (codes.float() * scale).to(x.dtype)

    def reference(x):
        return quantise(x, 1e-30)

    def op(bug, x):
        return quantise(x, 0 if bug else 1e-30)

    def witness(op):
        return _wrong_value(op, reference, torch.zeros(2, 8))

    return op, reference, _randn((4, 32)), {"wrt": []}, witness


@case
def torchao_scale_in_half():
    """https://github.com/pytorch/ao/issues/1766
    The float8 scale is kept in the input's type, where float16 overflows and zeros become NaN
    (inferred).
    """

    def quantise(x, dtype):
        wide = x.detach().float()
        scale = (57344 / wide.abs().amax().clamp(min=1e-12)).to(dtype).float()
        codes = (wide * scale).clamp(-57344, 57344).to(torch.float8_e5m2)
        return (codes.float() / scale).to(x.dtype)

    def reference(x):
        return quantise(x, torch.float32)

    def op(bug, x):
        return quantise(x, x.dtype if bug else torch.float32)

    def witness(op):
        return _wrong_value(op, reference, torch.tensor([[0.0, 0.125, 0.25]]).half())

    return op, reference, _randn((4, 32)), {"wrt": []}, witness


@case
def torchao_exponent_rounded_twice():
    """https://github.com/pytorch/ao/pull/4725
    A block's maximum passes through bfloat16, so just under a power of two its exponent is one
    more.
    """

    def exponent(peak):
        return (torch.frexp(peak).exponent - 1).where(peak > 0, -127).clamp(-127, 127)

    def reference(x):
        return exponent(_blocks(x.detach().abs(), 32).amax(-1))

    @_widened
    def op(bug, x):
        return reference(x.bfloat16().float() if bug else x)

    def witness(op):
        return _wrong_value(op, reference, torch.full((1, 32), 1.999))

    return op, reference, _randn((4, 64)), {"wrt": []}, witness


@case
def sglang_scale_nan_sentinel():
    """https://github.com/sgl-project/sglang/pull/25519
    The NaN code is looked for after decoding, so a scale of 128 is NaN and the real code infinite.
    """

    def reference(codes):
        return (codes.float() - 127).exp2().masked_fill(codes == 255, math.nan)

    def op(bug, codes):
        scales = (codes.float() - 127).exp2()
        return scales.masked_fill(scales == 128 if bug else codes == 255, math.nan)

    def witness(op):
        return _wrong_value(op, reference, torch.tensor([134], dtype=torch.uint8))

    return op, reference, (torch.randint(118, 130, (4, 8), dtype=torch.uint8),), {}, witness


@case
def mamba_last_state_constant_input_map():
    """https://github.com/state-spaces/mamba/pull/371
    A constant input map is folded into the read-out, and so is missing from the returned state.
    """

    def scan(u, rate, entry):
        age = torch.arange(u.shape[-1] - 1, -1, -1)
        return ((-F.softplus(rate)[..., None] * age).exp() * entry * u[:, None]).sum(-1)

    def reference(u, rate, constant, varying, selective=True):
        return scan(u, rate, varying if selective else constant[..., None])

    @_widened
    def op(bug, u, rate, constant, varying, selective=True):
        if bug and not selective:
            return scan(u, rate, 1)
        return reference(u, rate, constant, varying, selective)

    example = _randn((4, 12), (4, 8), (4, 8), (8, 12))

    def witness(op):
        return _wrong_value(op, reference, *example, selective=False)

    options = {"kwargs": {"selective": True}, "attributes": {"selective": [True, False]}}
    return op, reference, example, options, witness


@case
def nemo_soft_targets_total():
    """https://github.com/NVIDIA-NeMo/Automodel/pull/2428
    The backward pass of a soft cross entropy takes the targets to sum to 1, unlike the forward
    pass.
    """

    def reference(logits, target):
        return -(target * logits.log_softmax(-1)).sum(-1).mean()

    def assumed(logits, target):
        return (logits.logsumexp(-1) - (target * logits).sum(-1)).mean()

    @_widened
    def op(bug, logits, target):
        return _gradient_of(reference, assumed if bug else reference, logits, target)

    logits, target = torch.randn(6, 16), torch.randn(6, 16).softmax(-1)

    def witness(op):
        return _wrong_gradient(op, reference, logits, target / 2)

    return op, reference, (logits, target), {"wrt": [0]}, witness

"""Fifty faults that kernel projects shipped, each re-made from scratch on a CPU.

CASES maps a name to a function that returns (faulty, fixed, example, options, witness), and
witness(op) is True if op shows the fault. In each case `op(bug, ...)` is the operator, with or
without its fault. "Inferred" marks a report that was read for its symptom only: the mechanism is
then the likeliest one, not a confirmed one.
"""

import math
import os
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

os.environ.setdefault("TRITON_INTERPRET", "1")

CASES = {}
STALE = 0.37  # What a kernel finds in memory that it does not own or never wrote.


def case(make):
    def seeded():
        torch.manual_seed(2)
        op, example, options, witness = make()
        return partial(op, True), partial(op, False), example, options, witness

    seeded.__doc__ = make.__doc__
    CASES[make.__name__] = seeded
    return make


# --------------------------------------------------------------------------------------- helpers


def _fused(forward, backward, *inputs):
    """Call forward(*inputs) with backward(*output_gradients, *inputs) as its gradient."""

    class Fused(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *tensors):
            ctx.save_for_backward(*tensors)
            return forward(*tensors)

        @staticmethod
        def backward(ctx, *grads):
            return backward(*grads, *ctx.saved_tensors)

    return Fused.apply(*inputs)


def _vjp(fn, inputs, grads):
    return torch.autograd.functional.vjp(fn, inputs, grads, torch.is_grad_enabled())[1]


def _memory(t):
    return t.data.as_strided((t.untyped_storage().nbytes() // t.element_size(),), (1,), 0)


def _read(t, shape=None, strides=None):
    """Read from t's address with the given layout (by default a dense one), not with its own."""
    shape = t.shape if shape is None else shape
    strides = torch.empty(shape, device="meta").stride() if strides is None else strides
    if tuple(shape) == t.shape and (t.numel() == 0 or tuple(strides) == t.stride()):
        return t
    reach = 1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
    memory = torch.cat([_memory(t)[t.storage_offset() :], t.new_full((max(reach, 0),), STALE)])
    return memory.as_strided(shape, strides).clone()


def _misread(t):
    """The values that a kernel which ignores strides sees; gradients still flow to t."""
    if t.is_contiguous():
        return t
    return _read(t) + (t - t.detach()) if t.is_floating_point() else _read(t)


def _numpy(t):
    return t.detach().resolve_conj().numpy() if torch.is_tensor(t) else np.asarray(t)


def _differ(got, want, rtol=1e-3, atol=1e-4):
    if isinstance(want, tuple):
        return any(_differ(a, b, rtol, atol) for a, b in zip(got, want, strict=True))
    if got is None:
        return True
    got, want = _numpy(got), _numpy(want)
    return got.shape != want.shape or not np.allclose(got, want, rtol, atol, equal_nan=True)


def _gradients(fn, args, grad=None, **kwargs):
    args = [a.detach().requires_grad_(a.is_floating_point() or a.is_complex()) for a in args]
    outputs = fn(*args, **kwargs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    rng = torch.Generator().manual_seed(0)
    grads = [torch.randn(o.shape, generator=rng, dtype=o.dtype) for o in outputs]
    leaves = [a for a in args if a.requires_grad]
    return torch.autograd.grad(outputs, leaves, grads if grad is None else grad, allow_unused=True)


def _wrong_gradient(op, plain, *args, **kwargs):
    return _differ(_gradients(op, args, **kwargs), _gradients(plain, args, **kwargs))


def _wrong_value(op, plain, *args, **kwargs):
    return _differ(op(*args, **kwargs), plain(*args, **kwargs))


def _unlike_numpy(op, ref, *args, **kwargs):
    return _differ(op(*args, **kwargs), ref(*map(_numpy, args), **kwargs))


def _raises(call):
    try:
        call()
    except (RuntimeError, TypeError):
        return True
    return False


def _jax_arrays(*tensors):
    import jax.numpy as jnp

    return tuple(jnp.asarray(t.numpy()) for t in tensors)


def _rms_norm(x, weight):
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * weight


def _layer_norm(x, weight, bias):
    return F.layer_norm(x, x.shape[-1:], weight, bias)


def _norm_example(*shape):
    return torch.randn(shape), torch.rand(shape[-1]) + 0.5, torch.randn(shape[-1])


def _attention(q, k, v, bias=0.0):
    return (q @ k.mT / math.sqrt(q.shape[-1]) + bias).softmax(-1) @ v


def _decode_reference(q, k, v):
    scores = k @ q / math.sqrt(len(q))
    weights = np.exp(scores - scores.max())
    return weights @ v / weights.sum()


def _token_losses(logits, labels):
    losses = F.cross_entropy(logits.flatten(0, -2), labels.flatten(), reduction="none")
    return losses.view(labels.shape)


def _token_example():
    return torch.randn(2, 6, 19), torch.randint(19, (2, 6))


# ------------------------------------------------------------------------------------ jax-ml/jax


@case
def jax_nanstd_gradient():
    """https://github.com/jax-ml/jax/issues/8128
    NaNs are dropped only after they were squared, so one NaN makes every gradient NaN.
    """
    import jax
    import jax.numpy as jnp

    def op(bug, x):
        kept = ~jnp.isnan(x)
        centred = x - jnp.where(kept, x, 0).sum() / kept.sum()
        centred = centred if bug else jnp.where(kept, centred, 0)
        return jnp.sqrt(jnp.where(kept, centred * centred, 0).sum() / kept.sum())

    def witness(op):
        return bool(jnp.isnan(jax.grad(op)(jnp.array([jnp.nan, 1.0, 2.0, 4.0]))[1:]).any())

    x = torch.randn(3, 5)
    x[1, 2] = math.nan
    return op, _jax_arrays(x), {"ref": np.nanstd}, witness


@case
def jax_logsumexp_zero_weight():
    """https://github.com/jax-ml/jax/issues/22398
    Terms whose weight is exactly zero are masked out, and so that weight's gradient is lost.
    """
    import jax
    import jax.numpy as jnp
    from scipy import special

    def op(bug, a, b):
        masked = jnp.where(b == 0, -jnp.inf, a)
        top = jax.lax.stop_gradient(masked.max(-1, keepdims=True))
        top = jnp.where(jnp.isfinite(top), top, 0)
        shifted = masked - top if bug else jnp.where(b == 0, jnp.minimum(a - top, 88), a - top)
        return jnp.log((b * jnp.exp(shifted)).sum(-1)) + top[..., 0]

    def witness(op):
        return _differ(jax.grad(op, 1)(jnp.zeros(2), jnp.array([2.0, 0.0])), [0.5, 0.5])

    example = _jax_arrays(torch.randn(3, 6), torch.rand(3, 6) + 0.1)
    return op, example, {"ref": lambda a, b: special.logsumexp(a, -1, b)}, witness


@case
def jax_beta_sign():
    """https://github.com/jax-ml/jax/issues/20587
    The beta function is the exponential of its logarithm, and so never negative.
    """
    import jax.numpy as jnp
    from jax.scipy.special import betaln, gammasgn
    from scipy import special

    def pole(x):
        return (x <= 0) & (x % 1 == 0)

    def ref(a, b):
        return np.where(pole(a) | pole(b), np.nan, special.beta(a, b))

    def op(bug, a, b):
        sign = 1 if bug else gammasgn(a) * gammasgn(b) * gammasgn(a + b)
        value = jnp.where(pole(a + b), 0, sign * jnp.exp(betaln(a, b)))
        return jnp.where(pole(a) | pole(b), jnp.nan, value)

    def witness(op):
        return _unlike_numpy(op, ref, jnp.array([-0.75]), jnp.array([3.0]))

    example = _jax_arrays(torch.rand(3, 4) * 3 + 0.5, torch.rand(3, 4) * 3 + 0.5)
    return op, example, {"ref": ref}, witness


@case
def jax_integer_power_at_zero():
    """https://github.com/jax-ml/jax/issues/14745
    The derivative k * x ** (k - 1) is NaN where both x and the integer k are zero.
    """
    import jax
    import jax.numpy as jnp

    def op(bug, x, k):
        @jax.custom_jvp
        def power(x, k):
            return jnp.power(x, k)

        @power.defjvp
        def tangent(primals, tangents):
            x, k = primals
            lower = k - 1 if bug else jnp.where(k == 0, 0, k - 1)
            return power(x, k), tangents[0] * (k.astype(x.dtype) * power(x, lower))

        return power(x, k)

    def witness(op):
        return _differ(jax.grad(lambda x: op(x, jnp.arange(3)).sum())(jnp.zeros(3)), [0, 1, 0])

    example = _jax_arrays(torch.randn(3, 5), torch.randint(4, (3, 5), dtype=torch.int32))
    return op, example, {"ref": np.power}, witness


@case
def jax_i0_gradient_at_zero():
    """https://github.com/jax-ml/jax/issues/40628
    The Bessel function is differentiated through |x|, which gives slope 1 at zero (inferred).
    """
    import jax
    import jax.numpy as jnp
    from jax.scipy.special import i0e, i1e
    from scipy import special

    def grown(x, scaled):
        half = jnp.exp(jnp.where(x >= 0, x, -x) / 2)
        return half * scaled(x) * half

    @jax.custom_jvp
    def i0(x):
        return grown(x, i0e)

    @jax.custom_jvp
    def i1(x):
        return grown(x, i1e)

    def i1_slope(x):
        safe = jnp.where(x == 0, 1, x)
        return jnp.where(x == 0, 0.5, i0(safe) - i1(safe) / safe)

    i0.defjvps(lambda t, _, x: t * i1(x))
    i1.defjvps(lambda t, _, x: t * i1_slope(x))

    def op(bug, x):
        return grown(x, i0e) if bug else i0(x)

    def witness(op):
        return _differ(jax.grad(op)(jnp.zeros(())), 0.0)

    return op, _jax_arrays(torch.randn(4, 5)), {"ref": special.i0}, witness


# ---------------------------------------------------------------- fla-org/flash-linear-attention


def _slide(history, weight):
    """A depthwise convolution along the last axis, without padding."""
    return (history.unfold(-1, weight.shape[-1], 1) * weight[:, None]).sum(-1)


@case
def fla_short_chunk_state_gradient():
    """https://github.com/fla-org/flash-linear-attention/issues/1140
    The final state's gradient goes to the wrong tokens when the chunk is shorter than the state.
    """

    def plain(x, weight, state):
        history = torch.cat([state, x], -1)
        return _slide(history, weight), history[..., x.shape[-1] :].clone()

    def op(bug, x, weight, state):
        def backward(dy, dfinal, x, weight, state):
            dx, dweight, dstate = _vjp(lambda *a: plain(*a)[0], (x, weight, state), dy)
            length, slots = x.shape[-1], state.shape[-1]
            if bug:
                start = max(0, length - slots)
                return dx + F.pad(dfinal[..., : length - start], (start, 0)), dweight, dstate
            routed = F.pad(dfinal, (length, 0))
            return dx + routed[..., slots:], dweight, dstate + routed[..., :slots]

        return _fused(plain, backward, x, weight, state)

    x, weight, state = torch.randn(2, 6, 16), torch.randn(6, 4), torch.randn(2, 6, 3)

    def witness(op):
        return _wrong_gradient(op, plain, x[..., :2], weight, state)

    return op, (x, weight, state), {"against": plain}, witness


@case
def fla_packed_convolution_weight_gradient():
    """https://github.com/fla-org/flash-linear-attention/pull/955
    With sequence offsets, every batch row adds the whole weight gradient again (inferred).
    """

    def plain(x, weight, offsets):
        tokens = x.flatten(0, 1)
        if offsets[0] != 0 or offsets[-1] != len(tokens) or (offsets.diff() <= 0).any():
            raise ValueError("the offsets must rise from 0 to the number of tokens")
        pieces = tokens.T.split(offsets.diff().tolist(), -1)
        outputs = [_slide(F.pad(p, (weight.shape[-1] - 1, 0)), weight) for p in pieces]
        return torch.cat(outputs, -1).T.reshape(x.shape).clone()

    def op(bug, x, weight, offsets):
        def backward(dy, x, weight, offsets):
            dx, dweight = _vjp(lambda x, w: plain(x, w, offsets), (x, weight), dy)
            return dx, dweight * (len(x) if bug else 1), None

        return _fused(plain, backward, x, weight, offsets)

    x, weight = torch.randn(1, 16, 6), torch.randn(6, 4)

    def witness(op):
        return _wrong_gradient(op, plain, x.view(2, 8, 6), weight, torch.tensor([0, 8, 16]))

    return op, (x, weight, torch.tensor([0, 5, 16])), {"against": plain}, witness


@case
def fla_linear_attention_scale():
    """https://github.com/fla-org/flash-linear-attention/issues/47
    One gradient leaves out the scale, and so is right only for a scale of 1 (inferred).
    """

    def plain(q, k, v, scale):
        return (q @ k.mT * scale).tril() @ v

    def op(bug, q, k, v, scale):
        def backward(dy, q, k, v):
            dscores = (dy @ v.mT).tril()
            dk = dscores.mT @ q * (1 if bug else scale)
            return dscores @ k * scale, dk, (q @ k.mT * scale).tril().mT @ dy

        return _fused(partial(plain, scale=scale), backward, q, k, v)

    example = tuple(torch.randn(2, 2, 8, 16) for _ in range(3))
    options = {"against": plain, "kwargs": {"scale": 1.0}, "attributes": {"scale": [0.25]}}
    return op, example, options, lambda op: _wrong_gradient(op, plain, *example, scale=0.25)


@case
def fla_normaliser_axis():
    """https://github.com/fla-org/flash-linear-attention/issues/850
    The normaliser of linear attention sums the keys along the heads and not along time.
    """

    def plain(q, k, v, normalize):
        scores = (q @ k.mT).tril()
        return scores @ v / (scores.sum(-1, keepdim=True) + 1e-10) if normalize else scores @ v

    def op(bug, q, k, v, normalize):
        out = (q[..., None] * (k[..., None] * v[..., None, :]).cumsum(2)).sum(-2)
        if not normalize:
            return out
        return out / ((q * k.cumsum(1 if bug else 2)).sum(-1, keepdim=True) + 1e-10)

    example = (torch.rand(2, 3, 8, 4), torch.rand(2, 3, 8, 4), torch.randn(2, 3, 8, 4))
    options = {"against": plain, "kwargs": {"normalize": False}}
    options["attributes"] = {"normalize": [True]}
    return op, example, options, lambda op: _wrong_value(op, plain, *example, normalize=True)


@case
def fla_gate_overflow_before_mask():
    """https://github.com/fla-org/flash-linear-attention/issues/99
    Decay ratios overflow above the diagonal before they are multiplied by zero (inferred).
    """

    def plain(k, beta, gate):
        total = gate.cumsum(-1)
        decay = (total[..., None] - total[..., None, :]).tril().exp()
        return (k @ k.mT * beta[..., None] * decay).tril(-1)

    def op(bug, k, beta, gate):
        below = k.new_ones(gate.shape[-1], gate.shape[-1]).tril(-1)
        if bug:
            total = gate.cumsum(-1)
            exponent = total[..., None] - total[..., None, :]
        else:
            exponent = torch.where(below > 0, gate[..., None], 0).cumsum(-2)
        return (k * beta[..., None]) @ k.mT * below * exponent.exp()

    k, beta = F.normalize(torch.randn(2, 16, 8), dim=-1), torch.rand(2, 16)

    def witness(op):
        return _wrong_value(op, plain, k, beta, torch.full((2, 16), -8.0))

    return op, (k, beta, F.logsigmoid(torch.randn(2, 16))), {"against": plain}, witness


# ----------------------------------------------------------------------------- unslothai/unsloth


@case
def unsloth_rms_norm_weight_gradient():
    """https://github.com/unslothai/unsloth/issues/4533
    The backward pass returns None for the weight, which therefore never trains.
    """

    def op(bug, x, weight):
        def backward(dy, x, weight):
            dx, dweight = _vjp(_rms_norm, (x, weight), dy)
            return dx, None if bug else dweight

        return _fused(_rms_norm, backward, x, weight)

    example = _norm_example(2, 5, 16)[:2]
    return op, example, {"against": _rms_norm}, lambda op: _wrong_gradient(op, _rms_norm, *example)


@case
def unsloth_rope_expanded_gradient():
    """https://github.com/unslothai/unsloth/issues/3781
    The incoming gradient is rotated in its own memory, even when its strides are zero.
    """

    def plain(x, cos, sin):
        low, high = x.chunk(2, -1)
        return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)

    def op(bug, x, cos, sin):
        def backward(dy, x, cos, sin):
            dx = plain(dy, cos, -sin)
            if not bug:
                return dx, None, None
            memory = _memory(dy)
            where = torch.arange(len(memory)).as_strided(dy.shape, dy.stride(), dy.storage_offset())
            memory[where] = dx.data
            return dy, None, None

        return _fused(plain, backward, x, cos, sin)

    angles = torch.arange(6)[:, None] * 0.1 ** torch.arange(4)
    x, tables = torch.randn(2, 3, 6, 8), (angles.cos(), angles.sin())

    def witness(op):
        def of_sum(fn):
            leaf = x.clone().requires_grad_()
            return torch.autograd.grad(fn(leaf, *tables).sum(), leaf)

        return _differ(of_sum(op), of_sum(plain))

    return op, (x, *tables), {"against": plain, "wrt": (0,)}, witness


@case
def unsloth_cross_entropy_strides():
    """https://github.com/unslothai/unsloth/pull/10713
    The batch is flattened with view, and labels and vocabulary are read with unit stride.
    """

    def op(bug, logits, labels):
        if not bug:
            return _token_losses(logits.contiguous(), labels.contiguous())
        rows = logits.view(-1, logits.shape[-1])
        if rows.stride(1) != 1:
            rows = _read(rows, strides=(rows.stride(0), 1)) + (rows - rows.detach())
        return _token_losses(rows, _read(labels.view(-1))).view(labels.shape)

    def witness(op):
        return _wrong_value(op, _token_losses, torch.randn(2, 6, 38)[..., ::2], example[1])

    example = _token_example()
    return op, example, {"against": _token_losses}, witness


@case
def unsloth_rms_norm_strided_gradient():
    """https://github.com/unslothai/unsloth/pull/10617
    The backward pass reads the columns of the incoming gradient with unit stride.
    """

    def op(bug, x, weight):
        def backward(dy, x, weight):
            rows = dy.reshape(-1, dy.shape[-1])
            rows = _read(rows, strides=(rows.stride(0), 1)) if bug else rows.contiguous()
            return _vjp(_rms_norm, (x, weight), rows.reshape(dy.shape))

        return _fused(_rms_norm, backward, x, weight)

    def witness(op):
        return _wrong_gradient(op, _rms_norm, *example, grad=torch.randn(2, 5, 32)[..., ::2])

    example = _norm_example(2, 5, 16)[:2]
    return op, example, {"against": _rms_norm}, witness


# ----------------------------------------------------------------------------------- NVIDIA/apex


@case
def apex_layer_norm_many_rows():
    """https://github.com/NVIDIA/apex/issues/411
    From 65536 rows on, the launch exceeds the grid's limit and the output is never written.
    """

    def op(bug, x, weight, bias):
        out = _layer_norm(x, weight, bias)
        if bug and math.prod(x.shape[:-1]) > 65535:
            out.data.fill_(STALE)
        return out

    def witness(op):
        return _wrong_value(op, _layer_norm, *_norm_example(65536, 4))

    return op, _norm_example(16, 32), {"against": _layer_norm}, witness


@case
def apex_softmax_overwrites_gradient():
    """https://github.com/NVIDIA/apex/issues/1587
    The backward pass stores its result in the incoming gradient, which others may still need.
    """

    def plain(x, scale):
        return (x * scale).softmax(-1)

    def op(bug, x, scale):
        def backward(dy, x):
            y = plain(x, scale)
            dx = scale * y * (dy - (dy * y).sum(-1, keepdim=True))
            if bug:
                dy = dy.contiguous()
                dy.data.copy_(dx)
            return dy if bug else dx

        return _fused(partial(plain, scale=scale), backward, x)

    x = torch.randn(2, 2, 8, 8)

    def witness(op):
        grad = torch.randn_like(x)
        before = grad.clone()
        _gradients(op, (x,), grad, scale=0.5)
        return not torch.equal(grad, before)

    return op, (x,), {"against": plain, "kwargs": {"scale": 0.5}}, witness


@case
def apex_masked_softmax_strides():
    """https://github.com/NVIDIA/apex/pull/1568
    The scores and the mask are read as if they were contiguous.
    """

    def plain(x, mask):
        return x.masked_fill(mask, -10000.0).softmax(-1)

    def op(bug, x, mask):
        return plain(_misread(x), _misread(mask)) if bug else plain(x, mask)

    x, mask = torch.randn(2, 2, 8, 8).half(), torch.rand(2, 1, 8, 8) > 0.7
    return op, (x, mask), {"against": plain}, lambda op: _wrong_value(op, plain, x.mT, mask)


# ---------------------------------------------------------------------- NVIDIA/TransformerEngine


@case
def te_cross_entropy_first_gradient():
    """https://github.com/NVIDIA/TransformerEngine/pull/2139
    Every token's gradient is scaled by the first element of the incoming gradient.
    """

    def op(bug, logits, labels):
        def backward(dy, logits, labels):
            dy = dy.flatten()[:1].expand(dy.numel()).reshape(dy.shape) if bug else dy
            return _vjp(lambda x: _token_losses(x, labels), logits, dy), None

        return _fused(lambda *a: _token_losses(*a).clone(), backward, logits, labels)

    example, options = _token_example(), {"against": _token_losses}
    return op, example, options, lambda op: _wrong_gradient(op, _token_losses, *example)


@case
def te_cross_entropy_ignored_tokens():
    """https://github.com/NVIDIA/TransformerEngine/pull/2476
    The mean loss divides by all tokens, the ignored ones included.
    """

    def plain(logits, labels, ignore_index):
        return F.cross_entropy(logits.flatten(0, -2), labels.flatten(), ignore_index=ignore_index)

    def op(bug, logits, labels, ignore_index):
        kept = labels != ignore_index
        losses = _token_losses(logits, torch.where(kept, labels, -100))
        return losses.sum() / (labels.numel() if bug else kept.sum())

    logits, labels = _token_example()

    def witness(op):
        padded = labels.index_fill(1, torch.tensor([4, 5]), -100)
        return _wrong_value(op, plain, logits, padded, ignore_index=-100)

    return op, (logits, labels), {"against": plain, "kwargs": {"ignore_index": -100}}, witness


@case
def te_cross_entropy_unreduced_gradient():
    """https://github.com/NVIDIA/TransformerEngine/pull/1879
    The gradient is divided by the number of tokens even when the loss is not reduced.
    """

    def plain(logits, labels, reduce_loss):
        losses = _token_losses(logits, labels)
        return losses.mean() if reduce_loss else losses.clone()

    def op(bug, logits, labels, reduce_loss):
        def backward(dy, logits, labels):
            dx = _vjp(lambda x: _token_losses(x, labels), logits, dy.expand(labels.shape))
            return dx / (labels.numel() if bug or reduce_loss else 1), None

        return _fused(partial(plain, reduce_loss=reduce_loss), backward, logits, labels)

    example = _token_example()
    options = {"against": plain, "kwargs": {"reduce_loss": True}}
    options["attributes"] = {"reduce_loss": [False]}
    return op, example, options, lambda op: _wrong_gradient(op, plain, *example, reduce_loss=False)


@case
def te_permute_without_tokens():
    """https://github.com/NVIDIA/TransformerEngine/pull/1468
    Without tokens the forward pass returns one output more than the backward pass accepts.

    The fault is described in https://github.com/ROCm/TransformerEngine/pull/161.
    """

    def plain(tokens, experts):
        return tokens[experts.argsort(stable=True)]

    def op(bug, tokens, experts):
        def forward(tokens, experts):
            if bug and tokens.numel() == 0:
                return tokens.clone(), tokens.new_empty(0)
            return plain(tokens, experts)

        def backward(dy, tokens, experts):
            return torch.zeros_like(tokens).index_add(0, experts.argsort(stable=True), dy), None

        out = _fused(forward, backward, tokens, experts)
        return out[0] if isinstance(out, tuple) else out

    tokens, experts = torch.randn(10, 8), torch.randint(4, (10,))

    def witness(op):
        return _raises(lambda: _gradients(op, (tokens[:0], experts[:0])))

    return op, (tokens, experts), {"against": plain}, witness


# --------------------------------------------------------------------- facebookresearch/xformers


def _attention_example():
    return torch.randn(2, 12, 8), torch.randn(2, 10, 8), torch.randn(2, 10, 8)


@case
def xformers_int16_position():
    """https://github.com/facebookresearch/xformers/issues/719
    A position is cast to int16, so attention gives NaN beyond 32768 queries.
    """

    def op(bug, q, k, v):
        position = torch.arange(q.shape[-2]).to(torch.int16 if bug else torch.int64)
        bias = q.new_zeros(q.shape[-2], 1).masked_fill(position[:, None] < 0, -math.inf)
        return _attention(q, k, v, bias)

    def witness(op):
        return _wrong_value(op, _attention, torch.randn(1, 33000, 4), *torch.randn(2, 1, 6, 4))

    return op, _attention_example(), {"against": _attention}, witness


@case
def xformers_gradient_stride_assertion():
    """https://github.com/facebookresearch/xformers/issues/535
    The query's gradient inherits a permuted layout, which the kernel then rejects (inferred).
    """

    def op(bug, q, k, v):
        def backward(dy, q, k, v):
            if bug and not torch.empty_like(q).is_contiguous():
                raise RuntimeError("internal assertion: unexpected row stride of the gradient")
            return _vjp(_attention, (q, k, v), dy)

        return _fused(_attention, backward, q, k, v)

    q, k, v = _attention_example()

    def witness(op):
        return _raises(lambda: _gradients(op, (torch.randn(12, 2, 8).transpose(0, 1), k, v)))

    return op, (q, k, v), {"against": _attention}, witness


@case
def xformers_masked_first_block():
    """https://github.com/facebookresearch/xformers/issues/722
    The running softmax gives NaN when a row's first block of keys is all masked (inferred).
    """

    def op(bug, q, k, v, bias):
        scores = q @ k.mT / math.sqrt(q.shape[-1]) + bias
        top = scores.new_full((*scores.shape[:-1], 1), -math.inf)
        total, out = 0, 0
        for block, values in zip(scores.split(64, -1), v.split(64, -2), strict=True):
            higher = torch.maximum(top, block.detach().amax(-1, keepdim=True))
            shift = higher if bug else higher.masked_fill(higher == -math.inf, 0)
            weights, rescale = (block - shift).exp(), (top - shift).exp()
            total = total * rescale + weights.sum(-1, keepdim=True)
            out, top = out * rescale + weights @ values, higher
        return out / total

    def witness(op):
        document = torch.arange(96) // 70
        bias = torch.where(document[:, None] == document, 0.0, -math.inf)[None]
        return _wrong_value(op, _attention, *torch.randn(3, 1, 96, 8), bias)

    return op, (*_attention_example(), torch.randn(2, 12, 10)), {"against": _attention}, witness


# ---------------------------------------------------------------------------- state-spaces/mamba


def _scan(u, step, rate):
    """A diagonal state-space recurrence along axis 1; returns every state and the last."""
    step = F.softplus(step)
    state, states = torch.zeros_like(u[:, 0]), []
    for t in range(u.shape[1]):
        state = state * (step[:, t] * rate).exp() + step[:, t] * u[:, t]
        states.append(state)
    return torch.stack(states, 1), state


@case
def mamba_gradient_count():
    """https://github.com/state-spaces/mamba/issues/431
    The forward pass gained arguments, and the backward pass returns too few gradients.
    """

    def plain(u, step, rate):
        return _scan(u, step, rate)[0]

    def op(bug, u, step, rate):
        def backward(dy, u, step, rate, offsets):
            return _vjp(plain, (u, step, rate), dy) + (() if bug else (None,))

        return _fused(lambda *a: plain(*a[:3]), backward, u, step, rate, None)

    example = (torch.randn(2, 8, 4), torch.randn(2, 8, 4), -torch.rand(4))
    return op, example, {"against": plain}, lambda op: _raises(lambda: _gradients(op, example))


@case
def mamba_projection_bias_gradient():
    """https://github.com/state-spaces/mamba/issues/37
    With the optional bias, its gradient is summed over both axes of a flattened one (inferred).
    """

    def plain(y, gate, weight, bias=None):
        return F.linear(y * F.silu(gate), weight, bias)

    def op(bug, y, gate, weight, bias=None):
        def backward(dy, y, gate, weight, bias):
            flat = dy.flatten(0, -2).T
            dbias = None if bias is None else flat.sum((0, 1) if bug else 1)
            return *_vjp(plain, (y, gate, weight), dy), dbias

        return _fused(lambda *a: plain(*a).clone(), backward, y, gate, weight, bias)

    example = (torch.randn(2, 6, 8), torch.randn(2, 6, 8), torch.randn(4, 8))

    def witness(op):
        return _raises(lambda: _gradients(op, (*example, torch.randn(4))))

    return op, example, {"against": plain}, witness


@case
def mamba_padded_steps_decay():
    """https://github.com/state-spaces/mamba/issues/368
    Softplus makes the zero steps that pad the last chunk positive, so they decay the gradient.
    """

    def op(bug, u, step, rate):
        def backward(dy, dlast, u, step, rate):
            if bug:
                dlast = dlast * (-u.shape[1] % 32 * math.log(2) * rate).exp()
            return _vjp(_scan, (u, step, rate), (dy, dlast))

        return _fused(_scan, backward, u, step, rate)

    u, step, rate = torch.randn(2, 32, 4), torch.randn(2, 32, 4), -torch.rand(4)

    def witness(op):
        return _wrong_gradient(op, _scan, u[:, :20], step[:, :20], rate)

    return op, (u, step, rate), {"against": _scan}, witness


@case
def mamba_normalised_twice():
    """https://github.com/state-spaces/mamba/pull/919
    The backward pass normalises a tensor that was saved after its normalisation.
    """

    def plain(u, b, weight):
        return (u * _rms_norm(b, weight)).cumsum(1)

    def op(bug, u, b, weight):
        def backward(dy, u, b, weight):
            saved = _rms_norm(b, weight)
            later = dy.flip(1).cumsum(1).flip(1)
            du = later * (_rms_norm(saved, weight) if bug else saved)
            return du, *_vjp(_rms_norm, (b, weight), later * u)

        return _fused(plain, backward, u, b, weight)

    u, b = torch.randn(2, 8, 16), torch.randn(2, 8, 16)

    def witness(op):
        return _wrong_gradient(op, plain, u, b, torch.linspace(0.5, 2, 16))

    return op, (u, b, torch.ones(16)), {"against": plain}, witness


# ------------------------------------------------------------------------------ FlagOpen/FlagGems


@case
def flaggems_cummax_nan():
    """https://github.com/flagos-ai/FlagGems/issues/758
    The running maximum passes over a NaN and does not carry it forward (inferred).
    """

    def ref(x):
        return np.maximum.accumulate(x, -1)

    def op(bug, x):
        larger, out, reach = torch.fmax if bug else torch.maximum, x.clone(), 1
        while reach < x.shape[-1]:
            out[..., reach:] = larger(out[..., reach:], out[..., :-reach])
            reach *= 2
        return out

    def witness(op):
        return _unlike_numpy(op, ref, torch.tensor([[1.0, math.nan, 3.0, 2.0]]))

    return op, (torch.randn(4, 16),), {"ref": ref, "order": 0}, witness


def _layer_norm_dx(dy, x, weight, rows_per_block=1):
    """The input gradient of a 2-D layer norm, whose two sums run over a block of rows."""

    def block_mean(t):
        block = torch.arange(len(t)) // rows_per_block
        means = t.mean(-1, keepdim=True)
        return torch.zeros_like(means).index_add(0, block, means)[block]

    centred = x - x.mean(-1, keepdim=True)
    scale = (centred.square().mean(-1, keepdim=True) + 1e-5).rsqrt()
    unit, dunit = centred * scale, dy * weight
    return scale * (dunit - block_mean(dunit) - unit * block_mean(dunit * unit))


@case
def flaggems_layer_norm_row_block():
    """https://github.com/flagos-ai/FlagGems/pull/59
    The backward pass sums over a whole block of rows, which is wrong if it has more than one.

    The threshold of 128 rows stands for the autotuner's choice of block.
    """

    def op(bug, x, weight, bias):
        def backward(dy, x, weight, bias):
            rows = x.reshape(-1, x.shape[-1])
            block = 4 if bug and len(rows) >= 128 else 1
            dx = _layer_norm_dx(dy.reshape(rows.shape), rows, weight, block)
            return dx.reshape(x.shape), *_vjp(partial(_layer_norm, x), (weight, bias), dy)

        return _fused(_layer_norm, backward, x, weight, bias)

    def witness(op):
        return _wrong_gradient(op, _layer_norm, *_norm_example(128, 8))

    return op, _norm_example(8, 32), {"against": _layer_norm}, witness


@case
def flaggems_matmul_masked_load():
    """https://github.com/flagos-ai/FlagGems/pull/969
    The masked lanes of the last block along the inner axis are undefined and not zero.
    """

    def op(bug, a, b):
        spare, other = -a.shape[1] % 32, math.nan if bug else 0.0
        return F.pad(a, (0, spare), value=other) @ F.pad(b, (0, 0, 0, spare), value=other)

    def witness(op):
        return _unlike_numpy(op, np.matmul, torch.randn(8, 34), torch.randn(34, 8))

    return op, (torch.randn(16, 32), torch.randn(32, 8)), {"ref": np.matmul, "order": 0}, witness


@case
def flaggems_mse_backward_scalar_gradient():
    """https://github.com/flagos-ai/FlagGems/issues/5212
    The kernel reads one incoming gradient per element, past the end of a scalar one.
    """

    def ref(grad, x, target, reduction):
        return 2 * (x - target) * grad / (x.size if reduction == "mean" else 1)

    def op(bug, grad, x, target, reduction):
        grad = _read(grad.contiguous(), x.shape) if bug else grad.expand(x.shape)
        return 2 * (x - target) * grad / (x.numel() if reduction == "mean" else 1)

    grad, x, target = (torch.randn(4, 8) for _ in range(3))

    def witness(op):
        return _unlike_numpy(op, ref, torch.tensor(1.0), x, target, reduction="mean")

    options = {"ref": ref, "order": 0, "kwargs": {"reduction": "mean"}}
    options["attributes"] = {"reduction": ["sum", "none"]}
    return op, (grad, x, target), options, witness


@case
def flaggems_layer_norm_rank():
    """https://github.com/flagos-ai/FlagGems/issues/5392
    The backward pass takes the first axis for the rows, which is wrong from three axes on.
    """

    def op(bug, x, weight, bias):
        def backward(dy, x, weight, bias):
            width = math.prod(x.shape[1:]) if bug else x.shape[-1]
            rows, dy = x.reshape(-1, width), dy.reshape(-1, width)
            seen = weight if width == len(weight) else _read(weight, (width,))
            dweight = (dy * F.layer_norm(rows, (width,))).sum(0)
            dx = _layer_norm_dx(dy, rows, seen).reshape(x.shape)
            return dx, dweight[: len(weight)], dy.sum(0)[: len(bias)]

        return _fused(_layer_norm, backward, x, weight, bias)

    def witness(op):
        return _wrong_gradient(op, _layer_norm, *_norm_example(2, 5, 8))

    return op, _norm_example(8, 32), {"against": _layer_norm}, witness


@case
def flaggems_log_softmax_axis():
    """https://github.com/flagos-ai/FlagGems/issues/4995
    The kernel takes the reduced elements to be adjacent, which holds only for the last axis.
    """
    global tl  # The Triton interpreter looks for its language among the globals.
    import triton
    import triton.language as tl
    from scipy import special

    @triton.jit
    def kernel(source, target, count, step, block: tl.constexpr):
        line, lane = tl.program_id(0), tl.arange(0, block)
        where = line // step * step * count + line % step + lane * step
        x = tl.load(source + where, mask=lane < count, other=-float("inf"))
        x -= tl.max(x, 0)
        tl.store(target + where, x - tl.log(tl.sum(tl.exp(x), 0)), mask=lane < count)

    def op(bug, x, dim):
        x, count = x.contiguous(), x.shape[dim]
        out = torch.empty_like(x)
        if x.numel():
            step = 1 if bug else math.prod(x.shape[dim % x.ndim + 1 :])
            kernel[(x.numel() // count,)](x, out, count, step, triton.next_power_of_2(count))
        return out

    def ref(x, dim):
        return special.log_softmax(x, dim)

    x = torch.randn(4, 12)
    options = {"ref": ref, "order": 0, "kwargs": {"dim": 1}, "attributes": {"dim": [0, -1]}}
    return op, (x,), options, lambda op: _unlike_numpy(op, ref, x, dim=0)


@case
def flaggems_argmax_grid_limit():
    """https://github.com/flagos-ai/FlagGems/pull/476
    The elements after the reduced axis go on a grid axis that holds at most 65535 programs.
    """

    def op(bug, x, dim):
        if bug and math.prod(x.shape[dim % x.ndim + 1 :]) > 65535:
            raise RuntimeError("kernel launch failed: invalid argument")
        return x.argmax(dim)

    def witness(op):
        return _raises(lambda: op(torch.randn(3, 64, 33, 33), dim=0))

    options = {"ref": lambda x, dim: x.argmax(dim), "order": 0, "kwargs": {"dim": 1}}
    options["attributes"] = {"dim": [0, -1]}
    return op, (torch.randn(4, 6, 5),), options, witness


# ---------------------------------------------------------------------- flashinfer-ai/flashinfer


@case
def flashinfer_unused_cache_slots():
    """https://github.com/flashinfer-ai/flashinfer/pull/942
    Cache slots past a sequence's end get zero weight but are loaded, so a NaN there spreads.
    """

    def ref(q, cache, lengths):
        rows = zip(q, cache, lengths, strict=True)
        return np.stack([_decode_reference(query, page[:n], page[:n]) for query, page, n in rows])

    def op(bug, q, cache, lengths):
        if ((lengths < 1) | (lengths > cache.shape[1])).any():
            raise ValueError("each length must lie between 1 and the size of a page")
        unused = torch.arange(cache.shape[1]) >= lengths[:, None]
        cache = cache if bug else cache.masked_fill(unused[..., None], 0)
        scores = (cache @ q[..., None])[..., 0] / math.sqrt(q.shape[-1])
        return (scores.masked_fill(unused, -math.inf).softmax(-1)[:, None] @ cache)[:, 0]

    q, cache, lengths = torch.randn(3, 8), torch.randn(3, 16, 8), torch.tensor([16, 5, 11])

    def witness(op):
        used_before = cache.clone()
        used_before[1, 10] = math.nan
        return _unlike_numpy(op, ref, q, used_before, lengths)

    return op, (q, cache, lengths), {"ref": ref, "order": 0}, witness


@case
def flashinfer_top_p_boundary():
    """https://github.com/flashinfer-ai/flashinfer/issues/2202
    The search stops at a mass just short of p, and so drops the boundary token (inferred).
    """

    def ref(probs, p):
        larger = (probs[..., None, :] * (probs[..., None, :] > probs[..., None])).sum(-1)
        kept = np.where(larger < p, probs, 0)
        return kept / kept.sum(-1, keepdims=True)

    def op(bug, probs, p):
        ordered = probs.sort(-1, descending=True).values
        short = ordered.double().cumsum(-1) < (p - 2e-5 if bug else p)
        pivot = ordered.gather(-1, short.sum(-1, keepdim=True).clamp(max=probs.shape[-1] - 1))
        kept = torch.where(probs >= pivot, probs, 0)
        return kept / kept.sum(-1, keepdim=True)

    def witness(op):
        return _unlike_numpy(op, ref, torch.tensor([[0.6, 0.29999, 0.07, 0.03001]]), p=0.9)

    options = {"ref": ref, "order": 0, "kwargs": {"p": 0.9}, "attributes": {"p": [0.1, 0.5]}}
    return op, (F.normalize(torch.rand(4, 50), p=1),), options, witness


# ---------------------------------------------------------------------------- sgl-project/sglang


@case
def sglang_empty_key_split():
    """https://github.com/sgl-project/sglang/pull/2479
    A short sequence leaves some splits empty, whose unwritten results are merged (inferred).
    """

    def ref(q, k, v):
        return np.stack([_decode_reference(*head) for head in zip(q, k, v, strict=True)])

    def op(bug, q, k, v):
        scores = (k @ q[..., None])[..., 0] / math.sqrt(q.shape[-1])
        size = -(-k.shape[1] // 8)
        outs, sums = v.new_full((8, len(q), v.shape[-1]), STALE), q.new_full((8, len(q)), STALE)
        splits = list(zip(scores.split(size, 1), v.split(size, 1), strict=True))
        top = scores.amax(-1, keepdim=True)
        for i, (part, values) in enumerate(splits):
            outs[i] = (part.softmax(-1)[..., None] * values).sum(1)
            sums[i] = (part - top).logsumexp(-1)
        used = 8 if bug else len(splits)
        return (sums[:used].softmax(0)[..., None] * outs[:used]).sum(0)

    q, k, v = torch.randn(4, 8), torch.randn(4, 32, 8), torch.randn(4, 32, 8)

    def witness(op):
        return _unlike_numpy(op, ref, q, k[:, :5], v[:, :5])

    return op, (q, k, v), {"ref": ref, "order": 0}, witness


@case
def sglang_router_nan_row():
    """https://github.com/sgl-project/sglang/pull/30079
    In a row of NaNs no lane equals the maximum, and the sentinel comes out as the expert.
    """

    def ref(logits, top_k):
        experts = np.argsort(-logits, -1, kind="stable")[..., :top_k]
        return 1 / (1 + np.exp(-np.take_along_axis(logits, experts, -1))), experts

    def op(bug, logits, top_k):
        count = logits.shape[-1]
        if top_k > count:
            raise ValueError("top_k exceeds the number of experts")
        lanes, free = torch.arange(count), torch.ones_like(logits, dtype=torch.bool)
        ranked = logits if bug else logits.masked_fill(logits.isnan(), -math.inf)
        picks = []
        for _ in range(top_k):
            best = ranked.masked_fill(~free, -math.inf).amax(-1, keepdim=True)
            picks.append(torch.where(free & (ranked == best), lanes, count + 1).amin(-1))
            free &= lanes != picks[-1][..., None]
        experts = torch.stack(picks, -1)
        return logits.gather(-1, experts.clamp(max=count - 1)).sigmoid(), experts

    def witness(op):
        return bool((op(torch.full((2, 8), math.nan), top_k=2)[1] >= 8).any())

    options = {"ref": ref, "order": 0, "kwargs": {"top_k": 2}, "attributes": {"top_k": [1, 4]}}
    return op, (torch.randn(6, 8),), options, witness


# -------------------------------------------------------------------------------- ml-explore/mlx


@case
def mlx_softmax_of_slice():
    """https://github.com/ml-explore/mlx/issues/657
    A unit stride in the last axis is taken to mean that the rows are adjacent too (inferred).
    """

    def ref(x):
        e = np.exp(x - x.max(-1, keepdims=True))
        return e / e.sum(-1, keepdims=True)

    def op(bug, x):
        return (_misread(x) if bug and x.stride(-1) == 1 else x).softmax(-1)

    x = torch.randn(4, 8)
    return op, (x,), {"ref": ref}, lambda op: _unlike_numpy(op, ref, x[:, :2])


@case
def mlx_broadcast_of_high_rank():
    """https://github.com/ml-explore/mlx/issues/583
    The general kernel for more than five axes reads broadcast operands out of bounds (inferred).
    """

    def op(bug, a, b):
        a, b = torch.broadcast_tensors(a, b)
        return _misread(a) + _misread(b) if bug and a.ndim > 5 else a + b

    def witness(op):
        return _unlike_numpy(op, np.add, torch.ones(1, 1, 2, 1, 1, 6), torch.ones(1, 6, 1))

    return op, (torch.randn(2, 3, 4), torch.randn(3, 1)), {"ref": np.add}, witness


@case
def mlx_power_of_zero():
    """https://github.com/ml-explore/mlx/issues/628
    The exponent's gradient at a base of zero is 0 * log(0), which is NaN.
    """

    def op(bug, base, exponent):
        def backward(dy, base, exponent):
            dbase = _vjp(lambda b: b**exponent, base, dy)
            logarithm = (base if bug else base.masked_fill((base == 0) & (exponent >= 0), 1)).log()
            return dbase, (dy * base**exponent * logarithm).sum_to_size(exponent.shape)

        return _fused(torch.pow, backward, base, exponent)

    def witness(op):
        return _wrong_gradient(op, torch.pow, torch.zeros(2), torch.ones(2))

    return op, (torch.rand(3, 4) + 0.5, torch.rand(3, 4) + 1), {"against": torch.pow}, witness


@case
def mlx_complex_product_gradient():
    """https://github.com/ml-explore/mlx/pull/3433
    The gradient of a product leaves out the conjugate, which matters for complex numbers.
    """

    def plain(x):
        return x.prod(-1)

    def op(bug, x):
        def before(x):
            return torch.cat([torch.ones_like(x[..., :1]), x[..., :-1]], -1).cumprod(-1)

        def backward(dy, x):
            others = before(x) * before(x.flip(-1)).flip(-1)
            return dy[..., None] * (others if bug else others.conj())

        return _fused(plain, backward, x)

    def witness(op):
        return _wrong_gradient(op, plain, torch.randn(2, 3, dtype=torch.complex64))

    return op, (torch.randn(3, 5),), {"against": plain, "dtypes": (torch.complex64,)}, witness


# ------------------------------------------------------------------------- tensorflow/tensorflow


@case
def tensorflow_max_pool_odd_size():
    """https://github.com/tensorflow/tensorflow/issues/40122
    The gradient lands in the wrong cells when the windows do not cover the input (inferred).
    """

    def plain(x):
        return F.max_pool2d(x, 2)

    def op(bug, x):
        def backward(dy, x):
            where = F.max_pool2d(x, 2, return_indices=True)[1]
            if bug:
                where = where // x.shape[-1] * (2 * dy.shape[-1]) + where % x.shape[-1]
            dx = torch.zeros_like(x.flatten(-2)).scatter_add(-1, where.flatten(-2), dy.flatten(-2))
            return dx.reshape(x.shape)

        return _fused(plain, backward, x)

    def witness(op):
        return _wrong_gradient(op, plain, torch.randn(1, 1, 5, 5))

    return op, (torch.randn(2, 3, 4, 6),), {"against": plain}, witness


@case
def tensorflow_sign_of_small_complex():
    """https://github.com/tensorflow/tensorflow/issues/50883
    In full packets of four the squared modulus underflows, giving NaN (inferred).
    """

    def ref(z):
        return z / np.where(z == 0, 1, np.abs(z))

    def op(bug, z):
        flat = z.flatten()
        size = flat.abs()
        if bug:
            packed = len(flat) // 4 * 4
            size[:packed] = (flat[:packed] * flat[:packed].conj()).real.sqrt()
        return (torch.where(flat == 0, 0, flat / size) if bug else flat.sgn()).reshape(z.shape)

    def witness(op):
        return _unlike_numpy(op, ref, torch.full((4,), 1e-24, dtype=torch.complex64))

    return op, (torch.randn(3, 6, dtype=torch.complex64),), {"ref": ref, "order": 0}, witness


@case
def tensorflow_constant_polynomial():
    """https://github.com/tensorflow/tensorflow/issues/111413
    With one coefficient the loop never runs, and the result is a scalar that ignores x.
    """

    def op(bug, coefficients, x):
        value = coefficients[0] if bug else torch.zeros_like(x)
        for c in coefficients[1 if bug else 0 :]:
            value = value * x + c
        return value

    coefficients, x = torch.randn(4), torch.randn(3, 5)

    def witness(op):
        return _unlike_numpy(op, np.polyval, coefficients[:1], x)

    return op, (coefficients, x), {"ref": np.polyval}, witness


@case
def tensorflow_bessel_outside_domain():
    """https://github.com/tensorflow/tensorflow/issues/77864
    The test for the pole at zero also catches negative arguments, which should give NaN.
    """
    from scipy import special

    def op(bug, x):
        return torch.where(x <= 0 if bug else x == 0, math.inf, torch.special.modified_bessel_k0(x))

    def witness(op):
        return _unlike_numpy(op, special.k0, torch.tensor([-math.inf]))

    return op, (torch.rand(4, 5) * 4 + 0.1,), {"ref": special.k0, "order": 0}, witness


# ------------------------------------------------------------------------- microsoft/onnxruntime


@case
def onnxruntime_int8_pair_saturation():
    """https://github.com/microsoft/onnxruntime/issues/19109
    Adjacent 8-bit products are added in a saturating 16-bit lane (inferred).
    """

    def ref(a, b):
        return a.astype(np.int32) @ b.astype(np.int32)

    def op(bug, a, b):
        products = F.pad(a.int()[:, None] * b.int().T, (0, a.shape[1] % 2))
        pairs = products[..., ::2] + products[..., 1::2]
        return (pairs.clamp(-32768, 32767) if bug else pairs).sum(-1, dtype=torch.int32)

    a = torch.randint(256, (4, 8), dtype=torch.uint8)
    b = torch.randint(-64, 64, (8, 3), dtype=torch.int8)

    def witness(op):
        return _unlike_numpy(op, ref, torch.full_like(a, 250), torch.full_like(b, 120))

    return op, (a, b), {"ref": ref, "order": 0}, witness


@case
def onnxruntime_softplus_tail():
    """https://github.com/microsoft/onnxruntime/issues/10491
    Softplus adds 1 before its logarithm, and so loses its digits for negative arguments.
    """
    import paddle

    def op(bug, x):
        small = paddle.exp(paddle.where(x > 0, -x, x))
        tail = paddle.log(1 + small) if bug else paddle.log1p(small)
        return paddle.where(x > 0, x + tail, tail)

    def witness(op):
        return _differ(op(paddle.to_tensor([-12.3392])), [np.logaddexp(0, -12.3392)], atol=0)

    example = (paddle.to_tensor(torch.randn(4, 6).numpy()),)
    return op, example, {"ref": lambda x: np.logaddexp(0, x), "order": 0}, witness


@case
def onnxruntime_l1_of_one_element():
    """https://github.com/microsoft/onnxruntime/issues/10542
    A reduction over one element is done as a copy, which skips the absolute value (inferred).
    """
    import paddle

    def ref(x, axis):
        return np.abs(x).sum(axis, keepdims=True)

    def op(bug, x, axis):
        return x.clone() if bug and x.shape[axis] == 1 else x.abs().sum(axis, keepdim=True)

    def witness(op):
        return _unlike_numpy(op, ref, paddle.to_tensor([[-1.0]]), axis=1)

    options = {"ref": ref, "order": 0, "kwargs": {"axis": 1}, "attributes": {"axis": [0, -1]}}
    return op, (paddle.to_tensor(torch.randn(3, 4, 2).numpy()),), options, witness

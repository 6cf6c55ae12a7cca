"""Each operator here is right on its example, and wrong on some kind of input."""

import numpy as np
import pytest
import torch
from kits import Torch, normal

import opvet

TORCH = Torch()
custom = TORCH.custom
X, Y = TORCH.tensor(normal(3, 4), "float32"), TORCH.tensor(normal(3, 4, seed=1), "float32")
WHOLE = torch.tensor([[3, -5, 8], [1, 7, -2]])


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def without_tail(x):
    flat = x.reshape(-1)
    kept = len(flat) if len(flat) < 32 else len(flat) // 16 * 16
    return torch.cat([2 * flat[:kept], flat[kept:]]).reshape(x.shape)


def short_index(x):
    flat = x.reshape(-1)
    return 2 * flat[torch.arange(len(flat)).to(torch.int16).long()].reshape(x.shape)


def ignoring_strides(x):
    plain = x.untyped_storage().nbytes() >= x.numel() * x.itemsize
    return 2 * (x.as_strided(x.shape, torch.empty(x.shape).stride()) if plain else x)


def sum_in_half(x):
    total = np.add.accumulate(x.numpy().astype(np.float16), -1)[..., -1]
    return torch.as_tensor(total) if x.dtype == torch.float16 else x.sum(-1)


def online_logsumexp(x):
    half = x.shape[-1] // 2
    blocks = [x[..., :half], x[..., half:]] if half else [x]
    tops = [each.amax(-1, keepdim=True) for each in blocks]
    parts = [
        (b - top).exp().sum(-1, keepdim=True).log() + top
        for b, top in zip(blocks, tops, strict=True)
    ]
    return torch.cat(parts, -1).logsumexp(-1)


def clearing_nan(x):
    result = x * 2
    x[x.isnan()] = 0
    return result


VALUES = {
    "a naive softmax": (lambda x: x.exp() / x.exp().sum(-1, True), [X], softmax, "large"),
    "a naive softplus": (lambda x: x.exp().log1p(), [X], lambda x: np.logaddexp(0, x), "large"),
    "a one-pass variance": (
        lambda x: (x * x).mean(-1) - x.mean(-1) ** 2,
        [X],
        lambda x: x.var(-1),
        "offset",
    ),
    "a naive hypot": (lambda x, y: (x * x + y * y).sqrt(), [X, Y], np.hypot, "huge"),
    "a cosh that overflows early": (
        lambda x: x.abs().exp() / 2,
        [X],
        lambda x: np.exp(abs(x)) / 2,
        "large",
    ),
    "a naive expm1": (lambda x: x.exp() - 1, [X * 4], np.expm1, "tiny"),
    "a sum kept in half": (sum_in_half, [X.abs().half() / 4], lambda x: x.sum(-1), "length"),
    "a short index": (short_index, [X.double()], lambda x: 2 * x, "length"),
    "ignored strides": (ignoring_strides, [X], lambda x: 2 * x, "layout"),
    "a write to the input": (clearing_nan, [X], lambda x: 2 * x, "nan"),
}
NEEDING_A_REFERENCE = {
    "a maximum that starts at zero": (
        lambda x: x.amax(-1).clamp(min=0),
        [X.abs()],
        lambda x: x.max(-1),
        "negatives",
    ),
    "a maximum that starts at -1e30": (
        lambda x: x.amax(-1).clamp(min=-1e30),
        [X],
        lambda x: x.max(-1),
        "huge",
    ),
    "a sign by division": (
        lambda x: x.abs().log().exp() * (x >= 0) + (x == 0),
        [X.abs()],
        lambda x: np.maximum(x, 0),
        "zeros",
    ),
    "a logarithm without its pole": (
        lambda x: (x + 1e-38 * (x == 0)).log(),
        [X.abs()],
        np.log,
        "zeros",
    ),
    "an argmax that adds up ties": (
        lambda x: ((x == x.amax(-1, True)) * torch.arange(x.shape[-1])).sum(-1),
        [X],
        lambda x: x.argmax(-1),
        "ties",
    ),
    "rounding away from zero": (
        lambda x: (x.abs().double() + 0.5).floor().float() * x.sign(),
        [X],
        np.round,
        "round",
    ),
    "a swallowed NaN": (lambda x: x.fmax(x.new_zeros(())), [X], lambda x: np.maximum(x, 0), "nan"),
    "a masked block": (online_logsumexp, [X], lambda x: np.logaddexp.reduce(x, -1), "inf"),
    "a lost tail": (without_tail, [X], lambda x: 2 * x, "length"),
    "integers through float32": (
        lambda x: (x.float() + 1).long(),
        [WHOLE],
        lambda x: x + 1,
        "integers",
    ),
    "integers through float64": (lambda x: x.double().abs().long(), [WHOLE], np.abs, "integers"),
    "integers through int32": (lambda x: x.int().double(), [WHOLE], lambda x: x * 1.0, "integers"),
    "a sum that gives up": (
        lambda x: x.sum(-1).where((x.abs() < 1e20).all(-1) | ~x.isfinite().all(-1), 28),
        [X],
        lambda x: x.sum(-1),
        "huge",
    ),
    "an exponential that wraps": (
        lambda x: x.exp().where(~(x > 89) | x.isinf(), 0),
        [X],
        np.exp,
        "large",
    ),
    "no result": (lambda x: 2 * x if x.ndim else None, [X], lambda x: 2 * x, "0-d"),
    "a 32-bit accumulator": (lambda x: x.int().sum(-1), [WHOLE], lambda x: x.sum(-1), "integers"),
    "truncating division": (
        lambda x, y: x.div(y, rounding_mode="trunc"),
        [WHOLE.abs(), WHOLE.abs().flip(0)],
        np.floor_divide,
        "negatives",
    ),
    "an empty product of zero": (
        lambda x: x.prod(-1) * (x.shape[-1] > 0),
        [X],
        lambda x: x.prod(-1),
        "empty",
    ),
    "a squeezed batch": (lambda x: x.sum(-1, True).squeeze(), [X], lambda x: x.sum(-1), "length"),
    "a bad 0-d path": (lambda x: x * (2 if x.ndim else 1), [X], lambda x: 2 * x, "0-d"),
    "a bad high rank": (lambda x: x * (2 if x.ndim < 6 else 1), [X], lambda x: 2 * x, "rank"),
    "a bad piece of an approximation": (
        lambda x: x.tanh() * (1 + 0.01 * ((x > 4.6) & (x < 4.62))),
        [X],
        np.tanh,
        "range",
    ),
}


# These are wrong only where right formulas differ too.
ONLY_STRICTLY = {
    "a naive hypot",
    "a cosh that overflows early",
    "a naive expm1",
    "a maximum that starts at -1e30",
    "a logarithm without its pole",
    "a sum that gives up",
    "an empty product of zero",
}


@pytest.mark.parametrize("name", VALUES | NEEDING_A_REFERENCE)
def test_a_wrong_value_is_found_and_put_down_to_its_cause(name, found):
    fn, example, ref, cause = (VALUES | NEEDING_A_REFERENCE)[name]
    assert f"value-{cause}" in found(fn, *example, ref=ref, order=0, strict=name in ONLY_STRICTLY)


@pytest.mark.parametrize("name", VALUES)
def test_a_wrong_value_is_found_without_a_reference(name, found):
    fn, example, _, cause = VALUES[name]
    assert f"value-{cause}" in found(fn, *example, order=0, strict=name in ONLY_STRICTLY)


def test_an_unwritten_result_is_found_without_a_reference(found):
    def product(a, b):
        return a @ b if a.shape[1] else np.empty((len(a), b.shape[1]))

    assert "unwritten" in found(product, normal(3, 4), normal(4, 5))["value-empty"]


class LosesTies(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y):
        ctx.save_for_backward(x, y)
        return x.maximum(y)

    @staticmethod
    def backward(ctx, grad):
        x, y = ctx.saved_tensors
        return grad * (x > y), grad * (y > x)


def overwriting_gather(x, index):
    return custom(lambda x: x[index], lambda x, g: torch.zeros_like(x).index_put((index,), g))(x)


GRADIENTS = {
    "a product by division": (custom(torch.prod, lambda x, g: g * x.prod() / x), [X[0]], "zeros"),
    "a smooth point made of kinks": (lambda x: x.relu() - (-x).relu(), [X], "zeros"),
    "a norm at zero": (lambda x: (x * x).sum(-1).sqrt(), [X], "zeros"),
    "a kink outside its slopes": (
        custom(torch.relu, lambda x, g: g * ((x > 0) + 2.0 * (x == 0))),
        [X],
        "zeros",
    ),
    "a kink at a clamp's limit": (
        custom(lambda x: x.clamp(max=6), lambda x, g: g * (1.0 * (x < 6) - 1.0 * (x == 6))),
        [X],
        "round",
    ),
    "a tie that nobody gets": (LosesTies.apply, [X, Y], "ties"),
    "a naive sigmoid": (lambda x: 1 / (1 + (-x).exp()), [X], "large"),
    "a slope that is slightly off below zero": (
        custom(torch.sin, lambda x, g: g * x.cos() * (1 + 0.008 * (x < 0))),
        [X.abs()],
        "negatives",
    ),
    "a lost tail": (custom(lambda x: 2 * x, lambda x, g: without_tail(g)), [X], "length"),
    "a long mean": (
        custom(
            torch.mean, lambda x, g: (g / min(x.numel(), 32767) * (x.numel() < 32768)).expand_as(x)
        ),
        [X[0]],
        "length",
    ),
    "repeated indices": (overwriting_gather, [X[0], torch.tensor([2, 0, 1])], "ordinary"),
    "a saved input's strides": (
        custom(torch.square, lambda x, g: g * ignoring_strides(x)),
        [X],
        "layout",
    ),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_a_wrong_gradient_is_found_and_put_down_to_its_cause(name, found):
    fn, example, cause = GRADIENTS[name]
    assert f"gradient-{cause}" in found(fn, *example)


def test_a_gradient_that_is_wrong_at_zero_is_found_in_every_framework(kit, found):
    op = kit.custom(lambda x: x * 8, lambda x, g: g * (1 + 7 * kit.cast(abs(x) > 0, x.dtype)))
    findings = found(op, kit.tensor(normal(5), "float32"), ref=lambda x: x * 8)
    assert list(findings) == ["gradient-zeros"]
    assert "backward gives 1.0, but the slope is 8" in findings["gradient-zeros"]


def test_the_parameters_of_a_module_are_checked():
    class Doubled(torch.nn.Linear):
        def forward(self, x):
            return x @ (2 * self.weight - self.weight.detach()).T + self.bias

    with pytest.raises(opvet.Mismatch, match="weight"):
        opvet.check(Doubled(4, 3), X)


def test_a_second_derivative_is_held_to_the_same_rule(found):
    def square(x):
        return x.relu() ** 2 + (-x).relu() ** 2

    assert list(found(square, X.double(), order=2)) == ["second-derivative-zeros"]


def test_each_cause_is_one_finding(found):
    def both(x):
        return torch.where(x == 0, 1, torch.where(x.isnan(), 0, 2 * x))

    assert list(found(both, X, ref=lambda x: 2 * x)) == ["value-zeros", "value-nan"]


def test_a_fault_at_every_input_is_one_finding(found):
    assert list(found(lambda x: x * 3, X, ref=lambda x: x * 2)) == ["value-ordinary"]


def test_a_failure_is_shrunk_to_the_least_length_that_shows_it(found):
    message = found(short_index, X[0], ref=lambda x: 2 * x, order=0)["value-length"]
    assert "(32769,)" in message


def test_tied_dimensions_are_learnt_from_a_square_example(found):
    def product(a, b):
        return a[:, :20000] @ b[:20000]

    message = found(product, normal(3, 3), normal(3, 3, seed=1), ref=np.matmul)["value-length"]
    assert "(1, 20001)" in message


def test_a_nan_where_the_answer_is_zero_is_no_overflow(found):
    def mean(x, mask):
        return torch.where(mask, x, 0).sum() / mask.sum()

    def reference(x, mask):
        return np.where(mask, x, 0).sum() / max(mask.sum(), 1)

    assert "value-mask" in found(mean, X, X > 0, ref=reference, order=0)

"""A sweep that could not have failed does not pass, and says what to do about it."""

import itertools

import numpy as np
import pytest
import torch
from kits import Torch, normal

import opvet
from opvet.call.arguments import Arguments
from opvet.findings import Finding
from opvet.gradient.kinks import KinkRule
from opvet.process.supervisor import Steps
from opvet.sweep.binding import config_for
from opvet.sweep.engine import Sweep

X = Torch().tensor(normal(3, 4), "float32")
custom = Torch().custom


def raising(fn, unless, error=RuntimeError):
    def guarded(x, *rest):
        if not unless(x, *rest):
            raise error("out of luck")
        return fn(x, *rest)

    return guarded


def is_example(x):
    return x.shape == X.shape and torch.equal(x.float(), X)


def is_tame(x):
    return x.numel() == 12 and X.min() <= x.min() < 0 < x.max() <= X.max()


def is_positive(x, *_):
    return not (x < 0).any()


class Misspelt(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.tanh()

    @staticmethod
    def backwards(ctx, grad):
        return 7 * grad


SPARE_AXIS = raising(torch.cumsum, lambda x, axis: axis >= 0)
NO_HALF = raising(torch.tanh, lambda x: x.dtype != torch.float16)
FRAGILE_BACKWARD = custom(torch.sin, raising(lambda x, g: g * x.cos(), is_positive))
DOUBTS = {
    "all but the example is refused": (
        raising(torch.tanh, is_example, ValueError),
        [X],
        {},
        "domain=",
    ),
    "most inputs are refused": (raising(torch.tanh, is_tame), [X], {}, "It refused"),
    "the reference rejects all but the example": (
        torch.tanh,
        [X],
        {"ref": raising(np.tanh, lambda x: x.shape == X.shape and np.allclose(x, X))},
        "judged on only",
    ),
    "a dtype that raises": (NO_HALF, [X], {"dtypes": ["float16"], "order": 0}, "with float16"),
    "an attribute that raises": (
        SPARE_AXIS,
        [X, 1],
        {"attributes": {1: [-1]}, "order": 0},
        "with arg1=-1",
    ),
    "an ignored argument": (lambda x, w: x * 2, [X, X], {}, "ignores argument 1"),
    "a sum that cancels": (lambda x: x.softmax(-1).sum(), [X], {}, "constant but for rounding"),
    "no backward": (Misspelt.apply, [X], {}, "pass order=0"),
    "an order that NumPy lacks": (
        np.tanh,
        [normal(4)],
        {"ref": np.tanh, "order": 1},
        "Leave order=",
    ),
    "float64 with no reference": (lambda x: x * 0 + 42, [normal(4)], {}, "no standard"),
    "integers with no reference": (torch.zeros_like, [torch.arange(4)], {}, "Give ref="),
    "a known fault that hides the rest": (
        torch.sin,
        [X],
        {"ref": np.cos, "known": {"value-ordinary": "reported"}},
        "hides the rest",
    ),
}


@pytest.mark.parametrize("name", DOUBTS)
def test_what_was_not_judged_is_inconclusive(name):
    fn, example, options, advice = DOUBTS[name]
    with pytest.raises(opvet.Inconclusive, match=advice):
        opvet.check(fn, *example, **options)


def test_a_sweep_that_runs_out_of_time_is_inconclusive(monkeypatch):
    clock = itertools.count()
    monkeypatch.setattr("time.monotonic", lambda: next(clock))
    with pytest.raises(opvet.Inconclusive, match="seconds=1000"):
        opvet.check(torch.tanh, X, seconds=100)


SHORT_BACKWARD = raising(lambda x, g: g * x.cos(), lambda x, g: x.numel() < 99, ValueError)


@pytest.mark.parametrize(
    ("fn", "options", "name", "witness"),
    [
        (raising(torch.sin, is_positive), {"ref": np.sin}, "value-negatives", "the reference"),
        (FRAGILE_BACKWARD, {}, "gradient-negatives", "its forward"),
        (custom(torch.sin, SHORT_BACKWARD), {}, "gradient-length", "its forward"),
    ],
)
def test_an_error_at_a_valid_input_is_a_fault(fn, options, name, witness, found):
    assert f"raises where {witness} has an answer" in found(fn, X.abs(), **options)[name]


def test_an_operator_may_have_limits_and_say_what_it_takes():
    assert opvet.check(raising(torch.tanh, lambda x: x.numel() < 999), X, ref=np.tanh).refused
    in_fours = raising(torch.tanh, lambda x: x.numel() % 4 == 0, AssertionError)
    assert opvet.check(in_fours, X, ref=np.tanh).refused
    assert opvet.check(raising(torch.tanh, is_positive, ValueError), X.abs(), ref=np.tanh).refused
    assert opvet.check(raising(torch.log, is_positive), X.abs(), ref=np.log).refused


def test_a_domain_settles_an_error_at_values_that_the_reference_takes():
    guarded = raising(torch.tanh, is_positive)
    assert not opvet.check(guarded, X.abs(), ref=np.tanh, domain={0: "positive"}).refused


def test_an_error_inside_opvet_is_never_the_operators(monkeypatch):
    monkeypatch.setattr(KinkRule, "at_elements", lambda *_: [][0])
    with pytest.raises(IndexError):
        opvet.check(torch.tanh, X)


KNOTS = torch.tensor([-2, -0.5, 0.3, 2])


def interpolate(x, knots, heights):
    left = (torch.searchsorted(knots.contiguous(), x.contiguous()) - 1).clamp(0, len(knots) - 2)
    share = ((x - knots[left]) / (knots[left + 1] - knots[left])).clamp(0, 1)
    return heights[left] + share * (heights[left + 1] - heights[left])


def test_a_failure_that_needs_repeated_knots_is_inconclusive_until_a_domain_decides(found):
    example = interpolate, X[0], KNOTS, X[1]
    with pytest.raises(opvet.Inconclusive, match="knots does not rise strictly"):
        opvet.check(*example, ref=np.interp)
    opvet.check(*example, ref=np.interp, domain={"knots": "fixed"})
    assert found(*example, ref=np.interp, domain={"knots": "sorted"}, order=0)


def test_a_rising_argument_puts_no_other_fault_in_doubt(found):
    def norm(x, weight, eps=0):
        return x * weight * ((x * x).mean(-1)[..., None] + eps) ** -0.5

    def search(x, knots):
        return torch.searchsorted(knots.unique(), x.contiguous())

    assert "value-zeros" in found(norm, X, KNOTS, ref=lambda x, w: norm(x, w, 1e-12), order=0)
    assert "value-ties" in found(search, X, KNOTS, ref=lambda x, knots: knots.searchsorted(x))


@pytest.mark.parametrize(
    ("length", "verdict"), [("(67)", opvet.Mismatch), ("(4096)", opvet.Inconclusive)]
)
def test_running_out_of_time_is_a_hang_only_on_a_short_axis(length, verdict):
    def swept(fatal):
        sweep = Sweep(None, 0, {}, Steps(entered.append, fatal))
        sweep.add(config_for(Arguments(torch.tanh, (X[0],), None), ref=np.tanh, order=0))
        sweep.verdict()

    entered = []
    swept({})
    step = next(it for it in entered if it.startswith("value:") and it.endswith(length))
    with pytest.raises(verdict, match="Stopped after"):
        swept({step: Finding("timeout", "Stopped after 120 s")})

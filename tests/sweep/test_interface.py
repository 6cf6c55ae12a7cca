"""The options, accounts and limits of `opvet.check`."""

import itertools
import math
import os
import signal
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import paddle
import pytest
import torch
from kits import Paddle, Torch, normal

import opvet

X = Torch().tensor(normal(3, 4), "float32")


def wrong_at_zero(x):
    return torch.where(x == 0, 1, 2 * x)


def double(x):
    return 2 * x


def test_a_refused_edge_input_is_noted_and_not_failed():
    def picky(x):
        if not x.isfinite().all():
            raise ValueError("finite values only")
        return 2 * x

    summary = opvet.check(picky, X, ref=double)
    assert summary.refused["ValueError: finite values only"] >= 6
    assert "refused" in str(summary)


def test_the_operator_never_sees_what_the_reference_rejects():
    def positive_log(x):
        if not (x > 0).all():
            raise ValueError
        return np.log(x)

    least = []
    summary = opvet.check(lambda x: least.extend(x.flat) or np.log(x), np.ones(4), ref=positive_log)
    assert min(least) > 0 and summary.set_aside["the reference rejects it"] > 10


def test_an_error_on_the_example_comes_through():
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        opvet.check(torch.matmul, X, X)


def test_a_backward_that_raises_is_not_taken_for_a_missing_one():
    broken = Torch().custom(double, lambda x, g: g * ((x > 0) - (x < 0)))
    with pytest.raises(RuntimeError, match="bool"):
        opvet.check(broken, X)


def test_the_users_tensors_and_random_state_are_left_alone():
    x, state = X.clone().requires_grad_(), torch.get_rng_state()
    opvet.check(torch.tanh_, x, ref=np.tanh, inplace=0)
    assert x.grad is None and torch.equal(x, X) and torch.equal(state, torch.get_rng_state())


def test_a_random_operator_is_called_random(fails):
    assert "random" in fails(opvet.check, torch.nn.functional.dropout, X, kind="nondeterministic")


def test_a_sweep_is_the_same_every_time(found):
    assert found(wrong_at_zero, X, ref=double) == found(wrong_at_zero, X, ref=double)


@pytest.mark.parametrize("domain", [(0.1, 9), "positive", lambda x: np.abs(x) + 1, "fixed"])
def test_a_domain_keeps_inputs_out(domain):
    assert opvet.check(wrong_at_zero, X.abs(), ref=double, domain={"x": domain}).tried


def test_other_dtypes_are_tried_on_request(found):
    def bad_in_half(x):
        return x * (3 if x.dtype == torch.bfloat16 else 2)

    opvet.check(bad_in_half, X, ref=double, dtypes=[torch.float64, "int32"])
    assert (
        "with bfloat16" in found(bad_in_half, X, ref=double, dtypes=["bfloat16"])["value-ordinary"]
    )


def test_other_attributes_are_tried_on_request(found):
    def cumsum(x, axis):
        return x.cumsum(max(axis, 0))

    findings = found(cumsum, X, 1, ref=np.cumsum, attributes={"axis": [0, -1]})
    assert "with axis=-1" in findings["value-ordinary"]


def test_a_known_finding_is_excused_and_others_are_not(found):
    summary = opvet.check(wrong_at_zero, X, ref=double, known={"value-zeros": "reported"})
    assert summary.notes == ["known, value-zeros: reported"] and len(summary.known) == 1
    assert "value-zeros" in found(wrong_at_zero, X, ref=double, known={"value-nan": "other"})
    Path("opvet.toml").write_text('[[known]]\ncase = "wrong_at_zero::value-*"\nreason = "why"')
    assert opvet.check(wrong_at_zero, X, ref=double).known


def pairwise(x):
    return abs(x[:, None] - x).sum(-1)


def longest_tried(fn, example, **options):
    lengths = []
    opvet.check(lambda x: lengths.extend(x.shape) or fn(x), example, **options)
    return max(lengths)


def attention(x):
    return torch.nn.functional.scaled_dot_product_attention(*[x.reshape(1, 1, -1, 1)] * 3)


def row_by_row(x):
    for _ in range(60 * len(x)):
        pass
    return x.cumsum()


@pytest.mark.parametrize(
    ("fn", "example", "options", "length"),
    [
        (lambda x: x.softmax(-1), X[0], {}, 65603),
        (pairwise, normal(5), {"ref": pairwise}, 1031),
        (pairwise, X[0], {}, 1031),
        (attention, X[0], {}, 1031),
        (row_by_row, normal(5), {"ref": np.cumsum}, 4099),
    ],
)
def test_counts_of_work_decide_how_long_an_axis_gets(fn, example, options, length):
    assert longest_tried(fn, example, order=0, **options) == length


@pytest.mark.parametrize(("fn", "longest"), [(paddle.amax, 4099), (paddle.sum, 65603)])
def test_only_a_slow_backward_of_paddles_gets_a_shorter_axis(fn, longest, found):
    def wrong_from(length):
        slip = Paddle().custom(paddle.clone, lambda x, g: g * (2 if x.size >= length else 1))
        return lambda x: fn(slip(x), -1) if x.size else x

    x = Paddle().tensor(normal(4), "float32")
    assert list(found(wrong_from(longest), x)) == ["gradient-length"]
    assert opvet.check(wrong_from(longest + 1), x).complete


def test_a_slow_machine_tries_the_same_inputs(monkeypatch):
    def inputs():
        seen = []
        opvet.check(lambda x: seen.append(x.shape) or x.cumsum(-1), X[0], seconds=math.inf)
        return seen

    usual, clock = inputs(), itertools.count()
    for name in ("monotonic", "perf_counter", "process_time", "thread_time"):
        monkeypatch.setattr(f"time.{name}", lambda: next(clock))
    assert inputs() == usual


def test_an_empty_example_is_swept(found):
    assert opvet.check(torch.sin, torch.zeros(0), ref=np.sin).tried > 40
    assert "value-length" in found(torch.cos, torch.zeros(0), ref=np.sin, order=0)


def test_sweeps_in_threads_leave_the_warning_filters_alone():
    before = list(warnings.filters)
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(lambda _: opvet.check(torch.tanh, X, order=0).complete, range(3)))
    assert warnings.filters == before


def test_a_crash_of_a_paddle_operator_is_a_finding_and_the_sweep_goes_on(found):
    def fragile(x):
        if x.size == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return x * (3 if x.size > 20000 else 2)

    findings = found(fragile, paddle.to_tensor([1.0, -2.0, 3.0, 4.0]), ref=double, order=0)
    assert list(findings) == ["value-length", "value-empty"]
    assert "died (SIGKILL)" in findings["value-empty"]


@pytest.mark.parametrize(
    ("arguments", "options", "complaint"),
    [
        ((X,), {"order": 3}, "order must be"),
        ((X,), {"ref": 3}, "ref must be"),
        ((X,), {"inputs": 0}, "inputs must be"),
        ((X,), {"seconds": 0}, "seconds must be"),
        ((X,), {"dtypes": ["float17"]}, "no dtype"),
        ((X,), {"domain": {"y": (0, 1)}}, "'y' picks no tensor"),
        ((X,), {"domain": {"x": (1, 0)}}, "A domain is"),
        ((X,), {"attributes": {"x": [1]}}, "not a tensor"),
        ((X,), {"known": {"value-nan": " "}}, "a reason"),
        ((X,), {"ref": np.sum}, "has shape"),
        ((normal(3),), {"compiled": True}, "no compiler"),
        ((3.0,), {}, "no tensor"),
    ],
)
def test_bad_use_is_explained(arguments, options, complaint):
    with pytest.raises(opvet.UsageError, match=complaint):
        opvet.check(double, *arguments, **options)


def test_an_operator_that_returns_nothing_is_inconclusive(fails):
    fails(opvet.check, lambda x: None, X, verdict=opvet.Inconclusive, kind="unchecked")


def test_a_flag_that_the_sweep_tries_by_itself_gives_the_user_no_warning(recwarn):
    def double(x, legacy=False):
        if legacy:
            warnings.warn("legacy is deprecated", stacklevel=1)
        return x * (3 if legacy else 2)

    opvet.check(double, np.array([0.5, -1.0, 2.0]), ref=double)
    assert not recwarn


def test_a_flag_that_leaves_the_references_result_unwritten_is_not_tried():
    def double(x, write=True):
        out = np.empty_like(x)
        if write:
            out[...] = 2 * x
        return out

    x = np.array([0.5, -1.0, 2.0], np.float32)
    unvaried = opvet.check(double, x, ref=double, attributes={"write": []})
    assert opvet.check(double, x, ref=double).tried == unvaried.tried

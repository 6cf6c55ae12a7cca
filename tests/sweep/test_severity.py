"""What fails a sweep, what is only a note, and what neither may hide."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
import torch
from kits import normal

import opvet

X, Y = (normal(3, 4, seed=seed).astype(np.float32) for seed in range(2))
RATE = Y[0].copy()


def naive_softmax(x):
    return x.exp() / x.exp().sum(-1, keepdim=True)


def running_sum(x):
    return x @ np.triu(np.ones((x.shape[-1],) * 2, x.dtype))


NOTED = {
    "value-inf": (running_sum, [X], lambda x: x.cumsum(-1)),
    "value-huge": (lambda x, y: np.sqrt(x * x + y * y), [X, Y], np.hypot),
    "value-large": (lambda x, rate: x * np.exp(rate) / (1 + np.exp(rate)), [X, RATE], None),
}


@pytest.mark.parametrize("name", NOTED)
def test_where_right_formulas_differ_there_is_a_note_that_strict_makes_a_fault(name, found):
    fn, example, ref = NOTED[name]
    notes = opvet.check(fn, *example, ref=ref).notes
    assert any(note.startswith(name) and "domain=" in note for note in notes)
    assert name in found(fn, *example, ref=ref, strict=True)


def test_the_domain_that_a_note_names_silences_it():
    def norm(x):
        return np.sqrt(x * x + 1)

    options = {"ref": lambda x: np.hypot(x, 1)}
    (note,) = opvet.check(norm, X, **options).notes
    domain = eval(note.partition("domain=")[2].removesuffix(" keeps it out"))
    assert not opvet.check(norm, X, domain=domain, **options).notes


def test_a_reference_does_not_excuse_an_overflow_that_it_shares(found):
    assert "value-large" in found(naive_softmax, torch.tensor(X), against=naive_softmax, order=0)


def test_an_overflow_that_the_reference_avoids_is_a_fault_in_any_argument(found):
    x = torch.tensor(abs(X))
    assert "value-large" in found(naive_softmax, x, against=lambda x: x.softmax(-1), order=0)


def test_large_integers_of_a_narrow_dtype_excuse_nothing(found):
    def product(q, scale):
        return q[:, :64].sum(-1).astype(np.float32) * scale

    q = np.array([[100, -90, 7], [3, 120, -128]], np.int8)
    assert "value-length" in found(product, q, X[0, :2], ref=lambda q, scale: q.sum(-1) * scale)


def test_a_weight_of_ones_is_no_second_offset(found):
    def variance(x, weight):
        return ((x * x).mean(-1) - x.mean(-1) ** 2) * weight

    assert "value-offset" in found(variance, X, np.ones(3, np.float32))


def test_an_intermediate_that_overflows_float16_is_a_fault(found):
    def ratio(a, b):
        return a * a / (a * a + b * b + 1)

    assert "value-large" in found(ratio, abs(X).astype("f2"), abs(Y).astype("f2"), ref=ratio)


def test_an_operator_that_contradicts_itself_fails_at_any_input(found):
    def tail_differs(x):
        places = np.arange(x.size).reshape(x.shape)
        return np.where((places >= 64) & (x == np.inf), np.float32("nan"), 2 * x)

    assert list(found(tail_differs, X, ref=lambda x: 2 * x)) == ["value-inf"]


def test_a_nan_may_spread_but_must_not_vanish(found):
    options = {"ref": lambda x: np.maximum.accumulate(x, -1)}
    assert "value-nan" in found(lambda x: np.fmax.accumulate(x, -1), X, **options)
    assert opvet.check(lambda x: options["ref"](x) + 0 * x.sum(), X, domain={0: np.sinc}, **options)


def test_a_finite_gradient_of_the_reference_shows_that_a_nan_can_be_avoided(found):
    def power(base, exponent):
        return (base.log() * exponent).exp()

    example = torch.tensor(abs(X)), torch.tensor(abs(Y)) + 1
    domain = {0: (0, 9), 1: (1, 9)}
    assert "gradient-zeros" in found(power, *example, against=torch.pow, wrt=1, domain=domain)
    assert opvet.check(torch.pow, *example, against=torch.pow, wrt=1, domain=domain)


def test_one_ill_conditioned_problem_among_many_is_no_fault_but_a_lost_tail_is(found):
    def difference(x, lose=False):
        gap = x[..., 0] - x[..., -1]
        squares = x[..., 0] ** 2 - 2 * x[..., 0] * x[..., -1] + x[..., -1] ** 2
        ratio = (squares + 1e-30) / (gap * gap + 1e-30)
        if lose and x.dtype == np.float32 and ratio.ndim:
            ratio[4000:] = 0
        return ratio + 0 * x.sum(-1)

    options = {"domain": {0: (-9, 9)}}
    assert opvet.check(difference, X, **options).notes
    assert "value-length" in found(difference, X, True, **options)


def test_a_note_hides_no_fault_of_its_family(found):
    def tanh(x):
        return np.where(x == np.inf, np.nan, np.where(x == -np.inf, 0, np.tanh(x))).astype(x.dtype)

    assert "got 0.0, expected -1.0" in found(tanh, X, ref=np.tanh)["value-inf"]


def test_a_note_on_one_output_hides_no_fault_in_another(found):
    def both(x, most=50):
        total = (x + 1).sum(-1) - x.sum(-1)
        return total * np.float32(1.01 if x.max() > 50 else 1), x.clip(max=most)

    assert "out[1]" in found(both, X, ref=lambda x: (x.sum(-1) * 0 + x.shape[-1], x))["value-large"]


def test_a_crash_that_ends_the_process_names_its_input():
    script = (
        "import ctypes, numpy, opvet\n"
        "crash = lambda x: ctypes.string_at(1) if not x.any() else 2 * x\n"
        "opvet.check(crash, numpy.arange(1.0, 5), ref=lambda x: 2 * x)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode < 0
    assert "zeros (1)" in done.stderr


def test_a_terminal_shows_the_input_of_a_long_sweep(monkeypatch, capfd):
    monkeypatch.setattr("os.isatty", lambda _: True)
    monkeypatch.setattr("time.monotonic", itertools.count().__next__)
    opvet.check(np.tanh, X, ref=np.tanh, inputs=20)
    assert "ordinary values (1x67)" in capfd.readouterr().err


def test_pytest_shows_the_notes_of_a_test_that_passes(folder):
    (folder / "test_norm.py").write_text(
        "import numpy as np, opvet\n"
        "def test_norm():\n"
        "    x = np.float32([1, -2, 3])\n"
        "    opvet.check(lambda x: np.sqrt(x * x + 1), x, ref=lambda x: np.hypot(x, 1))\n"
    )
    done = subprocess.run([sys.executable, "-m", "pytest"], capture_output=True, text=True)
    assert done.returncode == 0
    assert "note in test_norm.py::test_norm: <lambda>: value-huge" in done.stdout


def test_an_attribute_at_which_only_the_operator_raises_is_a_fault():
    def scaled(x, factor):
        return x * factor

    with pytest.raises(opvet.Mismatch, match=r"TypeError.*\n.*has an answer"):
        opvet.check(scaled, X, 2, ref=lambda x, n: x * (n or 1), attributes={1: [None]}, inputs=12)


def test_an_epsilon_that_follows_the_dtype_is_no_fault_at_a_constant_input(found):
    def log_spread(x):
        return np.log(x.max() - x.min() + np.finfo(x.dtype).eps)

    assert opvet.check(log_spread, X).notes
    assert found(log_spread, X, ref=lambda x: np.log(np.ptp(x) + 1e-12), rtol=1e-5)


def test_a_nan_where_the_results_have_a_limit_is_a_fault_without_a_reference(found):
    assert "the limit is 1.0" in found(lambda x: np.sin(x) / x, X)["value-zeros"]
    assert opvet.check(lambda x: x / np.linalg.norm(x, axis=-1, keepdims=True), X).tried
    assert opvet.check(lambda x, a: a * (x * a).sum() / (a * a).sum(), X[0], Y[0]).tried


def test_an_infinity_that_only_gives_a_direction_is_no_mask():
    def angle(x):
        return torch.atan2(x[..., -1], x[..., 0] + 9)

    notes = opvet.check(angle, torch.tensor(X)).notes
    assert any(note.startswith("gradient-inf") for note in notes)


def test_a_dtype_that_changes_with_the_input_is_a_fault(found):
    def double(x):
        return 2 * (x if x.size < 60 else x.astype(np.float64))

    assert "as float64, but float32" in found(double, X, ref=lambda x: 2 * x)["value-length"]


def approximate(x, block=1):
    y = np.array(np.tanh(x) * 1.002, x.dtype, order="C")
    y.reshape(-1)[x.size // block * block :] = 0
    return y


def test_a_kernel_may_approximate_by_rtol_and_no_more(found):
    assert opvet.check(approximate, X, ref=np.tanh, rtol=3e-3).tried > 30
    assert "value-ordinary" in found(approximate, X, ref=np.tanh, rtol=5e-4)
    assert "value-length" in found(approximate, X, 4, ref=lambda x, _: np.tanh(x), rtol=3e-3)


def test_a_tolerance_that_accepts_zeros_is_inconclusive():
    with pytest.raises(opvet.Inconclusive, match="all zeros"):
        opvet.check(approximate, X, ref=np.tanh, rtol=1)


def test_a_known_fault_on_the_example_hides_no_worse_one(found):
    known = {"value-ordinary": "a polynomial"}
    findings = found(approximate, X, 4, ref=lambda x, _: np.tanh(x), known=known)
    assert list(findings) == ["value-length"]

"""`kwargs=`, and the options that name arguments."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from kits import normal
from scipy import special

from opvet import UsageError, check, check_grad, check_output
from opvet.call.arguments import Arguments
from opvet.native import with_backward
from opvet.sweep.variations import examples_of

X = torch.tensor(normal(3, 4))


def shifted(x, *, bias, scale=1.0, flip=False):
    return (x.flip(0) if flip else x) * scale + bias


def test_keywords_reach_the_operator_and_either_reference(fails):
    def numpy_softmax(x, dim):
        return special.softmax(x, dim)

    check_output(F.softmax, X, kwargs={"dim": 0}, ref=numpy_softmax)
    check_output(F.softmax, X, kwargs={"dim": 0}, against=torch.softmax)
    fails(check_output, lambda x, dim: x.softmax(1), X, kwargs={"dim": 0}, ref=numpy_softmax)


def test_a_tensor_among_the_keywords_is_checked_under_its_name(fails):
    def wrong(x, *, bias):
        return x + 2 * bias - bias.detach()

    kwargs = {"bias": X[0]}
    check_grad(shifted, X, kwargs=kwargs)
    assert "argument bias" in fails(check_grad, wrong, X, kwargs=kwargs)
    check_grad(wrong, X, kwargs=kwargs, wrt="x")
    text = fails(
        check_output,
        lambda x, bias: bias.add_(x[0]),
        X,
        kwargs=kwargs,
        against=lambda x, bias: bias + x[0],
    )
    assert "modified argument bias" in text


def test_a_native_backward_gets_the_keywords():
    scale = with_backward(lambda x, by: x * by, lambda x, grad, by: grad * by)
    check_grad(scale, normal(5), kwargs={"by": 3.0})


def test_attributes_may_be_keywords_that_the_example_leaves_out(fails):
    def forgets_scale_when_flipped(x, *, bias, scale=1.0, flip=False):
        return shifted(x, bias=bias, scale=1.0 if flip else scale, flip=flip)

    options = {"kwargs": {"bias": X[0]}, "against": shifted, "order": 0}
    attributes = {"scale": [2.0], "flip": [True]}
    text = fails(check, forgets_scale_when_flipped, X, attributes=attributes, **options)
    assert "scale=2.0, flip=True" in text


def test_each_value_is_tried_alone_and_with_each_of_another_attribute():
    given = Arguments(lambda x, a, b=0, c=0: x, (X, 0), {"b": 0})
    titles = [title for title, _ in examples_of(given, (), {1: [1, 2], "b": [3], "c": [4]})]
    singles, pairs = ["a=1", "a=2", "b=3", "c=4"], ["a=1, b=3", "a=1, c=4", "a=2, b=3", "a=2, c=4"]
    assert titles == ["", *singles, *pairs, "b=3, c=4"]


def test_a_function_that_returns_nothing_is_judged_by_what_it_overwrites(fails):
    def double_into(out, x):
        out.copy_(2 * x)

    out = torch.zeros_like(X)
    check_output(double_into, out, X, inplace="out", ref=lambda out, x: 2 * x)
    check_output(double_into, out, X, inplace="out", against=double_into)
    fails(check_output, double_into, out, X, inplace="out", ref=lambda out, x: 3 * x)


def test_an_argument_that_both_sides_overwrite_is_compared(fails):
    def adding(factor):
        return lambda x, residual: residual.add_(x * factor).sum() * 0 + x

    check_output(adding(1), X, X + 1, inplace=1, against=adding(1))
    assert "of residual" in fails(check_output, adding(2), X, X + 1, inplace=1, against=adding(1))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"kwargs": [1]}, "kwargs must be a dict"),
        ({"kwargs": {"bias": X}, "domain": {"bais": "positive"}}, "There are: 0 ('x'), 'bias'"),
        ({"kwargs": {"bias": X}, "attributes": {"skale": [2]}}, "'skale' picks no argument"),
        ({"kwargs": {"bias": X}, "attributes": {"scale": range(20), "flip": range(20)}}, "440"),
    ],
)
def test_bad_use_says_what_to_do(options, words, fails):
    assert words in fails(check, shifted, X, **options, verdict=UsageError)


def test_arguments_are_named_as_a_module_or_an_autograd_function_declares():
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, values, factor):
            return values * factor

    assert Arguments(Scale.apply, (X, 2)).names == ["values", "factor"]
    assert Arguments(torch.nn.Linear(4, 2), (X,)).with_parameters().names[1:] == ["weight", "bias"]
    assert Arguments(np.add, (X, X)).names[0] in ("x1", "arg0")

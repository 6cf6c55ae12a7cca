"""The hook sees each call once, and only while it is installed."""

import numpy as np
import pytest
from kits import normal

import opvet
from opvet.call import hooks
from opvet.native import with_backward

X = normal(3, 4)


class Doubling(hooks.Hook, hooks.Tap):
    """It doubles what `np.sin` gives, what `assert_close` is shown, and a backward's cotangents."""

    def __init__(self):
        self.checks = []

    def check(self, check, args, options):
        self.checks.append(check.__name__)
        return check(*args, **options)

    def invoke(self, arguments, fn, tensors, run):
        return run(tensors) * (2 if fn is np.sin else 1)

    def compared(self, actual, expected):
        return 2 * actual, expected

    def backward_tap(self, arguments):
        return self

    def backward(self, pull, wrt):
        return lambda seeds: pull({name: 2 * seed for name, seed in seeds.items()})


CHECKS = {
    "check_output": lambda: opvet.check_output(np.sin, X, ref=lambda x: np.sin(x)),
    "check_grad": lambda: opvet.check_grad(with_backward(np.exp, lambda x, dy: np.exp(x) * dy), X),
    "assert_close": lambda: opvet.assert_close(X, X),
}


@pytest.mark.parametrize("name", CHECKS)
def test_a_hook_changes_what_a_check_sees_until_it_is_removed(name):
    with hooks.installed(hook := Doubling()), pytest.raises(opvet.Mismatch):
        CHECKS[name]()
    CHECKS[name]()
    assert hook.checks == ([] if name == "assert_close" else [name])


def test_a_sweep_goes_through_the_hook_and_saves_its_case_where_that_says(tmp_path, fails):
    with hooks.installed(hook := Doubling()):
        hook.case_folder = tmp_path
        fails(opvet.check, np.sin, X, ref=lambda x: np.sin(x))
    assert hook.checks[0] == "check" and list(tmp_path.glob("sin-*.case"))

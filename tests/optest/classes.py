"""Make an OpTest class from a few attributes, and run it."""

import unittest

import numpy as np
import paddle
from kits import normal

import opvet

X = normal(12, 10)


def outcome(check, base=opvet.OpTest, **attributes):
    """Run one test, and return the exception that it raised, why it was skipped, or None."""
    members = {"test": check, "no_need_check_grad": True} | attributes
    members = {name: value for name, value in members.items() if value is not None}
    for name in {"python_api", "public_python_api"} & members.keys():
        members[name] = staticmethod(members[name])
    case = type("Case", (base,), members)("test" if check else "runTest")
    try:
        case.debug()
    except unittest.SkipTest as skip:
        return f"skipped: {skip}"
    except Exception as error:
        return error
    return None


def forward(**options):
    return lambda self: self.check_output(**options)


def gradient(inputs=("X",), output="Out", **options):
    return lambda self: self.check_grad(inputs, output, **options)


def unary(op_type, api, out, x=X, **more):
    return {
        "op_type": op_type,
        "python_api": api,
        "inputs": {"X": x},
        "outputs": {"Out": out},
    } | more


def tanh(api=paddle.tanh, x=X, **more):
    return unary("tanh", api, np.tanh(x), x) | more


def softmax(api, x=X):
    return unary("softmax", api, np.exp(x) / np.exp(x).sum(-1, keepdims=True), x)


def scale(api, x, out):
    return unary("scale", api, out, x, attrs={"scale": 2.0})


def assert_raised(result, verdict, words=""):
    assert isinstance(result, verdict), result
    assert words in str(result)


def operator(op_type, api, inputs, out, **attrs):
    return unary(op_type, api, out, attrs=attrs) | {"inputs": inputs}

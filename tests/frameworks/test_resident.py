"""Checks that stay on the device give the host's verdicts. Without a GPU, CuPy is imitated."""

import sys
from importlib.util import find_spec

import fake_cupy
import numpy as np
import pytest
import torch
from kits import KITS, normal, with_gradient_times

import opvet
from opvet.frameworks import framework_of, resident

REAL = torch.cuda.is_available() and find_spec("cupy")
ON_DEVICE = [kit for kit in KITS if kit.name in (("cuda", "jax") if REAL else ("torch",))]
SHAPE = (24, 40)


@pytest.fixture(params=ON_DEVICE, ids=lambda kit: kit.name)
def gpu(request):
    return request.param


@pytest.fixture
def compare(gpu, monkeypatch):
    """Run a check on the host and on the device, and give the verdict that both must reach."""
    adapter = framework_of(gpu.tensor(1.0))
    to_numpy, from_numpy, fetched = adapter.to_numpy, adapter.from_numpy, []
    monkeypatch.setattr(adapter, "to_numpy", lambda it: fetched.append(it) or to_numpy(it))
    if not REAL:
        monkeypatch.setitem(sys.modules, "cupy", fake_cupy)
        monkeypatch.setattr(adapter, "gpu_of", lambda _: 0)
        monkeypatch.setattr(adapter, "to_dlpack", to_numpy)
        monkeypatch.setattr(adapter, "from_dlpack", lambda it: from_numpy(it.array, torch.ones(1)))
    # Errors would otherwise only send the check back to the host.
    monkeypatch.setattr(resident, "_LEFT_TO_THE_HOST", opvet.Inconclusive)

    def verdict(check, *args, **options):
        try:
            return check(*args, **options)
        except opvet.Mismatch as mismatch:
            return [(it.message.partition("\n")[0], hot(it.picture)) for it in mismatch.findings]

    def run(*args, **options):
        on_host = verdict(*args, **options)
        monkeypatch.setattr(resident, "LEAST_SIZE", 1)
        fetched.clear()
        fake_cupy.downloads.clear()
        assert verdict(*args, **options) == on_host
        assert not fetched
        assert on_host or max(fake_cupy.downloads, default=0) <= 256
        return on_host

    return run


def hot(picture):
    return [[level > "1" for level in row] for row in picture.rows]


OPERATORS = {
    "tanh": lambda kit, x: kit.ops.tanh(x),
    "softmax": lambda kit, x: kit.softmax(x),
    "product": lambda kit, x: x @ x.T,
    "sum": lambda kit, x: (x * x).sum(),
    "kinks": lambda kit, x: kit.nn.relu(x * (abs(x) > 0.5)),
    "two outputs": lambda kit, x: (x * x, x.mean(-1)),
}


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
@pytest.mark.parametrize("name", OPERATORS)
def test_right_gradients_pass_and_only_samples_leave_the_device(compare, gpu, name, dtype):
    x = gpu.tensor(normal(*SHAPE), dtype)
    assert compare(opvet.check_grad, lambda x: OPERATORS[name](gpu, x), x) is None


def test_strides_complex_numbers_and_second_derivatives_stay_too(compare, gpu):
    x = gpu.tensor(normal(*SHAPE) + 1j * normal(*SHAPE, seed=1), "complex64").T
    assert compare(opvet.check_grad, gpu.ops.sin, x, order=2) is None


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
@pytest.mark.parametrize("name", ["tanh", "softmax", "product"])
def test_a_wrong_column_is_located_on_the_device(compare, gpu, name, dtype):
    factors = np.ones(SHAPE)
    factors[:, 7] = 0
    planted, x = with_gradient_times(gpu, factors), gpu.tensor(normal(*SHAPE), dtype)
    [(_, cells)] = compare(opvet.check_grad, lambda x: OPERATORS[name](gpu, planted(x)), x)
    assert set(np.nonzero(cells)[1]) == {7}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32"])
@pytest.mark.parametrize("error", [0, 1])
def test_values_are_compared_on_the_device(compare, gpu, dtype, error):
    expected = normal(*SHAPE) * 3
    actual = expected * (1 + 2e-7)
    actual[5, 6] += error
    found = compare(opvet.assert_close, *([gpu.tensor(it, dtype)] for it in (actual, expected)))
    assert (np.argwhere(found[0][1]).tolist() if found else []) == [[5, 6]] * error

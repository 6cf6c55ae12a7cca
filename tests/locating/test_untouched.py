"""A model is left as it was, however the search ends."""

import itertools
import pickle
import random
import signal
from contextlib import nullcontext

import numpy as np
import paddle
import pytest
import torch

import opvet


@pytest.fixture(autouse=True)
def interruptible():
    """A test run in the background ignores Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def model_of(package, act):
    nn = package.nn
    base, norm = (nn.Module, nn.BatchNorm1d) if package is torch else (nn.Layer, nn.BatchNorm1D)

    class Counting(base):
        def __init__(self):
            super().__init__()
            self.calls, self.inner = [], nn.Sequential(nn.Linear(4, 4), norm(4), nn.Dropout())

        def forward(self, x):
            self.calls.append((random.random(), np.random.rand()))
            self.last = x
            return act(self.inner(x))

    model = nn.Sequential(nn.Linear(4, 4), Counting())
    model[0].register_forward_pre_hook(lambda *_: None)
    return model


def state(package, *models):
    tensors = [it for model in models for it in (*model.parameters(), *model.buffers())]
    layers = [
        layer
        for model in models
        for layer in (model.modules() if package is torch else model.sublayers(True))
    ]
    attributes = [
        {
            key: (id(it), len(it) if isinstance(it, dict | list) else 0)
            for key, it in vars(layer).items()
        }
        for layer in layers
    ]
    own = torch.get_rng_state().tolist(), pickle.dumps(paddle.get_rng_state("cpu"))
    return (
        [(id(it), it.tolist(), it.grad is None or it.grad.tolist()) for it in tensors],
        attributes,
        (own, random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]),
        (package.is_grad_enabled(), package.get_default_dtype(), package.finfo),
        signal.getsignal(signal.SIGINT),
    )


@pytest.mark.parametrize("package", [torch, paddle], ids=lambda it: it.__name__)
@pytest.mark.parametrize("ending", ["pass", "fault", 0, 1, 2, 4, 6])
def test_parameters_buffers_gradients_hooks_and_random_state_stay(package, ending):
    """A number says at which call Ctrl-C comes, and an odd one that it comes twice."""
    calls = None

    def act(x):
        if calls and next(calls) == ending:
            for _ in range(1 + ending % 2):
                signal.raise_signal(signal.SIGINT)
        return x.tanh()

    model = model_of(package, (lambda x: act(x) * 1.01) if ending == "fault" else act)
    reference, x = model_of(package, act), package.randn([6, 4])
    model(x).square().sum().backward()
    before, calls = state(package, model, reference), itertools.count()
    error = {"pass": None, "fault": opvet.Mismatch}.get(ending, KeyboardInterrupt)
    with pytest.raises(error) if error else nullcontext():
        opvet.locate(model, x, against=reference)
    assert state(package, model, reference) == before

"""Cases of calls with keywords, modules, layouts and references that take tensors."""

import contextlib
import io
import re
import shlex
from pathlib import Path

import numpy as np
import paddle
import pytest
import torch
from kits import Torch, normal
from msgspec import structs

import opvet
from opvet.repro.case import SavedCase, described, load
from opvet.repro.script import script_for
from opvet.sweep.saving import replayed

X = Torch().tensor(normal(3, 4), "float32")
PADDLES = paddle.to_tensor(X.numpy())
BROKEN = [True]


def spoilt(y, x):
    """Wrong where the input is zero, until a test mends it."""
    return y + (x == 0) * BROKEN[0]


def doubled(x):
    return 2 * x + (x == 0).astype(x.dtype) * BROKEN[0]


def gated(x, *, gate, power=1):
    return spoilt(x * gate**power, x)


def into(x, out):
    out.copy_(spoilt(2 * x, x))


def from_the_storages_start(x):
    return x.as_strided(x.shape, x.stride(), 0) + 0 if BROKEN[0] else x + 0


class Affine(torch.nn.Module):
    def __init__(self, width, key="made-up " + "secret"):
        super().__init__()
        self.inner, self.key = torch.nn.Linear(width, width), key
        self.register_buffer("shift", torch.arange(width) / 4)

    def forward(self, x):
        return self.inner(x) + self.shift


class Spoilt(Affine):
    def forward(self, x):
        return spoilt(super().forward(x), x)


class SpoiltLayer(paddle.nn.Linear):
    def forward(self, x):
        return super().forward(x) + (x == 0).astype(x.dtype) * BROKEN[0]


class Frozen(torch.nn.Linear):
    def forward(self, x):
        weight = (self.weight + self.weight.detach()) / 2 if BROKEN[0] else self.weight
        return torch.nn.functional.linear(x, weight, self.bias)


def closure():
    weight = torch.nn.Parameter(torch.arange(1.0, 5))
    return lambda x: spoilt(x * weight, x), lambda x: x * weight


class Tagged(torch.Tensor):
    def neg(self):
        return self.clone() if BROKEN[0] else super().neg()


def by_memory(x):
    return x.conj() + 0 if x.is_conj() and BROKEN[0] else x + 0


def aligned_only(x):
    return x + (x.storage_offset() == 1 and BROKEN[0])


def short_offsets(x):
    return x + (max(x.stride(), default=0) >= 2**29 and BROKEN[0])


def approximate(x):
    return spoilt(x * 1.001, x)


def finite(x):
    return x.nan_to_num(0, np.inf, -np.inf) if BROKEN[0] else x + 0


def narrow_rows(x):
    return x.double() if x.ndim == 2 and len(x) == 1 and BROKEN[0] else x + 0


def eager(x, gate, power):
    return x * gate**power


VALUES = {"order": 0}
SAME = VALUES | {"ref": lambda x: x}
CALLS = {
    "keywords": (gated, [X], VALUES | {"kwargs": {"gate": X + 3, "power": 2}, "against": eager}),
    "a closure": (closure()[0], [X], VALUES | {"against": closure()[1]}),
    "modules": (Spoilt(4), [X], VALUES | {"against": Affine(4)}),
    "another dtype": (Spoilt(4), [X], VALUES | {"against": Affine(4), "dtypes": ["bfloat16"]}),
    "a parameter's gradient": (Frozen(4, 3), [X], {"against": torch.nn.Linear(4, 3)}),
    "a layer of another framework": (
        SpoiltLayer(4, 4),
        [PADDLES],
        VALUES | {"against": torch.nn.Linear(4, 4)},
    ),
    "a lambda of another framework": (
        doubled,
        [PADDLES],
        VALUES | {"against": (torch, lambda x: x.mul(2))},
    ),
    "a buffer by its name": (
        into,
        [X, X + 1],
        VALUES | {"inplace": "out", "ref": lambda x, out: 2 * x},
    ),
    "a subclass": (lambda x: -x.neg(), [X.as_subclass(Tagged)], SAME),
    "the conjugate bit": (by_memory, [torch.complex(X, X + 1).conj()], SAME),
    "a tolerance": (approximate, [X], SAME | {"rtol": 1e-2}),
    "a strict sweep": (finite, [X], SAME | {"strict": True}),
    "a dtype": (narrow_rows, [X], VALUES),
    "an odd address": (aligned_only, [X], SAME),
    "a huge stride": (short_offsets, [X], SAME),
    "a storage offset": (from_the_storages_start, [X[1:]], SAME),
}


def case_in(message):
    return load(Path(shlex.split(re.search(r"opvet replay (.*)", message)[1])[0]))


def run_script(saved):
    scope = {}
    with contextlib.redirect_stdout(io.StringIO()):
        exec(script_for(saved), scope)
    return scope


@pytest.fixture
def mend():
    yield lambda: BROKEN.__setitem__(0, False)
    BROKEN[0] = True


@pytest.mark.parametrize("name", CALLS)
def test_a_case_fails_in_its_replay_and_its_script_until_the_fault_is_mended(name, found, mend):
    fn, example, options = CALLS[name]
    message = list(found(fn, *example, **options).values())[-1]
    saved = case_in(message)
    assert "MODULE:NAME" not in message and "made-up" not in saved.source.live.text
    assert replayed(saved).message.split()[:3] == message.split()[:3]
    with pytest.raises(AssertionError):
        run_script(saved)
    mend()
    assert replayed(saved) is None


class Opaque(torch.nn.Linear):
    def __init__(self, is_spoilt):
        super().__init__(4, 4)
        self.settings = {"is_spoilt": is_spoilt}

    def forward(self, x):
        return super().forward(x) + (x == 0) * self.settings["is_spoilt"]


RIGHT, WRONG, NO_BIAS = Opaque(False), Opaque(True), torch.nn.Linear(4, 4, bias=False)


def test_a_module_that_cannot_be_written_down_can_be_named(found, monkeypatch):
    message = next(iter(found(Opaque(True), X, against=Opaque(False), order=0).values()))
    assert ".case --operator MODULE:NAME --reference MODULE:NAME\n" in message
    saved, right = case_in(message), f"{__name__}:RIGHT"
    assert replayed(saved, f"{__name__}:WRONG", right).kind == "value"
    assert replayed(saved, right, right) is None
    with pytest.raises(opvet.UsageError, match="--reference"):
        replayed(saved, right)
    with pytest.raises(opvet.UsageError, match="holds the parameters"):
        replayed(saved, f"{__name__}:NO_BIAS", right)


def test_strides_beyond_32_bits_come_back_from_a_case_and_from_its_script(found):
    saved = case_in(next(iter(found(lambda x: spoilt(x, x), X, ref=lambda x: x, order=0).values())))
    memory = np.zeros(2**31 + 8, np.float32)
    far = np.lib.stride_tricks.as_strided(memory, (2, 2), (4 * 2**31, 4))
    far[...] = [[1, 2], [3, 4]]
    fault = structs.replace(saved.record.fault, claim=None)
    record = structs.replace(saved.record, inputs=[described("x", far, 3)], fault=fault)
    again = load(SavedCase(record, [far]).write(Path()))
    assert again.arrays[0].strides == far.strides and np.array_equal(again.arrays[0], far)
    x = run_script(again)["x"]
    assert (x.stride(), x.storage_offset(), x.tolist()) == ((2**31, 1), 3, far.tolist())

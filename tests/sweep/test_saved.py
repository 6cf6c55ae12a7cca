"""Saved cases, their scripts, and `opvet replay`."""

import contextlib
import functools
import importlib
import io
import json
import re
import shlex
import subprocess
import types
from pathlib import Path

import msgspec
import numpy as np
import paddle
import pytest
import safetensors
import torch
import warm
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from kits import Torch, normal
from msgspec import structs

import opvet
from opvet.repro.case import SavedCase, described, load
from opvet.repro.literals import array_source
from opvet.repro.script import script_for
from opvet.sweep.saving import replayed

STORED = Path(__file__).with_name("cases")
SAMPLE = STORED / "sample.case"
X = Torch().tensor(normal(3, 4), "float32")
SCALE = torch.tensor(2.0)
KERNEL = "import numpy as np\n\ndef twice(x):\n    return np.where(x == 0, {}, 2 * x)\n"


def case_of(message):
    return Path(shlex.split(re.search(r"opvet replay (.*)", message)[1])[0])


def replay(*arguments):
    return warm.opvet("replay", *arguments)


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return grad * 2 * x * x / x


class SquareLayer(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensor()
        return grad * 2 * x * x / x


def scaled(x, by=SCALE, *, shift):
    return torch.where(x.isnan(), shift, x * by)


def contiguous_only(x):
    return x.as_strided(x.shape, torch.empty(x.shape).stride()) if x.mT.is_contiguous() else x


def zeroing(x):
    x[x.isnan()] = 0
    return x + 1


def stale(x):
    return x.sum(-1) if x.shape[-1] else np.empty(x.shape[:-1])


CASES = {
    "a custom backward": (Square.apply, [X], {}),
    "a custom backward in Paddle": (SquareLayer.apply, [paddle.to_tensor(X.numpy())], {}),
    "a partial with a tensor": (functools.partial(scaled, shift=1), [X], {"ref": lambda x: 2 * x}),
    "a layout in bfloat16": (contiguous_only, [X.bfloat16()], {"order": 0}),
    "a modified input": (zeroing, [X], {"order": 0}),
    "stale memory": (stale, [normal(3, 4)], {}),
    "a shape": (lambda x: x.squeeze(), [X], {"ref": lambda x: x}),
    "nested arguments": (lambda xs, n: (xs[0] * n, xs[1].abs().sqrt() ** 2), [[X, X + 1], 3], {}),
    "a second derivative": (lambda x: x.relu() ** 2 + (-x).relu() ** 2, [X.double()], {"order": 2}),
    "big integers": (lambda out: out.double().long(), [torch.arange(4)], {"ref": lambda x: x}),
}


@pytest.mark.parametrize("name", CASES)
def test_a_case_replays_and_its_script_fails_without_opvet(name, found):
    fn, example, options = CASES[name]
    message = next(iter(found(fn, *example, **options).values()))
    saved = load(case_of(message))
    assert replayed(saved).message.split()[:3] == message.split()[:3]
    assert "--operator" not in message
    script = script_for(saved)
    assert "opvet" not in script
    with pytest.raises(AssertionError), contextlib.redirect_stdout(io.StringIO()):
        exec(script, {})


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, fault):
        ctx.fault = fault
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        steps, dense = grad.stride(), torch.empty(grad.shape).stride()
        is_misread = {
            "none": False,
            "any": steps != dense,
            "broadcast": not any(steps),
            "sliced": steps[-1:] == (1,) and grad.ndim > 1 and steps[-2] > grad.shape[-1],
            "swapped": steps[-1:] == (1,) and grad.ndim > 2 and steps[-3] < steps[-2],
        }
        if is_misread[ctx.fault]:
            grad = grad.as_strided(grad.shape, dense) if any(steps) else grad * 0
        return grad * 2, None


@pytest.mark.parametrize(
    ("fault", "dtype"),
    [("any", "bfloat16"), ("broadcast", "float32"), ("sliced", "float64"), ("swapped", "float32")],
)
def test_a_script_fails_while_the_backward_misreads_its_cotangents_strides(fault, dtype, found):
    messages = found(Doubling.apply, Torch().tensor(normal(2, 3, 7), dtype), fault)
    script = script_for(load(case_of(messages["gradient-ordinary"])))
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        exec(script, {})
    exec(script.replace(f"operator(x, {fault!r})", "operator(x, 'none')"), {})


def test_a_replay_sees_a_fix(found, folder, monkeypatch):
    home = folder / "my kernels"
    home.mkdir()
    (home / "my_kernel.py").write_text(KERNEL.format(1))
    monkeypatch.syspath_prepend(home)
    twice = importlib.import_module("my_kernel").twice
    case = case_of(found(twice, normal(4), ref=lambda x: 2 * x)["value-zeros"])
    failing = replay(case)
    assert failing.returncode == 1 and "def twice(x):" in failing.stdout
    with pytest.raises(AssertionError, match=r"got 1\.0, expected 0\.0"):
        exec(failing.stdout, {})
    (home / "my_kernel.py").write_text(KERNEL.format("0.000"))
    fixed = replay(case)
    assert (fixed.returncode, fixed.stdout.split(".")[0]) == (0, "# Passes now")


def test_a_case_from_elsewhere_runs_no_code_until_it_is_trusted(monkeypatch, folder):
    sample = load(SAMPLE)
    recipe = sample.record.recipe
    live = structs.replace(recipe.live, text=f"open('ran', 'w').close()\n{recipe.live.text}")
    record = structs.replace(sample.record, recipe=structs.replace(recipe, live=live))
    monkeypatch.setenv("OPVET_CACHE_DIR", str(folder / "theirs"))
    case = SavedCase(record, sample.arrays).write(folder)
    monkeypatch.setenv("OPVET_CACHE_DIR", str(folder / "ours"))
    refused = replay(case)
    assert refused.returncode == 2 and "open('ran'" in refused.stderr
    assert replay(case, "--script").returncode == 0 and not Path("ran").exists()
    assert replay(case, "--trust").returncode == 1 and Path("ran").exists()


def test_an_operator_that_cannot_be_written_down_can_be_named(found):
    class Opaque:
        def __call__(self, x):
            return np.where(x == 0, 1, -x)

    saved = load(case_of(found(Opaque(), normal(4), ref=np.negative)["value-zeros"]))
    with pytest.raises(opvet.UsageError, match="--operator"):
        replayed(saved)
    assert replayed(saved, "numpy:negative") is None


def holds(loaded, stored):
    """Whether all that was stored is there, beside any fields of a later version."""
    if isinstance(stored, dict):
        return all(holds(loaded[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(loaded) == len(stored) and all(map(holds, loaded, stored))
    return loaded == stored


@pytest.mark.parametrize("path", sorted(STORED.iterdir()), ids=lambda path: path.stem)
def test_a_case_of_an_earlier_release_loads_whole_and_replays(path):
    saved = load(path)
    with safetensors.safe_open(path, "numpy") as file:
        stored = json.loads(file.metadata()["opvet"])
    assert stored["fault"]["finding"].pop("picture", None) is None
    assert stored["schema"] == (2 if path.stem.endswith("format_2") else 1)
    assert holds(json.loads(msgspec.json.encode(saved.record)), stored)
    if saved.record.fault.finding.kind == "crash":
        done = replay(path, "--trust")
        assert done.returncode == 1 and "Still fails: The process died (SIGKILL)" in done.stdout
    else:
        assert replayed(saved).message.split()[:4] == saved.record.fault.finding.message.split()[:4]


SECRET = "made-up " + "secret"
CONFIG = {"token": SECRET, "layer": {"scale": 1.0, "owner": SECRET}, "shift": 0.0}
ROW = [1.0, SECRET]
SETTINGS = types.SimpleNamespace(scale=1.0, token="made-up secret")


class Constants:
    token = "made-up secret"
    scale = 1.0

    @classmethod
    def get(cls):
        return cls.scale


def wrong(x):
    return np.where(x == 0, 1, -x)


def shifted(x):
    return wrong(x) + CONFIG.get("shift", 0)


class Owner:
    def __init__(self):
        self.scale, self.token = 1.0, SECRET

    def operator(self):
        return lambda x: wrong(x) * self.scale


READERS = {
    "items": lambda x: shifted(x) * CONFIG["layer"]["scale"],
    "a default": lambda x, config=CONFIG: wrong(x) + config["shift"],
    "a list": lambda x: wrong(x) * ROW[0],
    "attributes": lambda x: wrong(x) * SETTINGS.scale * Constants.scale,
    "self in a closure": Owner().operator(),
}
OPAQUE_READERS = {
    "a computed key": lambda x: wrong(x) + CONFIG["".join("shift")],
    "an object passed on": lambda x: wrong(x) * vars(SETTINGS)["scale"],
    "a method": lambda x: wrong(x) * Constants.get(),
    "a partial": functools.partial(lambda x, config: wrong(x), config=CONFIG),
}


@pytest.mark.parametrize("name", READERS | OPAQUE_READERS)
def test_a_case_quotes_only_what_the_operator_is_known_to_read(name, found, monkeypatch):
    monkeypatch.setattr(
        "opvet.repro.source._is_importable", lambda module: module.__name__ != __name__
    )
    fn = (READERS | OPAQUE_READERS)[name]
    message = found(fn, normal(4), ref=np.negative)["value-zeros"]
    assert b"made-up" not in case_of(message).read_bytes()
    assert ("--operator" in message) == (name in OPAQUE_READERS)
    if name in READERS:
        saved = load(case_of(message))
        assert replayed(saved).kind == "value"
        with pytest.raises(AssertionError), contextlib.redirect_stdout(io.StringIO()):
            exec(script_for(saved), {})


def test_git_ignores_a_case_and_no_other_file_is_replaced(found):
    case = case_of(found(wrong, normal(4), ref=np.negative)["value-zeros"])
    subprocess.run(["git", "init", "-q"], check=True)
    assert subprocess.run(["git", "check-ignore", "-q", case]).returncode == 0
    case.write_text("my notes")
    assert "could not be saved" in found(wrong, normal(4), ref=np.negative)["value-zeros"]
    assert case.read_text() == "my notes"


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda data: data.replace(b'schema\\":1', b'schema\\":4'), "has format 4"),
        (lambda data: data[:-3], "damaged"),
        (lambda data: b"\x80\x04cos\nsystem\n.", "not a case"),
        (lambda data: data.replace(b"float64", b"object_"), "damaged"),
    ],
)
def test_a_newer_or_damaged_case_is_refused(spoil, complaint):
    Path("bad.case").write_bytes(spoil(SAMPLE.read_bytes()))
    with pytest.raises(opvet.UsageError, match=complaint):
        load(Path("bad.case"))


@given(
    arrays(
        st.sampled_from(["float16", "float32", "float64", "int64", "bool"]),
        array_shapes(min_dims=0, min_side=0),
    )
)
def test_any_array_comes_back_from_a_case_and_from_a_script(array):
    array, record = array.T, load(SAMPLE).record
    path = SavedCase(structs.replace(record, inputs=[described("x", array)]), [array]).write(Path())
    for again in (load(path).arrays[0], eval(array_source(array))):
        np.testing.assert_array_equal(again, array, strict=True)

"""Each finding can be seen again."""

import shlex
import subprocess
import sys
from pathlib import Path

import paddle
import pytest
import torch
import toy_models
from torch import nn
from toy_models import Block, Branches, Gate

import opvet
from opvet.locating.saving import replayed
from opvet.repro.case import load


def command(model, *inputs, **options):
    with pytest.raises(opvet.Mismatch) as caught:
        opvet.locate(model, *inputs, **options)
    return shlex.split(str(caught.value).partition("replay: ")[2].splitlines()[0])


def test_the_command_shows_the_fault_and_prints_a_script_that_runs():
    model = Branches(Block(), nn.Tanh())
    model.first.factors = 1.0, 1.01
    words = command(model, torch.randn(4, 8))
    done = subprocess.run([sys.executable, "-m", *words], capture_output=True, text=True)
    assert done.returncode == 1 and done.stdout.startswith("# Still fails")
    exec(compile(done.stdout, "script.py", "exec"), scope := {})
    assert scope["grads"][0].shape == (4, 8)


def test_a_mended_module_passes():
    reference = nn.Sequential(nn.Linear(8, 8), Gate())
    model = nn.Sequential(nn.Linear(8, 8), Gate(1.01, 1.01))
    saved = load(Path(command(model, torch.randn(4, 8), against=reference)[2]))
    assert (saved.record.operator, saved.record.name) == ("Gate", "1")
    assert replayed(saved).kind == "value"
    assert replayed(saved, operator="toy_models:right_gate") is None


def test_a_module_that_cannot_be_written_down_is_found_in_the_model_that_is_named():
    words = command(toy_models.wrong_model, torch.randn(4, 8), against=toy_models.right_model)
    assert words[3::2] == ["--operator", "--reference"]
    saved, right = load(Path(words[2])), "toy_models:right_model"
    assert replayed(saved, "toy_models:wrong_model", right).modules == ("1",)
    assert replayed(saved, right, right) is None
    with pytest.raises(opvet.Inconclusive, match="runs no module 1"):
        replayed(saved, "toy_models:right_gate", "toy_models:right_gate")
    with pytest.raises(opvet.UsageError, match="--reference"):
        replayed(saved, right)


def test_an_overwrite_is_replayed_in_its_model():
    words = command(Branches(nn.ReLU(inplace=True), nn.Tanh()), torch.randn(4, 8))
    assert replayed(load(Path(words[2]))).modules == ("first",)


def test_a_layer_of_paddle_is_replayed():
    def model(epsilon):
        return paddle.nn.Sequential(paddle.nn.Linear(8, 8), paddle.nn.LayerNorm(8, epsilon))

    words = command(model(0.001), paddle.randn([4, 8]), against=model(1e-5))
    assert replayed(load(Path(words[2]))).kind == "value"

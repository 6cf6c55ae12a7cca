"""Tests of a module and of keywords, with references that take tensors."""

import torch
from torch.utils.checkpoint import checkpoint

import opvet


class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(7))

    def forward(self, x, shift=0.0):
        return checkpoint(lambda x: (x + shift) * self.weight, x, use_reentrant=True)


class Eager(Scale):
    def forward(self, x, shift=0.0):
        return x * self.weight + shift * self.weight


X, LAYER, SHIFTED = torch.randn(3, 7), Scale(), {"shift": 0.5}


def test_whole():
    opvet.check_output(LAYER, X, kwargs=SHIFTED, against=Eager())
    opvet.check_grad(LAYER, X, kwargs=SHIFTED, against=Eager())


def test_x_alone():
    opvet.check_output(LAYER, X, against=Eager())
    opvet.check_grad(LAYER, X, wrt="x", against=Eager())


def test_itself():
    opvet.check_output(LAYER, X, kwargs=SHIFTED, against=LAYER)

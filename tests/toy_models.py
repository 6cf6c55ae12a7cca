"""Small models for `opvet.locate`, in a module that a saved case can import."""

import torch
from torch import nn


class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, forward, backward):
        ctx.backward = backward
        return x * forward

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.backward, None, None


class Gate(nn.Module):
    """Its factors are 1 unless a fault is planted."""

    def __init__(self, forward=1.0, backward=1.0):
        super().__init__()
        self.factors = forward, backward

    def forward(self, x):
        return Scaled.apply(x.tanh(), *self.factors)


class Block(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.norm, self.up = nn.LayerNorm(width), nn.Linear(width, 2 * width)
        self.gate, self.down = Gate(), nn.Linear(2 * width, width)
        self.factors = 1.0, 1.0

    def forward(self, x):
        return x + Scaled.apply(self.down(self.gate(self.up(self.norm(x)))), *self.factors)


class Net(nn.Module):
    def __init__(self, depth=2):
        super().__init__()
        self.embed, self.blocks = nn.Embedding(11, 8, padding_idx=0), nn.ModuleList()
        self.blocks.extend(Block() for _ in range(depth))

    def forward(self, ids):
        x = self.embed(ids)
        for block in self.blocks:
            x = block(x)
        return x @ self.embed.weight.T


class Branches(nn.Module):
    """Both branches share their input, and their cotangent."""

    def __init__(self, first, second):
        super().__init__()
        self.stem, self.first, self.second = nn.Linear(8, 8), first, second

    def forward(self, x):
        x = self.stem(x)
        return self.first(x) + self.second(x)


class Configured(Gate):
    """It reads an object that no case can write down."""

    def __init__(self, *factors):
        super().__init__(*factors)
        self.settings = {"name": "gate"}

    def forward(self, x):
        return super().forward(x) if self.settings else x


def ids():
    return torch.randint(11, (3, 7))


wrong_model = nn.Sequential(nn.Linear(8, 8), Configured(1.01, 1.01))
right_model = nn.Sequential(nn.Linear(8, 8), Configured())
right_gate = Gate()

"""FlagGems against PyTorch, as in its own tests."""

import pytest
import torch
import torch.nn.functional as F

gems = pytest.importorskip("flag_gems")

# These leave their gradient to PyTorch's dispatcher, so a direct call has none.
forward_only = pytest.mark.parametrize("check", ["output", "forward-sweep"], indirect=True)


def test_rms_norm(check, randn):
    check(gems.rms_norm, randn(5, 40), [40], randn(40), 1e-5, against=F.rms_norm)


def test_silu_and_mul(check, randn):
    check(gems.silu_and_mul, randn(5, 40), randn(5, 40), against=lambda x, y: F.silu(x) * y)


def test_gelu_and_mul(check, randn):
    check(gems.gelu_and_mul, randn(5, 40), randn(5, 40), against=lambda x, y: F.gelu(x) * y)


def test_cross_entropy(check, randn):
    labels = torch.tensor([3, 39, -100, 0, 7])
    check(gems.cross_entropy_loss, randn(5, 40), labels, against=F.cross_entropy)


def test_weight_norm(check, randn):
    check(gems.weight_norm, randn(5, 40), randn(5, 1), against=torch._weight_norm)


def test_outer(check, randn):
    check(gems.outer, randn(5), randn(40), against=torch.outer)


@forward_only
def test_log_softmax(check, randn):
    check(gems.log_softmax, randn(5, 40), 1, against=torch.log_softmax)


@forward_only
def test_cumsum(check, randn):
    check(gems.cumsum, randn(5, 40), 1, against=torch.cumsum)


@forward_only
def test_var_mean(check, randn):
    check(gems.var_mean, randn(5, 40), [1], against=torch.var_mean)


@forward_only
def test_mm(check, randn):
    check(gems.mm, randn(5, 40), randn(40, 7), against=torch.mm)

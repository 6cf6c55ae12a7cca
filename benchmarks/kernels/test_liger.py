"""Liger-Kernel against the references of its own tests, so its repository must be on the path."""

from functools import partial
from importlib import import_module

import pytest
import torch
import torch.nn.functional as F
from torch import nn

liger = pytest.importorskip("liger_kernel.transformers")
ops = pytest.importorskip("liger_kernel.ops")
pytest.importorskip("test.transformers.test_rms_norm")


def theirs(test, name):
    return getattr(import_module(f"test.transformers.test_{test}"), name)


def test_rms_norm(check, randn, dtype):
    reference = theirs("rms_norm", "LlamaRMSNorm")
    check(liger.LigerRMSNorm(40).to(dtype), randn(5, 40), against=reference(40))


def test_rms_norm_out_of_place(check, randn, dtype):
    reference = theirs("rms_norm", "LlamaRMSNorm")
    check(liger.LigerRMSNorm(40, in_place=False).to(dtype), randn(5, 40), against=reference(40))


def test_add_rms_norm(check, randn, dtype):
    reference, x = theirs("fused_add_rms_norm", "LlamaAddRMSNorm"), randn(5, 40)
    check(liger.LigerFusedAddRMSNorm(40).to(dtype), x, randn(5, 40), against=reference(40))


def test_layer_norm(check, randn, dtype):
    x = randn(5, 40)
    check(liger.LigerLayerNorm(40, bias=True).to(dtype), x, against=nn.LayerNorm(40, 1e-6))


def test_group_norm(check, randn, dtype):
    norm = import_module("liger_kernel.transformers.group_norm").LigerGroupNorm
    check(norm(6, 2, bias=True).to(dtype), randn(2, 6, 10), against=nn.GroupNorm(2, 6, 1e-6))


def test_group_norm_of_images(check, randn, dtype):
    norm = import_module("liger_kernel.transformers.group_norm").LigerGroupNorm
    check(norm(6, 2, bias=True).to(dtype), randn(2, 6, 3, 4), against=nn.GroupNorm(2, 6, 1e-6))


def test_poly_norm(check, randn, dtype):
    reference = theirs("poly_norm", "NaivePolyNorm")
    check(liger.LigerPolyNorm(in_place=False).to(dtype), randn(5, 40), against=reference())


def test_softmax(check, randn):
    check(liger.LigerSoftmax(), randn(5, 40), against=nn.Softmax(-1))


def test_sparsemax(check, randn):
    check(liger.LigerSparsemax(), randn(5, 40), against=theirs("sparsemax", "torch_sparsemax"))


def test_relu_squared(check, randn):
    reference = theirs("relu_squared", "TorchReLUSquared")
    check(liger.LigerReLUSquared(), randn(5, 40), against=reference())


def test_swiglu(check, randn):
    reference, gate, up = theirs("swiglu", "_torch_silu_mul_ref"), randn(5, 40), randn(5, 40)
    check(ops.LigerSiLUMulFunction.apply, gate, up, 0.7, 1.3, against=reference)


def test_geglu(check, randn):
    gelu, gate, up = partial(F.gelu, approximate="tanh"), randn(5, 40), randn(5, 40)
    check(ops.LigerGELUMulFunction.apply, gate, up, against=lambda gate, up: gelu(gate) * up)


def test_cross_entropy(check, randn):
    logits, labels = randn(5, 40), torch.tensor([3, 39, -100, 0, 7])
    check(liger.LigerCrossEntropyLoss(), logits, labels, against=nn.CrossEntropyLoss())


def test_kl_divergence(check, randn):
    x, p = randn(5, 40).log_softmax(-1), randn(5, 40).softmax(-1)
    check(liger.LigerKLDIVLoss(reduction="sum"), x, p, wrt=0, against=nn.KLDivLoss(reduction="sum"))


def test_jensen_shannon(check, randn):
    log_q, log_p = randn(2, 5, 40).log_softmax(-1)
    check(liger.LigerJSD(), log_q, log_p, wrt=0, against=theirs("jsd", "JSD")())


def test_total_variation(check, randn):
    p, q = randn(2, 5, 40).softmax(-1)
    check(liger.LigerTVDLoss(), p, q, wrt=0, against=theirs("tvd", "TorchTVDLoss")())

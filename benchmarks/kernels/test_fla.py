"""flash-linear-attention against the references that it ships, or that its tests use."""

import pytest
import torch.nn.functional as F

pytest.importorskip("fla")

from fla.modules import activations, layernorm, layernorm_gated, rotary
from fla.modules.l2norm import l2norm
from fla.modules.token_shift import token_shift, token_shift_ref
from fla.ops.gla import chunk_gla, fused_recurrent_gla
from fla.ops.gla.naive import naive_recurrent_gla
from fla.ops.hgrn import chunk_hgrn, fused_recurrent_hgrn
from fla.ops.hgrn.naive import naive_recurrent_hgrn

STATE = {"output_final_state": True}


def test_layer_norm(check, randn):
    x, weight, bias = randn(5, 40), randn(40), randn(40)
    check(layernorm.layer_norm, x, weight, bias, against=layernorm.layer_norm_ref)


def test_gated_rms_norm(check, randn):
    args = randn(5, 40), randn(40), randn(40), randn(5, 40)
    check(layernorm_gated.rmsnorm_fn, *args, against=layernorm_gated.rms_norm_ref)


def test_l2_norm(check, randn):
    check(l2norm, randn(11, 40), against=lambda x: F.normalize(x, dim=-1))


def test_log_sigmoid(check, randn):
    check(activations.logsigmoid, randn(5, 40), against=F.logsigmoid)


def test_rotary(check, randn):
    x, cos, sin = randn(2, 5, 2, 12), randn(5, 6).cos(), randn(5, 6).sin()
    check(rotary.rotary_embedding, x, cos, sin, wrt=0, against=rotary.rotary_embedding_ref)


def test_token_shift(check, randn):
    check(token_shift, randn(2, 5, 12), against=token_shift_ref)


def test_recurrent_hgrn(check, randn):
    x, gate, state = randn(2, 5, 12), F.logsigmoid(randn(2, 5, 12)), randn(2, 12)
    check(fused_recurrent_hgrn, x, gate, state, kwargs=STATE, against=naive_recurrent_hgrn)


def test_chunk_hgrn(check, randn):
    x, gate = randn(2, 5, 12), F.logsigmoid(randn(2, 5, 12))
    check(chunk_hgrn, x, gate, against=naive_recurrent_hgrn)


def test_recurrent_gla(check, randn):
    qkv, gate = randn(3, 1, 5, 2, 12), F.logsigmoid(randn(1, 5, 2, 12))
    check(fused_recurrent_gla, *qkv, gate, kwargs=STATE, against=naive_recurrent_gla)


def test_chunk_gla(check, randn):
    qkv, gate = randn(3, 1, 20, 1, 12), F.logsigmoid(randn(1, 20, 1, 12))
    check(chunk_gla, *qkv, gate, kwargs=STATE, against=naive_recurrent_gla)

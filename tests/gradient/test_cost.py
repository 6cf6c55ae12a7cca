"""Each saving keeps the number of runs low, and the faults beside it are still found."""

import pytest
import torch
import torch.nn.functional as F
from kits import Torch, normal, only, with_gradient_times

from opvet import check_grad

LABELS = torch.tensor([3, 999, 0, 500])


def count_runs(fn, *args):
    runs = []
    check_grad(lambda *tensors: runs.append(1) or fn(*tensors), *args)
    return len(runs)


def scaled_at(kit, shape, where, factor):
    factors = normal(*shape) * 0 + 1
    factors[where] = factor
    return with_gradient_times(kit, factors)


def rms_norm(x, weight):
    wide = x.float()
    return (weight * wide * (wide.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype)


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
def test_a_loss_that_computes_in_float32_takes_few_runs(dtype, fails):
    def loss(x):
        return F.cross_entropy(x.float(), LABELS).to(x.dtype)

    kit = Torch()
    x, wrong = kit.tensor(normal(4, 1000), dtype), with_gradient_times(kit, 1.2)
    assert count_runs(loss, x) <= 60
    fails(check_grad, lambda x: loss(wrong(x)), x, kind="gradient")


def test_a_loss_in_float32_still_shows_a_scale_error_of_half_a_percent(fails):
    kit = Torch()
    wrong = with_gradient_times(kit, 1.005)
    x = kit.tensor(normal(4, 1000), "float32")
    fails(check_grad, lambda x: F.cross_entropy(wrong(x).float(), LABELS), x, kind="gradient")


def test_all_arguments_share_one_upcast():
    kit = Torch()
    x, weight = kit.tensor(normal(8, 256), "bfloat16"), kit.tensor(normal(256, seed=1), "bfloat16")
    seen = []

    def norm(*tensors):
        seen.append((tensors[0].dtype, tensors[0].requires_grad))
        return tensors[0] * tensors[1]

    check_grad(norm, x, weight)
    assert seen.count((torch.float32, True)) == 1


@pytest.mark.parametrize("wrong", [0, 1])
def test_a_shared_upcast_shows_a_fault_of_the_narrow_dtype_in_each_argument(wrong, fails):
    kit = Torch()
    spoil = with_gradient_times(kit, 1.2)

    def norm(*tensors):
        is_narrow = tensors[0].dtype == torch.bfloat16
        return rms_norm(
            *(spoil(it) if is_narrow and at == wrong else it for at, it in enumerate(tensors))
        )

    x, weight = kit.tensor(normal(8, 256), "bfloat16"), kit.tensor(normal(256, seed=1), "bfloat16")
    assert f"argument {wrong}" in fails(check_grad, norm, x, weight, kind="gradient")


def test_the_faint_mixing_of_a_half_only_norm_is_not_investigated_but_a_fault_is(fails):
    kit = Torch()
    x, weight = (
        kit.tensor(normal(64, 4096), "bfloat16"),
        kit.tensor(normal(4096, seed=1), "float32"),
    )
    norm = only(kit, "bfloat16", lambda x: rms_norm(x, weight))
    assert count_runs(norm, x) <= 80
    lose = scaled_at(kit, x.shape, (40, 4095), 0)
    assert "x[40, 4095]" in fails(check_grad, lambda x: norm(lose(x)), x)


def test_each_element_of_a_broadcast_argument_is_compared_alone(fails):
    kit = Torch()
    x, bias = kit.tensor(normal(50, 3000)), kit.tensor(normal(3000, seed=1))
    spoil = scaled_at(kit, bias.shape, 1234, 1.001)
    assert count_runs(lambda bias: (x + bias).tanh(), bias) <= 12
    assert "bias[1234]" in fails(check_grad, lambda bias: (x + spoil(bias)).tanh(), bias)


def test_a_wide_layer_norm_in_float32_raises_no_alarm_that_has_to_be_investigated(fails):
    kit = Torch()
    x, weight = kit.tensor(normal(32, 4096), "float32"), kit.tensor(normal(4096, seed=1), "float32")
    norm = only(kit, "float32", lambda x: F.layer_norm(x, [4096], weight, weight.flip(0)))
    assert count_runs(norm, x) <= 40
    lose = scaled_at(kit, x.shape, (20, 4095), 0)
    assert "x[20, 4095]" in fails(check_grad, lambda x: norm(lose(x)), x)


def test_a_rotation_that_mixes_only_some_elements_is_not_investigated_but_a_fault_is(fails):
    def rotate(x):
        angles = torch.arange(20.0)[:, None] * 0.5 ** torch.arange(150, dtype=x.dtype)
        cos, sin, (left, right) = angles.cos(), angles.sin(), x.chunk(2, -1)
        return torch.cat([left * cos - right * sin, right * cos + left * sin], -1)

    kit = Torch()
    x = kit.tensor(normal(20, 300))
    assert count_runs(rotate, x) <= 20
    for place in ((7, 1), (7, 149)):
        spoil = scaled_at(kit, x.shape, place, 1.001)
        assert f"x{list(place)}" in fails(check_grad, lambda x, spoil=spoil: rotate(spoil(x)), x)

"""One hundred right operators from real libraries, each with an ordinary small example.

CASES maps a name to a function that returns (fn, example, options). The operators were drawn by
shuffling each library's list of candidates with random.Random(2) and taking the first that run
and are deterministic; the Liger kernels are the ten whose names come last in the alphabet
among those that run under the Triton interpreter. Four drawn candidates were left out as really
wrong: Mllama's aspect-ratio mask (it masks everything when no patch is padding), Liger's fused
gate-up SwiGLU (its backward pass fails on a 3-D input), PaddleNLP's CRF loss (its two terms read
the transitions in opposite directions) and PaddleNLP's GPTLayerNorm (Paddle's CPU layer norm
gives a wrong input gradient when only that is asked for).
"""

import ast
import importlib
import importlib.util
import math
import os
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np

os.environ.setdefault("TRITON_INTERPRET", "1")

CASES = {}


def case(make):
    CASES[make.__name__] = make
    return make


def _torch():
    import torch

    torch.manual_seed(2)
    return torch


def _trained(module):
    """Give a module parameters that are not at their initial ones and zeros."""
    for parameter in module.parameters():
        parameter.data.normal_(0.0, 0.3)
    return module.eval()


def _softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def _log_softmax(x):
    x = x - x.max(-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


# ---------------------------------------------------------------------------------- transformers


def _hf(family, name):
    return getattr(importlib.import_module(f"transformers.models.{family}.modeling_{family}"), name)


def _rms_norm(family, name, dtype, with_reference):
    torch = _torch()
    norm = _hf(family, name)(32, eps=1e-6)
    norm.weight.data.uniform_(0.5, 1.5)
    norm.to(getattr(torch, dtype))
    options = {}
    if with_reference:
        options["against"] = torch.nn.RMSNorm(32, eps=1e-6, dtype=norm.weight.dtype)
        options["against"].load_state_dict(norm.state_dict())
    return norm, (torch.randn(2, 5, 32).to(norm.weight.dtype),), options


def _tables(torch, batch, length, width):
    angles = torch.arange(length)[:, None] * 10000.0 ** (-torch.arange(0, width, 2) / width)
    angles = angles.repeat(batch, 1, 2)
    return angles.cos(), angles.sin()


def _rope_reference(q, k, cos, sin):
    import torch

    def turn(x):
        low, high = x.chunk(2, -1)
        return x * cos[:, None] + torch.cat([-high, low], -1) * sin[:, None]

    return turn(q), turn(k)


def _rotary_module(family, name):
    torch = _torch()
    config = SimpleNamespace(
        max_position_embeddings=128,
        head_dim=16,
        rope_parameters={"rope_type": "default", "rope_theta": 10000.0},
    )
    return _hf(family, name)(config), (torch.randn(2, 6, 32), torch.arange(6).repeat(2, 1))


def _repeat_kv_reference(x, n_rep):
    return np.repeat(x, n_rep, axis=1)


def _mlp_config():
    return SimpleNamespace(
        hidden_size=16, intermediate_size=32, hidden_act="gelu", hidden_dropout_prob=0.0
    )


@case
def hf_videoprism_layer_norm():
    torch = _torch()
    return _trained(_hf("videoprism", "VideoPrismLayerNorm")(32)), (torch.randn(2, 5, 32),), {}


@case
def hf_mixtral_rms_norm():
    return _rms_norm("mixtral", "MixtralRMSNorm", "float32", True)


@case
def hf_youtu_rms_norm():
    return _rms_norm("youtu", "YoutuRMSNorm", "bfloat16", True)


@case
def hf_qwen4_l2norm():
    def ref(x, dim, eps):
        return x / np.sqrt(np.square(x).sum(dim, keepdims=True) + eps)

    example = (_torch().randn(2, 5, 3, 16),)
    options = {"ref": ref, "kwargs": {"dim": -1, "eps": 1e-6}, "attributes": {"dim": [1]}}
    return _hf("qwen4", "l2norm"), example, options


@case
def hf_weathernext2_conditioned_norm():
    torch = _torch()
    config = SimpleNamespace(layer_norm_eps=1e-5, noise_channels=6)
    norm = _hf("weathernext2", "WeatherNext2ConditionedNorm")(config, 16)
    return norm, (torch.randn(2, 5, 16), torch.randn(2, 6)), {}


@case
def hf_phi4_multimodal_rms_norm():
    return _rms_norm("phi4_multimodal", "Phi4MultimodalRMSNorm", "float16", False)


@case
def hf_qwen3_omni_snake_beta():
    torch = _torch()
    return _trained(_hf("qwen3_omni_moe", "SnakeBeta")(4)), (torch.randn(2, 4, 10),), {}


@case
def hf_xcodec2_snake_beta():
    torch = _torch()
    snake = _trained(_hf("xcodec2", "Xcodec2SnakeBeta")(4))
    alpha, beta = (p.detach().double().exp().numpy()[:, None] for p in (snake.alpha, snake.beta))

    def ref(x):
        return x + np.sin(alpha * x) ** 2 / (beta + 1e-9)

    return snake, (torch.randn(2, 4, 10),), {"ref": ref}


@case
def hf_pe_audio_snake():
    torch = _torch()
    return _hf("pe_audio", "Snake1d")(4).bfloat16(), (torch.randn(2, 4, 10).bfloat16(),), {}


@case
def hf_squeezebert_conv_activation():
    torch = _torch()
    return _hf("squeezebert", "ConvActivation")(8, 12, 2, "gelu"), (torch.randn(2, 8, 7),), {}


@case
def hf_mimo_v2_flash_rotate_half():
    def ref(x):
        half = x.shape[-1] // 2
        return np.concatenate([-x[..., half:], x[..., :half]], -1)

    return _hf("mimo_v2_flash", "rotate_half"), (_torch().randn(2, 3, 5, 8),), {"ref": ref}


@case
def hf_mistral_apply_rotary():
    torch = _torch()
    example = (torch.randn(2, 4, 6, 8), torch.randn(2, 2, 6, 8), *_tables(torch, 2, 6, 8))
    example = tuple(t.bfloat16() for t in example)
    return _hf("mistral", "apply_rotary_pos_emb"), example, {"against": _rope_reference}


@case
def hf_voxtral_realtime_rotary_embedding():
    return *_rotary_module("voxtral_realtime", "VoxtralRealtimeRotaryEmbedding"), {"order": 0}


@case
def hf_step3p7_apply_rotary():
    torch = _torch()
    example = (torch.randn(2, 4, 6, 16), torch.randn(2, 2, 6, 16), *_tables(torch, 2, 6, 8))
    return _hf("step3p7", "apply_rotary_pos_emb"), example, {}


@case
def hf_muse_spark_rotary_embedding():
    def ref(x, positions):
        angles = np.tile(positions[..., None] * 10000.0 ** (-np.arange(8) / 8), 2)
        return np.cos(angles), np.sin(angles)

    return *_rotary_module("muse_spark", "MuseSparkTextRotaryEmbedding"), {"order": 0, "ref": ref}


@case
def hf_youtu_eager_attention():
    torch = _torch()
    layer = SimpleNamespace(num_key_value_groups=2, training=False)
    mask = torch.full((6, 6), torch.finfo(torch.float32).min).triu(1).repeat(2, 1, 1, 1)
    example = (torch.randn(2, 4, 6, 8), torch.randn(2, 2, 6, 8), torch.randn(2, 2, 6, 8), mask)
    options = {"kwargs": {"scaling": 8**-0.5}, "wrt": (0, 1, 2)}
    return partial(_hf("youtu", "eager_attention_forward"), layer), example, options


@case
def hf_mistral_large4_repeat_kv():
    options = {"ref": _repeat_kv_reference, "kwargs": {"n_rep": 3}, "attributes": {"n_rep": [1, 2]}}
    return _hf("mistral_large4", "repeat_kv"), (_torch().randn(2, 2, 5, 8),), options


@case
def hf_qwen4_moe_repeat_kv():
    example = (_torch().randn(2, 2, 5, 8).half(),)
    return (
        _hf("qwen4_moe", "repeat_kv"),
        example,
        {"ref": _repeat_kv_reference, "kwargs": {"n_rep": 2}},
    )


@case
def hf_roc_bert_eager_attention():
    torch = _torch()

    def against(q, k, v, attention_mask):
        weights = (q @ k.mT / math.sqrt(q.shape[-1])).softmax(-1)
        return torch.einsum("bhqk,bhkd->bqhd", weights, v), weights

    fn = partial(_hf("roc_bert", "eager_attention_forward"), SimpleNamespace(training=False))
    example = tuple(torch.randn(2, 3, 6, 8) for _ in range(3))
    return fn, example, {"against": against, "kwargs": {"attention_mask": None}}


@case
def hf_stablelm_repeat_kv():
    options = {"against": lambda x, n_rep: x.repeat_interleave(n_rep, 1), "kwargs": {"n_rep": 4}}
    return _hf("stablelm", "repeat_kv"), (_torch().randn(1, 2, 7, 8),), options


@case
def hf_minimax_m3_vision_mlp():
    torch = _torch()
    mlp = _hf("minimax_m3_vl", "MiniMaxM3VLVisionMLP")(_mlp_config())
    return mlp, (torch.randn(2, 5, 16),), {}


@case
def hf_vit_mlp():
    torch = _torch()
    mlp = _hf("vit", "ViTMLP")(_mlp_config())
    plain = torch.nn.Sequential()
    plain.add_module("fc1", torch.nn.Linear(16, 32))
    plain.add_module("gelu", torch.nn.GELU())
    plain.add_module("fc2", torch.nn.Linear(32, 16))
    plain.load_state_dict(mlp.state_dict())
    return mlp, (torch.randn(2, 5, 16),), {"against": plain}


@case
def hf_ministral_mlp():
    torch = _torch()
    config = SimpleNamespace(hidden_size=16, intermediate_size=32, hidden_act="silu")
    mlp = _hf("ministral", "MinistralMLP")(config).bfloat16()
    return mlp, (torch.randn(2, 5, 16).bfloat16(),), {}


@case
def hf_segformer_mix_mlp():
    torch = _torch()
    mlp = _hf("segformer", "SegformerMixMLP")(_mlp_config(), 8, 16).eval()
    return mlp, (torch.randn(2, 12, 8),), {"kwargs": {"height": 3, "width": 4}}


@case
def hf_youtu_mlp():
    torch = _torch()
    config = SimpleNamespace(
        hidden_size=16, intermediate_size=32, hidden_act="silu", mlp_bias=False
    )
    return _hf("youtu", "YoutuMLP")(config), (torch.randn(2, 5, 16),), {}


def _balancing_loss(family):
    loss = _hf(family, "load_balancing_loss_func")
    return lambda first, second, top_k: loss((first, second), first.shape[-1], top_k)


@case
def hf_qwen3_moe_balancing_loss():
    torch = _torch()
    options = {"kwargs": {"top_k": 2}, "attributes": {"top_k": [1, 3]}}
    return _balancing_loss("qwen3_moe"), (torch.randn(10, 4), torch.randn(10, 4)), options


@case
def hf_metaclip_2_contrastive_loss():
    def against(similarity):
        rows, columns = similarity.log_softmax(1), similarity.log_softmax(0)
        return -(rows.diagonal().mean() + columns.diagonal().mean()) / 2

    example = (_torch().randn(6, 6),)
    return _hf("metaclip_2", "image_text_contrastive_loss"), example, {"against": against}


@case
def hf_tapas_regression_loss():
    torch = _torch()
    config = importlib.import_module("transformers").TapasConfig(huber_loss_delta=1.0)
    loss = _hf("tapas", "_calculate_regression_loss")

    def fn(cell_logits, aggregation_logits, answer, aggregate_mask, values, scale, input_mask):
        cells = torch.distributions.Bernoulli(logits=cell_logits)
        arguments = (values, scale, input_mask, aggregation_logits, config)
        return loss(answer, aggregate_mask, cells, *arguments)

    example = (torch.randn(3, 7), torch.randn(3, 4), torch.randn(3), torch.tensor([1.0, 0.0, 1.0]))
    example += (torch.randn(3, 7), torch.ones(3, 7), torch.ones(3, 7))
    return fn, example, {"wrt": (0, 1)}


@case
def hf_minimax_m2_balancing_loss():
    torch = _torch()
    example = (torch.randn(12, 8), torch.randn(12, 8))
    return _balancing_loss("minimax_m2"), example, {"kwargs": {"top_k": 2}}


@case
def hf_muse_spark_residual_gate():
    torch = _torch()
    config = SimpleNamespace(hidden_size=16, residual_gate_temperature=0.5)
    gate = _trained(_hf("muse_spark", "MuseSparkResidualGate")(config))
    return gate, (torch.randn(2, 5, 16), torch.randn(2, 5, 16)), {}


def _router(family, name):
    torch = _torch()
    config = SimpleNamespace(
        num_experts_per_tok=2, num_experts=6, hidden_size=16, norm_topk_prob=True
    )
    return _trained(_hf(family, name)(config)), (torch.randn(2, 5, 16),), {}


@case
def hf_qwen3_omni_router():
    return _router("qwen3_omni_moe", "Qwen3OmniMoeTextTopKRouter")


@case
def hf_qwen4_moe_router():
    return _router("qwen4_moe", "Qwen4MoeTextTopKRouter")


@case
def hf_unlimited_ocr_sliding_mask():
    torch = _torch()
    config = importlib.import_module("transformers").MistralConfig(sliding_window=3)
    config._attn_implementation = "eager"
    create = _hf("unlimited_ocr", "create_reference_sliding_window_causal_mask")
    padding = torch.tensor([[1, 1, 1, 1, 1, 1], [1, 1, 1, 1, 0, 0]])
    options = {"order": 0, "kwargs": {"cache": None}}
    return partial(create, config), (torch.randn(2, 6, 8), padding), options


@case
def hf_mm_grounding_dino_text_mask():
    torch = _torch()
    example = (torch.randn(2, 3, 8), torch.tensor([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]]))
    return _hf("mm_grounding_dino", "build_text_mask"), example, {"order": 0}


@case
def hf_seamless_m4t_v2_attention_mask():
    torch = _torch()

    def ref(states, lengths):
        return (np.arange(states.shape[1]) < lengths[:, None]).astype(states.dtype)

    example = (torch.randn(3, 7, 4), torch.tensor([7, 4, 2]))
    return _hf("seamless_m4t_v2", "_compute_new_attention_mask"), example, {"order": 0, "ref": ref}


# ----------------------------------------------------------------------------------------- Liger


def _liger(module, name):
    importlib.import_module("torch.distributed.tensor")
    return getattr(importlib.import_module(f"liger_kernel.ops.{module}"), name).apply


@case
def liger_vocab_parallel_cross_entropy():
    torch = _torch()
    kernel = _liger("vocab_parallel_cross_entropy", "LigerVocabParallelCEFunction")

    def fn(logits, target):
        return kernel(logits, target, None, -100, 0.0, "pytorch", "global")

    def against(logits, target):
        return torch.nn.functional.cross_entropy(logits.transpose(1, 2), target, reduction="none")

    return fn, (torch.randn(3, 2, 17), torch.randint(17, (3, 2))), {"against": against}


@case
def liger_tvd():
    torch = _torch()
    example = (torch.randn(4, 12).softmax(-1), torch.randn(4, 12).softmax(-1))
    options = {"ref": lambda p, q: np.abs(p - q).sum() / (2 * len(p)), "wrt": (0,)}
    return _liger("tvd", "LigerTVDLossFunction"), example, options


@case
def liger_mhc_pre():
    torch = _torch()
    options = {"against": lambda x, weights: (x * weights[..., None]).sum(-2)}
    example = (torch.randn(2, 3, 4, 8), torch.rand(2, 3, 4))
    return _liger("mhc", "LigerMHCPreFunction"), example, options


@case
def liger_sparsemax():
    kernel = _liger("sparsemax", "LigerSparsemaxFunction")
    options = {"kwargs": {"dim": -1}, "attributes": {"dim": [0]}}
    return (lambda x, dim: kernel(x, dim)), (_torch().randn(4, 12),), options


@case
def liger_softmax():
    return _liger("softmax", "LigerSoftmaxFunction"), (_torch().randn(4, 12),), {"ref": _softmax}


@case
def liger_rope():
    torch = _torch()
    example = (torch.randn(2, 4, 3, 8), torch.randn(2, 2, 3, 8), *_tables(torch, 2, 3, 8))
    options = {"against": _rope_reference, "wrt": (0, 1), "inplace": (0, 1)}
    return _liger("rope", "LigerRopeFunction"), example, options


@case
def liger_multi_token_attention():
    torch = _torch()
    kernel = _liger("multi_token_attention", "LigerMultiTokenAttentionFunction")

    def fn(scores, weight, bias):
        return kernel(scores, weight, bias, 1, 1, 1, 1, False)

    def against(scores, weight, bias):
        future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
        weights = scores.masked_fill(future, -1e9).softmax(-1)
        weights = torch.nn.functional.pad(
            weights, (1, 1, weight.shape[-2] - 1, 3 - weight.shape[-2])
        )
        return torch.nn.functional.conv2d(weights, weight, bias).masked_fill(future, 0)

    example = (torch.randn(1, 2, 5, 5), torch.randn(2, 2, 3, 3), torch.randn(2))
    return fn, example, {"against": against}


@case
def liger_relu_squared():
    example, options = (_torch().randn(2, 3, 16),), {"against": lambda x: x.relu().square()}
    return _liger("relu_squared", "LigerReLUSquaredFunction"), example, options


@case
def liger_qwen2vl_mrope():
    torch = _torch()
    kernel = _liger("qwen2vl_mrope", "LigerQwen2VLMRopeFunction")
    angles = torch.randint(6, (3, 2, 4, 1)) * 10000.0 ** (-torch.arange(8) / 8)
    angles = angles.repeat(1, 1, 1, 2)
    example = (torch.randn(2, 4, 4, 16), torch.randn(2, 2, 4, 16), angles.cos(), angles.sin())

    def fn(q, k, cos, sin):
        return kernel(q, k, cos, sin, [2, 3, 3])

    return fn, example, {"wrt": (0, 1), "inplace": (0, 1)}


@case
def liger_mhc_post_res():
    torch = _torch()
    example = (torch.randn(2, 3, 4, 8), torch.randn(2, 3, 8), torch.rand(2, 3, 4))
    example += (torch.rand(2, 3, 4, 4),)
    options = {"against": lambda x, f, post, mix: mix @ x + post[..., None] * f[..., None, :]}
    return _liger("mhc", "LigerMHCPostResFunction"), example, options


# ---------------------------------------------------------------------------------------- kornia


def _kornia(module, name):
    return getattr(importlib.import_module(f"kornia.{module}"), name)


def _cameras(torch, batch=2):
    matrix = torch.tensor([[50.0, 0.0, 16.0], [0.0, 55.0, 12.0], [0.0, 0.0, 1.0]])
    matrix = matrix.repeat(batch, 1, 1)
    matrix[:, :2, 2] += torch.rand(batch, 2)
    return matrix


def _two_views(torch, count):
    points = torch.randn(2, count, 3) * 0.7 + torch.tensor([0.0, 0.0, 4.0])
    turn = torch.linalg.matrix_exp(torch.tensor([[0, -0.1, 0.2], [0.1, 0, -0.1], [-0.2, 0.1, 0]]))
    moved = points @ turn.T + torch.tensor([0.8, 0.3, 0.2])
    return tuple(4 * p[..., :2] / p[..., 2:] for p in (points, moved))


@case
def kornia_warp_points_tps():
    torch = _torch()
    example = (torch.rand(2, 7, 2), torch.rand(2, 5, 2), torch.randn(2, 5, 2), torch.randn(2, 3, 2))
    return _kornia("geometry.transform", "warp_points_tps"), example, {}


@case
def kornia_undistort_points():
    torch = _torch()
    example = (torch.rand(2, 6, 2) * 24, _cameras(torch), torch.randn(2, 4) * 0.02)
    return _kornia("geometry.calibration", "undistort_points"), example, {}


@case
def kornia_multiply_deg_one_poly():
    torch = _torch()
    fn = _kornia("geometry.solvers.polynomial_solver", "multiply_deg_one_poly")
    return fn, (torch.randn(3, 4), torch.randn(3, 4)), {}


@case
def kornia_find_fundamental():
    return _kornia("geometry.epipolar", "find_fundamental"), _two_views(_torch(), 12), {}


@case
def kornia_dx_project_points_z1():
    torch = _torch()

    def ref(points):
        x, y, z = np.moveaxis(points, -1, 0)
        rows = [[1 / z, 0 * z, -x / z**2], [0 * z, 1 / z, -y / z**2]]
        return np.moveaxis(np.array(rows), (0, 1), (-2, -1))

    fn = _kornia("geometry.camera.projection_z1", "dx_project_points_z1")
    return fn, (torch.rand(5, 3) + 1,), {"ref": ref}


@case
def kornia_dx_distort_kannala_brandt():
    torch = _torch()
    fn = _kornia("geometry.camera.distortion_kannala_brandt", "dx_distort_points_kannala_brandt")
    camera = torch.tensor([100.0, 110.0, 32.0, 24.0, 0.1, 0.01, 0.001, 0.0001]).repeat(5, 1)
    return fn, (torch.randn(5, 2) * 0.5, camera), {}


@case
def kornia_tilt_projection():
    torch = _torch()
    options = {"kwargs": {"return_inverse": False}, "attributes": {"return_inverse": [True]}}
    example = (torch.randn(3, 1) * 0.1, torch.randn(3, 1) * 0.1)
    return _kornia("geometry.calibration", "tilt_projection"), example, options


@case
def kornia_linear_transform():
    torch = _torch()

    def against(x, matrix, mean):
        return ((x.flatten(1) - mean) @ matrix).reshape(x.shape)

    example = (torch.randn(5, 2, 2, 3), torch.randn(12, 12), torch.randn(1, 12))
    return _kornia("enhance", "linear_transform"), example, {"against": against}


@case
def kornia_normalize_quaternion():
    torch = _torch()
    options = {"against": lambda q: torch.nn.functional.normalize(q, dim=-1)}
    return _kornia("geometry.conversions", "normalize_quaternion"), (torch.randn(5, 4),), options


@case
def kornia_depth_from_plane_equation():
    torch = _torch()
    normals = torch.tensor([0.0, 0.0, 1.0]) + 0.2 * torch.randn(2, 3)
    example = (normals, torch.rand(2, 1) + 1, torch.rand(2, 6, 2) * 24, _cameras(torch))
    return _kornia("geometry.depth", "depth_from_plane_equation"), example, {}


@case
def kornia_rotation_matrix_to_quaternion():
    torch = _torch()
    seed = torch.randn(5, 3, 3)
    example = (torch.linalg.matrix_exp(seed - seed.mT),)
    return _kornia("geometry.conversions", "rotation_matrix_to_quaternion"), example, {}


@case
def kornia_depth_from_disparity():
    def ref(disparity, baseline, focal):
        return baseline * focal / (disparity + 1e-8)

    options = {"ref": ref, "kwargs": {"baseline": 0.5, "focal": 50.0}}
    example = (_torch().rand(2, 1, 4, 5) * 10 + 1,)
    return _kornia("geometry.depth", "depth_from_disparity"), example, options


@case
def kornia_cam2pixel():
    torch = _torch()
    projection = torch.eye(4).repeat(2, 1, 1)
    projection[:, :3, :3] = _cameras(torch)
    example = (torch.rand(2, 4, 5, 3) + 1, projection)
    return _kornia("geometry.camera.pinhole", "cam2pixel"), example, {}


@case
def kornia_adjust_contrast_with_mean_subtraction():
    fn = _kornia("enhance", "adjust_contrast_with_mean_subtraction")
    options = {"kwargs": {"factor": 0.7}, "attributes": {"factor": [0.0, 1.0, 1.5]}}
    return fn, (_torch().rand(2, 3, 5, 6),), options


@case
def kornia_run_affine():
    return _kornia("geometry.epipolar.fundamental", "run_affine"), _two_views(_torch(), 9), {}


@case
def kornia_reproject_disparity():
    torch = _torch()
    matrix = torch.tensor([[1.0, 0, 0, -2.5], [0, 1, 0, -2], [0, 0, 0, 50], [0, 0, 2, 0]])
    example = (torch.rand(2, 4, 5, 1) * 10 + 1, matrix.repeat(2, 1, 1))
    return _kornia("geometry.camera.stereo", "reproject_disparity_to_3D"), example, {}


@case
def kornia_equalize():
    return _kornia("enhance", "equalize"), (_torch().rand(1, 3, 20, 20),), {"order": 0}


@case
def kornia_invert():
    example = (_torch().rand(2, 3, 4, 5).half(),)
    return _kornia("enhance", "invert"), example, {"ref": lambda image: 1 - image}


@case
def kornia_denormalize_pixel_coordinates3d():
    def ref(points, depth, height, width):
        return (points + 1) * (np.array([depth, width, height]) - 1) / 2

    fn = _kornia("geometry.conversions", "denormalize_pixel_coordinates3d")
    options = {"ref": ref, "kwargs": {"depth": 4, "height": 6, "width": 8}}
    return fn, (_torch().rand(2, 5, 3) * 2 - 1,), options


@case
def kornia_denormalize_points_with_intrinsics():
    torch = _torch()

    def against(points, camera):
        u = points[..., 0] * camera[:, None, 0, 0] + camera[:, None, 0, 2]
        v = points[..., 1] * camera[:, None, 1, 1] + camera[:, None, 1, 2]
        return torch.stack([u, v], -1)

    fn = _kornia("geometry.conversions", "denormalize_points_with_intrinsics")
    return fn, (torch.randn(2, 5, 2), _cameras(torch)), {"against": against}


@case
def kornia_angle_axis_to_quaternion():
    def ref(vector):
        angle = np.linalg.norm(vector, axis=-1, keepdims=True)
        return np.concatenate([np.cos(angle / 2), vector * np.sinc(angle / (2 * np.pi)) / 2], -1)

    fn = _kornia("geometry.conversions", "angle_axis_to_quaternion")
    return fn, (_torch().randn(5, 3),), {"ref": ref}


@case
def kornia_fundamental_from_essential():
    torch = _torch()
    options = {"against": lambda e, k1, k2: k2.inverse().mT @ e @ k1.inverse()}
    example = (torch.randn(2, 3, 3), _cameras(torch), _cameras(torch))
    return _kornia("geometry.epipolar", "fundamental_from_essential"), example, options


@case
def kornia_morphological_gradient():
    torch = _torch()
    example = (torch.rand(2, 2, 6, 7), torch.tensor([[0.0, 1, 0], [1, 1, 1], [0, 1, 0]]))
    return _kornia("morphology", "gradient"), example, {"wrt": (0,)}


@case
def kornia_undistort_points_affine():
    torch = _torch()
    camera = torch.tensor([50.0, 55.0, 16.0, 12.0]) + torch.rand(5, 4)
    options = {"against": lambda points, c: (points - c[..., 2:]) / c[..., :2]}
    fn = _kornia("geometry.camera.distortion_affine", "undistort_points_affine")
    return fn, (torch.rand(5, 2) * 24, camera), options


@case
def kornia_find_homography_lines_iterated():
    torch = _torch()
    segments = torch.rand(1, 10, 2, 2) * 10
    moved = segments @ torch.tensor([[1.0, 0.1], [-0.1, 0.9]]) + 1 + 0.02 * torch.randn(1, 10, 2, 2)
    fn = _kornia("geometry.homography", "find_homography_lines_dlt_iterated")
    return fn, (segments, moved, torch.ones(1, 10)), {}


# --------------------------------------------------------------------------- optax, flax, jax.nn


def _arrays(*shapes, dtype="float32"):
    import jax.numpy as jnp

    rng = np.random.default_rng(2)
    return tuple(jnp.asarray(rng.standard_normal(shape), dtype) for shape in shapes)


def _flax(layer, *inputs):
    """Return a flax layer as a function of its inputs, with seeded parameters."""
    import jax

    return partial(layer.apply, layer.init(jax.random.key(2), *inputs))


@case
def optax_ntxent():
    import jax.numpy as jnp
    import optax

    example = (*_arrays((6, 8)), jnp.array([0, 0, 1, 1, 2, 2]))
    return optax.losses.ntxent, example, {"kwargs": {"temperature": 0.5}}


@case
def optax_projection_l1_ball():
    import optax

    options = {"kwargs": {"scale": 1.0}, "attributes": {"scale": [0.5, 20.0]}}
    return optax.projections.projection_l1_ball, _arrays((10,)), options


@case
def optax_projection_halfspace():
    import optax

    def ref(x, a, b):
        return x - max(np.vdot(a, x) - b, 0) * a / np.vdot(a, a)

    options = {"ref": ref, "kwargs": {"b": -2.0}}
    return optax.projections.projection_halfspace, _arrays((8,), (8,)), options


@case
def optax_triplet_margin_loss():
    import jax.numpy as jnp
    import optax

    def against(anchors, positives, negatives):
        near = jnp.sqrt(jnp.square(anchors - positives).sum(-1) + 1e-6)
        far = jnp.sqrt(jnp.square(anchors - negatives).sum(-1) + 1e-6)
        return jnp.maximum(near - far + 1, 0)

    return optax.losses.triplet_margin_loss, _arrays(*[(5, 8)] * 3), {"against": against}


@case
def optax_multiclass_hinge_loss():
    import jax.numpy as jnp
    import optax

    return optax.losses.multiclass_hinge_loss, (*_arrays((5, 4)), jnp.array([0, 3, 1, 2, 1])), {}


@case
def optax_projection_linf_ball():
    import optax

    options = {"ref": lambda x, scale: np.clip(x, -scale, scale), "kwargs": {"scale": 1.0}}
    return optax.projections.projection_linf_ball, _arrays((4, 6)), options


@case
def optax_perceptron_loss():
    import jax.numpy as jnp
    import optax

    scores, signs = _arrays((12,), (12,))
    options = {"ref": lambda s, t: np.maximum(0, -s * t), "wrt": (0,)}
    return optax.losses.perceptron_loss, (scores, jnp.sign(signs)), options


@case
def optax_safe_softmax_cross_entropy():
    import jax
    import optax

    def against(logits, labels):
        return -jax.numpy.where(labels == 0, 0, labels * jax.nn.log_softmax(logits)).sum(-1)

    logits, labels = _arrays((4, 6), (4, 6))
    example = (logits, jax.nn.softmax(labels))
    return optax.losses.safe_softmax_cross_entropy, example, {"against": against, "wrt": (0,)}


@case
def optax_squared_error():
    import optax

    options = {"ref": lambda x, y: (x - y) ** 2}
    return optax.losses.squared_error, _arrays((4, 6), (4, 6), dtype="bfloat16"), options


@case
def optax_projection_box():
    import optax

    options = {"kwargs": {"lower": -0.5, "upper": 0.8}}
    options["against"] = lambda x, lower, upper: x.clip(lower, upper)
    return optax.projections.projection_box, _arrays((4, 6)), options


@case
def flax_dot_product_attention():
    import flax.linen as nn

    def ref(q, k, v):
        weights = _softmax(np.einsum("bqhd,bkhd->bhqk", q, k) / math.sqrt(q.shape[-1]))
        return np.einsum("bhqk,bkhd->bqhd", weights, v)

    return nn.dot_product_attention, _arrays(*[(2, 5, 3, 8)] * 3), {"ref": ref}


@case
def jax_hard_tanh():
    import jax

    options = {"ref": lambda x: np.clip(x, -1, 1)}
    return jax.nn.hard_tanh, _arrays((4, 8), dtype="float16"), options


@case
def flax_lstm_cell():
    import flax.linen as nn

    cell, hidden, x = _arrays((3, 6), (3, 6), (3, 4))
    step = _flax(nn.LSTMCell(6), (cell, hidden), x)
    return (lambda cell, hidden, x: step((cell, hidden), x)[0]), (cell, hidden, x), {}


@case
def jax_dot_product_attention():
    import jax

    example = _arrays((2, 5, 4, 8), (2, 5, 2, 8), (2, 5, 2, 8), dtype="bfloat16")
    options = {"kwargs": {"is_causal": True}, "attributes": {"is_causal": [False]}}
    return jax.nn.dot_product_attention, example, options


@case
def flax_dense_general():
    import flax.linen as nn

    example = _arrays((2, 5, 8))
    return _flax(nn.DenseGeneral((3, 4)), *example), example, {}


# ------------------------------------------------------------------------------------- PaddleNLP


def _paddle():
    import paddle

    paddle.seed(2)
    return paddle


def _paddlenlp(module, *names, **extra):
    """Run the named definitions of an installed PaddleNLP module, and return the last.

    Importing the package would need its data and serving dependencies, which no operator uses.
    """
    paddle = _paddle()
    root = Path(importlib.util.find_spec("paddlenlp").origin).parent
    path = root / (f"{module}.py" if "/" in module else f"transformers/{module}/modeling.py")
    tree = ast.parse(path.read_text(encoding="utf-8"))
    later = ast.parse("from __future__ import annotations").body
    tree.body = later + [node for node in tree.body if getattr(node, "name", None) in names]
    scope = {"paddle": paddle, "nn": paddle.nn, "F": paddle.nn.functional, "math": math, **extra}
    exec(compile(tree, str(path), "exec"), scope)
    return scope[names[-1]]


def _varied(layer):
    paddle = _paddle()
    for parameter in layer.parameters():
        parameter.set_value(parameter + 0.2 * paddle.randn(parameter.shape))
    return layer


@case
def paddlenlp_llama_attention():
    paddle = _paddle()
    attend = _paddlenlp("llama", "get_triangle_upper_mask", "scaled_dot_product_attention")
    config = SimpleNamespace(use_flash_attention=False)

    def against(q, k, v):
        scores = paddle.einsum("bqhd,bkhd->bhqk", q, k) / math.sqrt(q.shape[-1])
        future = paddle.triu(paddle.full(scores.shape[-2:], -math.inf, scores.dtype), 1)
        weights = paddle.nn.functional.softmax(scores + future)
        return paddle.einsum("bhqk,bkhd->bqhd", weights, v).flatten(2)

    example = tuple(paddle.randn([2, 5, 3, 8]) for _ in range(3))
    return (lambda q, k, v: attend(q, config, k, v, None, False)), example, {"against": against}


@case
def paddlenlp_deberta_layer_norm():
    paddle = _paddle()
    norm = _varied(_paddlenlp("deberta", "DebertaLayerNorm")(16, eps=1e-7))
    return norm, (paddle.randn([2, 5, 16]),), {}


@case
def paddlenlp_mobilebert_no_norm():
    return _varied(_paddlenlp("mobilebert", "NoNorm")(16)), (_paddle().randn([2, 5, 16]),), {}


@case
def paddlenlp_sequence_mask():
    paddle = _paddle()
    example = (paddle.arange(6).tile([3, 1]), paddle.to_tensor([6, 2, 4]))
    options = {"order": 0, "ref": lambda ids, lengths: ids < lengths[:, None]}
    return _paddlenlp("layers/sequence", "sequence_mask"), example, options


@case
def paddlenlp_squeezebert_attention_mask():
    paddle = _paddle()
    example = (paddle.to_tensor([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]]), paddle.randn([2, 5, 8]))
    options = {"order": 0, "ref": lambda mask, inputs: (mask[:, None, None] - 1.0) * 10000}
    return _paddlenlp("squeezebert", "_convert_attention_mask"), example, options


@case
def paddlenlp_speecht5_masked_fill():
    paddle = _paddle()
    example = (paddle.randn([2, 6, 4]), paddle.rand([2, 6, 4]) > 0.7)
    options = {"against": paddle.masked_fill, "kwargs": {"value": 0.0}}
    return _paddlenlp("speecht5", "masked_fill"), example, options


@case
def paddlenlp_mt5_layer_norm():
    norm = _varied(_paddlenlp("mt5", "MT5LayerNorm")(16))
    weight = norm.weight.numpy()

    def ref(x):
        return weight * x / np.sqrt(np.square(x).mean(-1, keepdims=True) + 1e-6)

    return norm, (_paddle().randn([2, 5, 16]),), {"ref": ref}


@case
def paddlenlp_bert_pretraining_criterion():
    paddle = _paddle()
    example = (paddle.randn([5, 11]), paddle.randn([3, 2]))
    example += (paddle.to_tensor([[3], [-1], [10], [0], [7]]), paddle.to_tensor([[0], [1], [1]]))
    criterion = _paddlenlp("bert", "BertPretrainingCriterion")(11)
    return criterion, example, {"kwargs": {"masked_lm_scale": 4.0}}


@case
def paddlenlp_clip_loss():
    paddle = _paddle()

    def against(similarity):
        both = sum(paddle.nn.functional.log_softmax(similarity, axis) for axis in (0, 1))
        return -both.diagonal().mean() / 2

    fn = _paddlenlp("clip", "contrastive_loss", "clip_loss")
    return fn, (paddle.randn([5, 5]),), {"against": against}


@case
def paddlenlp_blip_loss():
    def ref(similarity):
        both = _log_softmax(similarity) + _log_softmax(similarity.T)
        return -np.diagonal(both).mean() / 2

    fn = _paddlenlp("blip", "contrastive_loss", "blip_loss")
    return fn, (_paddle().randn([6, 6]),), {"ref": ref}


@case
def paddlenlp_codegen_mlp():
    paddle = _paddle()
    activations = {"gelu_new": _paddlenlp("transformers/activations", "NewGELUActivation")()}
    config = SimpleNamespace(n_inner=None, n_embd=8, activation_function="gelu_new", resid_pdrop=0)
    mlp = _paddlenlp("codegen", "CodeGenMLP", Layer=paddle.nn.Layer, ACT2FN=activations)(config)
    return mlp, (paddle.randn([2, 5, 8]),), {}


@case
def paddlenlp_clap_masked_fill():
    paddle = _paddle()
    example = (paddle.randn([3, 4, 5]), paddle.rand([3, 4, 5]) > 0.5)
    options = {"ref": lambda x, mask, value: np.where(mask, value, x), "kwargs": {"value": -100.0}}
    return _paddlenlp("clap", "masked_fill"), example, options


@case
def paddlenlp_bigbird_pretraining_criterion():
    paddle = _paddle()
    layer = _paddlenlp("bigbird", "BigBirdPretrainingCriterion")
    criterion = layer(SimpleNamespace(vocab_size=11), use_nsp=True)

    def fn(scores, relation, labels, next_labels, weights):
        return criterion(scores, relation, labels, next_labels, 1.0, weights)

    example = (paddle.randn([5, 11]), paddle.randn([3, 2]))
    example += (paddle.to_tensor([[3], [1], [10], [0], [7]]), paddle.to_tensor([[0], [1], [1]]))
    return fn, (*example, paddle.to_tensor([1.0, 1, 1, 0, 1])), {"wrt": (0, 1)}


@case
def paddlenlp_deberta_softmax_with_mask():
    paddle = _paddle()

    def against(x, mask, axis):
        return paddle.nn.functional.softmax(x.masked_fill(mask == 0, -math.inf), axis)

    example = (paddle.randn([2, 5, 5]), paddle.tril(paddle.ones([2, 5, 5], "int64")))
    options = {"against": against, "kwargs": {"axis": -1}}
    return _paddlenlp("deberta", "softmax_with_mask"), example, options


@case
def paddlenlp_roformerv2_attention_mask():
    paddle = _paddle()
    example = (paddle.rand([2, 1, 5, 5]) > 0.3,)
    options = {"order": 0, "kwargs": {"dtype": paddle.float32}}
    return _paddlenlp("roformerv2", "_convert_attention_mask"), example, options

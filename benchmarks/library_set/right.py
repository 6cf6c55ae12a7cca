"""One hundred right operators from real libraries, each with an ordinary small example.

CASES maps a name to a function that returns (fn, example, options). There are 38 operators from
transformers, 22 from kornia, 15 from optax, flax and jax.nn, 17 from PaddleNLP and 8 from Liger.
The set was written without running opvet or reading its source.

Each library's candidates were listed: short functions and modules whose names suggest an operator
in transformers and PaddleNLP, and the public tensor functions and layers elsewhere. Each list was
shuffled with random.Random(3). Operators that the sweep was tuned to, exact duplicates, whole
models, and whatever takes no tensor, is random or does not run on a CPU were skipped. This set is
every second one of the first 200 that remained.

Too few of Liger's Triton kernels were left that run under the interpreter. So its norms run with
Triton's own rsqrt in place of libdevice's, which the interpreter lacks, and beside five Triton
kernels stand three of its chunked losses, which are PyTorch with a hand-written backward pass.
Liger's defaults are kept, with which some kernels overwrite the incoming gradient by design.

Two drawn candidates were left out as really wrong: optax's sigmoid_focal_loss (its gradient with
respect to the labels is NaN at 0 and 1, inside their documented range) and PaddleNLP's
QWenPretrainingCriterion (it drops from the mean every token whose loss rounds to zero).
"""

import __future__

import ast
import contextlib
import importlib
import importlib.util
import os
import runpy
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

    torch.manual_seed(3)
    return torch


# ------------------------------------------------------------------------------------- transformers


def _hf(family, name):
    return getattr(importlib.import_module(f"transformers.models.{family}.modeling_{family}"), name)


def _config(name, **fields):
    """Return one of the library's configurations, at a small size."""
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    return getattr(transformers, name)(**{**sizes, **fields}, attn_implementation="eager")


def _randomized(module):
    """Fill the parameters of a module whose constructor leaves them empty or constant."""
    for parameter in module.parameters():
        parameter.data.normal_(0.0, 0.3)
    return module


def _on_random(module, *shapes):
    """Return the case of a module in evaluation mode, on normal inputs of the given shapes."""
    torch = _torch()
    return module.eval(), tuple(torch.randn(shape) for shape in shapes), {}


def _layer(family, name, *args, **kwargs):
    """Build one of the library's modules, with seeded parameters, in evaluation mode."""
    layer = _hf(family, name)
    _torch().manual_seed(4)
    return layer(*args, **kwargs).eval()


def _cos_sin(batch, length, width):
    import torch

    angles = torch.arange(length)[:, None] * 10000.0 ** (-torch.arange(0, width, 2) / width)
    angles = angles.repeat(batch, 1, 2)
    return angles.cos(), angles.sin()


def _causal_mask(batch, length):
    import torch

    return torch.full((batch, 1, length, length), torch.finfo(torch.float32).min).triu(1)


@case
def hf_unlimited_ocr_sam_attention():
    config = _config("SamVisionConfig")
    layer = _layer("unlimited_ocr", "UnlimitedOcrSamVisionSdpaAttention", config, window_size=3)
    return _on_random(_randomized(layer), (2, 3, 3, 16))


@case
def hf_dinov2_with_registers_attention():
    config = _config("Dinov2WithRegistersConfig")
    layer = _layer("dinov2_with_registers", "Dinov2WithRegistersAttention", config)
    return _on_random(layer, (2, 5, 16))


@case
def hf_cvt_attention_projection():
    layer = _layer("cvt", "CvtSelfAttentionProjection", 8, kernel_size=3, padding=1, stride=2)
    return _on_random(layer, (2, 8, 6, 6))


@case
def hf_cohere2_rotary_embedding():
    torch = _torch()
    layer = _layer("cohere2", "Cohere2RotaryEmbedding", _config("Cohere2Config"))
    return layer, (torch.randn(2, 6, 16), torch.arange(6).repeat(2, 1)), {}


@case
def hf_falcon_mamba_weightless_rms_norm():
    return _on_random(_layer("falcon_mamba", "FalconMambaWeightlessRMSNorm", 16), (2, 5, 16))


@case
def hf_pp_doclayout_v2_conv_norm_layer():
    config = SimpleNamespace(batch_norm_eps=1e-5)
    layer = _layer(
        "pp_doclayout_v2", "PPDocLayoutV2ConvNormLayer", config, 3, 8, 3, 1, activation="silu"
    )
    return _on_random(layer, (2, 3, 6, 6))


@case
def hf_wavlm_layer_norm_conv_layer():
    config = _config("WavLMConfig", conv_dim=(8, 8), conv_kernel=(4, 3), conv_stride=(2, 2))
    return _on_random(_layer("wavlm", "WavLMLayerNormConvLayer", config), (2, 1, 20))


@case
def hf_tipsv2_sinusoidal_embedding():
    config = SimpleNamespace(max_position_embeddings=32, hidden_size=16)
    layer = _layer("tipsv2", "Tipsv2SinusoidalPositionalEmbedding", config)
    return layer, (_torch().arange(6).repeat(2, 1),), {}


@case
def hf_gpt2_eager_attention():
    torch = _torch()
    fn = partial(_hf("gpt2", "eager_attention_forward"), torch.nn.Module().eval())
    return fn, (*(torch.randn(2, 3, 6, 8) for _ in range(3)), _causal_mask(2, 6)), {}


@case
def hf_ergo_rms_norm():
    return _on_random(_layer("ergo", "ErgoRMSNorm", 16, eps=1e-6), (2, 5, 16))


@case
def hf_rt_detr_frozen_batch_norm():
    layer = _layer("rt_detr", "RTDetrFrozenBatchNorm2d", 4)
    layer.running_mean.normal_()
    layer.running_var.uniform_(0.5, 2.0)
    return _on_random(layer, (2, 4, 5, 5))


@case
def hf_wav2vec2_conformer_feed_forward():
    config = _config("Wav2Vec2ConformerConfig")
    layer = _layer("wav2vec2_conformer", "Wav2Vec2ConformerFeedForward", config)
    return _on_random(layer, (2, 5, 16))


@case
def hf_patchtsmixer_gated_attention():
    return _on_random(_layer("patchtsmixer", "PatchTSMixerGatedAttention", 8, 8), (2, 3, 4, 8))


@case
def hf_conditional_detr_prediction_head():
    layer = _layer("conditional_detr", "ConditionalDetrMLPPredictionHead", 16, 16, 4, 3)
    return _on_random(layer, (2, 5, 16))


@case
def hf_detr_cross_attention():
    config = SimpleNamespace(_attn_implementation="eager")
    return _on_random(_layer("detr", "DetrCrossAttention", config, 16, 2), (2, 5, 16), (2, 7, 16))


@case
def hf_hiera_pooler():
    config = SimpleNamespace(
        embed_dim=8, embed_dim_multiplier=2.0, depths=[1, 1], layer_norm_eps=1e-6
    )
    return _on_random(_layer("hiera", "HieraPooler", config), (2, 5, 16))


@case
def hf_imagegpt_layer_norm():
    return _on_random(_randomized(_layer("imagegpt", "ImageGPTLayerNorm", 16)), (2, 5, 16))


@case
def hf_splinter_self_attention():
    layer = _layer("splinter", "SplinterSelfAttention", _config("SplinterConfig"))
    return _on_random(layer, (2, 5, 16))


@case
def hf_superglue_normalize_keypoints():
    options = {"kwargs": {"height": 48, "width": 64}}
    return _hf("superglue", "normalize_keypoints"), (_torch().rand(2, 6, 2) * 48,), options


@case
def hf_rt_detr_v2_mlp():
    config = SimpleNamespace(activation_dropout=0.0, dropout=0.0)
    return _on_random(_layer("rt_detr_v2", "RTDetrV2MLP", config, 16, 32, "relu"), (2, 5, 16))


@case
def hf_maskformer_swin_intermediate():
    from transformers.models.maskformer.modeling_maskformer_swin import MaskFormerSwinIntermediate

    _torch().manual_seed(4)
    config = SimpleNamespace(mlp_ratio=4.0, hidden_act="gelu")
    return _on_random(MaskFormerSwinIntermediate(config, 8), (2, 5, 8))


@case
def hf_gradium_flow_loss_weighting():
    config = SimpleNamespace(loss_weighting_hidden_size=16, loss_weighting_num_layers=2)
    layer = _layer("gradium_phonon_tts", "GradiumPhononTTSFlowLossWeighting", config)
    torch = _torch()
    return layer, (torch.rand(6, 1), torch.rand(6, 1)), {}


@case
def hf_siglip2_eager_attention():
    torch = _torch()
    fn = partial(_hf("siglip2", "eager_attention_forward"), torch.nn.Module().eval())
    mask = torch.zeros(2, 1, 6, 6)
    mask[1, :, :, 4:] = torch.finfo(torch.float32).min
    example = (*(torch.randn(2, 3, 6, 8) for _ in range(3)), mask)
    return fn, example, {"kwargs": {"scaling": 8**-0.5}}


@case
def hf_idefics3_simple_mlp():
    config = SimpleNamespace(
        vision_config=SimpleNamespace(hidden_size=6),
        text_config=SimpleNamespace(hidden_size=16),
        scale_factor=2,
    )
    return _on_random(_layer("idefics3", "Idefics3SimpleMLP", config), (2, 4, 24))


@case
def hf_muse_spark_vision_mlp():
    return _on_random(_layer("muse_spark", "MuseSparkVisionMLP", 16, 32, "gelu"), (2, 5, 16))


@case
def hf_glmasr_mlp():
    return _on_random(_layer("glmasr", "GlmAsrMLP", _config("GlmAsrEncoderConfig")), (2, 5, 16))


@case
def hf_nomic_bert_attention():
    layer = _layer("nomic_bert", "NomicBertAttention", _config("NomicBertConfig"))
    options = {"kwargs": {"position_embeddings": _cos_sin(2, 5, 8)}}
    return layer, (_torch().randn(2, 5, 16),), options


@case
def hf_depth_pro_feature_projection():
    config = SimpleNamespace(
        scaled_images_feature_dims=[6], intermediate_feature_dims=[3], fusion_hidden_size=4
    )
    layer = _layer("depth_pro", "DepthProFeatureProjection", config)
    torch = _torch()
    return layer, ([torch.randn(2, 6, 3, 3), torch.randn(2, 3, 6, 6)],), {}


@case
def hf_glmasr_apply_rotary():
    torch = _torch()
    example = (torch.randn(2, 4, 6, 16), torch.randn(2, 4, 6, 16), *_cos_sin(2, 6, 8))
    return _hf("glmasr", "apply_rotary_pos_emb"), example, {}


@case
def hf_phi4_multimodal_simple_attention():
    torch = _torch()
    fn = partial(_hf("phi4_multimodal", "simple_eager_attention_forward"), torch.nn.Module().eval())
    example = (*(torch.randn(2, 2, 5, 8) for _ in range(3)), _causal_mask(2, 5))
    return fn, example, {"kwargs": {"scaling": 8**-0.5}}


@case
def hf_pp_doclayout_v4_deformable_attention():
    layer = _layer("pp_doclayout_v4", "MultiScaleDeformableAttention")
    torch = _torch()
    levels = [(4, 4), (2, 2)]
    weights = torch.randn(2, 3, 2, 4).softmax(-1).view(2, 3, 2, 2, 2)
    example = (torch.randn(2, 20, 2, 4), torch.tensor(levels), levels, torch.tensor([0, 16]))
    example += (torch.rand(2, 3, 2, 2, 2, 2), weights)
    return layer, example, {"kwargs": {"im2col_step": 64}}


@case
def hf_gemma4_subsample_projection():
    config = SimpleNamespace(subsampling_conv_channels=[8, 4], rms_norm_eps=1e-6, hidden_size=16)
    return _on_random(_layer("gemma4", "Gemma4AudioSubSampleConvProjection", config), (2, 12, 8))


@case
def hf_speecht5_batch_norm_conv_layer():
    config = _config("SpeechT5Config", num_mel_bins=6, speech_decoder_postnet_units=8)
    return _on_random(_layer("speecht5", "SpeechT5BatchNormConvLayer", config), (2, 6, 10))


@case
def hf_nemotron3_diarization_attention():
    config = SimpleNamespace(
        hidden_size=16,
        num_attention_heads=2,
        num_key_value_heads=2,
        attention_dropout=0.0,
        _attn_implementation="eager",
    )
    layer = _layer("nemotron3_diarization", "Nemotron3DiarizationAttention", config, layer_idx=0)
    return layer, (_torch().randn(2, 5, 16), _cos_sin(2, 5, 8)), {}


@case
def hf_longt5_cross_attention():
    layer = _layer(
        "longt5", "LongT5LayerCrossAttention", _config("LongT5Config", d_kv=8), layer_idx=0
    )
    return _on_random(layer, (2, 5, 16), (2, 7, 16))


@case
def hf_xlnet_feed_forward():
    config = SimpleNamespace(
        d_model=16, d_inner=32, layer_norm_eps=1e-12, dropout=0.1, ff_activation="gelu"
    )
    return _on_random(_layer("xlnet", "XLNetFeedForward", config), (5, 2, 16))


@case
def hf_gemma_attention():
    config = _config("GemmaConfig", num_key_value_heads=1, head_dim=8)
    layer = _layer("gemma", "GemmaAttention", config, layer_idx=0)
    return layer, (_torch().randn(2, 5, 16), _cos_sin(2, 5, 8), _causal_mask(2, 5)), {}


@case
def hf_diffusion_gemma_router():
    config = SimpleNamespace(hidden_size=16, rms_norm_eps=1e-6, num_experts=6, top_k_experts=2)
    return _on_random(_layer("diffusion_gemma", "DiffusionGemmaTextRouter", config), (6, 16))


# ------------------------------------------------------------------------------------------- kornia


def _kornia(module, name):
    return getattr(importlib.import_module(f"kornia.{module}"), name)


def _poses(torch, batch=2):
    """Return small rotations and translations."""
    seed = 0.1 * torch.randn(batch, 3, 3)
    return torch.linalg.matrix_exp(seed - seed.mT), torch.randn(batch, 3, 1)


def _two_views(torch, count):
    """Return two calibrated cameras, and the same points as each sees them."""
    first, second = torch.eye(3, 4).repeat(2, 1, 1), torch.cat(_poses(torch), -1)
    points = torch.randn(2, count, 3) + torch.tensor([0.0, 0.0, 6.0])
    seen = (points @ camera[..., :3].mT + camera[:, None, :, 3] for camera in (first, second))
    return first, second, *(p[..., :2] / p[..., 2:] for p in seen)


def _frames(torch):
    """Return local affine frames inside an image of 32 by 32 pixels."""
    shapes = 4 * torch.eye(2) + torch.randn(2, 4, 2, 2)
    return torch.cat([shapes, 32 * torch.rand(2, 4, 2, 1)], -1)


def _corners(torch):
    return torch.tensor([[[1.0, 1], [5, 1], [5, 4], [1, 4]], [[2, 0], [6, 0], [6, 6], [2, 6]]])


@case
def kornia_decompose_essential_matrix():
    torch = _torch()
    rotation, translation = _poses(torch)
    essential = torch.linalg.cross(translation.expand(2, 3, 3), rotation, dim=1)
    return _kornia("geometry.epipolar", "decompose_essential_matrix"), (essential,), {}


@case
def kornia_elu_feature_map():
    fn = _kornia("feature.loftr.loftr_module.linear_attention", "elu_feature_map")
    return fn, (_torch().randn(2, 5, 2, 8),), {}


@case
def kornia_root_mean_squared_disparity_error():
    torch = _torch()
    example = (torch.rand(2, 1, 4, 5) * 10, torch.rand(2, 1, 4, 5) * 10)
    return _kornia("metrics.disparity", "root_mean_squared_disparity_error"), example, {}


@case
def kornia_warp_grid3d():
    torch = _torch()
    example = (torch.rand(1, 2, 3, 4, 3) * 2 - 1, torch.eye(4) + 0.05 * torch.randn(2, 4, 4))
    return _kornia("geometry.transform.imgwarp", "warp_grid3d"), example, {}


@case
def kornia_harris_response():
    return _kornia("feature", "harris_response"), (_torch().rand(2, 1, 8, 8),), {}


@case
def kornia_spatial_gradient3d():
    return _kornia("filters", "spatial_gradient3d"), (_torch().rand(1, 2, 4, 5, 6),), {}


@case
def kornia_camtoworld_vision_to_graphics():
    return _kornia("geometry.conversions", "camtoworld_vision_to_graphics_Rt"), _poses(_torch()), {}


@case
def kornia_nms2d():
    options = {"kwargs": {"kernel_size": (3, 3)}}
    return _kornia("geometry.subpix", "nms2d"), (_torch().rand(2, 1, 7, 8),), options


@case
def kornia_run_5point():
    return _kornia("geometry.epipolar.essential", "run_5point"), _two_views(_torch(), 5)[2:], {}


@case
def kornia_get_laf_orientation():
    return _kornia("feature", "get_laf_orientation"), (_frames(_torch()),), {}


@case
def kornia_shear():
    torch = _torch()
    example = (torch.rand(2, 3, 6, 7), torch.tensor([[0.3, 0.0], [0.1, -0.2]]))
    return _kornia("geometry.transform", "shear"), example, {}


@case
def kornia_convert_points_to_homogeneous():
    fn = _kornia("geometry.conversions", "convert_points_to_homogeneous")
    return fn, (_torch().randn(2, 5, 3),), {}


@case
def kornia_accuracy():
    torch = _torch()
    example = (torch.randn(8, 5), torch.randint(5, (8,)))
    return _kornia("metrics", "accuracy"), example, {"kwargs": {"topk": (1, 3)}}


@case
def kornia_rot180():
    return _kornia("geometry.transform", "rot180"), (_torch().rand(2, 3, 4, 5),), {}


@case
def kornia_worldtocam_to_camtoworld():
    return _kornia("geometry.conversions", "worldtocam_to_camtoworld_Rt"), _poses(_torch()), {}


@case
def kornia_depth_to_3d_v2():
    torch = _torch()
    camera = torch.tensor([[10.0, 0, 2.5], [0, 10, 2], [0, 0, 1]]).repeat(2, 1, 1)
    return _kornia("geometry.depth", "depth_to_3d_v2"), (torch.rand(2, 4, 5) + 1, camera), {}


@case
def kornia_rgb_to_yuv422():
    example = (_torch().rand(2, 3, 4, 6),)
    return _kornia("color", "rgb_to_yuv422"), example, {"domain": {"image": (0, 1)}}


@case
def kornia_project_points_orthographic():
    fn = _kornia("geometry.camera.projection_orthographic", "project_points_orthographic")
    return fn, (_torch().randn(5, 3),), {}


@case
def kornia_make_upright():
    return _kornia("feature", "make_upright"), (_frames(_torch()),), {}


@case
def kornia_infer_bbox_shape():
    return _kornia("geometry.bbox", "infer_bbox_shape"), (_corners(_torch()),), {}


@case
def kornia_invert_affine_transform():
    torch = _torch()
    matrix = torch.eye(2, 3) + 0.2 * torch.randn(4, 2, 3)
    return _kornia("geometry.transform", "invert_affine_transform"), (matrix,), {}


@case
def kornia_translate():
    torch = _torch()
    example = (torch.rand(2, 3, 6, 7), torch.tensor([[1.0, 0.0], [-0.5, 1.5]]))
    return _kornia("geometry.transform", "translate"), example, {}


# ------------------------------------------------------------------------------ optax, flax, jax.nn


def _arrays(*shapes):
    import jax.numpy as jnp

    rng = np.random.default_rng(3)
    return tuple(jnp.asarray(rng.standard_normal(shape), "float32") for shape in shapes)


def _flax(layer, *shapes):
    """Return the case of a flax layer with seeded parameters, on inputs of the given shapes."""
    import jax

    example = _arrays(*shapes)
    return partial(layer.apply, layer.init(jax.random.key(3), *example)), example, {}


@case
def flax_conv_local():
    import flax.linen as nn

    return _flax(nn.ConvLocal(4, (3,)), (2, 8, 3))


@case
def optax_binary_dice_loss():
    import optax

    logits, noise = _arrays((2, 4, 4), (2, 4, 4))
    return optax.losses.binary_dice_loss, (logits, (noise > 0).astype("float32")), {}


@case
def optax_projection_hypercube():
    import optax

    return optax.projections.projection_hypercube, _arrays((4, 6)), {}


@case
def jax_hard_silu():
    import jax

    return jax.nn.hard_silu, _arrays((4, 8)), {}


@case
def jax_scaled_dot_general():
    import jax

    options = {"kwargs": {"dimension_numbers": (((2,), (2,)), ((0,), (0,)))}}
    return jax.nn.scaled_dot_general, _arrays((2, 4, 32), (2, 3, 32)), options


@case
def flax_batch_norm():
    import flax.linen as nn

    return _flax(nn.BatchNorm(use_running_average=True), (4, 5, 8))


@case
def optax_projection_vector():
    import optax

    return optax.projections.projection_vector, _arrays((8,), (8,)), {}


@case
def optax_softmax_cross_entropy():
    import jax
    import optax

    example = (*_arrays((4, 6)), jax.nn.one_hot(np.array([0, 3, 5, 1]), 6))
    return optax.losses.softmax_cross_entropy, example, {}


@case
def optax_projection_hyperplane():
    import optax

    return optax.projections.projection_hyperplane, _arrays((8,), (8,)), {"kwargs": {"b": 1.0}}


@case
def jax_silu():
    import jax

    return jax.nn.silu, _arrays((4, 8)), {}


@case
def flax_make_attention_mask():
    import flax.linen as nn
    import jax.numpy as jnp

    tokens = jnp.array([[5, 2, 7, 1, 3], [4, 9, 2, 0, 0]])
    return nn.make_attention_mask, (tokens > 0, tokens > 0), {}


@case
def flax_gru_cell():
    import flax.linen as nn

    return _flax(nn.GRUCell(6), (3, 6), (3, 4))


@case
def flax_conv():
    import flax.linen as nn

    return _flax(nn.Conv(4, (3, 3)), (2, 6, 6, 3))


@case
def jax_sparse_plus():
    import jax

    return jax.nn.sparse_plus, _arrays((4, 8)), {}


@case
def jax_relu6():
    import jax

    return jax.nn.relu6, _arrays((4, 8)), {}


# ---------------------------------------------------------------------------------------- PaddleNLP


def _paddle():
    import paddle

    paddle.seed(3)
    return paddle


def _imports_paddlenlp(statement):
    if isinstance(statement, ast.ClassDef | ast.FunctionDef):
        return False
    imports = (node for node in ast.walk(statement) if isinstance(node, ast.ImportFrom))
    return any(node.level or node.module.startswith("paddlenlp") for node in imports)


def _paddlenlp(family, name):
    """Return a definition of an installed PaddleNLP model file, without importing the package.

    The package needs data and serving dependencies that no operator uses. So the file is run
    without its imports from the package, and the whole models, which need them, stay undefined.
    """
    _paddle()  # seeds the parameters of the layer that is built next
    root = Path(importlib.util.find_spec("paddlenlp").origin).parent / "transformers"
    activations = runpy.run_path(str(root / "activations.py"))
    if family == "activations":
        return activations[name]
    scope = {"__name__": family, **{key: activations[key] for key in ("ACT2FN", "get_activation")}}
    path = root / family / "modeling.py"
    for statement in ast.parse(path.read_text(encoding="utf-8")).body:
        if not _imports_paddlenlp(statement):
            module = ast.Module([statement], [])
            with contextlib.suppress(NameError, ImportError):
                exec(compile(module, path, "exec", __future__.annotations.compiler_flag), scope)
    return scope[name]


def _paddle_case(layer, *shapes):
    """Return the case of a layer in evaluation mode, on normal inputs of the given shapes."""
    import paddle

    layer.eval()
    return layer, tuple(paddle.randn(shape) for shape in shapes), {}


def _t5_config():
    return SimpleNamespace(
        d_model=16,
        d_kv=8,
        d_ff=32,
        num_heads=2,
        is_decoder=False,
        relative_attention_num_buckets=32,
        relative_attention_max_distance=128,
        dropout_rate=0.1,
        layer_norm_epsilon=1e-6,
    )


def _bert_config(**fields):
    return SimpleNamespace(
        hidden_size=16,
        num_attention_heads=2,
        hidden_dropout_prob=0.1,
        attention_probs_dropout_prob=0.1,
        layer_norm_eps=1e-12,
        **fields,
    )


@case
def paddlenlp_minigpt4_mlp():
    config = SimpleNamespace(hidden_size=16, intermediate_size=32, hidden_act="gelu")
    return _paddle_case(_paddlenlp("minigpt4", "MiniGPT4MLP")(config), [2, 5, 16])


@case
def paddlenlp_ernie_doc_pooler():
    config = SimpleNamespace(hidden_size=16, cls_token_idx=-1)
    return _paddle_case(_paddlenlp("ernie_doc", "ErnieDocPooler")(config), [2, 5, 16])


@case
def paddlenlp_clap_audio_attention():
    config = SimpleNamespace(qkv_bias=True, attention_probs_dropout_prob=0.0)
    layer = _paddlenlp("clap", "ClapAudioAttention")(config, dim=16, num_heads=2, window_size=2)
    return _paddle_case(layer, [3, 4, 16])


@case
def paddlenlp_layoutxlm_biaffine_attention():
    return _paddle_case(_paddlenlp("layoutxlm", "BiaffineAttention")(8, 2), [5, 8], [5, 8])


@case
def paddlenlp_speecht5_spectrogram_loss():
    config = SimpleNamespace(
        use_guided_attention_loss=False, guided_attention_loss_num_heads=2, reduction_factor=2
    )
    loss = _paddlenlp("speecht5", "SpeechT5SpectrogramLoss")(config)
    paddle = _paddle()
    before, after, labels = (paddle.randn([2, 6, 4]) for _ in range(3))
    return loss, (paddle.ones([2, 5], "int64"), before, after, paddle.randn([2, 6]), labels), {}


@case
def paddlenlp_luke_attention():
    layer = _paddlenlp("luke", "LukeAttention")(_bert_config())
    return _paddle_case(layer, [2, 5, 16], [2, 3, 16])


@case
def paddlenlp_qwen_mlp():
    config = SimpleNamespace(
        hidden_size=16, intermediate_size=64, tensor_parallel_degree=1, no_bias=True
    )
    return _paddle_case(_paddlenlp("qwen", "QWenMLP")(config), [2, 5, 16])


@case
def paddlenlp_roformer_rotary_embedding():
    return _paddle_case(_paddlenlp("roformer", "RotaryPositionEmbedding")(8), [2, 3, 5, 8])


@case
def paddlenlp_ernie_code_cross_attention():
    layer = _paddlenlp("ernie_code", "ErnieCodeLayerCrossAttention")(_t5_config())
    return _paddle_case(layer, [2, 5, 16], [2, 7, 16])


@case
def paddlenlp_bloom_expand_2d_mask():
    mask = _paddle().to_tensor([[1, 1, 1, 1, 1], [0, 0, 1, 1, 1]])
    return _paddlenlp("bloom", "_expand_2d_mask"), (mask,), {"kwargs": {"tgt_length": 5}}


@case
def paddlenlp_prophetnet_feed_forward():
    layer = _paddlenlp("prophetnet", "ProphetNetFeedForward")(16, "gelu", 0.1, 0.1, 32)
    return _paddle_case(layer, [2, 5, 16])


@case
def paddlenlp_clipped_gelu():
    return _paddle_case(_paddlenlp("activations", "ClippedGELUActivation")(-10, 10), [4, 8])


@case
def paddlenlp_ernie_doc_pointwise_ffn():
    return _paddle_case(_paddlenlp("ernie_doc", "PointwiseFFN")(32, 16, 0.1, "gelu"), [2, 5, 16])


@case
def paddlenlp_layoutlmv2_attention():
    config = _bert_config(
        fast_qkv=True, has_relative_attention_bias=False, has_spatial_attention_bias=False
    )
    layer, example, options = _paddle_case(
        _paddlenlp("layoutlmv2", "LayoutLMv2Attention")(config), [2, 5, 16]
    )
    return layer, (*example, _paddle().zeros([2, 1, 1, 5])), options


@case
def paddlenlp_llama_rotary_embedding():
    layer = _paddlenlp("llama", "LlamaRotaryEmbedding")(8, max_position_embeddings=32)
    return layer, (_paddle().randn([2, 5, 3, 8]),), {"kwargs": {"seq_len": 5}}


@case
def paddlenlp_mt5_gated_silu_dense():
    return _paddle_case(_paddlenlp("mt5", "MT5DenseGatedSiluDense")(_t5_config()), [2, 5, 16])


@case
def paddlenlp_gpt_triangle_upper_mask():
    return _paddlenlp("gpt", "get_triangle_upper_mask"), (_paddle().randn([2, 3, 5, 5]),), {}


# -------------------------------------------------------------------------------------------- Liger


def _liger(module, name):
    """Return a Liger operator; the interpreter has no libdevice, so rsqrt is Triton's own."""
    import triton.language as tl

    importlib.import_module("torch.distributed.tensor")
    kernels = importlib.import_module(f"liger_kernel.{module}")
    if hasattr(kernels, "rsqrt"):
        kernels.rsqrt = lambda x: tl.rsqrt(x)
    return getattr(kernels, name)


def _rms_norm(x, weight, eps):
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * weight


def _token_log_probs(weight, x, target):
    """Return the log-probability of each target token, and zero where it is ignored."""
    log_probs = (x @ weight.T).log_softmax(-1).gather(-1, target.clamp(min=0)[..., None])[..., 0]
    return log_probs * (target != -100)


def _preference_example(torch):
    return 0.3 * torch.randn(12, 8), torch.randn(4, 3, 8), torch.randint(12, (4, 3))


@case
def liger_selective_log_softmax():
    torch = _torch()

    def against(logits, input_ids, temperature=0.9):
        log_probs = (logits[:, :-1] / temperature).log_softmax(-1)
        return log_probs.gather(-1, input_ids[:, -log_probs.shape[1] :, None])[..., 0]

    example = (torch.randn(2, 4, 12), torch.randint(12, (2, 3)))
    fn = _liger("ops.grpo_loss", "fused_selective_log_softmax")
    return fn, example, {"against": against, "order": 0}


@case
def liger_modulated_rms_norm():
    torch = _torch()

    def against(x, weight, scale, shift, eps):
        return _rms_norm(x, weight, eps) * (1 + scale[:, None]) + shift[:, None]

    example = (torch.randn(2, 3, 16), torch.rand(16) + 0.5, 0.1 * torch.randn(2, 16))
    example += (0.1 * torch.randn(2, 16), 1e-6)
    fn = _liger("ops.modulated_rms_norm", "LigerModulatedRMSNormFunction").apply
    return fn, example, {"against": against}


@case
def liger_poly_norm():
    torch = _torch()

    def against(x, weight, bias, eps):
        return sum(_rms_norm(x ** (3 - i), weight[i], eps) for i in range(3)) + bias

    example = (torch.randn(2, 3, 16), torch.tensor([0.3, 0.4, 0.3]), torch.tensor(1.0), 1e-6)
    return _liger("ops.poly_norm", "LigerPolyNormFunction").apply, example, {"against": against}


@case
def liger_llama4_rope():
    torch = _torch()
    kernel = _liger("ops.llama4_rope", "LigerLlama4RopeFunction").apply

    def fn(q, k, freqs_cis):
        return kernel(q.clone(), k.clone(), freqs_cis)  # the kernel turns q and k in place

    def against(q, k, freqs_cis):
        from transformers.models.llama4.modeling_llama4 import apply_rotary_emb

        return apply_rotary_emb(q, k, freqs_cis[None])

    angles = torch.arange(3)[:, None] * 10000.0 ** (-torch.arange(4) / 4)
    example = (torch.randn(2, 3, 4, 8), torch.randn(2, 3, 2, 8), (1j * angles).exp())
    return fn, example, {"against": against, "wrt": [0, 1]}


@case
def liger_strided_rope():
    torch = _torch()

    def against(q, k, cos, sin):
        def turn(x):
            low, high = x.chunk(2, -1)
            c, s = (table[: len(x), None, None, : low.shape[-1]] for table in (cos, sin))
            return torch.cat([low * c - high * s, high * c + low * s], -1)

        return turn(q), turn(k)

    angles = torch.arange(3)[:, None] * 10000.0 ** (-torch.arange(4) / 4)
    example = (torch.randn(3, 2, 4, 8), torch.randn(3, 2, 2, 8), angles.cos(), angles.sin())
    fn = _liger("ops.rope", "LigerStridedRopeFunction").apply
    return fn, example, {"against": against, "wrt": [0, 1]}


@case
def liger_chunked_cosine_similarity_loss():
    torch = _torch()
    functional = torch.nn.functional

    def against(student_input, student_weight, teacher_input, teacher_weight, true_labels):
        student, teacher = student_input @ student_weight.T, teacher_input @ teacher_weight.T
        distance = 1 - functional.cosine_similarity(student, teacher, dim=-1)
        soft = 0.5 * distance[true_labels != -100].mean()
        return (functional.cross_entropy(student, true_labels) + soft) / 2

    loss = _liger("chunked_loss", "LigerFusedLinearCosineSimilarityLoss")(compiled=False)
    example = (torch.randn(6, 8), 0.3 * torch.randn(12, 8), torch.randn(6, 16))
    example += (0.3 * torch.randn(12, 16), torch.randint(12, (6,)))
    return loss, example, {"against": against, "wrt": [0, 1]}


@case
def liger_chunked_simpo_loss():
    torch = _torch()
    loss = _liger("chunked_loss", "LigerFusedLinearSimPOLoss")(compiled=False)

    def fn(weight, x, target):
        return loss(weight, x, target)[0]

    def against(weight, x, target):
        log_probs, counts = _token_log_probs(weight, x, target).sum(-1), (target != -100).sum(-1)
        chosen, rejected = (log_probs / counts).chunk(2)
        nll = -log_probs.chunk(2)[0].sum() / counts.chunk(2)[0].sum()
        return nll - torch.nn.functional.logsigmoid(0.1 * (chosen - rejected) - 0.5).mean()

    return fn, _preference_example(torch), {"against": against}


@case
def liger_chunked_cpo_loss():
    torch = _torch()
    loss = _liger("chunked_loss", "LigerFusedLinearCPOLoss")(compiled=False)

    def fn(weight, x, target):
        return loss(weight, x, target)[0]

    def against(weight, x, target):
        chosen, rejected = _token_log_probs(weight, x, target).sum(-1).chunk(2)
        nll = -chosen.sum() / (target[: len(chosen)] != -100).sum()
        return nll - torch.nn.functional.logsigmoid(0.1 * (chosen - rejected)).mean()

    return fn, _preference_example(torch), {"against": against}

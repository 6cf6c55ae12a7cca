// The tiling functions of the math library. The documentation does not say what they compute, and
// a made-up answer would change the operator's tiling. So a call of any of them is unsupported.
#pragma once

#include "opvet/host/all.h"

#define OPVET_NOT_MODELLED(Function)                                      \
  template <typename... Arguments>                                        \
  uint32_t Function(const Arguments&...) {                                \
    opvet::host::Unsupported("the library's tiling function " #Function); \
  }

#define OPVET_SCRATCH_SIZES(Name)              \
  OPVET_NOT_MODELLED(Get##Name##MaxMinTmpSize) \
  OPVET_NOT_MODELLED(Get##Name##MaxTmpSize)    \
  OPVET_NOT_MODELLED(Get##Name##MinTmpSize)    \
  OPVET_NOT_MODELLED(Get##Name##TmpSize)       \
  OPVET_NOT_MODELLED(Get##Name##TmpBufferFactorSize)

#define OPVET_STRUCT_FILLERS(Name)          \
  OPVET_NOT_MODELLED(Name##TilingFunc)      \
  OPVET_NOT_MODELLED(Get##Name##TilingInfo) \
  OPVET_NOT_MODELLED(Get##Name##NDTilingInfo)

// clang-format off
#define OPVET_LIBRARY_WITHOUT_STRUCTS(X)                                                           \
  X(Acos) X(Acosh) X(Arange) X(ArithProgression) X(AscendAntiQuant) X(AscendDequant)               \
  X(AscendQuant) X(Asin) X(Asinh) X(Atan) X(Atanh) X(Axpy) X(BroadCast) X(Ceil) X(Clamp) X(Concat) \
  X(Cos) X(Cosh) X(CumSum) X(Digamma) X(DropOut) X(Erf) X(Erfc) X(Exp) X(Floor) X(Fmod) X(Frac)    \
  X(GeGLU) X(Gelu) X(Hypot) X(Lgamma) X(Log) X(Log10) X(Log2) X(Mean) X(Normalize) X(Power)        \
  X(ReGlu) X(ReduceAll) X(ReduceAny) X(ReduceMax) X(ReduceMean) X(ReduceMin) X(ReduceProd)         \
  X(ReduceSum) X(ReduceXorSum) X(Round) X(Select) X(SelectWithBytesMask) X(Sigmoid) X(Sign)        \
  X(Silu) X(Sin) X(Sinh) X(Sort) X(Sum) X(SwiGLU) X(Swish) X(Tan) X(Tanh) X(TransData) X(Trunc)    \
  X(WelfordFinalize) X(WelfordUpdate) X(Xor)

#define OPVET_LIBRARY_WITH_STRUCTS(X)                                                              \
  X(BatchNorm) X(ConfusionTranspose) X(DeepNorm) X(GroupNorm) X(LayerNorm) X(LayerNormGrad)        \
  X(LayerNormGradBeta) X(LogSoftMax) X(Pad) X(RmsNorm) X(SoftMax) X(SoftMaxFlash)                  \
  X(SoftMaxFlashV2) X(SoftMaxFlashV3) X(SoftMaxGrad) X(TopK) X(Transpose) X(UnPad)
// clang-format on

namespace AscendC {

using TensorShape = ge::Shape;
enum class ReducePattern { AR, RA, R, ARA, RAR };
enum class TopKMode { TOPK_NORMAL, TOPK_NSMALL };

OPVET_LIBRARY_WITHOUT_STRUCTS(OPVET_SCRATCH_SIZES)
OPVET_LIBRARY_WITH_STRUCTS(OPVET_SCRATCH_SIZES)
OPVET_LIBRARY_WITH_STRUCTS(OPVET_STRUCT_FILLERS)

}  // namespace AscendC

// Only those functions fill these structs, so they have no fields here.
#define OPVET_EMPTY_STRUCT(Name) BEGIN_TILING_DATA_DEF(Name) END_TILING_DATA_DEF

namespace optiling {

OPVET_EMPTY_STRUCT(LayerNormSeparateTiling)
OPVET_EMPTY_STRUCT(LayerNormTiling)
OPVET_EMPTY_STRUCT(LogSoftMaxTiling)
OPVET_EMPTY_STRUCT(RmsNormTiling)
OPVET_EMPTY_STRUCT(SoftMaxTiling)
OPVET_EMPTY_STRUCT(TopkTiling)

}  // namespace optiling

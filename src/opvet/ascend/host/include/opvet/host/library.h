// The tiling functions of the library. The documentation does not say what they compute, only that
// the kernel's function then has enough room. The model's functions need almost none, and read only
// the shape from their tiling. So these give answers that suit the model, and report that they did.
#pragma once

#include "opvet/host/all.h"
#include "opvet/host/matrix_tiling.h"

namespace opvet::host {

// The scratch size is one repeat. It is not 0, since tilings divide by it and make buffers of it.
constexpr uint32_t kScratchBytes = 256;

// Such a function gives its two results through its last two arguments.
template <typename... Arguments>
bool AnswerLastTwo(const char* function, uint32_t first, uint32_t second, Arguments&... arguments) {
  Assumed(function);
  std::get<sizeof...(Arguments) - 2>(std::tie(arguments...)) = first;
  std::get<sizeof...(Arguments) - 1>(std::tie(arguments...)) = second;
  return true;
}

// All the axes but the last count as rows.
inline uint32_t RowsOf(const ge::Shape& shape) {
  uint32_t rows = 1;
  for (size_t at = 0; at + 1 < shape.GetDimNum(); ++at) rows *= shape.GetDim(at);
  return rows;
}
inline uint32_t ColumnsOf(const ge::Shape& shape) { return shape.GetDim(shape.GetDimNum() - 1); }

}  // namespace opvet::host

#define OPVET_RANGE_OF_SIZES(Function)                                           \
  template <typename... Arguments>                                               \
  bool Function(Arguments&&... arguments) {                                      \
    using namespace opvet::host;                                                 \
    return AnswerLastTwo(#Function, kScratchBytes, kScratchBytes, arguments...); \
  }

#define OPVET_ONE_SIZE(Function)                                        \
  template <typename... Arguments>                                      \
  uint32_t Function(const Arguments&...) {                              \
    return opvet::host::Assumed(#Function), opvet::host::kScratchBytes; \
  }

// The last function says that the scratch memory is exactly as large as the data.
#define OPVET_SCRATCH_SIZES(Name)                                                      \
  OPVET_RANGE_OF_SIZES(Get##Name##MaxMinTmpSize)                                       \
  OPVET_ONE_SIZE(Get##Name##MaxTmpSize)                                                \
  OPVET_ONE_SIZE(Get##Name##MinTmpSize)                                                \
  template <typename... Arguments>                                                     \
  void Get##Name##TmpBufferFactorSize(Arguments&&... arguments) {                      \
    opvet::host::AnswerLastTwo("Get" #Name "TmpBufferFactorSize", 1, 0, arguments...); \
  }

// The kernel's side lacks the functions that read what these would fill.
#define OPVET_NOT_MODELLED(Function)                                      \
  template <typename... Arguments>                                        \
  uint32_t Function(const Arguments&...) {                                \
    opvet::host::Unsupported("the library's tiling function " #Function); \
  }

// clang-format off
#define OPVET_LIBRARY(X)                                                                           \
  X(Acos) X(Acosh) X(Arange) X(ArithProgression) X(AscendAntiQuant) X(AscendDequant)               \
  X(AscendQuant) X(Asin) X(Asinh) X(Atan) X(Atanh) X(Axpy) X(BatchNorm) X(BroadCast) X(Ceil)       \
  X(Clamp) X(ConfusionTranspose) X(Cos) X(Cosh) X(CumSum) X(DeepNorm) X(Digamma) X(DropOut) X(Erf) \
  X(Erfc) X(Exp) X(Floor) X(Fmod) X(Frac) X(GeGLU) X(Gelu) X(GroupNorm) X(Hypot) X(LayerNorm)      \
  X(LayerNormGrad) X(LayerNormGradBeta) X(Lgamma) X(Log) X(Log10) X(Log2) X(LogSoftMax) X(Mean)    \
  X(Normalize) X(Pad) X(Power) X(ReGlu) X(ReduceAll) X(ReduceAny) X(ReduceMax) X(ReduceMean)       \
  X(ReduceMin) X(ReduceProd) X(ReduceSum) X(ReduceXorSum) X(RmsNorm) X(Round) X(Select)            \
  X(SelectWithBytesMask) X(Sigmoid) X(Sign) X(Sin) X(Sinh) X(SoftMax) X(SoftMaxFlash)              \
  X(SoftMaxFlashV2) X(SoftMaxFlashV3) X(SoftMaxGrad) X(Sum)         X(SwiGLU) X(Tan) X(Tanh)       \
  X(TopK) X(TransData) X(Transpose) X(Trunc) X(UnPad) X(WelfordFinalize) X(WelfordUpdate) X(Xor)

#define OPVET_OTHER_STRUCT_FILLERS(X)                                                              \
  X(GetBatchNormNDTilingInfo) X(GetConfusionTransposeTilingInfo) X(GetGroupNormNDTilingInfo)       \
  X(GetTransposeTilingInfo) X(SoftMaxFlashTilingFunc) X(SoftMaxFlashV3TilingFunc)
// clang-format on

// Each struct is declared by macro too. `Set` copies the plain one into either kind.
#define OPVET_UNSIGNED_FIELD(name) TILING_DATA_FIELD_DEF(uint32_t, name)
#define OPVET_FLOATING_FIELD(name) TILING_DATA_FIELD_DEF(float, name)
#define OPVET_SET_FIELD(name) to.set_##name(from.name);
#define OPVET_DECLARED_STRUCT(Name)                                                            \
  namespace optiling {                                                                         \
  BEGIN_TILING_DATA_DEF(Name)                                                                  \
  OPVET_FIELDS_##Name(OPVET_UNSIGNED_FIELD, OPVET_FLOATING_FIELD) END_TILING_DATA_DEF          \
  }                                                                                            \
  namespace opvet::host {                                                                      \
  inline void Set(AscendC::tiling::Name& to, const AscendC::tiling::Name& from) { to = from; } \
  inline void Set(optiling::Name& to, const AscendC::tiling::Name& from) {                     \
    OPVET_FIELDS_##Name(OPVET_SET_FIELD, OPVET_SET_FIELD)                                      \
  }                                                                                            \
  }

OPVET_LIBRARY_STRUCTS(OPVET_DECLARED_STRUCT)

namespace AscendC {

using TensorShape = ge::Shape;
using TensorDataType = ge::DataType;
enum class ReducePattern { AR, RA, R, ARA, RAR };
enum class SortType { RADIX_SORT, MERGE_SORT };
struct SortConfig {
  SortType type = SortType::RADIX_SORT;
  bool isDescend = false, hasSrcIndex = false, hasDstIndex = false;
};

OPVET_LIBRARY(OPVET_SCRATCH_SIZES)
OPVET_RANGE_OF_SIZES(GetSiluTmpSize)
OPVET_RANGE_OF_SIZES(GetSwishTmpSize)
OPVET_ONE_SIZE(GetConcatTmpSize)
OPVET_OTHER_STRUCT_FILLERS(OPVET_NOT_MODELLED)

// A full sort needs room for a pair of 8 bytes for each element.
inline uint32_t GetSortTmpSize(const platform_ascendc::PlatformAscendC&, uint32_t count, uint32_t) {
  return opvet::host::Assumed(__func__), 8 * count;
}
inline void GetSortMaxMinTmpSize(const TensorShape& shape, TensorDataType, TensorDataType, bool,
                                 const SortConfig&, uint32_t& most, uint32_t& least) {
  opvet::host::Assumed(__func__);
  most = least = 8 * opvet::host::RowsOf(shape) * opvet::host::ColumnsOf(shape);
}

template <typename Tiling>
void SoftMaxTilingFunc(const TensorShape& shape, uint32_t, uint32_t, Tiling& tiling) {
  using namespace opvet::host;
  Assumed(__func__);
  Set(tiling, {RowsOf(shape), ColumnsOf(shape), RowsOf(shape) * ColumnsOf(shape)});
}
template <typename Tiling>
void SoftMaxGradTilingFunc(const TensorShape& shape, uint32_t size, uint32_t room, Tiling& tiling,
                           bool = false) {
  SoftMaxTilingFunc(shape, size, room, tiling);
}
template <typename Tiling>
void SoftMaxFlashV2TilingFunc(const TensorShape& shape, uint32_t size, uint32_t, uint32_t room,
                              Tiling& tiling, bool, bool = false, bool = false) {
  SoftMaxTilingFunc(shape, size, room, tiling);
}
inline bool IsBasicBlockInSoftMax(const tiling::SoftMaxTiling& tiling, uint32_t size = 2) {
  return opvet::ascend::IsBasicBlock(tiling.srcM, tiling.srcK, 256 / size);
}
inline bool IsBasicBlockInSoftMax(const optiling::SoftMaxTiling& tiling, uint32_t size = 2) {
  return opvet::ascend::IsBasicBlock(tiling.get_srcM(), tiling.get_srcK(), 256 / size);
}

template <typename Tiling>
bool GetRmsNormTilingInfo(const TensorShape& padded, const TensorShape& shape, uint32_t room,
                          uint32_t, Tiling& tiling, bool isBasicBlock = false) {
  using namespace opvet::host;
  Assumed(__func__);
  Set(tiling, {uint32_t(padded.GetDim(0)), uint32_t(padded.GetDim(1)), ColumnsOf(padded),
               ColumnsOf(shape), 1.0f / ColumnsOf(shape)});
  return room >= kScratchBytes &&
         (!isBasicBlock || opvet::ascend::IsBasicBlock(RowsOf(shape), ColumnsOf(shape), 1));
}

// The shape is {B, S, H with its padding, H}.
template <typename Tiling>
void GetLayerNormNDTilingInfo(const TensorShape& shape, uint32_t, uint32_t, bool, Tiling& tiling) {
  using namespace opvet::host;
  Assumed(__func__);
  Set(tiling, {uint32_t(shape.GetDim(0)), uint32_t(shape.GetDim(1)), uint32_t(shape.GetDim(2)),
               ColumnsOf(shape)});
}
template <typename Tiling>
void GetLayerNormNDTilingInfo(const TensorShape& shape, uint32_t, uint32_t, bool, bool,
                              Tiling& tiling) {
  using namespace opvet::host;
  Assumed(__func__);
  Set(tiling, {RowsOf(shape), ColumnsOf(shape)});
}

template <typename Tiling>
bool GetDeepNormTilingInfo(const TensorShape& padded, const TensorShape& shape, uint32_t, uint32_t,
                           bool, bool, Tiling& tiling) {
  using namespace opvet::host;
  Assumed(__func__);
  Set(tiling, {uint32_t(padded.GetDim(0)), uint32_t(padded.GetDim(1)), ColumnsOf(padded),
               ColumnsOf(shape)});
  return true;
}

// The shape is that of GetLayerNormNDTilingInfo.
template <typename Tiling>
void GetLayerNormGradNDTilingInfo(const TensorShape& shape, uint32_t room, uint32_t, bool,
                                  Tiling& tiling) {
  using namespace opvet::host;
  Assumed(__func__);
  Set(tiling, {room, uint32_t(shape.GetDim(0)), uint32_t(shape.GetDim(1)),
               uint32_t(shape.GetDim(2)), ColumnsOf(shape)});
}
template <typename Tiling>
void GetLayerNormGradBetaNDTilingInfo(const TensorShape& shape, uint32_t room, uint32_t size,
                                      bool isReuseSource, Tiling& tiling) {
  GetLayerNormGradNDTilingInfo(shape, room, size, isReuseSource, tiling);
}

template <typename Tiling>
void LogSoftMaxTilingFunc(const TensorShape& shape, uint32_t, uint32_t, Tiling& tiling) {
  using namespace opvet::host;
  Assumed(__func__);
  Set(tiling, {RowsOf(shape), ColumnsOf(shape)});
}
template <typename Tiling>
bool TopKTilingFunc(const platform_ascendc::PlatformAscendC&, int32_t inner, int32_t rows, int32_t,
                    uint32_t, bool, TopKMode, bool, Tiling& tiling) {
  using namespace opvet::host;
  Assumed(__func__);
  Set(tiling, {kScratchBytes, uint32_t(inner * rows)});
  return true;
}
template <typename Tiling>
void PadTilingFunc(const TensorShape& padded, const TensorShape& shape, uint32_t, uint32_t,
                   Tiling& tiling) {
  using namespace opvet::host;
  Assumed(__func__);
  Set(tiling, {RowsOf(padded), ColumnsOf(padded), ColumnsOf(shape)});
}
template <typename Tiling>
void UnPadTilingFunc(const TensorShape& shape, uint32_t, uint32_t, Tiling& tiling) {
  using namespace opvet::host;
  Assumed(__func__);
  Set(tiling, {RowsOf(shape), ColumnsOf(shape)});
}

}  // namespace AscendC

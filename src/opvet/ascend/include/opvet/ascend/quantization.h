// The library's conversions to and from 8 bits.
#pragma once

#include "opvet/ascend/rows.h"

namespace AscendC {

struct AscendQuantConfig {
  uint32_t calcCount = 0, offsetCount = 0, scaleCount = 0, workLocalSize = 0;
};
inline constexpr AscendQuantConfig ASCEND_QUANT_DEFAULT_CFG = {};

enum class DeQuantMode { DEQUANT_WITH_SINGLE_ROW, DEQUANT_WITH_MULTI_ROW };

struct DequantParams {
  uint32_t m, n, calCount;
};

struct AntiQuantShapeInfo {
  uint32_t offsetHeight = 0, offsetWidth = 0, scaleHeight = 0, scaleWidth = 0;
};

}  // namespace AscendC

namespace opvet::ascend {

// A scale or an offset is a scalar, or a tensor. Each row of `channels` elements uses all of it.
OPVET_MODEL void Quantize(Site site, Operand to, Operand from, Local scratch, Operand scale,
                          Operand offset, int64_t channels, int64_t count);
OPVET_MODEL void Dequantize(Site site, Operand to, Operand from, Local scratch, Operand scale,
                            RowShape shape, bool folds_one_row);
// Each element of `scale` and `offset` serves a group of rows, or of columns if `transposed`.
OPVET_MODEL void AntiQuantize(Site site, Operand to, Operand from, Local scratch, Operand scale,
                              Operand offset, int64_t k, Matrix groups, bool transposed);

// The scales have the shape of the offsets, and either may tell it.
template <typename T>
Matrix GroupsOf(const AscendC::LocalTensor<T>& tensor, const AscendC::AntiQuantShapeInfo& given) {
  if (given.offsetHeight) return {given.offsetHeight, given.offsetWidth};
  if (given.scaleHeight) return {given.scaleHeight, given.scaleWidth};
  return {tensor.GetShapeInfo().shape[0], tensor.GetShapeInfo().shape[1]};
}
template <typename T>
Matrix GroupsOf(const T&, const AscendC::AntiQuantShapeInfo&) {
  return {1, 1};
}

}  // namespace opvet::ascend

#define OPVET_LIST(...) __VA_ARGS__
#define OPVET_QUANT(first, parameters, place, channels, count)                           \
  template <typename T, bool isReuseSource = false,                                      \
            const AscendQuantConfig& config = ASCEND_QUANT_DEFAULT_CFG>                  \
  OPVET_CALL void AscendQuant(const LocalTensor<int8_t>& dst, const LocalTensor<T>& src, \
                              OPVET_LIST first OPVET_LIST parameters) {                  \
    using namespace opvet::ascend;                                                       \
    Quantize(OPVET_HERE, Of(dst), Of(src), place, Of(scale), Of(offset),                 \
             config.scaleCount ? config.scaleCount : channels,                           \
             config.calcCount ? config.calcCount : count);                               \
  }

#define OPVET_DEQUANT(Scale, place, shape, ...)                                              \
  template <typename T, typename S, DeQuantMode mode = DeQuantMode::DEQUANT_WITH_SINGLE_ROW> \
  OPVET_CALL void AscendDequant(const LocalTensor<T>& dst, const LocalTensor<int32_t>& src,  \
                                const Scale& scale, __VA_ARGS__) {                           \
    using namespace opvet::ascend;                                                           \
    Dequantize(OPVET_HERE, Of(dst), Of(src), place, Of(scale), {OPVET_LIST shape},           \
               mode == DeQuantMode::DEQUANT_WITH_SINGLE_ROW);                                \
  }

// Each function comes with and without a scratch buffer.
#define OPVET_QUANTIZATIONS(place, ...)                                                          \
  OPVET_QUANT((__VA_ARGS__), (float scale, float offset), place, 0, src.GetSize())               \
  OPVET_QUANT((__VA_ARGS__), (float scale, float offset, uint32_t count), place, 0, count)       \
  OPVET_QUANT((__VA_ARGS__), (const LocalTensor<T>& scale, opvet::ascend::Scalar<T> offset),     \
              place, scale.GetSize(), src.GetSize())                                             \
  OPVET_QUANT((__VA_ARGS__), (const LocalTensor<T>& scale, const LocalTensor<T>& offset), place, \
              scale.GetSize(), src.GetSize())                                                    \
  OPVET_QUANT((__VA_ARGS__),                                                                     \
              (const LocalTensor<T>& scale, opvet::ascend::Scalar<T> offset, uint32_t scales,    \
               uint32_t count),                                                                  \
              place, scales, count)                                                              \
  OPVET_QUANT((__VA_ARGS__),                                                                     \
              (const LocalTensor<T>& scale, const LocalTensor<T>& offset, uint32_t scales,       \
               uint32_t, uint32_t count),                                                        \
              place, scales, count)                                                              \
  OPVET_DEQUANT(LocalTensor<S>, place, (shape.m, shape.calCount, shape.n),                       \
                __VA_ARGS__ DequantParams shape)                                                 \
  OPVET_DEQUANT(S, place, (shape.m, shape.calCount, shape.n), __VA_ARGS__ DequantParams shape)

#define OPVET_ANTI_QUANT(offset, first, ...)                                                    \
  template <typename T, typename U, bool isTranspose>                                           \
  OPVET_CALL void AscendAntiQuant(const LocalTensor<U>& dst, const LocalTensor<T>& src,         \
                                  __VA_ARGS__, const LocalTensor<uint8_t>& scratch, uint32_t k, \
                                  const AntiQuantShapeInfo& shape = {}) {                       \
    using namespace opvet::ascend;                                                              \
    AntiQuantize(OPVET_HERE, Of(dst), Of(src), scratch.opvet_place, Of(scale), offset, k,       \
                 GroupsOf(GroupsOf(scale, shape).rows ? scale : first, shape), isTranspose);    \
  }

namespace AscendC {

OPVET_QUANTIZATIONS({}, )
OPVET_QUANTIZATIONS(scratch.opvet_place, const LocalTensor<uint8_t>& scratch, )
OPVET_ANTI_QUANT(Of(offset), offset, const LocalTensor<U>& offset, const LocalTensor<U>& scale)
OPVET_ANTI_QUANT(Of(offset), offset, opvet::ascend::Scalar<U> offset,
                 opvet::ascend::Scalar<U> scale)
OPVET_ANTI_QUANT({}, scale, const LocalTensor<U>& scale)
OPVET_ANTI_QUANT({}, scale, opvet::ascend::Scalar<U> scale)

}  // namespace AscendC

#undef OPVET_LIST
#undef OPVET_QUANT
#undef OPVET_DEQUANT
#undef OPVET_QUANTIZATIONS
#undef OPVET_ANTI_QUANT

// The library's softmax along rows, and its gradient.
#pragma once

#include "opvet/ascend/rows.h"

namespace AscendC {

enum class SoftmaxMode { SOFTMAX_NORMAL, SOFTMAX_OUTPUT_WITHOUT_BRC };

struct SoftmaxConfig {
  bool isCheckTiling = true;
  uint32_t oriSrcM = 0, oriSrcK = 0;
  SoftmaxMode mode = SoftmaxMode::SOFTMAX_NORMAL;
};
inline constexpr SoftmaxConfig SOFTMAX_DEFAULT_CFG = {};

struct SoftMaxShapeInfo {
  constexpr SoftMaxShapeInfo(uint32_t rows = 0, uint32_t pitch = 0, uint32_t realRows = 0,
                             uint32_t columns = 0)
      : srcM(rows), srcK(pitch), oriSrcM(realRows), oriSrcK(columns) {}
  uint32_t srcM, srcK, oriSrcM, oriSrcK;
};

}  // namespace AscendC

namespace opvet::ascend {

// The library makes a tiling of its own from the shape, unless the configuration forbids that.
template <typename T>
RowShape SoftmaxRows(Site site, const AscendC::SoftMaxShapeInfo& shape, const SoftMaxTiling& tiling,
                     bool is_basic, bool is_fractal, const AscendC::SoftmaxConfig& config = {}) {
  if (is_fractal) Stop(site, "unsupported", "in the NZ format is not modelled");
  if (!shape.srcM && !shape.srcK)
    Stop(site, "unsupported", "without a SoftMaxShapeInfo is not modelled");
  if (config.oriSrcK && (config.oriSrcK != shape.oriSrcK || config.oriSrcM != shape.oriSrcM))
    Stop(site, "unsupported", "of another shape than its SoftmaxConfig's is not modelled");
  if (!config.isCheckTiling && (tiling.srcM != shape.srcM || tiling.srcK != shape.srcK))
    Stop(site, "capacity", "is given the tiling of another shape, and isCheckTiling is false");
  const bool needs_basic = is_basic && !config.oriSrcK;
  return {shape.srcM, shape.oriSrcK, shape.srcK, needs_basic ? int64_t{256 / sizeof(T)} : 0};
}

}  // namespace opvet::ascend

// Each function comes with and without a scratch buffer. S is the type of sums and maxima.
#define OPVET_SOFTMAX_WITH_SUMS(Name, kind, place, ...)                                            \
  template <typename T, bool isReuseSource = false, bool isBasicBlock = false,                     \
            bool isDataFormatNZ = false, const SoftmaxConfig& config = SOFTMAX_DEFAULT_CFG,        \
            typename S>                                                                            \
  OPVET_CALL void Name(const LocalTensor<T>& dst, const LocalTensor<S>& sum,                       \
                       const LocalTensor<S>& max, const LocalTensor<T>& src, __VA_ARGS__,          \
                       const SoftMaxShapeInfo& shape = {}) {                                       \
    using namespace opvet::ascend;                                                                 \
    SoftmaxOfRows(OPVET_HERE,                                                                      \
                  SoftmaxRows<T>(OPVET_HERE, shape, tiling, isBasicBlock, isDataFormatNZ, config), \
                  {Softmax::kind, Of(dst), Of(src), place, Of(sum), Of(max)});                     \
  }

#define OPVET_SOFTMAX_FAMILY(place, ...)                                                           \
  template <typename T, bool isReuseSource = false, bool isBasicBlock = false,                     \
            const SoftmaxConfig& config = SOFTMAX_DEFAULT_CFG>                                     \
  OPVET_CALL void SoftMax(const LocalTensor<T>& dst, const LocalTensor<T>& src, __VA_ARGS__,       \
                          const SoftMaxShapeInfo& shape = {}) {                                    \
    using namespace opvet::ascend;                                                                 \
    SoftmaxOfRows(OPVET_HERE,                                                                      \
                  SoftmaxRows<T>(OPVET_HERE, shape, tiling, isBasicBlock, false, config),          \
                  {Softmax::kWhole, Of(dst), Of(src), place});                                     \
  }                                                                                                \
  template <typename T, bool isUpdate = false, bool isReuseSource = false,                         \
            bool isBasicBlock = false, bool isDataFormatNZ = false,                                \
            const SoftmaxConfig& config = SOFTMAX_DEFAULT_CFG, typename S>                         \
  OPVET_CALL void SoftmaxFlashV2(                                                                  \
      const LocalTensor<T>& dst, const LocalTensor<S>& sum, const LocalTensor<S>& max,             \
      const LocalTensor<T>& src, const LocalTensor<T>& factor, const LocalTensor<S>& oldSum,       \
      const LocalTensor<S>& oldMax, __VA_ARGS__, const SoftMaxShapeInfo& shape = {}) {             \
    using namespace opvet::ascend;                                                                 \
    SoftmaxOfRows(OPVET_HERE,                                                                      \
                  SoftmaxRows<T>(OPVET_HERE, shape, tiling, isBasicBlock, isDataFormatNZ, config), \
                  {isUpdate ? Softmax::kNextPart : Softmax::kFirstPart, Of(dst), Of(src), place,   \
                   Of(sum), Of(max), Of(oldSum), Of(oldMax), Of(factor),                           \
                   config.mode == SoftmaxMode::SOFTMAX_NORMAL});                                   \
  }                                                                                                \
  template <typename T, bool isReuseSource = false, bool isDataFormatNZ = false>                   \
  OPVET_CALL void SoftmaxGrad(const LocalTensor<T>& dst, const LocalTensor<T>& grad,               \
                              const LocalTensor<T>& src, __VA_ARGS__, bool isFront = false,        \
                              const SoftMaxShapeInfo& shape = {}) {                                \
    using namespace opvet::ascend;                                                                 \
    SoftmaxGradient(OPVET_HERE, SoftmaxRows<T>(OPVET_HERE, shape, tiling, false, isDataFormatNZ),  \
                    Of(dst), Of(grad), Of(src), place, isFront);                                   \
  }                                                                                                \
  template <typename T, bool isBasicBlock = false, bool isDataFormatNZ = false>                    \
  OPVET_CALL void SoftmaxGradFront(const LocalTensor<T>& dst, const LocalTensor<T>& grad,          \
                                   const LocalTensor<T>& src, __VA_ARGS__,                         \
                                   const SoftMaxShapeInfo& shape = {}) {                           \
    using namespace opvet::ascend;                                                                 \
    SoftmaxGradient(OPVET_HERE,                                                                    \
                    SoftmaxRows<T>(OPVET_HERE, shape, tiling, isBasicBlock, isDataFormatNZ),       \
                    Of(dst), Of(grad), Of(src), place, true);                                      \
  }

namespace AscendC {

OPVET_SOFTMAX_WITH_SUMS(SoftMax, kWhole, {}, const SoftMaxTiling& tiling)
OPVET_SOFTMAX_WITH_SUMS(SoftMax, kWhole, scratch.opvet_place, const LocalTensor<uint8_t>& scratch,
                        const SoftMaxTiling& tiling)
OPVET_SOFTMAX_WITH_SUMS(SimpleSoftMax, kSimple, {}, const SoftMaxTiling& tiling)
OPVET_SOFTMAX_WITH_SUMS(SimpleSoftMax, kSimple, scratch.opvet_place,
                        const LocalTensor<uint8_t>& scratch, const SoftMaxTiling& tiling)
OPVET_SOFTMAX_FAMILY({}, const SoftMaxTiling& tiling)
OPVET_SOFTMAX_FAMILY(scratch.opvet_place, const LocalTensor<uint8_t>& scratch,
                     const SoftMaxTiling& tiling)

}  // namespace AscendC

#undef OPVET_SOFTMAX_WITH_SUMS
#undef OPVET_SOFTMAX_FAMILY

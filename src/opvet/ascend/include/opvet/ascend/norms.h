// The library's norms and means of rows.
#pragma once

#include "opvet/ascend/rows.h"

// Each function comes with and without a scratch buffer, whose place in the list varies.
#define OPVET_NORMS(place, ...)                                                              \
  template <typename T, bool isBasicBlock = false>                                           \
  OPVET_CALL void RmsNorm(                                                                   \
      const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<T>& gamma,     \
      __VA_ARGS__ const opvet::ascend::Scalar<T> epsilon, const RmsNormTiling& tiling) {     \
    using namespace opvet::ascend;                                                           \
    NormalizeRows(OPVET_HERE,                                                                \
                  {int64_t{tiling.bLength} * tiling.sLength, tiling.originalHLength,         \
                   tiling.hLength, isBasicBlock},                                            \
                  {Of(dst), Of(src), Of(gamma), place, epsilon});                            \
  }                                                                                          \
  template <typename T, bool isReuseSource = false>                                          \
  OPVET_CALL void LayerNorm(                                                                 \
      const LocalTensor<T>& dst, const LocalTensor<T>& mean, const LocalTensor<T>& variance, \
      const LocalTensor<T>& src, const LocalTensor<T>& gamma, const LocalTensor<T>& beta,    \
      __VA_ARGS__ const opvet::ascend::Scalar<T> epsilon, const LayerNormTiling& tiling) {   \
    using namespace opvet::ascend;                                                           \
    NormalizeRows(                                                                           \
        OPVET_HERE,                                                                          \
        {int64_t{tiling.bLength} * tiling.sLength, tiling.originalHLength, tiling.hLength},  \
        {Of(dst),                                                                            \
         Of(src),                                                                            \
         Of(gamma),                                                                          \
         place,                                                                              \
         epsilon,                                                                            \
         Of(beta),                                                                           \
         Of(mean),                                                                           \
         Of(variance),                                                                       \
         {},                                                                                 \
         isReuseSource});                                                                    \
  }                                                                                          \
  template <typename U, typename T, bool isReuseSource = false,                              \
            const LayerNormConfig& config = LNCFG_NORM>                                      \
  OPVET_CALL void LayerNorm(const LocalTensor<T>& dst, const LocalTensor<float>& mean,       \
                            const LocalTensor<float>& rstd, const LocalTensor<T>& src,       \
                            const LocalTensor<U>& gamma, const LocalTensor<U>& beta,         \
                            const float epsilon, __VA_ARGS__ const LayerNormPara& shape,     \
                            const LayerNormSeparateTiling& tiling) {                         \
    using namespace opvet::ascend;                                                           \
    if (config.isOnlyOutput || !config.isOutputRstd)                                         \
      Stop(OPVET_HERE, "unsupported", "with this LayerNormConfig is not modelled");          \
    if (shape.aLength > tiling.aLength)                                                      \
      Stop(OPVET_HERE, "capacity", "is given more rows than its tiling was made for");       \
    NormalizeRows(OPVET_HERE, {shape.aLength, shape.rLength, shape.rLengthWithPadding},      \
                  {Of(dst),                                                                  \
                   Of(src),                                                                  \
                   config.isNoGamma ? Operand() : Of(gamma),                                 \
                   place,                                                                    \
                   epsilon,                                                                  \
                   config.isNoBeta ? Operand() : Of(beta),                                   \
                   Of(mean),                                                                 \
                   {},                                                                       \
                   Of(rstd),                                                                 \
                   false,                                                                    \
                   false});                                                                  \
  }                                                                                          \
  template <typename T, typename accType = T, bool isReuseSource = false,                    \
            bool isBasicBlock = false, int32_t reduceDim = -1>                               \
  OPVET_CALL void Mean(const LocalTensor<T>& dst, const LocalTensor<T>& src,                 \
                       __VA_ARGS__ const MeanParams& shape) {                                \
    using namespace opvet::ascend;                                                           \
    AverageRows(OPVET_HERE, {shape.outter, shape.n, shape.inner}, Of(dst), Of(src), place,   \
                kType<accType>);                                                             \
  }

namespace AscendC {

struct LayerNormConfig {
  bool isNoBeta = false, isNoGamma = false, isOnlyOutput = false, isOutputRstd = true;
};
inline constexpr LayerNormConfig LNCFG_NORM = {};

struct LayerNormPara {
  uint32_t aLength, rLength, rLengthWithPadding;
};

struct MeanParams {
  uint32_t outter = 1, inner, n;
};

OPVET_NORMS({}, )
OPVET_NORMS(scratch.opvet_place, const LocalTensor<uint8_t>& scratch, )

}  // namespace AscendC

#undef OPVET_NORMS

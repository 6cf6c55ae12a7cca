// The library's gated units, LogSoftMax and DeepNorm, and the gradient of LayerNorm.
#pragma once

#include "opvet/ascend/softmax.h"

namespace AscendC {

struct LayerNormGradShapeInfo {
  DataFormat dataFormat = DataFormat::ND;
};

}  // namespace AscendC

namespace opvet::ascend {

enum class Gate { kRelu, kGelu, kSwish };

struct NormGradient {
  Operand to, normalized, gradient, from, variance, mean, gamma;
  Local scratch;
  float epsilon;
  bool spoils_source;
};

// Multiplies `values` by a function of `gates`.
OPVET_MODEL void GateLanes(Site site, Gate gate, Operand to, Operand values, Operand gates,
                           Local scratch, int64_t count, float beta = 1);
// Fills each row whose maximum has these bits, and returns whether there was one.
OPVET_MODEL bool FillRowsByMaximum(Site site, RowShape shape, Operand rows, Operand maxima,
                                   bool in_blocks, uint32_t bits, double value);
OPVET_MODEL void NormGradientOfRows(Site site, RowShape shape, const NormGradient& call);
OPVET_MODEL void WeightGradients(Site site, RowShape shape, Operand of_gamma, Operand of_beta,
                                 Operand normalized, Operand gradient, Local scratch);

template <typename Tiling>
OPVET_PART RowShape RowsIn(const Tiling& tiling, bool is_basic = false) {
  return {int64_t{tiling.bLength} * tiling.sLength, tiling.originalHLength, tiling.hLength,
          is_basic};
}

}  // namespace opvet::ascend

#define OPVET_GATED(Name, gate, place, count, beta, ...)                                   \
  template <typename T, bool isReuseSource = false>                                        \
  OPVET_CALL void Name(const LocalTensor<T>& dst, const LocalTensor<T>& values,            \
                       const LocalTensor<T>& gates, ##__VA_ARGS__) {                       \
    using namespace opvet::ascend;                                                         \
    GateLanes(OPVET_HERE, Gate::gate, Of(dst), Of(values), Of(gates), place, count, beta); \
  }
#define OPVET_SCRATCH const LocalTensor<uint8_t>& scratch

// Each function comes with and without a scratch buffer.
#define OPVET_LAYERS(place, ...)                                                                  \
  template <typename T, bool isReuseSrc = false, bool isBasicBlock = false>                       \
  OPVET_CALL void DeepNorm(                                                                       \
      const LocalTensor<T>& dst, const LocalTensor<T>& mean, const LocalTensor<T>& variance,      \
      const LocalTensor<T>& src, const LocalTensor<T>& residual, const LocalTensor<T>& beta,      \
      const LocalTensor<T>& gamma, __VA_ARGS__ const opvet::ascend::Scalar<T> alpha,              \
      const opvet::ascend::Scalar<T> epsilon, const DeepNormTiling& tiling) {                     \
    using namespace opvet::ascend;                                                                \
    Norm norm = {Of(dst), Of(src), Of(gamma), place, epsilon, Of(beta), Of(mean)};                \
    norm.variance = Of(variance), norm.residual = Of(residual), norm.source_weight = alpha;       \
    norm.spoils_source = norm.allows_in_place = isReuseSrc;                                       \
    NormalizeRows(OPVET_HERE, RowsIn(tiling, isBasicBlock), norm);                                \
  }                                                                                               \
  template <typename T, bool isReuseSource = false>                                               \
  OPVET_CALL void LayerNormGrad(                                                                  \
      const LocalTensor<T>& dx, const LocalTensor<T>& normalized, const LocalTensor<T>& dy,       \
      const LocalTensor<T>& x, const LocalTensor<T>& variance, const LocalTensor<T>& mean,        \
      const LocalTensor<T>& gamma, __VA_ARGS__ const opvet::ascend::Scalar<T> epsilon,            \
      const LayerNormGradTiling& tiling, const LayerNormGradShapeInfo& = {}) {                    \
    using namespace opvet::ascend;                                                                \
    NormGradientOfRows(OPVET_HERE, RowsIn(tiling),                                                \
                       {Of(dx), Of(normalized), Of(dy), Of(x), Of(variance), Of(mean), Of(gamma), \
                        place, epsilon, isReuseSource});                                          \
  }                                                                                               \
  template <typename T, bool isReuseSource = false>                                               \
  OPVET_CALL void LayerNormGradBeta(const LocalTensor<T>& dgamma, const LocalTensor<T>& dbeta,    \
                                    const LocalTensor<T>& normalized, const LocalTensor<T>& dy,   \
                                    __VA_ARGS__ const LayerNormGradBetaTiling& tiling) {          \
    using namespace opvet::ascend;                                                                \
    WeightGradients(OPVET_HERE, RowsIn(tiling), Of(dgamma), Of(dbeta), Of(normalized), Of(dy),    \
                    place);                                                                       \
  }

namespace AscendC {

OPVET_LAYERS({}, )
OPVET_LAYERS(scratch.opvet_place, OPVET_SCRATCH, )
OPVET_GATED(ReGlu, kRelu, {}, count, 1, uint32_t count)
OPVET_GATED(ReGlu, kRelu, scratch.opvet_place, count, 1, OPVET_SCRATCH, uint32_t count)
OPVET_GATED(GeGLU, kGelu, {}, count, 1, uint32_t count)
OPVET_GATED(GeGLU, kGelu, scratch.opvet_place, count, 1, OPVET_SCRATCH, uint32_t count)
OPVET_GATED(GeGLU, kGelu, {}, values.GetSize(), 1)
OPVET_GATED(GeGLU, kGelu, scratch.opvet_place, values.GetSize(), 1, OPVET_SCRATCH)
OPVET_GATED(SwiGLU, kSwish, {}, count, beta, float beta, uint32_t count)
OPVET_GATED(SwiGLU, kSwish, scratch.opvet_place, count, beta, float beta, OPVET_SCRATCH,
            uint32_t count)
OPVET_GATED(SwiGLU, kSwish, {}, values.GetSize(), beta, float beta)
OPVET_GATED(SwiGLU, kSwish, scratch.opvet_place, values.GetSize(), beta, float beta, OPVET_SCRATCH)

template <typename T, typename U, bool isDataFormatNZ = false, uint8_t stepSizeMode = 0>
OPVET_CALL bool AdjustSoftMaxRes(const LocalTensor<T>& rows, const LocalTensor<U>& max,
                                 uint32_t from, const opvet::ascend::Scalar<T> to,
                                 const SoftMaxShapeInfo& shape) {
  using namespace opvet::ascend;
  return FillRowsByMaximum(OPVET_HERE, SoftmaxRows<T>(OPVET_HERE, shape, {}, false, isDataFormatNZ),
                           Of(rows), Of(max), !stepSizeMode, from, float(to));
}

// Its logarithm is to base 10, as documented.
template <typename T, bool isReuseSource = false, bool isDataFormatNZ = false>
OPVET_CALL void LogSoftMax(const LocalTensor<T>& dst, const LocalTensor<T>& sum,
                           const LocalTensor<T>& max, const LocalTensor<T>& src, OPVET_SCRATCH,
                           const LogSoftMaxTiling&, const SoftMaxShapeInfo& shape = {}) {
  using namespace opvet::ascend;
  Softmax call = {Softmax::kWhole, Of(dst), Of(src), scratch.opvet_place, Of(sum), Of(max)};
  call.takes_logarithm = true;
  SoftmaxOfRows(OPVET_HERE, SoftmaxRows<T>(OPVET_HERE, shape, {}, false, isDataFormatNZ), call);
}

}  // namespace AscendC

#undef OPVET_GATED
#undef OPVET_SCRATCH
#undef OPVET_LAYERS

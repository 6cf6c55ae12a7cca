// Sums, maxima and minima over pairs, blocks, repeats or a whole tensor.
#pragma once

#include "opvet/ascend/tensors.h"

#define OPVET_REDUCE_ALL(Name, kind)                                                               \
  template <typename T, bool isSetMask = true>                                                     \
  OPVET_CALL void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src,                       \
                       const LocalTensor<T>& scratch, const int32_t count, bool index = false) {   \
    using namespace opvet::ascend;                                                                 \
    Reduce(OPVET_HERE, ReduceType::kind, Count(count, isSetMask), Group::kAll, dst.opvet_place, 0, \
           Of(src), index ? ReduceOrder::ORDER_VALUE_INDEX : ReduceOrder::ORDER_ONLY_VALUE,        \
           &scratch.opvet_place);                                                                  \
  }                                                                                                \
  template <typename T, typename Mask>                                                             \
  OPVET_CALL void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src,                       \
                       const LocalTensor<T>& scratch, Mask mask, int32_t times,                    \
                       int32_t srcRepStride, bool index = false) {                                 \
    using namespace opvet::ascend;                                                                 \
    Reduce(OPVET_HERE, ReduceType::kind, Repeats(mask, times, true), Group::kAll, dst.opvet_place, \
           0, Of(src, 1, srcRepStride),                                                            \
           index ? ReduceOrder::ORDER_VALUE_INDEX : ReduceOrder::ORDER_ONLY_VALUE,                 \
           &scratch.opvet_place);                                                                  \
  }

#define OPVET_REDUCE_REPEATS(Name, kind)                                                           \
  template <typename T, bool isSetMask = true, typename Mask>                                      \
  OPVET_CALL void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, Mask mask,            \
                       int32_t times, int32_t dstRepStride, int32_t srcBlkStride,                  \
                       int32_t srcRepStride, ReduceOrder order = ReduceOrder::ORDER_VALUE_INDEX) { \
    using namespace opvet::ascend;                                                                 \
    Reduce(OPVET_HERE, ReduceType::kind, Repeats(mask, times, isSetMask), Group::kRepeat,          \
           dst.opvet_place, dstRepStride, Of(src, srcBlkStride, srcRepStride), order);             \
  }

// These take the number of repeats before the mask.
#define OPVET_REDUCE_PARTS(Name, kind, group)                                               \
  template <typename T, bool isSetMask = true, typename Mask>                               \
  OPVET_CALL void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, int32_t times, \
                       Mask mask, int32_t dstRepStride, int32_t srcBlkStride,               \
                       int32_t srcRepStride) {                                              \
    using namespace opvet::ascend;                                                          \
    Reduce(OPVET_HERE, ReduceType::kind, Repeats(mask, times, isSetMask), Group::group,     \
           dst.opvet_place, dstRepStride, Of(src, srcBlkStride, srcRepStride),              \
           ReduceOrder::ORDER_ONLY_VALUE);                                                  \
  }

// The current names, which take the kind of reduction as a template argument.
#define OPVET_REDUCE_BY_KIND(Name, group)                                                          \
  template <ReduceType kind, typename T, typename U = T, bool isSetMask = true, typename Mask>     \
  OPVET_CALL void Name(const LocalTensor<T>& dst, const LocalTensor<U>& src, Mask mask,            \
                       int32_t times, int32_t dstRepStride, int32_t srcBlkStride,                  \
                       int32_t srcRepStride, ReduceOrder order = ReduceOrder::ORDER_VALUE_INDEX) { \
    using namespace opvet::ascend;                                                                 \
    if (kType<T> != kType<U>)                                                                      \
      Stop(OPVET_HERE, "unsupported", "into another type is not modelled");                        \
    Reduce(OPVET_HERE, kind, Repeats(mask, times, isSetMask), Group::group, dst.opvet_place,       \
           dstRepStride, Of(src, srcBlkStride, srcRepStride),                                      \
           Group::group == Group::kRepeat ? order : ReduceOrder::ORDER_ONLY_VALUE);                \
  }

// These reduce along one axis of a matrix, with or without a scratch buffer.
#define OPVET_REDUCE_MATRIX_WITH(Name, kind, ...)                                               \
  template <typename T, typename Axes, bool isReuseSource = false>                              \
  OPVET_CALL void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, __VA_ARGS__,       \
                       bool padded) {                                                           \
    using namespace opvet::ascend;                                                              \
    if (!padded && shape[1] * sizeof(T) % ONE_BLK_SIZE)                                         \
      Stop(OPVET_HERE, "unsupported", "of rows that are not padded to blocks is not modelled"); \
    ReduceMatrix(OPVET_HERE, ReduceType::kind, dst.opvet_place, Of(src), {shape[0], shape[1]},  \
                 Axes::opvet_each_row, isReuseSource);                                          \
  }
#define OPVET_REDUCE_MATRIX(Name, kind)                       \
  OPVET_REDUCE_MATRIX_WITH(Name, kind, const uint32_t* shape) \
  OPVET_REDUCE_MATRIX_WITH(Name, kind, const LocalTensor<uint8_t>&, const uint32_t* shape)

namespace AscendC {

// R marks the axis that is reduced, and A the one that stays.
namespace Pattern::Reduce {
struct AR {
  static constexpr bool opvet_each_row = true;
};
struct RA {
  static constexpr bool opvet_each_row = false;
};
}  // namespace Pattern::Reduce

OPVET_REDUCE_ALL(ReduceMax, MAX)
OPVET_REDUCE_ALL(ReduceMin, MIN)
OPVET_REDUCE_ALL(ReduceSum, SUM)
OPVET_REDUCE_REPEATS(WholeReduceMax, MAX)
OPVET_REDUCE_REPEATS(WholeReduceMin, MIN)
OPVET_REDUCE_REPEATS(WholeReduceSum, SUM)
OPVET_REDUCE_PARTS(BlockReduceMax, MAX, kBlock)
OPVET_REDUCE_PARTS(BlockReduceMin, MIN, kBlock)
OPVET_REDUCE_PARTS(BlockReduceSum, SUM, kBlock)
OPVET_REDUCE_PARTS(PairReduceSum, SUM, kPair)
OPVET_REDUCE_BY_KIND(ReduceRepeat, kRepeat)
OPVET_REDUCE_BY_KIND(ReduceDataBlock, kBlock)
OPVET_REDUCE_BY_KIND(ReducePairElem, kPair)
OPVET_REDUCE_MATRIX(ReduceMax, MAX)
OPVET_REDUCE_MATRIX(ReduceMin, MIN)
OPVET_REDUCE_MATRIX(ReduceSum, SUM)

// The result of the last ReduceSum over a count, as a number or as its bits.
template <typename T>
OPVET_CALL T GetReduceRepeatSumSpr() {
  return opvet::ascend::FromBits<T>(opvet::ascend::LastSum(OPVET_HERE, opvet::ascend::kType<T>));
}
template <typename T>
OPVET_CALL T GetAccVal() {
  return opvet::ascend::FromBits<T>(opvet::ascend::LastSum(OPVET_HERE, opvet::ascend::kType<T>));
}
OPVET_CALL inline int64_t GetAccVal() {
  return opvet::ascend::LastSum(OPVET_HERE, opvet::ascend::Type::kOther);
}

enum class CumSumAlgorithm { CUMSUM_ALGORITHM_LINEBYLINE, CUMSUM_ALGORITHM_SKLANSKY };
struct CumSumConfig {
  bool isLastAxis = true, isReuseSource = false, outputLastRow = false;
  CumSumAlgorithm algorithm = {};  // It affects only the accuracy.
};
struct CumSumInfo {
  uint32_t outter = 0, inner = 0;
};
inline constexpr CumSumConfig defaultCumSumConfig = {true, false, true};

template <typename T, const CumSumConfig& config = defaultCumSumConfig>
OPVET_CALL void CumSum(const LocalTensor<T>& dst, const LocalTensor<T>& lastRow,
                       const LocalTensor<T>& src, const CumSumInfo& shape) {
  using namespace opvet::ascend;
  RunningSums(OPVET_HERE, dst.opvet_place, config.outputLastRow ? &lastRow.opvet_place : nullptr,
              Of(src), {shape.outter, shape.inner}, config.isLastAxis);
}
template <typename T, const CumSumConfig& config = defaultCumSumConfig>
__attribute__((always_inline)) inline void CumSum(const LocalTensor<T>& dst,
                                                  const LocalTensor<T>& lastRow,
                                                  const LocalTensor<T>& src,
                                                  const LocalTensor<uint8_t>&,
                                                  const CumSumInfo& shape) {
  CumSum<T, config>(dst, lastRow, src, shape);
}

struct SumParams {
  uint32_t outter = 1, inner, n;
};

template <typename T, int32_t reduceDim = -1, bool isReuseSource = false, bool isBasicBlock = false>
OPVET_CALL void Sum(const LocalTensor<T>& dst, const LocalTensor<T>& src, const SumParams& shape) {
  using namespace opvet::ascend;
  for (uint32_t row = 0; row < shape.outter; ++row) {
    Reduce(OPVET_HERE, ReduceType::SUM, Count(shape.n), Group::kAll, dst[row].opvet_place, 0,
           Of(src[row * shape.inner]), ReduceOrder::ORDER_ONLY_VALUE);
  }
}
template <typename T, int32_t reduceDim = -1, bool isReuseSource = false, bool isBasicBlock = false>
__attribute__((always_inline)) inline void Sum(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                                               const LocalTensor<uint8_t>&,
                                               const SumParams& shape) {
  Sum(dst, src, shape);
}

}  // namespace AscendC

#undef OPVET_REDUCE_ALL
#undef OPVET_REDUCE_REPEATS
#undef OPVET_REDUCE_PARTS
#undef OPVET_REDUCE_BY_KIND
#undef OPVET_REDUCE_MATRIX_WITH
#undef OPVET_REDUCE_MATRIX

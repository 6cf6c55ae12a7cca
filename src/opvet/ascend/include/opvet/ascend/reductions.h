// Sums, maxima and minima over pairs, blocks, repeats or a whole tensor.
#pragma once

#include "opvet/ascend/tensors.h"

#define OPVET_REDUCE_ALL(Name)                                                                   \
  template <typename T, bool isSetMask = true>                                                   \
  OPVET_CALL void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src,                     \
                       const LocalTensor<T>& scratch, const int32_t count, bool index = false) { \
    using namespace opvet::ascend;                                                               \
    Reduce(OPVET_HERE, Count(count, isSetMask), Group::kAll, dst.opvet_place, 0, Of(src),        \
           index ? ReduceOrder::ORDER_VALUE_INDEX : ReduceOrder::ORDER_ONLY_VALUE,               \
           &scratch.opvet_place);                                                                \
  }                                                                                              \
  template <typename T, typename Mask>                                                           \
  OPVET_CALL void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src,                     \
                       const LocalTensor<T>& scratch, Mask mask, int32_t times,                  \
                       int32_t srcRepStride, bool index = false) {                               \
    using namespace opvet::ascend;                                                               \
    Reduce(OPVET_HERE, Repeats(mask, times, true), Group::kAll, dst.opvet_place, 0,              \
           Of(src, 1, srcRepStride),                                                             \
           index ? ReduceOrder::ORDER_VALUE_INDEX : ReduceOrder::ORDER_ONLY_VALUE,               \
           &scratch.opvet_place);                                                                \
  }

#define OPVET_REDUCE_REPEATS(Name)                                                                 \
  template <typename T, bool isSetMask = true, typename Mask>                                      \
  OPVET_CALL void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, Mask mask,            \
                       int32_t times, int32_t dstRepStride, int32_t srcBlkStride,                  \
                       int32_t srcRepStride, ReduceOrder order = ReduceOrder::ORDER_VALUE_INDEX) { \
    using namespace opvet::ascend;                                                                 \
    Reduce(OPVET_HERE, Repeats(mask, times, isSetMask), Group::kRepeat, dst.opvet_place,           \
           dstRepStride, Of(src, srcBlkStride, srcRepStride), order);                              \
  }

// These take the number of repeats before the mask.
#define OPVET_REDUCE_PARTS(Name, group)                                                       \
  template <typename T, bool isSetMask = true, typename Mask>                                 \
  OPVET_CALL void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, int32_t times,   \
                       Mask mask, int32_t dstRepStride, int32_t srcBlkStride,                 \
                       int32_t srcRepStride) {                                                \
    using namespace opvet::ascend;                                                            \
    Reduce(OPVET_HERE, Repeats(mask, times, isSetMask), Group::group, dst.opvet_place,        \
           dstRepStride, Of(src, srcBlkStride, srcRepStride), ReduceOrder::ORDER_ONLY_VALUE); \
  }

namespace AscendC {

OPVET_REDUCE_ALL(ReduceMax)
OPVET_REDUCE_ALL(ReduceMin)
OPVET_REDUCE_ALL(ReduceSum)
OPVET_REDUCE_REPEATS(WholeReduceMax)
OPVET_REDUCE_REPEATS(WholeReduceMin)
OPVET_REDUCE_REPEATS(WholeReduceSum)
OPVET_REDUCE_PARTS(BlockReduceMax, kBlock)
OPVET_REDUCE_PARTS(BlockReduceMin, kBlock)
OPVET_REDUCE_PARTS(BlockReduceSum, kBlock)
OPVET_REDUCE_PARTS(PairReduceSum, kPair)

struct SumParams {
  uint32_t outter = 1, inner, n;
};

template <typename T, int32_t reduceDim = -1, bool isReuseSource = false, bool isBasicBlock = false>
OPVET_CALL void Sum(const LocalTensor<T>& dst, const LocalTensor<T>& src, const SumParams& shape) {
  using namespace opvet::ascend;
  for (uint32_t row = 0; row < shape.outter; ++row) {
    Reduce(OPVET_HERE, Count(shape.n), Group::kAll, dst[row].opvet_place, 0,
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

// Instructions that move elements about within local memory, or number them.
#pragma once

#include "opvet/ascend/tensors.h"

namespace AscendC {

struct CopyRepeatParams {
  uint16_t dstStride = 1, srcStride = 1, dstRepeatSize = 8, srcRepeatSize = 8;
};

struct BrcbRepeatParams {
  constexpr BrcbRepeatParams() = default;
  constexpr BrcbRepeatParams(uint16_t block, uint16_t repeat)
      : dstBlkStride(block), dstRepStride(repeat) {}
  uint16_t dstBlkStride = 1, dstRepStride = 8;
};

struct GatherMaskParams {
  uint8_t src0BlockStride = 1;
  uint16_t repeatTimes = 0, src0RepeatStride = 8;
  uint8_t src1RepeatStride = 8;
};

template <typename T, bool isSetMask = true, typename Mask, typename Times>
OPVET_CALL void Copy(const LocalTensor<T>& dst, const LocalTensor<T>& src, Mask mask, Times times,
                     const CopyRepeatParams& strides) {
  using namespace opvet::ascend;
  Map(OPVET_HERE, Repeats(mask, times, isSetMask),
      Of(dst, strides.dstStride, strides.dstRepeatSize),
      Of(src, strides.srcStride, strides.srcRepeatSize));
}

template <typename T>
OPVET_CALL void Brcb(const LocalTensor<T>& dst, const LocalTensor<T>& src, int64_t times,
                     const BrcbRepeatParams& strides) {
  using namespace opvet::ascend;
  Spread(OPVET_HERE, Of(dst, strides.dstBlkStride, strides.dstRepStride), src.opvet_place, times);
}

template <typename T>
OPVET_CALL void Gather(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                       const LocalTensor<uint32_t>& offsets, uint32_t base, uint32_t count) {
  using namespace opvet::ascend;
  GatherLanes(OPVET_HERE, Count(count), Of(dst),
              src.template ReinterpretCast<uint8_t>()[base].opvet_place, offsets.opvet_place);
}
template <typename T, typename Mask>
OPVET_CALL void Gather(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                       const LocalTensor<uint32_t>& offsets, uint32_t base, Mask mask,
                       int64_t times, uint16_t dstRepStride) {
  using namespace opvet::ascend;
  GatherLanes(OPVET_HERE, Repeats(mask, times, true), Of(dst, 1, dstRepStride),
              src.template ReinterpretCast<uint8_t>()[base].opvet_place, offsets.opvet_place);
}

template <typename T, typename U>
OPVET_CALL void GatherMask(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                           const LocalTensor<U>& pattern, bool counted, uint32_t count,
                           const GatherMaskParams& shape, uint64_t& kept) {
  using namespace opvet::ascend;
  kept = Compress(OPVET_HERE, dst.opvet_place,
                  Of(src, shape.src0BlockStride, shape.src0RepeatStride), pattern.opvet_place, 0,
                  shape.src1RepeatStride, shape.repeatTimes, counted ? count : 256 / sizeof(T));
}
template <typename T>
OPVET_CALL void GatherMask(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint8_t pattern,
                           bool counted, uint32_t count, const GatherMaskParams& shape,
                           uint64_t& kept) {
  using namespace opvet::ascend;
  kept =
      Compress(OPVET_HERE, dst.opvet_place, Of(src, shape.src0BlockStride, shape.src0RepeatStride),
               {}, pattern, 0, shape.repeatTimes, counted ? count : 256 / sizeof(T));
}

template <typename T>
OPVET_CALL void CreateVecIndex(const LocalTensor<T>& dst, const opvet::ascend::Scalar<T>& first,
                               uint32_t count) {
  using namespace opvet::ascend;
  const T step = 1;
  Enumerate(OPVET_HERE, Count(count), Of(dst), &first, &step);
}
template <typename T>
OPVET_CALL void ArithProgression(const LocalTensor<T>& dst, opvet::ascend::Scalar<T> first,
                                 opvet::ascend::Scalar<T> step, int32_t count) {
  using namespace opvet::ascend;
  Enumerate(OPVET_HERE, Count(count), Of(dst), &first, &step);
}
template <typename T>
OPVET_CALL void Arange(const LocalTensor<T>& dst, opvet::ascend::Scalar<T> first,
                       opvet::ascend::Scalar<T> step, int32_t count) {
  using namespace opvet::ascend;
  Enumerate(OPVET_HERE, Count(count), Of(dst), &first, &step);
}

template <typename T>
OPVET_CALL void Transpose(const LocalTensor<T>& dst, const LocalTensor<T>& src) {
  opvet::ascend::Restride(OPVET_HERE, opvet::ascend::Of(dst), src.opvet_place, 16, 16, 1, 16);
}

#define OPVET_BROADCAST(Name)                                                                    \
  template <typename T, int32_t dim, int32_t axis, bool isReuseSource = false>                   \
  OPVET_CALL void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const uint32_t* to, \
                       const uint32_t* from, const LocalTensor<uint8_t>& = {}) {                 \
    const int64_t columns = from[dim - 1];                                                       \
    opvet::ascend::Restride(OPVET_HERE, opvet::ascend::Of(dst), src.opvet_place,                 \
                            dim == 2 ? to[0] : 1, to[dim - 1], from[0] == 1 ? 0 : columns,       \
                            columns != 1);                                                       \
  }
OPVET_BROADCAST(Broadcast)
OPVET_BROADCAST(BroadCast)
#undef OPVET_BROADCAST

}  // namespace AscendC

// Instructions that move elements about within local memory, or number them.
#pragma once

#include "opvet/ascend/tensors.h"

namespace AscendC {

struct CopyRepeatParams {
  constexpr CopyRepeatParams() = default;
  constexpr CopyRepeatParams(uint16_t dstBlock, uint16_t srcBlock, uint16_t dstRepeat,
                             uint16_t srcRepeat)
      : dstStride(dstBlock),
        srcStride(srcBlock),
        dstRepeatSize(dstRepeat),
        srcRepeatSize(srcRepeat) {}
  uint16_t dstStride = 0, srcStride = 0, dstRepeatSize = 8, srcRepeatSize = 8;
};

struct BrcbRepeatParams {
  constexpr BrcbRepeatParams() = default;
  constexpr BrcbRepeatParams(uint16_t block, uint16_t repeat)
      : dstBlkStride(block), dstRepStride(repeat) {}
  uint16_t dstBlkStride = 1, dstRepStride = 8;
};

struct GatherRepeatParams {
  constexpr GatherRepeatParams() = default;
  constexpr GatherRepeatParams(uint8_t block, uint8_t repeat)
      : dstBlkStride(block), dstRepStride(repeat) {}
  uint8_t dstBlkStride = 1, dstRepStride = 8;
};

struct TransDataTo5HDParams {
  constexpr TransDataTo5HDParams() = default;
  constexpr TransDataTo5HDParams(bool dstHigh, bool srcHigh, uint8_t times, uint16_t dstRepeat,
                                 uint16_t srcRepeat)
      : dstHighHalf(dstHigh),
        srcHighHalf(srcHigh),
        repeatTimes(times),
        dstRepStride(dstRepeat),
        srcRepStride(srcRepeat) {}
  bool dstHighHalf = false, srcHighHalf = false;
  uint8_t repeatTimes = 1;
  uint16_t dstRepStride = 0, srcRepStride = 0;
};

struct GatherMaskParams {
  constexpr GatherMaskParams() = default;
  constexpr GatherMaskParams(uint8_t block, uint16_t times, uint16_t repeat, uint8_t patternRepeat)
      : src0BlockStride(block),
        repeatTimes(times),
        src0RepeatStride(repeat),
        src1RepeatStride(patternRepeat) {}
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

template <typename T>
OPVET_CALL void Gatherb(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                        const LocalTensor<uint32_t>& offsets, int64_t times,
                        const GatherRepeatParams& strides) {
  using namespace opvet::ascend;
  GatherBlocks(OPVET_HERE, Of(dst, strides.dstBlkStride, strides.dstRepStride), src.opvet_place,
               offsets.opvet_place, times);
}

template <typename T, typename U>
OPVET_CALL void GatherMask(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                           const LocalTensor<U>& pattern, bool counted, uint32_t count,
                           const GatherMaskParams& shape, uint64_t& kept) {
  using namespace opvet::ascend;
  kept =
      Compress(OPVET_HERE, dst.opvet_place, Of(src, shape.src0BlockStride, shape.src0RepeatStride),
               {pattern.opvet_place, 0, shape.src1RepeatStride, shape.repeatTimes,
                counted ? int64_t{count} : -1});
}
template <typename T>
OPVET_CALL void GatherMask(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint8_t pattern,
                           bool counted, uint32_t count, const GatherMaskParams& shape,
                           uint64_t& kept) {
  using namespace opvet::ascend;
  kept =
      Compress(OPVET_HERE, dst.opvet_place, Of(src, shape.src0BlockStride, shape.src0RepeatStride),
               {{}, pattern, 0, shape.repeatTimes, counted ? int64_t{count} : -1});
}

template <typename T>
OPVET_CALL void CreateVecIndex(const LocalTensor<T>& dst, const opvet::ascend::Scalar<T>& first,
                               uint32_t count) {
  using namespace opvet::ascend;
  const T step = 1;
  Enumerate(OPVET_HERE, Count(count), Of(dst), &first, &step);
}
template <typename T, typename Mask>
OPVET_CALL void CreateVecIndex(const LocalTensor<T>& dst, const opvet::ascend::Scalar<T>& first,
                               Mask mask, int64_t times, uint16_t blockStride,
                               uint8_t repeatStride) {
  using namespace opvet::ascend;
  const T step = 1;
  Enumerate(OPVET_HERE, Repeats(mask, times, true), Of(dst, blockStride, repeatStride), &first,
            &step);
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
  opvet::ascend::TransposeSquare(OPVET_HERE, opvet::ascend::Of(dst), src.opvet_place);
}

}  // namespace AscendC

namespace opvet::ascend {

// TransDataTo5HD takes its blocks as tensors, as addresses, or as a tensor of addresses.
template <typename T>
Local ListedBlock(Site, const AscendC::LocalTensor<T>* list, int at) {
  return list[at].opvet_place;
}
inline Local ListedBlock(Site site, const uint64_t* list, int at) {
  return TensorAt(site, list[at]);
}
template <typename T>
Local ListedBlock(Site site, T* const* list, int at) {
  return TensorAt(site, uintptr_t(list[at]));
}
inline Local ListedBlock(Site site, const AscendC::LocalTensor<uint64_t>& list, int at) {
  uint64_t address;
  MoveBytes(&address,
            AccessLocal(site, list.opvet_place, at * sizeof address, sizeof address, false),
            sizeof address);
  return TensorAt(site, address);
}

template <typename List>
void TransposeListed(Site site, Type type, const List& dst, const List& src,
                     const AscendC::TransDataTo5HDParams& shape) {
  BlockList to = {shape.dstRepStride, shape.dstHighHalf, {}},
            from = {shape.srcRepStride, shape.srcHighHalf, {}};
  for (int at = 0; shape.repeatTimes && at < kListedBlocks; ++at)
    to.blocks[at] = ListedBlock(site, dst, at), from.blocks[at] = ListedBlock(site, src, at);
  TransposeBlocks(site, type, to, from, shape.repeatTimes);
}

}  // namespace opvet::ascend

namespace AscendC {

template <typename T>
OPVET_CALL void TransDataTo5HD(const LocalTensor<T>* dst, const LocalTensor<T>* src,
                               const TransDataTo5HDParams& shape) {
  TransposeListed(OPVET_HERE, opvet::ascend::kType<T>, dst, src, shape);
}
template <typename T>
OPVET_CALL void TransDataTo5HD(const uint64_t* dst, const uint64_t* src,
                               const TransDataTo5HDParams& shape) {
  TransposeListed(OPVET_HERE, opvet::ascend::kType<T>, dst, src, shape);
}
template <typename T>
OPVET_CALL void TransDataTo5HD(const LocalTensor<uint64_t>& dst, const LocalTensor<uint64_t>& src,
                               const TransDataTo5HDParams& shape) {
  TransposeListed(OPVET_HERE, opvet::ascend::kType<T>, dst, src, shape);
}
// Released kernels call this one with pointers.
template <typename T>
OPVET_CALL void TransDataTo5HDImpl(T* const* dst, T* const* src,
                                   const TransDataTo5HDParams& shape) {
  TransposeListed(OPVET_HERE, opvet::ascend::kType<T>, dst, src, shape);
}

#define OPVET_BROADCAST(Name)                                                                    \
  template <typename T, int32_t dim, int32_t axis, bool isReuseSource = false>                   \
  OPVET_CALL void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const uint32_t* to, \
                       const uint32_t* from, const LocalTensor<uint8_t>& = {}) {                 \
    using namespace opvet::ascend;                                                               \
    BroadcastMatrix(OPVET_HERE, Of(dst), {dim == 2 ? to[0] : 1, to[dim - 1]}, src.opvet_place,   \
                    {dim == 2 ? from[0] : 1, from[dim - 1]}, dim == 2 ? axis : 1);               \
  }
OPVET_BROADCAST(Broadcast)
OPVET_BROADCAST(BroadCast)
#undef OPVET_BROADCAST

}  // namespace AscendC

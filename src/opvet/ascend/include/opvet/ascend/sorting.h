// Sorting. A sorted list is made of pairs of 8 bytes: a score, and then an index of 32 bits.
#pragma once

#include "opvet/ascend/tensors.h"

namespace AscendC {

constexpr int32_t MRG_SORT_ELEMENT_LEN = 4;

template <typename T>
struct MrgSortSrcList {
  MrgSortSrcList() = default;
  MrgSortSrcList(const LocalTensor<T>& first, const LocalTensor<T>& second,
                 const LocalTensor<T>& third, const LocalTensor<T>& fourth)
      : src1(first), src2(second), src3(third), src4(fourth) {}
  LocalTensor<T> src1, src2, src3, src4;
};

struct MrgSort4Info {
  MrgSort4Info() = default;
  MrgSort4Info(const uint16_t* lengths, bool suspends, uint16_t valid, uint16_t times)
      : elementLengths{lengths[0], lengths[1], lengths[2], lengths[3]},
        ifExhaustedSuspension(suspends),
        validBit(valid),
        repeatTimes(times) {}
  uint16_t elementLengths[MRG_SORT_ELEMENT_LEN] = {};
  bool ifExhaustedSuspension = false;
  uint16_t validBit = 0;
  uint16_t repeatTimes = 1;
};

}  // namespace AscendC

namespace opvet::ascend {

template <typename T>
Merge MergeOf(const AscendC::MrgSortSrcList<T>& lists, const AscendC::MrgSort4Info& info) {
  const uint16_t* lengths = info.elementLengths;
  return {{lists.src1.opvet_place, lists.src2.opvet_place, lists.src3.opvet_place,
           lists.src4.opvet_place},
          {lengths[0], lengths[1], lengths[2], lengths[3]},
          info.validBit,
          info.repeatTimes,
          info.ifExhaustedSuspension};
}

}  // namespace opvet::ascend

namespace AscendC {

template <typename T>
OPVET_CALL void Sort32(const LocalTensor<T>& dst, const LocalTensor<T>& scores,
                       const LocalTensor<uint32_t>& indices, int32_t times) {
  using namespace opvet::ascend;
  SortPairs(OPVET_HERE, dst.opvet_place, Of(scores), indices.opvet_place, times, nullptr);
}
template <typename T, bool isFullSort>
OPVET_CALL void Sort(const LocalTensor<T>& dst, const LocalTensor<T>& scores,
                     const LocalTensor<uint32_t>& indices, const LocalTensor<T>& scratch,
                     int32_t times) {
  using namespace opvet::ascend;
  SortPairs(OPVET_HERE, dst.opvet_place, Of(scores), indices.opvet_place, times,
            isFullSort ? &scratch.opvet_place : nullptr);
}

// Only chips that sort region proposals have anything to prepare.
template <typename T>
void Concat(LocalTensor<T>& concat, const LocalTensor<T>& src, const LocalTensor<T>&, int32_t) {
  concat = src;
}
template <typename T>
OPVET_CALL void Extract(const LocalTensor<T>& scores, const LocalTensor<uint32_t>& indices,
                        const LocalTensor<T>& sorted, int32_t times) {
  using namespace opvet::ascend;
  SplitPairs(OPVET_HERE, Of(scores), indices.opvet_place, sorted.opvet_place, times);
}

template <typename T>
OPVET_CALL void MrgSort(const LocalTensor<T>& dst, const MrgSortSrcList<T>& lists,
                        const MrgSort4Info& info) {
  using namespace opvet::ascend;
  MergePairs(OPVET_HERE, Of(dst), MergeOf(lists, info));
}
template <typename T, bool isExhaustedSuspension = false>
OPVET_CALL void MrgSort(const LocalTensor<T>& dst, const MrgSortSrcList<T>& lists,
                        const uint16_t* lengths, uint32_t* taken, uint16_t valid, int32_t times) {
  using namespace opvet::ascend;
  const Site site = OPVET_HERE;
  MergePairs(site, Of(dst),
             MergeOf(lists, {lengths, isExhaustedSuspension, valid, uint16_t(times)}));
  for (int list = 0; isExhaustedSuspension && list < MRG_SORT_ELEMENT_LEN; ++list)
    taken[list] = MergedCount(site, list);
}
OPVET_CALL inline void GetMrgSortResult(uint16_t& first, uint16_t& second, uint16_t& third,
                                        uint16_t& fourth) {
  uint16_t* taken[] = {&first, &second, &third, &fourth};
  for (int list = 0; list < MRG_SORT_ELEMENT_LEN; ++list)
    *taken[list] = opvet::ascend::MergedCount(OPVET_HERE, list);
}

// Both count elements of T.
template <typename T>
constexpr uint32_t GetSortLen(uint32_t count) {
  return count * opvet::ascend::kPairBytes / sizeof(T);
}
template <typename T>
constexpr uint32_t GetSortOffset(uint32_t offset) {
  return GetSortLen<T>(offset);
}

}  // namespace AscendC
